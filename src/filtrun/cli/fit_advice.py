"""What `filtrun fit` makes of its figures: the bad news, and what to try."""

from collections.abc import Iterator
from typing import Any

from filtrun.estimates import Estimate
from filtrun.jobs.choosing import Choice
from filtrun.jobs.evaluation import Evaluation
from filtrun.jobs.fitting import Figures
from filtrun.models.certified_classifier import CertifiedClassifier
from filtrun.phrases import clipped, listed
from filtrun.report.accuracy import Accuracy

# A candidate that certified this much more than the winner needs a word on why it lost.
_STRIKING_LEAD = 0.1
# One accuracy is far below another if it is this much lower, and chance cannot explain it.
_FAR_BELOW = 0.2
# A model that certifies a smaller share of the rows has no guarantee to speak of.
_NEXT_TO_NOTHING = 0.05
# A class is rare if it has under this part of an equal share of the rows.
_RARE = 0.75
_LOWER_BUDGET = "a lower --budget (filtrun sweep shows what each one costs)"


def headlines(model: CertifiedClassifier, figures: Figures | None) -> list[str]:
    """What the user must know before all else: that the model is trivial, or proves nothing."""
    protect = model.threat_.protect
    sentences: list[str] = []
    if figures:
        ours = figures.model
        sentences += _no_better(ours) if protect is None else _no_detector(ours, protect)
        attacked = _attacked(ours, protect)
        if attacked and model.budget_ and attacked.certified.value < _NEXT_TO_NOTHING:
            how_much = "next to nothing" if attacked.certified.value else "nothing"
            sentences.append(
                f"This model certifies {how_much} at {model.threat_.describe()}: "
                f"{attacked.certified.value:.1%} of the rows."
            )
        saved = _attacked(figures.saved, protect) if figures.saved else None
        if attacked and saved and saved.certified.value < attacked.certified.low:
            sentences.append(
                "The saved model is weaker than the fits that were measured: it certifies "
                f"{saved.certified.value:.1%} of the same rows, though it has learned them. "
                "Try a lower --budget, or another --seed."
            )
    if not model.budget_:
        sentences.append(
            "This model is built to withstand nothing: at budget 0, certified accuracy is only "
            "clean accuracy. A higher --budget needs several columns that tell the classes apart."
        )
    return sentences


def advice(choice: Choice, figures: Figures) -> Iterator[str]:
    """What to try, if a class falls behind, little is certified, or a rival certified much more."""
    model = choice.model
    yield from _drift(choice, figures)
    if figures.trees is None:
        yield from _classes_missed(model, figures.model)
    elif figures.trees.beats_chance:
        yield from _classes_behind(model, figures.model, figures.trees)
    attacked = _attacked(figures.model, model.threat_.protect)
    if attacked and 2 * attacked.certified.value < attacked.clean.value:
        yield (
            f"Most right answers have a radius under {model.threat_.describe()}: too few columns "
            f"each tell the classes apart. Try {_LOWER_BUDGET}, or more such columns."
        )
    certified = {each.kind: each.certified for each in choice.candidates}
    for kind, share in certified.items():
        if share > certified[choice.kind] + _STRIKING_LEAD:
            yield (
                f"The {kind} model certified more, {share:.1%}, and was passed over because "
                "the choice also weighs each class's clean accuracy. "
                f"--model {kind} fits it anyway."
            )


def _attacked(ours: Evaluation, protect: Any) -> Accuracy | None:
    """The figures of the rows that an attacker goes after, if there are any."""
    return ours.overall if protect is None else ours.by_class.get(protect)


def _no_better(ours: Evaluation) -> Iterator[str]:
    clean = ours.overall.clean
    if len(ours.by_class) == 1 or (ours.beats_commonest_class and clean.low > ours.majority):
        return
    how_much = "no" if clean.value <= ours.majority else "not clearly"
    yield (
        f"This model is {how_much} better than always answering {clipped(ours.commonest_class)}, "
        f"the commonest class: it is right on {clean.value:.1%} of the rows, and that answer on "
        f"{ours.majority:.1%}."
    )
    if ours.beats_chance:
        yield f"Its mean accuracy over the classes is {ours.mean_recall:.1%}."


def _no_detector(ours: Evaluation, protect: Any) -> Iterator[str]:
    attacked = ours.by_class.get(protect)
    alarms = ours.false_alarms(protect)
    if attacked and alarms and (attacked.clean.low <= alarms.high or not ours.beats_chance):
        yield (
            f"This model is not clearly better than a constant answer: it gives {clipped(protect)} "
            f"to {attacked.clean.value:.1%} of that class's rows, and {alarms.value:.1%} of others."
        )


def _drift(choice: Choice, figures: Figures) -> Iterator[str]:
    """A word on a test file whose rows do far worse than held-out training rows did."""
    clean = figures.model.overall.clean
    chosen = [each for each in choice.candidates if each.kind == choice.kind]
    is_test_file = figures.saved is None
    if is_test_file and chosen and _is_far_below(clean, chosen[0].clean):
        yield (
            f"Held-out training rows gave {chosen[0].clean:.1%} clean accuracy, so the rows of "
            "--test seem to differ from them. Training rows from the same conditions would help."
        )


def _is_far_below(share: Estimate, other: float) -> bool:
    return other > max(share.value + _FAR_BELOW, share.high)


def _classes_missed(model: CertifiedClassifier, ours: Evaluation) -> Iterator[str]:
    known = model.classes_.tolist()
    missed = [
        label for label, each in ours.by_class.items() if label in known and not each.clean.value
    ]
    if missed:
        yield f"Recall is 0 for {listed(missed)}. {_remedies(model, ours, missed)}"


def _classes_behind(
    model: CertifiedClassifier, ours: Evaluation, trees: Evaluation
) -> Iterator[str]:
    behind = {}
    for label, accuracy in ours.by_class.items():
        recall = accuracy.clean
        theirs = trees.by_class[label].clean.value
        if _is_far_below(recall, theirs):
            behind[label] = f"{clipped(label, 20)} ({recall.value:.0%}, not {theirs:.0%})"
    if behind:
        yield (
            f"Recall is far below the trees' for {listed(list(behind.values()))}. "
            f"{_remedies(model, ours, list(behind))}"
        )


def _remedies(model: CertifiedClassifier, ours: Evaluation, labels: list[Any]) -> str:
    """What would raise the recall of some classes."""
    remedies = []
    rarest = min(ours.class_shares[label] for label in labels)
    if getattr(model, "false_alarms", None):
        remedies.append("a higher --false-alarms")
    elif not model.class_weight and rarest * len(ours.by_class) < _RARE:
        remedies.append("--class-weight balanced")
    if model.budget_:
        remedies.append(_LOWER_BUDGET)
    remedies.append("more columns that each tell such rows apart")
    return f"What would help: {', or '.join(remedies)}."
