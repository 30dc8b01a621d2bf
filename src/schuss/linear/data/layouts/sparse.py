"""Rows that list their entries: compressed, or as category codes."""

from typing import Any

import numpy as np

from schuss.elementwise import sqrt
from schuss.jit import LANES, add_to, load, prefetch, spread, unsigned
from schuss.linear.data.layouts.base import Layout, moments_of, weight_at, zero_or

Array = np.ndarray


class SparseLayout(Layout):
    """Rows that list their entries. Subclasses give `span` and `entry`.

    Only listed values are centred, so ``center`` is None, or zero in any column with a gap.
    """

    def span(self, i: int) -> Any:
        """The places of a row's entries."""
        raise NotImplementedError

    def entry(self, i: int, k: int, at: int) -> tuple[int, float]:
        """The column and the value at one such place. Every score ``k`` sees the same."""
        raise NotImplementedError

    def tile_rows(self) -> int:
        return 64

    def centered(self, i: int, at: int, center: Any) -> tuple[int, float]:
        j, value = self.entry(i, 0, at)
        return j, value - zero_or(center, j)

    def row_product(self, i: int, center: Any, coef: Array) -> float:
        total = 0.0
        for at in self.span(i):
            j, value = self.centered(i, at, center)
            total += value * coef[j]
        return total

    def multiply(self, start: int, center: Any, coef: Array, offset: float, scores: Array) -> None:
        for i in range(len(scores)):
            scores[i] = self.row_product(start + i, center, coef) + offset

    def accumulate(self, start: int, center: Any, slopes: Array, gradient: Array) -> None:
        for i in range(len(slopes)):
            slope = slopes[i]
            for at in self.span(start + i):
                j, value = self.centered(start + i, at, center)
                gradient[j] += slope * value

    def add_moments(self, n_rows: int, shift: Any, weight: Any, sums: Array, squares: Array) -> None:
        for i in range(n_rows):
            share = weight_at(weight, i)
            for at in self.span(i):
                j, value = self.centered(i, at, shift)
                sums[j] += share * value
                squares[j] += share * value * value

    def add_occupancy(self, n_rows: int, weight: Any, counts: Array, roots: Array) -> None:
        for i in range(n_rows):
            for at in self.span(i):
                j, value = self.entry(i, 0, at)
                counts[j] += weight_at(weight, i) * (value != 0.0)
                roots[j] += weight_at(weight, i) * sqrt(abs(value))

    def measure(self, center: Any, precision: Array, distances: Array) -> None:
        for i in range(len(distances)):
            for at in self.span(i):
                j, value = self.centered(i, at, center)
                distances[i] += value * value * precision[j]


class Compressed(SparseLayout):
    """CSR rows, with no index twice in a row. They can also be read in any order, by stochastic steps."""

    starts: Array
    indices: Array
    values: Array

    def span(self, i: int) -> Any:
        return range(unsigned(self.starts[unsigned(i)]), unsigned(self.starts[unsigned(i + 1)]))

    def entry(self, i: int, k: int, at: int) -> tuple[int, float]:
        return unsigned(self.indices[at]), self.values[at] * 1.0

    def fetch(self, soon: int, later: int) -> None:
        """Starts loading the first entries of one row, and the start of a later one."""
        prefetch(self.starts, later)
        first = np.intp(self.starts[unsigned(soon)])
        for at in range(first, min(self.starts[unsigned(soon + 1)], first + 256) + 7, 8):
            prefetch(self.indices, at)
            prefetch(self.values, at)

    def pieces(self) -> int:
        return 1

    def piece(self, i: int, number: int, soon: int) -> Any:
        return self.span(i)

    def dot(self, i: int, k: int, vector: Array, soon: int) -> float:
        return self.row_product(i, None, vector)


class Coded(SparseLayout):
    """The rows of a `schuss.linear.data.codes.CodedMatrix` from ``first`` on, given its columns.

    A cell counts as a column here, and each code is counted from the column at its place in ``starts``.
    """

    numeric: Array
    places: Array
    codes: Array
    starts: Array
    first: int

    def span(self, i: int) -> Any:
        return range(len(self.numeric) + len(self.codes))

    def entry(self, i: int, k: int, at: int) -> tuple[int, float]:
        row = unsigned(self.first + i)
        if at < len(self.numeric):
            return unsigned(self.places[unsigned(at)]), self.numeric[unsigned(at), row]
        code = unsigned(at - len(self.numeric))
        return unsigned(self.starts[code]) + unsigned(self.codes[code, row]), 1.0

    def tile_rows(self) -> int:
        return 512

    def multiply(self, start: int, center: Any, coef: Array, offset: float, scores: Array) -> None:
        """A column at a time, so that no row waits for another."""
        for i in range(len(scores)):
            scores[i] = offset
        for k in range(len(self.numeric)):
            column, place = self.numeric[k, self.first + start :], self.places[k]
            middle, factor = zero_or(center, place), coef[place]
            for i in range(len(scores)):
                scores[i] += (column[i] - middle) * factor
        self.look_up(start, coef, scores)

    def look_up(self, start: int, values: Array, totals: Array) -> None:
        """Adds each row's values at its codes, two at a time."""
        for k in range(0, len(self.codes) - 1, 2):
            one, other = self.codes[k, self.first + start :], self.codes[k + 1, self.first + start :]
            its, others = values[self.starts[k] :], values[self.starts[k + 1] :]
            for i in range(len(totals)):
                totals[i] += its[unsigned(one[i])] + others[unsigned(other[i])]
        if len(self.codes) % 2:
            last, its = self.codes[-1, self.first + start :], values[self.starts[-1] :]
            for i in range(len(totals)):
                totals[i] += its[unsigned(last[i])]

    def accumulate(self, start: int, center: Any, slopes: Array, gradient: Array) -> None:
        for k in range(len(self.numeric)):
            column, place = self.numeric[k, self.first + start :], self.places[k]
            middle, total = zero_or(center, place), 0.0
            for i in range(len(slopes)):
                total += (column[i] - middle) * slopes[i]
            gradient[place] += total
        self.tally(start, len(slopes), slopes, gradient)

    def tally(self, start: int, count: int, weight: Any, sums: Array) -> None:
        """Two codes at a time, since sums into one common level would wait for each other."""
        for k in range(0, len(self.codes) - 1, 2):
            one, other = self.codes[k, self.first + start :], self.codes[k + 1, self.first + start :]
            its, others = sums[self.starts[k] :], sums[self.starts[k + 1] :]
            for i in range(count):
                share = weight_at(weight, i)
                its[unsigned(one[i])] += share
                others[unsigned(other[i])] += share
        if len(self.codes) % 2:
            last, its = self.codes[-1, self.first + start :], sums[self.starts[-1] :]
            for i in range(count):
                its[unsigned(last[i])] += weight_at(weight, i)

    def add_moments(self, n_rows: int, shift: Any, weight: Any, sums: Array, squares: Array) -> None:
        """Both start at zero."""
        self.tally(0, n_rows, weight, sums)
        for j in range(len(sums)):
            squares[j] = sums[j]
        for k in range(len(self.numeric)):
            column, place = self.numeric[k, self.first : self.first + n_rows], self.places[k]
            sums[place], squares[place] = moments_of(column, zero_or(shift, place), weight)

    def measure(self, center: Any, precision: Array, distances: Array) -> None:
        for k in range(len(self.numeric)):
            column, place = self.numeric[k, self.first :], self.places[k]
            middle, factor = zero_or(center, place), precision[place]
            for i in range(len(distances)):
                distances[i] += (column[i] - middle) ** 2 * factor
        self.look_up(0, precision, distances)


class Interleaved(Layout):
    """Sparse rows under several scores. A column's coefficients lie side by side, so one miss fetches all.

    ``coef`` and ``gradient`` are flat, with `LANES` to spare at the end. ``row`` is scratch of whole lanes.
    """

    rows: SparseLayout
    coef: Array
    gradient: Array
    row: Array

    def tile_rows(self) -> int:
        return self.rows.tile_rows()

    def multiply_all(self, start: int, count: int, center: Any, parameters: Array, scores: Array) -> None:
        outputs = len(parameters)
        for i in range(count):
            for k in range(len(self.row)):
                self.row[k] = 0.0
            for k in range(0, outputs, LANES):
                sums = spread(0.0)
                for at in self.rows.span(start + i):
                    j, value = self.rows.centered(start + i, at, center)
                    sums += load(self.coef, int(np.intp(j)) * outputs + k, LANES) * value
                add_to(self.row, k, LANES, sums)
            for k in range(outputs):
                scores[k, i] = self.row[k] + parameters[k, -1]

    def accumulate_all(self, start: int, count: int, center: Any, slopes: Array, gradient: Array) -> None:
        outputs = len(gradient)
        for i in range(count):
            for k in range(len(self.row)):
                self.row[k] = slopes[k, i] if k < outputs else 0.0
            for k in range(0, outputs, LANES):
                lanes = load(self.row, k, LANES)
                for at in self.rows.span(start + i):
                    j, value = self.rows.centered(start + i, at, center)
                    add_to(self.gradient, int(np.intp(j)) * outputs + k, LANES, lanes * value)
