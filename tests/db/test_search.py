"""Conditions, and the one reader of jobs."""

import re
from functools import partial

import pytest

from fairq.db.search import _JOB_COLUMNS, ALL_KEYS, LISTED, Where, read_jobs
from fairq.model import make_key
from fairq.model.requests import Hold

from .test_store import SCAN_OR_SORT, explain

pytestmark = pytest.mark.every_database


@pytest.mark.parametrize(
    ("condition", "ids", "found"),
    [
        ("b.id IN :ids", None, [2, 1]),
        ("b.id IN :ids", [], []),
        ("b.id IN :ids", [1], [1]),
        ("(b.id = 2 OR b.id IN :ids)", [], [2]),
    ],
)
async def test_none_means_any_and_an_empty_list_matches_nothing(rig, condition, ids, found):
    for _ in range(2):
        await rig.submit({})
    where = Where().add(condition, ids=ids)
    rows = await where.read(rig.database, "find_batches", limit=9, skip=0)
    assert [row.id for row in rows] == found


async def test_jobs_are_read_by_span_or_by_key_and_staged_ones_never(rig):
    batch = await rig.submit({"count": 3, "name": "a"})
    await rig.ask(Hold(batch_id=batch, job_id=2))
    await rig.stage(batch, {})
    keys, everything = [make_key(batch, job) for job in (4, 3, 2, 1)], " ".join(_JOB_COLUMNS)
    rows = await read_jobs(rig.database, keys, everything)
    assert [(row.id, row.name) for row in rows] == [(key, "a") for key in keys[:0:-1]]
    assert rows[0]._fields == ("id", "state", *_JOB_COLUMNS)
    assert await read_jobs(rig.database, ALL_KEYS, everything) == rows
    assert await read_jobs(rig.database, ALL_KEYS, everything, limit=1, skip=1) == rows[1:2]
    assert not await read_jobs(rig.database, [], everything)


async def test_a_read_goes_by_key_and_joins_only_what_it_needs(rig):
    class Planner:
        read = partial(explain, rig.database)

    await rig.submit({"count": 6_000})
    worker = rig.worker(cores=200)
    await rig.settle()
    worker.end_all()
    await rig.settle()
    span = range(make_key(1), make_key(1, 2_000))
    # MariaDB makes a temporary table of a list of a thousand or more, and scans that.
    for keys in (span, list(span[:5]), list(span)):
        for columns, where, tables in (
            ("", None, "jl"),
            ("cause exit_code", None, "jla"),
            ("", Where().add("o.name = :name", name="a"), "jol"),
            (LISTED, None, "jola"),
            ("user_name started_at", None, "jlba"),
        ):
            plan = await read_jobs(Planner, keys, columns, where)
            steps = [step.removeprefix("SEARCH ") for step in plan]
            joined = [step[0] for step in steps if re.match(r"\w ", step)]
            assert (joined[0], sorted(joined)) == ("j", sorted(tables))
            of_tables = [step for step in plan if not step.startswith("<")]
            assert [step for step in of_tables if SCAN_OR_SORT.search(step)] == []
            if isinstance(keys, list):
                assert not any("rowid>" in step for step in plan)
