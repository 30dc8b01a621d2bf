"""The loop behind ``learning_rate="auto"``, and its judgement of when the optimum is reached."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from schuss.linear.batch.guide import Guide
from schuss.linear.batch.metric import pass_cost
from schuss.linear.batch.tuning import tuner_for
from schuss.linear.objective import Objective, Point
from schuss.losses import Kinked, LogLoss, Softmax

_CHEAP_PASS = 4e5
"""Nanoseconds. Below it, polishing goes on past ``tol`` to rounding level."""


class Solver:
    """Iterating descends from ``x``, and yields the best point after each step.

    Afterwards ``converged`` says whether that point is within ``tol`` of the minimum, ``gap`` estimates by
    how much it is above, and ``objective`` has the loss's tuned setting.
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
        self._tuner, self._tol, self._make_guide = tuner_for(objective, tunes_delta), tol, guide
        self._start = (x.reshape(objective.shape) * (objective.scale > 0)).ravel()
        self._tunes_delta = tunes_delta
        self._kinked = isinstance(objective.loss.scalar, Kinked)
        polishes = not tol or (polishes and pass_cost(objective) < _CHEAP_PASS)
        self._aim = (
            min(tol or 1.0, 1e-10 if self._kinked else 1e-26 if objective.loss.quadratic else 1e-20)
            if polishes
            else tol
        )
        self.objective, self.gap = self._tuner.objective, math.inf
        self.converged = self.separable = False

    def __iter__(self) -> Iterator[Point]:
        guide = self._make_guide(self.objective)
        best = point = self._first_point(guide)
        shown, idle, record = None, 0, math.inf
        while not self._separates(point):
            noise = self.objective.noise(point)
            to_go = max(min(guide.assess(point, self._aim * point.value), point.value), 0.0)
            mended, excess = self._tuner.mend(point)
            best = self._better(mended, best)
            gap = min((math.sqrt(to_go) + math.sqrt(excess)) ** 2, max(point.exact, 0.0))
            within, at_aim = gap <= self._tol * best.exact + noise, gap <= self._aim * best.exact
            self.gap = min(gap, self.gap) if self.converged else gap
            self.converged |= within and self._kinked and not at_aim  # a narrower corner may lose the way
            if resumed := self._tuner.retune(point, to_go - noise, excess, self._aim):
                self.objective = self._tuner.objective
                guide.retune(self.objective)
                point, best, idle, record = resumed, self._better(resumed, best), 0, math.inf
                continue

            # Polishing ends when the gap no longer falls fast, as rounding or an exponential tail takes over.
            polishing = within and not self._kinked
            idle, record = (0, gap) if gap < record * (0.01 if polishing else 0.5) else (idle + 1, record)
            finished = within and (at_aim or (polishing and idle >= 3))
            fading = finished and guide.fading(point)
            if finished and not fading:
                self.converged = True
                break

            following = guide.step(point, noise, thorough=fading) if idle <= guide.patience else None
            if following is None:
                if idle <= guide.patience and guide.restart(point):
                    continue
                self.converged |= within
                break
            if following.value < point.value - noise and (fading or not within):
                idle = 3 * fading
            point = following
            shown = best = self._better(point, best)
            yield best
        if shown is not best:
            yield best

    def _better(self, latest: Point, best: Point) -> Point:
        """Descending a rounded loss may raise the sharp one; any other loss only falls."""
        return best if self._kinked and best.exact < latest.exact else latest

    def _first_point(self, guide: Guide) -> Point:
        point = self.objective.at(guide.metric.level(self._start.reshape(self.objective.shape)).ravel())
        if not math.isfinite(point.value + point.gradient.sum()):
            point = self.objective.at(self.objective.constant())
        guide.renew(point)
        x = guide.metric.admit(point.x)
        return point if x is point.x else self.objective.at(x)

    def _separates(self, point: Point) -> bool:
        penalty = self.objective.penalty
        unpenalised = isinstance(self.objective.loss, (LogLoss, Softmax)) and not (penalty.l1 or penalty.l2)
        self.separable = unpenalised and point.value < 1e-10
        return self.separable

    def run(self, most_steps: int) -> Point:
        """The last of at most this many points."""
        return collections.deque(itertools.islice(self, most_steps), maxlen=1)[0]
