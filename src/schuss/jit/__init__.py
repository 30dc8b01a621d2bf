"""Compiled code, and the only user of Numba.

A `kernel` is compiled on its first call with each kind of argument, and kept on disk. It may call `inline`
functions, those of `schuss.elementwise`, and the methods of the `Struct` objects that it is given. All of
these stay ordinary Python outside kernels, and Numba is not imported until a kernel is called.

Kernels release the GIL, check no bounds, and may reorder sums. They cannot allocate, which spares them
all reference counting: the caller passes scratch arrays in. A slice in a loop brings branches that keep it
from vectorising, so a column of a table is ``table.T[i]``, and never ``table[:, i]``.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from schuss.threads import no_fork

INLINED: list[Callable[..., Any]] = []
"""The `inline` functions that the compiler has yet to hear of."""


@dataclass_transform(frozen_default=True)
class Struct:
    """A frozen dataclass whose fields and methods kernels can use.

    Fields hold numbers, arrays, None, tuples or other structs. To branch at compile time on a None,
    pass it to an `inline` function and test the parameter there.
    """

    fields: ClassVar[tuple[str, ...]] = ()
    __slots__ = ("__dict__", "_kind")

    def __init_subclass__(cls: Any) -> None:
        cls.fields = tuple(
            field.name for field in dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__


def kind(value: Any) -> Any:
    """What tells this argument's compiled form from that of others."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        return value.dtype, value.ndim, "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
    if isinstance(value, Struct):
        known = getattr(value, "_kind", None)
        if known is None:
            known = type(value), *[kind(getattr(value, name)) for name in value.fields]
            object.__setattr__(value, "_kind", known)
        return known
    if isinstance(value, tuple):
        return tuple, *map(kind, value)
    return value if callable(value) else type(value)


class Kernel:
    """A function that runs compiled. ``kernel.function`` is the same code as plain Python.

    An ``exact`` kernel keeps the order of every operation, so the two agree to the last bit.
    """

    def __init__(self, function: Callable[..., Any], allocates: bool = False, exact: bool = False) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        # Full fastmath would delete the checks for NaN.
        self._options = {"_nrt": allocates, "fastmath": set() if exact else {"reassoc", "contract", "arcp"}}
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self.specialise(*arguments)(*arguments)

    def specialise(self, *arguments: Any) -> Callable[..., Any]:
        """The compiled code for such arguments. It checks nothing: give it only the same kinds again."""
        key = tuple(map(kind, arguments))
        if key not in self._compiled:
            with no_fork:
                from schuss.jit.compiler import build

                self._compiled[key] = build(self.function, arguments, self._options)
        return self._compiled[key]


def kernel(function: Callable[..., Any]) -> Kernel:
    """Decorates a function that is to run compiled."""
    return Kernel(function)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Lets kernels call a function, which is returned unchanged."""
    INLINED.append(function)
    return function


def take(arrays: tuple[Any, ...], index: Any) -> tuple[Any, ...]:
    """The element at ``index`` of each array."""
    return tuple(array[index] for array in arrays)


def put(arrays: tuple[Any, ...], index: Any, values: tuple[Any, ...]) -> None:
    """Stores one value in each array."""
    for array, value in zip(arrays, values, strict=True):
        array[index] = value


def prefetch(array: Any, offset: Any) -> None:
    """In a kernel, starts loading the cache line ``offset`` elements into the array's memory.

    Any offset is safe. The call keeps the loop that holds it from vectorising.
    """


def unsigned(index: Any) -> Any:
    """In a kernel, marks an index as not negative, which spares the check for counting from the end."""
    return index


def unwidened(value: Any) -> Any:
    """In a kernel, keeps a float32, or a tuple of them, from being widened. `plain` undoes it for storing."""
    return value


def plain(value: Any) -> Any:
    return value


LANES = 8
"""How many numbers `load` reads: a cache line of float64. Lanes add, subtract and multiply as arrays do."""


def load(array: Any, start: int, count: int) -> Any:
    """``count`` elements, at most `LANES`, as float64 lanes. The other lanes are zero."""
    return np.pad(array[start : start + count].astype(np.float64), (0, LANES - count))


def add_to(array: Any, start: int, count: int, lanes: Any) -> None:
    """Adds the first ``count`` lanes to a contiguous float64 array."""
    array[start : start + count] += lanes[:count]


def spread(value: float) -> Any:
    """The value in every lane."""
    return np.full(LANES, value)


def sum_lanes(lanes: Any) -> float:
    return lanes.sum()
