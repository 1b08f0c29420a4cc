"""The core alone, for tests that read as scenarios: no database, socket or clock."""

import itertools
from collections import Counter

import msgspec

from fairq.core.accounting import allocation
from fairq.core.autoscaling import private, scaling
from fairq.core.instances import lifecycle
from fairq.core.scheduling import cycle
from fairq.core.scheduling.estimates import Estimates
from fairq.core.scheduling.explain import why_waiting
from fairq.core.state import validate
from fairq.core.state.cluster import Cluster
from fairq.model import format_time
from fairq.model.keys import make_key
from fairq.model.messages import Hello, Offer, Result
from fairq.model.quantities import parse_duration, parse_size
from fairq.model.records import BatchRecord, Job
from fairq.model.settings import PoolSettings, ProjectSettings, UserSettings, merge
from fairq.model.specs import FEATURES, BatchSpec
from fairq.model.states import EVERYONE, READY
from fairq.submission.plan import Plan
from fairq.submission.requirements import PoolFacts


def plan_of(*jobs, sizes=(), **batch):
    spec = msgspec.json.decode(msgspec.json.encode({"jobs": jobs, **batch}), type=BatchSpec)
    return planned(spec, sizes)


def planned(spec, sizes=()):
    plan = Plan(spec, {"default": PoolFacts(PoolSettings(), list(sizes))})
    list(plan.build())
    list(plan.link({}))
    return plan


def offer(cores, memory="1Ti", gpus=0, labels=None, trust=EVERYONE, slots=256, **more):
    return Offer(int(cores * 1000), parse_size(memory), gpus, labels or {}, trust, slots, **more)


class Scenario:
    def __init__(self, **pool):
        self.cluster = Cluster()
        self.cluster.put_project("default", ProjectSettings())
        self.cluster.put_pool("default", PoolSettings(**pool))
        self.pool = self.cluster.pools["default"]
        self.jobs = {}
        self.jobs_read = 0
        self._last_batch = 0

    def add_worker(self, cores, name=None, lifetime=None, **more):
        name = name or f"w{len(self.cluster.instances) + 1}"
        hello = Hello(name, "first", offer(cores, **{"features": FEATURES} | more), [])
        hello.time_left = lifetime and parse_duration(lifetime)
        lifecycle.connect(self.cluster, "default", hello)
        return self.cluster.instances[name]

    def add_user(self, name, **settings):
        self.cluster.put_user(name, UserSettings(**settings))

    def add_project(self, name, **settings):
        self.cluster.put_project(name, ProjectSettings(**settings))

    def plan_maintenance(self, begins_in, lasts):
        start = self.cluster.now + parse_duration(begins_in)
        window = {"from": format_time(start), "until": format_time(start + parse_duration(lasts))}
        self.cluster.put_pool("default", merge(self.pool.settings, {"maintenance": [window]}))

    def estimate(self, batch, job=1):
        """Its start and end, in minutes from now."""
        times = Estimates(self.cluster).of_job(self._job(batch, job), now := self.cluster.now)
        return [None if at is None else round((at - now) / 60_000) for at in times]

    def wait(self, duration):
        self.cluster.begin_turn(self.cluster.now + parse_duration(duration))

    def _job(self, batch, job):
        key = make_key(batch.record.id, job)
        [job] = [job for line in batch.lines for job in self.jobs[line.key] if job.key == key]
        return job

    def why(self, batch, job=1):
        return why_waiting(self.cluster, self._job(batch, job))

    def preempted(self):
        return [attempt for attempt in self.running() if attempt.preempted]

    def holdings(self):
        return dict(Counter(attempt.line.batch.user.name for attempt in self.running()))

    def fair_cores(self):
        return {s.user: s.fair_cores for s in allocation.shares(self.pool, self.cluster.now)}

    def submit(self, user, jobs=1, priority=0, project="default", entries=None, **job):
        if user not in self.cluster.users:
            self.add_user(user)
        entries = entries or [{"count": jobs, **job}]
        plan = plan_of(*({"command": "true", **entry} for entry in entries))
        self._last_batch += 1
        base = make_key(self._last_batch)
        for line in plan.lines.values():
            line.key += base
            self.jobs[line.key] = []
        for e in plan.entries:
            first, line = base + e.first, base + e.line
            self.jobs[line] += [
                Job(key, line, e.state, first, e.memory, e.timeout, None)
                for key in range(first, first + e.count)
            ]
        now = self.cluster.now
        record = BatchRecord(self._last_batch, user, project, None, {}, priority, None, now)
        return self.cluster.add_batch(record, plan.lines.values())

    def schedule(self):
        """How many jobs each user starts. `started` has them in order."""
        changes = self.cluster.begin_turn(self.cluster.now)
        self.read_for(cycle.schedule(self.cluster))
        while self.cluster.more_to_place:
            self.read_for(cycle.schedule(self.cluster))
        self.cluster.complete_batches()
        assert list(validate.problems(self.cluster)) == []
        self.started = changes.started
        return dict(Counter(attempt.line.batch.user.name for attempt in self.started))

    def read_for(self, deciding):
        for read in (read for reads in deciding for read in reads):
            jobs = self.jobs[read.line.key]
            read.jobs = [j for j in jobs if j.state == READY and j.key > read.after][: read.count]
            self.jobs_read += len(read.jobs)

    def running(self, user=None):
        attempts = [a for i in self.cluster.instances.values() for a in i.attempts.values()]
        return [a for a in attempts if user in (None, a.line.batch.user.name)]

    def finish(self, attempts, reason="exited", exit_code=0):
        for attempt in [part for each in attempts for part in each.parts]:
            result = Result(attempt.job.key, attempt.job.attempts, reason, exit_code)
            lifecycle.report(self.cluster, attempt.instance, [result])


class Elastic(Scenario):
    def __init__(self, **pool):
        super().__init__()
        self._names = map("{:04}".format, itertools.count())
        self.change(**{"provider": {"kind": "local"}, "instance": {"cpu": 4}} | pool)
        self.wait("1d")

    def change(self, **patch):
        self.cluster.put_pool("default", merge(self.pool.settings, patch))

    def scale(self):
        """How many instances it asks for."""
        changes = self.cluster.begin_turn(self.cluster.now)
        scaling.scale(self.cluster, self.pool, self._names.__next__)
        private.tend(self.cluster, self.pool)
        if self.pool.settings.private:
            self.read_for(private.create(self.cluster, self.pool, self._names.__next__))
        return len(changes.asked_for)

    def boot(self, time_left=None, only=None, **more):
        for instance in self.pool.supply.booting[:only]:
            offered = offer(instance.offer.cpu / 1000, features=FEATURES, **more)
            lifecycle.connect(
                self.cluster, "default", Hello(instance.name, "i", offered, [], False, time_left)
            )
        self.schedule()

    @property
    def states(self):
        return Counter(instance.state for instance in self.cluster.instances.values())
