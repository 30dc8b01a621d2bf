"""What the default solver needs of a preconditioner."""

import numpy as np

from schuss.linear.objective import Objective, Point
from schuss.linear.storage.block import Curvature
from schuss.losses import Softmax

CHEAP = 2e7
"""Nanoseconds that nobody misses."""


def pass_cost(objective: Objective) -> float:
    """Rough nanoseconds of one core for a pass. Costs are never measured, so that fits are repeatable."""
    rows = objective.rows
    per_value = 2.0 * objective.outputs if rows.sparse else 0.3 + 0.3 * objective.outputs
    return (
        1e5 + per_value * rows.census.values + objective.outputs * (4.0 * rows.n_rows + 20.0 * rows.n_columns)
    )


class Metric:
    """An approximation of the Hessian at some point."""

    rough = False
    """Whether it leaves most of the work to the secant memory, and has a `gap` that does not rely on it."""
    complete = True
    """Whether it has all of the Hessian's parts. If not, a renewal does not mend what it gets wrong."""
    proves = False
    """Whether its `gap` rests on the penalty, and so holds however the loss's curvature has changed."""
    exact = False
    """Whether it was the Hessian itself, so that older secant pairs have nothing to add."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.shifts_freely = isinstance(objective.loss, Softmax) and not objective.penalty.l1
        """Whether adding one vector to every class leaves the loss unchanged, and is best not done."""

    def cost(self) -> float:
        """That of `renew`, in passes."""
        raise NotImplementedError

    def renew(self, request: Curvature) -> None:
        raise NotImplementedError

    def sharpen(self) -> None:
        """Spends more on the next renewal, if that can help."""

    def admit(self, x: np.ndarray) -> np.ndarray:
        """The model of least norm with the same scores; ``x`` itself if it is that already."""
        return x

    def misses(self, point: Point) -> bool:
        """Whether it has proved blind to some direction. If so, the next renewal mends that."""
        return False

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
        solution = self.divide(self.level(gradient.reshape(self.objective.shape)))
        return self.level(solution).ravel()

    def square(self, gradient: np.ndarray) -> float:
        """The squared length of a gradient once whitened."""
        return float(gradient @ self.solve(gradient))

    def level(self, parameters: np.ndarray) -> np.ndarray:
        """The parameters less any part that all classes share to no effect."""
        return parameters - parameters.mean(axis=0) if self.shifts_freely else parameters

    def gap(self, point: Point, decrement: float) -> float:
        """A cautious estimate of the value's height above the minimum, from the fall that a step promises."""
        raise NotImplementedError
