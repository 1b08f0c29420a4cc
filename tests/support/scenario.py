"""The core alone, for tests that read as scenarios: no database, socket or clock."""

import itertools
import math
from collections import Counter
from unittest.mock import patch

import msgspec

from fairq.core import reserving
from fairq.core.accounting import allocation
from fairq.core.autoscaling import private, scaling
from fairq.core.instances import lifecycle
from fairq.core.jobs import dependencies
from fairq.core.scheduling import cycle
from fairq.core.scheduling.estimates import Estimates
from fairq.core.scheduling.explain import why_waiting
from fairq.core.state import validate
from fairq.core.state.cluster import Cluster
from fairq.db import staging
from fairq.driver import passes
from fairq.driver.turn import Turn
from fairq.model import STRIDE, format_time
from fairq.model.keys import make_key
from fairq.model.messages import Hello, Offer, Result, Results
from fairq.model.policy import Qos, QosSettings, ReservationSettings
from fairq.model.quantities import parse_duration, parse_size
from fairq.model.records import Barrier, BatchRecord, Job
from fairq.model.settings import PoolSettings, ProjectSettings, UserSettings, merge
from fairq.model.specs import FEATURES, BatchSpec
from fairq.model.states import EVERYONE, READY, STATE_NAMES
from fairq.model.views import batch_state
from fairq.submission.plan import Plan
from fairq.submission.requirements import PoolFacts


def plan_of(*jobs, sizes=(), policy=(), **batch):
    """`policy` is the settings of the pool, and those of each QOS."""
    spec = msgspec.json.decode(msgspec.json.encode({"jobs": jobs, **batch}), type=BatchSpec)
    return planned(spec, sizes, *policy)


def planned(spec, sizes=(), pool=None, qos=None):
    facts = PoolFacts(pool or PoolSettings(), list(sizes))
    plan = Plan(
        spec,
        dict.fromkeys(("default", "other"), facts),
        qos=Qos.among(qos or {spec.qos: QosSettings()}, spec.qos),
    )
    list(plan.build())
    list(plan.link({}))
    return plan


def offer(cores, memory="1Ti", gpus=0, labels=None, trust=EVERYONE, slots=256, **more):
    return Offer(int(cores * 1000), parse_size(memory), gpus, labels or {}, trust, slots, **more)


class MemoryStore:
    """Stands in for the ledger, with the very records that the core changes."""

    def __init__(self, cluster):
        self._cluster, self.edges_read = cluster, 0
        self.jobs, self._barriers, self._edges, self._ended = {}, {}, {}, {}

    def stage(self, plan, batch_id):
        chunk = staging.Chunk()
        with patch.object(staging, "LONG_RUN", math.inf):
            list(staging.add_contents(chunk, plan, batch_id))
        jobs, barriers, edges = (chunk.rows[f"add_{n}"] for n in ("jobs", "barriers", "edges"))
        self.jobs |= {row[0]: Job(*row[:7]) for row in jobs}
        self._barriers |= {key: Barrier(key, n, False, *rest) for key, n, *rest in barriers}
        self._edges |= {edge[:2]: edge for edge in edges}
        return [self.jobs[row[0]] for row in jobs]

    def write(self):
        changes = self._cluster.changes
        while changes.spent_edges:
            del self._edges[changes.spent_edges.pop()[:2]]
        while changes.batch_edges:
            key, edges = changes.batch_edges.popitem()
            self._edges = {place: edge for place, edge in self._edges.items() if place[0] != key}
            self._edges |= {edge[:2]: edge for edge in edges}
        for batch_id, batch in changes.batches.items():
            self._ended[batch_id] = batch_state(batch.record, batch.counts)

    def expire(self, batch):
        del self._ended[batch.record.id]
        self.jobs = {k: job for k, job in self.jobs.items() if k // STRIDE != batch.record.id}

    async def jobs_by_key(self, keys):
        return {key: self.jobs[key] for key in keys if key in self.jobs}

    async def jobs_of_lines(self, wanted):
        def of(line, state, after, limit):
            found = (j for j in self.jobs.values() if (j.line, j.state) == (line, state))
            return [job for job in found if job.key > after][:limit]

        return {each[0]: of(*each) for each in wanted}

    async def barriers(self, keys):
        return [self._barriers[key] for key in keys]

    async def edges(self, side, keys, after, limit):
        self.write()
        keys = set(keys)
        placed = (((getattr(edge, side), *edge[:2]), edge) for edge in self._edges.values())
        found = sorted(each for each in placed if each[0][0] in keys and each[0] > after)[:limit]
        self.edges_read += len(found)
        return [edge for _, edge in found]

    async def ended_batches(self, ids):
        return {batch_id: self._ended[batch_id] for batch_id in ids if batch_id in self._ended}


class Scenario:
    def __init__(self, **pool):
        self.cluster = Cluster()
        self.cluster.put_project("default", ProjectSettings())
        self.cluster.put_pool("default", PoolSettings(**pool))
        self.pool = self.cluster.pools["default"]
        self.store = MemoryStore(self.cluster)
        # By the line in which they were submitted.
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
        """Whoever has submitted to it is a member, unless `members` says otherwise."""
        known = self.cluster.projects.get(name)
        members = {"members": known.settings.members if known else []}
        self.cluster.put_project(name, ProjectSettings(**members | settings))

    def add_qos(self, name, **settings):
        self.cluster.put_qos(name, QosSettings(**settings))

    def reserve(self, name, begins_in=None, lasts=None, **fields):
        start = self.cluster.now + (parse_duration(begins_in) if begins_in else 0)
        times = {
            "from": format_time(start),
            "until": lasts and format_time(start + parse_duration(lasts)),
        }
        reserving.check(
            self.cluster, name, settings := merge(ReservationSettings(), fields | times)
        )
        made = reserving.put(self.cluster, name, settings)
        reserving.review(self.cluster, self.pool)
        return made

    def plan_maintenance(self, begins_in, lasts):
        self.reserve("maintenance", begins_in, lasts)

    def estimate(self, batch, job=1):
        """Its start and end, in minutes from now."""
        times = Estimates(self.cluster).of_job(self._job(batch, job), now := self.cluster.now)
        return [None if at is None else round((at - now) / 60_000) for at in times]

    def wait(self, duration):
        self._begin_turn(self.cluster.now + parse_duration(duration))

    def _begin_turn(self, now):
        self.store.write()
        return self.cluster.begin_turn(now)

    def _job(self, batch, job):
        return self.store.jobs[batch.key + job]

    def job_states(self, batch):
        return [STATE_NAMES[self._job(batch, n + 1).state] for n in range(sum(batch.counts))]

    def why(self, batch, job=1):
        return why_waiting(self.cluster, self._job(batch, job))

    def preempted(self):
        return [attempt for attempt in self.running() if attempt.preempted]

    def holdings(self):
        return dict(Counter(attempt.line.batch.user.name for attempt in self.running()))

    def fair_cores(self):
        return {s.user: s.fair_cores for s in allocation.shares(self.pool, self.cluster.now)}

    def submit(self, user, jobs=1, priority=0, project="default", entries=None, batch=(), **job):
        """`batch` has further fields of the batch, and the other arguments those of its job."""
        if user not in self.cluster.users:
            self.add_user(user)
        if project != "default" and user not in self.cluster.projects[project].settings.members:
            self.cluster.projects[project].settings.members.append(user)
        entries = entries or [{"count": jobs, **job}]
        limits = {
            name: getattr(self.pool.settings, name) for name in ("default_timeout", "max_timeout")
        }
        policy = PoolSettings(**limits), self.cluster.qos
        plan = plan_of(*({"command": "true", **e} for e in entries), policy=policy, **dict(batch))
        self._last_batch += 1
        for staged in self.store.stage(plan, self._last_batch):
            self.jobs.setdefault(staged.line, []).append(staged)
        for line in plan.lines.values():
            line.key += make_key(self._last_batch)
        fields = (user, project, plan.spec.name, {}, priority, None, self.cluster.now)
        record = BatchRecord(self._last_batch, *fields, conditions=plan.conditions)
        made = self.cluster.add_batch(record, plan.lines.values())
        dependencies.begin(self.cluster, made, is_new=True)
        return made

    def schedule(self):
        """Take turns until none has work. Gives how many jobs each user starts, and `started` has
        them in order."""
        cluster, self.started = self.cluster, []
        while True:
            changes = self._begin_turn(cluster.now)
            self._run(passes.follow_edges, passes.release_children)
            self.read_for(cycle.schedule(cluster))
            while cluster.more_to_place:
                self.read_for(cycle.schedule(cluster))
            cluster.complete_batches()
            assert list(validate.problems(cluster)) == []
            self.started += changes.started
            if not (cluster.edge_scans or cluster.open_barriers or cluster.arrivals):
                return dict(Counter(attempt.line.batch.user.name for attempt in self.started))

    def sweep(self):
        """End the waiting jobs of cancelled lines."""
        while self.cluster.cancelled_lines:
            self._run(passes.cancel_waiting)

    def _run(self, *steps):
        """The driver's own steps, which never have to wait for a store in memory."""
        turn = Turn(self.cluster, self.cluster.changes, self.store, None, [])
        for step in steps:
            assert list(step(turn).__await__()) == []

    def read_for(self, deciding):
        for read in (read for reads in deciding for read in reads):
            jobs = self.jobs_in(read.line)
            read.jobs = [j for j in jobs if j.state == READY and j.key > read.after][: read.count]
            self.jobs_read += len(read.jobs)

    def jobs_in(self, line):
        return [
            j for j in self.jobs.get(line.key) or self.store.jobs.values() if j.line == line.key
        ]

    def running(self, user=None):
        attempts = [a for i in self.cluster.instances.values() for a in i.attempts.values()]
        return [a for a in attempts if user in (None, a.line.batch.user.name)]

    def finish(self, attempts, reason="exited", exit_code=0):
        for attempt in [part for each in attempts for part in each.parts]:
            result = Result(attempt.job.key, attempt.job.attempts, reason, exit_code)
            lifecycle.report(self.cluster, attempt.instance, Results([result]))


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
        changes = self._begin_turn(self.cluster.now)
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
