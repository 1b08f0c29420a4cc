"""Batches, with their groups and notifications: reading, cancelling and deleting them."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Annotated, Literal

from msgspec import Struct

from ...db.database import Row
from ...db.records import batch_record, read_batch_view, read_batch_views
from ...db.search import Where
from ...driver.view import Inquiry
from ...model import Problem, format_time, invalid, not_found
from ...model.records import enclosing
from ...model.requests import CancelBatch, CancelGroup, CancelMany, DeleteBatch
from ...model.specs import BatchChoice, CancelChoice, Event, in_group, without_secrets
from ...model.states import LIVE, STATE_NAMES, UNFINISHED, count_in, name_counts
from ...model.views import BatchView, Cancelled
from ...runtime.fairness import paced
from ..http import Call, Query, Response, Routes, Seconds, select_fields, streaming
from .listing import ListQuery, Page

routes = Routes()

BATCH_STATES = ("Running", "Success", "Failed", "Cancelled")
GROUP = r"/batches/{batch}/groups/{group:[\s\S]+}"

Changed = Annotated[Response, BatchView]


class BatchPage(Page):
    batches: list[BatchView]


def _idle(batches: list[BatchView]) -> list[int]:
    return [batch.id for batch in batches if not (batch.complete or batch.counts["Running"])]


@routes.add("GET", "/batches", "user", for_any_server=True)
async def list_batches(call: Call, query: ListQuery) -> Annotated[Response, BatchPage]:
    """Your batches, or those that the filters ask for, newest first.

    `instance` means those that have a job running there.
    """
    database, scope = call.services.database, query.scope(call)
    in_pool = "EXISTS (SELECT 1 FROM job_lines l WHERE l.batch_id = b.id AND l.pool = :pool)"
    there = call.services.driver.view.batches_on(query.instance) if query.instance else None
    where = (
        (scope + query.owners() + query.named("b.name"))
        .add(in_pool, pool=query.pool)
        .add("b.id IN :there", there=there)
        .add("b.state IN :states", states=query.state_names(BATCH_STATES) or None)
        .add("b.stage = :live", live=LIVE if query.unfinished else None)
        .add_attributes("b", query.attributes)
    )
    from_cursor = where + Where().add("b.id <= :cursor", cursor=query.cursor)
    is_bare = not query.gives(BatchView, "attributes")
    is_explained = query.gives(BatchView, "waiting")

    async def views(rows: Sequence[Row]) -> AsyncIterator[list[BatchView]]:
        for piece in streaming.pieces(rows, lambda row: 0 if is_bare else row.size):
            batches = await read_batch_views(database, [row.id for row in piece], is_bare)
            if is_explained:
                found = await call.services.inquire(Inquiry(batch_reasons=_idle(batches)))
                for batch in batches:
                    batch.waiting = found.batch_reasons.get(batch.id)
            yield select_fields(batches, BatchView, query.fields)

    async with streaming.lists:
        rows = await from_cursor.read(
            database, "find_batches", limit=query.limit + 1, skip=query.skip
        )
        rest: dict[str, object] = {"next_cursor": str(rows[-1].id) if rows[query.limit :] else None}
        if query.totals:
            found: dict[str, int] = dict(await where.read(database, "count_batches"))
            everything = sum(n for _, n in await scope.read(database, "count_batches"))
            counts = dict.fromkeys(BATCH_STATES, 0) | found
            rest |= {"total": sum(found.values()), "counts": counts, "total_unfiltered": everything}
        return await streaming.send_list(call.request, "batches", views(rows[: query.limit]), rest)


class WaitQuery(Query):
    wait: Seconds = 0


@routes.add("GET", "/batches/{batch}", "user", for_any_server=True)
async def get_batch(call: Call, query: WaitQuery) -> BatchView:
    """A batch. `wait` holds the answer until it is complete, or that many seconds are up.

    While none of its jobs runs, `waiting` has a `reason` and a `detail`. Only here is
    `estimated_finish` given.
    """
    batch_id = (await call.batch()).batch_id
    read = partial(read_batch_view, call.services.database, batch_id)
    batch = await read()
    if query.wait and not batch.complete:
        with call.services.driver.completed_batches.watch(batch_id) as watch:
            batch = await call.hold(watch, read, lambda b: b.complete, query.wait)
    inquiry = Inquiry(batch_reasons=_idle([batch]), finishes=[] if batch.complete else [batch_id])
    found = await call.services.inquire(inquiry)
    batch.waiting = found.batch_reasons.get(batch_id)
    batch.estimated_finish = format_time(found.finishes.get(batch_id))
    return batch


class GroupView(Struct):
    """Its counts include the groups beneath it."""

    group: str
    n_jobs: int
    complete: bool
    counts: dict[str, int]


class Groups(Struct):
    groups: list[GroupView]


@routes.add("GET", "/batches/{batch}/groups", "user", for_any_server=True)
async def list_groups(call: Call) -> Annotated[Response, Groups]:
    """The counts of each group.

    Each includes the groups beneath it.
    """
    batch_id = (await call.batch()).batch_id
    totals: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(STATE_NAMES))
    async with streaming.lists:
        rows = await call.services.database.read("group_counts", batch=batch_id)
        shares = ((path, counts) for innermost, *counts in rows for path in enclosing(innermost))
        async for path, counts in paced(shares):
            totals[path] = [a + int(b) for a, b in zip(totals[path], counts, strict=True)]
        # With a NUL for the slash, each group comes just before those beneath it.
        paths = await asyncio.to_thread(sorted, totals, key=lambda path: path.replace("/", "\0"))
        sums = ((path, totals[path]) for path in paths)
        views = (GroupView(p, sum(n), not count_in(UNFINISHED, n), name_counts(n)) for p, n in sums)
        return await streaming.send_list(call.request, "groups", views, {})


async def group_of(call: Call, batch_id: int) -> str:
    """The group that the request's path names, which must have jobs."""
    group = call.request.match_info["group"]
    rows = await call.services.database.read("group_counts", batch=batch_id)
    if not any(in_group(row.group_path, group) for row in rows):
        raise not_found(f"group {group[:255]!r} in batch {batch_id}")
    return group


class CancelQuery(Query):
    force: bool = False


@routes.add("POST", "/batches/{batch}/cancel", "user")
async def cancel_batch(call: Call, query: CancelQuery) -> Changed:
    """Cancel a batch. `force` includes its always_run jobs."""
    batch_id = (await call.batch()).batch_id
    return await call.ask(CancelBatch(batch_id, query.force))


@routes.add("POST", f"{GROUP}/cancel", "user")
async def cancel_group(call: Call, query: CancelQuery) -> Changed:
    """Cancel a group, and those beneath it."""
    batch_id = (await call.batch()).batch_id
    return await call.ask(CancelGroup(batch_id, await group_of(call, batch_id), query.force))


@routes.add("POST", "/cancel", "user")
async def cancel_many(
    call: Call, query: CancelQuery, body: CancelChoice
) -> Annotated[Response, Cancelled]:
    """Cancel by ids, name, pool, user or instance, all of yours, or everyone's.

    `pool` and `instance` mean your jobs there, or for an admin everyone's. `user` and `instance`
    also narrow any other choice. It covers every submission that was acknowledged before it.
    """
    body.force |= query.force
    return await call.ask(CancelMany(body, await check_choice(call, body)), pool=body.pool)


async def check_choice(call: Call, body: BatchChoice) -> bool:
    """Gives whether it is among everyone's batches, and not only the caller's."""
    chosen = sum(
        map(bool, (body.batches is not None, body.name, body.pool, body.all, body.all_users))
    )
    if chosen > 1 or not (chosen or body.user or body.instance):
        raise invalid("body", "give exactly one of batches, name, pool, all and all_users")
    if not call.caller.admin and (body.all_users or body.user not in (None, call.caller.name)):
        field = "all_users" if body.all_users else "user"
        raise Problem(403, "forbidden", f"{field}: only an admin may choose everyone's batches")
    if body.pool and body.pool not in await call.services.directory.pools():
        raise not_found(f"pool {body.pool}")
    for batch_id in body.batches or ():
        await call.owner_of(batch_id)
    is_wide = body.all_users or body.pool or body.user or (body.instance and not body.all)
    return call.caller.admin and bool(is_wide)


@routes.add("DELETE", "/batches/{batch}", "user")
async def delete_batch(call: Call) -> Changed:
    """Cancel a batch, always_run jobs too, and remove it with its logs. Its usage stays."""
    if answer := await call.repeated():
        return answer
    batch_id = (await call.batch()).batch_id
    return await call.ask(DeleteBatch(batch_id))


class Delivery(Struct):
    event: str
    state: Literal["due", "sent", "told with the end", "given up"]
    tries: int
    error: str | None
    next_try: str | None


class NoticeView(Struct):
    to: str
    on: tuple[Event, ...]
    messages: list[Delivery]


class Notices(Struct):
    notify: list[NoticeView]


@routes.add("GET", "/batches/{batch}/notifications", "user")
async def list_notifications(call: Call) -> Notices:
    """Its `notify`, without the services' URLs, and the messages that each has been owed."""
    database, batch_id = call.services.database, (await call.batch()).batch_id
    views = [
        NoticeView(without_secrets(notice.to), notice.events, [])
        for row in await database.read("bare_batches_by_id", ids=[batch_id])
        for notice in batch_record(row).notify
    ]
    if not views:
        return Notices([])
    for row in await database.read("notifications_about", about=str(batch_id)):
        delivery = Delivery(row.event, "due", row.tries, row.error, format_time(row.due))
        if row.due is None:
            delivery.state = (
                "given up" if row.error else "sent" if row.tries else "told with the end"
            )
        views[row.number].messages.append(delivery)
    return Notices(views)
