"""The names of output files, as in `%x-%A_%3a.out`."""

import re
from collections.abc import Callable, Mapping

NO_TASK = 4294967294
_SYMBOL = re.compile(r"%(\d*)([%AaJjNnstux])")
_WIDEST = 10


def fill(
    pattern: str, value_of: Callable[[str, int], str], literal: Callable[[str], str] = str
) -> str:
    """`value_of` takes a symbol's letter, and how many digits it is to have."""
    if "\\" in pattern:
        return literal(pattern.replace("\\", ""))
    pieces = _SYMBOL.split(pattern)
    result = literal(pieces[0])
    for width, letter, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        result += "%" if letter == "%" else value_of(letter, min(int(width[:9] or 0), _WIDEST))
        result += literal(text)
    return result


def padded(letter: str, width: int, values: Mapping[str, object]) -> str:
    text = str(values[letter])
    return text.zfill(width) if letter not in "Nux" and text.isdigit() else text


def with_values(pattern: str, values: Mapping[str, object]) -> str:
    return fill(pattern, lambda letter, width: padded(letter, width, values))


def letters_in(pattern: str) -> set[str]:
    return set() if "\\" in pattern else {letter for _, letter in _SYMBOL.findall(pattern)}
