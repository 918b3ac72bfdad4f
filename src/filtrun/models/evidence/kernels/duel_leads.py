"""A row's closest duel, and what each term says in it."""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.evidence.kernels.coding import CHUNK, Layout
from filtrun.models.evidence.kernels.drops import Components, rival_field
from filtrun.models.evidence.kernels.ranking import best_in, between
from filtrun.simd.compilation import kernel


@kernel
def closest_duels(scores: Array, components: Components, out: Array) -> None:
    """Write each row's best component, the best outside its class, and the lead of the first."""
    for row in range(len(scores)):
        p = best_in(scores[row], between(0, len(components.owner)))
        q = best_in(scores[row], rival_field(components, components.owner[p]))
        out[0, row] = p
        out[1, row] = q
        out[2, row] = scores[row, p] - scores[row, q]


@kernel
def term_leads(
    codes: Array, p: Array, q: Array, tables: Array, usual_levels: Array, layout: Layout, out: Array
) -> None:
    """Write what each term of a summed model adds to the lead of each row's p over its q."""
    for row in range(len(codes)):
        code, leads = codes[row], out[row]
        mine, theirs = tables[p[row]], tables[q[row]]
        my_usual, their_usual = usual_levels[p[row]], usual_levels[q[row]]
        for term in range(len(leads)):
            slot = np.uintp(layout.first[term] + code[term] * CHUNK)
            leads[term] = mine[slot] - theirs[slot] + my_usual[term] - their_usual[term]
