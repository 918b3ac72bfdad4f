"""Exported models, compiled and called, and rows that try to make them differ from Python."""

import ctypes
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from filtrun import export_c
from filtrun.arrays import frozen

COMPILER = shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]
needs_compiler = pytest.mark.skipif(COMPILER is None, reason="There is no C compiler.")


def compile_c(*arguments):
    done = subprocess.run([COMPILER, *STRICT, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]


def model_of(rule, classes=None):
    """As much of a fitted model as `export_c` reads."""
    classes = np.arange(getattr(rule, "classes", 0)) if classes is None else classes
    return SimpleNamespace(rule_=rule, schema_=rule.schema, threat_=rule.threat, classes_=classes)


class Exported:
    """A model's C, as a library in this process."""

    def __init__(self, model, folder, *flags):
        export_c(model, folder / "model.c")
        compile_c(*flags, "-fPIC", "-c", folder / "model.c", "-o", folder / "model.o")
        # Linking with -ffast-math would make this whole process flush tiny numbers to 0.
        compile_c("-shared", folder / "model.o", "-o", folder / "model.so")
        self.library = ctypes.CDLL(str(folder / "model.so"))
        self.library.filtrun_category.restype = ctypes.c_double
        self.is_classifier = hasattr(model.rule_, "verdicts")
        if not self.is_classifier:
            self.library.filtrun_certify.restype = ctypes.c_double
            self.library.filtrun_predict.restype = ctypes.c_double

    def category(self, column, text):
        return self.library.filtrun_category(column, None if text is None else text.encode())

    def names(self, kind, count):
        return list((ctypes.c_char_p * count).in_dll(self.library, f"filtrun_{kind}_names"))

    def answers(self, rows):
        """Each row's label, radius and lost units, or its value, low and high."""
        found = []
        for row in np.ascontiguousarray(rows, float):
            cells = ctypes.c_void_p(row.ctypes.data)
            if self.is_classifier:
                radius = ctypes.c_int()
                label = self.library.filtrun_certify(cells, ctypes.byref(radius))
                found.append([label, radius.value, self.library.filtrun_lost(cells)])
            else:
                band = [ctypes.c_double(), ctypes.c_double()]
                value = self.library.filtrun_certify(cells, *map(ctypes.byref, band))
                found.append([value, band[0].value, band[1].value])
            assert self.library.filtrun_predict(cells) == found[-1][0]
        return np.array(found)


# For each row of doubles it writes the features and the answer. Rows go to two runs in turn.
PUSHING = """
#include <stdio.h>
#include <string.h>
#include "model.h"

int main(void)
{
    static struct filtrun_state states[2];
    double cells[FILTRUN_COLUMNS], out[3];
    memset(states, 0x5a, sizeof states);
    filtrun_reset(&states[0]);
    filtrun_reset(&states[1]);
    for (int run = 0; fread(cells, sizeof cells, 1, stdin); run = 1 - run) {
        struct filtrun_state *state = &states[run];
#ifdef FILTRUN_CLASSES
        int radius;
        out[0] = filtrun_push(state, cells, &radius);
        out[1] = radius;
        out[2] = state->lost;
#else
        out[0] = filtrun_push(state, cells, &out[1], &out[2]);
#endif
        fwrite(state->features, sizeof state->features, 1, stdout);
        fwrite(out, sizeof out, 1, stdout);
    }
    return 0;
}
"""


def pushed(model, rows, folder, *flags):
    """A windowed model's features and answers in C, for rows that go to two runs in turn."""
    export_c(model, folder / "model.c")
    (folder / "main.c").write_text(PUSHING)
    compile_c(*flags, "-c", folder / "model.c", "-o", folder / "model.o")
    # Linking with unsafe flags would make the program flush tiny numbers to 0.
    sanitizers = [flag for flag in flags if "sanitize" in flag]
    compile_c(*sanitizers, folder / "main.c", folder / "model.o", "-o", folder / "main")
    given = np.ascontiguousarray(rows, float).tobytes()
    done = subprocess.run(
        [folder / "main"], input=given, capture_output=True, env={"ASAN_OPTIONS": "detect_leaks=0"}
    )
    assert done.returncode == 0, done.stderr.decode()
    return np.hsplit(np.frombuffer(done.stdout).reshape(len(rows), -1), [-3])


def python_answers(rule, rows):
    """What `Exported.answers` must be. A cell that is no category's code is unseen."""
    rows = rows.copy()
    for column, categories in rule.schema.categories.items():
        cells = rows[:, column]
        missing = np.isnan(cells)
        cells[~np.isin(cells, np.arange(len(categories)))] = np.nan
        cells[missing] = rule.schema.codes(column, [None])[0]
    if hasattr(rule, "verdicts"):
        return np.column_stack(rule.verdicts(frozen(rows)))
    return np.column_stack(rule.band(frozen(rows), rule.threat.budget))


def hostile_rows(rule, rng, count=300, usual=None):
    """Rows with from none to all of their cells on a bin's edge, beside one, wild or missing."""
    schema = rule.schema
    if usual is None:
        usual = rng.uniform(schema.low, schema.high, (count, schema.width))
        usual[:, schema.categorical] = usual[:, schema.categorical].round()
    rows = usual[rng.integers(len(usual), size=count)].astype(float)
    tiny = np.finfo(float).smallest_subnormal
    wild = [np.nan, -np.nan, np.inf, -np.inf, 1e308, -1e308, 0.0, -0.0, tiny, -tiny, -1, 0.5, 2**32]
    odd = rng.choice(wild, rows.shape)
    edges = np.split(rule.arrays["edges"], np.cumsum(rule.arrays["sizes"]))
    for term, column in enumerate(rule.terms.first):
        on_edge = rng.choice(edges[term], count)
        near = np.nextafter(on_edge, on_edge + rng.integers(-1, 2, count))
        odd[:, column] = np.where(rng.random(count) < 0.6, near, odd[:, column])
    for column, categories in schema.categories.items():
        odd[::7, column] = len(categories)
    share = rng.choice([0, 1 / schema.width, 0.1, 0.3, 1], (count, 1))
    rows = np.where(rng.random(rows.shape) < share, odd, rows)
    rows[0] = np.nan
    return rows
