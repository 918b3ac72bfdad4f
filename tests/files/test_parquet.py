from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from sheets import FEATURES, fitted, log_frame, log_rows, saved, unchecked_text

from filtrun.files.reading import read_rows
from filtrun.files.training_table import read_training

FRAME = log_frame(log_rows())
ROWS = FRAME.height
MONTHS = pd.period_range("2024-01", periods=ROWS, freq="M")
ODD_COLUMNS = {
    "offset": pa.array(range(ROWS), pa.timestamp("s", "+05:30")),
    "unknown zone": pa.array(range(ROWS), pa.timestamp("s", "Mars/Olympus")),
    "far time": pa.array([2**62, *range(ROWS - 1)], pa.timestamp("ms")),
    "far zoned time": pa.array([-(2**62), *range(ROWS - 1)], pa.timestamp("ms", "UTC")),
    "far date": pa.array([2**31 - 1] * ROWS, pa.date32()),
    "far times in a list": pa.array([[2**62]] * ROWS, pa.list_(pa.timestamp("ms"))),
    "period": pa.array(pd.array(MONTHS)),
    "interval": pa.array(pd.interval_range(0, ROWS).array),
    "json": pa.array(['{"a": 1}'] * ROWS).cast(pa.json_()),
    "decimal256": pa.array([Decimal("1.5")] * ROWS, pa.decimal256(60, 2)),
    "bytes": pa.array([b"\xff\x00"] * ROWS),
    "bad categories": unchecked_text([b"\xff"] * ROWS).dictionary_encode(),
    "map": pa.array([[("k", 1)]] * ROWS, pa.map_(pa.string(), pa.int8())),
    "nothing": pa.nulls(ROWS),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(saved(tmp_path_factory.mktemp("parquet"), log_rows()))


@pytest.mark.parametrize("kind", ODD_COLUMNS)
def test_a_column_of_any_type_is_carried_and_stops_no_row(tmp_path, model, kind):
    path = tmp_path / "log.parquet"
    parquet.write_table(FRAME.to_arrow().append_column("odd", ODD_COLUMNS[kind]), path)
    rows = read_rows(model, path)
    assert rows.features.rows() == FRAME[FEATURES].rows()
    assert rows.others["odd"].null_count() == ODD_COLUMNS[kind].null_count
    assert read_training(path, "state").features[FEATURES].rows() == FRAME[FEATURES].rows()


@pytest.mark.parametrize("kind", ["offset", "period", "far time"])
def test_times_are_no_feature(tmp_path, kind):
    path = tmp_path / "log.parquet"
    parquet.write_table(FRAME.to_arrow().append_column("odd", ODD_COLUMNS[kind]), path)
    assert read_training(path, "state").left_out["odd"] == "timestamps"


def test_a_folder_is_one_table_in_the_order_of_its_numbers(tmp_path, model):
    for number, part in enumerate(FRAME.iter_slices(5)):
        columns = part.columns[::-1] if number % 2 else part.columns
        part[columns].write_parquet(tmp_path / f"part.{number}.parquet")
    saved(tmp_path, "", "_SUCCESS")
    saved(tmp_path, "not a table", "._part.0.parquet")
    assert read_rows(model, tmp_path).features.rows() == FRAME[FEATURES].rows()
    assert read_training(tmp_path, "state").features.rows() == FRAME[FEATURES].rows()


def test_the_names_of_partitions_are_cells(tmp_path):
    parquet.write_to_dataset(FRAME.to_arrow(), tmp_path, ["state"])
    table = read_training(tmp_path, "state", ignore=["id"])
    ordered = FRAME.sort("state", maintain_order=True)
    assert table.labels.tolist() == ordered["state"].to_list()
    assert table.features.rows() == ordered[FEATURES].rows()


def test_a_folder_without_a_table_or_with_two_is_refused(tmp_path, model):
    with pytest.raises(ValueError, match="no Parquet file"):
        read_rows(model, tmp_path)
    FRAME.write_parquet(tmp_path / "a.parquet")
    FRAME.drop("heat").write_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"b\.parquet has no column 'heat'"):
        read_rows(model, tmp_path)
