"""The metric for tall data: the curvature-weighted covariance of a sample of the rows."""

from collections.abc import Callable

import numpy as np

from schuss.linear.batch.basis import Basis
from schuss.linear.batch.cholesky import Cholesky
from schuss.linear.batch.sampled import Sampled
from schuss.linear.objective import Point
from schuss.linear.storage.block import Curvature

WIDEST = 4096
"""The most columns that get a Gram matrix."""


class Gram(Sampled):
    _basis: Basis | None = None
    _roots: tuple[Cholesky, ...] = ()

    def renew(self, request: Curvature) -> None:
        first, self._roots = not self._roots, ()  # which frees their memory
        hessians = self.hessians(request, None if self._basis is None else self._basis.vectors)
        self._roots = tuple(map(Cholesky, hessians))
        if first and max(root.condition() for root in self._roots) > 1e10:
            self._basis = Basis(self.objective, self._rows_share(), self.curvature)
            self.renew(request)

    def _rows_share(self) -> float:
        return min(self.share * self._grams / self.objective.outputs, 1.0)

    def admit(self, x: np.ndarray) -> np.ndarray:
        if self._basis is None or not (x * self.objective.penalised).any():
            return x
        return self._basis.shortest(x.reshape(self.objective.shape).T).T.ravel()

    def misses(self, point: Point) -> bool:
        if self._basis is None or not self._basis.misses(point):
            return False
        self._basis = Basis(self.objective, 1.0, self.curvature)
        self.sharpen()
        return True

    def divide(self, gradient: np.ndarray) -> np.ndarray:
        return self.expand(self.contract(gradient))

    def contract(self, gradient: np.ndarray) -> np.ndarray:
        units = self.objective.inverse_scale
        return self._each(
            Cholesky.contract, gradient * units if self._basis is None else gradient @ self._basis.vectors
        )

    def expand(self, whitened: np.ndarray) -> np.ndarray:
        step = self._each(Cholesky.expand, whitened).reshape(self.objective.outputs, -1)
        return step * self.objective.inverse_scale if self._basis is None else step @ self._basis.vectors.T

    def _each(self, solve: Callable[[Cholesky, np.ndarray], np.ndarray], vector: np.ndarray) -> np.ndarray:
        if len(self._roots) == 1:
            return solve(self._roots[0], vector.ravel())
        return np.concatenate(list(map(solve, self._roots, vector.reshape(len(self._roots), -1))))

    def square(self, gradient: np.ndarray) -> float:
        whitened = self.contract(self.level(gradient.reshape(self.objective.shape)))
        return float(whitened.dot(whitened))
