"""The elastic net, with L1 and L2 as its two ends.

Reference: Zou and Hastie, "Regularization and variable selection via the elastic net" (2005).
"""

import math

import numpy as np

from schuss.elementwise import Value, maximum, minimum, where
from schuss.jit import Struct, inline


@inline
def shrink(value: Value, amount: Value) -> Value:
    """Soft thresholding, the proximal map of L1: ``value`` moved up to ``amount`` toward zero."""
    return value - minimum(maximum(value, -amount), amount)


@inline
def least_subgradient(coef: Value, gradient: Value, l1: Value, l2: Value) -> Value:
    smooth = gradient + l2 * coef
    return where(coef > 0.0, smooth + l1, where(coef < 0.0, smooth - l1, shrink(smooth, l1)))


class Penalty(Struct):
    """The sum of ``l1 * |w| + l2 / 2 * w^2``. Each strength is a number, or one for each coefficient."""

    l1: Value = 0.0
    l2: Value = 0.0

    def value(self, coef: np.ndarray) -> float:
        return float((self.l1 * abs(coef) + 0.5 * self.l2 * coef * coef).sum())

    def conjugate(self, coef: np.ndarray, gradient: np.ndarray) -> Value:
        """The convex conjugate about ``coef``: how far ``value(w) + gradient @ w`` can fall from there.

        It is infinite if a coefficient with no L2 term has a gradient beyond its L1 strength. Several
        models, as the rows of ``coef``, give a value each.
        """
        held = minimum(maximum(gradient, -self.l1), self.l1)
        excess = gradient - held + self.l2 * coef
        falls = np.divide(0.5 * excess * excess, self.l2, out=np.zeros(coef.shape), where=excess != 0)
        return (falls + (self.l1 * abs(coef) + held * coef)).sum(axis=-1)

    def steepest(self, coef: Value, gradient: Value) -> Value:
        """The gradient of loss plus penalty, given that of the loss. At zero it is the least subgradient."""
        return least_subgradient(coef, gradient, self.l1, self.l2)

    def limits(self, coef: Value, steepest: Value) -> tuple[Value, Value]:
        """The orthant that a coefficient's next value must lie in, under L1.

        It may not jump over zero, and leaves zero only downhill. So every rule gives exact zeros.
        """
        side = where(coef == 0.0, -steepest, coef)
        return where(side < 0.0, -math.inf, 0.0), where(side > 0.0, math.inf, 0.0)
