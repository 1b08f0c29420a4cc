"""The futures of a batch's calls, and the thread that resolves them."""

import pickle
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from ...model import Backoff, FairqError, Problem
from ...model.limits import PAGE_SIZE
from ..connection import ENDED_STATES, Connection, Json
from . import remote

Connect = Callable[[], Connection]

POLL_SECONDS = Backoff(0.02, 2, factor=1.3)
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

    def __init__(self, connect: Connect, batch_id: int, job_id: int, name: str, count: int) -> None:
        self.job_id, self.name = job_id, name
        self.futures = [CallFuture(self) for _ in range(count)]
        self._connect, self._batch_id = connect, batch_id
        self._path = f"/batches/{batch_id}/jobs/{job_id}"
        self._lock, self._is_resolved = threading.Lock(), False

    def is_running(self) -> bool:
        with self._connect() as server:
            return bool(server.get(self._path)["state"] == "Running")

    def _claim_futures(self) -> list["CallFuture"]:
        """Only the first caller gets any, so that a cancel and a result cannot both resolve one."""
        with self._lock:
            is_first, self._is_resolved = not self._is_resolved, True
        return self.futures if is_first else []

    def cancel(self) -> None:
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
        """Once its job has ended."""
        if job["state"] == "Cancelled":
            self._note_cancelled()
        elif job["state"] != "Success" and (job["exit_code"] != remote.RAISED or job["error"]):
            self.fail(self._failure(server, job))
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
                for future in self._claim_futures():
                    self._take_outcome(future, file)

    def _failure(self, server: Connection, job: Json) -> FairqError:
        """For a job that left no outcomes, as when it was killed or timed out."""
        log = b"".join(server.log(self._batch_id, self.job_id, tail=LINES_READ))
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
        self._calls, self.job_id = calls, calls.job_id

    def running(self) -> bool:
        return not self.done() and self._calls.is_running()

    def cancel(self) -> bool:
        if not self.done():
            self._calls.cancel()
        return self.cancelled()


class Watcher:
    """Its thread runs only while a job is awaited, and does not keep the process alive."""

    def __init__(self, connect: Connect, batch_id: int) -> None:
        self._connect, self._batch_id = connect, batch_id
        self._awaited: dict[int, Calls] = {}
        self._lock, self._is_watching = threading.Lock(), False
        self._n_ended = self._idle_polls = 0

    def awaited(self) -> list[Calls]:
        with self._lock:
            return list(self._awaited.values())

    def add(self, jobs: Iterable[Calls]) -> None:
        with self._lock:
            self._awaited |= {calls.job_id: calls for calls in jobs}
            self._idle_polls = 0
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._watch, name="fairq-executor", daemon=True).start()

    def _watch(self) -> None:
        with self._connect() as server:
            while True:
                with self._lock:
                    if not self._awaited:
                        self._is_watching = False
                        return
                try:
                    self._poll(server)
                except Exception as error:  # noqa: BLE001 (the futures have it)
                    error.add_note(
                        f"Its jobs may go on: see fairq.Executor.attach({self._batch_id})."
                    )
                    for calls in self.awaited():
                        calls.fail(error)
                        self._forget(calls)

    def _forget(self, calls: Calls) -> None:
        with self._lock:
            del self._awaited[calls.job_id]

    def _poll(self, server: Connection) -> None:
        batch = server.wait(self._batch_id, POLL_SECONDS.delay(self._idle_polls))
        self._idle_polls += 1
        n_ended = sum(batch["counts"][state] for state in ENDED_STATES)
        if n_ended <= self._n_ended and not batch["complete"]:
            return
        awaited = {calls.job_id: calls for calls in self.awaited()}
        ids, fields = list(awaited), "job_id,state,exit_code,error"
        for start in range(0, len(ids), PAGE_SIZE):
            which = {"batch": self._batch_id, "job": ids[start : start + PAGE_SIZE]}
            ended = list(
                server.pages("/jobs", PAGE_SIZE, **which, state=ENDED_STATES, fields=fields)
            )
            for job in ended:
                awaited[job["job_id"]].resolve(server, job)
                self._forget(awaited[job["job_id"]])
                self._n_ended += 1
                self._idle_polls = 0
            if self._n_ended >= n_ended and not batch["complete"]:
                break
