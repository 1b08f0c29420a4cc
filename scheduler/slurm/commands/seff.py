"""seff: how much of what it held a job has used."""

from collections.abc import Iterator

from ...text.terminal import visible
from ..controller import Controller
from ..finding import find
from ..ids import parse_ids
from ..jobs import UNFINISHED, SlurmJob
from ..options import Table
from ..talking import CLUSTER, Refusal
from ..units import format_length

OPTIONS = Table("h:help")


def _size(size: float) -> str:
    return f"{size / 2**30:.2f} GB" if size >= 2**30 else f"{size / 2**20:.2f} MB"


def _length(seconds: float) -> str:
    return format_length(seconds, is_full=True)


def _lines(job: SlurmJob) -> Iterator[str]:
    yield f"Job ID: {job.raw_id}"
    yield from [f"Array Job ID: {job.id}"] * (job.indices is not None)
    yield f"Cluster: {CLUSTER}"
    yield f"User/Group: {job.owner[0]}/{job.owner[2]}"
    yield f"State: {job.state}" + f" (exit code {job.status[0]})" * (job.state not in UNFINISHED)
    if job.n_nodes == sum(job.cpus) == 1:
        yield "Cores: 1"
    else:
        yield from (f"Nodes: {job.n_nodes}", f"Cores per node: {job.cpus[0]}")
    if not job.started:
        yield f"Efficiency not available for jobs in the {job.state} state."
        return
    used, peak = job.attempt["cpu_seconds"] or 0, job.attempt["peak_memory"] or 0
    held = sum(job.cpus) * (job.ended - job.started if job.ended else job.elapsed)
    yield f"CPU Utilized: {_length(used)}"
    yield f"CPU Efficiency: {used / held if held else 0:.2%} of {_length(held)} core-walltime"
    yield f"Job Wall-clock time: {_length(job.elapsed)}"
    on_a_node = " (on the fullest node)" * (job.n_nodes > 1)
    yield f"Memory Utilized: {_size(peak)}{on_a_node}"
    if job.memory:
        yield f"Memory Efficiency: {peak / job.memory:.2%} of {_size(job.memory)}"
    else:
        yield "Memory Efficiency: N/A, since it asked for none"
    if job.state in UNFINISHED:
        yield "WARNING: Efficiency statistics may be misleading for RUNNING jobs."


def main(words: list[str]) -> int:
    _, words = OPTIONS.parse(words)
    if not (ids := parse_ids(server := Controller(), " ".join(words), "Invalid job id:")):
        raise Refusal("Usage: seff JOBID", is_bare=True)
    if not (jobs := find(server, ids, ended_since=0, with_steps=True)):
        raise Refusal("Job not found.", code=2, is_bare=True)
    print(*("\n".join(map(visible, _lines(job))) for job in jobs), sep="\n\n")
    return 0
