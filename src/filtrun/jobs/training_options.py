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
