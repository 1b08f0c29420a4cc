"""Instances that are held for a job which fits nowhere. scheduling/backfill.py has the policy."""

from dataclasses import dataclass, field

from ...model.records import Job
from ...model.resources import NOTHING, Resources
from .entities import Instance, Line
from .requirements import Requirements


@dataclass(slots=True, eq=False)
class Reservation:
    """It has an instance for each of its job's nodes, or it does not exist. So no two gangs can
    each hold a part of what the other waits for.

    `shadow_time` is how long until timeouts assure the job its room, or None if they do not, and
    `extra` is what it will then leave over. `lacking` is the least that it has lacked, first seen
    at `progress_at`. It `lends` idle room to preemptible jobs, and `is_binding` once it has kept
    another job out. One `for_preemption` admits no other job while its job's victims stop."""

    line: Line
    job: Job
    wanted: Requirements
    instances: list[Instance]
    progress_at: int
    lacking: float = float("inf")
    shadow_time: int | None = None
    extra: dict[Instance, Resources] = field(default_factory=dict)
    lends: bool = False
    is_binding: bool = False
    overdue: bool = False
    for_preemption: bool = False

    @property
    def is_clearing(self) -> bool:
        return any(a.preempted for instance in self.instances for a in instance.attempts.values())

    def ends_in_time(self, timeout: int | None) -> bool:
        return timeout is not None and self.shadow_time is not None and timeout <= self.shadow_time

    def can_spare(self, instance: Instance, resources: Resources) -> bool:
        return not self.extra.get(instance, NOTHING).lacks(resources)

    def admits(self, other: Requirements, instance: Instance) -> bool:
        """Whether this job can start here without delaying the one that it is held for."""
        borrows = other.preemptible and self.lends
        return (
            borrows or self.ends_in_time(other.timeout) or self.can_spare(instance, other.resources)
        )
