"""A model's figures on rows that it was not fitted on, as the flat mapping that the model keeps.

docs/reference.md names them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.estimates import Estimate
from filtrun.task import Losses, Task

# How the rows that measured a model were kept from it.
STRETCHES = "stretches"
SPLIT_BY = "split_by"
TEST_FILE = "test_file"


@dataclass(frozen=True, eq=False)
class Sample:
    """What is known of some rows, apart from their features.

    Attributes
    ----------
    y : ndarray
        The targets.
    weight : ndarray
        Each row's weight, which is above 0.
    original : ndarray of int
        A number that a row shares with its copies, and with no other row.
    subject : ndarray of int, or None
        A number for each row's subject, machine or batch, if those are to be kept apart.
    part : ndarray of int, or None
        For held-out rows, the number of the part that each was held out in.
    """

    y: Array
    weight: Array
    original: Array
    subject: Array | None = None
    part: Array | None = None

    @classmethod
    def plain(cls, y: Any) -> Self:
        """Rows that each count once."""
        return cls(np.asarray(y), np.ones(len(y)), np.arange(len(y)))

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array) -> "Sample":
        """Some of the rows."""
        subject = None if self.subject is None else self.subject[rows]
        part = None if self.part is None else self.part[rows]
        return Sample(self.y[rows], self.weight[rows], self.original[rows], subject, part)

    def mean(self, values: Array) -> float:
        """The weighted mean of a value for each row."""
        return float(np.average(values, weights=self.weight))

    def means_by(self, group: Array, values: Array) -> Array:
        """The weighted mean in each group that has rows."""
        _, index = np.unique(group, return_inverse=True)
        return np.bincount(index, self.weight * values) / np.bincount(index, self.weight)


@dataclass(frozen=True)
class Figures:
    """Figures by name. One of a single class has its label in brackets, after the name.

    Examples
    --------
    >>> figures = Figures()
    >>> figures.add("rows", 40, label="worn")
    >>> figures.add("false_alarms", Estimate(0.02, 0.01, 0.05))
    >>> list(figures.entries)
    ['rows[worn]', 'false_alarms', 'false_alarms_low', 'false_alarms_high']
    >>> figures.labels, figures.get("rows", "worn"), figures.estimate("false_alarms").high
    (['worn'], 40, 0.05)
    """

    entries: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, held_out: Mapping[str, Any] | None) -> Self | None:
        """The figures that a model keeps, if `filtrun fit` made them."""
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
            self.entries[_key(name, label)] = figure

    def get(self, name: str, label: Any = None) -> Any:
        """A figure, or None."""
        return self.entries.get(_key(name, label))

    def estimate(self, name: str, label: Any = None) -> Estimate:
        """A figure with its interval."""
        return Estimate(*(self.get(name + end, label) for end in ("", "_low", "_high")))

    def spread(self, name: str, label: Any = None) -> Estimate:
        """A figure between the lowest and the highest that it is on any one part."""
        return Estimate(*(self.get(name + end, label) for end in ("", "_min", "_max")))

    @property
    def labels(self) -> list[str]:
        """The classes that had held-out rows."""
        counts = [key for key in self.entries if key.startswith("rows[")]
        return [key.removeprefix("rows[").removesuffix("]") for key in counts]


def _key(name: str, label: Any) -> str:
    return name if label is None else f"{name}[{label}]"


def measure(
    task: Task, sample: Sample, losses: Losses, trees: Array | None = None, protect: Any = None
) -> Figures:
    """The figures of a model, overall and by class, beside those of a constant and of trees.

    Parameters
    ----------
    task : Task
        The kind of target.
    sample : Sample
        The rows. If they were held out in parts, each interval covers every part's figure.
    losses : Losses
        The model's losses on them.
    trees : ndarray, optional
        The clean losses of boosted trees.
    protect : label, optional
        The class that the model protects.

    Returns
    -------
    Figures
    """
    figures = Figures()
    everything = np.arange(len(sample))
    classes = task.classes(sample.y)
    by_name = {"clean": losses.clean, task.proved_name: losses.worst, "trees": trees}
    for label, rows in [(None, everything), *classes.items()]:
        figures.add("rows", len(rows), label)
        for name, loss in by_name.items():
            if loss is not None:
                _add_figure(figures, f"{name}_{task.figure_name}", task, sample, loss, rows, label)

    constant = task.loss(task.constant(sample.y, sample.weight), sample.y)
    if losses.radius is None:
        _add_figure(figures, "constant_error", task, sample, constant, everything)
    else:
        median = np.quantile(losses.radius, 0.5, method="inverted_cdf", weights=sample.weight)
        figures.add("commonest_class_share", task.figure(sample.mean(constant)))
        figures.add("median_radius", int(median))

    others = [rows for label, rows in classes.items() if label != protect]
    if protect is not None and others:
        quiet = max(others, key=len)  # A test file may have a few labels that the model lacks.
        _add_figure(figures, "false_alarms", task, sample, 1 - losses.clean, quiet)
        if trees is not None:
            figures.add("trees_false_alarms", sample.take(quiet).mean(trees[quiet]))

    if sample.subject is not None:
        by_subject = sample.means_by(sample.subject, losses.clean)
        figures.add("subjects", len(by_subject))
        figures.add(f"worst_subject_{task.figure_name}", float(task.figure(by_subject.max())))
        figures.add(f"best_subject_{task.figure_name}", float(task.figure(by_subject.min())))
    return figures


def _add_figure(
    figures: Figures,
    name: str,
    task: Task,
    sample: Sample,
    loss: Array,
    rows: Array,
    label: Any = None,
) -> None:
    """Enter the figure of some rows, with an interval that covers its range over the parts.

    An interval takes rows to be independent, and those of a log are not: one stretch can differ
    from the next by far more than chance.
    """
    sample = sample.take(rows)
    figure = task.estimate(loss[rows], sample.weight, sample.original)
    if sample.part is not None:
        by_part = task.figure(sample.means_by(sample.part, loss[rows]))
        lowest = float(by_part.min())
        highest = float(by_part.max())
        figures.add(f"{name}_min", lowest, label)
        figures.add(f"{name}_max", highest, label)
        figure = Estimate(figure.value, min(figure.low, lowest), max(figure.high, highest))
    figures.add(name, figure, label)
