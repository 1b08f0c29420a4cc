"""`fairq logs`. The logs of a gang's members are merged, with its node in front of each line."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from queue import Queue
from threading import Thread
from typing import Annotated, BinaryIO

from typer import Option

from ...client.connection import Connection, Json
from ...model import STRIDE
from ..arguments import BatchOrJob, Commands, Target
from ..descriptions import id_of, name_of
from ..output import plain, print_json, say, wants_json
from ..patience import connect

commands = Commands()

LONGEST_LINE = 2**16
_LISTED = "batch_id,job_id,name,attributes,n_attempts"


@commands.add()
def logs(
    target: BatchOrJob,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
    tail: Annotated[int | None, Option(min=0, help="Only the last lines.")] = None,
    attempt: Annotated[int | None, Option(min=1, help="An earlier attempt's.")] = None,
    node: Annotated[int | None, Option(min=0, help="Only this one's, with no prefix.")] = None,
    failed: Annotated[
        bool, Option("--failed", help="Only those of a batch's failed jobs.")
    ] = False,
) -> None:
    """Print what a job wrote, or what each job of a batch did.

    For example: fairq logs -f 12.7, or fairq logs 12 --failed --tail 20

    The logs of a job with several nodes are merged, each line with its node in front.
    """
    server, (batch_id, job_id) = connect(), Target.parse(target)
    is_live = follow and not (attempt or wants_json())

    def log_of(job_id: int) -> Iterator[bytes]:
        one = Target(batch_id, job_id)
        job = announce_wait(server, one) if is_live else server.get(one.path)
        nodes = job["spec"].get("nodes", 1) if node is None else 1

        def read(each: int) -> Iterable[bytes]:
            which, own = each if node is None else node, server if nodes == 1 else connect()
            if is_live:
                return own.follow(batch_id, job_id, max(1, job["n_attempts"]), tail, which)
            query = {"follow": follow, "tail": tail, "attempt": attempt, "node": which or None}
            return own.log(batch_id, job_id, **query)

        return merged(nodes, read, interleave=follow)

    def as_json(job_id: int) -> Json:
        text = b"".join(log_of(job_id)).decode(errors="replace")
        return {"batch_id": batch_id, "job_id": job_id, "log": text}

    if job_id is None and server.get(f"/batches/{batch_id}")["n_jobs"] == 1 and not failed:
        job_id = 1
    if job_id is not None:
        print_json(as_json(job_id)) if wants_json() else copy(log_of(job_id), sys.stdout.buffer)
        return
    query = {"state": "Failed,Error" if failed else None, "fields": _LISTED}
    listed = connect().pages("/jobs", STRIDE, batch=batch_id, **query)
    jobs = (job for job in listed if is_live or job["n_attempts"] >= (attempt or 1))
    if wants_json():
        print_json({"logs": [as_json(job["job_id"]) for job in jobs]})
        return
    for job in jobs:
        copy(_under_heading(job, log_of(job["job_id"])), sys.stdout.buffer)


def _under_heading(job: Json, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Put the job's id and name above its log, unless the log is empty."""
    last, title = b"", plain(" ".join(filter(None, (id_of(job), name_of(job)))))
    for block in filter(None, blocks):
        yield block if last else f"==> {title} <==\n".encode() + block
        last = block
    if last and not last.endswith(b"\n"):
        yield b"\n"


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
