"""Pickles a function and its arguments into files, and builds the job that calls it."""

import hashlib
import io
import json
import marshal
import os
import pickle
import sys
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import SpooledTemporaryFile
from types import CodeType
from typing import IO, Any

import cloudpickle

from ...text.places import BATCH
from ..connection import Json
from . import remote
from .futures import IN_MEMORY_BYTES, outcomes_path

PYTHON_VERSION = "{}.{}".format(*sys.version_info)
PROGRAM_PATH = ".fairq/program.pyz"

# Its arguments are the setup, the number of calls, and then the interpreters to try in order.
_SCRIPT = f"""setup=$1 calls=$2; shift 2
for python; do
    command -v "$python" > /dev/null || continue
    exec "$python" "$FAIRQ_IO/{remote.PROGRAM}" "$setup" "$calls"
done
echo "this worker has no $*: give the Executor a python, or an image"; exit 127"""


@cache
def program() -> bytes:
    """A zipapp of `remote.py` and cloudpickle."""
    with zipfile.ZipFile(made := io.BytesIO(), "w", strict_timestamps=False) as archive:
        archive.write(remote.__file__, "__main__.py")
        for path in Path(cloudpickle.__file__).parent.glob("*.py"):
            archive.write(path, f"cloudpickle/{path.name}")
    return made.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        """cloudpickle drops the file's name from code, which a traceback needs. Version 2 of
        marshal gives the same bytes each time."""
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value, 2),)
        return super().reducer_override(value)


def pickled(value: object) -> IO[bytes]:
    file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 (whoever sends it closes it)
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file


def function_path(file: IO[bytes]) -> str:
    """By its content, so that a closure over much data is sent once."""
    file.seek(0)
    return f".fairq/functions/{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}"  # type: ignore[call-overload]


def calls_path(name: str) -> str:
    return f".fairq/calls/{name}"


def name_of(function: Callable[..., Any]) -> str:
    inner = getattr(function, "func", function)
    return str(getattr(inner, "__name__", type(inner).__name__))[:255] or "call"


def setup_for(fields: Json, python: str | None, shares_our_files: bool) -> tuple[str, list[str]]:
    """Returns the JSON that `remote.main` reads, and the interpreters to try."""
    has_own = fields.get("requirements") or fields.get("image")
    pythons = ["python3"] if fields.get("requirements") else [f"python{PYTHON_VERSION}", "python3"]
    ours = [Path(entry).resolve() for entry in sys.path]
    packages = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]
    code = [
        p
        for p in ours
        if not any(map(p.is_relative_to, packages)) and "site-packages" not in p.parts
    ]
    path = [str(entry) for entry in code] if shares_our_files else []
    if workdir := fields.get("workdir"):
        root = Path(workdir).expanduser().resolve()
        path = [*(os.path.relpath(p, root) for p in code if p.is_relative_to(root)), "."]
    if shares_our_files and not has_own:
        pythons.insert(0, sys.executable)
    setup = json.dumps({"python": PYTHON_VERSION, "path": path})
    return setup, [python] if python and not fields.get("requirements") else pythons


def job_for(
    fields: Json, setup: tuple[str, list[str]], function: str, name: str, count: int
) -> Json:
    sent = {remote.PROGRAM: PROGRAM_PATH, remote.FUNCTION: function, remote.CALLS: calls_path(name)}
    outcomes = {"from": remote.OUTCOMES, "to": BATCH + outcomes_path(name)}
    return fields | {
        "command": _SCRIPT,
        "arguments": [setup[0], str(count), *setup[1]],
        "attributes": {"call": name, "calls": str(count)},
        "inputs": [
            *fields.get("inputs", ()),
            *({"from": BATCH + p, "to": to} for to, p in sent.items()),
        ],
        "outputs": [*fields.get("outputs", ()), outcomes],
        "always_copy_outputs": True,
    }
