"""From a server's flags to a running server, with or without the worker of `fairq up`."""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from ...api.http import Services
from ...api.http.identity import SignOnProvider, SignOnSettings
from ...api.http.services import HailSettings
from ...client.login import Login, check_token, check_url, save_login
from ...dashboard.sessions import one_time_link
from ...db.staging import NewRequest
from ...driver.chores.channels import Channels
from ...driver.chores.retention import Ages
from ...model import FairqError
from ...model.decoding import parse_field
from ...model.limits import LIMITS
from ...model.quantities import parse_duration
from ...model.requests import PutPool
from ...model.specs import check_name
from ...runtime.loops import Loop, wait_for_event
from ...runtime.process import Stop, run_service, set_up_logs
from ...runtime.tools import holder, start_holding
from ...server.start import run_server
from ...server.term import ServerConfig, own_token
from ..arguments import parse_pairs
from .background import LOOK_SECONDS, WORKER_LOCK, shown_as_up
from .paths import Flags, server_directory, with_paths_expanded
from .worker import worker_config

log = logging.getLogger(__name__)

# MySQL counts silence in whole seconds, and half a lease must be one.
SHORTEST_LEASE_MS = 2_000
# How often `fairq up` checks that its worker is alive.
CHECK_SECONDS = 1.0
JOIN_SECONDS = 15


def _server_config(flags: Flags) -> ServerConfig:
    set_up_logs(flags["log_json"], flags["log_debug"])
    timeout = parse_field("--instance-timeout", parse_duration, flags["instance_timeout"])
    if (lease := parse_field("--lease", parse_duration, flags["lease"])) < SHORTEST_LEASE_MS:
        raise FairqError("--lease: must be at least 2s")
    LIMITS.change(parse_pairs("--limit", flags["limit"]))
    token = os.environ.get("FAIRQ_ADMIN_TOKEN")
    return ServerConfig(
        directory=server_directory(flags),
        host=flags["host"],
        port=flags["port"],
        db=flags["db"],
        instance_timeout=timeout / 1000,
        lease=lease / 1000,
        worker_urls=[check_url(url) for url in flags["worker_url"] or ()],
        abandon_running_jobs=flags["abandon_running_jobs"],
        metrics_need_token=flags["metrics_auth"],
        admin_token=check_token(token) if token else None,
        admission_hook=flags["admission_hook"],
        callback_hosts=list(flags["callback_host"] or ()),
        secret_key_file=flags["secret_key_file"] and Path(flags["secret_key_file"]),
        storage=flags["storage"],
        advertise_url=flags["advertise_url"] and check_url(flags["advertise_url"]),
        tls_cert=flags["tls_cert"],
        tls_key=flags["tls_key"],
        plain_http=flags["plain_http"],
        public_url=flags["public_url"] and check_url(flags["public_url"]),
        sign_on=_provider(flags),
        channels=Channels(
            flags["mail_server"],
            flags["mail_from"],
            list(flags["mail_domain"] or ()),
            list(flags["notify_allow"] or ()),
        ),
        hail=HailSettings(
            parse_pairs("--hail-pool", flags["hail_pool"]), flags["hail_region"] or []
        ),
        ages=Ages(*(_age(flags, what) for what in ("requests", "batches", "logs", "uploads"))),
    )


def _provider(flags: Flags) -> SignOnProvider | None:
    if not any(flags[f"oidc_{name}"] for name in ("issuer", "client_id", "group", "project")):
        return None
    if not (flags["oidc_issuer"] and flags["oidc_client_id"]):
        raise FairqError("single sign-on needs both --oidc-issuer and --oidc-client-id")
    texts = ("issuer", "client_id", "client_secret", "scopes", "name_claim", "groups_claim")
    settings = SignOnSettings(*(flags[f"oidc_{name}"] for name in texts))
    settings.groups = list(flags["oidc_group"] or ())
    settings.token_life = parse_field("--oidc-token-life", parse_duration, flags["oidc_token_life"])
    for pair in flags["oidc_project"] or ():
        group, _, project = pair.rpartition("=")  # A directory's groups have = in their names.
        if not group or project == "default":
            raise FairqError(
                f"--oidc-project takes GROUP=PROJECT, other than default, not {pair!r}"
            )
        settings.projects.append((group, check_name("--oidc-project", project)))
    return SignOnProvider(settings)


def _age(flags: Flags, what: str) -> int | None:
    text = flags[f"keep_{what}"]
    parse = partial(parse_duration, allow_zero=True)
    age = parse_field(f"--keep-{what}", parse, text.removeprefix("-"))
    return None if text.startswith("-") else age


def run_alone(flags: Flags) -> None:
    config = _server_config(with_paths_expanded(flags))

    async def serve(stop: Stop) -> None:
        async with run_server(config) as running:
            await running.until(stop.gently)

    run_service(serve)


def run_up(flags: Flags, of_worker: Iterable[str]) -> None:
    """The flags that are named in `of_worker` are passed on to its worker."""
    config = _server_config(flags := with_paths_expanded(flags))
    flags["name"] = flags["name"] or "local"
    # This refuses the worker's flags before a server has started.
    flags["hide"] = [*worker_config(flags, urls=[]).hidden, *config.private_paths]
    passed_on = {name: flags[name] for name in of_worker}

    async def serve(stop: Stop) -> None:
        async with run_server(config) as running:
            if (services := running.node.services) is None:
                raise FairqError("another fairq server leads on that database: use `fairq server`")
            await _share_filesystem(services, flags["runtime"] == "process")
            file, database = config.directory / "worker-token", services.database
            token = await own_token(database, services.keyring, file, "pool", "default")
            save_login(Login(running.url, running.admin_token))
            async with LocalWorker(running.url, token, passed_on, config.directory / WORKER_LOCK):
                link = one_time_link(services, running.url, running.admin_token)
                log.info("to sign in to the dashboard, open %s", link)
                await _until_it_has_cores(services, stop)
                log.info("ready. Try: fairq run -- echo hello")
                with shown_as_up(config.directory, running.url):
                    await running.until(stop.gently)

    run_service(serve)


async def _until_it_has_cores(services: Services, stop: Stop) -> None:
    """A worker that does not come says why in the same log, and the server is of use without it."""
    for _ in range(round(JOIN_SECONDS / LOOK_SECONDS)):
        if services.driver.view.cores("default") or await wait_for_event(stop.gently, LOOK_SECONDS):
            return


async def _share_filesystem(services: Services, shared: bool) -> None:
    driver = services.driver
    if driver.view.pools()["default"].shared_filesystem != shared:
        request = NewRequest(uuid.uuid4().hex, "admin", None, None)
        with driver.answers.watch(request.id) as watch:
            await driver.recorder.record(request, PutPool("default", {"shared_filesystem": shared}))
            await watch.wait(None)


class LocalWorker:
    """Like any worker it outlives a server that is killed, so that no job runs twice, and the next
    `fairq up` adopts it. It holds a lock for as long as it lives, which shows that it is there."""

    def __init__(self, url: str, token: str, flags: Flags, lock: Path) -> None:
        self._url, self._token, self._lock = url, token, lock
        self._child: subprocess.Popen[bytes] | None = None
        self._flags = [f"--url={url}"]
        for name, given in flags.items():
            flag = f"--{name.replace('_', '-')}"
            for value in given if isinstance(given, list | tuple) else [given]:
                if value is not None and value is not False:
                    self._flags.append(flag if value is True else f"{flag}={value}")

    async def __aenter__(self) -> None:
        if living := holder(self._lock):
            _, its_url = living
            if its_url == self._url:
                log.info("the worker of the last `fairq up` still runs, and goes on as it was")
            else:  # It dials an address that nothing serves any more.
                await self._stop()
        await self._start_if_absent()
        self._watcher = asyncio.create_task(
            Loop("local worker", self._start_if_absent, CHECK_SECONDS).run()
        )

    async def __aexit__(self, *_: object) -> None:
        self._watcher.cancel()
        await self._stop()

    async def _start_if_absent(self) -> bool:
        if holder(self._lock):
            return False
        if self._child:
            log.warning("the worker exited with code %d; starting another", self._child.wait())
        env = {name: value for name, value in os.environ.items() if not name.startswith("FAIRQ_")}
        command = [sys.executable, "-Pm", "fairq", "worker", f"--child-of={os.getpid()}"]
        env["FAIRQ_TOKEN"] = self._token
        self._child = start_holding(self._lock, command + self._flags, self._url, env=env)
        return False

    async def _stop(self) -> None:
        if living := holder(self._lock):
            pid, _ = living
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT)
        while holder(self._lock):
            await asyncio.sleep(LOOK_SECONDS)
        if self._child:
            self._child.wait()
