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


def mildest_proposal(rule: ClassifierRule, X: Array, budget: int, exposed: Array) -> Changes:
    """For each row, the mildest proposal that moves its label, or else the mildest of all.

    `exposed` is the mask of the classes whose rows are attacked.
    """
    label, radius, _ = rule.verdicts(X)
    mildest = rule.propose(X, budget, _REACHES[0])
    unmoved = exposed[label]
    successes = []
    for reach in _REACHES:
        open_to_attack = unmoved & (radius < budget)
        rows = np.flatnonzero(open_to_attack)
        if not len(rows):
            break
        trial = X[rows].astype(np.float64, copy=False)
        if reach:
            changes = rule.propose(frozen(trial), budget, reach)
        else:
            changes = mildest.where(open_to_attack[mildest.rows])
            changes = changes._replace(rows=np.searchsorted(rows, changes.rows))
        trial[changes.rows, changes.columns] = changes.values
        moved = rule.labels(frozen(trial)) != label[rows]
        changes = changes.where(moved[changes.rows])
        successes.append(changes._replace(rows=rows[changes.rows]))
        unmoved[rows[moved]] = False
    changes = Changes.join([*successes, mildest.where(unmoved[mildest.rows])])
    return _with_real_groups(rule, X, changes, label, unmoved)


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
    old = X[rows, columns].astype(np.float64)
    waiting = np.bincount(rows, minlength=len(X)) > 0
    settled = np.zeros(len(X), bool)
    real = []
    for donor in np.random.default_rng(0).permutation(len(X))[:_DONORS]:
        lent = Changes(rows, columns, X[donor, columns].astype(np.float64))
        forbidden = ~rule.threat.permits(columns, old, lent.values) | np.isinf(lent.values)
        fits = waiting & (np.bincount(rows, differ(old, lent.values), len(X)) > 0)
        fits[rows[forbidden]] = False
        tried = np.flatnonzero(fits & ~unmoved)
        if len(tried):
            trial = X[tried].astype(np.float64, copy=False)
            for part in (singles.where(fits[singles.rows]), lent.where(fits[rows])):
                part = part.where(~unmoved[part.rows])
                trial[tried.searchsorted(part.rows), part.columns] = part.values
            fits[tried] = rule.labels(frozen(trial)) != label[tried]
        real.append(lent.where(fits[rows]))
        settled |= fits
        waiting &= ~fits
    return Changes.join([changes.where(~(grouped & settled[changes.rows])), *real])
