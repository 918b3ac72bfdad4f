"""The first and last steps of `filtrun fit`, which are the same for classes and for quantities."""

import stat
from dataclasses import replace
from pathlib import Path

from filtrun.files import training_table
from filtrun.files.headers import Wanted, locate
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.sources import open_table
from filtrun.files.target_column import locate_target
from filtrun.files.training_table import TrainingTable
from filtrun.jobs.candidate_trials import HeldOut
from filtrun.jobs.figure_record import SPLIT_BY, STRETCHES, TEST_FILE, FigureRecord
from filtrun.jobs.holding_out import LabelledRows
from filtrun.models.predictor import Predictor


def training_rows(
    table: TrainingTable, test: Place | None, options: ReadOptions | None
) -> LabelledRows:
    """The rows to fit on, if the test file will do."""
    if test is not None:
        _check_test_file(test, table, options or ReadOptions())
    return LabelledRows.of(
        table.features, table.labels, table.weights, table.subjects, table.numeric
    )


def _check_test_file(test: Place, table: TrainingTable, options: ReadOptions) -> None:
    """Find a missing file or column before the fit. A pipe can be read only once, and must wait."""
    if str(test) == "-" or options.no_header:
        return
    mode = Path(test).stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        return
    features = table.features.columns
    with open_table(test, Wanted(features, table.form.columns), options) as source:
        places = set(locate(features, source.columns, source.name))
    others = [name for j, name in enumerate(source.columns) if j not in places]
    locate_target(table.form.target, others, source.name)


def method_record(
    table: TrainingTable, rows: LabelledRows, held: HeldOut, test: Place | None
) -> FigureRecord:
    """A new record, which says how the rows that measure a model were kept from it."""
    record = FigureRecord()
    if test is not None:
        record.add("method", TEST_FILE)
        # A model is passed on to others, who have no use for the folders of this machine.
        record.add(
            "test_file", "standard input" if str(test) == "-" else Path(test).absolute().name
        )
        return record
    record.add("method", STRETCHES if table.subjects is None else SPLIT_BY)
    record.add("split_by", column_used_for(table, training_table.SPLIT_BY))
    record.add("weight", column_used_for(table, training_table.WEIGHT))
    record.add("fits", len(held.partitions))
    record.add("copies", rows.copies)
    return record


def keep_record(model: Predictor, record: FigureRecord) -> None:
    """Have a model remember its figures."""
    model.provenance_ = replace(model.provenance_, held_out=record.figures)


def column_used_for(table: TrainingTable, use: str) -> str | None:
    """The column that gave the rows' subjects, or their weights."""
    return next((name for name, why in table.left_out.items() if why == use), None)
