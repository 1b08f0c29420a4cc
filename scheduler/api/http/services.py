"""What the routes have to work with."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

from aiohttp import web

from ...db.database import Database
from ...driver.chores.channels import Channels
from ...driver.chores.outbox import Callbacks
from ...driver.chores.provisioning import Provisioner
from ...driver.chores.trends import TrendKeeper
from ...driver.driver import Driver
from ...driver.keyring import Keyring
from ...driver.view import Findings, Inquiry, look_up
from ...model.errors import existing
from ...runtime.fairness import FairSemaphore
from ...storage.files import FileStore
from ...storage.logs import LogStore
from .directory import Caller, Directory
from .identity import SignOnProvider
from .quotas import Quotas

Hook = Callable[[dict[str, Any], str], dict[str, Any] | None]
"""The operator's admission hook: it is given a batch and the name of its owner."""


class NeedsLeader(Exception):
    """Raised on a follower by a handler that needs the leader. The whole request is passed on."""


class Leading(NamedTuple):
    """What only the leader has."""

    driver: Driver
    callbacks: Callbacks
    provisioner: Provisioner
    trends: TrendKeeper


Leader = Leading | Callable[[Inquiry], Awaitable[Findings]]
"""A follower has no `Leading`, but a function that sends an inquiry to the leader."""


class OpenCall(Protocol):
    caller: Caller
    request: web.Request
    task: asyncio.Task[Any] | None


@dataclass
class PendingSession:
    """A session into a job, until its client arrives. Once `answered` is set, this has the
    worker's socket or its refusal."""

    user: str
    pool: str
    job: int
    worker: web.WebSocketResponse | None = None
    refusal: str | None = None
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    taken_up: asyncio.Event = field(default_factory=asyncio.Event)
    over: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class HailSettings:
    """`pools` maps Hail's names to ours. The first of `regions` is the default."""

    pools: dict[str, str] = field(default_factory=dict)
    regions: list[str] = field(default_factory=list)


@dataclass
class Services:
    database: Database
    leader: Leader
    keyring: Keyring
    logs: LogStore
    files: FileStore
    directory: Directory
    quotas: Quotas
    channels: Channels
    sign_on: SignOnProvider | None = None
    public_url: str | None = None
    admission_hook: Hook | None = None
    hail: HailSettings = field(default_factory=HailSettings)
    # Once `stopping`, waits are cut short. Once `ended`, the driver runs no more.
    stopping: bool = False
    ended: bool = False
    # For each one-time code of the dashboard: its token's digest, and when it expires.
    sign_in_codes: dict[str, tuple[str, float]] = field(default_factory=dict)
    # The dashboard's last chart of each pool and span, with the time of its newest point.
    overviews: dict[tuple[str, str], tuple[int, Any]] = field(default_factory=dict)
    # The sessions that are being opened, by ticket.
    pending_sessions: dict[str, PendingSession] = field(default_factory=dict)
    # Users' requests that are under way.
    open_calls: set[OpenCall] = field(default_factory=set)
    # These limit how many large batches a user stages, reads whole, or resumes at once.
    stagings: FairSemaphore = field(default_factory=lambda: FairSemaphore(each=4))
    whole_reads: FairSemaphore = field(default_factory=lambda: FairSemaphore(each=1))
    resumings: FairSemaphore = field(default_factory=lambda: FairSemaphore(each=1))
    # Held while a new user or project takes its name.
    naming: asyncio.Lock = field(default_factory=asyncio.Lock)
    _locks: WeakValueDictionary[tuple[str, int], asyncio.Lock] = field(
        default_factory=WeakValueDictionary
    )

    @property
    def leads(self) -> bool:
        return isinstance(self.leader, Leading)

    @property
    def leading(self) -> Leading:
        if not isinstance(self.leader, Leading):
            raise NeedsLeader
        return self.leader

    @property
    def driver(self) -> Driver:
        return self.leading.driver

    async def inquire(self, inquiry: Inquiry) -> Findings:
        if not inquiry:
            return Findings()
        if isinstance(self.leader, Leading):
            return look_up(self.leader.driver.view, inquiry)
        return await self.leader(inquiry)

    def provider(self) -> SignOnProvider:
        return existing(self.sign_on, "single sign-on here: the server has no --oidc-issuer")

    def update_lock(self, batch_id: int) -> asyncio.Lock:
        """Updates of one batch are staged one at a time, so that its ids have no gaps."""
        return self._locks.setdefault(("update", batch_id), asyncio.Lock())

    def merge_lock(self, batch_id: int) -> asyncio.Lock:
        return self._locks.setdefault(("merge", batch_id), asyncio.Lock())
