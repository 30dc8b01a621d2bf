"""A path of a smooth loss on rows in main memory, on working sets of columns.

Several penalties are solved on the columns that are likely to be needed, and then one pass over all the
columns proves those models or shows which columns were missed (Qian and others, "A fast and scalable
framework for large-scale and ultrahigh-dimensional sparse regression with application to the UK Biobank",
2020). The likely columns are found by extrapolating their gradients, in place of the strong rule, which keeps
far too many when it looks several penalties ahead.
"""

from collections.abc import Iterator

import numpy as np

from schuss.linear.data import InMemory
from schuss.linear.paths.newton import Known, PathNewton, for_many_steps
from schuss.linear.paths.proofs import gaps_on_working_set
from schuss.linear.paths.surrogates import prefers_gram
from schuss.linear.problem import Point, Problem

Array = np.ndarray
_AT_ONCE, _SPARSE_AT_ONCE, _MOST_SLOPES = 12, 8, 2**23
"""Models that one pass over dense or sparse rows proves, unless their dual points would have more numbers."""
_FEWEST = 100
"""Columns that may enter at once. A smaller set takes hardly less time."""
_NEARLY = 0.8
"""A column is kept if its extrapolated gradient comes to this share of its penalty."""


def suits(problem: Problem) -> bool:
    rows = problem.rows
    if not isinstance(rows, InMemory) or problem.outputs > 1 or problem.loss.piecewise:
        return False
    if rows.sparse and problem.center is not None:  # centring would fill in the columns
        return prefers_gram(problem, rows.n_columns, rows.targets.values)
    return problem.has_l1 or prefers_gram(problem, rows.n_columns, rows.targets.values)


def walk(problem: Problem, start: Point, alphas: Array, tol: float) -> Iterator[tuple[Array, float, float]]:
    """Each model, its objective and its proved relative gap. It ends at a model that it cannot find."""
    known = [Known(float(alphas[0]) if len(alphas) else 0.0, start.x, problem.loss_gradient(start))]
    problem = for_many_steps(problem)
    solver, screen = PathNewton(problem, tol, start.loss), _Screen(problem)
    size = max(
        min(_SPARSE_AT_ONCE if problem.rows.sparse else _AT_ONCE, _MOST_SLOPES // problem.rows.n_rows), 1
    )
    while len(alphas):
        models, slopes = solver.solve(
            screen.choose(known, float(alphas[:size][-1])), known[-1], alphas[:size]
        )
        if not len(models):
            return
        group, columns = alphas[: len(models)], screen.columns
        values, gaps, gradients = gaps_on_working_set(
            problem, solver.part, columns, group, models, slopes, tol
        )
        for k in range(screen.review(gradients, group)):
            x = np.zeros(len(start.x))
            x[np.append(columns, -1)] = models[k]
            known, alphas = [known[-1], Known(float(group[k]), x, gradients[k])], alphas[1:]
            yield x, float(values[k]), float(gaps[k])


class _Screen:
    """Chooses the working set. A column's *pull* is the penalty at which it would enter."""

    def __init__(self, problem: Problem) -> None:
        strengths, is_live = problem.lasso[:-1], problem.scale[:-1] > 0
        self._problem, self._live, self._free = problem, np.flatnonzero(is_live), is_live & (strengths == 0)
        self._per_strength = np.divide(
            1.0, strengths, out=np.zeros(len(strengths)), where=is_live & ~self._free
        )
        self.columns = np.zeros(0, np.intp)
        self._missed: Array = np.zeros(len(strengths))

    def choose(self, known: list[Known], alpha: float) -> Array:
        """The columns in use, and those that look like entering by ``alpha``. The last set if it will do."""
        (before, *_), (last, x, gradient), former = known, known[-1], self.columns
        if len(former) == len(self._live):
            return former
        reach = (alpha - last) / (last - before.alpha) if before.alpha > last else 0.0
        pulls = np.maximum(abs(gradient), abs(gradient + reach * (gradient - before.values)))[:-1]
        pulls = np.maximum(pulls * self._per_strength / alpha, self._missed)
        held, has_missed = (x[:-1] != 0) | self._free, self._missed.max() > 1
        pulls[held] = np.inf
        if has_missed:
            pulls[self._missed.argmax()] = np.inf
        most = min(2 * int(held.sum()) + _FEWEST, len(self._live))
        chosen, is_new = np.argpartition(-pulls, most - 1)[:most], np.ones(len(pulls), bool)
        is_new[former] = False
        if len(former) and not (is_new & (pulls > 1))[chosen].any():
            return former
        # A Gram matrix grows by only its new columns, so under squared error there is no need to stock up.
        chosen = np.sort(chosen[pulls[chosen] > _NEARLY * self._problem.loss.quadratic])
        if has_missed:  # the set only grows, so that it cannot cycle
            chosen = np.union1d(chosen, former)
        is_most = 2 * len(chosen) > len(self._live) and len(self._live) < self._problem.rows.n_rows
        self.columns = self._live if is_most else chosen if len(chosen) else self._live[:1]
        return self.columns

    def review(self, gradients: Array, alphas: Array) -> int:
        """How many of these models, from the first, have missed no column."""
        pulls = abs(gradients[:, :-1])
        pulls *= self._per_strength
        pulls[:, self.columns] = 0.0
        pulls /= alphas[:, None]
        self._missed, is_whole = pulls.max(axis=0), pulls.max(axis=1) <= 1
        return len(alphas) if is_whole.all() else int(is_whole.argmin())
