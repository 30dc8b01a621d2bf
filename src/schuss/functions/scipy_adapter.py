"""Schuss as a method of ``scipy.optimize.minimize``."""

from collections.abc import Callable
from typing import Any

from schuss.functions.interface import minimize
from schuss.functions.result import Result


def scipy_method(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    hess: Any = None,
    hessp: Any = None,
    constraints: Any = (),
    maxiter: int | None = None,
    disp: bool = False,
    **settings: Any,
) -> Result:
    """Pass this as SciPy's ``method``; its ``options`` are the settings of `schuss.minimize`.

    SciPy's own ``maxiter`` and ``disp`` work too. Constraints other than bounds, and Hessians, are refused.

    >>> from scipy.optimize import minimize, rosen
    >>> minimize(rosen, [-1.2, 1], method=scipy_method).x.round(5)
    array([1., 1.])
    """
    if constraints:
        raise ValueError("Schuss handles bounds, but no other constraints.")
    if hess is not None or hessp is not None:
        raise ValueError("Schuss uses gradients only: leave out hess and hessp.")
    if maxiter is not None:
        settings.setdefault("max_iter", maxiter)
    result = minimize(fun, x0, args=args, **settings)
    if disp:
        print(result)
    return result
