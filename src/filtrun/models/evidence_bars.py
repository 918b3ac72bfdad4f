"""The picture of one row's evidence, which `Explanation` and `Breakdown` draw."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from filtrun.arrays import Array
from filtrun.phrases import amount, counted, is_negligible, printable, signed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
