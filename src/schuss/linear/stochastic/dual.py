"""Wide sparse rows under L2, where a few steps by single rows do the work of many passes.

The best model is minus the rows weighted by their slopes, over alpha. So each row in turn takes an implicit
step: it gets the slope that is right for the model which that slope produces (dual coordinate ascent).
For a loss with a corner, the slopes also give a lower bound on the minimum, and so the proof of convergence.
For a smooth loss, batch descent gives that proof, from where these steps end.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from schuss.jit import kernel, unsigned
from schuss.linear.batch.gram import WIDEST
from schuss.linear.batch.solver import Solver
from schuss.linear.objective import Objective, Point
from schuss.linear.stochastic.layouts import Sparse, layout_of
from schuss.linear.stochastic.passes import VALUES_PER_CALL
from schuss.linear.stochastic.shuffling import row_order
from schuss.linear.storage import InMemory
from schuss.losses import Kinked, LogLoss, SquaredError, SquaredHinge, is_class

Array = np.ndarray


def suits(objective: Objective) -> bool:
    """Whether the rows are wide and sparse, and the penalty is L2."""
    rows, penalty = objective.rows, objective.penalty
    stored = isinstance(rows, InMemory) and rows.sparse and objective.center is None
    least = 0 if isinstance(objective.loss.scalar, Kinked) else rows.n_rows / 2
    return stored and rows.n_columns > max(WIDEST, least) and penalty.l2 > 0 and not penalty.l1


def start_by_rows(objective: Objective, tol: float) -> Array:
    """A start for a smooth loss. The steps pay only while no row can move its own score far."""
    suitable = isinstance(objective.loss.scalar, (LogLoss, SquaredError, SquaredHinge))
    if not suitable or _row_length(objective) > 4 * objective.penalty.l2 * objective.rows.n_rows:
        return objective.constant()
    changes, before, curvature = [], np.zeros(1), objective.loss.scalar.curvature(1.0, 0.0)
    for parameters, slopes in itertools.islice(_epochs(objective), 30):
        changes.append(float(np.mean((slopes - before) ** 2)))
        if curvature * changes[-1] <= tol * changes[0]:  # about the gap, as the batch solver will judge it
            return parameters.ravel()
        before = slopes.copy()
    return parameters.ravel() if changes[-1] < changes[0] else objective.constant()


class DualAscent(Solver):
    """For hinge and quantile loss. If columns on very different scales defeat it, batch descent goes on."""

    def __iter__(self) -> Iterator[Point]:
        objective = dataclasses.replace(self.objective, loss=self.objective.loss.replace(width=Kinked.width))
        loss, share, best = objective.loss.scalar, _shares(objective), None
        assert isinstance(loss, Kinked)
        corners = np.array([loss.corner(target)[0] for target in _targets(objective)])
        for parameters, slopes in itertools.islice(_epochs(objective), 200):
            distances = parameters[:, -1:] - corners
            # The bound holds where the slopes balance, as they do at the best intercept.
            doubt = abs(slopes @ share) @ abs(distances).max(axis=1) * objective.fit_intercept
            lowest = np.sum(slopes * distances @ share) - objective.penalty.value(parameters[:, :-1]) - doubt
            point = objective.at(parameters.flatten())
            best = self._better(point, best or point)
            self.gap = best.exact - lowest
            self.converged = bool(self.gap <= self._tol * best.exact)
            yield best
            if self.converged:
                return
        for point in super().__iter__():
            best = self._better(point, best or point)
            yield best


def _row_length(objective: Objective) -> float:
    """The rows' mean squared length."""
    return float(np.sum(objective.rows.survey.variance + objective.rows.survey.mean**2))


def _shares(objective: Any) -> Array:
    rows = objective.rows
    return (np.ones(rows.n_rows) if rows.weight is None else rows.weight) / objective.weight


def _targets(objective: Any) -> list[Array]:
    target = objective.rows.target
    return [target] if objective.outputs == 1 else [is_class(target, k) for k in range(objective.outputs)]


def _epochs(objective: Any) -> Iterator[tuple[Array, Array]]:
    """The parameters and every row's slopes after each epoch. The next epoch changes them in place."""
    rows, loss, targets = objective.rows, objective.loss.scalar, _targets(objective)
    parameters, slopes = objective.constant().reshape(objective.shape), np.zeros((len(targets), rows.n_rows))
    layout, pulls = layout_of(rows.X), _shares(objective) / objective.penalty.l2
    # The intercept moves as a column of this squared size would, about a centre that follows it.
    level = 0.1 * _row_length(objective) * objective.fit_intercept
    turns = itertools.count()

    def visit(order: Array, target: Array, slope: Array, model: Array) -> None:
        model[-1] -= level * (pulls @ slope)
        for piece in np.array_split(order, rows.census.values // VALUES_PER_CALL + 1):
            _visit(layout, target, pulls, piece, loss, level, slope, model)

    while True:
        for target, model, slope in zip(targets, parameters, slopes, strict=True):
            before = slope.copy()
            visit(row_order(rows.n_rows, 0, next(turns)), target, slope, model)
            # Rows on a straight part of the loss soon keep their slopes. The rest get as much work again.
            moving = np.flatnonzero(slope != before)
            for _ in range(min(int(0.9 * rows.n_rows / max(len(moving), 1)), 20)):
                visit(moving[row_order(len(moving), 0, next(turns))], target, slope, model)
        yield parameters, slopes


@kernel
def _visit(
    rows: Sparse,
    target: Array,
    pulls: Array,
    order: Array,
    loss: Any,
    level: float,
    slopes: Array,
    model: Array,
) -> None:
    last = len(order) - 1
    for at in range(len(order)):
        rows.fetch(order[min(at + 3, last)], order[min(at + 6, last)])
        i, score, length = unsigned(order[at]), model[-1], level
        for place in rows.span(order[at]):
            j, value = rows.entry(i, 0, place)
            score += value * model[j]
            length += value * value
        slope = loss.implicit(target[i], score, slopes[i], pulls[i] * length)
        step, slopes[i] = pulls[i] * (slope - slopes[i]), slope
        if step != 0.0:
            for place in rows.span(order[at]):
                j, value = rows.entry(i, 0, place)
                model[j] -= step * value
            model[-1] -= step * level
