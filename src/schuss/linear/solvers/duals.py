"""Dual points for the certificate, from a preconditioner.

The loss's own slopes are a poor dual point: they leave the whole gradient g for the penalty to pay for. With
any row weights D, such as a sample's curvatures, solve (A.T D A + ridge) d = -g. Changing the slopes by D A d
then cancels g exactly, even with no penalty, and costs about the Newton decrement over the sample's share of
the rows. Without such a solve for all columns, one for some of them, or for the intercepts alone, removes the
part of g that the penalty could least afford. Under L1 the columns are those whose coefficients are not zero.
"""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from schuss.elementwise import where
from schuss.linear.certificate import (
    BACKWARD_ERROR,
    Certificate,
    Proposal,
    Slopes,
    duality_gap,
    tangent_height,
)
from schuss.linear.data import Block, Predictor
from schuss.linear.data.device import to_device
from schuss.linear.preconditioners.base import NEGLIGIBLE_TIME, Preconditioner, pass_time
from schuss.linear.preconditioners.diagonal import Intercepts
from schuss.linear.preconditioners.gram import Gram
from schuss.linear.preconditioners.proximal import Proximal
from schuss.linear.preconditioners.sampling import Curvature, Sample
from schuss.linear.problem import Point, Problem
from schuss.linear.separation import negligible_slope
from schuss.losses import Loss, Softmax

_TAPER = 0.1
"""Of a typical slope. Changes near the minimum are far smaller, and few rows are this near an edge."""
_WORTH_COPYING = 0.3
"""A sample of a smaller share is read sooner from a copy of its rows than by a pass over all."""
_REFINEMENTS, _WORTH_REFINING = 5, 0.1
"""Rounds of iterative refinement, and the most of the squared residual that one may leave."""
_EXPENSIVE_FACE = 30.0
"""Passes. Beyond that, more steps under L1 are a quicker way to a proof."""


@dataclasses.dataclass(frozen=True)
class Correction(Proposal):
    """The change D A d, with d the sum of ``steps``. Each can undo the rounding of those before."""

    sample: Sample
    loss: Loss
    predictor: Predictor
    steps: tuple[Predictor, ...]
    negligible: float = 0.0

    def changes(self, block: Block) -> tuple[Block, Any]:
        if self.sample.joint:
            return block, self.sample.hessian_product(block, self._products(block))
        weights = block.stack(list(self.sample.weights(block)))
        if weights.shape[0] == 1 and self.sample.share < _WORTH_COPYING:
            changed = weights
            if self.negligible:
                slopes = block.each_row(Slopes(self.loss), block.scores(self.predictor))[0]
                changed = where(abs(slopes) < self.negligible, 1.0, weights)
            rows = block.support(changed[0, :])
            if rows.shape[0]:
                block, weights = block.subset(rows), block.xp.take(weights, rows, axis=1)
        return block, weights * self._products(block)

    def _products(self, block: Block) -> Any:
        first, *others = (
            block.product(step)
            if step.parameters[:, :-1].any()
            else to_device(step.parameters[:, -1:], block.target)
            for step in self.steps
        )
        return sum(others, first)


def propose(
    certificate: Certificate,
    problem: Problem,
    point: Point,
    preconditioner: Preconditioner | None,
    last: bool,
) -> bool:
    """Tries dual points, the cheapest first, and says whether one sufficed."""
    slope = math.sqrt(point.slope_square)
    now = Curvature(problem.loss, point.predictor, taper=_TAPER * slope)
    exact = _exact_part(problem, point, preconditioner, last)
    covers = exact is not None and (problem.has_l1 or exact is preconditioner)
    backward = bool(problem.unpenalised.any()) and not covers
    correct = functools.partial(_correct, certificate, problem, point, backward)
    # An earlier factor is as exact for its own weights as a new one. A piecewise loss needs tapered weights.
    earlier = exact.sample if exact and not problem.loss.scalar.piecewise else None

    balanced = abs(point.gradient.reshape(problem.shape)[:, -1]).max() <= BACKWARD_ERROR * slope
    small_sample = covers and earlier and earlier.share < _WORTH_COPYING and not balanced
    most = certificate.tol * point.exact
    # Least squares may end on a gradient that is all rounding, and in which the factor finds nothing to gain.
    is_spent = False
    if exact and earlier and backward and balanced and problem.loss.quadratic:
        is_spent = exact.square(point.gradient) <= most * earlier.share
    if (
        exact is None
        or is_spent
        or (not small_sample and _penalty_alone(problem, point, problem.loss_gradient(point)) <= most)
    ):
        if balanced:
            sufficed = certificate.examine(problem, point, None, backward).suffices
        else:
            (intercepts := Intercepts(problem)).update(now)
            sufficed = bool(correct(intercepts))
        if sufficed or exact is None:
            return sufficed
    if earlier:
        outcome = correct(exact)
        if outcome is not False or problem.loss.quadratic or earlier.curvature.predictor is point.predictor:
            return bool(outcome)
    exact.update(now._replace(floor=exact.sample.curvature.floor) if exact.sample else now)
    return bool(correct(exact))


def _correct(
    certificate: Certificate, problem: Problem, point: Point, backward: bool, solver: Preconditioner
) -> bool | None:
    """Whether a correction, with iterative refinement, sufficed. None if the point is still too far."""
    most_slack = certificate.tol * point.exact + point.loss - tangent_height(problem, point)
    proposal = Correction(solver.sample, problem.loss, point.predictor, (), negligible_slope(problem, point))
    residual, moved, size = problem.steepest(point), np.zeros(len(point.x)), math.inf
    for refinement in range(1 + _REFINEMENTS):
        step = -solver.solve(solver.consistent(residual))
        # The first residual says nothing of the second, to which slopes that were cut down add.
        standardised = np.where(step, residual, 0.0).reshape(problem.shape) * problem.inverse_scale
        size, before = float(np.vdot(standardised, standardised)), size if refinement > 1 else math.inf
        if not np.isfinite(step).all() or not size < _WORTH_REFINING * before or (refinement and not size):
            break
        moved += step
        steps = *proposal.steps, Predictor(problem.center, step.reshape(problem.shape))
        proposal = dataclasses.replace(proposal, steps=steps)
        found = certificate.examine(problem, point, proposal, backward)
        if found.suffices or found.slack > most_slack:
            return found.suffices or None
        residual = problem.penalty.steepest(point.x, found.gradient) + problem.penalty.l2 * moved
        if _penalty_alone(problem, point, found.gradient) <= certificate.tol * point.exact - found.slack:
            residual *= (problem.penalty.l1 == 0) & (problem.penalty.l2 == 0)  # the penalty pays for the rest
    return False


def _penalty_alone(problem: Problem, point: Point, of_loss: np.ndarray) -> float:
    """About the gap if only the intercepts are corrected in this gradient of the loss."""
    gradient = of_loss.copy()
    gradient.reshape(problem.shape)[:, -1] = 0.0
    return duality_gap(problem, point, tangent_height(problem, point), gradient)


def _exact_part(
    problem: Problem, point: Point, preconditioner: Preconditioner | None, last: bool
) -> Preconditioner | None:
    """A preconditioner that is complete for as many columns as can be had."""
    if not problem.has_l1:
        parts = (preconditioner, preconditioner and preconditioner.block)
        return next((each for each in parts if each and each.complete), None)
    face = ((point.x != 0) | (problem.penalty.l1 == 0)).reshape(problem.shape)
    gram = Gram(problem, isinstance(problem.loss, Softmax), np.flatnonzero(face[:, :-1].any(axis=0)))
    gram.face = face
    if isinstance(preconditioner, Proximal) and preconditioner.complete:
        gram.borrow(preconditioner.sampled, preconditioner.sample)
        return gram
    cheap = gram.cost() < _EXPENSIVE_FACE + NEGLIGIBLE_TIME / pass_time(problem)
    return gram if gram.fits() and (cheap or last) else None
