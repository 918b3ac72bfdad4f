"""Every bound for one Gaussian model: an example, or the one fitted to a two-class table."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from filtrun import theory
from filtrun.data import limits
from filtrun.data.frames import as_table
from filtrun.data.schema import Schema
from filtrun.files.training_table import TrainingTable
from filtrun.models.class_labels import encode_labels
from filtrun.models.gaussian.class_pairs import pairs_of
from filtrun.phrases import listed
from filtrun.theory.examples import example
from filtrun.threat.units import Units

# Noise that makes up more of ‖ν‖₂² than this is worth a remark.
_NOISY = 0.1


@dataclass(frozen=True)
class Bounds:
    """What is known of the optimal robust error of one model at one budget."""

    model: str
    columns: int
    covariance: str
    norm: float
    budget: int
    bayes_error: float
    paper_lower: float
    paper_upper: float
    bracket: theory.Bracket
    remarks: tuple[str, ...]


def example_bounds(name: str, d: int, budget: int, random_state: int = 0) -> Bounds:
    """The bounds for one of the paper's examples."""
    return _bounds(example(name, d), f"the {name} example", budget, random_state, [])


def table_bounds(table: TrainingTable, budget: int, full: bool, random_state: int = 0) -> Bounds:
    """The bounds for the Gaussian fitted to a table's numeric columns, with equal priors."""
    target = table.form.target
    classes, y = encode_labels(table.labels, table.features.height)
    if len(classes) != 2:
        raise ValueError(
            f"The bounds are for two classes, and {target!r} has {len(classes):,}. "
            "Keep the rows of two of them."
        )
    numeric = table.features.select(pl.col(pl.Float64))
    if numeric.width < 2:
        raise ValueError(
            f"The bounds need 2 numeric columns or more, and the table has {numeric.width}."
        )
    limits.check_budget(budget, numeric.width, "numeric columns")
    if full:
        what, remedy = "columns under a full covariance", "Use --covariance diagonal."
        limits.require(numeric.width, limits.FULL_COVARIANCE_COLUMNS, what, remedy)
    rows = as_table(numeric)
    schema = Schema.infer(rows)
    mix = next(pairs_of(rows, schema, Units.build(schema.labels), y, np.ones(2), full)).mix
    remarks = [
        "These figures describe that Gaussian, with both classes equally likely, and not the "
        "table: a classifier of the real rows may do better or worse."
    ]
    if others := [name for name in table.features.columns if name not in numeric]:
        remarks.append(f"It leaves out the categorical columns: {listed(others)}.")
    if not full:
        remarks.append("It takes the columns as independent. --covariance full does not.")
    noise = numeric.width * float(np.sum(1 / np.bincount(y))) / 4
    if noise > _NOISY * (squares := float(mix.u @ mix.u)):
        remarks.append(
            f"With so few rows, chance alone gives about {noise / max(squares, noise):.0%} of the "
            "squared distance between the means, so the errors are too low."
        )
    model = f"the Gaussian fitted to the two classes of {target}"
    return _bounds(mix, model, budget, random_state, remarks)


def _bounds(
    mix: theory.GaussianMixture, model: str, budget: int, random_state: int, remarks: list[str]
) -> Bounds:
    lower, upper = theory.lower_bound(mix, budget), theory.upper_bound(mix, budget)
    if lower < 0 or upper > 0.5:
        remarks = [*remarks, "A bound below 0 or above 0.5 is true, and says nothing."]
    return Bounds(
        model=model,
        columns=mix.dim,
        covariance="diagonal" if mix.correlation is None else "full",
        norm=mix.norm,
        budget=budget,
        bayes_error=mix.bayes_error,
        paper_upper=upper,
        paper_lower=lower,
        bracket=theory.optimal_error(mix, budget, random_state=random_state),
        remarks=tuple(remarks),
    )
