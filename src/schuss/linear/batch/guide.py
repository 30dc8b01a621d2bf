"""Where the default solver goes next, and how far it still has to go.

A metric is renewed once the passes made since the last renewal have cost as much as a new one, and only
if the model has moved or progress is slow. By the same reasoning a cheap metric gives way to a dear one.
"""

import math

import numpy as np

from schuss.descent.line import search
from schuss.descent.secant import SecantMemory
from schuss.linear.batch import gram
from schuss.linear.batch.blocked import Blocked
from schuss.linear.batch.diagonal import Diagonal
from schuss.linear.batch.lasso import Proximal
from schuss.linear.batch.metric import CHEAP, Metric, pass_cost
from schuss.linear.objective import Objective, Point
from schuss.linear.storage import Scorer
from schuss.linear.storage.block import Curvature


def best_metric(objective: Objective) -> Metric | None:
    """The most exact metric that fits in memory, if any is more than a diagonal."""
    rows, l1 = objective.rows, objective.penalty.l1
    if objective.outputs * rows.n_columns**2 <= 2 * gram.WIDEST**2 and rows.n_columns <= gram.WIDEST:
        return (Proximal if l1 else gram.Gram)(objective)
    return (
        Blocked(objective)
        if rows.sparse and objective.penalty.l2 and not l1 and objective.outputs < 30
        else None
    )


class Guide:
    """Call `assess` on a point, then `step` from it. Subclasses step in other ways."""

    patience = 20
    """How many steps may bring no progress before the descent counts as stalled."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._reserve = best_metric(objective)
        self.metric: Metric = Diagonal(objective)
        self._newton = False
        """Whether the Hessian is so cheap that every step may as well have its own."""
        self._passes = self._since_renewal = 0
        self._consider_reserve(0 if self._reserve and self._reserve.rough else 25)
        size = math.prod(objective.shape)
        self._memory = SecantMemory(int(min(max(pass_cost(objective) / size / 25, 5), 30)), size)
        self._damping = 0.01 if objective.loss.scalar.straightens else 0.0
        self._renewed_at: Point | None = None
        self._decrement = self._earlier = self._ratio = math.inf
        self._stretch, self._last_step = 1.0, np.zeros(size)

    def _consider_reserve(self, passes: float) -> bool:
        if self._reserve and self._reserve.cost() <= passes + CHEAP / pass_cost(self.objective):
            self.metric, self._reserve = self._reserve, None
            return True
        return False

    def retune(self, objective: Objective) -> None:
        """Goes on with the same data and another setting of the loss."""
        self.objective, self._renewed_at = objective, None
        self._memory.clear()

    def renew(self, point: Point) -> None:
        self.metric.renew(Curvature(self.objective.loss, point.scorer, self._damping))
        self._renewed_at, self._since_renewal, self._stretch = point, 0, 1.0
        self._renewed_damping, self._cost = self._damping, self.metric.cost()
        self._newton = self.metric.exact and self._cost < 1.4
        if not self.metric.rough:
            self._memory.clear()

    def restart(self, point: Point) -> bool:
        """After a failed step, drops whatever may have misled it. False if nothing could have."""
        if self._renewed_at is point and not len(self._memory) and not self._consider_reserve(math.inf):
            return False
        self._memory.clear()
        self.renew(point)
        return True

    def assess(self, point: Point, goal: float) -> float:
        """An estimate of how far the point's value is above the minimum."""
        metric, quadratic = self.metric, self.objective.loss.quadratic
        if self._renewed_at is None or self._consider_reserve(self._passes) or metric.misses(point):
            self.renew(point)
        assert self._renewed_at is not None
        moved = 0.0 if quadratic else max(self._renewed_at.value - point.value, 0.0)
        due = self._renewed_at is not point and self._since_renewal >= 0.7 * self._cost
        if due and (moved > 0.003 * point.value or (self._newton and not quadratic)):
            self.renew(point)
        gap = self._measure(point)
        if self._renewed_at is point or self.metric.rough:
            return gap
        # Rows whose loss has since vanished still lend the metric curvature, and could hide this much.
        hidden = math.sqrt(0.1 * self._decrement * moved)
        slow = (
            self._ratio > (0.3 if quadratic else 0.05 * self._cost**0.5)
            and gap > goal
            and not (quadratic and self.metric.exact)
        )
        if (due and slow) or (gap < goal and hidden > 10 * goal and self._cost < 3):
            if self._ratio > 0.3 and moved < 0.003 * point.value:
                self.metric.sharpen()
            self.renew(point)
            return self._measure(point)
        return gap + hidden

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
        return self.metric.gap(point, self._decrement) * max(1.0, 1e3 * self._renewed_damping)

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
        if not loss.fades or (self._decrement < 1e-16 * point.value and not loss.piecewise):
            return False
        step = Scorer(objective.center, (self._last_step + self.direction(point)).reshape(objective.shape))
        request, negligible = Curvature(objective.loss, point.scorer), 1e-17 * point.value * objective.weight
        return objective.rows.total("fading", request, step, objective.scale, negligible) > 0

    def step(self, point: Point, noise: float, thorough: bool) -> Point | None:
        """The next point, or None if no lower one was found."""
        direction, proximal = self.direction(point), isinstance(self.metric, Proximal)
        flatness = 0.1 if thorough else 0.5 if self.objective.loss.scalar.piecewise else 0.9
        found, lengths = self.search(point, direction, noise, flatness, stops_at_zero=not proximal)
        if lengths:
            self.count_passes(len(lengths), lengths[-1])
        if found is not None:
            self._last_step = found.x - point.x
            self._learn(self._last_step, found.gradient - point.gradient)
        return found

    def search(
        self,
        point: Point,
        direction: np.ndarray,
        noise: float,
        flatness: float,
        stops_at_zero: bool = True,
        tries: int = 40,
    ) -> tuple[Point | None, list[float]]:
        """A lower point along the direction, if there is one, and the lengths that were tried."""
        objective, l1, lengths, limits = self.objective, self.objective.penalty.l1, [], None
        if l1 and stops_at_zero:
            steepest = objective.steepest(point)
            limits = objective.limits(point.x, steepest)
            direction = direction * ~((point.x == 0) & (direction * steepest >= 0) & objective.penalised)

        def slope(at: Point, moving: np.ndarray, side_at_zero: float) -> float:
            if not l1:
                return float(at.gradient.dot(moving))
            side = np.where(at.x == 0, side_at_zero * np.sign(moving), np.sign(at.x)) * objective.penalised
            return float((at.gradient + l1 * side).dot(moving))

        def probe(length: float) -> tuple[Point, float]:
            x = point.x + length * direction
            trial = objective.at(x if limits is None else np.clip(x, *limits))
            lengths.append(length)
            return trial, slope(trial, direction if limits is None else direction * (trial.x == x), -1.0)

        first = slope(point, direction, 1.0)
        if not -math.inf < first < 0:
            return None, lengths
        return search(probe, point.value, first, noise=noise, flatness=flatness, tries=tries), lengths

    def count_passes(self, passes: int, length: float = 1.0) -> None:
        """Notes what a step cost, and how much of the metric's own step it took."""
        self._passes += passes
        self._since_renewal += passes
        if length < 0.3 and self._decrement < 0.01 * self._value and not self.objective.loss.scalar.piecewise:
            self.metric.sharpen()  # so near the minimum, an overshoot means that the sample missed curvature
        if self._damping:
            self._damping = min(max(self._damping * (0.1 if length > 0.5 else 1 / length), 1e-9), 1.0)

    def _learn(self, step: np.ndarray, change: np.ndarray) -> None:
        if isinstance(self.metric, Proximal):
            self.metric.learn(step, change)
        elif not self._newton:
            change = change if self._free is None else change * self._free
            self._memory.add(step, change)
            curvature, spread = float(step @ change), self.metric.square(change)
            if curvature > 0 and spread > 0:
                self._stretch = curvature / spread
