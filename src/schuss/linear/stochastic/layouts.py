"""How kernels read X one row at a time, in any order."""

from typing import Any

import numpy as np

from schuss.jit import LANES, Struct, load, prefetch, spread, sum_lanes, unsigned

Array = np.ndarray
_SHORT = 32


class Dense(Struct):
    """A C-ordered matrix for each score, or one that they all share, stacked along the first axis."""

    values: Array

    def span(self, i: int) -> Any:
        return range(unsigned(self.values.shape[2]))

    def entry(self, i: int, k: int, at: int) -> tuple[int, float]:
        """The column and the value at one place in the row's `span`, as score ``k`` sees it."""
        return at, self.values[unsigned(min(k, len(self.values) - 1)), unsigned(i), at] * 1.0

    def fetch(self, soon: int, later: int) -> None:
        """Starts loading a short row, or the ends of a long one, for which `dot` does the rest."""
        width = self.values.shape[2]
        for offset in range(0, min(width, _SHORT), LANES):
            prefetch(self.values, soon * width + offset)
        prefetch(self.values, soon * width + width - 1)

    def dot(self, i: int, k: int, vector: Array, soon: int) -> float:
        width, sums = self.values.shape[2], spread(0.0)
        row = self.values[unsigned(min(k, len(self.values) - 1)), unsigned(i)]
        # A very short vector is written a number at a time, and reading it back in lanes would stall.
        whole = width // LANES * LANES if width > 16 else 0
        for j in range(0, whole, LANES):
            if j + _SHORT < width:
                prefetch(self.values, soon * width + j + _SHORT)
            sums += load(row, j, LANES) * load(vector, j, LANES)
        rest = 0.0
        for j in range(width - whole):
            rest += row[unsigned(whole + j)] * vector[unsigned(whole + j)]
        return sum_lanes(sums) + rest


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

    def dot(self, i: int, k: int, vector: Array, soon: int) -> float:
        total = 0.0
        for at in self.span(i):
            j, value = self.entry(i, k, at)
            total += value * vector[j]
        return total


Layout = Dense | Sparse


def layout_of(X: Any) -> Layout:
    """Dense rows that are not contiguous are copied: in random order, each value would miss the cache."""
    if isinstance(X, np.ndarray):
        return Dense(np.ascontiguousarray(X if X.ndim == 3 else X[None]))
    return Sparse(X.indptr, X.indices, X.data)
