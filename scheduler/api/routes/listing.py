"""What the lists of batches and of jobs have in common."""

from collections.abc import Collection
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from ...db.search import Where
from ...model import invalid
from ...model.specs import Label, Name, PastName
from ..http import Call, PageSize, Query, fields_named


def scope_of(call: Call, with_others: bool) -> Where:
    """The caller's own batches, or all those that they may see."""
    caller = call.caller
    if not with_others:
        return Where().add("b.user_name = :me", me=caller.name)
    if caller.admin:
        return Where()
    visible = "(b.user_name = :me OR b.project IN :teams)"
    return Where().add(visible, me=caller.name, teams=[*caller.projects])


class ListQuery(Query):
    user: PastName | None = None
    project: PastName | None = None
    pool: Name | None = None
    instance: Name | None = None
    name: Label | None = None
    attribute: Annotated[list[str], Meta(max_length=16)] = []
    state: list[str] = []
    unfinished: bool = False
    all_users: bool = False
    fields: list[str] = []
    limit: PageSize = 100
    cursor: Annotated[int, Meta(ge=1, lt=2**62)] | None = None
    page: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    totals: bool = False
    any_case: bool = False

    @property
    def attributes(self) -> list[list[str]]:
        if not all("=" in pair for pair in self.attribute):
            raise invalid("attribute", "write it as KEY=VALUE")
        return [pair.split("=", 1) for pair in self.attribute]

    @property
    def skip(self) -> int:
        if self.page and self.cursor:
            raise invalid("page", "give page or cursor, not both")
        return ((self.page or 1) - 1) * self.limit

    def state_names(self, known: Collection[str]) -> list[str]:
        names = [name.capitalize() for text in self.state for name in text.split(",")]
        if unknown := set(names).difference(known):
            expected = ", ".join(dict.fromkeys(known))
            raise invalid("state", f"expected one of {expected}, not {min(unknown)[:40]!r}")
        return names

    def scope(self, call: Call, names_batches: bool = False) -> Where:
        names_others = self.user or self.project or self.instance or names_batches
        return scope_of(call, self.all_users or bool(names_others))

    def gives(self, shape: type[Struct], field: str) -> bool:
        return field in (fields_named(shape, self.fields) or [field])

    def owners(self) -> Where:
        where = Where().add_name("b.user_name", self.user, self.any_case)
        return where.add_name("b.project", self.project, self.any_case)

    def named(self, column: str, *others: str) -> Where:
        """With `any_case`, the `name` may also be a part of one of the others."""
        if self.any_case and self.name:
            return Where().add_in_any_case(self.name, column, *others)
        return Where().add(f"INSTR({column}, :name) > 0", name=self.name)


class Page(Struct, kw_only=True):
    """`counts` are by state, and `total_unfiltered` is of all that the list could show."""

    next_cursor: str | None
    total: int | UnsetType = UNSET
    counts: dict[str, int] | UnsetType = UNSET
    total_unfiltered: int | UnsetType = UNSET
