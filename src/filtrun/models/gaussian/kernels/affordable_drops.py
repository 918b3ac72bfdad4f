"""How many of a row's largest drops a slack can pay for, found by halving and not by sorting.

The drops are `drops[:n]`, in a buffer from `simd.selection.scratch`.
"""

from filtrun.arrays import Array
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, routine
from filtrun.simd.selection import no_counts, no_sums, pad
from filtrun.simd.vectors import load

# `affordable` guesses the smallest drop that counts as this share of the mean that would just fit.
# Any share is correct. One under 1 leaves room for the drops that are larger than the mean.
_GUESS_SHARE = 0.8


@inlined
def _narrowed_to_slack(drops: Array, n: int, slack: float, top: float, cap: int) -> int:
    """What `affordable` is, if not all the drops fit.

    The drops above `high` fit, and those from `low` up do not. So the next ones lie between the
    two, and r is settled once it is the same whichever of them they are at.
    """
    low = 0.0
    high = top
    taken = 0
    left = slack
    while left < (cap - taken) * high:
        more = int(left / high)
        if low >= high or (more + 1) * low > left:
            return taken + more
        middle = (low + high) / 2
        level = middle if middle < high else low
        counts = no_counts(drops)
        sums = no_sums(drops)
        next_under = v.full(drops, 0)
        next_over = v.full(drops, top)
        for i in range(0, n, v.width(drops)):
            part = load(drops, i)
            counts += v.ones(part > level)
            sums += v.where(part > level, part, 0)
            next_under = v.maximum(next_under, v.where(part <= level, part, 0))
            next_over = v.minimum(next_over, v.where(part > level, part, top))
        spent = v.lane_sum(sums)
        if spent <= slack:
            high = v.lane_max(next_under)
            taken = v.lane_sum(counts)
            left = slack - spent
        else:
            low = v.lane_min(next_over)
    return cap


@routine
def affordable(drops: Array, n: int, slack: float, top: float, cap: int) -> int:
    """The largest r ≤ `cap` for which the r largest drops sum to at most `slack`.

    Drops lie between 0 and `top`, and `slack` is not negative.
    """
    pad(drops, n)
    # For any h, the r largest sum to at most r·h + Σ(drop − h)⁺. That often settles `cap` at once.
    guess = drops.dtype.type(min(_GUESS_SHARE * slack / max(cap, 1), top))
    sums = no_sums(drops)
    raised = no_sums(drops)
    maximal = no_counts(drops)
    for i in range(0, n, v.width(drops)):
        part = load(drops, i)
        in_row = part == part
        sums += v.where(in_row, part, 0)
        raised += v.where(in_row, v.maximum(part, guess), 0)
        maximal += v.ones(part >= top)
    total = v.lane_sum(sums)
    bound = v.lane_sum(raised) - max(n - cap, 0) * float(guess)
    if min(total, bound) <= slack:
        return cap
    last = min(cap, n - 1)
    r = int(min(slack / top, last))
    if r < v.lane_sum(maximal):
        return r
    return _narrowed_to_slack(drops, n, slack, top, last)
