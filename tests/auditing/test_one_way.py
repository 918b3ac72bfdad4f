import numpy as np
import pytest
from helpers import mixed_frame
from lightgbm import LGBMClassifier

from filtrun import ClippedClassifier, audit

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
