"""What admins set on users and pools."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from .decoding import explain, parse_field
from .quantities import parse_size
from .specs import Name, Quantity
from .states import ADMINS, EVERYONE, UNIX_USERS

Weight = Annotated[float, Meta(ge=0.001, le=1_000_000)]


class UserSettings(Struct, forbid_unknown_fields=True):
    weight: Weight = 1.0
    admin: bool = False
    unix_user: Name | None = None

    @property
    def trust_needed(self) -> int:
        if self.admin:
            return ADMINS
        return UNIX_USERS if self.unix_user else EVERYONE


class Provider(Struct, forbid_unknown_fields=True, frozen=True):
    kind: Literal["static"] = "static"


class PoolSettings(Struct, forbid_unknown_fields=True):
    provider: Provider = Provider()
    memory_per_core: Quantity | None = None
    shared_filesystem: bool = False

    def __post_init__(self) -> None:
        if self.memory_per_core is not None:
            parse_field("memory_per_core", parse_size, self.memory_per_core)


class Freeze(Struct):
    frozen: bool = False
    reason: str | None = None
    set_by: str | None = None
    set_at: int | None = None


Settings = TypeVar("Settings", bound=Struct)


def merge(current: Settings, patch: dict[str, Any]) -> Settings:
    """Apply a PUT: a field left out stays, and null restores its default."""
    fields = msgspec.to_builtins(current) | patch
    known = current.__struct_fields__
    kept = {name: value for name, value in fields.items() if value is not None or name not in known}
    try:
        return msgspec.convert(kept, type(current))
    except msgspec.ValidationError as error:
        raise explain(error, b"") from None
