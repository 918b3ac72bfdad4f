"""`filtrun predict` on short and long files: its time beside Polars', and its peak memory.

    python benchmarks/streaming.py [--only short|long|attack] [--rows 500000] [--columns 50]

Each job is a whole process, imports included. The peer reads the same file with Polars and writes
it back in the same format. Times are the best of `--repeats`. Each kind of model answers a short
file, and its first run, with no compiled kernels, is timed once. Long files have 1x and 10x the
rows. The CSV files also go through a pipe, all at once and then a line at a time, and through
`filtrun attack`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

PEERS = {
    "csv": "pl.read_csv(source).write_csv(target)",
    "parquet": "pl.read_parquet(source).write_parquet(target)",
}
KINDS = [
    "EvidenceClassifier",
    "ClippedClassifier",
    "FilTrunClassifier",
    "EvidenceRegressor",
    "FilTrunRegressor",
]
SHORT_SHAPE = (1000, 20)
PART_ROWS = 50_000
TRAINING_ROWS = 5000
GAP_SHARE = 0.01
LIVE_LINES = 1000
MEGABYTE = 1e6
# macOS counts peak memory in bytes, and Linux in kibibytes.
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def write_short_table(folder: Path) -> None:
    """A short table of readings, and a model of each kind for it."""
    import numpy as np
    import polars as pl

    import filtrun

    rng = np.random.default_rng(0)
    rows, columns = SHORT_SHAPE
    y = rng.integers(3, size=rows)
    X = rng.normal(size=(3, columns))[y] + rng.normal(size=SHORT_SHAPE)
    frame = pl.DataFrame(X.round(5), orient="row")
    frame.write_csv(folder / "short.csv")
    for kind in KINDS:
        filtrun.save(getattr(filtrun, kind)().fit(frame, y), folder / kind)


def write_long_tables(folder: Path, rows: int, columns: int) -> None:
    """A model, and tables with an ID, a category, readings and one gap in a hundred cells."""
    import numpy as np
    import polars as pl

    import filtrun

    rng = np.random.default_rng(0)
    means = rng.normal(size=(3, columns))

    def parts(total: int) -> Iterator[pl.DataFrame]:
        for start in range(0, total, PART_ROWS):
            y = rng.integers(3, size=min(PART_ROWS, total - start))
            X = (means[y] + rng.normal(size=(len(y), columns))).round(5)
            X[rng.random(X.shape) < GAP_SHARE] = np.nan
            site = np.array(["north", "south", "east"])[rng.integers(3, size=len(y))]
            frame = pl.DataFrame(X, [f"s{j}" for j in range(columns)], orient="row").fill_nan(None)
            yield frame.with_columns(site=site, id=start + np.arange(len(y)), state=y)

    train = next(parts(TRAINING_ROWS))
    model = filtrun.EvidenceClassifier().fit(train.drop("id", "state"), train["state"])
    filtrun.save(model, folder / "model")
    for scale in (1, 10):
        path = folder / f"{scale}.csv"
        with path.open("wb") as stream:
            for place, part in enumerate(parts(scale * rows)):
                part.write_csv(stream, include_header=not place)
        pl.scan_csv(path).sink_parquet(path.with_suffix(".parquet"))


def measure(
    arguments: list[object], repeats: int, stdin: IO[bytes] | None = None, **environment: str
) -> tuple[float, float]:
    """The best seconds and the largest peak memory, in MB, of a Python process."""
    command = [sys.executable, *map(str, arguments)]
    seconds = []
    peaks = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(
            command,
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | environment,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - start)
        peaks.append(usage.ru_maxrss * RSS_UNIT / MEGABYTE)
        if status:
            sys.exit(process.communicate()[1].decode())
    return min(seconds), max(peaks)


def answering(model: Path, data: Path, command: str = "predict") -> list[object]:
    """The arguments of our process."""
    return ["-m", "filtrun", command, model, data, "-o", data.with_name("out")]


def copying(data: Path) -> list[object]:
    """The arguments of the peer's process."""
    peer = PEERS[data.suffix.removeprefix(".")]
    code = f"import sys, polars as pl; _, source, target = sys.argv; {peer}"
    return ["-c", code, data, data.with_name("out")]


def beside_polars(
    model: Path, data: Path, repeats: int, command: str = "predict", **environment: str
) -> str:
    """The cells that both tables end with."""
    seconds, peak = measure(answering(model, data, command), repeats, **environment)
    their_seconds, their_peak = measure(copying(data), repeats)
    return (
        f"| {seconds:.2f} s | {their_seconds:.2f} s "
        f"| {seconds / their_seconds:.2f} | {peak:.0f} MB | {their_peak:,.0f} MB |"
    )


def time_short_table(folder: Path, repeats: int) -> None:
    data = folder / "short.csv"
    print("| Model | First run | predict | Polars | Ratio | Peak memory | Polars' |")
    print("|---" * 7 + "|")
    for kind in KINDS:
        cache = str(folder / f"{kind} kernels")
        first_run, _ = measure(answering(folder / kind, data), 1, NUMBA_CACHE_DIR=cache)
        later_runs = beside_polars(folder / kind, data, repeats, NUMBA_CACHE_DIR=cache)
        print(f"| {kind} | {first_run:.1f} s {later_runs}")


def time_long_tables(folder: Path, rows: int, repeats: int) -> None:
    print("| Format | Rows | File | predict | Polars | Ratio | Peak memory | Polars' |")
    print("|---" * 8 + "|")
    for suffix in PEERS:
        for scale in (1, 10):
            data = folder / f"{scale}.{suffix}"
            size = data.stat().st_size / MEGABYTE
            runs = beside_polars(folder / "model", data, repeats)
            print(f"| {suffix} | {scale * rows:,} | {size:,.0f} MB {runs}")


def time_attack(folder: Path, rows: int, repeats: int) -> None:
    print("| Rows | attack | Polars | Ratio | Peak memory | Polars' |")
    print("|---" * 6 + "|")
    for scale in (1, 10):
        runs = beside_polars(folder / "model", folder / f"{scale}.csv", repeats, "attack")
        print(f"| {scale * rows:,} {runs}")


def time_pipes(folder: Path, rows: int, repeats: int) -> None:
    """A pipe that is always full beside its file, and the wait for one line's answer."""
    model = folder / "model"
    print("| Rows | Through a pipe | From the file | Ratio | Peak memory |")
    print("|---" * 5 + "|")
    for scale in (1, 10):
        data = folder / f"{scale}.csv"
        runs = []
        for _ in range(repeats):
            with subprocess.Popen(["cat", data], stdout=subprocess.PIPE) as writer:
                arguments = ["-m", "filtrun", "predict", model, "-", "-o", folder / "out"]
                runs.append(measure(arguments, 1, writer.stdout))
        seconds, peak = min(runs)
        from_file, _ = measure(answering(model, data), repeats)
        print(
            f"| {scale * rows:,} | {seconds:.2f} s | {from_file:.2f} s "
            f"| {seconds / from_file:.2f} | {peak:.0f} MB |"
        )

    command = [sys.executable, "-m", "filtrun", "predict", model, "-"]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    waits = []
    with subprocess.Popen(command, **streams) as process, (folder / "1.csv").open("rb") as lines:
        for line in islice(lines, LIVE_LINES):
            start = time.perf_counter()
            process.stdin.write(line)
            process.stdin.flush()
            if not process.stdout.readline():
                sys.exit(process.stderr.read().decode())
            waits.append(time.perf_counter() - start)
        process.communicate()
    print(f"\nThe median wait for one line's answer is {1000 * statistics.median(waits):.1f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["short", "long", "attack"])
    parser.add_argument("--rows", type=int, default=500_000, help="of a long file, at 1x")
    parser.add_argument("--columns", type=int, default=50, help="of a long file")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--write-to", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    short = given.only in (None, "short")
    long = given.only != "short"
    if given.write_to:
        if short:
            write_short_table(given.write_to)
        if long:
            write_long_tables(given.write_to, given.rows, given.columns)
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, since a child's peak memory starts at its parent's.
        measure([__file__, *sys.argv[1:], "--write-to", folder], 1)
        if short:
            time_short_table(folder, given.repeats)
        if short and long:
            print()
        if given.only in (None, "long"):
            time_long_tables(folder, given.rows, given.repeats)
            print()
            time_pipes(folder, given.rows, given.repeats)
            print()
        if long:
            time_attack(folder, given.rows, given.repeats)


if __name__ == "__main__":
    main()
