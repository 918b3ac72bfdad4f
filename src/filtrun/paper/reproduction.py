"""Measuring, drawing and writing each figure."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl
from joblib import Parallel, delayed
from matplotlib.figure import Figure

from filtrun.atomic import replacing
from filtrun.data.batching import thread_count
from filtrun.files.writing import check_output, write_csv
from filtrun.paper import figures, studies
from filtrun.paper.figures import pictures
from filtrun.paper.studies import Job, Sizes
from filtrun.progress import Progress, silent

_FORMATS = ("png", "pdf")


class Study(NamedTuple):
    """The jobs that give a figure's rows, and what draws those."""

    jobs: Callable[[Sizes], list[Job]]
    draw: Callable[[pl.DataFrame], Figure]


STUDIES = {
    "figure2": Study(studies.figure2, figures.erasure),
    "figure3": Study(studies.figure3, figures.scenarios),
    "figure4": Study(partial(studies.psi, "uniform"), figures.psi),
    "figure5": Study(partial(studies.psi, "blocks"), figures.psi),
    "transition": Study(partial(studies.growth, "uniform"), figures.transition),
    "tradeoff": Study(partial(studies.growth, "blocks"), figures.tradeoff),
    "filtration": Study(studies.filtration, figures.filtration),
    "linear": Study(studies.linear, figures.linear),
    "bracket": Study(studies.bracket, figures.bracket),
    "factors": Study(studies.factors, figures.factors),
}


def reproduce(
    folder: str | os.PathLike[str],
    only: Sequence[str] = (),
    sizes: Sizes = studies.FULL,
    progress: Progress = silent,
) -> list[str]:
    """Write NAME.png, NAME.pdf and NAME.csv for each study.

    Parameters
    ----------
    folder : path
        Where the files go. It is made if it does not exist.
    only : sequence of str
        The names of the studies to run. By default all of them run.
    sizes : Sizes
        How large the measurements are.
    progress : callable
        Is told the share of the jobs that is done, and the current study's name.

    Returns
    -------
    list of str
        The names of the studies that were written.
    """
    for name in only:
        if name not in STUDIES:
            raise ValueError(f"There is no figure {name!r}. Use one of {', '.join(STUDIES)}.")
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Give the name of a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    names = [name for name in STUDIES if name in only or not only]
    plan = {name: STUDIES[name].jobs(sizes) for name in names}
    for name in plan:
        for suffix in (*_FORMATS, "csv"):
            check_output(folder / f"{name}.{suffix}")

    # All jobs share one pool, and a figure is drawn as soon as its own are done.
    everything = [job for jobs in plan.values() for job in jobs]
    with Parallel(thread_count(None), prefer="threads", return_as="generator") as pool:
        results = enumerate(pool(delayed(job)() for job in everything), 1)
        for name, jobs in plan.items():
            parts = []
            for done, columns in islice(results, len(jobs)):
                parts.append(pl.DataFrame(columns))
                progress(done / len(everything), name)
            _write(folder, name, pl.concat(parts, how="diagonal_relaxed"))
        next(results, None)  # Lets the pool see that its results have run out.
    return names


def _write(folder: Path, name: str, table: pl.DataFrame) -> None:
    write_csv(table, folder / f"{name}.csv")
    for suffix, content in pictures(STUDIES[name].draw, table, _FORMATS).items():
        with replacing(folder / f"{name}.{suffix}") as stream:
            stream.write(content)
