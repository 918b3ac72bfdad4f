"""What the audits of classifiers and of regressors share: their page, and their figures' forms."""

import html
import os
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, ClassVar

import polars as pl

from filtrun.atomic import replacing
from filtrun.report.measurements import Figures

# The columns of a table for one figure: the end of each name, and the field that it holds.
_VALUE = {"": "value"}
_INTERVAL = {"_low": "low", "_high": "high"}


class Published:
    """A result that can be written as a page, and shows as one in a notebook."""

    _template: ClassVar[str]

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

        page = render(self, self._template)
        if path is not None:
            with replacing(path) as stream:
                stream.write(page.encode())
        return page

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        page = html.escape(self.to_html())
        style = "width:100%;height:46rem;border:0"
        return f'<iframe title="Audit" sandbox style="{style}" srcdoc="{page}"></iframe>'


def budget_table(lines: Iterable[tuple[str, int, Figures]]) -> pl.DataFrame:
    """A row for each model's name and budget: its figures, then their intervals' ends."""
    rows = []
    for name, budget, figures in lines:
        cells = _columns(figures, _VALUE) | _columns(figures, _INTERVAL)
        rows.append({"model": name, "budget": budget, **cells})
    return pl.DataFrame(rows, {"model": str, "budget": int, **dict.fromkeys(cells, float)})


def plain_figures(figures: Figures) -> dict[str, Any]:
    """Figures in the types of JSON."""
    return {name: None if figure is None else asdict(figure) for name, figure in figures.items()}


def _columns(figures: Figures, fields: dict[str, str]) -> dict[str, float | None]:
    return {
        name + ending: None if figure is None else getattr(figure, field)
        for name, figure in figures.items()
        for ending, field in fields.items()
    }
