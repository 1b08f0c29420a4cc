"""A world with an operator who sets and changes time limits, QOS and reservations."""

from unittest.mock import patch

from fairq.core.jobs import timeouts
from fairq.driver import passes
from fairq.model import format_time
from fairq.model.keys import split_key
from fairq.model.records import Resize
from fairq.model.requests import DeleteReservation, PutQos, PutReservation, Update
from fairq.model.states import RUNNING

from ..support import policy
from .world import EVENTS, World

RESERVATIONS, QOS = ("r1", "r2"), ("q1", "q2")


class PolicyWorld(World):
    events = EVENTS | {"submit": 4, "end_job": 8, "reserve": 4, "change_qos": 1, "extend": 2}

    def __init__(self, rig, random, stack):
        super().__init__(rig, random, stack)
        place, change = passes.place, timeouts.change

        async def checked_place(turn, most):
            await place(turn, most)
            policy.check_pass(turn.cluster, turn.changes.started)

        def checked_change(cluster, attempt, *rest):
            before = attempt.job.timeout
            change(cluster, attempt, *rest)
            if before and attempt.job.timeout > before:
                policy.check_reservations(cluster, attempt.parts)

        stack.enter_context(patch.object(passes, "place", checked_place))
        stack.enter_context(patch.object(timeouts, "change", checked_change))

    async def storm(self):
        for name in QOS:
            await self.rig.ask(self._qos(name))
        await super().storm()

    async def calm(self):
        for name in RESERVATIONS:
            await self.ask(DeleteReservation(name))
        for name in QOS:
            await self.ask(PutQos(name, {"max_cores": None}))
        await super().calm()

    def terms(self):
        return {"qos": self.random.choice([None, *QOS])}

    def random_batch(self):
        entries, jobs = super().random_batch()
        for entry in entries:
            entry["preemptible"] = self.random.random() < 0.6
        return entries, jobs

    def _qos(self, name):
        pick = self.random.choice
        limits = {"max_running": pick([None, 1, 2]), "max_cores": pick([None, 3])}
        return PutQos(name, limits | {"rank": pick([-1, 0, 7])})

    async def change_qos(self, _):
        await self.ask(self._qos(self.random.choice(QOS)))

    async def reserve(self, _):
        pick, now = self.random.choice, self.rig.driver.clock()
        names = self.random.sample([worker.name for worker in self.workers], pick([1, 3]))
        kept = pick([{"instances": names, "cores": None}] * 2 + [{"instances": None, "cores": 3}])
        start = now + pick([0, 0, 30_000])
        times = {"from": format_time(start), "until": pick([None, format_time(start + 200_000)])}
        whose = {"users": [pick("ab")], "lend": self.random.random() < 0.8}
        await self.ask(PutReservation(pick(RESERVATIONS), kept | times | whose))

    async def extend(self, _):
        if running := [key for key, (state, _) in self.seen.jobs.items() if state == RUNNING]:
            batch, job = split_key(self.random.choice(running))
            self._updated.add(batch)
            resize = Resize(timeout=(self.random.choice([20_000, 10**9]),))
            await self.ask(Update(resize, batch_id=batch, job_id=job))
