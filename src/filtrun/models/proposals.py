"""A classifier's attack on itself, with values that are no wilder than they have to be."""

import math

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.models.classifier_rule import ClassifierRule
from filtrun.threat.changes import Changes, differ

# An attack tries the training range first, and goes further only for rows that need it.
_REACHES = (0.0, 1e3, math.inf)
# A changed group is tried with the values that it has in this many of the other rows.
_DONORS = 16
# The first donor suits most rows. The others are tried in ever larger batches, on the rows left.
_DONOR_BATCH_STARTS = (1, 4)


def mildest_proposal(rule: ClassifierRule, X: Array, budget: int, exposed: Array) -> Changes:
    """For each row, the mildest proposal that moves its label, or else the mildest of all.

    `exposed` is the mask of the classes whose rows are attacked.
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
        trial = _copy_of_rows(X, rows)
        if reach:
            tried = rule.propose(frozen(trial), budget, reach)
        else:
            tried = _within(changes, open_to_attack)
        trial[tried.rows, tried.columns] = tried.values
        moved = rule.labels(frozen(trial)) != label[rows]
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


def _within(changes: Changes, chosen: Array) -> Changes:
    """The changes to the rows that a mask chooses, with those rows numbered from 0."""
    changes = changes.where(chosen[changes.rows])
    return changes._replace(rows=(np.cumsum(chosen) - 1)[changes.rows])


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
    waiting = Changes(rows, columns, X[rows, columns].astype(np.float64))
    settled = np.zeros(len(X), bool)
    real = []
    donors = np.random.default_rng(0).permutation(len(X))[:_DONORS]
    for batch in np.split(donors, _DONOR_BATCH_STARTS):
        if not len(batch) or not len(waiting.rows):
            break
        lent = _copy_of_rows(X, batch).take(waiting.columns, axis=1)
        suits = _are_changes(rule, waiting, lent, len(X))
        # A row whose label moved has to keep it moved.
        on_trial = suits.any(axis=0) & ~unmoved
        if on_trial.any():
            labels = _labels_by_donor(rule, X, on_trial, singles, waiting, lent)
            suits[:, on_trial] &= labels != label[on_trial]
        settled |= suits.any(axis=0)
        first_donor = suits.argmax(axis=0)[waiting.rows]
        chosen = waiting._replace(values=lent[first_donor, np.arange(len(first_donor))])
        real.append(chosen.where(settled[waiting.rows]))
        waiting = waiting.where(~settled[waiting.rows])
    return Changes.join([changes.where(~(grouped & settled[changes.rows])), *real])


def _are_changes(rule: ClassifierRule, present: Changes, lent: Array, count: int) -> Array:
    """For each donor and each of `count` rows, whether the values lent are an allowed change.

    `present` has the cells' own values, row by row, and `lent` has each donor's for those cells.
    """
    starts = np.flatnonzero(np.diff(present.rows, prepend=-1))
    allowed = rule.threat.permits(present.columns, present.values, lent) & ~np.isinf(lent)
    all_allowed = np.logical_and.reduceat(allowed, starts, axis=1)
    some_differ = np.logical_or.reduceat(differ(present.values, lent), starts, axis=1)
    found = np.zeros((len(lent), count), bool)
    found[:, present.rows[starts]] = all_allowed & some_differ
    return found


def _labels_by_donor(
    rule: ClassifierRule, X: Array, chosen: Array, singles: Changes, cells: Changes, lent: Array
) -> Array:
    """The labels of the chosen rows with their `singles`, and each donor's values in `cells`."""
    rows = _copy_of_rows(X, np.flatnonzero(chosen))
    singles = _within(singles, chosen)
    rows[singles.rows, singles.columns] = singles.values
    trials = np.repeat(rows[None], len(lent), axis=0)
    places = _within(cells, chosen)
    trials[:, places.rows, places.columns] = lent.compress(chosen[cells.rows], axis=1)
    return rule.labels(frozen(trials.reshape(-1, X.shape[1]))).reshape(len(lent), -1)
