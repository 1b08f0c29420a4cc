"""A world of short jobs, whose workers take leases."""

from fairq.model.requests import SetFreeze

from .graphs import random_batch
from .world import EVENTS, World


class LeasingWorld(World):
    events = EVENTS | {"end_job": 70, "submit": 5, "tick": 4, "fire": 0.5, "freeze": 2, "cancel": 2}
    steps = 200

    def __init__(self, rig, random, stack):
        super().__init__(rig, random, stack)
        for worker in self.ever:
            ahead = random.randrange(10**9)
            worker.clock = lambda ahead=ahead: rig.now + ahead
            worker.on_follow = self.seen.check_follower

    def random_batch(self):
        """Mostly one long array, so that its line is soon known to be short."""
        entries, jobs = random_batch(self.random)
        if self.random.random() < 0.7:
            entry = entries[0] | {"count": self.random.randint(12, 24), "nodes": 1, "gpus": 0}
            entry |= {"preemptible": False, "max_attempts": 3, "memory": None}
            return [entry], [(set(), entry)] * entry["count"]
        return entries, jobs

    async def end_job(self, _):
        await super().end_job(self.random.choice([w for w in self.ever if w.running] or [None]))

    async def freeze(self, _):
        await self.ask(SetFreeze(not self.seen.frozen, None))
        if self.random.random() < 0.5:  # Its recall may be on the wire until the lease is over.
            await self.step(faulty=True)
            self.rig.now += 150

    async def tick(self, _):
        self.rig.now += self.random.choice([1, 60, 150, 150, 60_000])
