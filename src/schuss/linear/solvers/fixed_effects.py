"""A start for least squares beside large categories: conjugate gradients on the normal equations.

Such a fit takes dozens of steps under a diagonal. Here a step reads only the rows' codes, since the numeric
columns' part of the Hessian is summed once, and it keeps no pairs. The preconditioner is that of
`schuss.linear.preconditioners.diagonal`, so the steps keep to the same models of least norm. The default
solver goes on from the result, and proves it.

Reference: Hestenes and Stiefel, "Methods of conjugate gradients for solving linear systems" (1952).
"""

import numpy as np

from schuss.linear.data import InMemory
from schuss.linear.data.compiled import CodedBlock
from schuss.linear.data.statistics import Sums
from schuss.linear.preconditioners.base import cholesky_time, pass_time
from schuss.linear.problem import Problem

Array = np.ndarray
_WORTH_IT = 10
"""Passes. A Gram matrix whose factor costs less than that ends the fit sooner."""
_STEPS_TO_JUDGE, _SLOW = 4, 0.7
"""Poorly linked categories need an elimination. They show as steps that leave this share of the decrement.

A rise ends the steps too: rounding may have taken over, and would move them along the null space.
"""
_ROUNDING = 1e-29
"""Of the first decrement: what the rounding of the normal equations leaves."""
_COLLINEAR = 1e-10
"""Numeric columns with a smaller share of their variance left are left to the default solver."""


def suits(problem: Problem) -> bool:
    rows = problem.rows
    if not (isinstance(rows, InMemory) and rows.targets.coding and problem.loss.quadratic):
        return False
    is_plain = problem.fit_intercept and not (problem.has_l1 or problem.ridge.any())
    return is_plain and cholesky_time(rows.n_columns) > _WORTH_IT * pass_time(problem)


def start(problem: Problem) -> Array:
    rows, means, units = problem.rows, problem.rows.columns.mean, problem.inverse_scale[:-1]
    assert isinstance(rows, InMemory)
    places, mean = rows.X.places, float(problem.constant()[-1])
    shares = means.copy()
    shares[places] = 0.0
    sums, level = (each / problem.weight for each in rows.total(_border, means[places], mean))
    crossed, residual = sums[:-1], sums[-1] - level * shares
    own, spreads = crossed[:, places], np.outer(units[places], units[places])
    inverse, diagonal = np.linalg.pinv(own * spreads, _COLLINEAR, hermitian=True) * spreads, units**2

    def hessian_times(step: Array) -> Array:
        change = rows.total(CodedBlock.indicator_product, step) / problem.weight
        change += step[places] @ crossed - shares * (shares @ step)
        change[places] = crossed @ step
        return change

    coef, step, decrements = np.zeros(rows.n_columns), np.zeros(rows.n_columns), list[float]()
    while True:
        guess = residual * diagonal
        guess[places] = inverse @ residual[places]
        decrements.append(float(guess @ residual))
        *earlier, latest = decrements[-1 - _STEPS_TO_JUDGE :]
        is_slow = len(earlier) == _STEPS_TO_JUDGE and latest > _SLOW**_STEPS_TO_JUDGE * earlier[0]
        if is_slow or not _ROUNDING * decrements[0] < latest <= min(earlier, default=latest):
            return problem.pack(coef[None], np.array([mean + level - coef @ means]))
        step *= latest / decrements[-2:][0]
        step += guess
        change = hessian_times(step)
        length = latest / float(step @ change)
        coef += length * step
        residual -= length * change


def _border(block: CodedBlock, means: Array, mean: float) -> Sums:
    """The products of the centred numeric columns and target with all columns; and that target's sum."""
    table = np.empty((len(means) + 1, block.n_rows))
    np.subtract(block.X.numeric.T, means[:, None], out=table[:-1])
    table[-1] = block.target - (mean if block.offset is None else mean + block.offset)
    weighted = block.weighted(table)
    sums = block.X.coding.collect(block.tallies(weighted))
    sums[:, block.X.places] = weighted @ table[:-1].T
    return Sums((sums, weighted[-1].sum()))
