"""Short vectors for Numba, so that a kernel says which loop runs on SIMD registers.

A vector is 64 bytes on every machine, and LLVM maps it to the registers there are. The order of
a sum is therefore fixed by the source, with no fast-math flag. Operators work lane by lane as in
NumPy, and a scalar operand is repeated. Arrays are C-contiguous and indexed flat, unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

VECTOR_BYTES = 64
# How many vectors ahead of a stream of reads to prefetch.
READ_AHEAD = 32
_REGISTER_BYTES = 32
_I32 = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of `lanes` numbers of one `dtype`. A mask has the dtype boolean."""

    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype = dtype
        self.lanes = lanes or VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}x{self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(order))(order))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Vector) -> Any:
    """Repeat a scalar in every lane, or convert a vector's lanes."""
    kind = context.get_value_type(target)
    if not isinstance(source, Vector):
        scalar = context.cast(builder, value, source, target.dtype)
        one = builder.insert_element(kind(ir.Undefined), scalar, _I32(0))
        return _shuffle(builder, one, one, [0] * target.lanes)
    if source == target:
        return value
    if isinstance(source.dtype, types.Float):
        return (builder.fpext if target.dtype in types.real_domain else builder.fptosi)(value, kind)
    if isinstance(target.dtype, types.Float):
        return (builder.sitofp if source.dtype.signed else builder.uitofp)(value, kind)
    if target.dtype.bitwidth < source.dtype.bitwidth:
        return builder.trunc(value, kind)
    return (builder.sext if source.dtype.signed else builder.zext)(value, kind)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(Vector(kind.dtype, lanes))
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _bits(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


def _permute(context: Any, builder: Any, words: Any, order: Any) -> Any:
    """`words[order]`. LLVM does not find AVX2's instruction for it unaided."""
    if "+avx2" in context.codegen().magic_tuple()[2]:
        kind = ir.FunctionType(words.type, [words.type, order.type])
        permd = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.permd")
        return builder.call(permd, [words, order])
    out = words.type(ir.Undefined)
    for lane in map(_I32, range(words.type.count)):
        word = builder.extract_element(words, builder.extract_element(order, lane))
        out = builder.insert_element(out, word, lane)
    return out


@intrinsic
def width(_: Any, like: Any) -> Any:
    """The lanes of a vector, or of one that is loaded from this array."""
    lanes = like.lanes if isinstance(like, Vector) else Vector(like.dtype).lanes
    return types.intp(like), lambda context, *_: context.get_constant(types.intp, lanes)


@intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane of a vector of this array's or scalar's type."""
    vector = Vector(getattr(like, "dtype", like))
    return vector(like, value), lambda c, b, _, args: _convert(c, b, args[1], value, vector)


@intrinsic
def load_as(_: Any, like: Any, array: Any, index: Any) -> Any:
    """The numbers from `index` on, widened to the vector type of `like`."""
    vector = Vector(like.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[1], args[2], vector.lanes)
        stored = Vector(array.dtype, vector.lanes)
        return _convert(context, builder, builder.load(address, align=1), stored, vector)

    return vector(like, array, types.intp), emit


@intrinsic
def load_first(_: Any, like: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load_as`, but reads only `count` floats. The other lanes are 0."""
    vector = Vector(like.dtype)
    stored = Vector(array.dtype, vector.lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[1], args[2], vector.lanes)
        limit = _convert(context, builder, args[3], types.intp, Vector(types.int32, vector.lanes))
        mask = builder.icmp_signed("<", limit.type(list(range(vector.lanes))), limit)
        operands = [address, _I32(1), mask, context.get_value_type(stored)(None)]
        kind = ir.FunctionType(operands[-1].type, [operand.type for operand in operands])
        name = f"llvm.masked.load.v{vector.lanes}f{array.dtype.bitwidth}.p0"
        value = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
        return _convert(context, builder, value, stored, vector)

    return vector(like, array, types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from `index` on, converted to the array's type."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        value = _convert(context, builder, args[2], vector, Vector(array.dtype, vector.lanes))
        builder.store(
            value, _address(context, builder, array, args[0], args[1], vector.lanes), align=1
        )

    return types.none(array, types.intp, vector), emit


@intrinsic
def pack(_: Any, array: Any, index: Any, vector: Any, mask: Any) -> Any:
    """Write the lanes that `mask` selects from `index` on, and return the next free index.

    Up to a whole vector past `index` may be overwritten.
    """
    lanes = _REGISTER_BYTES * 8 // vector.dtype.bitwidth
    words = _REGISTER_BYTES // 4
    per_lane = words // lanes
    register = ir.VectorType(_I32, words)
    # For each mask, the 32-bit words to move to the front.
    moves = [[w for w in range(words) if m >> w // per_lane & 1] for m in range(1 << lanes)]
    table = ir.ArrayType(register, len(moves))([register((m + [0] * words)[:words]) for m in moves])

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        orders = cgutils.global_constant(builder, f"pack{lanes}", table)
        end = args[1]
        for start in range(0, vector.lanes, lanes):
            part, chosen = (_shuffle(builder, a, a, range(start, start + lanes)) for a in args[2:])
            bits = _bits(builder, chosen)
            order = builder.load(builder.gep(orders, [_I32(0), bits]), align=4)
            packed = _permute(context, builder, builder.bitcast(part, register), order)
            address = _address(context, builder, array, args[0], end, lanes)
            builder.store(builder.bitcast(packed, part.type), address, align=1)
            end = builder.add(end, builder.ctpop(bits))
        return end

    return types.intp(array, types.intp, vector, mask), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line at `index`, which may lie past the array's end."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = builder.bitcast(
            _address(context, builder, array, args[0], args[1], 1), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.none(array, types.intp), emit


def _side(array: Any) -> int:
    return min(8, _REGISTER_BYTES * 8 // array.dtype.bitwidth)


@intrinsic
def side(_: Any, array: Any) -> Any:
    """The side of the square that `transpose` moves in this array."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, _side(array))


@intrinsic
def transpose(_: Any, source: Any, at: Any, step: Any, target: Any, to: Any, stride: Any) -> Any:
    """Copy a square of runs, `step` apart, as its transpose, with runs `stride` apart."""
    size = _side(source)
    half = size // 2

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def run(i: int, kind: Any, array: Any, first: Any, gap: Any) -> Any:
            index = builder.add(first, builder.mul(gap, gap.type(i)))
            return _address(context, builder, kind, array, index, size)

        runs = [builder.load(run(i, source, *args[:3]), align=1) for i in range(size)]
        for _ in range(size.bit_length() - 1):
            runs = [
                _shuffle(builder, a, b, (s + i // 2 + i % 2 * size for i in range(size)))
                for a, b in zip(runs[:half], runs[half:], strict=True)
                for s in (0, half)
            ]
        for i, value in enumerate(runs):
            builder.store(value, run(i, target, *args[3:]), align=1)

    return types.none(source, types.intp, types.intp, target, types.intp, types.intp), emit


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """`np.where`. The second argument is a vector, and the third may be a scalar."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(*args[:2], _convert(context, builder, args[2], other, chosen))

    return chosen(mask, chosen, other), emit


@intrinsic
def cast(_: Any, vector: Any, kind: Any) -> Any:
    """The same lanes in a wider type, such as `np.float64`, or as integers rounded to 0."""
    wide = Vector(kind.instance_type, vector.lanes)
    return wide(vector, kind), lambda c, b, _, args: _convert(c, b, args[0], vector, wide)


@intrinsic
def ones(_: Any, mask: Any) -> Any:
    """A mask as integers: 1 where it holds, and 0 elsewhere."""
    vector = Vector(types.Integer.from_bitwidth(VECTOR_BYTES * 8 // mask.lanes))
    return vector(mask), lambda c, b, _, args: b.zext(args[0], c.get_value_type(vector))


def _arithmetic(floats: str, integers: str) -> Callable[..., Any]:
    return lambda b, kind, x, y: getattr(b, floats if kind in types.real_domain else integers)(x, y)


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, kind: Any, x: Any, y: Any) -> Any:
        if kind in types.real_domain:
            return builder.fcmp_ordered(symbol, x, y)
        return (builder.icmp_signed if kind.signed else builder.icmp_unsigned)(symbol, x, y)

    return emit


def _extreme(symbol: str) -> Callable[..., Any]:
    return lambda b, kind, x, y: b.select(_comparison(symbol)(b, kind, y, x), y, x)


def _lanewise(emit: Callable[..., Any], *operators: Any, gives_mask: bool = False) -> Any:
    """An intrinsic of a vector and a vector or scalar, which also implements `operators`."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
            other = _convert(context, builder, args[1], right, left)
            return emit(builder, left.dtype, args[0], other)

        return (Vector(types.boolean, left.lanes) if gives_mask else left)(left, right), lower

    def implement(left, right):  # type: ignore[no-untyped-def]  # Numba compares the signatures.
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) else None

    for each in operators:
        overload(each, jit_options={"forceinline": True})(implement)
    return apply


def _across(emit: Callable[..., Any]) -> Any:
    """An intrinsic that joins a vector's lanes into one number, half against half."""

    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        def lower(_: Any, builder: Any, __: Any, args: Any) -> Any:
            value = args[0]
            while half := value.type.count // 2:
                parts = (_shuffle(builder, value, value, range(s, s + half)) for s in (0, half))
                value = emit(builder, vector.dtype, *parts)
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), lower

    return apply


_lanewise(_arithmetic("fadd", "add"), operator.add, operator.iadd)
_lanewise(_arithmetic("fsub", "sub"), operator.sub)
_lanewise(_arithmetic("fmul", "mul"), operator.mul)
_lanewise(_arithmetic("or_", "or_"), operator.or_)
_lanewise(_arithmetic("and_", "and_"), operator.and_)
for _symbol, _name in {">": "gt", ">=": "ge", "<": "lt", "<=": "le", "==": "eq"}.items():
    _lanewise(_comparison(_symbol), getattr(operator, _name), gives_mask=True)

# Both return their first argument where the second is NaN.
maximum = _lanewise(_extreme(">"))
minimum = _lanewise(_extreme("<"))

lane_sum = _across(_arithmetic("fadd", "add"))
lane_max = _across(_extreme(">"))
lane_min = _across(_extreme("<"))
