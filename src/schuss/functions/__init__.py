"""A user's function or formula as an objective: `minimize` and what is built on it."""

from schuss.functions.interface import compare, minimize
from schuss.functions.result import Result
from schuss.functions.scipy_adapter import scipy_method

__all__ = ["Result", "compare", "minimize", "scipy_method"]
