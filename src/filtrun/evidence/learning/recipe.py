"""The numbers that shape the loss, the steps and the trials, each with its reason.

They were chosen by validation on the training rows of some twenty tables. `kernels/loss.py` states
the objective. The loss's *scale* is what the budget's worth of blocks can add to a score, and its
widths are shares of it.
"""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Binning:
    """How many bins a numeric term gets."""

    usual: int = 16
    # With few units each one has to be decisive, so groups get finer bins if rows allow.
    most_grouped: int = 40
    rows_a_grouped_bin: int = 50
    # Each class has tables of its own, so it needs rows of its own for each of those bins.
    class_rows_a_grouped_bin: int = 8
    # Past this many columns the bins get fewer in proportion, which keeps the model's size.
    widest_columns: int = 400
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
    correction: float = 0.5
    trial_steps: int = 120
    # A table of fewer rows is seen whole in every batch, and needs this share of the steps.
    tiny_rows: int = 128
    tiny_share: float = 0.4
    # The model that is kept gets more steps. It gets the second number if its rows needed no
    # augmentation, and so is not short of real ones.
    final_steps: int = 300
    long_steps: int = 600
    # Its batches are larger too, which is quicker and steadier than more small ones.
    final_batch: int = 320
    # The pace is full for half of the steps, and then falls in a line to this share.
    last_pace: float = 0.02
    # A duel whose slopes sum to less is left out of the update, which saves most of its time.
    negligible: float = 0.01
    # The weight of one step in the running size of a gradient, by which each move is divided.
    forgetting: float = 0.01
    # Added to that size, so that a component which few rows reach moves little.
    damping: float = 0.15


@dataclass(frozen=True, kw_only=True)
class SummedRecipe:
    """The loss and the steps of summed tables."""

    # The scale is never less than this share of √blocks, or a low budget would make a sharp loss.
    least_scale: float = 0.25
    # The two losses stop widening with the budget at this many times √blocks.
    widest_clean_scale: float = 1.5
    widest_robust_scale: float = math.inf
    clean_width: float = 0.35
    robust_width: float = 0.38
    aim: float = 0.6
    hopeless: float = 0.6  # of the scale as it would be without that stop
    # The clean loss weighs `clean_weight` up to `clean_rows` rows, and then grows as their square
    # root to `most_clean_weight`: with many rows, what it learns carries over to new ones better.
    clean_weight: float = 0.9
    clean_rows: int = 5000
    most_clean_weight: float = 2.2
    table_rate: float = 0.025
    height_rate: float = 0.015
    # One row in a rare bin must not throw its entry across the whole range.
    longest_move: float = 10.0
    # Components sit out a step at this rate, so that none can live off a few remembered rows.
    dropout: float = 0.2
    # Bins share their gradient over `reach`·rows^−¼ of the rows, within limits, as fewer rows can
    # tell fewer bins apart. That is for `reach_bins` bins, and more bins reach less far.
    reach: float = 2.0
    reach_limits: tuple[float, float] = (0.1, 0.6)
    reach_bins: int = 16
    # Nor do they reach over more than this many times the rows outside a term's usual bin.
    unusual_reach: float = math.inf
    # Added to the frequencies that the tables start from, so that an empty bin starts at a half.
    start_prior: float = 1e-3
    # Multiplies the number of steps.
    patience: int = 1


# Against one-way changes, a good model makes each drop small instead of each margin large. So the
# loss stays sharp at any budget, and it takes many more steps to level the largest drops.
_ONE_WAY = SummedRecipe(
    least_scale=0.2,
    widest_clean_scale=0.2,
    widest_robust_scale=0.2,
    clean_width=0.5,
    robust_width=0.3,
    aim=0.3,
    hopeless=1.0,
    clean_weight=0.3,
    dropout=0.1,
    patience=3,
)


@dataclass(frozen=True, kw_only=True)
class SaturatingRecipe:
    """The loss and the steps of saturating tables. Widths are in one ordinary block's votes."""

    clean_width: float = 1.0
    robust_width: float = 1.0
    aim: float = 2.0
    hopeless: float = 2.0
    clean_weight: float = 2.2
    # The weight of each block's loss as a classifier of its own.
    solo_weight: float = 0.15
    # Only that loss counts for this share of the steps, so that every block starts out useful.
    solo_steps: float = 0.2
    # These are in logits, for a block of `usual_terms` terms. Larger blocks start and move less,
    # and smaller ones up to `most_smallness` times more.
    usual_terms: int = 12
    most_smallness: float = 3.0
    start_gain: float = 1.0
    rate: float = 0.15
    # A block starts by voting against a component, since most rows are not that component's.
    start_offset: float = -1.0
    momentum: float = 0.8
    strength_rate: float = 0.025
    bias_rate: float = 0.02
    # Bins share their gradient over this share of the rows.
    reach: float = 0.3
    # Multiplies the final run's steps. More would learn the subjects or days that it has seen.
    final_patience: float = 0.5


# Where trials find that rows need no moves, nothing drifts, and a closer fit carries over.
_STEADY = SaturatingRecipe(solo_weight=0.04, rate=0.25, reach=0.1, final_patience=1.0)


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
    # Held-out rows are asked about a class of fewer rows than this, which could be memorised.
    memorable_rows: int = 200
    # A budget whose square is past this many times the blocks is tried before it is believed, and
    # must certify this share of the training rows.
    large_budget: float = 1.7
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
    # The components a class that are tried after 1. A trial is too brief for many saturating ones.
    summed_size: int = 16
    saturating_size: int = 4
    # If that size wins and the classes have this many rows on average, so many times it are tried.
    ample_rows: int = 4096
    ample_growth: int = 4
    # A size past the first number takes the second number of the largest class's rows for each
    # component. The first size that is tried also keeps within the third for all classes together.
    small_size: int = 4
    rows_a_component: int = 8
    most_components: int = 256
    # The kept model has more rows and steps than a trial, and so can use more components.
    # Drifting sensors gain most: a regime that a trial held out needs components of its own.
    final_growth: int = 2
    drifting_growth: int = 4
    largest_size: int = 128
    # It is also a little surer of itself, so the trials' temperature is raised by this factor.
    final_warmth: float = 1.1
    # Other choices are tried at this size, which is quick and yet not linear.
    # It takes this many rows for each of its components.
    probe_size: int = 3
    probe_rows: int = 100
    # The entries of all tables, in a trial and in the final run, whatever the number of classes.
    most_entries: int = 2**23
    most_final_entries: int = 2**24
    # Each row moves every saturating component and only four summed ones, so those count for more.
    saturating_entry_cost: int = 4
    # A larger model has to be better by this much, and by this many rows.
    least_gain: float = 0.001
    least_rows: float = 1.5
    least_errors: float = 0.0  # standard errors
    # Any other choice has to be better by this much and by a standard error, and is not tried on
    # too few rows to show that.
    notable_gain: float = 0.005
    telling_rows: int = 300
    # What a candidate pays for each point of recall under the floors.
    shortfall_charge: float = 2.0
    # Differences, or columns that show nothing by themselves, have to be better by this much.
    clear_gain: float = 0.015
    # Where errors are as few as a rare class's rows, curing this share of them is clear too.
    clear_share: float = 0.3
    # Trials are judged at a false alarm rate that gives them this many alarms, or noise would rule.
    telling_alarms: int = 25
    # Picking columns out of a row takes time, so none is dropped unless this share can be.
    least_dropped: float = 0.2
    # Saturation is tried where at least this share of the terms are in groups.
    grouped_share: float = 0.5


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Rows that are made from real ones of the same class."""

    # A row moves by up to this share of the difference between two others.
    # Only a move past a half changes a flag, which is what one-way tables mostly hold.
    moved: float = 0.5
    moved_one_way: float = 0.8
    # Rows are moved if there are at most this many for each class.
    scarce_rows: int = 400
    # With more rows than this, real ones are enough.
    most_rows: int = 20_000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All of the above."""

    binning: Binning = Binning()
    batching: Batching = Batching()
    summed: SummedRecipe = SummedRecipe()
    one_way: SummedRecipe = _ONE_WAY  # for summed tables, where most terms have a direction
    saturating: SaturatingRecipe = SaturatingRecipe()
    steady: SaturatingRecipe = _STEADY  # for saturating tables, on rows that are not augmented
    protection: Protection = Protection()
    searching: Searching = Searching()
    augmentation: Augmentation = Augmentation()

    def for_thin_tables(self) -> "Recipe":
        """Rows that share few columns are nearly always told apart by one component a class.

        It is soon trained, and more components have to show a clear gain.
        """
        batching = self.batching
        unusual_reach = 0.4  # Or all the values of a rare column would be smoothed into one.
        return replace(
            self,
            batching=replace(batching, long_steps=batching.final_steps, final_batch=batching.usual),
            summed=replace(self.summed, unusual_reach=unusual_reach),
            one_way=replace(self.one_way, unusual_reach=unusual_reach),
            searching=replace(self.searching, probe_size=1, summed_size=4, least_errors=1.5),
        )
