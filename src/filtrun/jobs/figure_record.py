"""A fit's held-out figures, as the flat mapping that its model keeps. docs/cli.md names them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from filtrun.estimates import Estimate

# How the rows that measured a model were kept from it.
STRETCHES = "stretches"
SPLIT_BY = "split_by"
TEST_FILE = "test_file"


@dataclass(frozen=True)
class FigureRecord:
    """Figures by name. One of a single class has its label in brackets, after the name.

    Examples
    --------
    >>> record = FigureRecord()
    >>> record.add("rows", 40, label="worn")
    >>> record.add("false_alarms", Estimate(0.02, 0.01, 0.05))
    >>> list(record.figures)
    ['rows[worn]', 'false_alarms', 'false_alarms_low', 'false_alarms_high']
    >>> record.labels, record.get("rows", "worn"), record.estimate("false_alarms").high
    (['worn'], 40, 0.05)
    """

    figures: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, held_out: Mapping[str, Any] | None) -> Self | None:
        """The record that a model keeps, if `filtrun fit` made it."""
        if held_out is None or held_out.get("method") not in (STRETCHES, SPLIT_BY, TEST_FILE):
            return None
        return cls(dict(held_out))

    def add(self, name: str, figure: Estimate | float | str | None, label: Any = None) -> None:
        """Enter a figure, unless it is None. An estimate's interval takes two more entries."""
        if isinstance(figure, Estimate):
            self.add(name, float(figure.value), label)
            self.add(f"{name}_low", float(figure.low), label)
            self.add(f"{name}_high", float(figure.high), label)
        elif figure is not None:
            self.figures[_key(name, label)] = figure

    def get(self, name: str, label: Any = None) -> Any:
        """A figure, or None."""
        return self.figures.get(_key(name, label))

    def estimate(self, name: str, label: Any = None) -> Estimate:
        """A figure with its interval."""
        return Estimate(*(self.get(name + end, label) for end in ("", "_low", "_high")))

    @property
    def labels(self) -> list[str]:
        """The classes that had held-out rows."""
        counts = [key for key in self.figures if key.startswith("rows[")]
        return [key.removeprefix("rows[").removesuffix("]") for key in counts]


def _key(name: str, label: Any) -> str:
    return name if label is None else f"{name}[{label}]"
