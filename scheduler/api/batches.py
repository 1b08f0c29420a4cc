"""Submitting, reading and cancelling batches."""

import asyncio
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from ..core.plan import Plan
from ..db.records import read_batch_views
from ..model import limits
from ..model.decoding import parse_field
from ..model.errors import Problem, invalid
from ..model.keys import MAX_BATCH_ID
from ..model.quantities import parse_duration
from ..model.requests import CancelBatch
from ..model.specs import BatchSpec, Name
from ..model.states import COMPLETE, LIVE
from ..model.views import BatchView
from .call import Call, PageSize, Routes

routes = Routes()

BatchId = Annotated[int, Meta(ge=1, le=MAX_BATCH_ID)]

_batch_decoder = msgspec.json.Decoder(BatchSpec)


@routes.add("POST", "/batches", "user")
async def submit(call: Call) -> web.Response:
    spec = await call.json(_batch_decoder, limits.BODY_BYTES)
    if spec.project != "default":
        project = call.services.driver.cluster.projects.get(spec.project)
        if project is None:
            raise invalid("project", f"there is no project {spec.project}")
        if not (call.caller.admin or call.caller.name in project.settings.members):
            raise Problem(403, "forbidden", f"project: you are not a member of {spec.project}")
    plan = Plan(spec, await call.services.directory.pools())
    for _ in plan.build():
        await asyncio.sleep(0)
    return await call.ask(plan)


class BatchFilter(Struct, forbid_unknown_fields=True):
    user: Name | None = None
    all_users: bool = False
    unfinished: bool = False
    limit: PageSize = 100


async def newest_batches(
    call: Call, wanted: BatchFilter, before: int, limit: int
) -> list[BatchView]:
    """The caller's own, unless they ask for others and may see them."""
    database, caller = call.services.database, call.caller
    user = wanted.user or (None if wanted.all_users and caller.admin else caller.name)
    if user != caller.name and not caller.admin:
        return []
    page = {"before": before, "last_stage": LIVE if wanted.unfinished else COMPLETE, "limit": limit}
    query = "newest_batches_of_user" if user else "newest_batches"
    rows = await database.read(query, user=user, **page)
    return await read_batch_views(database, [batch_id for (batch_id,) in rows])


class _BatchQuery(BatchFilter):
    cursor: BatchId = MAX_BATCH_ID


@routes.add("GET", "/batches", "user")
async def list_batches(call: Call) -> dict[str, Any]:
    query = call.query(_BatchQuery)
    batches = await newest_batches(call, query, query.cursor, query.limit + 1)
    page = batches[: query.limit]
    return {"batches": page, "next_cursor": str(page[-1].id) if batches[query.limit :] else None}


class _WaitQuery(Struct, forbid_unknown_fields=True):
    wait: str = "0"


@routes.add("GET", "/batches/{batch}", "user")
async def get_batch(call: Call) -> BatchView:
    services, loop = call.services, asyncio.get_running_loop()
    wait = call.query(_WaitQuery).wait
    seconds = parse_field("wait", lambda text: parse_duration(text, allow_zero=True), wait) / 1000
    deadline = loop.time() + min(seconds, limits.WAIT_SECONDS)
    batch_id = (await call.batch()).batch_id
    with services.driver.completed_batches.watch(batch_id) as watch:
        while True:
            [batch] = await read_batch_views(services.database, [batch_id])
            if batch.complete or loop.time() >= deadline:
                return batch
            if services.stopping:
                raise Problem(503, "stopping", "the server is stopping")
            await watch.wait(deadline - loop.time())


class CancelQuery(Struct, forbid_unknown_fields=True):
    force: bool = False


@routes.add("POST", "/batches/{batch}/cancel", "user")
async def cancel_batch(call: Call) -> web.Response:
    force = call.query(CancelQuery).force
    return await call.ask(CancelBatch((await call.batch()).batch_id, force))
