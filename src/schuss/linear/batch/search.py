"""The line search on a linear model's objective, with the corners that an L1 penalty puts in it."""

import math

import numpy as np

from schuss.descent.line import search
from schuss.linear.objective import Objective, Point


def search_along(
    objective: Objective,
    point: Point,
    direction: np.ndarray,
    noise: float,
    flatness: float,
    stops_at_zero: bool = True,
    tries: int = 40,
) -> tuple[Point | None, list[float]]:
    """A lower point along the direction, if there is one, and the lengths that took a pass."""
    l1, lengths, limits = objective.penalty.l1, list[float](), None
    furthest: Point | None = None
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
        nonlocal furthest
        if furthest and length < lengths[-1] and objective.loss.quadratic and not l1:
            trial = objective.between(point, furthest, length / lengths[-1])
            return trial, slope(trial, direction, -1.0)
        x = point.x + length * direction
        trial = furthest = objective.at(x if limits is None else np.clip(x, *limits))
        lengths.append(length)
        return trial, slope(trial, direction if limits is None else direction * (trial.x == x), -1.0)

    first = slope(point, direction, 1.0)
    if not -math.inf < first < 0:
        return None, lengths
    return search(probe, point.value, first, noise=noise, flatness=flatness, tries=tries), lengths
