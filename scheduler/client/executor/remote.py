"""What a job of the executor runs. It is sent along, with cloudpickle, to a Python that may have
neither that nor fairq. Its first check must work in an old Python too."""

from __future__ import annotations

import faulthandler
import io
import json
import os
import pickle
import signal
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from typing import IO, Any

# In $FAIRQ_IO.
OWN = ".fairq"
PROGRAM, SOURCES, FUNCTION, CALLS, OUTCOMES, CALLED = (
    f"{OWN}/{name}"
    for name in ("program.pyz", "sources", "function", "calls", "outcomes", "called")
)
# This module's name in the program.
MODULE = "fairq_call"
# A job's `call` begins with the number of its calls, its name, and the length of its function. That
# and the calls follow. Either is empty if it is a file instead.
CALL = struct.Struct(">Q32pQ")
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
    os.write(2, f"{trace}\n".encode(errors="backslashreplace"))  # A call may have closed `stderr`.
    try:
        _dump(file, error, trace)
    except Exception:  # noqa: BLE001 (the caller gets the traceback without it)
        _dump(file, None, trace)


def _load(file: IO[bytes], script: dict[str, Any]) -> Any:
    """What the caller's script defined goes into `script`, where pickle will look for it by name
    if the call uses multiprocessing."""
    with file:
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
        modules = _load(open(path, "rb"), {})  # noqa: SIM115 (it is closed there)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _SentSources(modules))


def _call_all(pickles: list[IO[bytes]], count: int, file: IO[bytes]) -> bool:
    """Whether no call raised. Whatever is raised is for the caller, SystemExit too."""
    try:
        script = vars(sys.modules["__main__"])
        function, calls = (_load(each, script) for each in pickles)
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


def _files_in(folder: str) -> dict[str, tuple[int, int]]:
    found = {}
    for directory, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in (OWN, "__pycache__")]
        found[directory] = (0, 0)
        for name in files:
            status = os.lstat(path := f"{directory}/{name}")
            found[path] = status.st_size, status.st_ctime_ns
    return found


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _is_as_new() -> bool:
    """Whether this process has nothing that would disturb another call, or take its output."""
    has_streams = (sys.stdout, sys.stderr) == (sys.__stdout__, sys.__stderr__)
    if not has_streams or sys.stdout.closed or sys.stderr.closed:
        return False
    has_threads = sum(not each.daemon for each in threading.enumerate()) > 1
    return not (has_threads or _has_children() or signal.getitimer(signal.ITIMER_REAL)[0])


class _Caller:
    """Makes the calls of one job after another, until one leaves something behind."""

    def __init__(self, directory: str, longest_answer: int) -> None:
        self._directory, self._longest_answer, self._cwd = directory, longest_answer, os.getcwd()
        self._env: dict[str, str] | None = None
        self._called: bytes | None = None
        self._outcomes = self._open_outcomes()
        self._left_for_copying: str | None = None

    def answer(self, request: bytes) -> tuple[int, bytes, bool]:
        env, _, call = request.partition(b"\n")
        self._take_variables(json.loads(env))
        os.chdir(self._cwd)
        count, name, size = CALL.unpack_from(call)
        function, calls = call[CALL.size :][:size], call[CALL.size + size :]
        pickles = [self._pickle(FUNCTION, function), self._pickle(CALLS, calls)]
        self._note_called(function)
        before = _files_in(self._directory)
        self._outcomes.truncate(self._outcomes.seek(0))
        is_success = _call_all(pickles, count, self._outcomes)
        answer = self._take_outcomes(name.decode())
        for stream in (sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
        stays = _is_as_new() and _files_in(self._directory) == before
        return 0 if is_success else RAISED, answer, stays

    def _open_outcomes(self) -> IO[bytes]:
        return open(f"{self._directory}/{OUTCOMES}", "w+b")

    def _take_outcomes(self, name: str) -> bytes:
        """Long outcomes stay in a file. It is named only now, in case a call ends the process."""
        if self._left_for_copying:
            os.unlink(self._left_for_copying)
            self._left_for_copying = None
        if self._outcomes.tell() <= self._longest_answer:
            self._outcomes.seek(0)
            return self._outcomes.read()
        self._outcomes.close()
        self._left_for_copying = f"{self._directory}/{OUTCOMES}-{name}"
        os.rename(self._outcomes.name, self._left_for_copying)
        self._outcomes = self._open_outcomes()
        return b""

    def _take_variables(self, env: dict[str, str]) -> None:
        """Set only the variables that differ from the last job's: a library may have set others."""
        os.environ.update(env.items() - (self._env or env).items())
        self._env = env

    def _pickle(self, path: str, given: bytes) -> IO[bytes]:
        return io.BytesIO(given) if given else open(f"{self._directory}/{path}", "rb")

    def _note_called(self, function: bytes) -> None:
        """Keep the function in a file, for the processes that multiprocessing spawns."""
        if function != self._called:
            with open(f"{self._directory}/{CALLED}", "wb") as file:
                file.write(function)
            self._called = function


def main(serve: Callable[[Callable[[bytes], tuple[int, bytes, bool]]], None]) -> None:
    setup, directory = json.loads(sys.argv[1]), os.environ["FAIRQ_IO"]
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
    serve(_Caller(directory, setup["longest_answer"]).answer)


if __name__ == "__mp_main__":
    _use_sent_sources(_io := os.environ["FAIRQ_IO"])
    _script: dict[str, Any] = {}
    _path = CALLED if os.path.getsize(f"{_io}/{CALLED}") else FUNCTION
    _load(open(f"{_io}/{_path}", "rb"), _script)  # noqa: SIM115 (it is closed there)
    globals().update(_script)
