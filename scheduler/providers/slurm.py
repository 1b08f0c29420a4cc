"""A worker in each Slurm allocation, through Slurm's own commands."""

import asyncio
import os
import re
import shlex
from pathlib import Path

from ..model.provisioning import WORKER_MEMORY, Slurm, lifetime_of
from ..runtime.shims import real_program
from ..runtime.tools import ToolError, run_tool
from .provider import Blueprint, Provider, at_home, plain_environment, read_end

COMMAND_SECONDS = 50
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "COMPLETING", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}


def _gres(settings: Slurm, gpus: int) -> str | None:
    """The operator's --gres, with the instance's number of GPUs."""
    if not gpus or settings.given("-G", "--gpus", "--gpus-per-node", "--gpus-per-task"):
        return None
    items = [item for item in (settings.given("--gres") or "").split(",") if item]
    kinds = [re.sub(r":\d+$", "", item) for item in items if item.split(":")[0] == "gpu"]
    others = [item for item in items if item.split(":")[0] != "gpu"]
    return ",".join([*others, f"{[*kinds, 'gpu'][0]}:{gpus}"])


class SlurmProvider(Provider[Slurm]):
    forgets_ended = True

    @property
    def _prefix(self) -> str:
        return f"fairq-{self.site.cluster_id}-"

    @property
    def _ours(self) -> tuple[str, ...]:
        return f"--user={os.getuid()}", *self.scope.sbatch_args

    def _log(self, name: str) -> Path:
        directory = at_home(self.scope.log_directory or "") or self.site.directory / "instances"
        return Path(directory).absolute() / f"{self._prefix}{name}.log"

    async def _run(self, *command: str, stdin: bytes = b"") -> str:
        env = plain_environment()
        if (program := real_program(command[0], env.get("PATH", os.defpath))) is None:
            raise ToolError(f"cannot run {command[0]}: Slurm's own is not on the server's PATH")
        output = await run_tool((program, *command[1:]), COMMAND_SECONDS, stdin=stdin, env=env)
        return output.decode(errors="replace")

    async def create(self, blueprint: Blueprint[Slurm]) -> None:
        settings, origin, log = blueprint.settings, blueprint.origin, self._log(blueprint.name)
        log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        log.touch(mode=0o600)  # Or Slurm would make it, by the umask.
        options = {
            "job-name": self._prefix + blueprint.name,
            "output": str(log).replace("%", "%%"),
            "chdir": "/",
            "nodes": 1,
            "ntasks": 1,
            "cpus-per-task": -(-origin.cpu // 1000),
            "mem": origin.memory and f"{(origin.memory + WORKER_MEMORY) >> 20}M",
            "gres": _gres(settings, origin.gpus),
            "time": -(-(lifetime_of(settings) or 0) // 60_000),
            "partition": settings.partition,
            "account": settings.account,
        }
        if settings.given("--mem-per-cpu", "--mem-per-gpu"):  # Slurm refuses both.
            del options["mem"]
        # Only the allocation's owner and Slurm's admins can read its script.
        script = (
            f"#!/bin/sh\nexport FAIRQ_TOKEN={shlex.quote(blueprint.token)}\n"
            f"exec {shlex.join(blueprint.worker_command(self.site))}\n"
        )
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        await self._run(
            "sbatch", "--no-requeue", *settings.sbatch_args, *flags, stdin=script.encode()
        )

    async def _allocations(self, *flags: str) -> dict[str, list[str]]:
        """Each one's id, state and reason, by the instance's name."""
        mine = ("--noheader", "--all", "--states=all", *self._ours)
        listed = await self._run("squeue", *mine, "--format=%j|%i|%T|%r", *flags)
        rows = (line.split("|") for line in listed.splitlines() if line.startswith(self._prefix))
        return {name.removeprefix(self._prefix): rest for name, *rest in rows}

    async def list(self) -> dict[str, str | None]:
        listed: dict[str, str | None] = {}
        allocations, self.delays = await self._allocations(), {}
        for name, (job, state, reason) in allocations.items():
            listed[name] = f"its allocation {job} is {state}" if state in _ENDED else None
            if state == "PENDING" and reason != "None":
                self.delays[name] = f"Slurm job {job} is pending: {reason}"
        return listed

    async def delete(self, name: str) -> None:
        await self._run("scancel", *self._ours, f"--name={self._prefix}{name}")
        self._log(name).unlink(missing_ok=True)

    async def output(self, name: str) -> bytes:
        found = (await self._allocations(f"--name={self._prefix}{name}")).values()
        head = "".join("Slurm job {} is {} (reason: {})\n".format(*row) for row in found)
        return head.encode() + await asyncio.to_thread(read_end, self._log(name))
