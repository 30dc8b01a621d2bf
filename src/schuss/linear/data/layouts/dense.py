"""Dense rows: by rows, by columns, or as products that BLAS has made."""

from typing import Any

import numpy as np

from schuss.elementwise import sqrt
from schuss.jit import LANES, add_to, inline, load, prefetch, spread, sum_lanes, unsigned
from schuss.linear.data.layouts.base import Layout, moments_of, weight_at

Array = np.ndarray


class RowMajor(Layout):
    """A dense matrix whose rows are contiguous, read in runs of eight columns.

    Each half of a tile's work prefetches half of the next tile, so that memory is never idle.
    """

    values: Array

    def tile_rows(self) -> int:
        """About 8 kB of values, which stay in the first-level cache."""
        return max(8, min(256, 1024 // self.values.shape[1] // 4 * 4))

    def multiply(self, start: int, center: Array, coef: Array, offset: float, scores: Array) -> None:
        """Four rows share each load of the model."""
        X, width, last = self.values[start:], len(coef), len(scores) - 1
        ahead = len(scores) * width
        for i in range(0, len(scores), 4):
            second, third, fourth = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            rows = X[unsigned(i)], X[unsigned(second)], X[unsigned(third)], X[unsigned(fourth)]
            sums = (spread(0.0), spread(0.0), spread(0.0), spread(0.0))
            for j in range(0, width - LANES + 1, LANES):
                prefetch(X, ahead + 2 * j)
                prefetch(X, ahead + 2 * j + LANES)
                sums = _add_products(sums, rows, center, coef, j, LANES)
            if width % LANES:
                prefetch(X, ahead + 2 * width - LANES)
                prefetch(X, ahead + 2 * width - 2 * LANES)
                sums = _add_products(sums, rows, center, coef, width - width % LANES, width % LANES)
            ahead += 2 * width
            scores[unsigned(i)], scores[unsigned(second)] = (
                sum_lanes(sums[0]) + offset,
                sum_lanes(sums[1]) + offset,
            )
            scores[unsigned(third)], scores[unsigned(fourth)] = (
                sum_lanes(sums[2]) + offset,
                sum_lanes(sums[3]) + offset,
            )

    def accumulate(self, start: int, center: Array, slopes: Array, gradient: Array) -> None:
        X, width, rows = self.values[start:], len(gradient), len(slopes)
        ahead = 3 * rows * width // 2
        for j in range(0, width - LANES + 1, LANES):
            _add_columns(X, center, slopes, gradient, j, LANES, ahead + j * rows // 2)
        if width % LANES:
            j = width - width % LANES
            _add_columns(X, center, slopes, gradient, j, width % LANES, ahead + j * rows // 2)

    def add_moments(self, n_rows: int, shift: Array, weight: Any, sums: Array, squares: Array) -> None:
        """Adds each row less ``shift``, weighted, to ``sums``, and its square to ``squares``."""
        width, tile = len(sums), self.tile_rows()
        for start in range(0, n_rows, tile):
            for j in range(0, width - LANES + 1, LANES):
                _add_moments(self.values, start, tile, shift, weight, sums, squares, j, LANES)
            if width % LANES:
                _add_moments(
                    self.values,
                    start,
                    tile,
                    shift,
                    weight,
                    sums,
                    squares,
                    width - width % LANES,
                    width % LANES,
                )

    def add_occupancy(self, n_rows: int, weight: Any, counts: Array, roots: Array) -> None:
        """Adds each row's weight to ``counts`` where it is not zero, and its weighted roots to ``roots``."""
        for i in range(n_rows):
            row, share = self.values[unsigned(i)], weight_at(weight, i)
            for j in range(len(counts)):
                counts[j] += share * (row[j] != 0)
                roots[j] += share * sqrt(abs(1.0 * row[j]))

    def measure(self, center: Array, precision: Array, distances: Array) -> None:
        """Sets each distance to ``(row - center)**2 @ precision``."""
        width = len(precision)
        for i in range(len(distances)):
            row, sums = self.values[unsigned(i)], spread(0.0)
            for j in range(0, width, LANES):
                prefetch(row, j + 256)
                count = min(LANES, width - j)
                apart = load(row, j, count) - load(center, j, count)
                sums += apart * apart * load(precision, j, count)
            distances[i] = sum_lanes(sums)


class RowMajorByThrees(RowMajor):
    """The same matrix under several scores, three of which share each load of a row.

    If their number is no multiple of three, the last is worked out more than once and stored once.
    """

    def tile_rows(self) -> int:
        """Enough to repay the update of each score's gradient, which a tile makes once."""
        return 32

    def multiply_all(self, start: int, count: int, center: Any, parameters: Array, scores: Array) -> None:
        X, width, last = self.values[start:], len(center), len(parameters) - 1
        rest = width % LANES
        for i in range(0, count, 2):
            other = min(i + 1, count - 1)
            rows = X[unsigned(i)], X[unsigned(other)]
            for k in range(0, len(parameters), 3):
                ks = unsigned(k), unsigned(min(k + 1, last)), unsigned(min(k + 2, last))
                coefs = parameters[ks[0]], parameters[ks[1]], parameters[ks[2]]
                upper = lower = spread(0.0), spread(0.0), spread(0.0)
                for j in range(0, width - LANES + 1, LANES):
                    prefetch(X, (count + i + k // 3 % 2) * width + j)
                    upper, lower = _add_for_three(upper, lower, rows, center, coefs, j, LANES)
                if rest:
                    upper, lower = _add_for_three(upper, lower, rows, center, coefs, width - rest, rest)
                for m in range(3):
                    scores[ks[m], unsigned(i)] = sum_lanes(upper[m]) + parameters[ks[m], -1]
                    scores[ks[m], unsigned(other)] = sum_lanes(lower[m]) + parameters[ks[m], -1]

    def accumulate_all(self, start: int, count: int, center: Any, slopes: Array, gradient: Array) -> None:
        X, width, rest = self.values[start : start + count], len(center), len(center) % LANES
        for j in range(0, width - LANES + 1, LANES):
            _add_columns_by_threes(X, center, slopes, gradient, j, LANES)
        if rest:
            _add_columns_by_threes(X, center, slopes, gradient, width - rest, rest)


@inline
def _add_scaled(sums: Any, lanes: Any, factors: Any) -> Any:
    return sums[0] + lanes * factors[0], sums[1] + lanes * factors[1], sums[2] + lanes * factors[2]


@inline
def _add_for_three(upper: Any, lower: Any, rows: Any, center: Array, coefs: Any, j: int, count: int) -> Any:
    middle = load(center, j, count)
    factors = load(coefs[0], j, count), load(coefs[1], j, count), load(coefs[2], j, count)
    return (
        _add_scaled(upper, load(rows[0], j, count) - middle, factors),
        _add_scaled(lower, load(rows[1], j, count) - middle, factors),
    )


@inline
def _add_columns_by_threes(
    X: Array, center: Array, slopes: Array, gradient: Array, j: int, count: int
) -> None:
    middle, last = load(center, j, count), len(gradient) - 1
    for k in range(0, len(gradient), 3):
        first, second, third = unsigned(k), unsigned(min(k + 1, last)), unsigned(min(k + 2, last))
        sums = spread(0.0), spread(0.0), spread(0.0)
        for i in range(unsigned(len(X))):
            factors = slopes[first, i], slopes[second, i], slopes[third, i]
            sums = _add_scaled(sums, load(X[i], j, count) - middle, factors)
        add_to(gradient[first], j, count, sums[0])
        if k < last:
            add_to(gradient[second], j, count, sums[1])
        if k + 1 < last:
            add_to(gradient[third], j, count, sums[2])


@inline
def _add_products(sums: Any, rows: Any, center: Array, coef: Array, j: int, count: int) -> Any:
    middle, factor = load(center, j, count), load(coef, j, count)
    return (
        sums[0] + (load(rows[0], j, count) - middle) * factor,
        sums[1] + (load(rows[1], j, count) - middle) * factor,
        sums[2] + (load(rows[2], j, count) - middle) * factor,
        sums[3] + (load(rows[3], j, count) - middle) * factor,
    )


@inline
def _add_columns(
    X: Array, center: Array, slopes: Array, gradient: Array, j: int, count: int, ahead: int
) -> None:
    middle, even, odd, last = load(center, j, count), spread(0.0), spread(0.0), unsigned(len(slopes) - 1)
    for pair in range(len(slopes) // 2):
        prefetch(X, ahead + pair * LANES)
        even += (load(X[unsigned(2 * pair)], j, count) - middle) * slopes[unsigned(2 * pair)]
        odd += (load(X[unsigned(2 * pair + 1)], j, count) - middle) * slopes[unsigned(2 * pair + 1)]
    if len(slopes) % 2:
        even += (load(X[last], j, count) - middle) * slopes[last]
    add_to(gradient, j, count, even + odd)


@inline
def _add_moments(
    X: Array,
    start: int,
    tile: int,
    shift: Array,
    weight: Any,
    sums: Array,
    squares: Array,
    j: int,
    count: int,
) -> None:
    middle, first, second = load(shift, j, count), spread(0.0), spread(0.0)
    ahead = (start + tile) * len(sums) + j * tile
    for i in range(min(tile, len(X) - start)):
        prefetch(X, ahead + i * LANES)
        apart = load(X[unsigned(start + i)], j, count) - middle
        weighted = apart * weight_at(weight, unsigned(start + i))
        first += weighted
        second += weighted * apart
    add_to(sums, j, count, first)
    add_to(squares, j, count, second)


class ColumnMajor(Layout):
    """Rows ``first`` to ``last`` of a matrix whose columns are contiguous, as a data frame's are."""

    columns: Array
    first: int
    last: int

    def tile_rows(self) -> int:
        """Runs long enough to stream, in about 256 kB, which stay in the second-level cache."""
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

    def add_moments(self, n_rows: int, shift: Array, weight: Any, sums: Array, squares: Array) -> None:
        for j in range(len(sums)):
            total, square = moments_of(self.columns[j, self.first : self.last], shift[j], weight)
            sums[j] += total
            squares[j] += square

    def add_gram(self, center: Array, weight: Array, half: Array) -> None:
        """Each pair of columns is taken once, the intercept's too: the sum is ``half + half.T``."""
        for start in range(0, len(weight), self.tile_rows()):
            shares = weight[start : start + self.tile_rows()]
            for j in range(len(center)):
                column, mid = self.columns[j, self.first + start :][: len(shares)], center[j]
                total, square = moments_of(column, mid, shares)
                half[-1, j] += total
                half[j, j] += 0.5 * square
                for k in range(j):
                    other, its_mid, total = self.columns[k, self.first + start :], center[k], 0.0
                    for i in range(len(shares)):
                        total += shares[i] * (column[i] - mid) * (other[i] - its_mid)
                    half[j, k] += total

    def add_occupancy(self, n_rows: int, weight: Any, counts: Array, roots: Array) -> None:
        for j in range(len(counts)):
            column, count, root = self.columns[j, self.first : self.last], 0.0, 0.0
            for i in range(len(column)):
                count += weight_at(weight, i) * (column[i] != 0)
                root += weight_at(weight, i) * sqrt(abs(1.0 * column[i]))
            counts[j], roots[j] = count, root

    def measure(self, center: Array, precision: Array, distances: Array) -> None:
        for j in range(len(precision)):
            column, mid, factor = self.columns[j, self.first : self.last], center[j], precision[j]
            for i in range(len(column)):
                distances[i] += (column[i] - mid) ** 2 * factor


class Tabulated(Layout):
    """Products that BLAS has made, in a table with a row for each score. The slopes take their places."""

    table: Array

    def tile_rows(self) -> int:
        return 32

    def multiply_all(self, start: int, count: int, center: Any, parameters: Array, scores: Array) -> None:
        for i in range(count):
            for k in range(len(parameters)):
                scores[k, i] = self.table[k, unsigned(start + i)]

    def accumulate_all(self, start: int, count: int, center: Any, slopes: Array, gradient: Array) -> None:
        for i in range(count):
            for k in range(len(gradient)):
                self.table[k, unsigned(start + i)] = slopes[k, i]
