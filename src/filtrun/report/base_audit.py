"""What the audits of classifiers and of regressors share: the finding, tables, JSON and page."""

import html
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Generic, TypeVar

import polars as pl

from filtrun.arrays import Array
from filtrun.atomic import replacing
from filtrun.estimates import Estimate
from filtrun.phrases import listed
from filtrun.report.findings import Findings, NamedFigures
from filtrun.task import Task
from filtrun.threat.threat_model import Threat, Units

FAULTS = {
    "spike": "A value ten times the column's range above it or below it, or a random category.",
    "stuck": "One real value, the same in every row.",
    "dropout": "A missing cell. Where the column or the model takes none, 0 or the commonest "
    "category.",
    "slip": "A number in the wrong unit of measurement: 1,000 times too large.",
    "swap": "The value from another row.",
    "drift": "A number that is too high or too low by its column's standard deviation.",
}
# The columns of a table for one figure: the end of each name, and the field that it holds.
_VALUE = {"": "value"}
_INTERVAL = {"_low": "low", "_high": "high"}

Found = TypeVar("Found", bound=Findings)


@dataclass(frozen=True, eq=False, repr=False)
class BaseAudit(ABC, Generic[Found]):
    """The findings for a model and then its baseline. A subclass has the words of its task.

    Attributes
    ----------
    models : tuple
        Each model's figures: `clean()`, `certified(k)`, `attacked(k)` and `faulted(name, k)`.
    budgets : tuple of int
        The budgets that were tried, from 0 up.
    threat : Threat
        What the attacker could do. Its budget, `budget`, is the one that the finding is about.
    y : ndarray
        The true labels or targets of the rows that were audited.
    total_rows : int
        The number of rows before they were sampled.
    max_queries, reach
        As they were given to `audit`.
    """

    figure_name: ClassVar[str]
    proof_name: ClassVar[str]

    models: tuple[Found, ...]
    budgets: tuple[int, ...]
    threat: Threat
    y: Array
    total_rows: int
    max_queries: int
    reach: float

    @property
    @abstractmethod
    def finding(self) -> str:
        """The result in a few sentences."""

    @abstractmethod
    def worst_case(self, model: Found) -> str:
        """What is known of one model's worst case."""

    @abstractmethod
    def _context(self) -> str:
        """What a constant answer scores, and what else bears on every figure."""

    @abstractmethod
    def spelled(self, figure: float) -> str:
        """A figure as text."""

    @abstractmethod
    def interval(self, figure: Estimate) -> str:
        """The ends of a figure's interval."""

    @abstractmethod
    def _own_entries(self) -> dict[str, Any]:
        """What this task adds to `to_dict`."""

    def _own_model_entries(self, model: Found) -> dict[str, Any]:
        """What it adds to each model there."""
        return {}

    @property
    def task(self) -> Task:
        """Whether the models classify or regress."""
        return self.models[0].task

    @property
    def budget(self) -> int:
        """The one of `budgets` that the finding and the figures by class are about."""
        return self.threat.budget

    @property
    def units(self) -> Units:
        """What a budget counts."""
        return self.threat.units

    @property
    def constant_figure(self) -> float:
        """The figure, under any attack, of always giving the one answer that does best."""
        return float(self.task.figure(self.task.loss(self.task.constant(self.y), self.y).mean()))

    @property
    def scope(self) -> str:
        """Which rows were used, and what a constant answer would score on them."""
        rows = f"{len(self.y):,} rows"
        if len(self.y) < self.total_rows:
            rows = f"a random sample of {len(self.y):,} of the {self.total_rows:,} rows"
        return f"Measured on {rows}. {self._context()}"

    @property
    def table(self) -> pl.DataFrame:
        """A row for each model and budget: its figures, then their 95% intervals' ends."""
        rows = []
        for model in self.models:
            for budget in self.budgets:
                figures = model.by_budget(budget)
                cells = _columns(figures, _VALUE) | _columns(figures, _INTERVAL)
                rows.append({"model": model.name, "budget": budget, **cells})
        return pl.DataFrame(rows, {"model": str, "budget": int, **dict.fromkeys(cells, float)})

    def to_dict(self) -> dict[str, Any]:
        """Every figure, in the types of JSON.

        Returns
        -------
        dict
            What `filtrun audit --json` prints.
        """
        return {
            "finding": self.finding,
            "rows": len(self.y),
            "total_rows": self.total_rows,
            "budget": self.budget,
            "units": len(self.units),
            "unit": self.units.noun,
            "threat": self.threat.describe(),
            **self._own_entries(),
            "models": [self._model_entries(model) for model in self.models],
        }

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The report as one page, with no script and nothing to fetch.

        Parameters
        ----------
        path : path-like, optional
            A file to write the page to.

        Returns
        -------
        str
            The page.
        """
        from filtrun.report.page import render  # Matplotlib takes a while to import.

        page = render(self, faults=FAULTS)
        if path is not None:
            with replacing(path) as stream:
                stream.write(page.encode())
        return page

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        page = html.escape(self.to_html())
        style = "width:100%;height:46rem;border:0"
        return f'<iframe title="Audit" sandbox style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return f"{self.finding}\n{self.scope}"

    def _model_entries(self, model: Found) -> dict[str, Any]:
        used = model.most_used(len(self.units))
        return {
            "name": model.name,
            "why_unproved": model.why_unproved,
            "budgets": [{"budget": k, **plain_figures(model.by_budget(k))} for k in self.budgets],
            "uses": [{"unit": self.units.names[u], "attacks": int(model.uses[u])} for u in used],
            **self._own_model_entries(model),
        }

    def _random_faults(self, models: Sequence[Found]) -> str:
        """Each model's figures under the faults, from the lowest to the highest."""
        spans = []
        for model in models:
            figures = sorted(model.faulted(fault, self.budget).value for fault in FAULTS)
            ends = dict.fromkeys(map(self.spelled, (figures[0], figures[-1])))
            spans.append(f"{' to '.join(ends)} for {model.name}")
        return f"Under as many random faults, the {self.figure_name} is {', and '.join(spans)}."

    def _leads(self) -> list[str]:
        """The faults under which each of two models is better, as far as the digits show."""
        ahead: dict[str, list[str]] = {model.name: [] for model in self.models}
        for fault in FAULTS:
            figures = {model.name: model.faulted(fault, self.budget).value for model in self.models}
            if len(set(map(self.spelled, figures.values()))) > 1:
                losses = {name: self.task.figure(figure) for name, figure in figures.items()}
                ahead[min(losses, key=losses.__getitem__)].append(fault)
        return [
            f"{name} is ahead under {'every fault' if faults == list(FAULTS) else listed(faults)}."
            for name, faults in ahead.items()
            if faults
        ]


def plain_figures(figures: NamedFigures) -> dict[str, Any]:
    """Figures in the types of JSON."""
    return {name: None if figure is None else asdict(figure) for name, figure in figures.items()}


def _columns(figures: NamedFigures, fields: dict[str, str]) -> dict[str, float | None]:
    return {
        name + ending: None if figure is None else getattr(figure, field)
        for name, figure in figures.items()
        for ending, field in fields.items()
    }
