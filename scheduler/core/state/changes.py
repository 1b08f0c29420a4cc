"""What one turn decided: rows for the store to write, then orders to send."""

from collections import defaultdict
from dataclasses import dataclass, field

from ...model import AttemptId
from ...model.messages import Result
from ...model.records import Barrier, BatchRecord, Edge, Group, Job
from ..shares import User
from .entities import Attempt, Batch, Instance, Line, Size


@dataclass(slots=True)
class Changes:
    jobs: dict[int, Job] = field(default_factory=dict)
    lines: dict[int, Line] = field(default_factory=dict)
    batches: dict[int, Batch] = field(default_factory=dict)
    groups: dict[int, Group] = field(default_factory=dict)
    ended_groups: dict[int, Group] = field(default_factory=dict)
    feeds: dict[int, bytes] = field(default_factory=dict)
    cancelled_lines: dict[int, int] = field(default_factory=dict)
    # Jobs that are in another line now, or of another size. Lowered lines have their floors.
    moved: dict[int, Job] = field(default_factory=dict)
    lowered_lines: dict[int, Size] = field(default_factory=dict)
    new_lines: list[Line] = field(default_factory=list)
    holds: dict[int, bool] = field(default_factory=dict)
    successors: dict[int, int] = field(default_factory=dict)
    # Batches whose name, priority or conditions have changed.
    amended_batches: dict[int, BatchRecord] = field(default_factory=dict)
    barriers: dict[int, Barrier] = field(default_factory=dict)
    spent_barriers: list[int] = field(default_factory=list)
    spent_edges: list[Edge] = field(default_factory=list)
    # By a batch's key, the edges that replace all those which it had as a whole.
    batch_edges: dict[int, list[Edge]] = field(default_factory=dict)
    backoffs: list[tuple[int, int]] = field(default_factory=list)
    instances: dict[str, Instance] = field(default_factory=dict)
    started: list[Attempt] = field(default_factory=list)
    ended: list[tuple[Attempt, Result, int]] = field(default_factory=list)
    ended_members: list[tuple[Attempt, Result, int]] = field(default_factory=list)
    # Attempts that had ended their jobs, until those were requeued.
    requeued: list[AttemptId] = field(default_factory=list)
    run_times: dict[str, User] = field(default_factory=dict)

    bulk: int = 0
    asked_for: list[Instance] = field(default_factory=list)
    resent: list[Attempt] = field(default_factory=list)
    kills: defaultdict[str, list[AttemptId]] = field(default_factory=lambda: defaultdict(list))
