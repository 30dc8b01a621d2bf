"""A start for least squares beside large categories: conjugate gradients on the normal equations.

Such a fit takes dozens of steps under a diagonal. Here a step reads only the rows' codes, since the numeric
columns' part of the Hessian is summed once, and it keeps no pairs. The preconditioner is that of
`schuss.linear.preconditioners.diagonal`, so the steps keep to the same models of least norm. The default
solver goes on from the result, and proves it.

Reference: Hestenes and Stiefel, "Methods of conjugate gradients for solving linear systems" (1952).
"""

import numpy as np
from scipy.linalg.blas import daxpy

from schuss.linear.data import Batch, InMemory
from schuss.linear.data.sparse import CodedBlock
from schuss.linear.data.statistics import Sums
from schuss.linear.preconditioners.base import cholesky_time, pass_time
from schuss.linear.problem import Problem

Array = np.ndarray
_WORTH_IT = 10
"""Passes that a Gram matrix's factor must cost; and how many times X must outsize the summed part."""
_STEPS_TO_JUDGE, _SLOW = 4, 0.7
"""Poorly linked categories need an elimination. They show as steps that leave this share of the decrement.

A rise ends the steps too: rounding may have taken over, and would move them along the null space.
"""
_ENOUGH = 1e-27
"""Of the residuals' squares. Below this decrement the default solver offers its proof, and takes no step."""
_COLLINEAR = 1e-10
"""A direction with a smaller share of its columns' variance is left to the default solver."""


def suits(problem: Problem) -> bool:
    rows = problem.rows
    if not (isinstance(rows, InMemory) and rows.targets.coding and problem.loss.quadratic):
        return False
    is_plain = problem.fit_intercept and not (problem.has_l1 or problem.ridge.any())
    is_cheap = _WORTH_IT * len(rows.X.places) * rows.n_columns < rows.targets.values
    return is_plain and is_cheap and cholesky_time(rows.n_columns) > _WORTH_IT * pass_time(problem)


def start(problem: Problem) -> Array:
    """Sums are left undivided by the weight, and the intercept follows the coefficients."""
    rows, weight, units = problem.rows, problem.weight, problem.inverse_scale[:-1]
    assert isinstance(rows, InMemory)
    places, means, constant = rows.X.places, rows.columns.mean, float(problem.constant()[-1])
    border, total, unexplained = rows.total(_border, means[places], constant)
    residual, spreads = border[-1].copy(), np.outer(units[places], units[places])
    inverse = np.linalg.pinv(border[:-1, places] * spreads, _COLLINEAR, hermitian=True) * spreads
    diagonal = units**2 / weight
    border[-1], border[-1, places] = means, 0.0  # the levels' shares of the rows, which centre them
    residual -= total * border[-1]

    def hessian_times(step: Array) -> Array:
        change, along = rows.total(CodedBlock.indicator_product, step), border @ step
        change += np.append(step[places], -weight * along[-1]) @ border
        change[places] = along[:-1]
        return change

    coef, step, decrements = np.zeros(rows.n_columns), np.zeros(rows.n_columns), list[float]()
    while True:
        guess = residual * diagonal
        guess[places] = inverse @ residual[places]
        decrements.append(float(guess @ residual))
        *earlier, latest = decrements[-1 - _STEPS_TO_JUDGE :]
        is_slow = len(earlier) == _STEPS_TO_JUDGE and latest > _SLOW**_STEPS_TO_JUDGE * earlier[0]
        if is_slow or not _ENOUGH * abs(unexplained) < latest <= min(earlier, default=latest):
            break
        step *= latest / decrements[-2:][0]
        step += guess
        change = hessian_times(step)
        if not (curvature := float(step @ change)) > _COLLINEAR * latest:
            break
        length = latest / curvature
        coef, residual = daxpy(step, coef, a=length), daxpy(change, residual, a=-length)
        unexplained -= length * latest
    return problem.pack(coef[None], np.array([constant + total / weight - coef @ means]))


def _border(block: CodedBlock, means: Array, constant: float) -> Sums:
    """The products of the centred numeric columns and target with all columns; and its sum and square."""
    table = np.empty((len(means) + 1, block.n_rows))
    np.subtract(block.X.numeric.T, means[:, None], out=table[:-1])
    np.subtract(block.target, constant if block.offset is None else constant + block.offset, out=table[-1])
    sums = block.X.coding.collect(block.tallies(block.weighted(table)))
    gram = block.like(Batch(table.T, block.target)).gram(block.weighted(np.ones(block.n_rows)), None)
    sums[:, block.X.places] = gram[:-1, :-2]
    return Sums((sums, gram[-2, -1], gram[-2, -2]))
