"""A user's model as one that answers with units erased, and the checks that it can be trusted.

The proof takes a model's answer to a row to be the same in every batch, up to rounding.
`find_caller` tests that. Whatever else it does with a row, even raising, is one more answer.
"""

import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import plain_predict, scores_of
from filtrun.attacks.domain import passing_columns
from filtrun.erasure.imputation import Imputer, Known
from filtrun.erasure.input_form import InputForm
from filtrun.models.calibration import fit_temperature, probabilities
from filtrun.phrases import listed

# Two answers to one row may differ by these shares of the outputs' spread and of their size.
_ROUNDING_OF_SPREAD = 2e-5
_ROUNDING_OF_SIZE = 2e-6
# A score is the difference of two outputs, and certificates allow twice what the test does.
_ALLOWANCE = 4
# So many made-up rows are kept with their outputs, to know the model again.
_PROBES = 128
_SINGLE_ROWS = 4
_ROWS_BETWEEN = 1024
_SUM_TOLERANCE = 1e-3


class Method(IntEnum):
    """Where a model's outputs come from."""

    PREDICT_PROBA = 0
    DECISION_FUNCTION = 1
    PREDICT = 2  # or the model itself, if it is a function

    def of(self, model: Any) -> Callable[[Any], Any] | None:
        """The model's method, if it has this one."""
        if self is Method.PREDICT_PROBA:
            return getattr(model, "predict_proba", None)
        if self is Method.DECISION_FUNCTION:
            return scores_of(model)
        return plain_predict(getattr(model, "predict", model))


class Meaning(IntEnum):
    """What a model's outputs are."""

    PROBABILITIES = 0
    SCORES = 1
    LABELS = 2
    VALUES = 3


@dataclass(frozen=True, eq=False)
class Caller:
    """A user's model as a function from tamed rows to probabilities, or to values.

    Attributes
    ----------
    model : object
        The model.
    form : InputForm
        The rows that it takes.
    method, meaning
        Which of its outputs are read, and as what.
    temperature : float
        What scores are divided by, to give probabilities.
    classes : ndarray or None
        The labels, or None for a quantity.
    limits : (float, float)
        The range of the scores. A value is kept to it.
    probes : ndarray, optional
        Made-up rows that the model answers.
    """

    model: Any
    form: InputForm
    method: Method
    meaning: Meaning
    temperature: float
    classes: Array | None
    limits: tuple[float, float]
    probes: Array | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        # skops stores these two as plain numbers.
        vars(self).update(state, method=Method(state["method"]), meaning=Meaning(state["meaning"]))

    @property
    def count(self) -> int:
        """How many outputs a row has."""
        return 1 if self.classes is None else len(self.classes)

    @property
    def tolerance(self) -> float:
        """How far apart two outputs for one row may be."""
        low, high = self.limits
        return _ROUNDING_OF_SPREAD * (high - low) / 2 + _ROUNDING_OF_SIZE * max(-low, high)

    def outputs(self, X: Array) -> Array:
        """The outputs for some rows. They may be NaN, and the model may raise."""
        raw = _raw(self.method, self.model, self.form, X)
        if self.meaning is Meaning.LABELS:
            return (raw == self.classes).astype(np.float64)
        raw = raw.astype(np.float64, copy=False)
        if self.meaning is Meaning.VALUES:
            return raw.clip(*self.limits)
        if self.meaning is Meaning.SCORES:
            with np.errstate(invalid="ignore"):
                return probabilities(raw[:, 0] if raw.shape[1] == 1 else raw, self.temperature)
        return (np.hstack([1 - raw, raw]) if raw.shape[1] == 1 else raw).clip(0, 1)

    def takes(self, X: Array) -> bool:
        """Whether the model gives all of some rows an answer."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return bool(np.isfinite(self.outputs(X)).all())
        except Exception:  # The user's code may fail in any way.
            return False

    def answers(self, X: Array) -> Array:
        """Finite outputs. A row that the model fails on gets neutral ones, and spoils no other."""
        neutral = np.mean(self.limits) if self.classes is None else 1 / self.count
        try:
            outputs = self.outputs(X)
        except Exception:  # The user's code may fail in any way.
            if self.probes is None or not self.takes(self.probes):
                raise  # No row is to blame.
            if len(X) == 1:
                return np.full((1, self.count), neutral)
            return np.concatenate([self.answers(half) for half in np.array_split(X, 2)])
        if outputs.shape[1] != self.count:
            raise ValueError(f"The wrapped model gave {outputs.shape[1]} outputs for each row.")
        if not np.isfinite(outputs).all():
            outputs[~np.isfinite(outputs).all(axis=1)] = neutral
        return outputs

    def to_arrays(self) -> dict[str, Array]:
        """All that a file holds of the model: how to call it, and how to know it again."""
        assert self.probes is not None
        arrays = {
            "form": self.form.to_array(),
            "reading": np.array([self.method, self.meaning], np.int64),
            "temperature": np.array([self.temperature]),
            "probes": self.probes,
            "probe_outputs": self.answers(self.probes),
        }
        if self.classes is not None:
            arrays["classes"] = np.frombuffer(json.dumps(self.classes.tolist()).encode(), np.uint8)
        return arrays

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, Array], model: Any, limits: tuple[float, float]
    ) -> Self:
        """The caller that `to_arrays` describes. `require_same_model` checks the model."""
        method, meaning = arrays["reading"].tolist()
        classes = None
        if "classes" in arrays:
            classes = np.array(json.loads(arrays["classes"].tobytes()))
        return cls(
            model=model,
            form=InputForm.from_array(arrays["form"]),
            method=Method(method),
            meaning=Meaning(meaning),
            temperature=float(arrays["temperature"].item()),
            classes=classes,
            limits=limits,
            probes=arrays["probes"],
        )

    def require_same_model(self, arrays: Mapping[str, Array]) -> None:
        """Refuse a model that does not answer the probes as the one in the arrays did."""
        assert self.probes is not None
        expected = arrays["probe_outputs"]
        outputs = self.outputs(self.probes) if self.takes(self.probes) else np.empty(0)
        if outputs.shape != expected.shape or np.abs(outputs - expected).max() > self.tolerance:
            raise ValueError(
                "This is not the model that the file was fitted around: it gives other answers. "
                "Give that model, or fit again around this one."
            )
        _require_repeatable(self, self.probes)


class WrappedModel:
    """A user's model that answers with its erased cells filled in.

    Parameters
    ----------
    caller : Caller
        The model.
    imputer : Imputer
        What fills the cells.
    blend : float
        The share of an erased answer that is the imputer's own view of the class. A model is as
        sure of a filled row as of a real one, and the imputer knows what it had to guess.
    """

    # A call to a user's model has a cost of its own, so there should be few.
    erasures_at_once = 2**21

    def __init__(self, caller: Caller, imputer: Imputer, blend: float = 0.0) -> None:
        self.outputs = caller.count
        self.rounding = _ALLOWANCE * caller.tolerance
        self.caller = caller
        self._imputer = imputer
        self._blend = blend

    def read(self, X: Array) -> Known:
        """Do the work that all answers for these encoded rows share."""
        return self._imputer.read(self.caller.form.tamed(X))

    def whole(self, state: Known) -> Array:
        """The outputs for each whole row."""
        return self.caller.answers(state.cells)

    def erased(self, state: Known, rows: Array, sets: Array) -> Array:
        """The outputs for pairs of a row and an erasure."""
        cells, chances = self._imputer.filled(state, rows, sets)
        outputs = self.caller.answers(cells)
        return outputs + self._blend * (chances - outputs) if self._blend else outputs


def _raw(method: Method, model: Any, form: InputForm, X: Array) -> Array:
    function = method.of(model)
    if not callable(function):
        raise TypeError(f"A {type(model).__name__} has no {method.name.lower()} method.")
    answers = function(form.written(X.copy()))  # A model may write to its input.
    if hasattr(answers, "detach"):  # A PyTorch tensor may be part of a graph.
        answers = answers.detach().cpu()
    return np.asarray(answers).reshape(len(X), -1)


def find_caller(
    model: Any, form: InputForm, X: Array, y: Array, weight: Array, classes: Array | None
) -> Caller:
    """Learn how to read a model's outputs, and which cells it takes.

    Parameters
    ----------
    model : object
        A fitted model, or a function of rows.
    form : InputForm
        The form of the training rows.
    X : ndarray
        Those rows, encoded.
    y, weight : ndarray
        Their class indices or targets, and how much each counts.
    classes : ndarray or None
        The labels, or None for a quantity.

    Returns
    -------
    Caller

    Raises
    ------
    ValueError
        If the outputs are not one answer for each row, or are not repeatable.
    """
    has_gaps = np.any(np.isnan(X), axis=0)
    everywhere = np.ones(X.shape[1], bool)
    plain = form.strict(X, everywhere, ~has_gaps)
    try:
        caller = _reading(model, plain, plain.tamed(X), y, weight, classes)
    except Exception:  # A model that takes no gaps may still be given rows that have some.
        if not has_gaps.any():
            raise
        plain = form.strict(X, everywhere, everywhere)
        caller = _reading(model, plain, plain.tamed(X), y, weight, classes)

    # A column of integers may hold a fraction tomorrow, and a model may take that as it is.
    floats = replace(caller, form=plain.with_floats())
    tamed = plain.tamed(X[:_PROBES])
    if floats.takes(tamed) and np.allclose(
        floats.outputs(tamed), caller.outputs(tamed), 0, caller.tolerance
    ):
        form = form.with_floats()

    rows = plain.tamed(X[:_SINGLE_ROWS])
    lenient = replace(caller, form=form)

    def takes(*values: Array) -> Array:
        """The mask of the columns in which the model takes each of these values."""
        tamed = form.tamed(np.array(values))

        def takes_in(columns: Array) -> bool:
            trials = np.tile(rows, (len(values), 1, 1))
            trials[:, :, columns] = tamed[:, None, columns]
            return lenient.takes(trials.reshape(-1, X.shape[1]))

        return passing_columns(takes_in, everywhere)

    far = np.full(X.shape[1], np.inf)
    fraction = np.nan_to_num(rows[0]) + 0.5
    caller = replace(caller, form=form.strict(X, ~takes(far, -far, fraction), ~takes(far * np.nan)))
    caller = replace(caller, probes=_probes(caller, X))
    _require_repeatable(caller, caller.form.tamed(X[:_PROBES]))
    return caller


def _reading(
    model: Any, form: InputForm, X: Array, y: Array, weight: Array, classes: Array | None
) -> Caller:
    """The first of a model's outputs that agrees with its own `predict`."""
    said = _raw(Method.PREDICT, model, form, X)
    if classes is None:
        if said.shape[1] != 1 or said.dtype.kind not in "biuf":
            raise ValueError("A wrapped regressor must give one number for each row.")
        seen = np.append(y, said[np.isfinite(said)])
        low, high = float(seen.min()), float(seen.max())
        limits = 2 * low - high, 2 * high - low
        return Caller(model, form, Method.PREDICT, Meaning.VALUES, 1.0, None, limits)

    def caller_of(method: Method, raw: Array) -> Caller:
        meaning = _meaning(raw, classes, may_be_labels=method is Method.PREDICT)
        temperature = 1.0
        if meaning is Meaning.SCORES:
            finite = np.isfinite(raw).all(axis=1)
            scores = raw[finite, 0] if raw.shape[1] == 1 else raw[finite]
            temperature = fit_temperature(scores.astype(np.float64), y[finite], weight[finite])
        return Caller(model, form, method, meaning, temperature, classes, (-1.0, 1.0))

    own = caller_of(Method.PREDICT, said)
    # A threshold of the model's own shows only near a border, which rows between two may cross.
    rng = np.random.default_rng(0)
    ends = X[rng.integers(len(X), size=(2, _ROWS_BETWEEN))]
    between = form.tamed(ends[0] + rng.random((_ROWS_BETWEEN, 1)) * (ends[1] - ends[0]))
    rows = np.vstack([X, between]) if own.takes(between) else X
    label = own.outputs(rows).argmax(axis=1)
    for method in (Method.PREDICT_PROBA, Method.DECISION_FUNCTION):
        if method.of(model) is not None:
            raw = _raw(method, model, form, X)
            if raw.shape[1] == len(classes) or (raw.shape[1], len(classes)) == (1, 2):
                caller = caller_of(method, raw)
                outputs = caller.outputs(rows)
                shortfall = outputs.max(axis=1) - outputs[np.arange(len(rows)), label]
                if not (shortfall > caller.tolerance).any():
                    return caller
    return own


def _meaning(raw: Array, classes: Array, may_be_labels: bool) -> Meaning:
    width = raw.shape[1]
    may_be_share = raw.dtype.kind == "f" and classes.tolist() == [0, 1]
    is_label = width == 1 and set(raw.ravel().tolist()) <= set(classes.tolist())
    if may_be_labels and is_label and not may_be_share:
        return Meaning.LABELS
    has_a_column_each = width == len(classes) or (width, len(classes)) == (1, 2)
    is_whole = raw.dtype.kind != "f" and width == 1
    if raw.dtype.kind not in "biuf" or not has_a_column_each or (may_be_labels and is_whole):
        raise ValueError(
            f"The wrapped model gives {listed(raw[0].tolist())} for a row, and the classes of y "
            f"are {listed(classes.tolist())}. It must give one of those labels, or a probability "
            "or score for each of them."
        )
    is_share = (raw >= 0).all() and (raw <= 1).all()
    sums_to_one = width == 1 or np.allclose(raw.sum(axis=1), 1, atol=_SUM_TOLERANCE)
    return Meaning.PROBABILITIES if is_share and sums_to_one else Meaning.SCORES


def _probes(caller: Caller, X: Array) -> Array:
    """Made-up rows, in which each column is drawn on its own: a file must hold no real row."""
    draws = np.random.default_rng(0).integers(len(X), size=(_PROBES, X.shape[1]))
    probes = caller.form.tamed(np.take_along_axis(X, draws, axis=0))
    if not caller.takes(probes):
        probes = probes[[caller.takes(probe[None]) for probe in probes]]
    if not len(probes):
        raise ValueError(
            "The wrapped model fails on rows that mix the cells of real ones, or on one row alone, "
            "so it cannot answer with units erased. Have it take any mix of such cells."
        )
    return probes


def _require_repeatable(caller: Caller, rows: Array) -> None:
    """Refuse a model that is random, or whose answer to a row depends on the other rows."""
    wild = caller.form.tamed(np.full((2, rows.shape[1]), [[np.inf], [-np.inf]]))
    with warnings.catch_warnings(action="ignore"):
        first = caller.answers(rows)

        def differs(places: Any, others: Array = wild[:0]) -> bool:
            again = caller.answers(np.vstack([others, rows[places]]))[len(others) :]
            return bool(np.abs(again - first[places]).max() > caller.tolerance)

        singles = np.linspace(0, len(rows) - 1, _SINGLE_ROWS).astype(int)[:, None]
        alike = np.argsort(first[:, -1], kind="stable")[: 1 + len(rows) // 4]
        if differs(slice(None)):
            fault = "is random"
        elif differs(slice(None), wild) or any(
            map(differs, [alike, slice(None, None, -1), *singles])
        ):
            fault = "gives a row another answer in another batch"
        else:
            return
    raise ValueError(
        f"The wrapped model {fault}, so nothing can be proved of it. Turn off dropout, sampling "
        "and batch statistics, as with PyTorch's model.eval()."
    )
