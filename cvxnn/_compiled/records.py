"""Named tuples that compiled code passes on by reference.

numba hands a named tuple to each callee word by word, seven words for an array. With dozens of arrays that
takes longer than the work on a small layer, and much of the time to compile.
"""

from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, lower_getattr_generic, models, register_model, typeof_impl, unbox

T = TypeVar("T", bound=type)


def record_type(fields: list[tuple[str, type]]) -> np.dtype[Any]:
    """A structured type whose fields are attributes in plain Python, as they are in compiled code."""
    return np.dtype((np.record, fields))


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(name=f"&{target}")

    @property
    def mangling_args(self) -> Any:
        return self.target.mangling_args


def by_reference(cls: T) -> T:
    """For a `NamedTuple` class. Kernels may read its fields and pass it on, but not make or return it."""

    @typeof_impl.register(cls)
    def _(value: Any, context: Any) -> _Reference:
        return _Reference(types.BaseTuple.from_types([typeof(field) for field in value], cls))

    return cls


@register_model(_Reference)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.target).get_value_type().as_pointer())


@unbox(_Reference)
def _unbox(kind: _Reference, source: Any, c: Any) -> NativeValue:
    """The tuple stays on the stack of the call from Python."""
    native = c.unbox(kind.target, source)

    def release() -> None:
        if c.context.enable_nrt:
            c.context.nrt.decref(c.builder, kind.target, native.value)

    return NativeValue(cgutils.alloca_once_value(c.builder, native.value), native.is_error, release)


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:  # type: ignore[override]
        return dict(zip(kind.target.fields, kind.target, strict=True)).get(name)


@lower_getattr_generic(_Reference)
def _read(context: Any, builder: Any, kind: _Reference, address: Any, name: str) -> Any:
    def load(place: Any) -> Any:
        """Word by word, each marked as constant, so that loops need not read it again."""
        shape = place.type.pointee
        if not isinstance(shape, ir.Aggregate):
            word = builder.load(place)
            word.set_metadata("invariant.load", builder.module.add_metadata([]))
            return word
        value = shape(ir.Undefined)
        for k in range(len(shape)):
            value = builder.insert_value(value, load(cgutils.gep_inbounds(builder, place, 0, k)), k)
        return value

    index = kind.target.fields.index(name)
    field = load(cgutils.gep_inbounds(builder, address, 0, index))
    return impl_ret_borrowed(context, builder, kind.target[index], field)
