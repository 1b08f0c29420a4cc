import asyncio
import re
from contextlib import nullcontext
from pathlib import Path

import pytest

from fairq.db import discarding, mysql, sqlite, staging
from fairq.db.checks import stored_problems
from fairq.db.database import StoreError, named
from fairq.db.opening import connect, migrate, open_database
from fairq.db.queries import LONG_SECONDS, deadline_of, named_queries, slots_of
from fairq.model.keys import make_key
from fairq.model.limits import LIMITS

from ..support.scenario import plan_of
from ..support.turns import open_rig

pytestmark = pytest.mark.every_database

KEY = make_key(2, 7)
PARAMETERS = {
    **dict.fromkeys(("attempts", "losses", "retries", "cause", "remaining", "failed"), 0),
    **dict.fromkeys(("key", "waiter", "number"), 0),
    **dict.fromkeys(("state", "attempt", "stage", "forced", "finished_at"), 1),
    **dict.fromkeys(("after", "low", "id", "job"), KEY),
    "ids": [KEY, KEY + 1, KEY + 9],
    "line": make_key(2),
    "high": make_key(3),
    "limit": 50,
    "skip": 0,
}
HOT = [
    "pending_requests",
    "jobs_of_line",
    "jobs_by_key",
    "specs_by_origin",
    "barriers_by_key",
    "earliest_backoffs",
    "lines_of_batches",
    "running_attempts",
    "set_job_states",
    "set_barrier_counts",
    "delete_barriers",
    "job_page",
    "job_spec",
    "attempts_of_job",
    "job_keys_between",
    "edges_by_waiter",
    "edges_by_parent",
    "delete_numbered_edges",
    "any_edge_to",
]
# Reading an index from its start is no scan when a LIMIT ends it.
SCAN_OR_SORT = re.compile(
    r"SCAN (?!json_each|backoffs USING COVERING INDEX)|TEMP B-TREE"
    r"|type=ALL|(?<!backoffs )type=index |filesort|temporary"
)


async def explain(database, query, /, **params):
    """The steps of a query's plan, in the database's own words."""
    if isinstance(database, sqlite.SQLite):
        sql = f"EXPLAIN QUERY PLAN {sqlite._sql(query, slots=slots_of(params))}"
        return [step[-1] for step in database._writer.execute(sql, sqlite._bind(params))]
    async with database.transaction() as transaction:
        rows = await transaction.fetch(
            query, f"EXPLAIN FORMAT=TRADITIONAL {mysql._sql(query, params)}"
        )
        steps = named(transaction._cursor, rows)
    return [f"{s.table} type={s.type} key={s.key} {s.Extra}" for s in steps]


async def test_no_hot_query_scans_or_sorts(rig):
    chain = [{"after": [n + 1]} for n in range(1500)]
    for _ in range(3):
        await rig.submit({"count": 1500}, *chain)
    for _ in range(3):
        await rig.submit({"count": 1500}, depends_on=[{"batch": 2, "each": True}])
    worker = rig.worker(cores=200)
    await rig.settle()
    worker.end_all()
    await rig.settle()

    async def faults(query):
        names = re.findall(r":(\w+)", named_queries()[query])
        plan = await explain(rig.database, query, **{name: PARAMETERS[name] for name in names})
        assert plan
        return [step for step in plan if SCAN_OR_SORT.search(step)]

    assert {query: await faults(query) for query in HOT} == {query: [] for query in HOT}
    assert await faults("check_job_attempts"), "the test must be able to see a scan"


def test_only_a_query_that_is_marked_has_the_long_deadline():
    long = ("move_lines", "check_line_counts", "count_jobs", "migration", "dump", "load")
    short = ("move_jobs", "move_instance", "count_schedules", "commit")
    assert {deadline_of(query) for query in long} == {LONG_SECONDS}
    assert {deadline_of(query) for query in short} == {LIMITS.database_seconds}


def test_every_named_query_is_used():
    source = "".join(path.read_text() for path in Path("scheduler").rglob("*.py"))
    assert [name for name in named_queries() if f'"{name}"' not in source] == []


async def test_an_interrupted_migration_can_be_run_again(rig):
    batch = await rig.submit({"count": 3})
    async with rig.database.transaction() as transaction:
        await transaction.run_ddl("DELETE FROM schema_versions")
    await migrate(rig.database)
    assert await rig.states(batch) == ["Ready"] * 3


async def test_a_migration_that_stopped_after_any_statement_can_be_run_again(new_database, db_kind):
    for stop_after in (1, 2, 9, 20):
        async with connect(url := new_database(db_kind)) as database:
            await database.take_lead()
            calls, observed = iter(range(stop_after + 2)), database.observe
            database.observe = lambda name, _, calls=calls: name == "migration" and next(calls)
            with pytest.raises((StopIteration, RuntimeError)):
                await migrate(database)
            database.observe = observed
        async with open_rig(url) as rig:
            assert await rig.states(await rig.submit({"count": 40})) == ["Ready"] * 40


async def test_a_newer_schema_is_refused_untouched(db_url):
    async def contents():
        async with connect(db_url) as database:
            return [part async for part in database.dump()]

    async with open_database(db_url) as database, database.transaction() as transaction:
        await transaction.run_ddl("INSERT INTO schema_versions VALUES (999)")
    before = await contents()
    with pytest.raises(StoreError, match="schema version 999"):
        async with open_database(db_url):
            pass
    assert await contents() == before


async def test_another_programs_table_is_not_adopted(db_url):
    async with connect(db_url) as database:
        await database.take_lead()
        async with database.transaction() as transaction:
            await transaction.run_ddl("CREATE TABLE settings (theirs INTEGER)")
        with pytest.raises(StoreError, match="table settings that fairq did not make"):
            await migrate(database)


async def test_a_transaction_that_raises_leaves_nothing(rig):
    with pytest.raises(KeyError):
        async with rig.database.transaction() as transaction:
            await transaction.write("set_last_batch", last_batch=9)
            raise KeyError
    assert await rig.database.read_one("sequences") == (0, 0)


async def test_changes_run_in_order_before_a_read_or_the_commit(rig):
    async with rig.database.transaction() as transaction:
        await transaction.write_each("set_last_batch", [{"last_batch": 8}, {"last_batch": 9}])
        assert await transaction.read_one("sequences") == (9, 0)
        await transaction.write_rows("add_backoffs", [(1, 5), (2, 6)])
        assert await transaction.write("delete_backoffs", ids=[1, 3]) == 1
        await transaction.write_each("delete_backoffs", [{"ids": [2]}])
        await transaction.write_rows("add_backoffs", [(4, 7)])
    assert await rig.database.read("earliest_backoffs", limit=9) == [(4, 7)]


async def test_a_change_that_fails_among_others_is_named_and_leaves_nothing(rig):
    with pytest.raises(StoreError, match="add_backoffs failed"):
        async with rig.database.transaction() as transaction:
            await transaction.write_each("set_last_batch", [{"last_batch": 8}])
            await transaction.write_rows("add_backoffs", [(1, 5), (1, 5)])
            await transaction.write_each("set_last_batch", [{"last_batch": 9}])
    assert await rig.database.read_one("sequences") == (0, 0)


async def test_text_is_stored_as_it_came(rig):
    name = "it's \\' \"%s\" :ids {x} ${y} \N{PILE OF POO}\n\x1a"
    batch = await rig.batch(await rig.submit({"name": name}, name=name, attributes={name: name}))
    assert (batch.name, batch.attributes) == (name, {name: name})


async def rows_in(rig, table):
    async with rig.database.transaction() as transaction:
        return (await transaction.run_ddl(f"SELECT COUNT(*) FROM {table}"))[0][0]


async def test_an_array_after_an_array_costs_their_sum_in_rows(rig):
    await rig.submit({"name": "a", "count": 3000}, {"count": 4000, "after": ["a"]})
    assert (await rows_in(rig, "jobs"), await rows_in(rig, "barriers")) == (7000, 8)


@pytest.mark.parametrize("count", [1, 5000])
async def test_concurrent_repeats_make_one_batch(rig, count):
    plans = [plan_of({"command": "x", "count": count}) for _ in range(8)]
    assert len(set(await asyncio.gather(*(rig.record(plan, key="k") for plan in plans)))) == 1
    await rig.settle()
    await rig.tidy()
    assert (await rows_in(rig, "batches"), await rows_in(rig, "jobs")) == (1, count)


async def test_a_batch_cut_short_is_never_seen_and_is_removed(rig, monkeypatch):
    await rig.record(plan_of({"command": "recorded, but not yet applied"}))

    async def fail(*_):
        raise StoreError("planted")

    monkeypatch.setattr(staging, "_write_requests", fail)
    with pytest.raises(StoreError):
        await rig.record(plan_of({"command": "x"}, {"command": "x", "count": 5000, "after": [1]}))
    assert await rig.database.read("batch_owner", id=2) in ([], ())

    found_at_start = await discarding.staged_batches(rig.database)
    assert found_at_start == [1, 2]
    rig.driver.recorder.abandoned += found_at_start
    await rig.tidy()
    assert [await rows_in(rig, t) for t in ("batches", "jobs", "barriers")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("damage", "report"),
    [
        ("UPDATE job_lines SET n_ready = 5", "counts of line 0 of batch 1"),
        ("UPDATE batches SET stage = 2", "batch 1 is complete with work left"),
        ("DELETE FROM attempts", "job 1.1 does not agree"),
        ("UPDATE instances SET state = 'Gone'", "job 1.1 runs on an instance that is gone"),
        ("UPDATE jobs SET state = 2 WHERE state = 1", "job 1.2 waits for a retry"),
    ],
)
async def test_the_check_finds_damage(rig, damage, report):
    rig.worker(cores=1)
    await rig.submit({"count": 2})
    await rig.assert_consistent()
    async with rig.database.transaction() as transaction:
        await transaction.write("lock_sequences", requests=0)
        await transaction.run_ddl(damage)
        assert any(report in problem for problem in await stored_problems(transaction))
        await transaction.run_ddl("ROLLBACK")


@pytest.mark.parametrize(
    ("kind", "is_refused"), [("nfs4", True), ("lustre", True), ("fuse.sshfs", True), ("xfs", False)]
)
async def test_sqlite_is_refused_where_its_locks_do_not_hold(
    tmp_path, monkeypatch, kind, is_refused
):
    (home := tmp_path / "my home").mkdir()
    (tmp_path / "link").symlink_to(home)
    mounted = str(home).replace(" ", r"\040")
    (mounts := tmp_path / "mounts").write_text(f"a / ext4 rw 0 0\nb:/x {mounted} {kind} rw 0 0\n")
    monkeypatch.setattr("fairq.runtime.files._MOUNTS", mounts)
    async with connect(f"sqlite://{tmp_path}/link/db") as database:
        with (
            pytest.raises(StoreError, match=f"is on {kind}.*--dir") if is_refused else nullcontext()
        ):
            await database.take_lead()
    assert (home / "db").exists() != is_refused
