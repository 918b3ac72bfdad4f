"""Reading a labelled table for fitting. This is the one time that cells decide how it is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from filtrun.arrays import Array
from filtrun.data.file_form import FileForm
from filtrun.data.schema import MissingCodes
from filtrun.files.columns import (
    Notation,
    TrainingColumns,
    likely_code,
    matching,
    unfit_numbers,
    unfit_text,
    without_codes,
)
from filtrun.files.logs import SUBJECT_NAME, require_time_order, runs_of
from filtrun.files.read_options import Place, ReadOptions
from filtrun.files.reading import open_table
from filtrun.files.sources import (
    Source,
    Wanted,
    as_text,
    distinct_names,
    locate,
    numbered,
    stacked,
    without_padding,
)
from filtrun.files.targets import (
    could_be_quantity,
    far_target,
    holds_quantity,
    lookalikes,
    loosely,
    side_column,
    skipped_targets,
    subjects_of,
    target_numbers,
    training_labels,
    weights_of,
)
from filtrun.phrases import clipped, counted, listed
from filtrun.windows.runs import Runs

# The reasons that the side columns are no features.
SPLIT_BY = "--split-by"
WEIGHT = "--weight"
RUN = "--run"
# In normal rows, such a column is most likely their label or their run.
ONE_WORD = "one word in every row"
# The reason for a column that a model of the user's does not name.
UNREAD = "the model does not read it"
# A logger writes up to this many rows under its header: units, then "Avg" or "Smp", and so on.
_UNIT_ROWS = 3
# The rows below those, which show the columns that hold numbers.
_SAMPLE_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class TrainingTable:
    """The labelled rows of a file, and how they were read. A log has features for all rows."""

    features: pl.DataFrame  # Float64 and Categorical columns
    labels: Array
    file_rows: Array  # each row's number among all the rows of the file, from 0
    left_out: dict[str, str]  # column → reason
    words: dict[str, int]  # numeric column → its stray words, which are now missing cells
    unlabelled: int  # rows that were skipped for having no label
    form: FileForm  # for the model's `file_form_`
    remarks: list[str]
    subjects: Array | None = None  # a number for each row's value in the column to split by
    weights: Array | None = None
    numeric: bool = False  # the labels are a quantity, and not classes
    maybe_quantity: bool = False  # no task was given, and many of the classes are numbers
    likely_codes: dict[str, float] = field(default_factory=dict)  # by feature or target
    labelled: Array | None = None  # in a log, the mask of the rows of `features` that have a label
    runs: Runs | None = None
    run_column: str | None = None


def read_training(
    place: Place,
    target: str | None,
    options: ReadOptions | None = None,
    ignore: Sequence[str] = (),
    use: Sequence[str] = (),
    split_by: str | None = None,
    weight: str | None = None,
    task: str | None = "classify",
    allow_one_class: bool = False,
    missing: Sequence[str] = (),
    categorical: Sequence[str] = (),
    is_log: bool = False,
    run: str | None = None,
    normal: bool = False,
) -> TrainingTable:
    """Read a table's features and labels.

    Parameters
    ----------
    place : str or path
        A file, a folder of Parquet files, or "-" for standard input.
    target : str or None
        The column of labels. Only normal rows can do without.
    options : ReadOptions, optional
        What the user said of the file.
    ignore, use : sequence of str
        Names or patterns of columns to leave out, and to keep whatever they look like.
    split_by, weight : str, optional
        The columns with each row's subject and its weight. Neither is a feature.
    task : "classify", "regress" or None
        Whether the target has classes or a quantity. None lets its cells tell.
    allow_one_class : bool
        Whether all rows may have one label, which will do to measure a model but not to fit one.
    missing : sequence of str
        Numbers or words that stand for a missing cell in a feature, and for no label in the target.
    categorical : sequence of str
        Names or patterns of columns to read as categories, even if they hold numbers.
    is_log : bool
        Whether the rows will make windows. They must then be in time order, and all are kept.
    run : str, optional
        A log's column of runs, which is no feature. By default it is `split_by`.
    normal : bool
        Whether every row is normal. A target must then have one label.

    Returns
    -------
    TrainingTable
    """
    options = options or ReadOptions()
    with open_table(place, Wanted([] if target is None else [target]), options) as source:
        table = _whole(source)
    names = distinct_names(source.columns)
    if repeats := [new for new, old in zip(names, source.columns, strict=True) if new != old]:
        source.remarks.append(f"Repeated names were numbered: {listed(repeats)}.")
    at = None if target is None else locate([target], source.columns, source.name)[0]
    target = "" if at is None else names[at]
    used = set(matching(use, names, "--use"))
    ignored = set(matching(ignore, names, "--ignore")) - used - {target}
    split_by = side_column(split_by, names, target, SPLIT_BY)
    weight = side_column(weight, names, target, WEIGHT)
    run = side_column(run, names, target, RUN) or (split_by if is_log else None)
    if weight is not None and weight in (split_by, run):
        other = SPLIT_BY if weight == split_by else RUN
        raise ValueError(f"{other} and --weight both name {weight!r}. Give two columns.")
    if is_log and run is None:
        run = _evident_run(table, names, asked=used | ignored | {target, weight})
    left_out = {name: "--ignore" for name in names if name in ignored}
    left_out |= {name: why for name, why in ((run, RUN), (split_by, SPLIT_BY)) if name is not None}
    declared = set(matching(categorical, names, "--categorical"))
    if declared == {target}:
        raise ValueError(f"--categorical names the target, {target!r}. Give --task classify.")
    declared -= {target, weight}
    codes = MissingCodes(tuple(dict.fromkeys(code.strip() for code in missing)))

    text, is_data, unit_rows = _label_cells(table, source, at)
    numeric = not normal and (holds_quantity(text, codes) if task is None else task == "regress")
    # A numeric target has a say in the decimal mark.
    unread = {target, *left_out} - {weight, target if numeric else None}
    places = {name: j for j, name in enumerate(names) if name not in unread}
    columns = TrainingColumns(table, source, places, options.decimal, declared)
    notation = columns.notation
    uncoded = without_codes(text, codes, notation)
    if normal:
        labelled, labels = is_data, np.ones(np.count_nonzero(is_data), int)
    elif numeric:
        _require_labels_left(text, uncoded, target)
        labelled, labels = target_numbers(text, target, codes, notation)
    else:
        _require_labels_left(text, uncoded, target)
        labelled, labels = training_labels(uncoded, target, allow_one_class)
    if unit_rows:
        source.remarks.append(f"Skipped {counted(unit_rows, 'row')} of units under the header.")
    file_rows = np.flatnonzero(labelled)
    kept = is_data if is_log else labelled

    def text_of(name: str, rows: Array) -> pl.Series:
        return as_text(table.column(names.index(name))).filter(rows).alias(name)

    subjects = None if split_by is None else subjects_of(text_of(split_by, labelled), split_by)
    features = []
    weights = None
    targets = labels if numeric else notation.read(text.filter(labelled)).values
    far = {target: None if normal else likely_code(targets)}
    for name, cells in columns.read(kept, codes):
        if name == target:
            continue
        if name == weight:
            given = cells[np.flatnonzero(labelled[kept])]
            weights = weights_of(given, text_of(name, labelled), name, file_rows)
            left_out[name] = WEIGHT
        elif name not in used and (reason := _unfit(name, cells, places[name], source, normal)):
            left_out[name] = reason
        elif isinstance(cells, pl.Series):
            features.append(cells.cast(pl.Categorical).alias(name))
        else:
            features.append(pl.Series(name, cells, nan_to_null=True))
            far[name] = likely_code(cells)
    if not features:
        why = listed([f"{name} ({reason})" for name, reason in left_out.items()], 3)
        raise ValueError(
            f"No column of {source.name} can be a feature: {why or 'it has none'}. See --use."
        )
    runs = None if run is None else runs_of(text_of(run, kept))
    if is_log:
        clocks = [text_of(name, kept) for name in left_out if name not in ignored]
        require_time_order(clocks, runs or Runs(), source.name)
    remarks = source.remarks + skipped_targets(text, labelled)
    remarks += far_target(labels) if numeric else lookalikes(labels)
    return TrainingTable(
        features=pl.DataFrame(features),
        labels=labels,
        file_rows=file_rows,
        left_out=left_out,
        words={name: n for name, n in columns.words.items() if n and name not in left_out},
        unlabelled=len(labelled) - len(labels) - unit_rows,
        form=FileForm(
            target=target,
            columns=names,
            separator=source.separator,
            decimal=notation.decimal,
            grouped=columns.grouped,
            row_names=source.row_names,
            missing=codes.typed,
            normal=_normal_label(uncoded, target) if normal else None,
        ),
        remarks=remarks,
        subjects=subjects,
        weights=weights,
        numeric=numeric,
        maybe_quantity=task is None and not numeric and could_be_quantity(labels),
        likely_codes={name: code for name, code in far.items() if code is not None},
        labelled=labelled[kept] if is_log else None,
        runs=runs,
        run_column=run,
    )


def _evident_run(table: pa.Table, names: list[str], asked: set[str | None]) -> str | None:
    """The column that is named like a run and has one value. With more, the log is refused.

    Later files may have several runs in such a column.
    """
    named = [name for name in names if name not in asked and SUBJECT_NAME.fullmatch(name)]
    for name in named:
        if as_text(table.column(names.index(name))).drop_nulls().n_unique() > 1:
            raise ValueError(
                f"Column {name!r} seems to tell machines or recordings apart, and a window must "
                f"not cross from one to another. Give --run {name}. If the log is one run all the "
                "same, name that column with --ignore or --use."
            )
    return next((name for name in named if not table.column(names.index(name)).null_count), None)


def _normal_label(text: pl.Series, name: str) -> str | None:
    """The one label of normal rows, if they have any."""
    typed = text.drop_nulls().str.strip_chars().unique(maintain_order=True)
    labels = list({loosely(label): label for label in typed if label}.values())
    if len(labels) > 1:
        raise ValueError(
            f"With --normal every row must be normal, and column {name!r} has {len(labels):,} "
            f"labels: {listed(labels)}. Keep only the normal rows, or drop --normal."
        )
    return labels[0] if labels else None


def _whole(source: Source) -> pa.Table:
    parts = [pa.Table.from_batches([block]) for block in without_padding(source)]
    if source.bad_bytes:
        raise ValueError(source.bad_bytes)
    if not parts:
        raise ValueError(f"{source.name} has no rows.")
    try:
        return pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException:
        raise ValueError(
            f"A column of {source.name} has numbers in one file and text in another. "
            "Save it with one type."
        ) from None


def _require_labels_left(text: pl.Series, uncoded: pl.Series, name: str) -> None:
    """Refuse missing codes that take all but one of a target's values, as 0 does of 0 and 1."""
    coded = text.filter(uncoded.is_null()).drop_nulls()
    if len(coded) and uncoded.drop_nulls().n_unique() < 2:
        raise ValueError(
            f"--missing makes {clipped(coded[0])!r} no label in the target {name!r} too, which "
            "leaves it fewer than two values. If that is a real label, spell it in another way."
        )


def _unfit(
    name: str, cells: pl.Series | Array, place: int, source: Source, normal: bool
) -> str | None:
    """Why a column cannot be a feature, or None if it can."""
    if source.row_names and place == 0:
        return "row IDs"
    if place in source.pandas_index:
        return "pandas' index"
    if place in source.temporal:
        return "timestamps"
    if isinstance(cells, pl.Series):
        if normal and not cells.has_nulls() and cells.n_unique() == 1:
            return ONE_WORD
        return unfit_text(cells.drop_nulls())
    return unfit_numbers(name, cells)


def _label_cells(table: pa.Table, source: Source, at: int | None) -> tuple[pl.Series, Array, int]:
    """The target's cells, the mask of the rows of data, and how many other rows have units.

    The rest are repeated headers. Only rows of data keep their labels.
    """
    labels = pl.Series(dtype=pl.String).extend_constant(None, table.num_rows)
    if at is not None:
        labels = as_text(table.column(at))
    names = source.columns
    headers: list[int] = []
    if names != numbered(len(names)):
        # A class can have its column's name, as in spam: the cell beside it must be a name too.
        pair = (at or 0, (at or 0) - 1)
        same = [as_text(table.column(j)).str.strip_chars() == names[j] for j in pair]
        headers = (same[0] & same[1]).arg_true().to_list()
    units = _unit_rows(table, labels, files=1 + len(headers))
    # Files that were joined repeat their units with their header.
    skipped = [
        header + 1 + row
        for header in (-1, *headers)
        for row in units
        if header + 1 + row < len(labels) and labels[header + 1 + row] == labels[row]
    ]
    others = sorted({*headers, *skipped})
    is_data = np.ones(len(labels), bool)
    is_data[others] = False
    return labels.scatter(others, None), is_data, len(skipped)


def _unit_rows(table: pa.Table, labels: pl.Series, files: int) -> list[int]:
    """The first rows that have words where the others have numbers, and a label of their own."""
    top = table.slice(0, _UNIT_ROWS + _SAMPLE_ROWS)
    spelled = [column for column in top.columns if column.type == pa.string()]
    if not spelled:
        return []
    read = Notation().read(stacked(spelled))
    is_number = ~np.isnan(read.values).reshape(len(spelled), -1)
    is_word = np.isin(np.arange(is_number.size), read.words).reshape(is_number.shape)
    numeric = is_number.sum(axis=1) > is_word.sum(axis=1)
    wordy = is_word[numeric].sum(axis=0) > is_number[numeric].sum(axis=0)
    rows = np.flatnonzero(np.logical_and.accumulate(wordy[:_UNIT_ROWS])).tolist()
    most = files * len(rows)
    return [row for row in rows if labels[row] is None or (labels == labels[row]).sum() <= most]
