import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from filtrun import Breakdown, Explanation

EVIDENCE = np.array([[0.0] * 6, [1.0, -4.0, 0.0, 3.0, 0.5, 0.0]])
CUT = np.array([[False] * 6, [False, True, True, False, False, False]])
UNITS = ("a", "$x^$", "c", "_d\x1b", "e", "unread")
WHY = Explanation(
    label=np.array(["$\\bad$"] * 2),
    rival=np.array(["_ok"] * 2),
    margin=np.array([2.0, 2.5]),
    base=np.array([2.0, 2.0]),
    evidence=EVIDENCE,
    cut=CUT,
    units=UNITS,
)


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_bars_run_from_the_most_for_to_the_most_against_and_mark_what_was_cut():
    ax = WHY.plot(1, Figure().subplots())
    assert texts(ax.get_yticklabels()) == ["_d\\x1b", "a", "e", "c", "$x^$"]
    assert [bar.get_width() for bar in ax.patches] == [3, 1, 0.5, 0, -4]
    assert [bool(bar.get_hatch()) for bar in ax.patches] == [False] * 4 + [True]
    assert texts(ax.texts) == ["+3", "+1", "+0.5", "cut to 0", "-4"]
    assert texts(ax.get_legend().get_texts()) == ["For $\\bad$", "For _ok", "Capped"]


def test_a_breakdown_sums_the_units_that_have_no_bar():
    why = Breakdown(WHY.margin, WHY.base, EVIDENCE, CUT, UNITS)
    ax = why.plot(1, Figure().subplots(), most=2)
    assert texts(ax.get_yticklabels())[-1] == "3 others"
    assert texts(ax.texts) == ["+3", "-4", "+1.5 in all"]
    assert ax.get_legend().get_title().get_text() == "Row 1: the value is 2.5"
    assert ax.get_xlabel().endswith("base of 2")


@pytest.mark.parametrize("row", [0, 1])
def test_names_that_are_broken_markup_are_drawn_and_so_is_a_row_without_evidence(row):
    picture = io.BytesIO()
    WHY.plot(row, Figure().subplots()).figure.savefig(picture, format="png", dpi=20)
    assert picture.getvalue().startswith(b"\x89PNG")


def test_a_row_that_was_not_explained_is_refused():
    with pytest.raises(ValueError, match="no row 2 among the 2 explained rows"):
        WHY.plot(2)
