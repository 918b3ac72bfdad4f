"""Scores and bands among many classes, from only those duels that could be a class's worst.

*Screening* bounds every duel's margin from below, in float32 and with a row in each lane. The
duels that the bounds do not rule out are then computed as `tournament` does, so the answers are
the same to the last bit. Each column must be numeric, and no cell may be lost.

Both forms are a sum of terms, clipped at c, without the t largest and the t smallest: one has t = 0
and the other no c. Under k changes, the lowest margin goes without the t + k largest and the t − k
smallest, and a clipped one loses k·c more.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.gaussian.kernels.margins import Form
from filtrun.gaussian.kernels.terms import Duels, Lost, Watch, pair_of
from filtrun.gaussian.kernels.tournament import record_band
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel
from filtrun.simd.vectors import load

LANES = v.VECTOR_BYTES // np.float32().nbytes
# Terms are added in runs of this many, so that one addition need not wait for the one before.
RUN = 8
# Sums of numbers up to this size cannot overflow in float32.
LARGEST = 2.0**60
# Eight times the relative error of a float32 addition, where a bound has three sums.
_EPSILON = 2.0**-21
# More than the roundings of one term, and those that follow a sum.
_OTHER_ROUNDINGS = 16
# More than all that underflow can take from a sum.
_UNDERFLOW = 2.0**-60

# On longer rows the processor sees for itself what is read next.
_PREFETCHED_COLUMNS = 256
_LANE_NUMBERS = np.arange(LANES, dtype=np.int32)

VALUE, LOW, HIGH = range(3)
# Numba would compile a helper again for each literal.
_YES, _NO = np.bool_(True), np.bool_(False)


class Screen(NamedTuple):
    """The duels' terms as weight · cell − shift, for cells that are (x − origin) · scale.

    A plain duel lists the terms of F first, and any other lists every column's in its own place.
    Terms that are 0 follow, up to whole runs.
    """

    origins: Array  # (columns,)
    scales: Array  # (columns,): such that no weight is larger than 1
    counts: Array  # (pairs,): the terms that are listed
    columns: Array  # uint32 (pairs, terms)
    weights: Array  # float32 (pairs, terms)
    shifts: Array  # float32 (pairs, terms)
    sizes: Array  # (pairs,): the sum of the sizes of the shifts and the offset


@inlined
def _read_rows(X: Array, first: int, screen: Screen, cells: Array) -> tuple[Any, bool]:
    """Write the cells of some rows, one in each lane.

    Returns the sums of their sizes, and whether a term could be NaN.
    """
    for lane in range(LANES):
        row = X[v.smaller(first + lane, len(X) - 1)]
        for j in range(len(row)):
            cells[j * LANES + lane] = (row[j] - screen.origins[j]) * screen.scales[j]
    size = total = zero = v.full(cells, 0)
    for j in range(X.shape[1]):
        cell = load(cells, j * LANES)
        size += v.maximum(v.maximum(zero, cell), zero - cell)
        total += cell
    return v.where(size < LARGEST, size, np.inf), not abs(v.lane_sum(total)) < np.inf


@inlined
def _terms(
    cells: Array, screen: Screen, pair: int, level: float, z: Array, has_gaps: bool, clips: bool
) -> Any:
    """Write a duel's terms, and return their sum. Constant flags leave no test in the loop."""
    columns, weights, shifts = screen.columns[pair], screen.weights[pair], screen.shifts[pair]
    total = v.full(z, 0)
    for start in range(0, screen.counts[pair], RUN):
        run = v.full(z, 0)
        for step in range(RUN):
            i = np.uintp(start + step)
            term = load(cells, np.intp(columns[i]) * LANES) * weights[i] - shifts[i]
            if has_gaps:
                term = v.where(term == term, term, 0)
            if clips:
                term = v.maximum(v.minimum(term, level), -level)
            v.store(z, (start + step) * LANES, term)
            run = run + term if step else term
        total += run
    return total


@inlined
def _unit_terms(
    by_column: Array, duels: Duels, pair: int, level: float, z: Array
) -> tuple[Any, int]:
    """Write the clipped terms of F. Returns their sum with the trusted terms, and their number."""
    total = zero = v.full(z, 0)
    n, trusted = 0, duels.kept.shape[1]
    for unit in range(trusted + 1):
        term = zero
        i = duels.bounds[unit]
        while i < duels.bounds[unit + 1]:
            term += load(by_column, duels.members[np.uintp(i)] * LANES)
            i += 1
        if unit < trusted:
            term = v.maximum(v.minimum(term, level), -level)
            v.store(z, n * LANES, term)
            n += duels.kept[pair, unit]
        total += term
    for i in range(n, n + RUN):
        v.store(z, i * LANES, zero)
    return total, n


class _Ends(NamedTuple):
    """Bounds on the sum of some of the largest terms, and on that of as many of the smallest."""

    top_least: Any
    top_most: Any
    bottom_least: Any
    bottom_most: Any


@inlined
def _ends(z: Array, n: int, count: int) -> _Ends:
    """Bounds for the `count` largest and smallest of n terms, where `count` is at most n.

    The largest sum to no less than the maxima of `count` disjoint parts do. For any h they sum to
    no more than count·h + Σ(z − h)⁺, and the mean of those maxima is a good h.
    """
    maxima = minima = zero = v.full(z, 0)
    if count <= 0:
        return _Ends(zero, zero, zero, zero)
    for part in range(count):
        highest = lowest = load(z, part * LANES)
        i = part + count
        while i + count < n:
            one, other = load(z, i * LANES), load(z, (i + count) * LANES)
            highest = v.maximum(highest, v.maximum(one, other))
            lowest = v.minimum(lowest, v.minimum(one, other))
            i += 2 * count
        if i < n:
            highest = v.maximum(highest, load(z, i * LANES))
            lowest = v.minimum(lowest, load(z, i * LANES))
        maxima += highest
        minima += lowest
    high, low = maxima / count, minima / count
    raised = lowered = zero
    padded = 0
    while padded < n:
        up = v.maximum(high, load(z, padded * LANES))
        down = v.minimum(low, load(z, padded * LANES))
        for i in range(1, RUN):
            up += v.maximum(high, load(z, (padded + i) * LANES))
            down += v.minimum(low, load(z, (padded + i) * LANES))
        raised += up
        lowered += down
        padded += RUN
    size = v.maximum(high, zero - low) * padded
    error = size * ((n + _OTHER_ROUNDINGS) * _EPSILON)
    others = padded - count
    return _Ends(maxima, raised - high * others + error, lowered - low * others - error, minima)


@inlined
def _range(total: Any, top: _Ends, bottom: _Ends, error: Any) -> tuple[Any, Any]:
    """Bounds on a total without the largest terms of `top` and the smallest of `bottom`."""
    least = total - top.top_most - bottom.bottom_most - error
    return least, total - top.top_least - bottom.bottom_least + error


@inlined
def _write(floors: Array, a: int, b: int, for_a: Any, against_b: Any) -> None:
    """Write the least that class a can have against b, and from the most, the least for b."""
    # Where a bound is NaN, nothing is known.
    unknown = v.full(floors, -np.inf)
    v.store(floors[a, b], 0, v.maximum(unknown, for_a))
    v.store(floors[b, a], 0, v.maximum(unknown, against_b * -1))


@inlined
def _bound_duels(
    X: Array, first: int, duels: Duels, screen: Screen, budget: int, work: Array, floors: Array
) -> None:
    """For the rows from `first` on, write a lower bound on each field of each side of each duel."""
    cells, z, by_column = work[0], work[1], work[2]
    size, has_gaps = _read_rows(X, first, screen, cells)
    for b in range(duels.classes):
        for a in range(b + 1, duels.classes):
            pair = pair_of(a, b, duels.classes)
            n = listed = screen.counts[pair]
            limit = duels.limits[pair]
            level, t = (limit, 0) if duels.clipped else (np.inf, np.intp(limit))
            if not duels.plain:
                _terms(cells, screen, pair, level, by_column, _YES, _NO)
                total, n = _unit_terms(by_column, duels, pair, level, z)
            elif has_gaps:
                total = _terms(cells, screen, pair, level, z, _YES, _YES)
            elif duels.clipped:
                total = _terms(cells, screen, pair, level, z, _NO, _YES)
            else:
                total = _terms(cells, screen, pair, level, z, _NO, _NO)
            total += duels.offsets[pair]
            rounding = (listed + _OTHER_ROUNDINGS) * _EPSILON
            error = (size + screen.sizes[pair]) * rounding + _UNDERFLOW
            cut = _ends(z, n, t)
            least, most = _range(total, cut, cut, error)
            _write(floors[VALUE], a, b, least, most)
            if len(floors) == 1:
                continue
            reach = budget * level if duels.clipped else 0.0
            is_bounded = budget < n if duels.clipped else budget <= t
            error += reach * rounding if is_bounded else np.inf
            more = _ends(z, n, t + budget if is_bounded else 0)
            fewer = _ends(z, n, t - budget)
            least_low, most_low = _range(total - reach, more, fewer, error)
            least_high, most_high = _range(total + reach, fewer, more, error)
            _write(floors[LOW], a, b, least_low, most_high)
            _write(floors[HIGH], a, b, least_high, most_low)


@inlined
def _list_lowest(bounds: Array, rows: int, listed: Array) -> int:
    """List the place of the lowest of a class's bounds in each lane, and count the places."""
    lowest = v.full(bounds, np.inf)
    place = found = load(_LANE_NUMBERS, 0)
    for b in range(len(bounds)):
        bound = load(bounds, b * LANES)
        found = v.where(bound < lowest, place + b * LANES, found)
        lowest = v.minimum(lowest, bound)
    v.store(listed, 0, found)
    return rows


@inlined
def _list_below(bounds: Array, worst: Array, levels: Array, listed: Array) -> int:
    """List the places of a class's bounds that do not pass its `worst` margins, and count them."""
    v.store(levels, 0, v.full(levels, np.nan))
    for lane in range(len(worst)):
        levels[lane] = worst[lane]
    count = 0
    for b in range(len(bounds)):
        is_open = load(bounds, b * LANES) <= load(levels, 0)
        count = v.pack(listed, count, load(_LANE_NUMBERS, 0) + b * LANES, is_open)
    return count


@inlined
def _prefetch(duels: Duels, a: int, b: int) -> None:
    width = duels.weights.shape[1]
    start = pair_of(a, b, duels.classes) * width
    for i in range(start, start + v.smaller(width, _PREFETCHED_COLUMNS), v.width(duels.weights)):
        v.prefetch(duels.weights, i)
        v.prefetch(duels.centres, i)


@kernel
def screened_bands(
    X: Array,
    form: Form,
    duels: Duels,
    screen: Screen,
    budget: int,
    watch: Watch,
    buffers: Array,
    work: Array,
    floors: Array,
    listed: Array,
    out: Array,
) -> None:
    """What `tournament.bands` writes, or only the scores if `out` has one array.

    `work` is three float32 buffers with a vector for each term, and `listed` is int32 with one for
    each class. `floors` is float32, by (field, class, opponent, lane), and has NaN for a duel that
    needs no computing.
    """
    lost = Lost(0, 0, 0)
    for field in range(len(out)):
        for a in range(duels.classes):
            v.store(floors[field, a, a], 0, v.full(floors, np.nan))
    for first in range(0, len(X), LANES):
        _bound_duels(X, first, duels, screen, budget, work, floors)
        stop = v.smaller(first + LANES, len(X))
        # A class's duel with the lowest bound goes first, since its margin rules out most others.
        for turn in range(2 * len(out) * duels.classes):
            step, a = divmod(turn, duels.classes)
            is_second, field = divmod(step, len(out))
            bounds, worst = floors[field, a], out[field, first:stop, a]
            if is_second:
                count = _list_below(bounds, worst, work[0], listed)
            else:
                count = _list_lowest(bounds, len(worst), listed)
            for i in range(count):
                b, lane = divmod(listed[i], LANES)
                if not bounds[b, lane] < worst[lane]:
                    continue
                _prefetch(duels, a, listed[v.smaller(i + 1, count - 1)] // LANES)
                row, high, low = first + lane, v.larger(a, b), v.smaller(a, b)
                record_band(X, row, high, low, form, duels, budget, watch, lost, buffers, out)
                for each in range(len(out)):
                    floors[each, a, b, lane] = floors[each, b, a, lane] = np.nan
