"""Certified accuracy as a scikit-learn scorer, and the ROC curve with its certified detections."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils.metadata_routing import MetadataRequest

from filtrun.arrays import Array
from filtrun.data.limits import whole_number
from filtrun.data.targets import checked_weights
from filtrun.models.estimators import CertifiedModel
from filtrun.models.label_predictor import ScorePredictor
from filtrun.models.pipelines import certify, steps_of
from filtrun.models.results import true_labels
from filtrun.models.rule import ScoreRule
from filtrun.threat.threat_model import Threat

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(unsafe_hash=True)
class CertifiedScorer:
    """What `certified_scorer` returns."""

    budget: int
    balanced: bool
    weight_request: bool | str | None = field(default=True, compare=False, repr=False)

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        model = steps_of(estimator)[-1]
        weight = checked_weights(1 if sample_weight is None else sample_weight, len(y))
        y, is_scored = _labelled_rows(model, y, len(weight))
        is_scored &= weight > 0
        if isinstance(model, CertifiedModel) and is_regressor(model):
            if self.balanced:
                raise ValueError("balanced is for classes, and a regressor has none. Leave it out.")
            band = certify(estimator, X, budget=self.budget)
            if hasattr(model, "windowing_"):  # The first rows of each run have no bounds.
                is_scored &= np.isfinite(band.high - band.low)
            errors = band.take(is_scored).worst_error(y[is_scored].tolist())
            return -float(np.average(errors, weights=weight[is_scored]))
        y, weight = np.array(y[is_scored].tolist()), weight[is_scored]
        certified = certify(estimator, X).take(is_scored).radius_if_right(y) >= self.budget
        if not self.balanced:
            return float(np.average(certified, weights=weight))
        _, classes = np.unique(y, return_inverse=True)
        return float(
            np.mean(np.bincount(classes, weight * certified) / np.bincount(classes, weight))
        )

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under metadata routing: whether to take the weights, or the name to take them by."""
        self.weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """What scikit-learn should route to this scorer."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self.weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """Without routing, a search with several scorers asks each one this."""
        return True


def certified_scorer(budget: int, balanced: bool = False) -> CertifiedScorer:
    """A scorer of certified accuracy, for `scoring=` in `GridSearchCV` and `cross_validate`.

    For a regressor it gives minus the mean worst-case error, since scikit-learn maximises scores.

    Parameters
    ----------
    budget : int
        A row counts if its label is right and its radius is at least this. A regressor's band is
        for this many changed units.
    balanced : bool
        Whether to take the mean over the classes, which a constant answer cannot win.

    Returns
    -------
    callable
        A function of an estimator, X, y and perhaps `sample_weight` that gives the score. The
        estimator is a filtrun classifier or regressor. It may be frozen, or be the best of a
        search, or end a pipeline whose steps keep each cell to itself. For any other, the function
        raises and says why. Under metadata routing it asks for the weights, unless its
        `set_score_request` says otherwise.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import GridSearchCV
    >>> from filtrun import FilTrunClassifier, certified_scorer
    >>> search = GridSearchCV(FilTrunClassifier(), {"budget": [0, 2]}, scoring=certified_scorer(1))
    >>> search.fit(*load_wine(return_X_y=True)).best_params_
    {'budget': 2}
    """
    return CertifiedScorer(whole_number(budget, "budget"), balanced)


@dataclass(frozen=True, eq=False, repr=False)
class Roc:
    """A detector's rates at each threshold, from the strictest threshold to the most lenient.

    Attributes
    ----------
    thresholds : ndarray
        Values for `with_threshold`.
    false_alarms : ndarray
        The share of the other class's rows that are given the class `protect`. It never falls.
    detected : ndarray
        The share of the rows of class `protect` that are given it.
    certified : ndarray
        The share of those rows that are given it under every change that `threat` allows.
    protect : label
        The class to detect.
    threat : Threat
        What the attacker may do.

    Examples
    --------
    >>> from filtrun import FilTrunClassifier, theory
    >>> model = FilTrunClassifier.from_mixture(theory.uniform(5), budget=1)
    >>> certified_roc(model, [[-1] * 5, [1] * 5], [-1, 1])
    Roc(3 thresholds, detecting 1, against 1 of 5 columns)
    """

    thresholds: Array
    false_alarms: Array
    detected: Array
    certified: Array
    protect: Any
    threat: Threat

    def index_at(self, false_alarms: float) -> int:
        """The place of the most lenient threshold that keeps to a rate of false alarms.

        Parameters
        ----------
        false_alarms : float
            A share from 0 to 1.

        Returns
        -------
        int
            An index into the four arrays.

        Examples
        --------
        >>> from filtrun import FilTrunClassifier, theory
        >>> model = FilTrunClassifier.from_mixture(theory.uniform(5), budget=1)
        >>> roc = certified_roc(model, [[-1] * 5, [1] * 5], [-1, 1])
        >>> float(roc.certified[roc.index_at(0.01)])
        1.0
        """
        if not 0 <= false_alarms <= 1:
            raise ValueError(
                f"false_alarms must be a share from 0 to 1, and is {false_alarms!r}. "
                "For 1%, give 0.01."
            )
        return int(np.searchsorted(self.false_alarms, false_alarms, side="right")) - 1

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the detected and certified shares against false alarms.

        False alarms have a logarithmic axis, since detectors run at low rates. It is linear from
        0 to the lowest rate that the rows can show.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> from filtrun import FilTrunClassifier, theory
        >>> model = FilTrunClassifier.from_mixture(theory.uniform(5), budget=1)
        >>> ax = certified_roc(model, [[-1] * 5, [1] * 5], [-1, 1]).plot(Figure().subplots())
        >>> [line.get_label() for line in ax.lines]
        ['Detected', 'Certified against 1 of 5 columns']
        """
        from matplotlib.ticker import PercentFormatter

        if ax is None:
            from matplotlib import pyplot

            _, ax = pyplot.subplots(layout="constrained")
        certified = f"Certified against {self.threat.describe()}"
        (line,) = ax.step(self.false_alarms, self.detected, "--", where="post", label="Detected")
        colour = line.get_color()
        ax.step(self.false_alarms, self.certified, where="post", color=colour, label=certified)
        lowest_rate = self.false_alarms[self.false_alarms > 0][0]
        decade = 10 ** np.floor(np.log10(lowest_rate))
        ax.set_xscale("symlog", linthresh=decade, linscale=0.5)
        ax.set(xlim=(0, 1), ylim=(0, 1.01), xlabel="False alarms")
        ax.set_ylabel(f"Rows of class {self.protect!r}", parse_math=False, usetex=False)
        ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.3)
        # Above the axes, it can hide no line.
        ax.legend(loc=(0, 1.03), frameon=False, borderpad=0)
        return ax

    def __repr__(self) -> str:
        return (
            f"Roc({len(self.thresholds)} thresholds, detecting {self.protect!r}, "
            f"against {self.threat.describe()})"
        )


def certified_roc(clf: Any, X: Any, y: Any, budget: int | None = None, runs: Any = None) -> Roc:
    """The ROC curve of a classifier of two classes, with the detections that no attack can undo.

    The class to detect is the model's `protect`, or −1 for an `AnomalyDetector`, or else
    `classes_[1]`. Only its rows are attacked: false alarms are counted on the others as they are.

    Parameters
    ----------
    clf : classifier
        A fitted one that has `margin_band`, which may be a detector or `Windowed`. Its own
        threshold has no effect.
    X : array, list of rows, sparse matrix or data frame, shape (rows, columns)
        Rows of both classes that the model was not fitted to.
    y : array-like, shape (rows,)
        Their true labels.
    budget : int, optional
        The number of units that may change. The default is `clf.budget_`.
    runs : array-like or str, optional
        For a `Windowed` model, each row's run.

    Returns
    -------
    Roc

    Examples
    --------
    >>> from filtrun import FilTrunClassifier, theory
    >>> model = FilTrunClassifier.from_mixture(theory.GaussianMixture([1] * 3), 1, keep="all")
    >>> roc = certified_roc(model, [[0, 1, 2], [0, 3, 4], [2, 3, 4]], [-1, 1, 1], budget=1)
    >>> roc.false_alarms.tolist(), roc.detected.tolist(), roc.certified.tolist()
    ([0.0, 0.0, 1.0], [0.0, 1.0, 1.0], [0.0, 0.5, 0.5])
    """
    has_scores = isinstance(getattr(clf, "rule_", None), ScoreRule)
    if not has_scores and not isinstance(clf, ScorePredictor):  # One that is not fitted says so.
        raise TypeError(
            f"certified_roc takes a filtrun classifier with scores, not a {type(clf).__name__}. "
            "Give it the classifier itself, and the rows as the classifier sees them."
        )
    band = clf.margin_band(X, budget, **({} if runs is None else {"runs": runs}))
    y, has_label = _labelled_rows(clf, y, len(band), runs)
    if not has_label.all():
        band, y = band.take(has_label), y[has_label].tolist()
    classes = clf.classes_.tolist()
    if len(classes) != 2:
        raise ValueError(
            f"An ROC curve needs two classes, and this model has {len(classes)}. "
            "Fit one class against the rest."
        )
    index = _class_indices(y, len(band), clf.classes_)
    protected = clf.rule_.alarm
    if clf.threat_.protect is not None:
        protected = classes.index(clf.threat_.protect)
    # With the signs turned for the first class, a high score always raises the alarm.
    score, worst = (band.value, band.low) if protected else (-band.value, -band.high)
    # An alarm is a score above a cut. Each cut is as low as its number of alarms allows.
    distinct = np.unique(score)[::-1]
    cuts = np.append(distinct, np.nextafter(distinct[-1], -np.inf))
    # The first class also wins a tie, and −value > cut is value ≤ the number just below −cut.
    thresholds = cuts if protected else np.nextafter(-cuts, -np.inf)
    return Roc(
        thresholds=thresholds,
        false_alarms=_share_above(score[index != protected], cuts),
        detected=_share_above(score[index == protected], cuts),
        certified=_share_above(worst[index == protected], cuts),
        protect=classes[protected],
        threat=clf.threat_ if budget is None else clf.threat_.with_budget(budget),
    )


def _labelled_rows(model: Any, y: Any, rows: int, runs: Any = None) -> tuple[Array, Array]:
    """y as an array, and the mask of the rows to measure: all, or a log's that have a label."""
    if hasattr(model, "windowing_"):
        return model._labelled(y, rows, runs)
    return np.asarray(y), np.ones(rows, bool)


def _class_indices(y: Any, rows: int, classes: Array) -> Array:
    """0 or 1 for each label, if y has both of the two classes and no other."""
    truth = true_labels(y, rows, like=classes)
    is_second = truth == classes[1]
    unknown = truth[~is_second & (truth != classes[0])]
    if len(unknown):
        raise ValueError(
            f"y has the label {unknown.tolist()[0]!r}, and the model's classes are "
            f"{classes.tolist()}. Leave out the rows with other labels."
        )
    if is_second.all() or not is_second.any():
        raise ValueError(
            f"y has only the class {truth.tolist()[0]!r}. An ROC curve needs rows of both classes."
        )
    return is_second.astype(np.intp)


def _share_above(values: Array, cuts: Array) -> Array:
    at_or_below = np.searchsorted(np.sort(values), cuts, side="right")
    return (len(values) - at_or_below) / len(values)
