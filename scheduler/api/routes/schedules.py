"""Batches that are submitted at set times."""

from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from ...db.records import schedule_record
from ...db.search import Where
from ...driver.seals import change_credentials, is_sealed_url, with_names_only
from ...model import Problem, now_ms
from ...model.errors import existing
from ...model.requests import DeleteSchedule, PutSchedule
from ...model.schedules import Schedule, ScheduleChanges, batch_for, checked_batch
from ...model.specs import BatchSpec, Name, without_secrets
from ...model.tokens import job_of_subject
from ...model.views import ScheduleView
from ...runtime.fairness import stepwise
from ..http import Call, Query, Response, Routes, streaming
from ..intake.batches import plan_batch, plan_for

routes = Routes()


class _Whose(Query):
    user: Name | None = None

    def owner(self, call: Call) -> str:
        if self.user not in (None, call.caller.name) and not call.caller.admin:
            raise Problem(403, "forbidden", "user: only an admin may reach another's schedules")
        return self.user or call.caller.name


class _ListQuery(_Whose):
    all_users: bool = False


class Schedules(Struct):
    schedules: list[ScheduleView]


@routes.add("GET", "/schedules", "user")
async def list_schedules(call: Call, query: _ListQuery) -> Annotated[Response, Schedules]:
    """Yours, or for an admin anyone's."""
    is_of_all = query.all_users and call.caller.admin and not query.user
    where = Where().add("s.user_name = :user", user=None if is_of_all else query.owner(call))
    async with streaming.lists:
        rows = await where.read(call.services.database, "find_schedules")
        views = (ScheduleView.of(schedule_record(row), row.last_state) for row in rows)
        return await streaming.send_list(call.request, "schedules", views, {})


@routes.add("GET", "/schedules/{name}", "user")
async def get_schedule(call: Call, query: _Whose) -> ScheduleView:
    """With its batch."""
    database, owner, name = call.services.database, query.owner(call), call.name()
    row = existing(await database.read_one("schedule", user=owner, name=name), f"schedule {name}")
    view = ScheduleView.of(schedule_record(row))
    spec = msgspec.json.decode(row.batch, type=BatchSpec)
    if owner == call.caller.name:
        with suppress(Problem):  # What was stored under another key is shown as others see it.
            await stepwise(call.services.keyring.seals.open_batch(spec))
    await stepwise(change_credentials(spec, with_names_only, _without_seal))
    fields = msgspec.json.decode(msgspec.json.encode(spec))
    view.batch = {name: fields[name] for name in fields if name not in ("rerun", "seen")}
    return view


def _without_seal(to: str) -> str:
    return without_secrets(to) if is_sealed_url(to) else to


@routes.add("PUT", "/schedules/{name}", "user")
async def put_schedule(
    call: Call, query: _Whose, body: ScheduleChanges
) -> Annotated[Response, ScheduleView]:
    """Create or change a schedule. Its batch is checked now, and again at each firing.

    A field that is null changes nothing.
    """
    owner = query.owner(call)
    if answer := await call.repeated():
        return answer
    # So that the zones are not first read in the driver's turn.
    Schedule(owner, call.name(), body.cron or "@daily", body.zone or "UTC").next_after(now_ms())
    if body.batch:
        body.batch = checked_batch(body.batch)
        spec = batch_for(body.batch, call.name(), now_ms())
        if owner == call.caller.name:  # Their token may have fewer rights than they have.
            await plan_batch(call, spec, owner)
        else:
            await plan_for(call.services, owner, spec)
        spec = msgspec.json.decode(body.batch, type=BatchSpec)
        await stepwise(call.services.keyring.seals.seal_batch(spec))
        body.batch = msgspec.Raw(msgspec.json.encode(spec))
    elif job_of_subject(call.caller.digest) and not body.paused:
        await _check_stored(call)
    return await call.ask(PutSchedule(owner, call.name(), body))


async def _check_stored(call: Call) -> None:
    """A job's token must not set going what it could not have submitted itself."""
    owner, name = call.caller.name, call.name()
    if row := await call.services.database.read_one("schedule", user=owner, name=name):
        spec = batch_for(row.batch, name, now_ms())
        await stepwise(call.services.keyring.seals.open_batch(spec))
        await plan_batch(call, spec, owner)


@routes.add("DELETE", "/schedules/{name}", "user", gives=dict[str, Any])
async def delete_schedule(call: Call, query: _Whose) -> Response:
    """Its batches stay, and go on."""
    return await call.ask(DeleteSchedule(query.owner(call), call.name()))
