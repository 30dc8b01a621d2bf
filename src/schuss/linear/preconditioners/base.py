"""What a solver needs of a preconditioner, and the model of cost by which one is chosen."""

import math
from typing import Any

import numpy as np

from schuss.linear.data import InMemory, Rows
from schuss.linear.preconditioners.sampling import Curvature
from schuss.linear.problem import Problem
from schuss.losses import Softmax

NEGLIGIBLE_TIME = 2e7
"""Work below this many nanoseconds is treated as free."""
_LARGEST_MATRIX = 2**26
"""Numbers (537 MB) that a preconditioner may hold in one matrix, unless X in main memory is larger still."""


def pass_time(problem: Problem) -> float:
    """Rough nanoseconds of one core for a pass, fitted to a current x86 processor like all times here.

    Times are modelled and never measured, so that fits are repeatable.
    """
    rows, outputs = problem.rows, problem.outputs
    per_value = 2.0 * outputs if rows.sparse else min(0.3 + 0.3 * outputs, 2.5 + 0.1 * outputs)
    return (
        1e5
        + per_value * rows.n_rows * values_read(rows)
        + outputs * (4.0 * rows.n_rows + 20.0 * rows.n_columns)
    )


def values_read(rows: Rows) -> float:
    """By a pass, from each row. Categories that share a code count as one."""
    coding = rows.targets.coding
    return rows.targets.values / rows.n_rows - (len(coding.categories) - len(coding.spans) if coding else 0)


def row_time(width: int, stored: float = math.inf) -> float:
    """To add one row to a Gram matrix: by BLAS, or by a kernel if the row has few ``stored`` values."""
    return min(width * (width / 30 + 3.0), 50 + 1.5 * stored**2)


def cholesky_time(size: float) -> float:
    return size**2 * (size / 80 + 10)


def largest_matrix(problem: Problem) -> int:
    return max(_LARGEST_MATRIX, problem.rows.targets.values * isinstance(problem.rows, InMemory))


class Preconditioner:
    """An approximation of the Hessian at the point of the last `update`."""

    rough = False
    """Whether it leaves most of the work to L-BFGS."""
    urgent = True
    """Whether it is likely to pay for itself, and so is not made to wait for progress to show that."""
    complete = True
    """Whether `solve` is exact for the Hessian of its `sample`, so that it gives feasible dual points."""
    sample: Any = None
    """The `Sample` of the last `update`: its rows and their curvatures."""
    block: Any = None
    """If it is not `complete`, one that is for some columns."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.shifts_freely = isinstance(problem.loss, Softmax) and not problem.has_l1
        """Whether adding one vector to every class leaves the loss unchanged, and is best not done."""

    @property
    def exact(self) -> bool:
        """Whether it was the Hessian itself, so that older secant pairs have nothing to add."""
        return self.complete and self.sample.share == 1

    def cost(self) -> float:
        """That of `update`, in passes."""
        raise NotImplementedError

    def update(self, curvature: Curvature) -> None:
        raise NotImplementedError

    def refine(self, thoroughly: bool = False) -> bool:
        """Spends more on the next update. False if that cannot help."""
        return False

    def successor(self) -> "Preconditioner | None":
        """A more exact one of the same kind."""
        return None

    def least_norm(self, x: np.ndarray) -> np.ndarray:
        """The model of least norm with the same scores; ``x`` itself if nothing is known of others."""
        return x

    def divide(self, gradient: np.ndarray) -> np.ndarray:
        """The inverse times a gradient that has a row for each score."""
        raise NotImplementedError

    def contract(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient in whitened coordinates, where the Hessian is about the identity."""
        raise NotImplementedError

    def expand(self, whitened: np.ndarray) -> np.ndarray:
        """The step that a whitened one stands for, with a row for each score."""
        raise NotImplementedError

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        solution = self.divide(self.without_shift(gradient.reshape(self.problem.shape)))
        return self.without_shift(solution).ravel()

    def consistent(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient less the rounding error that lies in the Hessian's null space."""
        return gradient

    def square(self, gradient: np.ndarray) -> float:
        """The squared length of a gradient once whitened."""
        return float(gradient @ self.solve(gradient))

    def without_shift(self, parameters: np.ndarray) -> np.ndarray:
        """The parameters less any part that all classes share to no effect."""
        return parameters - parameters.mean(axis=0) if self.shifts_freely else parameters
