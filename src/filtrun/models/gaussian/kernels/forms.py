"""Choosing between clipped and truncated duels when a kernel is compiled.

A user on a new machine waits for the compiler, so a kernel holds only its model's *form*. Each form
has three routines, which are called alike:

- `lead` gives one class's margin over another, as precisely as a `Need` asks.
- `radius` gives the number of changes that one side of a duel survives.
- `bounds` gives the margin's range under a budget, with each end as precise as its `Need` asks.

The last two use up the terms z, which go with their argument `base`.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from filtrun.models.gaussian.kernels import clipped_duel, truncated_duel
from filtrun.models.gaussian.kernels.clipped_duel import Clipping
from filtrun.models.gaussian.kernels.truncated_duel import Truncation

Form = Clipping | Truncation


def _by_form(clipped: Any, truncated: Any) -> Any:
    """What a kernel calls with a form to get that form's routine. It costs nothing at run time."""
    routines = {Clipping: clipped, Truncation: truncated}

    @intrinsic
    def choose(_: Any, form: Any) -> Any:
        # The routine is known from the result's type, so the result needs no value.
        chosen = types.Dispatcher(routines[form.instance_class])
        return chosen(form), lambda context, *_: context.get_dummy_value()

    return choose


lead_of = _by_form(clipped_duel.lead, truncated_duel.lead)
radius_of = _by_form(clipped_duel.radius, truncated_duel.radius)
bounds_of = _by_form(clipped_duel.bounds, truncated_duel.bounds)
