"""What `certify`, `margin_band` and `explain` return."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from filtrun.arrays import Array
from filtrun.data.limits import whole_number
from filtrun.data.targets import checked_targets
from filtrun.phrases import amount, counted, is_negligible, printable, signed
from filtrun.threat.threat_model import Threat

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# The radius of a row with the wrong label, which is below that of any right one.
_WRONG = -1
# So many bars fit on a screen, with names that can be read.
_MOST_BARS = 12

NAME_LENGTH = 24
# Blue and orange, in Matplotlib's own style, stay apart for colour-blind readers.
_POSITIVE = "C0"
_NEGATIVE = "C1"
_GREY = "0.6"
_CAPPED = "///"
_BAR_WIDTH = 0.7
# The share of the axis that is left at each end for the bars' figures.
_ROOM_FOR_FIGURES = 0.18
# A legend with more characters than this gets a line for each key.
_LEGEND_LINE = 32
# A new figure's size in inches: the title, the legend and the axis, and then each bar.
_FIGURE_WIDTH = 7.2
_FRAME_HEIGHT = 1.6
_BAR_HEIGHT = 0.27


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """For each row, no change to `radius` of its units moves its `label`.

    Attributes
    ----------
    label : ndarray, shape (rows,)
        What `predict` returns.
    radius : ndarray of int, shape (rows,)
        How many units may change, besides the lost ones. A radius of 0 guarantees nothing.
    lost : ndarray of int, shape (rows,)
        How many units and trusted columns have a *lost* cell: one that is missing or unreadable,
        in a column where training almost never saw that.
    threat : Threat or None
        The changes that the radii are about, if the certificate comes from a filtrun model.

    Examples
    --------
    >>> found = Certificate(np.array(["ok", "ok", "worn"]), np.array([3, 0, 2]))
    >>> found
    Certificate(3 rows, radius 0 to 3, median 2)
    """

    label: Array
    radius: Array
    lost: Array = None  # type: ignore[assignment]
    threat: Threat | None = None

    def __post_init__(self) -> None:
        if self.lost is None:
            object.__setattr__(self, "lost", np.zeros(len(self.label), np.intp))

    def radius_if_right(self, y: Any) -> Array:
        """Each row's radius, or −1 where its label is wrong.

        Parameters
        ----------
        y : array-like, shape (rows,)
            The true labels.

        Returns
        -------
        ndarray of int, shape (rows,)

        Examples
        --------
        >>> found = Certificate(np.array(["ok", "ok", "worn"]), np.array([3, 0, 2]))
        >>> found.radius_if_right(["ok", "ok", "ok"]).tolist()
        [3, 0, -1]
        """
        truth = true_labels(y, len(self), like=self.label)
        return np.where(self.label == truth, self.radius, _WRONG)

    def certified_accuracy(self, y: Any, budget: int, balanced: bool = False) -> float:
        """The share of rows with the right label and a radius of at least `budget`.

        Parameters
        ----------
        y : array-like, shape (rows,)
            The true labels.
        budget : int
            The number of units that may change. 0 gives clean accuracy.
        balanced : bool, default False
            Whether to take the mean of the classes' shares.

        Returns
        -------
        float

        Examples
        --------
        >>> found = Certificate(np.array(["ok", "ok", "worn"]), np.array([3, 0, 2]))
        >>> found.certified_accuracy(["ok", "ok", "worn"], budget=2, balanced=True)
        0.75
        """
        certified = self.radius_if_right(y) >= whole_number(budget, "budget")
        if not balanced:
            return float(certified.mean())
        _, index = np.unique(np.asarray(y).ravel(), return_inverse=True)
        return float(np.mean(np.bincount(index, certified) / np.bincount(index)))

    def median_radius(self, y: Any) -> float:
        """The median radius, in which a wrong row counts as −1.

        Parameters
        ----------
        y : array-like, shape (rows,)
            The true labels.

        Returns
        -------
        float

        Examples
        --------
        >>> found = Certificate(np.array(["ok", "ok", "worn"]), np.array([3, 0, 2]))
        >>> found.median_radius(["ok", "ok", "ok"])
        0.0
        """
        return float(np.median(self.radius_if_right(y)))

    def take(self, rows: Any) -> "Certificate":
        """Some of the rows.

        Parameters
        ----------
        rows : ndarray or slice
            Their places, or a mask.

        Returns
        -------
        Certificate

        Examples
        --------
        >>> Certificate(np.array(["ok", "worn"]), np.array([3, 0])).take([1]).label.tolist()
        ['worn']
        """
        return Certificate(self.label[rows], self.radius[rows], self.lost[rows], self.threat)

    def __len__(self) -> int:
        return len(self.label)

    def __repr__(self) -> str:
        most = int(self.radius.max())
        extent = most if self.threat is None else self.threat.describe(most)
        parts = [
            f"{len(self)} rows",
            f"radius {self.radius.min()} to {extent}",
            f"median {np.median(self.radius):g}",
        ]
        if self.lost.any():
            parts.append(f"{np.count_nonzero(self.lost)} with lost cells")
        return f"Certificate({', '.join(parts)})"


@dataclass(frozen=True, eq=False, repr=False)
class Band:
    """A model's output for each row, and bounds that no change within a budget can take it past.

    Attributes
    ----------
    value : ndarray, shape (rows,) or (rows, classes)
        The output for the rows as they are. It is a regressor's `predict`, and a classifier's
        `decision_function`.
    low, high : ndarray, in the shape of `value`
        The bounds, both included. They are infinite where the model sets no limit.

    Examples
    --------
    >>> band = Band(np.array([2.0, 5.0]), low=np.array([-1.0, 3.0]), high=np.array([4.0, 6.0]))
    >>> band
    Band(2 rows, median width 4)
    >>> (band.low > 0).tolist()
    [False, True]
    """

    value: Array
    low: Array
    high: Array

    def worst_error(self, y: Any) -> Array:
        """Each row's largest distance from y to a point of its band: max(high − y, y − low).

        Parameters
        ----------
        y : array-like, shape (rows,)
            The true targets.

        Returns
        -------
        ndarray of float, shape (rows,)

        Examples
        --------
        >>> band = Band(np.array([2.0, 5.0]), low=np.array([1.0, 3.0]), high=np.array([4.0, 6.0]))
        >>> band.worst_error([2, 7]).tolist()
        [2.0, 4.0]
        """
        if self.value.ndim != 1:
            raise ValueError("worst_error is for a regressor's band. This one has class scores.")
        truth = checked_targets(y, len(self))
        return np.maximum(self.high - truth, truth - self.low)

    def take(self, rows: Any) -> "Band":
        """Some of the rows.

        Parameters
        ----------
        rows : ndarray or slice
            Their places, or a mask.

        Returns
        -------
        Band

        Examples
        --------
        >>> Band(*np.array([[2.0, 5.0], [1.0, 3.0], [4.0, 6.0]])).take([1]).high.tolist()
        [6.0]
        """
        return Band(self.value[rows], self.low[rows], self.high[rows])

    def __len__(self) -> int:
        return len(self.value)

    def __repr__(self) -> str:
        return f"Band({len(self)} rows, median width {np.median(self.high - self.low):.3g})"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Each row's closest duel, which is the contest of its label with one other class.

    `margin` is `base` plus the sum of `evidence`. Positive numbers favour `label` over `rival`.

    Attributes
    ----------
    label, rival : ndarray, shape (rows,)
        What `predict` returns, and the class that comes closest to beating it.
    margin : ndarray, shape (rows,)
        By how much the label leads, on the scale of `decision_function`.
    base : ndarray, shape (rows,)
        The part that no change can move: the constant, the threshold and the trusted columns.
    evidence : ndarray, shape (rows, units)
        What each unit adds to the margin.
    cut : ndarray of bool, shape (rows, units)
        Where a unit's evidence was truncated to 0, or clipped. For an erasure model, the units
        that are to blame where the rule overruled it.
    units : tuple of str
        The units' names.
    said : ndarray or None
        For an erasure model, the label that the model gave before the rule.

    Examples
    --------
    >>> from filtrun import FilTrunClassifier, theory
    >>> model = FilTrunClassifier.from_mixture(theory.uniform(5), budget=1)
    >>> why = model.explain([[1, 2, 3, 4, -1000]])
    >>> np.array(why.units)[why.cut[0]].tolist()
    ['x3', 'x4']
    """

    label: Array
    rival: Array
    margin: Array
    base: Array
    evidence: Array
    cut: Array
    units: tuple[str, ...]
    said: Array | None = None

    def plot(self, row: int = 0, ax: "Axes | None" = None, *, most: int = _MOST_BARS) -> "Axes":
        """Draw one row's evidence as bars: for its label to the right, for its rival to the left.

        A bar is hatched if the unit's evidence was clipped.

        Parameters
        ----------
        row : int, default 0
            The row's place among those that were explained.
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.
        most : int, default 12
            How many units get a bar. The sum of the others is written below.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> from filtrun import FilTrunClassifier, theory
        >>> model = FilTrunClassifier.from_mixture(theory.uniform(5), budget=1)
        >>> ax = model.explain([[1, 2, 3, 4, -1000]]).plot(0, Figure().subplots(), most=2)
        >>> [name.get_text() for name in ax.get_yticklabels()]
        ['x2', 'x1', '3 others']
        """
        row = _checked_row(row, len(self.label))
        label = printable(self.label[row], NAME_LENGTH)
        rival = printable(self.rival[row], NAME_LENGTH)
        return draw_evidence(
            ax,
            self.evidence[row],
            self.cut[row],
            self.units,
            most=whole_number(most, "most"),
            title=f"Row {row}: {label} leads by {amount(self.margin[row])}",
            sides=(f"For {label}", f"For {rival}"),
            base=self.base[row],
        )

    def __repr__(self) -> str:
        return f"Explanation({len(self.label)} rows, {len(self.units)} units)"


@dataclass(frozen=True, eq=False, repr=False)
class Breakdown:
    """A regressor's prediction for each row: `value` is `base` plus the sum of `evidence`.

    Attributes
    ----------
    value : ndarray, shape (rows,)
        What `predict` returns.
    base : ndarray, shape (rows,)
        The prediction for an average row, plus what the trusted columns add.
    evidence : ndarray, shape (rows, units)
        What each unit adds to the prediction, on the target's scale.
    cut : ndarray of bool, shape (rows, units)
        Where a unit's evidence was truncated to 0, or clipped. For an erasure model, the units
        that are to blame where the rule overruled it.
    units : tuple of str
        The units' names.
    said : ndarray or None
        For an erasure model, the value that the model gave before the rule.

    Examples
    --------
    >>> from filtrun import FilTrunRegressor
    >>> y = np.arange(100.0)
    >>> model = FilTrunRegressor(budget=1).fit(np.column_stack([y] * 3), y)
    >>> model.explain([[60, 70, 1000]]).cut.tolist()
    [[True, False, True]]
    """

    value: Array
    base: Array
    evidence: Array
    cut: Array
    units: tuple[str, ...]
    said: Array | None = None

    def plot(self, row: int = 0, ax: "Axes | None" = None, *, most: int = _MOST_BARS) -> "Axes":
        """Draw one row's evidence as bars: to the right where it pushes the value up.

        A bar is hatched if the unit's evidence was clipped.

        Parameters
        ----------
        row : int, default 0
            The row's place among those that were explained.
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.
        most : int, default 12
            How many units get a bar. The sum of the others is written below.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> from filtrun import FilTrunRegressor
        >>> y = np.arange(101.0)
        >>> model = FilTrunRegressor(budget=1).fit(np.column_stack([y] * 3), y)
        >>> ax = model.explain([[60, 70, 1000]]).plot(0, Figure().subplots())
        >>> [name.get_text() for name in ax.get_yticklabels()]
        ['x1', 'x0', 'x2']
        """
        row = _checked_row(row, len(self.value))
        return draw_evidence(
            ax,
            self.evidence[row],
            self.cut[row],
            self.units,
            most=whole_number(most, "most"),
            title=f"Row {row}: the value is {amount(self.value[row])}",
            sides=("Pushes it up", "Pushes it down"),
            base=self.base[row],
        )

    def __repr__(self) -> str:
        return f"Breakdown({len(self.value)} rows, {len(self.units)} units)"


def _checked_row(row: object, rows: int) -> int:
    place = whole_number(row, "row")
    if place >= rows:
        raise ValueError(
            f"There is no row {place} among the {counted(rows, 'explained row')}. They are counted "
            "from 0."
        )
    return place


def true_labels(y: Any, rows: int, like: Array) -> Array:
    """y as a vector, if it has a label for each row, of a type that can equal those in `like`."""
    y = np.asarray(y)
    if y.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y must have one label for each of {rows} rows: it is {y.shape}.")
    if isinstance(y.flat[0], str) != isinstance(like[0], str):
        raise ValueError(
            f"y has labels like {y.flat[0]!r} and the model's are like {like[0]!r}. "
            "Give y in the type that the model was fitted with."
        )
    return y.ravel()


def draw_evidence(
    ax: "Axes | None",
    evidence: Array,
    cut: Array,
    units: Sequence[str],
    *,
    most: int,
    title: str,
    sides: tuple[str, str],
    base: float,
) -> "Axes":
    """A level bar for each of the `most` units that say most, and the sum of the others.

    `sides` says what positive evidence and negative evidence mean. No text is read as markup.
    """
    from matplotlib.patches import Patch

    by_size = np.argsort(-np.abs(evidence), kind="stable")
    # A unit that was cut to 0 may be the broken one, so it is shown if there is room.
    by_size = by_size[(evidence != 0)[by_size] | cut[by_size]]
    shown = by_size[:most][np.argsort(-evidence[by_size[:most]], kind="stable")]
    names = [printable(units[unit], NAME_LENGTH) for unit in shown]
    lengths = evidence[shown].tolist()
    figures = [signed(length) if length else "cut to 0" for length in lengths]
    capped = cut[shown] & (evidence[shown] != 0)
    if len(rest := by_size[most:]):
        names.append(counted(len(rest), "other"))
        # On a wide table their sum would dwarf every other bar, so it gets none.
        lengths.append(0)
        figures.append(f"{signed(evidence[rest].sum())} in all")

    if ax is None:
        from matplotlib import pyplot

        size = (_FIGURE_WIDTH, _FRAME_HEIGHT + _BAR_HEIGHT * max(len(names), 1))
        _, ax = pyplot.subplots(layout="constrained", figsize=size)
    places = range(len(names))
    colours = [_POSITIVE if length > 0 else _NEGATIVE for length in lengths]
    bars = ax.barh(places, lengths, _BAR_WIDTH, color=colours, edgecolor="white", linewidth=0)
    for place in np.flatnonzero(capped):
        bars[place].set_hatch(_CAPPED)
    ax.bar_label(bars, figures, padding=3, fontsize="small")
    ax.axvline(0, color=_GREY, linewidth=1)
    ax.use_sticky_edges = False
    ax.margins(x=_ROOM_FOR_FIGURES)
    ax.set_yticks(places, names, parse_math=False, usetex=False)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    has_base = not is_negligible(base, base + evidence.sum())
    ax.set_xlabel(f"Evidence, added to a base of {amount(base)}" if has_base else "Evidence")

    keys = [Patch(color=_POSITIVE, label=sides[0]), Patch(color=_NEGATIVE, label=sides[1])]
    if capped.any():
        keys.append(Patch(facecolor=_GREY, edgecolor="white", hatch=_CAPPED, label="Capped"))
    # Above the axes, it can hide no bar.
    legend = ax.legend(
        handles=keys,
        title=title,
        ncols=len(keys) if len("".join(sides)) <= _LEGEND_LINE else 1,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        alignment="left",
        frameon=False,
        borderpad=0,
    )
    for text in (legend.get_title(), *legend.get_texts()):
        text.set(parse_math=False, usetex=False)
    return ax
