"""The worker that `fairq up` starts.

Like any worker it outlives a server that is killed, so that no job runs twice, and the next
`fairq up` adopts it. A lock, which it holds for as long as it lives, tells whether it is there.
"""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

from ...runtime.held_lock import holder, start_holding
from ...runtime.loops import Loop
from ...worker.config import WorkerConfig

log = logging.getLogger(__name__)

CHECK_SECONDS = 1.0


class LocalWorker:
    def __init__(self, config: WorkerConfig, lock: Path, more_flags: list[str]) -> None:
        self._lock = lock
        self._token = config.token
        self._child: subprocess.Popen[bytes] | None = None
        self._url = config.urls[0]
        self._flags = [
            *more_flags,
            f"--url={self._url}",
            f"--name={config.name}",
            f"--cores={config.cpu}m",
            f"--memory={config.memory}B",
            f"--runtime={config.runtime}",
            f"--image-cache={config.image_cache}B",
            *([] if config.gpus is None else [f"--gpus={config.gpus}"]),
            *(f"--image-alias={name}={to}" for name, to in config.image_aliases.items()),
            *(f"--hide={path}" for path in config.hidden),
            *([] if config.cgroups else ["--no-cgroups"]),
            f"--kill-grace={config.kill_grace}",
            f"--linger={config.linger}",
            f"--max-processes={config.max_processes}",
            f"--log-cap={config.log_cap}B",
            *(f"--label={name}={value}" for name, value in config.labels.items()),
            *(f"--resource={name}={count}" for name, count in config.resources.items()),
            *([f"--address={config.address}"] if config.address else []),
            *(["--trust-users"] if config.trust_users else []),
        ]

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
            await asyncio.sleep(0.02)
        if self._child:
            self._child.wait()
