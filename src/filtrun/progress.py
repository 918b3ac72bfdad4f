"""How a long job tells its caller how far it is."""

from collections.abc import Callable

# The share of a job that is done, if that is known, and what is being done now.
Progress = Callable[[float | None, str], None]


def silent(share: float | None, text: str) -> None:
    """The `Progress` that shows nothing."""
