"""Answering loads no library that only fitting needs."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl

from filtrun import ErasureClassifier, ErasureRegressor, save
from filtrun.cli.app import run

KEPT = Path(__file__).parents[1] / "models" / "format2"
CLASSIFIERS = ["evidence", "saturating", "clipped", "filtrun"]
REGRESSORS = ["evidence_regressor", "filtrun_regressor"]
HEAVY = {"sklearn", "scipy", "pandas", "matplotlib", "joblib"}
# Numba imports the top of SciPy, which is little more than its version number.
RUN_AND_LIST_MODULES = """
import json, sys
import scipy
from filtrun.cli.app import run
before = {name for name in sys.modules if name.startswith("scipy")}
codes = [run(command) for command in json.loads(sys.argv[1])]
json.dump([codes, sorted(set(sys.modules) - before)], open("result.json", "w"))
"""


def test_the_commands_that_only_answer_load_neither_scikit_learn_nor_scipy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pl.read_csv(KEPT / "rows.csv")
    rows.write_csv("rows.csv")
    rows.write_parquet("rows.parquet")
    rows.write_excel("rows.xlsx")

    def command(name, kind, *options, data="rows.csv"):
        return [name, str(KEPT / f"{kind}.filtrun"), data, "-o", "out.csv", *options]

    commands = [command("predict", kind, "--probabilities", "--suspects") for kind in CLASSIFIERS]
    commands += [command("predict", kind) for kind in REGRESSORS]
    commands += [command("predict", "evidence", data=f"rows.{end}") for end in ("parquet", "xlsx")]
    commands += [command("attack", kind) for kind in ("evidence", "clipped")]
    evidence = str(KEPT / "evidence.filtrun")
    commands += [["inspect", evidence], ["export", evidence, "-o", "model.c"]]
    commands += [["explain", evidence, "rows.csv", "--row", "0"]]
    numbers = rows.select(pl.selectors.float()).fill_nan(None).fill_null(0)
    first = numbers.to_series().rank()
    save(ErasureClassifier().fit(numbers, first > first.median()), "network")
    save(ErasureRegressor().fit(numbers, first), "value_network")
    commands += [["predict", "network", "rows.csv", "--probabilities", "--suspects", "-o", "o.csv"]]
    commands += [["predict", "value_network", "rows.csv", "-o", "o.csv"], ["inspect", "network"]]
    for each in commands:  # Compiling a kernel does need SciPy, so the cache is filled first.
        assert run(each) == 0

    subprocess.run([sys.executable, "-c", RUN_AND_LIST_MODULES, json.dumps(commands)], check=True)
    codes, modules = json.loads(Path("result.json").read_text())
    assert codes == [0] * len(commands)
    assert [name for name in modules if name.partition(".")[0] in HEAVY] == []
