"""Starts a step's supervisors, each with a connection to this srun."""

import json
import os
import socket
import sys
from contextlib import suppress

from ..talking import Refusal, Server
from . import supervisor
from .supervisor import DIAL_SECONDS, Plan

NODES_AT_ONCE = 32
# A node may still be starting when the first is ready.
TRIES = 12
_KEEP_ALIVE = ((socket.TCP_KEEPIDLE, 60), (socket.TCP_KEEPINTVL, 30), (socket.TCP_KEEPCNT, 10))


def is_here(plan: Plan) -> bool:
    return bool(plan["node"] == int(os.environ.get("FAIRQ_NODE_RANK", 0)))


def start_all(plans: list[Plan]) -> list[socket.socket]:
    """No task starts here unless all the other nodes have been reached."""
    remote = [plan for plan in plans if not is_here(plan)]
    local = [_fork(plan) for plan in plans if is_here(plan)]
    connections = iter(_start_elsewhere(remote) if remote else ())
    for connection in local:
        connection.sendall(b".")
    return [local[0] if is_here(plan) else next(connections) for plan in plans]


def _fork(plan: Plan) -> socket.socket:
    """Before there are threads. It waits for a byte."""
    ours, theirs = socket.socketpair()
    if not os.fork():
        ours.close()
        if all(supervisor.TERMINAL not in task["streams"] for task in plan["tasks"]):
            os.setpgid(0, 0)  # What signals srun's group, as `timeout` does, must miss it.
        supervisor.serve(plan, theirs) if theirs.recv(1) else os._exit(0)
    theirs.close()
    return ours


def _start_elsewhere(plans: list[Plan]) -> list[socket.socket]:
    import asyncio  # A step on one node is spared it.

    address = os.environ["FAIRQ_NODE"]
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    # Its name may stand for loopback here, and for another address on its peers.
    with socket.create_server(("", 0), family=family, backlog=len(plans) + 64) as listener:
        for plan in plans:
            plan |= {"srun": (address, listener.getsockname()[1]), "secret": os.urandom(16).hex()}
        asyncio.run(_dispatch(plans))
        return _accept(listener, [plan["secret"].encode() for plan in plans])


async def _dispatch(plans: list[Plan]) -> None:
    import asyncio

    from ...client.sessions import BrokenOff, execute
    from ...model import Problem
    from ...model.sessions import SessionSpec

    job = "/batches/{FAIRQ_BATCH_ID}/jobs/{FAIRQ_JOB_ID}".format_map(os.environ)
    command, room = (
        [sys.executable, "-EP", "-m", supervisor.__name__],
        asyncio.Semaphore(NODES_AT_ONCE),
    )

    async def start(plan: Plan) -> None:
        for tries_left in reversed(range(TRIES)):
            try:
                async with room:
                    wanted = SessionSpec("exec", command, node=plan["node"])
                    code, _, said = await execute(Server, job, wanted, json.dumps(plan).encode())
            except (Problem, BrokenOff) as error:
                # Once a session has been open, its tasks may have started.
                is_passing = (
                    error.code == "refused" if isinstance(error, Problem) else not error.was_open
                )
                if tries_left and is_passing:
                    await asyncio.sleep(1)
                    continue
                code, said = 1, str(error).encode()
            if code:
                raise Refusal(
                    f"cannot start tasks on {plan['name']}: {said.decode(errors='replace').strip()}"
                )
            return

    await asyncio.gather(*map(start, plans))


def _accept(listener: socket.socket, secrets: list[bytes]) -> list[socket.socket]:
    """Each has dialled by now. Anyone else is hung up on."""
    found: dict[bytes, socket.socket] = {}
    listener.settimeout(DIAL_SECONDS)
    while len(found) < len(secrets):
        connection, secret = listener.accept()[0], b""
        connection.settimeout(2)
        with suppress(OSError):
            secret = connection.recv(len(secrets[0]), socket.MSG_WAITALL)
        if secret not in secrets or secret in found:
            connection.close()
            continue
        connection.settimeout(None)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEP_ALIVE:
            connection.setsockopt(socket.IPPROTO_TCP, option, value)
        found[secret] = connection
    return [found[secret] for secret in secrets]
