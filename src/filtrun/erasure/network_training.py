"""Training the network to answer well with a row's worst blocks erased.

Each step of Adam sees three *views* of a row. Greedy searches choose the erasures of two, towards
two rival classes or towards a high and a low value. Those of the third are random. The whole row
is never a view, so the network does not learn to lean on a block that the rule could overrule.

Cells get noise, which stands in for new subjects and drifting sensors. Where classes differ only
finely, noise would bury the difference, so it is turned down until it causes few errors. A
quantity gets only the least noise.

*Jointly*, each row also moves as a whole, by a multiple of the difference of two rows of its class.
That teaches the network to ignore what all sensors do together. It helps where the classes are
close to Gaussians of one shape, and harms elsewhere.
"""

import math
from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array
from filtrun.data.schema import Schema
from filtrun.data.targets import fences
from filtrun.erasure.kernels import network as kernels
from filtrun.erasure.network import (
    LARGEST_ACTIVATION,
    LARGEST_KNOT,
    LAYERS,
    WEIGHT_ALLOWANCE,
    Wiring,
    by_branch,
    largest_term,
)
from filtrun.erasure.sets import Erasures

# The layers' widths. A branch of a column or two has half the first.
_FIRST = 32
_SHARED = 96
_HIDDEN = 32

# Knots are closer in the tails, where a score changes faster with the rank.
_KNOT_LEVELS = (1 - np.cos(np.linspace(0, np.pi, 32))) / 2
# With this exponent, Tukey's lambda distribution is close to the normal.
_TUKEY_LAMBDA = 0.14
_LARGEST_SCORE = 4.0
_TARGET_SCORE_STEP = 2.0**-12
# A target is absurd if it is outside the fences by this many times their distance.
_ABSURD = 10.0

# A larger table is sampled, since the steps would go through it only a few times.
_MOST_ROWS = 2**15
_BATCH = 64
_LEAST_BATCH = 32
_LEAST_BATCHES = 8
_QUEUED_BATCHES = 100
# The steps beyond the least are limited by the epochs, by the table's cells, and by the work.
_EPOCHS = 100
_LEAST_STEPS = 100
_CELLS_A_STEP = 20
# Work is counted in weights that one row passes through, and this much takes a few seconds.
_WORK = 8e9
_WORK_A_VIEW = 7000
_WORK_AN_OUTPUT = 80
_WORK_AN_UPDATE = 8

# The first biases start within this of 0, so that neurons bend at different scores.
_FIRST_BIAS = 0.5
_RATE = 0.007
_WEIGHT_DECAY = 0.5
# The rate's rise and fall, as shares of one cycle. The held rows come in for a second cycle.
_WARM_UP = 0.05
_COOL_DOWN = 0.5
# The first cycle, and the span of the weights' moving average, as shares of all steps.
_TRIAL = 0.5
_AVERAGED = 0.08

# The weights in the loss of the worse search, the milder one, and the random view.
_CLASS_VIEWS = (1.0, 0.2, 0.4)
_VALUE_VIEWS = (1.0, 0.3, 0.0)
_HUBER_WIDTH = 0.2
# Smaller probabilities than exp of this would lead to subnormal gradients, which are slow.
_LEAST_LOGIT = -20.0

# At a level from 0 to 1, each score gets noise of deviation _LEAST_NOISE + level × _NOISE, and each
# block moves by a multiple of deviation level × _SHIFT of the difference of two rows of its class.
_LEAST_NOISE = 0.1
_NOISE = 0.4
_SHIFT = 0.7
# The deviation of the multiple by which a row moves jointly.
_JOINT_SHIFT = 0.4
# The level moves towards a worst-case error rate of _LEAST_ERRORS + level × _ERRORS.
_LEAST_ERRORS = 0.02
_ERRORS = 0.1
_LEVEL_SPEED = 40.0
# A category of n rows is read as a gap, as an unseen one is, in _RARE of n + _RARE draws.
_RARE = 2

# An activation is clipped at this many times the largest in a sample of rows.
_HEADROOM = 2.0
_CALIBRATION_ROWS = 256


def train_network(
    X: Array,
    y: Array,
    weight: Array,
    classes: int,
    schema: Schema,
    erasures: Erasures,
    held: Array,
    seed: int,
    jointly: bool = False,
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Train a network without the held rows, and then go on with all rows.

    Parameters
    ----------
    X : ndarray
        Encoded rows.
    y : ndarray
        Class indices, or targets.
    weight : ndarray
        Positive weights of the rows.
    classes : int
        The number of classes, or 0 for a quantity.
    schema : Schema
        The columns.
    erasures : Erasures
        Each column's block, and the budget.
    held : ndarray of bool
        The rows that the trial network must not see. They cannot be all.
    seed : int
        Decides every random draw.
    jointly : bool
        Whether rows also move as a whole. It is for classes.

    Returns
    -------
    trial, final : dict of str to ndarray
        The arrays of two `Network`s, which are the same if no row is held.
    """
    rng = np.random.default_rng(seed)
    wiring = Wiring(schema, erasures)
    seen = _merged_rows(X, y, np.where(held, 0, weight))
    curves = _column_curves(seen) | ({} if classes else _target_curve(seen))
    learner = _Learner(wiring, classes, 2 * erasures.budget, len(seen.y), rng)
    batches = _Batches(seen, wiring, curves, rng, jointly)
    trial = None
    if held.any():
        learner.learn(batches, _TRIAL)
        trial = curves | learner.quantized(batches)
        batches = _Batches(_merged_rows(X, y, weight), wiring, curves, rng, jointly)
    learner.learn(batches, 1 - _TRIAL if trial else 1)
    final = curves | learner.quantized(batches)
    return trial or final, final


class _Rows(NamedTuple):
    X: Array
    y: Array
    weight: Array


def _merged_rows(X: Array, y: Array, weight: Array) -> _Rows:
    """The rows that have weight, merged and sorted, so that copies and a weight are the same."""
    if np.count_nonzero(weight) > _MOST_ROWS:
        weight = np.bincount(_systematic_sample(weight, _MOST_ROWS, 0.5))
    rows = np.flatnonzero(weight)
    first, index = distinct_rows(X[rows], y[rows])
    first = rows[first]
    targets = y[first].astype(np.float64)
    return _Rows(X[first].astype(np.float64), targets, np.bincount(index, weight[rows]))


def distinct_rows(X: Array, y: Array) -> tuple[Array, Array]:
    """The first of each row's copies, in an order of their own, and each row's place among them."""
    table = np.empty((len(X), X.shape[1] + 1))
    table[:, :-1] = X
    table[:, -1] = y
    keys = table.view(np.dtype((np.void, table[0].nbytes))).ravel()
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    return first, index


def _systematic_sample(weight: Array, count: int, offset: float) -> Array:
    """Indices, each as often as its share of the weight calls for, to within one."""
    reached = np.cumsum(weight, dtype=np.float64)
    return np.searchsorted(reached[:-1], (np.arange(count) + offset) / count * reached[-1], "right")


def _column_curves(rows: _Rows) -> dict[str, Array]:
    knots, scores = zip(*(_score_curve(cells, rows.weight) for cells in rows.X.T), strict=True)
    clipped = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)
    return {"knots": np.array(knots), "scores": clipped.astype(np.float32)}


def _target_curve(rows: _Rows) -> dict[str, Array]:
    """The network learns the target's score, whose median is the score of the target's median."""
    low, high = fences(rows.y, rows.weight)
    allowance = _ABSURD * (high - low)
    sane = (rows.y >= low - allowance) & (rows.y <= high + allowance)
    knots, scores = _score_curve(rows.y[sane], rows.weight[sane])
    steps, first = np.unique(np.rint(scores / _TARGET_SCORE_STEP), return_index=True)
    scores = (steps * _TARGET_SCORE_STEP).astype(np.float32)
    return {"targets": knots[first], "target_scores": scores}


def _score_curve(cells: Array, weight: Array) -> tuple[Array, Array]:
    """Knots, and at each the mean of its normal score and its standard score within the fences."""
    finite = np.isfinite(cells)
    values, index = np.unique(cells[finite].clip(-LARGEST_KNOT, LARGEST_KNOT), return_inverse=True)
    if len(values) < 2:
        return np.full_like(_KNOT_LEVELS, values.sum()), np.zeros_like(_KNOT_LEVELS)
    shares = np.bincount(index, weight[finite]) / weight[finite].sum()
    reached = np.cumsum(shares)
    ranks = np.minimum(reached - shares / 2, 1)
    normal = standardized(ranks**_TUKEY_LAMBDA - (1 - ranks) ** _TUKEY_LAMBDA, shares)
    tame = values.clip(*fences(values, shares))
    linear = standardized(tame / (np.abs(tame).max() or 1), shares)
    chosen = np.searchsorted(reached[:-1], _KNOT_LEVELS)
    return values[chosen], (normal[chosen] + linear[chosen]) / 2


def standardized(values: Array, shares: Array) -> Array:
    """Values with a mean of 0 and a variance of 1, when each has its share of the rows."""
    centred = values - (shares * values).sum()
    return centred / (math.sqrt((shares * centred**2).sum()) or 1)


class _Batches:
    """Coded rows, drawn in proportion to their weights and given noise."""

    def __init__(
        self,
        rows: _Rows,
        wiring: Wiring,
        curves: dict[str, Array],
        rng: np.random.Generator,
        jointly: bool,
    ) -> None:
        self.wiring = wiring
        self.rng = rng
        self.jointly = jointly
        self.weight = rows.weight
        self.slots, self.values = wiring.code(rows.X, curves["knots"], curves["scores"])
        self.is_number = (self.slots > wiring.starts) & (wiring.sizes == 0)
        self.slot_counts = np.bincount(self.slots.ravel())
        if "targets" in curves:
            scores = np.interp(rows.y, curves["targets"], curves["target_scores"])
            self.y = scores.astype(np.float32)
        else:
            self.y = rows.y.astype(np.intp)
        self.by_class = np.argsort(self.y, kind="stable")
        self.class_starts = np.searchsorted(self.y[self.by_class], self.y)
        self.class_ends = np.searchsorted(self.y[self.by_class], self.y, "right")
        # Stretches of one pool are much cheaper than fresh draws.
        self.normals = rng.standard_normal(2 * _CALIBRATION_ROWS * len(wiring.sizes), np.float32)
        self.queue = np.empty(0, np.intp)

    def draw(self, count: int, level: float) -> tuple[Array, Array, Array]:
        """The slots, values and targets of some rows, at this level of noise."""
        rng, wiring = self.rng, self.wiring
        if len(self.queue) < count:
            size = max(len(self.y), _QUEUED_BATCHES * count)
            self.queue = rng.permutation(_systematic_sample(self.weight, size, rng.random()))
        rows, self.queue = self.queue[:count], self.queue[count:]
        slots, values = self.slots[rows], self.values[rows]
        noise = (_LEAST_NOISE + level * _NOISE) * self._normal(*values.shape)
        if level:
            shifts = self._differences(rows)
            multiples = level * _SHIFT * self._normal(count, wiring.branches)
            noise += shifts * multiples[:, wiring.branch_of]
        if self.jointly:
            noise += self._differences(rows) * (_JOINT_SHIFT * self._normal(count, 1))
        values += noise * self.is_number[rows]
        if len(columns := np.flatnonzero(wiring.sizes)):
            named = slots[:, columns]
            is_gap = rng.random(named.shape) * (self.slot_counts[named] + _RARE) < _RARE
            slots[:, columns] = np.where(is_gap, wiring.starts[columns], named)
        return slots, values, self.y[rows]

    def _differences(self, rows: Array) -> Array:
        """For each row, the difference of two random ones of its class, where both have numbers."""
        places = self.rng.integers(self.class_starts[rows], self.class_ends[rows], (2, len(rows)))
        one, other = self.by_class[places]
        are_numbers = self.is_number[one] & self.is_number[other]
        return (self.values[one] - self.values[other]) * are_numbers

    def _normal(self, rows: int, columns: int) -> Array:
        start = self.rng.integers(len(self.normals) - rows * columns)
        return self.normals[start : start + rows * columns].reshape(rows, columns)


class _Learner:
    """The network in floating point, with the state of its training."""

    def __init__(
        self, wiring: Wiring, classes: int, erased: int, rows: int, rng: np.random.Generator
    ) -> None:
        self.wiring = wiring
        self.classes = classes
        self.erased = erased
        self.rng = rng
        columns = len(wiring.sizes)
        first = _FIRST if columns > 2 * wiring.branches else _FIRST // 2
        self.shapes = {
            "embedding": (wiring.slots, first),
            "embedding_bias": (wiring.branches, first),
            "branch_weights": (wiring.branches, first, _SHARED),
            "shared_bias": (_SHARED,),
            "hidden_weights": (_SHARED, _HIDDEN),
            "hidden_bias": (_HIDDEN,),
            "output_weights": (_HIDDEN, classes or 1),
            "output_bias": (classes or 1,),
        }
        size = sum(map(math.prod, self.shapes.values()))
        self.flat_weights, self.flat_gradient = np.zeros((2, size), np.float32)
        self.moments = np.zeros((3, size), np.float32)
        self.weights = self._named(self.flat_weights)
        self.gradient = self._named(self.flat_gradient)
        self._initialize()

        self.batch = min(_BATCH, max(_LEAST_BATCH, rows // _LEAST_BATCHES))
        work = (wiring.branches * _SHARED + 2 * columns) * first
        work += (_WORK_A_VIEW + _WORK_AN_OUTPUT * classes) * (erased + 1)
        affordable = _WORK / (self.batch * work + _WORK_AN_UPDATE * size)
        useful = min(_EPOCHS * rows / self.batch, rows * columns / _CELLS_A_STEP)
        self.steps = int(max(_LEAST_STEPS, classes, min(affordable, _LEAST_STEPS + useful)))
        self.step = 0
        self.level = 0.0

    def _named(self, flat: Array) -> dict[str, Array]:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), np.split(flat, ends[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def _initialize(self) -> None:
        """Gaps and categories start at 0, so one that training never meets tells nothing."""
        wiring, weights, rng = self.wiring, self.weights, self.rng
        bias = weights["embedding_bias"]
        bias[:] = rng.uniform(-_FIRST_BIAS, _FIRST_BIAS, bias.shape)
        numeric = wiring.sizes == 0
        fan_in = np.bincount(wiring.branch_of)[wiring.branch_of[numeric], None]
        slopes = rng.standard_normal((len(fan_in), bias.shape[1])) / np.sqrt(fan_in)
        weights["embedding"][wiring.starts[numeric] + 1] = slopes
        for name in LAYERS:
            layer = weights[f"{name}_weights"]
            layer[:] = rng.standard_normal(layer.shape) / math.sqrt(layer[..., 0].size)

    def learn(self, batches: _Batches, share: float) -> None:
        """Take this share of the steps, at a rate that rises from 0 and falls back."""
        steps = round(share * self.steps)
        for done in (np.arange(steps) + 0.5) / steps:
            self.step += 1
            self._find_gradient(batches)
            rate = _RATE * min(1, done / _WARM_UP, (1 - done) / _COOL_DOWN)
            debiased = rate * math.sqrt(1 - kernels.SQUARES_KEPT**self.step)
            newest = 1 / min(self.step, _AVERAGED * self.steps)
            rates = np.array([debiased, rate * _WEIGHT_DECAY, newest], np.float32)
            kernels.adam_step(self.flat_weights, self.flat_gradient, self.moments, rates)

    def _forward(self, weights: dict[str, Array], slots: Array, values: Array, y: Array) -> "_Pass":
        first = self.wiring.embed(slots, values, weights["embedding"], weights["embedding_bias"])
        np.maximum(first, 0, out=first)
        terms = by_branch(first, weights["branch_weights"])
        sums = terms.sum(axis=1, keepdims=True) + weights["shared_bias"]
        present = np.ones((len(y), 1, self.wiring.branches), np.float32)
        if self.erased:
            drawn = self.rng.random((len(y), self.wiring.blocks)).argsort(axis=1)
            present[np.arange(len(y))[:, None], 0, drawn[:, : self.erased]] = 0
            present = np.concatenate([self._search(weights, terms, sums, y), present], axis=1)
            sums = present @ terms + weights["shared_bias"]
        return _Pass(first, present, *_head(weights, sums))

    def _search(self, weights: dict[str, Array], terms: Array, whole: Array, y: Array) -> Array:
        """What two greedy searches leave of each row. They take the last layers to be linear."""
        rows = len(y)
        _, hidden, outputs = _head(weights, whole)
        of_output = weights["output_weights"].T
        if self.classes:
            # The best rival, and another one drawn by its probability.
            outputs[np.arange(rows), y] = -np.inf
            best = outputs.argmax(axis=1)
            outputs[np.arange(rows), best] = np.finfo(np.float32).min
            drawn = (outputs + self.rng.gumbel(size=outputs.shape)).argmax(axis=1)
            aims = of_output[np.column_stack([best, drawn])] - of_output[y[:, None]]
        else:
            aims = np.concatenate([of_output, -of_output])
        sums = np.repeat(whole, 2, axis=1)
        present = np.ones((rows, 2, self.wiring.branches), np.float32)
        for count in range(self.erased):
            if count:
                _, hidden, _ = _head(weights, sums)
            of_hidden = aims * (hidden > 0).reshape(rows, -1, _HIDDEN)
            slopes = of_hidden.reshape(-1, _HIDDEN) @ weights["hidden_weights"].T
            kernels.erase_worst(terms, self.wiring.blocks, slopes, sums, present)
        return present

    def _find_gradient(self, batches: _Batches) -> None:
        weights, gradient = self.weights, self.gradient
        slots, values, y = batches.draw(self.batch, self.level)
        first, present, shared, hidden, outputs = self._forward(weights, slots, values, y)
        views = outputs.reshape(*present.shape[:2], -1)
        if self.classes:
            error_rate = float((views.argmax(axis=2) != y[:, None]).any(axis=1).mean())
            spare = _LEAST_ERRORS + self.level * _ERRORS - error_rate
            self.level = min(max(self.level + _LEVEL_SPEED * spare / self.steps, 0.0), 1.0)
            back = _class_gradient(views, y)
        else:
            # The answer is clipped to the targets' range, so going past its end is no error.
            back = _value_gradient(views.clip(*batches.y[batches.by_class[[0, -1]]]), y)

        back = back.reshape(outputs.shape)
        for name, inputs in (("output", hidden), ("hidden", shared)):
            np.dot(inputs.T, back, out=gradient[f"{name}_weights"])
            back.sum(axis=0, out=gradient[f"{name}_bias"])
            back = back @ weights[f"{name}_weights"].T
            back *= inputs > 0
        back.sum(axis=0, out=gradient["shared_bias"])
        back = present.swapaxes(1, 2) @ back.reshape(len(y), -1, _SHARED)
        np.matmul(first.transpose(1, 2, 0), back.swapaxes(0, 1), out=gradient["branch_weights"])
        back = by_branch(back, weights["branch_weights"].swapaxes(1, 2))
        back *= first > 0
        back.sum(axis=0, out=gradient["embedding_bias"])
        of_embedding = gradient["embedding"]
        of_embedding[:] = 0
        kernels.embedding_gradient(slots, values, self.wiring.branch_of, back, of_embedding)

    def quantized(self, batches: _Batches) -> dict[str, Array]:
        """The moving average of the weights, rescaled to work in whole numbers."""
        weights = self._named(self.moments[2])
        sample = self._forward(weights, *batches.draw(_CALIBRATION_ROWS, self.level))
        peaks = [
            float(each.max(initial=1)) for each in (sample.first, sample.shared, sample.hidden)
        ]
        # What 1 becomes in each layer.
        gains = [*(LARGEST_ACTIVATION / (_HEADROOM * peak) for peak in peaks), 1.0]
        limit = largest_term(self.wiring.branches)
        arrays = {
            "embedding": weights["embedding"] * gains[0],
            "embedding_bias": weights["embedding_bias"] * gains[0],
            "shared_bias": np.rint(weights["shared_bias"] * gains[1]).clip(-limit, limit),
            "hidden_bias": weights["hidden_bias"] * gains[2],
            "output_bias": weights["output_bias"].copy(),
            "scales": np.empty(len(LAYERS), np.float32),
        }
        for place, name in enumerate(LAYERS):
            layer = weights[f"{name}_weights"]
            # Rounding adds less than 1 to the size of each weight.
            gain = (WEIGHT_ALLOWANCE - layer.shape[-2]) / np.abs(layer).sum(axis=-2).max()
            arrays[f"{name}_weights"] = np.rint(layer * gain).astype(np.int16)
            arrays["scales"][place] = gains[place + 1] / (gains[place] * gain)
        return arrays


class _Pass(NamedTuple):
    """A batch on its way through the network. The last three have a row for each view."""

    first: Array  # rows × branches × width
    present: Array  # rows × views × branches
    shared: Array
    hidden: Array
    outputs: Array


def _head(weights: dict[str, Array], sums: Array) -> tuple[Array, Array, Array]:
    shared = np.maximum(sums, 0).reshape(-1, _SHARED)
    hidden = np.maximum(shared @ weights["hidden_weights"] + weights["hidden_bias"], 0)
    return shared, hidden, hidden @ weights["output_weights"] + weights["output_bias"]


def _class_gradient(logits: Array, y: Array) -> Array:
    """The gradient of the cross-entropy.

    A bounded loss would give up on hard rows and be sure of wrong answers, which takes much slack.
    """
    rows = np.arange(len(y))
    errors = np.exp(np.maximum(logits - logits.max(axis=2, keepdims=True), _LEAST_LOGIT))
    errors /= errors.sum(axis=2, keepdims=True)
    own = errors[rows, :, y]
    errors[rows, :, y] -= 1
    return errors * _view_shares(-own, _CLASS_VIEWS)[..., None]


def _value_gradient(scores: Array, y: Array) -> Array:
    """The gradient of Huber's loss."""
    errors = scores[..., 0] - y[:, None]
    return (errors / _HUBER_WIDTH).clip(-1, 1) * _view_shares(np.abs(errors), _VALUE_VIEWS)


def _view_shares(harm: Array, weights: tuple[float, float, float]) -> Array:
    """Each view's share of the batch's loss. At budget 0, the whole row is the only view."""
    rows, views = harm.shape
    if views == 1:
        return np.full_like(harm, 1 / rows)
    shares = np.array(weights, np.float32) / (rows * sum(weights))
    return np.where(harm[:, :1] >= harm[:, 1:2], shares, shares[[1, 0, 2]])
