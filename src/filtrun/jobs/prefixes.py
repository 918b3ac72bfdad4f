"""Groups of columns that their names show, as PS1_t00 and PS1_t05 come from one sensor."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

_PART = re.compile(r"[^\s_.:/|\[\]()-]+")
# Names suggest groups if a prefix of up to so many parts makes this many, with most columns in one.
_MOST_PARTS = 3
_FEWEST_GROUPS = 3
_GROUPED_SHARE = 0.75


class Suggestion(NamedTuple):
    """A length of prefix, and the groups that it makes."""

    parts: int
    groups: dict[str, list[str]]


def prefix_groups(names: Sequence[str], parts: int) -> dict[str, list[str]]:
    """The sets of two names or more whose first `parts` parts agree, in any letter case.

    Examples
    --------
    >>> prefix_groups(["arm_acc_x", "arm_acc_y", "arm_gyro", "heat"], 2)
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
    ways = [Suggestion(parts, prefix_groups(names, parts)) for parts in range(1, _MOST_PARTS + 1)]
    likely = [
        way
        for way in ways
        if len(way.groups) >= _FEWEST_GROUPS
        and sum(map(len, way.groups.values())) >= _GROUPED_SHARE * len(names)
    ]
    return min(
        likely, key=lambda way: abs(math.log(len(way.groups) ** 2 / len(names))), default=None
    )
