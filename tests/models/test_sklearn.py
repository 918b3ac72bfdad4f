import pickle

import numpy as np
import pytest
from helpers import blobs, mixed_frame
from sklearn import clone, config_context
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from filtrun import ClippedClassifier, EvidenceClassifier, FilTrunClassifier, certified_scorer

MODELS = [FilTrunClassifier(), ClippedClassifier(), EvidenceClassifier()]


@parametrize_with_checks(MODELS)
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_column_names_are_checked(model):
    check_dataframe_column_names_consistency(type(model).__name__, model)


@pytest.mark.parametrize("kind", [type(model) for model in MODELS])
def test_a_pickle_keeps_the_certificates(kind):
    frame, y = mixed_frame(classes=3)
    model = kind(groups={"motor": ["heat", "load"]}).fit(frame, y)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.certify(frame).radius, model.certify(frame).radius)


def test_a_search_maximises_certified_accuracy_through_a_safe_pipeline():
    X, y = blobs(300, 15)
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), FilTrunClassifier())
    grid, scorer = {"filtrunclassifier__budget": [0, 2]}, certified_scorer(2)
    search = GridSearchCV(pipeline, grid, scoring=scorer, cv=2, error_score="raise").fit(X, y)
    assert search.cv_results_["mean_test_score"][0] == 0
    best = search.best_estimator_
    assert scorer(search, X, y) == best[-1].certify(best[:-1].transform(X)).certified_accuracy(y, 2)
    assert search.best_score_ > 0.3


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_weights_are_routed_to_fit(model):
    X, y = blobs(80)
    weight = np.arange(80) % 3
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(clone(model).set_fit_request(sample_weight="copies"))
        routed.fit(X, y, copies=weight)
    expected = clone(model).fit(X, y, weight).decision_function(X)
    np.testing.assert_array_equal(routed.decision_function(X), expected)


class Mixer(StandardScaler):
    def transform(self, X):
        return np.cumsum(X, axis=1)


@pytest.mark.parametrize(
    "step",
    [
        PCA(),
        OneHotEncoder(),
        Normalizer(),
        FunctionTransformer(),
        SimpleImputer(add_indicator=True),
        Mixer(),
        make_pipeline(StandardScaler(), PCA()),
    ],
    ids=lambda step: type(step).__name__,
)
def test_nothing_certifies_through_a_step_that_could_spread_a_cell(step):
    X, y = blobs(40)
    with pytest.raises(ValueError, match="might spread one bad cell"):
        certified_scorer(1)(make_pipeline(step, ClippedClassifier()).fit(X, y), X, y)


def test_another_model_has_no_certified_score():
    X, y = blobs(40)
    with pytest.raises(TypeError, match="gives no certificates"):
        certified_scorer(1)(LogisticRegression().fit(X, y), X, y)
