"""Any other engine, through three commands of the operator's."""

import asyncio
import os
import re
import shlex
from pathlib import Path

from ..model.provisioning import INSTANCE_NAME, Command
from ..runtime.files import make_private
from ..runtime.tools import ToolError, run_tool
from .provider import Blueprint, Provider, at_home, read_end

COMMAND_SECONDS = 280


class CommandProvider(Provider[Command]):
    call_seconds = 2 * COMMAND_SECONDS + 20

    def _log(self, name: str) -> Path:
        return self.site.directory / "instances" / f"{self.site.cluster_id}-{name}.log"

    async def _run(
        self, command: tuple[str, ...], stdin: bytes = b"", log: Path | None = None, **told: object
    ) -> bytes:
        """A cloud's tool needs the server's variables for its keys, but not fairq's own."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("FAIRQ_")}
        told["CLUSTER"] = self.site.cluster_id
        env |= {f"FAIRQ_{name}": str(value) for name, value in told.items()}
        command = at_home(command[0]), *command[1:]
        return await run_tool(command, COMMAND_SECONDS, stdin=stdin, env=env, log=log)

    async def create(self, blueprint: Blueprint[Command]) -> None:
        origin, log = blueprint.origin, self._log(blueprint.name)
        worker = blueprint.worker_command(self.site, ("fairq",))
        script = f"#!/bin/sh\n{blueprint.preamble()}\nexec {shlex.join(worker)}\n"
        make_private(log.parent)
        await self._run(
            blueprint.settings.create,
            script.encode(),
            log,
            INSTANCE=blueprint.name,
            INSTANCE_CORES=-(-origin.cpu // 1000),
            INSTANCE_MIB=-(-origin.memory // 2**20) or "",
            INSTANCE_GPUS=origin.gpus,
        )

    async def _names(self) -> set[str]:
        """Names that fairq could not have made are ignored, so that it deletes no one else's."""
        lines = (await self._run(self.scope.list)).decode(errors="replace").splitlines()
        names = {line.strip() for line in lines if INSTANCE_NAME.fullmatch(line.strip())}
        for line in (line for line in lines if line.strip() not in names):
            if any(map(INSTANCE_NAME.fullmatch, re.split(r"[\s,\"'/]+", line))):
                raise ToolError(f"`list` must print only a name on each line, not {line[:80]!r}")
        return names

    async def delete(self, name: str) -> None:
        try:
            await self._run(self.scope.delete, INSTANCE=name)
        except ToolError:
            if name in await self._names():  # Most tools fail for what is not there.
                raise
        self._log(name).unlink(missing_ok=True)

    async def output(self, name: str) -> bytes:
        return await asyncio.to_thread(read_end, self._log(name))

    async def list(self) -> dict[str, str | None]:
        return dict.fromkeys(await self._names())
