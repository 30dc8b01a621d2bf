"""The metric for any size: each column's own curvature, about its curvature-weighted mean."""

import numpy as np

from schuss.linear.batch.metric import Metric
from schuss.linear.objective import Objective, Point
from schuss.linear.storage.block import Curvature
from schuss.penalties import shrink

_LEAST_EIGENVALUE = 1e-9
"""Unless a penalty proves more, the flattest direction is taken to have this share of its diagonal."""


class Diagonal(Metric):
    """With ``hasty``, the first renewal makes no pass, and takes all rows to have the same curvature."""

    rough = True

    def __init__(self, objective: Objective, hasty: bool = False) -> None:
        super().__init__(objective)
        self._hasty = hasty

    def cost(self) -> float:
        return 4.0

    def renew(self, request: Curvature) -> None:
        objective, l2 = self.objective, self.objective.penalty.l2
        if self._hasty or objective.loss.quadratic:
            self._hasty = False
            weights, moments = (
                objective.rows.total("total_curvature", request),
                [objective.rows.survey] * objective.outputs,
            )
        else:
            moments = [objective.rows.total("diagonal", request, k) for k in range(objective.outputs)]
            weights = [each.weight for each in moments]
        self._level_curvature = np.array([[weight / objective.weight or 1.0] for weight in weights])
        mean, variance = (
            np.array([each.mean for each in moments]),
            np.array([each.variance for each in moments]),
        )
        plain = objective.scale[:-1] ** 2
        if objective.fit_intercept:
            self._mean = mean if objective.center is None else mean - objective.center
        else:
            self._mean, variance = 0.0 * mean, variance + mean**2
        if not (l2 or objective.penalty.l1):
            variance = plain  # steps then keep to the models of least standardised norm
        self._curvature = self._level_curvature * (variance + 1e-6 * plain)
        live, stiffness = plain > 0, self._curvature + l2
        if l2 and not objective.penalty.l1 and objective.rows.n_rows < np.count_nonzero(live):
            stiffness = np.array([self._evened(each) for each in stiffness])
        self._inverse = live / (stiffness + 1e-300)
        self.proves = _LEAST_EIGENVALUE * float(self._curvature.max()) < l2
        self._loosest = live / (l2 + _LEAST_EIGENVALUE * self._curvature + 1e-300)

    def _evened(self, stiffness: np.ndarray) -> np.ndarray:
        """One stiffness for all columns but the huge ones, unless the penalty outweighs the rows.

        With more columns than rows, most directions are curved by the penalty alone. Steps that treat the
        columns alike stay in the rows' span, and never enter those.
        """
        l2, n_rows = self.objective.penalty.l2, self.objective.rows.n_rows
        ordinary = len(stiffness) - n_rows // 100 - 1
        of_a_row = float(np.partition(stiffness, ordinary)[:ordinary].sum() - ordinary * l2) / n_rows
        return (
            np.where(stiffness > 1e3 * of_a_row, stiffness, of_a_row + l2) if of_a_row > 3 * l2 else stiffness
        )

    def _apart(self, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients' gradient when the intercept follows them, and the intercept's own."""
        coef = self._mean * -gradient[:, -1:]
        coef += gradient[:, :-1]
        return coef, gradient[:, -1:]

    def divide(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        """With ``free``, only those parameters move."""
        solution = np.empty(gradient.shape)
        coef, level = self._apart(gradient)
        self._divide_coefficients(coef if free is None else coef * free[:, :-1], solution[:, :-1])
        solution[:, -1] = (level / self._level_curvature)[:, 0] - np.vecdot(solution[:, :-1], self._mean)
        return solution

    def _divide_coefficients(self, gradient: np.ndarray, solution: np.ndarray) -> None:
        np.multiply(gradient, self._inverse, out=solution)

    @property
    def units(self) -> np.ndarray:
        """The step in each parameter that is one unit once whitened."""
        return np.sqrt(np.hstack([self._inverse, self.objective.fit_intercept / self._level_curvature]))

    def contract(self, gradient: np.ndarray) -> np.ndarray:
        return (np.hstack(self._apart(gradient)) * self.units).ravel()

    def expand(self, whitened: np.ndarray) -> np.ndarray:
        step = whitened.reshape(self.objective.shape) * self.units
        step[:, -1] -= np.vecdot(step[:, :-1], self._mean)
        return step

    def gap(self, point: Point, decrement: float) -> float:
        """The most that the value could fall if the penalty were the only curvature there is."""
        l1 = self.objective.penalty.l1
        gradient, level = self._apart(point.gradient.reshape(self.objective.shape))
        inverse = self._loosest
        of_intercept = float(np.sum(level**2 / self._level_curvature))
        if not l1:
            return of_intercept + 0.5 * float(np.einsum("kj,kj,kj", gradient, gradient, inverse))
        coef = point.scorer.parameters[:, :-1]
        step = shrink(coef - gradient * inverse, l1 * inverse) - coef
        by_curvature = -np.sum(
            gradient * step + 0.5 * step**2 / (inverse + 1e-300) + l1 * (abs(coef + step) - abs(coef))
        )
        # The best model's L1 norm is at most value / l1, which bounds what a straight line can promise.
        excess = max(float(abs(gradient).max()) - l1, 0.0)
        by_norm = np.sum(gradient * coef + l1 * abs(coef)) + excess * point.value / l1
        return of_intercept + max(float(min(by_curvature, by_norm)), 0.0)
