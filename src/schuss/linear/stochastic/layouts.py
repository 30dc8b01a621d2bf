"""How kernels read X one row at a time, in any order."""

from typing import Any

import numpy as np

from schuss.jit import Struct, prefetch, unsigned

Array = np.ndarray
_LINE = 64
"""Bytes in a cache line."""


class Dense(Struct):
    """A C-ordered matrix for each score, or one that they all share, stacked along the first axis."""

    values: Array

    def span(self, i: int) -> Any:
        return range(unsigned(self.values.shape[2]))

    def entry(self, i: int, k: int, at: int) -> tuple[int, float]:
        """The column and the value at one place in the row's `span`, as score ``k`` sees it."""
        return at, self.values[unsigned(min(k, len(self.values) - 1)), unsigned(i), at] * 1.0

    def fetch(self, soon: int, later: int) -> None:
        """Starts loading rows. The processor follows a long row by itself once it has begun."""
        width = self.values.shape[2]
        for offset in range(0, min(width, 256), _LINE // self.values.itemsize):
            prefetch(self.values, soon * width + offset)
        prefetch(self.values, soon * width + width - 1)


class Sparse(Struct):
    """CSR rows, with no index twice in a row."""

    starts: Array
    indices: Array
    values: Array

    def span(self, i: int) -> Any:
        return range(unsigned(self.starts[unsigned(i)]), unsigned(self.starts[unsigned(i + 1)]))

    def entry(self, i: int, k: int, at: int) -> tuple[int, float]:
        return unsigned(self.indices[at]), self.values[at] * 1.0

    def fetch(self, soon: int, later: int) -> None:
        prefetch(self.starts, later)
        first = np.intp(self.starts[unsigned(soon)])
        for at in range(first, min(self.starts[unsigned(soon + 1)], first + 256) + 7, 8):
            prefetch(self.indices, at)
            prefetch(self.values, at)


Layout = Dense | Sparse


def layout_of(X: Any) -> Layout:
    """Dense rows that are not contiguous are copied: in random order, each value would miss the cache."""
    if isinstance(X, np.ndarray):
        return Dense(np.ascontiguousarray(X if X.ndim == 3 else X[None]))
    return Sparse(X.indptr, X.indices, X.data)
