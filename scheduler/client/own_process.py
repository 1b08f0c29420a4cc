"""This process's directory, umask and variables, for jobs to take along."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ..model import FairqError

# These describe this login, or this job, and not the work.
_OF_THIS_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "TMPDIR", "CUDA_VISIBLE_DEVICES")
_TOKEN = re.compile(r"fq_[\w-]{43}")


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise FairqError("the current directory has been deleted: cd to one that exists") from None


def real_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~` and follow links. pathlib would raise RuntimeError for an unknown `~name`, and for
    a loop of links."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def own_umask() -> str:
    """It can be read only by setting it, so for a moment it is the strictest."""
    os.umask(umask := os.umask(0o077))
    return f"{umask:03o}"


def _holds_a_token(name: str, value: str, token: str) -> bool:
    is_named_so = name.startswith("FAIRQ_") and name.endswith("TOKEN")
    return is_named_so or token in value or bool(_TOKEN.search(value))


def exportable(environment: Mapping[str, str], token: str) -> list[str]:
    """The names that `--export ALL` passes on. It leaves out whatever holds a token, and every
    FAIRQ_ variable, since some have secrets: FAIRQ_DB has a password."""
    names = (n for n in environment if n and n not in _OF_THIS_SHELL and not n.startswith("FAIRQ_"))
    return [name for name in names if not _holds_a_token(name, environment[name], token)]


def is_text(value: str) -> bool:
    """Whether it came from valid UTF-8. Other bytes become surrogates, which JSON cannot carry."""
    return value.encode(errors="ignore").decode() == value


def value_of(name: str, token: str) -> str:
    if name not in os.environ:
        remedy = "to give it a value, use --env" if "=" in name else "export it in your shell first"
        raise FairqError(f"--export: {name.partition('=')[0]} is not set here: {remedy}")
    if _holds_a_token(name, value := os.environ[name], token):
        raise FairqError(f"--export: {name} holds a token of fairq's: give a job one as a --secret")
    if not is_text(value):
        raise FairqError(f"--export: the value of {name} is not UTF-8: unset it")
    return value
