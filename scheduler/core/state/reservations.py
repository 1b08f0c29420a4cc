"""An instance that is held for a job which fits nowhere. scheduling/backfill.py has the policy."""

from dataclasses import dataclass, field

from ...model.records import Job
from ...model.resources import Resources
from .entities import Instance, Line
from .requirements import Requirements


@dataclass(slots=True, eq=False)
class Reservation:
    """`shadow_time` is how long until timeouts assure the job its room, or None if they do not, and
    `extra` is what it will then leave over. `lacking` is the least that it has lacked, first seen
    at `progress_at`. It `lends` idle room to preemptible jobs, and is `firm` once it has kept
    another job out. One `for_preemption` admits no other job while its job's victims stop."""

    line: Line
    job: Job
    wanted: Requirements
    instance: Instance
    progress_at: int
    lacking: float = float("inf")
    shadow_time: int | None = None
    extra: Resources = field(default_factory=Resources)
    lends: bool = False
    firm: bool = False
    overdue: bool = False
    for_preemption: bool = False

    def ends_in_time(self, timeout: int | None) -> bool:
        return timeout is not None and self.shadow_time is not None and timeout <= self.shadow_time

    def admits(self, other: Requirements) -> bool:
        """Whether this job can start here without delaying the one that it is held for."""
        borrows = other.preemptible and self.lends
        return borrows or self.ends_in_time(other.timeout) or not self.extra.lacks(other.resources)
