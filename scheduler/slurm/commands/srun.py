"""srun."""

import json
import os
import sys
from typing import TYPE_CHECKING

from ...runtime import ulimits
from ..environment import HANDED_OVER
from ..job_options import MPI_TYPES, SRUN, from_variables, merged
from ..options import Options, unsupported
from ..talking import CLUSTER, Refusal, exit_code_of, fatal, say

if TYPE_CHECKING:
    from ..steps.resident import Catch

# This is set in a job that a lone srun has submitted, whose one step gets all of it.
_WHOLE = "FAIRQ_STEP_IS_WHOLE"
_OF_THE_JOB = (
    "nodes",
    "ntasks-per-node",
    "nodelist",
    "nodefile",
    "exclude",
    "exclusive",
    "time",
    "immediate",
    "gres",
    "gpus",
    "gpus-per-node",
)


def _options(given: Options, is_step: bool, is_quiet: bool = False) -> Options:
    env = os.environ
    variables = from_variables("SLURM_", SRUN, for_step=True)
    if not is_step:
        variables = from_variables("SLURM_", SRUN) | variables
    for name, text in (
        ("export", env.get("SRUN_EXPORT_ENV") or env.get("SLURM_EXPORT_ENV")),
        ("cpus-per-task", env.get("SRUN_CPUS_PER_TASK")),
    ):
        variables |= {name: text} if text else {}
    return merged(SRUN, variables, given, is_quiet=is_quiet)


def _take_over(name: str) -> list[str]:
    """Take on the variables, directory and umask of the srun outside the job. Gives its words."""
    with open(path := os.path.join(os.environ["FAIRQ_IO"], name), encoding="utf-8") as file:
        surroundings = json.load(file)
    os.unlink(path)
    os.environ.update(
        {n: v for n, v in surroundings["env"].items() if n != "TERM" or not os.isatty(0)}
    )
    ulimits.set_soft_limits(ulimits.parse_limits(os.environ[ulimits.VARIABLE]))
    os.chdir(surroundings["directory"])
    os.umask(int(surroundings["umask"], 8))
    return list(surroundings["words"])


def _in_new_allocation(given: Options, command: list[str], words: list[str]) -> int:
    from .. import holding
    from ..allocation import Allocation
    from ..controller import Controller

    options = _options(given, is_step=False)
    allocation = Allocation(options, Controller(), os.path.basename(command[0]))
    allocation.job |= {"command": holding.HOLDER, "stdin": "pipe"}
    allocation.job["exported"] |= {_WHOLE: "1"}
    allocation.note(kind="step", once="1", command=" ".join(command)[:4096])
    if "test-only" in options:
        allocation.send("/batches/check")
        say(f"Job 0 would use {sum(allocation.shape.cpus)} processors")
        return 0
    job = holding.acquire(allocation)
    path = f"/batches/{job['batch_id']}/jobs/1"
    return holding.hold_for(job, lambda: holding.step_in(path, words, "pty" in options))


def _from_outside(job_id: str, given: Options, words: list[str]) -> int:
    import asyncio

    from .. import holding
    from ..controller import Controller
    from ..finding import find
    from ..ids import look_up
    from ..shape import named_nodes

    options = _options(given, is_step=True)
    try:
        jobs = find(server := Controller(), look_up(server, [job_id]))
    except ValueError:
        jobs = []
    if len(jobs) != 1 or jobs[0].state != "RUNNING" or not jobs[0].attribute("kind"):
        is_pending = jobs and jobs[0].state == "PENDING"
        cause = "Job is pending execution" if is_pending else "Invalid job id specified"
        raise Refusal(f"Unable to confirm allocation for job {job_id}: {cause}")
    # A terminal exists only on the node where the inner srun starts, so start it on the wanted one.
    wanted = named_nodes(options, "nodelist") if "pty" in options else []
    node = next((rank for rank, host in enumerate(jobs[0].hosts) if host in wanted), 0)
    if (code := asyncio.run(holding.step_in(jobs[0].path, words, "pty" in options, node))) is None:
        raise Refusal(f"job {job_id} has ended", code=143)
    return code


def _in_resident(catch: "Catch") -> int:
    return exit_code_of("srun", lambda: main(sys.argv[1:], catch))


def main(words: list[str], catch: "Catch | None" = None) -> int:
    """`catch` is given in a fork of the job's resident."""
    is_handed_over = bool(words and words[0].startswith(HANDED_OVER))
    if is_handed_over:
        words = _take_over(words[0].removeprefix(HANDED_OVER))
    given, command = SRUN.read(words, stops=True)
    SRUN.answer_help(given)
    if given.get("mpi") == "list":
        print("MPI plugin types are...", *MPI_TYPES, sep="\n\t")
        return 0
    if not command:
        raise fatal("No command given to execute.")
    after_colon = command[command.index(":") + 1 :] if ":" in command else []
    if after_colon and after_colon[0].startswith("-"):
        raise unsupported("heterogeneous jobs")
    env = os.environ
    own = env.get("SLURM_JOB_ID") if env.get("SLURM_CLUSTER_NAME") == CLUSTER else None
    if not (job_id := given.get("jobid", own)):
        return _in_new_allocation(given, command, words)
    if not (is_handed_over or (job_id == own and "FAIRQ_IO" in env and "SLURMD_NODENAME" in env)):
        return _from_outside(job_id, given, words)
    from ..steps import resident
    from ..steps.running import CAUGHT, run_step

    if not (catch or is_handed_over):
        resident.start(_in_resident, CAUGHT)
    options = _options(given, is_step=True, is_quiet=is_handed_over)
    if env.pop(_WHOLE, None):  # These options have already shaped the allocation.
        options = {name: value for name, value in options.items() if name not in _OF_THE_JOB}
    elif "dependency" in given or "begin" in given or "signal" in given:
        raise unsupported("--dependency, --begin and --signal for a step")
    return run_step(options, command, catch)
