"""Random graphs under random events: the invariants hold at every step, and all work ends."""

import asyncio
import contextlib
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from fairq.core import graph, windows
from fairq.db.database import StoreError
from fairq.driver import passes
from fairq.model.keys import make_key
from fairq.model.requests import CancelBatch, CancelJob, SetFreeze

from .support.turns import fail_next_commit, open_rig

ENDED = {"Success", "Failed", "Error", "Cancelled"}
EVENTS = ["submit"] * 3 + ["succeed"] * 5 + ["fail", "time", "freeze", "cancel", "cancel job"]
EVENTS += ["add", "add", "redial", "restart", "silence", "bad commit"]


def random_batch(random, earlier=()):
    """Entries, and for each job its parents and whether it is always_run."""
    entries, jobs, named = [], list(earlier), {}
    for number, (_, entry) in enumerate(earlier, start=1):
        named.setdefault(entry["name"], []).append(number)
    for index in range(random.randint(1, 7)):
        name, count = f"n{len(earlier)}-{index // 2}", random.choice([1, 1, 2, 7])
        choices = [*(other for other in named if other != name), *range(1, len(jobs) + 1)]
        after = random.sample(choices, min(len(choices), random.randint(0, 2)))
        entry = {
            "name": name,
            "count": count,
            "after": after,
            "cpu": random.choice([1, 1, 2]),
            "memory": random.choice([None, "300Gi", "500Gi"]),
            "always_run": random.random() < 0.25,
            "preemptible": random.random() < 0.3,
            "timeout": random.choice([None, 1, 100]),
            "retries": random.choice([0, 0, 1]),
            "max_attempts": random.choice([1, 3]),
        }
        parents = {job for parent in after for job in named.get(parent, [parent])}
        named.setdefault(name, []).extend(range(len(jobs) + 1, len(jobs) + count + 1))
        jobs += [(parents, entry)] * count
        entries.append(entry)
    return entries, jobs


class World:
    def __init__(self, rig, random):
        self.rig, self.random = rig, random
        self.workers = [rig.worker(3, "w1"), rig.worker(2, "w2")]
        self.batches, self.seen, self.attempts = {}, {}, {}
        self.frozen, self.barred = False, set()

    async def happen(self, event):
        rig, random = self.rig, self.random
        worker, other = random.sample(self.workers, 2)
        batch = random.choice([0, *self.batches])
        if event == "submit":
            entries, jobs = random_batch(random)
            limit = random.choice([None, None, 2])
            user = random.choice("ab")
            self.batches[await rig.submit(*entries, user=user, cancel_after_n_failures=limit)] = (
                jobs
            )
        elif event == "add" and batch and not (await rig.batch(batch)).cancelled:
            entries, jobs = random_batch(random, self.batches[batch])
            staged = await rig.stage(batch, *entries)
            await self.happen("succeed")  # Parents may end while the update is staged.
            await rig.record(staged)
            await rig.driver.schedule()
            if len(await rig.states(batch)) == len(jobs):
                self.batches[batch] = jobs
        elif event in ("succeed", "fail") and worker.running:
            worker.end(random.choice(list(worker.running)), exit_code=int(event == "fail"))
        elif event == "time":
            rig.now += 1500
        elif event == "freeze":
            await rig.ask(SetFreeze(not self.frozen, None))
            self.frozen = not self.frozen
        elif event == "cancel" and batch:
            await rig.ask(CancelBatch(batch, force := random.random() < 0.3))
            jobs = enumerate(self.batches[batch], start=1)
            self.barred |= {
                make_key(batch, n) for n, job in jobs if force or not job[1]["always_run"]
            }
        elif event == "cancel job" and batch:
            await rig.ask(
                CancelJob(key := make_key(batch, random.randint(1, len(self.batches[batch]))))
            )
            self.barred.add(key)
        elif event == "redial":
            worker.dial()
        elif event == "restart":
            worker.restart()
        elif event == "silence":
            await rig.fall_silent(worker, other)
        elif event == "bad commit":
            fail_next_commit(rig.database, takes_effect=random.random() < 0.5)
            with contextlib.suppress(StoreError):
                await rig.driver.schedule()
            await rig.driver.schedule()
            worker.dial()
        steps = [rig.driver.schedule, rig.driver.cancel_ready, rig.driver.cancel_running]
        for step in random.sample(steps, random.randint(0, 3)):
            await step()

    async def check(self):
        await self.rig.assert_consistent()
        for batch, jobs in self.batches.items():
            span = {"low": make_key(batch), "high": make_key(batch + 1)}
            rows = await self.rig.database.read("job_page", **span, states=511, limit=1000, skip=0)
            states = dict(enumerate(await self.rig.states(batch), start=1))
            for number, ((parents, entry), row) in enumerate(zip(jobs, rows, strict=True), start=1):
                key, attempts = row[0], row[5]
                if self.seen.get(key) in ENDED:
                    assert states[number] == self.seen[key], "a job ends once"
                if attempts > self.attempts.get(key, 0):
                    assert not self.frozen, "started while frozen"
                    assert key not in self.barred, "started after its cancel"
                    assert attempts == 1 or entry["max_attempts"] > 1
                    allowed = ENDED if entry["always_run"] else {"Success"}
                    assert {states[parent] for parent in parents} <= allowed
                    assert {states[job] for job in ancestors(jobs, number)} <= ENDED
                self.seen[key], self.attempts[key] = states[number], attempts

    async def drain(self):
        await self.rig.ask(SetFreeze(False, None))
        self.frozen = False
        for worker in self.workers:
            worker.dial()
        for _ in range(300):
            await self.rig.settle()
            await self.check()
            if not self.rig.driver.cluster.batches:
                return
            self.rig.now += 10_000
            for worker in self.workers:
                worker.end_all()
        raise AssertionError("the work never ended")


def ancestors(jobs, number):
    found = set(jobs[number - 1][0])
    for earlier in range(number - 1, 0, -1):
        if earlier in found:
            found |= jobs[earlier - 1][0]
    return found


def test_invariants_hold_under_random_events(db_kind, new_database):
    async def live(random):
        async with open_rig(new_database(db_kind)) as rig:
            world = World(rig, random)
            for event in ["submit", *random.choices(EVENTS, k=50)]:
                await world.happen(event)
                await world.check()
            await world.drain()
            assert set(world.seen.values()) <= ENDED

    # Tiny bounds, so that small batches take the paths that huge ones do.
    @patch.multiple(graph, JOBS_PER_BARRIER=3, FEEDS_PER_BARRIER=2, FEEDS_PER_JOB=1)
    @patch.multiple(windows, FIRST_READ=2, LARGEST_READ=3, SMALLEST_READ=2)
    @patch.multiple(passes, RELEASES_PER_TURN=3, CANCELS_PER_TURN=2, BACKOFFS_PER_TURN=1)
    @settings(max_examples=20 if db_kind == "sqlite" else 4)
    @given(st.randoms(use_true_random=True))
    def check(random):
        asyncio.run(live(random))

    check()
