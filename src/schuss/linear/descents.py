"""The two kinds of descent: at a rate of our choosing, and the textbook's, at the user's."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from schuss.errors import DivergenceError
from schuss.linear import stochastic
from schuss.linear.batch import newton, row_space, shortcuts
from schuss.linear.batch.named import RuleGuide, at_given_rate
from schuss.linear.batch.solver import Solver
from schuss.linear.objective import Objective
from schuss.linear.options import Options
from schuss.linear.stochastic import dual
from schuss.losses import Kinked

Start = tuple[np.ndarray, np.ndarray] | None
"""Coefficients, a row for each score, and intercepts."""
Epoch = tuple[np.ndarray, float]
"""A model and its objective."""


def default_solver(
    objective: Objective, start: Start, tol: float, tunes_delta: bool = False, watched: bool = False
) -> Solver:
    """For an objective that has been `centered`. If it is ``watched``, the points on the way matter too."""
    kinked = isinstance(objective.loss.scalar, Kinked)
    if not kinked:
        tol = min(tol, 1e-5)  # further out, a quadratic says too little; and the last steps are the quickest
    kind: type[Solver] = Solver
    if newton.suits(objective):
        kind = newton.Newton
    elif shortcuts.wants_working_set(objective):
        kind = shortcuts.WorkingSet
    elif dual.suits(objective) and (kinked or not start) and not watched:
        kind = dual.DualAscent
    elif row_space.suits(objective):
        kind = row_space.RowSpace
    if start:
        x = objective.pack(*start)
    else:
        x = shortcuts.start_from_sample(objective) if kind is Solver else objective.constant()
    return kind(objective, x, tol, tunes_delta)


class Descent:
    """Iterating gives each epoch, and ends if the optimum is reached or nothing more can be done."""

    objective: Objective
    usual_epochs = 1000
    separable = False

    def __init__(self, options: Options) -> None:
        self.options = options
        self._good_enough: float | None = None

    def __iter__(self) -> Iterator[Epoch]:
        raise NotImplementedError

    def check(self, curve: list[float]) -> None:
        """Raises if the finished curve shows divergence."""

    def reached_optimum(self, x: np.ndarray, value: float) -> bool:
        """Whether ``value`` is within ``tol`` of the minimum, which the default solver finds from ``x``."""
        if self._good_enough is None:
            tol = self.options.tolerance
            referee = default_solver(self.objective.centered(), self.objective.unpack(x), tol / 10)
            best, self.separable = referee.run(1000), referee.separable
            lowest = best.exact - referee.gap if referee.converged else -math.inf
            self._good_enough = lowest * (1 + tol) + 4 * referee.objective.noise(best)
        return value <= self._good_enough


class Automatic(Descent):
    def __init__(self, objective: Objective, options: Options, start: Start) -> None:
        super().__init__(options)
        tol, objective = options.tolerance, objective.centered()
        # Far out, a loss has no curvature to go by, so a start that is worse than none is dropped.
        if (
            start
            and not objective.at(objective.pack(*start)).exact <= objective.at(objective.constant()).exact
        ):
            start = None
        self._guide = None
        if options.batch_size or options.update_rule():
            self._guide = functools.partial(
                stochastic.EpochGuide if options.batch_size else RuleGuide, options=options
            )
            x = objective.pack(*start) if start else objective.constant()
            self._solver = Solver(objective, x, tol, options.tunes_delta, polishes=False, guide=self._guide)
        else:
            self._solver = default_solver(objective, start, tol, options.tunes_delta, options.early_stopping)
        if tol and not options.batch_size:
            self.usual_epochs = 10_000

    def __iter__(self) -> Iterator[Epoch]:
        tol = self.options.tolerance
        for point in self._solver:
            self.objective = self._solver.objective
            yield point.x, point.exact
        if not tol:
            yield from itertools.repeat((point.x, point.exact))
        # A rule creeps up to the tolerance, where an estimate of the gap is at its weakest. So the referee
        # has the last word, and the rule goes on if it must.
        if self._guide and self._solver.converged and not self.reached_optimum(point.x, point.exact):
            further = Solver(self.objective, point.x, tol * 1e-6, polishes=False, guide=self._guide)
            for later in further:
                point = min(point, later, key=lambda each: each.exact)
                yield point.x, point.exact
                if self.reached_optimum(point.x, point.exact):
                    return

    def reached_optimum(self, x: np.ndarray, value: float) -> bool:
        self.separable = self._solver.separable
        if self.separable or (self._solver.converged and not self._guide):
            return self._solver.converged
        hopeful = self._solver.converged or self._solver.gap < 1e3 * self.options.tolerance * value
        return hopeful and super().reached_optimum(x, value)


class AtGivenRate(Descent):
    def __init__(self, objective: Objective, options: Options, start: Start) -> None:
        super().__init__(options)
        if options.tunes_delta:
            tuner = default_solver(objective.centered(), None, 1e-6, tunes_delta=True)
            tuner.run(1000)
            objective = dataclasses.replace(objective, loss=tuner.objective.loss)
        self.objective = objective
        self._start = objective.pack(*start) if start else np.zeros(math.prod(objective.shape))

    def __iter__(self) -> Iterator[Epoch]:
        options, tol, previous = self.options, self.options.tolerance, math.inf
        rule, schedule = options.update_rule(), options.schedule()
        assert rule and schedule
        if options.batch_size:
            epochs = stochastic.epochs_at_given_rate(self.objective, self._start, options)
        else:
            epochs = at_given_rate(self.objective, self._start, rule, schedule)
        for x, value in epochs:
            if not math.isfinite(value) or (value > previous and value > 1e9 * self._no_progress):
                raise self._diverged(value)
            yield x, value
            # The referee is called once progress is slow enough for the minimum to be near.
            near = self._good_enough is not None or abs(previous - value) < 10 * tol * value
            if near and self.reached_optimum(x, value):
                return
            previous = value

    @functools.cached_property
    def _no_progress(self) -> float:
        """The objective at the start, or at zero if that is higher."""
        starts = (self._start, 0 * self._start) if self._start.any() else (self._start,)
        return max(self.objective.at(x).exact for x in starts)

    def check(self, curve: list[float]) -> None:
        growing = all(before < after for before, after in itertools.pairwise(curve[-10:]))
        if growing and curve[-1] > (10 if len(curve) > 4 else 1e9) * self._no_progress:
            raise self._diverged(curve[-1])

    def _diverged(self, value: float) -> DivergenceError:
        self.objective.rows.survey  # noqa: B018  (it raises if the data are to blame)
        return DivergenceError(
            f"The fit diverged at learning_rate={self.options.learning_rate!r}: the objective grew to"
            f' {value:.3g}. Lower the rate, standardise the columns, or set learning_rate="auto"'
        )
