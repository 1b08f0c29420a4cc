"""sbatch."""

import os
import re
import sys
import time
from itertools import takewhile

from ...client.transport import Transport
from ..allocation import Allocation
from ..controller import Controller
from ..finding import find
from ..ids import JobId
from ..job_options import SBATCH, SRUN, from_variables, merged
from ..options import Options, unsupported
from ..scripts import allocation_for, decode_script, options_in
from ..talking import CLUSTER, Refusal, say
from ..units import format_moment

# No server takes a larger script.
LARGEST_SCRIPT = 4 * 2**20
_UNKNOWN = "$"
# These two are compiled only for a script that has an srun.
_HERE_DOCUMENT = r"""(?ms)<<-?[ \t]*['"\\]?([A-Za-z_]\w*+).*?(?:^\t*\1$|\Z)"""
_SRUN = r"""(?m)^(?:[^#"'\n]*?[;&|(])?[ \t]*+(?:(?:time|then|do|exec) ++)*+srun[ \t]+(-.*)"""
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


def _as_script(content: bytes, name: str) -> str:
    if len(content) > LARGEST_SCRIPT:
        raise Refusal("Batch script is too large: have a short one call it")
    script = decode_script(content, name)
    if not script.strip():
        raise Refusal(
            "Batch script contains only whitespace!" if script else "Batch script is empty!"
        )
    if not script.startswith("#!"):
        raise Refusal(*_NO_SCRIPT)
    return script


def _warn_of_login_shell(script: str) -> None:
    """Debian's /etc/profile sets a new PATH, on which `srun` is missing or is Slurm's own."""
    shell = re.match(r"#!\s*(/\S*sh)\s+(?:--login|-[a-z]*l[a-z]*)\s", script)
    used = re.search(r"(?m)^[^#\n]*\b(srun|sbatch|scontrol|scancel|mpirun|mpiexec)\b", script)
    if shell and used and os.access(shell[1], os.X_OK):
        import shutil
        import subprocess

        from ...runtime.shims import is_shim

        asked = subprocess.run(
            [shell[1], "-lc", "printf '\\n%s' \"$PATH\""], input=b"", capture_output=True
        )
        path, own = os.fsdecode(asked.stdout.rpartition(b"\n")[2]), os.path.dirname(sys.argv[0])
        found = shutil.which("srun", path=path)
        if found is None or not is_shim(found):
            say(f"warning: a login shell has not fairq's srun on its PATH: add {own} in ~/.profile")


def _warn_of_missing_directory(directory: str) -> None:
    """Warn only a person at a terminal, since a tool may be about to make the directory."""
    if os.isatty(2) and not os.path.isdir(directory):
        say(f"warning: the job will fail unless {directory} exists when it starts")


def _warn_of_refused_steps(script: str) -> None:
    """Say now what srun would refuse after the wait. A script may never reach that line, and this
    is no shell, so it only warns, and stops at the first word that a shell would expand."""
    if "srun" not in script:
        return
    for line in re.findall(_SRUN, re.sub(_HERE_DOCUMENT, "", script.replace("\\\n", " "))):
        words = [*takewhile(re.compile(r"[\w=:,./%+@-]+").fullmatch, line.split())]
        try:
            # The last word may lack its value, which then is this one.
            options, _ = SRUN.read([*words, _UNKNOWN], stops=True)
            known = {
                name: value for name, value in options.items() if value not in (_UNKNOWN, "list")
            }
            SRUN.refuse(merged(SRUN, known, is_quiet=True))
        except Refusal as refusal:
            say(
                f"warning: the script's srun will fail: {refusal.lines[0].removeprefix('sbatch: ')}"
            )


def _allocation(given: Options, words: list[str]) -> Allocation:
    if words[:1] == [":"]:
        raise unsupported("heterogeneous jobs")
    variables, path = from_variables("SBATCH_", SBATCH), _located(words[0]) if words else None
    if "wrap" in given and words:
        raise Refusal("Script arguments not permitted with --wrap option")
    script, directives = f"#!/bin/sh\n{given.get('wrap')}\n", Options()
    if "wrap" not in given:
        script = _as_script(_read(path), path or "standard input")
        directives = options_in(script, path or "stdin", "ignore-pbs" in variables | given)
        if "wrap" in directives:
            raise unsupported("--wrap as a directive")
    options = merged(SBATCH, directives, variables, given)
    _warn_of_login_shell(script)
    _warn_of_refused_steps(script)
    return allocation_for(script, path, words[1:], options, Controller())


def _exit_code(server: Transport, batch_id: int) -> int:
    """Wait for the job, and return its exit code, or the highest of an array's."""
    if server.wait(batch_id)["state"] == "Success":
        return 0
    jobs = find(server, [JobId(batch_id)], ended_since=0)
    return max((job.status[0] or 1 for job in jobs if job.state != "COMPLETED"), default=1)


def main(words: list[str]) -> int:
    given, words = SBATCH.read(words, stops=True)
    SBATCH.answer_help(given)
    allocation = _allocation(given, words)
    options = allocation.options
    if "test-only" in options:
        allocation.send("/batches/check")
        size = f"{sum(allocation.shape.cpus)} processors in partition {allocation.job['pool']}"
        say(f"Job 0 to start at {format_moment(time.time())} at the earliest, using {size}")
        return 0
    batch_id = allocation.send()["id"]
    _warn_of_missing_directory(allocation.directory)
    if "parsable" in options:
        print(f"{batch_id}{f';{CLUSTER}' * ('clusters' in options)}", flush=True)
    elif "quiet" not in options:
        where = f" on cluster {CLUSTER}" if "clusters" in options else ""
        print(f"Submitted batch job {batch_id}{where}", flush=True)
    return _exit_code(allocation.server, batch_id) if "wait" in options else 0
