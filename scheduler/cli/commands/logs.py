"""`fairq logs`. The logs of a gang's members are merged, with its node in front of each line."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from queue import Queue
from threading import Thread
from typing import Annotated, BinaryIO

from typer import Option

from ...client.connection import Connection, Json
from ...model import FairqError
from ..arguments import BatchOrJob, Commands, Target
from ..output import print_json, say, wants_json
from ..patience import connect

commands = Commands()

LONGEST_LINE = 2**16


@commands.add()
def logs(
    target: BatchOrJob,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
    tail: Annotated[int | None, Option(min=0, help="Only the last lines.")] = None,
    attempt: Annotated[int | None, Option(min=1, help="An earlier attempt's.")] = None,
    node: Annotated[int | None, Option(min=0, help="Only this one's, with no prefix.")] = None,
) -> None:
    """Print what a job wrote. A batch of one job needs no job id.

    The logs of a job with several nodes are merged, each line with its node in front.
    """
    batch_id, job_id = parsed = one_job(server := connect(), target)
    assert job_id is not None
    is_live = follow and not (attempt or wants_json())
    job = announce_wait(server, parsed) if is_live else server.get(parsed.path)

    def read(each: int) -> Iterable[bytes]:
        which = each if node is None else node
        if is_live:
            return connect().follow(batch_id, job_id, max(1, job["n_attempts"]), tail, which)
        query = {"follow": follow, "tail": tail, "attempt": attempt, "node": which or None}
        return connect().log(batch_id, job_id, **query)

    blocks = merged(job["spec"].get("nodes", 1) if node is None else 1, read, interleave=follow)
    if wants_json():
        text = b"".join(blocks).decode(errors="replace")
        print_json({"batch_id": batch_id, "job_id": job_id, "log": text})
    else:
        copy(blocks, sys.stdout.buffer)


def one_job(server: Connection, target: str) -> Target:
    batch_id, job_id = Target.parse(target)
    n_jobs = server.get(f"/batches/{batch_id}")["n_jobs"] if job_id is None else 1
    if n_jobs != 1:
        raise FairqError(f"batch {batch_id} has {n_jobs} jobs: name one, as in {batch_id}.1")
    return Target(batch_id, 1 if job_id is None else job_id)


def copy(blocks: Iterable[bytes], out: BinaryIO) -> None:
    for block in blocks:
        out.write(block)
        out.flush()


def announce_wait(server: Connection, target: Target) -> Json:
    job = server.get(target.path)
    if job["waiting"]:
        say(f"job {target.batch}.{target.job} waits: {job['waiting']['detail']}")
    return job


def _prefixed(node: int, nodes: int, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """A carriage return ends a line too, or a progress bar would show only when it is done."""
    prefix, rest = b"[%*d] " % (len(str(nodes - 1)), node), b""
    for block in blocks:
        text = rest + block
        whole = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        lines, rest = text[:whole].splitlines(keepends=True), text[whole:]
        if len(rest) >= LONGEST_LINE:
            lines, rest = [*lines, rest + b"\n"], b""
        yield b"".join(prefix + line for line in lines)
    if rest:
        yield prefix + rest + b"\n"


def merged(nodes: int, read: Callable[[int], Iterable[bytes]], interleave: bool) -> Iterator[bytes]:
    """`read` gives one node's log, and may be called from several threads."""
    if nodes == 1:
        return iter(read(0))
    logs = (_prefixed(node, nodes, read(node)) for node in range(nodes))
    return interleaved(list(logs)) if interleave else chain.from_iterable(logs)


def interleaved(logs: list[Iterator[bytes]]) -> Iterator[bytes]:
    blocks = Queue[bytes | Exception | None](maxsize=64)

    def pass_on(log: Iterator[bytes]) -> None:
        try:
            for block in log:
                blocks.put(block)
        except Exception as error:  # noqa: BLE001 (the reader raises it)
            blocks.put(error)
        blocks.put(None)

    for log in logs:
        Thread(target=pass_on, args=[log], daemon=True).start()
    for _ in logs:
        while (block := blocks.get()) is not None:
            if isinstance(block, Exception):
                raise block
            yield block
