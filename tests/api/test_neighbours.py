"""What one user's heavy requests cost, counted in statements, bytes and rounds of the loop."""

import asyncio
import tracemalloc

import pytest

from fairq.api.routes import logs
from fairq.model.limits import LIMITS
from fairq.model.specs import JobSpec
from fairq.submission.retry import Selection, jobs_of

from ..support.serving import eventually, serving

LARGE = {f"key{n}": "v" * 4000 for n in range(60)}


@pytest.fixture
async def served(tmp_path, db_url):
    async with serving(tmp_path, db_url) as made:
        for name in ("heavy", "light"):
            await made.add_user(name)
        yield made


async def most_have_arrived(served, calls):
    await eventually(lambda: len(served.services.open_calls) + sum(c.done() for c in calls) > 40)


async def test_a_read_does_not_wait_behind_anothers_searches(served):
    await served.submit("heavy", {"count": 20_000, "name": "a"})
    batch = await served.submit("light", {})
    searches = [asyncio.create_task(served.call("heavy", "GET", "/jobs?name=b")) for _ in range(60)]
    await most_have_arrived(served, searches)
    before = served.statements.count("job_page")
    await served.call("light", "GET", f"/batches/{batch}")
    assert served.statements.count("job_page") - before < 20
    await asyncio.gather(*searches)


async def test_a_small_submission_does_not_wait_behind_anothers_large_ones(served):
    flood = [asyncio.create_task(served.submit("heavy", {"count": 900})) for _ in range(60)]
    await most_have_arrived(served, flood)
    before = served.statements.count("add_requests")
    await served.submit("light", {})
    assert served.statements.count("add_requests") - before < 20
    await asyncio.gather(*flood)


@pytest.mark.parametrize("listed", ["jobs", "batches", "requests"])
async def test_a_list_of_large_items_takes_little_memory(served, listed):
    count = 200 if listed == "jobs" else 60
    if listed == "jobs":
        await served.submit("heavy", {"count": count, "attributes": LARGE})
    for _ in range(count * (listed != "jobs")):
        await served.submit("heavy", attributes=LARGE)
    tracemalloc.start()
    async with served.send("heavy", "GET", f"/{listed}?limit=1000") as response:
        size = sum([len(block) async for block in response.content.iter_any()])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.reset_peak()
    field = "state" if listed == "jobs" else "id"
    bare = await served.call("heavy", "GET", f"/{listed}?limit=1000&fields={field}")
    bare_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert size > count * 240_000
    assert max(peak, bare_peak) < size / 2
    assert len(bare[listed]) == count
    # Each of the two lists reads its page, and the first also reads the array's attributes, once.
    assert served.statements.count("job_page") == 3 * (listed == "jobs")
    [first] = (await served.call("heavy", "GET", f"/{listed}?limit=1"))[listed]
    assert first.get("result", first)["attributes"] == LARGE


async def test_a_log_is_read_once_for_all_its_followers(served, monkeypatch):
    monkeypatch.setattr(logs, "SECONDS_PER_CLIENT", 0)
    services, batch = served.services, await served.submit("heavy", {})
    path = f"/batches/{batch}/jobs/1/log?follow=true"
    followers = await asyncio.gather(*(served.send("heavy", "GET", path) for _ in range(100)))
    served.statements.clear()
    for line in range(5):
        await services.logs.write(key := batch * 10**8 + 1, 1, 2 * line, b"%d\n" % line, False)
        services.driver.changed_jobs.send(key)
        assert {await each.content.readline() for each in followers} == {b"%d\n" % line}
    assert served.statements.count("small_log") <= 10
    await served.call("heavy", "POST", f"/batches/{batch}/cancel")
    assert {await each.read() for each in followers} == {b""}


async def test_slow_uploads_hold_only_their_senders_threads_and_are_cut_off(served, monkeypatch):
    async def trickle():
        while True:
            yield b"x"
            await asyncio.sleep(0.05)

    async def upload(number):
        async with served.send(
            "heavy", "PUT", f"/projects/default/files/{number}", data=trickle()
        ) as reply:
            return reply.status

    uploads = [asyncio.create_task(upload(number)) for number in range(140)]
    await eventually(lambda: len(served.services.open_calls) == 140)
    assert (await served.call("light", "PUT", "/projects/default/files/f", data=b"abc"))[
        "size"
    ] == 3
    assert not any(each.done() for each in uploads)
    monkeypatch.setattr(LIMITS, "silence_seconds", 0.01)
    done, rest = await asyncio.wait(uploads, return_when=asyncio.FIRST_COMPLETED)
    assert done.pop().result() == 408
    for each in rest:
        each.cancel()


async def test_a_batch_past_a_limit_is_refused_before_a_row_is_written(served, monkeypatch):
    monkeypatch.setattr(LIMITS, "queued_jobs_per_user", 5_000)
    once = {"headers": {"Idempotency-Key": "once"}}
    batch = await served.call(
        "heavy", "POST", "/batches", body := {"jobs": [{"command": "x", "count": 3000}]}, **once
    )
    served.statements.clear()
    assert await served.call("heavy", "POST", "/batches", body, **once) == batch
    for path in ("/batches", f"/batches/{batch['id']}/jobs"):
        assert (await served.send("heavy", "POST", path, body)).status == 413
    assert not any(name.startswith("add_") for name in served.statements)


async def test_a_wait_ends_when_its_client_has_gone(served):
    batch = await served.submit("heavy", {})
    wait = asyncio.create_task(served.call("heavy", "GET", f"/batches/{batch}?wait=3600"))
    await eventually(lambda: served.services.open_calls)
    wait.cancel()
    await eventually(lambda: not served.services.open_calls)


async def test_a_trailing_space_makes_another_group(served):
    batch = await served.submit("light", {"group": "a"}, {"group": "a ", "count": 2})
    groups = (await served.call("light", "GET", f"/batches/{batch}/groups"))["groups"]
    assert [(group["group"], group["n_jobs"]) for group in groups] == [("a", 1), ("a ", 2)]
    assert len((await served.call("light", "GET", "/jobs?group=a"))["jobs"]) == 1


def test_a_retry_grows_with_its_entries_where_a_name_was_used_again():
    parents = {n: JobSpec("x", name="a") for n in range(1, 1001)}
    children = {n: JobSpec("x", after=("a",)) for n in range(1001, 2001)}
    entries = parents | children | {2001: JobSpec("x", name="a", count=500_000)}
    updates = {first: 1 + (first == 2001) for first in entries}
    runs = {first: [range(first, first + spec.count)] for first, spec in entries.items()}
    steps = list(jobs_of(Selection(entries, updates, runs)))
    assert len(steps) < 5 * len(entries)
    assert {(job.after, job.after_until) for job in steps if job and job.after} == {(("a",), 2000)}
