"""Blocks in main memory, read by kernels."""

import functools
from typing import Any

import numpy as np

from schuss.elementwise import minimum, where
from schuss.jit import LANES, kernel, prefetch, unsigned
from schuss.linear.storage.block import TALLIES, Block, Scorer, damped, draw, importance
from schuss.linear.storage.layouts import ColumnMajor, Compressed, Interleaved, RowMajor, weight_at
from schuss.linear.storage.survey import Moments
from schuss.losses import Loss

Array = np.ndarray


@kernel
def _sweep(
    layout: Any,
    target: Array,
    weight: Any,
    loss: Loss,
    scorer: Scorer,
    kept: Array,
    tiles: Array,
    sums: Array,
) -> tuple[float, float, float, float]:
    parameters, scores, slopes = scorer.parameters, tiles[0], tiles[1]
    value = squares = first = second = 0.0
    for start in range(0, len(target), tiles.shape[2]):
        count = min(tiles.shape[2], len(target) - start)
        layout.multiply_all(start, count, scorer.center, parameters, scores)
        for k in range(len(parameters)):
            for i in range(count):  # a row of no weight must not overflow the loss
                scores[k, i] = where(weight_at(weight, unsigned(start + i)) > 0.0, scores[k, i], 0.0)
        for i in range(count):
            row = unsigned(start + i)
            share = weight_at(weight, row)
            value += share * loss.apply(target[row], scores[:, i], slopes[:, i])
            tallies = loss.tally(target[row], scores[:, i], slopes[:, i])
            squares += share * tallies[0]
            first += share * tallies[1]
            second += share * tallies[2]
        for k in range(len(parameters)):
            total = 0.0
            for i in range(count):
                row = unsigned(start + i)
                kept[k, row] = scores[k, i]
                slopes[k, i] *= weight_at(weight, row)
                total += slopes[k, i]
            sums[k, -1] += total
        layout.accumulate_all(start, count, scorer.center, slopes, sums)
    return value, squares, first, second


@kernel
def _multiply(layout: Any, scorer: Scorer, tile: int, scores: Array) -> None:
    parameters = scorer.parameters
    for start in range(0, scores.shape[1], tile):
        for k in range(len(parameters)):
            layout.multiply(
                start, scorer.center, parameters[k, :-1], parameters[k, -1], scores[k, start : start + tile]
            )


@kernel
def _add_moments(layout: Any, shift: Any, weight: Any, sums: Array, squares: Array) -> None:
    layout.add_moments(shift, weight, sums, squares)


@kernel
def _measure(layout: Any, center: Any, precision: Array, distances: Array) -> None:
    layout.measure(center, precision, distances)


@kernel
def _add_outer_products(layout: Compressed, rows: Array, weight: Array, gram: Array) -> None:
    """Leaves out the last column, which the last row mirrors."""
    for at in range(len(rows)):
        gram[-1, -1] += weight[at]
        for first in layout.span(rows[at]):
            j, value = layout.entry(first, None)
            gram[-1, j] += weight[at] * value
            for second in layout.span(rows[at]):
                k, other = layout.entry(second, None)
                gram[j, k] += weight[at] * value * other


@kernel
def _bend(
    loss: Loss, target: Array, weight: Any, scores: Array, damping: float, slopes: Array, curvatures: Array
) -> None:
    for i in range(len(target)):
        loss.bend(target[i], scores[:, i], curvatures[:, i])
    for start in range(0, len(target) if damping else 0, slopes.shape[1]):
        count, values = min(slopes.shape[1], len(target) - start), slopes[-1]
        for i in range(count):
            values[i] = loss.apply(target[unsigned(start + i)], scores[:, unsigned(start + i)], slopes[:, i])
        for k in range(len(scores)):
            run = curvatures[k, start:]
            for i in range(count):
                run[i] = damped(run[i], damping, values[i], slopes[k, i])
    for k in range(len(scores)):
        for i in range(len(target)):
            curvatures[k, i] *= weight_at(weight, i)


@kernel
def _sample(curvature: Array, leverage: Array, wanted: float, rows: Array, repeats: Array) -> int:
    mean = whole = capped = 0.0
    for i in range(len(curvature)):
        mean += curvature[i] / len(curvature)
    for i in range(len(curvature)):
        whole += importance(curvature[i], mean, leverage[i])
    for i in range(len(curvature)):
        capped += minimum(importance(curvature[i], mean, leverage[i]) * (wanted / whole), 1.0)
    count, factor = 0, wanted / whole * wanted / capped
    for i in range(len(curvature)):
        chance = importance(curvature[i], mean, leverage[i]) * factor
        rows[unsigned(count)], repeats[unsigned(count)] = i, chance
        count += draw(i) < chance
    for i in range(count):
        repeats[i] = 1.0 / minimum(repeats[i], 1.0)
    return count


@kernel
def _gather(X: Array, rows: Array, center: Array, scale: Array, tile: Array) -> None:
    for i in range(len(rows)):
        for ahead in range(0, min(len(center), 128), 8):
            prefetch(X[unsigned(rows[min(i + 4, len(rows) - 1)])], ahead)
        row = X[unsigned(rows[i])]
        for j in range(len(center)):
            tile[i, j] = (row[j] - center[j]) * scale[i]
        tile[i, -1] = scale[i]


def scaled_rows(X: Any, rows: Array, scale: Array, center: Any) -> Array:
    """``[row - center, 1] * scale`` for the chosen rows."""
    tile = np.empty((len(rows), X.shape[1] + 1))
    if not isinstance(X, np.ndarray):
        X, rows = X[rows].toarray(), np.arange(len(rows))
    _gather(X, rows, np.zeros(X.shape[1]) if center is None else center, scale, tile)
    return tile


class CompiledBlock(Block):
    """Rows ``first`` to ``last`` of X, with no copy. ``target`` and ``weight`` cover only those rows."""

    layout: Any

    def _stored_center(self, center: Any) -> Any:
        """The centre that kernels subtract."""
        raise NotImplementedError

    def _for_kernels(self, scorer: Scorer) -> Scorer:
        return Scorer(self._stored_center(scorer.center), scorer.parameters)

    def scores(self, scorer: Scorer) -> Array:
        scores = np.empty((len(scorer.parameters), self.n_rows))
        _multiply(self.layout, self._for_kernels(scorer), self.layout.tile_rows(), scores)
        return scores

    def sweep(self, loss: Loss, scorer: Scorer) -> Array:
        return self._sweep_through(self.layout, loss, scorer)

    def _sweep_through(self, layout: Any, loss: Loss, scorer: Scorer) -> Array:
        shape, kept = scorer.parameters.shape, self._scored[1]
        if kept is None or len(kept) != shape[0]:
            kept = np.empty((shape[0], self.n_rows))
        self._scored = scorer, kept
        sums, tiles = (
            np.zeros(scorer.parameters.size + TALLIES),
            np.empty((2, shape[0], self.layout.tile_rows())),
        )
        gradient = sums[:-TALLIES].reshape(shape)
        sums[-TALLIES:] = _sweep(
            layout, self.target, self.weight, loss, self._for_kernels(scorer), kept, tiles, gradient
        )
        return sums

    def _moments_about(self, shift: Any, weight: Any) -> Moments:
        sums, squares = np.zeros((2, self.n_columns))
        _add_moments(self.layout, shift, weight, sums, squares)
        total = float(self.n_rows if weight is None else weight.sum())
        return Moments.about(0.0 if shift is None else shift, total, sums, squares)

    def distances(self, center: Any, precision: Array) -> Array:
        distances = np.zeros(self.n_rows)
        _measure(self.layout, self._stored_center(center), precision, distances)
        return distances

    def scaled_rows(self, rows: Array, scale: Array, center: Any) -> Array:
        return scaled_rows(self.X, rows, scale, center)

    def _bend(self, loss: Loss, table: Array, damping: float) -> Array:
        curvatures = np.empty(table.shape)
        _bend(loss, self.target, self.weight, table, damping, np.empty((len(table) + 1, 256)), curvatures)
        return curvatures

    def _sample(self, curvature: Array, leverage: Array, share: float) -> tuple[Array, Array]:
        if share >= 1:
            return super()._sample(curvature, leverage, share)
        rows, repeats = np.empty(self.n_rows, np.intp), np.empty(self.n_rows)
        count = _sample(curvature, leverage, share * self.n_rows, rows, repeats)
        return rows[:count], repeats[:count]


class DenseBlock(CompiledBlock):
    def __init__(self, X: Any, first: int, last: int, target: Array, weight: Any) -> None:
        super().__init__(X[first:last], target, weight)
        self.layout = ColumnMajor(X.T, first, last) if X.flags.f_contiguous else RowMajor(self.X)

    def _stored_center(self, center: Any) -> Any:
        return np.zeros(self.n_columns) if center is None else center

    def moments(self, weight: Any) -> Moments:
        return self._moments_about(self.X[self.heaviest(weight)].astype(np.float64), weight)


class SparseBlock(CompiledBlock):
    """A centre applies to the stored values of columns with no gaps here; the rest is done by algebra."""

    def __init__(self, X: Any, first: int, last: int, target: Array, weight: Any) -> None:
        rows = type(X)((last - first, X.shape[1]), dtype=X.dtype)
        stored = slice(X.indptr[first], X.indptr[last])
        # The constructor would copy a view that is much smaller than its base.
        rows.indptr, rows.indices, rows.data = (
            X.indptr[first : last + 1] - stored.start,
            X.indices[stored],
            X.data[stored],
        )
        super().__init__(rows, target, weight)
        self.layout = Compressed(rows.indptr, rows.indices, rows.data)

    def size(self) -> int:
        return len(self.X.data)

    @functools.cached_property
    def _gapless(self) -> Array:
        counts = np.zeros(self.n_columns, np.int64)
        for start in range(0, self.size(), 2**18):
            np.add.at(counts, self.X.indices[start : start + 2**18], 1)
        return counts == self.n_rows

    def _stored_center(self, center: Any) -> Any:
        return None if center is None else center * self._gapless

    def _for_kernels(self, scorer: Scorer) -> Scorer:
        if scorer.center is None:
            return scorer
        parameters = scorer.parameters.copy()
        parameters[:, -1] -= parameters[:, :-1] @ (scorer.center * ~self._gapless)
        return Scorer(self._stored_center(scorer.center), parameters)

    def sweep(self, loss: Loss, scorer: Scorer) -> Array:
        parameters, layout = scorer.parameters, self.layout
        if len(parameters) > 1:
            coef, crossed = np.zeros((2, parameters.size + LANES))
            coef[:-LANES].reshape(parameters.T.shape)[:] = parameters.T
            row = np.empty(len(parameters) + -len(parameters) % LANES)
            layout = Interleaved(layout.starts, layout.indices, layout.values, coef, crossed, row)
        sums = self._sweep_through(layout, loss, scorer)
        gradient = sums[:-TALLIES].reshape(parameters.shape)
        if len(parameters) > 1:
            gradient[:, :-1] = crossed[:-LANES].reshape(parameters.T.shape)[:-1].T
        if scorer.center is not None:
            gradient[:, :-1] -= gradient[:, -1:] * (scorer.center * ~self._gapless)
        return sums

    def moments(self, weight: Any) -> Moments:
        rough = self._moments_about(None, weight)
        if not (rough.variance < 1e-6 * rough.mean**2).any():
            return rough
        return self._moments_about(
            self._stored_center(self.host_rows(np.array([self.heaviest(weight)]))[0].astype(np.float64)),
            weight,
        )

    def host_rows(self, rows: Array) -> Array:
        return self.X[rows].toarray()

    def outer_products(self, rows: Array, weight: Array, center: Any, basis: Any) -> Array:
        if center is not None or basis is not None or 8 * self.size() > super().size():
            return super().outer_products(rows, weight, center, basis)
        gram = np.zeros((self.n_columns + 1,) * 2)
        _add_outer_products(self.layout, rows, weight, gram)
        gram[:, -1] = gram[-1]
        return gram
