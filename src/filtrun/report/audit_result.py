"""What `audit` returns."""

import html
import os
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from filtrun.arrays import Array
from filtrun.atomic import replacing
from filtrun.estimates import Estimate
from filtrun.report.findings import Findings
from filtrun.report.wording import finding, scope
from filtrun.threat.units import Units

Figures = dict[str, Estimate | None]


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The findings for a model and then its baseline, on the rows whose labels are `y`.

    `budget` is the one of `budgets` that the finding and the figures by class are about.
    """

    models: tuple[Findings, ...]
    budgets: tuple[int, ...]
    budget: int
    units: Units
    y: Array
    total_rows: int  # before sampling
    max_queries: int
    reach: float

    @property
    def finding(self) -> str:
        """The result in one sentence."""
        return finding(self)

    @property
    def table(self) -> pl.DataFrame:
        """A row for each model and budget: accuracies, then their 95% intervals' ends."""
        rows = []
        for model in self.models:
            for budget in self.budgets:
                figures = self.by_budget(model, budget).items()
                row: dict[str, Any] = {"model": model.name, "budget": budget}
                row |= {name: each and each.value for name, each in figures}
                for name, each in figures:
                    row |= {f"{name}_low": each and each.low, f"{name}_high": each and each.high}
                rows.append(row)
        return pl.DataFrame(rows, {"model": str, "budget": int} | dict.fromkeys([*row][2:], float))

    @cached_property
    def classes(self) -> dict[Any, Array]:
        """Each class's rows."""
        labels, index = np.unique(self.y, return_inverse=True)
        return {label: np.flatnonzero(index == i) for i, label in enumerate(labels.tolist())}

    @property
    def majority_share(self) -> float:
        """The accuracy, under any attack, of always answering with the commonest class."""
        return max(map(len, self.classes.values())) / len(self.y)

    def by_budget(self, model: Findings, budget: int) -> Figures:
        """Accuracy at one budget: certified, attacked, and under each fault."""
        faults = {fault: model.faulted(fault, budget) for fault in model.faults}
        return {"certified": model.certified(budget), "attacked": model.attacked(budget), **faults}

    def by_class(self, model: Findings, rows: Array | None = None) -> Figures:
        """Clean, certified and attacked accuracy at `budget`, on one class's rows or on all."""
        return {
            "clean": model.clean(rows),
            "certified": model.certified(self.budget, rows),
            "attacked": model.attacked(self.budget, rows),
        }

    def to_dict(self) -> dict[str, Any]:
        """Every figure, in the types of JSON."""
        return {
            "finding": self.finding,
            "rows": len(self.y),
            "total_rows": self.total_rows,
            "majority_share": self.majority_share,
            "budget": self.budget,
            "units": len(self.units),
            "unit": self.units.noun,
            "models": [self._model_dict(model) for model in self.models],
        }

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The report as one self-contained page, which is also written to `path` if it is given."""
        from filtrun.report.page import render  # Matplotlib takes a while to import.

        page = render(self)
        if path is not None:
            with replacing(path) as stream:
                stream.write(page.encode())
        return page

    def _model_dict(self, model: Findings) -> dict[str, Any]:
        used = model.most_used(len(self.units))
        return {
            "name": model.name,
            "why_unproved": model.why_unproved,
            "budgets": [{"budget": k, **_plain(self.by_budget(model, k))} for k in self.budgets],
            "classes": [
                {"class": str(label), "rows": len(rows), **_plain(self.by_class(model, rows))}
                for label, rows in self.classes.items()
            ],
            "uses": [{"unit": self.units.names[u], "attacks": int(model.uses[u])} for u in used],
            "examples": [asdict(example) for example in model.examples],
        }

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        page, style = html.escape(self.to_html()), "width:100%;height:46rem;border:0"
        return f'<iframe title="Audit" sandbox style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return f"{self.finding}\n{scope(self)}"


def _plain(figures: Figures) -> dict[str, Any]:
    return {name: each and asdict(each) for name, each in figures.items()}
