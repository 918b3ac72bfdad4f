"""Counts of the cells that a model could not use."""

from collections import Counter
from dataclasses import dataclass, field

from filtrun.phrases import clipped, counted, listed

_COLUMNS_SHOWN = 4
_NAME_LENGTH = 28


@dataclass
class Trouble:
    """The cells of one kind, by column. `{}` in the sentence stands for the first of them."""

    sentence: str
    counts: Counter[str] = field(default_factory=Counter)
    example: str = ""

    def add(self, counts: dict[str, int], example: str = "") -> None:
        self.counts.update(counts)
        self.example = self.example or example


class Tally:
    """What has been read of a file so far."""

    def __init__(self) -> None:
        self.rows = 0
        self.gaps = Trouble("Missing")
        self.words = Trouble("Not a number, such as {}, and so missing")
        self.unseen = Trouble("Not a known category, such as {}, and so missing")
        self.doubts = Trouble("Decimals or thousands, such as {} (--decimal settles it)")

    @property
    def missing(self) -> Counter[str]:
        """By column, the cells that reached the model as missing."""
        return self.gaps.counts + self.words.counts + self.unseen.counts

    def lines(self) -> list[str]:
        """A sentence for each kind of trouble that there was."""
        lines = [
            f"{kind.sentence.format(repr(clipped(kind.example)))}: {by_column(kind.counts)}."
            for kind in (self.gaps, self.words, self.unseen, self.doubts)
            if kind.counts.total()
        ]
        if dead := [name for name, count in self.missing.items() if count == self.rows > 1]:
            lines.append(f"No reading at all in: {listed(dead)}.")
        return lines


def by_column(counts: Counter[str]) -> str:
    """A count of cells, and where most of them are."""
    where = [f"{clipped(name, _NAME_LENGTH)} ({n:,})" for name, n in counts.most_common() if n]
    return f"{counted(counts.total(), 'cell')}, in {listed(where, _COLUMNS_SHOWN)}"
