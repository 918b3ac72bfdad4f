"""Numbers and users' text as C literals, in plain ASCII."""

import string
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from filtrun.arrays import Array

_INDENT = "    "
_LINE_LENGTH = 96
_WHOLE_TYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32")
# The size of a double, and of a pointer.
_WORD_BYTES = 8
# C99 promises no longer string literal.
_LONGEST_LITERAL = 4095
# An escaped byte takes four characters, so a line of this many is still short.
_BYTES_A_LINE = 64
# A question mark is left out, since two of them can begin a trigraph.
_PLAIN = frozenset((string.ascii_letters + string.digits + " !#%&()*+,-./:;<=>[]^_{|}~").encode())
# An octal escape ends after three digits, where a hexadecimal one would swallow what follows it.
_ESCAPED = [chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in range(256)]


def whole_type(least: int, most: int) -> str:
    """The smallest C type that holds a range of whole numbers.

    Examples
    --------
    >>> whole_type(0, 255), whole_type(-1, 255)
    ('uint8_t', 'int16_t')
    """
    limits = (np.iinfo(name) for name in _WHOLE_TYPES)
    return next(f"{each.dtype}_t" for each in limits if each.min <= least and most <= each.max)


def bits(number: float) -> str:
    """A double's 64 bits, which no compiler can round.

    Examples
    --------
    >>> bits(-2.0)
    '0xc000000000000000'
    """
    return f"{int(np.float64(number).view(np.uint64)):#018x}"


def utf8(words: str) -> bytes:
    """The bytes that C has for some text, even if it is not valid Unicode."""
    return words.encode(errors="surrogatepass")


def text(words: str) -> str:
    r"""A constant expression for a string with the UTF-8 of any text.

    Examples
    --------
    >>> print(text('5 "µm"??/'))
    "5 \042\302\265m\042\077\077/"
    """
    escaped = [_ESCAPED[byte] for byte in utf8(words)]
    line_break = f"\n{_INDENT * 2}"
    if len(escaped) >= _LONGEST_LITERAL:
        lines = _lines([f"'{each}'" for each in escaped] + ["0"])
        return "(const char[]){" + f",{line_break}".join(lines) + "}"
    starts = range(0, max(len(escaped), 1), _BYTES_A_LINE)
    pieces = ("".join(escaped[start : start + _BYTES_A_LINE]) for start in starts)
    return line_break.join(f'"{piece}"' for piece in pieces)


class Writer:
    """Writes constant arrays, and adds up their sizes. The templates know one as `c`.

    Attributes
    ----------
    size : int
        The bytes of all its arrays so far, once compiled for a processor with 64-bit pointers.
    """

    bits = staticmethod(bits)

    def __init__(self) -> None:
        self.size = 0

    def table(self, name: str, values: ArrayLike) -> str:
        """A constant array of whole numbers in their smallest type, row after row.

        Examples
        --------
        >>> print(Writer().table("sizes", [[1, 2], [3, 400]]))
        static const uint16_t sizes[4] = {
            1,2,3,400,
        };
        """
        flat = _not_empty(np.ravel(values))
        least = int(flat.min())
        most = int(flat.max())
        per_line = _LINE_LENGTH // (max(len(str(least)), len(str(most))) + 1)
        lines = (
            ",".join(map(str, flat[start : start + per_line].tolist()))
            for start in range(0, len(flat), per_line)
        )
        item_type = whole_type(least, most)
        self.size += len(flat) * np.dtype(item_type.removesuffix("_t")).itemsize
        return _array(f"static const {item_type} {name}[{len(flat)}]", lines)

    def bits_table(self, name: str, numbers: ArrayLike) -> str:
        """A constant array of the bits of doubles."""
        items = [bits(number) for number in _not_empty(np.ravel(numbers)).tolist()]
        self.size += len(items) * _WORD_BYTES
        return _array(f"static const uint64_t {name}[{len(items)}]", _lines(items))

    def rank_table(self, name: str, numbers: Array) -> str:
        """A constant array of doubles as C's `rank_of` gives them. NaN is above all others."""
        # Without its suffix, a hexadecimal literal of 16 or 32 bits is unsigned, even if negated.
        items = [
            f"-{bits(-number)}LL" if number < 0 else bits(abs(number))
            for number in _not_empty(numbers).tolist()
        ]
        self.size += len(items) * _WORD_BYTES
        return _array(f"static const int64_t {name}[{len(items)}]", _lines(items))

    def text_table(self, declaration: str, texts: Sequence[str]) -> str:
        """An array of strings."""
        # Compilers keep one copy of equal strings, each with its NUL.
        self.size += len(texts) * _WORD_BYTES + sum(len(utf8(each)) + 1 for each in set(texts))
        return _array(declaration, map(text, texts or [""]))


def _not_empty(flat: Array) -> Array:
    """C has no empty array, so an empty one gets a 0 that is never read."""
    return flat if len(flat) else np.zeros(1, int)


def _lines(items: Sequence[str]) -> Iterable[str]:
    per_line = _LINE_LENGTH // (max(map(len, items)) + 1)
    return (",".join(items[start : start + per_line]) for start in range(0, len(items), per_line))


def _array(declaration: str, lines: Iterable[str]) -> str:
    body = "".join(f"{_INDENT}{line},\n" for line in lines)
    return f"{declaration} = {{\n{body}}};"
