"""Evidence rules with random tables, their scores by plain lookup, and problems to train on."""

import numpy as np

from filtrun.data.schema import Schema
from filtrun.data.tables import as_table
from filtrun.data.training_rows import TrainingRows
from filtrun.evidence.binning import Bins, Blocks, Terms
from filtrun.evidence.learning.problem import Binned
from filtrun.evidence.learning.recipe import Recipe
from filtrun.evidence.learning.sampling import distinct_rows, draw_sample
from filtrun.evidence.learning.search import Request, posed
from filtrun.evidence.rule import EvidenceRule, reading_arrays
from filtrun.threat.threat_model import Threat, Units


def random_rule(
    rng, sizes, owner, top, *, saturating=False, terms=None, directions=0, threshold=0, **units
):
    """Column j has the values 0 … sizes[j] − 1. A low `top` makes ties common.

    A gap is lost in every column but the first. Term j has the bins of its first column.
    """
    sizes = np.array(sizes)
    width = len(sizes)
    no = np.zeros(width, bool)
    schema = Schema(None, {}, np.zeros(width), sizes - 0.5, no, no, np.arange(width) == 0)
    threat = Threat(
        Units.build(schema.labels, **units), 2, np.resize(directions, width).astype(np.int8)
    )
    terms = terms or Terms.of_columns(np.arange(width))
    sizes = sizes[terms.first]
    values = np.concatenate([np.arange(float(size)) for size in sizes])
    arrays = reading_arrays(terms, Bins(sizes, rng.integers(sizes), values - 0.5, values, {}))
    count, entries = len(owner), (sizes + 1).sum()
    arrays |= {"owner": np.array(owner), "trained_budget": np.array([2])}
    arrays["bias"] = rng.integers(-top, top + 1, count)
    arrays["tables"] = rng.integers(top + 1, size=(count, entries), dtype=np.uint8)
    if saturating:
        blocks = len(Blocks(terms, threat))
        arrays["tables"] = rng.integers(-2, 3, (count, entries), np.int16) * np.int16(top)
        arrays["block_offsets"] = rng.choice([0, 128, 255], (count, blocks))
        arrays["block_weights"] = rng.integers(min(top, 127) + 1, size=(count, blocks))
    return EvidenceRule(arrays, schema, threat, max(owner) + 1, threshold)


def scores_by_lookup(rule, X):
    """Each component's score, from the stored arrays as the manual describes them."""
    arrays, block = rule.arrays, rule.blocks.of_term
    products = X[:, arrays["term_columns"]] * arrays["term_weights"]
    values = np.add.reduceat(products, arrays["term_starts"][:-1], axis=1)
    edges = np.split(arrays["edges"], np.cumsum(arrays["sizes"]))
    first = 0
    sums = np.zeros((len(X), len(arrays["owner"]), block.max() + 1), int)
    for term, size in enumerate(arrays["sizes"]):
        code = np.searchsorted(edges[term][1:], values[:, term], side="right")
        code[np.isnan(values[:, term])] = size
        sums[:, :, block[term]] += arrays["tables"][:, first + code].T
        first += size + 1
    if "block_weights" in arrays:
        sums = arrays["block_weights"] * np.clip(arrays["block_offsets"] + sums, 0, 255)
    return arrays["bias"] + sums.sum(axis=2)


def problem_of(X, y, budget=0, bins=4, groups=None, directions=0):
    """The problem in which each column of X is a term."""
    table, rng, classes = as_table(X), np.random.default_rng(0), y.max() + 1
    schema = Schema.infer(table)
    ways = np.resize(directions, schema.width).astype(np.int8)
    request = Request(
        threat=Threat(Units.build(schema.labels, groups), budget, ways),
        budget_is_automatic=False,
        exposed=np.ones(classes, bool),
        false_alarms=None,
        class_weight=np.ones(classes),
        components=None,
        bins=bins,
        seed=0,
        n_jobs=1,
        recipe=Recipe(),
    )
    rows = distinct_rows(TrainingRows.of(table, schema, y, None), rng)
    terms = Terms.of_columns(np.arange(schema.width))
    return posed(
        rows, Binned.of(terms, rows, draw_sample(rows, rng), bins, request.threat, 0), request
    )
