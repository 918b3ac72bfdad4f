import numpy as np
import pytest
from helpers import blobs

from filtrun import ClippedClassifier, EvidenceClassifier, FilTrunClassifier
from filtrun.jobs import choosing
from filtrun.jobs.choosing import Standing, choose_model, compare
from filtrun.jobs.evaluation import Truth
from filtrun.jobs.holding_out import LabelledRows
from filtrun.models.certified_classifier import CertifiedClassifier


def standings(y, **radii):
    return [each.standing for each in compare(radii, Truth.plain(y), 3)]


@pytest.fixture
def quick_kinds(monkeypatch):
    monkeypatch.setattr(choosing, "PREFERENCE", ("clipped", "filtrun"))


def test_a_constant_answer_does_not_win_though_it_is_certified_on_most_rows():
    y = np.array([0] * 950 + [1] * 50)
    constant = np.where(y == 0, 9, -1)
    useful = np.where(np.arange(1000) % 10, 0, -1)
    guessing = np.where(np.arange(1000) % 2, 0, -1)
    assert standings(y, a=constant, b=useful) == [Standing.NEARLY_CONSTANT, Standing.CHOSEN]
    assert standings(y, a=useful, b=constant) == [Standing.CHOSEN, Standing.NEARLY_CONSTANT]
    assert standings(y, a=guessing, b=constant) == [Standing.CHOSEN, Standing.GUESSES]


def test_the_first_candidate_wins_a_near_tie_and_loses_to_a_clear_lead():
    y = np.arange(200) % 2
    first = np.repeat([3, 0], 100)
    near = np.repeat([0, 3, 0], [10, 102, 88])
    clear = np.repeat([3, 0], [130, 70])
    assert standings(y, a=first, b=near) == [Standing.CHOSEN, Standing.NO_CLEAR_GAIN]
    assert standings(y, a=first, b=clear) == [Standing.LOWER_SCORE, Standing.CHOSEN]


def test_thirty_rows_with_a_class_of_one_row_are_enough(quick_kinds):
    X, y = blobs(30, shift=2)
    y[0] = 2
    steps = []
    choice = choose_model(LabelledRows.of(X, y), progress=lambda share, _: steps.append(share))
    assert [each.kind for each in choice.candidates] == ["clipped", "filtrun"]
    assert choice.model.classes_.tolist() == [0, 1, 2]
    assert choice.model.score(X, y) > 0.9
    assert steps == sorted(steps)


def test_a_named_kind_is_fitted_without_trials_and_a_bad_setting_is_refused():
    rows = LabelledRows.of(*blobs(60))
    choice = choose_model(rows, "filtrun", budget=2)
    assert (type(choice.model), choice.model.budget_) == (FilTrunClassifier, 2)
    assert not choice.held_out.partitions
    with pytest.raises(ValueError, match="budget=4 or less"):
        choose_model(rows, budget=5)


def test_a_rival_that_cannot_be_fitted_is_out_with_its_reason(quick_kinds, monkeypatch):
    def refuse(*_):
        raise ValueError("Too wide.")

    monkeypatch.setattr(FilTrunClassifier, "fit", refuse)
    choice = choose_model(LabelledRows.of(*blobs(60)), measure=True)
    assert type(choice.model) is ClippedClassifier
    assert choice.held_out.refusals == {"filtrun": "Too wide."}
    assert choice.unused.sum() == 60


def test_the_rows_that_measure_took_no_part_in_the_choice(quick_kinds, monkeypatch):
    compared = []

    def spy(radii, truth, *rest, **more):
        compared.extend(truth.original)
        return compare(radii, truth, *rest, **more)

    monkeypatch.setattr(choosing, "compare", spy)
    choice = choose_model(LabelledRows.of(*blobs(100)), measure=True)
    measured = choice.held_out.rows[choice.unused]
    assert len(measured) == len(compared) == 50
    assert set(measured).isdisjoint(compared)


def test_a_long_table_takes_two_slow_fits_and_all_fits_share_one_budget(monkeypatch):
    fits = []
    real = CertifiedClassifier.fit

    def spy(self, X, *rest):
        real(self, X, *rest)
        fits.append((type(self), len(X), self.budget_))
        return self

    monkeypatch.setattr(CertifiedClassifier, "fit", spy)
    X, y = blobs(2000, 5, shift=3)
    noise = np.random.default_rng(1).normal(size=(2000, 35))
    choice = choose_model(LabelledRows.of(np.hstack([X, noise]), y), measure=True)
    assert [rows for _, rows, _ in fits] == [1600, 1600, 1600, 2000]
    assert fits[0][0] is EvidenceClassifier
    # By all 40 columns the budget would be 3.
    assert {budget for *_, budget in fits} == {choice.model.budget_} == {1}
