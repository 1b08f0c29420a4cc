"""Holds an allocation for a command that runs here, as salloc and a lone srun do, and starts steps
in it from outside.

The job's command only reads an exit code from this process. So the job ends as the local command
did, and if this process dies, the job is an Error and its nodes are free again.
"""

import asyncio
import json
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from ..client import console
from ..client.login import current_login
from ..client.own_process import current_directory, own_umask
from ..client.sessions import OUTAGE_SECONDS, BrokenOff, execute, open_session
from ..client.transport import WAIT_SECONDS, Json, Transport
from ..model import Problem
from ..model.sessions import Data, SessionSpec
from .allocation import Allocation
from .controller import Controller
from .environment import HANDED_OVER, exported_variables
from .job_options import number
from .options import Options
from .talking import Refusal, say

HOLDER = 'read code; exit "${code:-1}"'
# A job that starts within this time is not reported as queued.
MOMENT_SECONDS = 1
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _lasting(wanted: SessionSpec) -> SessionSpec:
    """The session outlasts a restart of the server."""
    return replace(wanted, resume_key=os.urandom(16).hex())


def acquire(allocation: Allocation) -> Json:
    """Submit the allocation, and return its job once it runs."""
    server, batch_id = allocation.server, allocation.send()["id"]
    for each in _ENDING:
        signal.signal(each, signal.default_int_handler)
    try:
        return _wait(Controller(OUTAGE_SECONDS), batch_id, allocation.options)
    except BaseException as ending:
        server.reconnect()
        server.change("POST", f"/batches/{batch_id}/cancel")
        if isinstance(ending, KeyboardInterrupt):
            say(f"Job allocation {batch_id} has been revoked")
        raise


def _wait(server: Transport, batch_id: int, options: Options) -> Json:
    path, is_quiet = f"/batches/{batch_id}/jobs/1", "quiet" in options
    patience = float("inf")
    if "immediate" in options:
        patience = (options["immediate"] and number(options, "immediate", 0)) or 0
    deadline, job = time.monotonic() + patience, server.get(path, wait_for_start=MOMENT_SECONDS)
    is_late = bool(job["waiting"] and not is_quiet and patience)
    if is_late:
        say(f"job {batch_id} queued and waiting for resources")
    while job["state"] in ("Pending", "Ready", "Creating"):
        if (left := deadline - time.monotonic()) <= 0:
            raise Refusal("Unable to allocate resources: Requested nodes are busy")
        job = server.get(path, wait_for_start=min(left, WAIT_SECONDS))
    if job["state"] != "Running":
        raise Refusal(f"Job allocation {batch_id} has been revoked: {job['error']}")
    if is_late:
        say(f"job {batch_id} has been allocated resources")
    return job


def hold_for(job: Json, work: Callable[[], Awaitable[int | None]]) -> int:
    """Keep the job while `work` runs, and return the exit code that `work` returns. If the job ends
    first, `work` returns None or is cancelled."""
    path, code = f"/batches/{job['batch_id']}/jobs/1", None

    async def hold() -> None:
        async with open_session(Controller, path, _lasting(SessionSpec("attach"))) as session:

            async def report() -> None:
                nonlocal code
                if (code := await work()) is not None:
                    await session.send(Data(b"%d\n" % code))
                    await session.send(Data(b""))

            await session.converse(report(), lambda _: None)

    trouble = None
    try:
        asyncio.run(hold())
    except KeyboardInterrupt:
        Controller().change("POST", f"/batches/{job['batch_id']}/cancel")
        raise
    except (BrokenOff, Problem) as error:
        trouble = str(error)
    # Wait for the job to end, so that sacct shows its result as soon as this command exits.
    server = Controller()
    server.wait(job["batch_id"], WAIT_SECONDS)
    if code is None:
        cause = server.get(path)["error"] or trouble
        raise Refusal(f"job {job['batch_id']} has ended: {cause}", code=143)
    return code


async def node_list_in(path: str) -> str:
    """The job's own SLURM_JOB_NODELIST, since only its nodes know whether their names resolve."""
    asking = SessionSpec("exec", ["/bin/sh", "-c", 'printf %s "$SLURM_JOB_NODELIST"'])
    return (await execute(Controller, path, _lasting(asking), b""))[1].decode()


async def step_in(path: str, words: list[str], on_terminal: bool, node: int = 0) -> int | None:
    """Runs srun inside the job at this path, with our variables, directory and streams."""
    name = f".step-{os.urandom(8).hex()}"
    variables = exported_variables({}, current_login().token)
    surroundings: Json = {"env": variables, "directory": current_directory(), "umask": own_umask()}
    surroundings["words"] = words  # A session's command is recorded, and `--export` may have keys.
    keep = SessionSpec("exec", ["/bin/sh", "-c", f'umask 077; cat > "$FAIRQ_IO/{name}"'], node=node)
    await execute(Controller, path, _lasting(keep), json.dumps(surroundings).encode())
    command = [os.path.abspath(sys.argv[0]), HANDED_OVER + name]
    terminal = console.own_terminal() if on_terminal and os.isatty(0) else None
    wanted = SessionSpec("exec", command, terminal, node=node)
    return await console.join(Controller, path, _lasting(wanted))
