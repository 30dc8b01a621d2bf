"""The default solver's steps: L-BFGS on top of a preconditioner, or proximal Newton under L1.

References: Nocedal, "Updating quasi-Newton matrices with limited storage" (1980); Andrew and Gao, "Scalable
training of L1-regularized log-linear models" (2007), for L1 under a diagonal.

A preconditioner is updated once the passes made since the last update have cost as much as a new one, and
only if the model has moved or progress is slow. The thresholds were chosen by timing the benchmark's fits.
"""

import math

import numpy as np

from schuss.descent.compact_lbfgs import CompactLBFGS
from schuss.linear.certificate import duality_gap
from schuss.linear.preconditioners.base import pass_time
from schuss.linear.preconditioners.diagonal import Diagonal
from schuss.linear.preconditioners.proximal import Proximal
from schuss.linear.preconditioners.sampling import Curvature
from schuss.linear.preconditioners.selection import Selection
from schuss.linear.problem import Point, Problem
from schuss.linear.solvers.line_search import ANY_DESCENT, CAREFUL_SEARCH, EXACT_SEARCH, search_along
from schuss.losses import Kinked

_FEWEST_PAIRS, _MOST_PAIRS, _TIME_PER_PAIR = 5, 30, 25.0
"""Between these, the memory is as long as keeps its cost, in nanoseconds a parameter, well under a pass's."""
_CHEAP_HESSIAN = 1.4
"""Passes. If the true Hessian costs less, every step may as well have its own."""
_MOVED, _MOVED_ACROSS_A_KNOT = 0.003, 1e-5
"""A fall of this share of the objective has changed the curvature enough for an update to pay.

The second is for a piecewise loss, whose curvature jumps.
"""
_SETTLED = 1e-6
"""After a smaller fall, an update seldom changes the Hessian, except along a tail."""
_SLOW, _VERY_SLOW = 0.05, 0.3
"""Shares of the decrement that a step leaves: worth an update of one pass's cost; worth a larger sample."""
_FIRST_DAMPING, _LEAST_DAMPING = 0.01, 1e-9
"""`Curvature.damping` falls tenfold after a good step, and rises after a short one (Marquardt)."""
_UNFORESEEN = 100.0
"""A fall of this many times the decrement shows that the preconditioner overrates some curvature."""
_SHORT_STEP, _GOOD_STEP = 0.3, 0.5
"""Shares of the preconditioner's own step."""
_UNMOVED = 1e-13
"""A smaller relative change in a model is the rounding of a projection, and is not worth a pass."""
_FLOOR = 1e-10
"""Every row's least curvature, over the objective. Steps along a tail die away here, short of rounding."""
_LIKELY_EIGENVALUE, _LEAST_EIGENVALUE = 1e-9, 1e-20
"""The flattest direction's share of a column's curvature: as it is seldom below, and as rounding hides."""


class Stepper:
    """Call `assess` on a point, then `step` from it. Subclasses step in other ways."""

    patience = 20
    """How many steps may bring no progress before the descent counts as stalled."""
    whitens = False
    """Whether it needs `Preconditioner.contract`."""
    provable: float
    """About the duality gap that a dual point would now have."""

    _pair: tuple[np.ndarray, np.ndarray, float]

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._selection = Selection(problem, self.whitens)
        self.preconditioner = self._selection.current
        self._newton, self._passes, size = False, 0, math.prod(problem.shape)
        pairs = min(max(pass_time(problem) / size / _TIME_PER_PAIR, _FEWEST_PAIRS), _MOST_PAIRS)
        self._memory = CompactLBFGS(int(pairs), size)
        self._damping = _FIRST_DAMPING * problem.loss.scalar.linear_tail
        self._updated_at: Point | None = None
        self._decrement = self._earlier = self._ratio = math.inf
        self._stretch, self._is_new, self._hidden = 1.0, True, 0.0
        self._floor = _FLOOR * (problem.loss.scalar.vanishing_tail and bool(problem.unpenalised.any()))

    def retune(self, problem: Problem) -> None:
        """Goes on with the same data and another setting of the loss."""
        self.problem, self._updated_at = problem, None
        self._memory.clear()
        self._selection.forget()

    def update(self, point: Point) -> Point:
        """Renews the preconditioner. A new one may move the point to an equal one of less norm."""
        is_new = self._is_new or self.preconditioner is not self._selection.current
        preconditioner = self.preconditioner = self._selection.current
        floor = self._floor * point.value
        preconditioner.update(Curvature(self.problem.loss, point.predictor, self._damping, floor=floor))
        if is_new and (x := self.least_norm(point.x)) is not point.x:
            point = self.problem.at(x)
        self._updated_at, self._cost, self._is_new = point, preconditioner.cost(), False
        self._newton = preconditioner.exact and self._cost < _CHEAP_HESSIAN
        # L-BFGS makes up for most of a rough preconditioner's age.
        wait = max(4 * self._cost, 2 * self._passes) if preconditioner.rough else 0.7 * self._cost
        self._due = self._passes + wait
        if not preconditioner.rough:
            self._memory.clear()
            self._stretch = 1.0
        ridge, spread = self.problem.ridge[:-1], self.problem.scale[:-1] ** 2
        curvature = spread * (point.slope_square / (2 * point.loss + 1e-300))
        paid_for = spread > 0
        if preconditioner.block and preconditioner.block.complete:
            paid_for[preconditioner.block.columns] = False
        self._compliances = [
            paid_for / (ridge + least * curvature + 1e-300)
            for least in (_LEAST_EIGENVALUE, _LIKELY_EIGENVALUE)
            if not preconditioner.complete
        ]
        return point

    def least_norm(self, x: np.ndarray) -> np.ndarray:
        """The model of least norm that has the same scores, or ``x`` itself if it is that already."""
        shape, scale = self.problem.shape, self.problem.scale
        if not x.reshape(shape)[:, :-1].any() or (shortest := self.preconditioner.least_norm(x)) is x:
            return x
        change, size = (abs(each.reshape(shape) * scale).max() for each in (shortest - x, x))
        return shortest if change > _UNMOVED * size else x

    def restart(self, point: Point) -> bool:
        """After a failed step, drops whatever may have misled it. False if nothing could have."""
        if self._updated_at is point and not len(self._memory):
            return False
        self.retune(self.problem)
        return True

    def recover(self, point: Point, failures: int) -> bool:
        """Mends what a failed dual point may be due to. True if the point must be assessed anew."""
        if failures > 1 and self.escalate(stalled=False):
            return True
        if self.problem.loss.scalar.piecewise and not self.preconditioner.rough:
            self._measure(self.update(point))  # the proposal has left it tapered
        return False

    def escalate(self, stalled: bool) -> bool:
        """Takes a larger sample, or after a stall, drops the floor or takes the next preconditioner."""
        if not self.preconditioner.refine(thoroughly=True):
            if stalled and self._floor:
                self._floor = 0.0  # times an outlier's square, it can hide a direction
            elif not (stalled and self._selection.advance()):
                return False
        self._is_new = True
        self.retune(self.problem)
        return True

    def assess(self, point: Point, goal: float) -> Point:
        """Sets `provable`, and returns the point to go on from."""
        quadratic, since = self.problem.loss.quadratic, self._updated_at
        due = since is not None and since is not point and self._passes >= self._due
        moved = _MOVED
        if self.problem.loss.scalar.piecewise and not self.preconditioner.rough:
            moved = 0.0 if isinstance(self.problem.loss.scalar, Kinked) else _MOVED_ACROSS_A_KNOT
        if since is None or (
            due and not quadratic and (self._newton or since.value - point.value >= moved * point.value)
        ):
            point, due = self.update(point), False
        self._measure(point)
        if due and not self.preconditioner.rough and self.provable > goal and self._is_slow():
            if self._ratio > _VERY_SLOW:
                self.preconditioner.refine()
            self._measure(point := self.update(point))
        if self._selection.pays_to_advance(self._passes, self.provable, goal):
            self._selection.advance()
            self._measure(point := self.update(point))
        return point

    def _is_slow(self) -> bool:
        """Whether an update would speed the descent enough to pay for itself."""
        if self.problem.loss.quadratic:
            return self._ratio > _VERY_SLOW and self.preconditioner.sample.share < 1
        since, point = self._updated_at, self._point
        if since and since.value - point.value < _SETTLED * point.value and not self.problem.loss.asymptotic:
            return self._ratio > _VERY_SLOW
        return self._ratio > _SLOW * self._cost**0.5

    def _measure(self, point: Point) -> None:
        problem, preconditioner = self.problem, self.preconditioner
        before, self._point = self._decrement, point
        if isinstance(preconditioner, Proximal):
            self._target, self._decrement = preconditioner.target(point)
        else:
            self._steepest = problem.steepest(point)
            self._free = ((point.x != 0) | (self._steepest != 0)) if problem.has_l1 else None
            needless = preconditioner.rough and len(self._memory) and not problem.has_l1
            self._plain = None if needless else self._precondition(self._steepest)
            if self._plain is not None:
                self._decrement = 0.5 * abs(float(self._steepest.dot(self._plain)))
        # L-BFGS lowers the decrement unevenly, so progress is judged over the last two steps.
        over_two = math.sqrt(self._decrement / (self._earlier or 1.0)) or 1.0
        self._ratio, self._earlier = min(self._decrement / (before or 1.0), over_two), before
        if preconditioner.complete or isinstance(preconditioner, Proximal):
            self.provable = self._decrement / preconditioner.sample.share
        else:
            self.provable = self._by_penalty(0)

    def distance(self) -> float:
        """A cautious guess at how far the assessed point is above the minimum."""
        if self.preconditioner.rough:
            return self._by_penalty(1)
        return 2 * self._decrement  # which an exponential tail holds

    def _by_penalty(self, likely: int) -> float:
        """The most that the value could fall if the penalty were the only curvature there is."""
        problem, point, preconditioner = self.problem, self._point, self.preconditioner
        gradient = point.gradient.reshape(problem.shape)
        coef, known = gradient[:, :-1], self._decrement * (not preconditioner.rough)
        if isinstance(preconditioner, Diagonal):
            coef, known = preconditioner.centered(gradient), preconditioner.known_fall(gradient)
        if not problem.has_l1:
            return known + 0.5 * float(np.einsum("kj,kj,j", coef, coef, self._compliances[likely]))
        of_loss = np.pad(coef, ((0, 0), (0, 1))).ravel() - problem.penalty.l2 * point.x
        return min(
            known + duality_gap(problem, point, point.loss, of_loss), self._decrement / _LIKELY_EIGENVALUE
        )

    def _precondition(self, gradient: np.ndarray) -> np.ndarray:
        if self._free is None:
            return self.preconditioner.solve(gradient)
        assert isinstance(self.preconditioner, Diagonal)
        shape = self.problem.shape
        return self.preconditioner.divide(gradient.reshape(shape), self._free.reshape(shape)).ravel()

    def _direction(self, point: Point) -> np.ndarray:
        if isinstance(self.preconditioner, Proximal):
            return self._target - point.x
        if self._plain is not None and not len(self._memory):
            return -self._plain
        direction = -self._memory.solve(self._steepest, lambda each: self._stretch * self._precondition(each))
        return direction if self._free is None else direction * self._free

    def step(self, point: Point, noise: float, thorough: bool) -> Point | None:
        """The next point, or None if no lower one was found."""
        piecewise, proximal = self.problem.loss.scalar.piecewise, isinstance(self.preconditioner, Proximal)
        thorough &= not self.preconditioner.rough
        flatness = EXACT_SEARCH if thorough else CAREFUL_SEARCH if piecewise else ANY_DESCENT
        found, lengths = search_along(
            self.problem, point, self._direction(point), noise, flatness, not proximal
        )
        if lengths:
            self.count_passes(len(lengths), lengths[-1])
        if found is not None:
            self._learn(found.x - point.x, found.gradient - point.gradient)
            fall = point.value - found.value
            self._hidden += fall * (fall > _UNFORESEEN * self._decrement)
            if self._hidden > self._floor * point.value > 0:  # more than any tail below the floor could give
                self._floor = 0.0
                self.retune(self.problem)
        return found

    def count_passes(self, passes: int, length: float = 1.0) -> None:
        """Notes what a step cost, and how much of the preconditioner's own step it took."""
        self._passes += passes
        near = self._decrement < 0.01 * self._point.value
        if length < _SHORT_STEP and near and not self.problem.loss.scalar.piecewise:
            self.preconditioner.refine()  # so near the minimum, an overshoot shows rows that were missed
        if self._damping:
            factor = 0.1 if length > _GOOD_STEP else 1 / length
            self._damping = min(max(self._damping * factor, _LEAST_DAMPING), 1.0)

    def _learn(self, step: np.ndarray, change: np.ndarray) -> None:
        if isinstance(self.preconditioner, Proximal):
            self.preconditioner.learn(step, change)
        elif not self._newton:
            change = change if self._free is None else change * self._free
            self._remember(step, change)
            curvature, spread = float(step @ change), self.preconditioner.square(change)
            if curvature > 0 and spread > 0:
                self._stretch = curvature / spread

    def _remember(self, step: np.ndarray, change: np.ndarray) -> None:
        """Stores the pair as it would have been, had the step before ended at its line's minimum.

        On a quadratic that gives conjugate gradients, with no pass for a line search (corrections for
        conjugacy; Vlček and Lukšan, 2015). It is done only if the two pairs agree with one symmetric Hessian
        to a tenth, and are not parallel.
        """
        if len(self._memory):
            last_step, last_change, last_curvature = self._pair
            forth, back = float(step.dot(last_change)), float(last_step.dot(change))
            both = float(step.dot(change)) * last_curvature
            if (forth - back) ** 2 < 0.01 * both and 0 < forth * back < 0.9999 * both:
                step = step - forth / last_curvature * last_step
                change = change - back / last_curvature * last_change
        self._pair = step, change, float(step.dot(change))
        self._memory.add(step, change)
