"""Pickles a function and its arguments and builds the job that calls it."""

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
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle

from ...model.details import ANSWER_BYTES
from ...runtime import resident
from ...text.places import BATCH
from ..connection import Json
from ..own_process import real_path
from . import remote
from .futures import IN_MEMORY_BYTES, outcomes_path
from .sources import own_folders

PYTHON_VERSION = "{}.{}".format(*sys.version_info)
# Version 2 gives the same bytes each time, but has no slices, which code holds from 3.14 on.
_MARSHAL_VERSION = 2 if sys.version_info < (3, 14) else marshal.version
PROGRAM_PATH = ".fairq/program.pyz"
# A pickle up to this size goes in its job's spec, and a longer one is a file of the batch.
INLINE_BYTES = 4 * 2**10

# Its arguments are the setup, and then the interpreters to try in order.
_SCRIPT = f"""setup=$1; shift
for python; do
    command -v "$python" > /dev/null || continue
    exec "$python" "$FAIRQ_IO/{remote.PROGRAM}" "$setup"
done
echo "this worker has no $*: give the Executor a python, or an image"; exit 127"""


@cache
def program() -> bytes:
    """A zipapp of `remote.py`, the loop of a resident, and cloudpickle."""
    with zipfile.ZipFile(made := io.BytesIO(), "w", strict_timestamps=False) as archive:
        archive.write(remote.__file__, f"{remote.MODULE}.py")
        archive.write(resident.__file__, "fairq_resident.py")
        start = (
            f"import {remote.MODULE}, fairq_resident\n{remote.MODULE}.main(fairq_resident.serve)"
        )
        archive.writestr("__main__.py", start)
        for path in Path(cloudpickle.__file__).parent.glob("*.py"):
            archive.write(path, f"cloudpickle/{path.name}")
    return made.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.of_the_script: dict[str, object] = {}

    def reducer_override(self, value: object) -> Any:
        """cloudpickle drops the file's name from code, which a traceback needs."""
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value, _MARSHAL_VERSION),)
        is_named = isinstance(value, FunctionType | type) and value.__qualname__.isidentifier()
        if is_named and value.__module__ == "__main__":
            self.of_the_script[value.__qualname__] = value  # type: ignore[attr-defined]
        return super().reducer_override(value)


def pickled(value: object) -> IO[bytes]:
    """The value; and after it, by name, the functions and classes of the script that it has."""
    file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 (whoever sends it closes it)
    pickler = _Pickler(file)
    pickler.dump(value)
    pickler.dump(dict(pickler.of_the_script))
    return file


def inline(file: IO[bytes]) -> bytes:
    """The whole of a short pickle, and nothing of a long one."""
    if file.seek(0, os.SEEK_END) > INLINE_BYTES:
        return b""
    file.seek(0)
    return file.read()


def function_path(file: IO[bytes]) -> str:
    """Name a pickle by its content, so that a closure over much data is sent once."""
    file.seek(0)
    return f".fairq/functions/{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}"  # type: ignore[call-overload]


def calls_path(name: str) -> str:
    return f".fairq/calls/{name}"


def name_of(function: Callable[..., Any]) -> str:
    inner = getattr(function, "func", function)
    return str(getattr(inner, "__name__", type(inner).__name__))[:255] or "call"


def setup_for(fields: Json, python: str | None, shares_our_files: bool) -> tuple[Json, list[str]]:
    """Returns what `remote.main` reads, and the interpreters to try."""
    has_own = fields.get("requirements") or fields.get("image")
    pythons = ["python3"] if fields.get("requirements") else [f"python{PYTHON_VERSION}", "python3"]
    code = own_folders()
    path = [str(entry) for entry in code] if shares_our_files else []
    if workdir := fields.get("workdir"):
        root = real_path(workdir)
        path = [*(os.path.relpath(p, root) for p in code if p.is_relative_to(root)), "."]
    if shares_our_files and not has_own:
        pythons.insert(0, sys.executable)
    setup = {"python": PYTHON_VERSION, "path": path, "longest_answer": ANSWER_BYTES}
    return setup, [python] if python and not fields.get("requirements") else pythons


def job_for(
    fields: Json,
    setup: tuple[Json, list[str]],
    stored: dict[str, str],
    name: str,
    count: int,
    function: bytes,
    calls: bytes,
) -> Json:
    """`stored` has the files that it needs, by their names in the job. The function and the calls
    are empty if they are among those."""
    sent = {remote.PROGRAM: PROGRAM_PATH, **stored}
    outcomes = {"from": f"{remote.OUTCOMES}-{name}", "to": BATCH + outcomes_path(name)}
    # With other sources the arguments differ, and so no process that has the old ones is used.
    told = setup[0] | {"sources": stored.get(remote.SOURCES)}
    return fields | {
        "command": _SCRIPT,
        "arguments": [json.dumps(told), *setup[1]],
        "attributes": {"call": name, "calls": str(count)},
        "inputs": [
            *fields.get("inputs", ()),
            *({"from": BATCH + p, "to": to} for to, p in sent.items()),
        ],
        "outputs": [outcomes],
        "always_copy_outputs": True,
        "call": remote.CALL.pack(count, name.encode(), len(function)) + function + calls,
    }
