"""The paper's bounds on the optimal robust error, with its filtration and its adversary.

Each bound is the formula's value, even if that is vacuous. Filtration chooses F, the units that a
classifier keeps. Every F here is nested: it drops the r strongest units. A unit's `strength` is |ν|
for a column, and the norm of that for a group. Units of strength 0 are never kept.
"""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtr

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.theory.asymptotics import log_dim
from filtrun.theory.mixture import GaussianMixture
from filtrun.threat.threat_model import select_columns

# A budget that was calculated from a set of columns must still pay for it after rounding.
_SLACK = 1e-12


# A search over r steps by half of r, but by no more than this part of the whole range.
_FEWEST_STEPS = 8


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
        argument = set_argument(mix, kept, budget)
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
    capacity = check_real_budget(budget) * np.sqrt(mix.zeta_min) / log_d * (1 + _SLACK)
    if columns is None:
        strength.sort()
        squares_left = _left_out(strength, capacity)
    else:
        erased = column_mask(mix, columns, "columns")
        cost = strength[erased].sum()
        if cost > capacity:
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


def set_argument(mix: GaussianMixture, kept: Array, budget: int) -> float:
    """`bound_argument` for one F."""
    strength = np.abs(mix.u[kept])
    if not strength.any():
        raise ValueError("Theorem 3.2 divides by ‖ν(F)‖₂: keep a column whose mean is not 0.")
    peak = u_peak = strength.max()
    if mix.dependence is None:
        norm = peak * np.linalg.norm(strength / peak)  # Unscaled squares may underflow.
    else:
        sigma = mix.sigma[kept]
        nu, row_sums = mix.dependence.part(kept).scaled(sigma).inverse_root(mix.mean[kept])
        norm = np.linalg.norm(nu)
        peak = (sigma * row_sums).max() * np.abs(nu).max()
    return float(bound_argument(norm, peak, u_peak, budget, mix.dim))


def _best_argument(mix: GaussianMixture, budget: int) -> float:
    """The highest `set_argument` among the nested sets."""
    strength = np.abs(mix.u)
    if strength.any() and mix.is_diagonal:
        return float(nested_arguments(strength, budget).max())
    sets = [kept for kept in nested_sets(strength, budget) if kept.sum() > 2 * budget]
    if not strength.all():  # Under correlation a column with the mean 0 can cancel another's noise.
        sets.append(np.ones(mix.dim, bool))
    return max(set_argument(mix, kept, budget) for kept in sets)


def _left_out(ascending: Array, capacity: float) -> float:
    """Σ u² over the columns that stay out of A, when each is taken, strongest first, if it fits.

    A column's value over its cost is u² / |u|, so this is the knapsack's usual greedy order.
    """
    squares_left = 0.0
    while len(ascending):
        fitting = int(np.searchsorted(ascending, capacity, side="right"))
        too_strong = ascending[fitting:]
        squares_left += float(too_strong @ too_strong)
        if not fitting:
            break
        costs = np.cumsum(ascending[:fitting][::-1])
        taken = int(np.searchsorted(costs, capacity, side="right"))
        capacity -= costs[taken - 1]
        ascending = ascending[: fitting - taken]
    return squares_left


def without_strongest(strength: Array, r: int) -> Array:
    """The mask of the units that remain when the r strongest are dropped."""
    kept = strength > 0
    kept[np.argsort(-strength, kind="stable")[:r]] = False
    return kept


def drop_counts(strength: Array, budget: int) -> Iterator[int]:
    """Values of r that leave more than 2k units: each of the first few, then ever further apart."""
    most = int(np.count_nonzero(strength)) - 2 * budget - 1
    r = 0
    while r <= max(most, 0):
        yield r
        r += max(1, min(r // 2, most // _FEWEST_STEPS))


def nested_sets(strength: Array, budget: int) -> Iterator[Array]:
    """F for each of the `drop_counts`."""
    return (without_strongest(strength, r) for r in drop_counts(strength, budget))


def keep_by_rule(strength: Array, budget: int) -> Array:
    """Remark 3.15: F = [r(k) : d], with r(k) the first r at which ‖ν_[1:r]‖₁ ≥ k log d."""
    descending = -np.sort(-strength) / (np.linalg.norm(strength) or 1)
    dropped = int(np.searchsorted(descending.cumsum(), budget * np.log(len(strength))))
    kept = without_strongest(strength, dropped)
    if budget and kept.sum() <= 2 * budget:
        raise ValueError(
            f'keep="rule" (Remark 3.15) leaves {kept.sum()} columns, and budget={budget} needs '
            f'{2 * budget + 1}. Use keep="search", or a lower budget.'
        )
    return kept


def bound_argument(norm: Any, peak: Any, u_peak: Any, budget: int, d: int) -> Any:
    """The argument of Φ̄ in Theorem 3.2, for any norm of ν.

    `norm` is ‖ν(F)‖₂, `peak` is ‖Σ̃_F^(1/2) Σ_F^(−1/2)‖∞ ‖ν(F)‖∞, and `u_peak` is ‖u_F‖∞.
    """
    tail = np.sqrt(2 * np.log(d))
    return norm - 8 * budget * (tail + np.maximum(tail, u_peak)) * peak / norm


def keep_by_bound(strength: Array, budget: int, mix: GaussianMixture | None = None) -> Array:
    """Remark 3.4: the F with the lowest upper bound.

    That is exact for a diagonal covariance (Corollary 3.5). Given a `mix` with a full one, it is a
    search over nested sets.
    """
    if not strength.any():
        return strength > 0
    if mix is not None and not mix.is_diagonal:
        return max(nested_sets(strength, budget), key=lambda F: set_argument(mix, F, budget))
    return without_strongest(strength, int(np.argmax(nested_arguments(strength, budget))))


def nested_arguments(strength: Array, budget: int) -> Array:
    """Corollary 3.5's argument for r = 0, 1, …, while more than 2k units remain."""
    ascending = np.sort(strength)
    ascending = ascending[np.searchsorted(ascending, 0, side="right") :]
    norms = np.sqrt(np.cumsum(ascending * ascending))
    smallest_set = min(2 * budget, len(ascending) - 1)
    peaks = ascending[smallest_set:]
    norms = np.maximum(norms[smallest_set:], peaks)  # Squares may underflow.
    # ‖u_F‖∞ matters only above √(2 log d), which is above 1. Leaving it out spares a pass.
    u_peaks = peaks if peaks[-1] > 1 else 0
    return bound_argument(norms, peaks, u_peaks, budget, max(len(strength), 2))[::-1]


def erase(
    mix: GaussianMixture,
    X: Any,
    y: Any,
    columns: Any,
    *,
    budget: float | None = None,
    random_state: Any = 0,
) -> Array:
    """Adv(A) of (3.6) to (3.8): a copy of X in which some columns say almost nothing about y.

    A cell that favours its row's label is kept with probability exp(−2y·xᵢμᵢ/σᵢ²), and is
    otherwise erased: drawn anew from Uniform[−1, 1]. Other cells are kept.

    Parameters
    ----------
    mix : GaussianMixture
        The model that the rows come from. Its covariance must be diagonal.
    X : array of shape (rows, d)
        The rows.
    y : array of shape (rows,)
        Their labels, which are −1 or 1.
    columns : indices or a mask
        A, the columns in which cells may be erased.
    budget : float, optional
        A row that needs more erasures than this is left whole, and only such rows betray y. The
        default is the paper's ‖ν_A‖₁ log d.
    random_state : int, Generator or None
        The seed of the adversary's choices.

    Returns
    -------
    ndarray of shape (rows, d)
        The changed rows.

    Examples
    --------
    >>> from filtrun import theory
    >>> mix = theory.uniform(9)
    >>> X, y = mix.sample(100)
    >>> changed = theory.erase(mix, X, y, [0, 1], budget=2) != X
    >>> np.flatnonzero(changed.any(axis=0))
    array([0, 1])
    """
    mix.require_diagonal("Adv(A)")
    X = np.array(X, float)
    y = np.asarray(y)
    if X.ndim != 2 or X.shape[1] != mix.dim or y.shape != X.shape[:1]:
        raise ValueError(
            f"X must have rows of {mix.dim} columns, and y one label for each. "
            f"Their shapes are {X.shape} and {y.shape}."
        )
    if not np.isin(y, (-1, 1)).all():
        raise ValueError("y must hold the labels −1 and 1. For 0 and 1, use 2 * y - 1.")
    A = np.flatnonzero(column_mask(mix, columns, "columns"))
    if budget is None:
        budget = float(np.abs(mix.u[A]).sum() * np.log(mix.dim))

    # A stream of its own: with the seed that drew X, the choices would depend on X's noise.
    rng = np.random.default_rng(random_state).spawn(1)[0]
    cells = X[:, A]
    evidence = 2 * y[:, None] * cells * (mix.u[A] / mix.sigma[A])
    # An exponential number is above the evidence with probability exp(−evidence).
    erased = rng.standard_exponential(cells.shape) < evidence
    over_budget = erased.sum(axis=1) > check_real_budget(budget)
    erased[over_budget] = False
    cells[erased] = rng.uniform(-1, 1, np.count_nonzero(erased))
    X[:, A] = cells
    return X
