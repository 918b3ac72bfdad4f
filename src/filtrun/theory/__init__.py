"""The paper's Gaussian model, and what can be proved and measured about it.

The paper is Delgosha, Hassani and Pedarsani, "Robust classification under ℓ0 attack for the
Gaussian mixture model". The numbers of equations and theorems are its own.

A label y is −1 or 1 with equal chances, and a row is x ~ N(yμ, Σ) in d columns. An adversary may
change k columns, the `budget`, to anything. A classifier's robust error is the chance that some
such change makes it wrong, and the optimal error L*(k) is the lowest robust error of any
classifier. ν is Σ^(−1/2)μ, and Φ̄(t) is the chance that a standard normal number is above t.
"""

from filtrun.estimates import Estimate
from filtrun.theory.asymptotics import (
    BudgetBound,
    blocks,
    error_limit,
    lambda_c,
    lower_bound_at,
    psi,
    psi_inverse,
    psi_limit,
    spike,
    uniform,
    upper_bound_at,
)
from filtrun.theory.bounds import erase, lower_bound, upper_bound
from filtrun.theory.bracket import Bracket, optimal_error
from filtrun.theory.mixture import GaussianMixture, factor_mixture
from filtrun.theory.sampling import robust_error

__all__ = [
    "Bracket",
    "BudgetBound",
    "Estimate",
    "GaussianMixture",
    "blocks",
    "erase",
    "error_limit",
    "factor_mixture",
    "lambda_c",
    "lower_bound",
    "lower_bound_at",
    "optimal_error",
    "psi",
    "psi_inverse",
    "psi_limit",
    "robust_error",
    "spike",
    "uniform",
    "upper_bound",
    "upper_bound_at",
]
