"""Blocks in main memory that `schuss.linear.data.kernels` read: what all share, and the dense ones."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from schuss.linear.data import kernels
from schuss.linear.data.arrays import ArrayBlock
from schuss.linear.data.batch import Batch
from schuss.linear.data.block import Block, Predictor
from schuss.linear.data.codes import Coding
from schuss.linear.data.layouts import ColumnMajor, RowMajor, RowMajorByThrees, Tabulated
from schuss.linear.data.statistics import Moments
from schuss.losses import Loss

Array = np.ndarray
WORTH_BLAS, _TILE_COLUMNS = 12, 512
"""From this many scores, a matrix product repays the copy of a centred tile, which is at most this wide."""
_NARROW = 6
"""Columns. If they are contiguous, products of all their pairs take less time than choosing rows does."""


def _table(outputs: int, rows: int) -> Array:
    """With many scores, it is the loss's loops over them that vectorise, so a row's lie side by side."""
    return np.empty((outputs, rows), order="F" if outputs >= WORTH_BLAS else "C")


def scaled_rows(X: Any, rows: Array, scale: Array, center: Any) -> Array:
    """``[row - center, 1] * scale`` for the chosen rows."""
    tile = np.empty((len(rows), X.shape[1] + 1))
    if not isinstance(X, np.ndarray):
        X, rows = X[rows].tocsr().toarray(), np.arange(len(rows))
    kernels.gather(X, rows, np.zeros(X.shape[1]) if center is None else center, scale, tile)
    return tile


class CompiledBlock(Block):
    """Kernels see the columns of X, and after them any cells of a ``coding``."""

    def __init__(self, batch: Batch, layout: Any, coding: Coding | None = None) -> None:
        super().__init__(batch)
        self.layout, self._coding = layout, coding or Coding(self.n_columns)

    def _stored_center(self, center: Any) -> Any:
        """The centre that kernels subtract."""
        raise NotImplementedError

    def _for_kernels(self, predictor: Predictor) -> tuple[Any, Predictor]:
        """The layout and the predictor that they read."""
        return self.layout, Predictor(self._stored_center(predictor.center), predictor.parameters)

    def _for_sweep(self, predictor: Predictor) -> tuple[Any, Predictor]:
        return self._for_kernels(predictor)

    def _complete(self, sums: Array, layout: Any, center: Any) -> Array:
        """A transposed product, from the part of it that the kernel made."""
        return sums

    def product(self, predictor: Predictor) -> Array:
        outputs = len(predictor.parameters)
        table = np.empty((outputs, self.n_rows))
        kernels.multiply(*self._for_kernels(predictor), np.empty((outputs, self.layout.tile_rows())), table)
        return table

    def transposed_product(self, table: Array, center: Any) -> Array:
        layout, stored = self._for_kernels(Predictor(center, np.zeros((len(table), self.n_columns + 1))))
        sums = np.zeros(stored.parameters.shape)
        kernels.accumulate(
            layout, stored.center, np.empty((len(table), self.layout.tile_rows())), table, sums
        )
        sums[:, -1] = table.sum(axis=1)
        return self._complete(sums, layout, center)

    def sweep(self, loss: Loss, predictor: Predictor) -> Array:
        shape, kept = predictor.parameters.shape, self._scores.pop("latest", (None, None))[1]
        if kept is None or len(kept) != shape[0] or any(kept is each for _, each in self._scores.values()):
            kept = _table(shape[0], self.n_rows) if self.remembers else None
        layout, stored = self._for_sweep(predictor)
        tiles = tuple(_table(shape[0], layout.tile_rows()) for _ in range(2))
        gradient = np.zeros(stored.parameters.shape)
        sums = kernels.sweep(layout, self.batch[1:4], loss, stored, kept, tiles, gradient)
        if kept is not None:
            self._scores["latest"] = predictor, kept
        return np.append(self._complete(gradient, layout, predictor.center), sums)

    def _moments_about(self, shift: Any, weight: Any) -> Moments:
        sums = np.zeros((2, self._coding.width))
        kernels.add_moments(self.layout, self.n_rows, shift, weight, *sums)
        total = float(self.n_rows if weight is None else weight.sum())
        return Moments.about(
            0.0 if shift is None else shift[: self.n_columns], total, *self._coding.collect(sums)
        )

    def occupancy(self) -> Array:
        sums = np.zeros((2, self._coding.width))
        kernels.add_occupancy(self.layout, self.n_rows, self.weight, *sums)
        return self._coding.collect(sums)

    def measure(self, center: Any, precision: Array) -> Array:
        distances = np.zeros(self.n_rows)
        kernels.measure(self.layout, self._stored_center(center), self._coding.spread(precision), distances)
        return distances

    def scaled_rows(self, rows: Array, scale: Array, center: Any) -> Array:
        return scaled_rows(self.X, rows, scale, center)

    def each_row(self, formula: Any, scores: Array, table: Any = None) -> tuple[Array, float]:
        table = np.empty_like(scores) if table is None else table
        return table, kernels.each_row(
            formula, self.target, self.weight, scores, table, np.empty_like(scores)
        )

    def elementwise(self, formula: Any, first: Array, second: Array) -> Array:
        results = np.empty(self.n_rows)
        kernels.elementwise(formula, first, second, results)
        return results


class SmallBlock(ArrayBlock):
    """Few rows, with a centred copy for BLAS. A loss's many short array operations become one kernel."""

    each_row = CompiledBlock.each_row

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch, keeps_copy=True)

    def transposed_product(self, table: Array, center: Any) -> Array:
        ((_, tile),), sums = self._tiles(center), np.empty((len(table), self.n_columns + 1))
        sums[:, :-1], sums[:, -1] = table @ tile, table.sum(axis=1)
        return sums


class DenseBlock(CompiledBlock):
    centres_freely = True

    @staticmethod
    def of(batch: Batch, rows: slice = slice(None)) -> "DenseBlock":
        X, (first, last, _) = batch.X, rows.indices(len(batch.target))
        layout = ColumnMajor(X.T, first, last) if X.flags.f_contiguous else RowMajor(X[rows])
        return DenseBlock(batch.take(rows), layout)

    def like(self, batch: Batch) -> Block:
        return self.of(batch)

    def _stored_center(self, center: Any) -> Any:
        return np.zeros(self.n_columns) if center is None else center

    def _for_kernels(self, predictor: Predictor) -> tuple[Any, Predictor]:
        layout, stored = super()._for_kernels(predictor)
        is_shared = len(predictor.parameters) > 2 and isinstance(layout, RowMajor)
        return RowMajorByThrees(layout.values) if is_shared else layout, stored

    def _tiles(self, center: Any) -> Iterator[tuple[slice, slice, Array]]:
        """Centred float64 pieces that stay in cache, and are square enough for BLAS to run at speed."""
        width = min(self.n_columns, _TILE_COLUMNS)
        height = self.tile_values() // width
        for left, top in itertools.product(range(0, self.n_columns, width), range(0, self.n_rows, height)):
            rows, columns = slice(top, top + height), slice(left, min(left + width, self.n_columns))
            yield (
                rows,
                columns,
                np.subtract(
                    self.X[rows, columns], 0.0 if center is None else center[columns], dtype=np.float64
                ),
            )

    def product(self, predictor: Predictor) -> Array:
        if len(parameters := predictor.parameters) < WORTH_BLAS:
            return super().product(predictor)
        table = np.tile(parameters[:, -1], (self.n_rows, 1))
        for rows, columns, tile in self._tiles(predictor.center):
            table[rows] += tile @ parameters[:, columns].T
        return table.T

    def transposed_product(self, table: Array, center: Any) -> Array:
        if len(table) < WORTH_BLAS:
            return super().transposed_product(table, center)
        sums = np.zeros((len(table), self.n_columns + 1))
        for rows, columns, tile in self._tiles(center):
            sums[:, columns] += table[:, rows] @ tile
        sums[:, -1] = table.sum(axis=1)
        return sums

    def _for_sweep(self, predictor: Predictor) -> tuple[Any, Predictor]:
        layout, stored = self._for_kernels(predictor)
        return layout if len(predictor.parameters) < WORTH_BLAS else Tabulated(
            self.product(predictor)
        ), stored

    def _complete(self, sums: Array, layout: Any, center: Any) -> Array:
        return self.transposed_product(layout.table, center) if isinstance(layout, Tabulated) else sums

    def gram(self, weight: Array, center: Any, columns: Any = None, basis: Any = None) -> Array:
        is_narrow = isinstance(self.layout, ColumnMajor) and self.n_columns <= _NARROW
        if not is_narrow or columns is not None or basis is not None:
            return super().gram(weight, center, columns, basis)
        half = np.zeros((self.n_columns + 1,) * 2)
        kernels.add_gram(self.layout, self._stored_center(center), weight, half)
        half[-1, -1] = weight.sum() / 2
        return half + half.T

    def moments(self, weight: Any) -> Moments:
        return self._moments_about(self.X[self.heaviest(weight)].astype(np.float64), weight)

    def host_rows(self, rows: Array) -> Array:
        return self.X[rows].astype(np.float64, copy=False)


class SingleBlock(DenseBlock):
    """Float32 rows under many scores, multiplied in float32 where they lie: twice as fast, to 7 digits."""

    def product(self, predictor: Predictor) -> Array:
        coef, intercept = predictor.parameters[:, :-1], predictor.parameters[:, -1:]
        return (self.X @ coef.T.astype(np.float32)).T + (
            intercept - coef @ self._stored_center(predictor.center)[:, None]
        )

    def transposed_product(self, table: Array, center: Any) -> Array:
        totals = table.sum(axis=1, keepdims=True)
        return np.hstack([table.astype(np.float32) @ self.X - totals * self._stored_center(center), totals])
