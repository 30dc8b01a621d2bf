"""The metric for tall data: the curvature-weighted covariance of a sample of the rows."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from schuss.linear.batch.basis import Basis
from schuss.linear.batch.metric import Metric, pass_cost
from schuss.linear.objective import Objective, Point
from schuss.linear.storage.block import Curvature
from schuss.losses import Softmax

WIDEST = 4096
"""The most columns that get a Gram matrix."""


class Gram(Metric):
    """Holds matrices ``whiteners`` with ``W @ W.T`` the inverse Hessian: one for each score, or one for all."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._pass, self._coupled = pass_cost(objective), isinstance(objective.loss, Softmax)
        self._basis: Basis | None = None
        self._first = True
        self._plan(joint=self._coupled)
        if self._joint and (self.cost() > 15 and self.cost() * self._pass > 2e8 or self._width > WIDEST):
            self._plan(joint=False)

    def _plan(self, joint: bool) -> None:
        objective, rows = self.objective, self.objective.rows
        self._joint, self._count = joint, 1 if joint else objective.outputs
        self._width = width = objective.shape[1] * (objective.outputs if joint else 1)
        self._row_cost = width * (width / 30 + 3.0)
        if rows.sparse and not joint:
            self._row_cost = min(self._row_cost, 50 + 1.5 * (rows.census.values / rows.n_rows) ** 2)
        affordable = self._pass / self._row_cost / self._count
        everything = rows.n_rows < (4 if objective.loss.quadratic else 1.5) * affordable
        self._sample = (
            rows.n_rows
            if everything
            else max(8.0 * width, affordable / 2, min(30.0 * width, 2 * affordable), 2000.0)
        )

    @property
    def _share(self) -> float:
        share = self._sample / self.objective.rows.n_rows
        return share if share < 0.6 else 1.0

    def cost(self) -> float:
        n_rows = self.objective.rows.n_rows
        each = n_rows * self._share * self._row_cost + self._width**2 * (self._width / 25 + 10)
        return (self._count * each + 8 * n_rows * self.objective.outputs) / self._pass

    def sharpen(self) -> None:
        self._sample = min(3 * self._sample, self.objective.rows.n_rows)

    def hessians(self, request: Curvature) -> np.ndarray:
        """The Hessians, penalty included, in the basis if there is one and else in standardised units."""
        objective, inverse_scale = self.objective, self.objective.inverse_scale
        vectors = self._basis and self._basis.vectors
        hessians = objective.rows.total(
            "gram", request, inverse_scale[:-1] ** 2, self._share, vectors, self._joint
        )
        self.exact = self._share == 1 and self._joint == self._coupled
        copies = objective.outputs if self._joint else 1
        if vectors is None:
            self._units = np.tile(inverse_scale, copies) if copies > 1 else inverse_scale
            hessians *= self._units / objective.weight
            hessians *= self._units[:, None]
        else:
            hessians /= objective.weight
        diagonals = np.einsum("kii->ki", hessians)
        self._curvature = float(diagonals.mean()) or 1.0
        diagonals += np.where(diagonals > 0, 1e-32, 1e-15) * self._curvature
        if vectors is None:
            diagonals += objective.penalty.l2 * objective.penalised[: self._width] * self._units**2
        elif objective.penalty.l2:
            hessians += np.kron(np.eye(copies), objective.penalty.l2 * vectors[:-1].T @ vectors[:-1])
        if self._joint and self.shifts_freely:
            # No step goes where all classes move together, so any curvature there serves.
            blocks = hessians[0].reshape(copies, -1, copies, hessians.shape[1] // copies)
            blocks += np.einsum("kikj->ij", blocks)[None, :, None, :] / copies**2
        return hessians

    def renew(self, request: Curvature) -> None:
        whiteners, conditions = zip(*map(whiten, self.hessians(request)), strict=True)
        first, self._first = self._first, False
        if first and max(conditions) > 1e10:
            self._basis = Basis(self.objective, self._share, self._curvature)
            self.renew(request)
        elif self._basis is None:
            self.whiteners = np.array(whiteners) * self._units[:, None]
        else:
            vectors, width = self._basis.vectors, len(whiteners[0])
            self.whiteners = (vectors @ np.reshape(whiteners, (-1, vectors.shape[1], width))).reshape(
                self._count, -1, width
            )

    def admit(self, x: np.ndarray) -> np.ndarray:
        if self._basis is None or not (x * self.objective.penalised).any():
            return x
        return self._basis.shortest(x.reshape(self.objective.shape).T).T.ravel()

    def misses(self, point: Point) -> bool:
        if self._basis is None or not self._basis.misses(point):
            return False
        self._basis, self._sample = Basis(self.objective, 1.0, self._curvature), 4 * self._sample
        return True

    def divide(self, gradient: np.ndarray) -> np.ndarray:
        return self.expand(self.contract(gradient))

    def contract(self, gradient: np.ndarray) -> np.ndarray:
        return (gradient.reshape(self._count, 1, -1) @ self.whiteners).ravel()

    def expand(self, whitened: np.ndarray) -> np.ndarray:
        return (self.whiteners @ whitened.reshape(self._count, -1, 1)).reshape(self.objective.shape)

    def gap(self, point: Point, decrement: float) -> float:
        # An exponential tail holds twice the decrement. A sample, or leaving out how classes interact, may hide more.
        return decrement * (2.0 if self.exact else 4.0 if self._joint == self._coupled else 50.0)


def whiten(hessian: np.ndarray) -> tuple[np.ndarray, float]:
    """``W`` with ``W @ W.T`` the inverse of the matrix, and about its condition number once equilibrated."""
    units = hessian.diagonal() ** -0.5
    equilibrated = hessian * units * units[:, None]
    factor, failed = dpotrf(equilibrated.T)
    ridge = 1e-15
    while failed and ridge < 1e3:
        ridge *= 100
        factor, failed = dpotrf(equilibrated.T + ridge * np.eye(len(units)))
    inverse = dtrtri(factor, overwrite_c=True)[0]
    return inverse * units[:, None], float(np.vdot(inverse.T, inverse.T))
