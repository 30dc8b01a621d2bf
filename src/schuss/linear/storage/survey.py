"""Means and variances, in a form that adds up over blocks without losing digits."""

import dataclasses
from typing import Any

import numpy as np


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

    def underflows(self) -> bool:
        """Whether some values are not zero, yet too small to square."""
        size = abs(self.mean) + self.variance**0.5
        return bool(np.count_nonzero((size > 0) & (size < 1e-145)))

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        mine, theirs, apart = self.weight / weight, other.weight / weight, other.mean - self.mean
        variance = mine * self.variance + theirs * other.variance + mine * theirs * apart * apart
        return Moments(
            weight, self.mean + theirs * apart, variance, (self if mine > 0.4 else other).quartiles
        )


@dataclasses.dataclass(frozen=True)
class Census:
    """What can be learnt without reading X."""

    target: Moments
    least_target: float
    least_weight: float
    values: int
    """How many numbers a pass reads."""

    def __add__(self, other: "Census") -> "Census":
        return Census(
            self.target + other.target,
            min(self.least_target, other.least_target),
            min(self.least_weight, other.least_weight),
            self.values + other.values,
        )
