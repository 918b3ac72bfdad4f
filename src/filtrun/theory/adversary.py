"""The paper's adversary, which removes what some columns say about the label."""

from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.paper_bounds import check_real_budget, column_mask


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
