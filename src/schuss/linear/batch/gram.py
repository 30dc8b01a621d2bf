"""The metric for tall data: the curvature-weighted covariance of a sample of the rows."""

import math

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
    """Has ``whiteners`` with ``W @ W.T`` the inverse Hessian: one for each score, or one for all."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._pass, self._coupled = pass_cost(objective), isinstance(objective.loss, Softmax)
        self._basis: Basis | None = None
        self._first, self._evenly = True, objective.loss.quadratic
        self._plan(joint=self._coupled)
        if self._joint and ((self.cost() > 15 and self.cost() * self._pass > 2e8) or self._width > WIDEST):
            self._plan(joint=False)

    def _plan(self, joint: bool) -> None:
        objective, rows = self.objective, self.objective.rows
        self._joint, self._count = joint, 1 if joint else objective.outputs
        self._width = width = objective.shape[1] * (objective.outputs if joint else 1)
        self._row_cost = width * (width / 30 + 3.0)
        if rows.sparse and not joint:
            self._row_cost = min(self._row_cost, 50 + 1.5 * (rows.census.values / rows.n_rows) ** 2)
        # A sample of m rows leaves about width / m of the gap after each step. Weigh that against its cost.
        per_row = (1 if objective.loss.quadratic else 3) * self._count * self._row_cost / self._pass
        self._sample, least = float(rows.n_rows), rows.n_rows * per_row + 1
        for ratio in (8, 12, 20, 40, 80, 160, 320):
            size = max(ratio * width, 2000.0)
            if size > rows.n_rows:
                break
            if (cost := size * per_row + 16 / math.log(ratio / 2)) < least:
                self._sample, least = size, cost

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
        if self._first:
            self._prepare()
        objective, share = self.objective, self._share
        vectors = None if self._basis is None else self._basis.vectors
        precision = None if self._evenly else self._precision
        hessians = objective.rows.total("gram", request, precision, share, vectors, self._joint)
        self.exact = share == 1 and self._joint == self._coupled
        hessians *= self._factors if vectors is None else 1 / objective.weight
        diagonals = hessians.reshape(len(hessians), -1)[:, :: hessians.shape[1] + 1]
        if self._evenly and share < 1:
            # Under squared error the survey knows the true diagonal, which shows if rare rows were missed.
            self._evenly, known = False, self._true_diagonal()
            if (abs(diagonals - known) > 0.25 * known).any():
                return self.hessians(request)
        self._curvature = float(diagonals.sum()) / diagonals.size or 1.0
        if np.count_nonzero(diagonals) < diagonals.size:
            diagonals[diagonals == 0] = 1e-15 * self._curvature
        diagonals += 1e-32 * self._curvature + (self._ridge if vectors is None else 0.0)
        copies = objective.outputs if self._joint else 1
        if vectors is not None and objective.penalty.l2:
            hessians += np.kron(np.eye(copies), objective.penalty.l2 * vectors[:-1].T @ vectors[:-1])
        if self._joint and self.shifts_freely:
            # No step goes where all classes move together, so any curvature there serves.
            blocks = hessians[0].reshape(copies, -1, copies, hessians.shape[1] // copies)
            blocks += np.einsum("kikj->ij", blocks)[None, :, None, :] / copies**2
        return hessians

    def _true_diagonal(self) -> np.ndarray:
        objective, survey = self.objective, self.objective.rows.survey
        offset = survey.mean if objective.center is None else survey.mean - objective.center
        return np.append(survey.variance + offset**2, 1.0) * self._units**2

    def _prepare(self) -> None:
        objective, inverse_scale = self.objective, self.objective.inverse_scale
        self._first, self._precision = False, inverse_scale[:-1] ** 2
        self._units = units = np.tile(inverse_scale, objective.outputs) if self._joint else inverse_scale
        self._factors = units / objective.weight * units[:, None]
        self._ridge = (
            objective.penalty.l2 and objective.penalty.l2 * objective.penalised[: len(units)] * units**2
        )

    def renew(self, request: Curvature) -> None:
        first = self._first
        whiteners = self.hessians(request)
        condition = 0.0
        for k, hessian in enumerate(whiteners):
            whiteners[k], each = whiten(hessian)
            condition = max(condition, each)
        if first and condition > 1e10:
            self._basis = Basis(self.objective, self._share, self._curvature)
            self.renew(request)
        elif self._basis is None:
            whiteners *= self._units[:, None]
            self.whiteners = whiteners
        else:
            vectors, width = self._basis.vectors, whiteners.shape[1]
            self.whiteners = (vectors @ whiteners.reshape(-1, vectors.shape[1], width)).reshape(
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
        # An exponential tail holds twice the decrement.
        # A sample, or leaving out how classes interact, may hide more.
        return decrement * (2.0 if self.exact else 4.0 if self._joint == self._coupled else 50.0)


def whiten(hessian: np.ndarray) -> tuple[np.ndarray, float]:
    """``W`` with ``W @ W.T`` the inverse of the matrix, and about its condition number once equilibrated."""
    units = hessian.diagonal() ** -0.5
    column = units[:, None]
    equilibrated = hessian * units * column
    factor, failed = dpotrf(equilibrated.T)
    ridge = 1e-15
    while failed and ridge < 1e3:
        ridge *= 100
        factor, failed = dpotrf(equilibrated.T + ridge * np.eye(len(units)))
    inverse = dtrtri(factor, overwrite_c=True)[0]
    return inverse * column, float(np.vdot(inverse.T, inverse.T))
