import numpy as np
import skops.io
from sheets import FEATURES, log_frame, log_rows

from filtrun import ClippedClassifier


def test_a_model_with_categories_survives_the_format_that_mlflow_saves():
    log = log_frame(log_rows())
    X = log[FEATURES].with_columns(code=np.array(["1.1", "1.10", "7"] * 20))
    model = ClippedClassifier(budget=2).fit(X, log["state"])
    expected = model.predict_proba(X)
    saved = skops.io.dumps(model)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    np.testing.assert_array_equal(loaded.predict_proba(X), expected)
