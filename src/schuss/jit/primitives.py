"""The compiled forms of `schuss.elementwise` and of the helpers in `schuss.jit`.

The C library's ``exp`` and ``log`` are calls, and a loop with a call in it stays scalar. The versions here
are polynomials and bit operations, good to four units in the last place, so loops around them vectorise.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, overload, register_jitable

from schuss import elementwise, jit
from schuss.elementwise import where

INLINE_OPTIONS = {"forceinline": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_IN_ORDER = {**INLINE_OPTIONS, "fastmath": {"contract"}}

_LN2_HIGH, _LN2_LOW = 0.693147180369123816490, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which is left in the low bits
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(21, 0, -2))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _compiles(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(scalar_form: Callable[..., Any]) -> Callable[..., Any]:
        overload(function, strict=False, jit_options=_IN_ORDER)(lambda *arguments: scalar_form)
        return scalar_form

    return register


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    declaration = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, declaration, name), arguments)


def emits(function: Callable[..., Any]) -> Callable[[Callable[..., Any]], None]:
    """Like Numba's ``intrinsic``, for a function that has a Python body too. It leaves nothing to compile."""

    def register(definition: Callable[..., Any]) -> None:
        @infer_global(function)
        class Typing(AbstractTemplate):
            def generic(self, arguments: Any, keywords: Any) -> Any:
                return definition(*map(types.unliteral, arguments))[0]

        @lower_builtin(function, types.VarArg(types.Any))
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = definition(*signature.args)[1](context, builder, signature, values)
            return context.get_dummy_value() if result is None else result

    return register


@intrinsic
def _same_bits(_: Any, number: Any) -> Any:
    """The int64 with a float64's bits, or the reverse."""
    result = types.int64 if number == types.float64 else types.float64
    return result(number), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(result)
    )


@intrinsic
def _polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Estrin's scheme, which pairs the terms up, so that few operations wait for one another."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        power, terms = values[0], cgutils.unpack_tuple(builder, values[1])[::-1]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            sums = [
                builder.fadd(builder.fmul(high, power, flags=["contract"]), low, flags=["contract"])
                for low, high in pairs
            ]
            power, terms = builder.fmul(power, power), sums + terms[2 * len(sums) :]
        return terms[0]

    return types.float64(types.float64, coefficients), generate


@emits(elementwise.where)
def _where(condition: Any, yes: Any, no: Any) -> Any:
    result = yes if yes == no else types.float64
    return result(types.boolean, result, result), lambda context, builder, _, values: builder.select(*values)


@_compiles(elementwise.maximum)
def _maximum(x: Any, floor: Any) -> Any:
    return where(x < floor, floor, x)


@_compiles(elementwise.minimum)
def _minimum(x: Any, ceiling: Any) -> Any:
    return where(x > ceiling, ceiling, x)


@_compiles(elementwise.sqrt)
def _sqrt(x: Any) -> Any:
    return math.sqrt(x)


@_compiles(elementwise.floor)
def _floor(x: Any) -> Any:
    return np.floor(x)


@_compiles(elementwise.exp)
def _exp(x: Any) -> Any:
    # x = k ln 2 + rest. Results below the smallest normal number become 0.
    inside = where(x > 710.0, 710.0, x)
    rounded = inside * (1 / math.log(2)) + _ROUNDER
    k = rounded - _ROUNDER
    rest = (inside - k * _LN2_HIGH) - k * _LN2_LOW
    half_power = _same_bits((_same_bits(rounded) + 1022) << 52)
    return where(x < -708.0, 0.0, _polynomial(rest, _EXP_SERIES) * half_power * 2.0)


@register_jitable(**_IN_ORDER)
def _log_of_ratio(k: float, s: float) -> float:
    """``log(2**k * (1 + s) / (1 - s))`` for ``|s|`` up to 0.172."""
    return k * _LN2_HIGH + (s * _polynomial(s * s, _ATANH_SERIES) + k * _LN2_LOW)


@_compiles(elementwise.log)
def _log(x: Any) -> Any:
    # x = 2**k * m, with m between the roots of 1/2 and of 2.
    bits = _same_bits(np.float64(x))
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    m = _same_bits(bits - (exponent << 52))
    return _log_of_ratio(_same_bits(exponent + _same_bits(_ROUNDER)) - _ROUNDER, (m - 1.0) / (m + 1.0))


@_compiles(elementwise.log1p)
def _log1p(x: Any) -> Any:
    k = where(x > math.sqrt(2.0) - 1.0, 1.0, 0.0)
    return _log_of_ratio(k, (x - k) / (x + k + 2.0))


@emits(jit.unsigned)
def _unsigned(index: Any) -> Any:
    return (
        types.uintp(index),
        lambda context, builder, _, values: (
            builder.zext(values[0], cgutils.intp_t) if index.bitwidth < types.uintp.bitwidth else values[0]
        ),
    )


@overload(jit.take, strict=False, jit_options=INLINE_OPTIONS)
def _take(arrays: Any, index: Any) -> Any:
    if len(arrays) == 0:
        return lambda arrays, index: ()
    return lambda arrays, index: (arrays[0][index],) + jit.take(arrays[1:], index)  # noqa: RUF005


@overload(jit.put, strict=False, jit_options=INLINE_OPTIONS)
def _put(arrays: Any, index: Any, values: Any) -> Any:
    def first_then_rest(arrays: Any, index: Any, values: Any) -> None:
        arrays[0][index] = values[0]
        jit.put(arrays[1:], index, values[1:])

    return first_then_rest if len(arrays) else lambda arrays, index, values: None


@emits(jit.prefetch)
def _prefetch(array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        int32 = cgutils.int32_t
        read, keep_close, is_data = int32(0), int32(3), int32(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep_close, is_data)

    return types.none(array, types.intp), generate
