import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pytest
from helpers import mixed_frame

from filtrun.attacks.copies import copier
from filtrun.attacks.domain import DEFAULT_REACH, Domain
from filtrun.data.tables import as_table
from filtrun.threat.enforcement import Changes
from filtrun.threat.threat_model import Threat, Units

FRAME = mixed_frame(40)[0].assign(serial=2**60 + np.arange(40)).set_axis(np.arange(40)[::-1])
FRAME["colour"] = FRAME["colour"].where(FRAME["load"] > 0)
FRAMES = {
    "pandas": FRAME.astype({"flow": "float32"}),
    "objects": FRAME.astype({"colour": object, "load": object}),
    "nullable": FRAME.convert_dtypes(),
    "only text": FRAME[["colour", "size"]],
    "only numbers": FRAME[["heat", "load"]].set_axis([1, 0], axis=1),
    "polars": pl.from_pandas(FRAME.astype({"flow": "float32", "count": "int8"})),
}


@pytest.mark.parametrize("name", FRAMES)
def test_quick_copies_are_what_editing_the_table_gives(name):
    table, rng = as_table(FRAMES[name]), np.random.default_rng(0)
    domain = Domain.of(table, table, DEFAULT_REACH, rng)
    rows, (at, columns) = rng.integers(40, size=90), np.nonzero(rng.random((90, table.width)) < 0.4)
    changes = Changes(at, columns, domain.candidates.table[rng.integers(12, size=len(at)), columns])
    # A fault also writes whole numbers that are no candidates.
    counts = np.array([label == "count" for label in domain.schema.labels])[columns]
    changes.values[counts] += rng.integers(2, size=counts.sum()) * -7
    changes = changes._replace(values=changes.values.clip(domain.floor[columns], None))
    quick = copier(table, domain, Threat.of(Units.build(domain.schema.labels), 1))(rows, changes)
    slow = table.take(rows).edited(domain.schema.edits(*changes))
    (polars if name == "polars" else pd).testing.assert_frame_equal(quick, slow, check_exact=True)
    assert list(quick.dtypes) == list(table.data.dtypes)
