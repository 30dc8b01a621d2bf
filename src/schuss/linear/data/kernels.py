"""The loops over the rows of a block. A sweep reads X once, for both the value and the gradient."""

from typing import Any

import numpy as np

from schuss.elementwise import where
from schuss.jit import inline, kernel, prefetch, unsigned
from schuss.linear.data.block import Predictor
from schuss.linear.data.layouts import Coded, ColumnMajor, SparseLayout, weight_at, zero_or
from schuss.losses import Loss

Array = np.ndarray


@inline
def _keep(table: Any, k: int, row: int, score: float) -> None:
    if table is not None:
        table[k, row] = score


@kernel
def sweep(
    layout: Any,
    vectors: tuple[Array, Any, Any],
    loss: Loss,
    predictor: Predictor,
    kept: Any,
    tiles: tuple[Array, Array],
    sums: Array,
) -> tuple[float, float, float, float]:
    target, weight, offset = vectors
    parameters, (scores, slopes) = predictor.parameters, tiles
    value = squares = first = second = 0.0
    for start in range(0, len(target), scores.shape[1]):
        count = min(scores.shape[1], len(target) - start)
        layout.multiply_all(start, count, predictor.center, parameters, scores)
        for k in range(len(parameters)):
            for i in range(count):  # a row of no weight must not overflow the loss
                row = unsigned(start + i)
                scores[k, i] = where(weight_at(weight, row) > 0.0, scores[k, i] + zero_or(offset, row), 0.0)
        for i in range(count):
            row = unsigned(start + i)
            share = weight_at(weight, row)
            value += share * loss.apply(target[row], scores.T[unsigned(i)], slopes.T[unsigned(i)])
            others = loss.apply_auxiliary(target[row], scores.T[unsigned(i)], slopes.T[unsigned(i)])
            squares += share * others[0]
            first += share * others[1]
            second += share * others[2]
        for k in range(len(parameters)):
            total = 0.0
            for i in range(count):
                row = unsigned(start + i)
                _keep(kept, k, row, scores[k, i])
                slopes[k, i] *= weight_at(weight, row)
                total += slopes[k, i]
            sums[k, -1] += total
        layout.accumulate_all(start, count, predictor.center, slopes, sums)
    return value, squares, first, second


@kernel
def multiply(layout: Any, predictor: Predictor, tile: Array, table: Array) -> None:
    for start in range(0, table.shape[1], tile.shape[1]):
        count = min(tile.shape[1], table.shape[1] - start)
        layout.multiply_all(start, count, predictor.center, predictor.parameters, tile)
        for k in range(len(table)):
            for i in range(count):
                table[k, unsigned(start + i)] = tile[k, i]


@kernel
def accumulate(layout: Any, center: Any, tile: Array, table: Array, sums: Array) -> None:
    for start in range(0, table.shape[1], tile.shape[1]):
        count = min(tile.shape[1], table.shape[1] - start)
        for k in range(len(table)):
            for i in range(count):
                tile[k, i] = table[k, unsigned(start + i)]
        layout.accumulate_all(start, count, center, tile, sums)


@kernel
def add_moments(layout: Any, n_rows: int, shift: Any, weight: Any, sums: Array, squares: Array) -> None:
    layout.add_moments(n_rows, shift, weight, sums, squares)


@kernel
def measure(layout: Any, center: Any, precision: Array, distances: Array) -> None:
    layout.measure(center, precision, distances)


@kernel
def add_occupancy(layout: Any, n_rows: int, weight: Any, counts: Array, roots: Array) -> None:
    layout.add_occupancy(n_rows, weight, counts, roots)


@kernel
def add_outer_products(
    layout: SparseLayout, rows: Array, weight: Array, center: Any, half: Array, columns: Array, values: Array
) -> None:
    """Each pair of a row's entries is taken once: the sum is ``half + half.T``. The last two are scratch."""
    for at in range(len(rows)):
        share = weight[at]
        half[-1, -1] += 0.5 * share
        for count, place in enumerate(layout.span(rows[at])):
            j, value = layout.centered(rows[at], place, center)
            line, weighted = half[j], share * value
            for k in range(count):
                line[unsigned(columns[k])] += weighted * values[k]
            line[j] += 0.5 * weighted * value
            half[-1, j] += weighted
            columns[count], values[count] = j, value


@kernel
def each_row(formula: Any, target: Array, weight: Any, scores: Array, table: Array, scratch: Array) -> float:
    total = 0.0
    for i in range(len(target)):
        total += weight_at(weight, i) * formula.apply(target[i], scores.T[i], table.T[i], scratch.T[i])
    return total


@kernel
def elementwise(formula: Any, first: Array, second: Array, results: Array) -> None:
    for i in range(len(results)):
        results[i] = formula.at(1.0 * i, first[i], second[i])


@kernel
def gather(X: Array, rows: Array, center: Array, scale: Array, tile: Array) -> None:
    for i in range(len(rows)):
        for ahead in range(0, min(len(center), 128), 8):
            prefetch(X[unsigned(rows[min(i + 4, len(rows) - 1)])], ahead)
        row = X[unsigned(rows[i])]
        for j in range(len(center)):
            tile[i, j] = (row[j] - center[j]) * scale[i]
        tile[i, -1] = scale[i]


@kernel
def tally(layout: Coded, table: Array, sums: Array) -> None:
    for k in range(len(table)):
        layout.tally(0, table.shape[1], table[k], sums[k])


@kernel
def add_contingency(
    first: Array, second: Array, weight: Array, down: Any, across: Any, table: Array, part: Array, half: Array
) -> None:
    """Tabulates two codes, and adds the table's margins to ``half``. ``table`` and ``part`` are scratch.

    ``down`` and ``across`` are the codes' `schuss.linear.data.codes.Coding.members`.
    """
    for scratch in (table, part):
        for a in range(len(scratch)):
            for b in range(scratch.shape[1]):
                scratch[a, b] = 0.0
    for i in range(len(weight)):
        table[unsigned(first[i]), unsigned(second[i])] += weight[i]
    for k in range(len(down[1])):
        for a in range(len(table)):
            line = part[down[1][k, a]]
            for b in range(len(line)):
                line[b] += table[a, b]
    for k in range(len(across[1])):
        for b in range(part.shape[1]):
            line = half[across[0][across[1][k, b]]]
            for a in range(len(part)):
                line[unsigned(down[0][a])] += part[a, b]


@kernel
def add_gram(layout: ColumnMajor, center: Array, weight: Array, half: Array) -> None:
    layout.add_gram(center, weight, half)


@kernel
def indicator_product(
    codes: tuple[Array, ...], starts: Array, weight: Any, vector: Array, sums: Array
) -> None:
    """Compiled for the number of codes, it is twice as fast as `Coded.look_up` and then `Coded.tally`."""
    for i in range(len(codes[0])):
        score = 0.0
        for k in range(len(codes)):
            score += vector[unsigned(starts[k] + codes[k][i])]
        for k in range(len(codes)):
            sums[unsigned(starts[k] + codes[k][i])] += weight_at(weight, i) * score
