"""What a job of the executor runs. It is sent along, with cloudpickle, to a Python that may have
neither that nor fairq. Its first check must work in an old Python too."""

from __future__ import annotations

import faulthandler
import json
import os
import pickle
import struct
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from typing import IO, Any

# In $FAIRQ_IO.
PROGRAM, SOURCES, FUNCTION, CALLS, OUTCOMES = (
    f".fairq/{name}" for name in ("program.pyz", "sources", "function", "calls", "outcomes")
)
# This module's name in the program.
MODULE = "fairq_call"
# Before each outcome: the lengths of its pickle and of its traceback, which follow.
HEADER = struct.Struct(">QQ")
# Exit codes. Only the first comes with outcomes.
RAISED, WRONG_PYTHON = 1, 3


def _dump(file: IO[bytes], value: object, trace: str) -> None:
    import cloudpickle

    start = file.tell()
    try:
        file.write(HEADER.pack(0, 0))
        cloudpickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    except BaseException:
        file.truncate(file.seek(start))
        raise
    size = file.tell() - start - HEADER.size
    trace_size = file.write(trace.encode(errors="backslashreplace"))
    file.seek(start)
    file.write(HEADER.pack(size, trace_size))
    file.seek(0, os.SEEK_END)


def _dump_error(file: IO[bytes], error: BaseException) -> None:
    below_ours = error.__traceback__ and error.__traceback__.tb_next
    trace = "".join(traceback.format_exception(type(error), error, below_ours))
    print(trace, file=sys.stderr)
    try:
        _dump(file, error, trace)
    except Exception:  # noqa: BLE001 (the caller gets the traceback without it)
        _dump(file, None, trace)


def _load(path: str, script: dict[str, Any]) -> Any:
    """What the caller's script defined goes into `script`, where pickle will look for it by name
    if the call uses multiprocessing."""
    with open(path, "rb") as file:
        unpickler = pickle.Unpickler(file)
        value = unpickler.load()
        script.update(unpickler.load())
        return value


class _SentSources:
    """Imports the project's modules as they were sent. Each keeps its path, and so finds the files
    beside it."""

    def __init__(self, modules: dict[str, tuple[str, bytes]]) -> None:
        self._modules = modules

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        path, source = self._modules[name]

        class Loader(SourceFileLoader):
            def get_data(self, wanted: str) -> bytes:
                return source if wanted == path else super().get_data(wanted)

            def get_code(self, _: str) -> Any:
                return compile(source, path, "exec", dont_inherit=True)

        return spec_from_file_location(name, path, loader=Loader(name, path))


def _use_sent_sources(directory: str) -> None:
    if os.path.exists(path := f"{directory}/{SOURCES}"):
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _SentSources(_load(path, {})))


def _call_all(directory: str, count: int, file: IO[bytes]) -> bool:
    """Whether none raised. Whatever is raised is for the caller, SystemExit too."""
    try:
        script = vars(sys.modules["__main__"])
        function, calls = (_load(f"{directory}/{name}", script) for name in (FUNCTION, CALLS))
    except BaseException as error:  # noqa: BLE001
        if isinstance(error, ImportError) and hasattr(error, "add_note"):
            error.add_note(
                "Give the Executor your code as `workdir`, and packages as `requirements`."
            )
        for _ in range(count):
            _dump_error(file, error)
        return False
    is_success = True
    for args, kwargs in calls:
        try:
            _dump(file, function(*args, **kwargs), "")
        except BaseException as error:  # noqa: BLE001
            _dump_error(file, error)
            is_success = False
    return is_success


def main() -> None:
    setup, count, directory = json.loads(sys.argv[1]), int(sys.argv[2]), os.environ["FAIRQ_IO"]
    ours = "{}.{}".format(*sys.version_info)
    if ours != setup["python"]:
        print(
            f"the call was made in Python {setup['python']}, and the worker's {sys.executable} is "
            f"{ours}: pickled code runs only in its own version. Give the Executor a `python` or "
            f"an `image` that is {setup['python']}"
        )
        sys.exit(WRONG_PYTHON)
    # After this archive, so that both sides have one cloudpickle.
    sys.path[1:1] = [os.path.normpath(os.path.join(directory, path)) for path in setup["path"]]
    del sys.argv[1:]
    faulthandler.enable()
    _use_sent_sources(directory)
    # A process that multiprocessing spawns runs the main module again, by this name.
    sys.modules["__main__"].__spec__ = ModuleSpec(MODULE, None)
    # Under its name only when whole, in case a call ends the process.
    with open(f"{directory}/{OUTCOMES}.partial", "wb") as file:
        is_success = _call_all(directory, count, file)
    os.rename(file.name, f"{directory}/{OUTCOMES}")
    sys.exit(0 if is_success else RAISED)


if __name__ == "__mp_main__":
    _use_sent_sources(os.environ["FAIRQ_IO"])
    _script: dict[str, Any] = {}
    _load(f"{os.environ['FAIRQ_IO']}/{FUNCTION}", _script)
    globals().update(_script)
