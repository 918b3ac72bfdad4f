"""The evidence regressor's tables, as C takes them."""

import numpy as np

from filtrun.export.reading_tables import ReadingTables
from filtrun.regression.ordinal_rule import LEVEL, OrdinalRule

# A rung keeps its `budget` largest falls and rises. This many of each fill 2 KB of the stack.
_MOST_RANKED = 256


class LadderTables:
    """What `regressor.c.jinja` needs. The last axis of each table has the rungs."""

    level = LEVEL

    def __init__(self, rule: OrdinalRule, reading: ReadingTables) -> None:
        arrays = rule.arrays
        self.levels = arrays["tables"][reading.entries]
        self.weights = arrays["weights"]
        self.bias = arrays["bias"]
        self.floors, self.ceilings = np.clip(reading.block_ranges(self.levels), -LEVEL, LEVEL)
        self.steps = arrays["steps"]
        self.width = int(arrays["width"][0])
        self.foot = float(arrays["foot"][0])
        self.centre, self.scale = arrays["target_scale"].tolist()
        self.ranked = min(rule.threat.budget, reading.changeable)
        self.rungs = len(self.steps)
        self.rungs_at_once = self.rungs
        while self.rungs_at_once > 1 and self.rungs_at_once * self.ranked > _MOST_RANKED:
            self.rungs_at_once //= 2
