import numpy as np
import pytest

from filtrun import ClippedClassifier, EvidenceClassifier


@pytest.mark.parametrize("kind", [ClippedClassifier, EvidenceClassifier])
def test_a_models_attack_keeps_a_group_one_hot_where_that_moves_the_label(kind):
    rng = np.random.default_rng(1)
    y = np.arange(90) % 2
    colour = np.where(rng.random(90) < 0.85, y, 2)
    X = np.column_stack([np.eye(3)[colour], rng.normal(size=(90, 4)) + y[:, None]])
    model = kind(1, groups={"colour": [0, 1, 2]}).fit(X, y)
    hit = model.attack(X, 2)
    one_hot = np.isin(hit.X[:, :3], [0, 1]).all(axis=1) & (hit.X[:, :3].sum(axis=1) == 1)
    assert hit.changed[one_hot, :3].any(axis=1).sum() > 10
    for row in np.flatnonzero(~one_hot):
        recoloured = np.column_stack([np.eye(3), np.tile(hit.X[row, 3:], (3, 1))])
        assert hit.success[row]
        assert hit.label[row] not in model.predict(recoloured)
