"""The minimum of a quadratic plus an L1 term, by a primal active-set method.

With the signs of the free coefficients held, the minimum is one solve away. A coefficient that reaches zero
on the way leaves the set, and at the bottom those that want to move enter it (Osborne, Presnell and Turlach,
"A new approach to variable selection in least squares problems", 2000; here several enter at once). The
Cholesky factor follows by bordering and by Givens rotations, so a nearby problem costs a few solves.
"""

import math
from typing import Any

import numpy as np

from schuss.jit import Struct, kernel, unsigned
from schuss.linear.preconditioners.cholesky import Cholesky

Array = np.ndarray
_SHIFT = 1e-13
"""The diagonal's relative rounding error."""
_DEPENDENT = 1e-9
"""A column with this share of its curvature left is all but in the others' span. It enters only alone."""
PULLED = 1e-11
"""The share by which a gradient must exceed its L1 strength to be more than a tie."""
_CLOSE_BEHIND = 0.2
"""Columns that are pulled this share as hard as the first enter with it. Weaker ones often turn back."""
_MOST_ROUNDS = 200
"""Of entering and solving. Each lowers the objective, so this only ends a struggle with rounding."""


def definite(hessians: Array) -> Array:
    """Raises the diagonals by their rounding error, in place, so that each quadratic has a minimum."""
    np.einsum("...ii->...i", hessians)[...] *= 1 + _SHIFT
    return hessians


class _Factor(Struct):
    """``upper`` is the factor for the columns in ``order``, and ``whitened`` its transpose's solution."""

    hessian: Array
    ridge: Array
    upper: Array
    order: Array
    whitened: Array
    work: Array

    def contract(self, vector: Array, size: int) -> None:
        for k in range(size):
            vector[k] /= self.upper[k, k]
            row, rest, factor = self.upper[k, k + 1 : size], vector[k + 1 : size], vector[k]
            for m in range(len(rest)):
                rest[m] -= factor * row[m]

    def expand(self, size: int) -> None:
        """Puts the step to the bottom of the face in ``work``."""
        for k in range(size - 1, -1, -1):
            row, rest, total = self.upper[k, k + 1 : size], self.work[k + 1 : size], self.whitened[k]
            for m in range(len(rest)):
                total += row[m] * rest[m]
            self.work[k] = -total / self.upper[k, k]

    def append(self, j: int, slope: float, size: int, least: float) -> bool:
        """False, with no change, if less than the share ``least`` of the column's curvature is new."""
        own = self.hessian[j, j] + self.ridge[j] + 1e-300
        for k in range(size):
            self.work[k] = self.hessian[j, unsigned(self.order[k])]
        self.contract(self.work, size)
        left = own
        for k in range(size):
            left -= self.work[k] * self.work[k]
            slope -= self.work[k] * self.whitened[k]
            self.upper[k, size] = self.work[k]
        pivot = math.sqrt(max(left, _SHIFT * own))
        self.upper[size, size], self.whitened[size], self.order[size] = pivot, slope / pivot, j
        return max(left, 0.0) >= least * own

    def remove(self, place: int, size: int) -> None:
        for k in range(size):
            row = self.upper[k, max(place, k - 1) : size]
            for m in range(len(row) - 1):
                row[m] = row[m + 1]
        for k in range(place, size - 1):
            self.order[k] = self.order[k + 1]
            first, second = self.upper[k, k : size - 1], self.upper[k + 1, k : size - 1]
            length = math.sqrt(first[0] * first[0] + second[0] * second[0])
            cosine, sine = first[0] / length, second[0] / length
            for m in range(len(first)):
                first[m], second[m] = (
                    cosine * first[m] + sine * second[m],
                    cosine * second[m] - sine * first[m],
                )
            one, other = self.whitened[k], self.whitened[k + 1]
            self.whitened[k], self.whitened[k + 1] = cosine * one + sine * other, cosine * other - sine * one


class ActiveSet:
    """For one `definite` Hessian, to which each call adds a ridge. The factor lasts as long as the ridge."""

    def __init__(self, hessian: Array) -> None:
        size = len(hessian)
        order, vectors = np.empty(size, np.intp), np.empty((2, size))
        self._factor = _Factor(hessian, np.full(size, np.nan), np.empty((size, size)), order, *vectors)
        self._size, self._scratch = 0, tuple(np.empty((2, size)))
        self._descend: Any = None

    def minimise(self, gradient: Array, strength: Array, ridge: Array, x: Array) -> float:
        """Moves ``x``, which only this may change from call to call, and returns the fall.

        ``gradient`` is kept that of the quadratic at ``x``, without the ridge. All are contiguous.
        """
        factor = self._factor
        if np.count_nonzero(ridge != factor.ridge):
            free = np.flatnonzero((x != 0) | (strength == 0))
            face, size = factor.hessian[np.ix_(free, free)], len(free)
            np.fill_diagonal(face, face.diagonal() + ridge[free] + 1e-300)
            if size:
                factor.upper[:size, :size] = Cholesky(face).upper
            factor.ridge[:], factor.order[:size], self._size = ridge, free, size
        arguments = factor, self._size, gradient, strength, x, *self._scratch
        self._descend = self._descend or _descend.specialise(*arguments)
        self._size, fall = self._descend(*arguments)
        return fall


@kernel
def _descend(
    factor: _Factor, size: int, gradient: Array, strength: Array, x: Array, sign: Array, before: Array
) -> tuple[int, float]:
    """Returns the number of free coefficients, and the fall."""
    order, step, ridge, fall = factor.order, factor.work, factor.ridge, 0.0
    for j in range(len(x)):
        sign[j], before[j] = 0.0, x[j]
    for k in range(size):
        j = order[k]
        sign[j] = -1.0 if x[j] < 0.0 else 1.0
        factor.whitened[k] = gradient[j] + ridge[j] * x[j] + strength[j] * sign[j]
    factor.contract(factor.whitened, size)
    for number in range(_MOST_ROUNDS):
        gained, blocked = 0.0, 0
        while blocked >= 0:
            factor.expand(size)
            share, blocked = 1.0, -1
            for k in range(size):
                j = order[k]
                if strength[j] > 0.0 and sign[j] * (x[j] + share * step[k]) < 0.0:
                    share, blocked = max(-x[j] / step[k], 0.0), k
            for k in range(size):
                x[order[k]] += share * step[k]
                gained += share * (1.0 - 0.5 * share) * factor.whitened[k] ** 2
                factor.whitened[k] *= 1.0 - share
            if blocked >= 0:
                x[order[blocked]] = sign[order[blocked]] = 0.0
                factor.remove(blocked, size)
                size -= 1
        for j in range(len(x)):
            change, before[j], row = x[j] - before[j], x[j], factor.hessian[j]
            for m in range(len(x) if change != 0.0 else 0):
                gradient[m] += change * row[m]
        fall += gained
        hardest, first = 0.0, -1
        for j in range(len(x)):
            pull = (abs(gradient[j]) - strength[j] * (1.0 + PULLED)) / math.sqrt(
                factor.hessian[j, j] + 1e-300
            )
            if sign[j] == 0.0 and pull > hardest:
                hardest, first = pull, j
        if first < 0 or (number and not gained > 0.0) or number == _MOST_ROUNDS - 1:
            break
        for turn in range(len(x)):
            j = (first + turn) % len(x)
            excess = abs(gradient[j]) - strength[j]
            if sign[j] == 0.0 and excess >= _CLOSE_BEHIND * hardest * math.sqrt(
                factor.hessian[j, j] + 1e-300
            ):
                side = -1.0 if gradient[j] > 0.0 else 1.0
                is_new = factor.append(j, -side * excess, size, _DEPENDENT)
                if is_new or not turn:
                    sign[j] = side
                    size += 1
                if not (is_new or turn):
                    break
    return size, fall
