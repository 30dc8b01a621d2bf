"""Wide data with few rows. With no L1 term the best model is a combination of the rows.

So in an orthonormal basis of the rows' span the same problem has no more columns than rows, and a Gram
metric solves it whatever the columns' scales. The basis is as large as X, so it is never held: it is X times
small matrices, a tile of columns at a time.
"""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator

import numpy as np

from schuss.linear.batch.gram import WIDEST
from schuss.linear.batch.metric import CHEAP, pass_cost
from schuss.linear.batch.solver import Solver
from schuss.linear.objective import Objective, Point
from schuss.linear.storage import InMemory

_TILE_VALUES = 2**18


def suits(objective: Objective) -> bool:
    rows = objective.rows
    wide = rows.n_rows <= WIDEST and rows.n_columns > max(rows.n_rows, 100)
    return wide and isinstance(rows, InMemory) and not objective.penalty.l1


def _cost(objective: Objective) -> float:
    """Rough nanoseconds for the change of basis and a fit in it."""
    rows = objective.rows
    return rows.n_rows**2 * (rows.n_columns / 20 + rows.n_rows * objective.outputs / 2)


def is_dear(objective: Objective) -> bool:
    """Whether other ways are worth trying first."""
    return _cost(objective) > 5 * CHEAP


class RowSpace(Solver):
    """Descends as usual for as long as the change of basis would take. If that is not enough, makes it."""

    def __iter__(self) -> Iterator[Point]:
        objective, rows = self.objective, self.objective.rows
        assert isinstance(rows, InMemory)
        steps = int((_cost(objective) - CHEAP) / pass_cost(objective) / 2) if is_dear(objective) else 0
        yield from itertools.islice(super().__iter__(), steps)
        if self.converged or self.separable:
            return
        basis = _Basis(objective, rows)
        reduced = InMemory(basis.coordinates, rows.target, rows.weight, rows.n_jobs)
        part = dataclasses.replace(objective, rows=reduced, center=None).centered()
        inner = Solver(part, part.constant(), self._tol, self._tunes_delta)
        center = 0.0 if objective.center is None else objective.center
        # Going back to the columns is dear on a large table, so there it is done only once.
        for point in [inner.run(10_000)] if steps else inner:
            coef, intercept = part.unpack(point.x)
            coef = basis.combine(coef)
            self.objective = dataclasses.replace(objective, loss=inner.objective.loss)
            yield self.objective.at(np.column_stack([coef, intercept + coef @ (center - basis.mean)]).ravel())
        self.converged, self.separable, self.gap = inner.converged, inner.separable, inner.gap


class _Basis:
    """The basis is ``tile.T @ factors[0] @ ...``, orthonormal in the units that the norm is taken in."""

    def __init__(self, objective: Objective, rows: InMemory) -> None:
        self._rows = rows
        self.mean = rows.survey.mean * objective.fit_intercept
        self._units = (
            1.0 * (objective.scale[:-1] > 0) if objective.penalty.l2 else objective.inverse_scale[:-1]
        )
        self._used = np.ones(rows.n_rows) if rows.weight is None else 1.0 * (rows.weight > 0)
        self._X = rows.X.tocsc() if rows.sparse else rows.X
        values, vectors = np.linalg.eigh(self._sum(lambda tile: tile @ tile.T))
        largest, rank = values[-1] or 1.0, int(self._used.sum()) - objective.fit_intercept
        if rank and values[-rank] > 1e-7 * largest:
            self._factors = [vectors[:, -rank:] / np.sqrt(values[-rank:])]
            self.coordinates = vectors[:, -rank:] * np.sqrt(values[-rank:])
        else:
            # As in `schuss.linear.batch.basis`, a second Gram matrix resolves what the first cannot.
            self._factors = [vectors / np.sqrt(np.maximum(values, 1e-14 * largest))]
            values, vectors = np.linalg.eigh(self._sum(lambda tile: (part := self._vectors(tile)).T @ part))
            kept = values >= min(1e-12, values[-1])
            self._factors.append(vectors[:, kept] / np.sqrt(values[kept] + 1e-300))
            self.coordinates = self._sum(lambda tile: tile @ self._vectors(tile))

    def _vectors(self, tile: np.ndarray) -> np.ndarray:
        return functools.reduce(operator.matmul, self._factors, tile.T)

    def _map(self, function: Callable[[np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
        def of_tile(start: int) -> np.ndarray:
            columns = slice(start, start + width)
            tile = (self._X[:, columns].toarray() if self._rows.sparse else self._X[:, columns]) - self.mean[
                columns
            ]
            tile *= self._units[columns]
            return function(tile if self._rows.weight is None else tile * self._used[:, None])

        width = max(512, _TILE_VALUES // self._rows.n_rows)
        return self._rows.map(of_tile, range(0, self._rows.n_columns, width))

    def _sum(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return functools.reduce(operator.iadd, self._map(function))

    def combine(self, coef: np.ndarray) -> np.ndarray:
        """Coefficients for the columns of X, from those for the coordinates."""
        if len(self._factors) == 1:
            shares = coef @ self._factors[0].T
            return np.hstack(list(self._map(lambda tile: shares @ tile))) * self._units
        return np.hstack(list(self._map(lambda tile: coef @ self._vectors(tile).T))) * self._units
