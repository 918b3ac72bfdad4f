"""The paper's Gaussian model, and what can be proved and measured about it."""

from filtrun.theory.mixture import GaussianMixture

__all__ = ["GaussianMixture"]
