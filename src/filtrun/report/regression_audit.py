"""What `audit` returns for a regressor."""

from typing import Any

import polars as pl

from filtrun.models.amounts import amount, bound
from filtrun.report import wording
from filtrun.report.error_findings import ErrorFindings, ErrorMeasurements
from filtrun.report.publishing import Published, budget_table, plain_figures


class RegressionAudit(ErrorMeasurements, Published):
    """What `audit` found for a regressor and then its baseline. Errors are mean absolute errors.

    Attributes
    ----------
    finding : str
        The result in a sentence or two.
    table : polars.DataFrame
        Each model's error at each budget.
    models : tuple of ErrorFindings
        Each model's figures: `clean()`, `certified(k)`, `attacked(k)` and `faulted(name, k)`.
    budgets : tuple of int
        The budgets that were tried, from 0 up.
    threat : Threat
        What the attacker could do. Its budget, `budget`, is the one that the finding is about.
    y : ndarray
        The true targets of the rows that were audited.
    total_rows : int
        The number of rows before they were sampled.
    max_queries, reach
        As they were given to `audit`.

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

    _template = "regression.html"

    @property
    def finding(self) -> str:
        """The result in a sentence or two."""
        clauses = ", while ".join(map(self._clause, self.models))
        sentences = [f"With {self.threat.describe()} corrupted, {clauses}."]
        sentences.append(wording.random_faults(self.models, self.budget, "mean error", amount))
        if len(self.models) == 2:
            sentences += wording.leads(self.models, self.budget, amount, min)
        for model in self.models:
            ceiling = model.certified(self.budget)
            if model.clean().value >= self.constant_error:
                sentences.append(f"Even on clean rows, {model.name} is no better than a constant.")
            elif ceiling is not None and ceiling.value >= self.constant_error:
                sentences.append(f"The ceiling of {model.name} is no better than a constant.")
        return " ".join(sentences)

    @property
    def scope(self) -> str:
        """Which rows were used, and what a constant answer would score on them."""
        return (
            f"Measured on {wording.rows_used(len(self.y), self.total_rows)}. Always answering "
            f"with their median has a mean error of {amount(self.constant_error)}."
        )

    @property
    def table(self) -> pl.DataFrame:
        """A row for each model and budget: errors, then their 95% intervals' ends."""
        return budget_table(
            (model.name, budget, model.by_budget(budget))
            for model in self.models
            for budget in self.budgets
        )

    def worst_case(self, model: ErrorFindings) -> str:
        """What is known of one model's worst case, in a sentence or two."""
        attacked = bound(model.attacked(self.budget).value, upper=False)
        ceiling = model.certified(self.budget)
        opening = f"At {self.threat.describe()}, the worst mean error of {model.name} is"
        if ceiling is None:
            return f"{opening} {attacked} or more. Nothing is proved: {model.why_unproved}."
        proved = bound(ceiling.value, upper=True)
        return f"{opening} at least {attacked}, and is proved to be at most {proved}."

    def to_dict(self) -> dict[str, Any]:
        """Every figure, in the types of JSON.

        Returns
        -------
        dict
            What `filtrun audit --json` prints.
        """
        return {
            "finding": self.finding,
            "task": "regress",
            "rows": len(self.y),
            "total_rows": self.total_rows,
            "constant_error": self.constant_error,
            "budget": self.budget,
            "units": len(self.units),
            "unit": self.units.noun,
            "threat": self.threat.describe(),
            "models": [self._model_dict(model) for model in self.models],
        }

    def _model_dict(self, model: ErrorFindings) -> dict[str, Any]:
        used = model.most_used(len(self.units))
        return {
            "name": model.name,
            "why_unproved": model.why_unproved,
            "budgets": [{"budget": k, **plain_figures(model.by_budget(k))} for k in self.budgets],
            "uses": [{"unit": self.units.names[u], "attacks": int(model.uses[u])} for u in used],
        }

    def _clause(self, model: ErrorFindings) -> str:
        clean = amount(model.clean().value)
        if (ceiling := model.certified(self.budget)) is not None:
            return (
                f"the mean error of {model.name} goes from {clean} to a proven ceiling of "
                f"{bound(ceiling.value, upper=True)}"
            )
        attacked = amount(model.attacked(self.budget).value)
        return f"an attack takes the mean error of {model.name} from {clean} to {attacked}"

    def __repr__(self) -> str:
        return f"{self.finding}\n{self.scope}"
