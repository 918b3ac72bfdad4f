"""Every number that shapes training, with its reason.

They were chosen by validation on the training rows of some twenty tables. `kernels/loss.py` states
the objective. A *span* is what the budget's worth of blocks can add to a score, and the loss's
widths are shares of it.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Binning:
    """How many bins a numeric term gets."""

    usual: int = 16
    # With few units each one has to be decisive, so groups get finer bins if rows allow.
    most_grouped: int = 48
    rows_a_grouped_bin: int = 100
    # Past this many columns the bins get fewer in proportion, which keeps the model's size.
    widest_columns: int = 256
    fewest: int = 6


@dataclass(frozen=True, kw_only=True)
class Batching:
    """How rows are drawn, and for how long."""

    # A batch is this share of the rows, within limits: small ones are noisy, large ones are slow.
    share: float = 1 / 32
    fewest: int = 32
    usual: int = 128
    most: int = 1024
    most_cells: int = 2**22
    # Each class fills at least this much of an equal share of a batch, however rare it is.
    least_class_share: float = 0.25
    # Such rows count for less, in proportion. A power under 1 leaves the rare class some of the
    # extra weight, which buys it much recall for few false alarms.
    correction: float = 0.75
    trial_steps: int = 120
    final_steps: int = 500
    # The pace is full for half of the steps, and then falls in a line to this share.
    last_pace: float = 0.02
    # A duel whose slopes sum to less is left out of the update, which saves most of its time.
    negligible: float = 0.01
    # The weight of one step in the running size of a gradient, by which each move is divided.
    forgetting: float = 0.01
    # Added to that size, so that a component which few rows reach moves little.
    damping: float = 0.1


@dataclass(frozen=True, kw_only=True)
class SummedRecipe:
    """The loss and the steps of summed tables."""

    # The span is never less than this share of √blocks, or a low budget would make a sharp loss.
    least_span: float = 0.25
    # The clean loss stops widening with the budget at this many times √blocks.
    widest_clean_span: float = 1.5
    clean_width: float = 0.5
    robust_width: float = 0.45
    aim: float = 0.6
    hopeless: float = 0.6
    # The clean loss weighs `clean_weight` up to `clean_rows` rows, and then grows as their square
    # root to `most_clean_weight`: with many rows, what it learns carries over to new ones better.
    clean_weight: float = 0.7
    clean_rows: int = 5000
    most_clean_weight: float = 2.2
    table_rate: float = 0.025
    height_rate: float = 0.015
    # One row in a rare bin must not throw its entry across the whole range.
    longest_move: float = 10.0
    # Components sit out a step at this rate, so that none can live off a few remembered rows.
    dropout: float = 0.15
    # Bins share their gradient over `reach`·rows^−¼ of the rows, within limits, as fewer rows can
    # tell fewer bins apart. That is for `reach_bins` bins, and more bins reach less far.
    reach: float = 2.0
    reach_limits: tuple[float, float] = (0.1, 0.6)
    reach_bins: int = 16
    # Added to the frequencies that the tables start from, so that an empty bin starts at a half.
    start_prior: float = 1e-3


@dataclass(frozen=True, kw_only=True)
class SaturatingRecipe:
    """The loss and the steps of saturating tables. Widths are in one ordinary block's votes."""

    clean_width: float = 1.0
    robust_width: float = 1.0
    aim: float = 2.0
    hopeless: float = 2.0
    clean_weight: float = 1.0
    # The weight of each block's loss as a classifier of its own.
    solo_weight: float = 0.1
    # Only that loss counts for this share of the steps, so that every block starts out useful.
    solo_steps: float = 0.2
    # These are in logits, for a block of `usual_terms` terms. Larger blocks start and move less.
    usual_terms: int = 12
    start_gain: float = 1.0
    rate: float = 0.1
    # A block starts by voting against a component, since most rows are not that component's.
    start_offset: float = -1.0
    momentum: float = 0.8
    strength_rate: float = 0.01
    bias_rate: float = 0.02
    # Bins share their gradient over this share of the rows.
    reach: float = 0.2


@dataclass(frozen=True, kw_only=True)
class Protection:
    """What keeps training from giving up a class to meet the budget."""

    # Each class must keep this share of the recall that a small model without a budget gives it.
    recall_floor: float = 0.7
    # While it is short, the log of its clean loss's weight rises this fast, up to a limit.
    boost_rate: float = 0.3
    most_boost: float = 7.0
    # A false alarm rate steers the same weight, in both directions, by its relative error.
    alarm_rate: float = 0.05
    least_alarm_boost: float = -3.0
    # A class is given up if it keeps less than this share, and has lost at least so many rows.
    given_up: float = 0.35
    lost_rows: int = 4
    # A budget whose square is past this many times the blocks is tried before it is believed, and
    # must certify this share of the training rows.
    doubtful_budget: float = 1.7
    least_certified: float = 0.3
    # A budget that fails is cut to this share.
    easing: float = 2 / 3


@dataclass(frozen=True, kw_only=True)
class Searching:
    """How held-out rows choose the terms, the form of the score and its size."""

    folds: int = 4
    # Each fold has this many stretches of each class. One could be a whole regime of its own.
    stretches: int = 2
    # Folds are used until this many rows have been held out, and no fold has more than the second.
    enough_rows: int = 800
    most_rows: int = 4000
    sizes: tuple[int, ...] = (1, 3, 8, 24, 64, 128)
    # Other choices are tried at this size, which is quick and yet not linear.
    probe_size: int = 3
    # Larger models are slow to train, and they gained nothing on any table that was tried.
    most_entries: int = 2**23
    # A larger or odder model has to be better by this much, or by a row.
    least_gain: float = 0.002
    # The sizes stop after this many that are no better, or one that is this much worse.
    patience: int = 2
    clear_loss: float = 0.05
    # What a candidate pays for each point of recall under the floors.
    shortfall_charge: float = 2.0
    # Differences, or columns that show nothing by themselves, have to be better by this much.
    clear_gain: float = 0.015
    # Picking columns out of a row takes time, so none is dropped unless this share can be.
    least_dropped: float = 0.2
    # Saturation is tried where at least this share of the terms are in groups.
    grouped_share: float = 0.5


@dataclass(frozen=True, kw_only=True)
class MadeUpRows:
    """Rows that are made from real ones of the same class."""

    neighbours: int = 10
    # The share of a row's blocks that are swapped for a neighbour's.
    swapped: float = 0.3
    # A row moves by up to this share of the difference between two others.
    moved: float = 0.5
    # With more rows than this, real ones are enough, and neighbours take long to find.
    most_rows: int = 20_000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All of the above."""

    binning: Binning = Binning()
    batching: Batching = Batching()
    summed: SummedRecipe = SummedRecipe()
    saturating: SaturatingRecipe = SaturatingRecipe()
    protection: Protection = Protection()
    searching: Searching = Searching()
    made_up: MadeUpRows = MadeUpRows()
