"""What a user can say of a model and its training table. The command line starts with this."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingOptions:
    """The options that `filtrun fit` and `filtrun sweep` share, with columns as they were typed."""

    model: str = "auto"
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
