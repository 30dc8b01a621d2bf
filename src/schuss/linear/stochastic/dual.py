"""Wide sparse rows under L2, where a few steps by single rows do the work of many passes.

The best model is minus the rows weighted by their slopes, over alpha. So each row in turn takes an implicit
step: it gets the slope that is right for the model which that slope produces (dual coordinate ascent). The
slopes also give a lower bound on the minimum, and so the proof of convergence.

Busy columns, such as common words, can make up most of every row's length, and so shorten every step. Then
for an epoch each column is tied to its last value, the more firmly the busier it is (a proximal step).
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from schuss.jit import Struct, kernel, unsigned
from schuss.linear.batch import row_space
from schuss.linear.batch.gram import WIDEST
from schuss.linear.batch.solver import Solver
from schuss.linear.objective import Objective, Point
from schuss.linear.stochastic.layouts import Sparse, layout_of
from schuss.linear.stochastic.passes import VALUES_PER_CALL
from schuss.linear.stochastic.shuffling import row_order
from schuss.linear.storage import InMemory, Scorer
from schuss.linear.storage.layouts import weight_at
from schuss.losses import Kinked, Loss, is_class

Array = np.ndarray


def suits(objective: Objective) -> bool:
    """Whether the rows are many, wide and sparse, the penalty is L2, and the loss knows its `slack`."""
    rows, penalty, loss = objective.rows, objective.penalty, objective.loss.scalar
    if not (isinstance(rows, InMemory) and rows.sparse and penalty.l2 and not penalty.l1):
        return False
    wide = rows.n_columns > max(WIDEST, 0 if isinstance(loss, Kinked) else rows.n_rows / 2)
    able = objective.center is None and type(loss).slack is not Loss.slack
    return wide and able and row_space.is_dear(objective)


class DualAscent(Solver):
    """If it stalls, as on columns of very different scales, batch descent goes on from its best point."""

    def __iter__(self) -> Iterator[Point]:
        objective, best = self.objective, None
        if self._kinked:
            objective = dataclasses.replace(objective, loss=objective.loss.replace(width=Kinked.width))
        for point, lowest in _checkpoints(objective, self._tol):
            best = min(point, best or point, key=lambda each: each.exact)
            self.gap = max(best.exact - lowest, 0.0)
            self.converged = bool(self.gap <= self._tol * best.exact)
            yield best
            if self.converged:
                return
        assert best
        start = best.x if best.exact < objective.at(self._start).exact else self._start
        batch = (row_space.RowSpace if row_space.suits(objective) else Solver)(objective, start, self._tol)
        for point in batch:
            yield (best := self._better(point, best))
        self.converged, self.gap = batch.converged, batch.gap


def _checkpoints(objective: Objective, tol: float) -> Iterator[tuple[Point, float]]:
    """The model and a bound on the minimum, which take a pass: every tenth epoch, or if tol is near."""
    ascents = [_Ascent(objective, k) for k in range(objective.outputs)]
    epoch, deadline, record, earlier = 0, 30, math.inf, 0.0
    while (epoch := epoch + 1) <= deadline:
        value, gap = abs(np.sum([ascent.epoch() for ascent in ascents], axis=0))
        if gap < record / 2:
            record, deadline = gap, 2 * epoch + 30
        # An epoch tells the gap that it met on its way. The faster that falls, the less it leaves.
        if gap * np.sqrt(gap / earlier) < 3 * tol * value or epoch % 10 == 0:
            model = np.array([ascent.model() for ascent in ascents])
            value, lowest = np.sum([ascent.bounds() for ascent in ascents], axis=0).tolist()
            scorer, no_gradient = Scorer(None, model), np.empty(0)
            yield Point(model.ravel(), value, no_gradient, value, 0.0, (0.0, 0.0), scorer), lowest
        earlier = gap


class _State(Struct):
    layout: Any
    target: Array
    pulls: Array
    """Each row's share of the weight, over alpha."""
    slopes: Array
    slacks: Array
    """What each row added to the duality gap at its last visit, over alpha."""
    coef: Array
    freedom: Any
    """The share of a pull that each coefficient follows, or None if none is tied."""


class _Ascent:
    """The steps for one score."""

    def __init__(self, objective: Any, score: int) -> None:
        rows, self._objective, self._l2 = objective.rows, objective, objective.penalty.l2
        self._shares = (np.ones(rows.n_rows) if rows.weight is None else rows.weight) / objective.weight
        target = rows.target if objective.outputs == 1 else is_class(rows.target, score)
        self._intercept, self._turns = objective.constant()[-1], itertools.count()
        self._squares = rows.survey.variance + rows.survey.mean**2
        self._length, self._anchor = float(self._squares.sum()), np.zeros(rows.n_columns)
        tied = self._length > 4 * self._l2 * rows.n_rows
        # Side by side, a coefficient and its freedom cost one miss of the cache.
        columns = np.tile([0.0, 1.0], (rows.n_columns, 1)).T if tied else (self._anchor, None)
        self._state = _State(
            layout_of(rows.X), target, self._shares / self._l2, *np.zeros((2, rows.n_rows)), *columns
        )
        self._firmness = 0.1 * (rows.n_rows / self._length) ** 0.75 if tied else 0.0
        self._retie()

    def epoch(self) -> tuple[float, float]:
        """About the objective and the duality gap, as it found them."""
        state, n_rows = self._state, len(self._shares)
        # The intercept moves as a tied column of this squared size would.
        level = 0.03 * (self._length + self._l2 * n_rows) * self._objective.fit_intercept
        self._intercept -= level * (state.pulls @ state.slopes)
        loss, slack = self._visit(np.arange(n_rows), level), float(state.slacks.sum())
        # A few rows, such as near copies of one another, hold most of the gap. They get more visits.
        unsettled = np.flatnonzero(state.slacks > slack / n_rows)
        for _ in range(min(n_rows // 3 // max(len(unsettled), 1), 50)):
            self._visit(unsettled, level)
        strain = self._retie()
        # Firmer ties let the rows settle sooner, but keep the model further from the one that they give.
        self._firmness *= min(max((0.1 * slack / (strain + 1e-300)) ** 0.25, 0.5), 2.0)
        return self._l2 * (loss + 0.5 * self._anchor @ self._anchor), self._l2 * (slack + strain)

    def _retie(self) -> float:
        if self._state.freedom is None:
            return 0.0
        strain, self._length = _tie(self._state, self._anchor, self._squares, self._firmness)
        return strain

    def _visit(self, chosen: Array, level: float) -> float:
        loss, values, total = self._objective.loss.scalar, self._objective.rows.census.values, 0.0
        order = chosen[row_order(len(chosen), 0, next(self._turns))]
        for piece in np.array_split(order, values // VALUES_PER_CALL + 1):
            self._intercept, met = _visit(self._state, piece, loss, self._intercept, level)
            total += met
        return total

    def model(self) -> Array:
        return np.append(self._anchor, self._intercept)

    def bounds(self) -> tuple[float, float]:
        """The objective, and a floor under it: the minimum with each row's loss swapped for its tangent."""
        state, objective, slopes = self._state, self._objective, self._state.slopes
        loss, penalty = objective.loss.scalar, objective.penalty
        if objective.fit_intercept:  # the tangents' sum has a minimum only if the slopes balance
            up, down = self._shares @ np.maximum(slopes, 0.0), self._shares @ np.maximum(-slopes, 0.0)
            slopes = slopes * (min(up, down) / (np.where(slopes > 0, up, down) + 1e-300))
        level, coef = np.full(len(slopes), objective.constant()[-1]), np.zeros(len(self._anchor))
        scores = np.full(len(slopes), self._intercept)
        _multiply_both_ways(state.layout, self._anchor, scores, -state.pulls * slopes, coef)
        tangents = loss.evaluate(state.target, level)[0] - loss.slack(state.target, level, slopes)
        value = self._shares @ loss.evaluate(state.target, scores)[0] + penalty.value(self._anchor)
        return value, self._shares @ tangents - penalty.value(coef)


@kernel
def _tie(state: _State, anchor: Array, squares: Array, firmness: float) -> tuple[float, float]:
    """Ties each coefficient afresh to where it has got.

    Returns half the squared distance from the model that the slopes give, and a mean row's squared length.
    """
    strain = length = 0.0
    for j in range(len(anchor)):
        apart = (state.coef[j] - anchor[j]) * (1.0 / state.freedom[j] - 1.0)
        freedom = 1.0 / (1.0 + firmness * math.sqrt(squares[j] * math.sqrt(squares[j])))
        anchor[j] = state.coef[j]
        state.coef[j], state.freedom[j] = anchor[j] + freedom * apart, freedom
        strain, length = strain + 0.5 * apart * apart, length + freedom * squares[j]
    return strain, length


@kernel
def _visit(state: _State, order: Array, loss: Any, intercept: float, level: float) -> tuple[float, float]:
    """Returns the new intercept, and the losses that it met, over alpha."""
    rows, coef, last, total = state.layout, state.coef, len(order) - 1, 0.0
    for at in range(len(order)):
        rows.fetch(order[min(at + 3, last)], order[min(at + 6, last)])
        i, score, length = unsigned(order[at]), intercept, level
        for place in rows.span(order[at]):
            j, value = rows.entry(i, 0, place)
            score += value * coef[j]
            length += value * value * weight_at(state.freedom, j)
        target, pull, before = state.target[i], state.pulls[i], state.slopes[i]
        total += pull * loss.evaluate(target, score)[0]
        state.slacks[i] = pull * loss.slack(target, score, before)
        state.slopes[i] = loss.implicit(target, score, before, pull * length)
        step = pull * (state.slopes[i] - before)
        if step != 0.0:
            for place in rows.span(order[at]):
                j, value = rows.entry(i, 0, place)
                coef[j] -= step * value * weight_at(state.freedom, j)
            intercept -= step * level
    return intercept, total


@kernel
def _multiply_both_ways(rows: Sparse, coef: Array, scores: Array, factors: Array, total: Array) -> None:
    """Adds ``X @ coef`` to ``scores``, and ``factors @ X`` to ``total``."""
    for i in range(len(factors)):
        score, factor = 0.0, factors[i]
        for place in rows.span(i):
            j, value = rows.entry(i, 0, place)
            score += value * coef[j]
            total[j] += factor * value
        scores[i] += score
