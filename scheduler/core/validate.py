"""Recounts what memory keeps as totals and indexes."""

from collections.abc import Iterator

from ..model.states import CREATING, READY, RUNNING, UNFINISHED
from .cluster import Cluster
from .entities import Attempt, Instance, Line
from .pool import Pool


def problems(cluster: Cluster) -> Iterator[str]:
    for instance in cluster.instances.values():
        yield from _instance_problems(instance)
    for pool in cluster.pools.values():
        yield from _pool_problems(pool)
    for line in cluster.lines.values():
        yield from _line_problems(line)
    for batch_id, batch in cluster.batches.items():
        counts = batch.counts
        if batch.unfinished != sum(counts[state] for state in UNFINISHED):
            yield f"batch {batch_id} miscounts its unfinished jobs"
        if len(batch.creating) != counts[CREATING]:
            yield f"batch {batch_id} has {len(batch.creating)} instances for its Creating jobs"
        if len(batch.running) != counts[RUNNING]:
            yield f"batch {batch_id} has {len(batch.running)} attempts for {counts[RUNNING]} jobs"


def _held(attempts: list[Attempt]) -> tuple[int, int, int]:
    return (
        sum(attempt.line.traits.cpu for attempt in attempts),
        sum(attempt.job.memory for attempt in attempts),
        sum(attempt.line.traits.gpus for attempt in attempts),
    )


def _instance_problems(instance: Instance) -> Iterator[str]:
    offer = instance.offer
    cpu, memory, gpus = _held(list(instance.attempts.values()))
    free = (offer.cpu - cpu, offer.memory - memory, offer.gpus - gpus)
    if free != (instance.free_cpu, instance.free_memory, instance.free_gpus):
        yield f"instance {instance.name} miscounts its free resources"
    if min(free) < 0 or len(instance.attempts) > offer.slots:
        yield f"instance {instance.name} is over-committed"


def _pool_problems(pool: Pool) -> Iterator[str]:
    demand = pool.demand
    running: dict[object, list[Attempt]] = {}
    for instance in pool.fleet.instances.values():
        for attempt in instance.attempts.values():
            running.setdefault(attempt.line.account, []).append(attempt)
    lines = [line for account in pool.accounts.values() for line in account.lines.values()]
    for state in UNFINISHED:
        if pool.counts[state] != sum(line.counts[state] for line in lines):
            yield f"pool {pool.name} miscounts its jobs"
    for account in pool.accounts.values():
        whose = f"{account.owner.name} in pool {pool.name}"
        if _held(running.get(account, [])) != (account.cpu, account.memory, account.gpus):
            yield f"the running total of {whose} is wrong"
        for line in account.lines.values():
            places = (account.queues, account.blocked, account.barred)
            if line.queue and sum(line.queue in place for place in places) != 1:
                yield f"a queue of {whose} is misfiled"
        for queues, order in ((account.queues, demand.open), (account.blocked, demand.blocked)):
            if bool(queues) != (account in order):
                yield f"{whose} is misfiled in the order"


def _line_problems(line: Line) -> Iterator[str]:
    keys = [job.key for job in line.window]
    if keys != sorted(set(keys)) or line.unread < 0 or (keys and keys[-1] > line.cursor):
        yield f"the window of line {line.key} is out of order"
    if (line.queue is not None) != (line.counts[READY] > 0 and not line.doomed):
        yield f"line {line.key} is misfiled in the demand"
