"""The steps of a job, as sacct, sstat and `squeue -s` list them: its script, and what srun ran."""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from ..model import Json
from .ids import JobId
from .jobs import SlurmJob

STOPPED = ("CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED")


class Step(NamedTuple):
    """`number` is `batch` for the script. `status` is its exit code, and a signal."""

    job: SlurmJob
    number: str
    name: str
    node_list: str
    n_nodes: int
    n_tasks: int
    cpus: int
    started: float | None
    ended: float | None
    state: str
    status: tuple[int, int]
    cpu_seconds: float
    peak_memory: int

    @property
    def id(self) -> str:
        return f"{self.job.id}.{self.number}"

    @property
    def elapsed(self) -> int:
        return max(0, int((self.ended or time.time()) - self.started)) if self.started else 0


def steps_of(job: SlurmJob) -> list[Step]:
    """The job must have been found `with_steps`."""
    if not job.started:
        return []
    steps = [_numbered(job, each) for each in _records(job)]
    if job.is_script:
        others = sum(step.cpu_seconds for step in steps)
        return [_whole(job, "batch", "batch", job.hosts[0], 1, 1, job.cpus[0], others), *steps]
    if job.attribute("kind") == "step" and not steps:  # The worker has not reported the step.
        return [_whole(job, "0", job.name, job.node_list, job.n_nodes, job.n_tasks, sum(job.cpus))]
    return steps


def named(steps: list[Step], ids: Sequence[JobId]) -> list[Step]:
    """The steps that the ids name, alone or with their whole job."""
    return [step for step in steps if not ids or any(_names(each, step) for each in ids)]


def _names(wanted: JobId, step: Step) -> bool:
    job = step.job
    if wanted.batch != job.batch["id"] or wanted.step not in (None, step.number):
        return False
    return wanted.is_whole or job.ids[0].start in wanted.job_ids(job.batch)


def _records(job: SlurmJob) -> list[Json]:
    """A script that asks about itself gets even the steps that the server has not heard of."""
    if "FAIRQ_IO" in os.environ and job.is_this_one:
        import msgspec

        from ..model.details import SrunStep
        from ..runtime.step_log import read_end

        if own := SrunStep.all_in(read_end(os.environ["FAIRQ_IO"])):
            return list(map(msgspec.structs.asdict, own))
    return list(job.attempt.get("srun_steps", ()))


def _whole(
    job: SlurmJob,
    number: str,
    name: str,
    hosts: str,
    n_nodes: int,
    n_tasks: int,
    cpus: int,
    cpu_of_others: float = 0,
) -> Step:
    """A step that lasts as long as its job, and ends as that does."""
    state, status = job.state, job.status
    if state in STOPPED or (state == "FAILED" and status[1]):
        state = "CANCELLED"
    return Step(
        *(job, number, name, hosts, n_nodes, n_tasks, cpus, job.started, job.ended),
        "RUNNING" if state == "COMPLETING" else state,
        (0, 0) if state == "COMPLETED" else status,
        max(0, (job.attempt.get("cpu_seconds") or 0) - cpu_of_others),
        job.attempt.get("peak_memory") or 0,
    )


def _numbered(job: SlurmJob, record: Json) -> Step:
    """A step whose srun was killed has no end of its own, and takes its job's."""
    ended, status = record["ended"] or job.ended, (record["exit_code"], record["signal"])
    state = "FAILED" if status[0] else "COMPLETED"
    if status[1] or not record["ended"]:
        state = "CANCELLED" if ended else "RUNNING"
    sizes = record["nodes"], record["tasks"], record["cpus"]
    named_so = job, str(record["number"]), record["name"], record["hosts"]
    used = record["cpu_seconds"], record["peak_memory"]
    return Step(*named_so, *sizes, record["began"], ended, state, status, *used)
