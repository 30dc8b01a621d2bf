"""Ways to get near the optimum of a large problem in memory by solving a smaller one."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from schuss.linear.batch.lasso import Proximal
from schuss.linear.batch.metric import pass_cost
from schuss.linear.batch.solver import Solver
from schuss.linear.objective import Objective, Point
from schuss.linear.storage import InMemory
from schuss.losses import LogLoss, Softmax

_STRIDE = 17  # prime, so that it does not fall in step with days, weeks or months


def start_from_sample(objective: Objective) -> np.ndarray:
    """The solution on every 17th row if those can stand for the rest, and else the constant model."""
    rows, loss = objective.rows, objective.loss
    target = rows.census.target
    informative = 4 * float(target.variance) if isinstance(loss, LogLoss) else objective.outputs**-1.5
    enough = rows.n_rows * informative / _STRIDE > 40 * rows.n_columns and pass_cost(objective) > 3e6
    if not (enough and isinstance(rows, InMemory)):
        return objective.constant()
    sample = rows.subset(slice(_STRIDE // 2, None, _STRIDE))
    spreads = [np.append(each.survey.variance, each.census.target.variance) for each in (rows, sample)]
    if not sample.census.target.weight or (spreads[1] < 0.1 * spreads[0]).any():
        return objective.constant()
    solver = Solver(dataclasses.replace(objective, rows=sample), objective.constant(), 1e-3, polishes=False)
    x = solver.run(30).x
    return x if solver.converged or not isinstance(loss, (LogLoss, Softmax)) else objective.constant()


def wants_working_set(objective: Objective) -> bool:
    rows = objective.rows
    suitable = objective.penalty.l1 and isinstance(rows, InMemory)
    return bool(suitable) and rows.n_columns > 200 and Proximal(objective).cost() > 25


class WorkingSet(Solver):
    """For an L1 penalty on many columns: solves for those that are not zero or want to move, and repeats."""

    def __iter__(self) -> Iterator[Point]:
        rows, l1 = self.objective.rows, self.objective.penalty.l1
        assert isinstance(rows, InMemory)
        point, tol, inner = self.objective.at(self._start), max(self._tol, 1e-2), None
        columns = np.zeros(0, int)
        while True:
            objective, parameters = self.objective, point.scorer.parameters
            pull = (
                abs(point.gradient.reshape(objective.shape)[:, :-1]).max(axis=0) - l1
            ) * objective.inverse_scale[:-1]
            outside = np.delete(pull, columns) > 0
            if inner and tol == self._tol and not outside.any():
                self.converged, self.gap = inner.converged, inner.gap
                return
            held = parameters[:, :-1].any(axis=0)
            if inner and outside.sum() <= 0.1 * held.sum():
                tol = self._tol
            size = min(max(100, 2 * int(held.sum())), rows.n_columns)
            pull[objective.scale[:-1] == 0] = -np.inf
            pull[held] = np.inf
            chosen = np.argpartition(-pull, size - 1)[:size]
            # Near the end the set only grows, so that it cannot cycle.
            columns = (
                np.union1d(chosen, columns)
                if tol == self._tol and inner and inner._tol == tol
                else np.sort(chosen)
            )
            center = None if objective.center is None else objective.center[columns]
            part = dataclasses.replace(objective, rows=rows.with_columns(columns), center=center)
            kept = np.append(columns, -1)
            inner = Solver(
                part, parameters[:, kept].ravel(), tol, self._tunes_delta, polishes=tol == self._tol
            )
            x = np.zeros(objective.shape)
            x[:, kept] = inner.run(10_000).scorer.parameters
            self.objective = dataclasses.replace(objective, loss=inner.objective.loss)
            point = self.objective.at(x.ravel())
            yield point
