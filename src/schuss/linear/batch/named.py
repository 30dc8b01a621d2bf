"""Batch descent under one of the named rules."""

import copy
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from schuss.descent.pace import paced
from schuss.descent.step import Limits, advance, look_ahead
from schuss.linear.batch.diagonal import Diagonal
from schuss.linear.batch.gram import Gram
from schuss.linear.batch.guide import Guide
from schuss.linear.objective import Objective, Point
from schuss.linear.options import Options
from schuss.linear.storage.block import Curvature
from schuss.rules import GD, Rule
from schuss.schedules import Schedule


def at_given_rate(
    objective: Objective, x: np.ndarray, rule: Rule, schedule: Schedule
) -> Iterator[tuple[np.ndarray, float]]:
    """The textbook rule in the user's own coordinates: the model and the objective after each step."""
    memory, clock, point = tuple(np.zeros((rule.slots, len(x)))), rule.start, objective.at(x)
    for updates in itertools.count():
        if rule.looks_ahead:
            point = objective.at(look_ahead(rule, x, memory, objective.limits(x, objective.steepest(point))))
        steepest, clock = objective.steepest(point), rule.tick(clock)
        x, memory = advance(
            rule, x, steepest, memory, schedule(updates), clock, objective.limits(x, steepest)
        )
        point = objective.at(x)
        schedule = schedule.observe(point.exact)
        yield x, point.exact


class RuleGuide(Guide):
    """Steps by a named rule at an automatic rate, in the coordinates that the metric whitens."""

    patience = 200

    def __init__(self, objective: Objective, options: Options) -> None:
        super().__init__(objective)
        self._rule, self._span, self._left = options.update_rule() or GD(), 4, 0

    def retune(self, objective: Objective) -> None:
        super().retune(objective)
        self._left = 0

    def restart(self, point: Point) -> bool:
        was_fresh, self._left = self._left == self._span - 1, 0
        self.renew(point)
        return not was_fresh

    def step(self, point: Point, noise: float, thorough: bool) -> Point | None:
        if not self._left:
            # The curvature changes most at first, so the coordinates are renewed less and less often.
            self._left = self._span = 2 * self._span
            self._points = self._split(point) if self.objective.penalty.l1 else self._whitened(point)
        self._left -= 1
        self.count_passes(1)
        return next(self._points, None)

    def _whitened(self, origin: Point) -> Iterator[Point]:
        metric, objective = copy.copy(self.metric), self.objective
        if not isinstance(metric, Gram):
            metric = self._diagonal(origin)

        def model(whitened: np.ndarray) -> np.ndarray:
            return origin.x + metric.level(metric.expand(whitened)).ravel()

        def pull_back(point: Point) -> tuple[float, np.ndarray]:
            return point.value, metric.contract(metric.level(point.gradient.reshape(objective.shape)))

        return self._follow(origin, model, pull_back, 0.0 * pull_back(origin)[1], None)

    def _split(self, origin: Point) -> Iterator[Point]:
        """Under L1, each coefficient is the difference of two that may not be negative, which is smooth."""
        objective, size = self.objective, len(origin.x)
        units = self._diagonal(origin).units.ravel()
        strength = np.tile(objective.penalty.l1 * objective.penalised * units, 2)
        scaled = np.divide(origin.x, units, out=np.zeros(size), where=units > 0)
        halves = np.concatenate([np.maximum(scaled, 0.0), np.maximum(-scaled, 0.0)])

        def model(halves: np.ndarray) -> np.ndarray:
            self._overlap = 2 * float(strength[:size] @ np.minimum(halves[:size], halves[size:]))
            return (halves[:size] - halves[size:]) * units

        def pull_back(point: Point) -> tuple[float, np.ndarray]:
            gradient = point.gradient * units
            return point.value + self._overlap, np.concatenate([gradient, -gradient]) + strength

        return self._follow(origin, model, pull_back, halves, (np.zeros(2 * size), np.full(2 * size, np.inf)))

    def _diagonal(self, point: Point) -> Diagonal:
        metric = Diagonal(self.objective)
        metric.renew(
            Curvature(self.objective.loss, point.scorer, 0.1 * self.objective.loss.scalar.straightens)
        )
        return metric

    def _follow(
        self, latest: Point, model: Callable, pull_back: Callable, start: np.ndarray, limits: Limits
    ) -> Iterator[Point]:
        def visit(coordinates: np.ndarray) -> Point:
            nonlocal latest
            x = model(coordinates)
            if not np.array_equal(x, latest.x):
                latest = self.objective.at(x)
            return latest

        for coordinates, _, _ in paced(lambda each: pull_back(visit(each)), start, self._rule, limits):
            yield visit(coordinates)
