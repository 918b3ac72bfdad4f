"""What `audit` returns, with the words that the page and the terminal share."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.estimates import Estimate
from filtrun.phrases import amount, bound, listed
from filtrun.report.base_audit import BaseAudit, plain_figures
from filtrun.report.findings import LabelFindings, NamedFigures, ValueFindings

# The smallest step that one decimal place of a percentage can show.
_STEP = 0.001


def percent(share: float) -> str:
    """A share to one decimal place. Only none is 0%, and only all is 100%."""
    if 0 < share < 1:
        share = min(max(share, _STEP), 1 - _STEP)
    return f"{share:.1%}"


class Audit(BaseAudit[LabelFindings]):
    """What `audit` found for a classifier and then its baseline. Figures are accuracies.

    Attributes
    ----------
    finding : str
        The result in a few sentences.
    table : polars.DataFrame
        Each model's accuracy at each budget.
    unit_table : polars.DataFrame
        Each model's accuracy with one unit broken in every row.
    models : tuple
        Each model's figures: `clean()`, `certified(k)`, `attacked(k)`, `faulted(name, k)`,
        `lasting` and `examples`.
    threat : Threat
        What the attacker could do. Its budget, `budget`, is the one that the finding is about.
    classes : dict
        Each class's places among the audited rows.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from filtrun import ClippedClassifier, audit
    >>> X, y = load_wine(return_X_y=True)
    >>> model = ClippedClassifier(budget=1).fit(X[::2], y[::2])
    >>> report = audit(model, X[1::2], y[1::2], budgets=[1, 2], max_queries=20)
    >>> report.threat.describe()
    '1 of 13 columns'
    >>> report.table["budget"].to_list()
    [0, 1, 2]
    >>> found = report.models[0]
    >>> found.certified(1).value <= found.attacked(1).value <= found.clean().value
    True
    """

    figure_name = "accuracy"
    proof_name = "certified"

    @property
    def finding(self) -> str:
        """The result in a few sentences. A model that a constant equals gets no praise."""
        useful = list(filter(self.beats_constant, self.models))
        sentences = [self._no_better(model) for model in self.models if model not in useful]
        if useful:
            threat = self.threat.describe()
            conditions = f"changes to {threat}" if self.threat.one_way else f"{threat} corrupted"
            sentences.append(f"With {conditions}, {', while '.join(map(self._clause, useful))}.")
            sentences.append(self._random_faults(useful))
        if len(useful) == 2:
            sentences += self._unequal_alarms() or self._leads()
        return " ".join(sentences)

    @property
    def unit_table(self) -> pl.DataFrame:
        """A row for each model and unit, worst first: accuracy under each fault on that unit."""
        return pl.DataFrame(
            [
                {"model": model.name, "unit": unit, **accuracies}
                for model in self.models
                for unit, accuracies in model.lasting.by_unit.items()
            ]
        )

    @cached_property
    def classes(self) -> dict[Any, Array]:
        """Each class's rows."""
        return self.task.classes(self.y)

    @cached_property
    def weakest_classes(self) -> list[Any]:
        """The classes, from the one on which the models' mean accuracy at `budget` is lowest."""

        def strength(label: Any) -> float:
            rows = self.classes[label]
            figures = (
                model.certified(self.budget, rows) or model.attacked(self.budget, rows)
                for model in self.models
            )
            return sum(figure.value for figure in figures)

        return sorted(self.classes, key=strength)

    def beats_constant(self, model: LabelFindings) -> bool:
        """Whether a model is clearly better on the clean rows than a constant answer.

        Rows of one class cannot deny it. A detector of a rare class may give up accuracy on
        purpose, so its mean recall counts too.
        """
        if len(self.classes) == 1 or self.task.beats(self._accuracy(model), self.constant_figure):
            return True
        return self.threat.protect is not None and self._beats_chance(model)

    def _accuracy(self, model: LabelFindings) -> float:
        return float(np.mean(model.answers == self.y))

    def _mean_recall(self, model: LabelFindings) -> float:
        return float(np.mean([model.clean(rows).value for rows in self.classes.values()]))

    def _beats_chance(self, model: LabelFindings) -> bool:
        return self.task.beats(self._mean_recall(model), 1 / len(self.classes))

    def _false_alarms(self, model: LabelFindings) -> Estimate | None:
        """Of the rows outside the protected class, the share that a model gives that class."""
        others = model.answers[~self.threat.exposes(self.y)]
        return Estimate.of_hits(self.threat.exposes(others)) if len(others) else None

    def _detected_at(self, model: LabelFindings, false_alarms: float) -> float | None:
        """The share of the protected class that a model's scores find at a rate of false alarms."""
        if model.alarm_score is None:
            return None
        exposed = self.threat.exposes(self.y)
        others = np.append(np.sort(model.alarm_score[~exposed])[::-1], -np.inf)
        threshold = others[round(false_alarms * np.count_nonzero(~exposed))]
        return float(np.mean(model.alarm_score[exposed] > threshold))

    def by_class(self, model: LabelFindings, rows: Array | None = None) -> NamedFigures:
        """Clean, certified and attacked accuracy at `budget`, of one class's rows or of all.

        Rows that the attacker leaves alone have only the first.
        """
        if rows is not None and not self.threat.exposes(self.y[rows]).any():
            return {"clean": model.clean(rows), "certified": None, "attacked": None}
        return {
            "clean": model.clean(rows),
            "certified": model.certified(self.budget, rows),
            "attacked": model.attacked(self.budget, rows),
        }

    def _clause(self, model: LabelFindings) -> str:
        clean = percent(model.clean().value)
        attacked = percent(model.attacked(self.budget).value)
        proved = model.certified(self.budget)
        rows = "rows"
        accuracy = "accuracy"
        if self.threat.protect is not None:
            rows = f"the rows of class {self.threat.protect}"
            accuracy = f"accuracy on class {self.threat.protect}"
        if proved is not None:
            share = percent(proved.value)
            clause = f"{model.name} is proved right on {share} of {rows} ({clean} if clean)"
        elif attacked == clean:
            clause = f"no attack was found that takes {model.name} below its {clean} {accuracy}"
        else:
            clause = f"an attack takes {model.name} from {clean} {accuracy} to {attacked}"
        false_alarms = self._false_alarms(model)
        if false_alarms is None:
            return clause
        return f"{clause} at {percent(false_alarms.value)} false alarms"

    def _no_better(self, model: LabelFindings) -> str:
        accuracy = percent(self._accuracy(model))
        constant = self.task.constant(self.y)
        how_much = "hardly" if self._accuracy(model) > np.mean(self.y == constant) else "no"
        sentence = (
            f"{model.name} is {how_much} better than always answering with the commonest class, "
            f"{constant}: it is right on {accuracy} of the clean rows, and that answer on "
            f"{percent(self.constant_figure)}."
        )
        if not self._beats_chance(model):
            return sentence
        recall = percent(self._mean_recall(model))
        return f"{sentence} Its mean accuracy over the classes is {recall}."

    def _unequal_alarms(self) -> list[str]:
        """Why two detectors' figures do not compare, and one that does. Nothing, if they do."""
        rates = [(model, rate) for model in self.models if (rate := self._false_alarms(model))]
        if not rates:
            return []
        (quiet, low), (loud, high) = sorted(rates, key=lambda pair: pair[1].value)
        if high.value <= low.high:
            return []
        sentences = [f"These figures do not compare, since {loud.name} raises more false alarms."]
        for moved, held, rate in (loud, quiet, low), (quiet, loud, high):
            if (detected := self._detected_at(moved, rate.value)) is not None:
                sentences.append(
                    f"At {percent(rate.value)} false alarms, {moved.name} would detect "
                    f"{percent(detected)} of the clean rows, and {held.name} detects "
                    f"{percent(held.clean().value)}."
                )
                break
        return sentences

    def worst_case(self, model: LabelFindings) -> str:
        """What is known of a model's accuracy in the worst case."""
        proved = model.certified(self.budget)
        attacked = model.attacked(self.budget)
        ceiling = percent(attacked.value)
        if proved is None:
            known = f"{ceiling} at most. It has no certificate: {model.why_unproved}"
        elif proved == attacked:
            known = f"exactly {ceiling}: every row without a certificate was broken"
        else:
            known = f"between {percent(proved.value)} (certified) and {ceiling} (attacked)"
        sentence = f"The worst-case accuracy of {model.name} on these rows is {known}."
        if self.beats_constant(model):
            return sentence
        constant = percent(self.constant_figure)
        return f"{sentence} A constant answer keeps {constant} under any attack."

    def lasting(self, model: LabelFindings) -> str:
        """The worst unit to lose, and the worst few."""
        clean = model.clean().value
        worst_unit = model.lasting.worst_unit
        worst_day = model.lasting.worst_day
        unit = self.units.noun.removesuffix("s")
        if worst_unit.accuracy.value < clean:
            sentences = [
                f"The worst {unit} for {model.name} to lose is {worst_unit.units[0]}: "
                f"{worst_unit.fault} in every row takes it from {percent(clean)} to "
                f"{percent(worst_unit.accuracy.value)}."
            ]
        else:
            sentences = [f"No fault on one {unit} takes {model.name} below {percent(clean)}."]
        if worst_day.accuracy.value < min(worst_unit.accuracy.value, clean):
            sentences.append(
                f"On the worst day found, {worst_day.fault} on {listed(worst_day.units)} leaves "
                f"{percent(worst_day.accuracy.value)}."
            )
        if len(model.lasting.by_unit) < len(self.units):
            sentences.append(
                f"Of the {len(self.units):,} {self.units.noun}, only the "
                f"{len(model.lasting.by_unit):,} likeliest to matter were tried."
            )
        return " ".join(sentences)

    def _context(self) -> str:
        share = percent(self.constant_figure)
        constant = f"Always answering with the commonest class scores {share}."
        if self.threat.protect is None:
            return constant
        return (
            f"{constant} Only the {len(self.models[0].exposed):,} rows of class "
            f"{self.threat.protect} were corrupted, and the figures are theirs unless they say "
            "otherwise."
        )

    def spelled(self, figure: float) -> str:
        return percent(figure)

    def interval(self, figure: Estimate) -> str:
        return f"{100 * figure.low:.0f}–{100 * figure.high:.0f}"

    def _own_entries(self) -> dict[str, Any]:
        protect = None if self.threat.protect is None else str(self.threat.protect)
        return {"majority_share": self.constant_figure, "protect": protect}

    def _own_model_entries(self, model: LabelFindings) -> dict[str, Any]:
        return {
            "beats_commonest_class": self.beats_constant(model),
            **plain_figures({"false_alarms": self._false_alarms(model)}),
            "classes": [
                {
                    "class": str(label),
                    "rows": len(rows),
                    **plain_figures(self.by_class(model, rows)),
                }
                for label, rows in self.classes.items()
            ],
            "lasting": asdict(model.lasting),
            "examples": [asdict(example) for example in model.examples],
        }


class RegressionAudit(BaseAudit[ValueFindings]):
    """What `audit` found for a regressor and then its baseline. Errors are mean absolute errors.

    Attributes
    ----------
    finding : str
        The result in a few sentences.
    table : polars.DataFrame
        Each model's error at each budget.
    models : tuple
        Each model's figures: `clean()`, `certified(k)`, `attacked(k)` and `faulted(name, k)`.
    threat : Threat
        What the attacker could do. Its budget, `budget`, is the one that the finding is about.

    Examples
    --------
    >>> import numpy as np
    >>> from filtrun import FilTrunRegressor, audit
    >>> rng = np.random.default_rng(0)
    >>> y = rng.uniform(0, 100, 100)
    >>> X = y[:, None] + rng.normal(size=(100, 9))
    >>> model = FilTrunRegressor(budget=1).fit(X[:60], y[:60])
    >>> found = audit(model, X[60:], y[60:], budgets=1, max_queries=20).models[0]
    >>> found.clean().value < found.attacked(1).value <= found.certified(1).value
    True
    """

    figure_name = "mean error"
    proof_name = "proven ceiling"

    @property
    def finding(self) -> str:
        """The result in a few sentences."""
        clauses = ", while ".join(map(self._clause, self.models))
        sentences = [f"With {self.threat.describe()} corrupted, {clauses}."]
        sentences += [self._random_faults(self.models), *self._leads()]
        for model in self.models:
            ceiling = model.certified(self.budget)
            if model.clean().value >= self.constant_figure:
                sentences.append(f"Even on clean rows, {model.name} is no better than a constant.")
            elif ceiling is not None and ceiling.value >= self.constant_figure:
                sentences.append(f"The ceiling of {model.name} is no better than a constant.")
        return " ".join(sentences)

    def _clause(self, model: ValueFindings) -> str:
        clean = amount(model.clean().value)
        if (ceiling := model.certified(self.budget)) is not None:
            return (
                f"the mean error of {model.name} goes from {clean} to a proven ceiling of "
                f"{bound(ceiling.value, upper=True)}"
            )
        attacked = amount(model.attacked(self.budget).value)
        return f"an attack takes the mean error of {model.name} from {clean} to {attacked}"

    def worst_case(self, model: ValueFindings) -> str:
        """What is known of one model's worst case, in a sentence or two."""
        attacked = bound(model.attacked(self.budget).value, upper=False)
        ceiling = model.certified(self.budget)
        opening = f"At {self.threat.describe()}, the worst mean error of {model.name} is"
        if ceiling is None:
            return f"{opening} {attacked} or more. Nothing is proved: {model.why_unproved}."
        proved = bound(ceiling.value, upper=True)
        return f"{opening} at least {attacked}, and is proved to be at most {proved}."

    def _context(self) -> str:
        error = amount(self.constant_figure)
        return f"Always answering with their median has a mean error of {error}."

    def spelled(self, figure: float) -> str:
        return amount(figure)

    def interval(self, figure: Estimate) -> str:
        return f"{amount(figure.low)} to {amount(figure.high)}"

    def _own_entries(self) -> dict[str, Any]:
        return {"task": self.task.name, "constant_error": self.constant_figure}
