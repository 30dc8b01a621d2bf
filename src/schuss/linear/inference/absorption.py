"""Partials large categories out of the other columns, so that no matrix of their size is inverted.

The residuals of a weighted regression of those columns on the categories have the same covariance of
coefficients as the columns have in the whole model (Frisch, Waugh and Lovell; for other losses, see Correia,
Guimarães and Zylkin, "Fast Poisson estimation with high-dimensional fixed effects", 2020).
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from schuss.jit import kernel, unsigned
from schuss.linear.data import Batch, Block, CodedMatrix, InMemory, Predictor, Rows
from schuss.linear.data.batch import take
from schuss.linear.data.device import to_device, to_host
from schuss.linear.data.layouts import weight_at
from schuss.linear.data.rows import block_of
from schuss.linear.data.statistics import Sums
from schuss.linear.inference.links import Edges, product, spanning_edges
from schuss.linear.preconditioners.base import largest_matrix
from schuss.linear.preconditioners.elimination import Factor
from schuss.linear.problem import Problem
from schuss.threads import in_order, thread_count

Array = np.ndarray
ERROR = 1e-6
"""What may be left, over its spread, of a column that the categories explain."""
_RESIDUAL, _SHIFT = 1e-10, 1e-9
"""Conjugate gradients end at this relative residual. A factor's diagonal is raised by the second share."""
_WELL_LINKED, _MOST_STEPS = 30, 20_000
"""Steps under a diagonal, within which well-linked categories converge; and under an elimination."""
_TOGETHER = 2
"""Columns that share a pass over the links, in a third more time than one. More would leave threads idle."""
_FACTORING_TIME = 2e9
"""Nanoseconds that the elimination may take."""


def absorb(
    problem: Problem, informed: Rows, predictor: Predictor, spans: Sequence[range], columns: Array
) -> tuple[Rows, int]:
    """Rows with the residuals of ``columns`` as X and the model's scores as offset, and the categories' rank.

    ``informed`` are the problem's rows, weighted by their curvatures.
    """
    center, spans = problem.rows.columns.mean[columns], sorted(spans, key=len, reverse=True)
    merges, threads = not isinstance(informed, InMemory), thread_count(problem.rows.n_jobs)
    sums, *pairs = informed.total(_normal_equations, spans, columns, center, merges)
    if merges:
        pairs = [[Edges(each.row, each.col, each.data)] for each in map(sparse.coo_array, pairs)]
    own, sides, edges = sums[-1] + (sums[-1] == 0), sums[:-1], [each for pair in pairs for each in pair]
    jobs: list[Callable[[], Any]] = [
        functools.partial(_solve, own, edges, sides[k : k + _TOGETHER], len(spans[0]))
        for k in range(0, len(sides), _TOGETHER)
    ]
    jobs.append(lambda: _rank(sums[-1] > 0, pairs, spans))
    *solved, rank = in_order(operator.call, jobs, threads)
    if any(each is None for each in solved):
        effects = _solve_by_elimination(own, edges, sides, largest_matrix(problem))
    else:
        effects = [effect for each in solved for effect in each]
    partial_out = functools.partial(
        _residuals, predictor, spans, columns, center, effects, problem.rows.n_jobs
    )
    return problem.rows.map(partial_out), rank


def _rank(is_used: Array, pairs: Sequence[list[Edges]], spans: Sequence[range]) -> int:
    """Two categories lose a dimension for each set of levels that rows link. More may lose a few besides."""
    used = [int(each.sum()) for each in np.split(is_used, np.cumsum([*map(len, spans)])[:-1])]
    lost = [0] * len(spans)
    for (earlier, later), edges in zip(itertools.combinations(range(len(spans)), 2), pairs, strict=True):
        lost[later] = max(lost[later], used[earlier] + used[later] - spanning_edges(edges, len(is_used)))
    return sum(used) - sum(lost)


def _split(X: Any, spans: Sequence[range], columns: Array) -> tuple[tuple[Array, ...], Array]:
    """Each row's level in each category, counted through all of them, and a table of the other columns."""
    if isinstance(X, CodedMatrix):
        levels = list(map(X.levels, spans))
    else:
        X = X if sparse.issparse(X) else to_host(X)
        parts = [sparse.csr_array(X[:, span.start : span.stop] != 0) for span in spans]
        if any((np.diff(part.indptr) != 1).any() for part in parts):
            raise ValueError("Some indicator columns look like one category, but are not. Pass a data frame")
        levels = [part.indices for part in parts]
    starts = itertools.accumulate(map(len, spans), initial=0)
    codes = tuple(
        np.add(each, start, dtype=np.int32, casting="unsafe")
        for each, start in zip(levels, starts, strict=False)
    )
    others = take(X, columns, 1)
    return codes, (others if isinstance(others, np.ndarray) else others.toarray()).T


def _normal_equations(
    block: Block, spans: Sequence[range], columns: Array, center: Array, merges: bool
) -> Sums:
    """The Hessian's links from the other columns to the levels, over its diagonal; then each pair's edges.

    If it ``merges`` those, they come as matrices, whose sums do not grow with rows that repeat a link.
    """
    (codes, others), size = _split(block.X, spans, columns), sum(map(len, spans))
    weight, sums = None if block.weight is None else to_host(block.weight), np.zeros((len(columns) + 1, size))
    _tally(codes, weight, others, center, sums)
    edges = (Edges(*pair, weight) for pair in itertools.combinations(codes, 2))
    return Sums((sums, *(each.matrix(size) if merges else [each] for each in edges)))


@kernel
def _tally(codes: tuple[Array, ...], weight: Any, others: Array, center: Array, sums: Array) -> None:
    for k in range(len(others) + 1):
        for i in range(others.shape[1]):
            value = weight_at(weight, i) * (others[k, i] - center[k] if k < len(others) else 1.0)
            for m in range(len(codes)):
                sums[k, unsigned(codes[m][i])] += value


def _solve(own: Array, edges: list[Edges], sides: Array, first: int) -> Array | None:
    """Solves ``(diag(own) + edges + edges.T) @ x = side`` for each of a few sides, if that is quick.

    The ``first`` levels are one category's, so their block is diagonal. Conjugate gradients on its Schur
    complement take half as many steps as on the whole. The sides make one system, with a diagonal of ones
    and each of length 1.
    """
    scale, x = own[first:] ** -0.5, np.zeros(sides.shape)
    lengths = np.sqrt(np.vecdot(sides / own, sides))[:, None] + 1e-300

    def complement(scaled: Array) -> Array:
        x[:, first:] = scaled.reshape(len(x), -1) * scale
        above = product(edges, x)
        np.divide(above[:, :first], -own[:first], out=x[:, :first])
        return scaled + ((product(edges, x, transposed=True)[:, first:] + above[:, first:]) * scale).ravel()

    x[:, :first] = sides[:, :first] / own[:first]
    reduced = (sides - product(edges, x, transposed=True))[:, first:] * scale / lengths
    matrix = LinearOperator((reduced.size,) * 2, complement, dtype=float)
    found, unfinished = cg(matrix, reduced.ravel(), rtol=0.0, atol=_RESIDUAL, maxiter=_WELL_LINKED)
    x[:, first:] = found.reshape(reduced.shape) * scale * lengths
    x[:, :first] = (sides - product(edges, x))[:, :first] / own[:first]
    return None if unfinished else x


def _solve_by_elimination(own: Array, edges: list[Edges], sides: Array, largest: int) -> list[Array]:
    scale, size = own**-0.5, len(own)
    upper = sum((each.matrix(size) for each in edges), sparse.csr_array((size, size)))
    whole = ((upper + upper.T) * scale * scale[:, None] + sparse.eye_array(size)).tocsr()
    shifted = Factor(whole + _SHIFT * sparse.eye_array(size), _FACTORING_TIME, largest)
    factor = LinearOperator(whole.shape, shifted.solve, dtype=float)
    runs = [cg(whole, side, rtol=_RESIDUAL, maxiter=_MOST_STEPS, M=factor) for side in sides * scale]
    if any(unfinished for _, unfinished in runs):
        raise ValueError("The large categories are too poorly linked to be partialled out")
    return [found * scale for found, _ in runs]


def _residuals(
    predictor: Predictor,
    spans: Sequence[range],
    columns: Array,
    center: Array,
    effects: list[Array],
    n_jobs: int | None,
    batch: Batch,
) -> Batch:
    codes, others = _split(batch.X, spans, columns)
    residuals = np.empty(others.shape)
    jobs: list[Callable[[], Any]] = [
        functools.partial(_deduct, codes, *each)
        for each in zip(others, center, effects, residuals, strict=True)
    ]
    scores, *_ = in_order(
        operator.call, [lambda: block_of(batch).scores(predictor), *jobs], thread_count(n_jobs)
    )
    return batch._replace(X=to_device(residuals.T, batch.target), offset=scores[0, :])


@kernel
def _deduct(codes: tuple[Array, ...], column: Array, center: float, effect: Array, residuals: Array) -> None:
    for i in range(len(column)):
        explained = 0.0
        for m in range(len(codes)):
            explained += effect[unsigned(codes[m][i])]
        residuals[i] = (column[i] - center) - explained
