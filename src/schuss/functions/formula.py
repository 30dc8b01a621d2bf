"""A formula such as ``"x**2 + y**2"`` as a function with an exact gradient.

SymPy differentiates each kind of elementary operation, and the chain rule joins those derivatives from the
result back to the variables. SymPy never sees the whole formula, so no formula can keep it busy, the
gradient is never more than a few times as long as the formula, and sums are done as they were written.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from schuss.functions.grammar import ARITY, ON_ARRAYS, Tape, Term, read
from schuss.functions.program import Program, assemble
from schuss.functions.source import IN_KERNELS, ON_FLOATS, code, define
from schuss.jit import Struct

_FOR_SYMPY = {
    "expm1": "exp(a) - 1",
    "log1p": "log(1 + a)",
    "log2": "log(a, 2)",
    "log10": "log(a, 10)",
    "hypot": "sqrt(a**2 + b**2)",
    "pow": "a**b",
    "min": "(a + b - abs(a - b)) / 2",
    "max": "(a + b + abs(a - b)) / 2",
    "sign": "0",
}
_GRID_NUMBERS = 2**22


class Formula:
    """A parsed formula. Where it is not defined, its value is NaN or infinite.

    ``variables`` are its names in natural order, and ``size`` is the number of operations in its value
    and gradient.

    >>> parse("x^2 * y").value_and_gradient(np.array([3.0, 2.0]))
    (18.0, array([12.,  9.]))
    """

    def __init__(self, text: str) -> None:
        self._tape = tape = Tape()
        self.text, self._value = text, read(text, tape)
        if not tape.variables:
            raise ValueError("The formula has no variables. (pi and e are constants.)")
        self.variables = tuple(sorted(tape.variables, key=_natural_order))
        self._inputs = [tape.variables[name] for name in self.variables]
        self._forward = len(tape.results)
        slopes = _differentiate(tape, self._value)
        self._slopes = [slopes.get(variable, 0.0) for variable in self._inputs]
        self._lines = [f"{result} = {code(*operation)}" for operation, result in tape.results.items()]
        self.size = len(self._lines)
        self._on_floats = self._with_gradient(ON_FLOATS)

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.text,)

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            return self._on_floats(*x.tolist())
        except (ArithmeticError, ValueError):
            # Python's floats raise where NumPy's slower ones give NaN or infinity.
            with np.errstate(all="ignore"):
                value, gradient = self._on_numpy_floats(*x.astype(float))
            return float(value), gradient

    def on_grid(self, *arrays: Any) -> np.ndarray:
        """The values at many points, given one array for each variable."""
        columns = np.broadcast_arrays(*(np.asarray(array, dtype=float) for array in arrays))
        # Every intermediate result stays alive, so a long formula takes few points at a time.
        pieces = 1 + columns[0].size * self._forward // _GRID_NUMBERS
        values = np.empty(columns[0].shape)
        with np.errstate(all="ignore"):
            for out, *inputs in zip(
                *(np.array_split(array.ravel(), pieces) for array in (values, *columns)), strict=True
            ):
                out[:] = self._on_arrays(*inputs)
        return values

    @functools.cached_property
    def inlined(self) -> Any:
        """A struct for kernels: ``evaluate(x, gradient)`` fills in the gradient and returns the value."""
        lines = [
            *(f"{variable} = x[{i}]" for i, variable in enumerate(self._inputs)),
            *self._lines,
            *(f"gradient[{i}] = {slope}" for i, slope in enumerate(self._slopes)),
        ]
        evaluate = define(["self", "x", "gradient"], lines, self._value, IN_KERNELS)
        # A module outside this package keeps the class out of the disk cache.
        return type(f"Formula{id(evaluate)}", (Struct,), {"evaluate": evaluate, "__module__": "builtins"})()

    def program(self) -> Program:
        """The formula as data for a kernel. Each run needs its own, since it is also scratch space."""
        instructions, outputs, registers = self._assembled
        return Program(instructions, outputs, registers.copy())

    @functools.cached_property
    def _assembled(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return assemble(self._tape, self._inputs, [*self._slopes, self._value])

    @functools.cached_property
    def _on_arrays(self) -> Callable[..., Any]:
        return define(self._inputs, self._lines[: self._forward], self._value, ON_ARRAYS)

    @functools.cached_property
    def _on_numpy_floats(self) -> Callable[..., Any]:
        return self._with_gradient(ON_ARRAYS)

    def _with_gradient(self, functions: dict[str, Any]) -> Callable[..., Any]:
        returned = f"{self._value}, array([{', '.join(map(str, self._slopes))}])"
        return define(self._inputs, self._lines, returned, functions)


@functools.lru_cache(maxsize=128)
def parse(text: str) -> Formula:
    """The formula that ``text`` spells. Raises a ValueError that says what is wrong with any other text."""
    return Formula(text)


def _natural_order(name: str) -> list[Any]:
    return [(len(part), part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))]


def _differentiate(tape: Tape, value: Term) -> dict[Term, Term]:
    """Records the derivatives of ``value`` by everything that it depends on."""
    slopes: dict[Term, Term] = {value: 1.0}
    for (operation, operands), result in reversed(list(tape.results.items())):
        for operand, derivative in zip(operands, _derivatives(operation), strict=False):
            if isinstance(operand, str) and result in slopes:
                local = read(derivative, tape, dict(zip("ab", operands, strict=False)))
                share = tape.apply("*", slopes[result], local)
                slopes[operand] = tape.apply("+", slopes[operand], share) if operand in slopes else share
    return slopes


@functools.cache
def _derivatives(operation: str) -> list[str]:
    """The derivatives of one operation by its operands ``a`` and ``b``, as formulas."""
    import sympy

    symbols = {name: sympy.Symbol(name, real=True) for name in "ab"[: ARITY.get(operation, 2)]}
    expression = sympy.sympify(_FOR_SYMPY.get(operation) or code(operation, tuple(symbols)), symbols)
    derivatives = [expression.diff(symbol) for symbol in symbols.values()]
    # Left alone, the slope of a power is b * a**b / a, which is NaN at 0.
    return [str(sympy.powsimp(each) if operation == "pow" else each) for each in derivatives]
