"""Fitting an erasure rule: what answers with units erased, and the slack that it needs."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from filtrun.arrays import Array, prefixed
from filtrun.data.schema import Schema
from filtrun.data.targets import strata
from filtrun.data.training_rows import stretch_folds
from filtrun.erasure.bounds import (
    Answerer,
    ScoreBounds,
    clipped,
    labels_of,
    rows_at_once,
    settle_labels,
    toward,
)
from filtrun.erasure.gaussian import Blend, fit_gaussians
from filtrun.erasure.imputation import Imputer, fit_imputer
from filtrun.erasure.input_form import InputForm
from filtrun.erasure.network import Network
from filtrun.erasure.network_training import distinct_rows, train_network
from filtrun.erasure.sets import Erasures
from filtrun.erasure.wrapping import Caller, WrappedModel, find_caller
from filtrun.progress import Progress

# An automatic slack may cost this much of a classifier's accuracy, and this share of an error.
MOST_ACCURACY_LOST = 0.01
MOST_ERROR_GAINED = 0.05
# The network's slack may cost up to this much, where each further point buys so many certified.
_MOST_BARGAINED = 0.02
_CERTIFIED_A_POINT = 5
# Gaussians make an answer up to twice as slow, so they must lower the two Brier losses of so many
# rows by this in all. If they help whole rows by far more, the network is trained again, jointly.
_BRIER_ROWS = 500
_GAIN_FOR_GAUSSIANS = 0.025
_GAIN_FOR_JOINT_SHIFTS = 0.05
# The Gaussians learn from up to so many rows.
_GAUSSIAN_ROWS = 2**13
# A price of exactly one point must not be refused for its rounding.
_TIE = 1e-9
# Scores lie from −1 to 1, so the last of these slacks clips none.
_NO_CLIPPING = 2.0
_SLACKS = (*np.arange(99) / 100, 0.99, 0.995, 0.998, 0.999, 0.9995, _NO_CLIPPING)
_VALUE_SLACKS = 100
# A model that certifies a smaller share of the rows has no guarantee to speak of.
_HARDLY_ANY = 0.05
# The imputer's share in an erased answer. On rows unlike its own, it and the model are often sure
# of different classes. That is then nearly a tie, which the least automatic slack leaves alone.
_BLEND = 0.5
_LEAST_WRAPPED_SLACK = 0.05
_FOLDS = 5
# A numeric target is cut into this many ranges, which stand in for classes.
_RANGES = 4
# The order of so few rows says nothing of a log, and a fit should not depend on it.
_FEW_ROWS = 100
# The slack is set on rows with about so many erasures in all, and between so many rows.
_ERASURES_FOR_SLACK = 1_500_000
_ROWS_FOR_SLACK = (300, 3000)
# The imputer learns from up to so many cells, or so many rows if that is more.
_IMPUTER_CELLS = 2**23
_IMPUTER_ROWS = 5000
# A model that is fitted here sees up to so many copies of each row, and about so many cells in all.
_COPIES = 8
_AUGMENTED_CELLS = 2**26
# A few rows that recur, or have large weights, stand for up to so many.
_RECURRING_ROWS = 5000


@dataclass(frozen=True, eq=False)
class FoldedRows:
    """Distinct training rows.

    Attributes
    ----------
    X : ndarray
        The encoded rows.
    y : ndarray
        Their class indices, or their targets.
    weight : ndarray
        How much each counts.
    stratum : ndarray of int
        Each row's class, or its range of the target.
    fold : ndarray of int
        The stretch of its stratum that it is held out in.
    classes : ndarray or None
        The labels, or None for a quantity.
    size : float
        How many rows they stand for.
    """

    X: Array
    y: Array
    weight: Array
    stratum: Array
    fold: Array
    classes: Array | None
    size: float

    @classmethod
    def of(cls, X: Array, y: Array, copies: Array, scale: Array, classes: Array | None) -> Self:
        """Some rows with their copies joined, so that a chance copy does not flatter a trial.

        A row that keeps recurring will do so again, and is shared among all folds. A row's weight
        is its `copies` times its `scale`.
        """
        first, copy_of = distinct_rows(X, y)
        order = np.arange(len(first)) if len(first) < _FEW_ROWS else np.argsort(first)
        rows = first[order]
        counts = np.bincount(copy_of, copies)[order]
        weight = counts * scale[rows]
        stratum = strata(y[rows], _RANGES, weight) if classes is None else y[rows]
        recurs = (counts >= _FOLDS) & (counts % 1 == 0)
        parts = np.where(recurs, _FOLDS, 1)
        source = np.repeat(np.arange(len(rows)), parts)
        fold = stretch_folds(stratum, _FOLDS)[source]
        fold[recurs[source]] = np.tile(np.arange(_FOLDS), recurs.sum())
        rows = rows[source]
        cells = X[rows].astype(np.float64, copy=False)
        shares = (weight / parts)[source]
        return cls(cells, y[rows], shares, stratum[source], fold, classes, float(counts.sum()))

    def __len__(self) -> int:
        return len(self.y)

    @property
    def outputs(self) -> int:
        """How many outputs a model of them has."""
        return 1 if self.classes is None else len(self.classes)

    def spread(self, rows: Array, count: int) -> Array:
        """Up to `count` of some rows, evenly spaced within each stratum."""
        if len(rows) <= count:
            return rows
        by_stratum = rows[np.argsort(self.stratum[rows], kind="stable")]
        return np.sort(by_stratum[np.arange(count) * len(rows) // count])


class Trial(NamedTuple):
    """An answerer, and the places of some examples that it has not seen."""

    answerer: Answerer
    rows: Array


class Tuning(NamedTuple):
    """A slack, with the mean held-out loss of the model alone and under the rule.

    `hopeful` is the share of the rows that the erasures which were asked about would certify.
    """

    slack: float
    own_loss: float
    loss: float
    hopeful: float = 1.0


@dataclass(frozen=True, eq=False)
class ErasureTrainer:
    """One fit. Each public method gives the arrays of an `ErasureRule`.

    Attributes
    ----------
    examples, schema, erasures
        The rows, their columns, and what is erased of them.
    slack : float or None
        The slack, or None to choose it.
    seed : int
        Fixes the fit.
    progress : callable
        Is told of each step.
    """

    examples: FoldedRows
    schema: Schema
    erasures: Erasures
    slack: float | None
    seed: int
    progress: Progress

    def network(self) -> dict[str, Array]:
        """Train our own network, with Gaussians beside it if the held rows favour them."""
        examples = self.examples
        held = np.flatnonzero(examples.fold == 0)
        network, arrays = self._networks(jointly=False)
        answerer: Answerer = network
        if examples.classes is not None and self.erasures.budget and len(held):
            answerer, arrays = self._with_gaussians(network, arrays, held)
        tuning = self._tuned([Trial(answerer, held)], bargains=examples.classes is not None)
        limits = (examples.y.min(), examples.y.max()) if examples.classes is None else (-1, 1)
        return self._arrays(tuning, limits) | arrays

    def _networks(self, jointly: bool) -> tuple[Network, dict[str, Array]]:
        """A network that has not seen the held rows, and the arrays of one that has."""
        examples = self.examples
        classes = 0 if examples.classes is None else len(examples.classes)
        self.progress(None, "a second network" if jointly else "the network")
        rows = examples.X, examples.y, examples.weight
        layout = classes, self.schema, self.erasures
        trial, final = train_network(*rows, *layout, examples.fold == 0, self.seed, jointly)
        return Network(trial, self.schema, self.erasures), prefixed("network.", final)

    def _with_gaussians(
        self, network: Network, arrays: dict[str, Array], held: Array
    ) -> tuple[Answerer, dict[str, Array]]:
        """What `_networks` gave, or else a blend that is better on the held rows."""
        examples = self.examples

        def gaussians(rows: Array) -> dict[str, Array] | None:
            rows = examples.spread(rows, _GAUSSIAN_ROWS)
            return fit_gaussians(network, examples.X[rows], examples.y[rows], examples.weight[rows])

        if (trial := gaussians(np.flatnonzero(examples.fold != 0))) is None:
            return network, arrays
        losses = [self._brier_losses(each, held) for each in (network, Blend(network, trial))]
        whole_gain, erased_gain = np.subtract(*losses)
        if whole_gain + erased_gain < _GAIN_FOR_GAUSSIANS:
            return network, arrays
        if (final := gaussians(np.arange(len(examples)))) is None:
            return network, arrays
        if whole_gain > _GAIN_FOR_JOINT_SHIFTS:
            # All networks of a fit code their cells alike, so the same Gaussians serve.
            network, arrays = self._networks(jointly=True)
        return Blend(network, trial), arrays | prefixed("gaussians.", final)

    def _brier_losses(self, answerer: Answerer, rows: Array) -> Array:
        """The mean squared error of the probabilities: of whole rows, and at a bad erasure each."""
        examples, sets = self.examples, self.erasures.cover
        rows = examples.spread(rows, _BRIER_ROWS)
        state = answerer.read(examples.X[rows])
        places = np.arange(len(rows))

        def errors(answers: Array) -> Array:
            answers[places, examples.y[rows]] -= 1
            return (answers**2).sum(axis=1)

        erased = [errors(answerer.erased(state, places, np.full_like(places, s))) for s in sets]
        both = errors(answerer.whole(state)), np.max(erased, axis=0)
        return np.average(both, axis=1, weights=examples.weight[rows])

    def frozen(self, model: Any, form: InputForm) -> dict[str, Array]:
        """Learn to fill erased cells for a model that stays as it is."""
        caller = self._caller(model, form)
        imputers = self._imputers(caller.form)
        return self._wrapping(caller, caller, imputers)

    def refitted(self, estimator: Any, form: InputForm) -> tuple[Any, dict[str, Array]]:
        """Fit a copy of an estimator on rows with erased cells filled in. Gives that copy too."""
        examples = self.examples
        # The copy is not taught gaps in the columns that have none.
        known = form.strict(examples.X, np.zeros(self.schema.width, bool), ~self.schema.gaps)
        imputers = self._imputers(known)
        X, source = self._augmented(known, imputers)
        y = examples.y if examples.classes is None else examples.classes[examples.y]

        def fitted(rows: Array, step: str) -> Any:
            self.progress(None, step)
            return clone(estimator).fit(known.written(X[rows]), y[source[rows]])

        is_held = examples.fold[source] == 0
        trial = fitted(~is_held, "the model, without a fifth of the rows")
        # It may fail on a category that only the held rows have.
        trial = self._caller(trial, form, np.flatnonzero(examples.fold != 0))
        model = fitted(np.ones(len(X), bool), "the model on all rows")
        first = {fold: imputer for fold, imputer in imputers.items() if fold == 0}
        return model, self._wrapping(trial, self._caller(model, form), first)

    def _caller(self, model: Any, form: InputForm, rows: Array | None = None) -> Caller:
        examples = self.examples
        rows = self._imputer_rows(np.arange(len(examples)) if rows is None else rows)
        targets = examples.y[rows], examples.weight[rows], examples.classes
        return find_caller(model, form, examples.X[rows], *targets)

    def _imputer_rows(self, rows: Array) -> Array:
        return self.examples.spread(rows, max(_IMPUTER_ROWS, _IMPUTER_CELLS // self.schema.width))

    def _imputer_arrays(self, form: InputForm, rows: Array) -> dict[str, Array]:
        examples = self.examples
        rows = self._imputer_rows(rows)
        known = form.tamed(examples.X[rows]), examples.stratum[rows], examples.weight[rows]
        arrays = fit_imputer(*known, self.schema, self.erasures)
        if examples.classes is None:
            arrays["owner"][:] = 0
        return arrays

    def _imputers(self, form: InputForm) -> dict[int, Imputer]:
        """For each fold, an imputer that has not seen it. It would know its own rows too well."""
        fold = self.examples.fold
        found = {}
        for held in np.unique(fold[fold >= 0]).tolist():
            self.progress(None, f"the fills for part {held + 1} of {_FOLDS}")
            arrays = self._imputer_arrays(form, np.flatnonzero(fold != held))
            found[held] = Imputer(arrays, self.erasures, self.examples.outputs)
        return found

    def _augmented(self, form: InputForm, imputers: dict[int, Imputer]) -> tuple[Array, Array]:
        """Copies of the rows by weight, most with an erasure filled in, and their sources."""
        examples = self.examples
        rng = np.random.default_rng(self.seed)
        total = min(
            _COPIES * examples.size, max(_AUGMENTED_CELLS / self.schema.width, 2 * len(examples))
        )
        total = min(total, _COPIES * max(len(examples), _RECURRING_ROWS))
        counts = np.maximum(np.rint(total * examples.weight / examples.weight.sum()), 1)
        source = np.repeat(np.arange(len(examples)), counts.astype(np.intp))
        # The first copy of each row stays whole, and so does one in every few after it.
        is_erased = (np.arange(len(source)) - np.searchsorted(source, source)) % _COPIES > 0
        tamed = form.tamed(examples.X)
        X = tamed[source]
        for fold, imputer in imputers.items():
            rows = np.flatnonzero(examples.fold == fold)
            places = np.flatnonzero(is_erased & (examples.fold[source] == fold))
            sets = rng.integers(len(self.erasures.sets), size=len(places))
            within = np.searchsorted(rows, source[places])
            X[places], _ = imputer.filled(imputer.read(tamed[rows]), within, sets)
        return X, source

    def _wrapping(
        self, trial: Caller, final: Caller, imputers: dict[int, Imputer]
    ) -> dict[str, Array]:
        """The arrays around the final model, with the slack that the trial one needs."""
        examples = self.examples
        blend = 0.0 if examples.classes is None else _BLEND
        tuning = self._tuned(
            [
                Trial(WrappedModel(trial, imputer, blend), np.flatnonzero(examples.fold == fold))
                for fold, imputer in imputers.items()
            ],
            least=_LEAST_WRAPPED_SLACK if blend else 0.0,
        )
        imputer_arrays = self._imputer_arrays(final.form, np.arange(len(examples)))
        return (
            self._arrays(tuning, final.limits)
            | {"blend": np.array([blend])}
            | prefixed("model.", final.to_arrays())
            | prefixed("imputer.", imputer_arrays)
        )

    def _arrays(self, tuning: Tuning, limits: Sequence[float]) -> dict[str, Array]:
        if self.slack is None and tuning.hopeful < _HARDLY_ANY:
            warnings.warn(
                "Hardly any row can be certified without costing the model over a point of "
                "accuracy: its answers rest on single units. Trust those that cannot fail, or give "
                "a lower slack to accept a higher price.",
                stacklevel=2,
            )
        return {
            "blocks": self.erasures.of_unit,
            "slack": np.array([tuning.slack], np.float64),
            "limits": np.array(limits, np.float64),
            "price": np.array([tuning.own_loss, tuning.loss], np.float64),
        }

    def _searches(self, trials: Sequence[Trial]) -> Iterator[tuple[Array, ScoreBounds]]:
        """The bounds of as many of the trials' rows as the slack is set on."""
        wanted = int(np.clip(_ERASURES_FOR_SLACK // len(self.erasures.sets), *_ROWS_FOR_SLACK))
        for number, (answerer, rows) in enumerate(trials):
            self.progress(number / len(trials), "the slack")
            rows = self.examples.spread(rows, wanted // len(trials))
            at_once = rows_at_once(answerer, self.erasures)
            for start in range(0, len(rows), at_once):
                part = rows[start : start + at_once]
                yield part, ScoreBounds(answerer, self.erasures, self.examples.X[part])

    def _tuned(self, trials: Sequence[Trial], least: float = 0.0, bargains: bool = False) -> Tuning:
        """The least slack whose price is low enough on the trials' rows, or the stated one.

        A classifier's is `least` or more. With `bargains`, it takes a lower one that certifies far
        more.
        """
        bargains = bargains and self.slack is None
        examples = self.examples
        least = least if self.slack is None else self.slack
        found = []
        for rows, bounds in self._searches(trials):
            if examples.classes is None:
                bounds.settle_scores(least)
            elif bargains:
                bounds.ask()
            else:
                settle_labels(bounds, least)
            found.append((rows, bounds.own, *bounds.limits(), *bounds.extremes()))
        if not found:  # No row could be spared.
            return Tuning(least, np.nan, np.nan)
        rows, own, floor, ceiling, lowest, highest = map(np.concatenate, zip(*found, strict=True))
        y, weight = examples.y[rows], examples.weight[rows]
        if examples.classes is None:
            beyond = np.abs(clipped(own, floor, ceiling, 0.0) - own)
            slacks = [0.0, *np.quantile(beyond, np.linspace(0, 1, _VALUE_SLACKS + 1))]
            mean_losses = partial(_mean_error, y, weight)
            allowed = mean_losses(own) * (1 + MOST_ERROR_GAINED)
        else:
            slacks = [each for each in _SLACKS if each >= least]
            mean_losses = partial(_error_rates, y, weight)
            allowed = mean_losses(own) + MOST_ACCURACY_LOST * (1 + _TIE)
        for slack in slacks if self.slack is None else [self.slack]:
            losses = mean_losses(clipped(own, floor, ceiling, slack))
            if (losses <= allowed).all():
                break
        own_losses = mean_losses(own)
        if examples.classes is None:
            return Tuning(float(slack), own_losses[0], losses[0])

        lead = toward(y, lowest, highest, 0.0)[0]
        if bargains:
            offers = np.array(slacks[: slacks.index(slack) + 1])
            prices = np.array([mean_losses(clipped(own, floor, ceiling, each)) for each in offers])
            price = (prices - own_losses).max(axis=1)
            certified = np.average(lead > offers[:, None], axis=1, weights=weight)
            gains = certified - _CERTIFIED_A_POINT * np.maximum(price, MOST_ACCURACY_LOST)
            best = np.where(price <= _MOST_BARGAINED, gains, -np.inf).argmax()
            slack, losses = offers[best], prices[best]
        return Tuning(float(slack), own_losses[0], losses[0], (lead > slack).mean())


def _error_rates(y: Array, weight: Array, scores: Array) -> Array:
    """A classifier's, overall and balanced."""
    is_wrong = labels_of(scores) != y
    balanced = weight / np.bincount(y, weight)[y]
    return np.array([np.average(is_wrong, weights=each) for each in (weight, balanced)])


def _mean_error(y: Array, weight: Array, scores: Array) -> Array:
    return np.average(np.abs(scores - y[:, None]), axis=0, weights=weight)
