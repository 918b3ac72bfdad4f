import numba
import numpy as np

from filtrun.evidence.kernels import scores as kernels


@numba.njit
def best_in(scores, candidates):
    return kernels.best_in(scores, candidates)


def test_the_first_of_the_highest_scores_among_the_candidates_is_the_best():
    rng = np.random.default_rng(0)
    for _ in range(500):
        scores = rng.choice([kernels.OUT, -1, 0, 2**31 - 1], 64, p=[0.7, 0.2, 0.08, 0.02])
        start, skip_from, skip_to, stop = np.sort(rng.integers(65, size=4)).tolist()
        places = np.r_[start:skip_from, skip_to:stop]
        if len(places):
            found = best_in(scores.astype(np.int32), (start, stop, skip_from, skip_to))
            assert found == places[scores[places].argmax()]
