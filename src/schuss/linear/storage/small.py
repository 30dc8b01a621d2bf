"""A small table, read by NumPy: as quick as a kernel at this size, and with no wait for the compiler."""

from typing import Any

import numpy as np

from schuss.linear.storage.block import TALLIES, Block, Curvature, Scorer
from schuss.linear.storage.survey import Moments
from schuss.losses import Loss

Array = np.ndarray


class SmallBlock(Block):
    _design: tuple[Any, Any] = False, None

    def columns(self, center: Any) -> Array:
        """The centred columns and then one of ones, each as a row."""
        if center is not self._design[0]:
            columns = np.empty((self.n_columns + 1, self.n_rows))
            columns[:-1], columns[-1] = self.X.T, 1.0
            if center is not None:
                columns[:-1] -= center[:, None]
            self._design = center, columns
        return self._design[1]

    def scores(self, scorer: Scorer) -> Array:
        return scorer.parameters.dot(self.columns(scorer.center))

    def sweep(self, loss: Loss, scorer: Scorer) -> Array:
        self._keep(scorer, self.scores(scorer))
        terms, outputs = np.array(self._terms(loss, self._scored[1])), len(scorer.parameters)
        products = (terms if self.weight is None else terms * self.weight).dot(self._design[1].T)
        sums = np.zeros(scorer.parameters.size + TALLIES)
        sums[:-TALLIES], sums[-TALLIES:][: len(terms) - outputs] = (
            products[:outputs].ravel(),
            products[outputs:, -1],
        )
        return sums

    def moments(self, weight: Any) -> Moments:
        return self._moments(self.X.astype(np.float64, copy=False), weight)

    def distances(self, center: Any, precision: Array) -> Array:
        return precision @ self.columns(center)[:-1] ** 2

    def scaled_rows(self, rows: Array, scale: Array, center: Any) -> Array:
        return (self.columns(center)[:, rows] * scale).T

    def gram(self, request: Curvature, precision: Array, share: float, basis: Any, pairs: Any) -> Array:
        if pairs or share < 1 or basis is not None:
            return super().gram(request, precision, share, basis, pairs)
        columns = self.columns(request.scorer.center)
        return np.array([(columns * curvature).dot(columns.T) for curvature in self.curvatures(request)])
