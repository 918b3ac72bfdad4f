import shutil
import subprocess
from pathlib import Path

import pytest

import filtrun
from filtrun.cli.app import run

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
