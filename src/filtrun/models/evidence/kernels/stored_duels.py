"""Scores and radii of sparse rows, in a time that does not grow with the number of terms.

A sparse row is the row of zeros but for a few terms. So its scores are that row's, moved by those
terms. And the other terms' drops in a duel are that row's, which are sorted once for all rows.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.coding import Layout, StoredTerms, bin_of
from filtrun.models.evidence.kernels.drops import (
    DROPS,
    Components,
    bins_in_reach,
    rival_field,
)
from filtrun.models.evidence.kernels.largest_drops import affordable_blocks
from filtrun.models.evidence.kernels.ranking import best_in, between
from filtrun.simd import vectors as v
from filtrun.simd.compilation import inlined, kernel, routine


class Summands(NamedTuple):
    """A summed model in which each term is a block. The arrays without a note are by term."""

    levels: Array  # uint8 (entries, components): a term's entries lie together, in a cache line
    first_entry: Array
    sizes: Array
    ways: Array
    is_open: Array
    zero_codes: Array  # the bin that 0 is in


class ZeroRow(NamedTuple):
    """The duels of the row of zeros."""

    terms: Array  # (p, q, terms): in each duel, from the largest drop down
    drops: Array  # the drops of those


@routine
def _drop(model: Summands, term: int, code: int, p: int, q: int) -> int:
    """What changing a term that is in this bin can take from p's lead over q."""
    first = model.first_entry[term]
    size = model.sizes[term]
    start, stop = bins_in_reach(model.ways[term], code, size, size + 1)
    lead = lowest = np.int64(model.levels[first + code, p]) - model.levels[first + code, q]
    for entry in range(np.uintp(first + start), np.uintp(first + stop)):
        lowest = min(lowest, np.int64(model.levels[entry, p]) - model.levels[entry, q])
    return (lead - lowest) * model.is_open[term]


@kernel
def drops_of_zeros(model: Summands, out: Array) -> None:
    """Write each term's drop in each duel, for the row of zeros."""
    for p in range(out.shape[0]):
        for q in range(out.shape[1]):
            for term in range(out.shape[2]):
                out[p, q, term] = _drop(model, term, np.int64(model.zero_codes[term]), p, q)


@kernel
def stored_scores(
    rows: StoredTerms,
    edges: Array,
    layout: Layout,
    model: Summands,
    zero_scores: Array,
    codes: Array,
    scores: Array,
) -> None:
    """Write the bin of each stored value that is in a term, and each row's scores."""
    for row in range(len(scores)):
        own = scores[row]
        for component in range(len(zero_scores)):
            own[component] = zero_scores[component]
        for i in range(np.uintp(rows.starts[row]), np.uintp(rows.starts[row + 1])):
            if rows.terms[i] < 0:
                continue
            term = np.uintp(rows.terms[i])
            codes[i] = bin_of(rows.values[i], term, edges, layout)
            new = model.levels[np.uintp(model.first_entry[term] + codes[i])]
            old = model.levels[np.uintp(model.first_entry[term] + model.zero_codes[term])]
            for component in range(len(zero_scores)):
                own[component] += np.int32(new[component]) - np.int32(old[component])


@inlined
def _duel_radius(
    terms: Array,
    codes: Array,
    duel: tuple[int, int],
    slack: int,
    cap: int,
    model: Summands,
    zeros: ZeroRow,
    is_stored: Array,
    buffers: Array,
) -> int:
    """The radius of a row's duel, up to `cap`, from its own drops and enough of the others'."""
    p, q = duel
    drops = buffers[DROPS]
    count = 0
    for i in range(len(terms)):
        if terms[i] >= 0:
            drops[count] = _drop(model, np.int64(terms[i]), np.int64(codes[i]), p, q)
            count += 1
    others = spent = 0
    for place in range(zeros.terms.shape[2]):
        if spent > slack or others == cap:
            break
        if not is_stored[np.uintp(zeros.terms[p, q, place])]:
            drops[count + others] = zeros.drops[p, q, place]
            spent += zeros.drops[p, q, place]
            others += 1
    count += others
    top = 0
    for i in range(count):
        top = max(top, drops[i])
    v.store(drops, count, v.full(drops, 0))
    return affordable_blocks(drops, count, top, slack, cap)


@inlined
def _mark(terms: Array, is_stored: Array, value: bool) -> None:
    for term in terms:
        if term >= 0:
            is_stored[term] = value


@kernel
def stored_radii(
    rows: StoredTerms,
    codes: Array,
    scores: Array,
    components: Components,
    model: Summands,
    zeros: ZeroRow,
    changeable: int,
    is_stored: Array,
    buffers: Array,
    radii: Array,
) -> None:
    """Write the radius of each row, which has lost no term. `is_stored` is all False, by term."""
    count = len(components.owner)
    for row in range(len(scores)):
        cells = slice(rows.starts[row], rows.starts[row + 1])
        terms, own_codes = rows.terms[cells], codes[cells]
        _mark(terms, is_stored, True)
        p = best_in(scores[row], between(0, count))
        closest = best_in(scores[row], rival_field(components, components.owner[p]))
        radius = changeable
        for step in range(count):
            q = (closest + step) % count
            slack = scores[row, p] - scores[row, q] - (p > q)  # A tie goes to the first.
            if components.owner[q] != components.owner[p] and slack < radius * components.span:
                radius = _duel_radius(
                    terms, own_codes, (p, q), slack, radius, model, zeros, is_stored, buffers
                )
        radii[row] = radius
        _mark(terms, is_stored, False)
