"""The losses of linear models: functions of one row's target and score, which know nothing of X.

Like the rules, they are branch-free arithmetic that runs on whole arrays and, compiled, on single numbers.
Two classes are the targets 0 and 1; more are 0, 1, 2, ... with a score for each.
"""

import dataclasses
import math
from typing import Any, ClassVar

from schuss.elementwise import Value, exp, log, log1p, maximum, minimum, where
from schuss.jit import Struct, inline

Pair = tuple[Value, Value]
SPREADS_IN_DELTA = 1.345
"""Huber's threshold in standard deviations that keeps 95% of least squares' efficiency on normal errors."""


class Loss(Struct):
    """A convex loss that is never negative."""

    quadratic: ClassVar[bool] = False
    """Whether the curvature is the same everywhere."""
    fades: ClassVar[bool] = True
    """Whether the loss can die away as the score grows."""
    piecewise: ClassVar[bool] = False
    """Whether the curvature jumps."""
    straightens: ClassVar[bool] = False
    """Whether the curvature is zero where the slope is not."""

    def evaluate(self, target: Value, score: Value) -> Pair:
        """The loss, and its slope with respect to the score."""
        raise NotImplementedError

    def curvature(self, target: Value, score: Value) -> Value:
        """The second derivative with respect to the score."""
        raise NotImplementedError

    def apply(self, target: Value, scores: Any, slopes: Any) -> Value:
        """`evaluate` for any number of scores a row: returns the loss and fills in ``slopes``."""
        value, slope = self.evaluate(target, scores[0])
        slopes[0] = slope
        return value

    def tangent(self, target: Value, scores: Any, slopes: Any) -> Value:
        """The height at these scores of the loss's tangent with these slopes. Only dual steps need it."""
        raise NotImplementedError

    def implicit(self, target: Value, scores: Any, old: Any, slopes: Any, slack: Value, reach: Value) -> None:
        """Turns the scores' own slopes into about the right ones at ``scores - reach * (slopes - old)``.

        ``slack`` is the loss's height above the old slopes' tangent. The result is exact for a parabola.
        """
        change = slopes[0] - old[0]
        slopes[0] = old[0] + change * slack / (slack + 0.5 * reach * change * change + 1e-300)

    def bend(self, target: Value, scores: Any, curvatures: Any) -> None:
        """`curvature` for any number of scores a row: fills in ``curvatures``."""
        curvatures[0] = self.curvature(target, scores[0])

    def tallies(self, target: Value, score: Value, slope: Value) -> Pair:
        """Two more numbers to average over the rows, for a loss whose own setting is being tuned."""
        return 0.0, 0.0

    def tally(self, target: Value, scores: Any, slopes: Any) -> tuple[Value, Value, Value]:
        """The squared slope and the `tallies`, for any number of scores a row."""
        first, second = self.tallies(target, scores[0], slopes[0])
        return slopes[0] * slopes[0], first, second

    def link(self, mean: float) -> float:
        """A good constant score for targets with this mean."""
        return mean

    def predict(self, score: Value) -> Value:
        """The expected target."""
        return score

    def cancelling(self, mean: float) -> float:
        """The size of the terms that cancel when the loss is near zero, for targets with this mean."""
        return 0.0

    @property
    def scalar(self) -> "Loss":
        """The loss that is applied to each score."""
        return self

    def replace(self, **settings: float) -> "Loss":
        return dataclasses.replace(self, **settings)


class SquaredError(Loss):
    """Half the squared residual."""

    quadratic, fades = True, False

    def evaluate(self, target: Value, score: Value) -> Pair:
        error = score - target
        return 0.5 * error * error, error

    def curvature(self, target: Value, score: Value) -> Value:
        return 0.0 * score + 1.0

    def tangent(self, target: Value, scores: Any, slopes: Any) -> Value:
        return slopes[0] * (scores[0] - target - 0.5 * slopes[0])


class Huber(Loss):
    """Squared error up to a residual of ``delta``, and linear beyond."""

    delta: float
    fades = False
    piecewise = straightens = True

    def evaluate(self, target: Value, score: Value) -> Pair:
        error = score - target
        slope = minimum(maximum(error, -self.delta), self.delta)
        return slope * (error - 0.5 * slope), slope

    def curvature(self, target: Value, score: Value) -> Value:
        return where(abs(score - target) > self.delta, 0.0 * score, 1.0)

    def tallies(self, target: Value, score: Value, slope: Value) -> Pair:
        """The share of residuals within one spread, and their squares."""
        inside = where(abs(slope) > self.delta / SPREADS_IN_DELTA, 0.0 * score, 1.0)
        return inside, inside * slope * slope


class Poisson(Loss):
    """Half the Poisson deviance, with a log link."""

    def evaluate(self, target: Value, score: Value) -> Pair:
        slope = exp(score) - target
        return slope + target * (log(maximum(target, 1e-300)) - score), slope

    def curvature(self, target: Value, score: Value) -> Value:
        return exp(score)

    def link(self, mean: float) -> float:
        return math.log(mean)

    def predict(self, score: Value) -> Value:
        return exp(score)

    def cancelling(self, mean: float) -> float:
        return mean


class Gamma(Poisson):
    """Half the gamma deviance, with a log link."""

    def evaluate(self, target: Value, score: Value) -> Pair:
        log_ratio = log(target) - score
        slope = 1.0 - exp(log_ratio)
        return -log_ratio - slope, slope

    def curvature(self, target: Value, score: Value) -> Value:
        return target * exp(-score)

    def cancelling(self, mean: float) -> float:
        return 1.0


class LogLoss(Loss):
    """Minus the log of the probability that the logistic function gives to the right class."""

    def evaluate(self, target: Value, score: Value) -> Pair:
        sign = 1.0 - 2.0 * target
        wrongness = sign * score
        odds = exp(-abs(score))
        return log1p(odds) + maximum(wrongness, 0.0), sign * where(wrongness < 0.0, odds, 1.0) / (1.0 + odds)

    def curvature(self, target: Value, score: Value) -> Value:
        odds = exp(-abs(score))
        return odds / (1.0 + odds) ** 2

    def tangent(self, target: Value, scores: Any, slopes: Any) -> Value:
        return slopes[0] * scores[0] + _entropy(abs(slopes[0])) + _entropy(1.0 - abs(slopes[0]))

    def link(self, mean: float) -> float:
        return math.log(max(mean, 1e-16) / max(1.0 - mean, 1e-16))

    def predict(self, score: Any) -> list[Value]:
        """The probability of each class, from a list of one score."""
        odds = exp(minimum(-score[0], 709.0))
        second = 1.0 / (1.0 + odds)
        return [odds * second, second]


class Softmax(Loss):
    """Log loss for three or more classes. Its slopes are the probabilities, less 1 for the right class."""

    def apply(self, target: Value, scores: Any, slopes: Any) -> Value:
        top = own = scores[0]
        for k in range(1, len(scores)):
            top = maximum(top, scores[k])
            own = where(target == k, scores[k], own)
        total = 0.0 * top
        for k in range(len(scores)):
            slopes[k] = exp(scores[k] - top)
            total = total + slopes[k]
        share = 1.0 / total
        for k in range(len(scores)):
            slopes[k] = slopes[k] * share - is_class(target, k)
        return log(total) + (top - own)

    def bend(self, target: Value, scores: Any, curvatures: Any) -> None:
        self.apply(0.0 * target - 1.0, scores, curvatures)
        for k in range(len(scores)):
            curvatures[k] = curvatures[k] * (1.0 - curvatures[k])

    def tangent(self, target: Value, scores: Any, slopes: Any) -> Value:
        height = 0.0 * target
        for k in range(len(scores)):
            height = height + slopes[k] * scores[k] + _entropy(slopes[k] + is_class(target, k))
        return height

    def implicit(self, target: Value, scores: Any, old: Any, slopes: Any, slack: Value, reach: Value) -> None:
        """A Newton step for the probabilities, with the curvature halfway between the old and the new."""
        excess = room = total = 0.0 * reach
        for k in range(len(scores)):
            chance = 0.5 * (slopes[k] + old[k]) + is_class(target, k)
            share = 1.0 / (1.0 + reach * chance)
            excess, room = excess + (slopes[k] - old[k]) * share, room + chance * share
        for k in range(len(scores)):
            chance = 0.5 * (slopes[k] + old[k]) + is_class(target, k)
            change = (slopes[k] - old[k] - chance * excess / room) / (1.0 + reach * chance)
            slopes[k] = maximum(old[k] + is_class(target, k) + change, 0.0)
            total = total + slopes[k]
        for k in range(len(scores)):
            slopes[k] = slopes[k] / total - is_class(target, k)

    def link(self, mean: float) -> float:
        return 0.0

    def predict(self, score: Any) -> list[Value]:
        chances = list(score)
        self.apply(0.0 * score[0] - 1.0, score, chances)
        return chances


class SquaredHinge(Loss):
    """The square of what the margin lacks of 1."""

    piecewise = True

    def evaluate(self, target: Value, score: Value) -> Pair:
        sign = 2.0 * target - 1.0
        shortfall = maximum(1.0 - sign * score, 0.0)
        return shortfall * shortfall, -2.0 * sign * shortfall

    def curvature(self, target: Value, score: Value) -> Value:
        return where((2.0 * target - 1.0) * score > 1.0, 0.0 * score, 2.0)

    def tangent(self, target: Value, scores: Any, slopes: Any) -> Value:
        return slopes[0] * (scores[0] - 2.0 * target + 1.0 - 0.25 * slopes[0])

    def link(self, mean: float) -> float:
        return 2.0 * mean - 1.0


class Kinked(Loss):
    """Two straight lines that meet at zero loss, with the corner rounded over ``width`` of score.

    At the default width the corner is sharp. The batch solver starts wide and narrows it.
    """

    width: float = 1e-300
    piecewise = straightens = True

    def corner(self, target: Value) -> tuple[Value, Value, Value]:
        """The score at the corner, and the slopes to its left and right."""
        raise NotImplementedError

    def evaluate(self, target: Value, score: Value) -> Pair:
        corner, left, right = self.corner(target)
        error = score - corner
        slope = minimum(maximum(error, left * self.width), right * self.width) * (1.0 / self.width)
        return slope * (error - 0.5 * self.width * slope), slope

    def curvature(self, target: Value, score: Value) -> Value:
        corner, left, right = self.corner(target)
        error = score - corner
        return where(
            (error < left * self.width) | (error > right * self.width), 0.0 * score, 1.0 / self.width
        )

    def tangent(self, target: Value, scores: Any, slopes: Any) -> Value:
        """With the corner sharp, as in `implicit`."""
        return slopes[0] * (scores[0] - self.corner(target)[0])

    def implicit(self, target: Value, scores: Any, old: Any, slopes: Any, slack: Value, reach: Value) -> None:
        corner, left, right = self.corner(target)
        slopes[0] = minimum(maximum(old[0] + (scores[0] - corner) / (reach + 1e-300), left), right)

    def tallies(self, target: Value, score: Value, slope: Value) -> Pair:
        """The loss with a sharp corner, and the line through the corner at this slope, which is below it."""
        corner, left, right = self.corner(target)
        error = score - corner
        return maximum(left * error, right * error), slope * error


class Quantile(Kinked):
    """The pinball loss, whose minimum leaves a share ``quantile`` of the targets below the prediction."""

    quantile: float = 0.5
    fades = False

    def corner(self, target: Value) -> tuple[Value, Value, Value]:
        return target, -self.quantile, 1.0 - self.quantile


class Hinge(Kinked):
    """What the margin lacks of 1."""

    def corner(self, target: Value) -> tuple[Value, Value, Value]:
        return 2.0 * target - 1.0, -target, 1.0 - target

    def link(self, mean: float) -> float:
        return 2.0 * mean - 1.0


class OneVersusRest(Loss):
    """The sum of a two-class loss over three or more classes, each against all the others."""

    each: Loss

    @property
    def scalar(self) -> Loss:
        return self.each

    def replace(self, **settings: float) -> Loss:
        return OneVersusRest(self.each.replace(**settings))

    def apply(self, target: Value, scores: Any, slopes: Any) -> Value:
        total = 0.0 * target
        for k in range(len(scores)):
            value, slope = self.each.evaluate(is_class(target, k), scores[k])
            total, slopes[k] = total + value, slope
        return total

    def bend(self, target: Value, scores: Any, curvatures: Any) -> None:
        for k in range(len(scores)):
            curvatures[k] = self.each.curvature(is_class(target, k), scores[k])

    def tally(self, target: Value, scores: Any, slopes: Any) -> tuple[Value, Value, Value]:
        squares = first = second = 0.0 * target
        for k in range(len(scores)):
            tallies = self.each.tallies(is_class(target, k), scores[k], slopes[k])
            squares, first, second = squares + slopes[k] * slopes[k], first + tallies[0], second + tallies[1]
        return squares, first, second


@inline
def _entropy(chance: Value) -> Value:
    return -chance * log(maximum(chance, 1e-300))


@inline
def is_class(target: Value, k: int) -> Value:
    return where(target == k, 1.0, 0.0 * target)


REGRESSION: dict[str, type[Loss]] = {
    "squared_error": SquaredError,
    "huber": Huber,
    "quantile": Quantile,
    "poisson": Poisson,
    "gamma": Gamma,
}
CLASSIFICATION: dict[str, type[Loss]] = {"log_loss": LogLoss, "hinge": Hinge, "squared_hinge": SquaredHinge}
