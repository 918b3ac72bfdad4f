"""From a training table to a chosen model and its figures."""

import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from filtrun.data.file_form import FileForm
from filtrun.files.features import matching
from filtrun.files.headers import Wanted, locate, locate_target
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import read_rows
from filtrun.files.sources import open_table
from filtrun.files.training_table import TrainingTable
from filtrun.jobs.choosing import Choice, choose_model
from filtrun.jobs.evaluation import Evaluation, evaluate
from filtrun.jobs.splitting import folds
from filtrun.progress import Progress, silent

# One row in five is held out for the figures, but no more than this.
_TEST_ROWS = 10_000


@dataclass(frozen=True)
class Fit:
    """A model, and its figures on rows that took no part in fitting or choosing it."""

    choice: Choice
    fitted_rows: int
    evaluation: Evaluation | None  # None if there was no row to spare
    remarks: tuple[str, ...] = ()  # on reading the test file


def unit_settings(
    table: TrainingTable, groups: Sequence[str], trust: Sequence[str]
) -> dict[str, Any]:
    """`groups` and `trusted` for a classifier, from NAME=COL,COL and from names or patterns."""

    def features(patterns: Sequence[str], option: str) -> list[str]:
        kept, found = set(table.features.columns), []
        for pattern in patterns:
            named = matching([pattern], table.notes["columns"], option)
            if kept.isdisjoint(named):
                reason = table.left_out.get(named[0], "the target")
                raise ValueError(f"{option} names {named[0]!r}, which is no feature ({reason}).")
            found += [name for name in named if name in kept]
        return found

    members: dict[str, list[str]] = {}
    for group in groups:
        name, _, patterns = group.partition("=")
        if not name or not patterns:
            raise ValueError(f"--group takes NAME=COL,COL or NAME=PATTERN, and got {group!r}.")
        members.setdefault(name, []).extend(features([patterns], "--group"))
    return {"groups": members or None, "trusted": features(trust, "--trust") or None}


def _check_test_file(test: Place, table: TrainingTable, options: ReadOptions) -> None:
    """Find a missing file or column before the fit. A pipe can be read only once, and must wait."""
    if str(test) != "-" and stat.S_ISREG(Path(test).stat().st_mode) and not options.no_header:
        features = table.features.columns
        with open_table(test, Wanted(features), options) as source:
            places = set(locate(features, source.columns, source.name))
        others = [name for j, name in enumerate(source.columns) if j not in places]
        locate_target(table.notes["target"], others, source.name)


def fit_table(
    table: TrainingTable,
    kind: str = "auto",
    test: Place | None = None,
    options: ReadOptions | None = None,
    *,
    random_state: int = 0,
    progress: Progress = silent,
    **settings: Any,
) -> Fit:
    """Choose and fit a model, and measure it on the file `test`, or else on rows held out here.

    The model is not fitted again on the held-out rows: the figures are those of the model itself.
    """
    X, y = table.features, table.labels
    held = np.zeros(len(y), bool)
    if test is not None:
        _check_test_file(test, table, options or ReadOptions())
    else:
        held = folds(y, max(5, -(-len(y) // _TEST_ROWS)), random_state) == 0
    fitting = X.filter(~held) if held.any() else X
    choice = choose_model(
        fitting, y[~held], kind, random_state=random_state, progress=progress, **settings
    )
    model, count = choice.model, fitting.height
    model.file_form_ = FileForm(**table.notes)
    if test is None:
        return Fit(choice, count, evaluate(model, X.filter(held), y[held]) if held.any() else None)
    rows = read_rows(model, test, options, labelled=True)
    return Fit(choice, count, evaluate(model, rows.X, rows.labels), rows.remarks)
