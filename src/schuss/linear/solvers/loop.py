"""The loop behind ``learning_rate="auto"``: assess a point, offer it for proof if it is ready, and step."""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterator

import numpy as np

from schuss.linear.certificate import BACKWARD_ERROR, Certificate, rounding
from schuss.linear.problem import Point, Problem
from schuss.linear.separation import is_separable
from schuss.linear.solvers import duals
from schuss.linear.solvers.base import Iterate, Solver
from schuss.linear.solvers.continuation import tuner_for
from schuss.linear.solvers.lbfgs import Stepper
from schuss.losses import Kinked

_PROGRESS, _FAST_PROGRESS = 0.5, 0.01
"""The share of its record to which the gap must fall to count: as a rule, and for optional polishing."""
_POLISHING_PATIENCE = 3
"""Polishing ends after this many steps without progress, as rounding takes over."""
_WORTH_ANOTHER_TRY = 0.25
"""After a dual point has failed, the next waits until the gap has fallen to this share."""

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Progress:
    record: float = math.inf
    """The least gap so far."""
    idle: int = 0
    """Steps since then."""
    tried: float = math.inf
    """The provable gap when a dual point last failed."""
    failures: int = 0

    def note(self, gap: float, hurries: bool) -> None:
        needed = _FAST_PROGRESS if hurries and not self.failures else _PROGRESS
        self.idle, self.record = (0, gap) if gap < needed * self.record else (self.idle + 1, self.record)

    def start_over(self) -> None:
        self.record, self.idle, self.tried = math.inf, 0, math.inf


class Descent(Solver):
    """Descends from ``x``. Past ``tol``, it polishes toward a relative gap of ``aim``, if that is smaller."""

    def __init__(
        self,
        problem: Problem,
        x: np.ndarray,
        tol: float,
        aim: float | None = None,
        tunes_delta: bool = False,
        stepper: Callable[[Problem], Stepper] = Stepper,
        is_likely_solved: bool = False,
    ) -> None:
        self._is_likely_solved = is_likely_solved
        self._tol, self._aim, self._make_stepper = tol, tol if aim is None else aim, stepper
        self._start = (x.reshape(problem.shape) * (problem.scale > 0)).ravel()
        self._kinked = isinstance(problem.loss.scalar, Kinked)
        # A narrower corner has a worse dual point, so polishing there waits until tol has been proved.
        self._tuner = tuner_for(problem, tunes_delta)(
            problem, tol, tol if self._kinked and tol else self._aim
        )
        self.problem = self._tuner.problem

    def __iter__(self) -> Iterator[Iterate]:
        stepper = self._stepper = self._make_stepper(self.problem)
        best = self.point = self._first_point()
        tuner, progress, moved = self._tuner, _Progress(), False
        if self._is_likely_solved and self._aim == self._tol:  # a proof may then need no preconditioner
            yield Iterate(best.x, best.exact, promising=True)
        while not is_separable(self.problem, self.point.value):
            goal = min(tuner.aim * self.point.value, _WORTH_ANOTHER_TRY * progress.tried)
            point = self.point = stepper.assess(self.point, goal)
            noise, (mended, excess) = rounding(self.problem, point), tuner.mend(point)
            best, gap = self._better(mended, best), self._gap(excess)
            _log.debug("objective %.15g, of which %.3g may be left to gain", point.exact, gap)
            near = min(gap, point.exact) <= self._tol * best.exact + noise
            polishing = near and tuner.aim < self._tol and not self._kinked
            progress.note(
                stepper.provable if progress.failures else gap,
                hurries=polishing and not self.problem.unpenalised.any(),
            )
            # Polishing proves nothing, so it goes by the likely distance where that is less than the worst.
            left = min(gap, stepper.distance()) if polishing else gap
            ready = near and (
                min(left, point.exact) <= tuner.aim * best.exact
                or tuner.aim == self._tol
                or (polishing and progress.idle >= _POLISHING_PATIENCE)
            )
            if resumed := tuner.retune(point, stepper.distance, excess):
                # On separated classes the dual point is at its best long before the model is.
                promising = self._gap(tuner.dual_excess(point, self.problem)) <= self._tol * point.value
            else:
                promising = ready and stepper.provable < _WORTH_ANOTHER_TRY * progress.tried
            polished = self._aim == self._tol or (ready and tuner.aim == self._aim and not resumed)
            self._refuted = False
            if moved or promising:
                yield Iterate(best.x, best.exact, promising, polished, near)
            moved = False

            if resumed:
                self.problem, self.point = tuner.problem, resumed
                stepper.retune(self.problem)
                best, progress = self._better(resumed, best), _Progress()
                continue
            if promising and not self._refuted and tuner.aim != self._aim:
                tuner.aim, progress = self._aim, _Progress()
                stepper.recover(point, 0)
                continue
            if promising:
                progress.tried, progress.failures = stepper.provable, progress.failures + 1
                if stepper.recover(point, progress.failures):
                    progress.start_over()
                    continue

            noise += BACKWARD_ERROR * point.value  # a long sum's, below which only slopes can judge a step
            stalled = progress.idle > stepper.patience
            if stalled or not (following := stepper.step(point, noise, thorough=progress.failures > 0)):
                if not stalled and stepper.restart(point):
                    continue
                yield Iterate(best.x, best.exact, promising=not promising)
                if not stepper.escalate(stalled=True):
                    return
                progress.start_over()
                continue
            if (fall := point.value - noise - following.value) > progress.tried / _WORTH_ANOTHER_TRY:
                progress.start_over()  # more was hidden than the last guess knew of
            elif fall > 0 and (progress.failures or not near):
                progress.idle = 0
            self.point, best, moved = following, self._better(following, best), True
        yield Iterate(best.x, best.exact)

    def _gap(self, excess: float) -> float:
        """A guess at the gap that could be proved, with this much more due to smoothing."""
        return (math.sqrt(max(self._stepper.provable, 0.0)) + math.sqrt(excess)) ** 2

    def propose(self, certificate: Certificate, last: bool = False) -> None:
        preconditioner = self._stepper.preconditioner
        self._refuted = not duals.propose(certificate, self.problem, self.point, preconditioner, last)

    def _better(self, latest: Point, best: Point) -> Point:
        """Descending a smoothed loss may raise the sharp one; any other loss only falls."""
        return best if self._kinked and best.exact < latest.exact else latest

    def _first_point(self) -> Point:
        problem, stepper = self.problem, self._stepper
        start = stepper.preconditioner.without_shift(self._start.reshape(problem.shape))
        point = problem.at(stepper.least_norm(start.ravel()))
        return point if math.isfinite(point.value + point.gradient.sum()) else problem.at(problem.constant())
