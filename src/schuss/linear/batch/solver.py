"""The loop behind ``learning_rate="auto"``, and its judgement of when the optimum is reached."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from schuss.linear.batch import tuning
from schuss.linear.batch.guide import Guide
from schuss.linear.batch.metric import pass_cost
from schuss.linear.objective import Objective, Point
from schuss.losses import Huber, Kinked, LogLoss, Softmax

_CHEAP_PASS = 4e5
"""Nanoseconds. Below it, polishing goes on past ``tol`` to rounding level."""


class Solver:
    """Iterating descends from ``x``, and yields the best point after each step.

    Afterwards ``converged`` says whether that point is within ``tol`` of the minimum, ``gap`` estimates by how
    much it is above, and ``objective`` has the loss's tuned setting.
    """

    def __init__(
        self,
        objective: Objective,
        x: np.ndarray,
        tol: float,
        tunes_delta: bool = False,
        polishes: bool = True,
        guide: Callable[[Objective], Guide] = Guide,
    ) -> None:
        self.objective = dataclasses.replace(objective, loss=tuning.first_setting(objective, tunes_delta))
        self._start = (x.reshape(objective.shape) * (objective.scale > 0)).ravel()
        self._tol, self._tunes_delta, self._make_guide = tol, tunes_delta, guide
        self._kinked = isinstance(objective.loss.scalar, Kinked)
        polishes = not tol or (polishes and pass_cost(objective) < _CHEAP_PASS)
        self._aim = min(tol or 1.0, 1e-10 if self._kinked else 1e-25) if polishes else tol
        self.converged = self.separable = False
        self.gap = math.inf

    def __iter__(self) -> Iterator[Point]:
        guide = self._make_guide(self.objective)
        best = point = self._first_point(guide)
        shown, idle, record = None, 0, math.inf
        while not self._separates(point):
            noise = self.objective.noise(point)
            gap = min(guide.assess(point, self._aim * point.value), point.value)
            excess = tuning.corner_excess(self.objective, point)
            if self._retune(point, gap - noise, excess, noise):
                guide.retune(self.objective)
                point, idle, record = self.objective.at(point.x), 0, math.inf
                best = best if self._kinked else point
                continue
            gap = min((math.sqrt(gap) + math.sqrt(excess)) ** 2, point.exact)
            within, self.gap = gap <= self._tol * point.exact + noise, self.gap if self.converged else gap
            # Polishing stops when the gap no longer falls fast, as rounding or an exponential tail takes over.
            polishing = within and not self._kinked
            idle, record = (0, gap) if gap < record * (0.01 if polishing else 0.5) else (idle + 1, record)
            finished = within and (gap <= self._aim * point.exact or (polishing and idle >= 3))
            fading = finished and guide.fading(point)
            if within and not fading and (finished or self._kinked):
                self.converged, self.gap = True, gap
            if finished and not fading:
                break

            following = guide.step(point, noise, thorough=fading) if idle <= guide.patience else None
            if following is None:
                if idle <= guide.patience and guide.restart(point):
                    continue
                self.converged |= within
                break
            if following.value < point.value - noise and not within:
                idle = 0
            point = following
            shown = best = point if point.exact <= best.exact or not self._kinked else best
            yield best
        if shown is not best:
            yield best

    def _first_point(self, guide: Guide) -> Point:
        point = self.objective.at(self._start)
        if not math.isfinite(point.value + point.gradient.sum()):
            point = self.objective.at(self.objective.constant())
        guide.renew(point)
        x = guide.metric.admit(point.x)
        return point if x is point.x else self.objective.at(x)

    def _retune(self, point: Point, gap: float, excess: float, noise: float) -> bool:
        """Moves the loss's own setting on, once the descent has made the most of the present one."""
        loss = self.objective.loss
        if self._kinked:
            goal = self._aim * point.exact + noise
            if gap > 0.3 * excess or excess < 0.5 * goal:
                return False
            loss = tuning.narrower(loss, excess, goal)
        elif self._tunes_delta:
            assert isinstance(loss, Huber)
            delta = tuning.better_delta(self.objective, point)
            change = abs(math.log(delta / loss.delta))
            if change < max(math.sqrt(self._aim), 1e-9) or gap > 0.3 * min(change, 1.0) ** 2 * point.value:
                return False
            loss = Huber(delta)
        else:
            return False
        self.objective = dataclasses.replace(self.objective, loss=loss)
        return True

    def _separates(self, point: Point) -> bool:
        penalty = self.objective.penalty
        unpenalised = isinstance(self.objective.loss, (LogLoss, Softmax)) and not (penalty.l1 or penalty.l2)
        self.separable = unpenalised and point.value < 1e-10
        return self.separable

    def run(self, most_steps: int) -> Point:
        """The last of at most this many points."""
        return collections.deque(itertools.islice(self, most_steps), maxlen=1)[0]
