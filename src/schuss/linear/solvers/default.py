"""The default solver: which method suits a problem, where it starts, and how far past ``tol`` it goes."""

import dataclasses
from typing import Any

import numpy as np

from schuss.linear.certificate import Certificate
from schuss.linear.data import Rows
from schuss.linear.data.rows import STRIDE
from schuss.linear.preconditioners.base import pass_time
from schuss.linear.problem import Problem
from schuss.linear.solvers import fixed_effects, newton, sdca, working_set
from schuss.linear.solvers.base import Iterate, Solver, Start, last_iterate, proved_iterate
from schuss.linear.solvers.continuation import polishing_aim
from schuss.linear.solvers.loop import Descent
from schuss.losses import Kinked, LogLoss, Softmax

_LOOSEST_SMOOTH_TOL = 1e-5
"""Further out, a Newton step says too little of the gap; and the last steps are the quickest."""
_ROWS_PER_COLUMN, _SLOW_PASS = 40, 3e6
"""A start from a sample needs this many informative rows a column, and a pass of this many nanoseconds."""
_ALIKE = 0.1
"""Of each variance. The sample's must be more, and its mean's squared error less, as they are by far in an
even sample."""
_ROUGH_TOL, _OWN_PRECISION_TOL, _MOST_ROUGH_STEPS = 1e-3, 1e-7, 30
"""How far a start is taken: to below a sample's own error, or to what float32 can resolve."""


def default_solver(
    problem: Problem,
    start: Start,
    tol: float,
    tunes_delta: bool = False,
    watched: bool = False,
    hurried: bool = False,
) -> Solver:
    """For a problem that has been `centered`.

    If it is ``watched``, the points on the way matter too. If it is ``hurried``, the user has set ``tol``.
    """
    kinked = isinstance(problem.loss.scalar, Kinked)
    tol = tol if kinked else min(tol, _LOOSEST_SMOOTH_TOL)
    x, aim = problem.pack(*start) if start else problem.constant(), polishing_aim(problem, tol, hurried)
    if newton.suits(problem):
        return newton.Newton(problem, x, tol, aim)
    if working_set.suits(problem):
        return working_set.WorkingSet(problem, x, tol, tunes_delta)
    if tol and sdca.suits(problem) and (kinked or not start) and not watched:
        return sdca.DualAscent(problem, x, tol)
    if not (start or watched) and fixed_effects.suits(problem):
        return Descent(problem, fixed_effects.start(problem), tol, aim)
    if not start and (found := _in_own_precision(problem, x)):
        return Descent(
            problem, found.x, tol, aim, tunes_delta, is_likely_solved=found.promising and not tunes_delta
        )
    return Descent(problem, x if start else _on_a_sample(problem, x), tol, aim, tunes_delta)


def reference_solve(certificate: Certificate, problem: Problem, x: np.ndarray) -> None:
    """Bounds the minimum for a descent that makes no dual points, by the default solver from ``x``."""
    if certificate.examined and certificate.examined[0].loss.unsmoothed == problem.loss.unsmoothed:
        return
    tighter = Certificate(certificate.tol / 10)
    solver = default_solver(problem.centered(), problem.unpack(x), tighter.tol, hurried=True)
    proved_iterate(solver, tighter)
    certificate.adopt(tighter)


def _in_own_precision(problem: Problem, constant: np.ndarray) -> Iterate | None:
    """The solution under float32 products, where that is safe and saves time."""
    rough = problem.rows.in_own_precision(problem.outputs)
    if not rough or problem.far_from_zero.any() or isinstance(problem.loss.scalar, Kinked):
        return None
    solver = Descent(dataclasses.replace(problem, rows=rough), constant, _OWN_PRECISION_TOL)
    return last_iterate(solver, _MOST_ROUGH_STEPS)


def _on_a_sample(problem: Problem, constant: np.ndarray) -> np.ndarray:
    """The solution on a sample of the rows, where that is safe and saves time."""
    rows, found = problem.rows, None
    if pass_time(problem) > _SLOW_PASS and _are_enough(rows.n_rows / STRIDE, problem):
        settings = problem.loss, problem.penalty, problem.outputs, problem.fit_intercept, problem.center
        found = rows.on_a_sample(_rough_solution, settings, _moments(rows), constant)
    return constant if found is None else found


def _rough_solution(
    sample: Rows, settings: Any, whole: np.ndarray, constant: np.ndarray
) -> np.ndarray | None:
    """None if the sample is unlike the ``whole``, as when it misses rare rows or is a run of sorted ones."""
    problem, (means, variances) = Problem(sample, *settings), whole
    if not (sample.targets.moments.weight and _are_enough(sample.n_rows, problem)):
        return None
    own_means, own_variances = _moments(sample)
    unlike = (own_variances < _ALIKE * variances) | ((own_means - means) ** 2 > _ALIKE * variances)
    if unlike[variances > 0].any():
        return None
    found = last_iterate(Descent(problem, _on_a_sample(problem, constant), _ROUGH_TOL), _MOST_ROUGH_STEPS)
    return found.x if found.promising or not isinstance(problem.loss, (LogLoss, Softmax)) else None


def _are_enough(count: float, problem: Problem) -> bool:
    """Where one class is rare, or most counts are zero, only the other rows are informative."""
    loss, target, share = problem.loss, problem.rows.targets.moments, problem.outputs**-1.5
    if isinstance(loss, LogLoss):
        share = 4 * target.variance
    elif loss.positive and loss.asymptotic:  # a small mean with little spread is a rate, not a rare count
        share = min(max(target.mean, target.mean**2 / (target.variance or 1.0)), 1.0)
    return count * share > _ROWS_PER_COLUMN * problem.rows.n_columns


def _moments(rows: Rows) -> np.ndarray:
    """The means of the columns and the target, and their variances."""
    columns, target = rows.columns, rows.targets.moments
    return np.column_stack([[columns.mean, columns.variance], [target.mean, target.variance]])
