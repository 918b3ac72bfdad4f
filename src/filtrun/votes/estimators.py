"""`VoteClassifier` and `VoteRegressor`: a vote of any models, proved against poisoned columns.

The proof needs a fit in which no column's cells reach another block. So the budget and the blocks
follow from the settings and the table's shape, the schema describes each column on its own, and a
column or a block that is of no use gets a warning where another model would raise.
"""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.frozen import FrozenEstimator

from filtrun.arrays import Array
from filtrun.data import cells, limits
from filtrun.data.column_kinds import Category, categories_of
from filtrun.data.schema import Schema, labels_of
from filtrun.data.tables import Table, are_dicts, table_of_dicts
from filtrun.models.estimators import CertifiedClassifier, CertifiedModel, CertifiedRegressor
from filtrun.phrases import listed
from filtrun.regression.ensemble_training import member_columns
from filtrun.threat.threat_model import Units
from filtrun.votes.rules import MedianRule, RunOffRule
from filtrun.votes.voters import Voter, VoterTrainer, is_thread_safe, seeded_copy

# "auto" takes this many blocks for each unit of the budget, and one more.
_BLOCKS_A_CHANGE = 6
# A block is made dense, even if the table is sparse. This many cells fill 2 GB.
_MOST_BLOCK_CELLS = 2**28


class _VoteModel(CertifiedModel):
    """What the classifier and the regressor share."""

    rule_: Any

    def __init__(
        self,
        estimator: Any,
        budget: int | str = 1,
        blocks: Any = "auto",
        groups: Any = None,
        trusted: Any = None,
        *,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.budget = budget
        self.blocks = blocks
        self.groups = groups
        self.trusted = trusted
        self.n_jobs = n_jobs

    @property
    def estimators_(self) -> list[Any]:
        """Each block's fitted copy, or None if the block could not be fitted."""
        return [voter.caller and voter.caller.model for voter in self.rule_.voters]

    def _training_table(self, X: Any, y: Any) -> Table:
        """Dicts get their columns in the order of their names, which no absent key can change."""
        if are_dicts(X) and not isinstance(X, Mapping) and all(map(are_dicts, X)):
            X = table_of_dicts(X, sorted({key for row in X for key in row}, key=str))
        return super()._training_table(X, y)

    def _training_schema(self, table: Table) -> Schema:
        """A schema without outages, since those are found by comparing columns."""
        if not hasattr(self.estimator, "fit") or isinstance(self.estimator, FrozenEstimator):
            raise TypeError(
                "estimator must be a scikit-learn estimator that can be fitted to each block, and "
                f"is a {type(self.estimator).__name__}. An erasure model takes a fitted one."
            )
        limits.require(table.width, limits.COLUMNS, "columns", "Select fewer.")
        categories = {}
        refusals = {}
        for column in np.flatnonzero(~table.numeric).tolist():
            try:
                if found := _categories(table, column):
                    categories[column] = found
            except ValueError as error:
                refusals[labels_of(table)[column]] = error
        schema = Schema.measured(table, categories)
        if refusals:
            first = next(iter(refusals.values()))
            if len(refusals) == table.width and not schema.varies.any():
                raise first
            warnings.warn(
                f"In {listed(list(refusals))}, every cell but a number is read as a gap. {first}",
                stacklevel=2,
            )
        return schema

    def _budget_for(self, usable: int, noun: str) -> int:
        if self._budget_is_automatic:
            return super()._budget_for(usable, noun)
        return self._budget_of_one_by_default(usable, noun)

    def _set_columns(self, schema: Schema, rows: int | None = None) -> None:
        """Every unit counts as usable, since poison can make one constant or make it vary."""
        all_vary = replace(schema, low=np.zeros(schema.width), high=np.ones(schema.width))
        super()._set_columns(all_vary, rows)
        self._set_schema(schema)
        self.blocks_ = _blocks_of_units(self.blocks, self.units_, self.budget_, schema)

    def _voters(self, trainer: VoterTrainer, n_jobs: int | None) -> list[Voter]:
        units = self.units_
        of_column = np.append(self.blocks_, -1)[units.slots]
        blocks = member_columns(of_column, units.trusted, self.blocks_.max(initial=0) + 1)
        largest = len(trainer.y) * max(map(len, blocks))
        remedy = "Use more blocks, or fewer rows or columns."
        limits.require(largest, _MOST_BLOCK_CELLS, "cells in a block", remedy)
        voters, errors = trainer.fit(blocks, n_jobs)
        if errors:
            block, error = next(iter(errors.items()))
            if len(errors) == len(blocks):
                error.add_note("The estimator could not be fitted to any block.")
                raise error
            labels = [self.schema_.labels[j] for j in blocks[block]]
            warnings.warn(
                f"{len(errors)} of {len(blocks)} blocks could not be fitted, and give every row "
                f"the same vote. That of {listed(labels)} raised {error!r}",
                stacklevel=2,
            )
        return voters


def _categories(table: Table, column: int) -> tuple[Category, ...] | None:
    """A column's categories, unless it is numbers, whose type another column may have changed."""
    found = categories_of(table, column)
    if found is None or table.declared[column]:
        return found
    literals = (cells.literal(each) for each in found if each is not None)
    return found if any(cells.plain_number(held) is None for held in literals) else None


def _blocks_of_units(blocks: Any, units: Units, budget: int, schema: Schema) -> Array:
    """Each unit's block, as the setting `blocks` has it."""
    if isinstance(blocks, str) and blocks == "auto":
        return np.arange(len(units)) % (_BLOCKS_A_CHANGE * budget + 1)
    if isinstance(blocks, Iterable) and not isinstance(blocks, str):
        of_unit = stated_blocks(blocks, units, schema)
    elif 1 <= limits.whole_number(blocks, 'blocks, unless it is "auto" or a list,') <= len(units):
        of_unit = np.arange(len(units)) % int(blocks)
    else:
        raise ValueError(f"blocks must be from 1 to the {len(units)} {units.noun}, not {blocks}.")
    count = of_unit.max(initial=0) + 1
    if count <= 2 * budget:
        raise ValueError(
            f"budget={budget} needs at least {2 * budget + 1} blocks, and there are {count}. "
            f"Use more blocks, or budget={(count - 1) // 2}."
        )
    return of_unit


def stated_blocks(blocks: Iterable[Any], units: Units, schema: Schema) -> Array:
    """Each unit's block, from lists of columns, or in either form that `groups` takes."""
    if not isinstance(blocks, Mapping):
        blocks = list(blocks)
        if all(isinstance(each, Iterable) and not isinstance(each, str) for each in blocks):
            blocks = dict(enumerate(blocks))
    try:
        of_column = Units.build(schema.labels, blocks, units.trusted).of_column
    except ValueError as error:
        raise ValueError(f"blocks is read as groups is. {error}") from None
    of_unit = of_column[units.members[units.bounds[:-1]]]
    split = np.flatnonzero(np.append(of_unit, -1)[units.slots] != of_column)
    if len(split):
        name = units.names[units.of_column[split[0]]]
        raise ValueError(f"blocks splits the group {name!r}. Put all its columns in one block.")
    return of_unit


class VoteClassifier(_VoteModel, CertifiedClassifier):
    """A vote of copies of any classifier, each of which reads its own block of units.

    The two classes with the most votes meet in a run-off. This is feature partition aggregation,
    by Hammoudeh and Lowd. A radius r covers the training rows too: change r units in any of them
    and in the row at hand, and a fit with the same settings gives the same label.

    Parameters
    ----------
    estimator : scikit-learn classifier
        It is copied for each block, and fitted to class indices. Each `random_state` that is None
        becomes 0. Its fit must be repeatable, and its answer to a row must not depend on others.
    budget : int or "auto"
        The changed units to withstand. A radius may be larger.
    blocks : "auto", int, lists of columns, or as for `groups`
        The blocks, or their number, to which the units are dealt in turn. "auto" is 6 · `budget` +
        1, or one for each unit if that is fewer. A column that no list has is a block of its own.
        Blocks that are tuned on the rows void the promise about training.
    groups : a label for each column, or a dict of name → columns
        Columns that fail together, and so count as one unit.
    trusted : names, indices or a mask
        Columns that cannot be changed, in training either. Every block reads them.
    class_weight : None, "balanced" or a dict
        The weight of a row of each class. The estimator gets it as `sample_weight`.
    n_jobs : int or None
        Threads. None takes every core. Copies that might share a random generator, as support
        vector machines and classes of your own do, are always fitted one at a time.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    blocks_ : ndarray of int
        Each unit's block.
    estimators_ : list
        Each block's fitted copy, or None if it could not be fitted.

    Warns
    -----
    UserWarning
        If a column cannot be read, or a block cannot be fitted. Such a block votes for the
        commonest class. If no block can be fitted, the first one's error is raised.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = VoteClassifier(GaussianNB(), budget=2).fit(X[::2], y[::2])
    >>> model.certify(X[1::2]).certified_accuracy(y[1::2], budget=2) > 0.8
    True
    """

    rule_: RunOffRule

    def __init__(
        self,
        estimator: Any,
        budget: int | str = 1,
        blocks: Any = "auto",
        groups: Any = None,
        trusted: Any = None,
        *,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(estimator, budget, blocks, groups, trusted, n_jobs=n_jobs)
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a copy of the estimator to each block.

        Parameters
        ----------
        X, y, sample_weight
            As for every classifier. The estimator gets the weights, and so must take them.

        Returns
        -------
        self
        """
        self.detector_ = None
        try:
            super().fit(X, y, sample_weight)
        except Exception as error:
            if not self.__sklearn_is_fitted__():
                raise
            # Only the detector comes after the rule. It reads all blocks, and must not stop a fit.
            warnings.warn(f"This model cannot name suspects: {error!r}", stacklevel=2)
        return self

    def _fit(
        self, table: Table, y: Array, class_weight: Array, sample_weight: Array | None
    ) -> RunOffRule:
        weight = sample_weight
        if (class_weight != 1).any():
            weight = class_weight[y] * (1 if weight is None else weight)
        classes = len(self.classes_)
        estimator = seeded_copy(self.estimator, self.classes_)
        trainer = VoterTrainer(estimator, table, self.schema_, y, weight, classes)
        threaded = is_thread_safe(estimator)
        voters = self._voters(trainer, self.n_jobs if threaded else 1)
        return RunOffRule(voters, threaded, self.schema_, self.threat_, classes)


class VoteRegressor(_VoteModel, CertifiedRegressor):
    """The median of copies of any regressor, each of which reads its own block of units.

    This is feature partition aggregation, by Hammoudeh and Lowd. The band for a budget k covers the
    training rows too: change k units in any of them and in the row at hand, and a fit with the same
    settings gives a value in that band.

    Parameters
    ----------
    estimator : scikit-learn regressor
        As for `VoteClassifier`. A vote is kept within the targets' range, widened by its own length
        on each side. A block that cannot be fitted votes for the median target.
    budget, blocks, groups, trusted, n_jobs
        As for `VoteClassifier`.

    Attributes
    ----------
    blocks_, estimators_
        As for `VoteClassifier`.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> y = np.arange(100.0)
    >>> model = VoteRegressor(LinearRegression()).fit(np.column_stack([y, y, -y]), y)
    >>> band = model.certify([[30, 40, -45]])
    >>> np.round([band.low[0], band.value[0], band.high[0]]).tolist()
    [30.0, 40.0, 45.0]
    """

    rule_: MedianRule

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # scikit-learn scores a target that rests on one column, which only one voter reads.
        tags.regressor_tags.poor_score = self.budget != 0
        return tags

    def _fit(self, table: Table, targets: Array, weight: Array | None) -> MedianRule:
        estimator = seeded_copy(self.estimator, None)
        trainer = VoterTrainer(estimator, table, self.schema_, targets, weight, 0)
        threaded = is_thread_safe(estimator)
        voters = self._voters(trainer, self.n_jobs if threaded else 1)
        return MedianRule(voters, threaded, self.schema_, self.threat_, trainer.limits)
