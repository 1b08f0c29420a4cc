"""Decoding what clients send, with errors that name the field and the cause."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

from .errors import Problem, invalid

T = TypeVar("T")
V = TypeVar("V")


def decode(decoder: "msgspec.json.Decoder[T]", data: bytes) -> T:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise explain(error, data) from None


def explain(error: Exception, data: bytes, path: str = "") -> Problem:
    """The refusal for a decoding error in `data`, which stands at `path` in the body."""
    if isinstance(error, msgspec.ValidationError):
        cause, _, place = str(error).partition(" - at ")
        field = path + "".join(re.findall(r"`\$(.*)`", place))
        return invalid(field.lstrip(".") or "body", cause[:300])
    detail = f"the body is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}"
    if position := re.search(r"\(byte (\d+)\)", detail):
        at = int(position[1])
        detail += f", near `{data[max(0, at - 30) : at + 12].decode(errors='replace')}`"
    return Problem(400, "unreadable", detail)


def parse_field(field: str, parse: Callable[[V], T], value: V) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise invalid(field, str(error)) from None
