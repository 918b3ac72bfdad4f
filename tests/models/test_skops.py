import numpy as np
import pytest
import skops.io
from sheets import FEATURES, log_frame, log_rows
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

from filtrun import ClippedClassifier, ErasureClassifier, VoteClassifier, Windowed

TREE = make_pipeline(
    OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    DecisionTreeClassifier(random_state=0),
)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "model",
    [
        Windowed(ClippedClassifier(budget=2), length=2),
        ErasureClassifier(TREE),
        VoteClassifier(TREE),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_with_categories_survives_the_format_that_mlflow_saves(model):
    log = log_frame(log_rows())
    X = log[FEATURES].with_columns(code=np.array(["1.1", "1.10", "7"] * 20))
    X = X if isinstance(model, Windowed) else X.to_pandas()
    expected = model.fit(X, log["state"]).certify(X)
    saved = skops.io.dumps(model)
    found = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved)).certify(X)
    np.testing.assert_array_equal(found.label, expected.label)
    np.testing.assert_array_equal(found.radius, expected.radius)
