"""Faults that last: the same units are broken in every row, as when a sensor fails for a day."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import BlackBox
from filtrun.attacks.copies import row_size
from filtrun.attacks.faults import FAULTS, Faults, Strikes
from filtrun.auditing.conditions import AuditConfig
from filtrun.estimates import Estimate
from filtrun.report.findings import LastingFault, LastingFindings
from filtrun.threat.enforcement import Changes

# Each unit costs a pass over the rows for each fault, so a wider table has only this many tried.
MOST_UNITS = 256
# The search for a bad day chooses this many of its units by trial, from this many sets in all.
_CHOSEN_UNITS = 4
_SETS_FOR_A_BAD_DAY = 24
# Past this budget, a few units chosen by trial are lost among the others.
_SMALL_BUDGET = 16
# One call to the model has about this many cells.
_CELLS_AT_ONCE = 2**20
# A drift goes the same way in every row, so each unit is tried with a draw for either way.
_FIXED_DRAWS = {"drift": (0.25, 0.75)}


class _Broken(NamedTuple):
    """A broken unit. `draw` is None where each row has its own."""

    unit: int
    draw: float | None


class _Day(NamedTuple):
    """One fault on some units of every exposed row."""

    fault: str
    broken: tuple[_Broken, ...]


class _Outcome(NamedTuple):
    """A day, and the number of exposed rows that are right on it."""

    right: int
    day: _Day


class _Question(NamedTuple):
    """The rows that the model must be asked about on one day. `changes` index them."""

    day: _Day
    rows: Array
    changes: Changes


class LastingFaults:
    """One classifier under lasting faults.

    `radius` is −1 for a wrong row. `log` gets rows, changes to them, and which of those moved.
    """

    def __init__(
        self,
        model: BlackBox,
        config: AuditConfig,
        faults: Faults,
        radius: Array,
        log: Callable[[Array, Changes, Array], None],
    ) -> None:
        self._model = model
        self._config = config
        self._faults = faults
        self._radius = radius
        self._log = log
        self._row_draw = np.random.default_rng(config.seed).random(len(config.y))

    def findings(self, uses: Array) -> LastingFindings:
        """Try each unit alone, and then the worst together.

        Of too many units, those are tried that attacks used most, and then those that are least
        often 0.
        """
        units = self._config.threat.units
        nonzero = units.total(np.asarray((self._faults.prepared.cells != 0).sum(axis=0)))
        tried = np.sort(np.lexsort([-nonzero, -uses])[:MOST_UNITS]).tolist()
        alone = {fault: self._each_alone(fault, tried) for fault in FAULTS}

        def harm(unit: int) -> list[int]:
            return sorted(outcomes[unit].right for outcomes in alone.values())

        rows = len(self._config.exposed)
        worst_first = sorted(tried, key=harm)
        by_unit = {
            units.names[unit]: {fault: alone[fault][unit].right / rows for fault in FAULTS}
            for unit in worst_first
        }
        worst = _worst(outcomes[worst_first[0]] for outcomes in alone.values())
        bad_days = [self._bad_day(list(outcomes.values())) for outcomes in alone.values()]
        return LastingFindings(by_unit, self._named(worst), tuple(map(self._named, bad_days)))

    def _each_alone(self, fault: str, units: list[int]) -> dict[int, _Outcome]:
        """For each unit, its worst outcome under one fault."""
        draws = _FIXED_DRAWS.get(fault, (None,))
        days = (_Day(fault, (_Broken(unit, draw),)) for unit in units for draw in draws)
        outcomes = self._outcomes(days)
        return {unit: _worst([next(outcomes) for _ in draws]) for unit in units}

    def _bad_day(self, alone: list[_Outcome]) -> _Outcome:
        """Start from the units that are worst alone, and add the most harmful up to the budget."""
        ranked = sorted(alone, key=lambda outcome: outcome.right)
        fault = ranked[0].day.fault
        units = [outcome.day.broken[0] for outcome in ranked]
        budget = min(self._config.threat.budget, len(units))
        start = max(1, budget - _CHOSEN_UNITS) if budget <= _SMALL_BUDGET else budget
        steps = [ranked[0], *self._outcomes([_Day(fault, tuple(units[:start]))])]
        spare = units[start:]
        for _ in range(start, budget):
            broken = steps[-1].day.broken
            tried = spare[: _SETS_FOR_A_BAD_DAY // (budget - start)]
            steps.append(_worst(self._outcomes(_Day(fault, (*broken, new)) for new in tried)))
            spare.remove(steps[-1].day.broken[-1])
        return _worst(steps)

    def _outcomes(self, days: Iterable[_Day]) -> Iterator[_Outcome]:
        """The outcome of each day. Several share one call to the model."""
        row_cells = row_size(self._config.table)
        waiting: list[_Question] = []
        cells = 0
        for question in map(self._question, days):
            waiting.append(question)
            cells += len(question.rows) * row_cells + len(question.changes.rows)
            if cells >= _CELLS_AT_ONCE:
                yield from self._answered(waiting)
                waiting = []
                cells = 0
        yield from self._answered(waiting)

    def _question(self, day: _Day) -> _Question:
        """A row that is proved right, or that the fault leaves as it is, needs no asking."""
        exposed = self._config.exposed
        rows = exposed[self._radius[exposed] < len(day.broken)]
        units, draws = zip(*day.broken, strict=True)
        own_draw = self._row_draw[rows]
        draw = [own_draw if each is None else np.full(len(rows), each) for each in draws]
        strikes = Strikes(np.tile(rows, len(units)), np.repeat(units, len(rows)), np.ravel(draw))
        changes = self._faults.changes(day.fault, strikes)
        changed_rows, copies = np.unique(changes.rows, return_inverse=True)
        return _Question(day, changed_rows, changes._replace(rows=copies))

    def _answered(self, questions: list[_Question]) -> Iterator[_Outcome]:
        right = self._radius >= 0
        right_if_clean = np.count_nonzero(right[self._config.exposed])
        for (day, rows, changes), label in zip(questions, self._labels(questions), strict=True):
            self._log(rows, changes, label != self._model.label[rows])
            gained = np.count_nonzero(label == self._config.y[rows]) - np.count_nonzero(right[rows])
            yield _Outcome(int(right_if_clean + gained), day)

    def _labels(self, questions: list[_Question]) -> list[Array]:
        """The model's labels for each question's rows."""
        starts = np.cumsum([0, *(len(question.rows) for question in questions)])
        if not starts[-1]:
            return [self._model.label[:0] for _ in questions]
        shifted = [
            question.changes._replace(rows=question.changes.rows + start)
            for question, start in zip(questions, starts[:-1], strict=True)
        ]
        rows = np.concatenate([question.rows for question in questions])
        faulted = self._faults.prepared.copies(rows, Changes.join(shifted))
        return np.split(self._model.predict(faulted), starts[1:-1])

    def _named(self, outcome: _Outcome) -> LastingFault:
        names = self._config.threat.units.names
        return LastingFault(
            fault=outcome.day.fault,
            units=tuple(names[broken.unit] for broken in outcome.day.broken),
            accuracy=Estimate.of_share(outcome.right, len(self._config.exposed)),
        )


def _worst(outcomes: Iterable[_Outcome]) -> _Outcome:
    """The first of the outcomes with the fewest rows right."""
    return min(outcomes, key=lambda outcome: outcome.right)
