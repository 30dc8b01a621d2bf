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
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from schuss.linear.data import Batch, Block, CodedMatrix, Predictor, Rows
from schuss.linear.data.batch import take
from schuss.linear.data.device import to_device, to_host
from schuss.linear.data.rows import block_of
from schuss.linear.data.statistics import Sums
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
_FACTORING_TIME = 2e9
"""Nanoseconds that the elimination may take."""


def absorb(
    problem: Problem, informed: Rows, predictor: Predictor, spans: Sequence[range], columns: Array
) -> tuple[Rows, int]:
    """Rows with the residuals of ``columns`` as X and the model's scores as offset, and the categories' rank.

    ``informed`` are the problem's rows, weighted by their curvatures.
    """
    center, spans = problem.rows.columns.mean[columns], sorted(spans, key=len, reverse=True)
    own, links, crossed = informed.total(_normal_equations, spans, columns, center)
    jobs: list[Callable[[], Any]] = [
        lambda: _solve(own + (own == 0), links, crossed, len(spans[0]), largest_matrix(problem)),
        lambda: _rank(own == 0, links, spans),
    ]
    effects, rank = in_order(operator.call, jobs, thread_count(problem.rows.n_jobs))
    return problem.rows.map(functools.partial(_residuals, predictor, spans, columns, center, effects)), rank


def _rank(is_empty: Array, links: Any, spans: Sequence[range]) -> int:
    """Two categories lose a dimension for each set of levels that rows link. More may lose a few besides."""
    rank, ends = np.count_nonzero(~is_empty), np.cumsum([0, *map(len, spans)])
    for later in range(1, len(spans)):
        pairs = (
            np.r_[ends[earlier] : ends[earlier + 1], ends[later] : ends[later + 1]]
            for earlier in range(later)
        )
        graphs = (
            (links if len(spans) == 2 else links[pair][:, pair], np.count_nonzero(is_empty[pair]))
            for pair in pairs
        )
        rank -= max(connected_components(graph, directed=False)[0] - empty for graph, empty in graphs)
    return int(rank)


def _split(X: Any, spans: Sequence[range], columns: Array, center: Array) -> tuple[list[Array], Array]:
    """Each row's level in each category, counted through all of them, and a table of the other columns."""
    starts = list(itertools.accumulate(map(len, spans), initial=0))
    if isinstance(X, CodedMatrix):
        found = [(X.levels(span), 0) for span in spans]
    else:
        X = X if sparse.issparse(X) else to_host(X)
        parts = [sparse.csr_array(X[:, span.start : span.stop] != 0) for span in spans]
        if any((np.diff(part.indptr) != 1).any() for part in parts):
            raise ValueError("Some indicator columns look like one category, but are not. Pass a data frame")
        found = [(part.indices, 0) for part in parts]
    codes = [
        np.add(each, start - first, dtype=np.intp)
        for (each, first), start in zip(found, starts, strict=False)
    ]
    others = take(X, columns, 1)
    others = others if isinstance(others, np.ndarray) else others.toarray()
    return codes, np.subtract(others.T, center[:, None], order="C")


def _normal_equations(block: Block, spans: Sequence[range], columns: Array, center: Array) -> Sums:
    """The Hessian's diagonal, its part above that, and its links to the other columns."""
    (codes, others), size = _split(block.X, spans, columns, center), sum(map(len, spans))
    weight = to_host(block.weighted(block.xp.ones_like(block.target)))
    own, crossed = np.zeros(size), np.zeros((size, len(columns)))
    others = others if block.weight is None else others * weight
    for each in codes:
        own += np.bincount(each, weight, size)
        for total, column in zip(crossed.T, others, strict=True):
            total += np.bincount(each, column, size)
    links = [sparse.csr_array((weight, pair), (size, size)) for pair in itertools.combinations(codes, 2)]
    return Sums((own, functools.reduce(operator.add, links or [sparse.csr_array((size, size))]), crossed))


def _solve(own: Array, upper: Any, sides: Array, first: int, largest: int) -> Array:
    """Solves ``(diag(own) + upper + upper.T) @ x = side`` for each side, scaled to a diagonal of ones.

    The ``first`` levels are one category's, so their block is diagonal. Conjugate gradients on its Schur
    complement take half as many steps as on the whole.
    """
    scale, x = own[:, None] ** -0.5, np.zeros(sides.shape)

    def complement(flat: Array) -> Array:
        x[first:] = flat.reshape(-1, sides.shape[1]) * scale[first:]
        above = upper @ x
        x[:first] = above[:first] / -own[:first, None]
        return flat + (((upper.T @ x)[first:] + above[first:]) * scale[first:]).ravel()

    # One run serves all the sides, once they are of one length.
    lengths = np.linalg.norm(sides * scale, axis=0) + 1e-300
    x[:first] = sides[:first] / own[:first, None]
    reduced = ((sides - upper.T @ x)[first:] * scale[first:] / lengths).ravel()
    matrix = LinearOperator((reduced.size,) * 2, complement, dtype=float)
    found, unfinished = cg(matrix, reduced, rtol=0.0, atol=_RESIDUAL, maxiter=_WELL_LINKED)
    if not unfinished:
        x[first:] = found.reshape(-1, len(lengths)) * lengths * scale[first:]
        x[:first] = (sides - upper @ x)[:first] / own[:first, None]
        return x

    whole = ((upper + upper.T) * scale * scale.T + sparse.eye_array(len(sides))).tocsr()
    shifted = Factor(whole + _SHIFT * sparse.eye_array(len(sides)), _FACTORING_TIME, largest)
    factor = LinearOperator(whole.shape, shifted.solve, dtype=float)
    runs = [cg(whole, side, rtol=_RESIDUAL, maxiter=_MOST_STEPS, M=factor) for side in (sides * scale).T]
    if any(unfinished for _, unfinished in runs):
        raise ValueError("The large categories are too poorly linked to be partialled out")
    return np.column_stack([found for found, _ in runs]) * scale


def _residuals(
    predictor: Predictor, spans: Sequence[range], columns: Array, center: Array, effects: Array, batch: Batch
) -> Batch:
    codes, residuals = _split(batch.X, spans, columns, center)
    for each, (column, effect) in itertools.product(codes, zip(residuals, effects.T, strict=True)):
        column -= effect.take(each)
    return batch._replace(
        X=to_device(residuals.T, batch.target), offset=block_of(batch).scores(predictor)[0, :]
    )
