"""Blocks in main memory whose rows list their entries: compressed, or as category codes."""

import itertools
from functools import cached_property
from typing import Any

import numpy as np

from schuss.jit import LANES
from schuss.linear.data import kernels
from schuss.linear.data.batch import Batch
from schuss.linear.data.block import Block, Predictor
from schuss.linear.data.codes import CodedMatrix, runs
from schuss.linear.data.compiled import CompiledBlock, DenseBlock
from schuss.linear.data.layouts import Coded, ColumnMajor, Compressed, Interleaved
from schuss.linear.data.statistics import Moments

Array = np.ndarray
_DENSE_ENOUGH_FOR_BLAS = 1 / 8
"""Above this share of stored values, BLAS on filled-in rows makes a Gram matrix sooner than a kernel."""
_CANCELLING = 1e-6
"""A variance below this share of the squared mean has lost six digits, and is taken again about a row."""


def compiled_block(batch: Batch, rows: slice = slice(None)) -> CompiledBlock:
    """A run of rows in any storage, with no copy."""
    X, (first, last, _) = batch.X, rows.indices(len(batch.target))
    block: CompiledBlock
    if isinstance(X, np.ndarray):
        block = DenseBlock.of(batch, rows)
    elif isinstance(X, CodedMatrix):
        block = CodedBlock(batch.take(rows), first, X)
    else:
        # SciPy would copy a run of rows, and so would its constructor, given a view of a much larger array.
        run = type(X)((last - first, X.shape[1]), dtype=X.dtype)
        stored = slice(X.indptr[first], X.indptr[last])
        run.indptr, run.indices = X.indptr[first : last + 1] - stored.start, X.indices[stored]
        run.data = X.data[stored]
        vectors = (None if each is None else each[rows] for each in batch[1:])
        block = SparseBlock(Batch(run, *vectors), Compressed(run.indptr, run.indices, run.data))
    block.first = first
    return block


class SparseBlock(CompiledBlock):
    """A centre applies to the stored values of columns with no gaps here; the rest is done by algebra."""

    def like(self, batch: Batch) -> Block:
        return compiled_block(batch)

    def size(self) -> int:
        return self.X.size

    def on_host(self) -> Batch:
        return self.batch._replace(X=self.X.tocsr())

    @cached_property
    def _gapless(self) -> Array:
        counts = np.zeros(self.n_columns, np.int64)
        for run in runs(self.size()):
            np.add.at(counts, self.X.indices[run], 1)
        return counts == self.n_rows

    def _stored_center(self, center: Any) -> Any:
        return None if center is None else self._coding.spread(center * self._gapless)

    def _for_kernels(self, predictor: Predictor) -> tuple[Any, Predictor]:
        layout, parameters = self.layout, predictor.parameters
        if predictor.center is not None:
            parameters = parameters.copy()
            parameters[:, -1] -= parameters[:, :-1] @ (predictor.center * ~self._gapless)
        parameters = self._coding.spread(parameters)
        if len(parameters) > 1:
            coef, gradient = np.zeros((2, parameters.size + LANES))
            coef[:-LANES].reshape(parameters.T.shape)[:] = parameters.T
            layout = Interleaved(layout, coef, gradient, np.empty(len(parameters) + -len(parameters) % LANES))
        return layout, Predictor(self._stored_center(predictor.center), parameters)

    def _complete(self, sums: Array, layout: Any, center: Any) -> Array:
        if isinstance(layout, Interleaved):
            sums[:, :-1] = layout.gradient[:-LANES].reshape(sums.T.shape)[:-1].T
        sums = self._coding.collect(sums)
        if center is not None:
            sums[:, :-1] -= sums[:, -1:] * (center * ~self._gapless)
        return sums

    def moments(self, weight: Any) -> Moments:
        rough = self._moments_about(None, weight)
        if not (rough.variance < _CANCELLING * rough.mean**2).any():
            return rough
        shift = self._stored_center(self.host_rows(np.array([self.heaviest(weight)]))[0])
        return self._moments_about(shift, weight)

    def _gram(self, rows: Array, weight: Array, center: Any, basis: Any) -> Array:
        plain = basis is None and (center is None or not center[~self._gapless].any())
        if not plain or self.size() > _DENSE_ENOUGH_FOR_BLAS * super().size():
            return super()._gram(rows, weight, center, basis)
        half, scratch = np.zeros((self.n_columns + 1,) * 2), np.empty(self.n_columns)
        kernels.add_outer_products(
            self.layout, rows, weight, center, half, np.empty(self.n_columns, np.intp), scratch
        )
        return half + half.T


class CodedBlock(SparseBlock):
    """Rows of a `CodedMatrix`."""

    def __init__(self, batch: Batch, first: int, X: CodedMatrix) -> None:
        """``batch`` has the rows of X from ``first`` on."""
        starts = np.array([each.start for each in X.coding.spans], np.intp)
        super().__init__(batch, Coded(X.numeric.T, X.places, X.codes.T, starts, first), X.coding)
        # A few codes take less memory than their scores, and hardly longer to read.
        self.remembers = bool(len(X.places)) or not X.coding.is_small

    def host_rows(self, rows: Array) -> Array:
        X, found = self.X[rows], np.zeros((len(rows), self._coding.width))
        found[:, X.places] = X.numeric
        np.put_along_axis(found, X.codes + self.layout.starts, 1.0, axis=1)
        return self._coding.collect(found)

    @cached_property
    def _gapless(self) -> Array:
        gapless = np.zeros(self.n_columns, bool)
        gapless[self.X.places] = True
        return gapless

    def indicator_product(self, vector: Array) -> Array:
        """The indicators' weighted Gram matrix, not centred, times a vector."""
        sums, codes = np.zeros((1, self._coding.width)), tuple(self.X.codes.T)
        kernels.indicator_product(
            codes, self.layout.starts, self.weight, self._coding.spread(vector), sums[0]
        )
        return self._coding.collect(sums)[0]

    def tallies(self, table: Array) -> Array:
        """For each row of a table, its sums by level and by cell."""
        sums = np.zeros((len(table), self._coding.width))
        kernels.tally(self.layout, table, sums)
        return sums

    def gram(self, weight: Array, center: Any, columns: Any = None, basis: Any = None) -> Array:
        plain = basis is None and (center is None or not center[~self._gapless].any())
        if plain and self._coding.is_small and (columns is None or 2 * len(columns) > self.n_columns):
            whole = self._tabulated(weight, center)
            return whole if columns is None else whole[np.ix_(*[np.append(columns, -1)] * 2)]
        if columns is not None and np.array_equal(columns, self.X.places):
            layout = ColumnMajor(self.layout.numeric, self.layout.first, self.layout.first + self.n_rows)
            numeric = DenseBlock(self.batch._replace(X=self.X.numeric), layout)
            return numeric.gram(weight, None if center is None else center[columns], None, basis)
        return super().gram(weight, center, columns, basis)

    def _gram(self, rows: Array, weight: Array, center: Any, basis: Any) -> Array:
        return self.like(Batch(self.X[rows].tocsr(), weight))._gram(
            np.arange(len(rows)), weight, center, basis
        )

    def _tabulated(self, weight: Array, center: Any) -> Array:
        """The Gram matrix, from a contingency table for each pair of codes."""
        X, coding, half = self.X, self._coding, np.zeros((self.n_columns + 1,) * 2)
        numeric = X.numeric.T if center is None else X.numeric.T - center[X.places, None]
        weighted = np.vstack([numeric * weight, weight]) if len(numeric) else weight[None]
        sums, border = self.tallies(weighted), np.append(X.places, -1)
        half[border, :-1], half[-1, -1] = coding.collect(sums), weight.sum() / 2
        half[X.places[:, None], X.places] = weighted[:-1] @ numeric.T / 2
        half[X.places, -1] = numeric @ weight
        cells, columns = [*map(len, coding.spans)], [len(each) for each, _ in coding.members]
        scratch = np.empty((2, max(cells + columns, default=0) ** 2))
        for span, (own, places) in zip(coding.spans, coding.members, strict=True):
            np.add.at(half, (own[places][:, None], own[places]), sums[-1, span.start : span.stop] / 2)
        for k, m in itertools.combinations(np.argsort(columns, kind="stable"), 2):
            table = scratch[0, : cells[k] * cells[m]].reshape(cells[k], -1)
            part = scratch[1, : columns[k] * cells[m]].reshape(columns[k], -1)
            kernels.add_contingency(
                X.codes[:, k], X.codes[:, m], weight, coding.members[k], coding.members[m], table, part, half
            )
        return half + half.T
