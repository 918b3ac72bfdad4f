"""Every bound for one Gaussian model: an example, or the one fitted to a two-class table."""

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from sklearn.decomposition import FactorAnalysis
from sklearn.exceptions import ConvergenceWarning

from filtrun import theory
from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.schema import Schema
from filtrun.data.tables import as_table
from filtrun.data.targets import encode_labels
from filtrun.files.training_table import TrainingTable
from filtrun.gaussian.pairs import pairs_of
from filtrun.phrases import listed
from filtrun.theory.asymptotics import example
from filtrun.threat.threat_model import Units

CovarianceChoice = Literal["factors", "diagonal", "full"]

# Chance that makes up more of ‖ν‖₂² than this is worth a remark.
_NOISY = 0.1
# Factors are fitted to evenly spaced rows, with up to this many cells in all: 128 MB.
_FACTOR_CELLS = 2**24
# With factors, the paper's upper bound takes time in proportion to d², and minutes past this d.
_FACTOR_COLUMNS = 2**14

# The numbers of factors to try, until one brings no gain. Past these the bracket is wide anyway.
_COUNTS = (1, 2, 3, 4, 6, 8, 10, 13, 16)
# A cell this many standard deviations from its class's mean is wild, and counts as missing.
_WILD = 6.4
# A fit ends after this many steps, or once a step gains this little log-likelihood a column.
_MOST_STEPS = 40
_LEAST_GAIN = 0.01
# A copy of another column would have no noise of its own, and gets this share of its variance.
_LEAST_NOISE = 1e-6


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


def table_bounds(
    table: TrainingTable, budget: int, covariance: CovarianceChoice, random_state: int = 0
) -> Bounds:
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
    if covariance == "full":
        what = "columns under a full covariance"
        remedy = "Use --covariance factors."
        limits.require(numeric.width, limits.FULL_COVARIANCE_COLUMNS, what, remedy)
    too_wide = numeric.width > _FACTOR_COLUMNS
    mix = _fitted(numeric, y, "diagonal" if too_wide else covariance)

    remarks = [
        "These figures describe that Gaussian, with both classes equally likely, and not the "
        "table: a classifier of the real rows may do better or worse."
    ]
    categorical = [name for name in table.features.columns if name not in numeric]
    if categorical:
        remarks.append(f"It leaves out the categorical columns: {listed(categorical)}.")
    if too_wide:
        remarks.append(
            "It takes the columns as independent, since factors are fitted only for tables of up "
            f"to {_FACTOR_COLUMNS:,} numeric columns."
        )
    elif covariance == "diagonal":
        remarks.append("It takes the columns as independent. --covariance factors does not.")
    elif covariance == "factors":
        remarks.append(
            "It keeps only the correlation that shared factors explain. "
            "--covariance full keeps all of it."
        )
    elif mix.kind == "diagonal":
        remarks.append(
            "The columns are no more correlated than chance, so it takes them as independent."
        )
    chance = _share_from_chance(mix, y)
    if chance > _NOISY:
        remarks.append(
            f"With so few rows, chance alone gives about {chance:.0%} of the "
            "squared distance between the means, so the errors are too low."
        )
    model = f"the Gaussian fitted to the two classes of {target}"
    return _bounds(mix, model, budget, random_state, remarks)


def _fitted(
    numeric: pl.DataFrame, y: Array, covariance: CovarianceChoice
) -> theory.GaussianMixture:
    """The Gaussian classifiers' model of the columns, with shared factors if they are wanted."""
    rows = as_table(numeric)
    schema = Schema.infer(rows)
    units = Units.build(schema.labels)
    pair = next(pairs_of(rows, schema, units, y, np.ones(2), covariance == "full"))
    if covariance != "factors":
        return pair.mix
    count = min(len(y), _FACTOR_CELLS // numeric.width)
    chosen = np.arange(count) * len(y) // count
    with np.errstate(all="ignore"):  # A cell that overflows is wild, and is left out.
        standardised = (numeric[chosen].to_numpy() - pair.centre) * pair.scale
    class_means = np.outer(2.0 * y[chosen] - 1, pair.mix.mean)
    return _with_factors(pair.mix.mean, standardised - class_means)


def _share_from_chance(mix: theory.GaussianMixture, y: Array) -> float:
    """The share of ‖ν‖₂² that the error in the estimated means is expected to make up."""
    from_chance = mix.dim * float(np.sum(1 / np.bincount(y))) / 4
    return from_chance / max(mix.norm**2, from_chance)


def _bounds(
    mix: theory.GaussianMixture, model: str, budget: int, random_state: int, remarks: list[str]
) -> Bounds:
    lower = theory.lower_bound(mix, budget)
    upper = theory.upper_bound(mix, budget)
    if lower < 0 or upper > 0.5:
        remarks = [*remarks, "A bound below 0 or above 0.5 is true, and says nothing."]
    return Bounds(
        model=model,
        columns=mix.dim,
        covariance=mix.kind,
        norm=mix.norm,
        budget=budget,
        bayes_error=mix.bayes_error,
        paper_lower=lower,
        paper_upper=upper,
        bracket=theory.optimal_error(mix, budget, random_state=random_state),
        remarks=tuple(remarks),
    )


def _with_factors(nu: Array, residuals: Array) -> theory.GaussianMixture:
    """The model with the mean `nu`, the variances 1, and the factors that the residuals show.

    `residuals` holds rows less their class's mean, in standard deviations, with NaN for a missing
    cell. The Bayesian information criterion chooses the number of factors, which may be 0.
    """
    residuals = np.where(np.abs(residuals) < _WILD, residuals, 0)
    spread = residuals.std(axis=0)
    varied = spread > 0
    best = _best_fit(residuals[:, varied] / spread[varied])
    if best is None:
        return theory.GaussianMixture(nu)
    noise = np.ones(len(nu))
    noise[varied] = np.maximum(best.noise_variance_, _LEAST_NOISE)
    loadings = np.zeros((len(nu), best.n_components))
    loadings[varied] = best.components_.T
    return theory.factor_mixture(nu, noise, loadings)


def _best_fit(standardised: Array) -> FactorAnalysis | None:
    """The fit with the best criterion, or None if independent columns are better."""
    rows, d = standardised.shape
    best = None
    best_score = -rows * d * (np.log(2 * np.pi) + 1) / 2
    for count in _COUNTS:
        # Beyond these, the factors could reproduce the rows, or any covariance at all.
        if 2 * count >= rows or (d - count) ** 2 < d + count or count >= d:
            break
        fit = FactorAnalysis(count, tol=_LEAST_GAIN * d, max_iter=_MOST_STEPS, random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit.fit(standardised)
        parameters = count * d - count * (count - 1) / 2
        score = fit.loglike_[-1] - parameters * np.log(rows) / 2
        if score <= best_score:
            break
        best = fit
        best_score = score
    return best
