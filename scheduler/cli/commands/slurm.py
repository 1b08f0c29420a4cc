"""For other schedulers' clients: `fairq hail-env`, and `fairq slurm`, which writes Slurm's
commands, each a script that runs on this Python."""

import os
import shlex
import shutil
import ssl
import sys
from importlib.resources import files
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
import typer

from ...client.login import current_login
from ...model import FairqError
from ...model.tokens import fingerprint_in
from ...runtime.directories import config_directory
from ...runtime.files import write_secret
from ...runtime.shims import MARK, is_shim, real_program
from ..arguments import Commands, ProjectName
from ..output import print_result, say
from ..patience import default_project, own_certificate

commands = Commands()
slurm = Commands("slurm", "Slurm's commands, for scripts and tools.")
commands.add_typer(slurm)
COMMANDS = (
    *("sbatch", "srun", "salloc", "squeue", "sacct"),
    *("scancel", "sinfo", "scontrol", "sacctmgr", "sshare", "seff", "sstat", "sprio"),
)
# What older kernels read of a #! line.
LONGEST_LINE = 127


@slurm.add(has_json=False)
def install(directory: Annotated[Path, typer.Argument(metavar="DIR", show_default=False)]) -> None:
    """Write sbatch, srun, squeue and their kin into a directory.

    For example: fairq slurm install ~/fairq-slurm
    """
    write_commands(directory := Path(os.path.abspath(os.path.expanduser(directory))))
    say(f"wrote {', '.join(COMMANDS)} into {directory}")
    if shutil.which("sbatch") != str(directory / "sbatch"):
        say(f'to use them: export PATH={shlex.quote(str(directory))}:"$PATH"')
    if real := real_program("sbatch", os.environ.get("PATH", os.defpath)):
        say(f"wherever that directory comes first on the PATH, it hides Slurm's own {real}")


@slurm.add(name="import")
def import_settings(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what it would set.")
    ] = False,
) -> None:
    """Copy a real Slurm's partitions, QOS, accounts, users and reservations.

    For example: fairq slurm import --dry-run
    """
    from ..slurm_import import import_cluster

    import_cluster(dry_run)


def _script(name: str) -> str:
    """With -E, a job's own PYTHONPATH and PYTHONHOME are passed on, and not obeyed."""
    flags, head = "-EP", ""
    if name == "srun":
        source = (files("fairq.slurm.steps") / "caller.py").read_text()
        flags, head = "-EPS", f"{source}\n\nrun_by_resident()\nimport site\n\nsite.main()\n"
    first = f"#!{sys.executable} {flags}"
    if len(first.split()) > 2 or len(os.fsencode(first)) > LONGEST_LINE:
        # Python reads the second line as a string. Dash would drop exported functions.
        python = f"{shlex.quote(sys.executable)} {flags}"
        first = f"#!/bin/bash\n''':'\nexec {python} \"$0\" \"$@\"\n'''"
    return f"{first}\n{MARK}\n{head}from fairq.slurm.main import main\n\nmain({name!r})\n"


def write_commands(directory: Path) -> None:
    """All of them, or none if any would replace another program."""
    for path in (directory / name for name in COMMANDS):
        if os.path.lexists(path) and not (path.is_file() and is_shim(str(path))):
            raise FairqError(f"{path} is not fairq's, and is left alone: choose another directory")
    directory.mkdir(parents=True, exist_ok=True)
    for name in COMMANDS:
        # Renamed into place, since jobs may be running the one before.
        (draft := directory / f".{name}.{os.getpid()}").touch(mode=0o777)
        draft.write_bytes(os.fsencode(_script(name)))
        draft.replace(directory / name)


@commands.add()
def hail_env(project: ProjectName = None) -> None:
    """Print the variables that point Hail's client at this server, as you.

    For example: eval "$(fairq hail-env)"
    """
    login, own = current_login(), config_directory().resolve()
    url = urlsplit(login.url.split(",")[0])
    if url.path:
        raise FairqError(f"Hail's client needs the server at the root of its host, not {url.path}")
    # A config directory without a cloud identity, in which fairq still finds its own.
    write_secret(tokens := own / "hail/tokens.json", msgspec.json.encode({"default": login.token}))
    if not (link := own / "hail/fairq").is_symlink():
        link.symlink_to("..")
    variables = {
        "HAIL_TERRA": "1",
        "HAIL_LOCATION": "gce" if url.scheme == "http" else "external",
        "HAIL_DOMAIN": url.netloc,
        "HAIL_DEFAULT_NAMESPACE": "default",
        "HAIL_BASE_PATH": "",
        "HAIL_TOKENS_FILE": str(tokens),
        "XDG_CONFIG_HOME": str(tokens.parent),
        "HAIL_BATCH_BILLING_PROJECT": project or default_project(),
        "HAIL_BATCH_REMOTE_TMPDIR": "gs://",
    }
    if fingerprint_in(login.token) and url.scheme == "https" and (pem := own_certificate()):
        # The variable replaces the machine's own authorities, which other programs still need.
        bundle, others = own / "hail/certificates.pem", ssl.get_default_verify_paths().cafile
        known = Path(others).read_bytes() if others else b""
        write_secret(bundle, known.removesuffix(pem.encode()).rstrip() + f"\n{pem}".encode())
        variables["SSL_CERT_FILE"] = str(bundle)
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    print_result(variables, f"{exports}unset HAIL_IDENTITY_PROVIDER_JSON")
