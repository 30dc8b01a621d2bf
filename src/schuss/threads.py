"""Runs GIL-free work on a pool of threads, with results that do not depend on how many there are."""

import collections
import contextlib
import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import proclimits

_LONG, _LARGE = 2**12, 2**18
"""Rows, and cells. On fewer, work on columns is mostly Python's, and threads would only wait for the GIL."""
no_fork = threading.RLock()
"""A fork waits for this. Hold it over a slow import or a compilation, whose locks a child would inherit."""


def thread_count(n_jobs: int | None) -> int:
    """How many threads ``n_jobs`` means. Negative numbers count down from all cores, as in joblib."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    worker = sys.modules.get("distributed.worker")
    if worker and hasattr(worker.thread_state, "execution_state"):
        return 1
    # joblib and Dask give each worker process its share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(share), _cores())) if share.isdigit() else _cores()


@functools.cache
def _cores() -> int:
    """Those that the process may run on, or fewer under a container's quota."""
    allowed = os.process_cpu_count() or 1
    return min(allowed, math.ceil(proclimits.get_cpu_limit() or allowed))


def in_order[Item, Outcome](
    function: Callable[[Item], Outcome], items: Sequence[Item], threads: int
) -> Iterator[Outcome]:
    """``map(function, items)`` on up to ``threads`` threads.

    The caller's is one of them. Were it to sleep, the system would wake the others on its core.
    """
    # Unlike an iterator, a deque hands each item to one thread even without the GIL.
    pending, outcomes, given = collections.deque(enumerate(items)), dict[int, Outcome](), 0

    def claimed() -> Iterator[tuple[int, Item]]:
        with contextlib.suppress(IndexError):
            while True:
                yield pending.popleft()

    def help_out() -> None:
        for at, item in claimed():
            outcomes[at] = function(item)

    helpers = [_pool(threads - 1).submit(help_out) for _ in range(min(threads, len(items)) - 1)]
    try:
        for at, item in claimed():
            outcomes[at] = function(item)
            while given in outcomes:
                yield outcomes.pop(given)
                given += 1
    finally:
        pending.clear()  # after an error, the helpers find nothing more to do
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    yield from map(outcomes.pop, range(given, len(items)))


def side_by_side[Outcome](function: Callable[..., Outcome], rows: int, *columns: Any) -> list[Outcome]:
    """`map` over a table's columns, on several threads if it is large."""
    items = list(zip(*columns, strict=True))
    threads = thread_count(None) if rows > _LONG and rows * len(items) > _LARGE else 1
    return list(in_order(lambda each: function(*each), items, threads))


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="schuss")


class _SerialBlas(contextlib.AbstractContextManager[None]):
    """Holds BLAS to one thread while any fit is inside.

    BLAS's idle threads spin, which takes cores from our pool, and its sums depend on their number.

    The setting belongs to the process, and others, such as scikit-learn's KMeans, also save it, lower it and
    put it back. Whoever saved another's 1 and finished last would leave it there for good. So we leave alone
    a library that is at 1 already, and threadpoolctl tells other threads the number that we will put back.
    """

    def __init__(self) -> None:
        self._inside: list[int] = []
        self._lowered: dict[str, tuple[Any, int]] = {}
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        libraries = _blas()
        with self._lock:
            for library in libraries:
                if (threads := library.get_num_threads() or 1) > 1:
                    self._lowered.setdefault(library.filepath, (library, threads))
                    library.set_num_threads(1)
            self._inside.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside.remove(threading.get_ident())
            self._restore()

    def _restore(self) -> None:
        while self._lowered and not self._inside:
            library, threads = self._lowered.popitem()[1]
            library.set_num_threads(threads)

    def threads_to_save(self, library: Any) -> int:
        with self._lock:
            if library.filepath in self._lowered and threading.get_ident() not in self._inside:
                return self._lowered[library.filepath][1]
            return library.get_num_threads()

    def forget_other_threads(self) -> None:
        self._lock = threading.RLock()
        self._inside = [thread for thread in self._inside if thread == threading.get_ident()]
        self._restore()


@functools.cache
def _blas() -> list[Any]:
    with no_fork:
        import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)
        import threadpoolctl

        threadpoolctl.LibController.num_threads = property(serial_blas.threads_to_save)
        return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


serial_blas = _SerialBlas()


def _after_fork_in_child() -> None:
    no_fork._at_fork_reinit()  # type: ignore[attr-defined]
    _pool.cache_clear()
    _cores.cache_clear()
    serial_blas.forget_other_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_after_fork_in_child
    )
