"""Which metric to use. A cheap one gives way to a dear one once its own progress shows that to be quicker."""

import math

from schuss.linear.batch.blocked import Blocked
from schuss.linear.batch.diagonal import Diagonal
from schuss.linear.batch.gram import WIDEST, Gram
from schuss.linear.batch.lasso import Proximal
from schuss.linear.batch.metric import CHEAP, Metric, pass_cost
from schuss.linear.objective import Objective
from schuss.losses import Softmax

_WORTH_AT_ONCE = 10
"""Passes. Real columns are correlated, so a diagonal seldom finishes in fewer."""


def _rungs(objective: Objective) -> list[Metric]:
    """The metrics that fit in memory, from the roughest to the most exact."""
    (outputs, width), rows, penalty = objective.shape, objective.rows, objective.penalty
    rungs: list[Metric] = [Diagonal(objective, hasty=True)]
    if outputs * (width - 1) ** 2 <= 2 * WIDEST**2 and width - 1 <= WIDEST:
        kind = Proximal if penalty.l1 else Gram
        rungs.append(kind(objective))
        if isinstance(objective.loss, Softmax) and outputs * width <= (1 if penalty.l1 else 2) * WIDEST:
            rungs.append(kind(objective, joint=True))
    elif rows.sparse and width < 2 * rows.n_rows and penalty.l2 and not penalty.l1 and outputs < 30:
        rungs.append(Blocked(objective))
    return rungs


class Ladder:
    def __init__(self, objective: Objective) -> None:
        self.metric, *self._above = _rungs(objective)
        self._quadratic, self._free = objective.loss.quadratic, CHEAP / pass_cost(objective)
        self._passes, self._gaps = 0, list[tuple[int, float]]()
        while self._above and self._above[0].cost() <= self._free + _WORTH_AT_ONCE * (
            not self._above[0].rough
        ):
            self.climb()

    def climb(self) -> bool:
        """Takes the next metric, if there is one."""
        if not self._above:
            return False
        self.metric = self._above.pop(0)
        self.forget()
        return True

    def forget(self) -> None:
        """Drops the record of progress, which no longer tells of what is to come."""
        self._gaps = []

    def pays_to_climb(self, passes: int, gap: float, goal: float) -> bool:
        """Notes the gap that is left after this many passes."""
        if not self._above or gap <= goal:
            return False
        self._gaps.append((passes, min(gap, self._gaps[-1][1]) if self._gaps else gap))
        following = self._above[0]
        price = following.cost() * (1 if self._quadratic or following.rough else 2) - self._free
        if passes >= 2 * price:
            return True
        if len(self._gaps) < 5 or passes < price / 10:
            return False
        (before, wider), (now, least) = self._gaps[len(self._gaps) // 2 - 1], self._gaps[-1]
        rate = math.log(wider / least) / max(now - before, 1)
        to_come = math.log(least / max(goal, 1e-300)) / (rate + 1e-9)
        return price < (to_come / 2 if following.rough else to_come - 8)
