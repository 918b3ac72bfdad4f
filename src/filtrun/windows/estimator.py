"""`Windowed`: any filtrun model, on a raw log."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from filtrun.data.targets import checked_weights
from filtrun.models.estimators import CertifiedModel
from filtrun.threat.enforcement import Attack
from filtrun.windows.features import Windows, checked_length, labelled, training_windows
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
        if not is_used.any():
            raise ValueError("No row with a label has a full window behind it. Use a shorter one.")

        # In time order within each run, so that the model can hold out stretches of its own.
        rows = np.flatnonzero(is_used)
        rows = rows[np.argsort(windows.data[rows, 0])]
        weights = {}
        if sample_weight is not None:
            weights["sample_weight"] = checked_weights(sample_weight, len(windows))[rows]
        model = clone(self.estimator).set_params(**windows.windowing.unit_settings)
        model._overlap = windows.windowing.length - windows.stride
        model._learns_suspects = self._learns_suspects
        model.fit(windows.take(rows).to_learn_from(), None if y is None else y[rows], **weights)

        run_column = runs if isinstance(runs, str) else None
        self._assemble(model, windows.windowing, self.smooth, run_column)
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
        """The accuracy of `predict`, or a regressor's R².

        Parameters
        ----------
        X, y, runs, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        metric = r2_score if is_regressor(self.estimator) else accuracy_score
        return float(metric(y, self.predict(X, runs), sample_weight=sample_weight))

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
        return training_windows(X, runs, self.length, inner.groups, inner.trusted)

    def __sklearn_is_fitted__(self) -> bool:
        return "estimator_" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = get_tags(self.estimator)
        tags.input_tags.three_d_array = True
        return tags
