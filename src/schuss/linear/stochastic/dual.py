"""Hinge and quantile loss on wide sparse rows, where batch descent would take hundreds of passes.

Under L2 the best model is minus the rows weighted by their slopes, over alpha. So each row in turn takes an
implicit step: it gets the slope that is right for the model which that slope produces (dual coordinate
ascent). The slopes also give a lower bound on the minimum, and so the proof of convergence.
"""

import dataclasses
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
from schuss.losses import Kinked, is_class

Array = np.ndarray
_MOST_EPOCHS = 200
"""Columns on very different scales defeat it, and batch descent then takes over."""


def suits(objective: Objective) -> bool:
    rows, penalty = objective.rows, objective.penalty
    stored = isinstance(rows, InMemory) and rows.sparse and objective.center is None
    wide = stored and rows.n_columns > max(WIDEST, rows.n_rows / 2)
    return wide and isinstance(objective.loss.scalar, Kinked) and penalty.l2 > 0 and not penalty.l1


class DualAscent(Solver):
    def __iter__(self) -> Iterator[Point]:
        objective = dataclasses.replace(self.objective, loss=self.objective.loss.replace(width=Kinked.width))
        rows, loss, l2 = objective.rows, objective.loss.scalar, objective.penalty.l2
        assert isinstance(rows, InMemory) and isinstance(loss, Kinked)
        share = (np.ones(rows.n_rows) if rows.weight is None else rows.weight) / objective.weight
        targets = (
            [rows.target]
            if objective.outputs == 1
            else [is_class(rows.target, k) for k in range(objective.outputs)]
        )
        # The intercept moves as a column of this squared size would, about a centre that follows it.
        level = 0.1 * float(np.sum(rows.survey.variance + rows.survey.mean**2)) * objective.fit_intercept
        parameters, slopes = (
            objective.constant().reshape(objective.shape),
            np.zeros((len(targets), rows.n_rows)),
        )
        layout, pulls, pieces = layout_of(rows.X), share / l2, rows.census.values // VALUES_PER_CALL + 1
        best = None
        for epoch in range(_MOST_EPOCHS):
            lowest = 0.0
            for target, model, slope in zip(targets, parameters, slopes, strict=True):
                for order in np.array_split(row_order(rows.n_rows, 0, epoch), pieces):
                    _visit(layout, target, pulls, order, loss, level, slope, model)
                corner, imbalance = loss.corner(target)[0], float(share @ slope)
                doubt = abs(imbalance) * float(abs(corner - model[-1]).max()) * objective.fit_intercept
                lowest += (share * slope) @ (model[-1] - corner) - l2 / 2 * model[:-1] @ model[:-1] - doubt
                model[-1] -= level * imbalance / l2
            point = objective.at(parameters.flatten())
            best = point if best is None or point.exact < best.exact else best
            self.gap = best.exact - lowest
            self.converged = bool(self.gap <= self._tol * best.exact)
            yield best
            if self.converged:
                return
        for point in super().__iter__():
            best = self._better(point, best or point)
            yield best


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
        corner, left, right = loss.corner(target[i])
        slope = min(max(slopes[i] + (score - corner) / (pulls[i] * length + 1e-300), left), right)
        step, slopes[i] = pulls[i] * (slope - slopes[i]), slope
        if step != 0.0:
            for place in rows.span(order[at]):
                j, value = rows.entry(i, 0, place)
                model[j] -= step * value
            model[-1] -= step * level
