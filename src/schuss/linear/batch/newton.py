"""Small tables, where the default solver's bookkeeping takes longer than its arithmetic.

The metric is the whole Hessian, so there is nothing to choose or learn. That settles most such fits to
rounding level in a few steps. Any other goes to the default solver, from the start.
"""

from collections.abc import Iterator

import numpy as np

from schuss.linear.batch.cholesky import Cholesky
from schuss.linear.batch.solver import Solver
from schuss.linear.objective import EPS, Objective, Point
from schuss.linear.storage import InMemory, Scorer
from schuss.linear.storage.small import SmallBlock

_MOST_STEPS = 20


def suits(objective: Objective) -> bool:
    rows = objective.rows
    small = isinstance(rows, InMemory) and isinstance(rows.blocks[0], SmallBlock)
    smooth = not (objective.loss.scalar.piecewise or objective.penalty.l1)
    return small and smooth and objective.outputs == 1 and rows.n_columns < min(rows.n_rows, 64)


class Newton(Solver):
    def __iter__(self) -> Iterator[Point]:
        if not (points := self._descend()):
            yield from super().__iter__()
            return
        yield from points[:-1]
        self.converged, self.gap = True, EPS * points[-1].value
        yield points[-1]

    def _descend(self) -> list[Point]:
        """The points on the way to the minimum, or none if the way is not plain."""
        objective, loss, ridge = self.objective, self.objective.loss, self.objective.ridge
        assert isinstance(objective.rows, InMemory)
        (block,) = objective.rows.blocks
        assert isinstance(block, SmallBlock)
        columns, dead = block.columns(objective.center), objective.scale == 0
        shares = (np.ones(block.n_rows) if block.weight is None else block.weight) / objective.weight
        weighted, stiffness = columns * shares, np.diag(ridge + dead)
        if np.count_nonzero(dead):
            columns, weighted[dead] = columns * ~dead[:, None], 0.0
        x, points, root = self._start, list[Point](), None
        target = objective.rows.census.target
        rounding = 1e-30 * float(target.variance + target.mean**2) * loss.quadratic
        for _ in range(4 if loss.quadratic else _MOST_STEPS):
            scores, pull = x.dot(columns), ridge * x
            losses, slopes = loss.evaluate(block.target, scores)
            value = float(shares.dot(losses)) + 0.5 * float(pull.dot(x))
            if points and not value <= points[-1].value * (1 + 1e-13) + rounding:
                x = 0.5 * (x + points[-1].x)
                continue
            gradient, scorer = weighted.dot(slopes) + pull, Scorer(objective.center, x[None])
            points.append(Point(x, value, gradient, value, 0.0, (0.0, 0.0), scorer))
            if root is None or not (loss.quadratic or points[-2].value - value < 1e-9 * value):
                root = Cholesky((weighted * loss.curvature(block.target, scores)).dot(columns.T) + stiffness)
                if len(points) == 1 and not root.condition() < 1e8:
                    break
            whitened = root.contract(gradient)
            x = x - root.expand(whitened)
            if whitened.dot(whitened) <= EPS * value + rounding:  # the last step leaves the value as it is
                return [*points[1:-1], points[-1]._replace(x=x)]
        return []
