"""Why a job waits, by the same test of fit and the same order as the pass."""

import math
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import chain, islice
from operator import attrgetter

from msgspec.structs import astuple

from ...model import STRIDE, format_minute, format_time
from ...model.errors import DISK_IS_FULL
from ...model.messages import SMALL_PEAK
from ...model.quantities import cores
from ...model.records import Job
from ...model.resources import CPU, MEMORY, SLOTS, format_amount, shortage
from ...model.settings import CAP_NAMES
from ...model.states import BACKOFF, CREATING, IMAGES, LEASED, PENDING, READY, WAITING
from ...model.views import Waiting
from ..instances import suspicion
from ..shares import Principal, Project, QosCap, RunningCap, rivals
from ..state import Batch, Booking, Cluster, Instance, Line, Pool, Requirements, fit, gate
from ..state.fit import why_not
from . import holdings, kept_out

RIVALS = 8
NOTES = 3


class _Survey:
    """The findings that need a look at every instance, shared by jobs with equal requirements."""

    def __init__(self, pool: Pool, wanted: Requirements) -> None:
        self._pool, self._wanted = pool, wanted

    @cached_property
    def kept_out(self) -> Waiting | None:
        return kept_out.why(self._pool, self._wanted) if self._pool.calendar.reservations else None

    @cached_property
    def able(self) -> list[Instance]:
        return list(self._pool.fleet.large_enough(self._wanted))

    @cached_property
    def whose_jobs(self) -> str | None:
        return holdings.whose_jobs(self.able, self._wanted)


Surveys = dict[Hashable, _Survey]
"""A cache of surveys, for questions that are asked at the same moment."""


def _survey(surveys: Surveys, pool: Pool, wanted: Requirements) -> _Survey:
    key = pool.name, *wanted.resources.items(), *astuple(wanted)[1:]
    return surveys.setdefault(key, _Survey(pool, wanted))


def why_waiting(cluster: Cluster, job: Job, surveys: Surveys | None = None) -> Waiting | None:
    waiting = _reason(cluster, job, {} if surveys is None else surveys)
    if waiting and waiting.reason in ("capacity", "fair_share", "reserved", "no_instances"):
        notes = _instances_left_out(cluster, cluster.lines[job.line])
        return Waiting(waiting.reason, "; ".join((waiting.detail, *islice(notes, NOTES))))
    return waiting


def _instances_left_out(cluster: Cluster, line: Line) -> Iterator[str]:
    suspected = line.floor.constraints.suspected
    if line.traits.tried_on in suspected:
        yield f"it has failed on {line.traits.tried_on}, and waits for another instance"
    for instance, found in line.batch.cohort.suspicions.items():
        if found.evidence and instance.name in suspected:
            yield f"its batch avoids {instance.name}: {found.evidence}"
    for instance in cluster.set_aside:
        if instance.set_aside and instance.pool == line.pool:
            yield f"{instance.name} is {suspicion.reason_of(instance)}"


def _reason(cluster: Cluster, job: Job, surveys: Surveys) -> Waiting | None:
    line = cluster.lines.get(job.line)
    if line is None or job.state not in WAITING or line.pool not in cluster.pools:
        return None
    pool, stop = cluster.pools[line.pool], gate.of_line(line)
    if stop and stop != "moving":
        return _why_line_is_stopped(cluster, line, job.key % STRIDE, stop)
    if job.state == PENDING:
        return _why_pending(line)
    if closed := _why_every_pool_is_closed(cluster):
        return closed
    if job.state == LEASED or (line.leases and line.leased_job(job.key)):
        return Waiting("capacity", "a worker has been sent it, and starts it when a job there ends")
    if job.state == BACKOFF:
        return Waiting("backoff", "it failed, and waits a moment before its retry")
    if booking := line.batch.creating.get(job.key):
        return Waiting("booting", _why_booked(booking))
    if stop == "moving":
        return Waiting("capacity", "it is about to be queued with its new resources")
    if line not in pool.ready.queue_of:
        return None  # It has been placed since it was read.
    wanted = line.requirements(job.memory, job.timeout)
    needs = f"needs {_describe(wanted, line)}"
    if capped := line.cap_against(wanted.total):
        if capped is pool.limits:
            return _why_pool_is_short(pool, wanted, needs)
        return _why_capped(capped, wanted, needs)
    if (survey := _survey(surveys, pool, wanted)).kept_out:
        return survey.kept_out
    if gate.of_pool(cluster, pool) == "drained":
        return Waiting("no_instances", f"pool {pool.name} is drained")
    if rest := line.rest_for(wanted, pool.now):
        trouble = f"the instance that pool {pool.name} made for it could not run it"
        return Waiting("backoff", f"{needs}; {trouble}, and the next comes in {rest // 1000} s")
    able, nodes = survey.able, wanted.constraints.nodes
    if nodes > 1:
        free = sum(not instance.free.lacks(wanted.resources) for instance in able)
        needs += f", and {free} {'is' if free == 1 else 'are'} free"
    if supply := _why_no_supply(pool, wanted, needs):
        return supply
    if not able:
        return Waiting("no_instances", _why_no_instance(pool, line, wanted, needs))
    waiting = (_why_no_nodes if nodes > 1 else _why_no_room)(pool, line, job, able, needs)
    own = _earmarked_for(pool, job)
    whose = holdings.whose_jobs(own, wanted) if own else survey.whose_jobs
    if waiting.reason != "no_instances" and whose:
        waiting.detail += f"; {whose}"
    return waiting


def _why_line_is_stopped(
    cluster: Cluster, line: Line, job_id: int, stop: gate.LineStop
) -> Waiting | None:
    batch, project = line.batch, line.account.project
    if stop == "held":
        return _held(batch, job_id)
    if stop == "delayed":
        return _why_delayed(batch)
    if stop == "forbidden":
        who, pool, traits = (batch.user, project), cluster.pools[line.pool], line.traits
        lacking = (
            gate.lacking_right(*who, pool)
            or (traits.qos and gate.lacking_qos(*who, traits.qos, cluster.qos))
            or gate.lacking_reservation(*who, traits.reservation, pool)
        )
        return Waiting("forbidden", f"{lacking}, so it is being cancelled")
    if stop == "budget" and (spender := gate.held_by_budget(project)):
        spent = f"project {spender.name} has spent its budget of {spender.settings.budget:g}"
        renewal = f"it is renewed at {format_minute(cluster.month.stop)}, or " * spender.is_monthly
        return Waiting("budget", f"{spent}; its jobs wait until {renewal}an admin raises it")
    return None


def _why_pending(line: Line) -> Waiting:
    conditions = line.batch.record.conditions
    if line.stuck and conditions and conditions.followed:
        return _stuck(line.batch, "the job that it follows has ended, and not as it needs")
    return Waiting("dependencies", "a job that it depends on has not ended")


def _why_booked(booking: Booking) -> str:
    first, *others = booking.instances
    if not others:
        return f"its instance, {first.name}, has not connected yet{delay_of([first])}"
    connected = sum(instance.connected for instance in booking.instances)
    delay = delay_of(booking.instances)
    return f"{connected} of its {len(booking.instances)} instances have connected{delay}"


def delay_of(instances: list[Instance]) -> str:
    return next((f" ({i.delay})" for i in instances if i.delay and not i.connected), "")


def _held(batch: Batch, job_id: int = 0) -> Waiting:
    target = f"{batch.record.id}.{job_id}" if job_id and not batch.is_held else batch.record.id
    return Waiting("held", f"it is held until `fairq release {target}`")


def _stuck(batch: Batch, cause: str) -> Waiting:
    remedy = f"cancel it, or let it start with `fairq update {batch.record.id} --after-batch none`"
    return Waiting("unmet", f"{cause}: {remedy}")


def _why_delayed(batch: Batch) -> Waiting | None:
    if not (batch.is_delayed and (conditions := batch.record.conditions)):
        return None
    if conditions.unmet:
        first = (conditions.failed if conditions.is_stuck else conditions.unmet)[0]
        what = {"success": "succeed", "failure": "fail", "any": "end", "start": "start"}[first.on]
        parent = f"job {first.batch}.{first.job}" if first.job else f"batch {first.batch}"
        if conditions.is_stuck:
            return _stuck(batch, f"{parent} was to {what}, and did not")
        more, word = len(conditions.unmet) - 1, "or" if conditions.needs_any else "and"
        others = f", {word} for {more} more" if more else ""
        return Waiting("dependencies", f"it waits for {parent} to {what}{others}")
    if conditions.behind is not None:
        others = f"batch {conditions.behind[0]}" if conditions.behind else "earlier batches"
        return Waiting("dependencies", f"it is a singleton, and waits for {others} of its name")
    start = format_time(conditions.not_before)
    return Waiting("not_before", f"it may not start before {start}") if start else None


def why_stopped(cluster: Cluster, batch: Batch) -> Waiting | None:
    """Why a batch waits, if that is certain before placement has tried any of its jobs."""
    if batch.is_held:
        return _held(batch)
    return _why_delayed(batch) or _why_every_pool_is_closed(cluster)


def _why_every_pool_is_closed(cluster: Cluster) -> Waiting | None:
    stop, freeze = gate.of_every_pool(cluster), cluster.freeze
    if stop == "frozen":
        reason = f": {freeze.reason}" if freeze.reason else ""
        return Waiting("frozen", f"{freeze.set_by} froze the scheduler{reason}")
    return Waiting("frozen", DISK_IS_FULL) if stop else None


def why_nothing_runs(
    cluster: Cluster, batch: Batch, surveys: Surveys | None = None
) -> Waiting | None:
    """Why a batch runs nothing: the reason of its first job that waits for no other of its jobs."""
    if batch.running:
        return None
    lines = [line for line in batch.lines if not line.cancel_cause]
    for line in lines:
        if line.window:
            return why_waiting(cluster, line.window[0], surveys)
        for state in (state for state in (READY, BACKOFF, LEASED) if line.counts[state]):
            return why_waiting(cluster, any_job(line, state), surveys)
    for booking in batch.creating.values():
        return why_waiting(cluster, booking.job)
    pending = [line for line in lines if line.counts[PENDING] and batch.edges]
    first = max(pending, key=attrgetter("stuck"), default=None)
    return why_waiting(cluster, any_job(first, PENDING)) if first else None


def any_job(line: Line, state: int) -> Job:
    return Job(0, line.key, state, 0, *line.least_size, None)


def case_of(cluster: Cluster, job: Job) -> tuple[int | None, ...]:
    """Jobs of the same case wait for the same reason, so a page need ask only once for each."""
    line = cluster.lines.get(job.line)
    pool = line and cluster.pools.get(line.pool)
    is_named = line and pool and (job.state == CREATING or line.held or _earmarked_for(pool, job))
    return job.line, job.state, job.memory, job.timeout, job.key if is_named else None


def _earmarked_for(pool: Pool, job: Job) -> list[Instance]:
    return [i for i, earmark in pool.fleet.earmarked.items() if earmark.job.key == job.key]


def _why_capped(capped: Principal, wanted: Requirements, needs: str) -> Waiting:
    is_of_qos = isinstance(capped, QosCap)
    if isinstance(capped, RunningCap) and not is_of_qos:
        runs = f"its {capped.name} runs {counted(capped.held[SLOTS], 'job')}"
        return Waiting("limit", f"{runs}, and max_running is {capped.caps[SLOTS]}")
    whose = f"{'project' if isinstance(capped, Project) else 'user'} {capped.name}"
    name = capped.exceeds(wanted.total) or CPU
    held, most = capped.held[name], capped.caps[name]
    has = f"runs {counted(held, 'job')}" if name == SLOTS else f"holds {format_amount(name, held)}"
    cap = f"{CAP_NAMES[name]} is {most if name == SLOTS else cores(most)}"
    if is_of_qos:
        return Waiting("limit", f"its owner {has} under QOS {capped.name}, whose {cap}")
    return Waiting("limit", f"{needs}; {whose} {has}, and {cap}")


def _why_pool_is_short(pool: Pool, wanted: Requirements, needs: str) -> Waiting:
    limits = pool.limits
    name = limits.exceeds(wanted.total) or ""
    free, most = max(0, limits.caps[name] - limits.held[name]), limits.caps[name]
    has = f"{needs}; pool {pool.name} has {free} of its {most} {name} free"
    if free < wanted.total[name]:
        return Waiting("capacity", has)
    return Waiting("reserved", f"{has}, kept for a job of {limits.claimed[name]} that needs more")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def _lacks(pool: Pool, wanted: Requirements) -> set[str | None]:
    """What each of the pool's instances would lack for the job, even if it were empty."""
    return {why_not(wanted, i, i.capacity, pool.now) for i in pool.fleet.instances.values()}


def cannot_create(pool: Pool, now: int) -> str:
    wait = max(0, pool.supply.retry_at - now) // 1000
    when = f"in {wait} s" if wait else "as soon as it needs one"
    trouble = f"pool {pool.name} cannot create instances, and tries again {when}"
    return f"{trouble}. {pool.supply.last_error}"


def _why_no_supply(pool: Pool, wanted: Requirements, needs: str) -> Waiting | None:
    supply, settings = pool.supply, pool.settings
    if (new := supply.next_instance(pool.now)) is None:
        return None
    if lacking := why_not(wanted, new, new.capacity, pool.now):
        if _lacks(pool, wanted) & {None, fit.TIME}:
            return None
        remedies = {fit.TRUST: "need --runtime=sandbox or --trust-users in worker_args"}
        lack = remedies.get(lacking, "lack that, or the time")
        return Waiting("no_instances", f"{needs}; the instances of pool {pool.name} {lack}")
    if wanted.constraints.nodes > 1 and not pool.fleet.could_run(wanted):
        if not pool.could_grow_for(wanted):
            limit = f"pool {pool.name} has a max_instances of {settings.max_instances}"
            return Waiting("no_instances", f"{needs}; {limit}")
        if (rest := supply.gangs_rest_until - pool.now) > 0:
            trouble = f"pool {pool.name} could not get all of a gang's instances"
            again = f"and tries again in {math.ceil(rest / 1000)} s"
            return Waiting("backoff", f"{trouble}, {again}. {supply.last_error}".strip())
    if supply.failures:
        return Waiting("backoff", cannot_create(pool, pool.now))
    most, nodes = settings.max_instances, wanted.constraints.nodes
    is_full = len(supply.instances) + (nodes if settings.private else 1) > most
    if not most or (settings.private and is_full):
        return Waiting("capacity", f"pool {pool.name} is at its max_instances, {most}")
    if supply.booting or not is_full:
        return Waiting(
            "booting", f"{needs}; pool {pool.name} is starting instances{delay_of(supply.booting)}"
        )
    return None


def _why_no_instance(pool: Pool, line: Line, wanted: Requirements, needs: str) -> str:
    if not (lacks := _lacks(pool, wanted)):
        return f"pool {pool.name} has no instances"
    if lacks & {None, fit.TIME}:
        for instance in (i for i in pool.fleet.instances.values() if i.pause or i.reason):
            if not why_not(wanted, instance, instance.capacity, pool.now):
                state = instance.pause or f"draining: {instance.reason}"
                return f"{needs}; {instance.name} is {state}"
        able = f"the instances of pool {pool.name} that have that"
        trouble = "are away or leaving" if None in lacks else "would end before its timeout"
        return f"{needs}; {able} {trouble}"
    if fit.FEATURES in lacks:
        features = " and ".join(wanted.constraints.features)
        needs += f", a worker with {features} (`fairq doctor` there tells how)"
    if fit.WHOLE_GPUS in lacks:
        needs += ", which must be whole ones and no MIG parts"
    if lacks == {fit.TRUST}:
        return (
            f"no worker in pool {pool.name} may run the jobs of {line.batch.user.name}: start one "
            "with --runtime sandbox or --trust-users, or as root with a unix_user for the user"
        )
    return f"{needs}; no instance in pool {pool.name} has that"


def _why_no_nodes(pool: Pool, line: Line, job: Job, able: list[Instance], needs: str) -> Waiting:
    wanted, earmarked = line.requirements(job.memory, job.timeout), pool.fleet.earmarked
    if len(able) < (nodes := wanted.constraints.nodes):
        have = counted(len(able), "instance")
        return Waiting(
            "no_instances", f"{needs}; pool {pool.name} has only {have} that could run it"
        )
    if _earmarked_for(pool, job):
        return Waiting("capacity", f"{needs}; {nodes} are earmarked for it")
    free = [instance for instance in able if not instance.free.lacks(wanted.resources)]
    if others := [earmarked[instance] for instance in free if instance in earmarked]:
        whose = f"{len(others)} of those for a job of {others[0].line.batch.user.name}"
        return Waiting("reserved", f"{needs}; there is an earmark on {whose}")
    return _behind_another(pool, line, needs)


def _why_no_room(pool: Pool, line: Line, job: Job, able: list[Instance], needs: str) -> Waiting:
    wanted = line.requirements(job.memory, job.timeout).resources
    if not (short := shortage((instance.free for instance in able), wanted)):
        for instance in able:
            if (other := pool.fleet.earmarked.get(instance)) and not instance.free.lacks(wanted):
                its = _describe(other.wanted, other.line)
                whose = f"{other.line.batch.user.name} that needs {its}"
                detail = f"{needs}; {instance.name} has room, but is earmarked for a job of {whose}"
                if seconds := (other.shadow_time or 0) // 1000:
                    detail += f"; a job whose timeout is under {seconds} s could still start"
                return Waiting("reserved", detail)
        return Waiting("capacity", f"{needs}; it waits behind earlier jobs")

    most = cores(short.most) if short.name == CPU else format_amount(short.name, max(0, short.most))
    most = f"{most} of memory" if short.name == MEMORY and line.appetite else most
    where = "any instance that otherwise has room" if short.narrowed else "any instance"
    detail = f"{needs}; the most free on {where} is {most}"
    if own := _earmarked_for(pool, job):
        return Waiting("capacity", f"{detail}; {own[0].name} is earmarked for it")
    return _behind_another(pool, line, detail)


def _behind_another(pool: Pool, line: Line, detail: str) -> Waiting:
    ready = pool.ready
    for ahead in chain(islice(ready.runnable, RIVALS), islice(ready.blocked, RIVALS)):
        (theirs, ours), next_line = rivals(ahead, line.account), ready.backlogs[ahead].first
        higher = ready.rank_for(next_line) - ready.rank_for(line) if next_line else 0
        if next_line and higher > 0 and next_line.cap_against(next_line.floor.total):
            continue
        if next_line and higher > 0 and pool.could_start_next(ahead):
            under = f"QOS {next_line.traits.qos}" if next_line.traits.qos else "no QOS"
            first = f"{ahead.user.name} goes first, with the higher rank of {under}"
            return Waiting("fair_share", f"{detail}; {first}")
        if not higher and theirs.share < ours.share and pool.could_start_next(ahead):
            lower, own = f"{theirs.share:.3g}", f"{ours.share:.3g}"
            shares = f"of {lower} against {own}" if lower != own else f"just under the {own}"
            name, other = theirs.principal.name, ours.principal.name
            first = f"{name} goes first, with a share {shares} for {other}"
            return Waiting("fair_share", f"{detail}; {first}")
    return Waiting("capacity", detail)


def _describe(wanted: Requirements, line: Line) -> str:
    """What a job needs, in words. The nominal memory that is booked for a job of a new kind is left
    out, since it would only puzzle the owner."""
    must = wanted.constraints
    memory = " of memory (as like jobs have used)" if line.appetite else " of memory"
    is_nominal = line.appetite and wanted.resources[MEMORY] <= SMALL_PEAK
    parts = [
        format_amount(name, amount) + (memory if name == MEMORY else "")
        for name, amount in wanted.resources.items()
        if name != SLOTS and not (name == MEMORY and is_nominal)
    ]
    if must.runs:
        parts.append(f"a worker that can run {'images' if must.runs == IMAGES else 'sandboxes'}")
    for words, names in (("one of", must.instances), ("none of", must.avoided)):
        if names:
            more = ", ..." if len(names) > 5 else ""
            parts.append(f"{words} {', '.join(sorted(names)[:5])}{more}")
    if must.regions:
        parts.append(f"region {' or '.join(region or 'none' for region in must.regions)}")
    each = ", ".join(parts + [f"label {name}={value}" for name, value in must.labels])
    return each if must.nodes == 1 else f"{must.nodes} nodes, each with {each}"
