"""Recounts what memory keeps as totals and indexes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce

from ...model import split_key
from ...model.resources import BUILT_IN, MEMORY, NOTHING, SLOTS, Resources
from ...model.states import CREATING, LEASED, PLACED, READY, RUNNING, UNFINISHED, count_in
from ..shares import Principal, QosCap
from . import gate
from .cluster import Cluster
from .entities import Attempt, Gang, Instance
from .pool import Pool


def problems(cluster: Cluster) -> Iterator[str]:
    for instance in cluster.instances.values():
        yield from _instance_problems(instance)
    for pool in cluster.pools.values():
        yield from _pool_problems(cluster, pool)
    yield from _cap_problems(cluster)
    for batch_id, batch in cluster.batches.items():
        counts = batch.counts
        if batch.unfinished != count_in(UNFINISHED, counts):
            yield f"batch {batch_id} miscounts its unfinished jobs"
        if len(batch.creating) != counts[CREATING]:
            yield f"batch {batch_id} has {len(batch.creating)} instances for its Creating jobs"
        if len(batch.running) != counts[RUNNING]:
            yield f"batch {batch_id} has {len(batch.running)} attempts for {counts[RUNNING]} jobs"
        for attempt in batch.running.values():
            if isinstance(attempt, Gang):
                yield from _gang_problems(attempt)
        for array, cap in batch.running_caps.items():
            lines = (line for line in batch.lines if cap in line.running_caps)
            if cap.held[SLOTS] != sum(count_in(PLACED, line.counts) for line in lines):
                yield f"the max_running of job {batch_id}.{array} miscounts its jobs"


def _instance_problems(instance: Instance) -> Iterator[str]:
    free, footprints = instance.free, (part.footprint for part in instance.attempts.values())
    if any(reduce(Resources.plus, footprints, free).plus(instance.capacity, -1).values()):
        yield f"instance {instance.name} miscounts its free resources"
    # A booking follows what its job really uses, and so may be past what there is.
    booked = (part.resources[MEMORY] for part in instance.attempts.values() if part.line.appetite)
    free = Resources(free, memory=free[MEMORY] + sum(booked))
    offered = (free[name] for name in (*BUILT_IN, *instance.capacity))
    if min(*offered, free.whole_gpus, *free.leftovers.values()) < 0:
        yield f"instance {instance.name} is over-committed"


def _gang_problems(gang: Gang) -> Iterator[str]:
    key, placed = gang.job.key, {member.instance for member in gang.parts}
    is_whole = len(placed) + len(gang.results) == gang.line.traits.nodes
    if not (is_whole and all(m.instance.attempts.get(key) is m for m in gang.parts)):
        yield "job {}.{} is partly placed".format(*split_key(key))


def _cap_problems(cluster: Cluster) -> Iterator[str]:
    counted: defaultdict[Principal, Resources] = defaultdict(Resources)
    for pool in cluster.pools.values():
        for account, held in pool.holdings():
            for principal in (account.user, *account.project.lineage, pool.limits):
                counted[principal].add(held)
    for line in cluster.lines.values():
        for cap in (cap for cap in line.running_caps if isinstance(cap, QosCap)):
            counted[cap].add(cap.counted(line.floor.total), count_in(PLACED, line.counts))
    for principal, held in counted.items():
        if principal.caps and (held.lacks(principal.held) or principal.held.lacks(held)):
            yield f"what counts against the caps of {principal.name} is wrong"


def _adds_up(total: Resources, attempts: Iterable[Attempt]) -> bool:
    rest = Resources(total)
    for attempt in attempts:
        memory = attempt.resources[MEMORY] if attempt.line.appetite else attempt.job.memory
        rest.add(attempt.line.traits.resources(memory), -1)
    return not any(rest.values())


def _pool_problems(cluster: Cluster, pool: Pool) -> Iterator[str]:
    lines = [line for line in cluster.lines.values() if line.pool == pool.name]
    ready, running = pool.ready, defaultdict[object, list[Attempt]](list)
    for attempt in pool.attempts():
        account = attempt.line.account
        if attempt.allotment:
            counted: Iterable[object] = (attempt.allotment, (account, "reserved"))
        else:
            counted = (*account.path, *[account.user] * (attempt.line.rank > 0))
        for each in counted:
            running[each].append(attempt)
    for instance in pool.fleet.instances.values():
        if not all(_adds_up(each.used, running[each]) for each in instance.allotments):
            yield f"the reservations of instance {instance.name} miscount their attempts"
    if any(pool.counts[state] != sum(n.counts[state] for n in lines) for state in UNFINISHED):
        yield f"pool {pool.name} miscounts its jobs"
    for account in pool.shares.accounts.values():
        whose, backlog = f"{account.user.name} in pool {pool.name}", ready.backlogs[account]
        by_rank = ready.held_by_rank.get(account.user, NOTHING)
        totals = {account: account.held, (account, "reserved"): account.reserved}
        for key, total in (totals | {account.user: by_rank}).items():
            if not _adds_up(total, running[key]):
                yield f"a running total of {whose} is wrong"
        for queues, order in ((backlog.runnable, ready.runnable), (backlog.blocked, ready.blocked)):
            if bool(queues) != (account in order):
                yield f"{whose} is misfiled in the order"
    for node in {node for account in pool.shares.accounts.values() for node in account.path[:-1]}:
        if not _adds_up(node.held, running[node]):
            yield f"the running total of project {node.principal.name} is wrong"
    for line in lines:
        keys, queue = [job.key for job in line.window], ready.queue_of.get(line)
        if keys != sorted(set(keys)) or line.unread < 0 or (keys and keys[-1] > line.cursor):
            yield f"the window of line {line.key} is out of order"
        if sum(len(lease.jobs) for lease in line.leases.values()) != line.counts[LEASED]:
            yield f"line {line.key} miscounts its leased jobs"
        if line.barred != gate.bar_on(line.account, pool, line.traits, cluster.qos):
            yield f"the rights of line {line.key} are out of date"
        if bool(queue) != (line.counts[READY] > 0 and not gate.of_line(line)):
            yield f"line {line.key} is misfiled in the ready queue"
        if queue and (queue in queue.backlog.runnable, queue in queue.backlog.blocked) != (
            queue.status == "runnable",
            queue.status == "blocked",
        ):
            yield f"the queue of line {line.key} is not where its status says"
