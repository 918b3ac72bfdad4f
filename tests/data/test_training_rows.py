import numpy as np

from filtrun.data.training_rows import NO_FOLD, kin_folds, stretch_folds


def test_rows_without_kin_are_cut_into_stretches_of_their_class():
    y = np.array([0] * 50 + [1] * 10 + [2] * 2 + [3])
    fold = kin_folds(y, np.arange(len(y)), 5)
    assert (fold == stretch_folds(y, 5)).all()
    assert fold[:50].tolist() == np.repeat(range(5), 10).tolist()
    assert fold[-1] == NO_FOLD


def test_a_family_shares_a_fold_and_no_fold_has_all_of_a_class():
    rng = np.random.default_rng(0)
    for _ in range(200):
        rows = rng.integers(2, 40)
        y = rng.integers(4, size=rows)
        kin = rng.integers(rng.integers(1, 12), size=rows)
        fold = kin_folds(y, kin, 3)
        assert all(len(set(fold[kin == family])) == 1 for family in kin)
        assert all(set(y[fold != held]) == set(y) for held in range(3))
