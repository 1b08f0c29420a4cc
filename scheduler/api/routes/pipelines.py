"""What follows what: a batch's entries gathered by name into steps, and the parents of a job."""

from bisect import bisect_right
from typing import Any

import msgspec
from msgspec import Struct

from ...db.database import Database, Row
from ...db.records import batch_record
from ...db.search import NAME_COLUMNS, JobSearch, Where, name_of, read_job
from ...driver.view import Inquiry
from ...model import STRIDE, make_key, split_key
from ...model.attributes import decode_attributes
from ...model.specs import ROW, JobSpec, around_row, step_name
from ...model.states import FINISHED, PENDING, STATE_NAMES, UNFINISHED, WAITING
from ...model.views import Waiting
from ...runtime.fairness import give_way
from ..http import Call, Routes, streaming
from ..intake.earlier import key_spans
from .jobs import job_row, jobs_in

routes = Routes()

PARENTS_NAMED = 10
_RANK = "COALESCE(JSON_EXTRACT(CAST(o.spec AS CHAR), '$.first_rank'), 0) + j.id - j.origin"
_OF_A_PARENT = f"{NAME_COLUMNS} line memory timeout"
MOST_STEPS, MOST_ENTRIES = 40, 200_000


class PipelineStep(Struct):
    """Jobs of no name are in the step whose name is empty. `pattern` is its jobs' name, with
    `{row}` for their rows of a sheet, as /jobs takes it for `step`."""

    name: str
    pattern: str
    counts: dict[str, int]
    after: list[str]


class Steps:
    """Entries are added in the order of their ids."""

    def __init__(self) -> None:
        self._steps: dict[str, PipelineStep] = {}
        self._firsts: list[int] = []
        self._of_entry: list[PipelineStep] = []
        self._of_name: dict[str, PipelineStep] = {}
        self._parents: dict[str, set[str | int]] = {}

    @property
    def are_too_many(self) -> bool:
        links = sum(map(len, self._parents.values()))
        return len(self._steps) > MOST_STEPS or max(links, len(self._firsts)) > MOST_ENTRIES

    def add(self, first: int, name: str | None, row: str | None, parents: list[str | int]) -> None:
        own = pattern = name or ""
        if around := row and around_row(own, row):
            own, pattern = step_name(*around), "{row}".join(around)
        if own not in self._steps:
            self._steps[own] = PipelineStep(own, pattern, dict.fromkeys(STATE_NAMES, 0), [])
            self._parents[own] = set()
        self._firsts.append(first)
        self._of_entry.append(self._steps[own])
        self._of_name[name or ""] = self._steps[own]
        self._parents[own].update(parents)

    def _of_job(self, job_id: int) -> PipelineStep:
        return self._of_entry[bisect_right(self._firsts, job_id) - 1]

    def count(self, job_id: int, state: int, count: int) -> None:
        self._of_job(job_id).counts[STATE_NAMES[state]] += count

    def linked(self) -> list[PipelineStep]:
        for name, step in self._steps.items():
            parents = self._parents[name]
            found = (
                self._of_job(p) if isinstance(p, int) else self._of_name.get(p) for p in parents
            )
            step.after = sorted({parent.name for parent in found if parent} - {name})
        return [*self._steps.values()] if any(step.after for step in self._steps.values()) else []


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
    waiting: Waiting | None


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
            row = await read_job(database, parent, 0, _OF_A_PARENT)
            if row and row.state not in FINISHED:
                rows.append(row)
    named = rows[:PARENTS_NAMED]
    why = (await call.services.inquire(Inquiry(job_reasons=jobs_in(WAITING, named)))).job_reasons
    return Parents(
        [Parent(*split_key(r.id), name_of(r), STATE_NAMES[r.state], why.get(r.id)) for r in named]
    )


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
        columns=_OF_A_PARENT,
    )
    return [row for _, row in await search.page(database, None, 0, PARENTS_NAMED)]
