import numpy as np
import pytest
from helpers import blobs
from sheets import log_rows, saved

from filtrun import ClippedClassifier
from filtrun.files.training_table import read_training
from filtrun.jobs.choosing import choose_model, pick
from filtrun.jobs.evaluation import evaluate
from filtrun.jobs.fitting import fit_table
from filtrun.jobs.splitting import folds
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.models.registry import KINDS


def test_folds_spread_each_class_and_never_hold_out_its_only_row():
    y = np.array([0] * 50 + [1] * 10 + [2] * 2 + [3])
    fold = folds(y, 5)
    assert [np.bincount(fold[y == c]).tolist() for c in (0, 1)] == [[10] * 5, [2] * 5]
    assert len(set(fold[y == 2])) == 2
    assert fold[-1] == -1


def test_a_constant_answer_does_not_win_though_it_is_certified_on_most_rows():
    y = np.array([0] * 950 + [1] * 50)
    constant, useful = np.where(y == 0, 9, -1), np.where(np.arange(1000) % 10, 0, -1)
    assert pick({"constant": constant, "useful": useful}, y, 3) == "useful"
    assert pick({"useful": useful, "constant": constant}, y, 3) == "useful"


def test_the_first_candidate_wins_a_near_tie_and_loses_to_a_clear_lead():
    y, first = np.arange(200) % 2, np.repeat([3, 0], 100)
    near, clear = np.repeat([0, 3, 0], [10, 102, 88]), np.repeat([3, 0], [130, 70])
    assert pick({"first": first, "second": near}, y, 3) == "first"
    assert pick({"first": first, "second": clear}, y, 3) == "second"


def test_thirty_rows_with_a_class_of_one_row_are_enough():
    X, y = blobs(30, shift=2)
    y[0], steps = 2, []
    choice = choose_model(X, y, progress=lambda share, text: steps.append(share))
    assert {trial.kind for trial in choice.trials} == set(KINDS)
    assert type(choice.model) is KINDS[choice.kind]
    assert choice.model.classes_.tolist() == [0, 1, 2]
    assert choice.model.score(X, y) > 0.9
    assert steps == sorted(steps)


def test_a_named_kind_is_fitted_without_trials_and_a_bad_setting_is_refused():
    X, y = blobs(60)
    choice = choose_model(X, y, "filtrun", budget=2)
    assert (type(choice.model), choice.model.budget_, choice.trials) == (KINDS["filtrun"], 2, ())
    with pytest.raises(ValueError, match="budget=4 or less"):
        choose_model(X, y, budget=5)


def test_the_figures_come_from_rows_that_no_fit_and_no_choice_saw(tmp_path, monkeypatch):
    table = read_training(saved(tmp_path, log_rows(100)), "state")
    seen = []
    for real in (CertifiedClassifier.fit, CertifiedClassifier.certify):

        def spy(self, X, *rest, real=real):
            seen.append(set(getattr(X, "data", X)["wear"]))
            return real(self, X, *rest)

        monkeypatch.setattr(CertifiedClassifier, real.__name__, spy)
    fit = fit_table(table)
    assert (fit.fitted_rows, fit.evaluation.overall.rows, len(seen[-1])) == (80, 20, 20)
    assert len(seen) > 10
    assert seen[-1].isdisjoint(set().union(*seen[:-1]))


def test_an_evaluation_agrees_with_the_certificate():
    X, y = blobs(300, classes=3)
    model = ClippedClassifier(budget=1).fit(X[:150], y[:150])
    X, y = X[150:], np.where(np.arange(150) < 6, 7, y[150:])
    figures, certificate = evaluate(model, X, y), model.certify(X)
    assert figures.overall.clean.value == certificate.certified_accuracy(y, 0)
    assert figures.overall.certified.value == certificate.certified_accuracy(y, 1)
    by_class = [each.certified.value for each in figures.by_class.values()]
    assert np.mean(by_class) == pytest.approx(certificate.certified_accuracy(y, 1, balanced=True))
    assert (figures.majority, figures.never_given) == (48 / 150, [])  # 7 is no class of its own.
    zeros = X[certificate.label == 0][:3]
    assert evaluate(model, zeros, [0, 1, 7]).never_given == [1]
