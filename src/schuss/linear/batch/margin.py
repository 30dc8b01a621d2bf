"""A second opinion on the gap, for the hinge losses."""

import numpy as np

from schuss.linear.objective import EPS, Objective, Point


def gap_at_margin(objective: Objective, point: Point) -> float:
    """How much of the penalty a step could shed if the loss had no curvature.

    Where classes are separated, that curvature comes from rows that barely touch the margin, and dwarfs the
    penalty's. The least step may take them off it, so a Newton step says nothing of what is left to gain.
    """
    loss, scale = objective.loss.scalar, objective.scale
    if not (loss.piecewise and loss.fades and (size := objective.score_size(point))):
        return 0.0
    rounding = EPS * size * loss.curvature(1.0, 1.0) * scale
    pull = np.maximum(abs(objective.steepest(point)).reshape(objective.shape) - rounding, 0.0)
    # What the penalty leaves free is taken to move by no more than the scores' own size.
    curvature = objective.ridge.reshape(objective.shape) + 1e-4 * point.value * (scale / size) ** 2
    gaps = 0.5 * np.sum(pull**2 / (curvature + 1e-300), axis=1, where=scale > 0)
    return float(sum(map(min, gaps, map(objective.penalty.value, point.scorer.parameters[:, :-1]))))
