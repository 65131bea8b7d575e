"""A numba type for eight float64 values in vector registers, on any processor.

The compiler does not vectorise short loops with several accumulators by itself. Offsets count elements from
the start of a C-contiguous array of any shape, and nothing here checks bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = _intrinsic  # callers leave out the first parameter, which a type checker cannot know

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = ir.IntType(32)


class Lanes(types.Type):
    """Supports +, −, * and /, with another `Lanes` or with a float."""

    def __init__(self) -> None:
        super().__init__(name="cvxnn.Lanes")


_LANES = Lanes()


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


def _widen(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, WIDTH)(None))


def _define(operation: Any, instruction: str) -> None:
    pairs = [(_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES)]

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*(_widen(builder, arg) for arg in args), flags=["contract"])

    type_callable(operation)(lambda context: lambda a, b: _LANES if (a, b) in pairs else None)
    for pair in pairs:
        lower_builtin(operation, *pair)(lower)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    """One number in every lane."""
    return _LANES(types.float64), lambda context, builder, signature, args: _widen(builder, args[0])


@intrinsic
def item(typing: Any, array: Any, offset: Any) -> Any:
    """One element, without the test for a negative index."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args))

    return array.dtype(array, types.intp), lower


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """Eight neighbouring elements of a float32 or float64 array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), WIDTH)
        address = builder.bitcast(_address(context, builder, array, *args), stored.as_pointer())
        value = builder.load(address, align=1, typ=stored)
        return value if stored == _VECTOR else builder.fpext(value, _VECTOR)

    return _LANES(array, types.intp), lower


@intrinsic
def gather(typing: Any, array: Any, offset: Any, stride: Any) -> Any:
    """Eight elements of a float64 array, `stride` apart."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, value = _address(context, builder, array, *args[:2]), _VECTOR(None)
        for lane in range(WIDTH):
            value = builder.insert_element(value, builder.load(address), _INDEX(lane))
            address = builder.gep(address, [args[2]])
        return value

    return _LANES(array, types.intp, types.intp), lower


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write eight neighbouring elements of a float64 array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, *args[:2]), _VECTOR.as_pointer())
        builder.store(args[2], address, align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, _LANES), lower


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask for an element to be brought into the cache. Harmless beyond the array's end."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INDEX(0), _INDEX(3), _INDEX(1)])
        return context.get_dummy_value()

    return types.none(array, types.intp), lower


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a < b else otherwise`, lane by lane."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return _LANES(_LANES, _LANES, _LANES, _LANES), lower


@intrinsic
def any_less(typing: Any, a: Any, b: Any) -> Any:
    """Whether a < b in some lane."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_LANES, _LANES), lower


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.extract_element(args[0], _INDEX(lane)) for lane in range(WIDTH)]
        while len(parts) > 1:
            parts = [builder.fadd(a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    return types.float64(_LANES), lower
