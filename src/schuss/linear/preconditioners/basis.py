"""Coordinates for columns that are collinear, or so nearly that a Gram matrix cannot tell.

A Gram matrix squares the condition number, and so resolves singular values only down to 1e-8. Pivoted
Cholesky finds the columns that it does resolve. What each other column adds to those is then measured on the
data themselves, which resolves the rest as a QR factor would, and still adds up over blocks. Compare Fukaya,
Kannan, Nakatsukasa, Yamamoto and Yanagisawa, "Shifted Cholesky QR" (2020).
"""

from typing import Any

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dpstrf

from schuss.linear.data import Block, Predictor
from schuss.linear.data.device import to_host
from schuss.linear.preconditioners.sampling import Curvature, Sample, gram
from schuss.linear.problem import EPS, Problem
from schuss.losses import SquaredError

_LEAST_PIVOT = 1e-8
"""A column with this share of its variance left keeps half of its digits in a Gram matrix."""
_PRODUCT_ERROR = 3e-14
"""The relative rounding error of a row times a vector, with room for some thousands of columns."""
_TILES = 8
"""How many of a block's tiles of rows, with their scores, are copied at a time."""


class Basis:
    """For the intercept and ``columns``, or all of them. ``vectors`` span the models of least norm.

    The norm is that of the ridge, or with none, of standardised coefficients. Where columns are merely
    redundant, ``independent`` lists others whose standardised values are the vectors' scores. It is None if
    some are nearly collinear, and the vectors then whiten the data and the ridge, given the mean
    ``curvature``. ``null`` spans the directions that change no score by more than the columns' ``error``.

    It reads a ``share`` of the rows.
    """

    independent: np.ndarray | None

    def __init__(
        self, problem: Problem, columns: np.ndarray | None, share: float, curvature: float, error: Any = 0.0
    ) -> None:
        kept = slice(None) if columns is None else np.append(columns, -1)
        scale, units, ridge = problem.scale[kept], problem.inverse_scale[kept], problem.ridge[kept]
        units, precision = np.where(scale > error, units, 0.0), np.zeros(problem.shape[1])
        precision[kept] = units**2
        self._set_norms(problem, kept, error)
        even = Curvature(SquaredError(), Predictor(problem.center, np.zeros((1, problem.shape[1]))))
        sample = Sample(even, share, precision[:-1])
        standardised = problem.rows.total(gram, sample, (), columns, None)[0] * units * units[:, None]
        upper, order, rank, _ = dpstrf(standardised / problem.weight, tol=_LEAST_PIVOT)
        strong, root = order[:rank] - 1, np.triu(upper[:rank, :rank])
        doubtful = (order[rank:] - 1)[live := units[order[rank:] - 1] > 0]
        rest = np.eye(len(units))[:, doubtful] * units[doubtful]
        rest[strong] = -units[strong, None] * scipy.linalg.solve_triangular(
            root, upper[:rank, rank:][:, live]
        )

        # A direction is null if the data vary along it by no more than the rounding of their own entries.
        null = np.ones(len(doubtful), bool)
        for _ in range(2 * bool(len(doubtful))):
            products = problem.rows.total(_along, sample, columns, rest) / problem.weight
            crossed = products[:, strong] * units[strong]
            overlap = scipy.linalg.cho_solve((root, False), crossed.T)
            values, turn = np.linalg.eigh(products[:, len(units) :] - crossed @ overlap)
            rest[strong] -= units[strong, None] * overlap
            rest = rest @ turn
            floors = np.maximum(np.sum((rest * self._errors[:, None]) ** 2, axis=0), 16 * EPS * values[-1])
            null = values <= floors
            rest /= np.sqrt(np.maximum(values, floors))
            if null.all():
                break

        resolved = self._keep(units, strong, rest[:, null])
        if null.all():
            return
        whitened = scipy.linalg.solve_triangular(root, resolved.T, trans="T").T
        self.vectors, self.independent = self.shortest(np.hstack([whitened, rest[:, ~null]])), None
        if ridge.any():
            stacked = [np.eye(self.vectors.shape[1]), np.sqrt(ridge / curvature)[:, None] * self.vectors]
            triangle = np.linalg.qr(np.vstack(stacked), mode="r")
            self.vectors = scipy.linalg.solve_triangular(triangle, self.vectors.T, trans="T").T

    def _set_norms(self, problem: Problem, kept: Any, error: Any) -> None:
        scale, ridge = problem.scale[kept], problem.ridge[kept]
        sizes = np.append(np.hypot(problem.rows.columns.mean, problem.scale[:-1]), 1.0)[kept]
        self._errors = _PRODUCT_ERROR * scale + 2 * EPS * sizes + error
        self._norm = np.sqrt(ridge) if ridge.any() else np.append(scale[:-1], 0.0)

    def _keep(self, units: np.ndarray, strong: np.ndarray, null: np.ndarray) -> np.ndarray:
        """Takes the ``strong`` columns for a basis, and returns their standardised unit vectors."""
        resolved = np.zeros((len(units), len(strong)))
        resolved[strong, np.arange(len(strong))] = units[strong]
        self.null, self._shortening = null, _pseudo_inverse(null * self._norm[:, None])
        self.independent = strong
        self.vectors = self.shortest(resolved)
        return resolved

    def shortest(self, models: np.ndarray) -> np.ndarray:
        """For each column, the model of least norm that gives the same scores."""
        return models - self.null @ (self._shortening @ (models * self._norm[:, None]))

    def consistent(self, gradients: np.ndarray) -> np.ndarray:
        """Each row less its part along the null vectors, blamed on the columns with most rounding."""
        return (
            gradients
            - gradients @ self.null @ _pseudo_inverse(self.null * self._errors[:, None]) * self._errors
        )


class CategoryBasis(Basis):
    """What coded rows imply, with no pass: a category's indicators add up to 1, so its commonest can go."""

    def __init__(self, problem: Problem) -> None:
        live, shares = problem.scale > 0, problem.rows.columns.mean
        spans = [each for each in problem.rows.targets.coding.categories if live[each].any() and live[-1]]
        null = np.zeros((len(live), len(spans)))
        for vector, span in zip(null.T, spans, strict=True):
            vector[span] = live[span]
            live[span[np.argmax(shares[span] * live[span])]] = False
        null[-1] = -1.0 if problem.center is None else problem.center @ null[:-1] - 1.0
        self._set_norms(problem, slice(None), 0.0)
        self._keep(problem.inverse_scale, np.flatnonzero(live), null)


def _along(block: Block, sample: Sample, columns: np.ndarray | None, vectors: np.ndarray) -> np.ndarray:
    """The sample's products of each vector's scores: with the columns and 1, then with the others' scores."""
    weight, center = block.weighted(next(sample.weights(block))), sample.curvature.predictor.center
    rows, center = block.support(weight), center if center is None or columns is None else center[columns]
    predictor, (width, count) = Predictor(center, np.ascontiguousarray(vectors.T)), vectors.shape
    total = np.zeros((count, width + count))
    step = max(_TILES * block.tile_values() // (count + block.size() // block.n_rows), 1)
    for start in range(0, rows.shape[0], step):
        chosen = rows[start : min(start + step, rows.shape[0])]
        batch = block.batch.take(chosen)
        part = block.like(batch if columns is None else batch.with_columns(columns))
        scores = part.product(predictor)
        weighted = scores * block.xp.take(weight, chosen)
        total += np.hstack([part.transposed_product(weighted, center), to_host(weighted @ scores.T)])
    return total


def _pseudo_inverse(matrix: np.ndarray) -> np.ndarray:
    """For columns of any lengths."""
    lengths = np.linalg.norm(matrix, axis=0) + 1e-300
    return np.linalg.pinv(matrix / lengths) / lengths[:, None]
