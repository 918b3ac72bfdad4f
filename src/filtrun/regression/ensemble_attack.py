"""The ensemble's attack on itself: write the units of an ideal row, the most telling first."""

from itertools import product

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.regression.ensemble import Ensemble, coded, trimmed_means
from filtrun.regression.kernels.ensemble_pushes import Levers, telling_units
from filtrun.threat.enforcement import Changes, run_starts
from filtrun.threat.threat_model import DOWN, UP, Units, reachable


class EnsembleAttack:
    """Proposals for one ensemble, whose members share no unit."""

    def __init__(self, ensemble: Ensemble, schema: Schema, units: Units) -> None:
        self.ensemble = ensemble
        self.schema = schema
        self.units = units
        unit_of_entry = units.of_column[ensemble.columns]
        entries = np.flatnonzero(~units.trusted[ensemble.columns])
        entries = entries[np.lexsort((unit_of_entry[entries], ensemble.members[entries]))]
        starts = run_starts(unit_of_entry[entries])
        # The units that are read, member by member, and the fields that `Levers` has of them.
        self._units_read = unit_of_entry[entries[starts]]
        self._columns = ensemble.columns[entries]
        self._unit_starts = np.append(starts, len(entries))
        self._member_starts = ensemble.members[entries[starts]].searchsorted(
            np.arange(len(ensemble) + 1)
        )
        self._slopes = np.zeros(schema.width)
        self._slopes[self._columns] = ensemble.slopes[entries]

    def propose(self, X: Array, budget: int, reach: float, anchor: Array | None) -> Changes:
        """For each row, the mildest changes that end farthest from its anchor, or its start."""
        ensemble = self.ensemble
        cells = coded(X, ensemble.coding)
        sums = ensemble.sums(cells)
        ordered = ensemble.ordered_votes(sums)
        value = ensemble.prediction(ordered)
        anchor = value if anchor is None else anchor
        # No push ends past the band, so one is tried only where the band's edge would gain.
        shift = min(budget, len(ensemble))
        hope = {
            way: np.abs(ensemble.prediction(ordered, way * shift) - anchor) for way in (DOWN, UP)
        }
        farthest = np.abs(value - anchor)
        winner = np.full(len(X), -1)
        tried: list[Changes] = []
        for each_reach, way in product(sorted({0.0, reach}), (DOWN, UP)):
            rows = np.flatnonzero(hope[way] > farthest)
            changes, reached = self._push(
                frozen(cells[rows]), sums[rows], ordered[rows], budget, way, each_reach
            )
            distance = np.abs(reached - anchor[rows])
            winner[rows[distance > farthest[rows]]] = len(tried)
            farthest[rows] = np.maximum(farthest[rows], distance)
            tried.append(changes._replace(rows=rows[changes.rows]))
        kept = [each.where(winner[each.rows] == place) for place, each in enumerate(tried)]
        return Changes.join(kept)

    def _push(
        self, cells: Array, sums: Array, ordered: Array, budget: int, way: int, reach: float
    ) -> tuple[Changes, Array]:
        """Changes that move coded rows `UP` or `DOWN`, and about where their predictions end."""
        ensemble = self.ensemble
        units = self._units_read
        slopes = way * self._slopes
        ideal = self._ideal_row(slopes, reach)
        ideal_cells = coded(frozen(ideal[None]), ensemble.coding)[0]
        floor, ceiling = sorted(way * limit for limit in ensemble.limits)
        layout = (self._columns, self._unit_starts, self._member_starts)
        levers = Levers(ideal_cells, slopes, *layout, floor, ceiling, ensemble.trim)

        sums = way * sums
        ordered = way * ordered[:, ::way]  # Negated votes are in order from the other end.
        chosen = np.full((len(cells), min(budget, len(units))), -1)
        work = (np.empty(len(units)), np.empty(len(ensemble), np.intp))
        telling_units(cells, sums, ordered, levers, *work, chosen)

        rows, steps = np.nonzero(chosen >= 0)
        rows, written = self.units.cells(rows, units[chosen[rows, steps]])
        gains = (ideal_cells[written] - cells[rows, written]) * slopes[written]
        standard = way * trimmed_means(ordered, ensemble.trim, 0, (floor, ceiling))
        changes = Changes(rows, written, ideal[written]).where(gains > 0)
        return changes, ensemble.centre + ensemble.scale * standard

    def _ideal_row(self, wanted: Array, reach: float) -> Array:
        """The row whose coded cells are highest where `wanted` is positive, and else lowest."""
        schema = self.schema
        low, high = reachable(schema, reach)
        row = np.nan_to_num(np.where(wanted > 0, high, low))
        row = np.where(schema.integer, np.trunc(row), row)
        values = np.split(self.ensemble.coding.category_values, schema.category_starts[1:-1])
        for column, own in zip(schema.categories, values, strict=False):
            row[column] = np.argmax(wanted[column] * own)
        return row
