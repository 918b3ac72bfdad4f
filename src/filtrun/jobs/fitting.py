"""From a training table to a chosen model and its figures."""

import math
import stat
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from filtrun.files.features import matching
from filtrun.files.headers import Wanted, locate
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import read_rows
from filtrun.files.sources import open_table
from filtrun.files.target_column import locate_target
from filtrun.files.training_table import TrainingTable
from filtrun.jobs.choosing import Choice, choose_model
from filtrun.jobs.evaluation import Evaluation, evaluate
from filtrun.jobs.splitting import folds
from filtrun.progress import Progress, silent

# One row in five is held out for the figures, but no more than this many.
_FOLDS = 5
_TEST_ROWS = 10_000


@dataclass(frozen=True)
class Fit:
    """A model, and its figures on rows that took no part in fitting or choosing it.

    Attributes
    ----------
    choice : Choice
        The model, and the candidates that it was chosen from.
    fitted_rows : int
        How many rows it was fitted on.
    evaluation : Evaluation or None
        Its figures, or None if there was no row to spare.
    remarks : tuple of str
        What the user should be told of reading the test file.
    """

    choice: Choice
    fitted_rows: int
    evaluation: Evaluation | None
    remarks: tuple[str, ...] = ()


def unit_settings(
    table: TrainingTable, groups: Sequence[str], trust: Sequence[str]
) -> dict[str, Any]:
    """`groups` and `trusted` for a classifier, from NAME=COL,COL and from names or patterns."""

    def features(patterns: Sequence[str], option: str) -> list[str]:
        kept = set(table.features.columns)
        found = []
        for pattern in patterns:
            named = matching([pattern], table.form.columns, option)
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
    if str(test) == "-" or options.no_header:
        return
    mode = Path(test).stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        return
    features = table.features.columns
    with open_table(test, Wanted(features, table.form.columns), options) as source:
        places = set(locate(features, source.columns, source.name))
    others = [name for j, name in enumerate(source.columns) if j not in places]
    locate_target(table.form.target, others, source.name)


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

    Parameters
    ----------
    table : TrainingTable
        What `read_training` returned.
    kind : str
        The name of a classifier, or "auto" to choose one.
    test : str or path, optional
        A labelled table to measure the model on.
    options : ReadOptions, optional
        How to read `test`.
    random_state : int
        The seed of the split and of the fit.
    progress : callable
        Is told the share of the work that is done.
    **settings
        What all classifiers take: budget, groups, trusted and class_weight.

    Returns
    -------
    Fit
    """
    X, y = table.features, table.labels
    held = np.zeros(len(y), bool)
    if test is not None:
        _check_test_file(test, table, options or ReadOptions())
    else:
        parts = max(_FOLDS, math.ceil(len(y) / _TEST_ROWS))
        held = folds(y, parts, random_state) == 0
    fitting = X.filter(~held) if held.any() else X
    choice = _choose(fitting, y[~held], kind, progress, random_state=random_state, **settings)
    model = choice.model
    model.file_form_ = table.form
    if test is None:
        figures = evaluate(model, X.filter(held), y[held]) if held.any() else None
        return Fit(choice, fitting.height, figures)
    rows = read_rows(model, test, options, labelled=True)
    return Fit(choice, fitting.height, evaluate(model, rows.X, rows.labels), rows.remarks)


def _choose(X: Any, y: Any, kind: str, progress: Progress, **settings: Any) -> Choice:
    """`choose_model`, with the warnings of the chosen model's fit and of no other."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        starts = []  # of each fit's warnings: every fit is announced

        def announce(share: float | None, text: str) -> None:
            starts.append(len(caught))
            progress(share, text)

        choice = choose_model(X, y, kind, progress=announce, **settings)
    by_fit = [caught[start:stop] for start, stop in pairwise([*starts, len(caught)])]
    # The favourite is fitted before the trials, and any other winner after them.
    favourite_won = not choice.trials or choice.kind == choice.trials[0].kind
    for each in by_fit[0] if favourite_won else by_fit[-1]:
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    return choice
