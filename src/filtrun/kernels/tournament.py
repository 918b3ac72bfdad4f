"""Labels, scores and radii of a block of rows, from the duels between all pairs of classes."""

from typing import Any

import numpy as np

from filtrun.kernels.compile import Array, inlined, kernel, routine
from filtrun.kernels.duels import Duels, cell_terms, margin, radius, unit_terms


def pair_index(a: Any, b: Any, classes: int) -> Any:
    """The duel between classes a and b, which are numbers or arrays."""
    low, high = np.minimum(a, b), np.maximum(a, b)
    return low * (2 * classes - low - 1) // 2 + high - low - 1


_pair = inlined(pair_index)


@routine
def _lead(X: Array, row: int, duels: Duels, a: int, b: int, buffers: Array) -> float:
    """The margin of class a over class b."""
    value = margin(X, row, duels, _pair(a, b, duels.classes), buffers, np.bool_(False))
    return value if a > b else -value


@routine
def _winner(X: Array, row: int, duels: Duels, buffers: Array) -> tuple[int, int]:
    """The class whose worst duel is best, and its opponent in that duel.

    A knockout finds the likely winner. Any other class is dropped at its first duel that is worse
    than the best class's worst, which is usually its duel with that class.
    """
    best = 0
    for other in range(1, duels.classes):
        if _lead(X, row, duels, other, best, buffers) > 0:
            best = other
    favourite, score, rival = best, -np.inf, best
    for turn in range(duels.classes):
        a = (favourite + turn) % duels.classes
        worst, against = np.inf, a
        for step in range(duels.classes):
            b = (best + step) % duels.classes
            lead = np.inf if b == a else _lead(X, row, duels, a, b, buffers)
            if lead < worst:
                worst, against = lead, b
                if worst < score:
                    break
        if worst > score or (worst == score and a < best):
            best, score, rival = a, worst, against
        if score > 0:
            break
    return best, rival


@kernel
def clipped_labels(X: Array, duels: Duels, buffers: Array, labels: Array) -> None:
    """`verdicts` for two classes and plain clipped terms, with no call in the loop."""
    z, level, offset = buffers[0], duels.limits[0], duels.offsets[0]
    for row in range(len(X)):
        labels[row] = offset + cell_terms(X, row, duels, 0, level, z) > 0


@kernel
def verdicts(X: Array, duels: Duels, certify: bool, buffers: Array, out: Array) -> None:
    """Write each row's label, rival and (if asked) radius to the three rows of `out`.

    The rival is the one in the closest duel or, with a radius, the one that sets it.
    """
    for row in range(len(X)):
        if duels.classes == 2:
            label = int(margin(X, row, duels, np.intp(0), buffers, np.bool_(True)) > 0)
            closest = 1 - label
        else:
            label, closest = _winner(X, row, duels, buffers)
        rival, least = closest, duels.kept.shape[1]
        for step in range(duels.classes if certify else 0):
            other = (closest + step) % duels.classes
            if other != label and least > 0:
                pair = _pair(label, other, duels.classes)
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
                lead = _lead(X, row, duels, a, b, buffers)
                scores[row, a] = min(scores[row, a], lead)
                scores[row, b] = min(scores[row, b], -lead)


@kernel
def duel_terms(X: Array, duels: Duels, pairs: Array, buffers: Array, out: Array) -> None:
    """Write each row's unit terms in its own duel, and last the offset with the trusted terms."""
    units = duels.kept.shape[1]
    for row in range(len(X)):
        out[row, units] = unit_terms(X, row, duels, pairs[row], buffers)
        for unit in range(units):
            out[row, unit] = buffers[0, unit]
