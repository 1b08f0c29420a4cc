"""The text of a file that a person wrote."""

import json
import sys
from pathlib import Path

from ..model import FairqError


def read_text(path: Path) -> str:
    """`-` is standard input. Windows saves UTF-8 with a byte order mark, or UTF-16."""
    content = sys.stdin.buffer.read() if str(path) == "-" else path.expanduser().read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise FairqError(f"{path}, line {line}: this is not UTF-8: save the file as that") from None


def error_in(path: Path, error: ValueError) -> FairqError:
    """As `PATH, line 3: ...` if the error begins with a line number, or else as `PATH: ...`."""
    separator = "," if str(error).startswith("line ") else ":"
    return FairqError(f"{path}{separator} {error}")
