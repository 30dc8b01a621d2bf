"""Numeric columns beside categories that are kept as codes, in a fraction of the memory of one-hot CSR.

Small categories share a code, which names a *cell* of their contingency table. A pass then looks up one
coefficient for all of them, the sum of the levels' own, and adds to one entry of the gradient.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from schuss.threads import side_by_side

Array = np.ndarray
_MOST_CELLS = 256
"""A code then fits in a byte, and the table of two codes in a processor's second-level cache."""
_RUN = 2**16
"""Codes that NumPy is given at a time. It widens them first, and so many stay in cache."""
_FEW, _FEW_LEVELS = 8, 1024
"""With so few codes and numeric columns, a Gram matrix is made soonest from contingency tables."""


def runs(length: int) -> Iterator[slice]:
    """The pieces in which to hand NumPy a vector of codes."""
    return (slice(start, start + _RUN) for start in range(0, length, _RUN))


class Levels(NamedTuple):
    """One category of some rows."""

    span: range
    """Its indicators' columns."""
    positions: Array
    """For each of its codes, a place in the span."""
    codes: Array

    def place(self, out: Array) -> None:
        """Gives each row its place in the span."""
        positions = self.positions.astype(out.dtype)
        for run in runs(len(out)):
            positions.take(self.codes[run], out=out[run], mode="clip")  # any other mode copies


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
        """Each pair of a cell, counted from 0, and one of its columns."""
        cells = (np.tile(span, len(table)) for span, table in zip(self.spans, self.tables, strict=False))
        columns = (each.ravel() for each in self.tables)
        return np.concatenate([*cells]) - self.n_columns, np.concatenate([*columns])

    def spread(self, values: Array) -> Array:
        """Along the last axis, the columns' values, then each cell's sum of them, then any intercept."""
        if not self.tables:
            return values
        if values.ndim == 1:
            return self.spread(values[None])[0]
        (cells, columns), count = self._pairs, self.width - self.n_columns
        sums = [np.bincount(cells, each[columns], count) for each in values]
        return np.concatenate([values[:, : self.n_columns], sums, values[:, self.n_columns :]], axis=1)

    def collect(self, sums: Array) -> Array:
        """For each row of a matrix, the transpose of `spread`."""
        if not self.tables:
            return sums
        cells, columns = self._pairs
        found = np.concatenate([sums[:, : self.n_columns], sums[:, self.width :]], axis=1)
        for own, given in zip(found, sums[:, self.n_columns :], strict=True):
            own += np.bincount(columns, given[cells], len(own))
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
        side_by_side(Levels.place, len(numeric), large, codes[len(groups) :])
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
        numeric, coded = np.split(order, [len(self.places)])
        values = np.ones((len(self.numeric), len(order)))
        indices = np.empty(values.shape, np.int32)
        indices[:, numeric], values[:, numeric] = self.places, self.numeric
        for place, each in zip(coded, categories, strict=True):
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
