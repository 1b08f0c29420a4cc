"""salloc."""

import os
import signal
import subprocess

from ...client.transport import Json
from ...runtime.own_thread import in_own_thread
from .. import holding
from ..allocation import Allocation
from ..controller import Controller
from ..environment import own_variables
from ..job_options import SALLOC, from_variables, merged
from ..talking import say


async def _variables(allocation: Allocation, job: Json) -> dict[str, str]:
    hosts = await holding.node_list_in(f"/batches/{job['batch_id']}/jobs/1")
    variables = own_variables() | {"SLURM_JOB_PARTITION": job["pool"]} | allocation.variables
    variables |= dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), str(job["batch_id"]))
    variables |= dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), hosts)
    # The command runs here, so it gets none of a node's variables.
    return {
        n: v for n, v in variables.items() if n not in ("SLURMD_NODENAME", "SLURM_CPUS_ON_NODE")
    }


async def _run(command: list[str], allocation: Allocation, job: Json) -> int:
    variables = await _variables(allocation, job)
    try:
        process = subprocess.Popen(command, env=variables)
    except OSError as error:
        say(f'error: Unable to exec command "{command[0]}": {error.strerror}')
        return 1
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command alone.
    try:
        code = await in_own_thread(process.wait)
    finally:
        process.send_signal(signal.SIGHUP)
    return code if code >= 0 else 128 - code


def main(words: list[str]) -> int:
    given, command = SALLOC.read(words, stops=True)
    SALLOC.answer_help(given)
    options = merged(SALLOC, from_variables("SALLOC_", SALLOC), given)
    is_left, tell = "no-shell" in options, say if "quiet" not in options else lambda _: None
    allocation = Allocation(options, Controller(), "no-shell" if is_left else "interactive")
    allocation.note(kind="allocation", once="1")
    if is_left:
        allocation.job |= {"command": "while :; do sleep 3600; done", "max_attempts": 1}
    else:
        allocation.job |= {"command": holding.HOLDER, "stdin": "pipe"}
    job = holding.acquire(allocation)
    tell(f"Granted job allocation {job['batch_id']}")
    if is_left:
        return 0
    command = command or [os.environ.get("SHELL", "/bin/sh")]
    code = holding.hold_for(job, lambda: _run(command, allocation, job))
    tell(f"Relinquishing job allocation {job['batch_id']}")
    return code
