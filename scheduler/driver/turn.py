"""One transaction of the driver, and what is to be done once it has committed."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field

from ..core.accounting import budgets, history
from ..core.jobs import barriers, cancel, notices
from ..core.state import Changes, Cluster
from ..db.ledger import Ledger
from ..model.messages import Dismissed, Orders, Start, ToWorker
from ..model.records import BatchRecord, LineRecord
from ..model.requests import Answer
from .keyring import Keyring
from .links import Link, Links

CACHED_SPEC_BYTES = 16 * 2**20
CACHE_ENTRY_BYTES = 200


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

    async def finish(self, cache: SpecCache, keyring: Keyring) -> None:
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
        await self.ledger.write_rows("add_daily_usage", budgets.charge_ended(self.cluster))

    async def _prepare_orders(self, cache: SpecCache, keyring: Keyring) -> None:
        changes = self.changes
        for name, kills in changes.kills.items():
            self.orders_for(name).kill = kills
        still_due = [a for a in changes.resent if a.instance.attempts.get(a.job.key) is a]
        starting = still_due + [part for attempt in changes.started for part in attempt.parts]

        specs = {key: cache.specs.get(key, b"") for key in {a.job.spec_key for a in starting}}
        if unread := [key for key, spec in specs.items() if not spec]:
            for key, stored in await self.ledger.transaction.read("specs_by_origin", ids=unread):
                specs[key] = keyring.seals.open_if_ours(stored)
        orders: dict[str, Orders] = {}
        for attempt in starting:
            job, line, name = attempt.job, attempt.line, attempt.instance.name
            order = orders.get(name) or orders.setdefault(name, self.orders_for(name))
            key, owner, traits = job.spec_key, line.batch.user.settings, line.traits
            pool = self.cluster.pools[line.pool]
            ask = traits.ask(line.pool, job.memory, job.timeout)
            start = Start(job.key, job.attempts, key, owner.admin, owner.unix_user, ask)
            start.disk, start.network = pool.disk, pool.settings.network
            if traits.needs_grants:
                start.grants = keyring.grants(self.cluster, attempt)
            if key != job.key and key not in cache.specs:
                cache.add(key, specs[key])
            order.start.append(start)
            order.specs[key] = specs[key]
