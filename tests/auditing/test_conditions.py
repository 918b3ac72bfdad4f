import numpy as np
import pytest
from helpers import mixed_frame
from lightgbm import LGBMClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from filtrun import ClippedClassifier, EvidenceClassifier, audit, sparse_attack

rng = np.random.default_rng(0)
y = np.array(["benign", "malware"])[np.arange(400) % 2]
# Half of the flags are commoner in malware, and half in benign programs.
X = rng.random((400, 20)) < np.where((y == "malware")[:, None] == (np.arange(20) < 10), 0.5, 0.1)
X = X.astype(np.float32)
QUICK = {"budgets": [2, 5], "max_queries": 40}


def trees(**options):
    return LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1, **options).fit(X, y)


def test_additions_hide_no_malware_from_monotone_trees_and_much_from_plain_ones():
    monotone = trees(monotone_constraints=[1] * 20)
    report = audit(monotone, X, y, trees(), directions="up", protect="malware", **QUICK)
    safe, plain = report.models
    detected = np.mean(monotone.predict(X[y == "malware"]) == "malware")
    assert safe.attacked(5).value == safe.clean().value == detected > 0.8
    assert plain.attacked(5).value < 0.5 < plain.clean().value
    assert report.finding.startswith("With changes to 2 of 20 columns, increases only, no attack")
    assert audit(monotone, X, y, protect="malware", **QUICK).models[0].attacked(5).value < 0.2


def test_only_the_protected_class_is_corrupted_and_the_others_give_the_false_alarms():
    model = trees()
    report = audit(model, X, y, protect="malware", **QUICK)
    (found,) = report.models
    others = report.classes["benign"]
    assert found.attacked(5, others) == found.clean(others)
    assert all((right[5] == right[0])[others].all() for right in found.faults.values())
    assert {example.label for example in found.examples} == {"malware"}
    figures = report.to_dict()["models"][0]
    assert figures["false_alarms"]["value"] == np.mean(model.predict(X[others]) == "malware")
    assert figures["classes"][0]["attacked"] is None
    assert "Only the 200 rows of class malware were corrupted" in report.to_html()


def test_a_certificate_for_any_change_covers_a_one_way_audit():
    model = ClippedClassifier(2).fit(X, y)
    (found,) = audit(model, X, y, directions="down", **QUICK).models
    assert found.certified(2).value == model.certify(X).certified_accuracy(y, 2)
    assert found.attacked(5).value > audit(model, X, y, **QUICK).models[0].attacked(5).value


@pytest.fixture(scope="module")
def detector():
    return EvidenceClassifier(2, directions="up", protect="malware", false_alarms=0.1).fit(X, y)


def test_an_audit_takes_the_threat_of_a_filtrun_model_for_both_models(detector):
    report = audit(trees(), X, y, detector, **QUICK)
    malware = y == "malware"
    assert report.threat.describe() == "2 of 20 columns, increases only"
    assert report.threat.protect == "malware"
    proved = detector.certify(X[malware]).certified_accuracy(y[malware], 2)
    assert report.models[1].certified(2).value == proved > 0.3
    for found in report.models:
        changes = [cell for example in found.examples for cell in example.cells]
        assert changes
        assert all(float(after) > float(before) for _, before, after in changes)
    assert audit(detector, X, y, protect=[], **QUICK).threat.protect is None


@pytest.mark.parametrize(
    ("options", "covered"),
    [
        ({"directions": {}}, False),
        ({"directions": "down"}, False),
        ({"directions": {"x0": "up"}}, False),
        ({"directions": {"x0": "up"}, "trusted": range(1, 20), "budgets": 1}, True),
        ({"directions": "up", "protect": "benign"}, True),
    ],
)
def test_a_one_way_certificate_is_quoted_only_within_its_threat(detector, options, covered):
    (found,) = audit(detector, X[:60], y[:60], **QUICK | options).models
    assert (found.certified(1) is not None) == covered
    assert covered or "moves a column the other way" in found.why_unproved


@pytest.mark.parametrize(("step", "covered"), [(StandardScaler(), True), (SimpleImputer(), False)])
def test_a_one_way_certificate_passes_only_steps_that_keep_order(detector, step, covered):
    rows = X[:60].astype(float)
    report = audit(make_pipeline(step.fit(rows), detector), rows, y[:60], **QUICK)
    assert report.threat.one_way
    assert (report.models[0].certified(2) is not None) == covered


def test_sparse_attack_takes_the_threat_of_the_model_that_predict_belongs_to(detector):
    certificate = detector.certify(X)
    detected = certificate.label == "malware"
    options = {"scores": detector.decision_function, "max_queries": 200}
    hit = sparse_attack(detector.predict, X, 3, **options)
    assert (hit.X >= X).all()
    assert not hit.changed[~detected].any()
    assert not hit.success[certificate.radius >= 3].any()
    assert hit.success.sum() >= 0.95 * detector.attack(X, 3).success.sum() > 0
    assert (sparse_attack(detector.predict, X, 3, directions={}, **options).X < X).any()


@pytest.mark.parametrize("share", [0.25, 0.75])
def test_a_moved_threshold_is_certified_and_attacked_where_it_stands(share):
    model = ClippedClassifier(2).fit(X, y)
    model = model.with_threshold(np.quantile(model.decision_function(X), share))
    certificate = model.certify(X)
    for label in model.classes_:
        rows = certificate.label == label
        hit = sparse_attack(model.predict, X[rows], 2, X, model.decision_function, max_queries=200)
        weak = certificate.radius[rows] < 2
        assert not hit.success[~weak].any()
        assert hit.success[weak].mean() > 0.9
    (found,) = audit(model, X, y, **QUICK).models
    assert found.certified(2).value == certificate.certified_accuracy(y, 2)


def test_rows_with_lost_cells_keep_the_radius_that_is_left_to_them():
    model = ClippedClassifier(2).fit(X, y)
    rows = X.copy()
    rows[::2, :3] = np.nan
    certificate = model.certify(rows)
    (found,) = audit(model, rows, y, **QUICK).models
    assert certificate.lost[::2].min() == 3
    assert found.certified(2).value == certificate.certified_accuracy(y, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protect": "trojan"}, "'trojan', and no row to audit has that label"),
        ({"directions": "sideways"}, '"up", "down" or a dict'),
        ({"directions": {"colour": "up"}}, "'colour' is categorical"),
    ],
)
def test_a_threat_that_makes_no_sense_is_refused(options, message):
    frame, labels = mixed_frame(60)
    with pytest.raises(ValueError, match=message):
        audit(ClippedClassifier(1).fit(frame, labels), frame, labels, **options)
