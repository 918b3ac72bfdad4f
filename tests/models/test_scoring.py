import numpy as np
import pytest
from helpers import blobs, readings
from sklearn import config_context
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV

from filtrun import ClippedClassifier, FilTrunRegressor, certified_scorer

CASES = [
    (ClippedClassifier(1), blobs(90, 7, classes=3), False),
    (ClippedClassifier(1), blobs(90, 7, classes=3), True),
    (FilTrunRegressor(budget=1), readings(90), False),
]
WEIGHT = np.random.default_rng(0).integers(4, size=90)


@pytest.mark.parametrize(("model", "data", "balanced"), CASES)
def test_a_weight_counts_as_so_many_copies_of_a_row(model, data, balanced):
    X, y = data
    scorer = certified_scorer(1, balanced)
    copies = np.arange(90).repeat(WEIGHT)
    weighted = scorer(model.fit(X, y), X, y, sample_weight=WEIGHT)
    assert weighted == pytest.approx(scorer(model, X[copies], y[copies]))
    assert weighted != pytest.approx(scorer(model, X, y))
    harm = permutation_importance(model, X, y, scoring=scorer, sample_weight=WEIGHT, n_repeats=1)
    assert harm.importances.any()


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize(("model", "data", "balanced"), CASES[1:])
def test_a_search_passes_its_weights_to_the_scorer(model, data, balanced, several, routing):
    X, y = data
    scorer = certified_scorer(1, balanced)
    train, test = np.arange(50), np.arange(50, 90)
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(
            model.set_fit_request(sample_weight=True) if routing else model,
            {"budget": [1]},
            scoring={"score": scorer} if several else scorer,
            cv=[(train, test)],
            refit=False,
        ).fit(X, y, sample_weight=WEIGHT)
    model.fit(X[train], y[train], sample_weight=WEIGHT[train])
    assert search.cv_results_["mean_test_score"][0] == scorer(model, X[test], y[test], WEIGHT[test])


def test_a_scorer_can_decline_the_weights():
    scorer = certified_scorer(1).set_score_request(sample_weight=False)
    assert not scorer.get_metadata_routing().consumes("score", ["sample_weight"])
