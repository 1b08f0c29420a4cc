"""Giving a job that runs more time, or less."""

from msgspec.structs import replace

from ...model import Problem, format_minute, invalid
from ...model.quantities import format_duration
from ...model.records import Resize
from ..state import Attempt, Cluster, fit
from . import moves


def change(cluster: Cluster, attempt: Attempt, timeouts: tuple[int, ...], by_admin: bool) -> None:
    """Raises the refusal, if there is one. The job's worker is told after the commit."""
    job, line, timeout = attempt.job, attempt.line, timeouts[0]
    if job.cause or line.cancel_cause or attempt.preempted:
        raise Problem(409, "too_late", "the job is being stopped")
    if not by_admin:  # The API goes by the pool of the next attempt, which may be another.
        cluster.time_limits(line.pool, line.traits.qos).check("timeout", timeouts[-1])
    if (has_run := cluster.now - attempt.started_at) >= timeout:
        so_far = format_duration(has_run // 1000 * 1000)
        raise invalid("timeout", f"counts from the job's start, and it has run for {so_far}")
    for part in attempt.parts:
        # Under a lease, the job may have ended and been followed before the driver has heard.
        if not part.instance.connected or line in part.instance.leases:
            raise Problem(409, "refused", f"the worker {part.instance.name} is away: try again")
        if job.timeout and timeout > job.timeout:
            _check_more_time(cluster, part, part.started_at + timeout, by_admin)
    moves.move_attempt(
        cluster, attempt, moves.resized(cluster, line.terms, Resize(timeout=timeouts))
    )
    cluster.changes.retimed += attempt.parts


def _check_more_time(cluster: Cluster, part: Attempt, end: int, by_admin: bool) -> None:
    instance, job, now = part.instance, part.job, cluster.now

    def refusal(cause: str, at: int) -> Problem:
        most = max(job.timeout or 0, at - part.started_at) // 1000 * 1000
        detail = f"timeout: {cause}, so the job can have at most {format_duration(most)}"
        return Problem(409, "refused", detail)

    if instance.ends_at and end > instance.ends_at:
        ends = f"its instance {instance.name} ends at {format_minute(instance.ends_at)}"
        raise refusal(ends, instance.ends_at)
    wanted = replace(part.line.floor, resources=part.resources, timeout=end - now)
    others = [other for other in instance.attempts.values() if other is not part]
    if reservation := fit.kept_out_by(wanted, instance, now, others):
        start = reservation.span.start
        when = f"from {format_minute(start)}" if start > now else "already"
        raise refusal(f"reservation {reservation.name} has {instance.name} {when}", start)
    earmark = cluster.pools[instance.pool].fleet.earmarked.get(instance)
    if earmark and earmark.job.key == part.overtook and not by_admin:
        ready_at = now + (earmark.shadow_time or 0)
        if end > ready_at:
            whose = earmark.line.batch.user.name
            raise refusal(f"it went ahead of a job of {whose} as it would end in time", ready_at)
