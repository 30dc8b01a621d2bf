"""Coordinates for columns that are collinear, or so nearly that a Gram matrix cannot tell.

A Gram matrix squares the condition number, and so resolves singular values only down to 1e-8. A second one,
of the rows as whitened by the first, resolves the rest, as a QR factor would, and still adds up over blocks.
"""

import math

import numpy as np
import scipy.linalg

from schuss.linear.objective import EPS, Objective, Point
from schuss.linear.storage import Scorer
from schuss.linear.storage.block import Curvature
from schuss.losses import SquaredError


class Basis:
    """``vectors`` whiten the data and span the models of least norm.

    The norm is that of the penalty, or with none, of standardised coefficients.
    """

    def __init__(self, objective: Objective, share: float, curvature: float) -> None:
        self._objective, self._sampled = objective, share < 1
        inverse_scale, live = objective.inverse_scale, np.flatnonzero(objective.scale)
        request = Curvature(SquaredError(), Scorer(objective.center, np.zeros((1, objective.shape[1]))))

        def gram(basis: np.ndarray | None) -> np.ndarray:
            sums = objective.rows.total("gram", request, inverse_scale[:-1] ** 2, share, basis, None)
            return sums[0] / objective.weight

        values, directions = np.linalg.eigh(
            (gram(None) * inverse_scale * inverse_scale[:, None])[np.ix_(live, live)]
        )
        rough = np.zeros((len(inverse_scale), len(live)))
        rough[live] = directions * inverse_scale[live, None] / np.sqrt(np.maximum(values, 1e-14 * values[-1]))
        values, directions = np.linalg.eigh(gram(rough))
        vectors = rough @ directions

        # A direction is null if the data vary along it by no more than the rounding of their own entries.
        sizes = np.append(np.hypot(objective.rows.survey.mean, objective.scale[:-1]), 1.0)
        blur = np.linalg.norm(vectors * (3e-14 * objective.scale + 2 * EPS * sizes)[:, None], axis=0)
        null = values <= np.maximum(blur**2, 16 * EPS * values[-1])
        self._null, self._blur = vectors[:, null], np.maximum(blur[null], 1e-7)
        self._norm = np.append(np.ones(len(sizes) - 1) if objective.penalty.l2 else objective.scale[:-1], 0.0)
        self.vectors = self.shortest(vectors[:, ~null] / np.sqrt(values[~null]))
        if objective.penalty.l2:
            stacked = [
                np.eye(self.vectors.shape[1]),
                math.sqrt(objective.penalty.l2 / curvature) * self.vectors[:-1],
            ]
            triangle = np.linalg.qr(np.vstack(stacked), mode="r")
            self.vectors = scipy.linalg.solve_triangular(triangle, self.vectors.T, trans="T").T

    def shortest(self, models: np.ndarray) -> np.ndarray:
        """For each column, the model of least norm that gives the same scores."""
        if not self._null.size:
            return models
        null = self._null * self._norm[:, None]
        lengths = np.linalg.norm(null, axis=0)
        return (
            models - self._null / lengths @ np.linalg.lstsq(null / lengths, models * self._norm[:, None])[0]
        )

    def misses(self, point: Point) -> bool:
        """Whether the gradient shows that a direction null in the sample is not null in all the rows."""
        if not (self._sampled and self._null.size):
            return False
        of_loss = point.gradient - self._objective.penalty.l2 * point.x * self._objective.penalised
        along = np.abs(of_loss.reshape(self._objective.shape) @ self._null)
        return bool((along > 10 * self._blur * math.sqrt(point.slope_square)).any())
