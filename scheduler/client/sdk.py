"""The Python clients. Every call rides out a restart of the server, and no change is made twice."""

import math
import os
import sys
import warnings
from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from functools import cache, partial, wraps
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import msgspec

from ..model import FairqError
from ..model.schedules import IfMissed, IfRunning
from ..model.sessions import SessionSpec
from ..model.specs import Transfer
from ..model.views import BatchView, Holding, JobView, Report, ScheduleView, StepUsage
from ..runtime.own_thread import in_own_thread
from ..text.commands import words_of
from ..text.places import BATCH
from .connection import Connection, Json, encode
from .files import batch_store
from .login import current_login
from .own_process import current_directory
from .resuming import look_where_no_worker_can
from .surroundings import Surroundings, has_shared_filesystem
from .upload import send_jobs

if TYPE_CHECKING:
    from subprocess import CompletedProcess

T = TypeVar("T")
P = ParamSpec("P")

Jobs = Iterable[Mapping[str, Any]]
Export = str | Sequence[str] | None
BatchRef = BatchView | int

ITEMS_PER_THREAD_CALL = 1_000


class BatchFields(TypedDict, total=False):
    name: str
    project: str
    attributes: Mapping[str, str]
    priority: int
    cancel_after_n_failures: int
    callback: str
    held: bool
    not_before: datetime | str
    depends_on: Sequence[Mapping[str, Any]]
    resume: int | Literal["last"]
    rerun: Sequence[str]
    needs: Literal["all", "any"]
    if_unmet: Literal["cancel", "wait"]
    singleton: bool
    notify: Sequence[Mapping[str, Any]]
    qos: str
    reservation: str


Amount = str | float


class ResourceFields(TypedDict, total=False):
    cpu: Amount
    memory: str | Sequence[str]
    gpus: float
    timeout: Amount | Sequence[Amount]
    pool: str


class UpdateFields(ResourceFields, total=False):
    priority: int
    not_before: datetime | str
    name: str
    attributes: Mapping[str, str]
    depends_on: Sequence[Mapping[str, Any]]
    needs: Literal["all", "any"]
    singleton: bool
    max_running: int


class Filters(TypedDict, total=False):
    user: str
    project: str
    pool: str
    instance: str
    name: str
    state: str | Sequence[str]
    attributes: Mapping[str, str]
    unfinished: bool
    all_users: bool


class JobFilters(Filters, total=False):
    group: str
    exit_code: int
    usage: bool


def _id(batch: BatchRef) -> int:
    return batch.id if isinstance(batch, BatchView) else int(batch)


def _path(batch: BatchRef, job: int | None, group: str | None = None) -> str:
    if job is not None and group is not None:
        raise FairqError("give a job or a group, not both")
    within = "" if group is None else f"/groups/{quote(group, safe='')}"
    return f"/batches/{_id(batch)}" + (within if job is None else f"/jobs/{int(job)}")


def _schedule_path(name: str) -> str:
    return f"/schedules/{quote(name, safe='')}"


def _with_zone(fields: Mapping[str, Any]) -> Json:
    """A time that has no zone is local, as elsewhere in Python."""
    return {n: v.astimezone() if isinstance(v, datetime) else v for n, v in fields.items()}


def _absolute(path: str | os.PathLike[str]) -> str:
    path = os.path.expanduser(path)
    return path if os.path.isabs(path) else os.path.join(current_directory(), path)


def _batch(found: Json) -> BatchView:
    return msgspec.convert(found, BatchView)


def _for_rows(server: Connection, jobs: Jobs, sheet: Path, table: str | None) -> Jobs:
    from ..text.columns import Columns  # Importing these would slow every other program.
    from ..text.steps import jobs_for_rows

    steps = msgspec.json.decode(encode(list(jobs)))
    is_shared = cache(partial(has_shared_filesystem, server))
    return jobs_for_rows(steps, Columns.read(sheet, steps, table), is_shared)


class Client:
    """With no arguments, it uses FAIRQ_URL and FAIRQ_TOKEN, or what `fairq login` saved.

    A call is repeated for up to `patience` seconds while the server is away. Threads may share it.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, patience: float = 60
    ) -> None:
        self._connect = partial(Connection, current_login(url, token), patience)

    def submit(
        self,
        jobs: Jobs,
        *,
        idempotency_key: str | None = None,
        export: Export = None,
        sheet: str | os.PathLike[str] | None = None,
        table: str | None = None,
        **fields: Unpack[BatchFields],
    ) -> BatchView:
        """Submit a batch. Each job is a mapping of the job fields, such as `command`.

        `export` is "ALL", or the names of this process's variables that the jobs are to have. With
        a `sheet`, the jobs are steps for its rows, as with `fairq submit --sheet` and `--table`.
        """
        own_files = [] if sheet is None else [Path(sheet)]
        with self._connect() as server:
            if sheet is not None:
                jobs = _for_rows(server, jobs, Path(sheet), table)
            surroundings, batch = Surroundings(server, export, own_files), _with_zone(fields)
            jobs = surroundings.add_to(jobs, in_scratch=True)
            if batch.get("resume"):
                look_where_no_worker_can(server, batch, jobs := list(jobs))
            key, files = idempotency_key, surroundings.files
            return _batch(send_jobs(server, jobs, batch, key=key, files=files))

    def add_jobs(self, batch: BatchRef, jobs: Jobs, *, export: Export = None) -> BatchView:
        """Add to a batch that is running or finished."""
        with self._connect() as server:
            surroundings = Surroundings(server, export)
            jobs = surroundings.add_to(jobs, in_scratch=True)
            return _batch(send_jobs(server, jobs, _id(batch), files=surroundings.files))

    def batch(self, batch: BatchRef) -> BatchView:
        return _batch(self._get(f"/batches/{_id(batch)}"))

    def job(self, batch: BatchRef, job: int = 1) -> JobView:
        """A job, with its `spec` and `attempts`."""
        return msgspec.convert(self._get(f"/batches/{_id(batch)}/jobs/{int(job)}"), JobView)

    def wait(self, batch: BatchRef, timeout: float | None = None) -> BatchView:
        """The batch once it is complete, however it ended. Raises TimeoutError."""
        with self._connect() as server:
            found = _batch(server.wait(_id(batch), math.inf if timeout is None else timeout))
        if not found.complete:
            raise TimeoutError(f"batch {found.id} is still running")
        return found

    def batches(self, **filters: Unpack[Filters]) -> Iterator[BatchView]:
        """The batches that match, newest first."""
        return map(_batch, self._list("/batches", dict(filters)))

    def jobs(
        self, batch: BatchRef | None = None, **filters: Unpack[JobFilters]
    ) -> Iterator[JobView]:
        """The jobs that match: newest batch first, then by id."""
        found = self._list("/jobs", {"batch": None if batch is None else _id(batch), **filters})
        return (msgspec.convert(job, JobView) for job in found)

    def log(
        self,
        batch: BatchRef,
        job: int = 1,
        *,
        tail: int | None = None,
        attempt: int | None = None,
        node: int = 0,
    ) -> bytes:
        with self._connect() as server:
            which = {"attempt": attempt, "node": node or None}
            return b"".join(server.log(_id(batch), int(job), tail=tail, **which))

    def follow_log(self, batch: BatchRef, job: int = 1, *, node: int = 0) -> Iterator[bytes]:
        """What the job writes, as it does, through all its attempts, until it ends."""
        with self._connect() as server:
            yield from server.follow(_id(batch), int(job), node=node)

    def exec(
        self,
        batch: BatchRef,
        job: int,
        command: str | Sequence[str],
        *,
        input: bytes = b"",
        node: int = 0,
    ) -> "CompletedProcess[bytes]":
        """Run a command inside a running job. Text runs in a shell."""
        from subprocess import CompletedProcess

        from . import sessions  # It loads aiohttp, which the command line is spared.

        wanted = SessionSpec("exec", words_of(command), node=node)
        with sessions.own_loop() as run:
            ending = run(sessions.execute(self._connect, _path(batch, job), wanted, input))
        return CompletedProcess(command, *ending)

    @contextmanager
    def forward(
        self, batch: BatchRef, job: int, port: int, *, local_port: int = 0, node: int = 0
    ) -> Iterator[int]:
        """Gives a port of 127.0.0.1 that leads to this one of a running job."""
        from . import sessions

        path, wanted = _path(batch, job), SessionSpec("forward", port=port, node=node)
        with sessions.own_loop() as run:
            run(sessions.check_access(self._connect, path, wanted))
            listener = run(sessions.forward(self._connect, path, wanted, local_port, warnings.warn))
            yield listener.sockets[0].getsockname()[1]

    def cancel(self, batch: BatchRef, job: int | None = None, *, force: bool = False) -> None:
        """Cancel a batch, or one job of it. `force` includes always_run jobs."""
        self._change("POST", f"{_path(batch, job)}/cancel", force=force)

    def hold(self, batch: BatchRef, job: int | None = None, *, group: str | None = None) -> None:
        """Keep a batch, or one job or group of it, from starting. What runs goes on."""
        self._change("POST", f"{_path(batch, job, group)}/hold")

    def release(self, batch: BatchRef, job: int | None = None, *, group: str | None = None) -> None:
        self._change("POST", f"{_path(batch, job, group)}/release")

    def update(
        self,
        batch: BatchRef,
        job: int | None = None,
        *,
        group: str | None = None,
        **changes: Unpack[UpdateFields],
    ) -> None:
        """Change the jobs that have not started, or the `timeout` of one that runs."""
        self._change("PATCH", _path(batch, job, group), _with_zone(changes))

    def signal(
        self,
        batch: BatchRef,
        job: int | None = None,
        *,
        name: str,
        to: Literal["handlers", "command", "all"] = "handlers",
        group: str | None = None,
    ) -> None:
        """Send a signal, such as USR1, to the jobs that run."""
        self._change("POST", f"{_path(batch, job, group)}/signal", {"name": name, "to": to})

    def requeue(self, batch: BatchRef, job: int = 1, *, hold: bool = False) -> None:
        """Queue a job again, under the same id. One that runs is stopped first."""
        self._change("POST", f"{_path(batch, job)}/requeue", {"hold": hold})

    def retry(self, batch: BatchRef, **resources: Unpack[ResourceFields]) -> BatchView:
        """A new batch of the jobs that did not succeed. It warns if there has been one before."""
        if later := self.batch(batch).retried_as:
            warnings.warn(f"batch {_id(batch)} was already retried as {later}", stacklevel=2)
        return _batch(self._change("POST", f"/batches/{_id(batch)}/retry", resources or None))

    def usage(self, batch: BatchRef) -> list[StepUsage]:
        """What its jobs used and asked for, by name."""
        return msgspec.convert(self._get(f"/batches/{_id(batch)}/usage")["steps"], list[StepUsage])

    def holdings(self, pool: str | None = None, instance: str | None = None) -> list[Holding]:
        """Who holds how much of the pools that you may use, since when and about until when."""
        found = self._get("/holdings", pool=pool, instance=instance)
        return msgspec.convert(found["holdings"], list[Holding])

    def report(
        self,
        month: str = "this",
        *,
        user: str | None = None,
        project: str | None = None,
        pool: str | None = None,
    ) -> Report:
        """The use, waits and efficiency of a month, such as "2027-01" or "last"."""
        found = self._get("/report", month=month, user=user, project=project, pool=pool)
        return msgspec.convert(found, Report)

    def schedule(
        self,
        schedule: str,
        jobs: Jobs | None = None,
        *,
        cron: str | None = None,
        zone: str | None = None,
        if_missed: IfMissed | None = None,
        if_running: IfRunning | None = None,
        paused: bool | None = None,
        export: Export = None,
        **fields: Unpack[BatchFields],
    ) -> ScheduleView:
        """Create a schedule, or change one. What is None stays; `jobs` replace its whole batch."""
        body: Json = {"cron": cron, "zone": zone, "paused": paused}
        body |= {"if_missed": if_missed, "if_running": if_running}
        with self._connect() as server:
            if jobs is not None:
                whole = Surroundings(server, export).for_later(jobs, in_scratch=True)
                body["batch"] = {**fields, "jobs": whole}
            elif fields or export:
                raise FairqError("the batch is replaced as a whole: give its jobs too")
            return msgspec.convert(
                server.change("PUT", _schedule_path(schedule), body), ScheduleView
            )

    def schedules(self) -> list[ScheduleView]:
        return msgspec.convert(self._get("/schedules")["schedules"], list[ScheduleView])

    def unschedule(self, schedule: str) -> None:
        self._change("DELETE", _schedule_path(schedule))

    def upload(self, batch: BatchRef, local: str | os.PathLike[str], path: str) -> None:
        """Copy a file or a directory to `batch:PATH`."""
        self._copy(batch, _absolute(local), BATCH + path)

    def download(self, batch: BatchRef, path: str, local: str | os.PathLike[str]) -> None:
        """Copy a file or a directory from `batch:PATH`."""
        self._copy(batch, BATCH + path, _absolute(local))

    def _copy(self, batch: BatchRef, source: str, to: str) -> None:
        from ..storage.copier import copy  # Importing it would slow every command.

        [report] = copy([Transfer(source, to)], {BATCH: batch_store(self._connect, _id(batch))})
        if report.errors:
            raise FairqError("; ".join(map(str, report.errors)))

    def _get(self, path: str, **query: str | None) -> Json:
        with self._connect() as server:
            return server.get(path, **query)

    def _change(
        self, method: str, path: str, body: object = None, force: bool | None = None
    ) -> Json:
        with self._connect() as server:
            return server.change(method, path, body, force=force)

    def _list(self, path: str, filters: Json) -> Iterator[Json]:
        pairs = [f"{name}={value}" for name, value in filters.pop("attributes", {}).items()]
        with self._connect() as server:
            yield from server.pages(path, sys.maxsize, attribute=pairs, **filters)


async def _iterate(items: Iterator[T], at_a_time: int) -> AsyncIterator[T]:
    while some := await in_own_thread(lambda: list(islice(items, at_a_time))):
        for item in some:
            yield item


def _awaited(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_own_thread(lambda: method(self._client, *args, **kwargs))

    return wraps(method)(call)


class AsyncClient:
    """`Client` for asyncio: the same methods, awaited or iterated with `async for`."""

    def __init__(
        self, url: str | None = None, token: str | None = None, patience: float = 60
    ) -> None:
        self._client = Client(url, token, patience)

    submit = _awaited(Client.submit)
    add_jobs = _awaited(Client.add_jobs)
    batch = _awaited(Client.batch)
    job = _awaited(Client.job)
    wait = _awaited(Client.wait)
    log = _awaited(Client.log)
    exec = _awaited(Client.exec)
    cancel = _awaited(Client.cancel)
    hold = _awaited(Client.hold)
    release = _awaited(Client.release)
    update = _awaited(Client.update)
    signal = _awaited(Client.signal)
    requeue = _awaited(Client.requeue)
    retry = _awaited(Client.retry)
    usage = _awaited(Client.usage)
    holdings = _awaited(Client.holdings)
    report = _awaited(Client.report)
    schedule = _awaited(Client.schedule)
    schedules = _awaited(Client.schedules)
    unschedule = _awaited(Client.unschedule)
    upload = _awaited(Client.upload)
    download = _awaited(Client.download)

    def batches(self, **filters: Unpack[Filters]) -> AsyncIterator[BatchView]:
        return _iterate(self._client.batches(**filters), ITEMS_PER_THREAD_CALL)

    def jobs(
        self, batch: BatchRef | None = None, **filters: Unpack[JobFilters]
    ) -> AsyncIterator[JobView]:
        return _iterate(self._client.jobs(batch, **filters), ITEMS_PER_THREAD_CALL)

    def follow_log(self, batch: BatchRef, job: int = 1, *, node: int = 0) -> AsyncIterator[bytes]:
        return _iterate(self._client.follow_log(batch, job, node=node), at_a_time=1)

    @asynccontextmanager
    async def forward(
        self, batch: BatchRef, job: int, port: int, *, local_port: int = 0, node: int = 0
    ) -> AsyncIterator[int]:
        forwarding = self._client.forward(batch, job, port, local_port=local_port, node=node)
        local = await in_own_thread(forwarding.__enter__)
        try:
            yield local
        finally:
            await in_own_thread(partial(forwarding.__exit__, None, None, None))
