"""One seed's life: faults and work at random, and then none but work, until all has ended."""

import contextlib
from functools import partial

from msgspec import Raw
from msgspec.json import encode

from fairq.db.database import StoreError
from fairq.model import format_time
from fairq.model.keys import make_key, split_key
from fairq.model.records import Resize
from fairq.model.requests import (
    CancelBatch,
    CancelJob,
    Hold,
    PutPool,
    PutProject,
    PutSchedule,
    PutUser,
    Release,
    Requeue,
    SetFreeze,
    Update,
)
from fairq.model.schedules import ScheduleChanges
from fairq.model.states import FINISHED, PENDING, RUNNING

from ..support.scenario import plan_of
from ..support.turns import ScriptedWorker, fail_next_commit
from . import uploads
from .checks import LICENCES, Observer
from .graphs import random_batch
from .unattended import NOTIFY
from .workers import Worker

# How the turn of a driver that was replaced fails. What it reads may not fit its memory.
REPLACED = (StoreError, KeyError, AssertionError)
EVERYONE = ["a", "b"]
STEPS = 80
CALM_STEPS = 1500
EVENTS = {
    "submit": 2,
    "add": 2,
    "cancel": 1,
    "cancel_job": 1,
    "hold": 1.5,
    "release": 2,
    "update": 2,
    "requeue": 1.5,
    "freeze": 1,
    "reorganise": 1,
    "maintenance": 0.3,
    "fire": 3,
    "end_job": 14,
    "tick": 3,
    "step_clock": 1,
    "redial": 3,
    "restart_worker": 0.5,
    "replace_worker": 1,
    "refuse_job": 2,
    "silence": 0.5,
    "bad_commit": 1.5,
    "crash": 0.5,
    "tidy": 0.5,
    "nothing": 3,
}


class World:
    """`ever` are all the workers that there have been."""

    events, steps = EVENTS, STEPS

    def __init__(self, rig, random, stack):
        self.rig, self.random, self._waits, self.ran = rig, random, stack, set()
        self.ever = [Worker(f"w{cores}", cores, random, self.ran) for cores in (2, 3, 4, 5)]
        self.seen, self._updated = Observer(rig, self.ever), set()

    @property
    def workers(self):
        return self.ever

    async def storm(self):
        for user in "ab":
            await self.rig.ask(PutUser(user, {}))
        policy = {"starvation_age": "1m", "resources": {"licence": LICENCES}}
        await self.rig.ask(PutPool("default", policy | {"rates": {"core_hour": 60}}))
        for project in ("institute", "lab"):
            await self.rig.ask(PutProject(project, {"on_budget": "hold", "members": EVERYONE}))
        await self._schedule()
        for worker in self.workers:
            worker.dial(self.rig.driver.links)
        events = self.random.choices([*self.events], [*self.events.values()], k=self.steps)
        for event in ["submit", *events]:
            await getattr(self, event)(self.random.choice(self.workers or [None]))
            await self.step(faulty=True)

    async def _schedule(self):
        pick, entry = self.random.choice, random_batch(self.random)[0][0]
        self._scheduled = entry | {"count": 1}
        batch = {"jobs": [{"command": "x", **self._scheduled}], "notify": NOTIFY}
        changes = ScheduleChanges("* * * * *", batch=Raw(encode(batch)))
        changes.if_missed = pick(["latest", "skip", "all"])
        changes.if_running = pick(["skip", "wait", "submit"])
        await self.rig.ask(PutSchedule("a", "s", changes))

    async def fire(self, _):
        """Perhaps again, before the driver has taken the first in."""
        self.rig.now += self.random.choice([0, 60_000, 400_000])
        for _ in range(self.random.randint(1, 2)):
            for request, plan in await self.rig.fire_schedules():
                self.expect(request, plan, [(set(), dict(self._scheduled))])

    async def calm(self):
        await self.ask(SetFreeze(False, None))
        await self.ask(PutProject("institute", {"budget": None, "max_running": None}))
        await self.ask(PutProject("lab", {"members": EVERYONE}))
        await self.ask(PutPool("default", {"maintenance": None}))
        await self.step(faulty=False)
        for batch in self.seen.batches:
            await self.ask(Update(Resize(), not_before=1, batch_id=batch))
        for worker in self.workers:
            worker.dial(self.rig.driver.links)
        for _ in range(CALM_STEPS):
            self.rig.now += 2_000
            await self._free_what_is_stopped()
            await self._give_up_the_replaced()
            for worker in self.workers:
                for attempt in list(worker.running):
                    worker.end(attempt, 0)
            await self.step(faulty=False)
            if not (self.rig.driver.cluster.batches or self.seen.asked):
                assert all(state in FINISHED for state, _ in self.seen.jobs.values())
                await uploads.check_nothing_is_left(self.rig)
                return
        raise AssertionError("the work never ended")

    async def _give_up_the_replaced(self):
        for worker in (worker for worker in self.workers if worker.is_turned_away):
            await self.silence(worker)
            worker.dial(self.rig.driver.links)

    async def _free_what_is_stopped(self):
        """Only what is held, or says that it waits in vain. Any other wait must end by itself."""
        for number, batch in [] if self.seen.asked else [*self.rig.driver.cluster.batches.items()]:
            waits = batch.record.conditions
            if any(line.held for line in batch.lines):
                await self.ask(Release(batch_id=number))
            if (waits and waits.is_stuck) or any(
                n.stuck and n.counts[PENDING] for n in batch.lines
            ):
                await self.ask(Update(Resize(), depends_on=(), batch_id=number))

    async def step(self, faulty):
        """Some messages, the sweeps, and at most one turn that can place."""
        driver, random = self.rig.driver, self.random
        for worker in self.workers:
            if faulty and (worker.wire is None or worker.wire.closed) and random.random() < 0.4:
                worker.dial(driver.links)
            for _ in range(random.randint(0, 3) if faulty else 10):
                worker.deliver(faulty)
        for step in (
            driver.cancel_ready,
            driver.cancel_running,
            driver.cancel_orphans,
            driver.schedule,
        ):
            if not faulty or random.random() < 0.7:
                with contextlib.suppress(StoreError):
                    await step()
        vars(self.rig.database).pop("transaction", None)  # A planted fault that nothing met.
        await self.seen.check()

    async def ask(self, change, jobs=None, user="admin"):
        self.expect(await self.rig.record(change, user), change, jobs)

    def expect(self, request, change, jobs):
        wait = self._waits.enter_context(self.rig.driver.answers.watch(request))
        self.seen.asked[request] = change, jobs, wait

    def _batch(self):
        return self.random.choice([*self.seen.batches] or [None])

    def random_batch(self):
        return random_batch(self.random)

    def terms(self):
        return {}

    async def submit(self, _):
        entries, jobs = self.random_batch()
        limit = self.random.choice([None, None, 2])
        batch = {"project": self.random.choice(["default", "institute", "lab"])}
        batch |= self.terms()
        batch["notify"] = self.random.choice([NOTIFY, []])
        if (way := self.random.random()) < 0.1:
            batch["held"] = True
        elif way < 0.2:
            batch["not_before"] = format_time(self.rig.driver.clock() + 30_000)
        elif way < 0.3:
            batch |= {"name": "only", "singleton": True}
        elif way < 0.55 and self._batch():
            batch |= {
                "depends_on": self._dependencies(),
                "needs": self.random.choice(["all", "any"]),
            }
            batch["if_unmet"] = self.random.choice(["cancel", "wait"])
        elif way < 0.7 and (other := self._batch()):
            size = len(self.seen.batches[other])
            if len(jobs) > size:
                entry = entries[0] | {"count": self.random.randint(1, size)}
                entries, jobs = [entry], [(set(), entry)] * entry["count"]
            parents = [b for b, theirs in self.seen.batches.items() if len(theirs) >= len(jobs)]
            batch["depends_on"] = [
                self._each(parent, len(jobs)) for parent in (other, self.random.choice(parents))
            ]
            batch["if_unmet"] = self.random.choice(["cancel", "wait"])
        entries = [{"command": "x", **entry} for entry in entries]
        make_plan = partial(plan_of, *entries, cancel_after_n_failures=limit, **batch)
        await uploads.submit(self, make_plan, jobs, self.random.choice("ab"))

    def _each(self, parent, n_jobs):
        offset = self.random.randint(0, len(self.seen.batches[parent]) - n_jobs)
        on = self.random.choice(["success", "success", "any", "failure", "start"])
        return {"batch": parent, "each": True, "offset": offset, "on": on}

    def _dependencies(self):
        pick, others = self.random.choice, {self._batch(), self._batch()}
        return [
            {
                "batch": other,
                "on": pick(["success", "failure", "any", "any", "start"]),
                "job": pick([None, self.random.randint(1, len(self.seen.batches[other]))]),
            }
            for other in sorted(others)
        ]

    async def requeue(self, _):
        started = [key for key, (_, attempts) in self.seen.jobs.items() if attempts]
        running = [key for key in started if self.seen.jobs[key][0] == RUNNING]
        # One that had ended before an update may keep what it had.
        started = [key for key in started if split_key(key)[0] not in self._updated]
        if keys := self.random.choice([started, running]):
            await self.ask(
                Requeue(*split_key(self.random.choice(keys)), self.random.random() < 0.3)
            )

    async def add(self, _):
        if (batch := self._batch()) and not self.seen.asked:
            entries, jobs = random_batch(self.random, self.seen.batches[batch])
            staged = await uploads.with_faults(self, partial(self.rig.stage, batch, *entries))
            await self.step(faulty=True)  # Parents may end while the update is staged.
            await self.ask(staged, jobs)

    async def cancel(self, _):
        if batch := self._batch():
            await self.ask(CancelBatch(batch, force=self.random.random() < 0.3))

    async def cancel_job(self, _):
        if batch := self._batch():
            number = self.random.randint(1, len(self.seen.batches[batch]))
            await self.ask(CancelJob(make_key(batch, number)))

    def _scope(self):
        batch = self._batch()
        job = batch and {"job_id": self.random.randint(1, len(self.seen.batches[batch]))}
        return batch and {"batch_id": batch} | self.random.choice([{}, {"group": "g"}, job, job])

    async def hold(self, _):
        if scope := self._scope():
            await self.ask(Hold(**scope))

    async def release(self, _):
        if scope := self._scope():
            await self.ask(Release(**scope))

    async def update(self, _):
        if scope := self._scope():
            self._updated.add(scope["batch_id"])
            pick = self.random.choice
            memory = pick([None, (2**20,), (2**38,)])
            change = Update(
                Resize(pick([None, 500, 2000]), memory, timeout=pick([None, (5_000,)])), **scope
            )
            if len(scope) == 1:
                change.priority = pick([None, -1, 1])
                change.not_before = pick([None, None, self.rig.driver.clock() + 30_000])
                change.max_running = pick([None, None, 1, 3])
            await self.ask(change)

    async def freeze(self, _):
        await self.ask(SetFreeze(self.random.random() < 0.4, None))

    async def reorganise(self, _):
        pick = self.random.choice
        members = pick([EVERYONE, EVERYONE, ["a"]])
        await self.ask(PutProject("lab", {"parent": pick([None, "institute"]), "members": members}))
        limits = {"max_running": pick([None, 1, 2]), "budget": pick([None, None, 1])}
        period = {"budget_period": pick(["all", "month"])}
        await self.ask(PutProject("institute", limits | period))

    async def maintenance(self, _):
        """It is called off when the storm is over, as the clock may have stepped back a day."""
        start, until = (format_time(self.rig.driver.clock() + ms) for ms in (1_000, 30_000))
        await self.ask(PutPool("default", {"maintenance": [{"from": start, "until": until}]}))

    async def end_job(self, worker):
        if worker and worker.running:
            worker.end(self.random.choice([*worker.running]), int(self.random.random() < 0.15))

    async def tick(self, _):
        self.rig.now += self.random.choice([1, 1_500, 60_000])

    async def step_clock(self, worker):
        self.rig.step += self.random.choice([-86_400_000, -3_600_000, 5_000, 86_400_000])
        if self.random.random() < 0.3:
            await self.bad_commit(worker)
            await self.step(faulty=False)
        await self.step(faulty=False)

    async def redial(self, worker):
        if worker:
            worker.dial(self.rig.driver.links)

    async def restart_worker(self, worker):
        """The server turns the new one away until it has given the last one up."""
        worker.restart()

    async def replace_worker(self, worker):
        if worker:
            worker.take_over(is_unsure=self.random.random() < 0.3)

    async def refuse_job(self, worker):
        if worker and worker.running:
            worker.end(self.random.choice([*worker.running]), 1, has_begun=False)

    async def silence(self, worker):
        """It runs on, unheard, for longer than the instance timeout."""
        if worker:
            worker.hang_up()
        self.rig.now += 1_000  # It outlasts every lease.
        for _ in range(11):
            for other in self.workers:
                if other is not worker:
                    self.rig.driver.links.silence.pop(other.name, None)
            await self.rig.driver.monitor()

    async def bad_commit(self, _):
        fail_next_commit(self.rig.database, takes_effect=self.random.random() < 0.5)

    async def take_over(self):
        await self.rig.start_driver()
        for worker in self.workers:
            worker.hang_up()

    async def crash(self, _):
        """Another driver takes over. The old one was only paused, and tries to go on."""
        old = self.rig.driver
        await self.take_over()
        ScriptedWorker(old.links, "zombie", 1)
        try:
            while await old.schedule():
                pass
        except REPLACED:
            return
        raise AssertionError("a driver that was replaced has committed")

    async def tidy(self, _):
        await self.rig.tidy()

    async def go_on(self, _):
        await self.step(faulty=True)

    async def nothing(self, _):
        pass
