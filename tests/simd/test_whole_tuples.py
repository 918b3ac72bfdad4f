import sys
from typing import NamedTuple

import numpy as np

from filtrun.simd.compilation import kernel, routine
from filtrun.simd.whole_tuples import passed_whole


@passed_whole
class Tally(NamedTuple):
    totals: np.ndarray
    step: float
    is_on: bool


@passed_whole
class Pair(NamedTuple):
    first: int
    second: int


@routine
def add_step(tally, place):
    if tally.is_on:
        tally.totals[place] += tally.step
    return tally.totals[place]


@kernel
def add_twice(tally, other, places):
    add_step(tally, places.first)
    return add_step(other, places.second)


def test_a_helper_reads_each_field_and_writes_through_an_array():
    totals = np.zeros(3)
    assert add_twice(Tally(totals, 1.5, True), Tally(totals, 4.0, False), Pair(2, 0)) == 0
    assert totals.tolist() == [0, 0, 1.5]


def test_two_arguments_may_be_the_same_tuple():
    tally = Tally(np.zeros(2), 1.5, True)
    assert add_twice(tally, tally, Pair(1, 1)) == 3


def test_a_call_keeps_no_reference_to_a_field():
    tally = Tally(np.zeros(2), 1.0, True)
    before = sys.getrefcount(tally.totals)
    add_twice(tally, tally, Pair(0, 1))
    after = sys.getrefcount(tally.totals)
    assert after == before
