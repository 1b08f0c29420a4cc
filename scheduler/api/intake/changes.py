"""Work that is changed or queued again must pass what a submission of it would: the operator's
hook, its time limits, and the size of its pool. The driver then asks the rest of admission."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw

from ...db import records
from ...db.search import read_job
from ...model import STRIDE, Problem, invalid, make_key
from ...model.clock import checked_ms
from ...model.decoding import convert
from ...model.limits import LIMITS
from ...model.policy import TimeLimits
from ...model.records import BatchRecord, LineRecord
from ...model.requests import OfJobs, Update
from ...model.specs import BatchChanges, BatchSpec, NewResources, in_group
from ...model.states import UNFINISHED, WAITING, count_in
from ...runtime.fairness import paced
from ...submission.plan import refuse_nul
from ...submission.requirements import check_fits, resize_of
from ..http import Call
from . import earlier
from .batches import check_job_token, check_parents
from .hook import apply_hook

_RESOURCES = NewResources.__struct_fields__
_Fields = dict[str, Any]


async def plan_update(call: Call, scope: OfJobs, body: NewResources) -> Update:
    if body == type(body)():
        raise invalid("body", f"give at least one of {', '.join(body.__struct_fields__)}")
    change = Update(resize_of(body), **msgspec.structs.asdict(scope))
    if change.resize.fields or call.services.admission_hook:
        batch, lines = await _in_scope(call, scope)
        if call.services.admission_hook:
            body = await _as_the_hook_has_it(call, scope, batch, lines, body)
            change.resize = resize_of(body)
        await _check_sizes(call, change, lines.values())
        await _check_timeouts(call, change, lines.values())
        if pool := change.resize.pool:
            check_job_token(call, batch.project, ((pool, line.traits) for line in lines.values()))
    if isinstance(body, BatchChanges):
        await _add_batch_changes(call, change, body)
    return change


async def check_requeue(call: Call, scope: OfJobs) -> None:
    """The hook or a time limit may refuse it, but a job that is queued again stays as it is."""
    (batch, lines), directory = await _in_scope(call, scope), call.services.directory
    pools = await directory.pools()
    for line in (line for line in lines.values() if line.pool in pools and not call.caller.admin):
        qos = await directory.qos(line.traits.qos)
        TimeLimits.of(line.pool, pools[line.pool].settings, qos).check("timeout", line.min_timeout)
    if hook := call.services.admission_hook:
        await apply_hook(hook, _spec_of(batch, await _jobs_in(call, scope, lines)), batch.user)


async def _in_scope(call: Call, scope: OfJobs) -> tuple[BatchRecord, dict[int, LineRecord]]:
    """The lines with unfinished jobs, each with the pool and traits that earlier updates have given
    it. For one job it is that job's line, as if it had no other."""
    database = call.services.database
    [(batch, lines)] = await records.read_batches(database, [scope.batch_id], bare=False)
    by_key = {line.key: line for line in lines}
    if scope.job_id is None:
        lines = [n for n in lines if count_in(UNFINISHED, n.counts) and not n.cancel_cause]
        lines = [n for n in lines if scope.group is None or in_group(n.group, scope.group)]
    else:
        job = await read_job(database, make_key(scope.batch_id, scope.job_id), 0)
        if not job or job.line not in by_key:
            return batch, {}
        line = by_key[job.line]
        line.min_memory, line.min_timeout = job.memory, job.timeout
        lines = [line]
    async for line in paced(lines):
        latest = line.latest(by_key)
        line.pool, line.traits = latest.pool, latest.traits
    return batch, {line.key: line for line in lines}


async def _check_sizes(call: Call, change: Update, lines: Iterable[LineRecord]) -> None:
    pools, resize = await call.services.directory.pools(), change.resize
    if resize.pool and resize.pool not in pools:
        raise invalid("pool", f"there is no pool {resize.pool}")
    async for line in paced(lines if resize.fields else ()):
        name = resize.pool or line.pool
        if count_in(WAITING, line.counts) and name in pools:
            qos = await call.services.directory.qos(line.traits.qos)
            limits = TimeLimits.of(name, pools[name].settings, qos)
            traits = resize.applied_to(line.traits, pools[name].settings, limits)
            memory = line.min_memory if traits.memory_class and not traits.memories else 0
            timeout = None if traits.timeouts else line.min_timeout
            check_fits("", name, pools[name], qos, traits, memory, timeout)


async def _check_timeouts(call: Call, change: Update, lines: Iterable[LineRecord]) -> None:
    """An admin may give a job more than its pool or its QOS allows."""
    pools, resize = await call.services.directory.pools(), change.resize
    if call.caller.admin or not (resize.timeout or resize.pool):
        return
    async for line in paced(lines):
        if (name := resize.pool or line.pool) not in pools:
            continue
        qos, traits = await call.services.directory.qos(line.traits.qos), line.traits
        limits = TimeLimits.of(name, pools[name].settings, qos)
        if timeouts := resize.applied_to(traits, pools[name].settings, limits).timeouts:
            limits.check("timeout", timeouts[-1])
        elif limits.most and change.job_id:
            limits.check("timeout", line.min_timeout)
        elif limits.most:
            which = {"line": line.key, "states": [*UNFINISHED]}
            [(longest,)] = await call.services.database.read("longest_timeout", **which)
            limits.check("timeout", longest or 1)


async def _add_batch_changes(call: Call, change: Update, body: BatchChanges) -> None:
    refuse_nul("", {"name": body.name, "attributes": body.attributes})
    for name in ("priority", "name", "attributes", "depends_on", "singleton", "max_running"):
        setattr(change, name, getattr(body, name))
    change.needs_any = body.needs and body.needs == "any"
    if body.not_before:
        change.not_before = checked_ms("not_before", body.not_before)
    if any(dependency.each or dependency.offset for dependency in body.depends_on or ()):
        raise invalid("depends_on", "can have each only when the batch is submitted")
    await check_parents(call, body.depends_on or ())


async def _jobs_in(call: Call, scope: OfJobs, lines: dict[int, LineRecord]) -> list[_Fields]:
    """The entries that have jobs in these lines, as those jobs are now."""
    database, found = call.services.database, dict[tuple[int, int], None]()
    if scope.job_id is None:
        spans = earlier.key_spans(
            scope.batch_id, await earlier.count_jobs(database, scope.batch_id)
        )
    else:
        key = make_key(scope.batch_id, scope.job_id)
        spans = iter([{"low": key, "high": key + 1}])
    for span in spans:
        rows = await database.read("entries_of_lines", **span)
        found |= {(origin, line): None for origin, line in rows if line in lines}
    specs, size = {}, 0
    async for first, spec in earlier.read_specs(database, {origin for origin, _ in found}):
        size += len(spec)
        LIMITS.check("upload_bytes", size, "the jobs that the admission hook must see")
        specs[first] = msgspec.json.decode(call.services.keyring.seals.open_spec(spec))
    alone = {"count": 1} if scope.job_id else {}
    return [
        specs[origin % STRIDE] | lines[line].traits.as_fields(lines[line].pool) | alone
        async for origin, line in paced(sorted(found))
    ]


def _spec_of(batch: BatchRecord, jobs: Iterable[_Fields]) -> BatchSpec:
    spec = BatchSpec(batch.name, batch.project, batch.attributes or None, batch.priority)
    if terms := batch.conditions:
        spec.qos, spec.reservation = terms.qos, terms.reservation
    spec.jobs = [Raw(msgspec.json.encode(job)) for job in jobs]
    return spec


async def _as_the_hook_has_it(
    call: Call, scope: OfJobs, batch: BatchRecord, lines: dict[int, LineRecord], body: NewResources
) -> NewResources:
    """The hook sees the jobs as the update would leave them, and its changes to their resources
    join the update. It has seen these jobs before, so what it would do to them anyway is left out.
    """
    hook, asked = call.services.admission_hook, msgspec.to_builtins(body)
    resources = {name: asked[name] for name in _RESOURCES if name in asked}
    jobs = await _jobs_in(call, scope, lines) if resources else []
    spec = _spec_of(batch, (job | resources for job in jobs))
    spec.name, spec.priority = asked.get("name", spec.name), asked.get("priority", spec.priority)
    spec.attributes = batch.attributes | asked.get("attributes", {}) or None
    spec = await apply_hook(hook, spec, batch.user)
    asked |= {n: getattr(spec, n) for n in ("name", "priority", "attributes") if n in asked}
    if jobs:
        try:
            anyway = (await apply_hook(hook, _spec_of(batch, jobs), batch.user)).jobs
        except Problem:  # The update may be what makes them acceptable.
            anyway = (await apply_hook(lambda *_: None, _spec_of(batch, jobs), batch.user)).jobs
        asked |= await _common_changes(anyway, spec.jobs, resources)
    changed: NewResources = convert(asked, type(body))
    return changed


async def _common_changes(old: list[Raw], new: list[Raw], asked: _Fields) -> _Fields:
    """The fields that were asked for, and any others that differ. An update gives all its jobs the
    same resources, and can change nothing else."""
    if len(old) != len(new):
        raise _refusal("would change how many jobs there are", "submit them anew")
    common = None
    async for encoded in paced(zip(old, new, strict=True)):
        before, after = map(msgspec.json.decode, encoded)
        names = {name for name in before | after if before.get(name) != after.get(name)}
        if others := names.difference(_RESOURCES):
            raise _refusal(f"would also change their {min(others)}", "submit them anew")
        changes = {name: after.get(name) for name in (*names, *asked)}
        if common not in (None, changes):
            raise _refusal("gives these jobs different resources", "update them one by one")
        common = changes
    return common or {}


def _refusal(cause: str, remedy: str) -> Problem:
    return Problem(422, "refused", f"the operator's admission hook {cause}: {remedy}")
