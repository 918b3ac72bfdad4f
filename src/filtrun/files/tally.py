"""Counts of the cells that a model could not use."""

from collections import Counter
from dataclasses import dataclass, field

from filtrun.phrases import clipped, counted, listed


@dataclass
class Tally:
    """What has been read so far. Each counter is by column."""

    rows: int = 0
    usable: int = 0  # cells
    gaps: Counter[str] = field(default_factory=Counter)
    words: Counter[str] = field(default_factory=Counter)  # in numeric columns
    unseen: Counter[str] = field(default_factory=Counter)  # categories
    guessed: Counter[str] = field(default_factory=Counter)  # cells like 1,234
    examples: dict[str, str] = field(default_factory=dict)  # by the name of the counter

    def lines(self) -> list[str]:
        """A sentence for each kind of trouble that there was."""
        example = {kind: repr(clipped(text)) for kind, text in self.examples.items()}
        lost = self.gaps + self.words + self.unseen
        dead = [name for name, count in lost.items() if count == self.rows > 1]
        sentences = [
            (self.gaps, "Missing"),
            (self.words, f"Not a number, such as {example.get('words')}, and so missing"),
            (self.unseen, f"Not a known category, such as {example.get('unseen')}, and so missing"),
            (self.guessed, f"In doubt, such as {example.get('guessed')} (--decimal settles it)"),
        ]
        lines = [f"{text}: {by_column(counts)}." for counts, text in sentences if counts.total()]
        return lines + [f"No reading at all in: {listed(dead)}."] * bool(dead)


def by_column(counts: Counter[str]) -> str:
    """A count of cells, and where most of them are."""
    where = [f"{clipped(name, 28)} ({count:,})" for name, count in counts.most_common() if count]
    return f"{counted(counts.total(), 'cell')}, in {listed(where, 4)}"
