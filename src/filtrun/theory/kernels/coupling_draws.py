"""One draw of the coupling that bounds the optimal robust error from below.

A set A of at most `most` columns has the chance w(|A|)·Π_A θh(ℓᵢ) / Z(ℓ). Z overflows as a
polynomial, so it is found from the number of heads among coins with the odds s·hᵢ. Every s gives
the same Z, and one that makes about `most` heads likely keeps every number in range.
"""

import math

from filtrun.arrays import Array
from filtrun.simd.compilation import inlined, kernel, routine

# h stops growing here, so that no product overflows. The bound holds for any h.
_STEEPEST = 200.0
# Below this, three terms of the series of e^x − 1 are within a thousandth of it.
_SERIES_REACH = 0.25
# A running product moves into its logarithm here, well before one more factor could overflow.
_LARGE_PRODUCT = 1e100
# Masks for a table's row numbers: keep every row, or only the latest two.
_EVERY_ROW = -1
_TWO_ROWS = 1


@inlined
def _weight(excess: float) -> float:
    """h: close to e^excess − 1, and cheaper where it is small."""
    if excess < _SERIES_REACH:
        return excess * (1 + excess * (0.5 + excess / 6))
    return math.exp(min(excess, _STEEPEST)) - 1


@routine
def _tilt(h: Array, count: int, most: int, theta: float) -> float:
    """An s ≤ θ at which the mean number of heads is near `most`. Newton's steps stay below it."""
    s = 0.0
    while s < theta:
        heads = 0.0
        slope = 0.0
        for i in range(count):
            tails = 1 / (1 + s * h[i])
            heads += s * h[i] * tails
            slope += h[i] * tails * tails
        if heads >= most - 1:
            break
        s = min(theta, s + (most - heads) / slope)
    return s


@routine
def _log_total(h: Array, count: int, theta: float, w: Array, table: Array, wrap: int) -> float:
    """log Z. Turns h into each coin's chance of tails.

    Row i & `wrap` of `table` gets the chances of 0, 1, … heads among the first i coins. The last
    of those rows is followed by the running total of Z's terms, by the size of A.
    """
    most = table.shape[1] - 1
    s = _tilt(h, count, most, theta)
    for j in range(most + 1):
        table[0, j] = 0.0
    table[0, 0] = 1.0
    log = 0.0
    product = 1.0
    for i in range(count):
        odds = s * h[i]
        tails = 1 / (1 + odds)
        heads = odds * tails
        h[i] = tails
        before = table[i & wrap]
        after = table[(i + 1) & wrap]
        after[0] = tails * before[0]
        for j in range(most):
            after[j + 1] = tails * before[j + 1] + heads * before[j]
        product *= 1 + odds
        if product > _LARGE_PRODUCT:
            log += math.log(product)
            product = 1.0

    chances = table[count & wrap]
    terms = table[(count + 1) & wrap]
    factor = 1.0
    for j in range(most, -1, -1):
        terms[j] = chances[j] * factor * w[j]
        factor *= s / theta
    for j in range(most):
        terms[j + 1] += terms[j]
    return log + math.log(product * terms[most]) + most * math.log(theta / s)


@routine
def _draw(tails: Array, count: int, table: Array, uniform: Array, chosen: Array) -> int:
    """Write the places of A's members to `chosen`, and return their number."""
    most = table.shape[1] - 1
    running_total = table[count + 1]
    size = 0
    while size < min(most, count) and running_total[size] <= uniform[0] * running_total[most]:
        size += 1

    i = count
    for left in range(size, 0, -1):
        # Pass coins from the end while the chance that all of them are tails stays above the draw.
        bar = uniform[left] * table[i, left]
        passed = 1.0
        while True:
            i -= 1
            passed *= tails[i]
            if passed * table[i, left] <= bar:
                break
        chosen[left - 1] = i
    return size


@kernel
def log_ratios(
    ell: Array,
    uniform: Array,
    level: float,
    theta: float,
    w: Array,
    work: Array,
    table: Array,
    out: Array,
) -> None:
    """Each row's Σ_{i∉A} ℓᵢ − log Z(ℓ) + log Z(−ℓ′), where h is of max(0, ℓ − level).

    Column 0 of `ell` is never in A. For d columns and sets of up to m, `w` and each row of
    `uniform` have m + 1 numbers, `work` is 4 × d, and `table` is (d + 2) × (m + 1).
    """
    rows, d = ell.shape
    above = work[0]  # the ℓ that may be flipped
    forward = work[1]  # their h
    backward = work[2]  # the entries of −ℓ′ that may be flipped, and then their h
    chosen = work[3]
    for row in range(rows):
        total = ell[row, 0]
        ups = 0
        downs = 0
        # Every value is written, and kept only if its count moves on: a branch would be slower.
        for i in range(1, d):
            value = ell[row, i]
            total += value * (value <= level)
            above[ups] = value
            backward[downs] = -value
            ups += value > level
            downs += -value > level
        for i in range(ups):
            forward[i] = _weight(above[i] - level)
        total -= _log_total(forward, ups, theta, w, table, _EVERY_ROW)

        for member in range(_draw(forward, ups, table, uniform[row], chosen)):
            place = int(chosen[member])
            backward[downs] = above[place]
            above[place] = 0.0
            downs += 1
        # A's terms may be huge, so they are left out of the sum, never subtracted from it.
        for i in range(ups):
            total += above[i]
        for i in range(downs):
            backward[i] = _weight(backward[i] - level)
        out[row] = total + _log_total(backward, downs, theta, w, table, _TWO_ROWS)
