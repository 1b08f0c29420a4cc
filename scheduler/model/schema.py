"""What our types accept: to read a value as its field means it, and to say what a field takes."""

from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from typing import Any

from msgspec import inspect as types

Shape = types.Type
ANYTHING = types.AnyType()
LISTS = (types.ListType, types.VarTupleType)


@cache
def shape_of(annotation: Any) -> Shape:
    return types.type_info(annotation)


def choices(shape: Shape) -> Iterator[Shape]:
    """The members of a union, or else the shape itself."""
    if isinstance(shape, types.Metadata):
        yield from choices(shape.type)
    elif isinstance(shape, types.UnionType):
        for member in shape.types:
            yield from choices(member)
    else:
        yield shape


def takes(shape: Shape, *kinds: type[Shape]) -> bool:
    return any(isinstance(choice, kinds) for choice in choices(shape))


def is_secret(shape: Shape) -> bool:
    return isinstance(shape, types.Metadata) and "writeOnly" in (shape.extra_json_schema or ())


def fields_of(shape: Shape, kind: object = None) -> dict[str, Shape]:
    """By their names as written. `kind` picks one of a union's structs, by its tag."""
    structs = [choice for choice in choices(shape) if isinstance(choice, types.StructType)]
    fields: dict[str, Shape] = {}
    for struct in [struct for struct in structs if struct.tag == kind] or structs:
        if struct.tag_field:
            fields[struct.tag_field] = types.LiteralType(tuple(str(each.tag) for each in structs))
        fields |= {field.encode_name: field.type for field in struct.fields}
    return fields


def inside(shape: Shape, key: str | int, kind: object = None) -> Shape:
    """That of a list's item, a mapping's value or a struct's field."""
    for choice in choices(shape):
        if isinstance(choice, LISTS) and isinstance(key, int):
            return choice.item_type
        if isinstance(choice, types.DictType) and isinstance(key, str):
            return choice.value_type
    return fields_of(shape, kind).get(str(key), ANYTHING)


def with_numbers_as_text(value: Any, shape: Shape) -> Any:
    """So that `"env": {"N": 4}` means what `env: {N: 4}` does in YAML. A float is left alone, since
    its spelling is lost, and so is a number for text of a set form, such as an octal `umask`."""
    if isinstance(value, dict):
        kind = value.get("kind")
        return {k: with_numbers_as_text(v, inside(shape, k, kind)) for k, v in value.items()}
    if isinstance(value, list):
        of_items = inside(shape, 0)
        return value if of_items is ANYTHING else [with_numbers_as_text(v, of_items) for v in value]
    is_text = any(isinstance(c, types.StrType) and not c.pattern for c in choices(shape))
    if isinstance(value, int | Decimal) and is_text and not takes(shape, types.IntType):
        return str(value).lower()
    return value


def describe(shape: Shape) -> str:
    """In a user's words, to follow "must be". Text with a pattern needs a `description`."""
    match shape:
        case types.Metadata(extra_json_schema={"description": str(description)}):
            return description
        case types.Metadata():
            return describe(shape.type)
        case types.UnionType():
            members = (each for each in shape.types if not isinstance(each, types.NoneType))
            return ", or ".join(map(describe, members))
        case types.BoolType():
            return "true or false"
        case types.IntType():
            return "a whole number" + _bounds(shape.ge, shape.lt - 1 if shape.lt else shape.le)
        case types.FloatType():
            return "a number" + _bounds(shape.ge, shape.le)
        case types.DateTimeType():
            return "a time with its zone, such as 2027-01-09T08:00:00Z"
        case types.LiteralType():
            return "one of " + ", ".join(map(str, shape.values))
        case types.StrType():
            return "text" + _length(shape.min_length, shape.max_length, "character")
        case types.ListType() | types.VarTupleType():
            return "a list" + _length(shape.min_length, shape.max_length, "item")
        case types.DictType():
            return "a mapping" + _length(shape.min_length, shape.max_length, "name")
    return "a mapping of fields"


def _bounds(least: float | None, most: float | None) -> str:
    def show(bound: float) -> str:
        return f"{int(bound):,}" if bound == int(bound) else str(bound)

    if least is None:
        return "" if most is None else f" up to {show(most)}"
    return f" from {show(least)} " + ("up" if most is None else f"to {show(most)}")


def _length(least: int | None, most: int | None, unit: str) -> str:
    if most is None:
        return f" of at least {least} {unit}" if least else ""
    return f" of {f'{least} to' if least else 'up to'} {most:,} {unit}s"
