"""Teaches Numba to pass a `Struct` by value, read its fields and call its methods."""

import functools
import inspect
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_jitable,
    register_model,
    unbox,
)

from schuss.jit import Struct
from schuss.jit.primitives import INLINE_OPTIONS


class StructType(types.Type):
    def __init__(self, python_class: type, members: dict[str, Any]) -> None:
        self.python_class, self.members = python_class, members
        inside = ", ".join(map(str, members.values()))
        super().__init__(f"{python_class.__module__}.{python_class.__qualname__}({inside})")

    @property
    def key(self) -> Any:
        return self.python_class, tuple(self.members.values())


def typeof(value: Any, classes: set[type]) -> Any:
    """Numba's type for an argument. Adds the classes of the structs in it to ``classes``."""
    if isinstance(value, Struct):
        classes.add(type(value))
        for name, function in inspect.getmembers(type(value), inspect.isfunction):
            if not name.startswith("__"):
                _method(function)
        return StructType(type(value), {name: typeof(getattr(value, name), classes) for name in value.fields})
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([typeof(item, classes) for item in value])
    if isinstance(value, np.ndarray):
        # Read-only arrays share the code of writable ones: kernels write only to arrays of our own.
        return numba.typeof(value).copy(readonly=False)
    if callable(value):
        classes.add(type(value))
    return numba.typeof(value)


@functools.cache
def _method(function: Any) -> Any:
    """Numba's typing of calls to one method. Each class's own function is inlined, so nothing is virtual."""
    register_jitable(**INLINE_OPTIONS)(function)

    class Method(AbstractTemplate):
        key = StructType, function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            callee = self.context.resolve_value_type(function)
            return callee.get_call_type(self.context, (self.this, *arguments), keywords).as_method()

    @lower_builtin(Method.key, StructType, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = context.typing_context.resolve_value_type(function)
        typed = callee.get_call_type(context.typing_context, signature.args, {})
        return context.get_function(callee, typed)(builder, values)

    return Method


@register_model(StructType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, struct: StructType) -> None:
        super().__init__(manager, struct, [(f"field_{name}", kind) for name, kind in struct.members.items()])


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        function = getattr(struct.python_class, name, None)
        if inspect.isfunction(function):
            return types.BoundFunction(_method(function), struct)
        return struct.members.get(name)


@lower_getattr_generic(StructType)
def _read_field(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    if name not in struct.members:
        return value  # a bound method is its struct
    field = builder.extract_value(value, list(struct.members).index(name))
    if context.enable_nrt:
        context.nrt.incref(builder, struct.members[name], field)
    return field


@unbox(StructType)
def _unbox(struct: StructType, python_object: Any, unboxer: Any) -> Any:
    native = cgutils.create_struct_proxy(struct)(unboxer.context, unboxer.builder)
    failed = cgutils.false_bit
    for name, kind in struct.members.items():
        attribute = unboxer.pyapi.object_getattr_string(python_object, name)
        field = unboxer.unbox(kind, attribute)
        unboxer.pyapi.decref(attribute)
        setattr(native, f"field_{name}", field.value)
        failed = unboxer.builder.or_(failed, field.is_error)
    return NativeValue(native._getvalue(), is_error=failed)
