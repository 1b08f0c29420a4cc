"""Attributes as stored: JSON with each pair on a line of its own, so that both databases can find
a pair as plain bytes, whatever characters it has."""

import msgspec


def encode_pair(name: str, value: str) -> bytes:
    return b"\n%b:%b\n" % (msgspec.json.encode(name), msgspec.json.encode(value))


def encode_attributes(attributes: dict[str, str]) -> bytes:
    return b"{%b}" % b",".join(encode_pair(*pair) for pair in attributes.items())
