"""Compiles one specialisation of a kernel, through a disk cache that cannot serve stale code.

Numba's cache watches only the kernel's own file, and keeps all its signatures in one index that two
processes can corrupt. So each specialisation gets a name of its own, from a digest of its argument types
and of every source file that it can reach. Code from outside this package is never cached.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from schuss import jit
from schuss.jit import lanes, single  # noqa: F401  (importing them teaches Numba)
from schuss.jit.primitives import INLINE_OPTIONS
from schuss.jit.structs import typeof

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_PACKAGE = Path(jit.__file__).parent.parent
_IMPORT = re.compile(rb"^from (schuss[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_alive: list[Any] = []

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock._lock._at_fork_reinit,
    )


def build(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Callable[..., Any]:
    """The entry point of ``function``, compiled for these arguments."""
    with global_compiler_lock:
        while jit.INLINED:
            register_jitable(**INLINE_OPTIONS)(jit.INLINED.pop())
        classes: set[type] = set()
        signature = tuple(typeof(argument, classes) for argument in arguments)
        modules = {function.__module__ or "", __name__, *(each.__module__ for each in classes)}
        twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        if all(module.startswith("schuss.") for module in modules):
            identity = repr(
                (signature, sorted(options["fastmath"]), options["_nrt"], numba.config.BOUNDSCHECK)
            ).encode() + _sources(modules)
            twin.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity).hexdigest()[:24]}"
            # With no writable folder, a full disk or a damaged entry, we do without the cache.
            with contextlib.suppress(RuntimeError, OSError, EOFError, pickle.UnpicklingError):
                return _compile(twin, signature, cache=True, **options)
        return _compile(twin, signature, **options)


def load_numba() -> None:
    """Does what Numba puts off until its first kernel."""
    with global_compiler_lock:
        cpu_target.target_context.refresh()


def _compile(function: Any, signature: tuple[Any, ...], **options: Any) -> Callable[..., Any]:
    dispatcher = numba.jit(**_OPTIONS, **options)(function)
    _alive.append(dispatcher)
    return dispatcher.compile(signature)


def _sources(modules: set[str]) -> bytes:
    """The text of these modules and of all that they import from this package."""
    pending, seen = set(modules), set()
    while pending:
        seen.add(module := pending.pop())
        for parent, names in _IMPORT.findall(_source(module)):
            children = (b"%s.%s" % (parent, name) for name in re.findall(rb"\w+", names))
            pending |= {name.decode() for name in (parent, *children)} - seen
    return b"".join(map(_source, sorted(seen)))


@functools.cache
def _source(module: str) -> bytes:
    path = _PACKAGE.joinpath(*module.split(".")[1:])
    return b"".join(
        file.read_bytes() for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()
    )
