"""The operations of a tape as Python source, and the functions that its names stand for."""

import math
from typing import Any

import numpy as np

from schuss.functions.grammar import ARITY, ON_ARRAYS, Term

ON_FLOATS = {name: getattr(math, name, None) for name in ARITY} | {
    "abs": abs,
    "hypot": lambda a, b: abs(complex(a, b)),  # C's, as in kernels: that of math rounds differently
    "sign": lambda a: math.copysign(1.0, a) if a else 0.0,
    "min": lambda a, b: a if a < b or a != a else b,
    "max": lambda a, b: a if a > b or a != a else b,
}
IN_KERNELS = ON_ARRAYS | {"erf": math.erf}
SMALL_POWERS = (2.0, 3.0, 4.0)
"""These are multiplied out."""


def pattern(operation: str, operands: tuple[Term, ...] = ()) -> str:
    """The Python for one operation, with ``{a}`` and ``{b}`` in place of its operands."""
    if operation == "pow" and operands[1:] and operands[1] in SMALL_POWERS:
        return " * ".join(["{a}"] * int(operands[1]))
    if operation in ARITY:
        return operation + ("({a})" if ARITY[operation] == 1 else "({a}, {b})")
    return f"{{a}} {operation} {{b}}"


def code(operation: str, operands: tuple[Term, ...]) -> str:
    return pattern(operation, operands).format(a=operands[0], b=operands[-1])


def define(parameters: list[Any], lines: list[str], returned: Term, functions: dict[str, Any]) -> Any:
    """A Python function from lines of the tape, which hold only our own names and floating-point numbers."""
    scope = {"__name__": "builtins", "array": np.array, "inf": math.inf, "nan": math.nan, **functions}
    exec("\n    ".join([f"def evaluate({', '.join(parameters)}):", *lines, f"return {returned}"]), scope)
    return scope["evaluate"]
