"""The elastic net, with L1 and L2 as its two ends."""

import math

import numpy as np

from schuss.elementwise import Value, maximum, minimum, where
from schuss.jit import Struct, inline


@inline
def shrink(value: Value, amount: Value) -> Value:
    """``value`` moved toward zero by ``amount``, and no further."""
    return value - minimum(maximum(value, -amount), amount)


class Penalty(Struct):
    """``l1 * |w|_1 + l2 / 2 * |w|_2^2``."""

    l1: float = 0.0
    l2: float = 0.0

    def value(self, coef: np.ndarray) -> float:
        smooth = 0.5 * self.l2 * float(np.vdot(coef, coef)) if self.l2 else 0.0
        return smooth + self.l1 * float(np.abs(coef).sum()) if self.l1 else smooth

    def steepest(self, coef: Value, gradient: Value) -> Value:
        """The gradient of loss plus penalty, given that of the loss. At zero it is the least subgradient."""
        smooth = gradient + self.l2 * coef
        return where(
            coef > 0.0, smooth + self.l1, where(coef < 0.0, smooth - self.l1, shrink(smooth, self.l1))
        )

    def limits(self, coef: Value, steepest: Value) -> tuple[Value, Value]:
        """The bounds on a coefficient's next value under L1.

        It may not jump over zero, and leaves zero only downhill. So every rule gives exact zeros.
        """
        side = where(coef == 0.0, -steepest, coef)
        return where(side < 0.0, -math.inf, 0.0), where(side > 0.0, math.inf, 0.0)
