"""Where the default solver goes next, and how far it still has to go.

A metric is renewed once the passes made since the last renewal have cost as much as a new one, and only
if the model has moved or progress is slow.
"""

import math

import numpy as np

from schuss.descent.secant import SecantMemory
from schuss.linear.batch.diagonal import Diagonal
from schuss.linear.batch.ladder import Ladder
from schuss.linear.batch.lasso import Proximal
from schuss.linear.batch.margin import gap_at_margin
from schuss.linear.batch.metric import pass_cost
from schuss.linear.batch.search import search_along
from schuss.linear.objective import Objective, Point
from schuss.linear.storage import Scorer
from schuss.linear.storage.block import Curvature


class Guide:
    """Call `assess` on a point, then `step` from it. Subclasses step in other ways."""

    patience = 20
    """How many steps may bring no progress before the descent counts as stalled."""

    _pair: tuple[np.ndarray, np.ndarray, float]

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._ladder = Ladder(objective)
        self.metric = self._ladder.metric
        self._newton = False
        """Whether the Hessian is so cheap that every step may as well have its own."""
        self._passes = self._steps = 0
        size = math.prod(objective.shape)
        self._memory = SecantMemory(int(min(max(pass_cost(objective) / size / 25, 5), 30)), size)
        self._damping = 0.01 if objective.loss.scalar.straightens else 0.0
        self._renewed_at: Point | None = None
        self._decrement = self._earlier = self._ratio = math.inf
        self._stretch, self._last_step = 1.0, np.zeros(size)

    def retune(self, objective: Objective) -> None:
        """Goes on with the same data and another setting of the loss."""
        self.objective, self._renewed_at = objective, None
        self._memory.clear()
        self._ladder.forget()

    def renew(self, point: Point) -> None:
        if self.metric is not self._ladder.metric or self.metric.complete:
            self._steps = 0
        metric = self.metric = self._ladder.metric
        metric.renew(Curvature(self.objective.loss, point.scorer, self._damping))
        self._renewed_at, self._renewed_damping = point, self._damping
        self._cost = metric.cost()
        self._newton = metric.exact and self._cost < 1.4
        # The secant memory makes up for most of a rough metric's age.
        self._due = self._passes + (
            max(4 * self._cost, 2 * self._passes) if metric.rough else 0.7 * self._cost
        )
        if not metric.rough:
            self._memory.clear()
            self._stretch = 1.0

    def restart(self, point: Point) -> bool:
        """After a failed step, drops whatever may have misled it. False if nothing could have."""
        if self._renewed_at is point and not len(self._memory) and not self._ladder.climb():
            return False
        self._memory.clear()
        self.renew(point)
        return True

    def assess(self, point: Point, goal: float) -> float:
        """An estimate of how far the point's value is above the minimum."""
        gap = self._estimate(point, goal)
        if self._ladder.pays_to_climb(self._passes, gap, goal):
            self._ladder.climb()
            self.renew(point)
            return self._measure(point)
        return gap

    def _estimate(self, point: Point, goal: float) -> float:
        gap = None if self.metric.misses(point) else self._estimate_as_is(point, goal)
        if gap is None:
            self.renew(point)
            return self._measure(point)
        return gap

    def _estimate_as_is(self, point: Point, goal: float) -> float | None:
        """The gap by the metric that we have, or None if that should be renewed first."""
        if self._renewed_at is None:
            return None
        fresh, quadratic = self._renewed_at is point, self.objective.loss.quadratic
        due = not fresh and self._passes >= self._due
        moved = 0.0 if quadratic else max(self._renewed_at.value - point.value, 0.0)
        far = moved > 0.003 * point.value
        if due and (far or (self._newton and not quadratic)):
            return None
        gap = self._measure(point)
        if self.metric.rough:
            return gap if gap > goal or quadratic or self.metric.proves else None
        if fresh:
            return gap
        # Rows whose loss has since vanished still lend the metric curvature, and could hide this much.
        hidden = math.sqrt(0.1 * self._decrement * moved)
        doubtful = gap < goal < 0.1 * hidden and self._cost < 3
        if not (doubtful or (due and gap > goal and self._is_slow())):
            return gap + hidden
        if self._ratio > 0.3 and not far:
            self.metric.sharpen()
        return None

    def _is_slow(self) -> bool:
        """Whether a renewal would speed the descent enough to pay for itself."""
        if self.objective.loss.quadratic:
            return self._ratio > 0.3 and not self.metric.exact
        return self._ratio > 0.05 * self._cost**0.5

    def _measure(self, point: Point) -> float:
        before, self._value = self._decrement, point.value
        if isinstance(self.metric, Proximal):
            self._target, self._decrement = self.metric.target(point)
        else:
            self._steepest = self.objective.steepest(point)
            self._free = ((point.x != 0) | (self._steepest != 0)) if self.objective.penalty.l1 else None
            self._plain = (
                None if self.metric.rough and len(self._memory) else self._precondition(self._steepest)
            )
            if self._plain is not None:
                self._decrement = 0.5 * abs(float(self._steepest.dot(self._plain)))
        # Secant steps lower the decrement unevenly, so progress is judged over the last two.
        self._ratio = min(
            self._decrement / (before or 1.0), math.sqrt(self._decrement / (self._earlier or 1.0)) or 1.0
        )
        self._earlier = before
        # Conjugate gradients take about the root of the condition number in steps. So a long run shows how
        # far the metric is from the Hessian, and by how much it may understate the gap.
        distrust = 1.0 if self.metric.rough else (self._steps / 15) ** 2
        gap = self.metric.gap(point, self._decrement) * max(1.0, distrust, 1e3 * self._renewed_damping)
        return max(gap, gap_at_margin(self.objective, point))

    def _precondition(self, gradient: np.ndarray) -> np.ndarray:
        if self._free is None:
            return self.metric.solve(gradient)
        assert isinstance(self.metric, Diagonal)
        return self.metric.divide(
            *(each.reshape(self.objective.shape) for each in (gradient, self._free))
        ).ravel()

    def direction(self, point: Point) -> np.ndarray:
        if isinstance(self.metric, Proximal):
            return self._target - point.x
        if self._plain is not None and not len(self._memory):
            return -self._plain
        direction = -self._memory.solve(self._steepest, lambda each: self._stretch * self._precondition(each))
        return direction if self._free is None else direction * self._free

    def fading(self, point: Point) -> bool:
        """Whether steps like the last and the next take away curvature that the estimated gap relies on.

        An outlier that is already fitted well can dominate the Hessian, and hide how much the other rows
        have to gain, until its loss has died away.
        """
        objective, loss = self.objective, self.objective.loss.scalar
        if (
            self.metric.proves
            or not loss.fades
            or (self._decrement < 1e-16 * point.value and not loss.piecewise)
        ):
            return False
        step = Scorer(objective.center, (self._last_step + self.direction(point)).reshape(objective.shape))
        request, negligible = Curvature(objective.loss, point.scorer), 1e-17 * point.value * objective.weight
        return objective.rows.total("fading", request, step, objective.scale, negligible) > 0

    def step(self, point: Point, noise: float, thorough: bool) -> Point | None:
        """The next point, or None if no lower one was found."""
        direction, proximal = self.direction(point), isinstance(self.metric, Proximal)
        flatness = 0.1 if thorough else 0.5 if self.objective.loss.scalar.piecewise else 0.9
        found, lengths = search_along(self.objective, point, direction, noise, flatness, not proximal)
        if lengths:
            self.count_passes(len(lengths), lengths[-1])
        if found is not None:
            self._last_step, self._steps = found.x - point.x, self._steps + 1
            self._learn(self._last_step, found.gradient - point.gradient)
        return found

    def count_passes(self, passes: int, length: float = 1.0) -> None:
        """Notes what a step cost, and how much of the metric's own step it took."""
        self._passes += passes
        if length < 0.3 and self._decrement < 0.01 * self._value and not self.objective.loss.scalar.piecewise:
            self.metric.sharpen()  # so near the minimum, an overshoot means that the sample missed curvature
        if self._damping:
            self._damping = min(max(self._damping * (0.1 if length > 0.5 else 1 / length), 1e-9), 1.0)

    def _learn(self, step: np.ndarray, change: np.ndarray) -> None:
        if isinstance(self.metric, Proximal):
            self.metric.learn(step, change)
        elif not self._newton:
            change = change if self._free is None else change * self._free
            self._remember(step, change)
            curvature, spread = float(step @ change), self.metric.square(change)
            if curvature > 0 and spread > 0:
                self._stretch = curvature / spread

    def _remember(self, step: np.ndarray, change: np.ndarray) -> None:
        """Stores the pair as it would have been, had the step before ended at its line's minimum.

        On a quadratic that gives conjugate gradients, with no pass for a line search (Vlček and Lukšan).
        """
        if len(self._memory):
            last_step, last_change, last_curvature = self._pair
            forth, back = float(step.dot(last_change)), float(last_step.dot(change))
            both = float(step.dot(change)) * last_curvature
            if (forth - back) ** 2 < 0.01 * both and 0 < forth * back < 0.9999 * both:
                step = step - forth / last_curvature * last_step
                change = change - back / last_curvature * last_change
        self._pair = step, change, float(step.dot(change))
        self._memory.add(step, change)
