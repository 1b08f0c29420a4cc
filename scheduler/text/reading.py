"""The one place where the bytes of a user's file, or of standard input, become text."""

import os
import sys
from pathlib import Path

from ..model import FairqError


def decode(content: bytes, name: object, allows_nul: bool = False, hint: str = "") -> str:
    """UTF-8, or UTF-16 if a byte order mark says so. Errors call the content `name`, and never
    quote it, since it may be a secret. The `hint` follows the advice to save it as UTF-8."""
    import webencodings  # Most commands read no file, and are spared this import.

    try:
        text, _ = webencodings.decode(content, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FairqError(f"{name}, line {line}: this is not UTF-8: save it as that{hint}") from None
    if "\0" in text and not allows_nul:
        raise not_text(name)
    return text


def read_text(path: Path, allows_nul: bool = False, hint: str = "") -> str:
    """The path `-` stands for standard input."""
    if str(path) == "-":
        return decode(sys.stdin.buffer.read(), "standard input", allows_nul, hint)
    return decode(read_bytes(path), path, allows_nul, hint)


def read_bytes(path: Path) -> bytes:
    """An unknown `~name` stays as it is, as in a shell. pathlib would raise RuntimeError."""
    return Path(os.path.expanduser(path)).read_bytes()


def not_text(name: object) -> FairqError:
    return FairqError(
        f"{name} has NUL bytes, so it is not text, or is UTF-16 without a byte order mark: save it "
        "as UTF-8"
    )


def error_in(path: Path, error: ValueError) -> FairqError:
    """As `PATH, line 3: ...` if the error begins with a line number, or else as `PATH: ...`."""
    separator = "," if str(error).startswith("line ") else ":"
    return FairqError(f"{path}{separator} {error}")
