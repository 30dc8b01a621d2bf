"""One pass of stochastic or mini-batch steps over rows in a given order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from schuss.elementwise import where
from schuss.jit import Struct, inline, kernel, prefetch, unsigned
from schuss.linear.data.layouts import weight_at, zero_or
from schuss.linear.stochastic.layouts import Dense, Layout
from schuss.linear.stochastic.learners import Learner, Selective, Tick
from schuss.losses import Loss
from schuss.rules import Clock

Array = np.ndarray
Visit = Callable[[Array], None] | None
"""What is told the parameters after each step, for a trace."""
VALUES_PER_CALL = 2**23
"""A kernel returns after about this much work, so that Ctrl-C is heard."""
_TILE_VALUES = 2**10
"""8 kB of a batch's rows stay in the first-level cache."""


class Targets(Struct):
    """Each row's target and weight. All weights count ``factor`` times."""

    target: Array
    weight: Any
    factor: float
    offset: Any = None

    def fetch(self, i: int) -> None:
        prefetch(self.target, i)
        _fetch_weight(self.weight, i)

    def score(self, i: int, k: int, product: float) -> float:
        return product + zero_or(self.offset, unsigned(i))

    def slope(self, i: int, k: int, slope: float) -> float:
        weight = weight_at(self.weight, unsigned(i))
        return where(weight > 0.0, slope * (self.factor * weight), 0.0)  # the slope may have overflowed


class SnapshotTargets(Targets):
    """With each row's scores and slopes at a snapshot, from which both are then measured, in ``unit``s."""

    scores: Any = None
    slopes: Any = None
    unit: float = 1.0

    def score(self, i: int, k: int, product: float) -> float:
        return self.unit * product + self.scores[k, i]

    def slope(self, i: int, k: int, slope: float) -> float:
        return (slope - self.slopes[k, i]) * (self.factor * self.weight[i])


@inline
def _fetch_weight(weight: Any, i: int) -> None:
    if weight is not None:
        prefetch(weight, i)


@inline
def _row_at(order: Array, at: int) -> int:
    return order[unsigned(min(at, len(order) - 1))]


@inline
def _score_row(
    layout: Any, targets: Targets, order: Array, at: int, ahead: int, learner: Learner, scores: Array
) -> int:
    """Scores the row at this place in the order, and starts loading those that come soon after."""
    soon, later = _row_at(order, at + ahead), _row_at(order, at + 2 * ahead)
    layout.fetch(soon, later)
    targets.fetch(later)
    i = order[unsigned(at)]
    for k in range(len(scores)):
        scores[k] = targets.score(i, k, learner.score(layout, i, k, soon))
    return i


@kernel
def _step_by_rows(
    layout: Any,
    targets: Targets,
    order: Array,
    ahead: int,
    loss: Loss,
    learner: Learner,
    rates: Array,
    tick: Tick,
    scratch: Array,
) -> Tick:
    scores, slopes = scratch[0], scratch[1]
    for at in range(len(order)):
        i = _score_row(layout, targets, order, at, ahead, learner, scores)
        loss.apply(targets.target[unsigned(i)], scores, slopes)
        tick = rates[at], learner.rule.tick(tick[1]), tick[2] + 1
        learner.begin(tick)
        for k in range(len(slopes)):
            slope = targets.slope(i, k, slopes[k])
            for number in range(layout.pieces()):
                for place in layout.piece(i, number, _row_at(order, at + ahead)):
                    j, value = layout.entry(i, k, place)
                    learner.touch(unsigned(k * learner.width) + j, slope * value, tick)
            learner.move_intercept(k, slope, tick)
    return tick


@kernel
def _step_by_batches(
    layout: Any,
    targets: Targets,
    order: Array,
    ahead: int,
    loss: Loss,
    learner: Learner,
    rates: Array,
    tick: Tick,
    scratch: Array,
    size: int,
    gradient: Array,
) -> Tick:
    # A tile of rows stays in cache from being scored to being added to the gradient.
    scores, slopes, target, tile = scratch[0], scratch[1], scratch[2, 0], scratch.shape[2]
    for step in range(len(rates)):
        rows = order[step * size : (step + 1) * size]
        share = 1.0 / len(rows)
        for start in range(0, len(rows), tile):
            count = min(tile, len(rows) - start)
            for at in range(count):
                i = _score_row(
                    layout, targets, order, step * size + start + at, ahead, learner, scores[:, at]
                )
                target[at] = targets.target[unsigned(i)]
            for at in range(count):
                loss.apply(target[at], scores.T[unsigned(at)], slopes.T[unsigned(at)])
            for k in range(len(slopes)):
                sums, total = gradient[k * learner.width :], 0.0
                for at in range(count):
                    i = rows[unsigned(start + at)]
                    slope = share * targets.slope(i, k, slopes[k, at])
                    total += slope
                    for number in range(layout.pieces()):
                        for place in layout.piece(
                            i, number, _row_at(order, step * size + start + at + ahead)
                        ):
                            j, value = layout.entry(i, k, place)
                            sums[j] += slope * value
                sums[learner.width - 1] += total
        tick = rates[step], learner.rule.tick(tick[1]), tick[2] + 1
        learner.begin(tick)
        for k in range(len(slopes)):
            learner.drain(layout, rows, k, gradient, tick)
            learner.move_intercept(k, gradient[(k + 1) * learner.width - 1], tick)
            gradient[(k + 1) * learner.width - 1] = 0.0
    return tick


@kernel
def _settle(learner: Learner, tick: Tick) -> None:
    learner.settle(tick)


class Pass:
    """Give it rows, `rows_per_call` at a time or fewer, and then `finish`."""

    def __init__(self, loss: Loss, learner: Learner, clock: Clock, batch_size: int, row_size: float) -> None:
        """``row_size`` is the number of values in a typical row."""
        self._loss, self._learner, self._size = loss, learner, int(batch_size)
        self._tick: Tick = 0.0, tuple(map(float, clock)), 0
        outputs, values = len(learner.points[0]) // learner.width, int(row_size) + 8
        tile = min(max(_TILE_VALUES // values // 8 * 8, 4), 64)
        self._ahead = min(max(512 // values, 3), 12) if self._size == 1 else min(tile, 16)
        self._scratch = np.empty((3, outputs, tile))
        self._gradient = np.zeros(len(learner.points[0]))
        self.rows_per_call = self._size * max(1, VALUES_PER_CALL // ((values + 24) * outputs * self._size))

    def run(self, layout: Layout, targets: Targets, order: Array, rates: Array, visit: Visit = None) -> None:
        """One step at each rate. The last batch may be short."""
        if visit is not None:
            learner, size = self._learner, self._size
            for step in range(len(rates)):
                self.run(layout, targets, order[step * size : (step + 1) * size], rates[step : step + 1])
                x = learner.points[0].reshape(-1, learner.width).copy()
                x[:, :-1] *= learner.factor()
                visit(x)
            return
        shared = layout, targets, order, self._ahead, self._loss, self._learner, rates, self._tick
        if self._size == 1 and (isinstance(layout, Dense) or isinstance(self._learner, Selective)):
            self._tick = _step_by_rows(*shared, self._scratch.reshape(-1, self._scratch.shape[1]))
        else:
            self._tick = _step_by_batches(*shared, self._scratch, self._size, self._gradient)

    def finish(self) -> Clock:
        if isinstance(self._learner, Selective):
            _settle(self._learner, self._tick)
        return self._tick[1]
