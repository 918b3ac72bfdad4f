"""The paper's Gaussian model, and what can be proved and measured about it."""

from filtrun.estimates import Estimate
from filtrun.theory.adversary import erase
from filtrun.theory.asymptotics import (
    BudgetBound,
    lambda_c,
    lower_bound_at,
    psi,
    psi_inverse,
    upper_bound_at,
)
from filtrun.theory.bracket import Bracket, optimal_error
from filtrun.theory.examples import blocks, error_limit, psi_limit, spike, uniform
from filtrun.theory.mixture import GaussianMixture
from filtrun.theory.paper_bounds import lower_bound, upper_bound
from filtrun.theory.sampling import robust_error

__all__ = [
    "Bracket",
    "BudgetBound",
    "Estimate",
    "GaussianMixture",
    "blocks",
    "erase",
    "error_limit",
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
