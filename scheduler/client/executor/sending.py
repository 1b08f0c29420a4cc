"""Sends an executor's jobs. Those that are made while one request is under way share the next."""

import atexit
import threading
from collections import deque
from collections.abc import Sequence
from itertools import islice

from ...model import Problem
from ..connection import Connection, Json
from ..upload import send_jobs
from .futures import LINGER_SECONDS, Calls, Connect, Watcher

JOBS_PER_REQUEST = 500
MOST_UNSENT = 5_000

Unsent = tuple[Json, Calls]


class Sender:
    def __init__(self, connect: Connect, batch_id: int, watcher: Watcher) -> None:
        self._connect, self._batch_id, self._watcher = connect, batch_id, watcher
        # A job stays here until its request has been answered.
        self._unsent: deque[Unsent] = deque()
        self._changed, self._has_thread = threading.Condition(), False

    def send_soon(self, job: Json, calls: Calls) -> None:
        """Queue a job for the sending thread. If the job is refused, its futures get the error."""
        with self._changed:
            self._changed.wait_for(lambda: len(self._unsent) < MOST_UNSENT)
            self._unsent.append((job, calls))
            self._changed.notify_all()
            if not self._has_thread:
                self._has_thread = True
                atexit.register(self.flush)
                threading.Thread(
                    target=self._keep_sending, name="fairq-sender", daemon=True
                ).start()

    def send_now(self, server: Connection, jobs: Sequence[Unsent]) -> None:
        self.flush()
        self._send(server, jobs)

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._unsent)

    def _send(self, server: Connection, jobs: Sequence[Unsent]) -> None:
        batch = send_jobs(server, (job for job, _ in jobs), self._batch_id)
        for job_id, (_, calls) in enumerate(jobs, start=batch["n_jobs"] - len(jobs) + 1):
            calls.note_sent(job_id)
        self._watcher.add([calls for _, calls in jobs])

    def _keep_sending(self) -> None:
        with self._connect() as server:
            while jobs := self._next_jobs():
                failure = None
                try:
                    self._send(server, jobs)
                except Exception as error:  # noqa: BLE001 (the futures have it)
                    failure = error
                    if not isinstance(error, Problem):  # The rest would each wait as long in vain.
                        with self._changed:
                            jobs = list(self._unsent)
                    for _, calls in jobs:
                        calls.note_sent(None)
                with self._changed:
                    for _ in jobs:
                        self._unsent.popleft()
                    self._changed.notify_all()
                if failure:  # Their callbacks may submit more, and so wait for this thread.
                    threading.Thread(target=_fail, args=(jobs, failure)).start()

    def _next_jobs(self) -> list[Unsent]:
        with self._changed:
            if not self._changed.wait_for(lambda: self._unsent, LINGER_SECONDS):
                self._has_thread = False
                atexit.unregister(self.flush)
            return list(islice(self._unsent, JOBS_PER_REQUEST))


def _fail(jobs: Sequence[Unsent], error: Exception) -> None:
    for _, calls in jobs:
        calls.fail(error)
