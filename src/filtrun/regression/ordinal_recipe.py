"""Every number that shapes the training of an ordinal model, with its reason.

They were chosen by validation on the training rows of five tables, and those for tails on invented
ones. Targets are on the scale on which a constant's error is 1, and margins on that on which a
cutpoint's ramp is 1 wide.
"""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True, kw_only=True)
class OrdinalRecipe:
    """How an ordinal model is laid out, started, trained and stopped."""

    # Past `widest_columns` the bins get fewer in proportion, which keeps the model's size.
    bins: int = 24
    widest_columns: int = 400
    fewest_bins: int = 6
    # At 0 the cutpoints have equal rows, and at 1 equal lengths. Steps would err least at one half.
    evenness: float = 0.3
    # A cutpoint's rows are drawn for at least this much of an equal share, and then count for less.
    balance: float = 0.0
    # Targets are uneven if this share of the rows would have to move to give each cutpoint as many.
    uneven_share: float = 0.25

    # The start is measured on this many rows. A bin's lean is shrunk by the weight of a few.
    start_rows: int = 4096
    prior_rows: float = 10.0
    # Margins start with this spread. With more, too few ramps overlap, and answers come in steps.
    start_spread: float = 1.0
    # No attack holds a trusted column's weight down. It starts and moves by this much more, for
    # each unit of the budget.
    trusted_boost: float = 5.0

    # The weight of each cutpoint's own log loss, which draws back a cutpoint that is far out.
    guidance: float = 0.03
    # The slope of tanh(steepness · margin) stands in for the ramp's, and equals it at the middle.
    steepness: float = 2.0
    # The loss has corners where an error is 0 and where both ends of a band are equally bad.
    # Rounding them off over this width steadies the steps.
    corner: float = 0.5
    # The width is at most this many lengths of a row's own cutpoint, which may be very short.
    corner_cutpoints: float = 3.0
    # Bins share their pull over `reach` / √rows of the rows, a cutpoint this much with the next.
    reach: float = 6.5
    cutpoint_link: float = 0.4

    # A batch is this share of the rows, within limits: small ones are noisy, large ones are slow.
    batch_share: float = 1 / 32
    batch_limits: tuple[int, int] = (192, 768)
    table_rate: float = 0.02
    weight_rate: float = 0.04  # of a usual weight at the start
    bias_rate: float = 0.04
    momentum: float = 0.85
    # The weight of one step in the running size of a pull, by which each move is divided.
    forgetting: float = 0.02

    # Long training fits the noise of a small table, so a trial holds out one of `folds` parts of
    # the rows, and goes on through these steps for as long as its error there falls.
    checkpoints: tuple[int, ...] = (25, 50, 100, 200, 400)
    folds: int = 4
    stretches: int = 2
    most_judged: int = 2000
    # The kept ordinal model has more rows and slows down at the end, so it takes more steps.
    final_growth: float = 1.6
    # Fewer rows than this cannot tell when to stop, and take `tiny_steps`.
    telling_rows: int = 250
    tiny_steps: int = 50
    # This many can still tell whether to follow a tail.
    choosing_rows: int = 24
    # Columns that show nothing by themselves are tried without, if they are this share or more.
    least_dropped: float = 0.2

    def for_tails(self) -> Self:
        """The recipe that gives rare targets their share of cutpoints, bins and draws."""
        return replace(self, evenness=0.5, balance=1.0)

    def sharpened(self) -> Self:
        """The recipe for columns that read the target closely, which smoothing would only blur."""
        return replace(
            self,
            bins=3 * self.bins,
            start_spread=3.0,
            guidance=0.2,
            reach=1.0,
            cutpoint_link=0.1,
            checkpoints=(100, 200, 400),
        )
