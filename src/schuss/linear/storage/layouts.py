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

    def add_moments(self, shift: Array, weight: Any, sums: Array, squares: Array) -> None:
        """Adds each row less ``shift``, weighted, to ``sums``, and its square to ``squares``."""
        X, whole = self.values, len(self.values) // 4 * 4
        for i in range(0, whole, 4):
            first, second, third, fourth = X[i], X[i + 1], X[i + 2], X[i + 3]
            p, q, r, s = (
                weight_at(weight, i),
                weight_at(weight, i + 1),
                weight_at(weight, i + 2),
                weight_at(weight, i + 3),
            )
            for j in range(len(sums)):
                a, b, c, d = (
                    first[j] - shift[j],
                    second[j] - shift[j],
                    third[j] - shift[j],
                    fourth[j] - shift[j],
                )
                sums[j] += p * a + q * b + r * c + s * d
                squares[j] += p * a * a + q * b * b + r * c * c + s * d * d
        for i in range(whole, len(X)):
            for j in range(len(sums)):
                a = X[i, j] - shift[j]
                sums[j] += weight_at(weight, i) * a
                squares[j] += weight_at(weight, i) * a * a

    def measure(self, center: Array, precision: Array, distances: Array) -> None:
        """Sets each distance to ``(row - center)**2 @ precision``."""
        for i in range(len(distances)):
            row, total = self.values[i], 0.0
            for j in range(len(precision)):
                total += (row[j] - center[j]) ** 2 * precision[j]
            distances[i] = total


class ColumnMajor(Struct):
    """Rows ``first`` to ``last`` of a matrix whose columns are contiguous, as a data frame's are."""

    columns: Array
    first: int
    last: int

    def tile_rows(self) -> int:
        return max(64, min(1024, 2**15 // len(self.columns) // 64 * 64))

    def multiply(self, start: int, center: Array, coef: Array, offset: float, scores: Array) -> None:
        for i in range(len(scores)):
            scores[i] = offset
        for j in range(len(coef)):
            column, mid, factor = self.columns[j, self.first + start :], center[j], coef[j]
            for i in range(len(scores)):
                scores[i] += (column[i] - mid) * factor

    def accumulate(self, start: int, center: Array, slopes: Array, gradient: Array) -> None:
        for j in range(len(gradient)):
            column, mid, total = self.columns[j, self.first + start :], center[j], 0.0
            for ahead in range(len(slopes), 2 * len(slopes), 64 // column.itemsize):
                prefetch(column, ahead)
            for i in range(len(slopes)):
                total += (column[i] - mid) * slopes[i]
            gradient[j] += total

    def add_moments(self, shift: Array, weight: Any, sums: Array, squares: Array) -> None:
        for j in range(len(sums)):
            column, mid, total, square = self.columns[j, self.first : self.last], shift[j], 0.0, 0.0
            for i in range(len(column)):
                total += weight_at(weight, i) * (column[i] - mid)
                square += weight_at(weight, i) * (column[i] - mid) ** 2
            sums[j] += total
            squares[j] += square

    def measure(self, center: Array, precision: Array, distances: Array) -> None:
        for j in range(len(precision)):
            column, mid, factor = self.columns[j, self.first : self.last], center[j], precision[j]
            for i in range(len(column)):
                distances[i] += (column[i] - mid) ** 2 * factor


class Compressed(Struct):
    """CSR rows. Only stored values are centred, so ``center`` is None or zero in any column with a gap."""

    starts: Array
    indices: Array
    values: Array

    def tile_rows(self) -> int:
        return 64

    def span(self, i: int) -> Any:
        return range(unsigned(self.starts[i]), unsigned(self.starts[i + 1]))

    def entry(self, at: int, center: Any) -> tuple[int, float]:
        j = unsigned(self.indices[at])
        return j, less_center(self.values[at], center, j)

    def multiply(self, start: int, center: Any, coef: Array, offset: float, scores: Array) -> None:
        for i in range(len(scores)):
            total = 0.0
            for at in self.span(start + i):
                j, value = self.entry(at, center)
                total += value * coef[j]
            scores[i] = total + offset

    def accumulate(self, start: int, center: Any, slopes: Array, gradient: Array) -> None:
        for i in range(len(slopes)):
            slope = slopes[i]
            for at in self.span(start + i):
                j, value = self.entry(at, center)
                gradient[j] += slope * value

    def add_moments(self, shift: Any, weight: Any, sums: Array, squares: Array) -> None:
        for i in range(len(self.starts) - 1):
            share = weight_at(weight, i)
            for at in self.span(i):
                j, value = self.entry(at, shift)
                sums[j] += share * value
                squares[j] += share * value * value

    def measure(self, center: Any, precision: Array, distances: Array) -> None:
        for i in range(len(distances)):
            for at in self.span(i):
                j, value = self.entry(at, center)
                distances[i] += value * value * precision[j]


@inline
def weight_at(weight: Any, i: int) -> float:
    if weight is None:
        return 1.0
    return weight[i]


@inline
def less_center(value: Any, center: Any, j: int) -> float:
    if center is None:
        return value * 1.0
    return value - center[j]
