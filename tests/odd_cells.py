"""What a corrupt cell might hold."""

import datetime
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pandas as pd


class Hostile:
    """Raises at every question."""

    def refuse(self, *_):
        raise RuntimeError("not telling")

    __str__ = __float__ = __eq__ = __hash__ = __len__ = __bool__ = refuse


class Impostor:
    """Claims to be another value, so that a dict would take the two for one."""

    def __init__(self, victim):
        self.victim = victim

    def __eq__(self, _):
        return True

    def __hash__(self):
        return hash(self.victim)


def shared_lists(kind=list):
    """A few kilobytes that would take 2⁶⁰ steps to print, compare or hash."""
    nest = kind()
    for _ in range(60):
        nest = kind([nest, nest])
    return nest


def _itself():
    loop = []
    loop.append(loop)
    return loop


ODD_NUMBERS = [np.nan, np.inf, -np.inf, 1e308, -1e308, 5e-324, 0.1, -3.0, 0.0]
ODD_TEXT = ["", "ERR", " ", "1,5", "<5", "1,234", "true", "007", "nan", "red\0x", "−∞", "9" * 5000]
# Numbers, each in the types that a container or a file can hold it in. Most overflow some cast.
FAR_FLOATS = [40.0, 3.5e38, 1e308, np.inf]
FAR_TEXT = ["1e39", "1e400", "1e" + "9" * 30, "9" * 400, "9" * 200_000, "9" + " 999" * 200, "inf"]
FAR_WHOLE = [2**53 + 1, 2**63, 2**64, 2**127 - 1]
FAR_OBJECTS = [
    *(*FAR_FLOATS, *FAR_WHOLE, 2**1024 - 1, 10**400, 10**5000),
    *(Decimal(10**400), Decimal("1e999999"), Decimal("Infinity"), Fraction(10**400, 3)),
    *(np.finfo(np.longdouble).max, np.array(np.finfo(np.longdouble).max), complex(np.inf)),
]


def negated(cell):
    return f"-{cell}" if isinstance(cell, str) else -cell


ODD_CELLS = [
    *ODD_NUMBERS,
    *ODD_TEXT,
    *(None, pd.NA, pd.NaT, np.ma.masked, True, "\ud800", "x" * 200_000, b"\xff\xfe"),
    *(10**400, 2**63, -(2**70), 1j, 1 + 0j, np.float32(0.1), np.uint64(2**64 - 1)),
    *(Decimal("sNaN"), Decimal("1e999999"), Fraction(10**400, 3), np.longdouble(1)),
    *(np.timedelta64(1, "s"), np.datetime64("2020"), datetime.date.max, pd.Timestamp(0)),
    *([], [1, 2], (1,), {"a": 1}, {1}, range(10**12), np.ones((2, 2)), np.array(1.0)),
    *(object(), print, int, Hostile(), Impostor(1), Impostor(0), Impostor("red"), _itself()),
    *(shared_lists(), shared_lists(tuple), SimpleNamespace(inside=shared_lists())),
]
