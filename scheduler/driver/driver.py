"""The driver: its memory, the turn that its loops take, and what follows a commit."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

from ..core.accounting import budgets
from ..core.instances import lifecycle
from ..core.jobs import sweeps
from ..core.scheduling import cycle
from ..core.scheduling.estimates import Estimates
from ..core.state import Cluster, validate
from ..db import discarding
from ..db.database import Database, Row, StoreError
from ..db.ledger import Fence, Ledger
from ..db.loading import load_cluster
from ..db.staging import Recorder
from ..model.messages import Welcome
from ..model.requests import Answer
from ..runtime.loops import Loop, Signals
from ..runtime.pool import BoundedPool
from . import passes
from .clock import Clock
from .handlers import dispatch
from .keyring import Keyring
from .links import Links
from .metrics import Metrics
from .turn import SpecCache, Turn
from .view import ClusterView

log = logging.getLogger(__name__)

REQUESTS_PER_TURN = 500
KILLS_PER_TURN = 2_000
HEARTBEATS_PER_TIMEOUT = 4
# The jobs of a worker that is cut off may go on for this fraction of the instance timeout.
ORPHAN_FRACTION = 0.6


class Driver:
    def __init__(
        self,
        database: Database,
        keyring: Keyring,
        instance_timeout: float,
        metrics: Metrics,
        clock: Clock | None = None,
    ) -> None:
        self.cluster = Cluster()
        self._estimates = Estimates(self.cluster)
        # Memory may be ahead of the database, or behind it, until it is loaded again.
        self.stale = True
        self.metrics = metrics
        self.answers: Signals[str, Answer] = Signals()
        self.completed_batches: Signals[int, None] = Signals()
        self.changed_jobs: Signals[int, None] = Signals()
        # Called when a turn has added to the outbox.
        self.on_owed: Callable[[], None] = lambda: None
        # Rises whenever users, tokens, pools or the sizes of their instances may have changed.
        self.directory_version = 0

        self.database = database
        self.keyring = keyring
        self._instance_timeout = instance_timeout
        self.clock = clock or Clock()
        # Workers must notice a leader that is paused about as soon as its lease ends.
        beat = min(instance_timeout, database.lease or instance_timeout) / HEARTBEATS_PER_TIMEOUT
        # A worker may have been last heard a beat before it died, and killing takes a moment too.
        self._welcome = Welcome(beat, orphan_seconds=instance_timeout * ORPHAN_FRACTION)
        self._url = ""
        self._fence: Fence | None = None
        self._replaced = asyncio.Event()
        self.turn_lock = asyncio.Lock()
        self._specs = SpecCache()
        self.sends = BoundedPool(tasks=16, queue_size=1_024)
        self._requests_waiting, self._turn_size = True, cycle.SHORT_TURN
        # Whether requests wait for leases. The loop is woken when those come back or end.
        self._requests_deferred = False
        # The requests of a turn that failed, in order. Each is to get a turn of its own.
        self._suspects: list[dispatch.Suspect] = []
        self._timer: asyncio.TimerHandle | None = None
        self._monitor_period = min(1.0, instance_timeout / 10)

        loop = partial(Loop, observe=self.metrics.observe_pass)
        self._schedule = loop("schedule", self.schedule)
        # Each loop is woken when a turn leaves work in that attribute of the cluster.
        self._sweeps = {
            "open_barriers": self._schedule,
            "has_jobs_to_move": self._schedule,
            "edge_scans": self._schedule,
            "cancelled_lines": loop("cancel_ready", self.cancel_ready),
            "attempts_to_stop": loop("cancel_running", self.cancel_running),
            "instances_with_orphans": loop("cancel_orphans", self.cancel_orphans),
        }
        self._timed = (
            loop("monitor", self.monitor, self._monitor_period),
            loop("space", self.watch_space, 0.5),
            loop("budgets", self.enforce_budgets, 1.0),
        )
        self.links = Links(on_report=self._schedule.wake)
        self.recorder = Recorder(database, self.look_for_requests, self.metrics.observe_pass)

        database.observe = self.metrics.observe_query
        self.metrics.pool_depth.set_function(lambda: self.sends.depth)

    async def start(self, url: str = "") -> None:
        """Take the database over. Call it before serving the API."""
        self._url = url
        await self._load()
        self.recorder.abandoned += await discarding.staged_batches(self.database)

    async def run(self, *chores: Loop | BoundedPool) -> None:
        """Run the loops, and these chores, until cancelled or replaced by another server."""
        loops = (*dict.fromkeys(self._sweeps.values()), *self._timed, self.recorder.loop)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(part.run()) for part in (self.sends, *loops, *chores)]
            await self._replaced.wait()
            for task in tasks:
                task.cancel()

    def close(self) -> None:
        """Let go of all who wait on this driver, which runs no more."""
        self.stale, self.metrics.cluster = True, None
        self.links.close()
        self.recorder.close()
        self.wake_all_waiters()

    @property
    def view(self) -> ClusterView:
        return ClusterView(self.cluster, self.clock(), self._estimates, self.links)

    def wake(self) -> None:
        self._schedule.wake()

    def look_for_requests(self) -> None:
        self._requests_waiting = True
        self._schedule.wake()

    async def check(self) -> list[str]:
        async with self.turn_lock:
            return [] if self.stale else list(validate.problems(self.cluster))

    async def schedule(self) -> bool:
        while self._suspects and await self._try_alone(self._suspects[0]):
            pass
        taken: Sequence[Row] = ()
        try:
            async with self.turn() as turn:
                self._turn_size = cycle.next_turn_size(self._turn_size, self._requests_waiting)
                passes.take_reports(turn, self._welcome, self._turn_size)
                if self._suspects:
                    self._requests_waiting = bool(dispatch.due(turn, [self._suspects[0].row]))
                    self._requests_deferred = True
                elif self._requests_waiting or self._requests_deferred:
                    taken = await self._take_requests(turn)
                    await dispatch.apply(turn, taken)
                await passes.follow_edges(turn)
                await passes.move_updated(turn)
                await passes.end_backoffs(turn)
                await passes.release_children(turn)
                await passes.place(turn, self._turn_size)
        except Exception:
            self._suspects += map(dispatch.Suspect, taken)
            raise
        more_reports = not self.links.inbox.empty()
        return more_reports or self._requests_waiting or self.cluster.more_to_place

    async def _take_requests(self, turn: Turn) -> Sequence[Row]:
        self._requests_waiting = False
        pending = await turn.ledger.transaction.read("pending_requests", limit=REQUESTS_PER_TURN)
        taken = dispatch.due(turn, pending)
        self._requests_deferred = len(taken) < len(pending)
        self._requests_waiting |= len(taken) == REQUESTS_PER_TURN
        return taken

    async def _try_alone(self, suspect: dispatch.Suspect) -> bool:
        """Nothing else runs in this turn, so if it fails, the request or the store is at fault.
        False if it has to wait for leases."""
        is_loaded = False
        try:
            async with self.turn() as turn:
                is_loaded = True
                if not dispatch.due(turn, [suspect.row]):
                    return False
                await suspect.apply(turn)
        except Exception as error:
            # A failed load is no evidence against the request. The loop pauses after what is
            # raised here, which gives an outage time to end.
            if not (is_loaded and suspect.give_up_after(error)):
                raise
            log.exception("the request failed by itself", extra={"request": suspect.row.id})
        else:
            self._suspects.remove(suspect)
        return True

    async def cancel_ready(self) -> bool:
        if self.cluster.cancelled_lines:
            async with self.turn() as turn:
                await passes.cancel_waiting(turn)
        return False

    async def cancel_running(self) -> bool:
        if self.cluster.attempts_to_stop:
            async with self.turn() as turn:
                sweeps.stop_cancelled(turn.cluster, KILLS_PER_TURN)
        return False

    async def cancel_orphans(self) -> bool:
        if self.cluster.instances_with_orphans:
            async with self.turn() as turn:
                sweeps.stop_orphans(turn.cluster, KILLS_PER_TURN)
                for name, kills in turn.changes.kills.items():
                    instance = turn.cluster.instances[name]
                    turn.events += [("orphans", instance.pool)] * len(kills)
        return False

    async def enforce_budgets(self) -> bool:
        if not self.stale and budgets.need_enforcing(self.cluster, self.clock()):
            async with self.turn() as turn:
                budgets.enforce(turn.cluster)
            self._schedule.wake()
        return False

    async def watch_space(self) -> bool:
        is_short = await self.database.is_short_of_space()
        if is_short != self.cluster.is_short_of_space:
            self.cluster.is_short_of_space = is_short
            log.warning(
                "the database's disk %s", "is nearly full" if is_short else "has room again"
            )
            self._schedule.wake()
        return False

    async def monitor(self) -> bool:
        """Give up silent instances. Silence is counted in passes, so that a pause of this
        server is not held against its workers."""
        loop = asyncio.get_running_loop()
        loop.call_soon(lambda asked: self.metrics.loop_lag.set(loop.time() - asked), loop.time())
        if self.stale:
            return False
        if self.clock.step:
            self._schedule.wake()
        silence, timeout = self.links.silence, self._instance_timeout
        for name in (name for name, i in self.cluster.instances.items() if i.incarnation):
            if (link := self.links.by_name.get(name)) and link.room.locked():
                continue  # Its inbox is full, so we have stopped reading from it.
            silence[name] = silent_for = silence.get(name, 0) + self._monitor_period
            if silent_for > timeout * 2 / 3 and name in self.links.by_name:
                self.links.by_name[name].abort()
        if any(silent_for > timeout for silent_for in silence.values()):
            async with self.turn() as turn:
                for name in [name for name, silent_for in silence.items() if silent_for > timeout]:
                    self.links.drop(name)
                    if instance := turn.cluster.instances.get(name):
                        turn.events.append(("lost_instances", instance.pool))
                        log.warning("lost: silent for %g s", timeout, extra={"instance": name})
                        lifecycle.retire(turn.cluster, instance, f"silent for {timeout:g} s")
            self._schedule.wake()
        return False

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Turn]:
        """Change memory, write the changes, commit, and only then let anyone see them."""
        async with self.turn_lock:
            abandoned: list[int] = []
            try:
                self.metrics.turn_began = time.monotonic()
                if step := self.clock.step:
                    log.warning("the clock has stepped by %+d s", step // 1000)
                    self.stale = True
                if self.stale:
                    await self._load()
                assert self._fence
                async with self.database.transaction() as transaction:
                    changes = self.cluster.begin_turn(self.clock())
                    ledger = Ledger(transaction, self._fence, self.cluster)
                    turn = Turn(self.cluster, changes, ledger, self.links, abandoned)
                    yield turn
                    decided = time.perf_counter()
                    await turn.finish(self._specs, self.keyring, self.clock)
            except BaseException:
                if not self.stale:  # A load that fails is tried again only after a pause.
                    self._schedule.wake()
                self.stale = True
                raise
            finally:
                self.metrics.turn_began = None
                # Even a commit that seemed to fail may have refused these batches.
                # `discarding` checks whether it did.
                self.recorder.abandoned += abandoned
            took = time.perf_counter() - decided
            self._announce(turn)
            self._wake_for_leftovers()
        async with self.sends.view() as sends:
            for link, mail in turn.mailbox.items():
                await sends.call(partial(link.send, *mail.messages))
            if ledger.has_written:
                self.metrics.observe_commit(changes, len(ledger.written_jobs), took)
            self.metrics.events.update(turn.events)

    async def _load(self) -> None:
        async with self.database.transaction() as transaction:
            if self._fence is None:
                await transaction.write("begin_term", now=self.clock(), url=self._url)
            elif not await transaction.write("resume_term", term=self._fence.term):
                self._replaced.set()
                raise StoreError("this server's term has ended")
            fence = Fence(*(await transaction.read("leader"))[0])
            await self.clock.catch_up(transaction)
            cluster = await load_cluster(transaction, self.clock())
        # Workers dial again, and their Hello repairs whatever either side has missed.
        self.links.drop_all()
        cluster.is_short_of_space = self.cluster.is_short_of_space
        self._fence, self.cluster, self.stale = fence, cluster, False
        self._estimates = Estimates(cluster)
        self._welcome.term, self.metrics.cluster = fence.term, cluster
        self.metrics.reloads.inc()
        self.directory_version += 1
        self.look_for_requests()
        self.wake_all_waiters()

    def wake_all_waiters(self) -> None:
        for signals in (self.answers, self.completed_batches, self.changed_jobs):
            signals.send_all()

    def _announce(self, turn: Turn) -> None:
        self.directory_version += turn.directory_changed
        for request_id, answer in turn.answers.items():
            self.answers.send(request_id, answer)
        for what, ids in turn.applied:
            log.info("%s", what, extra=ids)
        for batch_id, batch in turn.changes.batches.items():
            if batch.record.finished_at is not None:
                log.debug("complete", extra={"batch": batch_id})
                self.completed_batches.send(batch_id)
        if turn.ledger.has_deliveries:
            self.on_owed()
        self.completed_batches.send_each(turn.deleted)
        self.changed_jobs.send_each(turn.ledger.written_jobs)
        # A batch's own key stands for any of its jobs.
        self.changed_jobs.send_each({line.batch.key for line in turn.changes.lines.values()})
        self.changed_jobs.send_each([m.job.key for m, _, _ in turn.changes.ended_members])
        if turn.revoked_tokens:
            for link in self.links.open:
                if link.token_id in turn.revoked_tokens:
                    link.abort()

    def _wake_for_leftovers(self) -> None:
        cluster = self.cluster
        for leftovers, loop in self._sweeps.items():
            if getattr(cluster, leftovers):
                loop.wake()
        if self._timer:
            self._timer.cancel()
        if due := min(filter(None, (cluster.next_backoff_due, cluster.next_pass_due)), default=0):
            delay = max(0, due - self.clock()) / 1000
            self._timer = asyncio.get_running_loop().call_later(delay, self._schedule.wake)
