"""Decides whether a point is a local minimum, and if it is not, finds a lower one.

A small gradient proves nothing, since it depends on the function's scale. So the curvature is measured,
and Newton's step gives the distance to the minimum. That must be within the tolerance, or promise less
than rounding hides. Then the values must bear the model out: they have to rise in the directions where
it is least sure, which is what unmasks saddles, plateaus and wrong gradients.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from schuss.descent.curvature import FEW, Gauge, Model, scatter
from schuss.descent.line import search
from schuss.descent.objective import Objective, Point
from schuss.descent.probes import contradicts_gradient, inward, measure_noise, scan
from schuss.descent.run import Run, Stop, Stopped
from schuss.descent.step import clip

_UNDERFLOW = 1e-290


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
        self.objective, self.run, self.tol, self.suspect_gradient = objective, run, tol, suspect_gradient
        self.distance = math.inf
        """The relative length of Newton's step at the last examination."""
        self.verdict = Stop.MAX_ITER
        """That of the last examination."""
        self.due = 0
        """The step before which another examination would come too soon."""
        self._zooms = 0
        self._first = True

    @property
    def reach(self) -> float:
        """How short Newton's step must be. At a flat minimum such as that of x**4, it is a part of the way."""
        return max(self.tol / 10, 4 * self.objective.epsilon)

    def is_due(self) -> bool:
        return self.tol > 0 and self.run.steps >= self.due

    def examine(self, point: Point, scaling: np.ndarray | None = None) -> Finding:
        """``scaling`` is a guess at the diagonal of the inverse Hessian."""
        finding = self._examine(point, scaling)
        self.verdict, self.due = finding.verdict, self.run.steps * 5 // 4 + 4
        return finding

    def follow(self, finding: Finding, point: Point) -> Point:
        """Steps from ``point`` to the point found. Raises `Stopped` if the finding is final."""
        if finding.point.x is not point.x:
            self.verdict = finding.verdict if finding.final else Stop.MAX_ITER
            self.run.stepped(finding.point.x, finding.point.value)
        if finding.final:
            raise Stopped(finding.verdict, finding.point.x, finding.point)
        return finding.point

    def _examine(self, point: Point, scaling: np.ndarray | None) -> Finding:
        objective, earlier = self.objective, self.distance
        measured = objective.differenced or not self._first or objective.noise > 0
        self._first = False
        if measured:
            point = self._measure_noise(point)
        # Just off the floor of a curved valley, the valley itself seems curved. So unless the model is
        # firm, it is measured again after its step.
        for _ in range(3):
            site = _Site(self, point, scaling)
            if site.model is None:
                return self._zoom_in(point, Stop.NOT_FINITE)
            if site.distance <= self.reach and site.model.firm and site.bears_out_model():
                return Finding(Stop.CONVERGED, site.polished())
            if not measured:
                precision, measured = objective.epsilon, True
                measure_noise(objective, point)
                if objective.epsilon != precision:
                    return self._examine(point, scaling)
            if site.distance > self.reach or site.model.gain <= site.noise:
                break
            point = site.polished()
            if point is site.point:
                break
        self.distance = site.distance
        return self._judge(site, site.model, still_closing=site.distance < 0.9 * earlier)

    def _judge(self, site: "_Site", model: Model, still_closing: bool) -> Finding:
        point, near = site.point, site.distance <= self.reach
        if not near and (lower := site.follow_step()) is not None:
            if still_closing or lower.value < point.value - site.noise:
                return Finding(Stop.MAX_ITER, lower, False, model)
        verdict, lower = site.explore()
        if lower is not None or not (near or model.gain <= 10 * site.noise):
            clues = [model.step] if lower is None else [lower.x - point.x]
            if self.blames_gradient(point, clues):
                return Finding(Stop.WRONG_GRADIENT, point)
        if lower is not None:
            return Finding(verdict, lower, False, model)
        if verdict in (Stop.NOT_FINITE, Stop.NOT_SMOOTH):
            finding = self._zoom_in(point, verdict)
            # In one variable, a rise on both sides is proof enough.
            if not (finding.final and verdict is Stop.NOT_SMOOTH and len(model.curvatures) == 1):
                return finding
            return Finding(Stop.CONVERGED, point)
        if not near and 0 < abs(point.value) < _UNDERFLOW:
            return Finding(Stop.PLATEAU, point)
        if site.is_noisy() and (self.objective.differenced or not near):
            return Finding(Stop.NOISY, point)
        if not near and model.gain > 10 * site.noise:
            return Finding(Stop.STALLED, point)
        return Finding(verdict, point)

    def blames_gradient(self, point: Point, clues: list[np.ndarray]) -> bool:
        """Whether the values contradict the user's gradient, along the clues or two other directions."""
        if not self.suspect_gradient:
            return False
        size = self.objective.size(point.x)
        arbitrary = inward(self.objective, point.x, 1e-2 * size * scatter(len(size)))
        directions = [*clues, -point.gradient * size**2, arbitrary]
        return any(contradicts_gradient(self.objective, point, d) for d in directions if np.isfinite(d).all())

    def _measure_noise(self, point: Point) -> Point:
        measure_noise(self.objective, point)
        self.objective.sharpen()
        return self.objective.at(point.x) if self.objective.differenced else point

    def _zoom_in(self, point: Point, verdict: Stop) -> Finding:
        """What looks like an edge or a corner may be smooth at the scale of a variable that is now tiny."""
        floor = self.objective.floor
        tiny = abs(point.x) < 1e-3 * floor
        if self._zooms == 2 or not tiny.any():
            return Finding(verdict, point)
        self._zooms += 1
        floor[tiny] = np.maximum(abs(point.x), 1e-8 * floor)[tiny]
        return Finding(verdict, point, False)


class _Site:
    """A point, its model, and the trials that test the model."""

    def __init__(self, examiner: Examiner, point: Point, scaling: np.ndarray | None) -> None:
        self.objective = objective = examiner.objective
        self.point, self.size, self._tol = point, objective.size(point.x), max(examiner.tol, 1e-6)
        self._free, self._to_bounds = None, None
        if objective.limits is not None:
            low, high = objective.limits
            gap = np.where(point.gradient > 0, low, high) - point.x
            close = min(examiner.reach, 1e-7) * self.size
            self._free = ((abs(gap) > close) | (point.gradient == 0)) & (high - low > close)
            self._to_bounds = np.where(self._free | (point.gradient == 0), 0.0, gap)
        count = len(point.x) if self._free is None else self._free.sum()
        gauge = Gauge(objective, point, self.size, self._free)
        self.model: Model | None
        if not count:
            self.model = Model(np.zeros(len(point.x)), 0.0, np.empty((0, len(point.x))), np.empty(0), False)
        elif count <= FEW and count * len(point.x) <= 1e6:
            self.model = gauge.whole()
        else:
            self.model = gauge.by_products(scaling, 100 + 2 * examiner.run.steps, 1e4 * examiner.reach)
        if self.model is not None:
            self._model = self.model
            self.distance = float(abs(self.model.step / self.size).max())
            self._stiffest = float(abs(self.model.curvatures).max(initial=0.0))

    @property
    def noise(self) -> float:
        """The change in value that rounding could explain, that of x included."""
        return self.objective.rounding(self.point.value) + self._stiffest * (4 * self.objective.epsilon) ** 2

    def is_noisy(self) -> bool:
        """Whether the values scatter by more than rounding explains, and enough to hide the minimum."""
        noise, epsilon = self.objective.noise, self.objective.epsilon
        rounding = 1e-6 * abs(self.point.value) + 100 * epsilon * self._stiffest
        return noise > rounding and noise > self._model.curvatures.min(initial=math.inf) * self._tol**2 / 8

    def polished(self) -> Point:
        """The point after Newton's step, unless that is worse."""
        step = self._model.step if self._to_bounds is None else self._model.step + self._to_bounds
        if not step.any():
            return self.point
        there = self.objective.at(clip(self.point.x + step, self.objective.limits))
        fine = there.value <= self.point.value + self.noise and not np.isnan(there.gradient).any()
        return there if fine else self.point

    def follow_step(self) -> Point | None:
        """The result of a search along Newton's step."""
        x, step, limits = self.point.x, self._model.step, self.objective.limits
        if limits is not None:
            step = np.where(x == np.where(step < 0, *limits), 0.0, step + self._to_bounds)

        def probe(length: float) -> tuple[Point, float]:
            there = self.objective.at(clip(unclipped := x + length * step, limits))
            moving = (there.x == unclipped) & (step != 0)
            return there, there.gradient[moving] @ step[moving]

        slope = self.point.gradient[step != 0] @ step[step != 0]
        if not slope < 0:
            return None
        return search(probe, self.point.value, slope, noise=self.noise, longest=1e3 / self.distance, tries=15)

    def bears_out_model(self) -> bool:
        """Whether the value rises as it should, both ways along a mix of all directions and off the bounds."""
        model = self._model
        weights = scatter(len(model.curvatures)) * np.sqrt(model.curvatures[0] / model.curvatures)
        if model.stiffness is None:
            weights[1:] = 0.0
        curvature, direction = (weights * weights) @ model.curvatures, weights @ model.directions
        move = self._first_length(curvature)
        rise = curvature * move**2 / 2
        for way in (move, -move):
            x = clip(self.point.x + way * direction, self.objective.limits)
            expected = rise + self._slope(x - self.point.x)
            if not abs(self.objective.value(x) - self.point.value - expected) <= 0.2 * rise:
                return False
        return all(
            scan(self.objective, self.point, way, 4e-6, self.noise).change >= 0 for way in self._off_bounds()
        )

    def explore(self) -> tuple[Stop, Point | None]:
        """Scans the doubtful directions. Returns a lower point if there is one, and what the scans showed."""
        verdict, objective, point = Stop.CONVERGED, self.objective, self.point
        for way in self._off_bounds():
            if (seen := scan(objective, point, way, 4e-6, self.noise)).change < 0:
                return Stop.SADDLE, objective.at(seen.x)
        for direction, curvature in self._doubtful():
            length, sides = self._first_length(curvature), []
            for way in (direction, -direction):
                sides.append(seen := scan(objective, point, way, length, self.noise))
                if -math.inf < seen.change < 0:
                    return Stop.SADDLE if seen.length > 1e-3 else Stop.MAX_ITER, objective.at(seen.x)
            nearer, further = sorted(sides, key=lambda side: side.length)
            if nearer.length == length and not math.isfinite(sides[0].change + sides[1].change):
                verdict = Stop.NOT_FINITE
            elif further.length == length and self._is_corner(
                direction, length, sides[0].change + sides[1].change
            ):
                verdict = Stop.NOT_SMOOTH
            elif further.length == math.inf and nearer.length <= 4:
                if (
                    (point.value != 0 and self._slope(direction) != 0)
                    or 0 < nearer.change < _UNDERFLOW
                    or (objective.differenced and point.value != 0)
                ):
                    verdict = Stop.PLATEAU
        return verdict, None

    def _is_corner(self, direction: np.ndarray, length: float, rise: float) -> bool:
        """Whether the value rises in proportion to the distance, not to its square."""
        if rise < 1e4 * self.noise:
            return False
        closer = [
            clip(self.point.x + way * direction, self.objective.limits) for way in (length / 8, -length / 8)
        ]
        return sum(self.objective.value(x) - self.point.value for x in closer) > rise / 16

    def _doubtful(self) -> Iterator[tuple[np.ndarray, float]]:
        """The least curved directions; then mixes, since x*y*z is flat along each axis."""
        directions, curvatures = self._model.directions, self._model.curvatures
        yield from zip(directions[:4], curvatures[:4], strict=True)
        soft = int((curvatures <= max(1e-5 * self._stiffest, 1e6 * self.noise)).sum())
        for count in sorted({soft, len(curvatures)} - {0, 1}):
            weights = scatter(count) / math.sqrt(count)
            yield weights @ directions[:count], (weights * weights) @ curvatures[:count]

    def _off_bounds(self) -> Iterator[np.ndarray]:
        """Directions that take the held variables off their bounds: one by one if they are few."""
        if self._free is None or self.objective.limits is None:
            return
        held = np.flatnonzero(~self._free & (self.objective.limits[0] < self.objective.limits[1]))
        for group in np.array_split(held, min(len(held), 10)) if len(held) else ():
            direction = np.zeros(len(self.size))
            direction[group] = np.copysign(self.size[group], self.point.gradient[group])
            yield direction

    def _first_length(self, curvature: float) -> float:
        """Beyond the tolerance, and far enough for this curvature to show above the noise."""
        visible = math.sqrt(100 * self.noise / abs(curvature)) if curvature else 0.0
        return min(max(4 * self._tol, visible, 40 * self.objective.epsilon), max(1e-2, 4 * self._tol))

    def _slope(self, move: np.ndarray) -> float:
        if self._free is None:
            return self.point.gradient @ move
        return self.point.gradient[self._free] @ move[self._free]
