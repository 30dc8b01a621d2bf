"""Decides whether a point is a local minimum, and if it is not, finds a lower one.

A small gradient proves nothing, since it depends on the function's scale. So the curvature is measured,
and Newton's step gives the distance to the minimum. That must be within the tolerance, or promise less
than rounding hides. Then the values must bear the model out: they have to rise in the directions where
it is least sure, which is what unmasks saddles, plateaus and wrong gradients.
"""

import math
from typing import NamedTuple

import numpy as np

from schuss.descent.curvature import Model, scatter
from schuss.descent.objective import Objective, Point
from schuss.descent.probes import contradicts_gradient, inward, measure_noise
from schuss.descent.run import Run, Stop, Stopped
from schuss.descent.site import UNDERFLOW, Site


class Finding(NamedTuple):
    verdict: Stop
    """What to report if the run ends here."""
    point: Point
    """The best point that the examination met."""
    final: bool = True
    """False if descent can go on from that point."""
    model: Model | None = None


class Examiner:
    """Examines the points at which one run pauses."""

    def __init__(self, objective: Objective, run: Run, tol: float, suspect_gradient: bool) -> None:
        self._objective, self._run, self._suspect_gradient = objective, run, suspect_gradient
        self.tol = tol
        self.verdict = Stop.MAX_ITER
        """That of the last examination."""
        self.due = 0
        """The step before which another examination would come too soon."""
        self._distance, self._zooms_left = math.inf, 3

    @property
    def reach(self) -> float:
        """How short Newton's step must be. At a flat minimum, as of x**4, it goes only part of the way."""
        return max(self.tol / 10, 4 * self._objective.epsilon)

    def is_due(self) -> bool:
        return self.tol > 0 and self._run.steps >= self.due

    def examine(self, point: Point, scaling: np.ndarray | None = None) -> Finding:
        """``scaling`` is a guess at the diagonal of the inverse Hessian."""
        finding = self._examine(self._onto_bounds(point), scaling, careful=self.due > 0)
        self.verdict, self.due = finding.verdict, self._run.steps * 5 // 4 + 4
        return finding

    def follow(self, finding: Finding, point: Point) -> Point:
        """Steps from ``point`` to the point found. Raises `Stopped` if the finding is final."""
        if finding.point.x is not point.x:
            self.verdict = finding.verdict if finding.final else Stop.MAX_ITER
            self._run.stepped(finding.point.x, finding.point.value)
        if finding.final:
            raise Stopped(finding.verdict, finding.point.x, finding.point)
        return finding.point

    def blames_gradient(self, point: Point, *clues: np.ndarray) -> bool:
        """Whether the values contradict the user's gradient, along the clues or two other directions."""
        if not self._suspect_gradient:
            return False
        objective, size = self._objective, self._objective.size(point.x)
        if not clues:
            measure_noise(objective, point)
        arbitrary = inward(objective, point.x, 1e-2 * size * scatter(len(size)))
        directions = [
            each for each in (*clues, -point.gradient * size**2, arbitrary) if np.isfinite(each).all()
        ]
        return any(contradicts_gradient(objective, point, direction) for direction in directions)

    def _examine(self, point: Point, scaling: np.ndarray | None, careful: bool) -> Finding:
        """Most runs pass at the first try, so the noise is measured beforehand only if ``careful``."""
        objective = self._objective
        if careful := careful or objective.differenced:
            measure_noise(objective, point)
            objective.sharpen()
            point = objective.at(point.x) if objective.differenced else point
        # Just off the floor of a curved valley, the valley itself seems curved. So unless the model is
        # firm, it is measured again after its step.
        for _ in range(3):
            site = Site(objective, point, self.tol, self._run.first_value - point.value)
            if not site.measure(self._run.steps, scaling, 1e4 * self.reach):
                return self._zoom_in(point, 1e-8 * objective.floor) or Finding(Stop.NOT_FINITE, point)
            if self._is_near(site) and site.model.firm and site.bears_out_model():
                return Finding(Stop.CONVERGED, site.polished())
            if not careful:
                precision, careful = objective.epsilon, True
                measure_noise(objective, point)
                if objective.epsilon != precision:
                    return self._examine(point, scaling, careful)
            if (lengths := site.natural_lengths()) is not None and (closer := self._zoom_in(point, lengths)):
                return closer
            if not self._is_near(site) or site.model.gain <= site.noise:
                break
            if (point := site.polished()) is site.point:
                break
        return self._seek_lower(site) or self._judge(site)

    def _is_near(self, site: Site) -> bool:
        return site.distance <= self.reach and site.model.gain <= max(self.tol * site.drop, 10 * site.noise)

    def _seek_lower(self, site: Site) -> Finding | None:
        """Where Newton's step leads. Even if the value hides it, it counts while the distance shrinks."""
        closing, self._distance = site.distance < 0.9 * self._distance, site.distance
        if self._is_near(site):
            return None
        if self.blames_gradient(site.point, site.model.step):
            return Finding(Stop.WRONG_GRADIENT, site.point)
        lower = site.follow_step()
        if lower is not None and (closing or lower.value < site.point.value - site.noise):
            return Finding(Stop.MAX_ITER, lower, False, site.model)
        return None

    def _judge(self, site: Site) -> Finding:
        """The verdict on a point from which the model leads no lower."""
        point, model, near = site.point, site.model, self._is_near(site)
        verdict, lower = site.explore()
        if lower is not None:
            if self.blames_gradient(point, lower.x - point.x):
                return Finding(Stop.WRONG_GRADIENT, point)
            return Finding(verdict, lower, False, model)
        if verdict in (Stop.NOT_FINITE, Stop.NOT_SMOOTH):
            # In one variable, a rise on both sides of a corner is proof enough.
            proven = verdict is Stop.NOT_SMOOTH and len(model.curvatures) == 1
            closer = self._zoom_in(point, 1e-8 * self._objective.floor)
            return closer or Finding(Stop.CONVERGED if proven else verdict, point)
        if not near and 0 < abs(point.value) < UNDERFLOW:
            return Finding(Stop.PLATEAU, point)
        if (self._objective.differenced or not near) and site.is_noisy():
            return Finding(Stop.NOISY, point)
        # The error of finite differences can promise a little that is not there.
        doubt = 1e4 if self._objective.differenced and site.distance <= 100 * self.reach else 10
        hidden = model.gain <= doubt * site.noise
        return Finding(verdict if near or hidden else Stop.STALLED, point)

    def _onto_bounds(self, point: Point) -> Point:
        """Closes any tiny gap between a variable and the bound that it presses toward."""
        if self._objective.limits is None:
            return point
        bound = np.where(point.gradient > 0, *self._objective.limits)
        touching = abs(bound - point.x) <= min(self.reach, 1e-7) * self._objective.size(point.x)
        touching &= (bound != point.x) & (point.gradient != 0)
        if not touching.any():
            return point
        there = self._objective.at(np.where(touching, bound, point.x))
        return there if there.value <= point.value + self._objective.rounding(point.value) else point

    def _zoom_in(self, point: Point, lengths: np.ndarray) -> Finding | None:
        """Takes variables that have turned out tiny at their own size, down to these ``lengths``."""
        floor, size = self._objective.floor, np.maximum(abs(point.x), lengths)
        tiny = size < 0.1 * floor
        if not (self._zooms_left and tiny.any()):
            return None
        self._zooms_left -= 1
        floor[tiny] = size[tiny]
        return Finding(Stop.MAX_ITER, point, False)
