"""Made-up sparse tables. By default each is 5,000 × 50,000, with about 0.2% of its cells stored."""

import numpy as np
from scipy import sparse

Case = tuple[sparse.csr_array, np.ndarray]

# The r-th commonest word has a frequency in proportion to 1 / (r + this), as in Mandelbrot's law.
_RANK_SHIFT = 30
# A class uses this share of the words more or less often than usual.
_LEANING_WORDS = 0.3
# Rows draw this many words for each that is stored, since common words come more than once.
_DRAWS_A_VALUE = 1.08


def word_counts(
    rows: int = 5000,
    columns: int = 50_000,
    values_a_row: int = 100,
    classes: int = 2,
    lean: float = 0.6,
    seed: int = 0,
) -> Case:
    """Bags of words, of which a few are common, most are rare, and many say a little.

    `lean` is the spread of the log of the factor by which a class changes a word's frequency.
    """
    rng = np.random.default_rng(seed)
    y = rng.permutation(rows) % classes
    usual = 1 / (rng.permutation(columns) + _RANK_SHIFT)
    draws = round(_DRAWS_A_VALUE * values_a_row)
    words = np.empty((rows, draws), np.int32)
    for label in range(classes):
        leans = rng.random(columns) < _LEANING_WORDS
        frequency = usual * np.exp(rng.normal(0, lean, columns) * leans)
        shape = (np.count_nonzero(y == label), draws)
        words[y == label] = rng.choice(columns, shape, p=frequency / frequency.sum())
    return _matrix(np.ones(words.shape), words, columns), y


def scattered(
    rows: int = 5000,
    columns: int = 50_000,
    values_a_row: int = 100,
    classes: int = 2,
    markers: int = 100,
    marks_a_row: int = 10,
    seed: int = 0,
) -> Case:
    """Real numbers at random places, and a few of them in columns that mark the row's class.

    Each class has `markers` such columns.
    """
    rng = np.random.default_rng(seed)
    y = rng.permutation(rows) % classes
    places = rng.integers(columns, size=(rows, values_a_row), dtype=np.int32)
    marking = rng.permutation(columns)[: classes * markers].reshape(classes, markers)
    places[:, :marks_a_row] = marking[y[:, None], rng.integers(markers, size=(rows, marks_a_row))]
    return _matrix(rng.random(places.shape), places, columns), y


def _matrix(values: np.ndarray, places: np.ndarray, columns: int) -> sparse.csr_array:
    """Each row's values in its places. Those that share a place are added."""
    starts = np.arange(0, places.size + 1, places.shape[1], dtype=np.int32)
    X = sparse.csr_array((values.ravel(), places.ravel(), starts), shape=(len(places), columns))
    X.sum_duplicates()
    return X
