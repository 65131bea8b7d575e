"""A numba type for eight float64 values in vector registers, on any processor.

The compiler does not vectorise short loops with several accumulators by itself. Offsets count elements from
the start of a C-contiguous array of any shape, and only NUMBA_BOUNDSCHECK=1 checks them.

Above each helper stands its plain form, in which lanes are an array. A call from Python runs that.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.extending import _Intrinsic
from numba.core.imputils import impl_ret_borrowed
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from cvxnn._compiled.cache import PROCESSOR
from cvxnn._core.arrays import Array

T = TypeVar("T", bound=np.generic)

WIDTH = 8
IN_ONE_REGISTER = "+avx512f" in PROCESSOR[2]
"""Whether the processor holds all eight lanes in one register, and masks them for free."""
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
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, _INDEX(0))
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


def _require(kind: Any, *dtypes: Any) -> None:
    """Refuse to compile for an array that would be misread."""
    if kind.layout != "C" or (dtypes and kind.dtype not in dtypes):
        raise TypeError(
            f"Vector registers cannot serve {kind}. Pass a C-contiguous array of the stated type."
        )


def _address(context: Any, builder: Any, kind: Any, args: Any, count: Any, *dtypes: Any) -> Any:
    """Where `count` elements begin, given the arguments (array, offset, ...)."""
    _require(kind, *dtypes)
    array, offset = context.make_array(kind)(context, builder, args[0]), args[1]
    if context.enable_boundscheck:
        count = offset.type(count) if isinstance(count, int) else count
        with builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            for index in (offset, builder.add(offset, builder.sub(count, count.type(1)))):
                cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.gep(array.data, [offset])


def _vector_at(context: Any, builder: Any, kind: Any, args: Any, count: Any) -> Any:
    """As `_address`, for the lanes before `count`."""
    if context.enable_boundscheck and not isinstance(count, int):
        count = builder.select(builder.icmp_signed("<", count, count.type(WIDTH)), count, count.type(WIDTH))
    return builder.bitcast(_address(context, builder, kind, args, count, types.float64), _VECTOR.as_pointer())


class _Helper(_Intrinsic):  # type: ignore[misc]
    def __init__(self, plain: Callable[..., Any], definition: Callable[..., Any]) -> None:
        super().__init__(definition.__name__, definition)
        self._plain = plain
        self._register()

    def __call__(self, *arguments: Any) -> Any:
        return self._plain(*arguments)


def _helper(plain: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic that computes what `plain` does. Callers leave out its first parameter."""
    return partial(_Helper, plain)


def _lanes(offset: int, count: int = WIDTH, stride: int = 1) -> NDArray[np.int64]:
    return int(offset) + stride * np.arange(min(count, WIDTH))


def _padded(values: Any) -> Array:
    return np.append(values, np.zeros(WIDTH - len(values)))


@_helper(lambda value: np.full(WIDTH, float(value)))
def spread(typing: Any, value: Any) -> Any:
    """One number in every lane."""
    return _LANES(types.float64), lambda context, builder, signature, args: _widen(builder, args[0])


@_helper(lambda array, offset: array.flat[offset])
def item(typing: Any, array: Any, offset: Any) -> Any:
    """One element, without the test for a negative index."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args, 1))

    return array.dtype(array, types.intp), lower


@_helper(lambda array, offset: array.take(_lanes(offset)).astype(float))
def load(typing: Any, array: Any, offset: Any) -> Any:
    """Eight neighbouring elements of a float32 or float64 array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), WIDTH)
        address = builder.bitcast(_address(context, builder, array, args, WIDTH), stored.as_pointer())
        value = builder.load(address, align=1, typ=stored)
        return value if stored == _VECTOR else builder.fpext(value, _VECTOR)

    return _LANES(array, types.intp), lower


@_helper(lambda array, offset, stride: array.take(_lanes(offset, stride=stride)))
def gather(typing: Any, array: Any, offset: Any, stride: Any) -> Any:
    """Eight elements of a float64 array, `stride` apart."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, place = _VECTOR(None), args[1]
        for lane in range(WIDTH):
            address = _address(context, builder, array, (args[0], place), 1, types.float64)
            value = builder.insert_element(value, builder.load(address), _INDEX(lane))
            place = builder.add(place, args[2])
        return value

    return _LANES(array, types.intp, types.intp), lower


@_helper(lambda array, offset, value: array.put(_lanes(offset), value))
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write eight neighbouring elements of a float64 array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _vector_at(context, builder, array, args, WIDTH), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, _LANES), lower


def _keep_loops(builder: Any) -> None:
    """Loops over short spans lose by being unrolled, and take longer to compile."""
    builder.function.attributes.add("optsize")


def _first(builder: Any, count: Any, whole: Any, masked: Any) -> None:
    """Emit `masked(mask)` for the first `count` lanes, or `whole()` for all where masks are slow."""
    _keep_loops(builder)
    places = ir.VectorType(count.type, WIDTH)(list(range(WIDTH)))
    mask = builder.icmp_signed("<", places, _widen(builder, count))
    if IN_ONE_REGISTER:
        masked(mask)
        return
    with builder.if_else(builder.icmp_signed(">=", count, count.type(WIDTH)), likely=True) as (full, short):
        with full:
            whole()
        with short:
            masked(mask)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@_helper(lambda array, offset, count: _padded(array.take(_lanes(offset, count))))
def load_first(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """Up to eight elements of a float64 array. Lanes from `count` on are zero, and touch no memory."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _vector_at(context, builder, array, args, args[2])
        slot = cgutils.alloca_once(builder, _VECTOR)
        masked = partial(_call, builder, "llvm.masked.load.v8f64.p0", _VECTOR, address, _INDEX(8))
        _first(
            builder,
            args[2],
            lambda: builder.store(builder.load(address, align=8), slot),
            lambda mask: builder.store(masked(mask, _VECTOR(None)), slot),
        )
        return builder.load(slot)

    return _LANES(array, types.intp, types.intp), lower


@_helper(lambda array, offset, count, value: array.put(_lanes(offset, count), value))
def store_first(typing: Any, array: Any, offset: Any, count: Any, value: Any) -> Any:
    """Write the lanes before `count` to a float64 array."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _vector_at(context, builder, array, args, args[2])
        masked = partial(
            _call, builder, "llvm.masked.store.v8f64.p0", ir.VoidType(), args[3], address, _INDEX(8)
        )
        _first(builder, args[2], lambda: builder.store(args[3], address, align=8), masked)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, _LANES), lower


def aligned_zeros(*shape: int) -> Array:
    """Zeros that start on a cache line, so that no load of a row of whole registers straddles two."""
    buffer = np.zeros(math.prod(shape) + WIDTH - 1)
    start = -buffer.__array_interface__["data"][0] // buffer.itemsize % WIDTH
    return buffer[start : start + math.prod(shape)].reshape(shape)


def span(array: NDArray[T], offset: Any, length: Any) -> NDArray[T]:
    """A flat view of `length` elements. Compiled, it skips the tests that make a slice slow."""
    return array.reshape(-1)[offset : offset + length]


type_callable(span)(lambda context: lambda array, offset, length: array.copy(ndim=1))


@lower_builtin(span, types.Array, types.Integer, types.Integer)
def _span(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    _keep_loops(builder)
    kind = signature.return_type
    whole, view = (
        context.make_array(signature.args[0])(context, builder, args[0]),
        context.make_array(kind)(context, builder),
    )
    size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    start = _address(context, builder, signature.args[0], args, args[2])
    populate_array(view, start, [args[2]], [size], size, whole.meminfo)
    return impl_ret_borrowed(context, builder, kind, view._getvalue())


@_helper(lambda array, offset: None)
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask for an element to be brought into the cache. Harmless beyond the array's end."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, array, args, 0), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INDEX(0), _INDEX(3), _INDEX(1))
        return context.get_dummy_value()

    return types.none(array, types.intp), lower


@_helper(lambda a, b, then, otherwise: np.where(a < b, then, otherwise))
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then if a < b else otherwise`, lane by lane."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return _LANES(_LANES, _LANES, _LANES, _LANES), lower


@_helper(np.abs)
def magnitude(typing: Any, value: Any) -> Any:
    """The absolute value, lane by lane."""
    return _LANES(_LANES), lambda context, builder, signature, args: _call(
        builder, "llvm.fabs.v8f64", _VECTOR, *args
    )


@_helper(lambda a, b: bool(np.any(a < b)))
def any_less(typing: Any, a: Any, b: Any) -> Any:
    """Whether a < b in some lane."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *args), ir.IntType(WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(_LANES, _LANES), lower


def _fold(combine: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, half = args[0], WIDTH // 2
        while half:
            upper = ir.VectorType(_INDEX, WIDTH)([half + lane % half for lane in range(WIDTH)])
            value, half = combine(builder, value, builder.shuffle_vector(value, value, upper)), half // 2
        return builder.extract_element(value, _INDEX(0))

    return types.float64(_LANES), lower


@_helper(np.sum)
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""
    return _fold(lambda builder, a, b: builder.fadd(a, b))


@_helper(lambda *four: np.tile(np.sum(four, axis=1), 2))
def totals(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sum of each argument's lanes, in the first four lanes. Cheaper than four sums."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def add_neighbours(first: Any, second: Any) -> Any:
            picks = (ir.VectorType(_INDEX, WIDTH)(list(range(start, 2 * WIDTH, 2))) for start in (0, 1))
            return builder.fadd(*(builder.shuffle_vector(first, second, pick) for pick in picks))

        pairs = add_neighbours(add_neighbours(*args[:2]), add_neighbours(*args[2:]))
        return add_neighbours(pairs, pairs)

    return _LANES(_LANES, _LANES, _LANES, _LANES), lower


@_helper(np.min)
def least(typing: Any, value: Any) -> Any:
    """The smallest of the lanes."""
    return _fold(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
