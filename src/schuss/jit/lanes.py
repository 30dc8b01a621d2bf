"""The compiled forms of `schuss.jit.load` and its kin: eight float64 numbers in registers.

The vectoriser gives up on a loop with a prefetch in it, and finishes a short row one number at a time.
Loops written in lanes do neither. LLVM maps them to whatever registers the processor has.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from schuss import jit
from schuss.jit.primitives import call_llvm, emits

_DOUBLES = ir.VectorType(ir.DoubleType(), jit.LANES)
_PLACES = ir.Constant(ir.VectorType(ir.IntType(64), jit.LANES), list(range(jit.LANES)))


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _DOUBLES)


def _splat(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, jit.LANES), None)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(cgutils.int32_t, jit.LANES), None))


def _read(context: Any, builder: Any, kind: Any, array: Any, start: Any, count: Any) -> tuple[Any, Any, Any]:
    """The elements in their own type, where the first is, and which lanes hold one."""
    array, element = context.make_array(kind)(context, builder, array), context.get_data_type(kind.dtype)
    vector = ir.VectorType(element, jit.LANES)
    name = f"v{jit.LANES}{element.intrinsic_name}"
    mask = builder.icmp_signed("<", _PLACES, _splat(builder, count))
    rest = cgutils.int32_t(1), mask, ir.Constant(vector, None)
    if kind.layout != "A":
        address = builder.bitcast(builder.gep(array.data, [start]), vector.as_pointer())
        return call_llvm(builder, f"llvm.masked.load.{name}.p0", vector, address, *rest), address, mask
    stride, base = builder.extract_value(array.strides, 0), builder.ptrtoint(array.data, start.type)
    offsets = builder.mul(builder.add(_PLACES, _splat(builder, start)), _splat(builder, stride))
    pointers = ir.VectorType(element.as_pointer(), jit.LANES)
    addresses = builder.inttoptr(builder.add(offsets, _splat(builder, base)), pointers)
    return (
        call_llvm(builder, f"llvm.masked.gather.{name}.v{jit.LANES}p0", vector, addresses, *rest),
        None,
        mask,
    )


@emits(jit.load)
def _load(array: Any, start: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        elements, dtype = _read(context, builder, array, *values)[0], array.dtype
        if isinstance(dtype, types.Float):
            return elements if dtype == types.float64 else builder.fpext(elements, _DOUBLES)
        return (builder.sitofp if getattr(dtype, "signed", False) else builder.uitofp)(elements, _DOUBLES)

    return _lanes(array, types.int64, types.int64), generate


@emits(jit.add_to)
def _add_to(array: Any, start: Any, count: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        elements, address, mask = _read(context, builder, array, *values[:3])
        name, sums = f"llvm.masked.store.v{jit.LANES}f64.p0", builder.fadd(elements, values[3])
        call_llvm(builder, name, ir.VoidType(), sums, address, cgutils.int32_t(1), mask)

    return types.none(array, types.int64, types.int64, _lanes), generate


@emits(jit.spread)
def _spread(value: Any) -> Any:
    return _lanes(types.float64), lambda context, builder, _, values: _splat(builder, values[0])


@emits(jit.sum_lanes)
def _total(lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while (half := vector.type.count // 2) >= 1:
            indices = ir.VectorType(cgutils.int32_t, half)
            halves = (ir.Constant(indices, list(range(first, first + half))) for first in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, each) for each in halves))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return types.float64(_lanes), generate


def _define(symbol: Any, instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*(_splat(builder, each) for each in values), flags=["contract"])

    @type_callable(symbol)
    def typing(_: Any) -> Any:
        return lambda left, right=None: (
            _lanes if left == _lanes and right in (_lanes, types.float64) else None
        )

    for right in (_Lanes, types.float64):
        lower_builtin(symbol, _Lanes, right)(generate)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
