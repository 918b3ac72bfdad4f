"""A fitted network that answers with any blocks of a row erased.

Each block has a *branch*: a small layer that reads only that block's cells, and maps them to
*terms*. The trusted columns have one more. The terms of the branches that are present are summed,
and two more layers give the answer:

    answer = output(relu(hidden(relu(bias + Σ terms of the present branches)))).

So to erase a block is to subtract its terms. In floating point that would leave their rounding
behind, and a matrix product rounds differently in another batch. Therefore terms, activations and
the weights of the products are whole numbers, so small that float32 holds every partial sum
exactly. All other arithmetic is done for one branch or one answer at a time, in a fixed order.
"""

from typing import Any, NamedTuple

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.data.schema import Schema
from filtrun.erasure.kernels import network as kernels
from filtrun.erasure.sets import Erasures

# float32 holds every whole number up to this.
EXACT = 2**24
LARGEST_ACTIVATION = 2.0**10
# The sizes of the weights into one neuron sum to this at most.
WEIGHT_ALLOWANCE = EXACT / LARGEST_ACTIVATION
# The difference of any two knots is finite.
LARGEST_KNOT = 1e300
LAYERS = ("branch", "hidden", "output")
# At budget 0 nothing is erased, so many blocks can share a branch.
_BRANCHES_WITHOUT_BUDGET = 16
# Terms stay small enough for `requantize` to round, however few they are.
_LEAST_TERMS = 8
# A logit is rounded to a step, and one that trails by more than the range counts as at its end.
_STEPS_A_NAT = 128
_LOGIT_RANGE = 24
_EXPONENTIALS = frozen(np.exp(-np.arange(_LOGIT_RANGE * _STEPS_A_NAT) / _STEPS_A_NAT), np.float32)
# The activations of so many answers stay in the cache from one layer to the next.
_CHUNK = 384


class Wiring:
    """Which branch reads each column, and which rows of the embedding are that column's.

    Attributes
    ----------
    blocks, branches : int
        How many branches can be erased, and how many there are. Those that can come first.
    branch_of : ndarray of int
        Each column's branch.
    sizes, starts : ndarray of int
        Each column's number of categories, or 0, and its first slot, which is for gaps.
    slots : int
        The rows of the embedding.
    branch_of_slot : ndarray of int
        The branch that reads each of those.
    """

    def __init__(self, schema: Schema, erasures: Erasures) -> None:
        block_of = np.asarray(erasures.of_column)
        self.blocks = branches = int(erasures.blocks)
        if block_of.shape != (schema.width,) or ((block_of < -1) | (block_of >= branches)).any():
            raise ValueError(f"The blocks do not fit the network's {schema.width} columns.")
        trusted = block_of < 0
        if not erasures.budget:
            branches = min(branches, _BRANCHES_WITHOUT_BUDGET)
            block_of = block_of * branches // max(self.blocks, 1)
            self.blocks = 0
        self.branches = branches + int(trusted.any())
        self.branch_of = frozen(np.where(trusted, branches, block_of), np.intp)
        sizes = [len(schema.categories.get(column, ())) for column in range(schema.width)]
        self.sizes = frozen(sizes, np.intp)
        counts = 1 + np.maximum(self.sizes, 1)
        self.starts = frozen(np.cumsum(counts) - counts, np.intp)
        self.slots = int(counts.sum())
        self.branch_of_slot = self.branch_of.repeat(counts)

    def code(self, X: Array, knots: Array, scores: Array) -> tuple[Array, Array]:
        """Each cell's slot, and the value that multiplies that row of the embedding."""
        if X.ndim != 2 or X.shape[1] != len(self.sizes):
            raise ValueError(f"The network reads {len(self.sizes)} columns, and X is {X.shape}.")
        slots = np.empty(X.shape, np.int32)
        values = np.empty(X.shape, np.float32)
        cells = frozen(X, np.float64)
        kernels.code_cells(
            cells, frozen(knots), frozen(scores), self.starts, self.sizes, slots, values
        )
        return slots, values

    def embed(self, slots: Array, values: Array, embedding: Array, bias: Array) -> Array:
        """The first layer before its activation: rows × branches × width."""
        sums = np.empty((len(slots), *bias.shape), np.float32)
        sums[:] = bias
        kernels.embed(slots, values, self.branch_of, frozen(embedding), sums)
        return sums


class ReadRows(NamedTuple):
    """What every answer for some rows starts from."""

    terms: Array  # rows × branches × width
    totals: Array  # rows × width, with the bias


def by_branch(inputs: Array, weights: Array) -> Array:
    """Multiply rows × branches × width by a matrix for each branch."""
    out = np.empty((*inputs.shape[:2], weights.shape[2]), np.float32)
    np.matmul(inputs.swapaxes(0, 1), weights, out=out.swapaxes(0, 1))
    return out


def largest_term(branches: int) -> float:
    """The size up to which a bias and a term from each branch have an exact sum."""
    return float(EXACT // max(branches + 1, _LEAST_TERMS))


class Network:
    """A network of plain arrays, whose answer does not depend on the cells that are erased.

    Parameters
    ----------
    arrays : dict of str to ndarray
        What `train_network` gives.
    schema : Schema
        The columns that it was trained on.
    erasures : Erasures
        The blocks that it was trained on, and the sets of them to erase.

    Attributes
    ----------
    arrays : dict of str to ndarray
        All that a model file needs to hold of it.
    wiring : Wiring
        Which branch reads each column.
    sets : ndarray of int
        The blocks of each erasure.
    outputs : int
        The number of classes, or 1 for a quantity.
    rounding : float
        By how much an answer may differ in another batch, which is not at all.

    Raises
    ------
    ValueError
        If the arrays do not fit each other or the columns, or would make a sum inexact.
    """

    erasures_at_once = 2**16  # Their rows' terms then stay in the cache.

    def __init__(self, arrays: dict[str, Array], schema: Schema, erasures: Erasures) -> None:
        self.wiring = Wiring(schema, erasures)
        _check(arrays, self.wiring)
        self.arrays = {name: frozen(array) for name, array in arrays.items()}
        self.outputs = len(arrays["output_bias"])
        self.rounding = 0.0
        self.sets = frozen(erasures.sets, np.intp)
        if self.sets.ndim != 2 or not _are_below(self.sets, self.wiring.blocks):
            raise ValueError(f"A set to erase is not among the {self.wiring.blocks} blocks.")
        self._weights = {name: arrays[f"{name}_weights"].astype(np.float32) for name in LAYERS}
        self._scales = dict(zip(LAYERS, arrays["scales"].tolist(), strict=True))

    def read(self, X: Array) -> ReadRows:
        """Do the work that all answers for these encoded rows share."""
        return self.read_coded(*self.code(X))

    def code(self, X: Array) -> tuple[Array, Array]:
        """Each cell's slot and value."""
        return self.wiring.code(X, self.arrays["knots"], self.arrays["scores"])

    def read_coded(self, slots: Array, values: Array) -> ReadRows:
        """`read`, from what `code` gives."""
        arrays = self.arrays
        first = self.wiring.embed(slots, values, arrays["embedding"], arrays["embedding_bias"])
        requantize(first, 1.0, 0.0, LARGEST_ACTIVATION)
        terms = by_branch(first, self._weights["branch"])
        limit = largest_term(self.wiring.branches)
        requantize(terms, self._scales["branch"], -limit, limit)
        return ReadRows(terms, terms.sum(axis=1) + arrays["shared_bias"])

    def whole(self, state: ReadRows) -> Array:
        """Each row's probabilities or value with nothing erased: rows × outputs.

        The network is trained with blocks erased, so as after dropout, their terms are scaled to
        their mean over all sets.
        """
        blocks = self.wiring.blocks
        share = self.sets.shape[1] / max(blocks, 1)
        totals = state.totals - np.rint(share * state.terms[:, :blocks].sum(axis=1))
        rows = np.arange(len(totals))
        nothing = np.empty((1, 0), np.intp)
        return self._answers(ReadRows(state.terms, totals), rows, np.zeros_like(rows), nothing)

    def erased(self, state: ReadRows, rows: Array, sets: Array) -> Array:
        """The answer for each pair of a row and the index of a set to erase: pairs × outputs."""
        if len(rows) != len(sets):
            raise ValueError(f"{len(rows)} rows cannot be paired with {len(sets)} sets.")
        if not (_are_below(rows, len(state.totals)) and _are_below(sets, len(self.sets))):
            raise ValueError("A pair names a row that was not read, or a set that there is not.")
        return self._answers(state, rows, sets, self.sets)

    def _answers(self, state: ReadRows, rows: Array, chosen: Array, sets: Array) -> Array:
        rows, chosen, sets = (frozen(each, np.intp) for each in (rows, chosen, sets))
        answers = np.empty((len(rows), self.outputs))
        widths = (*self._weights["hidden"].shape, self.outputs)
        buffers = [np.empty((min(_CHUNK, len(rows)), width), np.float32) for width in widths]
        scale, bias = self._scales["hidden"], self.arrays["hidden_bias"]
        for start in range(0, len(rows), _CHUNK):
            pairs = slice(start, start + _CHUNK)
            shared, hidden, sums = (each[: len(rows) - start] for each in buffers)
            kernels.erase(*state, rows[pairs], chosen[pairs], sets, LARGEST_ACTIVATION, shared)
            np.dot(shared, self._weights["hidden"], out=hidden)
            kernels.requantize(hidden, scale, bias, 0.0, LARGEST_ACTIVATION)
            np.dot(hidden, self._weights["output"], out=sums)
            self._decode(sums, answers[pairs])
        return answers

    def _decode(self, sums: Array, out: Array) -> None:
        scale, bias = self._scales["output"], self.arrays["output_bias"]
        if "targets" in self.arrays:
            scores = sums * np.float64(scale) + bias
            out[:] = np.interp(scores, self.arrays["target_scores"], self.arrays["targets"])
        else:
            softmax(sums, scale, bias, out)


def softmax(sums: Array, scale: float, bias: Array, out: Array) -> None:
    """Write the probabilities for the logits scale × sums + bias, the same bits in any batch."""
    kernels.softmax(sums, scale * _STEPS_A_NAT, bias * _STEPS_A_NAT, _EXPONENTIALS, out)


def requantize(sums: Array, scale: float, low: float, high: float) -> None:
    """Replace sums by round(clip(scale × sums, low, high))."""
    width = sums.shape[-1]
    no_bias = frozen(np.zeros(width, np.float32))
    kernels.requantize(sums.reshape(-1, width), scale, no_bias, low, high)


def _are_below(indices: Array, count: int) -> bool:
    return not indices.size or bool(indices.min() >= 0 and indices.max() < count)


def _check(arrays: dict[str, Array], wiring: Wiring) -> None:
    """Raise unless the kernels stay within these arrays, with exact sums and finite answers."""
    forms = {
        "knots": (np.float64, ("columns", "knots"), LARGEST_KNOT),
        "scores": (np.float32, ("columns", "knots"), EXACT),
        "embedding": (np.float32, ("slots", "first"), EXACT),
        "embedding_bias": (np.float32, ("branches", "first"), EXACT),
        "branch_weights": (np.int16, ("branches", "first", "shared"), WEIGHT_ALLOWANCE),
        "shared_bias": (np.float32, ("shared",), largest_term(wiring.branches)),
        "hidden_weights": (np.int16, ("shared", "hidden"), WEIGHT_ALLOWANCE),
        "hidden_bias": (np.float32, ("hidden",), EXACT),
        "output_weights": (np.int16, ("hidden", "outputs"), WEIGHT_ALLOWANCE),
        "output_bias": (np.float32, ("outputs",), EXACT),
        "scales": (np.float32, ("layers",), EXACT),
    }
    lengths = {"columns": len(wiring.sizes), "slots": wiring.slots, "branches": wiring.branches}
    lengths["layers"] = len(LAYERS)
    if "targets" in arrays:
        forms["targets"] = (np.float64, ("targets",), LARGEST_KNOT / EXACT**2)
        forms["target_scores"] = (np.float32, ("targets",), EXACT)
        lengths["outputs"] = 1
    check_forms(arrays, forms, lengths)
    _require(not (arrays["shared_bias"] % 1).any(), "shared_bias", "has fractions")
    _require((np.diff(arrays["knots"]) >= 0).all(), "knots", "is out of order")
    if "targets" in arrays:
        steps = np.diff(arrays["target_scores"])
        _require((steps * EXACT >= 1).all(), "target_scores", "is out of order")


def check_forms(arrays: dict[str, Array], forms: dict[str, Any], lengths: dict[str, int]) -> None:
    """Raise unless each array has its form: a type, axes, and the size of its numbers at most.

    Axes of one name have one length, which is that in `lengths` if it is there.
    """
    if odd := sorted(forms.keys() ^ arrays.keys()):
        raise ValueError(f"The network's array {odd[0]!r} is missing, or is not one of a network.")

    for name, (dtype, axes, largest) in forms.items():
        array = arrays[name]
        _require(array.dtype == dtype and array.ndim == len(axes), name, "has the wrong type")
        for axis, length in zip(axes, array.shape, strict=True):
            is_layer = axis in ("first", "shared", "hidden")
            fits = 0 < length == lengths.setdefault(axis, length)
            _require(fits and not (is_layer and length % kernels.LANES), name, "has a wrong shape")
        sizes = np.abs(array, dtype=np.float64)
        if name.endswith("_weights"):
            sizes = sizes.sum(axis=-2)
        _require((sizes <= largest).all(), name, "has numbers that are too large")


def _require(holds: Any, name: str, fault: str) -> None:
    if not holds:
        raise ValueError(f"The network's array {name!r} {fault}.")
