"""The C gives exactly Python's labels, radii, values and bands."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from c_programs import Exported, compile_c, hostile_rows, model_of, needs_compiler, python_answers
from evidence_rules import random_rule

from filtrun import export_c, load
from filtrun.evidence.binning import Terms
from filtrun.evidence.rule import reading_arrays
from filtrun.regression.ordinal_rule import OrdinalRule

pytestmark = needs_compiler

MODELS = Path(__file__).parent.parent / "models"
SAVED = ["format1/evidence", "format2/evidence", "format2/saturating", "format2/evidence_regressor"]
# More terms, and more blocks, than the stack keeps.
WIDE = 4200


def rule_of(columns, owner, top, **settings):
    rng = np.random.default_rng(columns)
    return random_rule(
        rng, rng.integers(1, 4 if columns == WIDE else 7, columns), owner, top, **settings
    )


def leaning(rule, lead):
    """The rule with a head start for its first component, so that radii are large."""
    arrays = rule.arrays | {"bias": rule.arrays["bias"] + lead * (rule.arrays["owner"] == 0)}
    return type(rule)(arrays, rule.schema, rule.threat, rule.classes, rule.threshold)


def with_sums():
    """Two differences that join units, a sum of three, and a last column that is not read."""
    differences = Terms.of_sums(np.array([[0, 1], [2, 3]]), np.array([[1, -1], [0.7, -0.3]]))
    three = Terms.of_sums(np.array([[4, 5, 6]]), np.array([[0.1, 0.2, 0.3]]))
    return Terms.join([Terms.of_columns(np.arange(7, 11)), differences, three])


def ordinal(columns, budget, **units):
    rng = np.random.default_rng(columns)
    like = rule_of(columns, [0, 1], 1, **units)
    blocks = len(like.blocks)
    arrays = reading_arrays(like.terms, like.bins) | {
        "tables": rng.integers(-127, 128, (like.arrays["tables"].shape[1], 16), np.int8),
        "weights": rng.integers(300, size=(blocks, 16), dtype=np.int32),
        "bias": rng.integers(10**4 * blocks, size=16, dtype=np.int32),
        "width": np.array([10**4 * blocks]),
        "foot": rng.normal(size=1),
        "steps": (10.0 ** rng.uniform(-12, 0, 16)).astype(np.float32),
        "target_scale": rng.random(2),
        "mean_votes": np.zeros((blocks, 16), np.float32),
    }
    return OrdinalRule(arrays, like.schema, like.threat.with_budget(budget))


def with_tiny_edges():
    """The bits of the lowest edges' sizes fill exactly 32, where C would take them as unsigned."""
    rule = rule_of(9, [0, 1], 255)
    edges = (rule.arrays["edges"] - 3) * 2.0**30 * np.finfo(float).smallest_subnormal
    return type(rule)(rule.arrays | {"edges": edges}, rule.schema, rule.threat, rule.classes)


def pairs(columns):
    return np.arange(columns) % (columns // 2)


RULES = {
    "ties": lambda: rule_of(9, [0, 0, 1, 2, 2], 2, trusted=[3]),
    "one_way": lambda: rule_of(37, [0, 0, 1], 255, directions=[1, -1, 0], threshold=-700.5),
    "groups": lambda: leaning(
        rule_of(70, [0] * 9 + [1] * 9, 3, groups=np.arange(70) % 19, trusted=[1, 8], directions=1),
        30,
    ),
    "sums": lambda: leaning(rule_of(12, [0, 1, 1], 20, terms=with_sums()), 60),
    "saturating": lambda: leaning(
        rule_of(40, [0, 1, 1, 2, 2], 90, saturating=True, groups=pairs(40), trusted=[5]), 10**5
    ),
    "far_threshold": lambda: rule_of(6, [0, 1], 255, threshold=1e300, trusted=[2]),
    "only_trusted": lambda: leaning(
        rule_of(7, [0, 1], 255, terms=Terms.of_columns(np.arange(5)), trusted=range(5)), -400
    ),
    "even_bins": lambda: random_rule(np.random.default_rng(0), [255, 255, 200], [0, 1], 255),
    "tiny_edges": with_tiny_edges,
    "many_components": lambda: rule_of(4, np.arange(60) // 20, 255),
    "wide": lambda: leaning(rule_of(WIDE, [0, 1, 2], 255), 60_000),
    "wide_groups": lambda: leaning(rule_of(WIDE, [0, 1], 255, groups=pairs(WIDE)), 60_000),
    "wide_saturating": lambda: leaning(
        rule_of(WIDE, [0, 1], 127, saturating=True, groups=pairs(WIDE)), 4 * 10**6
    ),
    "ordinal": lambda: ordinal(20, 2, groups=pairs(20), trusted=[4]),
    "ordinal_without_budget": lambda: ordinal(5, 0),
    "ordinal_with_a_large_budget": lambda: ordinal(300, 40),
}


@pytest.mark.parametrize("name", RULES)
def test_hostile_rows_get_pythons_answers(name, tmp_path):
    rule = RULES[name]()
    rows = hostile_rows(rule, np.random.default_rng(0), 40 if "wide" in name else 400)
    expected = python_answers(rule, rows)
    assert len(np.unique(expected[:, 1])) > 1
    exported = Exported(model_of(rule), tmp_path, "-Wframe-larger-than=4500")
    np.testing.assert_array_equal(exported.answers(rows), expected)


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_model_answers_its_rows_from_their_text(name, tmp_path):
    model = load(MODELS / f"{name}.filtrun")
    frame = pd.read_csv((MODELS / name).parent / "rows.csv")[list(model.schema_.names)]
    exported = Exported(model, tmp_path, "-O2")
    rows = np.empty(frame.shape)
    for column, (_, cells) in enumerate(frame.items()):
        if exported.library.filtrun_category_count(column):
            cells = [exported.category(column, str(cell)) for cell in cells]
        rows[:, column] = cells
    found = model.certify(frame)
    if exported.is_classifier:
        expected = [np.searchsorted(model.classes_, found.label), found.radius, found.lost]
    else:
        expected = [found.value, found.low, found.high]
    np.testing.assert_array_equal(exported.answers(rows), np.transpose(expected))
    rows = hostile_rows(model.rule_, np.random.default_rng(0), 600, rows)
    np.testing.assert_array_equal(exported.answers(rows), python_answers(model.rule_, rows))


def test_a_sum_of_columns_is_not_fused(tmp_path):
    """Each row's sum is within a rounding of an edge, where a fused step would often cross it."""
    terms = Terms.of_sums(np.array([[0, 1]]), np.array([[0.7, -0.3]]))
    rule = random_rule(np.random.default_rng(3), [40, 40], range(20), 255, terms=terms)
    rng = np.random.default_rng(0)
    first = rng.uniform(100, 1000, 500)
    rows = np.column_stack([first, (0.7 * first - rng.integers(39, size=500) - 0.5) / 0.3])
    exported = Exported(model_of(rule), tmp_path, "-O2", "-march=native", "-ffp-contract=fast")
    np.testing.assert_array_equal(exported.answers(rows), python_answers(rule, rows))


def test_fast_math_is_harmless_to_lookups_and_refused_for_arithmetic(tmp_path):
    rule = load(MODELS / "format1/evidence.filtrun").rule_
    exported = Exported(model_of(rule), tmp_path, "-O2", "-ffast-math")
    rows = hostile_rows(rule, np.random.default_rng(0))
    np.testing.assert_array_equal(exported.answers(rows), python_answers(rule, rows))
    for name in ("sums", "ordinal"):
        export_c(model_of(RULES[name]()), tmp_path / "exact.c")
        with pytest.raises(AssertionError, match="without -ffast-math"):
            compile_c("-ffast-math", "-fsyntax-only", tmp_path / "exact.c")


def test_models_share_a_program_and_pass_the_sanitizers(tmp_path):
    rules = {name: RULES[name]() for name in ("groups", "wide_groups")}
    rules |= {name.split("/")[1]: load(MODELS / f"{name}.filtrun").rule_ for name in SAVED[1:]}
    rows = {name: hostile_rows(rule, np.random.default_rng(1), 40) for name, rule in rules.items()}
    includes = ["#include <stdio.h>"]
    steps = []
    for name, rule in rules.items():
        export_c(model_of(rule), tmp_path / f"{name}.c", prefix=name)
        includes.append(f'#include "{name}.h"')
        answer = f"out[0] = {name}_certify(cells, &out[1], &out[2]);"
        if hasattr(rule, "verdicts"):
            answer = f"int r; out[0] = {name}_certify(cells, &r); out[1] = r;"
            answer += f"out[2] = {name}_lost(cells);"
        steps.append(f"""
            for (int row = 0; row < {len(rows[name])}; row++) {{
                double cells[{name.upper()}_COLUMNS], out[3];
                if (!fread(cells, sizeof cells, 1, stdin)) return 1;
                {answer}
                fwrite(out, sizeof out, 1, stdout);
                {name}_category(row - 2, &"  -0{"9" * 60}e-9999"[row]);
            }}""")
    (tmp_path / "main.c").write_text("\n".join([*includes, "int main(void) {", *steps, "}\n"]))
    sanitizers = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    compile_c(*sanitizers, *tmp_path.glob("*.c"), "-o", tmp_path / "main")
    given = b"".join(each.tobytes() for each in rows.values())
    done = subprocess.run(
        [tmp_path / "main"],
        input=given,
        capture_output=True,
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert done.returncode == 0, done.stderr.decode()
    expected = np.vstack([python_answers(rule, rows[name]) for name, rule in rules.items()])
    np.testing.assert_array_equal(np.frombuffer(done.stdout).reshape(-1, 3), expected)
