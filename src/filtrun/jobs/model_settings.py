"""From options that name columns and classes to a model's settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from filtrun.files.features import matching
from filtrun.files.target_column import known_labels
from filtrun.files.training_table import TrainingTable
from filtrun.jobs.prefixes import prefix_groups
from filtrun.jobs.training_options import TrainingOptions
from filtrun.phrases import listed
from filtrun.threat.threat_model import evident_alarm


def model_settings(table: TrainingTable, options: TrainingOptions) -> dict[str, Any]:
    """A model's settings, but for its budget. Those of one kind only are there if given."""
    settings = unit_settings(table, options.group, options.trust, options.group_by_prefix)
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
    groups = prefix_groups(names, parts)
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
