"""Choosing between clipped and truncated duels when a kernel is compiled.

A kernel holds only its model's *form*. Each form has three routines, which are called alike:

- `lead` gives one class's margin over another, as precisely as a `Need` asks.
- `radius` gives the number of changes that one side of a duel survives.
- `bounds` gives the margin's range under a budget, with each end as precise as its `Need` asks.

The last two use up the terms z, which go with their argument `base`.
"""

from filtrun.gaussian.kernels import clipped_duel, truncated_duel
from filtrun.gaussian.kernels.clipped_duel import Clipping
from filtrun.gaussian.kernels.truncated_duel import Truncation
from filtrun.simd.compilation import by_class

Form = Clipping | Truncation

lead_of = by_class({Clipping: clipped_duel.lead, Truncation: truncated_duel.lead})
radius_of = by_class({Clipping: clipped_duel.radius, Truncation: truncated_duel.radius})
bounds_of = by_class({Clipping: clipped_duel.bounds, Truncation: truncated_duel.bounds})
