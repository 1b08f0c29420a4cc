"""Sets a worker's machine up, and finds out what it can offer."""

import asyncio
import contextlib
import fcntl
import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from ...model import VERSION
from ...model.errors import UnfitMachine
from ...model.messages import FEWEST_SLOTS, Offer
from ...model.specs import HOST, PRIVATE_NETWORK, SIF_FILES
from ...model.states import ADMINS, EVERYONE, IMAGES, PROCESSES, SANDBOXES, UNIX_USERS
from ...runtime.directories import cache_directory
from ..config import WorkerConfig
from ..runner.log import head_of
from ..runner.protocol import Settings
from ..runners import Runners
from .cgroups import control_groups
from .directories import OwnDirectory, places_of
from .environment import of_python
from .gpus import GpuAllocator, detect
from .images import ImageCache
from .launch import Launcher
from .python_environments import PythonEnvironments
from .sandbox import Sandbox

log = logging.getLogger(__name__)

WARM_RUNNERS = 16


@dataclass
class Machine:
    """The first of `directories` has scratch and logs. The worker itself watches memory, and counts
    up to `most_processes`, where no control group does. It is taken away at `ends_at`, by the
    monotonic clock, or soon after it `is_ending`."""

    offer: Offer
    launcher: Launcher
    sandbox: Sandbox
    runners: Runners
    images: ImageCache
    python_environments: PythonEnvironments
    gpus: GpuAllocator
    directories: list[OwnDirectory]
    watches_memory: bool
    most_processes: int
    ends_at: float | None
    is_ending: asyncio.Event = field(default_factory=asyncio.Event)

    def trouble(self) -> str | None:
        """Why a job could have no scratch, after mending what can be."""
        try:
            for directory in self.directories:
                directory.check()
        except OSError as error:
            return f"paused: it cannot make scratch in {directory.path}: {error.strerror}"
        return None


@contextlib.contextmanager
def open_machine(config: WorkerConfig, inherited: Sequence[OwnDirectory] = ()) -> Iterator[Machine]:
    with contextlib.ExitStack() as stack:
        made = map(OwnDirectory.make, places_of(config)[len(inherited) :])
        own = [stack.enter_context(contextlib.closing(each)) for each in chain(inherited, made)]
        directory, temporary = own[0].path, own[-1].path
        kept = places_of(config)[0] if config.directory else cache_directory()
        # This needs the worker to be alone in its control group, so it precedes Sandbox's trials.
        groups = stack.enter_context(control_groups(config.cgroups, config.parent))
        sandbox = Sandbox([*config.hidden, directory, temporary, str(kept)], directory)
        runs = _what_runs(config, sandbox)
        images = Path(directory, "images")
        if runs == IMAGES:
            images = stack.enter_context(_claimed(kept / "images")) or images
        images.mkdir(exist_ok=True)
        images.chmod(0o700)
        devices = detect(config.gpus)

        whole_cores = math.ceil(config.cpu / 1000)
        settings = Settings(
            config.kill_grace, config.linger, config.log_cap, config.max_processes, temporary
        )
        runners = Runners(settings, groups, of_python(), directory, kept_idle=4 * whole_cores)
        stack.callback(runners.close)
        runners.warm_up(min(whole_cores, WARM_RUNNERS))

        trust = _whose_jobs(config)
        labels = ({"gpu": devices.kind} if devices.kind else {}) | config.labels
        slots = max(FEWEST_SLOTS, config.cpu // 250)
        amounts = (config.cpu, config.memory, devices.count)
        gaps = {SIF_FILES: sandbox.apptainer_gap, PRIVATE_NETWORK: sandbox.private_network_gap}
        features = tuple(name for name, gap in gaps.items() if not gap)
        offer = Offer(*amounts, labels, trust, slots, runs, features, VERSION, config.resources)
        offer.log_head, offer.has_gpu_parts = head_of(config.log_cap), devices.has_parts
        yield Machine(
            offer,
            Launcher(directory, config, sandbox),
            sandbox,
            runners,
            ImageCache(
                images,
                config.image_cache,
                bool(sandbox.tree_gap),
                "registry-logins" in config.shares,
            ),
            PythonEnvironments(directory),
            devices,
            own,
            watches_memory=not groups.memory,
            most_processes=0 if groups.pids else config.max_processes,
            ends_at=config.lifetime and time.monotonic() + config.lifetime / 1000,
        )


def _whose_jobs(config: WorkerConfig) -> int:
    if config.trust_users or config.runtime == "sandbox":
        return EVERYONE
    return UNIX_USERS if os.geteuid() == 0 else ADMINS


def _what_runs(config: WorkerConfig, sandbox: Sandbox) -> int:
    if sandbox.gap:
        if config.runtime == "sandbox":
            raise UnfitMachine(f"--runtime sandbox: {sandbox.gap}")
        log.info("this worker takes no job with an image or a volume: %s", sandbox.gap)
        return PROCESSES
    if sandbox.loopback_gap:
        said = "a sandboxed job can reach this machine's loopback and link-local addresses: %s"
        log.warning(said, sandbox.loopback_gap)
    if config.image_aliases.get("*") != HOST and sandbox.image_gap:
        log.info("this worker takes no job with an image: %s", sandbox.image_gap)
        return SANDBOXES
    return IMAGES


@contextlib.contextmanager
def _claimed(directory: Path) -> Iterator[Path | None]:
    """The directory, unless another worker uses it or it cannot be made."""
    with contextlib.ExitStack() as stack:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The lock is on a file, since a directory's does not reach other machines over NFS.
            lock = os.open(f"{directory}.lock", os.O_CREAT | os.O_RDWR, 0o600)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            claimed = directory
        except OSError as error:
            is_taken = isinstance(error, BlockingIOError)
            cause = "another worker uses it" if is_taken else error.strerror
            log.info("images are kept only while this worker runs: %s: %s", directory, cause)
            claimed = None
        yield claimed
