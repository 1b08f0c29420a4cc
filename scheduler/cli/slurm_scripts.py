"""Scripts with `#SBATCH` lines, for `fairq submit`."""

import os
import re
import shutil
from pathlib import Path

from ..client.connection import Json
from ..model import FairqError
from ..runtime.shims import is_shim
from .output import say
from .patience import connect

SCANNED_BYTES = 2**16
# The flags that may override a script's directives: as options of sbatch, or as fields of the job.
_AS_OPTIONS = {"name": "job-name", "pool": "partition", "nodes": "nodes"}
_AS_FIELDS = {"cpu", "memory", "gpus", "timeout", "env", "labels", "secrets", "retries", "disk"}


def _has_directives(start: bytes) -> bool:
    return not start.startswith(b"\x7fELF") and bool(
        re.search(rb"(?m)(^|\r)#SBATCH", start.replace(b"\0", b""))
    )


def _is_script(word: str) -> bool:
    if not (os.path.isfile(word) and os.access(word, os.R_OK)):
        return False
    with open(word, "rb") as file:
        return _has_directives(file.read(SCANNED_BYTES))


def _script_in(job: Json, file: Path | None, is_alone: bool) -> list[str] | None:
    """The script's path and arguments, if the job is such a script and no flag rules that out.
    `is_alone` is false if there are flags such as `--each`, which are not fields of the job."""
    command = str(file) if file else job.get("command", "")
    words = [command] if isinstance(command, str) else command
    extra = job.keys() - {"command", *_AS_OPTIONS, *_AS_FIELDS}
    if is_alone and not extra and not (file and job.get("command")) and _is_script(words[0]):
        return None if file and file.suffix in (".yaml", ".yml", ".json") else list(words)
    warn_of_directives(command)
    return None


def warn_of_directives(command: str | list[str]) -> None:
    """Warn if an ordinary job's command has `#SBATCH` lines, or calls a script that does."""
    text = command if isinstance(command, str) else " ".join(command)
    if _has_directives(text.encode(errors="replace")) or any(map(_is_script, text.split()[:3])):
        say("the script's #SBATCH lines are not read here: give it alone to `fairq submit`")


def script_batch(job: Json, fields: Json, file: Path | None, is_alone: bool) -> Json | None:
    """The batch that sbatch would make, or None if the job is no script for it. Unlike with
    sbatch, output goes to the job's log unless the script has --output."""
    words = _script_in(job, file, is_alone)
    if not words:
        return None
    # Importing these only now keeps the submission of other jobs quick.
    from ..slurm.job_options import SBATCH, merged
    from ..slurm.scripts import allocation_for, decode_script, options_in

    script = decode_script(Path(words[0]).read_bytes(), words[0])
    given = {option: str(job[name]) for name, option in _AS_OPTIONS.items() if name in job}
    if "project" in fields:
        given["account"] = fields["project"]
    options = merged(SBATCH, options_in(script, words[0], ignores_pbs=False), given)
    if refused := options.keys() & {"wait", "test-only", "wrap"}:
        raise FairqError(f"#SBATCH --{min(refused)} is only for sbatch: see `fairq slurm install`")
    srun = shutil.which("srun")
    if re.search(r"(?m)^[^#]*\bsrun\b", script) and not (srun and is_shim(srun)):
        say("the script calls srun, and fairq's is not on your PATH: see `fairq slurm install`")
    allocation = allocation_for(script, words[0], words[1:], options, connect(), has_log=True)
    allocation.job |= {name: job[name] for name in _AS_FIELDS & job.keys()}
    attributes = allocation.batch["attributes"] | fields.get("attributes", {})
    return allocation.batch | fields | {"attributes": attributes}
