"""sbatch."""

import os
import re
import sys
import time

from ...client.transport import Transport
from ..allocation import Allocation, failure
from ..directives import options_in
from ..finding import find
from ..job_options import SBATCH, from_variables, merged
from ..jobs import JobId
from ..nodes import Rejection
from ..options import Options, unsupported
from ..scripts import allocation_for
from ..talking import CLUSTER, Refusal, Server, say
from ..units import format_moment

# No server takes a larger one.
LARGEST_SCRIPT = 4 * 2**20
_NO_SCRIPT = (
    "This does not look like a batch script.  The first",
    "line must start with #! followed by the path to an interpreter.",
    "For instance: #!/bin/sh",
)


def _read(path: str | None) -> bytes:
    if path is None:
        return sys.stdin.buffer.read(LARGEST_SCRIPT + 1)
    try:
        with open(path, "rb") as file:
            return file.read(LARGEST_SCRIPT + 1)
    except OSError:
        raise Refusal(f"Unable to open file {path}") from None


def _located(name: str) -> str:
    """Like a command, a script may be anywhere on the PATH."""
    directories = [""] if "/" in name else ["", *os.get_exec_path()]
    return next(filter(os.path.isfile, (os.path.join(d, name) for d in directories)), name)


def _as_script(content: bytes) -> str:
    if len(content) > LARGEST_SCRIPT:
        raise Refusal("Batch script is too large: have a short one call it")
    if not content.strip():
        raise Refusal(
            "Batch script contains only whitespace!" if content else "Batch script is empty!"
        )
    if content.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        raise Refusal(*_NO_SCRIPT, "It begins with a byte order mark: convert it with dos2unix")
    if not content.startswith(b"#!"):
        raise Refusal(*_NO_SCRIPT)
    if b"\0" in content:
        raise Refusal(
            "The Slurm controller does not allow scripts that", "contain a NULL character '\\0'."
        )
    if b"\r\n" in content:
        raise Refusal(
            "Batch script contains DOS line breaks (\\r\\n)",
            "instead of expected UNIX line breaks (\\n).",
        )
    # A comment in an older encoding changes nothing.
    content = re.sub(
        rb"(?m)^\s*#[^!].*[\x80-\xff].*", lambda m: m[0].decode(errors="replace").encode(), content
    )
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Refusal(f"line {line} of the script is not UTF-8: save it as that") from None


def _prepare(given: Options, words: list[str]) -> tuple[Options, Allocation, Transport]:
    if words[:1] == [":"]:
        raise unsupported("heterogeneous jobs")
    variables, path = from_variables("SBATCH_", SBATCH), _located(words[0]) if words else None
    if "wrap" in given and words:
        raise Refusal("Script arguments not permitted with --wrap option")
    script, directives = f"#!/bin/sh\n{given.get('wrap')}\n", Options()
    if "wrap" not in given:
        script = _as_script(_read(path))
        directives = options_in(script, path or "stdin", "ignore-pbs" in variables | given)
        if "wrap" in directives:
            raise unsupported("--wrap as a directive")
    options = merged(SBATCH, directives, variables, given)
    return options, allocation_for(script, path, words[1:], options, server := Server()), server


def _exit_code(server: Transport, batch_id: int) -> int:
    """The highest of an array's."""
    if server.wait(batch_id)["state"] == "Success":
        return 0
    jobs = find(server, [JobId(batch_id)], ended_since=0)
    return max((job.status[0] or 1 for job in jobs if job.state != "COMPLETED"), default=1)


def main(words: list[str]) -> int:
    given, words = SBATCH.read(words, stops=True)
    SBATCH.answer_help(given)
    try:
        options, allocation, server = _prepare(given, words)
        if "test-only" in options:
            allocation.send("/batches/check")
            size = f"{sum(allocation.shape.cpus)} processors in partition {allocation.job['pool']}"
            say(f"Job 0 to start at {format_moment(time.time(), '')} at the earliest, using {size}")
            return 0
        batch_id = allocation.send()["id"]
    except Rejection as rejection:
        raise failure(rejection, "Batch job submission failed") from None
    if "parsable" in options:
        print(f"{batch_id}{f';{CLUSTER}' * ('clusters' in options)}", flush=True)
    elif "quiet" not in options:
        print(
            f"Submitted batch job {batch_id}{f' on cluster {CLUSTER}' * ('clusters' in options)}",
            flush=True,
        )
    return _exit_code(server, batch_id) if "wait" in options else 0
