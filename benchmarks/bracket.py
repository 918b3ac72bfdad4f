"""The width and the time of `optimal_error`, and the closed forms beside a sort.

python benchmarks/bracket.py [spread] [wide] [formulas] [--dims 255 1023]
"""

import argparse
import math
import time
import timeit
from collections.abc import Callable

import numpy as np

from filtrun import theory
from filtrun.theory.coupling_bound import differing_columns

TARGET = 0.015


def normalised(mean: np.ndarray, covariance: np.ndarray | None = None) -> theory.GaussianMixture:
    return theory.GaussianMixture(mean / theory.GaussianMixture(mean, covariance).norm, covariance)


def power_law(d: int, power: float) -> theory.GaussianMixture:
    return normalised(np.arange(1.0, d + 1) ** -power)


def correlated(d: int, rho: float, chain: bool) -> theory.GaussianMixture:
    """Equal columns with random signs, correlated along a chain or all alike."""
    apart = np.abs(np.subtract.outer(range(d), range(d)))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], d)
    return normalised(signs, rho ** (apart if chain else apart > 0))


FAMILIES: dict[str, Callable[[int], theory.GaussianMixture]] = {
    "uniform": theory.uniform,
    "spike": theory.spike,
    "blocks": theory.blocks,
    "normal": lambda d: normalised(np.random.default_rng(d).normal(size=d)),
    "lognormal": lambda d: normalised(np.random.default_rng(0).lognormal(size=d)),
    "i^-0.5": lambda d: power_law(d, 0.5),
    "i^-0.7": lambda d: power_law(d, 0.7),
}


def measure(name: str, mix: theory.GaussianMixture, k: int) -> float:
    start = time.perf_counter()
    found = theory.optimal_error(mix, k)
    seconds = time.perf_counter() - start
    print(
        f"{name:20} d={mix.dim:<6} k={k:<3} {found.lower:.4f} to {found.upper:.4f}  "
        f"width {found.width:.4f}  {seconds:5.1f} s",
        flush=True,
    )
    return found.width


def budgets(mix: theory.GaussianMixture) -> list[int]:
    """1, √d/8 and √d/4, and the hardest case: where 2k columns are about as many as differ."""
    most = math.isqrt(mix.dim + 1) // 4
    hardest = round(differing_columns(np.abs(mix.u)) / 2)
    return sorted({1, max(most // 2, 1), most, max(1, min(hardest, most))})


def spread(dims: list[int]) -> None:
    """Diagonal models whose strength is spread out."""
    widest = {
        name: [max(measure(name, make(d), k) for k in budgets(make(d))) for d in dims]
        for name, make in FAMILIES.items()
    }
    corner = max(measure("i^-0.7", power_law(d, 0.7), 4) for d in (330, 360, 390, 420))
    print(f"\n{'Widest, at d =':14}", *(f"{d:>7}" for d in dims))
    for name, widths in widest.items():
        print(f"{name:14}", *(f"{width:7.4f}" for width in widths))
    print(f"Widest of all: {max(corner, *map(max, widest.values())):.4f}. Target: {TARGET}.\n")


def wide() -> None:
    """A handful of columns, steep power laws, and correlation."""
    for d in (5, 9, 15, 30):
        measure("uniform", theory.uniform(d), 1)
    for power in (0.85, 1.0):
        measure(f"i^-{power}", power_law(1023, power), 1)
    for chain in (True, False):
        for rho in (0.1, 0.5, 0.9):
            measure(f"{'chain' if chain else 'all pairs'}, ρ={rho}", correlated(255, rho, chain), 2)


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["spread", "wide", "formulas"])
    parser.add_argument("--dims", nargs="+", type=int, default=[255, 1023, 4095, 16_383])
    arguments = parser.parse_args()
    theory.optimal_error(theory.uniform(9), 1, rows=10)  # Compile the kernel.
    parts = {"spread": lambda: spread(arguments.dims), "wide": wide, "formulas": formulas}
    for part in arguments.parts:
        parts[part]()
