"""Means and variances, in a form that adds up over blocks without losing digits.

Reference: Chan, Golub and LeVeque, "Algorithms for computing the sample variance" (1983).
"""

import dataclasses
from typing import Any

import numpy as np

_LEAST_SQUARABLE = 1e-145
"""Squares of smaller values lose digits to underflow."""


@dataclasses.dataclass(frozen=True)
class Moments:
    """The total weight of some rows, and each column's weighted mean and variance."""

    weight: float
    mean: Any
    variance: Any
    quartiles: Any = None
    """Rough ones, from a few rows, for what an outlier must not sway."""

    @classmethod
    def about(cls, shift: Any, weight: float, sums: Any, squares: Any) -> "Moments":
        """From weighted sums of the values less ``shift``, and of their squares."""
        offset, variance = sums / (weight or 1.0), squares / (weight or 1.0)
        variance -= offset * offset
        return cls(weight, shift + offset, abs(variance))

    def check_squarable(self, name: str) -> None:
        """Raises if some values are not zero, yet too small to square."""
        size = abs(self.mean) + self.variance**0.5
        if np.count_nonzero((size > 0) & (size < _LEAST_SQUARABLE)):
            raise ValueError(f"{name} holds values too small to square in float64. Rescale it")

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        mine, theirs, apart = self.weight / weight, other.weight / weight, other.mean - self.mean
        variance = mine * self.variance + theirs * other.variance + mine * theirs * apart * apart
        quartiles = (self if mine > 0.4 else other).quartiles  # the larger part's, or on a near tie the first
        return Moments(weight, self.mean + theirs * apart, variance, quartiles)

    def square_about(self, center: Any) -> Any:
        """The mean square of the values less ``center``, which may be None."""
        return self.variance + (self.mean if center is None else self.mean - center) ** 2


@dataclasses.dataclass(frozen=True)
class TargetStatistics:
    """What can be learnt without reading X."""

    moments: Moments
    least: float
    least_weight: float
    values: int
    """How many numbers a pass reads."""
    offsets: tuple[float, float] | None
    """The least and the greatest, if there are any."""
    used_rows: int
    """How many rows have some weight."""
    coding: Any = None
    """If all the rows' categories are kept as codes, the `Coding` of some of them."""

    def __add__(self, other: "TargetStatistics") -> "TargetStatistics":
        return TargetStatistics(
            self.moments + other.moments,
            min(self.least, other.least),
            min(self.least_weight, other.least_weight),
            self.values + other.values,
            self.offsets
            and other.offsets
            and (min(*self.offsets, *other.offsets), max(*self.offsets, *other.offsets)),
            self.used_rows + other.used_rows,
            other.coding and self.coding,
        )


class Sums(tuple[Any, ...]):
    """Several results of one pass, each of which adds up over blocks."""

    def __add__(self, other: Any) -> Any:
        return Sums(mine + theirs for mine, theirs in zip(self, other, strict=True))
