"""Settings of a loss that are tuned as the descent goes: the rounding of a corner, and Huber's threshold."""

import dataclasses
import math

import numpy as np

from schuss.linear.objective import EPS, Objective, Point
from schuss.losses import SPREADS_IN_DELTA, Hinge, Huber, Kinked

_CLIPPED_SQUARE = 1 - math.sqrt(2 / math.pi / math.e)
"""The mean of ``min(z**2, 1)`` for a standard normal z."""


class Tuner:
    """Holds the objective under the present setting. This one has nothing to tune."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def mend(self, point: Point) -> tuple[Point, float]:
        """This point, or one near it that is better under the true setting, and its excess.

        That is how far it would be above the true minimum, were ``point`` the present setting's.
        """
        return point, 0.0

    def retune(self, point: Point, gap: float, excess: float, aim: float) -> Point | None:
        """If the descent has made the most of this setting, moves on and gives the point to go on from."""
        return None

    def _set(self, **setting: float) -> None:
        self.objective = dataclasses.replace(self.objective, loss=self.objective.loss.replace(**setting))

    def _target_spread(self) -> float:
        target = self.objective.rows.census.target
        return math.sqrt(target.variance + (0.0 if self.objective.fit_intercept else target.mean**2)) or 1.0


class CornerTuner(Tuner):
    """Narrows the rounded corner of hinge or quantile loss until the duality gap that it leaves is small."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        loss = objective.loss.scalar
        assert isinstance(loss, Kinked)
        widest = 2.0 if isinstance(loss, Hinge) else self._target_spread()
        self._width = widest if loss.width == Kinked.width else min(10 * loss.width, widest)
        self._set(width=self._width)
        self._earlier: tuple[float, np.ndarray] | None = None

    def mend(self, point: Point) -> tuple[Point, float]:
        """Where the classes are separated, a slightly longer model takes every row out of the corner."""
        objective, mended = self.objective, point
        stretch = 10 * self._width * math.sqrt(point.slope_square * objective.rows.n_rows)
        if isinstance(objective.loss.scalar, Hinge) and stretch < 1e-3:
            longer = objective.at(point.x * (1 + stretch + 8 * EPS * objective.score_size(point)))
            mended = min(point, longer, key=lambda each: each.exact)
        return mended, max(point.tallies[0] - point.tallies[1] - (point.exact - mended.exact), 0.0)

    def retune(self, point: Point, gap: float, excess: float, aim: float) -> Point | None:
        goal = aim * point.exact + self.objective.noise(point)
        if gap > 0.3 * excess or excess < 0.5 * goal:
            return None
        # The excess shrinks with the square of the width.
        width, earlier = self._width, self._earlier
        self._width *= min(max(math.sqrt(0.3 * goal / excess), 0.15), 0.5)
        self._set(width=self._width)
        self._earlier, resumed = (width, point.x), self.objective.at(point.x)
        if earlier is None:
            return resumed
        # While the same rows lie in the corner, the minimum moves along a line as it narrows.
        guess = self.objective.at(
            point.x + (self._width - width) / (width - earlier[0]) * (point.x - earlier[1])
        )
        return guess if guess.value < resumed.value else resumed


class DeltaTuner(Tuner):
    """Ties Huber's threshold to the ``s`` at which ``min(residual**2, s**2)`` averages as for normal errors.

    Like the median absolute deviation, that spread withstands nearly half the rows being outliers. Unlike
    it, it comes from sums that a pass makes anyway.
    """

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._delta = SPREADS_IN_DELTA * self._target_spread()
        self._set(delta=self._delta)
        self._last_change, self._gain, self._rounds = 0.0, 1.0, 0

    def retune(self, point: Point, gap: float, excess: float, aim: float) -> Point | None:
        change = math.log(self._newton_step(point) / self._delta) * self._gain
        settled = abs(change) < max(math.sqrt(aim), 1e-9) or self._rounds >= 60
        if settled or gap > 0.3 * min(abs(change), 1.0) ** 2 * point.value:
            return None
        if change * self._last_change < -0.5 * self._last_change**2:  # it is swinging to and fro
            self._gain, change = self._gain / 2, change / 2
        self._delta, self._last_change, self._rounds = (
            self._delta * math.exp(change),
            change,
            self._rounds + 1,
        )
        self._set(delta=self._delta)
        return self.objective.at(point.x)

    def _newton_step(self, point: Point) -> float:
        inside, squares = point.tallies
        room, most = _CLIPPED_SQUARE - (1 - inside), 2 * self._delta
        delta = min(SPREADS_IN_DELTA * math.sqrt(squares / room), most) if room > 0 else most
        # Where most rows can be fitted exactly, the spread would shrink for ever.
        terms = abs(point.scorer.parameters[0]) * self.objective.scale
        return max(delta, float(1e-5 * terms[:-1].sum() + 1e-10 * terms[-1]) + 1e-14 * self._target_spread())


def tuner_for(objective: Objective, tunes_delta: bool) -> Tuner:
    if isinstance(objective.loss.scalar, Kinked):
        return CornerTuner(objective)
    return (DeltaTuner if tunes_delta and isinstance(objective.loss, Huber) else Tuner)(objective)
