import numpy as np
import pytest
from scipy import sparse

from filtrun import ClippedClassifier, FilTrunClassifier
from filtrun.models import predictor


@pytest.mark.parametrize("kind", [ClippedClassifier, FilTrunClassifier])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, bool])
def test_thin_rows_that_share_one_array_get_their_dense_forms_answers(kind, dtype, monkeypatch):
    rng = np.random.default_rng(0)
    y = np.arange(300) % 3
    shares = np.where(np.arange(400) % 40 == y[:, None], 0.7, 0.02)
    X = (rng.random(shares.shape) < shares) * rng.uniform(1, 2, shares.shape)
    model = kind(budget=2).fit(X.astype(dtype), y)
    X[::9, 1] = np.nan
    X[5] = 0
    X = X.astype(dtype)
    matrix = sparse.csr_array(X)
    assert model._tiling._is_mostly_zeros(model._table(matrix))
    # Tiles of seven rows leave a shorter one at the end.
    monkeypatch.setattr(predictor, "_CELLS_TO_FILL", 6 * X.shape[1])

    found = model.certify(matrix)
    expected = model.certify(X)
    assert expected.radius.any()
    for field in ("label", "radius", "lost"):
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))
    np.testing.assert_array_equal(model.explain(matrix).evidence, model.explain(X).evidence)
    np.testing.assert_array_equal(model.attack(matrix).X.toarray(), model.attack(X).X)
