"""A gang's members start together, and the first that does not succeed ends them all."""

from collections.abc import Mapping, Sequence

import msgspec

from ...model.details import Details, GpuUse
from ...model.files import MOST_NAMES
from ...model.messages import Result
from ...model.records import Job, MemberRecord
from ..state import Attempt, Cluster, Gang, Instance, Line, Requirements

# Below those that Kubernetes gives to services, and Linux to outgoing connections. Their
# number is prime, so that the same job of two batches gets two ports.
PORTS = range(20_000, 29_973)
# A member whose peer has gone fails too, and may be heard first. So the likeliest cause counts.
_BLAME = ("lost", "interrupted", "timeout", "memory", "error", "exited", "preempted", "cancelled")


def attempt_on(
    instances: Sequence[Instance], job: Job, line: Line, wanted: Requirements, now: int
) -> Attempt:
    if len(instances) == 1:
        return Attempt(job, line, instances[0], wanted.resources, now)
    gang = Gang(job, line, instances[0], wanted.total, now)
    for node, instance in enumerate(instances):
        gang.add(node, instance, wanted.resources)
    gang.hosts = ",".join(instance.offer.address for instance in instances)
    gang.names = ",".join(instance.offer.node_name for instance in instances)
    # The first member's worker checks that it is free, and each attempt has another.
    taken = {other.gang.port for other in gang.instance.attempts.values() if other.gang}
    ports = (PORTS[(job.key * 7 + job.attempts * 997 + n) % len(PORTS)] for n in PORTS)
    gang.port = next(port for port in ports if port not in taken)
    return gang


def restore(
    job: Job,
    line: Line,
    started_at: int,
    members: Sequence[MemberRecord],
    instances: Mapping[str, Instance],
) -> Gang:
    wanted = line.requirements(job.memory, job.timeout)
    running = [member for member in members if not member.reason]
    gang = Gang(job, line, instances[running[0].instance], wanted.total, started_at)
    gang.hosts, gang.port = ",".join(member.address for member in members), members[0].port
    gang.names = ",".join(
        instances[m.instance].offer.node_name if m.instance in instances else m.address
        for m in members
    )
    for member in running:
        gang.add(member.node, instances[member.instance], wanted.resources).device = member.device
    for m in sorted(members, key=lambda member: member.finished_at or 0):
        if m.reason and m.finished_at is not None:
            result = Result(m.job, m.attempt, m.reason, m.exit_code, m.error)
            result.cpu_ms, result.peak_memory, result.details = m.cpu_ms, m.peak_memory, m.details
            _note(gang, m.node, result, m.finished_at, m.cost)
    return gang


def _has_succeeded(result: Result) -> bool:
    return result.reason == "exited" and result.exit_code == 0


def _note(gang: Gang, node: int, result: Result, at: int, cost: float) -> None:
    gang.results[node], gang.ended_at = result, max(gang.ended_at, at)
    gang.is_ending |= not _has_succeeded(result) or (gang.line.traits.runs_on_first and not node)
    gang.cost += cost


def end_member(cluster: Cluster, member: Attempt, result: Result, at: int) -> Result | None:
    """Gives the result of the whole, once no member is left."""
    gang, is_cancelled = member.gang, member.job.cause or member.line.stops_attempts
    assert gang
    if member.node and gang.line.traits.runs_on_first and result.reason in ("cancelled", "timeout"):
        result.reason, result.exit_code, result.error = "exited", 0, None  # It only stood by.
    if result.reason in ("exited", "cancelled") and not _has_succeeded(result):
        if is_cancelled or gang.preempted:
            result.reason = "cancelled" if is_cancelled else "preempted"
        elif result.reason == "cancelled" and gang.is_ending:
            result.error = "stopped, since another node had failed"
    cluster.changes.ended_members.append((member, result, at))
    was_ending = gang.is_ending
    _note(gang, member.node, result, at, member.cost)
    if gang.is_ending and not was_ending:
        gang.culprit = member.instance.name
        cluster.attempts_to_stop.add(gang.line.batch.user.name, gang)
    return None if gang.members else _result_of(gang)


def _result_of(gang: Gang) -> Result:
    details = {node: Details.decode(result.details) for node, result in gang.results.items()}
    failed = [node for node, result in gang.results.items() if not _has_succeeded(result)]

    def blame(node: int) -> int:
        return _BLAME.index("memory" if details[node].out_of_memory else gang.results[node].reason)

    node = min(failed, key=blame, default=0)
    first, results = gang.results[node], gang.results.values()
    cause = first.error or (first.reason == "exited" and failed and f"exit code {first.exit_code}")
    whole = Result(
        first.job, first.attempt, first.reason, error=f"node {node}: {cause}" if cause else None
    )
    whole.exit_code = first.exit_code if first.reason == "exited" else None
    # Its other members may have begun, as when an instance is lost.
    whole.has_begun = first.has_begun or gang.line.traits.max_attempts == 1
    whole.cpu_ms = sum(result.cpu_ms or 0 for result in results)
    whole.peak_memory = max(result.peak_memory or 0 for result in results) or None
    details[node].gpu = GpuUse.of_all(each.gpu for each in details.values())
    details[node].srun_steps = details.get(0, details[node]).srun_steps
    if files := details[node].files:
        others = (each.files for other, each in details.items() if other != node)
        files.uses += [use for each in others if each for use in each.uses][:MOST_NAMES]
    whole.details = msgspec.json.encode(details[node])
    return whole
