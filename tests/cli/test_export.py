import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import filtrun
from filtrun.cli import model_commands
from filtrun.cli.app import run
from filtrun.export.c_files import write_c

SAVED = Path(__file__).parent.parent / "models" / "format2"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", ["evidence", "evidence_regressor"])
def test_export_writes_what_export_c_does_and_the_printed_call_compiles(capsys, kind):
    model = SAVED / f"{kind}.filtrun"
    assert run(["export", str(model), "-o", "pump.c", "--prefix", "pump"]) == 0
    text = capsys.readouterr().out
    assert text.startswith("Wrote pump.c and pump.h.") and "pump_category(" in text
    filtrun.export_c(filtrun.load(model), "own.c", prefix="pump")
    for suffix in "ch":
        assert Path(f"pump.{suffix}").read_bytes() == Path(f"own.{suffix}").read_bytes()
    assert "tables take" in text and "--components" not in text and "state" not in text
    _compile_the_printed_call(text)


@pytest.mark.parametrize("kind", [filtrun.EvidenceClassifier, filtrun.EvidenceRegressor])
def test_a_windowed_model_is_shown_with_its_state_and_large_tables_with_the_way_out(
    capsys, monkeypatch, kind
):
    monkeypatch.setattr(model_commands, "_LARGE_TABLES", 100)
    y = np.repeat([0, 1], 40)
    log = np.random.default_rng(0).normal(size=(80, 3)) + 4 * y[:, None]
    model = filtrun.Windowed(kind(1, n_jobs=1), 2).fit(log, y)
    filtrun.save(model, "pump.model")
    assert run(["export", "pump.model", "-o", "pump.c", "--prefix", "pump"]) == 0
    text = capsys.readouterr().out
    sizes = write_c(model, "own.c")
    assert f"tables take {sizes.tables / 1000:.1f} kB" in text
    assert f"state takes {sizes.state} bytes" in text and "pump_push(&state" in text
    # A regressor has neither setting.
    assert ("--components N --bins N" in text) == (kind is filtrun.EvidenceClassifier)
    _compile_the_printed_call(text)


def _compile_the_printed_call(text):
    if shutil.which("cc") is None:
        pytest.skip("There is no C compiler.")
    include, *body = [line for line in text.splitlines() if line.startswith("    ")]
    Path("main.c").write_text("\n".join([include, "int main(void) {", *body, "}"]))
    strict = ["-std=c99", "-Werror=implicit-function-declaration", "-fsyntax-only"]
    subprocess.run(["cc", *strict, "main.c"], check=True)


@pytest.mark.parametrize("name", ["pump.c", "pump.h"])
def test_neither_file_can_replace_the_model(capsys, name):
    shutil.copy(SAVED / "evidence.filtrun", name)
    assert run(["export", name, "-o", "pump.c"]) == 1
    assert f"{name} is an input, and would be lost" in capsys.readouterr().err
    assert list(Path().iterdir()) == [Path(name)]
    assert Path(name).read_bytes() == (SAVED / "evidence.filtrun").read_bytes()


@pytest.mark.parametrize("kind", ["clipped", "filtrun", "filtrun_regressor"])
def test_another_kind_of_model_is_told_how_to_refit(capsys, kind):
    assert run(["export", str(SAVED / f"{kind}.filtrun"), "-o", "pump.c"]) == 1
    assert capsys.readouterr().err.endswith("--model evidence, and export that.\n")
    assert not list(Path().iterdir())
