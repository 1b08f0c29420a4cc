"""What must hold after every step. It goes by what is stored, and by what clients were told."""

from collections import Counter, defaultdict

import msgspec

from fairq.db.checks import stored_problems
from fairq.model.keys import make_key, split_key
from fairq.model.requests import (
    AddJobs,
    CancelBatch,
    CancelJob,
    DeleteReservation,
    OfJobs,
    PutPool,
    PutProject,
    PutQos,
    PutReservation,
    Requeue,
    SetFreeze,
)
from fairq.model.states import CANCELLED, FINISHED, RUNNING

from . import unattended
from .amendments import Amendments
from .graphs import ancestors

LICENCES = 4
_OF_POLICY = (PutPool, PutQos, PutReservation, DeleteReservation)

_JOBS = """SELECT j.id, j.state, j.attempts FROM jobs j JOIN job_lines l ON l.id = j.line
    JOIN batches b ON b.id = l.batch_id WHERE l.live = 1 AND b.stage IN (1, 2) ORDER BY j.id"""
_ATTEMPTS = "SELECT job, number, instance, started_at, finished_at, reason, exit_code FROM attempts"
_MEMBERS = (
    "SELECT job, attempt, instance, finished_at, reason, exit_code FROM members ORDER BY node"
)
_LEASES = "SELECT jobs FROM leases"
_ENDED = "SELECT id, state FROM batches WHERE stage = 2"
_ANSWERS = """SELECT id, answer_status, batch_id, user_name FROM requests
    WHERE answer IS NOT NULL ORDER BY seq"""


class Observer:
    def __init__(self, rig, workers):
        self._rig, self._workers = rig, workers
        # By id: the change, the jobs that its batch would then have, and the client's wait.
        self.asked = {}
        self.batches, self.jobs = {}, {}
        self.frozen, self._barred, self._requeued = False, set(), set()
        # When each attempt began, by the steady clock; and where each gang was told to meet.
        self._began, self._ports = {}, {}
        # The jobs that were leased after the last step, and all that have begun under a lease.
        self._leased, self.followers = set(), set()
        self.amendments = Amendments(rig, self.batches)

    async def check(self):
        async with self._rig.database.transaction() as store:
            assert await self._rig.driver.check() + await stored_problems(store) == []
            await unattended.check(store)
            queries = (_ANSWERS, _JOBS, _ATTEMPTS, _MEMBERS, _ENDED, _LEASES)
            answers, jobs, attempts, members, ended, leases = [
                await store.run_ddl(query) for query in queries
            ]
        self._take_answers(answers)
        self.amendments.note_states(ended, jobs, attempts)
        lost = {key for key, number, *_, reason, _ in attempts if (number, reason) == (1, "lost")}
        self._check_jobs({key: (state, count) for key, state, count in jobs}, lost & self._leased)
        self._leased = {key for (keys,) in leases for key in msgspec.json.decode(keys)}
        gangs = defaultdict(list)
        for key, number, *member in members:
            gangs[key, number].append(member)
        self._check_gangs(attempts, gangs)
        self._check_attempts(attempts, gangs)

    def _take_answers(self, answers):
        for request, status, batch, user in answers:
            change, jobs, _ = self.asked.pop(request, (None, None, None))
            if change is None or status >= 300 or isinstance(change, _OF_POLICY):
                continue
            if isinstance(change, PutProject):
                self.amendments.take_members(change)
            elif isinstance(change, SetFreeze):
                self.frozen = change.frozen
            elif isinstance(change, OfJobs):
                self.amendments.take(change)
            elif isinstance(change, Requeue):
                self.amendments.take_requeue(
                    change, key := make_key(change.batch_id, change.job_id)
                )
                self._requeued.add(key)
                if self._has_outrun_its_cancel(key):
                    self._barred.discard(key)
            elif isinstance(change, CancelJob):
                self._barred.add(change.job)
            elif isinstance(change, CancelBatch):
                for n, (_, entry) in enumerate(self.batches[change.batch_id], start=1):
                    if change.force or not entry["always_run"]:
                        self._barred.add(make_key(change.batch_id, n))
            else:
                self.batches[change.batch_id if isinstance(change, AddJobs) else batch] = jobs
                self.amendments.take_jobs(change, batch, user)
        assert not any(wait.value for *_, wait in self.asked.values()), "an answer is not stored"

    def _has_outrun_its_cancel(self, key):
        state, attempt = self.jobs[key]
        if state == RUNNING:  # It may have ended in this very step.
            return any((key, attempt) in worker.ended_unstopped for worker in self._workers)
        return state in FINISHED and state != CANCELLED

    def _check_jobs(self, stored, lost_under_lease):
        """A leased job begins before that is stored, and one that is lost may never have."""
        expected = [
            make_key(b, n + 1) for b, jobs in self.batches.items() for n in range(len(jobs))
        ]
        assert list(stored) == sorted(expected), "the jobs are not those that were acknowledged"
        for key, (state, attempts) in stored.items():
            was, attempts_before = self.jobs.get(key, (None, 0))
            is_over = was in FINISHED and key not in self._requeued
            assert not is_over or (state, attempts) == (was, attempts_before), "it ended twice"
            is_by_lease = attempts == 1 and (key in self.followers or key in lost_under_lease)
            if attempts > attempts_before and not is_by_lease:
                self._check_start(key, attempts)
        running = {key for key, (state, _) in stored.items() if state == RUNNING}
        self.amendments.check_running(running, self.followers)
        self.jobs = stored
        self._requeued.clear()

    def check_follower(self, key):
        """At the moment that its worker begins it, by what clients have been told so far."""
        self._check_start(key, 1)
        self.followers.add(key)
        self._began[key, 1] = self._rig.now

    def _check_start(self, key, attempts):
        batch, number = split_key(key)
        parents, entry = self.batches[batch][number - 1]
        assert not self.frozen, "a job started while frozen"
        assert key not in self._barred, "a job started after its cancel"
        self.amendments.check_start(key, attempts)
        is_first = attempts == 1 or any((key, attempts - 1) in w.never_began for w in self._workers)
        assert is_first or entry["max_attempts"] > 1, "a job began twice"
        for other in ancestors(self.batches[batch], number):
            on = "success" if other in parents and not entry["always_run"] else "any"
            has_ended = self.amendments.has_met(make_key(batch, other), on)
            assert has_ended, "a child overtook its parent"

    def _entry(self, key):
        batch, number = split_key(key)
        return self.batches[batch][number - 1][1]

    def _check_gangs(self, attempts, gangs):
        for key, number, _, _, finished_at, reason, exit_code in attempts:
            members, nodes = gangs.get((key, number), ()), self._entry(key)["nodes"]
            instances = {instance for instance, *_ in members}
            assert len(instances) == len(members) == nodes * (nodes > 1), "a gang is partly placed"
            if members:
                has_ended = all(ended is not None for _, ended, *_ in members)
                assert has_ended == (finished_at is not None), "a gang ended before its members"
                all_succeeded = all(member[2:] == ["exited", 0] for member in members)
                is_success = (reason, exit_code) == ("exited", 0)
                assert all_succeeded == is_success or reason == "requeued", "a false Success"
        for worker in self._workers:
            for attempt, peers in worker.peers.items():
                hosts = [instance for instance, *_ in gangs[attempt]]
                assert (peers.hosts, hosts[peers.node]) == (",".join(hosts), worker.name)
                assert self._ports.setdefault(attempt, peers.port) == peers.port, "they cannot meet"
            worker.peers.clear()

    def _check_attempts(self, attempts, gangs):
        held, licences, endings = Counter(), 0, defaultdict(lambda: (None, None))
        for key, number, first, started_at, *ending in attempts:
            longest = self._rig.now - self._began.setdefault((key, number), self._rig.now)
            for instance, finished_at, *result in gangs.get((key, number), [(first, *ending)]):
                endings[key, number, instance] = result
                assert instance not in self._entry(key)["avoid_instances"], "it was to avoid that"
                if finished_at is None:
                    held[instance] += self.amendments.cpu_of(key, number)
                    licences += bool(self._entry(key)["resources"])
                else:
                    assert 0 <= finished_at - started_at <= longest, "a wrong clock was believed"
        assert licences <= LICENCES, "too many licences are in use"
        for worker in self._workers:
            assert held[worker.name] <= worker.cores * 1000, "an instance is over-committed"
            while worker.given:
                self.amendments.check_given(*worker.given.popitem())
            for result in worker.acknowledged:
                reason, exit_code = endings[result.job, result.attempt, worker.name]
                was_held = self._entry(result.job)["run_on"] == "first" and result.exit_code is None
                kept = reason == "lost" or (reason and (was_held or exit_code == result.exit_code))
                assert kept, f"an acknowledged result is lost: {result}, but {reason} {exit_code}"
