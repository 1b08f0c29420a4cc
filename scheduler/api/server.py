"""Starts and stops one server: the database, the driver and the API."""

import asyncio
import errno
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from ..db.database import Database
from ..db.opening import open_database
from ..driver.driver import Driver
from ..model.clock import now_ms
from ..model.errors import FairqError
from ..model.files import write_secret
from ..model.requests import TokenKind
from ..model.tokens import digest_of, new_token, token_id
from ..storage.logs import LogStore
from .app import build_app
from .call import Services
from .directory import Directory

log = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 5


@dataclass
class ServerConfig:
    directory: Path
    host: str = "127.0.0.1"
    port: int = 7420
    db: str | None = None
    instance_timeout: float = 60
    metrics_need_token: bool = False
    admin_token: str | None = None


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
    async with AsyncExitStack() as stack:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        url = config.db or f"sqlite://{directory / 'fairq.db'}"
        database = await stack.enter_async_context(open_database(url))
        listener = stack.enter_context(_listen(config.host, config.port))
        token_file = directory / "admin-token"
        token = await own_token(database, token_file, "user", "admin", config.admin_token)

        driver = Driver(database, config.instance_timeout)
        await driver.start()
        driving = asyncio.create_task(driver.run())
        stack.push_async_callback(_cancel, driving)

        known = Directory(database, lambda: driver.directory_version)
        logs = LogStore(directory / "logs")
        services = Services(database, driver, logs, known, config.metrics_need_token)
        runner = web.AppRunner(
            build_app(services), access_log=None, shutdown_timeout=SHUTDOWN_SECONDS
        )
        runner.app.on_shutdown.append(lambda _: _let_go(services))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        host, port = listener.getsockname()[:2]
        await web.SockSite(runner, listener, backlog=4096).start()

        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log.info("fairq serves %s from %s", address, database.name)
        if not config.admin_token:
            log.info("the admin's token is in %s", token_file)
        yield Server(address, token, services, driving)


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
