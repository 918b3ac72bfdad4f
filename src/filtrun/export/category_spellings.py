"""The spellings by which C finds a category. Python's own codebook gives each its code.

C looks for a text as it is among a column's *exact* spellings, and then for its *key* among the
column's keys. A number's key is its significant digits and its exponent, as in "15e-1" for 1.50.
Any other text's key is that text with its ASCII capitals made small.
"""

import math
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Self

from filtrun.data import cells
from filtrun.data.cells import TRUTH
from filtrun.data.schema import Schema
from filtrun.export.c_text import utf8

# A number has a key if it has at most this many characters, and its exponent this many digits.
LONGEST_NUMBER = 64
EXPONENT_DIGITS = 4
_NUMBER = re.compile(
    r"(?P<sign>[+-]?)(?=\.?[0-9])(?P<whole>[0-9]*)\.?(?P<fraction>[0-9]*)"
    rf"(?:[eE](?P<exponent>[+-]?[0-9]{{1,{EXPONENT_DIGITS}}}))?"
)
_TO_SMALL = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_TO_CAPITALS = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_INFINITIES = ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity")


@dataclass(frozen=True)
class Spellings:
    """What `categories.c.jinja` needs."""

    counts: list[int]  # by column: its categories, or 0 if it is numeric
    blanks: list[int]  # by column: the code of a missing cell, or −1 if that is no category
    starts: list[int]  # where each column's exact spellings start, then its keys, and last the end
    texts: list[str]
    codes: list[int]

    longest_number = LONGEST_NUMBER
    exponent_digits = EXPONENT_DIGITS

    @classmethod
    def of(cls, schema: Schema) -> Self:
        """The spellings of all the columns. Each list is in the order of its bytes."""
        found = cls([0] * schema.width, [-1] * schema.width, [0], [], [])
        for column in range(schema.width):
            lists: Sequence[dict[str, int]] = ({}, {})
            if categories := schema.categories.get(column):
                lists = _exact_and_keys(schema, column)
                found.counts[column] = len(categories)
                found.blanks[column] = lists[1].get("", -1)
            for codes in lists:
                # A C string ends at a NUL, so it cannot spell a category that has one.
                texts = sorted((text for text in codes if "\0" not in text), key=utf8)
                found.texts.extend(texts)
                found.codes.extend(codes[text] for text in texts)
                found.starts.append(len(found.texts))
        return found


def _exact_and_keys(schema: Schema, column: int) -> tuple[dict[str, int], dict[str, int]]:
    """The codes of the categories that their keys do not lead to, and the codes of the keys."""
    literals = [cells.literal(category) for category in schema.categories[column]]
    texts = {held for held in literals if isinstance(held, str)}
    spellings = [*cells.MISSING, *TRUTH, *_INFINITIES]
    # In a tick box, a missing code is the blank.
    known = [*literals, *schema.missing.words, *schema.missing.numbers]
    spellings += [spelling for held in known for spelling in _usual_spellings(held)]
    keys = {}
    for key in set(map(_key, spellings)):
        # A category's own spelling would be found as it is, and say nothing about the others.
        stranger = next((each for each in _spellings_of(key) if each not in texts), None)
        if stranger is not None and not math.isnan(code := schema.codes(column, [stranger])[0]):
            keys[key] = int(code)
    codes = {text: schema.codes(column, [text])[0] for text in texts}
    own = {text: int(code) for text, code in codes.items() if not math.isnan(code)}
    exact = {text: code for text, code in own.items() if keys.get(_key(text)) != code}
    return exact, keys


def _usual_spellings(held: cells.Literal) -> Iterator[str]:
    """How people and programs write a category, where its own key may not cover that."""
    if held is not None:
        yield str(held)
    if isinstance(held, str):
        yield from (held.lower(), held.upper(), held.title(), held.capitalize())
    if (number := cells.plain_number(held)) is not None:
        yield repr(number)
        yield f"{number:.17g}"


def _key(text: str) -> str:
    """A text's key, as `categories.c.jinja` finds it.

    >>> [_key(text) for text in ("+007", "-1.50", "-0.0", "2E3", "Red")]
    ['7e0', '-15e-1', '0e0', '2e3', 'red']
    """
    number = _NUMBER.fullmatch(text) if len(text) <= LONGEST_NUMBER else None
    if number is None:
        return text.translate(_TO_SMALL)
    digits = (number["whole"] + number["fraction"]).lstrip("0")
    significant = digits.rstrip("0")
    if not significant:
        return "0e0"
    zeros = len(digits) - len(significant)
    exponent = int(number["exponent"] or 0) - len(number["fraction"]) + zeros
    return f"{number['sign'].lstrip('+')}{significant}e{exponent}"


def _spellings_of(key: str) -> Iterator[str]:
    """Some texts with this key. If none is free, no other text with it is a category."""
    number = re.fullmatch(rf"(-?)([0-9]+)e(-?[0-9]{{1,{EXPONENT_DIGITS}}})", key)
    if number is None:
        yield from (key, key.translate(_TO_CAPITALS))
        return
    sign, digits, exponent = number.groups()
    # A long whole number is told from its neighbours only if all its digits are written out.
    plain = digits + "0" * int(exponent) if int(exponent) >= 0 else f"{digits}e{exponent}"
    yield from (sign + "0" * zeros + plain for zeros in count())
