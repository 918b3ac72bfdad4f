"""The numbers of each figure. A study is a list of jobs, and a job gives some rows, by column."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from filtrun import theory
from filtrun.models.gaussian.clipped_classifier import ClippedClassifier
from filtrun.models.gaussian.filtrun_classifier import FilTrunClassifier
from filtrun.theory.clipping import best_level, clipped_error_bound, density
from filtrun.theory.examples import EXAMPLES, example

Columns = dict[str, Any]
Job = Callable[[], Columns]

_GRID = np.arange(201) / 200


@dataclass(frozen=True)
class Sizes:
    """How large the measurements are. Each d is 2ⁿ − 1."""

    dims: tuple[int, int, int]  # that are sampled
    largest: int  # a d for which nothing is sampled
    budgets: int  # about how many on a curve
    cells: int  # in one sample

    def rows(self, d: int) -> int:
        return min(self.cells // d, self.cells // 2500)


FULL = Sizes(dims=(63, 1023, 16_383), largest=2**20 - 1, budgets=9, cells=2**26)


def figure2(sizes: Sizes) -> list[Job]:
    """One column's density under each label, before and after Adv(A)."""

    def job() -> Columns:
        mix, edges = theory.uniform(1), np.linspace(-4, 4, 81)
        X, y = mix.sample(sizes.cells // 64)
        erased, x = theory.erase(mix, X, y, [0], budget=1)[:, 0], (edges[1:] + edges[:-1]) / 2
        columns = {"x": x, "density_plus": density(x - 1), "density_minus": density(x + 1)}
        columns["erased_exact"] = density(abs(x) + 1) + (0.5 - mix.bayes_error) * (abs(x) < 1)
        for name, side in (("erased_plus", y > 0), ("erased_minus", y < 0)):
            columns[name] = np.histogram(erased[side], edges)[0] / side.sum() / np.diff(edges)
        return columns

    return [job]


def figure3(sizes: Sizes) -> list[Job]:
    """The limiting error with a phase transition, and without one."""
    names = ("uniform", "blocks")
    return [lambda: {"alpha": _GRID} | {name: theory.error_limit(name, _GRID) for name in names}]


def figure4(sizes: Sizes) -> list[Job]:
    """Ψ_d and its inverse for Example 3.20."""
    return [partial(_psi, "uniform", d) for d in (*sizes.dims, sizes.largest)]


def figure5(sizes: Sizes) -> list[Job]:
    """Ψ_d and its inverse for Example 3.21."""
    return [partial(_psi, "blocks", d) for d in (*sizes.dims, sizes.largest)]


def transition(sizes: Sizes) -> list[Job]:
    """The optimal error of Examples 3.6, 3.9 and 3.20 at growing d."""
    return _growth("uniform", sizes)


def tradeoff(sizes: Sizes) -> list[Job]:
    """The optimal error of Example 3.21 at growing d."""
    return _growth("blocks", sizes)


def filtration(sizes: Sizes) -> list[Job]:
    """FilTrun with and without filtration: the bounds of Examples 3.7 and 3.10, and measured."""

    def bounded(k: int) -> Columns:
        mix = theory.spike(sizes.largest)
        unfiltered = theory.upper_bound(mix, k, np.ones(mix.dim, bool))
        return _paper("spike", mix, k) | {"paper_upper_keep_all": unfiltered}

    def measured(name: str, k: int) -> Columns:
        mix = example(name, sizes.dims[1])
        every, best = (FilTrunClassifier.from_mixture(mix, k, keep) for keep in ("all", "search"))
        errors = _errors({"keep_all": every, "filtered": best}, mix, k, sizes)
        return _place(name, mix, k) | {"dropped": int(np.sum(~best.keep_))} | errors

    budgets = _small_budgets(sizes)
    return [
        *(partial(bounded, k) for k in _wide_budgets(sizes.largest, 4 * sizes.budgets)),
        *(partial(measured, name, k) for name in ("spike", "blocks") for k in budgets),
    ]


def linear(sizes: Sizes) -> list[Job]:
    """The error when one cell is pushed against the label, further and further."""
    mix = theory.uniform(sizes.dims[1])

    def job(name: str, kind: Any, k: int) -> Columns:
        clf = kind.from_mixture(mix, k, n_jobs=1)
        X, y = mix.sample(sizes.rows(mix.dim) // 4)
        pushes, clean, errors = np.geomspace(0.1, 1000, 25), X[:, 0].copy(), []
        for push in pushes:
            X[:, 0] = clean - y * push
            errors.append(np.mean(clf.predict(X) != y))
        worst = _errors({"robust_error": clf}, mix, 1, sizes)
        return {"classifier": name, "d": mix.dim, "push": pushes, "error": errors} | worst

    return [
        partial(job, "linear", FilTrunClassifier, 0),
        partial(job, "filtrun", FilTrunClassifier, 1),
        partial(job, "clipped", ClippedClassifier, 1),
    ]


def bracket(sizes: Sizes) -> list[Job]:
    """Both classifiers' robust errors and the bracket, against the budget."""

    def job(name: str, k: int) -> Columns:
        mix = example(name, sizes.dims[1])
        models = {
            "filtrun": FilTrunClassifier.from_mixture(mix, k),
            "clipped": ClippedClassifier.from_mixture(mix, k),
        }
        return _paper(name, mix, k) | _optimum(mix, k, sizes) | _errors(models, mix, k, sizes)

    return [partial(job, name, k) for name in EXAMPLES for k in _small_budgets(sizes)]


def _psi(name: str, d: int) -> Columns:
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


def _growth(name: str, sizes: Sizes) -> list[Job]:
    def job(d: int, k: int) -> Columns:
        mix = example(name, d)
        row = _paper(name, mix, k)
        row["limit"] = theory.error_limit(name, row["alpha"])
        if d in sizes.dims:
            return row | _optimum(mix, k, sizes)
        return row | {"upper": min(0.5, clipped_error_bound(mix.u, k, best_level(mix.u, k)))}

    counts = dict.fromkeys(sizes.dims, sizes.budgets) | {sizes.largest: 4 * sizes.budgets}
    return [
        *(partial(job, d, k) for d, count in counts.items() for k in _wide_budgets(d, count)),
        lambda: {"example": name, "alpha": _GRID, "limit": theory.error_limit(name, _GRID)},
    ]


def _wide_budgets(d: int, count: int) -> list[int]:
    """Budgets from 1 to d^¾: most of them up to √d / 2, by when the optimal error is ½."""
    edge = max(0.5 * d**0.5, 1)
    rising, after = np.geomspace(1, edge, count), np.geomspace(edge, d**0.75, 2 + count**2 // 50)
    return sorted({min(round(k), (d - 1) // 2) for k in (*rising, 0.8 * edge, *after)})


def _small_budgets(sizes: Sizes) -> list[int]:
    """Budgets from 0 to about √d / 2, closer together at the start."""
    shares = np.linspace(0, 1, sizes.budgets) ** 1.4
    return sorted({round(share * sizes.dims[1] ** 0.5 / 2) for share in shares})


def _place(name: str, mix: theory.GaussianMixture, k: int) -> Columns:
    alpha = float(np.log(k) / np.log(mix.dim)) if k else np.nan
    return {"example": name, "d": mix.dim, "k": k, "alpha": alpha}


def _paper(name: str, mix: theory.GaussianMixture, k: int) -> Columns:
    lower, upper = theory.lower_bound(mix, k), theory.upper_bound(mix, k)
    return _place(name, mix, k) | {"paper_lower": lower, "paper_upper": upper}


def _optimum(mix: theory.GaussianMixture, k: int, sizes: Sizes) -> Columns:
    found = theory.optimal_error(mix, k, rows=sizes.rows(mix.dim), n_jobs=1)
    return {"lower": found.lower, "upper": found.upper}


def _errors(models: dict[str, Any], mix: theory.GaussianMixture, k: int, sizes: Sizes) -> Columns:
    """Each model's robust error, on the same rows."""
    columns: Columns = {}
    for name, clf in models.items():
        clf.set_params(n_jobs=1)
        error = theory.robust_error(clf, mix, k, rows=sizes.rows(mix.dim), n_jobs=1)
        columns |= {name: error.value, f"{name}_low": error.low, f"{name}_high": error.high}
    return columns
