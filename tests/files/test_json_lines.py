import json

import numpy as np
import pytest
from sheets import FEATURES, as_csv, fitted, log_frame, log_rows, saved, set_block_size, with_commas

from filtrun.files import json_lines
from filtrun.files.reading import ModelReader, read_rows
from filtrun.files.training_table import read_training

FRAME = log_frame(log_rows())
OBJECTS = FRAME.to_dicts()
# A value in JSON, and the same cell in CSV.
CELLS = {
    "1.5": "1.5",
    '"1,5"': "1,5",
    '" <5"': " <5",
    "true": "true",
    "null": "",
    '""': "",
    "NaN": "NaN",
    "-Infinity": "-Infinity",
    "1E400": "1E400",
    "9" * 5000: "9" * 5000,
    str(2**53 + 1): str(2**53 + 1),
    '"RED"': "RED",
    '"a\u2028\\n\\ud800"': "a\u2028\n\ufffd",
    '[1.10,{"a":null,"é":"2"}]': '[1.10, {"a": null, "é": "2"}]',
}


def lines(folder, objects, name="log.jsonl"):
    return saved(folder, "".join(json.dumps(each) + "\r\n" for each in objects), name)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(saved(tmp_path_factory.mktemp("json"), log_rows()))


@pytest.mark.parametrize("name", ["log.jsonl", "log.NDJSON", "log.txt"])
def test_keys_in_any_order_give_the_table(tmp_path, model, monkeypatch, name):
    set_block_size(monkeypatch, 500)
    shuffled = [OBJECTS[0], *(dict(reversed(each.items())) for each in OBJECTS[1:])]
    path = lines(tmp_path, shuffled, name)
    assert read_training(path, "state").features.rows() == FRAME[FEATURES].rows()
    rows = read_rows(model, path, labelled=True)
    assert rows.features.rows() == FRAME[FEATURES].rows()
    assert rows.others.equals(FRAME["id", "state"])


def test_an_object_above_the_header_of_a_csv_file_is_a_title(tmp_path, model):
    path = saved(tmp_path, '{"rig": 2}\n' + as_csv(log_rows()))
    assert read_rows(model, path).features.rows() == FRAME[FEATURES].rows()


@pytest.mark.parametrize(
    "content", [json.dumps(OBJECTS, indent=1), '# rig 2\n{"heat": 1}'], ids=len
)
def test_json_that_is_not_an_object_on_each_line_is_told_so(tmp_path, model, content):
    with pytest.raises(ValueError, match="seems to be JSON"):
        read_rows(model, saved(tmp_path, content, "log"))


def test_a_value_is_the_same_cell_as_in_csv(tmp_path, model):
    objects = "".join(f'{{"heat": {v}, "colour": {v}, "note": {v}, "load": 1}}\n' for v in CELLS)
    rows = [[cell, "1", *[""] * 5, cell, cell] for cell in CELLS.values()]
    found = read_rows(model, saved(tmp_path, objects, "log.jsonl"))
    expected = read_rows(model, saved(tmp_path, [[*FEATURES, "note"], *rows]))
    assert found.features.equals(expected.features)
    assert found.others.equals(expected.others)
    assert found.remarks == expected.remarks


def test_a_number_has_a_decimal_point_whatever_the_training_file_had(tmp_path):
    model = fitted(saved(tmp_path, as_csv(with_commas(log_rows()), ";")))
    assert read_rows(model, lines(tmp_path, [{"flow": 1.234}])).features["flow"][0] == 1.234


def test_a_key_matches_in_any_case_and_an_exact_one_comes_first(tmp_path, model):
    objects = [{"HEAT": 1}, {" Heat": 2}, {"heat": 3, "Heat": 9}, {"load": 1}]
    heat = read_rows(model, lines(tmp_path, objects)).features["heat"]
    np.testing.assert_array_equal(heat, [1, 2, 3, np.nan])


def test_a_late_key_is_a_column_unless_the_rows_are_streamed(tmp_path, model, monkeypatch):
    monkeypatch.setattr(json_lines, "KEY_LINES", 1)
    path = lines(tmp_path, [{"load": 1}, *OBJECTS])
    assert read_training(path, "state").features[FEATURES].rows() == FRAME[FEATURES].rows()
    assert len(read_rows(model, path, labelled=True).labels) == len(OBJECTS)
    reader = ModelReader(model, path)
    (batch,) = reader
    assert batch.table.frame()[1:].rows() == FRAME[FEATURES].rows()
    assert "were left out: id, state." in reader.remarks[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('{"hea": 1}', "no key 'heat'.*The nearest is 'hea'"),
        ('{\n  "heat": 1\n}', "line 1, is not a JSON object"),
        ('{"heat": 1}\n\n[1]', "line 3, is not a JSON object"),
        ('{"heat": 1}{"heat": 2}', "line 1, is not a JSON object"),
        ('{"heat": ' + "[" * 10**5, "line 1, is not a JSON object"),
        ('{"heat": 1}'.encode("utf-16"), "--encoding"),
    ],
    ids=range(7),
)
def test_a_file_that_is_not_rows_of_the_model_is_told_why(tmp_path, model, content, message):
    with pytest.raises(ValueError, match=message):
        read_rows(model, saved(tmp_path, content, "log.jsonl"))
