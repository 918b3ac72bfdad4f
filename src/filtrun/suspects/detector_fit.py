"""Learning a detector: profiles from a sample of the rows, and limits from its held-out folds."""

import numpy as np

from filtrun.arrays import Array
from filtrun.data.batching import TILE_CELLS, equal_runs
from filtrun.data.schema import Schema
from filtrun.data.training_rows import TrainingRows, stretch_folds
from filtrun.suspects.detector import Detector
from filtrun.suspects.estimation import estimate
from filtrun.suspects.flag_limits import LOWEST_LIMIT, flag_limits
from filtrun.suspects.layout import Layout, panel_size_for
from filtrun.suspects.profile_sample import ProfileSample
from filtrun.suspects.profiles import Profiles
from filtrun.threat.threat_model import Units

_FOLDS = 3
# Twenty rows past the limit place it well enough.
_MOST_HELD_OUT = 2048
# Scoring a row costs a multiplication for each entry of the matrices. This bounds their total.
_MOST_MULTIPLICATIONS = 2**30


def fit_detector(training: TrainingRows, units: Units) -> Detector:
    """The detector for these rows. Its cost is bounded, however many they are."""
    schema = training.schema
    classes = len(training.members)
    layout = Layout.of(schema, units, panel_size_for(schema, units, classes))
    # Cells near the ends of float64 overflow. They come out as wild, or are clipped.
    with np.errstate(all="ignore"):
        sample = ProfileSample.draw(training, layout)
        limits = flag_limits(_held_out_scores(sample, layout, schema, units), len(units))
        arrays = estimate(sample, np.ones(len(sample.y), bool), schema)
    return Detector(arrays | {"limits": limits}, schema, units, classes)


def _held_out_scores(
    sample: ProfileSample, layout: Layout, schema: Schema, units: Units
) -> list[Array]:
    """The scores of some rows of each fold, under profiles that never saw that fold."""
    fold = stretch_folds(sample.y, _FOLDS)
    entries = max(sample.median.size * layout.panel_size, 1)
    per_fold = max(min(_MOST_HELD_OUT, _MOST_MULTIPLICATIONS // entries) // _FOLDS, 1)
    # The worst unit is set aside wherever it could be flagged, as it will be in new rows.
    limits = np.full(len(units), LOWEST_LIMIT, np.float32)
    by_fold = []
    for held_out in range(_FOLDS):
        rows = np.flatnonzero(fold == held_out)
        if not len(rows):
            continue
        rows = rows[[run.start for run in equal_runs(len(rows), per_fold)]]
        profiles = Profiles(estimate(sample, fold != held_out, schema), layout, schema, units)
        scores = np.empty((len(rows), len(units)), np.float32)
        for run in equal_runs(len(rows), len(rows) * schema.width // TILE_CELLS):
            scores[run] = profiles.scores(sample.X[rows[run]], limits, rounds=1)
        by_fold.append(scores)
    return by_fold
