"""A quadratic model of the loss on a working set, and its minimum under the penalty.

Its Hessian is A.T D A for some rows' curvatures D, which may be those of an earlier model. With few columns
it is a Gram matrix, solved exactly. With many sparse ones it is never formed, and coordinate descent works on
the residuals, with Anderson's extrapolation (Bertrand and Massias, "Anderson acceleration of coordinate
descent", 2021).
"""

import math

import numpy as np
from scipy import sparse

from schuss.jit import Kernel, Struct, kernel, unsigned
from schuss.linear.data import Block, InMemory
from schuss.linear.preconditioners.active_set import ActiveSet, definite
from schuss.linear.preconditioners.base import cholesky_time, largest_matrix, pass_time, row_time
from schuss.linear.problem import Problem
from schuss.penalties import shrink

Array = np.ndarray
_NEVER = 1e300
"""The L1 strength that keeps an intercept at zero in a model without one."""
_SWEEP_TIME, _SOLVE_TIME = 150.0, 2.0
"""Nanoseconds for one point of a path: for each stored value, by sweeps; for each entry of a Gram matrix."""
_POINTS_PER_FACTOR = 5
"""Under L1 alone, a factor lasts about this long."""
_EXTRAPOLATED = 6
"""Sweeps, as Bertrand and Massias advise."""
_MOST_ROUNDS, _ROUGH = 400, 0.01
"""A solve ends after so many, or when the worst violation has fallen to this share. Its model is then old."""


def prefers_gram(part: Problem, size: int, values: float) -> bool:
    """For this many columns, with this many stored values."""
    factoring = cholesky_time(size) / (1 if part.ridge.any() else _POINTS_PER_FACTOR)
    return size**2 <= largest_matrix(part) and _SOLVE_TIME * size**2 + factoring < _SWEEP_TIME * values + 1e5


def anderson_weights(residuals: Array) -> Array:
    """Those, summing to 1, of the shortest combination of the rows."""
    products = residuals @ residuals.T
    products += (1e-12 * products.trace() + 1e-300) * np.eye(len(products))
    weights = np.linalg.solve(products / products.trace(), np.ones(len(products)))
    return weights / weights.sum()


class Surrogate:
    """``x`` is its latest minimum. ``curvatures`` is D, without the rows' weights."""

    curvatures: Array
    cost = 0.0
    """That of `set_curvatures`, in passes over the working set."""

    def __init__(self, part: Problem, x: Array) -> None:
        self.part, self.x = part, x
        self._l1 = part.lasso.copy()
        self._l1[-1] = 0.0 if part.fit_intercept else _NEVER

    def set_curvatures(self, curvatures: Array) -> None:
        """Takes up new curvatures. `set_gradient` must follow."""
        raise NotImplementedError

    def set_gradient(self, at: Array, gradient: Array, apart: Array | None) -> None:
        """Gives it this gradient at ``x``, or at a model whose scores are those of x less ``apart``."""
        raise NotImplementedError

    def minimise(self, alpha: float, violation: float) -> bool:
        """True if no gradient is off by more than the share ``violation`` of its penalty's."""
        raise NotImplementedError

    def _row_weights(self) -> Array:
        rows = self.part.rows
        assert isinstance(rows, InMemory)
        return self.curvatures * (1.0 if rows.weight is None else rows.weight) / self.part.weight


class GramSurrogate(Surrogate):
    def set_curvatures(self, curvatures: Array) -> None:
        self.curvatures, part = curvatures, self.part
        self.adopt(part.rows.total(_gram, self._row_weights(), part.center))

    def adopt(self, hessian: Array) -> None:
        rows, size = self.part.rows, len(hessian)
        self.hessian, self._solver = hessian, ActiveSet(definite(hessian))
        time = rows.n_rows * row_time(size, rows.targets.values / rows.n_rows) + cholesky_time(size)
        self.cost = time / (pass_time(self.part) + 20.0 * rows.n_rows)

    def set_gradient(self, at: Array, gradient: Array, apart: Array | None) -> None:
        self._gradient = gradient.copy() if apart is None else gradient + self.hessian @ (self.x - at)

    def minimise(self, alpha: float, violation: float) -> bool:
        self._solver.minimise(self._gradient, alpha * self._l1, alpha * self.part.ridge, self.x)
        return True


def _gram(block: Block, weights: Array, center: Array | None) -> Array:
    return block.gram(block.own(weights), center)


class _Columns(Struct):
    """Those of A, with each row times the root of its weight in the Hessian. The intercept follows them."""

    starts: Array
    rows: Array
    values: Array
    means: Array
    """In the Hessian's weights, which add up to ``total``."""
    curvatures: Array
    total: float


class ColumnSurrogate(Surrogate):
    def __init__(self, part: Problem, x: Array) -> None:
        super().__init__(part, x)
        assert isinstance(part.rows, InMemory)
        X = part.rows.X if part.center is None else part.rows.X - part.center
        X = sparse.csc_array(X, dtype=np.float64)
        # In order of length, since a processor that misjudges where a short loop ends loses half its time.
        self._order = np.argsort(np.diff(X.indptr), kind="stable")
        self._X = X[:, self._order]
        self._alpha, self._trend = math.nan, tuple[Array, ...]()
        """Under squared error: the last penalty, and how x and the residual moved as that changed by 1."""

    def set_curvatures(self, curvatures: Array) -> None:
        self.curvatures, X = curvatures, self._X
        weights = self._row_weights()
        self._roots, total = np.sqrt(weights), float(weights.sum())
        means, diagonal = np.empty((2, X.shape[1]))
        self._columns = _Columns(X.indptr, X.indices, np.empty(X.nnz), means, diagonal, total)
        _weigh(self._columns, X.data, self._roots, float(self.part.fit_intercept))

    def set_gradient(self, at: Array, gradient: Array, apart: Array | None) -> None:
        self._at, self._of_intercept = at.copy(), gradient[-1]
        self._gradient = gradient[self._order] - gradient[-1] * self._columns.means
        # The change of scores that the coefficients alone make, in the Hessian's weights.
        self._residual = self._roots * (0.0 if apart is None else apart - (self.x[-1] - at[-1]))

    def minimise(self, alpha: float, violation: float) -> bool:
        columns, residual = self._columns, self._residual
        x, origin, l1, l2 = (each[self._order] for each in (self.x, self._at, self._l1, self.part.ridge))
        l1, l2 = alpha * l1, alpha * l2
        every, goal = np.arange(len(x)), math.nan
        models, residuals = np.empty((_EXTRAPOLATED, len(x))), np.empty((_EXTRAPOLATED, len(residual)))

        def sweep(chosen: Array, count: int) -> float:
            state, shift = (
                (x, residual, models[:count], residuals[:count]),
                float(columns.means @ (x - origin)),
            )
            return _sweeps(columns, chosen, self._gradient, l1, l2, state, shift)

        def value(x: Array, residual: Array) -> float:
            step = x - origin
            curved = residual @ residual - columns.total * (columns.means @ step) ** 2
            return float(self._gradient @ step + 0.5 * curved + l1 @ abs(x) + 0.5 * (l2 * x) @ x)

        def try_out(guess: Array, its_residual: Array) -> None:
            if value(guess, its_residual) < value(x, residual):
                x[:], residual[:] = guess, its_residual

        before, change = (x.copy(), residual.copy()), alpha - self._alpha
        if self._trend:  # a lasso's path is piecewise linear
            try_out(x + change * self._trend[0], residual + change * self._trend[1])
        for _ in range(_MOST_ROUNDS):
            worst = sweep(every, 1)
            if math.isnan(goal):
                goal = violation if self.part.loss.quadratic else max(violation, _ROUGH * min(worst, 1.0))
            if worst <= goal:
                break
            sweep(active := np.flatnonzero(x != 0), _EXTRAPOLATED)
            trail, guess = models[:, : len(active)], x.copy()
            weights = anderson_weights(np.diff(trail, axis=0) * np.sqrt(columns.curvatures[active]))
            guess[active] = weights @ trail[1:]
            try_out(guess, weights @ residuals[1:])
        if self.part.loss.quadratic and change < 0:
            self._trend = (x - before[0]) / change, (residual - before[1]) / change
        self.x[self._order], self._alpha = x, alpha
        if self.part.fit_intercept:
            self.x[-1] = self._at[-1] - self._of_intercept / columns.total - columns.means @ (x - origin)
        return worst <= violation


@kernel
def _weigh(columns: _Columns, values: Array, roots: Array, centres: float) -> None:
    for j in range(len(columns.means)):
        total = square = 0.0
        for at in range(unsigned(columns.starts[j]), unsigned(columns.starts[j + 1])):
            root = roots[unsigned(columns.rows[at])]
            columns.values[at] = value = values[at] * root
            total, square = total + value * root, square + value * value
        columns.means[j] = mean = centres * total / columns.total
        columns.curvatures[j] = max(square - mean * total, 1e-12 * square) + 1e-300


def _coordinate_descent(
    columns: _Columns,
    chosen: Array,
    gradient: Array,
    l1: Array,
    l2: Array,
    state: tuple[Array, ...],
    shift: float,
) -> float:
    """Rounds of coordinate descent, each recorded. Returns the worst gradient's error, over its penalty's."""
    x, residual, models, residuals = state
    worst = 0.0
    for number in range(len(models)):
        for k in range(len(chosen)):
            j = unsigned(chosen[k])
            span = range(unsigned(columns.starts[j]), unsigned(columns.starts[j + 1]))
            slope, curvature = gradient[j] + l2[j] * x[j], columns.curvatures[j] + l2[j]
            for at in span:
                slope += columns.values[at] * residual[unsigned(columns.rows[at])]
            rate = 1.0 / curvature
            new = shrink(x[j] - (slope - columns.total * columns.means[j] * shift) * rate, l1[j] * rate)
            step = new - x[j]
            x[j] = models[number, k] = new
            if step != 0.0:
                for at in span:
                    residual[unsigned(columns.rows[at])] += step * columns.values[at]
                shift += step * columns.means[j]
                worst = max(worst, abs(step) * curvature / (l1[j] + l2[j] * abs(new) + 1e-300))
        for i in range(len(residual)):
            residuals[number, i] = residual[i]
    return worst


_sweeps = Kernel(_coordinate_descent, exact=True)
"""Exact, so that its sums are not vectorised: sparse columns are too short to repay that."""
