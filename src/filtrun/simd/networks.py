"""Runs of vectors, and sorting each of their lanes by a fixed network of comparisons.

A *run* is a tuple of vectors of floats that are not NaN. Its size is a power of two, and is part of
its type, so that it can stay in registers. `vectors` says how an `@intrinsic` works.
"""

from collections.abc import Callable, Iterator
from typing import Any

from numba import types
from numba.core.cgutils import pack_array, unpack_tuple
from numba.extending import intrinsic

from filtrun.simd.vectors import Vector, address_of

# Pairs of places. Each in turn is put in order, with the lower number in its first place.
Network = Iterator[tuple[int, int]]


def _merging(start: int, size: int, step: int) -> Network:
    """Batcher's odd-even merge of the sorted halves of a run, of which every `step`-th counts."""
    if 2 * step >= size:
        yield start, start + step
        return
    yield from _merging(start, size, 2 * step)
    yield from _merging(start + step, size, 2 * step)
    for place in range(start + step, start + size - 2 * step, 2 * step):
        yield place, place + step


def _sorting(start: int, size: int) -> Network:
    """The network for any run."""
    if size > 1:
        yield from _sorting(start, size // 2)
        yield from _sorting(start + size // 2, size // 2)
        yield from _merging(start, size, 1)


def _bitonic_sorting(start: int, size: int) -> Network:
    """The shorter network for a run that rises and then falls, or falls and then rises."""
    if half := size // 2:
        yield from ((place, place + half) for place in range(start, start + half))
        yield from _bitonic_sorting(start, half)
        yield from _bitonic_sorting(start + half, half)


def _in_order(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """The lower and the higher of two vectors, lane by lane."""
    lower = builder.select(builder.fcmp_ordered("<", b, a), b, a)
    higher = builder.select(builder.fcmp_ordered(">", a, b), a, b)
    return lower, higher


def _sorter(network: Callable[[int, int], Network]) -> Any:
    """An intrinsic that returns a run after it has passed through a network."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        vectors = unpack_tuple(builder, args[0])
        for low, high in network(0, len(vectors)):
            vectors[low], vectors[high] = _in_order(builder, vectors[low], vectors[high])
        return pack_array(builder, vectors)

    @intrinsic
    def apply(_: Any, run: Any) -> Any:
        return run(run), emit

    return apply


sort = _sorter(_sorting)
sort_bitonic = _sorter(_bitonic_sorting)


@intrinsic
def load_run(_: Any, like: Any, array: Any, index: Any) -> Any:
    """The vectors from `index` on, as many as the tuple `like` has entries."""
    vector = Vector(array.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        first = address_of(context, builder, array, args[1], args[2], vector.lanes)
        addresses = [builder.gep(first, [args[2].type(place)]) for place in range(len(like))]
        return pack_array(builder, [builder.load(address, align=1) for address in addresses])

    return types.UniTuple(vector, len(like))(like, array, types.intp), emit


@intrinsic
def split(_: Any, first: Any, second: Any) -> Any:
    """Two runs: the lower of these two at each place, and the higher."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        pairs = zip(*(unpack_tuple(builder, run) for run in args), strict=True)
        ordered = [_in_order(builder, a, b) for a, b in pairs]
        halves = [pack_array(builder, half) for half in zip(*ordered, strict=True)]
        return pack_array(builder, halves)

    return types.UniTuple(first, 2)(first, second), emit


@intrinsic
def reverse(_: Any, run: Any) -> Any:
    """A run from its last vector to its first."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return pack_array(builder, unpack_tuple(builder, args[0])[::-1])

    return run(run), emit


@intrinsic
def run_sum(_: Any, run: Any) -> Any:
    """The sum of a run's vectors in float64, half against half."""
    wide = Vector(types.float64, run.dtype.lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = context.get_value_type(wide)
        sums = [builder.fpext(vector, kind) for vector in unpack_tuple(builder, args[0])]
        while half := len(sums) // 2:
            sums = [builder.fadd(a, b) for a, b in zip(sums[:half], sums[half:], strict=True)]
        return sums[0]

    return wide(run), emit
