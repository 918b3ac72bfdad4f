"""What a user can say of a model and its training table, and the model's settings from that."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from filtrun.data import limits
from filtrun.data.cells import read_number
from filtrun.files.columns import matching
from filtrun.files.targets import known_labels
from filtrun.files.training_table import TrainingTable
from filtrun.phrases import listed
from filtrun.threat.threat_model import evident_alarm

_PART = re.compile(r"[^\s_.:/|\[\]()-]+")
# Names suggest groups if a prefix of up to so many parts makes this many, with most columns in one.
_MOST_PARTS = 3
_FEWEST_GROUPS = 3
_GROUPED_SHARE = 0.75


@dataclass(frozen=True)
class TrainingOptions:
    """The options that `filtrun fit` and `filtrun sweep` share, with columns as they were typed."""

    model: str = "auto"
    wrap: str | None = None
    slack: float | str | None = None
    task: str | None = None  # None lets the target tell, unless another option is for classes.
    class_weight: str | None = None
    weight: str | None = None
    split_by: str | None = None
    ignore: Sequence[str] = ()
    use: Sequence[str] = ()
    missing: Sequence[str] = ()
    categorical: Sequence[str] = ()
    trust: Sequence[str] = ()
    group: Sequence[str] = ()
    group_by_prefix: int | None = None
    up: Sequence[str] = ()
    down: Sequence[str] = ()
    protect: str | None = None
    false_alarms: float | None = None
    components: int | None = None
    bins: int | None = None
    window: int | None = None
    run: str | None = None
    smooth: int | None = None
    normal: bool = False
    trees: bool | None = None  # None compares with boosted trees unless they would take long.
    seed: int = 0

    def __post_init__(self) -> None:
        self._check_window()
        if self.normal:
            self._check_normal()
        evidence_only = {
            "--up": self.up,
            "--down": self.down,
            "--protect": self.protect,
            "--false-alarms": self.false_alarms,
            "--components": self.components,
            "--bins": self.bins,
        }
        given = [option for option, value in evidence_only.items() if value]
        erasure_only = {"--wrap": self.wrap, "--slack": self.slack}
        if erasing := [option for option, value in erasure_only.items() if value is not None]:
            if self.model not in ("auto", "erasure"):
                raise ValueError(
                    f"Only the erasure model takes {erasing[0]}. Drop --model {self.model}."
                )
            if given:
                raise ValueError(
                    f"Only the evidence model takes {given[0]}, and only the erasure model takes "
                    f"{erasing[0]}. Drop one of them."
                )
        if given and self.model not in ("auto", "evidence"):
            raise ValueError(
                f"Only the evidence model takes {given[0]}. Drop --model {self.model}."
            )
        if self.task == "regress" and (option := self.for_classes):
            raise ValueError(f"{option} is for classifiers. Drop it, or --task regress.")
        numbers = [code for code in self.missing if read_number(code) is not None]
        if bounds := [code for code in numbers if code.strip().startswith(tuple("<>≤≥"))]:
            raise ValueError(
                f"--missing takes a number or a word, and {bounds[0]!r} is a bound, which is read "
                "as the number in it. Give one code, as in --missing -999."
            )
        if numbers and (self.up or self.down):
            option, move = ("--up", "rise") if self.up else ("--down", "fall")
            raise ValueError(
                f"With --missing {numbers[0]}, a cell could {move} to that number and so go "
                f"missing, which a radius for {option} does not cover. Drop {option}, or write "
                "those cells as blanks or as a word."
            )

    def _check_window(self) -> None:
        if self.window is None:
            if option := _first_given({"--run": self.run, "--smooth": self.smooth}):
                raise ValueError(f"{option} is for windows. Give --window N too, or drop it.")
            return
        limits.require(self.window, limits.WINDOW_ROWS, "rows for --window", "Thin out the log.")
        limits.require(self.smooth or 1, limits.WINDOW_ROWS, "rows for --smooth", "Give fewer.")
        if option := _first_given({"--up": self.up, "--down": self.down}):
            raise ValueError(
                f"--window cannot go with {option}: raising a reading can lower a statistic of its "
                "window. Drop one of them."
            )
        if self.wrap is not None:
            raise ValueError(
                "--window gives a model the statistics of windows, and yours was fitted on other "
                "columns. Drop one of --window and --wrap. In Python, "
                "Windowed(ErasureClassifier(estimator)) fits an estimator of yours to them."
            )

    def _check_normal(self) -> None:
        for_labels = {
            "--model": self.model != "auto",
            "--wrap": self.wrap,
            "--slack": self.slack is not None,
            "--task": self.task,
            "--class-weight": self.class_weight,
            "--weight": self.weight,
            "--split-by": self.split_by,
            "--up": self.up,
            "--down": self.down,
            "--protect": self.protect,
            "--components": self.components,
            "--bins": self.bins,
            "--trees": self.trees,
        }
        if option := _first_given(for_labels):
            raise ValueError(
                f"--normal fits an anomaly detector, which takes no {option}. Drop it."
            )

    @property
    def kind(self) -> str:
        """The kind of model that was given or that another option implies, or "auto"."""
        return self.model if self.wrap is None and self.slack is None else "erasure"

    @property
    def windows(self) -> dict[str, Any]:
        """`window` and `smooth`, as a fit takes them."""
        return {"window": self.window, "smooth": self.smooth or 1}

    @property
    def with_trees(self) -> bool | None:
        """`trees`, which is off by default where the user's own model is the peer."""
        return self.trees if self.wrap is None else bool(self.trees)

    @property
    def settled_task(self) -> str | None:
        """The task that was given or that another option implies, or None."""
        return "classify" if self.for_classes else self.task

    @property
    def for_classes(self) -> str | None:
        """The first option that only a classifier takes."""
        options = {
            "--model clipped": self.model == "clipped",
            "--class-weight": self.class_weight,
            "--protect": self.protect,
            "--false-alarms": self.false_alarms,
            "--components": self.components,
            "--bins": self.bins,
        }
        return _first_given(options)


def _first_given(options: dict[str, Any]) -> str | None:
    return next((option for option, value in options.items() if value), None)


def model_settings(table: TrainingTable, options: TrainingOptions) -> dict[str, Any]:
    """A model's settings, but for its budget. Those of one kind only are there if given."""
    settings = unit_settings(table, options.group, options.trust, options.group_by_prefix)
    of_one_kind = {"slack": options.slack, "components": options.components, "bins": options.bins}
    settings |= {name: value for name, value in of_one_kind.items() if value is not None}
    if options.normal:
        return settings | ({"false_alarms": options.false_alarms} if options.false_alarms else {})
    if table.numeric:
        if options.up or options.down:
            raise ValueError(
                f"--up and --down are for classifiers, and {table.form.target!r} is read as a "
                "quantity. Drop them, or give --task classify."
            )
        return settings
    settings["class_weight"] = options.class_weight
    if options.up or options.down:
        settings["directions"] = _directions(table, options.up, options.down)
    if options.protect is not None or options.false_alarms is not None:
        settings["protect"] = _protected_class(table, options.protect)
        settings["false_alarms"] = options.false_alarms
    return settings


def unit_settings(
    table: TrainingTable, groups: Sequence[str], trust: Sequence[str], parts: int | None = None
) -> dict[str, Any]:
    """`groups` and `trusted`, from NAME=COL,COL, from patterns, and from a length of prefix."""
    members: dict[str, list[str]] = {}
    for group in groups:
        name, _, patterns = group.partition("=")
        if not name or not patterns:
            raise ValueError(f"--group takes NAME=COL,COL or NAME=PATTERN, and got {group!r}.")
        members.setdefault(name, []).extend(_features(table, [patterns], "--group"))
    trusted = _features(table, trust, "--trust")
    if parts is not None:
        taken = set(trusted).union(*members.values())
        free = [name for name in table.features.columns if name not in taken]
        for name, columns in _by_prefix(free, parts, whole_table=not taken).items():
            members.setdefault(name, []).extend(columns)
    return {"groups": members or None, "trusted": trusted or None}


class Suggestion(NamedTuple):
    """A length of prefix, and the groups that it makes."""

    parts: int
    groups: dict[str, list[str]]


def _prefix_groups(names: Sequence[str], parts: int) -> dict[str, list[str]]:
    """The sets of two names or more whose first `parts` parts agree, in any letter case.

    Examples
    --------
    >>> _prefix_groups(["arm_acc_x", "arm_acc_y", "arm_gyro", "heat"], 2)
    {'arm_acc': ['arm_acc_x', 'arm_acc_y']}
    """
    titles: dict[tuple[str, ...], str] = {}
    members: dict[str, list[str]] = {}
    for name in names:
        if prefix := list(_PART.finditer(name))[:parts]:
            key = tuple(part[0].casefold() for part in prefix)
            title = titles.setdefault(key, name[: prefix[-1].end()])
            members.setdefault(title, []).append(name)
    return {title: columns for title, columns in members.items() if len(columns) > 1}


def suggested_groups(names: Sequence[str]) -> Suggestion | None:
    """The groups that names suggest, if any. Of several ways, the one with the squarest shape."""
    ways = [Suggestion(parts, _prefix_groups(names, parts)) for parts in range(1, _MOST_PARTS + 1)]
    likely = [
        way
        for way in ways
        if len(way.groups) >= _FEWEST_GROUPS
        and sum(map(len, way.groups.values())) >= _GROUPED_SHARE * len(names)
    ]
    return min(
        likely, key=lambda way: abs(math.log(len(way.groups) ** 2 / len(names))), default=None
    )


def _features(table: TrainingTable, patterns: Sequence[str], option: str) -> list[str]:
    """The features that names or patterns stand for. Each must stand for one at least."""
    kept = set(table.features.columns)
    found = []
    for pattern in patterns:
        named = matching([pattern], table.form.columns, option)
        if kept.isdisjoint(named):
            reason = table.left_out.get(named[0], "the target")
            raise ValueError(f"{option} names {named[0]!r}, which is no feature ({reason}).")
        found += [name for name in named if name in kept]
    return found


def _by_prefix(names: list[str], parts: int, whole_table: bool) -> dict[str, list[str]]:
    groups = _prefix_groups(names, parts)
    if not groups:
        fewer = "a lower number, or " if parts > 1 else ""
        raise ValueError(
            f"--group-by-prefix {parts} finds no two columns that begin alike, among "
            f"{listed(names) or 'none'}. A part of a name ends at a mark such as _ or a space. "
            f"Use {fewer}--group."
        )
    if whole_table and names in groups.values():
        raise ValueError(
            f"--group-by-prefix {parts} puts every column in one group, {next(iter(groups))!r}. "
            f"Use --group-by-prefix {parts + 1}, or --group."
        )
    return groups


def _directions(table: TrainingTable, up: Sequence[str], down: Sequence[str]) -> dict[str, str]:
    rising = dict.fromkeys(_features(table, up, "--up"), "up")
    falling = dict.fromkeys(_features(table, down, "--down"), "down")
    if both := [name for name in rising if name in falling]:
        raise ValueError(
            f"--up and --down both name {listed(both)}. A column that can go either way needs "
            "neither, and one that cannot change needs --trust."
        )
    return rising | falling


def _protected_class(table: TrainingTable, typed: str | None) -> Any:
    """The class that was typed, or else the evident one, in the labels' own type."""
    classes = np.array(sorted(set(table.labels.tolist())), table.labels.dtype)
    labels = classes.tolist()
    if len(labels) != 2:
        raise ValueError(
            f"--protect and --false-alarms need two classes, and {table.form.target!r} has "
            f"{len(labels):,}. Join the others into one."
        )
    if typed is None:
        return evident_alarm(labels, "--protect")
    try:
        return known_labels(pl.Series([typed]), classes, "--protect")[1].tolist()[0]
    except ValueError:
        raise ValueError(f"--protect is {typed!r}, and the classes are {listed(labels)}.") from None
