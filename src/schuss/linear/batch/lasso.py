"""The step under an L1 penalty when the Hessian is at hand: the minimum of a quadratic plus the L1 term.

Coordinate descent finds which coefficients are zero; it crawls on correlated columns, so a direct solve on
the others follows it.
"""

import numpy as np

from schuss.jit import kernel
from schuss.linear.batch.cholesky import Cholesky
from schuss.linear.batch.sampled import Sampled
from schuss.linear.objective import Point
from schuss.linear.storage.block import Curvature
from schuss.penalties import shrink

Array = np.ndarray


class Proximal(Sampled):
    """A metric that keeps the Hessians themselves, and learns from steps by updating them (BFGS)."""

    def renew(self, request: Curvature) -> None:
        self._hessians = self.hessians(request)
        diagonals = np.einsum("kii->ki", self._hessians)
        diagonals *= 1 + 1e-13

    def _standardised(self, vector: Array, units: Array) -> Array:
        return (vector.reshape(self.objective.shape) * units).reshape(len(self._hessians), -1)

    def learn(self, step: Array, change: Array) -> None:
        if len(self._hessians) > 1 or self.exact:
            return
        hessian = self._hessians[0]
        step = self._standardised(step, self.objective.scale)[0]
        change = self._standardised(change, self.objective.inverse_scale)[0]
        expected = hessian @ step
        if step @ change > 1e-3 * (step @ expected) > 0:
            pair = np.array([change, expected])
            hessian += pair.T @ (pair / [[step @ change], [-(step @ expected)]])

    def target(self, point: Point) -> tuple[Array, float]:
        """The minimum of the model about a point, and how far below the point's value it promises to be."""
        objective = self.objective
        ends = self._standardised(point.x, objective.scale)
        gradients = self._standardised(point.gradient, objective.inverse_scale)
        strengths = self._standardised(objective.penalty.l1 * objective.penalised, objective.inverse_scale)
        fall = 0.0
        for hessian, end, gradient, strength in zip(self._hessians, ends, gradients, strengths, strict=True):
            fall += _minimise(hessian, gradient.copy(), strength, end)
        return (ends.reshape(objective.shape) * objective.inverse_scale).ravel(), max(fall, 0.0)


def _minimise(hessian: Array, gradient: Array, strength: Array, x: Array) -> float:
    """Moves ``x`` to the minimum, keeping ``gradient`` that of the quadratic there, and returns the fall."""
    fall = 0.0
    for _ in range(50):
        gained, last = _coordinate_descent(hessian, gradient, strength, x, 30)
        fall += gained
        if last == 0.0:
            break
        gained, arrived = _solve_face(hessian, gradient, strength, x)
        fall += gained
        gained, _ = _coordinate_descent(hessian, gradient, strength, x, 1)
        fall += gained
        if arrived and (gained <= 1e-9 * fall or not (abs(gradient) > strength)[x == 0].any()):
            break
    return fall


def _solve_face(hessian: Array, gradient: Array, strength: Array, x: Array) -> tuple[float, bool]:
    """Descends with signs held, fixing each coefficient that reaches zero. Says if it reached the bottom."""
    free = np.flatnonzero((x != 0) | (strength == 0))
    if not len(free):
        return 0.0, True
    rows, start = hessian.take(free, axis=0), x[free]
    root, position, penalised = Cholesky(rows.take(free, axis=1)), start.copy(), strength[free] > 0
    slope = gradient[free] + strength[free] * np.sign(start)
    remaining, arrived = root.contract(slope), False
    held, normals = np.zeros(len(free), bool), np.empty((len(free),) * 2)
    for count in range(len(free)):
        step = np.where(held, 0.0, -root.expand(remaining))
        shares = np.divide(
            -position, step, out=np.full(len(free), np.inf), where=(step * position < 0) & penalised
        )
        first = shares.argmin()
        if arrived := bool(shares[first] >= 1):
            position += step
            break
        position += shares[first] * step
        position[first], held[first] = 0.0, True
        # Holding a coefficient at zero removes one direction from the whitened space.
        normal = root.contract(np.eye(1, len(free), first)[0])
        for _ in range(2):
            normal -= (normals[:count] @ normal) @ normals[:count]
        normal = normals[count] = normal / np.linalg.norm(normal)
        remaining = (1 - shares[first]) * (remaining - (remaining @ normal) * normal)
    change = (position - start) @ rows
    fall = -float((slope + 0.5 * change[free]) @ (position - start))
    if not fall > 0:
        return 0.0, True
    x[free] = position
    gradient += change
    return fall, arrived


@kernel
def _coordinate_descent(
    hessian: Array, gradient: Array, strength: Array, x: Array, rounds: int
) -> tuple[float, float]:
    """Returns the whole fall, and that of the last round."""
    fall = last = 0.0
    for _ in range(rounds):
        last = 0.0
        for j in range(len(x)):
            row = hessian[j]
            new = shrink(x[j] - gradient[j] / row[j], strength[j] / row[j])
            step = new - x[j]
            if step != 0.0:
                growth = step if min(new, x[j]) > 0 else -step if max(new, x[j]) < 0 else abs(new) - abs(x[j])
                last -= step * (gradient[j] + 0.5 * row[j] * step) + strength[j] * growth
                x[j] = new
                for k in range(len(x)):
                    gradient[k] += step * row[k]
        fall += last
        if last <= 1e-6 * fall:
            break
    return fall, last
