"""The width and the CPU time of `optimal_error`, and the closed forms beside a sort.

python benchmarks/bracket.py [spread] [few] [factors] [kinds] [others] [formulas] [--dims 255 1023]
"""

import argparse
import math
import time
import timeit
from collections.abc import Callable

import numpy as np

from filtrun import theory
from filtrun.theory import GaussianMixture
from filtrun.theory.asymptotics import shared_factors
from filtrun.theory.coupling import differing_columns

TARGET = 0.015
SPREAD_DIMS = [255, 1023, 4095, 16_383]
# At the first three, √d/8 is a whole number, so the budget is as high as it gets for that d.
FACTOR_DIMS = [576, 1024, 4096, 16_383]


def normalised(mean: np.ndarray, covariance: np.ndarray | None = None) -> GaussianMixture:
    return GaussianMixture(mean / GaussianMixture(mean, covariance).norm, covariance)


def normalised_factors(
    mean: np.ndarray, noise: np.ndarray | float, loadings: np.ndarray
) -> GaussianMixture:
    norm = theory.factor_mixture(mean, noise, loadings).norm
    return theory.factor_mixture(mean / norm, noise, loadings)


def power_law(d: int, power: float) -> GaussianMixture:
    return normalised(np.arange(1.0, d + 1) ** -power)


FAMILIES: dict[str, Callable[[int], GaussianMixture]] = {
    "uniform": theory.uniform,
    "spike": theory.spike,
    "blocks": theory.blocks,
    "normal": lambda d: normalised(np.random.default_rng(d).normal(size=d)),
    "lognormal": lambda d: normalised(np.random.default_rng(0).lognormal(size=d)),
    "i^-0.5": lambda d: power_law(d, 0.5),
    "i^-0.7": lambda d: power_law(d, 0.7),
}


def measure(name: str, mix: GaussianMixture, k: int) -> float:
    start = time.process_time()
    found = theory.optimal_error(mix, k)
    seconds = time.process_time() - start
    print(
        f"{name:28} d={mix.dim:<6} k={k:<3} {found.lower:.4f} to {found.upper:.4f}  "
        f"width {found.width:.4f}  {seconds:5.1f} s",
        flush=True,
    )
    return found.width


def budgets(mix: GaussianMixture) -> list[int]:
    """1, √d/8 and √d/4, and the hardest case: where 2k columns are about as many as differ."""
    most = math.isqrt(mix.dim + 1) // 4
    hardest = round(differing_columns(np.abs(mix.u)) / 2)
    return sorted({1, max(most // 2, 1), most, max(1, min(hardest, most))})


def spread(dims: list[int]) -> None:
    """Diagonal models whose strength is spread out."""
    widest: dict[str, list[float]] = {name: [] for name in FAMILIES}
    for name, make in FAMILIES.items():
        for mix in map(make, dims):
            widest[name].append(max(measure(name, mix, k) for k in budgets(mix)))
    corner = max(measure("i^-0.7", power_law(d, 0.7), 4) for d in (330, 360, 390, 420))
    print(f"\n{'Widest, at d =':14}", *(f"{d:>7}" for d in dims))
    for name, widths in widest.items():
        print(f"{name:14}", *(f"{width:7.4f}" for width in widths))
    print(f"Widest of all: {max(corner, *map(max, widest.values())):.4f}. Target: {TARGET}.\n")


def few() -> None:
    """Diagonal models in which few columns carry the signal."""
    for d in (5, 9, 15, 30):
        measure("uniform", theory.uniform(d), 1)
    for power in (0.85, 1.0):
        measure(f"i^-{power}", power_law(1023, power), 1)


def factors(dims: list[int]) -> None:
    """Factor models at the budget √d/8, rounded down."""
    for d in dims:
        for count in (1, 3, 10):
            measure(f"{count} factors", shared_factors(d, count), math.isqrt(d) // 8)


def kinds() -> None:
    """Factor models of other shapes. They have three factors, unless they say otherwise."""
    d = 1024
    rng = np.random.default_rng(0)
    usual = shared_factors(d, 3)
    loadings = rng.normal(size=(d, 3))
    noise = rng.lognormal(size=d)
    thirds = np.eye(3)[np.arange(d) % 3]
    normal = rng.normal(size=d)
    models = {
        "as a full matrix": GaussianMixture(usual.mean, usual.covariance),
        "no mean on a factor": shared_factors(d, 3, share=0),
        "all the mean on a factor": shared_factors(d, 3, share=1),
        "weak factors": shared_factors(d, 3, scale=0.05),
        "a factor for each third": normalised_factors(normal, 1, thirds),
        "uneven noise": normalised_factors(normal, noise, loadings),
        "10 factors, no mean on one": shared_factors(d, 10, share=0),
        "10 factors, uneven noise": normalised_factors(normal, noise, rng.normal(size=(d, 10))),
    }
    for name, mix in models.items():
        measure(name, mix, 4)


def others() -> None:
    """Full covariances, for equal columns with random signs."""
    d = 255
    signs = np.random.default_rng(0).choice([-1.0, 1.0], d)
    apart = np.abs(np.subtract.outer(range(d), range(d)))
    powers = {
        "all pairs": apart > 0,
        "autoregression": apart,
    }
    for name, power in powers.items():
        for rho in (0.1, 0.5, 0.9):
            measure(f"{name}, ρ={rho}", normalised(signs, rho**power), 2)


def formulas() -> None:
    """Each closed form's time over that of sorting ν, at d = 2²⁰ − 1."""
    mix = FAMILIES["normal"](2**20 - 1)
    calls = {
        "sort": lambda: np.sort(mix.u),
        "upper_bound": lambda: theory.upper_bound(mix, 8),
        "lower_bound": lambda: theory.lower_bound(mix, 800),
        "psi": lambda: theory.psi(mix, 0.5),
        "psi_inverse": lambda: theory.psi_inverse(mix, 0.3),
    }
    seconds = {name: min(timeit.repeat(call, number=1, repeat=7)) for name, call in calls.items()}
    for name, taken in seconds.items():
        print(f"{name:12} {1000 * taken:6.1f} ms  {taken / seconds['sort']:.1f} × the sort")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--dims", nargs="+", type=int)
    arguments = parser.parse_args()
    parts = {
        "spread": lambda: spread(arguments.dims or SPREAD_DIMS),
        "few": few,
        "factors": lambda: factors(arguments.dims or FACTOR_DIMS),
        "kinds": kinds,
        "others": others,
        "formulas": formulas,
    }
    theory.optimal_error(shared_factors(9, 1, scale=0.1), 1, rows=10)  # Compile the kernels.
    for part in arguments.parts or parts:
        parts[part]()


if __name__ == "__main__":
    main()
