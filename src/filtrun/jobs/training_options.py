"""What a user can say of a model and its training table. The command line starts with this."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingOptions:
    """The options that `filtrun fit` and `filtrun sweep` share, with columns as they were typed."""

    model: str = "auto"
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
    trees: bool | None = None  # None compares with boosted trees unless they would take long.
    seed: int = 0

    def __post_init__(self) -> None:
        evidence_only = {
            "--up": self.up,
            "--down": self.down,
            "--protect": self.protect,
            "--false-alarms": self.false_alarms,
        }
        given = [option for option, value in evidence_only.items() if value]
        if given and self.model not in ("auto", "evidence"):
            raise ValueError(
                f"Only the evidence model takes {given[0]}. Drop --model {self.model}."
            )
        if self.task == "regress" and (option := self.for_classes):
            raise ValueError(f"{option} is for classifiers. Drop it, or --task regress.")
        if self.missing:
            self._check_missing_codes()

    def _check_missing_codes(self) -> None:
        from filtrun.data.cells import read_number  # It loads NumPy, which --help has no need of.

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
        }
        return next((option for option, value in options.items() if value), None)
