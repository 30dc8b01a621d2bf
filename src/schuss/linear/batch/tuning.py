"""Settings of a loss that are tuned as the descent goes: the rounding of a corner, and Huber's threshold."""

import math

from schuss.linear.objective import Objective, Point
from schuss.losses import SPREADS_IN_DELTA, Hinge, Huber, Kinked, Loss

_CLIPPED_SQUARE = 1 - math.sqrt(2 / math.pi / math.e)
"""The mean of ``min(z**2, 1)`` for a standard normal z."""


def first_setting(objective: Objective, tunes_delta: bool) -> Loss:
    """The loss to begin with."""
    loss, target = objective.loss, objective.rows.census.target
    spread = math.sqrt(target.variance + (0.0 if objective.fit_intercept else target.mean**2)) or 1.0
    if isinstance(loss.scalar, Kinked):
        return loss.replace(width=2.0 if isinstance(loss.scalar, Hinge) else spread)
    return Huber(SPREADS_IN_DELTA * spread) if tunes_delta else loss


def corner_excess(objective: Objective, point: Point) -> float:
    """What rounding the corner may cost: the duality gap that is left at the rounded loss's minimum."""
    return max(point.tallies[0] - point.tallies[1], 0.0) if isinstance(objective.loss.scalar, Kinked) else 0.0


def narrower(loss: Loss, excess: float, goal: float) -> Loss:
    """The excess shrinks with the square of the width."""
    assert isinstance(loss.scalar, Kinked)
    return loss.replace(width=loss.scalar.width * min(max(math.sqrt(0.3 * goal / excess), 0.15), 0.5))


def better_delta(objective: Objective, point: Point) -> float:
    """A Newton step toward the spread ``s`` at which ``min(residual**2, s**2)`` averages as for normal errors.

    Like the median absolute deviation, that spread withstands nearly half the rows being outliers. Unlike
    it, it comes from sums that the pass makes anyway.
    """
    assert isinstance(objective.loss, Huber)
    delta, (inside, squares) = objective.loss.delta, point.tallies
    room = _CLIPPED_SQUARE - (1 - inside)
    better = min(SPREADS_IN_DELTA * math.sqrt(squares / room), 2 * delta) if room > 0 else 2 * delta
    # Where most rows can be fitted exactly, the spread would shrink for ever.
    parameters = abs(point.scorer.parameters[0]) * objective.scale
    floor = (
        1e-5 * parameters[:-1].sum()
        + 1e-10 * parameters[-1]
        + 1e-14 * math.sqrt(objective.rows.census.target.variance)
    )
    return max(better, float(floor)) or delta
