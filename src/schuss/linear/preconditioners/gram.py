"""The preconditioner for tall data: the Cholesky factor of the Hessian of a sample of the rows."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from schuss.linear.preconditioners.basis import Basis, CategoryBasis
from schuss.linear.preconditioners.cholesky import Cholesky
from schuss.linear.preconditioners.hessians import SampledHessian
from schuss.linear.preconditioners.sampling import Curvature, Sample
from schuss.linear.problem import Problem
from schuss.losses import Softmax

_WORST_CONDITION = 1e10
"""Beyond this, a Newton step from a Gram matrix has under six digits, and the columns get a `Basis`."""
_WIDEST_JOINT_BLOCK = 512
"""Parameters. Their factor takes a few milliseconds."""


def exact_block(problem: Problem, columns: np.ndarray) -> "Gram":
    """For some columns, with all of a softmax's classes together if that is cheap."""
    small = problem.outputs * (len(columns) + 1) <= _WIDEST_JOINT_BLOCK
    return Gram(problem, small and isinstance(problem.loss, Softmax), columns)


class Gram(SampledHessian):
    """If it is for some columns, the other coefficients take no step. Nor do those outside ``face``.

    On a face it is used once, for a dual point, and so gets no basis.
    """

    face: np.ndarray | None = None
    _roots: tuple[Cholesky, ...] = ()
    _basis_share = 0.0

    @cached_property
    def basis(self) -> Basis | None:
        """An update puts a measured one in its place, if the factor shows the need."""
        problem = self.problem
        is_singular = self.columns is None and problem.rows.targets.coding and not problem.ridge.any()
        return CategoryBasis(problem) if is_singular else None

    def update(self, curvature: Curvature) -> None:
        self._roots = tuple[Cholesky, ...]()  # which frees their memory
        is_first = not self._basis_share and self.face is None
        self._factor(self.hessians(curvature, self.basis))
        if is_first:
            self._basis_share = self._sampled
            if max(root.condition() for root in self._roots) > _WORST_CONDITION:
                self._find_basis()
                self.update(curvature)

    def borrow(self, hessians: np.ndarray, sample: Sample) -> None:
        """Takes its columns' part of Hessians that were made for all the columns, in place of an update."""
        at = np.arange(hessians.shape[1]).reshape(-1, self.problem.shape[1])[:, self._kept].ravel()
        self.sample = sample
        self._factor(hessians.take(at, 1).take(at, 2))

    def _factor(self, hessians: np.ndarray) -> None:
        if self.face is not None:
            for hessian, held in zip(hessians, ~self._on_face.reshape(len(hessians), -1), strict=True):
                hessian[held], hessian[:, held], hessian[held, held] = 0.0, 0.0, 1.0
        self._roots = tuple(Cholesky(each, self.problem.rows.n_jobs) for each in hessians)

    def _find_basis(self) -> None:
        self.basis = Basis(self.problem, self.columns, self._basis_share, self.mean_curvature)

    @property
    def _on_face(self) -> np.ndarray:
        assert self.face is not None
        return self.face[:, self._kept]

    def refine(self, thoroughly: bool = False) -> bool:
        """``thoroughly`` also doubts that directions which are null in the sample are so in all the rows."""
        if not (thoroughly and self.basis and self._basis_share < 1):
            return super().refine(thoroughly)
        self._basis_share = 1.0
        self._find_basis()
        return super().refine(thoroughly) or True

    def _change(self, vector: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        parameters = vector.reshape(self.problem.shape).copy()
        parameters[:, self._kept] = function(parameters[:, self._kept])
        return parameters.ravel()

    def least_norm(self, x: np.ndarray) -> np.ndarray:
        basis = self.basis
        return x if basis is None else self._change(x, lambda parameters: basis.shortest(parameters.T).T)

    def consistent(self, gradient: np.ndarray) -> np.ndarray:
        return gradient if self.basis is None else self._change(gradient, self.basis.consistent)

    def divide(self, gradient: np.ndarray) -> np.ndarray:
        return self.expand(self.contract(gradient))

    def contract(self, gradient: np.ndarray) -> np.ndarray:
        kept = gradient[:, self._kept] if self.face is None else gradient[:, self._kept] * self._on_face
        return self._each(
            Cholesky.contract, kept * self._units if self.basis is None else kept @ self.basis.vectors
        )

    def expand(self, whitened: np.ndarray) -> np.ndarray:
        step = self._each(Cholesky.expand, whitened).reshape(self.problem.outputs, -1)
        step = step * self._units if self.basis is None else step @ self.basis.vectors.T
        if self.columns is None:
            return step
        whole = np.zeros(self.problem.shape)
        whole[:, self._kept] = step
        return whole

    def _each(self, solve: Callable[[Cholesky, np.ndarray], np.ndarray], vector: np.ndarray) -> np.ndarray:
        if len(self._roots) == 1:
            return solve(self._roots[0], vector.ravel())
        return np.concatenate(list(map(solve, self._roots, vector.reshape(len(self._roots), -1))))

    def square(self, gradient: np.ndarray) -> float:
        whitened = self.contract(self.without_shift(gradient.reshape(self.problem.shape)))
        return float(whitened.dot(whitened))
