"""Finding out which extremes and gaps a model takes, by asking it."""

import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.boosters import Function
from filtrun.attacks.domain import Domain
from filtrun.data.tables import Table
from filtrun.threat.changes import Changes, edited
from filtrun.threat.threat_model import Threat

# Enough to single out a few strict columns. Those still in doubt after that get real values only.
_MOST_PROBES = 64


def accepted_domain(domain: Domain, predict: Function, table: Table, threat: Threat) -> Domain:
    """The domain without the extremes that a model refuses, and with the gaps that it takes."""
    first_row = table.take(slice(0, 1))
    schema = domain.schema

    def accepted(values: Array, wanted: Array) -> Array:
        def takes(columns: Array) -> bool:
            changes = Changes(np.zeros_like(columns), columns, values[columns])
            return _answers(predict, edited(first_row, schema, changes))

        return _passing(takes, wanted & ~threat.units.trusted)

    below = accepted(domain.floor, domain.floor < schema.low)
    above = accepted(domain.ceiling, domain.ceiling > schema.high)
    new_gaps = accepted(np.full(schema.width, np.nan), domain.nullable & ~domain.gaps)
    return replace(
        domain,
        floor=np.where(below, domain.floor, schema.low),
        ceiling=np.where(above, domain.ceiling, schema.high),
        gaps=domain.gaps | new_gaps,
    )


def _answers(predict: Function, data: Any) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            predict(data)
        except Exception:  # Each library has its own kind of refusal.
            return False
    return True


def _passing(test: Callable[[Array], bool], wanted: Array) -> Array:
    """The wanted columns that pass a test of several at once, by halving those that fail."""
    passed = np.zeros(len(wanted), bool)
    waiting = deque([np.flatnonzero(wanted)] if wanted.any() else [])
    for _ in range(_MOST_PROBES):
        if not waiting:
            break
        columns = waiting.popleft()
        if test(columns):
            passed[columns] = True
        elif len(columns) > 1:
            waiting.extend(np.array_split(columns, 2))
    return passed
