"""A formula such as ``"x**2 + y**2"`` as a function with an exact gradient.

SymPy differentiates each kind of elementary operation, and the chain rule joins those derivatives from the
result back to the variables. SymPy never sees the whole formula, so no formula can keep it busy, the
gradient is never more than a few times as long as the formula, and sums are done as they were written.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from schuss.functions.grammar import ARITY, ON_ARRAYS, Tape, Term, read
from schuss.jit import Struct, inline

_ON_FLOATS = {name: getattr(math, name, None) for name in ARITY} | {
    "abs": abs,
    "hypot": lambda a, b: abs(complex(a, b)),  # C's, as in kernels: that of math rounds differently
    "sign": lambda a: math.copysign(1.0, a) if a else 0.0,
    "min": lambda a, b: a if a < b or a != a else b,
    "max": lambda a, b: a if a > b or a != a else b,
}
_IN_KERNELS = ON_ARRAYS | {"erf": math.erf}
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
_SMALL_POWERS = (2.0, 3.0, 4.0)
_GRID_NUMBERS = 2**22


class Formula:
    """A parsed formula. Where it is not defined, its value is NaN or infinite.

    ``variables`` are its names in natural order, and ``size`` is the number of operations in its value
    and gradient.

    >>> parse("x^2 * y").value_and_gradient(np.array([3.0, 2.0]))
    (18.0, array([12.,  9.]))
    """

    def __init__(self, text: str) -> None:
        tape = Tape()
        self.text, self._value = text, read(text, tape)
        if not tape.variables:
            raise ValueError("The formula has no variables. (pi and e are constants.)")
        self.variables = tuple(sorted(tape.variables, key=_natural_order))
        self._inputs = [tape.variables[name] for name in self.variables]
        self._forward = len(tape.results)
        slopes = _differentiate(tape, self._value)
        self._slopes = [slopes.get(variable, 0.0) for variable in self._inputs]
        self._lines = [f"{result} = {_code(*operation)}" for operation, result in tape.results.items()]
        self.size, self._operations = len(self._lines), tape.results
        self._on_floats = self._with_gradient(_ON_FLOATS)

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
        evaluate = _define(["self", "x", "gradient"], lines, self._value, _IN_KERNELS)
        # A module outside this package keeps the class out of the disk cache.
        return type(f"Formula{id(evaluate)}", (Struct,), {"evaluate": evaluate, "__module__": "builtins"})()

    def program(self) -> "Program":
        """The formula as data for a kernel. Each run needs its own, since it is also scratch space."""
        instructions, outputs, registers = self._listing
        return Program(instructions, outputs, registers.copy())

    @functools.cached_property
    def _listing(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        # Terms are told apart by their text, since 0.0 and -0.0 are equal as numbers.
        places = {str(name): i for i, name in enumerate([*self._inputs, *self._operations.values()])}
        named = len(places)

        def place(term: Term) -> int:
            return places.setdefault(str(term), len(places))

        instructions = [
            (_CODES.index(_pattern(operation, operands)), place(operands[0]), place(operands[-1]))
            for operation, operands in self._operations
        ]
        outputs = [place(term) for term in (*self._slopes, self._value)]
        registers = [0.0] * named + [float(constant) for constant in list(places)[named:]]
        return np.array(instructions, np.intp).reshape(-1, 3), np.array(outputs, np.intp), np.array(registers)

    @functools.cached_property
    def _on_arrays(self) -> Callable[..., Any]:
        return _define(self._inputs, self._lines[: self._forward], self._value, ON_ARRAYS)

    @functools.cached_property
    def _on_numpy_floats(self) -> Callable[..., Any]:
        return self._with_gradient(ON_ARRAYS)

    def _with_gradient(self, functions: dict[str, Any]) -> Callable[..., Any]:
        returned = f"{self._value}, array([{', '.join(map(str, self._slopes))}])"
        return _define(self._inputs, self._lines, returned, functions)


class Program(Struct):
    """Any formula, for one kernel that is kept on disk. It is slower than `Formula.inlined`, but ready.

    ``registers`` holds x, then each instruction's result, then the constants. An instruction is a place in
    `_CODES` and the registers of two operands. ``outputs`` are the registers of the slopes and the value.
    """

    instructions: np.ndarray
    outputs: np.ndarray
    registers: np.ndarray

    def evaluate(self, x: Any, gradient: Any) -> float:
        instructions, registers, n = self.instructions, self.registers, len(x)
        for i in range(n):
            registers[i] = x[i]
        for k in range(len(instructions)):
            a, b = registers[instructions[k, 1]], registers[instructions[k, 2]]
            registers[n + k] = _execute(instructions[k, 0], a, b)
        for i in range(n):
            gradient[i] = registers[self.outputs[i]]
        return registers[self.outputs[n]]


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
    expression = sympy.sympify(_FOR_SYMPY.get(operation) or _code(operation, tuple(symbols)), symbols)
    derivatives = [expression.diff(symbol) for symbol in symbols.values()]
    # Left alone, the slope of a power is b * a**b / a, which is NaN at 0.
    return [str(sympy.powsimp(each) if operation == "pow" else each) for each in derivatives]


def _pattern(operation: str, operands: tuple[Term, ...] = ()) -> str:
    """The Python for one operation, with ``{a}`` and ``{b}`` in place of its operands."""
    if operation == "pow" and operands[1:] and operands[1] in _SMALL_POWERS:
        return " * ".join(["{a}"] * int(operands[1]))
    if operation in ARITY:
        return operation + ("({a})" if ARITY[operation] == 1 else "({a}, {b})")
    return f"{{a}} {operation} {{b}}"


def _code(operation: str, operands: tuple[Term, ...]) -> str:
    return _pattern(operation, operands).format(a=operands[0], b=operands[-1])


def _define(parameters: list[Any], lines: list[str], returned: Term, functions: dict[str, Any]) -> Any:
    """A Python function from lines of the tape, which hold only our own names and floating-point numbers."""
    scope = {"__name__": "builtins", "array": np.array, "inf": math.inf, "nan": math.nan, **functions}
    exec("\n    ".join([f"def evaluate({', '.join(parameters)}):", *lines, f"return {returned}"]), scope)
    return scope["evaluate"]


_CODES = [*map(_pattern, [*"+-*/", *ARITY]), *(_pattern("pow", ("a", power)) for power in _SMALL_POWERS)]
_CASES = [f"if code == {i}: return {code.format(a='a', b='b')}" for i, code in enumerate(_CODES)]
_execute = inline(_define(["code", "a", "b"], _CASES, "nan", _IN_KERNELS))
