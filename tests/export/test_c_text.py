"""Users' names and categories stay text, and C reads a category as Python does."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from c_programs import Exported, hostile_rows, model_of, needs_compiler, python_answers

from filtrun.data.schema import Schema
from filtrun.evidence.binning import Bins, Terms
from filtrun.evidence.rule import EvidenceRule, reading_arrays
from filtrun.threat.threat_model import Threat, Units

pytestmark = needs_compiler

ODD = [
    '"; int x; /*',
    "*/ #error no",
    "ends in a backslash\\",
    "a trigraph??/",
    "two\nlines\r\n#error no",
    "%s {{ 1 }} {% raw %}",
    "µ1 温度 🌡",
    "\x017",
    "x" * 4095,
    "'é\\" * 1500,
]
CATEGORIES = {
    0: tuple(ODD),
    1: ("red", "Green", "BLUE", "blue", "Été", "straße", "nul\0inside", "1,5"),
    2: (-2.5, 0, 0.1, "007", "1.1", "1.10", 1200, 1e22, 2**53 + 1, 2**53 + 2, 2**64, np.inf),
    3: (False, True),
    4: ("x", None),
    5: (1.0, None),
}
NUMERIC = len(CATEGORIES)
TEXTS = [
    *(None, "", " ", "NA", "n/a", "?", "NaN", "X", " x\t", "y", "nul", "1,5", "1_200", "0x0"),
    *("RED", "green", "Blue", "blue", "ÉTÉ", "été", "STRASSE", "re", "redd", "r ed"),
    *("TRUE", "false", "inf", "+Infinity", "-inf", "1.100", "1e22", "1" + "0" * 22),
    *("0.10000000000000001", str(2**53), str(2**53 + 1), str(2**53 + 2), str(2**64), "9" * 99),
    *map(
        "".join,
        product(
            ["", "+", "-", "+-"],
            ["", "0", "1", "7", "007", "12", "1200", "25", "2"],
            ["", ".", ".0", ".1", ".10", ".5", ".."],
            ["", "e", "e0", "E+2", "e-1", "e-0001", "e1x"],
        ),
    ),
]


@pytest.fixture(scope="module")
def rule():
    """Each category has a bin of its own, but for each column's first, which shares the gaps'."""
    rng = np.random.default_rng(0)
    width = len(ODD)
    sizes = np.array([len(CATEGORIES.get(column, "abc")) for column in range(width)])
    schema = Schema.of_numbers(np.zeros(width), sizes - 1.0)
    schema = replace(schema, names=tuple(ODD), categories=CATEGORIES)
    lookup = {j: np.append(sizes[j], np.arange(1, sizes[j])) for j in CATEGORIES}
    values = np.concatenate([np.arange(float(size)) for size in sizes])
    bins = Bins(sizes, np.zeros(width, int), values, values, lookup)
    arrays = reading_arrays(Terms.of_columns(np.arange(width)), bins) | {
        "tables": rng.integers(256, size=(2, (sizes + 1).sum()), dtype=np.uint8),
        "owner": np.arange(2),
        "bias": np.array([0, 300]),
        "trained_budget": np.array([1]),
    }
    units = Units.build(schema.labels, {ODD[1]: [0, 1]})
    return EvidenceRule(arrays, schema, Threat.of(units, 1), 2)


@pytest.fixture(scope="module")
def exported(rule, tmp_path_factory):
    model = model_of(rule, classes=["cut\0short", "*/ half a pair \ud800"])
    return Exported(model, tmp_path_factory.mktemp("text"))


def test_names_come_back_as_they_were(exported):
    assert exported.names("column", len(ODD)) == [name.encode() for name in ODD]
    assert exported.names("class", 2) == [b"cut", b"*/ half a pair \xed\xa0\x80"]


@pytest.mark.parametrize("column", CATEGORIES)
def test_a_text_is_the_category_that_python_takes_it_for(rule, exported, column):
    texts = [*TEXTS, *ODD, *(text.upper() for text in ODD)]
    expected = rule.schema.codes(column, texts)
    found = [exported.category(column, text) for text in texts]
    differing = [
        text
        for text, one, other in zip(texts, found, expected, strict=True)
        if not np.array_equal(one, other, equal_nan=True)
    ]
    assert differing == []
    assert not np.isnan(expected).all()


def test_only_categorical_columns_have_categories(exported):
    columns = [-1, 3, NUMERIC, len(ODD), 2**31 - 1]
    assert [exported.library.filtrun_category_count(j) for j in columns] == [0, 2, 0, 0, 0]
    assert np.isnan([exported.category(j, "1") for j in columns]).tolist() == [1, 0, 1, 1, 1]


def test_a_cell_that_is_no_code_counts_as_unseen(rule, exported):
    rows = hostile_rows(rule, np.random.default_rng(0), 500)
    np.testing.assert_array_equal(exported.answers(rows), python_answers(rule, rows))


def test_a_tick_box_tells_a_missing_cell_from_an_unseen_one(exported):
    rows = np.ones((4, len(ODD)))
    rows[:, 4] = [np.nan, exported.category(4, ""), exported.category(4, "y"), -1]
    missing, blank, unseen, no_code = exported.answers(rows).tolist()
    assert missing == blank
    assert unseen == no_code
    assert (missing[2], unseen[2]) == (0, 1)
