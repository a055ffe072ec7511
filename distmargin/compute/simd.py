"""Explicit SIMD for kernels, and the few other intrinsics that numba lacks.

An array of vectors is a NumPy record array with one field, `lanes`, so the lane count is part of
its type and each kernel is compiled for it. LLVM maps a vector to as many registers as it takes.
Vectors support `+ - * /` with each other and with scalars. No operation is reassociated or fused.
"""

import ctypes
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numpy.typing import DTypeLike

from distmargin._types import Array

Vector: TypeAlias = Any

_CACHE_LINE = 64
_INT32 = ir.IntType(32)


def lanes_for(count: int) -> int:
    """Round up to one of few widths, because every width is compiled separately."""
    return max(2, 1 << (count - 1).bit_length()) if count <= 32 else -(-count // 32) * 32


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike, lanes: int) -> Array:
    """Allocate zero vectors that start on a cache line."""
    return _allocate(np.zeros, shape, dtype, lanes)


def empty(shape: int | tuple[int, ...], dtype: DTypeLike, lanes: int) -> Array:
    """Like `zeros`, which would clear all of a large room that may hardly be used."""
    return _allocate(np.empty, shape, dtype, lanes)


def _allocate(
    make: Callable[..., Array], shape: int | tuple[int, ...], dtype: DTypeLike, lanes: int
) -> Array:
    record = _record(np.dtype(dtype), lanes)
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * record.itemsize
    raw = make(size + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # quicker than `raw.ctypes`
    return np.ndarray(shape, record, raw, -address % _CACHE_LINE)


@functools.cache
def _record(dtype: Any, lanes: int) -> np.dtype:
    return np.dtype([("lanes", dtype, (lanes,))])


def pad(matrix: Array, dtype: DTypeLike, lanes: int) -> Array:
    """Copy each row of a matrix into a vector, whose spare lanes are zero."""
    vectors = zeros(len(matrix), dtype, lanes)
    vectors["lanes"][:, : matrix.shape[1]] = matrix
    return vectors


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, count: int) -> None:
        self.element = element
        self.count = count
        self.is_float = isinstance(element, types.Float)
        super().__init__(f"Vector({element} x {count})")


class _VectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


extending.register_model(_VectorType)(_VectorModel)


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], extending.intrinsic(definition))


def _vector_of(array: Any) -> _VectorType:
    lanes = array.dtype.typeof("lanes")
    return _VectorType(lanes.dtype, lanes.shape[0])


def _address(context: Any, builder: Any, signature: Any, args: Any, count: int = 1) -> Any:
    """Point at `count` items from `args[0][args[1]]`, for a one-dimensional contiguous array."""
    array = context.make_array(signature.args[0])(context, builder, args[0])
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    if config.BOUNDSCHECK:
        for end in index, builder.add(index, index.type(count - 1)):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.gep(array.data, [index])


def _vector_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = context.get_value_type(_vector_of(signature.args[0]))
    return builder.bitcast(_address(context, builder, signature, args), vector.as_pointer())


def _shuffle(builder: Any, value: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(value, value, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, vector: _VectorType) -> Any:
    if isinstance(kind, _VectorType):
        return value
    scalar = context.cast(builder, value, kind, vector.element)
    first = builder.insert_element(context.get_value_type(vector)(None), scalar, _INT32(0))
    return _shuffle(builder, first, [0] * vector.count)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _larger_integer(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed(">", a, b), a, b)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _lanewise_builder(on_floats: Any, on_integers: Any = None) -> Callable[..., Any]:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = signature.return_type
        left = _broadcast(context, builder, args[0], signature.args[0], vector)
        right = _broadcast(context, builder, args[1], signature.args[1], vector)
        return (on_floats if vector.is_float else on_integers)(builder, left, right)

    return build


def _vector_among(a: Any, b: Any) -> Any:
    return next((each for each in (a, b) if isinstance(each, _VectorType)), None)


def _lanewise(on_floats: Any, on_integers: Any = None) -> Callable[..., Any]:
    build = _lanewise_builder(on_floats, on_integers)
    return _intrinsic(lambda _, a, b: (_vector_among(a, b)(a, b), build))


_OPERATORS = {
    (operator.add, operator.iadd): _lanewise_builder(ir.IRBuilder.fadd, ir.IRBuilder.add),
    (operator.sub, operator.isub): _lanewise_builder(ir.IRBuilder.fsub, ir.IRBuilder.sub),
    (operator.mul, operator.imul): _lanewise_builder(ir.IRBuilder.fmul, ir.IRBuilder.mul),
    (operator.truediv,): _lanewise_builder(ir.IRBuilder.fdiv),
}


def _define_operators() -> None:
    """Not with `extending.overload`, which would compile a function for each pair of types."""
    for symbols, build in _OPERATORS.items():
        for symbol in symbols:
            extending.type_callable(symbol)(lambda _: _vector_among)
            extending.lower_builtin(symbol, _VectorType, _VectorType)(build)
            for scalar in types.Number, types.Boolean:
                extending.lower_builtin(symbol, _VectorType, scalar)(build)
                extending.lower_builtin(symbol, scalar, _VectorType)(build)


_define_operators()
maximum = _lanewise(_larger, _larger_integer)
minimum = _lanewise(_smaller)
# `(a, b)`: 1.0 in the lanes where a > b, and 0.0 in the others.
exceeds = _lanewise(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), a.type))


def _reduction(on_floats: Any, on_integers: Any = None) -> Callable[..., Any]:
    def definition(_: Any, vector: Any) -> Any:
        combine = on_floats if vector.is_float else on_integers

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value, count = args[0], vector.count
            while count % 2 == 0:
                count //= 2
                low = _shuffle(builder, value, range(count))
                value = combine(builder, low, _shuffle(builder, value, range(count, 2 * count)))
            result = builder.extract_element(value, _INT32(0))
            for index in range(1, count):
                result = combine(builder, result, builder.extract_element(value, _INT32(index)))
            return result

        return vector.element(vector), build

    return _intrinsic(definition)


total = _reduction(ir.IRBuilder.fadd, ir.IRBuilder.add)
product = _reduction(ir.IRBuilder.fmul)
largest = _reduction(_larger)


def _shuffle_two(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT32, len(lanes))(lanes))


@_intrinsic
def totals(_: Any, vectors: Any) -> Any:
    """The vector of four float vectors' totals, in half the operations of four `total`s."""

    def halve(builder: Any, a: Any, b: Any, run: int) -> Any:
        """Add the two halves of each run of lanes, in `a` and then in `b`."""
        low = [lane for lane in range(2 * a.type.count) if lane % run < run // 2]
        high = [lane + run // 2 for lane in low]
        return builder.fadd(_shuffle_two(builder, a, b, low), _shuffle_two(builder, a, b, high))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        count = vectors.dtype.count
        run = min(count, 8)
        a, b, c, d = (
            functools.reduce(
                builder.fadd,
                [_shuffle(builder, each, range(i, i + run)) for i in range(0, count, run)],
            )
            for each in cgutils.unpack_tuple(builder, args[0])
        )
        first, second = halve(builder, a, b, run), halve(builder, c, d, run)
        if run == 2:
            return _shuffle_two(builder, first, second, [0, 1, 2, 3])
        result = halve(builder, first, second, run // 2)
        return (
            result if run == 4 else _shuffle(builder, halve(builder, result, result, 2), range(4))
        )

    return _VectorType(vectors.dtype.element, 4)(vectors), build


@_intrinsic
def lasts(_: Any, vectors: Any) -> Any:
    """The vector of four vectors' last lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = cgutils.unpack_tuple(builder, args[0])
        ends = [vectors.dtype.count - 1, 2 * vectors.dtype.count - 1]
        pairs = _shuffle_two(builder, a, b, ends), _shuffle_two(builder, c, d, ends)
        return _shuffle_two(builder, *pairs, [0, 1, 2, 3])

    return _VectorType(vectors.dtype.element, 4)(vectors), build


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` as a vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_vector_address(context, builder, signature, args), align=1)

    return _vector_of(array)(array, index), build


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`array[index] = vector`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _vector_address(context, builder, signature, args), align=1)

    return types.void(array, index, _vector_of(array)), build


def _block_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    entry, block = (context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2))
    if array.ndim > 1:
        shape = context.make_array(array)(context, builder, args[0]).shape
        entry = builder.mul(entry, builder.extract_value(shape, array.ndim - 1))
    flat = types.void(array, types.intp), (args[0], builder.add(entry, block))
    return _vector_address(context, builder, *flat)


@_intrinsic
def load_block(_: Any, array: Any, entry: Any, block: Any) -> Any:
    """`array[entry, block]` as a vector. In one dimension each entry is one block."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_block_address(context, builder, signature, args), align=1)

    return _vector_of(array)(array, entry, block), build


@_intrinsic
def store_block(_: Any, array: Any, entry: Any, block: Any, vector: Any) -> Any:
    """`array[entry, block] = vector`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _block_address(context, builder, signature, args), align=1)

    return types.void(array, entry, block, _vector_of(array)), build


def _address_of_four(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    four = context.get_value_type(_VectorType(signature.args[0].dtype, 4))
    return builder.bitcast(_address(context, builder, signature, args, 4), four.as_pointer())


@_intrinsic
def load_four(_: Any, scalars: Any, index: Any) -> Any:
    """`scalars[index : index + 4]` as a vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address_of_four(context, builder, signature, args), align=1)

    return _VectorType(scalars.dtype, 4)(scalars, index), build


@_intrinsic
def store_four(_: Any, scalars: Any, index: Any, vector: Any) -> Any:
    """`scalars[index : index + 4] = vector`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address_of_four(context, builder, signature, args), align=1)

    return types.void(scalars, index, _VectorType(scalars.dtype, 4)), build


@_intrinsic
def zero(_: Any, array: Any) -> Any:
    """The zero vector of an array's type."""
    vector = _vector_of(array)
    return vector(array), lambda context, *rest: context.get_value_type(vector)(None)


@_intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Convert every lane; floats round to the nearest integer."""
    result = _VectorType(dtype.instance_type, vector.count)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target = context.get_value_type(result)
        if result == vector:
            return args[0]
        if vector.is_float == result.is_float:
            widen = builder.fpext if vector.is_float else builder.sext
            return widen(args[0], target)
        if result.is_float:
            return builder.sitofp(args[0], target)
        return builder.fptosi(_rint(builder, vector, args[0]), target)

    return result(vector, dtype), build


def _rint(builder: Any, vector: _VectorType, value: Any) -> Any:
    name = f"llvm.rint.v{vector.count}f{vector.element.bitwidth}"
    kind = ir.FunctionType(value.type, [value.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [value])


@_intrinsic
def rint(_: Any, vector: Any) -> Any:
    """Round every lane to the nearest whole number."""
    return vector(vector), lambda context, builder, _, args: _rint(builder, vector, args[0])


@_intrinsic
def as_float32_bits(_: Any, vector: Any) -> Any:
    """Read int32 lanes as the bit patterns of float32 ones."""
    result = _VectorType(types.float32, vector.count)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector), build


@_intrinsic
def last(_: Any, vector: Any) -> Any:
    """The last lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(args[0], _INT32(vector.count - 1))

    return vector.element(vector), build


@_intrinsic
def with_last(_: Any, vector: Any, scalar: Any) -> Any:
    """The vector with its last lane replaced."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.insert_element(args[0], args[1], _INT32(vector.count - 1))

    return vector(vector, vector.element), build


def _where_lane(comparison: str) -> Callable[..., Any]:
    def definition(_: Any, lane: Any, chosen: Any, other: Any) -> Any:
        vector = chosen if isinstance(chosen, _VectorType) else other
        numbers = _VectorType(types.int32, vector.count)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            each = context.get_value_type(numbers)(list(range(vector.count)))
            bound = _broadcast(context, builder, args[0], lane, numbers)
            return builder.select(
                builder.icmp_signed(comparison, each, bound),
                _broadcast(context, builder, args[1], chosen, vector),
                _broadcast(context, builder, args[2], other, vector),
            )

        return vector(lane, chosen, other), build

    return _intrinsic(definition)


# `(lane, chosen, other)`: take `chosen` at (or below) that lane, and `other` elsewhere.
where_lane_is = _where_lane("==")
where_lane_below = _where_lane("<")


@_intrinsic
def any_nonzero(_: Any, vector: Any) -> Any:
    """Whether a vector has a lane that is not zero."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.IntType(vector.count)
        compare = builder.fcmp_unordered if vector.is_float else builder.icmp_signed
        nonzero = compare("!=", args[0], args[0].type(None))
        return builder.icmp_unsigned("!=", builder.bitcast(nonzero, bits), bits(0))

    return types.boolean(vector), build


@_intrinsic
def first_above(_: Any, vector: Any, bounds: Any) -> Any:
    """The first lane of a short float vector that is above its bound, or 64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        above = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(vector.count))
        return builder.cttz(builder.zext(above, cgutils.intp_t), cgutils.false_bit)

    return types.intp(vector, bounds), build


def _prefetch(builder: Any, address: Any, offset: int = 0) -> None:
    byte = builder.gep(builder.bitcast(address, cgutils.voidptr_t), [_INT32(offset)])
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [byte, _INT32(0), _INT32(3), _INT32(1)])


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]` into the cache. Any index is harmless."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        offset = context.cast(builder, args[1], index, types.intp)
        _prefetch(builder, builder.gep(data, [offset]))

    return types.void(array, index), build


@_intrinsic
def prefetch_vector(_: Any, array: Any, index: Any) -> Any:
    """Start loading every cache line of a vector."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args)
        for offset in range(0, array.dtype.size, _CACHE_LINE):
            _prefetch(builder, address, offset)

    return types.void(array, index), build


@_intrinsic
def widen(_: Any, address: Any, stride: Any, dtype: Any, out: Any) -> Any:
    """Fill `out`, contiguous float64, with the scalars `stride` bytes apart from a raw address.

    Nothing checks their bounds. The calling function is compiled with its loops as they stand.
    """
    element, lanes = dtype.instance_type, 8
    assert out.dtype == types.float64
    assert out.is_c_contig

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.update(["noinline", "optsize"])
        source, step = builder.inttoptr(args[0], cgutils.voidptr_t), args[1]
        target, intp = context.make_array(out)(context, builder, args[3]), cgutils.intp_t

        def copy(start: Any, stop: Any, count: int) -> None:
            narrow = context.get_value_type(_VectorType(element, count))
            wide = ir.VectorType(ir.DoubleType(), count)
            with cgutils.for_range_slice(builder, start, stop, intp(count)) as (index, _):
                cell = builder.gep(source, [builder.mul(index, step)])
                value = builder.load(builder.bitcast(cell, narrow.as_pointer()), align=1)
                if isinstance(element, types.Integer):
                    value = (builder.sitofp if element.signed else builder.uitofp)(value, wide)
                elif element != types.float64:
                    value = builder.fpext(value, wide)
                place = builder.bitcast(builder.gep(target.data, [index]), wide.as_pointer())
                builder.store(value, place, align=1)

        is_packed = builder.icmp_signed("==", step, intp(element.bitwidth // 8))
        n_together = builder.select(is_packed, builder.and_(target.nitems, intp(-lanes)), intp(0))
        copy(intp(0), n_together, lanes)
        copy(n_together, target.nitems, 1)

    return types.void(types.intp, types.intp, dtype, out), build


@_intrinsic
def select(_: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """`chosen if condition else other`, kept from becoming a branch that would mispredict."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = builder.select(*args)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    return chosen(types.boolean, chosen, chosen), build


@_intrinsic
def fetch_add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to `array[index]` atomically, and return its old value."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args)
        return builder.atomic_rmw("add", address, args[2], "monotonic")

    return array.dtype(array, index, array.dtype), build
