"""What `audit` returns."""

from dataclasses import asdict
from typing import Any

import polars as pl

from filtrun.report import wording
from filtrun.report.findings import Findings
from filtrun.report.measurements import Measurements
from filtrun.report.publishing import Published, budget_table, plain_figures


class Audit(Measurements, Published):
    """What `audit` found, for a model and then its baseline.

    Attributes
    ----------
    finding : str
        The result in a sentence or two.
    table : polars.DataFrame
        Each model's accuracy at each budget.
    unit_table : polars.DataFrame
        Each model's accuracy with one unit broken in every row.
    models : tuple of Findings
        Each model's figures: `clean()`, `certified(k)`, `attacked(k)`, `faulted(name, k)`,
        `lasting` and `examples`.
    budgets : tuple of int
        The budgets that were tried, from 0 up.
    threat : Threat
        What the attacker could do. Its budget, `budget`, is the one that the finding is about.
    y : ndarray
        The true labels of the rows that were audited.
    classes : dict
        Each class's places in `y`.
    total_rows : int
        The number of rows before they were sampled.
    max_queries, reach
        As they were given to `audit`.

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

    _template = "audit.html"

    @property
    def finding(self) -> str:
        """The result in a sentence or two."""
        return wording.finding(self)

    @property
    def table(self) -> pl.DataFrame:
        """A row for each model and budget: accuracies, then their 95% intervals' ends."""
        return budget_table(
            (model.name, budget, self.by_budget(model, budget))
            for model in self.models
            for budget in self.budgets
        )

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

    def to_dict(self) -> dict[str, Any]:
        """Every figure, in the types of JSON.

        Returns
        -------
        dict
            What `filtrun audit --json` prints.
        """
        protect = self.threat.protect
        return {
            "finding": self.finding,
            "rows": len(self.y),
            "total_rows": self.total_rows,
            "majority_share": self.majority_share,
            "budget": self.budget,
            "units": len(self.units),
            "unit": self.units.noun,
            "threat": self.threat.describe(),
            "protect": None if protect is None else str(protect),
            "models": [self._model_dict(model) for model in self.models],
        }

    def _model_dict(self, model: Findings) -> dict[str, Any]:
        used = model.most_used(len(self.units))
        return {
            "name": model.name,
            "why_unproved": model.why_unproved,
            "beats_commonest_class": self.beats_commonest_class(model),
            **plain_figures({"false_alarms": self.false_alarms(model)}),
            "budgets": [
                {"budget": k, **plain_figures(self.by_budget(model, k))} for k in self.budgets
            ],
            "classes": [
                {
                    "class": str(label),
                    "rows": len(rows),
                    **plain_figures(self.by_class(model, rows)),
                }
                for label, rows in self.classes.items()
            ],
            "lasting": asdict(model.lasting),
            "uses": [{"unit": self.units.names[u], "attacks": int(model.uses[u])} for u in used],
            "examples": [asdict(example) for example in model.examples],
        }

    def __repr__(self) -> str:
        return f"{self.finding}\n{wording.scope(self)}"
