"""What follows what: a batch's steps, and the jobs for which one waits."""

from typing import Any

import msgspec
from msgspec import Struct

from ...db.database import Database, Row
from ...db.records import batch_record
from ...db.search import NAME_COLUMNS, JobSearch, Where, name_of, read_job
from ...model import STRIDE, make_key, split_key
from ...model.attributes import decode_attributes
from ...model.specs import ROW, JobSpec
from ...model.states import FINISHED, PENDING, STATE_NAMES, UNFINISHED
from ...runtime.fairness import give_way
from ...submission.steps import PipelineStep, Steps
from ..http import Call, Routes, streaming
from ..intake.earlier import key_spans
from .jobs import job_row

routes = Routes()

PARENTS_NAMED = 10
_RANK = "COALESCE(JSON_EXTRACT(CAST(o.spec AS CHAR), '$.first_rank'), 0) + j.id - j.origin"


class Pipeline(Struct):
    """It has no steps if no job waits for another, or if there are too many to draw."""

    steps: list[PipelineStep]


@routes.add("GET", "/batches/{batch}/steps", "user")
async def list_steps(call: Call) -> Pipeline:
    """Its jobs by name, with their states and the steps that they follow. It reads every job."""
    database, batch_id, steps = call.services.database, (await call.batch()).batch_id, Steps()
    extent = await database.read_one("batch_extent", id=batch_id)
    if not (extent and extent.n_barriers):
        return Pipeline([])
    async with streaming.lists:
        for span in key_spans(batch_id, int(extent.n_jobs)):
            for key, name, stored, *after in await database.read("entries_between", **span):
                parents = [each for text in after if text for each in msgspec.json.decode(text)]
                steps.add(key % STRIDE, name, decode_attributes(stored).get(ROW), parents)
            if steps.are_too_many:
                return Pipeline([])
            for origin, state, count in await database.read("states_between", **span):
                steps.count(origin % STRIDE, state, count)
            await give_way()
    return Pipeline(steps.linked())


class Parent(Struct):
    batch_id: int
    job_id: int
    name: str | None
    state: str


class Parents(Struct):
    jobs: list[Parent]


@routes.add("GET", "/batches/{batch}/jobs/{job}/parents", "user")
async def list_parents(call: Call) -> Parents:
    """The first ten unfinished jobs for which a Pending one waits."""
    database, (owner, key) = call.services.database, await call.job()
    if (await job_row(call, key, columns="")).state != PENDING:
        return Parents([])
    async with streaming.lists:
        rows = await _in_own_batch(database, key)
        [batch] = map(batch_record, await database.read("bare_batches_by_id", ids=[owner.batch_id]))
        followed = batch.conditions.followed if batch.conditions else ()
        for each in followed[:PARENTS_NAMED]:
            parent = make_key(each.batch, key % STRIDE + each.offset)
            row = await read_job(database, parent, 0, NAME_COLUMNS)
            if row and row.state not in FINISHED:
                rows.append(row)
    named = rows[:PARENTS_NAMED]
    return Parents([Parent(*split_key(r.id), name_of(r), STATE_NAMES[r.state]) for r in named])


async def _in_own_batch(database: Database, key: int) -> list[Row]:
    [(origin, encoded)] = await database.read("job_spec", id=key)
    [(update,)] = await database.read("update_of_job", id=key)
    spec, batch_id = msgspec.json.decode(encoded, type=JobSpec), key // STRIDE
    if not (spec.after or spec.after_each):
        return []
    wanted: dict[str, Any] = {
        "ids": [make_key(batch_id, job) for job in spec.after if isinstance(job, int)],
        "names": [name for name in spec.after if isinstance(name, str)],
        "arrays": [*spec.after_each],
        "rank": spec.first_rank + key - origin,
        "until": make_key(batch_id, spec.after_until or STRIDE - 1),
    }
    by_name = f"o.name IN :names OR (o.name IN :arrays AND {_RANK} = :rank)"
    search = JobSearch(
        Where().add("b.id = :batch", batch=batch_id),
        Where().add("l.update_number <= :update", update=update),
        Where().add(f"(j.id IN :ids OR (j.origin <= :until AND ({by_name})))", **wanted),
        UNFINISHED,
        attributes_up_to=2**17,
        columns=NAME_COLUMNS,
    )
    return [row for _, row in await search.page(database, None, 0, PARENTS_NAMED)]
