"""The stated limits, and checks of plain arguments. Each is made before the work that it guards."""

from numbers import Integral

COLUMNS = 2**20
CLASSES = 1000
CATEGORIES = 10_000
GROUP_COLUMNS = 2**15
WINDOW_ROWS = 10_000
MODEL_BYTES = 2**31
FULL_COVARIANCE_COLUMNS = 5000

_MEGABYTE = 2**20
# Squares of targets, and their sums over any table, are then finite.
LARGEST_TARGET = 1e100


def require(count: int, limit: int, what: str, remedy: str) -> None:
    """Refuse a `count` of `what` that is past its limit."""
    if count > limit:
        raise ValueError(f"{count:,} {what} is past the limit of {limit:,}. {remedy}")


def require_model_size(size: int) -> None:
    """Refuse a model of `size` bytes, if that is past the limit."""
    remedy = "Use fewer columns or classes."
    require(size // _MEGABYTE, MODEL_BYTES // _MEGABYTE, "MB of model", remedy)


def whole_number(value: object, name: str) -> int:
    """`value` as an int, if it is a whole number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise ValueError(f"{name} must be a whole number, 0 or more, and is {value!r}.")
    return int(value)


def check_budget(budget: object, usable: int, noun: str = "columns") -> int:
    """A stated budget, if it is under half of the usable units."""
    k = whole_number(budget, "budget")
    if k and 2 * k >= usable:
        largest = max(usable - 1, 0) // 2
        choice = f"budget={largest} or less" if largest else "budget=0"
        raise ValueError(
            f"budget={k} needs at least {2 * k + 1} usable {noun} and this data has {usable}. "
            f"Use {choice}."
        )
    return k
