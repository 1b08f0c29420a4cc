"""python -m tests.released.protocol: records what today's protocol number puts on the wire."""

from pathlib import Path

import msgspec
from msgspec.inspect import Metadata, StructType, Type, UnionType, type_info
from msgspec.structs import asdict

from fairq.model import messages, sessions
from fairq.model.details import Details
from fairq.model.specs import JobSpec

RECORD = Path(__file__).parent / f"protocol-{messages.PROTOCOL_VERSION}.txt"
ON_THE_WIRE = {
    "from_worker": messages.FromWorker,
    "to_worker": messages.ToWorker,
    "log_receipt": messages.LogReceipt,
    "spec": JobSpec,
    "details": Details,
    "session": sessions.Frame,
}


def schema(roots=ON_THE_WIRE):
    """A line for each field. Docstrings, and the names of classes that are not tags, are left out,
    since no peer sees those."""
    return sorted(line for name, root in roots.items() for line in _lines(name, type_info(root)))


def _lines(path, kind):
    if isinstance(kind, Metadata):
        yield from _lines(path, kind.type)
    elif isinstance(kind, UnionType):
        for choice in kind.types:
            yield from _lines(path, choice)
    elif isinstance(kind, StructType):
        yield from _struct_lines(f"{path}<{kind.tag}>" if kind.tag else path, kind)
    else:
        limits = []
        for name, value in asdict(kind).items():
            if isinstance(value, Type):
                yield from _lines(f"{path}[{name.removesuffix('_type')}]", value)
            elif name == "item_types":
                for place, item in enumerate(value):
                    yield from _lines(f"{path}[{place}]", item)
            elif value is not None:
                limits.append(f" {name}={value}")
        yield f"{path}: {type(kind).__name__.removesuffix('Type')}{''.join(limits)}"


def _struct_lines(path, kind):
    yield f"{path}: {'Array' if kind.array_like else 'Map'}"
    for place, field in enumerate(kind.fields):
        own = f"{path}.{place}-{field.name}" if kind.array_like else f"{path}.{field.encode_name}"
        yield from _lines(own, field.type)
        # A default matters, since a sender may leave such a value out.
        if field.default is not msgspec.NODEFAULT:
            yield f"{own} = {field.default!r}"
        elif field.default_factory is not msgspec.NODEFAULT:
            yield f"{own} = {field.default_factory()!r}"


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in schema()))
