import json

import numpy as np
import pytest
from helpers import blobs, mixed_frame
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import VarianceThreshold
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from filtrun import Certificate, ClippedClassifier, audit

X, y = blobs(120, 12, shift=1.2)
QUICK = {"max_queries": 40, "budgets": [1, 2]}


@pytest.fixture(scope="module")
def ours():
    return ClippedClassifier(2).fit(X, y)


@pytest.fixture(scope="module")
def report(ours):
    return audit(ours, X, y, baseline=LogisticRegression().fit(X, y), max_queries=40)


def column(report, name, model=0):
    return report.table.filter(model=report.models[model].name)[name].to_list()


def test_certified_accuracy_is_the_certificates_and_an_exact_attack_meets_it(ours, report):
    expected = [ours.certify(X).certified_accuracy(y, k) for k in report.budgets]
    assert report.budgets == (0, 1, 2, 3, 4)
    assert column(report, "certified") == column(report, "attacked") == expected
    assert expected[0] > expected[-1]


def test_a_linear_baseline_falls_to_one_change_and_has_no_certificate(report):
    assert column(report, "attacked", 1)[0] > 0.9
    assert column(report, "attacked", 1)[1:] == [0] * 4
    assert column(report, "certified", 1) == [None] * 5
    assert report.finding.startswith("With 2 of 12 columns corrupted, ClippedClassifier is proved")
    assert "accuracy to 0.0%. Under as many random faults" in report.finding


@pytest.mark.parametrize("fault", ["spike", "stuck", "dropout", "slip", "swap", "drift"])
def test_no_fault_does_more_harm_than_the_best_attack_and_each_has_an_interval(report, fault):
    table = report.table
    assert (table["attacked"] <= table[fault]).all()
    assert (table[f"{fault}_low"] < table[fault]).all()
    assert (table[fault] <= table[f"{fault}_high"]).all()


def test_the_classes_add_up_to_the_whole_and_the_report_is_json(report):
    model = json.loads(json.dumps(report.to_dict(), allow_nan=False))["models"][0]
    certified = sum(each["rows"] * each["certified"]["value"] for each in model["classes"])
    assert certified == pytest.approx(120 * model["budgets"][2]["certified"]["value"])


def test_the_columns_and_examples_are_those_that_move_the_label():
    stump = DecisionTreeClassifier(max_depth=1, random_state=0).fit(X, y)
    report, used = audit(stump, X, y, max_rows=50, **QUICK), stump.tree_.feature[0]
    (found,) = report.models
    assert found.most_used(5) == [used]
    assert "a random sample of 50 of the 120 rows" in repr(report)
    assert len(found.examples) == 3
    for example in found.examples:
        ((name, before, after),) = example.cells
        row = X[[example.row]]
        assert (name, float(before)) == (f"x{used}", pytest.approx(row[0, used], 1e-5))
        row[0, used] = float(after)
        assert str(stump.predict(row)[0]) == example.attacked_label != example.label


def test_a_false_certificate_is_caught():
    class Boastful(ClippedClassifier):
        def certify(self, X):
            honest = super().certify(X)
            return Certificate(honest.label, honest.radius + 1)

    with pytest.raises(RuntimeError, match="moved within its radius"):
        audit(Boastful(2).fit(X, y), X, y, **QUICK)


def test_the_models_own_groups_and_trusted_columns_bind_the_baseline_too():
    model = ClippedClassifier(1, groups=np.arange(12) // 2, trusted=[0, 1]).fit(X, y)
    reads_trusted = make_pipeline(
        make_column_transformer(("passthrough", [0, 1])), LogisticRegression()
    ).fit(X, y)
    report = audit(model, X, y, reads_trusted, **QUICK)
    assert "1 of 5 groups" in report.finding
    assert len(set(column(report, "attacked", 1))) == 1
    assert column(report, "certified")[1] == model.certify(X).certified_accuracy(y, 1)


def test_groups_wider_than_the_models_units_cost_their_width(ours):
    report = audit(ours, X, y, groups=np.arange(12) // 2, **QUICK)
    expected = [ours.certify(X).certified_accuracy(y, 2 * k) for k in report.budgets]
    assert column(report, "certified") == expected
    assert column(report, "attacked")[2] < ours.certify(X).certified_accuracy(y, 0)


def test_the_models_own_attack_counts_only_where_it_keeps_to_the_audits_units(ours):
    found = audit(ours, X, y, trusted=range(11), budgets=1).models[0]
    grouped = ClippedClassifier(1, groups=np.arange(12) // 4).fit(X, y)
    by_column = audit(grouped, X, y, groups={}, budgets=[2, 1]).models[0]
    by_group = audit(grouped, X, y, budgets=[2, 1]).models[0]
    assert found.attacked(1).value > audit(ours, X, y, budgets=1).models[0].attacked(1).value
    assert by_column.certified(2) == by_group.certified(2)
    assert all(len(example.cells) <= 2 for example in by_column.examples)


def test_a_column_that_the_model_trusts_and_the_audit_changes_voids_the_certificate():
    (found,) = audit(ClippedClassifier(2, trusted=[3]).fit(X, y), X, y, trusted=[], **QUICK).models
    assert found.certified(1) is None
    assert "trusts a column" in found.why_unproved
    assert found.attacked(1).value == 0


def test_a_safe_pipeline_is_certified_in_the_columns_that_it_was_given():
    padded = np.column_stack([np.ones((120, 2)), X])
    last = ClippedClassifier(2, groups={"pair": [0, 1]}, trusted=[2])
    model = make_pipeline(VarianceThreshold(), StandardScaler(), last).fit(padded, y)
    report = audit(model, padded, y, **QUICK)
    assert report.units.of_column[:6].tolist() == [0, 1, 2, 2, -1, 3]
    certificate = last.certify(model[:-1].transform(padded))
    assert column(report, "certified") == [certificate.certified_accuracy(y, k) for k in (0, 1, 2)]


def test_a_pipeline_that_mixes_columns_is_attacked_and_told_why_it_has_no_certificate():
    (found,) = audit(make_pipeline(PCA(), ClippedClassifier(2)).fit(X, y), X, y, **QUICK).models
    assert found.certified(1) is None
    assert found.why_unproved.startswith("PCA might spread one bad cell")
    assert found.attacked(1).value < 0.2


def test_a_pipeline_that_refuses_gaps_and_new_categories_gets_neither():
    frame, labels = mixed_frame(90, classes=3)
    frame = frame.fillna({"heat": 0})
    coded = (OneHotEncoder(sparse_output=False), ["count", "colour", "size"])
    columns = make_column_transformer(coded, remainder="passthrough")
    strict = make_pipeline(columns, LogisticRegression()).fit(frame, labels)
    model = ClippedClassifier(1).fit(frame, labels)
    report = audit(strict, frame, labels, model, budgets=1, max_queries=20)
    assert report.models[0].attacked(1).value < 0.1 < report.models[1].certified(1).value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": y[:5]}, "X has 120 rows and y has 5"),
        ({"y": y.astype(str)}, "as the model was fitted"),
        ({"y": np.where(y, 1, np.nan)}, "missing labels"),
        ({"budgets": [13]}, "from 1 to 12"),
        ({"budgets": []}, "from 1 to 12"),
        ({"budgets": [0.5]}, "whole number"),
        ({"trusted": range(12)}, "nothing to audit"),
        ({"max_rows": 0}, "1 or more"),
        ({"X": X[:, :5]}, "5 features"),
        ({"model": ClippedClassifier()}, "not fitted"),
    ],
)
def test_bad_arguments_are_named(ours, options, message):
    with pytest.raises(ValueError, match=message):
        audit(**{"model": ours, "X": X, "y": y} | options)
