"""One transaction of the driver, and what is to be done once it has committed."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import attrgetter

from msgspec import json

from ..core.accounting import budgets, history
from ..core.instances import leases
from ..core.jobs import barriers, cancel, notices
from ..core.state import Changes, Cluster, Line
from ..db.ledger import Ledger
from ..model.messages import Dismissed, Orders, Start, ToWorker
from ..model.records import BatchRecord, Job, LineRecord
from ..model.requests import Answer
from ..model.resources import MEMORY
from .clock import Clock
from .keyring import Keyring
from .links import Link, Links
from .seals import is_sealed

CACHED_SPEC_BYTES = 16 * 2**20
CACHE_ENTRY_BYTES = 200

_size = attrgetter("memory", "timeout")


class SpecCache:
    """The specs of arrays, which many turns ask for again."""

    def __init__(self) -> None:
        self.specs: OrderedDict[int, bytes] = OrderedDict()
        self._bytes = 0

    def add(self, origin: int, spec: bytes) -> None:
        self.specs[origin] = spec
        self._bytes += len(spec) + CACHE_ENTRY_BYTES
        while self._bytes > CACHED_SPEC_BYTES:
            self._bytes -= len(self.specs.popitem(last=False)[1]) + CACHE_ENTRY_BYTES


@dataclass(slots=True)
class Mail:
    """What one connection is sent after the commit, in this order."""

    greeting: ToWorker | None = None
    orders: Orders | None = None
    farewell: ToWorker | None = None

    @property
    def messages(self) -> list[ToWorker]:
        return [each for each in (self.greeting, self.orders, self.farewell) if each is not None]


@dataclass
class Turn:
    cluster: Cluster
    changes: Changes
    ledger: Ledger
    links: Links
    abandoned_batches: list[int]
    mailbox: defaultdict[Link, Mail] = field(default_factory=lambda: defaultdict(Mail))
    answers: dict[str, Answer] = field(default_factory=dict)
    # Lines for the log, each with the ids that it concerns.
    applied: list[tuple[str, dict[str, object]]] = field(default_factory=list)
    # Events for the metrics to count, each with its pool.
    events: list[tuple[str, str]] = field(default_factory=list)
    # The batches that this turn's requests submit.
    staged: dict[int, tuple[BatchRecord, list[LineRecord]]] = field(default_factory=dict)
    deleted: set[int] = field(default_factory=set)
    revoked_tokens: set[str] = field(default_factory=set)
    directory_changed: bool = False

    def orders_for(self, instance: str) -> Orders:
        """Orders for a worker that is away are dropped, since it catches up when it returns."""
        link = self.links.by_name.get(instance)
        if link is None:
            return Orders()
        mail = self.mailbox[link]
        if mail.orders is None:
            mail.orders = Orders()
        return mail.orders

    async def count_arrivals(self) -> None:
        """A job's end and its arrival at its barriers must share a commit."""
        if self.cluster.arrivals:
            stored = await self.ledger.barriers(barriers.unread(self.cluster))
            barriers.count_arrivals(self.cluster, stored)

    async def finish(self, cache: SpecCache, keyring: Keyring, clock: Clock) -> None:
        if self.cluster.rights_changed:
            cancel.end_forbidden(self.cluster)
        await self.count_arrivals()
        self.cluster.complete_batches()
        for name, instance in self.changes.instances.items():
            if instance.state == "Gone" and name in self.links.by_name:
                link = self.links.by_name.pop(name)
                self.mailbox[link].farewell = Dismissed(instance.reason or "")
        await self._prepare_orders(cache, keyring)
        await self.ledger.write_changes(self.cluster.now)
        await self.ledger.write_outbox(notices.owed(self.cluster))
        await self.ledger.write_rows("put_recent_usage", history.collect(self.cluster))
        await self.ledger.write_rows("put_settings", history.collect_settings(self.cluster))
        for name in sorted(self.changes.drains):
            await self._store_drain(name)
        await self.ledger.write_rows("add_daily_usage", budgets.charge_ended(self.cluster))
        now = clock()
        for lease in (lease for lease, added in self.changes.leases.items() if added):
            self.orders_for(lease.instance.name).lease_ends = leases.begin(lease, now)

    async def _store_drain(self, name: str) -> None:
        if why := self.cluster.drains.get(name):
            await self.ledger.write_rows("put_settings", [("drain", name, json.encode(why))])
        else:
            await self.ledger.write("delete_setting", kind="drain", name=name)

    async def _prepare_orders(self, cache: SpecCache, keyring: Keyring) -> None:
        changes = self.changes
        for name, kills in changes.kills.items():
            self.orders_for(name).kill = kills
        for instance in changes.recalled:
            self.orders_for(instance.name).recall = True
        for attempt in changes.lowered:
            lowered = (attempt.job.key, attempt.job.attempts), attempt.resources[MEMORY]
            self.orders_for(attempt.instance.name).lowered.append(lowered)
        for attempt in changes.retimed:
            job = attempt.job
            timeouts = self.orders_for(attempt.instance.name).timeouts
            timeouts += [((job.key, job.attempts), job.timeout)] if job.timeout else []
        still_due = [a for a in changes.resent if a.instance.attempts.get(a.job.key) is a]
        starting = still_due + [part for attempt in changes.started for part in attempt.parts]
        jobs = chain((attempt.job for attempt in starting), *changes.leases.values())
        specs = await self._specs_of(list(jobs), cache, keyring)
        for attempt in starting:
            job, orders = attempt.job, self.orders_for(attempt.instance.name)
            [start] = self._starts(attempt.line, [job], job.attempts, orders, specs)
            if attempt.line.traits.needs_grants:
                start.grants = keyring.grants(self.cluster, attempt.line, start, attempt)
            orders.start.append(start)
        for lease, leased in changes.leases.items():
            orders = self.orders_for(lease.instance.name) if leased else Orders()
            for _, alike in groupby(leased, _size):
                starts = self._starts(lease.line, list(alike), 1, orders, specs)
                for start in starts if lease.line.traits.needs_grants else ():
                    start.grants = keyring.grants(self.cluster, lease.line, start)
                orders.leased += starts

    async def _specs_of(
        self, jobs: list[Job], cache: SpecCache, keyring: Keyring
    ) -> dict[int, bytes]:
        open_spec, specs, keys = keyring.seals.open_if_ours, {}, set()
        for job in jobs:
            if job.spec:
                specs[job.key], job.spec = job.spec, None
            else:
                keys.add(job.spec_key)
        if is_sealed(b"".join(specs.values())):  # Most are not, and one search of all is cheaper.
            specs = {key: open_spec(spec) for key, spec in specs.items()}
        specs |= {key: cache.specs[key] for key in keys & cache.specs.keys()}
        if unread := sorted(keys - specs.keys()):
            for key, stored in await self.ledger.transaction.read("specs_by_origin", ids=unread):
                specs[key] = open_spec(stored)
            of_arrays = {job.spec_key for job in jobs if job.spec_key != job.key}
            for key in of_arrays.intersection(unread):
                cache.add(key, specs[key])
        return specs

    def _starts(
        self, line: Line, jobs: list[Job], number: int, orders: Orders, specs: dict[int, bytes]
    ) -> list[Start]:
        """The starts of jobs that all have one size. Their specs are added to the orders."""
        owner, pool = line.batch.user.settings, self.cluster.pools[line.pool]
        ask = line.traits.ask(line.pool, jobs[0].memory, jobs[0].timeout)
        admin, account = owner.admin, owner.unix_user
        disk, network = pool.disk, pool.settings.network
        orders.specs |= {job.spec_key: specs[job.spec_key] for job in jobs}
        key, booked = line.key, max(jobs[0].memory, line.booked)
        return [
            Start(j.key, number, j.spec_key, admin, account, ask, None, disk, network, key, booked)
            for j in jobs
        ]
