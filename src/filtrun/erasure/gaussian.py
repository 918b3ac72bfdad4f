"""A Gaussian for each class, whose view of a row is averaged with the network's.

The network is slow to learn a small difference between columns that move together, and linear
discriminant analysis finds that in one step. Its *features* z are the network's slots, each with
its value. Let P be the precision that the classes share, m a class's mean, and r be P z on the
erased features T, with z set to 0 there. Without T, the logit of that class is

    m · P z − r · (P_TT)⁻¹ (P m)_T + an offset.

As in the network, each branch has *terms* in whole numbers, here its parts of m · P z and of P z.
So to subtract those of the erased branches leaves no trace of them.
"""

from typing import NamedTuple

import numpy as np

from filtrun.arrays import Array, frozen
from filtrun.erasure.kernels import network as kernels
from filtrun.erasure.network import (
    EXACT,
    Network,
    ReadRows,
    check_forms,
    largest_term,
    requantize,
    softmax,
)

# This is added to the diagonal of the correlations, and more if the features outnumber the rows.
_RIDGE = 0.03
# Real rows are not Gaussian, and the mixture is too sure of their components.
TEMPERATURE = 2.0
# The Gaussians' share of an answer.
_SHARE = 0.5
# Past either of these, the Gaussians would cost much more time and room than the network.
_MOST_FEATURES = 1024
_MOST_GAINS = 2**21
# These keep a logit within the whole numbers that `softmax` counts in.
_LARGEST_GAIN = 2.0**10
_LARGEST_SCALE = 2.0**6
# A class that no row has gets this prior.
_LEAST_PRIOR = 1e-300
# A tile of rows has about so many terms.
_TERMS_AT_ONCE = 2**21


def class_gaussians(coded: Array, classes: Array, weight: Array) -> tuple[Array, ...]:
    """The classes that occur, the share and the mean of each, and the precision of all."""
    owner, component = np.unique(classes, return_inverse=True)
    totals = np.bincount(component, weight)
    means = np.array([weight[component == c] @ coded[component == c] for c in range(len(totals))])
    means /= totals[:, None]
    deviations = (coded - means[component]) * np.sqrt(weight / weight.sum())[:, None]
    rows, features = coded.shape
    ridge = _RIDGE * max(1, features / rows)
    precision = np.linalg.inv(deviations.T @ deviations + ridge * np.eye(features))
    return owner, totals / totals.sum(), means, (precision + precision.T) / 2


def fit_gaussians(network: Network, X: Array, y: Array, weight: Array) -> dict[str, Array] | None:
    """The arrays of a `Blend`, or None if they would be too large.

    Parameters
    ----------
    network : Network
        A classifier, which codes the cells and knows the erasures.
    X, y, weight : ndarray
        Encoded rows, their class indices, and how much each counts.

    Returns
    -------
    dict of str to ndarray, or None
    """
    wiring, classes = network.wiring, network.outputs
    slots, values = network.code(X)
    used = np.unique(slots)
    used = used[np.argsort(wiring.branch_of_slot[used], kind="stable")].astype(np.int64)
    starts = _starts(network, used)
    size = _most_erased(network, starts)
    if len(used) > _MOST_FEATURES or len(network.sets) * size * classes > _MOST_GAINS:
        return None

    feature_of = np.zeros(wiring.slots, np.intp)
    feature_of[used] = np.arange(len(used))
    coded = np.zeros((len(X), len(used)))
    np.put_along_axis(coded, feature_of[slots], values, axis=1)
    owner, shares, known_means, precision = class_gaussians(coded, y, weight)
    means, priors = np.zeros((classes, len(used))), np.full(classes, _LEAST_PRIOR)
    means[owner], priors[owner] = known_means, np.maximum(shares, _LEAST_PRIOR)
    shifts = precision @ means.T

    gains = np.zeros((len(network.sets), size, classes))
    # The last is for the whole row.
    offsets = np.zeros((len(network.sets) + 1, classes))
    for place, blocks in enumerate(network.sets):
        erased = np.concatenate([np.arange(starts[each], starts[each + 1]) for each in blocks])
        gain = np.linalg.solve(precision[np.ix_(erased, erased)], shifts[erased])
        gains[place, : len(erased)] = gain
        offsets[place] = (gain * shifts[erased]).sum(axis=0)
    offsets = np.log(priors) + (offsets - (means.T * shifts).sum(axis=0)) / (2 * TEMPERATURE)

    factors = np.hstack([shifts, precision])
    reach = np.abs(coded).max(axis=0, initial=1)[:, None] * np.abs(factors)
    step = np.add.reduceat(reach, starts[:-1]).max() / largest_term(wiring.branches)
    return {
        "slots": used,
        "factors": (factors / step).astype(np.float32),
        "gains": gains.clip(-_LARGEST_GAIN, _LARGEST_GAIN).astype(np.float32),
        "offsets": offsets.clip(-EXACT, EXACT).astype(np.float32),
        "scale": np.array([min(step / TEMPERATURE, _LARGEST_SCALE)], np.float32),
    }


def _starts(network: Network, slots: Array) -> Array:
    """Where each branch's features start, and then where the last one's end."""
    wiring = network.wiring
    return frozen(np.searchsorted(wiring.branch_of_slot[slots], np.arange(wiring.branches + 1)))


def _most_erased(network: Network, starts: Array) -> int:
    return int(np.diff(starts)[network.sets].sum(axis=1).max())


class BlendedRows(NamedTuple):
    """What every answer for some rows starts from."""

    network: ReadRows
    gaussians: ReadRows


class Blend:
    """The mean of a network's answer and the Gaussians'. Neither depends on the erased cells.

    Parameters
    ----------
    network : Network
        A classifier.
    arrays : dict of str to ndarray
        What `fit_gaussians` gives for it.

    Raises
    ------
    ValueError
        If the arrays do not fit each other or the network.
    """

    rounding = 0.0

    def __init__(self, network: Network, arrays: dict[str, Array]) -> None:
        _check(arrays, network)
        self._network = network
        self.outputs = network.outputs
        self._starts = _starts(network, arrays["slots"])
        self._scale = float(arrays["scale"][0])
        self._offsets = frozen(arrays["offsets"])
        # The kernel reads whole vectors, which may reach past the last class.
        self._gains = frozen(np.append(arrays["gains"], np.zeros(kernels.LANES, np.float32)))
        self._stride = arrays["gains"][0].size

        terms = arrays["factors"].shape[1]
        width = -(-terms // kernels.LANES) * kernels.LANES
        self._embedding = np.zeros((network.wiring.slots, width), np.float32)
        self._embedding[arrays["slots"], :terms] = arrays["factors"]
        self._no_bias = np.zeros((network.wiring.branches, width), np.float32)
        rows = _TERMS_AT_ONCE // self._no_bias.size
        self.erasures_at_once = min(network.erasures_at_once, rows * len(network.sets))

    def read(self, X: Array) -> BlendedRows:
        """Do the work that all answers for these encoded rows share."""
        wiring = self._network.wiring
        coded = self._network.code(X)
        terms = wiring.embed(*coded, self._embedding, self._no_bias)
        limit = largest_term(wiring.branches)
        requantize(terms, 1.0, -limit, limit)
        return BlendedRows(self._network.read_coded(*coded), ReadRows(terms, terms.sum(axis=1)))

    def whole(self, state: BlendedRows) -> Array:
        """Each row's probabilities with nothing erased."""
        logits = state.gaussians.totals[:, : self.outputs] * np.float32(self._scale)
        return self._blended(self._network.whole(state.network), logits + self._offsets[-1])

    def erased(self, state: BlendedRows, rows: Array, sets: Array) -> Array:
        """The probabilities for each pair of a row and the index of a set to erase."""
        answers = self._network.erased(state.network, rows, sets)  # This checks the pairs.
        pairs = frozen(rows, np.intp), frozen(sets, np.intp)
        logits = np.empty(answers.size + kernels.LANES, np.float32)
        model = self._network.sets, self._starts, self._gains, self._stride, self._offsets
        kernels.gaussian_logits(*state.gaussians, *pairs, *model, self._scale, logits)
        return self._blended(answers, logits[: answers.size].reshape(answers.shape))

    def _blended(self, answers: Array, logits: Array) -> Array:
        chances = np.empty_like(answers)
        softmax(logits, 1.0, np.zeros(self.outputs, np.float32), chances)
        answers *= 1 - _SHARE
        chances *= _SHARE
        answers += chances
        return answers


def _check(arrays: dict[str, Array], network: Network) -> None:
    """Raise unless the kernel stays within these arrays, with finite logits."""
    forms = {
        "slots": (np.int64, ("features",), network.wiring.slots - 1),
        "factors": (np.float32, ("features", "terms"), EXACT),
        "gains": (np.float32, ("erasures", "erased", "classes"), _LARGEST_GAIN),
        "offsets": (np.float32, ("answers", "classes"), EXACT),
        "scale": (np.float32, ("one",), _LARGEST_SCALE),
    }
    erasures = len(network.sets)
    lengths = {"classes": network.outputs, "erasures": erasures, "answers": erasures + 1, "one": 1}
    check_forms(arrays, forms, lengths)
    slots = arrays["slots"]
    if not (
        len(slots) <= _MOST_FEATURES
        and slots.min() >= 0
        and (np.diff(network.wiring.branch_of_slot[slots]) >= 0).all()
        and arrays["factors"].shape[1] == network.outputs + len(slots)
        and arrays["gains"].shape[1] == _most_erased(network, _starts(network, slots))
    ):
        raise ValueError("The network's arrays for its Gaussians do not agree with its columns.")
