"""A block of rows, and every sum over it that a solver needs.

Subclasses read X in their own ways: `small` with NumPy, `compiled` with kernels, and `device` with another
library's array operations. Results are small NumPy objects that add up over blocks.
"""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from schuss.elementwise import Value, floor, minimum, namespace, where
from schuss.jit import Struct, inline
from schuss.linear.storage.door import refuse_non_finite
from schuss.linear.storage.survey import Census, Moments
from schuss.losses import Loss

Array = Any
TALLIES = 4
"""A sweep's sums end with the loss, the squared slopes, and the loss's own two tallies."""


class Scorer(Struct):
    """Each row of ``parameters`` holds coefficients for ``X - center``, then the score at the centre."""

    center: Any
    parameters: np.ndarray


class Curvature(Struct):
    """A request for second derivatives: of which loss, where, and how.

    ``damping`` adds that share of the curvature of a parabola that has the loss's value and slope and
    bottoms out at zero. It gives some to rows on the straight part of a loss.
    """

    loss: Loss
    scorer: Scorer
    damping: float = 0.0


def _unstack(matrix: Array) -> list[Array]:
    return [matrix[k, ...] for k in range(matrix.shape[0])]


@inline
def damped(curvature: Value, damping: float, value: Value, slope: Value) -> Value:
    return where(curvature > 0.0, curvature, damping * slope * slope / (2.0 * value + 1e-300))


@inline
def importance(curvature: Value, mean_curvature: float, leverage: Value) -> Value:
    """About what a row adds to the Hessian.

    Outliers and rare categories count even where they have little curvature, since nothing else tells of
    their columns.
    """
    return (curvature + 0.5 * mean_curvature) * leverage


@inline
def draw(position: Value) -> Value:
    """Numbers spread evenly over [0, 1) by the golden ratio, which needs no seed and has no period."""
    turns = position * 0.6180339887498949 + 0.5
    return turns - floor(turns)


class Block:
    """``target`` and ``weight`` are float64 vectors in X's library; no weight means equal weights."""

    def __init__(self, X: Array, target: Array, weight: Array = None) -> None:
        self.X, self.target, self.weight = X, target, weight
        self.n_rows, self.n_columns = X.shape
        self.xp = namespace(target)
        self._scored: tuple[Scorer | None, Array] = None, None
        self._leverage: Array = None

    # What each kind of block does in its own way.

    def scores(self, scorer: Scorer) -> Array:
        """A row for each score, and a column for each row of data."""
        raise NotImplementedError

    def sweep(self, loss: Loss, scorer: Scorer) -> np.ndarray:
        """The weighted sums of the loss's gradient, flattened, then the `TALLIES`."""
        raise NotImplementedError

    def moments(self, weight: Array) -> Moments:
        """The columns' means and variances under these weights."""
        raise NotImplementedError

    def distances(self, center: Any, precision: np.ndarray) -> Array:
        """Each row's squared distance from the centre, with the columns weighted by ``precision``."""
        raise NotImplementedError

    def scaled_rows(self, rows: Array, scale: Array, center: Any) -> Array:
        """``[row - center, 1] * scale`` for the chosen rows."""
        raise NotImplementedError

    def host_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.X[rows]

    def size(self) -> int:
        return self.n_rows * self.n_columns

    def gather_values(self) -> int:
        """How many values of chosen rows to copy at a time."""
        return 2**17

    def to_device(self, array: np.ndarray) -> Array:
        return array

    def to_host(self, array: Array) -> Any:
        return array

    def stack(self, rows: list[Array]) -> Array:
        return np.array(rows) if len(rows) > 1 else rows[0][None]

    # What they share.

    def _keep(self, scorer: Scorer, scores: Array) -> None:
        """Keeps the scores for `curvatures`. A row of no weight scores 0, so it cannot overflow the loss."""
        self._scored = scorer, scores if self.weight is None else where(self.weight > 0.0, scores, 0.0)

    def _terms(self, loss: Loss, table: Array) -> list[Array]:
        """For each row of data: the slope for each score, the loss, and the loss's tallies."""
        scores = _unstack(table)
        slopes = list(scores)
        value = loss.apply(self.target, scores, slopes)
        tallies = loss.tally(self.target, scores, slopes)
        return [*slopes, value, *[tally for tally in tallies if not isinstance(tally, float)]]

    def _moments(self, values: Array, weight: Array) -> Moments:
        # Sums about one of the rows are exactly zero for a constant column, and keep a timestamp's digits.
        shift = values[self.heaviest(weight), ...]
        values = values - shift
        total = float(self.n_rows if weight is None else self.xp.sum(weight))
        weight = self.xp.ones_like(self.target) if weight is None else weight
        sums, squares = self.to_host(weight @ values), self.to_host(weight @ (values * values))
        return Moments.about(self.to_host(shift), total, sums, squares)

    def heaviest(self, weight: Array) -> int:
        return 0 if weight is None else int(self.xp.argmax(weight))

    def outer_products(self, rows: Array, weight: Array, center: Any, basis: Any) -> np.ndarray:
        """The weighted sum of the outer products of ``[row - center, 1] @ basis``."""
        width = self.n_columns + 1 if basis is None else basis.shape[1]
        root, total = self.xp.sqrt(weight), None
        step = max(min(4 * width, self.n_rows // 8), 512, self.gather_values() // width)
        for start in range(0, rows.shape[0], step):
            run = slice(start, min(start + step, rows.shape[0]))
            tile = self.scaled_rows(rows[run], root[run], center)
            tile = tile if basis is None else tile @ self.to_device(basis)
            total = tile.T @ tile if total is None else operator.iadd(total, tile.T @ tile)
        return np.zeros((width, width)) if total is None else self.to_host(total)

    # The other operations of `Rows.total`.

    def census(self) -> Census:
        target = self._moments(self.target, self.weight)
        least_weight = 1.0 if self.weight is None else float(self.xp.min(self.weight))
        if not math.isfinite(target.weight):
            raise ValueError("sample_weight contains NaN or infinity")
        if not math.isfinite(target.variance):
            raise ValueError("y contains NaN, infinity or values too large to square in float64")
        return Census(target, float(self.xp.min(self.target)), least_weight, self.size())

    def class_totals(self, n_classes: int) -> np.ndarray:
        """The total weight of each class."""
        weight = None if self.weight is None else self.to_host(self.weight)
        return np.bincount(self.to_host(self.target).astype(np.intp), weight, n_classes).astype(float)

    def survey(self) -> Moments:
        """The columns' moments. This is also the check that X is finite."""
        columns = self.moments(self.weight)
        if not math.isfinite(columns.variance.sum()):
            refuse_non_finite(self.X)
        if self.n_columns > 4096:
            return columns
        few = self.host_rows(np.arange(0, 11 * self.n_rows, self.n_rows) // 11).astype(np.float64)
        few.sort(axis=0)
        return Moments(columns.weight, columns.mean, columns.variance, few[2::3])

    def total_curvature(self, request: Curvature) -> np.ndarray:
        return self.to_host(self.xp.sum(self.curvatures(request), axis=1))

    def diagonal(self, request: Curvature, output: int) -> Moments:
        """The columns' moments, with each row weighted by its curvature for one score."""
        return self.moments(self.curvatures(request)[output, :])

    def gram(self, request: Curvature, precision: Any, share: float, basis: Any, pairs: Any) -> np.ndarray:
        """Each score's Hessian, or the part that each of ``pairs`` of classes has in a softmax's.

        Each comes from about a ``share`` of the rows. Those far from the centre, in units of ``precision``,
        are preferred; None spares the pass that finds them.
        """
        xp, center, leverage, grams = self.xp, request.scorer.center, None, []
        if share < 1:
            leverage = xp.ones_like(self.target) if precision is None else self._leverages(center, precision)
        if pairs:
            parts = self._doubts(request, pairs, share)
        else:
            parts = ((curvature, share) for curvature in _unstack(self.curvatures(request)))
        for curvature, its_share in parts:
            rows, repeats = self._sample(curvature, leverage, its_share)
            grams.append(self.outer_products(rows, xp.take(curvature, rows) * repeats, center, basis))
        return np.array(grams) if len(grams) > 1 else grams[0][None]

    def _doubts(self, request: Curvature, pairs: Any, share: float) -> Iterator[tuple[Array, float]]:
        """For each pair of classes, the product of their probabilities, and the share of rows to give it.

        A pair gets more rows the less the other pairs tell of the difference between its two classes: that
        is its conductance times its effective resistance, as in a spectral sparsifier.
        """
        chances = self.stack(request.loss.predict(_unstack(self._scores_for(request.scorer))))
        weighted = chances if self.weight is None else chances * self.weight
        needs = np.ones((chances.shape[0],) * 2)
        if share < 1:
            doubt = self.to_host(weighted @ chances.T)
            inverse = np.linalg.pinv(np.diag(doubt.sum(axis=0)) - doubt, 1e-12, hermitian=True)
            resistance = inverse.diagonal() + inverse.diagonal()[:, None] - 2 * inverse
            needs = 0.15 + 0.85 * len(doubt) / 2 * doubt * abs(resistance)
        for first, second in pairs:
            yield weighted[first, :] * chances[second, :], share * needs[first, second]

    def sparse_gram(self, request: Curvature, output: int, columns: np.ndarray, share: float) -> Any:
        """One score's Hessian for some uncentred columns and the intercept, as a sparse matrix."""
        from scipy import sparse

        rows = np.flatnonzero(draw(np.arange(float(self.n_rows))) < share)
        part = sparse.hstack(
            [sparse.csr_array(self.X[rows][:, columns]), sparse.csr_array(np.ones((len(rows), 1)))]
        )
        return part.T @ (sparse.diags_array(self.curvatures(request)[output, rows] / share) @ part)

    def fading(self, request: Curvature, step: Scorer, scale: np.ndarray, negligible: float) -> int:
        """How many rows that matter would lose much of their curvature by a step."""
        xp, loss = self.xp, request.loss
        leverage = self._leverages(
            step.center, np.divide(1.0, scale**2, out=0.0 * scale, where=scale > 0)[:-1]
        )
        if loss.scalar.piecewise:
            # Some rows always cross a corner. Only one that dominates a column can hide anything.
            matters = leverage > max(0.01 * self.n_rows, 10 * float(xp.mean(leverage)))
        else:
            matters = leverage * float(np.sum((step.parameters * scale) ** 2)) > 0.25
        if not xp.any(matters):
            return 0
        before = self.curvatures(request)
        after = self._bend(loss, self._scored[1] + self.scores(step), 0.0)
        return int(xp.count_nonzero(matters & (after < 0.6 * before) & (before > negligible)))

    def _leverages(self, center: Any, precision: np.ndarray) -> Array:
        """A little more than each row's squared length in standardised units."""
        if self._leverage is None:
            distances = self.distances(center, precision)
            self._leverage = distances + 0.2 * float(self.xp.mean(distances)) + 1.0
        return self._leverage

    def curvatures(self, request: Curvature) -> Array:
        """The weighted second derivative of each row's loss with respect to each score."""
        return self._bend(request.loss, self._scores_for(request.scorer), request.damping)

    def _scores_for(self, scorer: Scorer) -> Array:
        if self._scored[0] is not scorer:
            self._keep(scorer, self.scores(scorer))
        return self._scored[1]

    def _bend(self, loss: Loss, table: Array, damping: float) -> Array:
        scores = _unstack(table)
        curvatures, slopes = list(scores), list(scores)
        loss.bend(self.target, scores, curvatures)
        if damping:
            value = loss.apply(self.target, scores, slopes)
            curvatures = [
                damped(each, damping, value, slope) for each, slope in zip(curvatures, slopes, strict=True)
            ]
        return self.stack(curvatures) if self.weight is None else self.stack(curvatures) * self.weight

    def _sample(self, curvature: Array, leverage: Array, share: float) -> tuple[Array, Array]:
        """Rows drawn in proportion to their `importance`, and how many rows each stands for."""
        xp, rows = self.xp, self.xp.arange(self.n_rows, device=curvature.device)
        if share >= 1:
            return rows, xp.ones_like(curvature)
        chance = importance(curvature, float(xp.mean(curvature)), leverage)
        for _ in range(2):  # the second round gives out what rows that are certain could not use
            chance = minimum(chance * (share * self.n_rows / (float(xp.sum(chance)) or 1.0)), 1.0)
        rows = xp.nonzero(draw(xp.astype(rows, xp.float64)) < chance)[0]
        return rows, 1.0 / xp.take(chance, rows)
