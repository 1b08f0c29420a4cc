"""The futures of a batch's calls, and the thread that resolves them."""

import base64
import io
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from ...model import STRIDE, FairqError, Problem
from ...model.limits import JOBS_AWAITED
from ...text.indices import format_runs, joined
from ..connection import ENDED_STATES, Connection, Json
from . import remote

Connect = Callable[[], Connection]

# How long a thread with nothing to do keeps its connection.
LINGER_SECONDS = 2
POLL_SECONDS = 5
# With more jobs awaited than one request can name, the later ones are asked for this often.
SWEEP_SECONDS = 1
# A request also names this many jobs that are not there yet, since they may end while it is held.
JOBS_AHEAD = 1_000
MOST_RUNS = 250
IN_MEMORY_BYTES = 16 * 2**20
LINES_READ, LOG_LINES = 200, 5


def outcomes_path(call: str) -> str:
    return f".fairq/outcomes/{call}"


class RemoteTraceback(Exception):
    """The cause of an exception that a call raised, so that it is printed above that."""

    def __str__(self) -> str:
        return f"\n{self.args[0]}"


class Calls:
    """The calls that one job makes, and their futures. `name` names its files in the storage."""

    def __init__(self, connect: Connect, batch_id: int, name: str, count: int) -> None:
        self.name = name
        self.futures = [CallFuture(self) for _ in range(count)]
        self._connect, self._batch_id = connect, batch_id
        self._lock, self._is_resolved = threading.Lock(), False
        self._job_id: int | None = None
        self._is_sent = threading.Event()

    def note_sent(self, job_id: int | None) -> None:
        """Record the job's id. None means that the server refused the job."""
        self._job_id = job_id
        self._is_sent.set()

    @property
    def job_id(self) -> int | None:
        self._is_sent.wait()
        return self._job_id

    @property
    def _path(self) -> str:
        return f"/batches/{self._batch_id}/jobs/{self.job_id}"

    def is_running(self) -> bool:
        with self._connect() as server:
            return bool(self.job_id and server.get(self._path)["state"] == "Running")

    def _claim_futures(self) -> list["CallFuture"]:
        """Only the first caller gets any, so that a cancel and a result cannot both resolve one."""
        with self._lock:
            is_first, self._is_resolved = not self._is_resolved, True
        return self.futures if is_first else []

    def cancel(self) -> None:
        if not self.job_id:
            return
        with self._connect() as server:
            state = server.change("POST", f"{self._path}/cancel")["state"]
        if state == "Cancelled" or state not in ENDED_STATES:
            self._note_cancelled()

    def _note_cancelled(self) -> None:
        for future in self._claim_futures():
            Future.cancel(future)
            future.set_running_or_notify_cancel()  # Only this wakes `wait` and `as_completed`.

    def fail(self, error: BaseException) -> None:
        for future in self._claim_futures():
            future.set_exception(error)

    def resolve(self, server: Connection, job: Json) -> None:
        """Give the futures their outcomes, once the job has ended."""
        if job["state"] == "Cancelled":
            self._note_cancelled()
        elif job["state"] != "Success" and (job["exit_code"] != remote.RAISED or job["error"]):
            self.fail(self._failure(server, job))
        elif job["answer"]:
            self._take_outcomes(io.BytesIO(base64.b64decode(job["answer"])))
        elif not self._is_resolved:
            with SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
                try:
                    server.get_file(self._batch_id, outcomes_path(self.name), file)
                except Problem as problem:
                    if problem.status != 404:
                        raise
                    self.fail(problem if job["state"] == "Success" else self._failure(server, job))
                    return
                file.seek(0)
                self._take_outcomes(file)

    def _take_outcomes(self, file: IO[bytes]) -> None:
        for future in self._claim_futures():
            self._take_outcome(future, file)

    def _failure(self, server: Connection, job: Json) -> FairqError:
        """The error for a job that left no outcomes, as when it was killed or timed out."""
        log = b"".join(server.log(self._batch_id, job["job_id"], tail=LINES_READ))
        lines, cause = log.decode(errors="replace").strip().splitlines(), job["error"]
        # After a crash Python writes its stack, with the innermost call first.
        crashes = [at for at, line in enumerate(lines) if line.startswith("Fatal Python error")]
        shown = lines[crashes[-1] :][: 2 * LOG_LINES] if crashes else lines[-LOG_LINES:]
        said = "\n".join(shown)[-2000:]
        if job["exit_code"] == remote.WRONG_PYTHON and "pickled code" in said:
            cause, said = said, ""
        elif cause and remote.OUTCOMES in cause:
            cause = "the process ended before the call did"
        cause = cause or f"it exited with {job['exit_code']}"
        ending = f". Its log ends:\n{said}" if said else ""
        return FairqError(f"job {self._batch_id}.{self.job_id}: {cause}{ending}")

    def _take_outcome(self, future: Future[Any], file: IO[bytes]) -> None:
        trace, where = "", f"job {self._batch_id}.{self.job_id}"
        try:
            size, trace_size = remote.HEADER.unpack(file.read(remote.HEADER.size))
            start = file.tell()
            file.seek(start + size)
            trace = file.read(trace_size).decode()
            try:
                file.seek(start)
                value = pickle.load(file)
            finally:
                file.seek(start + size + trace_size)
        except Exception as error:  # noqa: BLE001 (the future has it)
            if not trace:
                error.add_note(f"It came from loading the result of {where}.")
                future.set_exception(error)
                return
            value = None
        if not trace:
            future.set_result(value)
            return
        if not isinstance(value, BaseException):  # It could not be pickled, or made again here.
            value = FairqError(f"{where} raised {trace.strip().splitlines()[-1]}")
        value.__cause__ = RemoteTraceback(f"In {where}:\n{trace}")
        future.set_exception(value)


class CallFuture(Future[Any]):
    """It stays pending while its job runs, since even then it can be cancelled."""

    def __init__(self, calls: Calls) -> None:
        super().__init__()
        self.calls = calls

    @property
    def job_id(self) -> int | None:
        """It waits until its job has been stored. None if that was refused."""
        return self.calls.job_id

    def running(self) -> bool:
        return not self.done() and self.calls.is_running()

    def cancel(self) -> bool:
        if not self.done():
            self.calls.cancel()
        return self.cancelled()


class Watcher:
    """Its thread runs only while a job is awaited, and does not keep the process alive."""

    def __init__(self, connect: Connect, batch_id: int) -> None:
        self._connect, self._batch_id = connect, batch_id
        self._awaited: dict[int, Calls] = {}
        self._changed, self._has_thread = threading.Condition(), False
        self._last_id, self._swept_at = 0, 0.0

    def awaited(self) -> list[Calls]:
        with self._changed:
            return list(self._awaited.values())

    def add(self, jobs: Sequence[Calls]) -> None:
        """Watch these jobs, which must have been sent, and be in the order of their ids."""
        with self._changed:
            self._awaited |= {calls.job_id or 0: calls for calls in jobs}
            self._last_id = max(self._last_id, jobs[-1].job_id or 0)
            self._changed.notify_all()
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._watch, name="fairq-executor", daemon=True).start()

    def _watch(self) -> None:
        with self._connect() as server:
            while self._has_work():
                try:
                    self._poll(server)
                except Exception as error:  # noqa: BLE001 (the futures have it)
                    error.add_note(
                        f"Its jobs may go on: see fairq.Executor.attach({self._batch_id})."
                    )
                    for calls in self.awaited():
                        calls.fail(error)
                        self._forget(calls)

    def _has_work(self) -> bool:
        with self._changed:
            self._has_thread = bool(self._changed.wait_for(lambda: self._awaited, LINGER_SECONDS))
            return self._has_thread

    def _forget(self, calls: Calls) -> None:
        with self._changed:
            del self._awaited[calls.job_id or 0]

    def _poll(self, server: Connection) -> None:
        with self._changed:
            runs = _first_runs(list(islice(self._awaited, JOBS_AWAITED - JOBS_AHEAD)))
            is_all = sum(map(len, runs)) == len(self._awaited)
            ahead = range(self._last_id + 1, min(STRIDE, self._last_id + 1 + JOBS_AHEAD))
        if is_all:
            self._take(server, joined(filter(None, (*runs, ahead))), POLL_SECONDS)
            return
        self._take(server, runs, SWEEP_SECONDS)
        if time.monotonic() - self._swept_at > SWEEP_SECONDS:
            rest = [job_id for calls in self.awaited() if (job_id := calls.job_id)]
            while runs := _first_runs(rest[:JOBS_AWAITED]):
                self._take(server, runs, 0)
                del rest[: sum(map(len, runs))]
            self._swept_at = time.monotonic()

    def _take(self, server: Connection, runs: list[range], seconds: float) -> None:
        path = f"/batches/{self._batch_id}/answers"
        for job in server.get(path, jobs=format_runs(runs), wait=seconds)["jobs"]:
            if calls := self._calls_of(job["job_id"]):
                calls.resolve(server, job)
                self._forget(calls)

    def _calls_of(self, job_id: int) -> Calls | None:
        """A job may end before its sender has its id. Another client's job never comes."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._last_id >= job_id, SWEEP_SECONDS):
                self._last_id = job_id
            return self._awaited.get(job_id)


def _first_runs(ids: list[int]) -> list[range]:
    return joined(range(job_id, job_id + 1) for job_id in ids)[:MOST_RUNS]
