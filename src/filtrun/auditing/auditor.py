"""`audit`: checks its arguments, settles the terms, and tries each model under them."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track
from sklearn.utils import column_or_1d

from filtrun.arrays import Array
from filtrun.attacks.domain import DEFAULT_REACH, Domain
from filtrun.attacks.sparse import check_queries
from filtrun.auditing.examination import Terms, Trial
from filtrun.auditing.subject import Subject
from filtrun.data import cells, limits
from filtrun.data.frames import as_table
from filtrun.data.tables import factorize
from filtrun.report.audit_result import Audit
from filtrun.threat.units import Units

_BUDGETS = 6
_MOST_BUDGETS = 100


def audit(
    model: Any,
    X: Any,
    y: Any,
    baseline: Any = None,
    budgets: Iterable[int] | int | None = None,
    groups: Any = None,
    trusted: Any = None,
    domain: Any = None,
    *,
    reach: float = DEFAULT_REACH,
    max_queries: int = 200,
    max_rows: int = 2000,
    random_state: Any = 0,
    progress: bool = True,
) -> Audit:
    """Measure a fitted classifier or pipeline under faults and attacks, on rows it has not seen.

    A filtrun classifier is also certified. `baseline` is a second model, which faces the same rows,
    units and budgets. `groups` and `trusted` default to those of the filtrun classifier, and
    `budgets` to a few up to twice its own. `domain` and `reach` say what may be written, as in
    `sparse_attack`, and `max_queries` is its limit for each row at each budget. More than
    `max_rows` rows are sampled. `progress` shows a bar, if standard error is a terminal.
    """
    table, rng = as_table(X), np.random.default_rng(random_state)
    y, queries = _labels(y, len(table)), check_queries(max_queries)
    if not limits.whole_number(max_rows, "max_rows"):
        raise ValueError("max_rows must be 1 or more.")
    subjects = _named([Subject.of(each, table) for each in (model, baseline) if each is not None])
    for subject in subjects:
        _require_known_labels(subject, y)
    lead = next((subject for subject in subjects if subject.ours), subjects[0])

    numeric = None if lead.bare is None else ~lead.bare.schema_.categorical
    allowed = Domain.of(table, table if domain is None else as_table(domain), reach, rng, numeric)
    own_groups, own_trusted = lead.own_units()
    units = Units.build(
        table.names or allowed.schema.labels,
        own_groups if groups is None else groups,
        own_trusted if trusted is None else trusted,
    )
    allowed.require_writable(units)
    levels, headline = _budgets(budgets, lead, units)

    rows = np.sort(rng.choice(len(table), min(len(table), max_rows), replace=False))
    terms = Terms(
        table.take(rows), y[rows], rows, units, allowed, queries, int(rng.integers(2**32))
    )
    trials = [Trial(subject, terms) for subject in subjects]
    steps = [(trial, budget) for trial in trials for budget in levels[1:]]
    screen = Console(stderr=True)
    hidden = not (progress and screen.file.isatty())
    for trial, budget in track(steps, "Auditing", console=screen, transient=True, disable=hidden):
        trial.attack(budget)
        trial.fault(budget)
    found = tuple(trial.findings() for trial in trials)
    return Audit(found, levels, headline, units, terms.y, len(table), queries, float(reach))


def _labels(y: Any, rows: int) -> Array:
    y = column_or_1d(np.asarray(y))
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows and y has {len(y)} labels. Give one label a row.")
    values = factorize(y.tolist())[1]
    if any(not isinstance(value, str) and cells.meaning(value) is None for value in values):
        raise ValueError("y has missing labels. Drop those rows.")
    limits.require(len(values), limits.CLASSES, "classes", "An audit needs class labels.")
    return y


def _require_known_labels(subject: Subject, y: Array) -> None:
    classes = np.asarray(getattr(subject.model, "classes_", y)).tolist()
    if set(classes).isdisjoint(y.tolist()):
        raise ValueError(
            f"y has labels like {y[:1].tolist()[0]!r}, and those of {subject.name} are like "
            f"{classes[0]!r}. Give y as the model was fitted with it."
        )


def _named(subjects: list[Subject]) -> list[Subject]:
    """The subjects, with names that differ."""
    if len(subjects) == 2 and subjects[0].name == subjects[1].name:
        return [subjects[0], replace(subjects[1], name=f"{subjects[1].name} (baseline)")]
    return subjects


def _budgets(given: Any, lead: Subject, units: Units) -> tuple[tuple[int, ...], int]:
    """The budgets to try, from 0 up, and the one that the finding is about."""
    if not len(units):
        raise ValueError("Every column is trusted, so there is nothing to audit. Trust fewer.")
    natural = math.isqrt(len(units)) // 2 if lead.ours is None else lead.ours.budget_
    natural = min(max(natural, 1), len(units))
    if given is None:
        step = math.ceil(2 * natural / _BUDGETS)
        steps = np.arange(natural % step, max(2 * natural, 3) + 1, step)
        given = [1, *steps[steps <= len(units)]]
    listed = given if isinstance(given, Iterable) else [given]
    levels = sorted({0, *(limits.whole_number(k, "Each budget") for k in listed)})
    if len(levels) == 1 or levels[-1] > len(units):
        raise ValueError(
            f"Budgets must be from 1 to {len(units)}, the number of {units.noun} that can change. "
            f"The largest here is {levels[-1]}."
        )
    limits.require(len(levels) - 1, _MOST_BUDGETS, "budgets", "Choose a few.")
    return tuple(levels), min(levels[1:], key=lambda k: abs(k - natural))
