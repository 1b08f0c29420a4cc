"""What must hold after every step. It goes by what is stored, and by what clients were told."""

from collections import Counter, defaultdict

from fairq.db.checks import stored_problems
from fairq.model.keys import make_key, split_key
from fairq.model.requests import (
    AddJobs,
    CancelBatch,
    CancelJob,
    OfJobs,
    PutPool,
    PutProject,
    SetFreeze,
)
from fairq.model.states import FINISHED, RUNNING, SUCCESS

from .amendments import Amendments
from .graphs import ancestors

_JOBS = """SELECT j.id, j.state, j.attempts FROM jobs j JOIN job_lines l ON l.id = j.line
    JOIN batches b ON b.id = l.batch_id WHERE l.live = 1 AND b.stage IN (1, 2) ORDER BY j.id"""
_ATTEMPTS = "SELECT job, number, instance, started_at, finished_at, reason, exit_code FROM attempts"
_ENDED = "SELECT id, state FROM batches WHERE stage = 2"
_ANSWERS = "SELECT id, answer_status, batch_id FROM requests WHERE answer IS NOT NULL ORDER BY seq"


class Observer:
    def __init__(self, rig, workers):
        self._rig, self._workers = rig, workers
        # By id: the change, the jobs that its batch would then have, and the client's wait.
        self.asked = {}
        self.batches, self.jobs = {}, {}
        self.frozen, self._barred = False, set()
        # When each attempt began, by the steady clock.
        self._began = {}
        self.amendments = Amendments(rig, self.batches)

    async def check(self):
        async with self._rig.database.transaction() as store:
            assert await self._rig.driver.check() + await stored_problems(store) == []
            queries = (_ANSWERS, _JOBS, _ATTEMPTS, _ENDED)
            answers, jobs, attempts, ended = [await store.run_ddl(query) for query in queries]
        self._take_answers(answers)
        self.amendments.note_ended(ended)
        self._check_jobs({key: (state, count) for key, state, count in jobs})
        self._check_attempts(attempts)

    def _take_answers(self, answers):
        for request, status, batch in answers:
            change, jobs, _ = self.asked.pop(request, (None, None, None))
            if change is None or status >= 300 or isinstance(change, PutPool | PutProject):
                continue
            if isinstance(change, SetFreeze):
                self.frozen = change.frozen
            elif isinstance(change, OfJobs):
                self.amendments.take(change)
            elif isinstance(change, CancelJob):
                self._barred.add(change.job)
            elif isinstance(change, CancelBatch):
                for n, (_, entry) in enumerate(self.batches[change.batch_id], start=1):
                    if change.force or not entry["always_run"]:
                        self._barred.add(make_key(change.batch_id, n))
            else:
                self.batches[change.batch_id if isinstance(change, AddJobs) else batch] = jobs
                self.amendments.take_jobs(change, batch)
        assert not any(wait.value for *_, wait in self.asked.values()), "an answer is not stored"

    def _check_jobs(self, stored):
        expected = [
            make_key(b, n + 1) for b, jobs in self.batches.items() for n in range(len(jobs))
        ]
        assert list(stored) == sorted(expected), "the jobs are not those that were acknowledged"
        for key, (state, attempts) in stored.items():
            was, attempts_before = self.jobs.get(key, (None, 0))
            assert was not in FINISHED or (state, attempts) == (was, attempts_before), (
                "it ended twice"
            )
            if attempts > attempts_before:
                batch, number = split_key(key)
                parents, entry = self.batches[batch][number - 1]
                assert not self.frozen, "a job started while frozen"
                assert key not in self._barred, "a job started after its cancel"
                self.amendments.check_start(key, attempts)
                assert attempts == 1 or entry["max_attempts"] > 1, "a job was placed twice"
                for other in ancestors(self.batches[batch], number):
                    must_succeed = other in parents and not entry["always_run"]
                    allowed = [SUCCESS] if must_succeed else FINISHED
                    assert stored[make_key(batch, other)][0] in allowed, (
                        "a child overtook its parent"
                    )
        self.amendments.check_running(k for k, (state, _) in stored.items() if state == RUNNING)
        self.jobs = stored

    def _check_attempts(self, attempts):
        held, endings = Counter(), defaultdict(lambda: (None, None))
        for key, number, instance, started_at, finished_at, reason, exit_code in attempts:
            endings[key, number] = reason, exit_code
            longest = self._rig.now - self._began.setdefault((key, number), self._rig.now)
            if finished_at is None:
                held[instance] += self.amendments.cpu_of(key, number)
            else:
                assert 0 <= finished_at - started_at <= longest, "a wrong clock was believed"
        for worker in self._workers:
            assert held[worker.name] <= worker.cores * 1000, "an instance is over-committed"
            while worker.given:
                self.amendments.check_given(*worker.given.popitem())
            for result in worker.acknowledged:
                reason, exit_code = endings[result.job, result.attempt]
                kept = reason == "lost" or (reason and exit_code == result.exit_code)
                assert kept, "an acknowledged result is lost"
