"""Messages for a terminal, which may quote what users wrote."""

import re
import sys

# Control characters, and the marks that reverse the direction of text.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def visible(text: str) -> str:
    """Escape the characters that a terminal would obey instead of showing."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE, lambda match: match[0].encode("unicode_escape").decode(), text)


def say(message: str) -> None:
    print(visible(message), file=sys.stderr)


def some_lines(numbers: list[int]) -> str:
    """Such as `lines 3 and 5`, or `lines 3, 5, 8, 9 and 12 more`."""
    if len(numbers) == 1:
        return f"line {numbers[0]}"
    shown, rest = [*map(str, numbers[:4])], len(numbers) - 4
    last = f"{rest:,} more" if rest > 0 else shown.pop()
    return f"lines {', '.join(shown)} and {last}"
