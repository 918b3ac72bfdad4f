"""The numbers of each figure. A study is a list of jobs, and a job gives some rows, by column."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from filtrun import theory
from filtrun.gaussian.classifiers import ClippedClassifier, FilTrunClassifier
from filtrun.theory.asymptotics import EXAMPLES, example, shared_factors
from filtrun.theory.clipping import best_level, clipped_error_bound, density

Results = dict[str, Any]
Job = Callable[[], Results]

# The values of c and α at which a formula is drawn.
_GRID = np.arange(201) / 200
# A row costs time however narrow it is, so a sample counts it as at least this many cells.
_LEAST_ROW_CELLS = 2500
# A curve that needs no sample gets this many times more budgets.
_UNSAMPLED_DETAIL = 4
# The bins of Figure 2, and the part of a sample's cells that fills them smoothly.
_BIN_EDGES = np.linspace(-4, 4, 81)
_HISTOGRAM_PART = 64
# The pushes of one cell, in standard deviations. Each classifies this part of a sample anew.
_PUSHES = np.geomspace(0.1, 1000, 25)
_PUSHED_PART = 4
# Even steps to this power are closer together at small budgets, where the curves bend most.
_CROWDING_POWER = 1.4
# The number of factors in the study of correlated columns, and its most budgets. Tuning both
# classifiers on a sample makes each budget slow.
_FACTORS = 3
_FACTOR_BUDGETS = 6


@dataclass(frozen=True)
class Sizes:
    """How large the measurements are. Each d is 2ⁿ − 1.

    Attributes
    ----------
    dims : three ints
        The values of d at which errors are sampled. A study of one d takes the middle one.
    largest : int
        A value of d for which nothing is sampled.
    budgets : int
        About how many budgets a curve has.
    cells : int
        The cells in one sample.
    """

    dims: tuple[int, int, int]
    largest: int
    budgets: int
    cells: int

    @property
    def middle(self) -> int:
        """The d of the studies that have only one."""
        return self.dims[1]

    def rows(self, d: int) -> int:
        """The rows in one sample of d columns."""
        return self.cells // max(d, _LEAST_ROW_CELLS)


FULL = Sizes(dims=(63, 1023, 16_383), largest=2**20 - 1, budgets=9, cells=2**26)


def figure2(sizes: Sizes) -> list[Job]:
    """One column's density under each label, before and after Adv(A)."""

    def job() -> Results:
        mix = theory.uniform(1)
        X, y = mix.sample(sizes.cells // _HISTOGRAM_PART)
        erased = theory.erase(mix, X, y, [0], budget=1)[:, 0]
        x = (_BIN_EDGES[1:] + _BIN_EDGES[:-1]) / 2
        kept_density = density(abs(x) + 1)
        redrawn_density = np.where(abs(x) < 1, 0.5 - mix.bayes_error, 0)
        columns = {
            "x": x,
            "density_plus": density(x - 1),
            "density_minus": density(x + 1),
            "erased_exact": kept_density + redrawn_density,
        }
        for name, side in (("erased_plus", y > 0), ("erased_minus", y < 0)):
            counts, _ = np.histogram(erased[side], _BIN_EDGES)
            columns[name] = counts / side.sum() / np.diff(_BIN_EDGES)
        return columns

    return [job]


def figure3(sizes: Sizes) -> list[Job]:
    """The limiting error with a phase transition, and without one."""

    def job() -> Results:
        limits = {name: theory.error_limit(name, _GRID) for name in ("uniform", "blocks")}
        return {"alpha": _GRID} | limits

    return [job]


def psi(name: str, sizes: Sizes) -> list[Job]:
    """Ψ_d and its inverse for an example."""

    def job(d: int) -> Results:
        mix = example(name, d)
        return {
            "example": name,
            "d": d,
            "c": _GRID,
            "psi": theory.psi(mix, _GRID),
            "psi_limit": theory.psi_limit(name, _GRID),
            "alpha": _GRID,
            "psi_inverse": theory.psi_inverse(mix, _GRID),
            "psi_inverse_limit": theory.error_limit(name, _GRID),
        }

    return [partial(job, d) for d in (*sizes.dims, sizes.largest)]


def filtration(sizes: Sizes) -> list[Job]:
    """FilTrun with and without filtration: the bounds of Examples 3.7 and 3.10, and measured."""

    def bounded(k: int) -> Results:
        mix = theory.spike(sizes.largest)
        unfiltered = theory.upper_bound(mix, k, np.ones(mix.dim, bool))
        return _paper_bounds("spike", mix, k) | {"paper_upper_keep_all": unfiltered}

    def measured(name: str, k: int) -> Results:
        mix = example(name, sizes.middle)
        keep_all = FilTrunClassifier.from_mixture(mix, k, keep="all")
        filtered = FilTrunClassifier.from_mixture(mix, k, keep="search")
        errors = _errors({"keep_all": keep_all, "filtered": filtered}, mix, k, sizes)
        return _place(name, mix, k) | {"dropped": int(np.sum(~filtered.keep_))} | errors

    wide = _wide_budgets(sizes.largest, _UNSAMPLED_DETAIL * sizes.budgets)
    jobs: list[Job] = [partial(bounded, k) for k in wide]
    for name in ("spike", "blocks"):
        jobs += [partial(measured, name, k) for k in _small_budgets(sizes)]
    return jobs


def linear(sizes: Sizes) -> list[Job]:
    """The error when one cell is pushed against the label, further and further."""
    mix = theory.uniform(sizes.middle)

    def job(name: str, kind: Any, k: int) -> Results:
        clf = kind.from_mixture(mix, k, n_jobs=1)
        X, y = mix.sample(sizes.rows(mix.dim) // _PUSHED_PART)
        clean = X[:, 0].copy()
        errors = []
        for push in _PUSHES:
            X[:, 0] = clean - y * push
            errors.append(np.mean(clf.predict(X) != y))
        worst = _errors({"robust_error": clf}, mix, 1, sizes)
        return {"classifier": name, "d": mix.dim, "push": _PUSHES, "error": errors} | worst

    return [
        partial(job, "linear", FilTrunClassifier, 0),
        partial(job, "filtrun", FilTrunClassifier, 1),
        partial(job, "clipped", ClippedClassifier, 1),
    ]


def bracket(sizes: Sizes) -> list[Job]:
    """Both classifiers' robust errors and the bracket, against the budget."""

    def job(name: str, k: int) -> Results:
        return _comparison(name, example(name, sizes.middle), k, sizes)

    return [partial(job, name, k) for name in EXAMPLES for k in _small_budgets(sizes)]


def factors(sizes: Sizes) -> list[Job]:
    """The same comparison for columns that share factors, which the paper leaves open."""
    mix = shared_factors(sizes.middle, _FACTORS)

    def job(k: int) -> Results:
        return _comparison("factors", mix, k, sizes) | {"factors": _FACTORS}

    fewer = replace(sizes, budgets=min(sizes.budgets, _FACTOR_BUDGETS))
    return [partial(job, k) for k in _small_budgets(fewer)]


def _comparison(name: str, mix: theory.GaussianMixture, k: int, sizes: Sizes) -> Results:
    """The paper's bounds, the bracket and both classifiers' robust errors, at one budget."""
    models = {
        "filtrun": FilTrunClassifier.from_mixture(mix, k),
        "clipped": ClippedClassifier.from_mixture(mix, k),
    }
    return _paper_bounds(name, mix, k) | _optimum(mix, k, sizes) | _errors(models, mix, k, sizes)


def growth(name: str, sizes: Sizes) -> list[Job]:
    """An example's optimal error against the budget, at each d and in the limit."""

    def at_size(d: int, k: int) -> Results:
        mix = example(name, d)
        row = _paper_bounds(name, mix, k)
        row["limit"] = theory.error_limit(name, row["alpha"])
        if d in sizes.dims:
            return row | _optimum(mix, k, sizes)
        clipped = clipped_error_bound(mix.u, k, best_level(mix.u, k))
        return row | {"upper": min(0.5, clipped)}

    def in_the_limit() -> Results:
        return {"example": name, "alpha": _GRID, "limit": theory.error_limit(name, _GRID)}

    counts = dict.fromkeys(sizes.dims, sizes.budgets)
    counts[sizes.largest] = _UNSAMPLED_DETAIL * sizes.budgets
    jobs: list[Job] = []
    for d, count in counts.items():
        jobs += [partial(at_size, d, k) for k in _wide_budgets(d, count)]
    return [*jobs, in_the_limit]


def _wide_budgets(d: int, count: int) -> list[int]:
    """Budgets from 1 to d^¾: most of them up to √d / 2, by when the optimal error is ½."""
    edge = max(0.5 * d**0.5, 1)
    rising = np.geomspace(1, edge, count)
    at_the_bend = 0.8 * edge
    # The optimal error is flat from the edge on. Only a detailed curve of the paper's lower bound,
    # which rises there, needs more than a few budgets.
    flat = np.geomspace(edge, d**0.75, 2 + count**2 // 50)
    most = (d - 1) // 2
    return sorted({min(round(k), most) for k in (*rising, at_the_bend, *flat)})


def _small_budgets(sizes: Sizes) -> list[int]:
    """Budgets from 0 to about √d / 2, closer together at the start."""
    shares = np.linspace(0, 1, sizes.budgets) ** _CROWDING_POWER
    return sorted({round(share * sizes.middle**0.5 / 2) for share in shares})


def _place(name: str, mix: theory.GaussianMixture, k: int) -> Results:
    """The columns that say which model and budget a row is about."""
    alpha = float(np.log(k) / np.log(mix.dim)) if k else np.nan
    return {"example": name, "d": mix.dim, "k": k, "alpha": alpha}


def _paper_bounds(name: str, mix: theory.GaussianMixture, k: int) -> Results:
    bounds = {"paper_lower": theory.lower_bound(mix, k), "paper_upper": theory.upper_bound(mix, k)}
    return _place(name, mix, k) | bounds


def _optimum(mix: theory.GaussianMixture, k: int, sizes: Sizes) -> Results:
    found = theory.optimal_error(mix, k, rows=sizes.rows(mix.dim), n_jobs=1)
    return {"lower": found.lower, "upper": found.upper}


def _errors(models: dict[str, Any], mix: theory.GaussianMixture, k: int, sizes: Sizes) -> Results:
    """Each model's robust error, on the same rows."""
    columns: Results = {}
    for name, clf in models.items():
        clf.set_params(n_jobs=1)
        error = theory.robust_error(clf, mix, k, rows=sizes.rows(mix.dim), n_jobs=1)
        columns |= {name: error.value, f"{name}_low": error.low, f"{name}_high": error.high}
    return columns
