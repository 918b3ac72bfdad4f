"""The half of a fitted model that answers: its columns, its threat, and a way through the rows.

Nothing here needs scikit-learn or SciPy, which take several times as long to load as a short file
takes to answer. The estimators inherit these classes, and add fitting.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeGuard, TypeVar

import numpy as np

from filtrun.arrays import Array
from filtrun.data import limits
from filtrun.data.batching import blocks, csr_batches, filled_tiles, in_threads
from filtrun.data.file_form import FileForm
from filtrun.data.schema import MissingCodes, Schema, require_same_columns, stays_sparse
from filtrun.data.tables import SparseTable, Table, are_dicts, as_table, table_of_dicts
from filtrun.models.provenance import Provenance
from filtrun.models.rule import Rule
from filtrun.progress import progress_bar
from filtrun.threat.enforcement import Attack, Changes
from filtrun.threat.threat_model import Threat, Units

T = TypeVar("T")

# Explanations keep several arrays as large as their rows.
_CELLS_AT_ONCE = 2**17
# So do attacks, but they also take dozens of small steps for each tile, whatever its size.
_CELLS_TO_ATTACK = 2**19
# From a tile of encoded rows and its place in the table, to a result.
Work = Callable[[Any, slice], T]
# From a block of a table's rows, to its tiles with their places.
Tiles = Callable[[slice], Iterable[tuple[slice, Any]]]

# A stored cell is looked up on its own, which is about this many multiplications' work.
_STORED_EFFORT = 32
# Sparse rows are written to one array of about this many cells, and wiped from it again.
_CELLS_TO_FILL = 2**19
# Past this share of stored cells, SciPy makes new dense rows as quickly.
_FULLEST_TO_FILL = 1 / 16


class Predictor:
    """A fitted model, whose answers come with a proof about changed units.

    Attributes
    ----------
    schema_ : Schema
        How each column's cells are read.
    threat_ : Threat
        What the attacker may do.
    rule_ : Rule
        The arrays that answer.
    file_form_ : FileForm or None
        How the training file was read, if `filtrun fit` made the model.
    provenance_ : Provenance
        The release that fitted the model, its number of training rows and its held-out figures.
    format_version_ : int or None
        The format of the file that the model was loaded from, if it was.
    """

    n_jobs: int | None
    schema_: Schema
    threat_: Threat
    rule_: Rule
    provenance_: Provenance
    format_version_: int | None
    _file_form: FileForm | None

    @property
    def file_form_(self) -> FileForm | None:
        """How the training file was read. Its decimal mark and missing codes hold in Python too."""
        return self._file_form

    @file_form_.setter
    def file_form_(self, form: FileForm | None) -> None:
        decimal = form.decimal if form else "."
        missing = MissingCodes(form.missing if form else ())
        if missing.numbers and self.threat_.one_way:
            raise ValueError(
                "A model with directions cannot have a number as a missing code: a cell could rise "
                "or fall to it, and its radii do not cover that. Use a word, or leave cells empty."
            )
        self._file_form = form
        if (decimal, missing) != (self.schema_.decimal, self.schema_.missing):
            self.schema_ = replace(self.schema_, decimal=decimal, missing=missing)

    @property
    def budget_(self) -> int:
        """The budget as a number."""
        return self.threat_.budget

    @property
    def trained_budget_(self) -> int:
        """The budget that training aimed at: `budget_`, unless training had to lower it."""
        return self.rule_.trained_budget

    @property
    def units_(self) -> Units:
        """What the budget counts."""
        return self.threat_.units

    @property
    def columns_read_(self) -> Array:
        """The mask of the columns that can have a say in an answer."""
        return self.rule_.columns_read

    def _set_schema(self, schema: Schema) -> None:
        """Keep the schema, and the attributes in which scikit-learn looks for the columns."""
        self.schema_ = schema
        self.n_features_in_ = schema.width
        if schema.names:
            self.feature_names_in_ = np.array(schema.names, object)
        else:
            self.__dict__.pop("feature_names_in_", None)

    def _budget_or_own(self, budget: int | None) -> int:
        """A budget that was given to a method, checked, or else the model's own."""
        return self.budget_ if budget is None else limits.whole_number(budget, "budget")

    def _require_fitted(self) -> None:
        """Refuse to answer before a fit. Only an estimator can be in that state."""

    def _table(self, X: Any) -> Table:
        """Rows to answer, if the model is fitted and they have its columns."""
        self._require_fitted()
        if are_dicts(X):
            schema = self.schema_
            table = table_of_dicts(X, schema.names or schema.keys or schema.labels)
            table.names = schema.names  # x0, x1, … are no names to a model that had none.
            return table
        table = as_table(X)
        require_same_columns(table, self.schema_, type(self).__name__)
        return table

    def _table_to_explain(self, X: Any) -> Table:
        table = self._table(X)
        if not hasattr(self.rule_, "evidence"):
            raise TypeError(
                f"A {type(self).__name__} cannot say what each unit adds. Its attack shows which "
                "units can move an answer."
            )
        return table

    @property
    def _tiling(self) -> "Tiling":
        is_serial = self.n_jobs is None and not self.rule_.takes_threads
        return Tiling(self.schema_, self.rule_, 1 if is_serial else self.n_jobs)

    def _map(self, table: Table, work: Callable[[Array, slice], T], small: bool = False) -> list[T]:
        """`work` of each tile of encoded rows and of its place in the table, in order.

        `small` makes the tiles dense, and bounds their size.
        """
        tiling = self._tiling
        run = partial(tiling.map_dense, cells=_CELLS_AT_ONCE) if small else tiling.map
        if not self.rule_.is_slow:
            return run(table, work)
        done: list[int] = []
        with progress_bar("Answering", patient=True) as update:

            def watched(tile: Array, rows: slice) -> T:
                result = work(tile, rows)
                done.append(len(tile))
                update(sum(done) / len(table), "")
                return result

            return run(table, watched)

    def _array(self, table: Table, work: Callable[[Array], Array]) -> Array:
        """The array that `work` gives for each tile, as one array for the whole table."""
        parts = self._map(table, lambda tile, _: work(tile))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _fields(
        self, table: Table, work: Callable[[Array], Sequence[Array]], small: bool = False
    ) -> Sequence[Array]:
        """The arrays that `work` gives for each tile, as so many arrays for the whole table."""
        parts = self._map(table, lambda tile, _: work(tile), small)
        if len(parts) == 1:
            return parts[0]
        return [np.concatenate(field) for field in zip(*parts, strict=True)]

    def _fallback_attack(
        self, predict: Any, scores: Any, table: Table, threat: Threat, anchors: Array | None = None
    ) -> Attack:
        from filtrun.attacks.driver import fallback_attack  # It loads scikit-learn.

        return fallback_attack(predict, scores, table, self.schema_, threat, anchors)

    def _changes(
        self, table: Table, propose: Callable[[Array, slice], Changes], stored: bool = False
    ) -> Changes:
        """What an attack proposes for each tile, with the rows numbered as in the table.

        `stored` says that it can do with the stored cells of sparse rows, if the rule can.
        """

        def placed(tile: Array, rows: slice) -> Changes:
            changes = propose(tile, rows)
            values = self.schema_.beside_missing_codes(changes.columns, changes.values)
            return Changes(changes.rows + rows.start, changes.columns, values)

        if stored and self._tiling.stays_stored(table):
            return Changes.join(self._map(table, placed))
        return Changes.join(self._tiling.map_dense(table, placed, _CELLS_TO_ATTACK))


@dataclass
class Tiling:
    """One model's way through a table. Each method gives the tiles' results in their order."""

    schema: Schema
    rule: Rule
    n_jobs: int | None

    def stays_stored(self, table: Table) -> TypeGuard[SparseTable]:
        """Whether `map` gives this table's rows as their stored cells alone."""
        is_sparse = isinstance(table, SparseTable)
        return is_sparse and self.rule.takes_csr_batches and not self.schema.missing.numbers

    def map(self, table: Table, work: Work[T]) -> list[T]:
        """Work on the tiles that suit the rule best."""
        if not self.stays_stored(table):
            return self.map_dense(table, work, len(table) * table.width)
        tiles = partial(csr_batches, table, step=self.rule.rows_at_once)
        return self._in_threads(work, tiles, self._sparse_blocks(table, row_effort=0))

    def map_dense(self, table: Table, work: Work[T], cells: int) -> list[T]:
        """Work on tiles that hold every cell of their rows, up to about so many `cells`."""
        step = min(self.rule.rows_at_once, 1 + cells // table.width)
        if self._is_mostly_zeros(table):
            tiles = partial(filled_tiles, table, step=min(step, 1 + _CELLS_TO_FILL // table.width))
            parts = self._sparse_blocks(table, row_effort=table.width * self.rule.effort)
            return self._in_threads(work, tiles, parts)
        parts = blocks(len(table), table.width, self.n_jobs, self.rule.effort)
        return self._in_threads(work, partial(self._encoded_tiles, table, step=step), parts)

    def _encoded_tiles(
        self, table: Table, block: slice, step: int
    ) -> Iterator[tuple[slice, Array]]:
        for rows, tile in self.schema.tiles(table, block, min(self.rule.least_rows, step)):
            for start in range(0, len(tile), step):
                part = tile[start : start + step]
                first_row = rows.start + start
                yield slice(first_row, first_row + len(part)), part

    def _is_mostly_zeros(self, table: Table) -> TypeGuard[SparseTable]:
        """Whether the encoded rows are best made by writing only their stored cells."""
        most_stored = _FULLEST_TO_FILL * len(table) * table.width
        return stays_sparse(table, self.schema) and table.data.nnz < most_stored

    def _sparse_blocks(self, table: SparseTable, row_effort: int) -> list[slice]:
        """`row_effort` is the work that a row takes beyond that of its stored cells."""
        cells_a_row = 1 + table.data.nnz // len(table)
        effort = _STORED_EFFORT + row_effort // cells_a_row
        return blocks(len(table), cells_a_row, self.n_jobs, effort)

    def _in_threads(self, work: Work[T], tiles: Tiles, parts: list[slice]) -> list[T]:
        def run(block: slice) -> list[T]:
            return [work(tile, rows) for rows, tile in tiles(block)]

        return [result for results in in_threads(run, parts, self.n_jobs) for result in results]
