"""The C of a windowed model gives the features and answers of Python's stream, bit for bit."""

import platform
import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pandas as pd
import pytest
from c_programs import Exported, compile_c, needs_compiler, pushed

from filtrun import (
    ClippedClassifier,
    EvidenceClassifier,
    EvidenceRegressor,
    Windowed,
    export_c,
    load,
    save,
)
from filtrun.data.file_form import FileForm
from filtrun.export.c_files import write_c
from filtrun.model_files import load_predictor
from filtrun.windows import features
from filtrun.windows.kernels.statistics import STATISTICS

pytestmark = needs_compiler

PROBES = [f"probe {each}" for each in range(7)]
UNITS = {"groups": {"pair": ["probe 0", "probe 5"]}, "trusted": ["probe 3"]}
MISSING = -999
WILD = [np.nan, -np.nan, np.inf, -np.inf, 1e308, -1e308, 1e154, 0.0, -0.0, 5e-324, 1e-160, MISSING]
FUSING = ["-std=gnu11", "-O3", "-march=native", "-ffp-contract=fast"]
REORDERING = [*FUSING, "-funsafe-math-optimizations"]
SANITIZING = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def plant(rows, seed):
    """A log with a mode, a tick box and a patchy probe, and the level that they all follow."""
    rng = np.random.default_rng(seed)
    level = np.arange(rows) // 40 % 3
    log = pd.DataFrame(3 * level[:, None] + rng.normal(size=(rows, len(PROBES))), columns=PROBES)
    log["mode"] = np.array(["eco", "idle", "boost"])[np.where(rng.random(rows) < 0.9, level, 0)]
    log["ticked"] = np.where(rng.random(rows) < 0.1 + 0.4 * level, "x", None)
    log["patchy"] = np.where(rng.random(rows) < 0.9 - 0.4 * level, np.nan, rng.normal(size=rows))
    return log, level


def awkward_log(rows=480):
    """Calm stretches, and others with wild cells, stuck or dead channels and unseen categories."""
    rng = np.random.default_rng(1)
    log, _ = plant(rows, 1)
    share = np.repeat(rng.choice([0, 0, 0.01, 0.03, 0.5], rows // 20), 20)
    for name in log:
        odd = np.array(["new", None] if name in ("mode", "ticked") else WILD)
        cells = np.where(rng.random(rows) < share, rng.choice(odd, rows), log[name])
        start = rng.integers(rows)
        cells[start : start + 24] = rng.choice(odd)
        log[name] = cells
    log.loc[300:330, PROBES] = np.nan
    return log


def cells_of(model, log):
    """A log as C takes it. An unseen category is a number that is no category's code."""
    cells = log.copy()
    for column in model.schema_.categories:
        texts = log.iloc[:, column]
        codes = np.nan_to_num(model.schema_.codes(column, texts.tolist()), nan=0.5)
        cells[texts.name] = np.where(texts.isna(), np.nan, codes)
    return cells.to_numpy(float)


@cache
def fitted(kind, length, smooth):
    log, level = plant(480, 0)
    if kind == "classifier":
        inner = EvidenceClassifier(1, components=1, bins=6, n_jobs=1, **UNITS)
    else:
        inner = EvidenceRegressor(1, n_jobs=1, **UNITS)
    model = Windowed(inner, length, smooth).fit(log, level)
    model.file_form_ = FileForm("level", [*log, "level"], missing=(str(MISSING),))
    return model


def bits(numbers):
    """The bits of doubles, with all NaNs alike."""
    return np.where(np.isnan(numbers), np.nan, numbers).view(np.uint64)


def check(model, log, folder, *flags):
    """Compare C with a stream, on two interleaved runs, and give the answers."""
    runs = np.arange(len(log)) % 2
    is_frame = isinstance(log, pd.DataFrame)
    live = model.stream()
    found = list(map(live.push, log.to_numpy().tolist() if is_frame else log, runs))
    if hasattr(model, "classes_"):
        expected = [[model.classes_.searchsorted(a.label), a.radius, a.lost] for a in found]
    else:
        expected = [[a.value, a.low, a.high] for a in found]
    derived, answers = pushed(model, cells_of(model, log) if is_frame else log, folder, *flags)
    np.testing.assert_array_equal(bits(derived), bits(model.features(log, runs)))
    np.testing.assert_array_equal(bits(answers), bits(np.array(expected, float)[..., 0]))
    return answers


@pytest.mark.parametrize(("length", "smooth", "flags"), [(1, 1, []), (29, 4, SANITIZING)])
def test_an_awkward_log_gets_the_streams_labels_and_radii(length, smooth, flags, tmp_path):
    model = fitted("classifier", length, smooth)
    inner = model.estimator_
    assert inner.columns_read_[inner.schema_.categorical].any()
    label, radius, lost = check(model, awkward_log(), tmp_path, *flags).T
    assert len(set(label)) == 3 and len(set(radius)) > 2 and len(set(lost)) > 3
    assert radius[lost > 0].any()


@pytest.mark.parametrize(("length", "smooth", "flags"), [(2, 1, FUSING), (3, 4, SANITIZING)])
def test_an_awkward_log_gets_the_streams_values_and_bands(length, smooth, flags, tmp_path):
    _, low, high = check(fitted("regressor", length, smooth), awkward_log(), tmp_path, *flags).T
    assert np.isinf(low[0]) and 0.3 < np.isfinite(high).mean() < 0.95


@pytest.mark.parametrize("flags", [FUSING, REORDERING])
def test_every_statistic_of_recordings_has_pythons_bits(flags, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "FOR_RECORDINGS", STATISTICS[::-1])
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    recordings = rng.normal(size=(60, 5, 7)) + 3 * y[:, None, None]
    inner = EvidenceClassifier(1, components=1, bins=4, n_jobs=1)
    model = Windowed(inner).fit(recordings, y)
    assert len(model.windowing_.statistics) == len(STATISTICS)
    # Variances run from below the smallest double to beyond the largest.
    log = rng.normal(size=(600, 5)) * np.logspace(-170, 160, 600)[:, None]
    log[:, 0] = np.where(rng.random(600) < 0.5, np.nan, log[:, 0])
    log[:, 1] = rng.choice(WILD, 600)
    log[:, 2] = rng.choice([0.0, -0.0], 600)
    check(model, log, tmp_path, *flags)


def test_huge_readings_that_cancel_across_blocks_give_pythons_bits(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(120) // 30 % 2
    inner = EvidenceClassifier(1, components=1, bins=4, n_jobs=1)
    model = Windowed(inner, 8).fit(rng.normal(size=(120, 5)) + 3 * y[:, None], y)
    check(model, rng.choice([0, 0, 0, 1e308, -1e308, 5e307, -5e307, np.nan], (400, 5)), tmp_path)


def test_a_model_without_windows_reads_its_files_missing_codes_too(tmp_path):
    log, level = plant(240, 0)
    model = EvidenceClassifier(1, components=1, bins=6, n_jobs=1).fit(log, level)
    model.file_form_ = FileForm("level", [*log, "level"], missing=(str(MISSING),))
    log.loc[::3, "probe 1"] = MISSING
    found = model.certify(log)
    assert found.lost[::3].all()
    answers = Exported(model, tmp_path).answers(cells_of(model, log))
    np.testing.assert_array_equal(answers.T, [found.label, found.radius, found.lost])


def test_a_saved_model_gives_the_same_files_however_it_is_opened(tmp_path):
    model = fitted("classifier", 5, 4)
    save(model, tmp_path / "saved")
    sources = set()
    for each in (model, load(tmp_path / "saved"), load_predictor(tmp_path / "saved")):
        export_c(each, tmp_path / "model.c")
        sources.add((tmp_path / "model.c").read_text())
    assert len(sources) == 1


@pytest.mark.parametrize("settings", [("classifier", 5, 4), ("regressor", 3, 4)])
def test_no_prefix_can_make_a_name_that_the_source_uses_itself(settings, tmp_path):
    export_c(fitted(*settings), tmp_path / "model.c", "own")
    endings = set(re.findall(r"\bown(_\w+)", (tmp_path / "model.h").read_text(), re.I))
    names = set(re.findall(r"\b(?!own_)[a-z]\w+", (tmp_path / "model.c").read_text(), re.I))
    assert "_push" in endings
    assert not [name for name in names if name.endswith(tuple(endings))]


def test_arithmetic_that_cannot_be_made_right_is_refused(tmp_path):
    export_c(fitted("classifier", 1, 1), tmp_path / "model.c")
    refusals = {"-Ofast": "without -ffast-math", "-ffinite-math-only": "needs NaN and infinities"}
    if platform.machine() == "x86_64" and shutil.which("gcc"):
        refusals["-mfpmath=387"] = "rounded to a double"
    for flag, message in refusals.items():
        with pytest.raises(AssertionError, match=message):
            compile_c(flag, "-fsyntax-only", tmp_path / "model.c")


@pytest.mark.skipif(platform.system() != "Linux", reason="It reads the sections of an ELF object.")
@pytest.mark.parametrize("settings", [("classifier", 5, 4), ("regressor", 3, 4)])
def test_the_stated_sizes_are_the_objects_and_it_needs_no_library(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes = write_c(fitted(*settings), "model.c")
    with (tmp_path / "model.c").open("a") as source:
        source.write(f"typedef char same[sizeof(struct filtrun_state) == {sizes.state} ? 1 : -1];")
    compile_c("-c", "-fno-stack-protector", "model.c")
    sections = map(
        str.split, subprocess.check_output(["size", "-A", "model.o"], text=True).split("\n")
    )
    data = sum(int(each[1]) for each in sections if each and "data" in each[0])
    alignment = 500
    assert sizes.tables <= data <= sizes.tables + alignment
    needed = subprocess.check_output(["nm", "-u", "model.o"], text=True).split()[1::2]
    assert set(needed) <= {"memset", "memcpy"}


def test_only_a_fitted_window_of_an_evidence_model_is_exported(tmp_path):
    model = Windowed(ClippedClassifier(1), 2)
    with pytest.raises(ValueError, match="not fitted"):
        export_c(model, tmp_path / "model.c")
    log, level = plant(120, 0)
    with pytest.raises(TypeError, match="Only an evidence model"):
        export_c(model.fit(log[PROBES], level), tmp_path / "model.c")
