"""Intrinsics for bytes in bulk. Arrays are contiguous, and places count their flat cells."""

from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils

TILE, SIFTED = 16, 256

_LINE = ir.VectorType(ir.IntType(8), TILE)


def _address(context: Any, builder: Any, kind: Any, value: Any, place: Any, count: Any) -> Any:
    array = context.make_array(kind)(context, builder, value)
    if config.BOUNDSCHECK:
        last = builder.sub(builder.add(place, count), count.type(1))
        cgutils.do_boundscheck(context, builder, last, array.nitems)
    return builder.gep(array.data, [place])


@extending.intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(_: Any, source: Any, start: Any, target: Any, place: Any, count: Any) -> Any:
    """Copy `count` bytes, at least one. A compiled loop is several times slower on a short row."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        read = _address(context, builder, source, args[0], args[1], args[4])
        written = _address(context, builder, target, args[2], args[3], args[4])
        cgutils.raw_memcpy(builder, written, read, args[4], 1)

    return types.void(source, types.intp, target, types.intp, types.intp), build


@extending.intrinsic  # type: ignore[untyped-decorator]
def transpose_tile(_: Any, source: Any, start: Any, target: Any, place: Any, count: Any) -> Any:
    """Write the first `count` columns of a square tile of one matrix as rows of another."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def line(side: int, number: int) -> Any:
            kind, value, first = signature.args[side], args[side], args[side + 1]
            width = builder.extract_value(
                context.make_array(kind)(context, builder, value).shape, 1
            )
            cell = builder.add(first, builder.mul(width, width.type(number)))
            address = _address(context, builder, kind, value, cell, width.type(TILE))
            return builder.bitcast(address, _LINE.as_pointer())

        def interleaved(a: Any, b: Any, first: int) -> Any:
            lanes = [first + i // 2 + TILE * (i % 2) for i in range(TILE)]
            return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), TILE)(lanes))

        lines, half = [builder.load(line(0, i), align=1) for i in range(TILE)], TILE // 2
        for _ in range(4):  # each shuffle turns the bits of a cell's number round by one
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [interleaved(a, b, first) for a, b in pairs for first in (0, half)]
        for i, each in enumerate(lines):
            with builder.if_then(builder.icmp_signed(">", args[4], args[4].type(i))):
                builder.store(each, line(2, i), align=1)

    return types.void(source, types.intp, target, types.intp, types.intp), build


@extending.intrinsic  # type: ignore[untyped-decorator]
def sift(_: Any, columns: Any, first: Any, sieves: Any, labels: Any) -> Any:
    """Fill `labels` (SIFTED,) for the rows from `first` on of `columns` (columns, rows).

    Labels begin at 0. Each of `sieves` (sieves, 5) is two labels, a column, a shift and a bound.
    Rows go from the first label to the second if their byte plus the shift is below the bound.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector, intp = ir.VectorType(ir.IntType(8), SIFTED), cgutils.intp_t
        listed = context.make_array(sieves)(context, builder, args[2])
        n_rows = builder.extract_value(
            context.make_array(columns)(context, builder, args[0]).shape, 1
        )

        def cells(side: int, place: Any) -> Any:
            address = _address(
                context, builder, signature.args[side], args[side], place, intp(SIFTED)
            )
            return builder.bitcast(address, vector.as_pointer())

        def spread(number: Any) -> Any:
            one = builder.insert_element(
                vector(None), builder.trunc(number, vector.element), intp(0)
            )
            return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), SIFTED)(None))

        kept = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, builder.extract_value(listed.shape, 0)) as loop:
            sieve = builder.gep(listed.data, [builder.mul(loop.index, intp(5))])
            label, new, column, shift, bound = (
                builder.load(builder.gep(sieve, [intp(i)])) for i in range(5)
            )
            own = builder.load(cells(0, builder.add(builder.mul(column, n_rows), args[1])), align=1)
            passes = builder.and_(
                builder.icmp_unsigned("==", before := builder.load(kept), spread(label)),
                builder.icmp_unsigned("<", builder.add(own, spread(shift)), spread(bound)),
            )
            builder.store(builder.select(passes, spread(new), before), kept)
        builder.store(builder.load(kept), cells(3, intp(0)), align=1)

    return types.void(columns, types.intp, sieves, labels), build
