"""How kernels read X: by rows, by columns, or compressed.

Each layout works on a tile of consecutive rows, small enough to stay in cache between being multiplied by
the coefficients and being added to the gradient. So a pass reads X from memory once. ``center`` is
subtracted before any product, which keeps the digits of a column such as a timestamp.
"""

from typing import Any

import numpy as np

from schuss.jit import Struct, inline, prefetch, unsigned

Array = np.ndarray


class RowMajor(Struct):
    """A dense matrix whose rows are contiguous. Four rows at a time share each load of the model."""

    values: Array

    def tile_rows(self) -> int:
        return max(4, min(256, 1024 // self.values.shape[1] // 4 * 4))

    def multiply(self, start: int, center: Array, coef: Array, offset: float, scores: Array) -> None:
        """Sets each score to ``offset + (row - center) @ coef``."""
        X, whole = self.values[start:], len(scores) // 4 * 4
        for i in range(0, whole, 4):
            first, second, third, fourth = X[i], X[i + 1], X[i + 2], X[i + 3]
            a = b = c = d = 0.0
            for j in range(len(coef)):
                a += (first[j] - center[j]) * coef[j]
                b += (second[j] - center[j]) * coef[j]
                c += (third[j] - center[j]) * coef[j]
                d += (fourth[j] - center[j]) * coef[j]
            scores[i], scores[i + 1], scores[i + 2], scores[i + 3] = a, b, c, d
        for i in range(whole, len(scores)):
            a = 0.0
            for j in range(len(coef)):
                a += (X[i, j] - center[j]) * coef[j]
            scores[i] = a
        for i in range(len(scores)):
            scores[i] += offset

    def accumulate(self, start: int, center: Array, slopes: Array, gradient: Array) -> None:
        """Adds ``slope * (row - center)`` to the gradient, for each row."""
        X, whole, width = self.values[start:], len(slopes) // 4 * 4, len(gradient)
        for i in range(0, whole, 4):
            ahead = (i + len(slopes)) * width
            for offset in range(ahead, ahead + 4 * width, 64 // X.itemsize):
                prefetch(X, offset)
            first, second, third, fourth = X[i], X[i + 1], X[i + 2], X[i + 3]
            a, b, c, d = slopes[i], slopes[i + 1], slopes[i + 2], slopes[i + 3]
            for j in range(width):
                mid = center[j]
                gradient[j] += (
                    a * (first[j] - mid)
                    + b * (second[j] - mid)
                    + c * (third[j] - mid)
                    + d * (fourth[j] - mid)
                )
        for i in range(whole, len(slopes)):
            for j in range(width):
                gradient[j] += slopes[i] * (X[i, j] - center[j])
