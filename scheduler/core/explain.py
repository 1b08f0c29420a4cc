"""Where users stand, and why a job waits."""

from ..model.quantities import cores, format_cores, format_size
from ..model.states import BACKOFF, PENDING, READY
from ..model.views import ShareView, Waiting
from .cluster import Cluster
from .entities import Line
from .fair_share import Claim, water_fill
from .pool import Pool


def shares(pool: Pool) -> list[ShareView]:
    accounts = [account for account in pool.accounts.values() if account.cpu or account.ready_cpu]
    claims = {a: Claim(0, a.cpu + a.ready_cpu, a.user.settings.weight) for a in accounts}
    fair = water_fill(pool.fleet.cpu, claims)
    return [
        ShareView(
            a.user.name, a.user.settings.weight, cores(a.cpu), cores(a.ready_cpu), cores(fair[a])
        )
        for a in sorted(accounts, key=lambda account: account.user.name)
    ]


def why_waiting(cluster: Cluster, line_key: int, state: int, memory: int) -> Waiting | None:
    line = cluster.lines.get(line_key)
    if line is None or line.doomed or state not in (PENDING, READY, BACKOFF):
        return None
    if state == PENDING:
        return Waiting("dependencies", "a job that it depends on has not ended")
    if cluster.freeze.frozen:
        reason = f": {cluster.freeze.reason}" if cluster.freeze.reason else ""
        return Waiting("frozen", f"{cluster.freeze.set_by} froze the scheduler{reason}")
    if state == BACKOFF:
        return Waiting("backoff", "it failed, and waits a moment before its retry")
    return _why_unplaced(line, memory)


def _why_unplaced(line: Line, memory: int) -> Waiting:
    pool, traits, user = line.account.pool, line.traits, line.batch.user
    able = [instance for instance in pool.fleet.instances.values() if instance.healthy]
    if not able:
        return Waiting("no_instances", f"pool {pool.name} has no instance that takes jobs")
    able = [instance for instance in able if instance.offer.trust >= user.settings.trust_needed]
    if not able:
        return Waiting(
            "no_instances",
            f"no worker in pool {pool.name} may run the jobs of {user.name}: start one with "
            "--trust-users, or run one as root and give the user a unix_user",
        )
    able = [
        instance
        for instance in able
        if instance.offer.cpu >= traits.cpu
        and instance.offer.memory >= memory
        and instance.offer.gpus >= traits.gpus
        and instance.offer.labels.items() >= set(traits.labels)
    ]
    needs = _describe_need(line, memory)
    if not able:
        return Waiting("no_instances", f"needs {needs}; no instance in pool {pool.name} has that")
    most_free = format_cores(max(instance.free_cpu for instance in able))
    return Waiting("capacity", f"needs {needs}; the most free on any instance is {most_free}")


def _describe_need(line: Line, memory: int) -> str:
    parts = [format_cores(line.traits.cpu)]
    if memory:
        parts.append(f"{format_size(memory)} of memory")
    if line.traits.gpus:
        parts.append(f"{line.traits.gpus} GPU{'s' * (line.traits.gpus > 1)}")
    parts += [f"label {name}={value}" for name, value in line.traits.labels]
    return ", ".join(parts)
