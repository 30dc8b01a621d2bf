"""The part of a Hessian that links two categories, as a list of weighted edges between their levels.

Rows serve as edges just as they are. Sorting them into a compressed matrix would take as long as all the
products that well-linked categories need.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from schuss.jit import inline, kernel, unsigned
from schuss.linear.data.layouts import weight_at

Array = np.ndarray


class Edges(NamedTuple):
    """Levels are counted through all the categories. No ``weight`` means ones."""

    first: Array
    second: Array
    weight: Any

    def matrix(self, size: int) -> Any:
        weight = np.ones(len(self.first)) if self.weight is None else self.weight
        return sparse.csr_array((weight, (self.first, self.second)), (size, size))


def product(edges: list[Edges], x: Array, transposed: bool = False) -> Array:
    """With each row of ``x``."""
    totals = np.zeros(x.shape)
    for first, second, weight in edges:
        _add_product(*((second, first) if transposed else (first, second)), weight, tuple(x), tuple(totals))
    return totals


def spanning_edges(edges: list[Edges], size: int) -> int:
    """How many a spanning forest has: the number of levels, less that of connected sets of them."""
    parents = np.arange(size, dtype=np.int32)
    return sum(_join(*each, parents) for each in edges)


@kernel
def _add_product(
    first: Array, second: Array, weight: Any, x: tuple[Array, ...], totals: tuple[Array, ...]
) -> None:
    for i in range(len(first)):
        one, other, share = unsigned(first[i]), unsigned(second[i]), weight_at(weight, i)
        for k in range(len(x)):
            totals[k][one] += share * x[k][other]


@kernel
def _join(first: Array, second: Array, weight: Any, parents: Array) -> int:
    """Union-find with path halving (Tarjan and van Leeuwen, "Worst-case analysis of set union", 1984)."""
    joined = 0
    for i in range(len(first)):
        one, other = _root(parents, first[i]), _root(parents, second[i])
        if one != other and weight_at(weight, i) > 0.0:
            parents[unsigned(min(one, other))] = max(one, other)
            joined += 1
    return joined


@inline
def _root(parents: Array, level: int) -> int:
    at = unsigned(level)
    while unsigned(parents[at]) != at:
        parents[at] = parents[unsigned(parents[at])]
        at = unsigned(parents[at])
    return at
