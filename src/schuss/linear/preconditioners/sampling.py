"""Each row's curvature, and samples of rows from which a Hessian can be estimated.

Rows are drawn in proportion to about what they add to the Hessian (Xu, Yang, Roosta-Khorasani, Ré and
Mahoney, "Sub-sampled Newton methods with non-uniform sampling", 2016), with a row's standardised length in
place of its leverage score. The draw has no seed, so the same `Sample` always means the same rows.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from schuss.elementwise import Value, floor, minimum, where
from schuss.jit import Struct
from schuss.linear.data import Block, Predictor
from schuss.linear.data.block import Array, unstack
from schuss.linear.data.device import to_host
from schuss.linear.data.statistics import Moments
from schuss.losses import Loss

GOLDEN_RATIO = 0.6180339887498949
"""Its multiples spread evenly over [0, 1), with no period that the rows could fall in step with."""
_CURVATURE_FLOOR = 0.5
"""Of the mean, added to each row's. Nothing but an outlier or a rare level tells of its own column."""
_LENGTH_FLOOR = 0.2
"""Of the mean squared length, added to each row's, since a short row may yet be the only one of its kind."""
_EVEN_SHARE = 0.15
"""The part of a softmax's sample that all pairs of classes share alike."""


class Curvature(NamedTuple):
    """The second derivatives of a loss at a model. Two adjustments serve losses that are piecewise.

    ``damping`` gives a row with no curvature this share of that of the parabola which has the row's loss and
    slope and bottoms out at zero. ``taper`` fades the curvature out over this distance from the edge of the
    slopes' range, so that a change of slope in proportion to it stays inside (affine scaling). Every row
    may also get a ``floor``, so that separated rows do not make the Hessian singular.
    """

    loss: Loss
    predictor: Predictor
    damping: float = 0.0
    taper: float = 0.0
    floor: float = 0.0
    known_scores: Any = None
    """For rows in main memory, their scores, in place of the predictor's."""

    def scores(self, block: Block) -> Array:
        if self.known_scores is None:
            return block.scores(self.predictor, "curvature")
        return block.own(self.known_scores).copy()

    def table(self, block: Block) -> Array:
        """The diagonal of each row's Hessian, not weighted."""
        if self.loss.quadratic:
            return block.xp.ones_like(block.target)[None, :]
        adjusted = self.loss.scalar.piecewise
        formula = (
            _Adjusted(self.loss, self.loss.scalar, self.damping, self.taper, self.floor)
            if adjusted
            else SecondDerivatives(self.loss, self.floor)
        )
        return block.each_row(formula, self.scores(block))[0]

    def chances(self, block: Block) -> Array:
        """A softmax's probabilities."""
        return block.each_row(_Chances(self.loss), self.scores(block))[0]


class _Chances(Struct):
    loss: Loss

    def apply(self, target: Value, scores: Any, chances: Any, scratch: Any) -> float:
        self.loss.apply(target, scores, chances)
        for k in range(len(scores)):
            chances[k] = where(target == k, abs(1.0 + chances[k]), chances[k])
        return 0.0


class SecondDerivatives(Struct):
    loss: Loss
    floor: float = 0.0

    def apply(self, target: Value, scores: Any, curvatures: Any, slopes: Any) -> float:
        self.loss.apply_curvature(target, scores, curvatures)
        for k in range(self.loss.outputs(scores)):
            curvatures[k] = curvatures[k] + self.floor
        return 0.0


class _Adjusted(Struct):
    loss: Loss
    each: Loss
    damping: float
    taper: float
    floor: float

    def apply(self, target: Value, scores: Any, curvatures: Any, slopes: Any) -> float:
        for k in range(self.loss.outputs(scores)):
            its_target = self.loss.target_of(target, k)
            (value, slope), (low, high) = (
                self.each.evaluate(its_target, scores[k]),
                self.each.slope_range(its_target),
            )
            curvature = self.each.curvature(its_target, scores[k])
            tapered = curvature * minimum(
                (abs(minimum(slope - low, high - slope)) + 1e-300) / (self.taper + 1e-300), 1.0
            )
            on_tail = self.damping * slope * slope / (2.0 * value + 1e-300)
            curvatures[k] = where(curvature > 0.0, tapered, on_tail) + self.floor
        return 0.0


class Sample(NamedTuple):
    """About a ``share`` of the rows, each with its curvature times the number of rows that it stands for.

    Rows that are long in units of ``precision`` are preferred; None spares the pass that finds them. If it is
    ``joint``, a softmax's Hessian is taken whole, as a sum over pairs of classes with a sample for each.
    """

    curvature: Curvature
    share: float = 1.0
    precision: Any = None
    joint: bool = False

    def weights(self, block: Block, pairs: Sequence[tuple[int, int]] = ()) -> Iterator[Array]:
        """A vector for each score or each of these pairs, which is zero for the rows that were not drawn."""
        if not self.joint:
            if block.draw[0] is self:
                return iter(block.draw[1])
            drawn = [self._drawn(block, each, self.share) for each in unstack(self.curvature.table(block))]
            if block.remembers or self.share < 1:
                block.draw = self, drawn
            return iter(drawn)
        chances = self.curvature.chances(block)
        shares = self.share * _needs(block, chances) if self.share < 1 else np.ones((chances.shape[0],) * 2)
        return (
            self._drawn(block, chances[k, :] * chances[m, :] + self.curvature.floor, shares[k, m])
            for k, m in pairs
        )

    def _drawn(self, block: Block, curvature: Array, share: float) -> Array:
        if share >= 1:
            return curvature
        xp, weighted, wanted = block.xp, block.weighted(curvature), float(share * block.n_rows)
        if self.precision is None:
            lengths = xp.ones_like(curvature)
        else:
            lengths = block.distances(self.curvature.predictor.center, self.precision)
        mean, length = (float(xp.sum(each)) / block.n_rows for each in (weighted, lengths))
        floors = _CURVATURE_FLOOR * mean, _LENGTH_FLOOR * length + 1.0
        whole = float(weighted @ lengths) + block.n_rows * (
            floors[0] * (length + floors[1]) + mean * floors[1]
        )
        factor = wanted / (whole or 1.0)
        # A second round gives out what rows that are certain to be drawn could not use.
        factor *= wanted / (
            float(xp.sum(block.elementwise(_Chance(*floors, factor), weighted, lengths))) or 1.0
        )
        repeats = block.elementwise(_Repeats(*floors, factor), weighted, lengths)
        repeats *= curvature
        return repeats

    def hessian_product(self, block: Block, products: Array) -> Array:
        """Each row's sampled Hessian times its column of a table, for a sample that is `joint`."""
        if self.share == 1:
            chances = self.curvature.chances(block)
            return chances * (products - block.xp.sum(chances * products, axis=0))
        vectors, pairs = unstack(products), class_pairs(products.shape[0])
        results = [block.xp.zeros_like(each) for each in vectors]
        for (k, m), weights in zip(pairs, self.weights(block, pairs), strict=True):
            change = weights * (vectors[k] - vectors[m])
            results[k] += change
            results[m] -= change
        return block.stack(results)


class _Chance(Struct):
    curvature_floor: float
    length_floor: float
    factor: float

    def chance(self, curvature: Value, length: Value) -> Value:
        return minimum((curvature + self.curvature_floor) * (length + self.length_floor) * self.factor, 1.0)

    def at(self, position: Value, curvature: Value, length: Value) -> Value:
        return self.chance(curvature, length)


class _Repeats(_Chance):
    def at(self, position: Value, curvature: Value, length: Value) -> Value:
        chance, turns = self.chance(curvature, length), position * GOLDEN_RATIO + 0.5
        return where(turns - floor(turns) < chance, 1.0 / chance, 0.0)


def class_pairs(classes: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(classes), 2))


def _laplacian(block: Block, chances: Array) -> np.ndarray:
    doubt = to_host(block.weighted(chances) @ chances.T)
    doubt = doubt - np.diag(doubt.diagonal())
    return np.diag(doubt.sum(axis=0)) - doubt


def _needs(block: Block, chances: Array) -> np.ndarray:
    """Each pair's part of the sample, which is larger the less the other pairs tell of its two classes.

    That is its conductance times its effective resistance (Spielman and Srivastava, "Graph sparsification by
    effective resistances", 2008).
    """
    laplacian = _laplacian(block, chances)
    inverse = np.linalg.pinv(laplacian, 1e-12, hermitian=True)
    resistance = inverse.diagonal() + inverse.diagonal()[:, None] - 2 * inverse
    return _EVEN_SHARE + (1 - _EVEN_SHARE) * len(laplacian) / 2 * abs(laplacian * resistance)


def gram(block: Block, sample: Sample, pairs: Any, columns: Any, basis: Any) -> np.ndarray:
    """`Block.gram` for each score, or each of these pairs of classes."""
    center = sample.curvature.predictor.center
    grams = [
        block.gram(block.weighted(each), center, columns, basis) for each in sample.weights(block, pairs)
    ]
    return np.array(grams) if len(grams) > 1 else grams[0][None]


def total_curvature(block: Block, curvature: Curvature) -> np.ndarray:
    return to_host(block.xp.sum(block.weighted(curvature.table(block)), axis=1))


def intercepts_hessian(block: Block, curvature: Curvature) -> np.ndarray:
    """That of a softmax."""
    return _laplacian(block, curvature.chances(block))


def diagonal(block: Block, curvature: Curvature, output: int) -> Moments:
    """The columns' moments, with each row weighted by its curvature for one score."""
    return block.moments(block.weighted(curvature.table(block)[output, :]))
