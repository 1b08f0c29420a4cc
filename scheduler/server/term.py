"""What a server is told at its start, and one term of it as the leader: the driver, its chores,
and what the API needs of them."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.json import encode

from ..api.http import Services
from ..api.http.directory import Directory
from ..api.http.identity import SignOnProvider
from ..api.http.open_calls import LOOK_SECONDS, OpenCalls
from ..api.http.quotas import Quotas
from ..api.http.services import HailSettings, Hook, Leader, Leading
from ..api.intake.batches import clear_staged_updates, plan_for
from ..db.database import Database
from ..db.opening import newest_version
from ..db.records import read_settings, write_setting
from ..driver.chores.channels import Channels
from ..driver.chores.outbox import Callbacks, Outbox
from ..driver.chores.provisioning import Provisioner
from ..driver.chores.retention import Ages, Retention
from ..driver.chores.schedules import ScheduleRunner
from ..driver.chores.trends import SAMPLE_SECONDS, TrendKeeper
from ..driver.driver import Driver
from ..driver.keyring import Keyring
from ..driver.metrics import Metrics
from ..hail.status import group_status
from ..model import FairqError, now_ms
from ..model.messages import PROTOCOL_VERSION
from ..model.requests import TokenKind
from ..model.tokens import digest_of, new_token, token_id
from ..providers.provider import Site
from ..runtime.files import write_secret
from ..runtime.loops import Loop
from ..storage.files import FileStore
from ..storage.logs import LogStore
from ..text.places import is_url
from .storage_mark import Storage, check_storage

log = logging.getLogger(__name__)

CHORE_SECONDS = 1
AUTOSCALE_SECONDS = 0.25


@dataclass
class ServerConfig:
    directory: Path
    host: str = "127.0.0.1"
    port: int = 7420
    db: str | None = None
    instance_timeout: float = 60
    lease: float = 10
    abandon_running_jobs: bool = False
    metrics_need_token: bool = False
    admin_token: str | None = None
    admission_hook: str | None = None
    callback_hosts: list[str] = field(default_factory=list)
    secret_key_file: Path | None = None
    storage: str | None = None
    advertise_url: str | None = None
    worker_urls: list[str] = field(default_factory=list)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    plain_http: bool = False
    public_url: str | None = None
    sign_on: SignOnProvider | None = None
    channels: Channels = field(default_factory=Channels)
    hail: HailSettings = field(default_factory=HailSettings)
    ages: Ages = field(default_factory=Ages)

    @property
    def private_paths(self) -> tuple[str, ...]:
        """What a job on this machine must not see."""
        paths = (self.directory, self.secret_key_file, self.storage, self.tls_key)
        return tuple(os.path.abspath(path) for path in paths if path and not is_url(str(path)))


@dataclass
class ServerResources:
    """What a server keeps from term to term. `url` is where the others reach it."""

    config: ServerConfig
    database: Database
    url: str
    keyring: Keyring
    metrics: Metrics
    logs: LogStore
    files: FileStore
    hook: Hook | None

    def services(self, leader: Leader, directory_version: Callable[[], int]) -> Services:
        return Services(
            *(self.database, leader, self.keyring, self.logs, self.files),
            Directory(self.database, directory_version),
            Quotas(self.database, self.logs, self.files),
            self.config.channels,
            self.config.sign_on,
            self.config.public_url,
            admission_hook=self.hook,
            hail=self.config.hail,
        )


@asynccontextmanager
async def lead(own: ServerResources) -> AsyncIterator[tuple[Services, asyncio.Task[None]]]:
    """The task ends if another server takes over."""
    config, database = own.config, own.database
    driver = Driver(database, own.keyring, config.instance_timeout, own.metrics)
    urls = ",".join(config.worker_urls) or own.url
    site = Site(await _register_cluster(own), urls, config.directory, config.private_paths)
    provisioner = Provisioner(driver, site)
    callbacks = Callbacks(driver, config.callback_hosts, partial(group_status, database))
    trends = TrendKeeper(driver)
    services = own.services(
        Leading(driver, callbacks, provisioner, trends), lambda: driver.directory_version
    )
    loop = partial(Loop, observe=own.metrics.observe_pass)
    outbox = Outbox(driver, callbacks, config.channels, config.public_url or own.url)
    pollers = (outbox, ScheduleRunner(driver, partial(plan_for, services)))
    chores = (
        *(each.loop for each in pollers),
        loop("trends", trends.step, SAMPLE_SECONDS),
        loop("retention", Retention(driver, own.logs, own.files, config.ages).step, CHORE_SECONDS),
        loop("autoscale", provisioner.autoscale, AUTOSCALE_SECONDS),
        loop("reconcile", provisioner.reconcile, config.instance_timeout / 6),
        loop("open calls", OpenCalls(services).step, LOOK_SECONDS),
        loop("staged updates", partial(clear_staged_updates, services), 3600),
    )
    try:
        await driver.start(own.url)
        pools = (*(each.pool for each in pollers), provisioner.pool)
        driving = asyncio.create_task(driver.run(*chores, *pools))
        try:
            yield services, driving
        finally:
            driving.cancel()
            await asyncio.wait([driving])
    finally:
        services.stopping = services.ended = True
        driver.close()


def _shared(own: ServerResources) -> dict[str, str]:
    """What all the servers of a database must have alike, by its flag."""
    storage = own.config.storage or ""
    place = os.path.abspath(storage) if storage and not is_url(storage) else storage
    return {"secret-key-file": own.keyring.sign("mark"), "storage": place}


async def _register_cluster(own: ServerResources) -> str:
    """Store this leader's shared settings for the others to compare with. Gives the id that
    tells this cluster's instances from others' at the same provider."""
    await own.database.write("name_cluster", body=encode(os.urandom(6).hex()))
    await check_storage(Storage(own.config.directory, own.config.storage), own.database, leads=True)
    place = await own.database.place()
    async with own.database.transaction() as transaction:
        if (await read_settings(transaction, "cluster", str)).get("place") != place:
            await transaction.write("inherit_instances")
        shared = _shared(own)
        for name, value in (shared | {"marked": shared["storage"], "place": place}).items():
            await write_setting(transaction, "cluster", name, value)
        return (await read_settings(transaction, "cluster", str))["id"]


async def is_like_the_leader(own: ServerResources) -> bool:
    """Whether it has the leader's schema, protocol, key and storage. In another storage it might
    find the first part of a log, from when it led, and take that for the whole."""
    [(schema,)] = await own.database.read("schema_version")
    theirs = await read_settings(own.database, "cluster", str)
    ours = _shared(own) | {"protocol": str(PROTOCOL_VERSION)}
    return schema == newest_version() and ours.items() <= theirs.items()


async def compare_with_last_leader(own: ServerResources) -> None:
    theirs = await read_settings(own.database, "cluster", str)
    for name, value in _shared(own).items():
        if theirs.get(name, value) != value:
            log.warning("--%s is not the last leader's: what that stored may not open here", name)


async def own_token(
    database: Database,
    keyring: Keyring,
    file: Path,
    kind: TokenKind,
    owner: str,
    given: str | None = None,
) -> str:
    """The token that a server keeps for itself: the one given, or the one saved in `file`, or a
    new one. It replaces whichever had that role before."""
    token = saved = given or (file.read_text().strip() if file.exists() else "")
    async with database.transaction() as transaction:
        known = await transaction.read_one("token", digest=digest_of(token))
        if not token or (
            known
            and (known.kind, known.owner, known.revoked_at or known.expires_at)
            != (kind, owner, None)
        ):
            if given:
                raise FairqError("FAIRQ_ADMIN_TOKEN was revoked, or is another's: choose a new one")
            token, known = new_token(), None
        token = keyring.for_holder(token)
        if token != saved and not given:
            write_secret(file, f"{token}\n".encode())
        digest = digest_of(token)
        await transaction.write("delete_replaced_tokens", role=kind, digest=digest)
        if not known:
            ids = {"digest": digest, "id": token_id(digest), "kind": kind, "owner": owner}
            await transaction.write(
                "add_token",
                **ids,
                role=kind,
                label="the server's own",
                now=now_ms(),
                expires_at=None,
                maker=None,
            )
    return token
