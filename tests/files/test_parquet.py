from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from sheets import FEATURES, fitted, log_frame, log_rows, saved, unchecked_text

from filtrun import ClippedClassifier
from filtrun.files.read_options import ReadOptions
from filtrun.files.reading import open_table, read_rows
from filtrun.files.sources import Wanted
from filtrun.files.training_table import read_training
from filtrun.files.writing import check_output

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


def part(path, frame=FRAME):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.write_parquet(path)


def test_every_part_is_read_whatever_its_name_and_through_links(tmp_path, model, monkeypatch):
    for name in ("_log/site=a/000000_0", "_log/site=a/1.parquet.gzip", "elsewhere/2.parquet"):
        part(tmp_path / name)
    (tmp_path / "_log/site=b").symlink_to("../elsewhere")
    monkeypatch.chdir(tmp_path / "elsewhere")
    sites = read_rows(model, Path("../_log")).others["site"].to_list()
    assert sites == ["a"] * 2 * ROWS + ["b"] * ROWS


def test_the_files_and_columns_that_are_skipped_are_named(tmp_path, model):
    part(tmp_path / "0.parquet")
    part(tmp_path / "1.parquet", FRAME.with_columns(oil=1))
    part(tmp_path / "_temporary/2.parquet")
    rows = read_rows(model, tmp_path)
    assert rows.features.height == 2 * ROWS
    assert [remark.split(": ")[-1] for remark in rows.remarks] == ["_temporary.", "oil."]


@pytest.mark.parametrize(
    ("target", "message"),
    [("gone", "link to nothing"), ("a", "twice"), (".", "twice"), ("../notes", "move it out of")],
)
def test_a_folder_that_cannot_be_read_whole_and_once_is_refused(tmp_path, model, target, message):
    part(tmp_path / "log/a/0.parquet")
    saved(tmp_path, "not a table", "notes")
    (tmp_path / "log/b").symlink_to(target)
    with pytest.raises(ValueError, match=message):
        read_rows(model, tmp_path / "log")


@pytest.mark.parametrize("given", ["lake/log", "lake/log/data/site=a", "lake", "links"])
@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Iceberg", "metadata/00001-9c12.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_a_table_whose_log_deletes_rows_is_refused_from_any_side(tmp_path, model, kind, log, given):
    part(tmp_path / "lake/log/data/site=a/0.parquet")
    part(tmp_path / "lake/log" / log)
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a").symlink_to("../lake/log/data")
    with pytest.raises(ValueError, match=f"{kind} table .* plain Parquet"):
        read_rows(model, tmp_path / given)


def test_a_part_is_never_written_over(tmp_path):
    part(tmp_path / "log/000000_0")
    with pytest.raises(ValueError, match="would be lost"):
        check_output(tmp_path / "log/000000_0", tmp_path / "log")


@pytest.mark.parametrize("name", ["0.parquet", "2.parquet"])
@pytest.mark.parametrize("kind", [pa.null(), pa.float64(), pa.string()])
def test_a_column_that_is_empty_in_one_part_is_missing_cells(tmp_path, model, kind, name):
    whole = FRAME.to_arrow().append_column("odd", ODD_COLUMNS["period"])
    parquet.write_table(whole, tmp_path / "1.parquet")
    emptied = {column: pa.nulls(ROWS, kind) for column in ("heat", "colour", "odd")}
    parquet.write_table(pa.table(FRAME.to_dict() | emptied), tmp_path / name)
    table = read_training(tmp_path, "state")
    assert table.left_out["odd"] == "timestamps"
    for features in (table.features, read_rows(model, tmp_path).features.fill_nan(None)):
        for column in ("heat", "colour"):
            assert features[column].null_count() == ROWS
            assert features[column].drop_nulls().to_list() == FRAME[column].to_list()


def test_pandas_index_is_known_and_may_be_stored_in_only_some_parts(tmp_path, model):
    frame = FRAME.to_pandas()
    frame.sample(frac=1, random_state=0).to_parquet(tmp_path / "0.parquet")
    frame.to_parquet(tmp_path / "1.parquet")
    with open_table(tmp_path, Wanted(["state"]), ReadOptions()) as source:
        assert [source.columns[j] for j in source.pandas_index] == ["__index_level_0__"]
    assert read_rows(model, tmp_path).others["__index_level_0__"].null_count() == ROWS


def test_pandas_index_can_be_the_target_an_id_or_a_models_feature(tmp_path):
    path = tmp_path / "log.parquet"
    FRAME.to_pandas().set_index(["id", "heat", "state"]).to_parquet(path)
    assert read_training(path, "state").labels.tolist() == FRAME["state"].to_list()
    rows = read_rows(ClippedClassifier(budget=2).fit(FRAME[FEATURES], FRAME["state"]), path)
    assert rows.features.rows() == FRAME[FEATURES].rows()
    assert rows.others["id"].equals(FRAME["id"])


def test_pandas_index_is_no_feature_unless_it_is_asked_for(tmp_path):
    path = tmp_path / "log.parquet"
    frame = FRAME.to_pandas().set_axis([7, 3, 5] * (ROWS // 3))
    frame.set_index("heat", append=True).to_parquet(path)
    assert list(read_training(path, "state").features.columns) == FEATURES[1:]
    assert read_training(path, "state", use=["heat"]).features.columns == [*FEATURES[1:], "heat"]
