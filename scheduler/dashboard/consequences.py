"""What a change would do beyond what it says, so that the dashboard can ask before it makes it."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Literal
from urllib.parse import unquote

from msgspec import Struct

from ..api.http import Call, Routes
from ..db.search import Where
from ..model import Json, Problem, format_minute, now_ms
from ..model.decoding import convert
from ..model.policy import Window, overlap
from ..model.projects import with_descendants
from ..model.settings import ProjectPatch, merge
from ..model.states import LIVE

routes = Routes()

NAMES_SHOWN = 5
MOST_COUNTED = 1_000
Sentences = AsyncIterator[str]


class Intent(Struct, forbid_unknown_fields=True):
    """A call to the API, with its path beneath /api/v1."""

    method: Literal["POST", "PUT", "PATCH", "DELETE"]
    path: str
    body: Json | None = None


class Consequences(Struct):
    consequences: list[str]


@routes.add("POST", "/consequences", "user")
async def consequences(call: Call, body: Intent) -> Consequences:
    """What a call would cancel, replace or cut off, in sentences. It changes nothing.

    It knows of changes to projects, users, tokens and maintenance.
    """
    for method, pattern, tell in _KINDS:
        if method == body.method and (found := re.fullmatch(pattern, body.path)):
            names = [*map(unquote, found.groups())]
            if not (call.caller.admin or (tell is _of_revoking and names[0] == call.caller.name)):
                raise Problem(403, "forbidden", "only an admin may do this")
            return Consequences([each async for each in tell(call, body.body or {}, *names)])
    return Consequences([])


def _listed(names: Sequence[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


async def _unfinished(call: Call, where: Where) -> str | None:
    where.add("b.stage = :live", live=LIVE)
    rows = await where.read(call.services.database, "find_batches", limit=MOST_COUNTED, skip=0)
    if len(rows) < 2:
        return f"the unfinished batch {rows[0].id}" if rows else None
    return f"{len(rows):,}{' or more' * (len(rows) == MOST_COUNTED)} unfinished batches"


async def _of_schedules(call: Call, project: str, users: list[str] | None) -> Sentences:
    names_it = "JSON_EXTRACT(CAST(s.batch AS CHAR), '$.project') IN (:project, :quoted)"
    where = Where().add(names_it, project=project, quoted=f'"{project}"')
    where.add("s.user_name IN :users", users=users)
    if rows := await where.read(call.services.database, "find_schedules"):
        named = _listed([f"{row.name} of {row.user_name}" for row in rows])
        yield f"these schedules name {project}, and would be refused at each firing: {named}"


async def _of_project(call: Call, body: Json, name: str) -> Sentences:
    view, patch = call.services.driver.view, merge(ProjectPatch(), body)
    if (before := view.projects().get(name)) is None:
        return
    after = merge(before, {n: value for n, value in body.items() if n in before.__struct_fields__})
    is_changed = not body.keys().isdisjoint(("budget", "on_budget", "budget_period"))
    if is_changed and after.budget is not None:
        within = Where().add("b.project IN :all", all=[*with_descendants(view.projects(), [name])])
        fate = "cancels" if after.on_budget == "cancel" else "holds"
        work = await _unfinished(call, within)
        if (spent := view.spent(name)) >= after.budget and work:
            yield f"the project has spent {spent:.6g} already, so this {fate} {work}"
        elif before.budget_period != after.budget_period == "all" and work:
            yield f"the earlier months count from now on: if they use it up, this {fate} {work}"
    leaving = [m for m in before.members if m not in after.members or m in patch.remove_members]
    if not leaving:
        return
    theirs = Where().add("b.project = :name AND b.user_name IN :users", name=name, users=leaving)
    if work := await _unfinished(call, theirs):
        yield f"this cancels {work} of those who leave"
    if stranded := [user for user in leaving if view.default_project_of(user) == name]:
        yield f"it is the default project of {_listed(stranded)}, who must then name another"
    async for sentence in _of_schedules(call, name, leaving):
        yield sentence


def _of_deleting_project(call: Call, body: Json, name: str) -> Sentences:
    return _of_schedules(call, name, None)


async def _of_user(call: Call, body: Json, name: str) -> Sentences:
    if body.get("admin") is False and name == call.caller.name:
        yield "you would no longer be an admin, and could not undo this"
    theirs = Where().add("b.user_name = :name", name=name)
    if body.get("disabled") and (work := await _unfinished(call, theirs)):
        yield f"this cancels {work} of theirs"


async def _of_revoking(call: Call, body: Json, name: str, token_id: str) -> Sentences:
    held = await call.services.database.read("tokens_of", kind="user", owner=name, now=now_ms())
    if [row.id for row in held] == [token_id]:
        yield f"it is the only token that {name} has: make another first, or they are locked out"
    if (name, token_id) == (call.caller.name, call.caller.token_id):
        yield "you have signed in with it, and would be signed out"


async def _of_maintenance(call: Call, body: Json, pool: str) -> Sentences:
    new = convert(body, Window, "window").in_pool(pool)
    for window in call.services.driver.view.windows(pool):
        span = window.in_pool(pool).span
        if overlap(span, new.span) and {*window.instances} == {*new.instances}:
            times = f"from {format_minute(span.start)} until {format_minute(span.stop)}"
            yield f"it takes the place of the whole window {times}"


_KINDS: tuple[tuple[str, str, Callable[..., Sentences]], ...] = (
    ("PUT", "/projects/([^/]+)", _of_project),
    ("DELETE", "/projects/([^/]+)", _of_deleting_project),
    ("PUT", "/users/([^/]+)", _of_user),
    ("DELETE", "/users/([^/]+)/tokens/([^/]+)", _of_revoking),
    ("POST", "/pools/([^/]+)/maintenance", _of_maintenance),
)
