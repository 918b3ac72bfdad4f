"""The figures of an audit, from which its sentences, plots and page are all made."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.estimates import Estimate
from filtrun.report.accuracy import Summary, rows_of_each_class, share_of
from filtrun.report.findings import Findings
from filtrun.threat.threat_model import Threat
from filtrun.threat.units import Units

# Accuracies by name. One that does not apply is None.
Figures = dict[str, Estimate | None]


@dataclass(frozen=True, eq=False, repr=False)
class Measurements:
    """The findings for a model and then its baseline. `Audit` describes the fields."""

    models: tuple[Findings, ...]
    budgets: tuple[int, ...]
    threat: Threat
    y: Array
    total_rows: int
    max_queries: int
    reach: float

    @property
    def budget(self) -> int:
        """The one of `budgets` that the finding and the figures by class are about."""
        return self.threat.budget

    @property
    def units(self) -> Units:
        """What a budget counts."""
        return self.threat.units

    @cached_property
    def classes(self) -> dict[Any, Array]:
        """Each class's rows."""
        return rows_of_each_class(self.y)

    @cached_property
    def summaries(self) -> dict[Findings, Summary]:
        """For each of `models`, its accuracy beside that of a constant answer."""
        return {model: model.summary(self.y, self.budget) for model in self.models}

    @property
    def majority_share(self) -> float:
        """The accuracy, under any attack, of always answering with the commonest class."""
        return self.summaries[self.models[0]].majority

    def beats_commonest_class(self, model: Findings) -> bool:
        """Whether a model is clearly better on the clean rows than a constant answer.

        A detector of a rare class may give up accuracy on purpose, so its mean recall counts too.
        """
        summary = self.summaries[model]
        is_detector = self.threat.protect is not None
        return summary.beats_commonest_class or (is_detector and summary.beats_chance)

    def false_alarms(self, model: Findings) -> Estimate | None:
        """Of the rows outside the protected class, the share that a model gives that class."""
        others = ~self.threat.exposes(self.y)
        return share_of(self.threat.exposes(model.label[others])) if others.any() else None

    def detected_at(self, model: Findings, false_alarms: float) -> float | None:
        """The share of the protected class that a model's scores find at a rate of false alarms."""
        if model.alarm_score is None:
            return None
        exposed = self.threat.exposes(self.y)
        others = np.append(np.sort(model.alarm_score[~exposed])[::-1], -np.inf)
        threshold = others[round(false_alarms * np.count_nonzero(~exposed))]
        return float(np.mean(model.alarm_score[exposed] > threshold))

    def by_budget(self, model: Findings, budget: int) -> Figures:
        """Accuracy at one budget: certified, attacked, and under each fault."""
        faults = {fault: model.faulted(fault, budget) for fault in model.faults}
        return {"certified": model.certified(budget), "attacked": model.attacked(budget), **faults}

    def by_class(self, model: Findings, rows: Array | None = None) -> Figures:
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
