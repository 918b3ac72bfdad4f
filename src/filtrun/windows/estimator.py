"""`Windowed`: any filtrun model, on a raw log."""

import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from filtrun.arrays import Array
from filtrun.data.targets import checked_weights
from filtrun.models.estimators import CertifiedModel
from filtrun.threat.enforcement import Attack
from filtrun.votes.estimators import stated_blocks
from filtrun.windows.features import (
    Windowing,
    Windows,
    checked_length,
    labelled,
    require_settled,
    training_windows,
)
from filtrun.windows.predictor import WindowedPredictor, without_runs
from filtrun.windows.spans import attack_spans


def _if_wrapped_has(method: str) -> Any:
    """A method of `WindowedPredictor`, which exists only if the wrapped model has it."""
    return available_if(lambda self: hasattr(self.estimator, method))(
        getattr(WindowedPredictor, method)
    )


class Windowed(WindowedPredictor, CertifiedModel):
    """A model that reads the last `length` rows of a log, with radii that count sensors.

    It takes eleven statistics of each column, or *channel*, within each window, and gives them to
    `estimator` as one group. So a radius holds whatever that many sensors read, at any time.

    Parameters
    ----------
    estimator : a filtrun classifier, regressor or anomaly detector
        It is copied. Its `groups` and `trusted` name channels. It cannot have `directions`.
    length : int, optional
        The rows of a window, up to 10,000. For recordings the default is their length.
    smooth : int, default 1
        Each label is the commonest of its run's last so many, and each value their median.

    Attributes
    ----------
    estimator_ : object
        The fitted copy. Its fitted attributes, such as `classes_`, can be read from this model too.
    units_ : Units
        The sensors.
    run_column_ : str or None
        The column that had the runs in training. It is looked for in every X.

    Examples
    --------
    >>> import numpy as np
    >>> from filtrun import EvidenceClassifier
    >>> y = np.repeat(["calm", "shaking"], 300)
    >>> log = np.random.default_rng(0).normal(size=(600, 7)) * np.where(y == "calm", 1, 5)[:, None]
    >>> model = Windowed(EvidenceClassifier(budget=1), length=10).fit(log, y, runs=y)
    >>> log[:, 3] = 0
    >>> model.certify(log, runs=y).label[[100, 400]].tolist()
    ['calm', 'shaking']
    """

    _learns_suspects = True  # A trial that is only measured has no use for them.
    _had_runs = False  # whether `fit` got runs that no later X can have in a column

    def __init__(self, estimator: Any, length: int | None = None, smooth: int = 1) -> None:
        self.estimator = estimator
        self.length = length
        self.smooth = smooth

    @property
    def groups(self) -> Any:
        """The groups of channels, as `estimator` has them."""
        return self.estimator.groups

    @property
    def trusted(self) -> Any:
        """The trusted channels, as `estimator` has them."""
        return self.estimator.trusted

    decision_function = _if_wrapped_has("decision_function")
    predict_proba = _if_wrapped_has("predict_proba")
    margin_band = _if_wrapped_has("margin_band")
    with_threshold = _if_wrapped_has("with_threshold")
    suspects = _if_wrapped_has("suspects")
    overrulings = _if_wrapped_has("overrulings")

    def fit(self, X: Any, y: Any = None, runs: Any = None, sample_weight: Any = None) -> Self:
        """Learn from each full window, and the label of its last row.

        Parameters
        ----------
        X : data frame, array or list of rows, or an array of rows × channels × time
            A log, in time order within each run, or recordings of one length.
        y : array-like, shape (rows,)
            Each row's label or target. A row without one still lends its readings to the rows
            after it. A detector needs none.
        runs : array-like or str, optional
            Each row's machine or recording, or the name of X's column that has it. No window
            crosses from one run to another. Runs may be interleaved.
        sample_weight : array-like, shape (rows,), optional
            How much each row's window counts.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If no run is as long as a window.
        """
        self.__dict__.pop("estimator_", None)
        windows = self._training_windows(X, runs)
        is_used = windows.is_full
        if y is not None:
            y, has_label = labelled(y, len(windows))
            is_used &= has_label
        require_settled(is_used, windows, 1, "row with a label")
        if not isinstance(X, Windows):  # Those may be a sample of a longer log.
            require_settled(windows.settled(self.smooth), windows, self.smooth)

        # In time order within each run, so that the model can hold out stretches of its own.
        rows = np.flatnonzero(is_used)
        rows = rows[np.argsort(windows.data[rows, 0])]
        weights = {}
        if sample_weight is not None:
            weights["sample_weight"] = checked_weights(sample_weight, len(windows))[rows]
        model = clone(self.estimator).set_params(**self._settings(windows.windowing))
        model._overlap = windows.windowing.length - windows.stride
        model._learns_suspects = self._learns_suspects
        model.fit(windows.take(rows).to_learn_from(), None if y is None else y[rows], **weights)

        run_column = runs if isinstance(runs, str) else None
        self._assemble(model, windows.windowing, self.smooth, run_column)
        self._had_runs = runs is not None and run_column is None
        self.file_form_ = None
        self.provenance_ = model.provenance_
        self.format_version_ = None
        return self

    def attack(self, X: Any, budget: int | None = None, runs: Any = None) -> Attack:
        """Try to move each row's answer, by rewriting the readings of `budget` sensors behind it.

        Each row is attacked on its own, in a copy of the readings that its answer rests on. A row
        with too few behind it is left as it is.

        Parameters
        ----------
        X, runs
            As for `predict`.
        budget : int, optional
            The number of sensors that may change. The default is `budget_`.

        Returns
        -------
        Attack
            `X` and `changed` are rows × channels × time, and each row of `X` is a short log.
        """
        return attack_spans(self, self._windows(X, runs), self._budget_or_own(budget))

    def score(self, X: Any, y: Any, runs: Any = None, sample_weight: Any = None) -> float:
        """The accuracy of `predict`, or a regressor's R², on the rows that have a label.

        Parameters
        ----------
        X, y, runs, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        metric = r2_score if is_regressor(self.estimator) else accuracy_score
        answers = self.predict(X, runs)
        y, rows = self._labelled(y, len(answers), runs)
        weight = None if sample_weight is None else checked_weights(sample_weight, len(y))[rows]
        return float(metric(y[rows].tolist(), answers[rows].tolist(), sample_weight=weight))

    @available_if(lambda self: hasattr(self.estimator, "score_samples"))
    def score_samples(self, X: Any, runs: Any = None) -> Array:
        """A detector's `decision_function` plus its `offset_`. The lower, the more abnormal.

        Parameters
        ----------
        X, runs
            As for `predict`.

        Returns
        -------
        ndarray, shape (rows,)
        """
        return self.decision_function(X, runs) + self.offset_

    @available_if(lambda self: hasattr(self.estimator, "fit_predict"))
    def fit_predict(self, X: Any, y: Any = None, runs: Any = None) -> Array:
        """Fit a detector, and label the same rows.

        Parameters
        ----------
        X, y, runs
            As for `fit`.

        Returns
        -------
        ndarray, shape (rows,)
        """
        return self.fit(X, y, runs).predict(X, runs)

    def _labelled(self, y: Any, rows: int, runs: Any = None) -> tuple[Array, Array]:
        if self._had_runs and runs is None:
            warnings.warn(
                "This model was fitted with runs, and is scored as if all rows were of one. For a "
                "search, put the runs in a column of X, and give fit that column's name.",
                stacklevel=3,
            )
        return labelled(y, rows)

    def _training_windows(self, X: Any, runs: Any) -> Windows:
        """Check the settings, and cut a training log. X may be cut already."""
        inner = self.estimator
        if not isinstance(inner, CertifiedModel) or isinstance(inner, Windowed):
            raise TypeError(
                f"Windowed takes a filtrun model, and this is a {type(inner).__name__}. For a "
                "model of yours, give ErasureClassifier(model) or VoteClassifier(model)."
            )
        if getattr(inner, "directions", None):
            raise ValueError(
                "A windowed model cannot have directions: raising a reading can lower a "
                "statistic of its window. Leave them out."
            )
        checked_length(self.smooth, "smooth")
        if isinstance(X, Windows):
            return X
        X, runs = without_runs(X, runs)
        return training_windows(
            X, runs, self.length, inner.groups, inner.trusted, inner._training_schema
        )

    def _settings(self, windowing: Windowing) -> dict[str, Any]:
        """Those of the wrapped model's settings that name channels, for the features instead."""
        settings = windowing.unit_settings
        blocks = getattr(self.estimator, "blocks", None)
        if isinstance(blocks, Iterable) and not isinstance(blocks, str):
            of_unit = stated_blocks(blocks, windowing.units, windowing.schema)
            of_channel = np.append(of_unit, -1)[windowing.units.slots]
            settings["blocks"] = np.tile(of_channel, len(windowing.statistics)).tolist()
        return settings

    def __sklearn_is_fitted__(self) -> bool:
        return "estimator_" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = get_tags(self.estimator)
        tags.input_tags.three_d_array = True
        return tags
