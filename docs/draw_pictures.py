"""Draw the manual's picture: python docs/draw_pictures.py"""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

EVIDENCE = np.array([1.0, 0.9, 0.9, 0.8, 0.7, 0.6, 0.4, -0.3])
LOWEST = -1.0
HOLDS, MOVES, FAINT = "#1f6f8b", "#c8553d", "#999999"


def draw_duel() -> None:
    figure = Figure(figsize=(8.6, 3.2), layout="constrained")
    duel, attack = figure.subplots(1, 2)
    units = np.arange(1, len(EVIDENCE) + 1)
    drops = EVIDENCE - LOWEST
    duel.bar(units, EVIDENCE, color=HOLDS)
    duel.axhline(LOWEST, color=FAINT, linestyle="--")
    duel.text(units[-1], LOWEST + 0.05, "the lowest evidence", ha="right")
    for unit, evidence, drop in zip(units[:3], EVIDENCE, drops, strict=False):
        duel.annotate("", (unit, LOWEST), (unit, evidence), arrowprops={"arrowstyle": "->"})
        duel.text(unit + 0.08, -0.45, f"{drop:.1f}")
    duel.set(xlabel="Unit", ylabel="Evidence for the label", xticks=units)
    duel.set_title(f"The margin is {EVIDENCE.sum():g}. Arrows are drops.")
    margins = EVIDENCE.sum() - np.cumsum([0, *drops[:4]])
    bars = attack.bar(range(len(margins)), margins, color=np.where(margins > 0, HOLDS, MOVES))
    attack.bar_label(bars, fmt="%.1f")
    attack.set(xlabel="Units changed", ylabel="Worst margin")
    attack.margins(y=0.12)
    attack.set_title(f"The radius is {np.count_nonzero(margins > 0) - 1}.")
    for axes in (duel, attack):
        axes.axhline(0, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "duel"}):
        figure.savefig(Path(__file__).with_name("duel.svg"), metadata={"Date": None})


if __name__ == "__main__":
    draw_duel()
