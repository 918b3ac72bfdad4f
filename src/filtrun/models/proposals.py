"""A classifier's attack on itself, with values that are no wilder than they have to be."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.batching import CsrBatch
from filtrun.models.rule import FAR_REACH, ClassifierRule, Tile
from filtrun.threat.enforcement import Changes, differ, run_starts

# An attack tries the training range first, and goes further only for rows that need it.
_REACHES = (0.0, FAR_REACH, math.inf)
# A changed group is tried with the values that it has in 16 of the other rows. The first few suit
# most rows, so they come in batches that start here, each of which is tried on the rows left.
_DONOR_BATCHES = (0, 1, 4, 16)
# Rows with donors' values are tried about this many cells at a time, which stay in the cache.
_TRIAL_CELLS = 2**16


def mildest_proposal(rule: ClassifierRule, X: Array, budget: int, exposed: Array) -> Changes:
    """For each row, the mildest proposal that moves its label, or else the mildest of all.

    `exposed` is the mask of the classes whose rows are attacked. Where each column is a unit, X may
    be a `CsrBatch` if the rule takes those.
    """
    label, radius, _ = rule.verdicts(X)
    unmoved = exposed[label]
    changes = rule.propose(X, budget, _REACHES[0])
    changes = changes.where(unmoved[changes.rows])
    for reach in _REACHES:
        open_to_attack = unmoved & (radius < budget)
        rows = np.flatnonzero(open_to_attack)
        if not len(rows):
            break
        trial = X.take(rows) if isinstance(X, CsrBatch) else _copy_of_rows(X, rows)
        if reach:
            tried = rule.propose(_as_tile(trial), budget, reach)
        else:
            tried = _within(changes, open_to_attack)
        moved = rule.labels(_as_tile(_edited(trial, tried))) != label[rows]
        unmoved[rows[moved]] = False
        if reach and moved.any():
            wilder = tried.where(moved[tried.rows])
            milder = changes.where((unmoved | ~open_to_attack)[changes.rows])
            changes = Changes.join([milder, wilder._replace(rows=rows[wilder.rows])])
    if rule.units.plain:
        return changes
    return _with_real_groups(rule, X, changes, label, unmoved)


def _copy_of_rows(X: Array, rows: Array) -> Array:
    return X.take(rows, axis=0).astype(np.float64, copy=False)


def _edited(trial: Tile, changes: Changes) -> Tile:
    """Rows with the changes made, in place if they are dense."""
    if isinstance(trial, CsrBatch):
        return trial.edited(*changes)
    trial[changes.rows, changes.columns] = changes.values
    return trial


def _as_tile(trial: Tile) -> Any:
    return trial if isinstance(trial, CsrBatch) else frozen(trial)


def _within(changes: Changes, chosen: Array) -> Changes:
    """The changes to the rows that a mask chooses, with those rows numbered from 0."""
    changes = changes.where(chosen[changes.rows])
    return changes._replace(rows=chosen.cumsum()[changes.rows] - 1)


def _with_real_groups(
    rule: ClassifierRule, X: Array, changes: Changes, label: Array, unmoved: Array
) -> Changes:
    """The changes, with another row's values in their groups wherever those do as well.

    So a one-hot group stays one-hot, unless only other values move the label.
    """
    units = rule.units
    grouped = units.sizes[units.of_column[changes.columns]] > 1
    if not grouped.any():
        return changes
    singles = changes.where(~grouped)
    rows, columns = units.cells(*changes.where(grouped).units_touched(units))
    waiting = Changes(rows, columns, _cells(X, rows, columns))
    settled = np.zeros(len(X), bool)
    real = []
    donors = _donors(len(X))
    for start, stop in pairwise(_DONOR_BATCHES):
        if start >= len(donors) or not len(waiting.rows):
            break
        lent = _copy_of_rows(X, donors[start:stop]).take(waiting.columns, axis=1)
        suits = _are_changes(rule, waiting, lent, len(X))
        # A row whose label moved has to keep it moved.
        on_trial = suits.any(axis=0) & ~unmoved
        if on_trial.any():
            labels = _labels_by_donor(rule, X, on_trial, singles, waiting, lent)
            suits[:, on_trial] &= labels != label[on_trial]
        settled |= suits.any(axis=0)
        done = settled[waiting.rows]
        rows, columns, _ = waiting.where(done)
        donor_of_row = donors[start + suits.argmax(axis=0)]
        real.append(Changes(rows, columns, _cells(X, donor_of_row[rows], columns)))
        waiting = waiting.where(~done)
    return Changes.join([changes.where(~(grouped & settled[changes.rows])), *real])


@lru_cache(maxsize=4)  # A table's tiles come in few sizes.
def _donors(rows: int) -> Array:
    """Which of so many rows lend their values, in the order in which they are tried."""
    return np.random.default_rng(0).permutation(rows)[: _DONOR_BATCHES[-1]].copy()


def _cells(X: Array, rows: Array, columns: Array) -> Array:
    return X.take(rows * X.shape[1] + columns).astype(np.float64, copy=False)


def _are_changes(rule: ClassifierRule, present: Changes, lent: Array, count: int) -> Array:
    """For each donor and each of `count` rows, whether the values lent are an allowed change.

    `present` has the cells' own values, row by row, and `lent` has each donor's for those cells.
    """
    starts = run_starts(present.rows)
    found = np.zeros((len(lent), count), bool)
    some_differ = np.logical_or.reduceat(differ(present.values, lent), starts, axis=1)
    found[:, present.rows[starts]] = some_differ
    forbidden = np.isinf(lent)
    if rule.threat.one_way:
        forbidden |= ~rule.threat.permits(present.columns, present.values, lent)
    if forbidden.any():
        donor, cell = forbidden.nonzero()
        found[donor, present.rows[cell]] = False
    return found


def _labels_by_donor(
    rule: ClassifierRule, X: Array, chosen: Array, singles: Changes, cells: Changes, lent: Array
) -> Array:
    """The labels of the chosen rows with their `singles`, and each donor's values in `cells`."""
    width = X.shape[1]
    trial = _copy_of_rows(X, np.flatnonzero(chosen))
    singles = _within(singles, chosen)
    trial[singles.rows, singles.columns] = singles.values
    rows, columns, _ = _within(cells, chosen)
    places = rows * width + columns
    lent = lent.compress(chosen[cells.rows], axis=1)
    # Every donor writes to the same cells, so the copies serve one set of donors after another.
    copies = min(len(lent), 1 + _TRIAL_CELLS // trial.size)
    trials = trial.reshape(1, -1)
    if copies > 1:
        trials = np.repeat(trials, copies, axis=0)
    labels = []
    for start in range(0, len(lent), copies):
        values = lent[start : start + copies]
        trials[: len(values), places] = values
        labels.append(rule.labels(frozen(trials[: len(values)].reshape(-1, width))))
    return np.concatenate(labels).reshape(len(lent), -1)
