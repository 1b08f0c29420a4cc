"""Expands one word of a shell's script, as far as that needs no running. What cannot be known, such
as a command's output, becomes a wildcard."""

import glob
import posixpath
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

Lookup = Callable[[str], str | None]

MOST_WORDS = 1_000
# Unquoted wildcards become these marks, to tell them from the same characters in a file's name.
_MARKS = "\ue000\ue001\ue002\ue003"
_ANY, _SPLIT, _UNKNOWN = _MARKS[0], "\ue004", "\ue005"
_MARKED, _UNMARKED = str.maketrans("*?[]", _MARKS), str.maketrans(_MARKS, "*?[]")

_is_literal = re.compile(r"[^'\"\\$`*?\[{~]*").fullmatch
_has_mark = re.compile(f"[{_MARKS[:3]}]").search
_EXPANSION = (
    r"\$\{(?P<braced>\w+)(?P<operator>[^}]*)\}|\$(?P<bare>[A-Za-z_]\w*|\d)"
    r"|\$\((?P<inner>(?:[^()]|\([^()]*\))*+)\)|`(?P<ticked>[^`]*)`|\$[@*$!?#]|\$\{[^}]*\}"
)
_IN_QUOTES = re.compile(rf"\\(?P<escaped>[\"\\$`])|{_EXPANSION}")
_PIECE = re.compile(
    rf"'(?P<single>[^']*)'|\"(?P<double>(?:\\.|\$\([^()]*\)|[^\"\\])*+)\"|\\(?P<escaped>.)"
    rf"|{_EXPANSION}|(?P<wild>[*?]|\[[^\]'\"$]+\])",
    re.DOTALL,
)
_ALTERNATIVES = re.compile(r"(?<![$\\])\{([^{}'\"]*,[^{}'\"]*|\d{1,6}\.\.\d{1,6})\}")


def has_wildcard(word: str) -> bool:
    return not word.isascii() and bool(_has_mark(word))


def as_pattern(word: str) -> str:
    return glob.escape(word).translate(_UNMARKED)


def without_marks(word: str) -> str:
    return word.translate(_UNMARKED)


def expand(written: str, lookup: Lookup, splits: bool = True) -> list[str]:
    """The words that a written one stands for. A word whose start is unknown is left out."""
    if _is_literal(written):
        return [written]

    def piece(match: re.Match[str]) -> str:
        if match["single"] is not None:
            return match["single"]
        if match["double"] is not None:
            return _IN_QUOTES.sub(lambda inside: _value_of(inside, lookup), match["double"])
        if match["wild"]:
            return match["wild"].translate(_MARKED)
        value = _value_of(match, lookup)
        is_split = splits and not match["escaped"]
        return _SPLIT.join(value.replace("*", _ANY).split()) if is_split else value

    words = []
    for each in _alternatives(written):
        home = lookup("HOME") if re.match(r"~(/|$)", each) else None
        words += ((home or "") + _PIECE.sub(piece, each[1:] if home else each)).split(_SPLIT)
    # An unknown start could be any folder.
    return [word.replace(_UNKNOWN, _ANY) for word in words if not word.startswith(_UNKNOWN)]


def _alternatives(written: str) -> list[str]:
    """Expand `{a,b}` as bash does. A range, such as `{1..3}`, becomes a wildcard."""
    waiting, done = [written], list[str]()
    while waiting and len(waiting) + len(done) < MOST_WORDS:
        word = waiting.pop()
        if not (match := _ALTERNATIVES.search(word)) or word.count("'", 0, match.start()) % 2:
            done.append(word)
            continue
        choices = match[1].split(",") if "," in match[1] else ["*"]
        waiting += (word[: match.start()] + each + word[match.end() :] for each in choices[::-1])
    return done + [_ALTERNATIVES.sub("*", word) for word in waiting]


def _value_of(match: re.Match[str], lookup: Lookup) -> str:
    if match["escaped"]:
        return match["escaped"]
    if command := match["inner"] or match["ticked"]:
        return _output_of(command, lookup)
    name, operator = match["braced"] or match["bare"], match["operator"] or ""
    value = lookup(name) if name else None
    if default := re.fullmatch(r":?[-=](.*)", operator):
        return value or " ".join(expand(default[1], lookup, splits=False)) or _UNKNOWN
    if value is None:
        return _UNKNOWN
    if trim := re.fullmatch(r"(%%?|##?)([^$'\"]*)", operator):
        return _trimmed(value, *trim.groups())
    if swap := re.fullmatch(r"(//?)([\w.-]+)/([\w./-]*)", operator):
        return value.replace(swap[2], swap[3], 1 if swap[1] == "/" else -1)
    return value if re.fullmatch(r"(:?\?.*)?", operator) else _UNKNOWN


def _trimmed(value: str, operator: str, pattern: str) -> str:
    lengths = range(len(value) + 1)
    for length in lengths if len(operator) == 1 else reversed(lengths):
        at = length if operator[0] == "#" else len(value) - length
        cut, rest = (value[:at], value[at:]) if operator[0] == "#" else (value[at:], value[:at])
        if fnmatchcase(cut, pattern):
            return rest
    return value


def _output_of(command: str, lookup: Lookup) -> str:
    """The output of one of the few commands that scripts make paths with."""
    if command.strip() == "pwd":
        return lookup("PWD") or _UNKNOWN
    form = re.fullmatch(r"\s*(basename|dirname) +([^\s|;]+)(?: +([^\s|;]+))?\s*", command)
    words = [word for each in form.groups("")[1:] for word in expand(each, lookup)] if form else []
    if not form or len(words) != 2:
        return _UNKNOWN
    if form[1] == "dirname":
        return posixpath.dirname(words[0]) or "."
    return posixpath.basename(words[0].rstrip("/")).removesuffix(words[1])
