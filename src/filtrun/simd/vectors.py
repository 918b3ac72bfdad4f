"""Short vectors for Numba, so that a kernel says which loop runs on SIMD registers.

A vector is 64 bytes on every machine, and LLVM maps it to the registers there are. The order of
a sum is therefore fixed by the source, with no fast-math flag. Operators work lane by lane as in
NumPy, and a scalar operand is repeated. Arrays are C-contiguous and indexed flat, unchecked.

Each `@intrinsic` below runs when a kernel is compiled. It is given the *types* of its arguments,
and returns a signature and an `emit` function, which is given their values and writes the code.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

VECTOR_BYTES = 64
# How many vectors ahead of a stream of reads to prefetch.
READ_AHEAD = 32
# An AVX2 register. Shuffles are written at this size, since they do not split well.
_REGISTER_BYTES = 32
_WORD_BYTES = 4
# A larger square would not fit in the registers.
_LONGEST_SIDE = 8
_I32 = ir.IntType(32)
# The arguments of llvm.prefetch.
_FOR_READING = _I32(0)
_KEEP_IN_EVERY_CACHE = _I32(3)
_DATA_CACHE = _I32(1)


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
    """The chosen lanes of two vectors that are laid end to end."""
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
        instruction = builder.fpext if isinstance(target.dtype, types.Float) else builder.fptosi
    elif isinstance(target.dtype, types.Float):
        instruction = builder.sitofp if source.dtype.signed else builder.uitofp
    elif target.dtype.bitwidth < source.dtype.bitwidth:
        instruction = builder.trunc
    else:
        instruction = builder.sext if source.dtype.signed else builder.zext
    return instruction(value, kind)


def _call(builder: Any, name: str, result: Any, operands: list[Any]) -> Any:
    """Call one of LLVM's own functions, whose result has the type `result`."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def address_of(context: Any, builder: Any, kind: Any, array: Any, index: Any, lanes: int) -> Any:
    """A pointer to `lanes` numbers from `index` on, in an array of the Numba type `kind`."""
    data = context.data_model_manager[kind].get(builder, array, "data")
    vector = context.get_value_type(Vector(kind.dtype, lanes))
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _bits(builder: Any, mask: Any) -> Any:
    """A mask as one integer, with a bit for each lane."""
    bits = builder.bitcast(mask, ir.IntType(mask.type.count))
    return builder.zext(bits, ir.IntType(64))


def _has(context: Any, instructions: str) -> bool:
    """Whether the processor has this set of instructions."""
    _, _, cpu_features = context.codegen().magic_tuple()
    return f"+{instructions}" in cpu_features.split(",")


def _permute(context: Any, builder: Any, words: Any, order: Any) -> Any:
    """`words[order]`. LLVM does not find AVX2's instruction for it unaided."""
    if _has(context, "avx2"):
        return _call(builder, "llvm.x86.avx2.permd", words.type, [words, order])
    out = words.type(ir.Undefined)
    for lane in map(_I32, range(words.type.count)):
        word = builder.extract_element(words, builder.extract_element(order, lane))
        out = builder.insert_element(out, word, lane)
    return out


def _constant(number: int) -> Callable[..., Any]:
    """The `emit` of an integer that is known when the kernel is compiled."""
    return lambda context, *_: context.get_constant(types.intp, number)


@intrinsic
def width(_: Any, like: Any) -> Any:
    """The lanes of a vector, or of one that is loaded from this array."""
    lanes = like.lanes if isinstance(like, Vector) else Vector(like.dtype).lanes
    return types.intp(like), _constant(lanes)


@intrinsic
def full(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane of a vector of this array's or scalar's type."""
    vector = Vector(getattr(like, "dtype", like))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _convert(context, builder, args[1], value, vector)

    return vector(like, value), emit


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector from `index` on, in the array's own type."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = address_of(context, builder, array, args[0], args[1], vector.lanes)
        return builder.load(address, align=1)

    return vector(array, types.intp), emit


@intrinsic
def load_as(_: Any, like: Any, array: Any, index: Any) -> Any:
    """The numbers from `index` on, widened to the vector type of `like`."""
    vector = Vector(like.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = address_of(context, builder, array, args[1], args[2], vector.lanes)
        stored = Vector(array.dtype, vector.lanes)
        return _convert(context, builder, builder.load(address, align=1), stored, vector)

    return vector(like, array, types.intp), emit


@intrinsic
def load_first(_: Any, like: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load_as`, but reads only `count` floats. The other lanes are 0."""
    vector = Vector(like.dtype)
    stored = Vector(array.dtype, vector.lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = address_of(context, builder, array, args[1], args[2], vector.lanes)
        limit = _convert(context, builder, args[3], types.intp, Vector(types.int32, vector.lanes))
        positions = limit.type(list(range(vector.lanes)))
        mask = builder.icmp_signed("<", positions, limit)
        zeros = context.get_value_type(stored)(None)
        alignment = _I32(1)
        name = f"llvm.masked.load.v{vector.lanes}f{array.dtype.bitwidth}.p0"
        value = _call(builder, name, zeros.type, [address, alignment, mask, zeros])
        return _convert(context, builder, value, stored, vector)

    return vector(like, array, types.intp, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from `index` on, converted to the array's type."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        value = _convert(context, builder, args[2], vector, Vector(array.dtype, vector.lanes))
        address = address_of(context, builder, array, args[0], args[1], vector.lanes)
        builder.store(value, address, align=1)

    return types.none(array, types.intp, vector), emit


def _packing_orders(lanes: int) -> Any:
    """For each mask of a register's lanes, the order of words that puts those lanes first."""
    words = _REGISTER_BYTES // _WORD_BYTES
    words_a_lane = words // lanes
    register = ir.VectorType(_I32, words)
    orders = []
    for mask in range(1 << lanes):
        chosen = [word for word in range(words) if mask & (1 << (word // words_a_lane))]
        unused = [0] * (words - len(chosen))
        orders.append(register(chosen + unused))
    return ir.ArrayType(register, len(orders))(orders)


@intrinsic
def pack(_: Any, array: Any, index: Any, vector: Any, mask: Any) -> Any:
    """Write the lanes that `mask` selects from `index` on, and return the next free index.

    Up to a whole vector past `index` may be overwritten.
    """
    lanes = _REGISTER_BYTES * 8 // vector.dtype.bitwidth

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        way = at_once if _has(context, "avx512f") else by_registers
        return way(context, builder, args)

    def at_once(context: Any, builder: Any, args: Any) -> Any:
        # The instruction that packs straight into memory is very slow on some processors.
        letter = "f" if vector.dtype in types.real_domain else "i"
        name = f"llvm.x86.avx512.mask.compress.v{vector.lanes}{letter}{vector.dtype.bitwidth}"
        packed = _call(builder, name, args[2].type, [args[2], args[2], args[3]])
        address = address_of(context, builder, array, args[0], args[1], vector.lanes)
        builder.store(packed, address, align=1)
        return builder.add(args[1], builder.ctpop(_bits(builder, args[3])))

    def by_registers(context: Any, builder: Any, args: Any) -> Any:
        table = _packing_orders(lanes)
        register = table.type.element
        orders = cgutils.global_constant(builder, f"pack{lanes}", table)
        end = args[1]
        for start in range(0, vector.lanes, lanes):
            in_register = range(start, start + lanes)
            part = _shuffle(builder, args[2], args[2], in_register)
            chosen = _shuffle(builder, args[3], args[3], in_register)
            bits = _bits(builder, chosen)
            order = builder.load(builder.gep(orders, [_I32(0), bits]), align=4)
            packed = _permute(context, builder, builder.bitcast(part, register), order)
            address = address_of(context, builder, array, args[0], end, lanes)
            builder.store(builder.bitcast(packed, part.type), address, align=1)
            end = builder.add(end, builder.ctpop(bits))
        return end

    return types.intp(array, types.intp, vector, mask), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line at `index`, which may lie past the array's end."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = address_of(context, builder, array, args[0], args[1], 1)
        untyped = builder.bitcast(address, cgutils.voidptr_t)
        operands = [untyped, _FOR_READING, _KEEP_IN_EVERY_CACHE, _DATA_CACHE]
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), operands)

    return types.none(array, types.intp), emit


def _side(array: Any) -> int:
    return min(_LONGEST_SIDE, _REGISTER_BYTES * 8 // array.dtype.bitwidth)


@intrinsic
def side(_: Any, array: Any) -> Any:
    """The side of the square that `transpose` moves in this array."""
    return types.intp(array), _constant(_side(array))


def _interleaved(builder: Any, first: Any, second: Any) -> list[Any]:
    """Two vectors' lanes in turns, as two vectors."""
    size = first.type.count
    turns = [lane for i in range(size) for lane in (i, size + i)]
    return [_shuffle(builder, first, second, half) for half in (turns[:size], turns[size:])]


@intrinsic
def transpose(_: Any, source: Any, at: Any, step: Any, target: Any, to: Any, stride: Any) -> Any:
    """Copy a square of runs, `step` apart, as its transpose, with runs `stride` apart."""
    size = _side(source)
    half = size // 2

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def run(i: int, kind: Any, array: Any, first: Any, gap: Any) -> Any:
            index = builder.add(first, builder.mul(gap, gap.type(i)))
            return address_of(context, builder, kind, array, index, size)

        runs = [builder.load(run(i, source, *args[:3]), align=1) for i in range(size)]
        # log₂(size) perfect shuffles of the runs transpose them.
        for _ in range(size.bit_length() - 1):
            pairs = zip(runs[:half], runs[half:], strict=True)
            runs = [mixed for pair in pairs for mixed in _interleaved(builder, *pair)]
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

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _convert(context, builder, args[0], vector, wide)

    return wide(vector, kind), emit


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """The square root of each lane, correctly rounded."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        name = f"llvm.sqrt.v{vector.lanes}f{vector.dtype.bitwidth}"
        return _call(builder, name, args[0].type, [args[0]])

    return vector(vector), emit


@intrinsic
def ones(_: Any, mask: Any) -> Any:
    """A mask as integers: 1 where it holds, and 0 elsewhere."""
    vector = Vector(types.Integer.from_bitwidth(VECTOR_BYTES * 8 // mask.lanes))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.zext(args[0], context.get_value_type(vector))

    return vector(mask), emit


def _arithmetic(floats: str, integers: str) -> Callable[..., Any]:
    """An operation, from the names of its instructions for floats and for integers."""

    def emit(builder: Any, kind: Any, x: Any, y: Any) -> Any:
        instruction = floats if kind in types.real_domain else integers
        return getattr(builder, instruction)(x, y)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    """A comparison, which fails where either side is NaN."""

    def emit(builder: Any, kind: Any, x: Any, y: Any) -> Any:
        if kind in types.real_domain:
            return builder.fcmp_ordered(symbol, x, y)
        compare = builder.icmp_signed if kind.signed else builder.icmp_unsigned
        return compare(symbol, x, y)

    return emit


def _extreme(symbol: str) -> Callable[..., Any]:
    """The second operand where it wins this comparison with the first, and else the first."""
    beats = _comparison(symbol)

    def emit(builder: Any, kind: Any, x: Any, y: Any) -> Any:
        return builder.select(beats(builder, kind, y, x), y, x)

    return emit


def _lanewise(emit: Callable[..., Any], *operators: Any, gives_mask: bool = False) -> Any:
    """An intrinsic of a vector and a vector or scalar, which also implements `operators`."""

    def result(left: Any, right: Any) -> Any:
        if not isinstance(left, Vector):
            return None
        return Vector(types.boolean, left.lanes) if gives_mask else left

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = signature.args
        other = _convert(context, builder, args[1], right, left)
        return emit(builder, left.dtype, args[0], other)

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return result(left, right)(left, right), lower

    # An `overload` would compile a function of its own for each pair of types.
    for each in operators:
        type_callable(each)(lambda _: result)
        for operand in (Vector, types.Number, types.Boolean):
            lower_builtin(each, Vector, operand)(lower)
    return apply


def _of_whole_numbers(emit: Callable[..., Any]) -> Any:
    """An intrinsic of two signed whole numbers."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def lower(_: Any, builder: Any, __: Any, args: Any) -> Any:
            return emit(builder, types.int64, *args)

        are_whole = isinstance(left, types.Integer) and isinstance(right, types.Integer)
        return (types.int64(types.int64, types.int64), lower) if are_whole else None

    return apply


def _across(emit: Callable[..., Any]) -> Any:
    """An intrinsic that joins a vector's lanes into one number, half against half."""

    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        def lower(_: Any, builder: Any, __: Any, args: Any) -> Any:
            value = args[0]
            while half := value.type.count // 2:
                front = _shuffle(builder, value, value, range(half))
                back = _shuffle(builder, value, value, range(half, 2 * half))
                value = emit(builder, vector.dtype, front, back)
            return builder.extract_element(value, _I32(0))

        return vector.dtype(vector), lower

    return apply


_lanewise(_arithmetic("fadd", "add"), operator.add, operator.iadd)
_lanewise(_arithmetic("fsub", "sub"), operator.sub)
_lanewise(_arithmetic("fmul", "mul"), operator.mul)
_lanewise(_arithmetic("fdiv", "sdiv"), operator.truediv)
_lanewise(_arithmetic("or_", "or_"), operator.or_)
_lanewise(_arithmetic("and_", "and_"), operator.and_)
_lanewise(_comparison(">"), operator.gt, gives_mask=True)
_lanewise(_comparison(">="), operator.ge, gives_mask=True)
_lanewise(_comparison("<"), operator.lt, gives_mask=True)
_lanewise(_comparison("<="), operator.le, gives_mask=True)
_lanewise(_comparison("=="), operator.eq, gives_mask=True)

# Both return their first argument where the second is NaN.
maximum = _lanewise(_extreme(">"))
minimum = _lanewise(_extreme("<"))

# These stand in for `max` and `min`, which Numba compiles anew for each pair of types.
larger = _of_whole_numbers(_extreme(">"))
smaller = _of_whole_numbers(_extreme("<"))

lane_sum = _across(_arithmetic("fadd", "add"))
lane_max = _across(_extreme(">"))
lane_min = _across(_extreme("<"))
