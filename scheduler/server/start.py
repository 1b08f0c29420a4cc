"""Starts and stops one server."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from ..api.intake.hook import load_hook
from ..db.database import StoreError
from ..db.opening import connect, default_url
from ..driver.keyring import Keyring
from ..driver.metrics import Metrics
from ..model import FairqError
from ..model.limits import LIMITS
from ..model.tokens import new_token
from ..runtime.files import make_private, write_secret
from ..runtime.loops import Loop
from ..storage.files import FileStore
from ..storage.local import LocalStore
from ..storage.locating import locate_outside
from ..storage.logs import LogStore
from ..storage.store import join
from .app import build_app
from .certificates import Authority
from .election import Node
from .listening import BACKLOG, TlsListener, listen, needs_own_certificate, tls_of, urls_of
from .term import ServerConfig, ServerResources, own_token

log = logging.getLogger(__name__)

URL_BYTES = 64 * 1024
SHUTDOWN_SECONDS = 1


@dataclass
class Server:
    url: str
    node: Node
    running: asyncio.Task[None]
    admin_token: str = ""

    async def until(self, stop: asyncio.Event) -> None:
        """Serve until `stop` is set, or raise what ended the server."""
        self.running.add_done_callback(lambda _: stop.set())
        await stop.wait()
        if self.running.done():
            self.running.result()


@asynccontextmanager
async def run_server(config: ServerConfig) -> AsyncIterator[Server]:
    directory = config.directory
    hook = load_hook(config.admission_hook) if config.admission_hook else None
    async with AsyncExitStack() as stack:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        url = config.db or default_url(directory)
        database = await stack.enter_async_context(connect(url, config.lease))
        listener = stack.enter_context(listen(config.host, config.port))
        address, public = urls_of(listener, config)
        keyring = Keyring(_secret_key(config.secret_key_file or directory / "secret-key"))
        authority = Authority(keyring) if needs_own_certificate(listener, config) else None
        tls = tls_of(config, authority)
        if authority:
            keyring.fingerprint, keyring.certificate = authority.fingerprint, authority.pem
        stores = open_storage(directory, config.storage)
        node = Node(
            ServerResources(config, database, public, keyring, Metrics(directory), *stores, hook)
        )
        app = build_app(node)
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS, max_line_size=URL_BYTES
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        token_file = directory / "admin-token"

        async def set_admin_token() -> None:
            """A server that joined a cluster replaces the admin's token only if given one."""
            given, joined = config.admin_token, node.settled.is_set()
            try:
                if given or not joined:
                    server.admin_token = await own_token(
                        database, keyring, token_file, "user", "admin", given
                    )
            except FairqError as error:
                if not joined or isinstance(error, StoreError):
                    raise
                log.warning("%s", error)

        async def close_idle() -> bool:
            node.connections.close_idle(runner.server.connections if runner.server else ())
            return False

        running = asyncio.create_task(node.run(set_admin_token))
        sweeping = Loop("connections", close_idle, LIMITS.silence_seconds / 4).run()
        for task in (running, asyncio.create_task(sweeping)):
            stack.push_async_callback(_cancel, task)
        stack.push_async_callback(node.finish)
        server = Server(public if config.tls_cert else address, node, running)
        await server.until(node.settled)
        if tls and runner.server:
            accepting = TlsListener(listener, tls, runner.server).run()
            stack.push_async_callback(_cancel, asyncio.create_task(accepting))
        else:
            await web.SockSite(runner, listener, backlog=BACKLOG).start()

        role = "" if node.services else ", by way of the server that leads"
        log.info("fairq serves %s from %s%s", address, database.name, role)
        if public != address:
            log.info("other machines reach it at %s", public)
        if server.admin_token and not config.admin_token:
            log.info("the admin's token is in %s", token_file)
        elif authority:
            ending = keyring.for_holder("")
            log.info("to use FAIRQ_ADMIN_TOKEN, or a token from before, end it with %s", ending)
        yield server


def _secret_key(file: Path) -> bytes:
    if not file.exists():
        # Servers that share the file may start together.
        write_secret(file, f"{new_token()}\n".encode(), replace=False)
    if key := file.read_bytes().strip():
        return key
    raise FairqError(f"{file} is empty: remove it to have a key made")


async def _cancel(task: asyncio.Task[None]) -> None:
    if task.cancel():
        with suppress(asyncio.CancelledError):
            await task


def open_storage(directory: Path, url: str | None) -> tuple[LogStore, FileStore]:
    try:
        store, root = locate_outside(url or str(directory), LocalStore(durable=True))
        if isinstance(store, LocalStore):
            os.makedirs(root := os.path.abspath(root), mode=0o700, exist_ok=True)
            # Stored files keep their modes, which must not open them to others here.
            for part in ("files", "logs"):
                make_private(Path(root, part))
            logs = LogStore(Path(root, "logs"), is_shared=bool(url))
            return logs, FileStore(store, join(root, "files"))
        store.kinds(root)  # Missing keys should stop the server now, and not a job later.
    except OSError as error:
        raise FairqError(f"--storage: cannot use {url}: {error.strerror or error}") from None
    make_private(directory / "logs")
    logs = LogStore(directory / "logs", (store, join(root, "logs")), is_shared=True)
    return logs, FileStore(store, join(root, "files"))
