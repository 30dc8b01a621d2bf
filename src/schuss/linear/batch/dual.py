"""The metric for wide data with few rows: the exact Hessian, inverted through the rows' inner products.

With ``A`` the rows weighted by the root of their curvature and ``D`` the penalty, Woodbury's identity gives
``(D + A.T A)^-1 = D^-1 - D^-1 A.T (I + A D^-1 A.T)^-1 A D^-1``, whose inner matrix has a side for each row.
"""

import functools

import numpy as np
import scipy.linalg

from schuss.linear.batch.diagonal import Diagonal
from schuss.linear.batch.metric import pass_cost
from schuss.linear.objective import Objective, Point
from schuss.linear.storage import InMemory, Scorer
from schuss.linear.storage.block import Curvature
from schuss.losses import SquaredError

TALLEST = 4096
"""The most rows that get this metric."""
_TILE_VALUES = 2**19


class Dual(Diagonal):
    rows: InMemory

    def __init__(self, objective: Objective, rows: InMemory) -> None:
        super().__init__(objective)
        self.rows = rows
        self._products: np.ndarray | None = None

    def cost(self) -> float:
        n_rows, values = self.rows.n_rows, self.rows.census.values
        products = n_rows * values / (2 if self.rows.sparse else 30) if self._products is None else 0
        return 3 + (products + self.objective.outputs * n_rows**2 * (n_rows / 50 + 5)) / pass_cost(
            self.objective
        )

    def renew(self, request: Curvature) -> None:
        super().renew(request)
        objective = self.objective
        curvatures = np.hstack([block.curvatures(request) for block in self.rows.blocks]) / objective.weight
        if self._products is None:
            # The floor bounds the inner matrix, and so the cancellation in the identity.
            floor = (
                (1e-12 if objective.penalty.l2 else 1e-9) * objective.shape[1] * self._level_curvature.mean()
            )
            ridge = floor * objective.scale**2 + objective.penalty.l2
            ridge[-1] = max(floor, 1e-6 * self._level_curvature.mean())
            self._ridge_inverse = np.divide(1.0, ridge, out=np.zeros_like(ridge), where=objective.scale > 0)
            self._products = self._inner_products()
        self._roots = np.sqrt(curvatures)
        self._factors = [
            scipy.linalg.cho_factor(np.eye(len(root)) + self._products * root * root[:, None])
            for root in self._roots
        ]

    def _inner_products(self) -> np.ndarray:
        X, center, roots = self.rows.X, self.objective.center, np.sqrt(self._ridge_inverse[:-1])
        if self.rows.sparse and center is None:
            scaled = X.multiply(roots).tocsr()
            return (scaled @ scaled.T).toarray() + self._ridge_inverse[-1]

        def part(start: int) -> np.ndarray:
            columns = slice(start, start + step)
            tile = X[:, columns].toarray() if self.rows.sparse else X[:, columns]
            tile = (tile if center is None else tile - center[columns]) * roots[columns]
            return tile @ tile.T

        step = max(512, _TILE_VALUES // X.shape[0])
        parts = self.rows.map(part, range(0, X.shape[1], step))
        return functools.reduce(np.ndarray.__iadd__, parts) + self._ridge_inverse[-1]

    def divide(self, gradient: np.ndarray, free: np.ndarray | None = None) -> np.ndarray:
        center, solution = self.objective.center, gradient * self._ridge_inverse
        scores = np.hstack(
            list(self.rows.map(lambda block: block.scores(Scorer(center, solution)), self.rows.blocks))
        )
        for k, (root, factor) in enumerate(zip(self._roots, self._factors, strict=True)):
            shares = root * scipy.linalg.cho_solve(factor, root * scores[k], check_finite=False)
            # At zero, the gradient of squared error is minus the rows weighted by their targets.
            weighted = InMemory(self.rows.X, shares, None, self.rows.n_jobs)
            sums = weighted.total("sweep", SquaredError(), Scorer(center, np.zeros((1, gradient.shape[1]))))
            solution[k] += sums[: gradient.shape[1]] * self._ridge_inverse
        return solution
