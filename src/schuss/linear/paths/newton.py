"""Penalties in turn on a working set of columns, by proximal Newton steps.

Each solve is linearised about an extrapolation of the path so far, so most take one step, under a Hessian
that is renewed only when the extra steps have cost as much as a new one. The linearised slopes at the step's
end are the dual point, as in `schuss.linear.solvers.duals`.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from schuss.elementwise import Value
from schuss.linear.certificate import Slopes
from schuss.linear.data import Block, InMemory, Predictor
from schuss.linear.paths.surrogates import (
    ColumnSurrogate,
    GramSurrogate,
    Surrogate,
    anderson_weights,
    prefers_gram,
)
from schuss.linear.preconditioners.sampling import SecondDerivatives
from schuss.linear.problem import Problem
from schuss.losses import Loss
from schuss.penalties import Penalty

Array = np.ndarray
Trial = tuple[float, Array, Array]
"""An objective, its model and the model's scores."""
_OVERSHOOTS, _MOST_HALVINGS = 4, 6
"""The Hessian is renewed after this many steps that were too long, or after one that halving cannot mend."""
_SLACK, _VIOLATION = 0.3, 0.3
"""The shares of ``tol`` that the linearisation and an inexact solve may each use up."""
_CHEAP_ROWS, _POLISH = 2**11, 1e-2
"""On so few rows, and fewer columns, a step is nearly free. The slack is then brought down by this factor."""
_FAR_OUT = 10.0
"""Spreads. A slope that is cut to its range upsets the gradient, as if its row had a value this far out."""
_MOST_STEPS, _REMEMBERED = 40, 4
"""Steps for one penalty, before the default solver takes over; and those that are extrapolated."""


class Known(NamedTuple):
    """A model on the path, with what is known there: the gradient of its dual point, or its scores."""

    alpha: float
    x: Array
    values: Array


class PathNewton:
    """Solves penalties in turn on some columns, keeping what it can when those change.

    ``value`` is the objective where the path starts.
    """

    part: Problem
    _surrogate: Surrogate

    def __init__(self, problem: Problem, tol: float, value: float) -> None:
        self._problem, self._tol, self.columns = problem, tol, np.zeros(0, np.intp)
        is_cheap = problem.rows.n_columns < problem.rows.n_rows <= _CHEAP_ROWS
        self._aim = _SLACK * tol * (_POLISH if is_cheap else 1.0)
        self._trail, self._wasted = list[Known](), 0.0
        # An error in a gradient, over the L1 strength, costs the gap that share of the objective.
        strengths = problem.lasso
        self._leverage = value * float((problem.scale / strengths)[strengths > 0].max(initial=0.0))

    def solve(self, columns: Array, start: Known, alphas: Array) -> tuple[Array, Array | None]:
        """The models on these columns, and their dual points. Under squared error, those are the slopes."""
        kept, problem, quadratic = np.append(columns, -1), self._problem, self._problem.loss.quadratic
        if columns is not self.columns:
            self._select(columns, start)
        models, slopes = np.empty((len(alphas), len(kept))), None
        if quadratic:
            self._surrogate.set_gradient(start.x[kept], start.values[kept], None)
        else:
            slopes = np.empty((len(alphas), problem.rows.n_rows))
        for k, alpha in enumerate(alphas.tolist()):
            if slopes is None:
                found = self._surrogate.minimise(alpha, _VIOLATION * self._tol)
            else:
                found = self._newton(alpha, slopes[k])
            if not found:
                return models[:k], None if slopes is None else slopes[:k]
            models[k] = self._surrogate.x
        return models, slopes

    def _select(self, columns: Array, start: Known) -> None:
        problem, former, kept = self._problem, self.columns, np.append(columns, -1)
        self.part = part = (
            problem
            if len(columns) == problem.rows.n_columns
            else for_many_steps(problem.with_columns(columns))
        )
        _, there, here = np.intersect1d(np.append(former, -1), kept, return_indices=True)
        trail, self._trail = self._trail, []
        for alpha, x, scores in trail:
            if alpha >= start.alpha and np.count_nonzero(x[there]) == np.count_nonzero(x):
                self._trail.append(Known(alpha, np.zeros(len(kept)), scores))
                self._trail[-1].x[here] = x[there]
        x = start.x[kept]
        if not problem.loss.quadratic and not (self._trail and np.array_equal(self._trail[-1].x, x)):
            self._trail = [Known(start.alpha, x.copy(), self._scores(x))]
        old, self.columns = getattr(self, "_surrogate", None), columns
        is_gram = prefers_gram(part, len(columns), part.rows.targets.values) or (
            part.rows.sparse and part.center is not None
        )
        self._surrogate = new = (GramSurrogate if is_gram else ColumnSurrogate)(part, x)
        if not problem.loss.quadratic:
            self._wasted = math.inf
        elif isinstance(old, GramSurrogate) and isinstance(new, GramSurrogate) and not part.rows.sparse:
            new.adopt(_extended(part, old.hessian, there, here))
        else:
            new.set_curvatures(np.ones(problem.rows.n_rows))

    def _scores(self, x: Array) -> Array:
        return np.concatenate(self.part.rows.total(_scores, Predictor(self.part.center, x[None])))

    def _newton(self, alpha: float, dual: Array) -> bool:
        """Leaves the surrogate at the minimum and fills in its dual point, if it finds them."""
        part, surrogate, trail = self.part, self._surrogate, self._trail
        penalty, steps = (
            Penalty(alpha * part.penalty.l1, alpha * part.penalty.l2),
            list[tuple[Array, Array, Array]](),
        )
        latest, best = trail[-1].values, None
        x, scores = _extrapolated(trail, alpha)
        cut_cost = _FAR_OUT * (1.0 + self._leverage / alpha)
        for _ in range(_MOST_STEPS):
            if self._wasted >= surrogate.cost:
                surrogate.set_curvatures(np.concatenate(part.rows.total(_curvatures, part.loss, scores)))
                self._wasted, steps = 0.0, []
            gradient = part.rows.total(_gradient, part.loss, part.center, scores, dual)[0] / part.weight
            gradient[-1] *= part.fit_intercept
            if not np.isfinite(gradient).all():
                return False
            surrogate.set_gradient(x, gradient, latest - scores)
            arrived = surrogate.minimise(alpha, _VIOLATION * self._tol)
            end, latest = surrogate.x.copy(), self._scores(surrogate.x)
            moved = latest - scores
            dual += surrogate.curvatures * moved
            loss, slack = part.rows.total(_loss_and_slack, part.loss, latest, dual, cut_cost) / part.weight
            value = loss + penalty.value(end)
            if arrived and slack <= self._aim * value < math.inf:
                self._trail = [
                    *(each for each in trail[-2:] if each.alpha > alpha),
                    Known(alpha, end, latest),
                ]
                return True
            self._wasted += 1.0
            best = best or self._trial(penalty, *trail[-1][1:])
            if not value <= best[0] * (1 + self._tol):
                # The step was too long. Scores are linear, so a shorter one needs no pass over X.
                self._wasted += surrogate.cost / _OVERSHOOTS
                best, steps = self._shortened(penalty, best, end, latest), []
                _, x, scores = best
                continue
            best, steps = (value, end, latest), [*steps[1 - _REMEMBERED :], (end, latest, moved)]
            x, scores = end, latest
            if len(steps) > 1 and self._wasted < surrogate.cost:
                ends, their_scores, moves = map(np.array, zip(*steps, strict=True))
                weights = anderson_weights(moves * np.sqrt(surrogate.curvatures))
                x, scores = weights @ ends, weights @ their_scores
        return False

    def _trial(self, penalty: Penalty, x: Array, scores: Array) -> Trial:
        loss = self.part.rows.total(_loss, self.part.loss, scores) / self.part.weight
        return loss + penalty.value(x), x, scores

    def _shortened(self, penalty: Penalty, best: Trial, x: Array, scores: Array) -> Trial:
        """The first point that beats ``best`` as the way to ``x`` is halved, or else ``best``."""
        for _ in range(_MOST_HALVINGS):
            value, x, scores = self._trial(penalty, (best[1] + x) / 2, (best[2] + scores) / 2)
            if value < best[0]:
                return value, x, scores
        self._wasted = math.inf
        return best


def for_many_steps(problem: Problem) -> Problem:
    assert isinstance(problem.rows, InMemory)
    return dataclasses.replace(problem, rows=problem.rows.for_many_steps())


def _extrapolated(trail: list[Known], alpha: float) -> tuple[Array, Array]:
    """By the polynomial in the penalty's logarithm through the last models, if this one is about as near."""
    places = [math.log(each.alpha / alpha) for each in trail]
    if len(trail) < 2 or not places[-1] <= 2 * (places[-2] - places[-1]):
        return trail[-1].x, trail[-1].values
    weights = [math.prod(other / (other - own) for other in places if other != own) for own in places]
    return np.dot(weights, [each.x for each in trail]), np.dot(weights, [each.values for each in trail])


def _extended(part: Problem, known: Array, there: Array, here: Array) -> Array:
    """The Gram matrix of dense columns, of which those at ``here`` are those of ``known`` at ``there``."""
    hessian = np.empty((part.shape[1],) * 2)
    hessian[np.ix_(here, here)] = known[np.ix_(there, there)]
    if len(new := np.setdiff1d(np.arange(len(hessian)), here)):
        hessian[new] = products = part.rows.total(_products, new, part.center) / part.weight
        hessian[:, new] = products.T
    return hessian


def _products(block: Block, columns: Array, center: Array | None) -> Array:
    table = np.array(block.X[:, columns].T, np.float64, order="C")
    table -= 0.0 if center is None else center[columns, None]
    return block.transposed_product(block.weighted(table), center)


def _scores(block: Block, predictor: Predictor) -> list[Array]:
    return [block.with_offset(block.product(predictor))[0]]


def _curvatures(block: Block, loss: Loss, scores: Array) -> list[Array]:
    return [block.each_row(SecondDerivatives(loss), block.own(scores[None]))[0][0]]


def _gradient(block: Block, loss: Loss, center: Any, scores: Array, slopes: Array) -> Array:
    block.own(slopes[None])[:] = table = block.each_row(Slopes(loss), block.own(scores[None]))[0]
    return block.transposed_product(block.weighted(table), center)


def _loss(block: Block, loss: Loss, scores: Array) -> float:
    return block.each_row(Slopes(loss), block.own(scores[None]))[1]


def _loss_and_slack(block: Block, loss: Loss, scores: Array, slopes: Array, cut_cost: float) -> Array:
    value = _loss(block, loss, scores)
    return np.array(
        [
            value,
            block.each_row(_Slack(loss, cut_cost), block.own(scores[None]), block.own(slopes[None]))[1]
            + value,
        ]
    )


class _Slack(Slopes):
    cut_cost: float

    def apply(self, target: Value, scores: Any, slopes: Any, scratch: Any) -> Value:
        scratch[0] = slopes[0]
        self.loss.project(target, scratch)
        return self.loss.apply_conjugate(target, scores, scratch) + self.cut_cost * abs(
            scratch[0] - slopes[0]
        )
