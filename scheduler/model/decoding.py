"""Decoding what clients send, with refusals that name the field, the cause and what it takes."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET
from msgspec import inspect as types

from . import schema
from .errors import Problem, invalid
from .schema import Shape

T = TypeVar("T")
V = TypeVar("V")

# A larger body is not read a second time, to mend a value or to quote it.
REREAD_BYTES, REREAD_VALUES = 4 * 2**20, 10_000
QUOTED_CHARACTERS = 60

_decode_any = msgspec.json.Decoder(float_hook=Decimal).decode
_encode_any = msgspec.json.Encoder(decimal_format="number").encode
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def decode(
    decoder: "msgspec.json.Decoder[T]",
    data: bytes | msgspec.Raw,
    path: str = "",
    *,
    exact: bool = False,
) -> T:
    """`path` is where `data` stands in the body. Unless `exact`, a number may stand for text."""
    value: Any = UNSET
    annotation: Any = decoder.type
    try:
        try:
            return decoder.decode(data)
        except msgspec.ValidationError:
            if len(data) > REREAD_BYTES or bytes(data).count(b",") > REREAD_VALUES:
                raise
            value = _decode_any(data)
            if exact:
                raise
            value = schema.with_numbers_as_text(value, schema.shape_of(annotation))
            return decoder.decode(_encode_any(value))
    except msgspec.ValidationError as error:
        raise _refusal(error, value, schema.shape_of(annotation), path) from None
    except _UNREADABLE as error:
        raise _unreadable(error, bytes(data)) from None


def convert(value: object, annotation: Any, path: str = "", *, strict: bool = True) -> Any:
    """As `decode`, for what is already made of Python's own types."""
    try:
        try:
            return msgspec.convert(value, annotation, strict=strict)
        except msgspec.ValidationError:
            value = schema.with_numbers_as_text(value, schema.shape_of(annotation))
            return msgspec.convert(value, annotation, strict=strict)
    except msgspec.ValidationError as error:
        raise _refusal(error, value, schema.shape_of(annotation), path, strict) from None
    except (UnicodeError, RecursionError):
        raise invalid(path or "body", "is nested too deeply, or is not UTF-8") from None


def parse_field(field: str, parse: Callable[[V], T], value: V) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise invalid(field, str(error)) from None


def _unreadable(error: Exception, data: bytes) -> Problem:
    causes = {UnicodeDecodeError: "it is not UTF-8", RecursionError: "it is nested too deeply"}
    cause = causes.get(type(error)) or str(error).removeprefix("JSON is malformed: ")
    if position := re.search(r"\(byte (\d+)\)", cause):
        at = int(position[1])
        cause += f", near `{data[max(0, at - 30) : at + 12].decode(errors='replace')}`"
    return Problem(400, "unreadable", f"the body is not valid JSON: {cause}")


def _refusal(error: Exception, value: Any, shape: Shape, path: str, strict: bool = True) -> Problem:
    """msgspec says where the fault is. The words are ours."""
    form = r"(?s)(.*?)(?: - at (`key` in )?`\$([^`]*)`)?\Z"
    said, is_key, place = re.findall(form, str(error))[0]
    for field, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", place):
        key = field or (_key_at_fault(value, shape) if index == "..." else int(index))
        shape = schema.inside(shape, key, _at(value, "kind"))
        value = _at(value, key)
        path += f"[{key}]" if isinstance(key, int) else f".{key[:QUOTED_CHARACTERS]}"
    fields = schema.fields_of(shape, _at(value, "kind"))
    if unknown := re.fullmatch(r"(?s)Object contains unknown field `(.*)`", said):
        cause = _unknown(unknown[1][:QUOTED_CHARACTERS], list(fields))
    elif missing := re.fullmatch(r"Object missing required field `(.*)`", said):
        cause = f"needs the field `{missing[1]}`: {schema.describe(fields[missing[1]])}"
    elif is_key:
        keys = (each.key_type for each in schema.choices(shape) if isinstance(each, types.DictType))
        cause = f"each name must be {schema.describe(next(keys, types.StrType()))}"
    else:
        cause = f"must be {schema.describe(shape)}"
        if value is not UNSET and not schema.is_secret(shape):
            cause += f", not {_show(value)}{_remedy(value, shape) if strict else ''}"
    return invalid(path.lstrip(".") or "body", cause)


def _at(value: Any, key: str | int) -> Any:
    if isinstance(value, dict):
        return value.get(key, UNSET)
    return value[key] if isinstance(value, list) and isinstance(key, int) else UNSET


def _key_at_fault(mapping: Any, shape: Shape) -> str:
    """msgspec does not name the entry at fault: it is of the wrong kind, or else too long."""
    kind = str if schema.takes(schema.inside(shape, ""), types.StrType) else dict
    if not isinstance(mapping, dict):
        return "NAME"
    return str(max(mapping, key=lambda k: len(v) if isinstance(v := mapping[k], kind) else 2**62))


def _unknown(name: str, known: list[str]) -> str:
    from difflib import get_close_matches  # Importing it would slow every command.

    if near := get_close_matches(name.lower(), known, n=1):
        return f"unknown field `{name}`; did you mean `{near[0]}`?"
    return f"unknown field `{name}`; the fields are {', '.join(known) or 'none'}"


def _show(value: object) -> str:
    if value is None or value == "":
        return "empty"
    if isinstance(value, list):
        return f"a list of {len(value):,}"
    if isinstance(value, dict):
        return f"a mapping of {len(value):,}"
    if not isinstance(value, str):
        return str(value).lower()[:QUOTED_CHARACTERS]
    if len(value) > QUOTED_CHARACTERS:
        return f"{value[:QUOTED_CHARACTERS]!r}... ({len(value):,} characters)"
    return repr(value)


def _remedy(value: object, shape: Shape) -> str:
    if schema.takes(shape, types.DictType) and not isinstance(value, dict):
        return "; write it as {NAME: VALUE}"
    is_scalar = isinstance(value, str | int | Decimal)
    if is_scalar and not schema.takes(shape, types.StrType):
        if schema.takes(shape, *schema.LISTS):
            return "; put it in [ ]"
        is_number = schema.takes(shape, types.IntType, types.FloatType)
        if isinstance(value, str) and re.fullmatch(r"-?\d+" if is_number else "true|false", value):
            return "; remove the quotes"
    elif is_scalar and not isinstance(value, str):
        return "; put it in quotes"
    return ""
