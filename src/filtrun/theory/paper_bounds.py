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

# A budget that was calculated from a set of columns must still pay for it after rounding.
_SLACK = 1e-12


def upper_bound(mix: GaussianMixture, budget: int, keep: Any = None) -> float:
    """Theorem 3.2, and for a diagonal Σ Corollary 3.5: a bound on FilTrun's robust error.

    It is 1/√(2 log d) + Φ̄(‖ν(F)‖₂ − 16k√(2 log d) ‖Σ̃_F^(1/2) Σ_F^(−1/2)‖∞ ‖ν(F)‖∞ / ‖ν(F)‖₂),
    where Σ̃ is the diagonal of Σ. Where ‖u_F‖∞ is above √(2 log d), it takes the place of that root
    in one half of the second term.

    Parameters
    ----------
    mix : GaussianMixture
        The model.
    budget : int
        k, the number of changed columns.
    keep : indices or a mask, optional
        F, the columns that the classifier keeps. Without it the result is the minimum over F,
        which is exact for a diagonal Σ, and otherwise a search that drops the strongest columns.

    Returns
    -------
    float
        A number that the optimal error does not exceed. Above ½ it says nothing.

    Examples
    --------
    >>> from filtrun import theory
    >>> round(theory.upper_bound(theory.uniform(2**18), budget=1), 3)
    0.4
    """
    log_d = log_dim(mix)
    budget = limits.check_budget(budget, mix.dim)
    if keep is None:
        argument = _best_argument(mix, budget)
    else:
        kept = column_mask(mix, keep, "keep")
        limits.check_budget(budget, int(kept.sum()), "columns in keep")
        argument = _argument(mix, kept, budget)
    return float(1 / np.sqrt(2 * log_d) + ndtr(-argument))


def lower_bound(mix: GaussianMixture, budget: float, columns: Any = None) -> float:
    """Theorem 3.8, and for a full Σ Theorem 3.11, corrected: the error once a set A is erased.

    It is Φ̄(‖u_{A^c}‖₂ / √ζ_min) − 1/log d, for a set with ‖u_A‖₁ log d / √ζ_min ≤ `budget`.

    Parameters
    ----------
    mix : GaussianMixture
        The model.
    budget : float
        k, the number of changed columns, which need not be whole.
    columns : indices or a mask, optional
        A, the columns that the adversary erases. Without it, A is filled from the strongest column
        down, with each column that still fits the budget.

    Returns
    -------
    float
        A number that the optimal error is not below. Below the Bayes error it says nothing.

    Examples
    --------
    >>> from filtrun import theory
    >>> round(theory.lower_bound(theory.uniform(10_000), budget=1000), 3)
    0.391
    """
    log_d = log_dim(mix)
    strength = np.abs(mix.u)
    room = check_real_budget(budget) * np.sqrt(mix.zeta_min) / log_d * (1 + _SLACK)
    if columns is None:
        strength.sort()
        squares_left = _left_out(strength, room)
    else:
        erased = column_mask(mix, columns, "columns")
        cost = strength[erased].sum()
        if cost > room:
            needed = cost * log_d / np.sqrt(mix.zeta_min)
            raise ValueError(f"Erasing these columns takes budget={needed:.6g}, not {budget}.")
        squares_left = float(np.sum(strength[~erased] ** 2))
    return float(ndtr(-np.sqrt(squares_left / mix.zeta_min)) - 1 / log_d)


def column_mask(mix: GaussianMixture, columns: Any, what: str) -> Array:
    """The mask of the columns that are given by indices or a mask."""
    given = np.asarray(columns)
    if given.dtype == bool and given.shape == (mix.dim,):
        return given
    if given.dtype.kind in "iu" and ((given >= -mix.dim) & (given < mix.dim)).all():
        mask = np.zeros(mix.dim, bool)
        mask[given] = True
        return mask
    # Naming a million columns is slow, so the general check is left for the unusual cases.
    names = [f"x{column}" for column in range(mix.dim)]
    return select_columns(columns, names, what)


def check_real_budget(budget: Any) -> float:
    """The adversary's budget, which in the paper's lower bounds need not be whole, or below d."""
    is_number = isinstance(budget, Real) and not isinstance(budget, bool)
    if not is_number or not 0 <= float(budget) < np.inf:
        raise ValueError(f"budget must be a finite number, 0 or more, and is {budget!r}.")
    return float(budget)


def _argument(mix: GaussianMixture, kept: Array, budget: int) -> float:
    """The argument of Φ̄ in Theorem 3.2, for one F."""
    strength = np.abs(mix.u[kept])
    if not strength.any():
        raise ValueError("Theorem 3.2 divides by ‖ν(F)‖₂: keep a column whose mean is not 0.")
    if not mix.is_diagonal:
        return filtration.full_bound_argument(mix, kept, budget)
    peak = strength.max()
    norm = peak * np.linalg.norm(strength / peak)  # Unscaled squares may underflow.
    return float(filtration.bound_argument(norm, peak, peak, budget, mix.dim))


def _best_argument(mix: GaussianMixture, budget: int) -> float:
    """The highest `_argument` among the nested sets."""
    strength = np.abs(mix.u)
    if strength.any() and mix.is_diagonal:
        return float(filtration.nested_arguments(strength, budget).max())
    sets = [kept for kept in filtration.nested_sets(strength, budget) if kept.sum() > 2 * budget]
    if not strength.all():  # Under correlation a column with the mean 0 can cancel another's noise.
        sets.append(np.ones(mix.dim, bool))
    return max(_argument(mix, kept, budget) for kept in sets)


def _left_out(ascending: Array, room: float) -> float:
    """Σ u² over the columns that stay out of A, when each is taken, strongest first, if it fits.

    A column's worth over its cost is u² / |u|, so this is the knapsack's usual greedy order.
    """
    squares_left = 0.0
    while len(ascending):
        fitting = int(np.searchsorted(ascending, room, side="right"))
        too_strong = ascending[fitting:]
        squares_left += float(too_strong @ too_strong)
        if not fitting:
            break
        costs = np.cumsum(ascending[:fitting][::-1])
        taken = int(np.searchsorted(costs, room, side="right"))
        room -= costs[taken - 1]
        ascending = ascending[: fitting - taken]
    return squares_left
