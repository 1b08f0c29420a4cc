"""Starts and stops one server: the database, the driver and the API."""

import asyncio
import errno
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from aiohttp import web

from ..concurrency.loops import Loop
from ..db.database import Database
from ..db.opening import open_database
from ..db.records import read_settings
from ..driver.callbacks import Callbacks
from ..driver.driver import Driver
from ..driver.keyring import Keyring
from ..driver.metrics import Metrics
from ..driver.provisioning import Provisioner
from ..driver.retention import Ages, Retention
from ..model.clock import now_ms
from ..model.errors import FairqError
from ..model.files import write_secret
from ..model.places import is_url
from ..model.requests import TokenKind
from ..model.tokens import digest_of, new_token, token_id
from ..providers.provider import Site
from ..storage.opening import open_storage
from .admission import load_hook
from .app import build_app
from .call import HailSettings, Services
from .directory import Directory
from .hail.status import group_status
from .submitting import clear_staged_updates

log = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 5
CHORE_SECONDS = 1
AUTOSCALE_SECONDS = 0.25


@dataclass
class ServerConfig:
    directory: Path
    host: str = "127.0.0.1"
    port: int = 7420
    db: str | None = None
    instance_timeout: float = 60
    metrics_need_token: bool = False
    admin_token: str | None = None
    admission_hook: str | None = None
    callback_hosts: list[str] = field(default_factory=list)
    secret_key_file: Path | None = None
    storage: str | None = None
    advertise_url: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    hail: HailSettings = field(default_factory=HailSettings)
    ages: Ages = field(default_factory=Ages)

    @property
    def private_paths(self) -> tuple[str, ...]:
        """What a job on this machine must not see."""
        paths = (self.directory, self.secret_key_file, self.storage, self.tls_key)
        return tuple(os.path.abspath(path) for path in paths if path and not is_url(str(path)))


@dataclass
class Server:
    url: str
    admin_token: str
    services: Services
    driving: asyncio.Task[None]

    async def until(self, stop: asyncio.Event) -> None:
        """Serve until `stop` is set, or raise what ended the driver."""
        self.driving.add_done_callback(lambda _: stop.set())
        await stop.wait()
        if self.driving.done():
            self.driving.result()


@asynccontextmanager
async def run_server(config: ServerConfig) -> AsyncIterator[Server]:
    directory = config.directory.resolve()
    hook = load_hook(config.admission_hook) if config.admission_hook else None
    tls = _tls(config)
    async with AsyncExitStack() as stack:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        url = config.db or f"sqlite://{directory / 'fairq.db'}"
        database = await stack.enter_async_context(open_database(url))
        listener = stack.enter_context(_listen(config.host, config.port))
        token_file = directory / "admin-token"
        token = await own_token(database, token_file, "user", "admin", config.admin_token)

        keyring = Keyring(_secret_key(config.secret_key_file or directory / "secret-key"))
        driver = Driver(database, keyring, config.instance_timeout, Metrics(directory))
        await driver.start()
        known = Directory(database, lambda: driver.directory_version)
        logs, files = open_storage(directory, config.storage)
        callbacks = Callbacks(driver, config.callback_hosts, partial(group_status, database))
        address, public = _addresses(listener, config)
        site = Site(await _cluster_id(database), public, directory, config.private_paths)
        provisioner = Provisioner(driver, site)
        services = Services(database, driver, logs, files, known, callbacks, provisioner)
        services.admission_hook, services.metrics_need_token = hook, config.metrics_need_token
        services.hail = config.hail
        loop = partial(Loop, observe=driver.metrics.observe_pass)
        chores = (
            loop("retention", Retention(driver, logs, files, config.ages).step, CHORE_SECONDS),
            loop("autoscale", provisioner.autoscale, AUTOSCALE_SECONDS),
            loop("reconcile", provisioner.reconcile, config.instance_timeout / 6),
            loop("callbacks", callbacks.step, CHORE_SECONDS),
            loop("staged updates", partial(clear_staged_updates, services), 3600),
        )
        driving = asyncio.create_task(driver.run(*chores, callbacks.pool, provisioner.pool))
        stack.push_async_callback(_cancel, driving)

        runner = web.AppRunner(
            build_app(services), access_log=None, shutdown_timeout=SHUTDOWN_SECONDS
        )
        runner.app.on_shutdown.append(lambda _: _let_go(services))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener, ssl_context=tls, backlog=4096).start()

        log.info("fairq serves %s from %s", address, database.name)
        if not config.admin_token:
            log.info("the admin's token is in %s", token_file)
        yield Server(public if tls else address, token, services, driving)


def _addresses(listener: socket.socket, config: ServerConfig) -> tuple[str, str]:
    """For this machine, and for others."""
    host, port = listener.getsockname()[:2]
    near = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    own, public = (
        f"http{'s' * bool(config.tls_cert)}://{f'[{name}]' if ':' in name else name}:{port}"
        for name in (near, host if near == host else socket.gethostname())
    )
    return own, config.advertise_url or public


def _tls(config: ServerConfig) -> ssl.SSLContext | None:
    if not (config.tls_cert or config.tls_key):
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(config.tls_cert or "", config.tls_key)
    except OSError as error:
        raise FairqError(f"cannot use --tls-cert and --tls-key: {error.strerror}") from None
    return context


async def _cluster_id(database: Database) -> str:
    """It marks this cluster's instances among others' on the same engine."""
    async with database.transaction() as transaction:
        await transaction.write("name_cluster", body=f'"{os.urandom(6).hex()}"'.encode())
        return (await read_settings(transaction, "cluster", str))["id"]


def _secret_key(file: Path) -> bytes:
    if not file.exists():
        write_secret(file, f"{new_token()}\n".encode())
    if key := file.read_bytes().strip():
        return key
    raise FairqError(f"{file} is empty: remove it to have a key made")


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise FairqError(f"port {port} is already in use; choose another with --port") from None
        raise FairqError(f"cannot listen on {host}:{port}: {error.strerror}") from None


async def _cancel(task: asyncio.Task[None]) -> None:
    if task.cancel():
        with suppress(asyncio.CancelledError):
            await task


async def _let_go(services: Services) -> None:
    services.stopping = True
    services.driver.wake_all_waiters()
    for link in services.driver.links.open:
        link.abort()


async def own_token(
    database: Database, file: Path, kind: TokenKind, owner: str, given: str | None = None
) -> str:
    """The token that a server keeps for itself: the one given, or the one saved in `file`, or a
    new one. It replaces whichever had that role before."""
    token = given or (file.read_text().strip() if file.exists() else "")
    async with database.transaction() as transaction:
        known = await transaction.read_one("token", digest=digest_of(token))
        if not token or (known and known != (kind, owner, None, known[3])):
            if given:
                raise FairqError("FAIRQ_ADMIN_TOKEN was revoked, or is another's: choose a new one")
            token, known = new_token(), None
            write_secret(file, f"{token}\n".encode())
        digest = digest_of(token)
        await transaction.write("delete_replaced_tokens", role=kind, digest=digest)
        if not known:
            ids = {"digest": digest, "id": token_id(digest), "kind": kind, "owner": owner}
            await transaction.write("add_token", **ids, role=kind, now=now_ms())
    return token
