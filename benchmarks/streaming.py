"""`filtrun predict` on long files: its time beside Polars', and its peak memory.

    python benchmarks/streaming.py [--rows 500000] [--columns 50]

Each job is a whole process, imports included, run at 1x and 10x the rows. The peer reads the same
file with Polars and writes it back in the same format. Times are the best of `--repeats`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

PEERS = {
    "csv": "pl.read_csv(source).write_csv(target)",
    "parquet": "pl.read_parquet(source).write_parquet(target)",
}
PART_ROWS = 50_000
TRAINING_ROWS = 5000
GAP_SHARE = 0.01
MEGABYTE = 1e6
# macOS counts peak memory in bytes, and Linux in kibibytes.
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def write_tables(folder: Path, rows: int, columns: int) -> None:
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


def measure(arguments: list[object], repeats: int) -> tuple[float, float]:
    """The best seconds and the largest peak memory, in MB, of a Python process."""
    seconds = []
    peaks = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.PIPE)
        _, status, usage = os.wait4(process.pid, 0)
        seconds.append(time.perf_counter() - start)
        peaks.append(usage.ru_maxrss * RSS_UNIT / MEGABYTE)
        if status:
            sys.exit(process.communicate()[1].decode())
    return min(seconds), max(peaks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=500_000, help="at 1x")
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--write-to", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.write_to:
        return write_tables(given.write_to, given.rows, given.columns)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, since a child's peak memory starts at its parent's.
        measure([__file__, *sys.argv[1:], "--write-to", folder], 1)
        print("| Format | Rows | File | predict | Polars | Ratio | Peak memory | Polars' |")
        print("|---" * 8 + "|")
        for suffix, peer in PEERS.items():
            for scale in (1, 10):
                data = folder / f"{scale}.{suffix}"
                out = folder / "out"
                ours = ["-m", "filtrun", "predict", folder / "model", data, "-o", out]
                code = f"import sys, polars as pl; _, source, target = sys.argv; {peer}"
                seconds, peak = measure(ours, given.repeats)
                their_seconds, their_peak = measure(["-c", code, data, out], given.repeats)
                size = data.stat().st_size / MEGABYTE
                print(
                    f"| {suffix} | {scale * given.rows:,} | {size:,.0f} MB "
                    f"| {seconds:.1f} s | {their_seconds:.1f} s "
                    f"| {seconds / their_seconds:.2f} | {peak:.0f} MB | {their_peak:,.0f} MB |"
                )


if __name__ == "__main__":
    main()
