"""Clips with rounded corners, whose bounded curvature lets a certificate follow a moving input."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import erf

from filtrun.arrays import Array
from filtrun.theory.clipping import density


@dataclass(frozen=True)
class SoftClips:
    """For each column, t ↦ weight·(t − t·|t| / (4·level)) up to |t| = 2·level, and flat beyond.

    The slope is `weight` at 0, and falls to 0 along a line. The value ends at ±weight·level.
    """

    weights: Array
    levels: Array

    @cached_property
    def heights(self) -> Array:
        """The value at infinity."""
        return self.weights * self.levels

    @cached_property
    def bends(self) -> Array:
        """The size of the second derivative, wherever that is not 0."""
        return np.abs(self.weights) / (2 * self.levels)

    @property
    def mean_slopes(self) -> Array:
        """The mean slope at a standard normal number."""
        edge = 2 * self.levels
        inside = erf(edge / np.sqrt(2))
        mean_size_inside = 2 * (density(0 * edge) - density(edge))
        return self.weights * (inside - mean_size_inside / edge)

    def at(self, inputs: Array) -> tuple[Array, Array]:
        """The values and the slopes, for rows of inputs."""
        edge = 2 * self.levels
        values = np.minimum(inputs, edge)
        np.maximum(values, -edge, out=values)
        slopes = np.abs(values)
        slopes *= -self.weights / edge
        slopes += self.weights
        # The mean slope on the way from 0 is halfway between those at the two ends.
        values *= slopes + self.weights
        values *= 0.5
        return values, slopes

    def least_curvature(self, inputs: Array, reach: Array) -> Array:
        """The lowest second derivative within `reach` of each input.

        With the input signed as the weight is, a clip is concave from 0 to twice the level, convex
        on the mirror image of that range, and flat beyond them.
        """
        signed = inputs * np.sign(self.weights)
        meets_concave = np.abs(signed - self.levels) < self.levels + reach
        inside_convex = np.abs(signed + self.levels) <= self.levels - reach
        return np.subtract(inside_convex, meets_concave, dtype=np.int8) * self.bends
