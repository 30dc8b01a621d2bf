"""Dense Hessians from a sample of the rows: how large a sample to take, what it costs, and what it gives."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from schuss.linear.preconditioners.base import (
    Preconditioner,
    cholesky_time,
    largest_matrix,
    pass_time,
    row_time,
    values_read,
)
from schuss.linear.preconditioners.basis import Basis
from schuss.linear.preconditioners.sampling import Curvature, Sample, class_pairs, gram
from schuss.linear.problem import Problem
from schuss.losses import Softmax

_VALUES_PER_REQUEST = 2**22
"""The Gram matrices that one pass returns hold at most 32 MB, or are a single one."""
_ROWS_PER_COLUMN = 8, 12, 20, 40, 80, 160, 320, 640, 1280
"""The sizes of sample to choose from. Below the first, it is too far from the Hessian to be of use."""
_FEWEST_ROWS = 2000
"""A smaller sample saves no time that matters."""
_WORTH_SAMPLING = 0.6
"""Above this share, drawing rows costs more than it saves."""
_FALL, _FALL_WITHOUT_A_PENALTY = 16.0, 40.0
"""The logarithm of the factor by which a typical fit lowers its gap."""
_UPDATES = {False: 3, True: 8}
"""How many Hessians a typical fit takes, by whether its loss has linear tails."""
_SELECTING = 2.0
"""Passes that it takes to copy some of the columns."""
_MISSED = 0.25
"""A diagonal that is wrong by this share shows that an even sample has missed rare rows."""
_TIME_PER_PAIR = 1.5
"""Nanoseconds for a row's entry in a contingency table. Drawing a sample would take about as long as all."""


class SampledHessian(Preconditioner):
    """Makes a Hessian for each score, or with ``joint``, one for all the classes of a softmax.

    Few rows are in doubt between any two classes, so a sample for each pair costs hardly more than one for
    each class. With ``columns``, the Hessian is that of those and the intercept.
    """

    mean_curvature = 1.0

    def __init__(self, problem: Problem, joint: bool = False, columns: np.ndarray | None = None) -> None:
        super().__init__(problem)
        self.columns, self._kept = columns, slice(None) if columns is None else np.append(columns, -1)
        self._width = width = problem.shape[1] if columns is None else len(columns) + 1
        self._pairs = class_pairs(problem.outputs) if joint else []
        self.complete = joint or not isinstance(problem.loss, Softmax)
        self._evenly = problem.loss.quadratic
        self._grams, self._pass = len(self._pairs) or problem.outputs, pass_time(problem)
        rows = problem.rows
        self._row_time = row_time(width, rows.targets.values / rows.n_rows if rows.sparse else math.inf)
        self._wanted = self._taken = self._plan()
        """The share of the rows that an average Gram matrix should get, and got at the last update."""
        self._sampled = min(self.share * self._grams / problem.outputs, 1.0)
        """The share that they would take between them."""
        if columns is None and rows.targets.coding and rows.targets.coding.is_small:
            self._row_time = min(self._row_time, _TIME_PER_PAIR * values_read(rows) ** 2 / 2)
            self._wanted = self._taken = 1.0

    def _plan(self) -> float:
        """A sample of m rows leaves about width / m of the gap after a step. Weighs that against its cost."""
        problem, n_rows = self.problem, self.problem.rows.n_rows
        updates = 1 if problem.loss.quadratic else _UPDATES[problem.loss.scalar.linear_tail]
        of_all = updates * self._grams * n_rows * self._row_time / self._pass
        best, least = 1.0, of_all + 1
        for ratio in _ROWS_PER_COLUMN:
            share = max(ratio * self._width, _FEWEST_ROWS) * problem.outputs / self._grams / n_rows
            if share > 1:
                break
            fall = _FALL_WITHOUT_A_PENALTY if problem.unpenalised.any() else _FALL
            if (cost := share * of_all + fall / math.log(ratio / 2)) < least:
                best, least = share, cost
        return best

    @property
    def share(self) -> float:
        return self._wanted if self._wanted < _WORTH_SAMPLING else 1.0

    @property
    def _sizes(self) -> tuple[int, int]:
        """How many Hessians there are, and the side of each."""
        outputs = self.problem.outputs
        return (1, outputs * self._width) if self._pairs else (outputs, self._width)

    def fits(self) -> bool:
        count, size = self._sizes
        return count * size**2 <= largest_matrix(self.problem)

    def cost(self) -> float:
        (count, size), n_rows = self._sizes, self.problem.rows.n_rows
        sampling = self._grams * n_rows * (self.share * self._row_time + 8)
        sampling += self._grams * _SELECTING * self._pass / self.problem.outputs * (self.columns is not None)
        return (sampling + 6e4 * len(self._pairs) + count * cholesky_time(size)) / self._pass

    def refine(self, thoroughly: bool = False) -> bool:
        # Few pairs of classes are in doubt in any row. Past the rows of one whole Gram matrix for each class,
        # slow steps are due to the Hessian's age, and only a failed proof is worth all the rows of all pairs.
        most = 1.0 if thoroughly else min(self.problem.outputs / self._grams, 1.0)
        self._wanted = max(min(3 * self._taken, most), self._wanted)
        return self.sample.share < 1

    def successor(self) -> Preconditioner | None:
        joint = None if self.complete else type(self)(self.problem, True, self.columns)
        return joint if joint and joint.fits() else None

    def hessians(self, curvature: Curvature, basis: Basis | None = None) -> np.ndarray:
        """With the ridge, in the basis if there is one and else in standardised units."""
        precision = None if self._evenly or self.share == 1 else self._precision
        self.sample, self._taken = Sample(curvature, self.share, precision, bool(self._pairs)), self._wanted
        hessians = self._joint(basis) if self._pairs else self._gather(basis, ())
        diagonals = hessians.reshape(len(hessians), -1)[:, :: hessians.shape[1] + 1]
        if self._evenly and self.share < 1 and basis is None:
            # Under squared error the columns' statistics give the true diagonal.
            known = np.append(self.problem.rows.columns.square_about(self.problem.center), 1.0)[self._kept]
            if (abs(diagonals - known * self._units**2) > _MISSED * known * self._units**2).any():
                self._evenly = False
                return self.hessians(curvature, basis)
        self.mean_curvature = float(diagonals.sum()) / diagonals.size or 1.0
        # What has no curvature gets enough to be factored, and too little to matter.
        if np.count_nonzero(diagonals) < diagonals.size:
            diagonals[diagonals == 0] = 1e-15 * self.mean_curvature
        diagonals += 1e-32 * self.mean_curvature
        ridge = self.problem.ridge[self._kept]
        if basis is None:
            diagonals += np.tile(ridge * self._units**2, self.problem.outputs if self._pairs else 1)
        elif ridge.any():
            self._own_blocks(hessians)[...] += basis.vectors.T * ridge @ basis.vectors
        if self._pairs and self.shifts_freely:
            # No step goes where all classes move together, so any curvature there serves.
            typical = self._own_blocks(hessians).mean(axis=0) / self.problem.outputs
            self._blocks(hessians)[...] += typical[:, None]
        return hessians

    def _gather(self, basis: Basis | None, pairs: Any) -> np.ndarray:
        rows, weight = self.problem.rows, self.problem.weight
        if basis is not None and basis.independent is None:
            return rows.total(gram, self.sample, pairs, self.columns, basis.vectors) / weight
        grams = rows.total(gram, self.sample, pairs, self.columns, None)
        grams *= self._units / weight
        grams *= self._units[:, None]
        return grams if basis is None else grams.take(basis.independent, 1).take(basis.independent, 2)

    def _joint(self, basis: Basis | None) -> np.ndarray:
        width = self._width if basis is None else basis.vectors.shape[1]
        hessians = np.zeros((1, *[self.problem.outputs * width] * 2))
        blocks, step = self._blocks(hessians), max(_VALUES_PER_REQUEST // width**2, 1)
        for start in range(0, len(self._pairs), step):
            pairs = self._pairs[start : start + step]
            first, second = np.transpose(pairs)
            blocks[first, :, second] = blocks[second, :, first] = -self._gather(basis, pairs)
        self._own_blocks(hessians)[...] = -blocks.sum(axis=2)
        return hessians

    def _blocks(self, joint: np.ndarray) -> np.ndarray:
        return joint.reshape(2 * (self.problem.outputs, joint.shape[1] // self.problem.outputs))

    def _own_blocks(self, hessians: np.ndarray) -> np.ndarray:
        """A view of each score's Hessian."""
        return np.einsum("kikj->kij", self._blocks(hessians)) if self._pairs else hessians

    @cached_property
    def _units(self) -> np.ndarray:
        return self.problem.inverse_scale[self._kept]

    @cached_property
    def _precision(self) -> np.ndarray:
        precision = np.zeros(self.problem.shape[1])
        precision[self._kept] = self._units**2
        return precision[:-1]
