"""Wide sparse rows under L2, where a few epochs of dual steps do the work of many passes.

The steps (`schuss.linear.stochastic.ascent`) also give a lower bound on the minimum, and so the proof of
convergence.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from schuss.linear.batch import row_space
from schuss.linear.batch.gram import WIDEST
from schuss.linear.batch.solver import Solver
from schuss.linear.objective import Objective, Point
from schuss.linear.stochastic.ascent import Ascent
from schuss.linear.storage import InMemory, Scorer
from schuss.losses import Kinked, Loss, OneVersusRest, is_class


def suits(objective: Objective) -> bool:
    """Whether the rows are many, wide and sparse, the penalty is L2, and the loss knows its `tangent`."""
    rows, penalty, loss = objective.rows, objective.penalty, objective.loss.scalar
    if not (isinstance(rows, InMemory) and rows.sparse and penalty.l2 and not penalty.l1):
        return False
    able = objective.center is None and type(loss).tangent is not Loss.tangent
    if not (able and rows.n_columns > WIDEST and row_space.is_dear(objective)):
        return False
    # On a smooth loss batch descent is quicker, unless the columns outnumber the rows and differ in size.
    variance = rows.survey.variance
    used = np.count_nonzero(variance)
    uneven = variance.sum() ** 2 < used / 2 * (variance @ variance)
    return isinstance(loss, Kinked) or bool(used > rows.n_rows and uneven)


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


def _checkpoints(objective: Any, tol: float) -> Iterator[tuple[Point, float]]:
    """The model and a bound on the minimum, which take a pass: every tenth epoch, or if tol is near."""
    target, outputs = objective.rows.target, objective.outputs
    if isinstance(objective.loss, OneVersusRest):
        ascents = [Ascent(objective, is_class(target, k), 1) for k in range(outputs)]
    else:
        ascents = [Ascent(objective, target, outputs)]
    kinked = isinstance(objective.loss.scalar, Kinked)
    epoch, deadline, record, earlier, proved = 0, 30, math.inf, 0.0, math.inf
    while (epoch := epoch + 1) <= deadline:
        value, gap = abs(np.sum([ascent.epoch() for ascent in ascents], axis=0))
        # An epoch tells the gap that it met on its way. Until a proof shows how that compares with the one
        # that it leaves, a fast fall is taken to go on.
        left, earlier = gap * (np.sqrt(gap / earlier) / 3 if proved == math.inf else proved), gap
        if left <= tol * value or epoch % 10 == 0:
            model = np.vstack([ascent.model() for ascent in ascents])
            value, lowest = np.sum([ascent.bounds() for ascent in ascents], axis=0).tolist()
            # Batch descent is slow at a corner too, so there any sign of progress earns more time.
            progress, patience = (gap, 2.0) if kinked else (value - lowest, 1.3)
            if progress < record / 2:
                record, deadline = progress, 30 + int(patience * epoch)
            scorer, no_gradient, proved = Scorer(None, model), np.empty(0), (value - lowest) / gap
            yield Point(model.ravel(), value, no_gradient, value, 0.0, (0.0, 0.0), scorer), lowest
