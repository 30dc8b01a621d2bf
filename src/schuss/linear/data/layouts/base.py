"""What every layout offers, and how kernels read a vector that may be absent."""

from typing import Any

import numpy as np

from schuss.jit import Struct, inline

Array = np.ndarray


class Layout(Struct):
    """Subclasses say how to `multiply` and `accumulate` for one score."""

    def multiply(self, start: int, center: Any, coef: Array, offset: float, scores: Array) -> None:
        """Sets each score to ``offset + (row - center) @ coef``."""
        raise NotImplementedError

    def accumulate(self, start: int, center: Any, slopes: Array, gradient: Array) -> None:
        """Adds ``slope * (row - center)`` to the gradient, for each row."""
        raise NotImplementedError

    def multiply_all(self, start: int, count: int, center: Any, parameters: Array, scores: Array) -> None:
        for k in range(len(parameters)):
            self.multiply(start, center, parameters[k, :-1], parameters[k, -1], scores[k, :count])

    def accumulate_all(self, start: int, count: int, center: Any, slopes: Array, gradient: Array) -> None:
        for k in range(len(gradient)):
            self.accumulate(start, center, slopes[k, :count], gradient[k, :-1])


@inline
def weight_at(weight: Any, i: int) -> float:
    if weight is None:
        return 1.0
    return weight[i]


@inline
def zero_or(vector: Any, i: int) -> float:
    if vector is None:
        return 0.0
    return vector[i]


@inline
def moments_of(column: Array, shift: float, weight: Any) -> tuple[float, float]:
    """The weighted sums of the values less ``shift``, and of their squares."""
    total = square = 0.0
    for i in range(len(column)):
        total += weight_at(weight, i) * (column[i] - shift)
        square += weight_at(weight, i) * (column[i] - shift) ** 2
    return total, square
