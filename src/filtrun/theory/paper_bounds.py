"""The paper's bounds on the optimal robust error. Each is the formula's value, even if vacuous."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtr

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.theory import filtration
from filtrun.theory.asymptotics import log_dim
from filtrun.theory.mixture import GaussianMixture
from filtrun.threat.units import select_columns


def upper_bound(mix: GaussianMixture, budget: int, keep: Any = None) -> float:
    """1/√(2 log d) + Φ̄(‖ν(F)‖₂ − 16k√(2 log d) ‖Σ̃_F^(1/2) Σ_F^(−1/2)‖∞ ‖ν(F)‖∞ / ‖ν(F)‖₂).

    This is Theorem 3.2, and for a diagonal Σ Corollary 3.5, with F the columns in `keep` (indices
    or a mask). Without `keep` it is the minimum over F: exact for a diagonal Σ, and a search over
    nested sets for a full one. Where ‖u_F‖∞ is above √(2 log d), it replaces one half of that term.
    """
    log, k = log_dim(mix), limits.check_budget(budget, mix.dim)
    if keep is None:
        argument = _best_argument(mix, k)
    else:
        kept = column_mask(mix, keep, "keep")
        limits.check_budget(k, int(kept.sum()), "columns in keep")
        argument = _argument(mix, kept, k)
    return float(1 / np.sqrt(2 * log) + ndtr(-argument))


def lower_bound(mix: GaussianMixture, budget: float, columns: Any = None) -> float:
    """Φ̄(‖u_{A^c}‖₂ / √ζ_min) − 1/log d, for a set A with ‖u_A‖₁ log d / √ζ_min ≤ `budget`.

    This is Theorem 3.8 for a diagonal Σ, and Theorem 3.11, corrected, for a full one. A is
    `columns` (indices or a mask), or else is filled greedily from the strongest column down.
    """
    log, strength = log_dim(mix), np.abs(mix.u)
    room = check_real_budget(budget) * np.sqrt(mix.zeta_min) / log * (1 + 1e-12)
    if columns is None:
        strength.sort()
        rest = _left_out(strength, room)
    else:
        erased = column_mask(mix, columns, "columns")
        if (cost := strength[erased].sum()) > room:
            needed = cost * log / np.sqrt(mix.zeta_min)
            raise ValueError(f"Erasing these columns takes budget={needed:.6g}, not {budget}.")
        rest = float(np.sum(strength[~erased] ** 2))
    return float(ndtr(-np.sqrt(rest / mix.zeta_min)) - 1 / log)


def column_mask(mix: GaussianMixture, columns: Any, what: str) -> Array:
    """The mask of the columns that are given by indices or a mask."""
    given = np.asarray(columns)
    if given.dtype == bool and given.shape == (mix.dim,):
        return given
    if given.dtype.kind in "iu" and ((given >= -mix.dim) & (given < mix.dim)).all():
        mask = np.zeros(mix.dim, bool)
        mask[given] = True
        return mask
    return select_columns(columns, [f"x{j}" for j in range(mix.dim)], what)


def check_real_budget(budget: Any) -> float:
    """The adversary's budget, which in the paper's lower bounds need not be whole, or below d."""
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 <= float(budget) < np.inf:
        raise ValueError(f"budget must be a finite number, 0 or more, and is {budget!r}.")
    return float(budget)


def _argument(mix: GaussianMixture, kept: Array, k: int) -> float:
    strength = np.abs(mix.u[kept])
    if not strength.any():
        raise ValueError("Theorem 3.2 divides by ‖ν(F)‖₂: keep a column whose mean is not 0.")
    if mix.correlation is not None:
        return filtration.full_bound_argument(mix, kept, k)
    peak = strength.max()
    norm = peak * np.linalg.norm(strength / peak)
    return float(filtration.bound_argument(norm, peak, peak, k, mix.dim))


def _best_argument(mix: GaussianMixture, k: int) -> float:
    strength = np.abs(mix.u)
    if strength.any() and mix.correlation is None:
        return float(filtration.nested_arguments(strength, k).max())
    sets = [kept for kept in filtration.nested_sets(strength, k) if kept.sum() > 2 * k]
    if not strength.all():  # Under correlation a column with the mean 0 can cancel another's noise.
        sets.append(np.ones(mix.dim, bool))
    return max(_argument(mix, kept, k) for kept in sets)


def _left_out(ascending: Array, room: float) -> float:
    """Σ u² over the columns that stay out of A, when each is taken, strongest first, if it fits.

    A column's worth over its cost is u² / |u|, so this is the knapsack's usual greedy order.
    """
    rest = 0.0
    while len(ascending):
        fits = int(np.searchsorted(ascending, room, side="right"))
        rest += float(ascending[fits:] @ ascending[fits:])
        if not fits:
            break
        costs = np.cumsum(ascending[:fits][::-1])
        taken = int(np.searchsorted(costs, room, side="right"))
        ascending, room = ascending[: fits - taken], room - costs[taken - 1]
    return rest
