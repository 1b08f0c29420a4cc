"""Attributes as stored: text between two bytes that UTF-8 never has, so that both databases can
search them exactly with INSTR, in which no character is special."""

from collections.abc import Mapping

BEFORE_KEY, BEFORE_VALUE = b"\xff", b"\xfe"
_PAIR = BEFORE_KEY + b"%b" + BEFORE_VALUE + b"%b"


def encode_key(key: str) -> bytes:
    return BEFORE_KEY + key.encode() + BEFORE_VALUE


def encode_value(value: str) -> bytes:
    return BEFORE_VALUE + value.encode() + BEFORE_KEY


def encode_pair(key: str, value: str) -> bytes:
    return encode_key(key) + value.encode() + BEFORE_KEY


def encode_attributes(attributes: Mapping[str, str]) -> bytes:
    pairs = [_PAIR % (key.encode(), value.encode()) for key, value in attributes.items()]
    return b"".join(pairs) + BEFORE_KEY


def decode_attributes(stored: bytes | None) -> dict[str, str]:
    if not stored or stored == BEFORE_KEY:
        return {}
    pairs = (pair.split(BEFORE_VALUE) for pair in stored.split(BEFORE_KEY)[1:-1])
    return {key.decode(): value.decode() for key, value in pairs}
