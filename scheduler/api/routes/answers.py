"""Waiting for the calls of an executor, and what they gave."""

from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from ...db.database import Database
from ...db.search import Where, read_jobs
from ...model import STRIDE, invalid, make_key
from ...model.decoding import parse_field
from ...model.details import Details
from ...model.limits import JOBS_AWAITED
from ...model.states import FINISHED, STATE_NAMES
from ...text.indices import Indices
from ..http import Call, Query, Routes, Seconds, streaming
from .jobs import ending_of

routes = Routes()

MOST_ANSWERS = 256
# From this length, a run of ids is read as a range and not as a list.
LONG_RUN = 100
_COLUMNS = "cause exit_code error details_of_call"


class _AnswerQuery(Query):
    jobs: Annotated[str, Meta(max_length=5_000)] = ""
    wait: Seconds = 0


class Answer(Struct):
    """`answer` has the outcomes of its calls. Long ones are a file of the batch instead."""

    job_id: int
    state: str
    exit_code: int | None
    error: str | None
    answer: bytes | None


class Answers(Struct):
    jobs: list[Answer]


@routes.add("GET", "/batches/{batch}/answers", "user")
async def get_answers(call: Call, query: _AnswerQuery) -> Answers:
    """Some of these `jobs` that have ended, such as `1-7,20`, each with what its calls gave.

    The jobs need not be there yet. `wait` holds the answer until one has ended, or that many
    seconds are up. `fairq.Executor` gets its results here.
    """
    batch_id, wanted = (await call.batch()).batch_id, parse_field("jobs", Indices.parse, query.jobs)
    if len(wanted) > JOBS_AWAITED or wanted.runs[-1][-1] >= STRIDE:
        raise invalid("jobs", f"must be at most {JOBS_AWAITED:,} ids, each below {STRIDE:,}")
    read = partial(_ended, call.services.database, make_key(batch_id), wanted)
    with call.services.driver.changed_jobs.watch(make_key(batch_id)) as watch:
        return Answers(await call.hold(watch, read, bool, query.wait))


async def _ended(database: Database, base: int, wanted: Indices) -> list[Answer]:
    listed, ranges = list[int](), list[range | list[int]]()
    for run in wanted.runs:
        if len(run) >= LONG_RUN and run.step == 1:
            ranges.append(range(base + run.start, base + run.stop))
        else:
            listed += (base + job_id for job_id in run)
    found, has_ended = list[Answer](), Where().add(f"j.state IN {FINISHED}")
    async with streaming.lists:
        for keys in [listed, *ranges]:
            if room := MOST_ANSWERS - len(found):
                for row in await read_jobs(database, keys, _COLUMNS, has_ended, limit=room):
                    answer = Details.decode(row.details_of_call).answer
                    found.append(
                        Answer(row.id - base, STATE_NAMES[row.state], *ending_of(row), answer)
                    )
    return found
