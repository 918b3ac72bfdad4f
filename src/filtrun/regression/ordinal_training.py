"""Training all the cutpoints of an ordinal model at once, on the error that the model is judged by.

With c(m) = clamp(m + ½, 0, 1), the prediction is foot + Σ step · c(margin), and `low` and `high`
are the same of each cutpoint's lowest and highest margin. A row's loss is

    max(high − y, y − low) + CLEAN_WEIGHT · |prediction − y| + guidance · Σ step · log loss,

in which the last part has each cutpoint answer "is y above me?" by itself. A clamp has no slope
outside its ramp, so descent uses that of the logistic curve, and rounds off both corners.

Trials on held-out rows settle the plan, the columns to read and the number of steps.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from filtrun.arrays import Array
from filtrun.data.training_rows import stretch_folds
from filtrun.evidence.learning.problem import Binned
from filtrun.evidence.learning.term_selection import informative_blocks
from filtrun.evidence.rule import reading_arrays
from filtrun.regression.kernels.ordinal import (
    CLEAN,
    CUTPOINTS,
    HIGHEST,
    LOWEST,
    backpropagate,
    smooth_entries,
)
from filtrun.regression.ordinal_rule import (
    LEVEL,
    MARGIN_LIMIT,
    cutpoint_margins,
    cutpoints_of,
)
from filtrun.regression.target_rows import CLEAN_WEIGHT, Examples, row_losses
from filtrun.threat.threat_model import Threat

# The stored ramp has this many whole steps, unless the margins would then be too large.
_FINEST_WIDTH = 2**20
# A cutpoint whose margins spread less than this, with its largest weight at 1, has learned nothing.
_LEAST_SPREAD = 1e-3
# The rows of a small table are drawn this many times each, to start and in a batch.
_START_DRAWS = 4
_BATCH_DRAWS = 2
_TINY = 1e-12


@dataclass(frozen=True, kw_only=True)
class OrdinalRecipe:
    """How an ordinal model is laid out, started, trained and stopped.

    The numbers were chosen by validation on the training rows of five tables, and those for tails
    on invented ones. Targets are on the scale on which a constant's error is 1, and margins on that
    on which a cutpoint's ramp is 1 wide.
    """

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
    # Bins share gradients over `reach` / √rows of the rows, a cutpoint this much with the next.
    reach: float = 6.5
    cutpoint_link: float = 0.4

    # A batch is this share of the rows, within limits: small ones are noisy, large ones are slow.
    batch_share: float = 1 / 32
    batch_limits: tuple[int, int] = (192, 768)
    table_rate: float = 0.02
    weight_rate: float = 0.04  # of a usual weight at the start
    bias_rate: float = 0.04
    momentum: float = 0.85
    # The weight of one step in the running size of a gradient, by which each move is divided.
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


class _OrdinalPlan(NamedTuple):
    """Examples and a recipe, with the places of the cutpoints that follow from them."""

    examples: Examples
    recipe: OrdinalRecipe
    knots: Array  # where each cutpoint starts, and where the last one ends
    cutpoint: Array  # that of each row's target

    @classmethod
    def of(cls, examples: Examples, recipe: OrdinalRecipe) -> Self:
        """Cutpoints that span the targets, each with equal Σ rows¹⁻ᵉ · lengthᵉ, for evenness e.

        The sum is over the intervals between neighbouring targets. A frequent value has no length,
        and a gap between regimes has few rows, so neither uses up cutpoints.
        """
        values, place = np.unique(examples.y, return_inverse=True)
        weight = np.bincount(place, examples.weight)
        rows = np.minimum(weight[1:], weight[:-1])
        sizes = rows ** (1 - recipe.evenness) * np.diff(values) ** recipe.evenness
        reached = np.append(0, np.cumsum(sizes))
        knots = np.interp(np.linspace(0, reached[-1], CUTPOINTS + 1), reached, values)
        cutpoint = np.searchsorted(knots[1:-1], examples.y)
        return cls(examples, recipe, knots.astype(np.float32), cutpoint)

    @property
    def shares(self) -> Array:
        """Each cutpoint's share of the rows."""
        weight = self.examples.weight
        return np.bincount(self.cutpoint, weight, CUTPOINTS) / weight.sum()

    @property
    def emphasis(self) -> Array:
        """How many times more often than by its weight each row is drawn."""
        return np.maximum(self.recipe.balance / CUTPOINTS / self.shares[self.cutpoint], 1)

    def binned(self, threat: Threat, rng: np.random.Generator, fitted: Array) -> Binned:
        """What `Examples.binned` gives for the recipe."""
        recipe = self.recipe
        rows = self.examples.rows
        affordable = recipe.bins * recipe.widest_columns // rows.schema.width
        bins = min(max(affordable, recipe.fewest_bins), recipe.bins)
        ranges = np.unique(self.cutpoint, return_inverse=True)[1] if recipe.balance else rows.y
        return self.examples.binned(bins, threat, rng, fitted, ranges)


class _PlanTrial(NamedTuple):
    """The lowest loss on held-out rows, and what led to it."""

    loss: float
    plan: _OrdinalPlan
    binned: Binned
    steps: int


def fit_ordinal_model(
    examples: Examples, threat: Threat, recipe: OrdinalRecipe, rng: np.random.Generator
) -> dict[str, Array]:
    """The best ordinal model found, as an `OrdinalRule` takes it."""
    everyone = np.arange(len(examples))
    plans = _plans(examples, recipe)
    if len(examples) >= (recipe.choosing_rows if examples.depth else recipe.telling_rows):
        _, plan, binned, steps = _settled(plans, threat, rng)
        steps = round(recipe.final_growth * steps)
    else:
        plan = _OrdinalPlan.of(examples, recipe)
        binned = plan.binned(threat, rng, everyone)
        steps = recipe.tiny_steps
    trainer = _OrdinalTrainer(binned, plan, everyone, rng)
    trainer.run(steps, slowing=True)
    return trainer.arrays()


def _plans(examples: Examples, recipe: OrdinalRecipe) -> list[_OrdinalPlan]:
    """One plan for the bulk of the targets, and two for all of them if they are uneven."""
    of_bulk = _OrdinalPlan.of(examples.within(0), recipe)
    unevenness = np.maximum(of_bulk.shares - 1 / CUTPOINTS, 0).sum()
    if not examples.scale or (not examples.depth and unevenness < recipe.uneven_share):
        return [of_bulk]
    for_tails = recipe.for_tails()
    return [
        of_bulk,
        _OrdinalPlan.of(examples, for_tails),
        _OrdinalPlan.of(examples, for_tails.sharpened()),
    ]


def _settled(plans: list[_OrdinalPlan], threat: Threat, rng: np.random.Generator) -> _PlanTrial:
    """The plan to follow, the terms to read, and the steps that suit most of the rows."""
    rows = plans[0].examples.rows
    recipe = plans[0].recipe
    is_judged = stretch_folds(rows.y, recipe.folds, recipe.stretches) == 0
    fitted = np.flatnonzero(~is_judged)
    judged = rng.permutation(np.flatnonzero(is_judged))[: recipe.most_judged]

    def trial(plan: _OrdinalPlan, terms: Binned) -> _PlanTrial:
        trainer = _OrdinalTrainer(terms, plan, fitted, rng)
        lowest = np.inf
        taken = 0
        for steps in plan.recipe.checkpoints:
            trainer.run(steps - taken, slowing=False)
            if (loss := trainer.loss(judged)) >= lowest:
                break
            lowest = loss
            taken = steps
        return _PlanTrial(plan.examples.comparable(lowest, judged), plan, terms, taken)

    trials = (trial(plan, plan.binned(threat, rng, fitted)) for plan in plans)
    best = min(trials, key=lambda each: each.loss)
    kept = informative_blocks(best.binned, fitted, rows.y, rows.weight)
    if 0 < kept.mean() <= 1 - recipe.least_dropped:
        narrow = trial(best.plan, best.binned.only(kept))
        if narrow.loss < best.loss:
            return narrow
    if rows.is_thin:  # The judged rows may now have their say in the screening.
        return best._replace(binned=best.plan.binned(threat, rng, np.arange(len(rows))))
    return best


class _Momentum:
    """Steps for one array, each divided by the recent size of its cutpoint's gradients."""

    def __init__(self, recipe: OrdinalRecipe) -> None:
        self._recipe = recipe
        self._velocity: Array | float = 0.0
        self._energy: Array | float = 0.0
        self._count = 0

    def move(self, negative_gradient: Array, rate: float) -> Array:
        """The next step, for a negative gradient whose last axis has the cutpoints."""
        recipe = self._recipe
        self._count += 1
        energy = np.einsum("ir,ir->r", negative_gradient, negative_gradient) / len(
            negative_gradient
        )
        self._energy += max(recipe.forgetting, 1 / self._count) * (energy - self._energy)
        self._velocity = recipe.momentum * self._velocity + negative_gradient
        return self._velocity * (rate * (1 - recipe.momentum) / np.sqrt(self._energy + _TINY))


class _OrdinalTrainer:
    """Descent on some rows: tables between −1 and 1, a weight for each block, and a bias."""

    def __init__(
        self, binned: Binned, plan: _OrdinalPlan, rows: Array, rng: np.random.Generator
    ) -> None:
        examples = plan.examples
        recipe = plan.recipe
        bins = binned.bins
        blocks = binned.blocks
        self.binned = binned
        self.examples = examples
        self.recipe = recipe
        self.rng = rng
        self.budget = min(binned.threat.budget, blocks.changeable)
        self.y = examples.y.astype(np.float32)
        self.rows = rows[np.argsort(self.y[rows], kind="stable")]
        emphasis = plan.emphasis
        self.chances = np.cumsum((examples.weight * emphasis)[self.rows])
        self.importance = (1 / emphasis).astype(np.float32)
        usual_batch = int(np.clip(len(rows) * recipe.batch_share, *recipe.batch_limits))
        self.batch = min(usual_batch, _BATCH_DRAWS * len(rows))
        self.knots = plan.knots
        self.steps = np.diff(self.knots)
        self.corners = np.clip(recipe.corner_cutpoints * self.steps, _TINY, recipe.corner)[
            plan.cutpoint
        ]

        self.tables = np.zeros((len(bins.term), CUTPOINTS), np.float32)
        self.weights = np.zeros((len(blocks), CUTPOINTS), np.float32)
        self.floors = np.zeros_like(self.weights)
        self.bias = np.zeros(CUTPOINTS, np.float32)
        fields = (self.tables, self.weights, self.floors, self.weights, self.bias)
        self.cutpoints = cutpoints_of(bins, blocks, 1, *fields)
        self.momenta = [_Momentum(recipe) for _ in ("tables", "weights", "bias")]
        # The tables of a large block add up, so each starts and moves by less.
        self.smallness = (blocks.sizes**-0.5)[blocks.of_term[bins.term], None].astype(np.float32)
        is_trusted = np.arange(len(blocks))[:, None] >= blocks.changeable
        boost = np.where(is_trusted, 1 + recipe.trusted_boost * self.budget, 1)
        self.boost = boost.astype(np.float32)
        distance = np.abs(np.subtract.outer(np.arange(CUTPOINTS), np.arange(CUTPOINTS)))
        self.cutpoint_links = (recipe.cutpoint_link**distance).astype(np.float32)

        sample = self._drawn(min(recipe.start_rows, _START_DRAWS * len(rows)))
        self.shares = self._means(sample, np.ones((len(sample), CUTPOINTS)))
        counted = self.importance[sample, None] / self.importance[sample].mean()
        self.true_shares = self._means(sample, counted)
        self.bin_links = self._bin_links()
        self._start(sample)
        self.usual_weight = float(np.sqrt(np.mean((self.weights / self.boost) ** 2)))

    def run(self, steps: int, slowing: bool) -> None:
        """Take some steps. With `slowing`, the pace falls in a line over their second half."""
        for number in range(steps):
            self._step(min(1.0, 2 * (1 - number / steps)) if slowing else 1.0)

    def loss(self, rows: Array) -> float:
        """The mean loss of some rows, without guidance."""
        value, low, high = self._heights(self._margins(self.binned.codes[rows], self.budget)).T
        losses = row_losses(value, low, high, self.y[rows])
        return float(np.average(losses, weights=self.examples.weight[rows]))

    def arrays(self) -> dict[str, Array]:
        """The trained ordinal model in whole numbers, as an `OrdinalRule` takes it."""
        bins = self.binned.bins
        blocks = self.binned.blocks
        # A gap that training never saw says what its term says on average.
        means = np.add.reduceat(self.tables * self.true_shares, bins.offsets)
        unseen = ~bins.is_value & ~self.binned.has_gaps[bins.term]
        tables = np.rint(LEVEL * np.where(unseen[:, None], means[bins.term], self.tables))
        largest_margin = float((self.weights.sum(axis=0) + np.abs(self.bias) + 1).max())
        # Rounding a weight can double it.
        width = min(_FINEST_WIDTH, int(MARGIN_LIMIT / 2 / largest_margin))
        weights = np.rint(self.weights * (width / LEVEL) * (self.steps > 0))
        mean_votes = np.clip(blocks.total(means.T).T, -1, 1) * LEVEL * weights
        return {
            **reading_arrays(self.binned.terms, bins),
            "tables": tables.astype(np.int8),
            "weights": weights.astype(np.int32),
            "bias": np.rint((self.bias + 0.5) * width).astype(np.int32),
            "mean_votes": mean_votes.astype(np.float32),
            "width": np.array([width], np.int64),
            "foot": self.knots[:1].astype(np.float64),
            "steps": (self.steps / width).astype(np.float32),
            "target_scale": np.array([self.examples.centre, self.examples.scale]),
        }

    def _drawn(self, count: int) -> Array:
        """Rows drawn by chance, with one from each of `count` equal ranges of the target."""
        points = (np.arange(count) + self.rng.random(count)) / count
        return self.rows[np.searchsorted(self.chances[:-1], points * self.chances[-1])]

    def _answers(self, rows: Array) -> Array:
        """How much of each cutpoint lies below each row's target."""
        return ((self.y[rows, None] - self.knots[:-1]) / (self.steps + _TINY)).clip(0, 1)

    def _bin_links(self) -> Array:
        """How much of its gradient each entry shares with the one before. Wide bins share less."""
        bins = self.binned.bins
        reach = self.recipe.reach / np.sqrt(len(self.rows))
        ordered = bins.is_value & (bins.code > 0) & ~bins.categorical[bins.term]
        distance = (self.shares[:, 0] + np.roll(self.shares[:, 0], 1)) / 2
        return np.where(ordered, np.exp(-distance / reach), 0).astype(np.float32)

    def _start(self, sample: Array) -> None:
        """Tables start as each bin's lean to a cutpoint's answer, and weights as its strength."""
        bins = self.binned.bins
        answers = self._answers(sample)
        share_above = answers.mean(axis=0)
        excess = self._smoothed(self._means(sample, answers - share_above)) @ self.cutpoint_links
        lean = excess / (self._smoothed(self.shares) + self.recipe.prior_rows / len(self.rows))
        strength = np.sqrt(np.add.reduceat(lean**2 * self.shares, bins.offsets)) + _TINY
        self.tables[:] = np.clip(self.smallness * lean / strength[bins.term], -1, 1)
        self.weights[:] = self.boost * np.sqrt(self.binned.blocks.total(strength.T**2).T)
        self.weights /= self.weights.max(axis=0)

        # A cutpoint's margins get the same spread, and are above 0 as often as its answer is yes.
        margins = self._margins(self.binned.codes[sample], 0)[:, CLEAN]
        spread = margins.std(axis=0)
        gain = self.recipe.start_spread / np.where(spread > _LEAST_SPREAD, spread, np.inf)
        self.weights *= gain
        ranks = np.rint((1 - share_above) * (len(sample) - 1)).astype(np.intp)
        cut = np.sort(margins, axis=0)[ranks, np.arange(CUTPOINTS)]
        self.bias[:] = np.where(gain > 0, -gain * cut, np.sign(share_above - 0.5))

    def _step(self, pace: float) -> None:
        recipe = self.recipe
        of_tables, of_weights, of_bias = self.momenta
        rows = self._drawn(self.batch)
        codes = self.binned.codes[rows]
        found = self._margins(codes, self.budget)
        on_margins = self._negative_gradients(found, rows)
        on_tables, on_weights = self._backpropagated(codes, found, on_margins, self.budget)
        on_bias = on_margins.sum(axis=(0, 1))
        # A table's gradient is centred, so that only the bias moves the mean margin.
        on_tables = self._smoothed(on_tables - self.shares * on_bias) @ self.cutpoint_links
        self.tables += of_tables.move(on_tables, pace * recipe.table_rate) * self.smallness
        np.clip(self.tables, -1, 1, out=self.tables)
        weight_rate = pace * recipe.weight_rate * self.usual_weight
        self.weights += of_weights.move(on_weights @ self.cutpoint_links, weight_rate) * self.boost
        np.maximum(self.weights, 0, out=self.weights)
        self.bias += of_bias.move(on_bias[None], pace * recipe.bias_rate)[0]

    def _margins(self, codes: Array, budget: int) -> Array:
        np.negative(self.weights, out=self.floors)
        return cutpoint_margins(codes, self.binned.blocks.states, self.cutpoints, budget)

    def _heights(self, found: Array) -> Array:
        """Each row's prediction, and the two ends of its band."""
        climbed = (found[:, : HIGHEST + 1] + 0.5).clip(0, 1)
        return self.knots[0] + np.einsum("nfr,r->nf", climbed, self.steps)

    def _negative_gradients(self, found: Array, rows: Array) -> Array:
        """The negative gradient of the rows' loss in their three margins."""
        recipe = self.recipe
        errors = (self._heights(found) - self.y[rows, None]) / self.corners[rows, None]
        high_is_worse = (1 + np.tanh(errors[:, HIGHEST] + errors[:, LOWEST])) / 2
        on_heights = np.empty_like(errors)
        on_heights[:, CLEAN] = -CLEAN_WEIGHT * np.tanh(errors[:, CLEAN])
        on_heights[:, LOWEST] = 1 - high_is_worse
        on_heights[:, HIGHEST] = -high_is_worse
        curve = np.tanh(recipe.steepness * found[:, : HIGHEST + 1])
        on_margins = on_heights[:, :, None] * (1 - curve * curve)
        on_margins[:, CLEAN] += recipe.guidance * (2 * self._answers(rows) - 1 - curve[:, CLEAN])
        return on_margins * self.steps * self.importance[rows, None, None]

    def _backpropagated(
        self, codes: Array, found: Array, on_margins: Array, budget: int
    ) -> tuple[Array, Array]:
        """The negative gradients on the tables and on the weights."""
        on_tables = np.zeros_like(self.tables)
        on_weights = np.zeros_like(self.weights)
        attacked = self.binned.blocks.changeable if budget else 0
        backpropagate(codes, self.cutpoints, attacked, found, on_margins, on_tables, on_weights)
        return on_tables, on_weights

    def _means(self, sample: Array, by_row: Array) -> Array:
        """By entry and cutpoint, the sum over its rows, over all rows. Tables must still be 0."""
        codes = self.binned.codes[sample]
        on_margins = np.zeros((len(sample), HIGHEST + 1, CUTPOINTS), np.float32)
        on_margins[:, CLEAN] = by_row
        return self._backpropagated(codes, self._margins(codes, 0), on_margins, 0)[0] / len(sample)

    def _smoothed(self, by_entry: Array) -> Array:
        smooth = np.empty_like(by_entry)
        smooth_entries(by_entry, self.bin_links, smooth)
        return smooth
