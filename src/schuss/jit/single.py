"""The compiled form of `schuss.jit.unwidened`: a float32 that stays one beside any other number.

Numba widens a float32 that meets a literal or a float64, which halves a vector and doubles the cost of a
root or a division. NumPy's arrays are not widened by Python's numbers, and this type is not either.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import lower_builtin, models, register_model, type_callable

from schuss import jit
from schuss.jit.primitives import call_llvm, emits


class _Single(types.Type):
    def __init__(self) -> None:
        super().__init__("single")


_single = _Single()


@register_model(_Single)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Single) -> None:
        super().__init__(manager, kind, ir.FloatType())


def _relabel(old: Any, new: Any) -> Callable[[Any], Any]:
    def relabelled(kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return types.BaseTuple.from_types([relabelled(each) for each in kind])
        return new if kind == old else kind

    return lambda kind: (relabelled(kind)(kind), lambda context, builder, _, values: values[0])


emits(jit.unwidened)(_relabel(types.float32, _single))
emits(jit.plain)(_relabel(_single, types.float32))


def _define(
    function: Any, emit: Callable[..., Any], *patterns: tuple[Any, ...], result: Any = _single
) -> None:
    def typer(left: Any, right: Any = None) -> Any:
        return result if _single in (left, right) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(
            builder,
            *(x if kind == _single else context.cast(builder, x, kind, types.float32) for x, kind in pairs),
        )

    type_callable(function)(lambda _: typer if len(patterns[0]) == 2 else lambda left: typer(left))
    for pattern in patterns:
        lower_builtin(function, *pattern)(generate)


_BINARY = (_Single, _Single), (_Single, types.Number), (types.Number, _Single)
for _symbol, _name in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
):
    _define(_symbol, getattr(ir.IRBuilder, _name), *_BINARY)
_define(operator.lt, lambda builder, *pair: builder.fcmp_ordered("<", *pair), *_BINARY, result=types.boolean)
_define(abs, lambda builder, x: call_llvm(builder, "llvm.fabs.f32", x.type, x), (_Single,))
_define(math.sqrt, lambda builder, x: call_llvm(builder, "llvm.sqrt.f32", x.type, x), (_Single,))
