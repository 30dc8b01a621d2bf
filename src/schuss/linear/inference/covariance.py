"""The covariance of the coefficients: the inverse information, or a sandwich around it.

Everything is summed over blocks of rows, in a `Basis` that resolves nearly collinear columns as a QR factor
would. Under a softmax the first class's coefficients are zero.

References: White, "A heteroskedasticity-consistent covariance matrix estimator" (1980); Liang and Zeger,
"Longitudinal data analysis using generalized linear models" (1986).
"""

import dataclasses
import itertools
from typing import Any

import numpy as np
from scipy import sparse

from schuss.linear.certificate import Slopes
from schuss.linear.data import Batch, Block, Predictor
from schuss.linear.data.batch import take
from schuss.linear.data.block import unstack
from schuss.linear.data.device import to_host
from schuss.linear.data.rows import block_of
from schuss.linear.preconditioners.basis import Basis
from schuss.linear.preconditioners.sampling import Curvature
from schuss.linear.problem import EPS, Problem
from schuss.linear.separation import negligible_slope
from schuss.losses import Loss

Array = np.ndarray
_INVOLVED = 1e-10
"""A term with this share of its squared length in directions that are not determined is not itself."""


@dataclasses.dataclass(frozen=True)
class RowWeights:
    """What each row's outer product counts for, between two scores: its ``kind`` of curvature or of noise."""

    loss: Loss
    predictor: Predictor
    kind: str
    """A curvature: "even", "observed" or "expected". Or squared slopes: "copies", or weighted, "noise"."""

    def between(self, block: Block, first: int = 0, second: int = 0) -> Any:
        if self.kind == "even":
            return block.xp.ones_like(block.target)
        scores = block.scores(self.predictor)
        if self.kind in ("copies", "noise"):
            slopes = block.each_row(Slopes(self.loss), scores)[0]
            products = slopes[first, :] * slopes[second, :]
            return products if self.kind == "copies" else block.weighted(products)
        if first != second:
            chances = self.loss.predict(unstack(scores))
            return -chances[first] * chances[second]
        if self.kind == "expected" and scores.shape[0] == 1:
            return self.loss.information(scores[0, :])
        return Curvature(self.loss, self.predictor).table(block)[first, :]

    def __call__(self, batch: Batch) -> Batch:
        """The rows under these weights, for one score."""
        block = block_of(batch)
        return batch._replace(weight=block.weighted(self.between(block)))


class Covariance:
    """For ``columns`` and the intercept, which comes last. ``error`` is how far off those columns may be."""

    def __init__(self, problem: Problem, x: Array, columns: Array, kind: str, error: Any = 0.0) -> None:
        self._problem, self._point, self._columns = problem, problem.at(x), columns
        self._some = None if len(columns) == problem.rows.n_columns else columns
        self._basis = basis = Basis(problem, self._some, 1.0, 1.0, error)
        self._scores = list(range(problem.outputs > 1, problem.outputs))
        self.rank = basis.vectors.shape[1] * len(self._scores)
        kept = np.append(columns, -1)
        # From centred parameters to the user's.
        self._uncentre = np.eye(len(kept))
        if problem.center is not None:
            self._uncentre[-1, :-1] = -problem.center[columns]
        null = (basis.null * problem.scale[kept, None]) ** 2
        involved = null > _INVOLVED * null.sum(axis=0)
        moved = abs(self._uncentre[-1] @ basis.null) ** 2 > _INVOLVED * null.sum(axis=0)
        self.collinear = np.append(
            involved[:-1].any(axis=1) | (problem.scale[kept] <= error)[:-1], moved.any()
        )

        # Once the columns are white, an eigenvalue is the rows' mean curvature along its direction.
        even = self._sum("even", [0]) / problem.weight
        white = np.kron(np.eye(len(self._scores)), np.linalg.inv(np.linalg.cholesky(even)).T)
        information = even if problem.loss.quadratic else self._sum(kind, self._scores) / problem.weight
        values, vectors = np.linalg.eigh(white.T @ information @ white)
        edge = negligible_slope(problem, self._point) if problem.loss.asymptotic else 0.0
        flat = values <= max(edge, len(values) * EPS * values.max(initial=0.0))
        self._directions = white @ vectors
        self._inverse = (
            self._directions[:, ~flat] / (values[~flat] * problem.weight) @ self._directions[:, ~flat].T
        )
        self._to_terms = np.kron(np.eye(len(self._scores)), self._uncentre @ basis.vectors)
        loadings = (self._to_terms @ self._directions) ** 2
        self.unbounded = (loadings[:, flat].sum(axis=1) > _INVOLVED * loadings.sum(axis=1)).reshape(
            -1, len(kept)
        )

    def decrement(self) -> float:
        """What a Newton step on these columns would take off the mean loss."""
        gradient = self._point.gradient.reshape(self._problem.shape)[self._scores][
            :, np.append(self._columns, -1)
        ]
        gradient = (gradient @ self._basis.vectors).ravel()
        return 0.5 * self._problem.weight * float(gradient @ self._inverse @ gradient)

    def classical(self) -> Array:
        """For a dispersion of 1."""
        return self._to_terms @ self._inverse @ self._to_terms.T

    def robust(self, copies: bool) -> Array:
        return self._sandwich(self._sum("copies" if copies else "noise", self._scores))

    def clustered(self, count: int) -> Array:
        """For rows whose ``group`` is one of ``count`` clusters."""
        problem = self._problem
        sums = problem.rows.total(
            _cluster_sums, problem.loss, self._point.predictor, self._scores, self._columns, count
        )
        sums = np.hstack(list(sums @ self._basis.vectors))
        return self._sandwich(sums.T @ sums)

    def _sandwich(self, meat: Array) -> Array:
        bread = self._to_terms @ self._inverse
        return bread @ meat @ bread.T

    def _sum(self, kind: str, scores: list[int]) -> Array:
        """The weighted sum of the rows' outer products in the basis, with a block for each pair of scores."""
        problem, basis = self._problem, self._basis
        weights, size = RowWeights(problem.loss, self._point.predictor, kind), basis.vectors.shape[1]
        blocks = np.empty((len(scores), size, len(scores), size))
        for k, m in itertools.combinations_with_replacement(range(len(scores)), 2):
            vectors = basis.vectors if basis.independent is None else None
            total = problem.rows.total(_signed_gram, weights, scores[k], scores[m], self._some, vectors)
            blocks[k, :, m] = blocks[m, :, k] = (
                total if vectors is not None else basis.vectors.T @ total @ basis.vectors
            )
        return blocks.reshape(len(scores) * size, len(scores) * size)


def _signed_gram(
    block: Block, weights: RowWeights, first: int, second: int, columns: Any, basis: Any
) -> Array:
    weight, center = block.weighted(weights.between(block, first, second)), weights.predictor.center
    if first == second:
        return block.gram(weight, center, columns, basis)
    above, below = (
        block.gram((abs(weight) + each) / 2, center, columns, basis) for each in (weight, -weight)
    )
    return above - below


def _cluster_sums(
    block: Block, loss: Loss, predictor: Predictor, scores: list[int], columns: Array, count: int
) -> Array:
    """For each score and cluster, its rows' part of the gradient."""
    slopes = to_host(block.weighted(block.each_row(Slopes(loss), block.scores(predictor))[0]))
    X = block.X if len(columns) == block.n_columns else take(block.X, columns, 1)
    groups = to_host(block.group).astype(np.intp)
    center = np.zeros(len(columns)) if predictor.center is None else predictor.center[columns]
    X = X.tocsr() if hasattr(X, "tocsr") else to_host(X)
    sums = np.empty((len(scores), count, len(columns) + 1))
    for total, k in zip(sums, scores, strict=True):
        members = sparse.csc_array((slopes[k], groups, np.arange(len(groups) + 1)), (count, len(groups)))
        total[:, -1] = np.bincount(groups, slopes[k], count)
        if sparse.issparse(X):
            total[:, :-1] = (members @ X).toarray() - total[:, -1:] * center
        elif X.flags.c_contiguous:
            total[:, :-1] = members @ (X - center)
        else:
            for j, (column, middle) in enumerate(zip(X.T, center, strict=True)):
                total[:, j] = members @ (column - middle if middle else column)
    return sums
