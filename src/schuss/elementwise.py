"""The functions that rules and losses are written with.

Each takes numbers or the arrays of any array-API library. Inside a kernel, `schuss.jit` replaces it with
a scalar version that vectorises. That is how one formula serves every path.
"""

from typing import Any

import numpy as np

Value = Any
"""A number, or an array of them."""


def namespace(value: Value) -> Any:
    """The array library that ``value`` belongs to."""
    if isinstance(value, (np.ndarray, float, int, np.generic)):
        return np
    from array_api_compat import array_namespace

    return array_namespace(value)


def sqrt(x: Value) -> Value:
    return namespace(x).sqrt(x)


def exp(x: Value) -> Value:
    return namespace(x).exp(x)


def log(x: Value) -> Value:
    """The logarithm of a positive, finite ``x``."""
    return namespace(x).log(x)


def log1p(x: Value) -> Value:
    """``log(1 + x)`` for ``x`` between 0 and 1."""
    return namespace(x).log1p(x)


def floor(x: Value) -> Value:
    return namespace(x).floor(x)


def where(condition: Value, yes: Value, no: Value) -> Value:
    """``yes`` where the condition holds, else ``no``. With arrays, one of the two must be an array."""
    return namespace(condition).where(condition, yes, no)


def maximum(x: Value, floor: Value) -> Value:
    """The larger of the two. A NaN in ``x`` stays NaN."""
    return np.maximum(x, floor) if isinstance(x, np.ndarray) else where(x < floor, floor, x)


def minimum(x: Value, ceiling: Value) -> Value:
    """The smaller of the two. A NaN in ``x`` stays NaN."""
    return np.minimum(x, ceiling) if isinstance(x, np.ndarray) else where(x > ceiling, ceiling, x)
