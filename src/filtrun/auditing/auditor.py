"""`audit`: checks its arguments, settles the conditions, and examines each model under them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from filtrun.arrays import Array
from filtrun.attacks.black_box import classes_of, says_it_regresses
from filtrun.attacks.domain import DEFAULT_REACH, Domain
from filtrun.attacks.driver import check_queries
from filtrun.auditing.conditions import (
    AuditConfig,
    AuditedModel,
    checked_labels,
    settle_budgets,
    settle_threat,
)
from filtrun.auditing.examination import Examination, LabelExamination, ValueExamination
from filtrun.auditing.logs import AuditedLog
from filtrun.auditing.model_inputs import require_fitted_types
from filtrun.auditing.sparse_attack import our_model_of, own_schema
from filtrun.data import limits
from filtrun.data.tables import as_table
from filtrun.data.targets import checked_targets, is_quantity
from filtrun.progress import progress_bar
from filtrun.report.audit_result import Audit, RegressionAudit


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
    runs: Any = None,
    directions: Any = None,
    protect: Any = None,
    task: str | None = None,
    reach: float = DEFAULT_REACH,
    max_queries: int = 200,
    max_rows: int = 2000,
    random_state: Any = 0,
    progress: bool = True,
) -> Any:
    """Measure a fitted model under faults and attacks, and certify it if it is filtrun's.

    `groups`, `trusted`, `directions` and `protect` say what the attacker may do. Each that is None
    is taken from the filtrun model, if the model or the baseline is one. An empty list or dict
    turns it off.

    Parameters
    ----------
    model : object
        A fitted model, pipeline or booster, or a function of rows. It must give labels,
        probabilities of the labels 0 to n − 1, or a regressor's numbers.
    X : array, sparse matrix or data frame
        Rows that the model was not fitted on.
    y : array-like
        Their true labels or targets.
    baseline : object, optional
        A second model, which faces the same rows, threat and budgets.
    budgets : int or iterable of int, optional
        How many units to change in a row. By default, about six budgets up to twice the model's.
    groups : dict or sequence, optional
        Columns that change together: a dict of name → columns, or a label for each column.
    trusted : sequence, optional
        Columns that cannot change, by name, index or mask.
    domain : array, sparse matrix or data frame, optional
        The rows whose values may be written, such as the training rows. By default, X.
    runs : array-like or str, optional
        For a `Windowed` model, each row's run. X is then its log or its recordings, and faults and
        attacks break its sensors in all of the readings behind a row. A baseline that is not
        windowed gets each row's own readings, or its recording.
    directions : "up", "down" or dict, optional
        The one way in which all columns can move, or a dict of column → way.
    protect : label, optional
        The class that the attacker wants to escape. Only its rows are corrupted, and the figures
        are theirs. The other rows give the rate of false alarms.
    task : "classify" or "regress", optional
        By default a model says which it does. One that does not, such as a function, is taken for
        a regressor if y is numbers with many values.
    reach : float, default=1000
        How far past its range a cell may go, as in `sparse_attack`.
    max_queries : int, default=200
        The search's limit for each row at each budget.
    max_rows : int, default=2000
        A longer X is sampled.
    random_state : int or numpy.random.Generator, default=0
        Fixes the sample, the faults and the search.
    progress : bool, default=True
        Show a bar, if standard error is a terminal.

    Returns
    -------
    Audit or RegressionAudit
        The figures, which print as a finding and can be written as a page.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> tree = DecisionTreeClassifier(random_state=0).fit(X[::2], y[::2])
    >>> report = audit(tree, X[1::2], y[1::2], budgets=2)
    >>> report.finding  # doctest: +ELLIPSIS
    'With 2 of 13 columns corrupted, an attack takes DecisionTreeClassifier ... to 0.0%. Under ...'
    """
    models = [model] if baseline is None else [model, baseline]
    log = AuditedLog.of(models, X, y, runs)
    regressing = _is_regression(task, model, y if log is None else log.y[log.rows].tolist())
    if regressing and protect is not None and np.size(protect):
        raise ValueError("protect names a class, and a regressor has none. Leave it out.")
    checked = checked_targets if regressing else checked_labels
    queries = check_queries(max_queries)
    rng = np.random.default_rng(random_state)
    if log is None:
        whole = as_table(X)
        total_rows = len(whole)
        rows = _sample(total_rows, max_rows, rng)
        y = checked(y, total_rows)[rows]
        table = whole.take(rows)
        given_domain = None if domain is None else as_table(domain)
        for each in models:
            require_fitted_types(each, whole, given_domain)
    else:
        if not all(each is None for each in (groups, trusted, directions)):
            raise ValueError(
                "A windowed model is audited under its own groups and trusted channels, and "
                "without directions. Leave those out."
            )
        total_rows = len(log.rows)
        rows = log.rows[_sample(total_rows, max_rows, rng, log.most_rows)]
        y = checked(log.y[rows].tolist(), len(rows))
        table = whole = log.table(rows)
        given_domain = None if domain is None else log.domain(domain, rng)
        models = [log.facing(each, X, runs) for each in models]
    labels = None if regressing else y
    audited = _named_apart([AuditedModel.of(each, table, labels) for each in models])
    ours = (each for each in audited if our_model_of(each.model) is not None)
    lead = next(ours, audited[0])

    source = whole if given_domain is None else given_domain
    allowed = Domain.of(table, source, reach, rng, own_schema(lead.model))
    threat = settle_threat(
        lead,
        allowed,
        y,
        groups=groups,
        trusted=trusted,
        directions=directions,
        protect=protect,
    )
    if log is not None:
        allowed = replace(allowed, channels=log.lead.schema_.width)
        threat = replace(threat, units=log.spans.units)
    allowed.require_writable(threat)
    levels = settle_budgets(budgets, threat)
    nearest = min(levels[1:], key=lambda budget: abs(budget - threat.budget))
    config = AuditConfig(
        table=table,
        y=y,
        source_rows=rows,
        threat=threat.with_budget(nearest),
        budgets=levels,
        domain=allowed,
        max_queries=queries,
        seed=int(rng.integers(2**32)),
    )
    examine = ValueExamination if regressing else LabelExamination
    result = RegressionAudit if regressing else Audit
    return result(
        models=_findings([examine(each, config) for each in audited], progress),
        budgets=levels,
        threat=config.threat,
        y=config.y,
        total_rows=total_rows,
        max_queries=queries,
        reach=float(reach),
    )


def stated_task(model: Any) -> str | None:
    """What a model says that it does: "classify", "regress", or None if it does not say."""
    if says_it_regresses(model):
        return "regress"
    return None if classes_of(model) is None else "classify"


def _is_regression(task: str | None, model: Any, y: Any) -> bool:
    if task not in (None, "classify", "regress"):
        raise ValueError(f'task must be "classify", "regress" or None, and is {task!r}.')
    if task := task or stated_task(model):
        return task == "regress"
    y = np.asarray(y)
    return y.dtype.kind in "iuf" and is_quantity(y[np.isfinite(y)])


def _sample(rows: int, max_rows: int, rng: np.random.Generator, room: int | None = None) -> Array:
    """The places of the rows to audit, in their order."""
    if not limits.whole_number(max_rows, "max_rows"):
        raise ValueError("max_rows must be 1 or more.")
    return np.sort(rng.choice(rows, min(rows, max_rows, room or rows), replace=False))


def _named_apart(audited: list[AuditedModel]) -> list[AuditedModel]:
    """The models, with names that differ."""
    if len(audited) == 2 and audited[0].name == audited[1].name:
        return [audited[0], replace(audited[1], name=f"{audited[1].name} (baseline)")]
    return audited


def _findings(examinations: list[Examination], progress: bool) -> tuple[Any, ...]:
    steps = [step for examination in examinations for step in examination.steps()]
    with progress_bar("Auditing", shown=progress) as update:
        for done, step in enumerate(steps):
            update(done / len(steps), "")
            step()
    return tuple(examination.findings() for examination in examinations)
