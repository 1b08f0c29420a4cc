"""Workers as processes on the server's own machine."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from ..model.provisioning import Local
from ..runtime.files import make_private
from ..runtime.tools import holder, start_holding
from .provider import Blueprint, Provider, ProviderError, Site, plain_environment, read_end

STOP_SECONDS = 20
LOOK_SECONDS = 0.05


class LocalProvider(Provider[Local]):
    def __init__(self, site: Site, scope: Local) -> None:
        super().__init__(site, scope)
        self._directory = site.directory / "instances" / site.cluster_id
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def _file(self, name: str, kind: str) -> Path:
        return self._directory / f"{name}.{kind}"

    def _scratch(self, name: str) -> Path:
        """The provider chooses this directory, so that it can remove a killed worker's."""
        return Path(tempfile.gettempdir(), f"fairq-{self.site.cluster_id}-{name}")

    async def create(self, blueprint: Blueprint[Local]) -> None:
        make_private(self._directory)
        self._file(blueprint.name, "lock").touch()  # First, since `list` reads the locks.
        (scratch := self._scratch(blueprint.name)).mkdir(mode=0o700)
        scratch.chmod(0o711)
        with self._file(blueprint.name, "log").open("wb") as output:
            self._children[blueprint.name] = start_holding(
                self._file(blueprint.name, "lock"),
                blueprint.worker_command(self.site),
                env=plain_environment() | {"FAIRQ_TOKEN": blueprint.token, "TMPDIR": str(scratch)},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    async def list(self) -> dict[str, str | None]:
        locks = self._directory.glob("*.lock")
        return {lock.stem: None if holder(lock) else "its worker exited" for lock in locks}

    async def delete(self, name: str) -> None:
        lock, clock = self._file(name, "lock"), asyncio.get_running_loop().time
        for number in (signal.SIGINT, signal.SIGKILL):
            if living := holder(lock):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(living[0], number)
            deadline = clock() + STOP_SECONDS
            while holder(lock) and clock() < deadline:
                await asyncio.sleep(LOOK_SECONDS)
        if holder(lock):
            raise ProviderError(f"the worker {name} does not stop")
        if child := self._children.pop(name, None):
            await asyncio.to_thread(child.wait)
        await asyncio.to_thread(shutil.rmtree, self._scratch(name), ignore_errors=True)
        for kind in ("log", "lock"):
            self._file(name, kind).unlink(missing_ok=True)

    async def output(self, name: str) -> bytes:
        return read_end(self._file(name, "log"))
