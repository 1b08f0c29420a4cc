"""Why a job waits, in the terms in which the last pass decided it."""

from itertools import chain, islice

from ..model.quantities import cores, format_cores, format_size
from ..model.states import BACKOFF, CREATING, IMAGES, PENDING, READY
from ..model.views import Waiting
from .cluster import Cluster
from .demand import Need
from .entities import Amounts, Instance, Line, User
from .fleet import could_hold
from .sizing import fits_new_instance

RIVALS = 8


def why_waiting(
    cluster: Cluster, key: int, line_key: int, state: int, memory: int
) -> Waiting | None:
    line = cluster.lines.get(line_key)
    if line is None or line.doomed or state not in (PENDING, READY, BACKOFF, CREATING):
        return None
    if state == PENDING:
        return Waiting("dependencies", "a job that it depends on has not ended")
    if cluster.freeze.frozen:
        reason = f": {cluster.freeze.reason}" if cluster.freeze.reason else ""
        return Waiting("frozen", f"{cluster.freeze.set_by} froze the scheduler{reason}")
    if state == BACKOFF:
        return Waiting("backoff", "it failed, and waits a moment before its retry")
    if booking := line.batch.creating.get(key):
        return Waiting("booting", f"its instance, {booking.instance.name}, has not connected yet")
    if line.queue is None:  # It has been placed since it was read.
        return None
    need = line.queue.need
    needs = f"needs {_describe(need, memory)}"
    if capped := line.account.cap_against(need.cpu):
        whose = f"{'user' if isinstance(capped, User) else 'project'} {capped.name}"
        cap = f"holds {format_cores(capped.cpu)}, and max_cores is {cores(capped.max_cpu)}"
        return Waiting("limit", f"{needs}; {whose} {cap}")
    if supply := _why_no_supply(cluster, line, needs):
        return supply
    head = line.window[0] if line.window else None
    timeout = head.timeout if head and head.key == key else line.min_timeout
    able = list(line.account.pool.fleet.roomiest(need, memory, timeout))
    if not able:
        return Waiting("no_instances", _why_no_instance(line, need, memory, needs))
    return _why_no_room(line, key, Amounts(need.cpu, memory, need.gpus), able, needs)


def is_first(cluster: Cluster, key: int, line_key: int) -> bool:
    """Whether a job's reason may differ from that of the others of its line and size."""
    line = cluster.lines.get(line_key)
    return bool(line and line.window and line.window[0].key == key)


def _why_no_supply(cluster: Cluster, line: Line, needs: str) -> Waiting | None:
    pool = line.account.pool
    supply, settings = pool.supply, pool.settings
    if settings.drained:
        return Waiting("no_instances", f"pool {pool.name} is drained")
    if supply.expected is None:
        return None
    if not fits_new_instance(pool, line):
        assert line.queue
        if any(
            could_hold(i, line.queue.need, line.min_memory) for i in pool.fleet.instances.values()
        ):
            return None
        trusts = supply.expected.trust >= line.queue.need.trust
        lack = (
            "lack that, or the time"
            if trusts
            else "need --runtime=sandbox or --trust-users in worker_args"
        )
        return Waiting("no_instances", f"{needs}; the instances of pool {pool.name} {lack}")
    if supply.failures:
        wait = max(0, supply.retry_at - cluster.now) // 1000
        trouble = f"pool {pool.name} cannot create instances, and tries again in {wait} s"
        return Waiting("backoff", f"{trouble}. {supply.last_error}")
    if not settings.max_instances or (
        settings.private and len(supply.instances) >= settings.max_instances
    ):
        return Waiting(
            "capacity", f"pool {pool.name} is at its max_instances, {settings.max_instances}"
        )
    if settings.private or supply.booting or len(supply.instances) < settings.max_instances:
        return Waiting("booting", f"{needs}; pool {pool.name} is starting instances")
    return None


def _why_no_instance(line: Line, need: Need, memory: int, needs: str) -> str:
    pool = line.account.pool
    if any(could_hold(instance, need, memory) for instance in pool.fleet.instances.values()):
        able = f"the instances of pool {pool.name} that have that"
        return f"{needs}; {able} are away, leaving, or near their end"
    if not pool.fleet.instances:
        return f"pool {pool.name} has no instances"
    if all(instance.offer.trust < need.trust for instance in pool.fleet.instances.values()):
        return (
            f"no worker in pool {pool.name} may run the jobs of {line.batch.user.name}: start one "
            "with --runtime sandbox or --trust-users, or as root with a unix_user for the user"
        )
    return f"{needs}; no instance in pool {pool.name} has that"


def _why_no_room(
    line: Line, key: int, wanted: Amounts, able: list[Instance], needs: str
) -> Waiting:
    account, pool = line.account, line.account.pool
    roomy = [instance for instance in able if instance.free.covers(wanted)]
    for instance in roomy:
        if held := instance.reservation:
            whose = held.line.batch.user.name
            job = f"a job of {whose} that needs {_describe(held.need, held.job.memory)}"
            detail = f"{needs}; {instance.name} has room, but is reserved for {job}"
            if held.slack:
                detail += f"; a job whose timeout is under {held.slack // 1000} s could still start"
            return Waiting("reserved", detail)
    if roomy:
        return Waiting("capacity", f"{needs}; it waits behind earlier jobs, or for a free slot")

    detail = f"{needs}; {_most_free(wanted, able)}"
    held = pool.reservations.get(account)
    if held and held.job.key == key:
        return Waiting("capacity", f"{detail}; {held.instance.name} is reserved for it")
    for ahead in chain(islice(pool.demand.open, RIVALS), islice(pool.demand.blocked, RIVALS)):
        theirs, ours = ahead.rivals(account)
        queues = chain(ahead.queues, ahead.blocked)
        if theirs.share < ours.share and any(pool.fleet.possible(q.need) for q in queues):
            shares = f"{theirs.share:.3g} against {ours.share:.3g} for {ours.owner.name}"
            return Waiting(
                "fair_share", f"{detail}; {theirs.owner.name} goes first, with a share of {shares}"
            )
    return Waiting("capacity", detail)


def _most_free(wanted: Amounts, able: list[Instance]) -> str:
    """In the first resource that no instance has enough of."""
    where = "any instance"
    for place, show in enumerate((cores, format_size, "{} GPUs".format)):
        enough = [instance for instance in able if instance.free[place] >= wanted[place]]
        if not enough:
            return f"the most free on {where} is {show(max(i.free[place] for i in able))}"
        if len(enough) < len(able):
            able, where = enough, "any instance that otherwise has room"
    raise AssertionError("an instance has room")


def _describe(need: Need, memory: int) -> str:
    parts = [format_cores(need.cpu)]
    if memory:
        parts.append(f"{format_size(memory)} of memory")
    if need.gpus:
        parts.append(f"{need.gpus} GPU{'s' * (need.gpus > 1)}")
    if need.runs:
        parts.append(f"a worker that can run {'images' if need.runs == IMAGES else 'sandboxes'}")
    if need.regions:
        parts.append(f"region {' or '.join(region or 'none' for region in need.regions)}")
    parts += [f"label {name}={value}" for name, value in need.labels]
    return ", ".join(parts)
