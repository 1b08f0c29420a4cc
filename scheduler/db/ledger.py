"""The driver's side of one transaction: the reads that a turn needs, and its changes as a few
set-based statements."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, starmap
from operator import attrgetter
from typing import Any

import msgspec

from ..core.state import Cluster, Gang
from ..model.keys import log_number
from ..model.records import Barrier, Edge, Job, Notification
from ..model.states import COMPLETE, DELETED, DISCARDED, LEASED, LIVE, READY, stored_counts
from ..model.views import batch_state
from .database import Row, StoreError, Transaction

_NO_JOBS = (0,) * LEASED
_JOB_STATE = attrgetter("state", "attempts", "losses", "retries", "cause")
_KEY = attrgetter("key")
_decode_job = msgspec.json.Decoder(Job).decode
_encode = msgspec.json.encode


@dataclass
class Fence:
    """The term of this driver, and how many of its commits its memory reflects."""

    term: int
    commit_seq: int


class Ledger:
    def __init__(self, transaction: Transaction, fence: Fence, cluster: Cluster) -> None:
        self.transaction = transaction
        # The jobs whose changes have gone to the database so far.
        self.written_jobs: list[int] = []
        self._fence = fence
        self.has_written = self.has_deliveries = False
        self._changes, self._lines = cluster.changes, cluster.lines

    async def check_fence(self) -> None:
        """Raise if this driver has been replaced. A turn's first write calls this; so must a turn
        that writes nothing, but acts outside on what memory says."""
        self.has_written = True
        fence = self._fence
        if not await self.transaction.write("fence_commit", **vars(fence)):
            raise StoreError("the database holds a commit that this server's memory does not")
        fence.commit_seq += 1

    async def _fenced(self) -> Transaction:
        if not self.has_written:
            await self.check_fence()
        return self.transaction

    async def write(self, query: str, /, **params: Any) -> int:
        transaction = await self._fenced()
        return await transaction.write(query, **params)

    async def write_rows(self, query: str, rows: Sequence[Row]) -> None:
        if rows:
            transaction = await self._fenced()
            await transaction.write_rows(query, rows)

    async def _write_alike(
        self, query: str, columns: str, rows: Iterable[tuple[int, tuple[Any, ...]]]
    ) -> None:
        """Each row is an id with its new values. Those that get the same share a statement."""
        alike = defaultdict(list)
        for key, values in rows:
            alike[values].append(key)
        if alike:
            names, transaction = columns.split(), await self._fenced()
            params = [dict(zip(names, each, strict=True), ids=ids) for each, ids in alike.items()]
            await transaction.write_each(query, params)

    async def jobs_by_key(self, keys: list[int]) -> dict[int, Job]:
        """Jobs as this turn has left them."""
        if not keys:
            return {}
        rows = await self.transaction.read("jobs_by_key", ids=keys)
        unwritten = self._changes.jobs
        return {row.id: unwritten.get(row.id) or self._leased(row) or Job(*row) for row in rows}

    def _leased(self, row: Row) -> Job | None:
        line = self._lines.get(row.line) if row.state == READY else None
        return line.leased_job(row.id) if line and line.leases else None

    async def jobs_of_lines(self, wanted: list[tuple[int, int, int, int]]) -> dict[int, list[Job]]:
        """For each (line, state, after, limit), the first such jobs."""
        await self._write_jobs()
        params, leased = [], dict[int, set[int]]()
        for key, state, after, limit in wanted:
            if state == READY and (line := self._lines[key]).last_leased > after:
                leased[key] = {k for each in line.leases.values() for k in each.jobs if k > after}
                limit += len(leased[key])
            params.append({"line": key, "state": state, "after": after, "limit": limit})
        jobs = defaultdict(list)
        for numbers, feeds, spec in await self.transaction.read_each("jobs_of_line", params):
            job = _decode_job(numbers)
            job.feeds, job.spec = feeds, spec
            jobs[job.line].append(job)
        for key, _, _, limit in wanted:
            jobs[key].sort(key=_KEY)
            if skipped := leased.get(key):
                jobs[key] = [job for job in jobs[key] if job.key not in skipped][:limit]
        return jobs

    async def barriers(self, keys: list[int]) -> list[Barrier]:
        rows = await self.transaction.read("barriers_by_key", ids=keys) if keys else ()
        return list(starmap(Barrier, rows))

    async def edges(
        self, side: str, keys: list[int], after: tuple[int, int, int], limit: int
    ) -> list[Edge]:
        """The edges that have one of these keys as their waiter, or as their parent."""
        await self._write_edges()
        cursor = dict(zip(("key", "waiter", "number"), after, strict=True))
        query = "edges_by_waiter" if side == "waiter" else "edges_by_parent"
        rows = await self.transaction.read(query, ids=keys, **cursor, limit=limit)
        return list(starmap(Edge, rows))

    async def ended_batches(self, ids: list[int]) -> dict[int, str]:
        """How each of these batches has ended. One that has been deleted is left out."""
        return dict(await self.transaction.read("ended_batch_states", ids=ids) if ids else ())

    async def write_changes(self, now: int) -> None:
        changes = self._changes
        await self._write_jobs()
        await self._write_attempts()
        await self._write_members()
        await self._write_leases()
        await self._write_lines()
        await self.write_rows("add_backoffs", changes.backoffs)
        await self._write_barriers()
        await self._write_edges()
        await self._write_batches()
        await self._write_instances(now)

    async def _write_lines(self) -> None:
        changes = self._changes
        if changes.new_lines or changes.lowered_lines or changes.holds or changes.successors:
            await self._write_amended_lines()
        lines = [
            (key, line.busy_ms, line.cost, line.ready_since, *stored_counts(line.counts))
            for key, line in changes.lines.items()
        ]
        await self.write_rows("set_line_counts", lines)
        await self._write_column("set_line_causes", "cause", changes.cancelled_lines)

    async def _write_amended_lines(self) -> None:
        changes = self._changes
        made = [
            (n.key, n.batch.record.id, n.update, n.held, n.stuck, n.pool, n.group,
             _encode(n.traits), n.min_memory, n.min_timeout, *_NO_JOBS)
            for n in changes.new_lines
        ]  # fmt: skip
        await self.write_rows("add_made_lines", made)
        successors = [(*pair, *_NO_JOBS) for pair in changes.successors.items()]
        await self.write_rows("set_line_successors", successors)
        for key, (memory, timeout) in changes.lowered_lines.items():
            await self.write("lower_floor", id=key, memory=memory, timeout=timeout)
        await self._write_column("set_line_holds", "held", changes.holds)

    async def _write_column(self, query: str, column: str, values: dict[int, Any]) -> None:
        if values:
            await self._write_alike(query, column, ((key, (new,)) for key, new in values.items()))
            values.clear()

    async def _write_jobs(self) -> None:
        jobs, moved = self._changes.jobs, self._changes.moved
        await self._write_column("set_job_feeds", "feeds", self._changes.feeds)
        if moved:
            places = ((key, (j.line, j.memory, j.timeout)) for key, j in moved.items())
            await self._write_alike("move_jobs", "line memory timeout", places)
            moved.clear()
        states = zip(jobs, map(_JOB_STATE, jobs.values()), strict=True)
        await self._write_alike("set_job_states", "state attempts losses retries cause", states)
        self.written_jobs += jobs
        jobs.clear()

    async def _write_attempts(self) -> None:
        started, ended = self._changes.started, self._changes.ended
        # A leased job mostly begins and ends between two turns, and then its row is written once.
        still_running = [
            a for a in self._changes.followed if a.instance.attempts.get(a.job.key) is a
        ]
        rows = [
            (r.job, r.attempt, a.instance.name, a.started_at, at, r.reason, r.exit_code, r.error,
             r.cpu_ms, r.peak_memory, r.details, a.cost)
            for a, r, at in ended
        ]  # fmt: skip
        await self.write_rows("end_attempts", rows)
        for job, number in self._changes.requeued:
            await self.write("note_requeue", job=job, number=number)
        await self.write_rows("add_logs", [(r.job, r.attempt, r.log) for _, r, _ in ended if r.log])
        await self.write_rows(
            "start_attempts",
            [
                (a.job.key, a.job.attempts, a.instance.name, a.started_at)
                for a in started + still_running
            ],
        )
        sharing = (a for a in started if a.device is not None)
        await self.write_rows(
            "set_attempt_devices",
            [(a.job.key, a.job.attempts, a.instance.name, a.started_at, a.device) for a in sharing],
        )

    async def _write_leases(self) -> None:
        changed = self._changes.leases
        spent = ((each.line.key, (each.instance.name,)) for each in changed if not each.jobs)
        await self._write_alike("delete_leases", "instance", spent)
        rows = [(n.line.key, n.instance.name, _encode([*n.jobs])) for n in changed if n.jobs]
        await self.write_rows("put_leases", rows)

    async def _write_members(self) -> None:
        ended = self._changes.ended_members
        rows: list[Row] = [
            (r.job, r.attempt, m.node, m.instance.name, at, r.reason, r.exit_code, r.error,
             r.cpu_ms, r.peak_memory, r.details, m.cost)
            for m, r, at in ended
        ]  # fmt: skip
        await self.write_rows("end_members", rows)
        logs = [(r.job, log_number(r.attempt, m.node), r.log) for m, r, _ in ended if r.log]
        await self.write_rows("add_logs", logs)
        rows = [
            (gang.job.key, gang.job.attempts, m.node, m.instance.name, m.instance.offer.address,
             gang.port, m.device)
            for gang in self._changes.started
            if isinstance(gang, Gang)
            for m in gang.parts
        ]  # fmt: skip
        await self.write_rows("start_members", rows)

    async def _write_barriers(self) -> None:
        counts = ((key, (b.remaining, b.failed)) for key, b in self._changes.barriers.items())
        await self._write_alike("set_barrier_counts", "remaining failed", counts)
        if self._changes.spent_barriers:
            await self.write("delete_barriers", ids=self._changes.spent_barriers)

    async def _write_edges(self) -> None:
        spent, replaced = self._changes.spent_edges, self._changes.batch_edges
        if not (spent or replaced):
            return
        numbers = ((edge.waiter, (edge.number,)) for edge in spent)
        await self._write_alike("delete_numbered_edges", "number", numbers)
        if replaced:
            await self.write("delete_edges", ids=list(replaced))
            await self.write_rows("add_edges", list(chain.from_iterable(replaced.values())))
        spent.clear()
        replaced.clear()

    async def _write_batches(self) -> None:
        rows = []
        for batch_id, batch in self._changes.batches.items():
            record = batch.record
            if record.finished_at is None:
                stage, state = DELETED if batch.deleted else LIVE, "Running"
            else:
                stage = DISCARDED if batch.deleted else COMPLETE
                state = batch_state(record, batch.counts)
            rows.append((batch_id, (stage, state, record.finished_at, record.cancel_cause)))
        await self._write_alike("set_batch_states", "stage state finished_at cause", rows)
        await self.write_amended_batches()
        groups = [(g.key, g.finished_at, g.cancelled) for g in self._changes.groups.values()]
        await self.write_rows("set_group_states", groups)

    async def write_outbox(self, owed: Iterable[Notification]) -> None:
        rows = list(owed)
        await self.write_rows("add_to_outbox", rows)
        self.has_deliveries |= bool(rows)

    async def write_amended_batches(self) -> None:
        while self._changes.amended_batches:
            batch_id, record = self._changes.amended_batches.popitem()
            conditions = record.conditions and _encode(record.conditions)
            values = {"name": record.name, "priority": record.priority, "conditions": conditions}
            await self.write("amend_batch", id=batch_id, **values)

    async def _write_instances(self, now: int) -> None:
        changed = self._changes.instances.values()
        rows = [
            (i.name, i.pool, i.incarnation, _encode(i.offer), i.state,
             i.origin and _encode(i.origin), i.ends_at, i.reason,
             i.origin and _encode(i.origin.scope), now)
            for i in changed
        ]  # fmt: skip
        await self.write_rows("put_instances", rows)
        offers = [(i.pool, i.offer) for i in changed if i.connected and not i.origin]
        sizes = {(pool, offer.cpu, offer.memory, offer.gpus) for pool, offer in offers}
        await self.write_rows("add_instance_sizes", list(sizes))
