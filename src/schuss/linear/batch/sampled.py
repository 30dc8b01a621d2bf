"""Hessians from a sample of the rows: how large a sample to take, what it costs, and what it gives."""

import functools
import itertools
import math

import numpy as np

from schuss.linear.batch.metric import Metric, pass_cost
from schuss.linear.objective import Objective, Point
from schuss.linear.storage.block import Curvature
from schuss.losses import Softmax

_VALUES_PER_REQUEST = 2**22


class Sampled(Metric):
    """Makes a Hessian for each score, or with ``joint``, one for all the classes of a softmax.

    The joint Hessian is a sum over pairs of classes. Few rows are in doubt between any two, so a sample for
    each pair costs hardly more than one for each class.
    """

    def __init__(self, objective: Objective, joint: bool = False) -> None:
        super().__init__(objective)
        (outputs, width), rows = objective.shape, objective.rows
        self._pairs = list(itertools.combinations(range(outputs), 2)) if joint else []
        self.complete = joint or not isinstance(objective.loss, Softmax)
        self._evenly = objective.loss.quadratic
        self._grams, self._pass = len(self._pairs) or outputs, pass_cost(objective)
        self._row_cost = width * (width / 30 + 3.0)
        if rows.sparse:
            self._row_cost = min(self._row_cost, 50 + 1.5 * (rows.census.values / rows.n_rows) ** 2)
        self._wanted = self._taken = self._plan()
        """The share of the rows that an average Gram matrix should get, and got at the last renewal."""

    def _plan(self) -> float:
        """A sample of m rows leaves about width / m of the gap after a step. Weighs that against its cost."""
        (outputs, width), n_rows = self.objective.shape, self.objective.rows.n_rows
        renewals = 1 if self.objective.loss.quadratic else 3
        of_all = renewals * self._grams * n_rows * self._row_cost / self._pass
        best, least = 1.0, of_all + 1
        for ratio in (8, 12, 20, 40, 80, 160, 320):
            share = max(ratio * width, 2000) * outputs / self._grams / n_rows
            if share > 1:
                break
            if (cost := share * of_all + 16 / math.log(ratio / 2)) < least:
                best, least = share, cost
        return best

    @property
    def share(self) -> float:
        return self._wanted if self._wanted < 0.6 else 1.0

    def cost(self) -> float:
        outputs, width = self.objective.shape
        count, size = (1, outputs * width) if self._pairs else (outputs, width)
        sampling = self._grams * self.objective.rows.n_rows * (self.share * self._row_cost + 8)
        return (sampling + 6e4 * len(self._pairs) + count * size**2 * (size / 80 + 10)) / self._pass

    def sharpen(self) -> None:
        self._wanted = min(3 * self._taken, 1.0)

    def gap(self, point: Point, decrement: float) -> float:
        # An exponential tail holds twice the decrement.
        # A sample, or leaving out how classes interact, may hide more.
        return decrement * (2.0 if self.exact else 4.0 if self.complete else 50.0)

    def hessians(self, request: Curvature, basis: np.ndarray | None = None) -> np.ndarray:
        """With the penalty, in the basis if there is one and else in standardised units."""
        objective, l2 = self.objective, self.objective.penalty.l2
        self.exact, self._taken = self.share == 1 and self.complete, self._wanted
        hessians = self._joint(request, basis) if self._pairs else self._gather(request, basis, None)
        diagonals = hessians.reshape(len(hessians), -1)[:, :: hessians.shape[1] + 1]
        if self._evenly and self.share < 1:
            # Under squared error the survey knows the true diagonal, which shows if rare rows were missed.
            self._evenly, known = False, self._true_diagonal()
            if (abs(diagonals - known) > 0.25 * known).any():
                return self.hessians(request, basis)
        self.curvature = float(diagonals.sum()) / diagonals.size or 1.0
        if np.count_nonzero(diagonals) < diagonals.size:
            diagonals[diagonals == 0] = 1e-15 * self.curvature
        diagonals += 1e-32 * self.curvature + (self._ridge if l2 and basis is None else 0.0)
        if l2 and basis is not None:
            self._own_blocks(hessians)[...] += l2 * basis[:-1].T @ basis[:-1]
        if self._pairs and self.shifts_freely:
            # No step goes where all classes move together, so any curvature there serves.
            typical = self._own_blocks(hessians).mean(axis=0) / objective.outputs
            self._blocks(hessians)[...] += typical[:, None]
        return hessians

    def _gather(self, request: Curvature, basis: np.ndarray | None, pairs: list | None) -> np.ndarray:
        precision = None if self._evenly else self._precision
        grams = self.objective.rows.total("gram", request, precision, self.share, basis, pairs)
        grams *= self._factors if basis is None else 1 / self.objective.weight
        return grams

    def _joint(self, request: Curvature, basis: np.ndarray | None) -> np.ndarray:
        width = self.objective.shape[1] if basis is None else basis.shape[1]
        hessians = np.zeros((1, *[self.objective.outputs * width] * 2))
        blocks, step = self._blocks(hessians), max(_VALUES_PER_REQUEST // width**2, 1)
        for start in range(0, len(self._pairs), step):
            pairs = self._pairs[start : start + step]
            first, second = np.transpose(pairs)
            blocks[first, :, second] = blocks[second, :, first] = -self._gather(request, basis, pairs)
        self._own_blocks(hessians)[...] = -blocks.sum(axis=2)
        return hessians

    def _blocks(self, joint: np.ndarray) -> np.ndarray:
        return joint.reshape(2 * (self.objective.outputs, joint.shape[1] // self.objective.outputs))

    def _own_blocks(self, hessians: np.ndarray) -> np.ndarray:
        """A view of each score's Hessian."""
        return np.einsum("kikj->kij", self._blocks(hessians)) if self._pairs else hessians

    def _true_diagonal(self) -> np.ndarray:
        objective, survey = self.objective, self.objective.rows.survey
        offset = survey.mean if objective.center is None else survey.mean - objective.center
        return np.append(survey.variance + offset**2, 1.0) * objective.inverse_scale**2

    @functools.cached_property
    def _precision(self) -> np.ndarray:
        return self.objective.inverse_scale[:-1] ** 2

    @functools.cached_property
    def _factors(self) -> np.ndarray:
        return self.objective.inverse_scale / self.objective.weight * self.objective.inverse_scale[:, None]

    @functools.cached_property
    def _ridge(self) -> np.ndarray:
        ridge = self.objective.ridge.reshape(self.objective.shape) * self.objective.inverse_scale**2
        return ridge.reshape(1, -1) if self._pairs else ridge
