"""What `filtrun fit` makes of its figures: the bad news, and what to try."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from filtrun.estimates import Estimate
from filtrun.phrases import clipped, listed
from filtrun.selection.figures import TEST_FILE, Figures, Sample
from filtrun.selection.fit import Fit
from filtrun.task import CLASSIFICATION, REGRESSION

# A candidate that certified this much more than the winner needs a word on why it lost.
_STRIKING_LEAD = 0.1
# One accuracy is far below another if it is this much lower, and chance cannot explain it.
_FAR_BELOW = 0.2
# A model that certifies a smaller share of the rows has no guarantee to speak of.
_NEXT_TO_NOTHING = 0.05
# A class is rare if it has under this part of an equal share of the rows.
_RARE = 0.75
# Trees with less than this share of a regressor's clean error lean on what it has to do without.
_FAR_AHEAD = 0.5
_LOWER_BUDGET = "a lower --budget (filtrun sweep shows what each one costs)"
_SPARE_COLUMNS = "Give a lower --budget, or --trust the columns that cannot be changed."


def headlines(fit: Fit) -> Iterator[str]:
    """What the user must know before all else: that the model is trivial, or proves nothing."""
    model = fit.choice.model
    task = fit.rows.task
    if getattr(model, "is_constant_", False):
        remedy = _SPARE_COLUMNS if model.budget_ else "Give more rows, or other columns."
        yield f"This model is a constant: it gives every row the same answer. {remedy}"
    elif fit.figures is not None and fit.measured is not None:
        yield from _HEADLINES[task](fit, fit.figures, fit.measured)
    if not model.budget_:
        yield (
            f"This model is built to withstand nothing: at budget 0, {task.proved_name} "
            f"{task.figure_name} is only clean {task.figure_name}. A higher --budget needs several "
            "columns that each tell of the target."
        )


def advice(fit: Fit) -> Iterator[str]:
    """What to try, if the model falls behind the trees or a rival, or proves little."""
    if fit.figures is not None and fit.measured is not None:
        yield from _ADVICE[fit.rows.task](fit, fit.figures, fit.measured)


def _accuracy_headlines(fit: Fit, figures: Figures, measured: Sample) -> Iterator[str]:
    model = fit.choice.model
    protect = model.threat_.protect
    yield from _no_better(figures, measured) if protect is None else _no_detector(figures, protect)
    if not figures.get("rows", protect):
        return
    certified = figures.estimate("certified_accuracy", protect)
    if model.budget_ and certified.value < _NEXT_TO_NOTHING:
        how_much = "next to nothing" if certified.value else "nothing"
        yield (
            f"This model certifies {how_much} at {model.threat_.describe()}: "
            f"{certified.value:.1%} of the rows."
        )
    if fit.saved and (saved := fit.saved.get("certified_accuracy", protect)) < certified.low:
        yield (
            f"The saved model is weaker than the fits that were measured: it certifies {saved:.1%} "
            "of the same rows, though it has learned them. Try a lower --budget, or another --seed."
        )


def _no_better(figures: Figures, measured: Sample) -> Iterator[str]:
    clean = figures.estimate("clean_accuracy")
    majority = figures.get("commonest_class_share")
    is_clear = CLASSIFICATION.beats(clean.value, majority) and clean.low > majority
    if is_clear or len(figures.labels) == 1:
        return
    is_ahead = clean.value > majority and not np.isclose(clean.value, majority)
    how_much = "not clearly" if is_ahead else "no"
    commonest = CLASSIFICATION.constant(measured.y, measured.weight)
    yield (
        f"This model is {how_much} better than always answering {clipped(commonest)}, the "
        f"commonest class: it is right on {clean.value:.1%} of the rows, and that answer on "
        f"{majority:.1%}."
    )
    if _beats_chance(figures, "clean_accuracy"):
        yield f"Its mean accuracy over the classes is {_balanced(figures, 'clean_accuracy'):.1%}."


def _no_detector(figures: Figures, protect: Any) -> Iterator[str]:
    if not figures.get("rows", protect) or figures.get("false_alarms") is None:
        return
    detected = figures.estimate("clean_accuracy", protect)
    alarms = figures.estimate("false_alarms")
    if detected.low <= alarms.high or not _beats_chance(figures, "clean_accuracy"):
        yield (
            f"This model is not clearly better than a constant answer: it gives {clipped(protect)} "
            f"to {detected.value:.1%} of that class's rows, and {alarms.value:.1%} of others."
        )


def _balanced(figures: Figures, name: str) -> float:
    return float(np.mean([figures.get(name, label) for label in figures.labels]))


def _beats_chance(figures: Figures, name: str) -> bool:
    return CLASSIFICATION.beats(_balanced(figures, name), 1 / len(figures.labels))


def _accuracy_advice(fit: Fit, figures: Figures, measured: Sample) -> Iterator[str]:
    choice = fit.choice
    model = choice.model
    protect = model.threat_.protect
    if unmeasured := [each for each in model.classes_.tolist() if not figures.get("rows", each)]:
        yield f"No held-out row has the class: {listed(unmeasured)}."
    chosen = next((each for each in choice.candidates if each.kind == choice.kind), None)
    is_test_file = figures.get("method") == TEST_FILE
    if is_test_file and chosen and _is_far_below(figures.estimate("clean_accuracy"), chosen.clean):
        yield (
            f"Held-out training rows gave {chosen.clean:.1%} clean accuracy, so the rows of "
            "--test seem to differ from them. Training rows from the same conditions would help."
        )
    yield from _weak_classes(model, figures, measured)
    clean = figures.get("clean_accuracy", protect)
    if clean and 2 * figures.get("certified_accuracy", protect) < clean:
        yield (
            f"Most right answers have a radius under {model.threat_.describe()}: too few columns "
            f"each tell the classes apart. Try {_LOWER_BUDGET}, or more such columns."
        )
    for rival in choice.candidates:
        if chosen and rival.proved > chosen.proved + _STRIKING_LEAD:
            yield (
                f"The {rival.kind} model certified more, {rival.proved:.1%}, and was passed over "
                "because the choice also weighs each class's clean accuracy. "
                f"--model {rival.kind} fits it anyway."
            )


def _is_far_below(share: Estimate, other: float) -> bool:
    return other > max(share.value + _FAR_BELOW, share.high)


def _weak_classes(model: Any, figures: Figures, measured: Sample) -> Iterator[str]:
    """The classes whose recall is far below the trees', or without trees is 0."""
    classes = CLASSIFICATION.classes(measured.y)
    recall = {label: figures.estimate("clean_accuracy", label) for label in classes}
    trees = {label: figures.get("trees_accuracy", label) for label in classes}
    weak = []
    if figures.get("trees_accuracy") is None:
        known = model.classes_.tolist()
        weak = [label for label in classes if label in known and not recall[label].value]
        finding = f"Recall is 0 for {listed(weak)}."
    elif _beats_chance(figures, "trees_accuracy"):
        weak = [label for label in classes if _is_far_below(recall[label], trees[label])]
        named = [
            f"{clipped(label, 20)} ({recall[label].value:.0%}, not {trees[label]:.0%})"
            for label in weak
        ]
        finding = f"Recall is far below the trees' for {listed(named)}."
    if not weak:
        return

    remedies = []
    rarest = min(measured.weight[classes[label]].sum() for label in weak) / measured.weight.sum()
    if getattr(model, "false_alarms", None):
        remedies.append("a higher --false-alarms")
    elif not model.class_weight and rarest * len(classes) < _RARE:
        remedies.append("--class-weight balanced")
    if model.budget_:
        remedies.append(_LOWER_BUDGET)
    remedies.append("more columns that each tell such rows apart")
    yield f"{finding} What would help: {', or '.join(remedies)}."


def _error_headlines(fit: Fit, figures: Figures, measured: Sample) -> Iterator[str]:
    budget = fit.choice.model.budget_
    constant = figures.get("constant_error")
    if not REGRESSION.beats(figures.get("clean_error"), constant):
        remedy = _SPARE_COLUMNS if budget else "Give more rows, or other columns."
        yield f"This model is hardly better than a constant, even on clean rows. {remedy}"
    elif budget and not REGRESSION.beats(figures.get("worst_error"), constant):
        yield f"In the worst case this model is hardly better than a constant. {_SPARE_COLUMNS}"


def _error_advice(fit: Fit, figures: Figures, measured: Sample) -> Iterator[str]:
    trees = figures.get("trees_error")
    is_far_ahead = trees is not None and trees < _FAR_AHEAD * figures.get("clean_error")
    if fit.choice.model.budget_ and is_far_ahead:
        yield (
            "Trees are far ahead on clean rows. The target may rest on a few columns, and then no "
            f"model can be robust. {_SPARE_COLUMNS}"
        )


_HEADLINES = {CLASSIFICATION: _accuracy_headlines, REGRESSION: _error_headlines}
_ADVICE = {CLASSIFICATION: _accuracy_advice, REGRESSION: _error_advice}
