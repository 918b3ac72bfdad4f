"""The sums behind each class's means and spreads."""

from filtrun.arrays import Array
from filtrun.simd.compilation import kernel


@kernel
def add_moments(X: Array, y: Array, centre: Array, scale: Array, fence: float, sums: Array) -> None:
    """Add 1, u and u² to `sums[class]`, for each u = (x − centre[class])·scale within the fence."""
    for row in range(X.shape[0]):
        middle = centre[y[row]]
        count, first, second = sums[y[row], 0], sums[y[row], 1], sums[y[row], 2]
        for j in range(X.shape[1]):
            u = (X[row, j] - middle[j]) * scale[j]
            inside = abs(u) <= fence
            u = u if inside else 0.0
            count[j] += inside
            first[j] += u
            second[j] += u * u
