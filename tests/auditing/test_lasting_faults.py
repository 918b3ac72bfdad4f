import tracemalloc

import numpy as np
import pytest
from helpers import blobs
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from filtrun import ClippedClassifier, audit
from filtrun.auditing import lasting_faults

X, y = blobs(150, 8, shift=0.8)
QUICK = {"budgets": 2, "max_queries": 10}


@pytest.mark.parametrize("model", [LogisticRegression(), ClippedClassifier(1)])
def test_each_figure_is_the_accuracy_with_that_column_broken_in_every_row(model):
    report = audit(model.fit(X, y), X, y, **QUICK)

    def accuracy(column, change):
        broken = X.copy()
        broken[:, column] = change(broken[:, column])
        return model.score(broken, y)

    table = report.unit_table
    assert sorted(table["unit"]) == [f"x{column}" for column in range(8)]
    for row in table.iter_rows(named=True):
        column = int(row["unit"][1:])
        up = accuracy(column, lambda values: values + values.std())
        down = accuracy(column, lambda values: values - values.std())
        assert row["drift"] == min(up, down)
        assert row["slip"] == accuracy(column, lambda values: 1000 * values)
    lowest = table.drop("model", "unit").min_horizontal()
    worst = report.models[0].lasting.worst_unit
    assert lowest.is_sorted()
    assert (worst.units, worst.accuracy.value) == ((table["unit"][0],), lowest[0])
    assert table[worst.fault][0] == lowest[0]


def test_a_bad_day_finds_the_two_sensors_that_matter_and_an_average_day_hides_them():
    def two_sensors(rows):
        return (np.nan_to_num(rows[:, [2, 6]]) @ [1, 0.8] > 0).astype(int)

    rows = np.random.default_rng(0).normal(size=(200, 10))
    report = audit(two_sensors, rows, two_sensors(rows), **QUICK)
    (found,) = report.models
    for day in found.lasting.bad_days:
        assert set(day.units) <= {"x2", "x6"}
        assert found.attacked(2).value <= day.accuracy.value < found.faulted(day.fault, 2).value
    stuck = found.lasting.bad_days[1]
    assert (stuck.fault, len(stuck.units)) == ("stuck", 2)
    assert stuck.accuracy.value < 0.6 < 0.8 < found.faulted("stuck", 2).value
    assert report.lasting(found).startswith("The worst column for two_sensors to lose is")


def test_a_wide_sparse_table_is_never_made_dense(monkeypatch):
    monkeypatch.setattr(lasting_faults, "MOST_UNITS", 8)
    rows = 400
    width = 30_000
    rng = np.random.default_rng(0)
    labels = np.arange(rows) % 2
    columns = np.column_stack([labels, rng.integers(2, width, (rows, 9))])
    matrix = sparse.csr_array(
        (np.ones(columns.size), (np.arange(rows).repeat(10), columns.ravel())), (rows, width)
    )

    def predict(rows):
        assert sparse.issparse(rows)
        return (rows @ (np.arange(width) == 1) > 0).astype(int)

    tracemalloc.start()
    report = audit(predict, matrix, labels, budgets=1, max_queries=100)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    (found,) = report.models
    assert peak < 8 * rows * width / 2
    assert found.attacked(1).value == 0
    assert found.lasting.worst_unit.units == ("x1",)
    assert "only the 8 likeliest" in report.lasting(found)
