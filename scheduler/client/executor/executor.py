"""`fairq.Executor`."""

import concurrent.futures
import io
import math
import os
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import count, islice
from typing import IO, Any, ParamSpec, TypeVar, Unpack

import msgspec

from ...model import FairqError
from ...model.decoding import parse_field
from ...model.quantities import parse_cpu, parse_duration
from ...model.resources import CPU
from ...model.settings import PoolSettings
from ..connection import Connection, Json, encode
from ..login import current_login
from ..sdk import BatchFields, Export, ResourceFields
from ..surroundings import Surroundings
from ..upload import put_files
from . import packing, remote
from .futures import Calls, Watcher
from .sending import Sender, Unsent
from .sources import Snapshot

T = TypeVar("T")
P = ParamSpec("P")
_Call = tuple[tuple[Any, ...], dict[str, Any]]

# A sweep of hours should outlast a server's maintenance.
WATCHING_PATIENCE = 3_600
# `map` makes ROUNDS chunks for each job that can run at once, so that a slow chunk does not hold up
# the end. Chunks of MANY_CALLS or more vary less in length, so half as many will do.
ROUNDS, MANY_CALLS = 4, 50
SLOTS_IF_UNKNOWN = 64


class Fields(ResourceFields, total=False):
    """`name` and the five after it are the batch's, and the others each job's."""

    name: str
    project: str
    priority: int
    qos: str
    reservation: str
    attributes: Mapping[str, str]
    workdir: str | os.PathLike[str]
    requirements: str | Sequence[str]
    image: str
    env: Mapping[str, str]
    secrets: Sequence[str]
    volumes: Sequence[str]
    resources: Mapping[str, int]
    inputs: Sequence[Mapping[str, Any]]
    labels: Mapping[str, str]
    regions: Sequence[str]
    cwd: str
    disk: str
    retries: int
    max_attempts: int
    max_running: int
    preemptible: bool


class Executor(concurrent.futures.Executor):
    """Runs calls as the jobs of one batch. It takes the fields of a job, such as `cpu`, `memory`,
    `workdir` and `requirements`, and `url`, `token` and `export` as `Client` does. `python` is the
    workers' interpreter, which must be of this one's version.

    A call goes on if this process ends, once it is stored. That is when `map` returns; and for
    `submit` a moment later, at the latest when `shutdown` returns or the process exits in order.
    """

    def __init__(
        self,
        *,
        url: str | None = None,
        token: str | None = None,
        python: str | None = None,
        export: Export = None,
        **fields: Unpack[Fields],
    ) -> None:
        if unknown := sorted(fields.keys() - Fields.__optional_keys__):
            known = ", ".join(sorted(Fields.__optional_keys__))
            raise TypeError(f"Executor takes no {unknown[0]}; its jobs may have {known}")
        self._fields: Json = msgspec.json.decode(encode(fields))
        of_batch = self._fields.keys() & BatchFields.__optional_keys__
        self._batch = {name: self._fields.pop(name) for name in of_batch}
        if self._fields.get("requirements"):
            env = self._fields.get("env", {})
            self._fields["env"] = {"UV_PYTHON": python or packing.PYTHON_VERSION} | env
        self._connect = partial(Connection, current_login(url, token))
        self._server = self._connect()
        with self._server as server:
            self._pool = server.get(f"/pools/{self._fields.get('pool', 'default')}")
            self._surroundings = Surroundings(server, export)
        is_sandboxed = self._fields.get("image") or self._fields.get("volumes")
        self._shares_our_files = self._pool["shared_filesystem"] and not is_sandboxed
        self._setup = packing.setup_for(self._fields, python, self._shares_our_files)
        # The project's modules, and their file in the batch's storage if that is how they go.
        self._snapshot, self._sources = Snapshot(), dict[str, str]()
        self._lock, self._is_shut = threading.Lock(), False
        self._functions: set[str] = set()
        self._watcher: Watcher | None = None
        self._sender: Sender | None = None
        self._prefix, self._numbers, self._has_sent = uuid.uuid4().hex[:16], count(), False
        self.batch_id: int | None = None
        """From the first call on."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        [future] = self._submit(fn, [[(args, kwargs)]], may_wait=True)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int | None = None,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Each job makes `chunksize` calls: by default, enough to fill the pool a few times. With
        `buffersize`, only that many jobs are submitted ahead of the results that are taken."""
        if chunksize is not None and chunksize < 1:
            raise ValueError("chunksize must be >= 1")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        deadline = None if timeout is None else time.monotonic() + timeout
        calls: Iterator[_Call] = ((args, {}) for args in zip(*iterables, strict=False))
        if buffersize is None and chunksize is None:
            calls = iter(listed := list(calls))
            chunksize = self._default_chunksize(len(listed))
        chunks = iter(lambda: list(islice(calls, chunksize or 1)), [])

        def submit_next() -> list[Future[T]]:
            following = [] if self._is_shut or not buffersize else list(islice(chunks, 1))
            return self._submit(fn, following) if following else []

        futures = deque(self._submit(fn, list(islice(chunks, buffersize))))
        return _results(futures, deadline, submit_next)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut = True
        if self._sender:
            self._sender.flush()
        awaited = self._watcher.awaited() if self._watcher else []
        if cancel_futures:
            for calls in reversed(awaited):
                if not calls.futures[0].running():
                    calls.futures[0].cancel()  # That cancels the job, and so its other calls.
        if wait:
            concurrent.futures.wait([future for calls in awaited for future in calls.futures])

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """After Ctrl-C it cancels all, and does not wait."""
        try:
            if kind is not KeyboardInterrupt:
                self.shutdown()
        except KeyboardInterrupt:
            kind = KeyboardInterrupt
            raise
        finally:
            if kind is KeyboardInterrupt and self._sender:
                self._sender.flush()  # A job that came after the cancel might still run.
                with self._connect() as server:
                    server.change("POST", f"/batches/{self.batch_id}/cancel")

    @staticmethod
    def attach(
        batch_id: int, *, url: str | None = None, token: str | None = None
    ) -> list[Future[Any]]:
        """The futures of an earlier executor's calls, in the order in which they were made."""
        login = current_login(url, token)
        connect, found = partial(Connection, login), []
        with connect() as server:
            owner = server.get(f"/batches/{int(batch_id)}")["user"]
            if owner != server.get("/me")["name"]:
                raise FairqError(
                    f"batch {batch_id} is {owner}'s, and loading its results could run their code"
                )
            for job in server.pages(
                "/jobs", sys.maxsize, batch=batch_id, fields="job_id,attributes"
            ):
                if (about := job["attributes"]).keys() >= {"call", "calls"}:
                    found.append(Calls(connect, batch_id, about["call"], int(about["calls"])))
                    found[-1].note_sent(job["job_id"])
        if not found:
            raise FairqError(f"batch {batch_id} has no calls of an Executor")
        Watcher(partial(connect, WATCHING_PATIENCE), batch_id).add(found)
        return [future for calls in found for future in calls.futures]

    def _default_chunksize(self, n_calls: int) -> int:
        size = max(1, math.ceil(n_calls / (ROUNDS * self._slots())))
        return 2 * size if size >= MANY_CALLS else size

    def _slots(self) -> int:
        """How many of its jobs the pool could run at once."""
        known = {n: v for n, v in self._pool.items() if n in PoolSettings.__struct_fields__}
        settings = msgspec.convert(known, PoolSettings)
        cpu = parse_field("cpu", parse_cpu, self._fields.get("cpu", 1))
        with self._connect() as server:
            cores = server.get("/shares", pool=self._pool["name"])["cores"]
        slots = int(cores * 1000) // cpu
        if largest := settings.largest_instance:
            per_instance = 1 if settings.private else largest[CPU] // cpu
            slots = max(slots, settings.max_instances * per_instance)
        return min(slots or SLOTS_IF_UNKNOWN, int(self._fields.get("max_running", sys.maxsize)))

    def _submit(
        self, function: Callable[..., Any], chunks: list[list[_Call]], may_wait: bool = False
    ) -> list[Future[Any]]:
        """The first jobs never wait, so that a field that is wrong raises an error at once."""
        with self._lock, self._server as server:
            if self._is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not chunks:
                return []
            jobs = self._jobs_for(server, function, chunks)
            assert self._sender
            if may_wait and self._has_sent:
                self._sender.send_soon(*jobs[0])
            else:
                self._sender.send_now(server, jobs)
                self._has_sent = True
        return [future for _, calls in jobs for future in calls.futures]

    def _jobs_for(
        self, server: Connection, function: Callable[..., Any], chunks: list[list[_Call]]
    ) -> list[Unsent]:
        """All the files that they need are stored when this returns."""
        function_name, jobs = packing.name_of(function), []
        with packing.pickled(function) as file:
            batch_id, code = self._open(server, function_name), packing.inline(file)
            shared = {} if code else {remote.FUNCTION: self._store(server, batch_id, file)}
        shared |= self._code_as_it_is(server, batch_id)
        for rank, chunk in enumerate(chunks):
            name, stored = f"{self._prefix}-{next(self._numbers)}", shared
            with packing.pickled(chunk) as file:
                if not (calls := packing.inline(file)):
                    stored = shared | {remote.CALLS: packing.calls_path(name)}
                    server.put_file(batch_id, stored[remote.CALLS], file)
            job = packing.job_for(self._fields, self._setup, stored, name, len(chunk), code, calls)
            job |= {"name": function_name, "first_rank": rank, "array_size": len(chunks)}
            [job] = self._surroundings.add_to([job | _timeout_of(job, len(chunk))])
            jobs.append((job, Calls(self._connect, batch_id, name, len(chunk))))
        put_files(server, batch_id, self._surroundings.files)
        return jobs

    def _store(self, server: Connection, batch_id: int, file: IO[bytes]) -> str:
        if (path := packing.function_path(file)) not in self._functions:
            server.put_file(batch_id, path, file)
            self._functions.add(path)
        return path

    def _code_as_it_is(self, server: Connection, batch_id: int) -> dict[str, str]:
        has_workdir = bool(self._fields.get("workdir"))
        if (has_workdir or self._shares_our_files) and self._snapshot.refresh():
            if has_workdir:
                self._surroundings.pack_again()
            elif self._snapshot.modules:
                with packing.pickled(self._snapshot.modules) as file:
                    self._sources = {remote.SOURCES: self._store(server, batch_id, file)}
        return self._sources

    def _open(self, server: Connection, name: str) -> int:
        if not self.batch_id:
            batch_id = server.change("POST", "/batches", {"name": name} | self._batch)["id"]
            server.put_file(batch_id, packing.PROGRAM_PATH, io.BytesIO(packing.program()))
            self.batch_id = batch_id
            self._watcher = Watcher(partial(self._connect, WATCHING_PATIENCE), batch_id)
            self._sender = Sender(self._connect, batch_id, self._watcher)
        return self.batch_id


def _timeout_of(job: Json, calls: int) -> Json:
    """The user's timeout is for one call, so a job of several gets a multiple."""
    given = job.get("timeout")
    if given is None or calls == 1:
        return {}
    listed = given if isinstance(given, list) else [given]
    longer = [f"{parse_field('timeout', parse_duration, each) * calls}ms" for each in listed]
    return {"timeout": longer if isinstance(given, list) else longer[0]}


def _results(
    futures: deque[Future[T]], deadline: float | None, submit_next: Callable[[], list[Future[T]]]
) -> Iterator[T]:
    """As with any executor, the rest are cancelled if one raises or the reader stops."""
    calls = None
    try:
        while futures:
            if calls is not (calls := getattr(futures[0], "calls", None)):
                futures += submit_next()
            futures[0].exception(None if deadline is None else deadline - time.monotonic())
            yield futures.popleft().result()
    finally:
        if not sys.is_finalizing():  # Calls go on when this process ends.
            for future in reversed(futures):
                future.cancel()
