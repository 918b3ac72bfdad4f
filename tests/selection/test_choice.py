import numpy as np
import pytest
from helpers import blobs, only_kinds

from filtrun import ClippedClassifier, ErasureClassifier, EvidenceClassifier, FilTrunClassifier
from filtrun.selection import choice as choosing
from filtrun.selection.choice import Standing, choose_model, compare
from filtrun.selection.figures import Sample
from filtrun.selection.splits import LabelledRows, judged_rows
from filtrun.task import CLASSIFICATION, Losses


def standings(y, **radii):
    losses = {kind: Losses(1.0 * (each < 0), 1.0 * (each < 3)) for kind, each in radii.items()}
    return [each.standing for each in compare(CLASSIFICATION, losses, Sample.plain(y))]


def labelled(X, y):
    return LabelledRows.of(X, y, CLASSIFICATION)


@pytest.fixture
def quick_kinds(monkeypatch):
    only_kinds(monkeypatch, "clipped", "filtrun")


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
    assert standings(y, a=first, b=clear) == [Standing.WORSE_SCORE, Standing.CHOSEN]


def test_thirty_rows_with_a_class_of_one_row_are_enough(quick_kinds):
    X, y = blobs(30, shift=2)
    y[0] = 2
    choice = choose_model(labelled(X, y))
    assert [each.kind for each in choice.candidates] == ["clipped", "filtrun"]
    assert choice.model.classes_.tolist() == [0, 1, 2]
    assert choice.model.score(X, y) > 0.9


def test_a_named_kind_is_fitted_without_trials_and_a_bad_setting_is_refused():
    rows = labelled(*blobs(60))
    choice = choose_model(rows, "filtrun", budget=2)
    assert (type(choice.model), choice.model.budget_) == (FilTrunClassifier, 2)
    assert not choice.partitions
    with pytest.raises(ValueError, match="budget=4 or less"):
        choose_model(rows, budget=5)


def test_a_rival_that_cannot_be_fitted_is_out_with_its_reason(quick_kinds, monkeypatch):
    def refuse(*_, **__):
        raise ValueError("Too wide.")

    monkeypatch.setattr(FilTrunClassifier, "fit", refuse)
    choice = choose_model(labelled(*blobs(60)), measure=True)
    assert type(choice.model) is ClippedClassifier
    assert choice.refusals == {"filtrun": "Too wide."}
    assert choice.unused.sum() == 60


def test_the_network_is_left_out_at_a_budget_for_which_it_has_too_many_units(monkeypatch):
    only_kinds(monkeypatch, "clipped", "erasure")
    monkeypatch.setattr(ErasureClassifier, "fit", lambda *_, **__: pytest.fail("Fitted."))
    choice = choose_model(labelled(*blobs(60, 36, shift=3)))
    assert (choice.kind, choice.model.budget_, choice.refusals) == ("clipped", 3, {})


def test_a_slow_rival_that_is_clearly_behind_is_dropped_after_two_parts(monkeypatch):
    only_kinds(monkeypatch, "clipped", "erasure")
    fits = []
    fit = ErasureClassifier.fit

    def mislearn(model, X, y, sample_weight):
        fits.append(model)
        return fit(model, X, 1 - y)

    monkeypatch.setattr(ErasureClassifier, "fit", mislearn)
    choice = choose_model(labelled(*blobs(60, shift=3)), measure=True, budget=1)
    assert (choice.kind, len(fits), choice.unused.sum()) == ("clipped", 2, 30)
    assert "clearly behind the clipped model" in choice.refusals["erasure"]


def test_the_rows_that_measure_took_no_part_in_the_choice(quick_kinds, monkeypatch):
    compared = []

    def spy(task, losses, sample, *rest):
        compared.extend(sample.original)
        return compare(task, losses, sample, *rest)

    monkeypatch.setattr(choosing, "compare", spy)
    choice = choose_model(labelled(*blobs(100)), measure=True)
    measured = judged_rows(choice.partitions)[choice.unused]
    assert len(measured) == len(compared) == 50
    assert set(measured).isdisjoint(compared)


def test_an_automatic_budget_counts_only_the_columns_that_the_model_reads():
    X, y = blobs(1000, 5, shift=3)
    noise = np.random.default_rng(1).normal(size=(1000, 35))
    choice = choose_model(labelled(np.hstack([X, noise]), y), "evidence", measure=True)
    assert (type(choice.model), choice.model.budget_) == (EvidenceClassifier, 1)
    assert choice.unused.all()


@pytest.mark.parametrize(("telling", "budget"), [(2, 1), (3, 2), (64, 4)])
def test_an_automatic_budget_is_the_largest_that_costs_little_against_one(telling, budget):
    y = np.arange(400) % 2
    X = np.random.default_rng(0).normal(size=(400, 64))
    X[:, :telling] += 6 * y[:, None]
    choice = choose_model(labelled(X, y), "filtrun")
    assert choice.model.budget_ == budget
    assert choice.model.score(X, y) > 0.95
    assert choose_model(labelled(X, y), "filtrun", budget=4).model.budget_ == 4


def test_only_a_very_long_table_with_no_small_class_leaves_parts_unmeasured(monkeypatch):
    def parts(X, y):
        choice = choose_model(labelled(X, y), "clipped", measure=True)
        return len(choice.partitions), choice.parts_skipped

    X, y = blobs(2400, 3)
    assert parts(X, y) == (5, 0)
    monkeypatch.setattr(choosing, "_VERY_LONG", X.size - 1)
    assert parts(X, y) == (2, 3)
    y[:100] = 2
    assert parts(X, y) == (5, 0)
