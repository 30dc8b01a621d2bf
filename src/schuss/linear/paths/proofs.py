"""The duality gaps of `schuss.linear.certificate`, for several penalties at once.

As there, a solver only proposes the models and the dual points, and their sums are measured here.
"""

import math
from typing import Any

import numpy as np

from schuss.elementwise import Value
from schuss.linear.certificate import BACKWARD_ERROR, ENTRY_ERROR, Certificate, Slopes, gaps
from schuss.linear.data import Block, InMemory, Predictor
from schuss.linear.problem import Point, Problem
from schuss.losses import Loss
from schuss.penalties import Penalty, shrink


def gaps_on_working_set(
    problem: Problem,
    part: Problem,
    columns: np.ndarray,
    alphas: np.ndarray,
    models: np.ndarray,
    slopes: np.ndarray | None,
    tol: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The objective, the relative gap and v, for models on some ``columns``, each under its own penalty.

    ``part`` is the problem on those columns, with rows in main memory and one score. ``slopes`` has a dual
    point for each model; None stands for the loss's own. A column outside adds nothing to a gap if its v is
    within its L1 strength. Otherwise the gap is infinite, as is any that is not within ``tol``.
    """
    rows, kept = part.rows, np.append(columns, -1)
    assert isinstance(rows, InMemory)
    table = np.empty((len(models), rows.n_rows)) if slopes is None else slopes
    request = part.loss, Predictor(part.center, models), table, slopes is None
    losses, heights, squares, rises, falls = rows.total(_tangents, *request).T / part.weight
    shares = np.ones((2, len(models)))
    if problem.fit_intercept:
        # Slopes of one sign are scaled toward zero until they cancel the rest. A tangent's height is concave
        # in its slope, zero at zero and at most the loss, so it falls by at most that share of the loss.
        shares = np.minimum(rises, falls) / (np.array([rises, falls]) + 1e-300)
        heights = heights - (1 - shares.min(axis=0)) * losses
    gradients = problem.rows.total(_gradients, table, shares, problem.center) / problem.weight
    beyond = abs(gradients) > np.outer(alphas, problem.lasso)
    beyond[:, kept] = False
    has_missed = (beyond & (problem.scale > 0)).any(axis=1)

    # As a rule the plain gaps suffice, and are found together. The certificate then allows for rounding.
    penalty, v = Penalty(np.outer(alphas, part.lasso), np.outer(alphas, part.ridge)), gradients[:, kept]
    v[:, -1] = shrink(v[:, -1], BACKWARD_ERROR * np.sqrt(squares)) * problem.fit_intercept
    values = losses + np.sum(penalty.l1 * abs(models) + 0.5 * penalty.l2 * models * models, axis=1)
    bounds = np.maximum(gaps(penalty, models, losses, heights, v), 0.0)
    proved = np.where(bounds < tol * (values - bounds), bounds / values, math.inf)
    for k in np.flatnonzero((proved == math.inf) & ~has_missed):
        x, value, certificate = models[k], values[k], Certificate(tol)
        point = Point(x, value, x, value, losses[k], squares[k], (0.0, 0.0), Predictor(part.center, x[None]))
        if certificate.judge(part.scaled(alphas[k]), point, heights[k], v[k], 0.0, backward=False).suffices:
            proved[k] = certificate.gap(value)
    return values, np.where(has_missed, math.inf, proved), gradients


def gaps_from_sums(
    problem: Problem,
    alphas: np.ndarray,
    models: np.ndarray,
    losses: np.ndarray,
    gradients: np.ndarray,
    roots: np.ndarray,
    sizes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Objectives and relative gaps under squared error, from a Gram matrix whose diagonal is ``roots**2``.

    The dual point is the residuals less their mean. Its sums were not measured at the model, so each is taken
    at the worse end of its rounding error, for terms of these ``sizes`` in a score.
    """
    live, scores = problem.scale > 0, ENTRY_ERROR * (abs(models) @ problem.scale)
    mean = abs(gradients[:, -1]) * problem.fit_intercept
    errors = np.outer(BACKWARD_ERROR * sizes + scores + mean, roots)[:, live]
    x, v = models[:, live], gradients[:, live]
    v += np.copysign(errors, v)
    if problem.fit_intercept:
        v[:, -1] = errors[:, -1] = 0.0
    l1, l2 = np.outer(alphas, problem.lasso[live]), np.outer(alphas, problem.ridge[live])
    penalty, doubt = (
        Penalty(l1, l2),
        2 * np.vecdot(abs(x), errors) + (BACKWARD_ERROR * sizes + scores) * sizes,
    )
    values = losses + np.sum(l1 * abs(x) + 0.5 * l2 * x * x, axis=1)
    bounds = gaps(penalty, x, losses, losses - mean**2, v) + doubt
    return values, np.where(bounds < values, bounds / (values - bounds), math.inf)


def _tangents(block: Block, loss: Loss, predictor: Predictor, table: np.ndarray, own: bool) -> np.ndarray:
    """Projects ``table`` in place. Sums the loss, T, and the slopes: squared, above zero and below it."""
    products, slopes, sums = block.with_offset(block.product(predictor)), block.own(table), []
    for scores, given in zip(products[:, None], slopes[:, None], strict=True):
        found, value = block.each_row(Slopes(loss), scores)
        height = value
        if not own:
            found, height = block.each_row(_Height(loss), scores, given)
        given[:] = found
        sums.append((value, height))
    weighted = block.weighted(slopes)
    total, size = weighted.sum(axis=1), abs(weighted).sum(axis=1)
    return np.column_stack([sums, np.vecdot(weighted, slopes), (size + total) / 2, (size - total) / 2])


def _gradients(block: Block, table: np.ndarray, shares: np.ndarray, center: Any) -> np.ndarray:
    slopes = block.own(table)
    scaled = slopes * np.where(slopes > 0, shares[0, :, None], shares[1, :, None])
    return block.transposed_product(block.weighted(scaled), center)


class _Height(Slopes):
    def apply(self, target: Value, scores: Any, slopes: Any, scratch: Any) -> Value:
        self.loss.project(target, slopes)
        return -self.loss.apply_conjugate(target, scores, slopes)
