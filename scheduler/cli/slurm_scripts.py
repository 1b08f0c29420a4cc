"""Scripts with `#SBATCH` lines, for `fairq submit`."""

import os
import re
import shutil
from pathlib import Path

from ..client.connection import Connection, Json
from ..client.reading import read_text
from ..model import FairqError
from ..runtime.shims import is_shim
from .output import say

LOOKED_AT_BYTES = 2**16
# The flags that can go with such a script, and override it. Those of the first kind are Slurm's.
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
        return _has_directives(file.read(LOOKED_AT_BYTES))


def script_in(job: Json, file: Path | None, is_alone: bool) -> list[str] | None:
    """Its path and arguments, if the job is such a script and nothing else. Otherwise it says that
    the directives are not read."""
    command = str(file) if file else job.get("command", "")
    words = [command] if isinstance(command, str) else command
    extra = job.keys() - {"command", *_AS_OPTIONS, *_AS_FIELDS}
    if is_alone and not extra and not (file and job.get("command")) and _is_script(words[0]):
        return None if file and file.suffix in (".yaml", ".yml", ".json") else list(words)
    text = " ".join(words)
    if _has_directives(text.encode(errors="replace")) or any(map(_is_script, text.split()[:3])):
        say("the script's #SBATCH lines are not read here: give it alone to `fairq submit`")
    return None


def batch_for(words: list[str], job: Json, fields: Json, server: Connection) -> Json:
    """As from sbatch, but what has no --output goes to the log."""
    from ..slurm.directives import options_in  # Importing these only now keeps other jobs quick.
    from ..slurm.job_options import SBATCH, merged
    from ..slurm.scripts import allocation_for

    script = read_text(Path(words[0])).replace("\r\n", "\n")
    given = {option: str(job[name]) for name, option in _AS_OPTIONS.items() if name in job}
    given |= {"account": fields["project"]} if "project" in fields else {}
    options = merged(SBATCH, options_in(script, words[0], ignores_pbs=False), given)
    for name in options.keys() & {"wait", "test-only", "wrap"}:
        raise FairqError(f"#SBATCH --{name} is only for sbatch: see `fairq slurm install`")
    srun = shutil.which("srun")
    if re.search(r"(?m)^[^#]*\bsrun\b", script) and not (srun and is_shim(srun)):
        say("the script calls srun, and fairq's is not on your PATH: see `fairq slurm install`")
    allocation = allocation_for(script, words[0], words[1:], options, server, has_log=True)
    allocation.job |= {name: job[name] for name in _AS_FIELDS & job.keys()}
    attributes = allocation.batch["attributes"] | fields.get("attributes", {})
    return allocation.batch | fields | {"attributes": attributes}
