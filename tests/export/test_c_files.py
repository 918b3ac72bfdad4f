import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from c_programs import compile_c, needs_compiler
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from filtrun import EvidenceClassifier, EvidenceRegressor, export_c, load
from filtrun.export import c_text
from filtrun.model_files import load_predictor

SAVED = Path(__file__).parent.parent / "models" / "format2"
PAGE = Path(__file__).parents[2] / "docs" / "export.md"


@pytest.fixture(scope="module")
def model():
    return load(SAVED / "evidence.filtrun")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_bytes_depend_on_neither_the_files_name_nor_how_the_model_was_opened(model, tmp_path):
    odd = "it's ??= a #name µ"
    export_c(model, tmp_path / "model.c")
    export_c(load_predictor(SAVED / "evidence.filtrun"), str(tmp_path / f"{odd}.c"))
    written = contents(tmp_path)
    assert len(written) == 4
    assert written["model.c"] == written[f"{odd}.c"]
    assert written["model.h"] == written[f"{odd}.h"]


def test_an_earlier_export_is_replaced_whole_or_not_at_all(model, tmp_path, monkeypatch):
    export_c(model, tmp_path / "model.c", prefix="first")
    export_c(model, tmp_path / "model.c", prefix="second")
    before = contents(tmp_path)
    assert all(b"second_certify" in text for text in before.values())

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(c_text.Writer, "rank_table", full_disk)
    with pytest.raises(OSError, match="No space"):
        export_c(model, tmp_path / "model.c")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("own.h", "must end in .c"),
        ("saved.model", "must end in .c"),
        ("own.c", "which filtrun did not write"),
        ("main.c", "source would replace .*main.c"),
        ("linked.c", "links to one file"),
    ],
)
def test_a_path_that_would_lose_data_is_refused(model, tmp_path, name, message):
    (tmp_path / "own.h").write_text("/* A user's own. */")
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    (tmp_path / "saved.model").write_text("A model.")
    (tmp_path / "linked.c").touch()
    (tmp_path / "linked.h").symlink_to("linked.c")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        export_c(model, tmp_path / name)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("prefix", ["", "2a", "_a", "a_", "a__b", "a-b", "Pump", "é", "a\n", None])
def test_a_prefix_must_make_names_that_cannot_clash(model, tmp_path, prefix):
    with pytest.raises(ValueError, match="prefix"):
        export_c(model, tmp_path / "model.c", prefix)
    assert not contents(tmp_path)


@pytest.mark.parametrize("name", ["evidence", "saturating", "evidence_regressor"])
def test_no_prefix_can_make_a_name_that_the_source_uses_itself(name, tmp_path):
    export_c(load(SAVED / f"{name}.filtrun"), tmp_path / "model.c", "own")
    endings = set(re.findall(r"\bown(_\w+)", (tmp_path / "model.h").read_text(), re.I))
    names = set(re.findall(r"\b(?!own_)[a-z]\w+", (tmp_path / "model.c").read_text(), re.I))
    assert "_certify" in endings
    assert not [name for name in names if name.endswith(tuple(endings))]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("clipped", "Classifier"), ("filtrun", "Classifier"), ("filtrun_regressor", "Regressor")],
)
def test_another_kind_of_model_is_told_how_to_refit(name, kind, tmp_path):
    with pytest.raises(TypeError, match=f"Fit Evidence{kind} .* --model evidence"):
        export_c(load(SAVED / f"{name}.filtrun"), tmp_path / "model.c")


def test_what_is_no_fitted_model_is_told_the_way_out(model, tmp_path):
    for unfitted in (EvidenceClassifier(), EvidenceRegressor()):
        with pytest.raises(ValueError, match="not fitted"):
            export_c(unfitted, tmp_path / "model.c")
    with pytest.raises(TypeError, match=r"pipeline .* raw columns"):
        export_c(make_pipeline(StandardScaler(), model), tmp_path / "model.c")
    with pytest.raises(TypeError, match=r"filtrun\.load"):
        export_c("saved.model", tmp_path / "model.c")


@needs_compiler
def test_the_source_needs_only_a_freestanding_compiler_with_full_doubles(model, tmp_path):
    export_c(model, tmp_path / "model.c")
    included = re.findall(r"#include (.*)", (tmp_path / "model.c").read_text())
    assert set(included) <= {"<float.h>", "<limits.h>", "<stdbool.h>", "<stddef.h>", "<stdint.h>"}
    short_doubles = ["-U__DBL_MANT_DIG__", "-D__DBL_MANT_DIG__=24"]
    with pytest.raises(AssertionError, match="needs a double of 64 bits"):
        compile_c(*short_doubles, "-fsyntax-only", tmp_path / "model.c")


@needs_compiler
def test_the_manuals_program_runs_as_c_and_as_cpp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = dict(re.findall(r"^```(python|c)\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S))
    made = {}
    exec(blocks["python"], made)
    row = pd.DataFrame([[71.5, 70.0, None, 69.0, 1e9, 72.5, "eco"]], columns=made["X"].columns)
    found = made["model"].certify(row)
    Path("main.c").write_text(blocks["c"])
    compile_c("-c", "pump.c")
    compile_c("main.c", "pump.o", "-o", "in_c")
    programs = ["./in_c"]
    if shutil.which("c++"):
        subprocess.run(["c++", "-x", "c++", "-Wall", "-Werror", "-c", "main.c"], check=True)
        compile_c("main.o", "pump.o", "-o", "in_cpp")
        programs.append("./in_cpp")
    for program in programs:
        printed = subprocess.run([program], capture_output=True, text=True, check=True).stdout
        assert printed == f"{found.label[0]}, radius {found.radius[0]}\n"
