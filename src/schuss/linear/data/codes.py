"""Numeric columns beside categories that are kept as codes, in a fraction of the memory of one-hot CSR.

Small categories share a code, which names a *cell* of their contingency table. A pass then looks up one
coefficient for all of them, the sum of the levels' own, and adds to one entry of the gradient.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray
_MOST_CELLS = 256
"""A code then fits in a byte, and the table of two codes in a processor's second-level cache."""
_RUN = 2**16
"""Codes that are looked up at a time. NumPy widens them first, and so many stay in cache."""
_FEW, _FEW_LEVELS = 8, 1024
"""With so few codes and numeric columns, a Gram matrix is made soonest from contingency tables."""


class Levels(NamedTuple):
    """One category of some rows."""

    span: range
    """Its indicators' columns."""
    positions: Array
    """For each of its codes, a place in the span."""
    codes: Array


@dataclasses.dataclass(frozen=True)
class Coding:
    """What a row's codes mean: a cell in each of the ``tables``, then a level of each ``large`` category.

    Kernels see the cells as further columns, after X's own.
    """

    n_columns: int
    categories: Sequence[range] = ()
    tables: Sequence[Array] = ()
    """For each category that shares the code, and each cell, the column that holds the 1."""
    large: Sequence[range] = ()

    @cached_property
    def spans(self) -> list[range]:
        """The kernels' columns that each code chooses among."""
        ends = itertools.accumulate((each.shape[1] for each in self.tables), initial=self.n_columns)
        return [*itertools.starmap(range, itertools.pairwise(ends)), *self.large]

    @cached_property
    def width(self) -> int:
        return self.n_columns + sum(each.shape[1] for each in self.tables)

    @cached_property
    def is_small(self) -> bool:
        numeric = self.n_columns - sum(map(len, self.categories))
        return max(len(self.spans), numeric) <= _FEW and all(len(each) <= _FEW_LEVELS for each in self.large)

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """Each pair of a cell and one of its columns."""
        cells = (np.tile(span, len(table)) for span, table in zip(self.spans, self.tables, strict=False))
        return np.concatenate([*cells]), np.concatenate([each.ravel() for each in self.tables])

    def spread(self, values: Array) -> Array:
        """Along the last axis, the columns' values, then each cell's sum of them, then any intercept."""
        if not self.tables:
            return values
        cells = (values.take(table, axis=-1).sum(axis=-2) for table in self.tables)
        return np.concatenate([values[..., : self.n_columns], *cells, values[..., self.n_columns :]], axis=-1)

    def collect(self, sums: Array) -> Array:
        """For each row of a matrix, the transpose of `spread`."""
        if not self.tables:
            return sums
        (cells, columns), found = self._pairs, np.hstack([sums[:, : self.n_columns], sums[:, self.width :]])
        for own, given in zip(found, sums, strict=True):
            np.add.at(own, columns, given[cells])
        return found

    @cached_property
    def members(self) -> list[tuple[Array, Array]]:
        """For each code, the columns that it tells of, and its table as places among those."""
        tables = (*self.tables, *(np.array([each]) for each in self.large))
        return [np.unique(table, return_inverse=True) for table in tables]


@dataclasses.dataclass(frozen=True)
class CodedMatrix:
    """It stands for some numeric columns, and an indicator for each level of each category.

    Both matrices are read a column at a time, and so should be in Fortran order.
    """

    numeric: Array
    places: Array
    """The column that each of the numeric ones is."""
    codes: Array
    coding: Coding

    @classmethod
    def of(cls, numeric: Array, places: Array, categories: Sequence[Levels]) -> "CodedMatrix":
        large = [each for each in categories if len(each.positions) > _MOST_CELLS]
        groups, tables = _sharers([each for each in categories if len(each.positions) <= _MOST_CELLS]), []
        kind = np.min_scalar_type(max((len(each.span) for each in large), default=0))
        codes = np.empty((len(groups) + len(large), len(numeric)), kind)
        for code, group in zip(codes, groups, strict=False):
            code[:] = group[0].codes
            for each in group[1:]:
                code *= len(each.positions)
                np.add(code, each.codes, out=code, dtype=kind, casting="unsafe")
            grid = np.meshgrid(*(each.positions + each.span.start for each in group), indexing="ij")
            tables.append(np.array(grid, np.intp).reshape(len(group), -1))
        for code, each in zip(codes[len(groups) :], large, strict=True):
            positions = each.positions.astype(kind)
            for start in range(0, len(code), _RUN):
                code[start : start + _RUN] = positions.take(each.codes[start : start + _RUN])
        spans = [each.span for each in categories]
        coding = Coding(len(places) + sum(map(len, spans)), spans, tables, [each.span for each in large])
        return cls(numeric, places, codes.T, coding)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numeric), self.coding.n_columns

    @property
    def size(self) -> int:
        """The number of values that SciPy would store."""
        return self.numeric.size + len(self.codes) * len(self.coding.categories)

    def __getitem__(self, key: Any) -> Any:
        """Rows stay coded. Columns come as CSR, or as an array if all are numeric."""
        if isinstance(key, tuple):
            if np.isin(key[1], self.places).all():
                is_all = np.array_equal(key[1], self.places)
                return self.numeric if is_all else self.numeric.T[np.searchsorted(self.places, key[1])].T
            return self.tocsr()[key]
        numeric, codes = self.numeric[key], self.codes[key]
        if not isinstance(key, slice):
            numeric, codes = np.asfortranarray(numeric), np.asfortranarray(codes)
        return CodedMatrix(numeric, self.places, codes, self.coding)

    def levels(self, category: range) -> Array:
        """Each row's place in one of the categories."""
        coding = self.coding
        for table, codes in zip(coding.tables, self.codes.T, strict=False):
            for columns in table:
                if int(columns[0]) in category:
                    return (columns - category.start).astype(np.int32).take(codes)
        return self.codes[:, len(coding.tables) + coding.large.index(category)]

    def tocsr(self) -> Any:
        from scipy import sparse

        categories = self.coding.categories
        order = np.argsort([*self.places, *(each.start for each in categories)]).argsort()
        indices, values = (
            np.empty((len(self.numeric), len(order)), np.int32),
            np.ones((len(self.numeric), len(order))),
        )
        indices[:, order[: len(self.places)]], values[:, order[: len(self.places)]] = (
            self.places,
            self.numeric,
        )
        for place, each in zip(order[len(self.places) :], categories, strict=True):
            np.add(self.levels(each), each.start, out=indices[:, place], dtype=np.int32, casting="unsafe")
        starts = len(order) * np.arange(len(indices) + 1)
        return sparse.csr_array((values.ravel(), indices.ravel(), starts), self.shape)


def _sharers(categories: list[Levels]) -> list[list[Levels]]:
    """Which of them share a code: first fit, from the largest down."""
    groups = list[list[Levels]]()
    for new in sorted(categories, key=lambda each: -len(each.positions)):
        for group in groups:
            if math.prod(len(each.positions) for each in (*group, new)) <= _MOST_CELLS:
                group.append(new)
                break
        else:
            groups.append([new])
    return groups
