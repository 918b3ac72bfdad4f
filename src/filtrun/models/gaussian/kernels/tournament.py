"""Labels, scores and radii of a block of rows, from the duels between all pairs of classes."""

import numpy as np

from filtrun.arrays import Array
from filtrun.models.gaussian.kernels.duels import (
    Duels,
    cell_terms,
    lead,
    pair_of,
    plain_radius,
    radius,
    unit_terms,
)
from filtrun.simd.compilation import kernel, routine

# Numba would compile a callee once for a literal True and once for False.
_EXACT, _SIGN_ONLY = np.uint8(0), np.uint8(1)


@routine
def _winner(X: Array, row: int, duels: Duels, buffers: Array) -> tuple[int, int]:
    """The class whose worst duel is best, and its opponent in that duel.

    A knockout finds the likely winner. Any other class is dropped at its first duel that is worse
    than the best class's worst, which is usually its duel with that class.
    """
    best = int(np.intp(0))  # Not a literal, for which Numba would compile `lead` again.
    for other in range(1, duels.classes):
        if lead(X, row, duels, other, best, _SIGN_ONLY, buffers) > 0:
            best = other
    favourite, score, rival = best, -np.inf, best
    for turn in range(duels.classes):
        a = (favourite + turn) % duels.classes
        worst, against = np.inf, a
        for step in range(duels.classes):
            b = (best + step) % duels.classes
            margin = np.inf if b == a else lead(X, row, duels, a, b, _EXACT, buffers)
            if margin < worst:
                worst, against = margin, b
                if worst < score:
                    break
        if worst > score or (worst == score and a < best):
            best, score, rival = a, worst, against
        if score > 0:
            break
    return best, rival


@kernel
def plain_verdicts(X: Array, duels: Duels, certify: bool, buffers: Array, out: Array) -> None:
    """Labels and radii, as `verdicts` gives them, for one duel of plain clipped terms.

    This case is so cheap that it is worth a loop with no call in it.
    """
    z, work, level, offset = buffers[0], buffers[1], duels.limits[0], duels.offsets[0]
    for row in range(len(X)):
        margin = offset + cell_terms(X, row, duels, 0, level, z)
        out[0, row] = margin > 0
        if certify:
            out[1, row] = plain_radius(z, X.shape[1], margin, level, work)


@kernel
def verdicts(X: Array, duels: Duels, certify: bool, buffers: Array, out: Array) -> None:
    """Write each row's label, rival and (if asked) radius to the three rows of `out`.

    The rival is the one in the closest duel or, with a radius, the one that sets it.
    """
    for row in range(len(X)):
        if duels.classes == 2:
            label = int(lead(X, row, duels, np.intp(1), np.intp(0), _SIGN_ONLY, buffers) > 0)
            closest = 1 - label
        else:
            label, closest = _winner(X, row, duels, buffers)
        rival, least = closest, duels.kept.shape[1]
        for step in range(duels.classes if certify else 0):
            other = (closest + step) % duels.classes
            if other != label and least > 0:
                pair = pair_of(label, other, duels.classes)
                r = radius(X, row, duels, pair, int(label > other), least, buffers)
                if r < least:
                    rival, least = other, r
        out[0, row], out[1, row], out[2, row] = label, rival, least


@kernel
def worst_duels(X: Array, duels: Duels, buffers: Array, scores: Array) -> None:
    """Lower each class's score to its worst margin."""
    for row in range(len(X)):
        for a in range(duels.classes):
            for b in range(a):
                margin = lead(X, row, duels, a, b, _EXACT, buffers)
                scores[row, a] = min(scores[row, a], margin)
                scores[row, b] = min(scores[row, b], -margin)


@kernel
def duel_terms(X: Array, duels: Duels, pairs: Array, buffers: Array, out: Array) -> None:
    """Write each row's unit terms in its own duel, and last the offset with the trusted terms."""
    units = duels.kept.shape[1]
    for row in range(len(X)):
        out[row, units] = unit_terms(X, row, duels, pairs[row], buffers)
        for unit in range(units):
            out[row, unit] = buffers[0, unit]
