"""A *voter*: a copy of the user's estimator, fitted to one block of columns.

All that a voter is comes from the settings, the targets and the cells of its own columns. That
includes how its cells are written, which of its outputs is read, and whether it could be fitted.
"""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import clone, config_context
from sklearn.pipeline import Pipeline
from sklearn.svm import SVR, NuSVR
from sklearn.utils import check_random_state, get_tags
from threadpoolctl import ThreadpoolController

from filtrun.arrays import Array
from filtrun.attacks.domain import DEFAULT_REACH, LARGEST_FLOAT32
from filtrun.data.batching import in_threads, thread_count
from filtrun.data.schema import Schema
from filtrun.data.tables import SparseTable, Table, is_frame
from filtrun.data.targets import quantiles
from filtrun.erasure.input_form import Column, InputForm
from filtrun.erasure.wrapping import Caller, Meaning, Method
from filtrun.threat.threat_model import reachable

# In another batch, a probability may differ by this share of itself.
ROUNDING = 1e-5
_SEED = 0
_PROBES = 64
# A column gets indicators for this many categories, so that a poisoned one cannot fill the memory.
_MOST_INDICATORS = 64
# Each model of these libraries has its own random generator, unless it calls libsvm or liblinear.
_THREAD_SAFE = ("sklearn.", "lightgbm.", "xgboost.", "numpy")
_MAY_CALL_LIBSVM = ("sklearn.svm", "sklearn.calibration", "sklearn.model_selection._search")
_READINGS = {Method.PREDICT_PROBA: Meaning.PROBABILITIES, Method.DECISION_FUNCTION: Meaning.SCORES}


@dataclass(frozen=True, eq=False)
class Voter:
    """One block's vote.

    Attributes
    ----------
    columns : ndarray of int
        The columns that it reads, with the trusted ones.
    caller : Caller or None
        The fitted copy, or None if the block could not be fitted.
    prior : ndarray
        Its answer to every row in that case: the classes' shares, or the median target.
    """

    columns: Array
    caller: Caller | None
    prior: Array

    def answers(self, X: Array) -> Array:
        """Each encoded row's probabilities or its value, which are finite."""
        if self.caller is None:
            return np.tile(self.prior, (len(X), 1))
        return self.caller.answers(self.caller.form.tamed(_as_floats(X.take(self.columns, 1))))


def _as_floats(cells: Array) -> Array:
    # Some containers read −0 as 0, and another column can change the container's type.
    return np.add(cells, 0.0, dtype=np.float64, order="C")


class _IndicatorForm(InputForm):
    """An array in which each categorical column gives way to indicators, at the end."""

    def __init__(self, columns: Sequence[Column], indicated: dict[int, Array]) -> None:
        super().__init__("array", columns)
        self.indicated = indicated

    def written(self, X: Array) -> Array:
        if not self.indicated:
            return X
        indicators = [X[:, [j]] == codes for j, codes in self.indicated.items()]
        return np.hstack([np.delete(X, list(self.indicated), axis=1), *indicators])


def seeded_copy(estimator: Any, classes: Array | None) -> Any:
    """The unfitted copy that every block starts from, which takes class indices for labels."""
    copy = clone(estimator)
    settings = copy.get_params()
    for key, value in settings.items():
        path, _, name = key.rpartition("__")
        owner = settings.get(path, copy)
        if name == "random_state" and value is None:
            copy.set_params(**{key: _SEED})
        elif name == "n_jobs" and value is None and not _module(owner).startswith("sklearn."):
            copy.set_params(**{key: 1})  # The blocks fill the cores already.
        elif name == "class_weight" and isinstance(value, Mapping) and classes is not None:
            index = {label: place for place, label in enumerate(classes.tolist())}
            by_index = {index[label]: weight for label, weight in value.items() if label in index}
            copy.set_params(**{key: by_index})
        elif name == "cv" and getattr(value, "random_state", _SEED) is None:
            value.random_state = _SEED
    return copy


def is_thread_safe(estimator: Any) -> bool:
    """Whether copies are known to share no random generator.

    If two drew from one at once, each one's draws would depend on how long the other's cells took.
    """
    settings = estimator.get_params().values()
    return not any(isinstance(each, str) and each == "liblinear" for each in settings) and all(
        module.startswith(_THREAD_SAFE) and not module.startswith(_MAY_CALL_LIBSVM)
        for module in map(_module, _parts(estimator))
    )


def _parts(estimator: Any) -> list[Any]:
    """An estimator, and the estimators and functions inside it."""
    settings = estimator.get_params().values()
    return [estimator, *(each for each in settings if hasattr(each, "fit") or callable(each))]


def _module(part: Any) -> str:
    return str(getattr(part, "__module__", ""))


@dataclass(frozen=True, eq=False)
class VoterTrainer:
    """What the blocks' fits share. Only the table and the schema depend on a cell.

    Attributes
    ----------
    estimator : object
        What `seeded_copy` gave.
    table, schema
        The training rows, and a schema in which each column is described on its own.
    y : ndarray
        The class indices or the targets.
    weight : ndarray or None
        How much each row counts.
    classes : int
        How many classes there are, or 0 for a quantity.
    """

    estimator: Any
    table: Table
    schema: Schema
    y: Array
    weight: Array | None
    classes: int

    @property
    def limits(self) -> tuple[float, float]:
        """The range of a vote: that of the targets, and as much again on each side."""
        low, high = float(self.y.min()), float(self.y.max())
        return (0.0, 1.0) if self.classes else (2 * low - high, 2 * high - low)

    def fit(
        self, blocks: Sequence[Array], n_jobs: int | None
    ) -> tuple[list[Voter], dict[int, Exception]]:
        """A voter for each block of columns, and the errors of those that could not be fitted."""
        encoded = None if isinstance(self.table, SparseTable) else self.schema.encode(self.table)
        prior = self._prior()
        errors: dict[int, Exception] = {}
        pools = ThreadpoolController()
        inner = 1 if thread_count(n_jobs) > 1 and len(blocks) > 1 else None

        def voter(block: int) -> Voter:
            columns = blocks[block]
            read = self.table.numbers(columns) if encoded is None else encoded[:, columns]
            cells = _as_floats(read)
            for form in self._forms(columns, cells):
                try:
                    with pools.limit(limits=inner, user_api="openmp"):  # It is set for each thread.
                        return Voter(columns, self._caller(form, form.tamed(cells)), prior)
                except MemoryError:  # That depends on the other blocks too.
                    raise
                except Exception as error:  # The user's code may fail in any way.
                    failure = error
            errors[block] = failure
            return Voter(columns, None, prior)

        before = _global_draws()
        # Threads that each set warning filters for a while can leave one behind.
        with warnings.catch_warnings(), pools.limit(limits=inner, user_api="blas"):
            voters = in_threads(voter, range(len(blocks)), n_jobs)
        # These two draw a seed that they never use.
        draws_idly = any(isinstance(part, SVR | NuSVR) for part in _parts(self.estimator))
        if _global_draws() != before and not draws_idly:
            warnings.warn(
                "The estimator used NumPy's global random generator. Unless it seeds that in each "
                "fit, the radii do not cover the training rows. Give all its parts a random_state.",
                stacklevel=2,
            )
        return voters, dict(sorted(errors.items()))

    def _prior(self) -> Array:
        if not self.classes:
            return quantiles(self.y, [0.5], self.weight)
        totals = np.bincount(self.y, self.weight)
        return totals / totals.sum()

    def _forms(self, columns: Array, cells: Array) -> Iterator[InputForm]:
        """The ways to write a block's cells, of which the first that can be fitted is kept."""
        schema = self.schema
        takes_gaps = _takes_gaps(self.estimator)
        far_low, far_high = (
            bound[columns].clip(-LARGEST_FLOAT32, LARGEST_FLOAT32)
            for bound in reachable(schema, DEFAULT_REACH)
        )
        in_frame, in_array, indicated = [], [], {}
        for place, j in enumerate(columns.tolist()):
            column = Column(schema.labels[j], "float64")
            if j in schema.categories:
                commonest = self._commonest_first(cells[:, place])
                indicated[place] = np.sort(commonest[:_MOST_INDICATORS])
                gap = math.nan if takes_gaps else float(commonest[0])
                in_frame.append(_categorical(column, len(schema.categories[j]), gap))
            else:
                gap = math.nan if takes_gaps else self._filling(cells[:, place])
                column = replace(column, low=far_low[place], high=far_high[place], gap=gap)
                in_frame.append(column)
            in_array.append(column)
        if is_frame(self.table.data, "pandas"):
            yield InputForm("pandas", in_frame)
        yield _IndicatorForm(in_array, indicated)

    def _commonest_first(self, codes: Array) -> Array:
        filled = ~np.isnan(codes)
        weight = None if self.weight is None else self.weight[filled]
        return np.argsort(-np.bincount(codes[filled].astype(np.intp), weight, 1), kind="stable")

    def _filling(self, cells: Array) -> float:
        """What stands for a gap: the median, unless the gap is all that a column has to tell."""
        finite = np.isfinite(cells)
        if not finite.any():
            return 0.0
        values = cells[finite]
        if values.min() == values.max() and not finite.all():
            return float(values[0] == 0)
        return float(quantiles(values, 0.5, None if self.weight is None else self.weight[finite]))

    def _caller(self, form: InputForm, cells: Array) -> Caller:
        """Fit a copy to tamed cells, and find which of its outputs to read."""
        # Each column is drawn on its own, so that a pickle holds no real row.
        draws = np.random.default_rng(_SEED).integers(len(cells), size=(_PROBES, cells.shape[1]))
        probes = np.take_along_axis(cells, draws, axis=0)
        model = clone(self.estimator)
        weights = {} if self.weight is None else {_weight_name(model): self.weight.copy()}
        with config_context(enable_metadata_routing=False):
            model.fit(form.written(cells), self.y.copy(), **weights)  # It may write to them.

        classes = np.arange(self.classes) if self.classes else None
        meaning = Meaning.LABELS if self.classes else Meaning.VALUES
        caller = Caller(model, form, Method.PREDICT, meaning, 1.0, classes, self.limits, probes)
        outputs = caller.outputs(probes)
        if self.classes:
            caller, outputs = _with_scores(caller, probes, outputs)
        _require_repeatable(caller, probes, outputs)
        return caller


def _categorical(column: Column, count: int, gap: float) -> Column:
    # They are words, so that a model of numbers refuses them, and gets indicators instead.
    names = [f"c{code}" for code in range(count)]
    levels = list(map(float, range(count)))
    return replace(
        column, dtype="category", categories=names, gap=gap, levels=levels, cells=[*names, None]
    )


def _takes_gaps(estimator: Any) -> bool:
    try:
        return bool(get_tags(estimator).input_tags.allow_nan)
    except AttributeError:  # A model that does not inherit from scikit-learn's has no tags.
        return False


def _weight_name(model: Any) -> str:
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return f"{name}__{_weight_name(last)}"
    return "sample_weight"


def _global_draws() -> tuple[bytes, int]:
    """The state of NumPy's global generator."""
    _, key, position, *_ = check_random_state(None).get_state()
    return key.tobytes(), position


def _with_scores(caller: Caller, probes: Array, labels: Array) -> tuple[Caller, Array]:
    """The caller that reads scores, and its outputs, if they agree with the one-hot labels."""
    if not labels.any(axis=1).all():
        raise ValueError("The fitted copy does not predict classes. Give a classifier.")
    for method, meaning in _READINGS.items():
        if hasattr(caller.model, method.name.lower()):
            scored = replace(caller, method=method, meaning=meaning)
            outputs = scored.outputs(probes)
            if outputs.shape == labels.shape:
                shortfall = outputs.max(axis=1) - (outputs * labels).sum(axis=1)
                if not (shortfall > ROUNDING).any():
                    return scored, outputs
    return caller, labels


def _require_repeatable(caller: Caller, probes: Array, outputs: Array) -> None:
    """Refuse a copy that has no answers, or gives others in a batch of rows that are alike."""
    if outputs.shape[1] != caller.count or not np.isfinite(outputs).all():
        raise ValueError("The fitted copy does not give one finite answer for each row.")
    alike = np.argsort(outputs[:, -1], kind="stable")[: _PROBES // 4]
    allowed = (0, caller.tolerance) if caller.classes is None else (ROUNDING, np.finfo(float).tiny)
    if not np.allclose(caller.outputs(probes[alike]), outputs[alike], *allowed):
        raise ValueError(
            "The fitted copy is random, or gives a row another answer in another batch, so nothing "
            "can be proved of it. Turn off dropout, sampling and batch statistics."
        )
