"""Reads a shell script as far as its words and their quoting. It never refuses one."""

import re
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

# These words may stand before a command's program, or before its assignments.
KEYWORDS = {"if", "then", "else", "elif", "while", "until", "do", "!", "{", "time", "exec"}
DECLARATIONS = {"export", "local", "readonly", "declare"}

DEEPEST = 40

_SHELL = re.compile(r"(?:.*/)?(?:ba|da|a|z|k|mk)?sh")
_BLANKS = re.compile(r"(?:[ \t]|\\\n)+")
_REDIRECTION = re.compile(r"&>>?|\d*(?:<<<|<<-?|>>|[<>]&|<>|>\||[<>](?!\())")
_SEPARATOR = re.compile(r"&&|\|\||;;|[;&|()\n]")
_ORDINARY = re.compile(r"[^\s;&|()<>'\"`$\\]+|(?s:.)")
_IN_DOUBLE_QUOTES = re.compile(r"[^\"`$\\]+|(?s:.)")
_SINGLE = re.compile(r"'[^']*'?")
_DOLLAR_SINGLE = re.compile(r"(?s)\$'(?:[^'\\]|\\.)*+'?")
_REST_OF_LINE = re.compile(r"[^\n]*")


def is_shell(program: str) -> bool:
    """Whether it has the syntax of sh."""
    return bool(_SHELL.fullmatch(program))


class Quoting(IntEnum):
    NONE = 0
    DOUBLE = 1  # Also a here-document that is expanded.
    ARITHMETIC = 2
    SINGLE = 3  # Also after a backslash. From here on, nothing is expanded.
    DOLLAR_SINGLE = 4
    HERE_DOCUMENT = 5
    COMMENT = 6


class ShellToken(NamedTuple):
    """`kind` is "word", "redirection" or "separator"."""

    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Script:
    """`quoting` has a `Quoting` for each character. `levels` has the tokens of each substitution,
    such as `$(...)`, and last those of the script itself."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.quoting = bytearray(len(text))
        self.levels: list[list[ShellToken]] = []
        self._depth = 0
        self._read_commands(0, closer="")

    def commands(self) -> list[list[ShellToken]]:
        """The words of each simple command, without its redirections."""
        found: list[list[ShellToken]] = []
        for tokens in self.levels:
            found.append([])
            for before, token in zip([None, *tokens], tokens, strict=False):
                if token.kind == "separator":
                    found.append([])
                elif token.kind == "word" and not (before and before.kind == "redirection"):
                    found[-1].append(token)
        return [words for words in found if words]

    def _mark(self, start: int, end: int, quoting: Quoting) -> int:
        end = min(end, len(self.text))
        self.quoting[start:end] = bytes([quoting]) * (end - start)
        return end

    def _take(self, pattern: re.Pattern[str], at: int, quoting: Quoting) -> int:
        match = pattern.match(self.text, at)
        return self._mark(at, match.end(), quoting) if match else at

    def _read_commands(self, at: int, closer: str) -> int:
        text, parentheses = self.text, 0
        tokens: list[ShellToken] = []
        documents: list[tuple[ShellToken, ShellToken]] = []
        self._depth += 1
        while at < len(text) and (text[at] != closer or parentheses > 0):
            if blanks := _BLANKS.match(text, at):
                at = blanks.end()
            elif text[at] == "#":
                at = self._take(_REST_OF_LINE, at, Quoting.COMMENT)
            elif match := _REDIRECTION.match(text, at) or _SEPARATOR.match(text, at):
                kind = "separator" if match.re is _SEPARATOR else "redirection"
                tokens.append(ShellToken(kind, match[0], at))
                parentheses += (match[0] == "(") - (match[0] == ")")
                at = match.end()
                while match[0] == "\n" and documents:
                    at = self._read_document(at, *documents.pop(0))
            else:
                word = ShellToken("word", text[at : (end := self._read_word(at, closer))], at)
                if tokens and tokens[-1].text.lstrip("0123456789") in ("<<", "<<-"):
                    documents.append((tokens[-1], word))
                tokens.append(word)
                at = end
        self._depth -= 1
        self.levels.append(tokens)
        return at + 1

    def _read_word(self, start: int, closer: str) -> int:
        text, at = self.text, start
        while at < len(text):
            if text.startswith(("<(", ">("), at) and self._depth < DEEPEST:
                at = self._read_commands(at + 2, ")")
            elif at > start and (text[at] in " \t\n;&|()<>" or text[at] == closer):
                break
            elif text[at] == "'":
                at = self._take(_SINGLE, at, Quoting.SINGLE)
            elif text.startswith("$'", at):
                at = self._take(_DOLLAR_SINGLE, at, Quoting.DOLLAR_SINGLE)
            elif text[at] == '"':
                at += 1
                while at < len(text) and text[at] != '"':
                    at = self._read_expansion(at) or self._take(
                        _IN_DOUBLE_QUOTES, at, Quoting.DOUBLE
                    )
                at += 1
            else:
                at = self._read_expansion(at) or self._take(_ORDINARY, at, Quoting.NONE)
        return min(at, len(text))

    def _read_expansion(self, at: int) -> int | None:
        """Skip an escape or a substitution, which work in double quotes too. None if there is
        none."""
        text = self.text
        if text[at] == "\\":
            return self._mark(at, at + 2, Quoting.SINGLE)
        if text.startswith("$((", at):
            end, unclosed = at + 3, 2
            while unclosed and end < len(text):
                unclosed += (text[end] == "(") - (text[end] == ")")
                end += 1
            return self._mark(at, end, Quoting.ARITHMETIC)
        if self._depth < DEEPEST and text.startswith("$(", at):
            return self._read_commands(at + 2, ")")
        if self._depth < DEEPEST and text[at] == "`":
            return self._read_commands(at + 1, "`")
        return None

    def _read_document(self, at: int, operator: ShellToken, word: ShellToken) -> int:
        text, last_line = self.text, re.sub(r"['\"\\]", "", word.text)
        indent = r"\t*" if operator.text.endswith("-") else ""
        ending = re.compile(rf"(?m)^{indent}{re.escape(last_line)}$").search(text, at)
        end = ending.start() if ending else len(text)
        if last_line != word.text:
            self._mark(at, end, Quoting.HERE_DOCUMENT)
        while last_line == word.text and at < end:
            at = self._read_expansion(at) or self._mark(at, at + 1, Quoting.DOUBLE)
        return max(at, min(ending.end() + 1, len(text)) if ending else end)


class SimpleCommand(NamedTuple):
    """Its words as they are written, and each redirection's operator and target."""

    words: list[str]
    redirections: list[tuple[str, str]]


_is_only_words = re.compile(r"[\w./,:=+@% -]*").fullmatch


def simple_commands(text: str) -> list[SimpleCommand]:
    """A script's simple commands, in the order in which they begin."""
    if _is_only_words(text):
        return [SimpleCommand(text.split(), [])]
    found: dict[int, SimpleCommand] = {}
    for tokens in Script(text).levels:
        command, before = None, None
        for token in tokens:
            if token.kind == "separator":
                command = None
            elif command is None:
                command = found[token.start] = SimpleCommand([], [])
            if command and token.kind == "word":
                if before and before.kind == "redirection":
                    command.redirections.append((before.text, token.text))
                else:
                    command.words.append(token.text)
            before = token
    return [found[start] for start in sorted(found)]


def with_portable_redirections(text: str) -> str:
    """`a &> log` as `a > log 2>&1`. Where /bin/sh is dash, it would leave `a` in the background,
    and succeed at once."""
    if "&>" not in text:
        return text
    edits = []
    for tokens in Script(text).levels:
        for token, target in pairwise(tokens):
            if token.kind == "redirection" and token.text[0] == "&" and target.kind == "word":
                edits += [(token.start, token.start + 1, " "), (target.end, target.end, " 2>&1")]
    return edited(text, edits)


def edited(text: str, edits: list[tuple[int, int, str]]) -> str:
    """Each edit is a start, an end, and what goes between them."""
    pieces, at = [], 0
    for start, end, new in sorted(edits):
        pieces += [text[at:start], new]
        at = end
    return "".join(pieces) + text[at:]
