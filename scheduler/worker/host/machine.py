"""Sets a worker's machine up, and finds out what it can offer."""

import contextlib
import fcntl
import logging
import os
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...model import VERSION, FairqError
from ...model.files import cache_directory
from ...model.messages import FEWEST_SLOTS, Offer
from ...model.specs import FEATURES, HOST
from ...model.states import ADMINS, EVERYONE, IMAGES, PROCESSES, SANDBOXES, UNIX_USERS
from ..config import WorkerConfig
from ..runner.protocol import Settings
from ..runner.scratch import remove_tree
from ..runners import Runners
from . import gpus
from .cgroups import control_groups
from .images import ImageCache, missing_tool
from .launch import Launcher
from .sandbox import Sandbox

log = logging.getLogger(__name__)

WARM_RUNNERS = 16


@dataclass
class Machine:
    offer: Offer
    launcher: Launcher
    runners: Runners
    images: ImageCache
    free_gpus: list[str]
    watches_memory: bool


@contextlib.contextmanager
def open_machine(config: WorkerConfig) -> Iterator[Machine]:
    if config.directory:
        config.directory.mkdir(parents=True, exist_ok=True)
    parent = config.directory and config.directory.resolve()
    with contextlib.ExitStack() as stack:
        directory = temporary = stack.enter_context(_own_directory(parent))
        if parent and "TMPDIR" in os.environ and _is_open_to_jobs(Path(tempfile.gettempdir())):
            temporary = stack.enter_context(_own_directory(None))
        kept = parent or cache_directory()
        sandbox = Sandbox([*config.hidden, directory, temporary, str(kept)])
        runs = _what_runs(config, sandbox)
        images = Path(directory, "images")
        if runs == IMAGES:
            images = stack.enter_context(_claimed(kept / "images")) or images
        images.mkdir(mode=0o700, exist_ok=True)
        devices = gpus.detect(config.gpus)

        groups = stack.enter_context(control_groups(config.cgroups, config.parent))
        whole_cores = -(-config.cpu // 1000)
        settings = Settings(config.kill_grace, config.linger, config.log_cap, temporary)
        runners = Runners(settings, groups, kept_idle=4 * whole_cores)
        stack.callback(runners.close)
        runners.warm_up(min(whole_cores, WARM_RUNNERS))

        apart = config.trust_users or config.runtime == "sandbox"
        trust = EVERYONE if apart else ADMINS if os.geteuid() else UNIX_USERS
        labels = ({"gpu": devices.kind} if devices.kind else {}) | config.labels
        slots = max(FEWEST_SLOTS, config.cpu // 250)
        amounts = (config.cpu, config.memory, len(devices.names))
        yield Machine(
            Offer(*amounts, labels, trust, slots, runs, FEATURES, VERSION),
            Launcher(directory, config, sandbox),
            runners,
            ImageCache(images, config.image_cache),
            devices.names,
            watches_memory=not groups.memory,
        )


@contextlib.contextmanager
def _own_directory(parent: Path | None) -> Iterator[str]:
    directory = tempfile.mkdtemp(prefix="fairq-worker-", dir=parent)
    try:
        os.chmod(directory, 0o711)  # A job under another user must reach its own directory.
        yield directory
    finally:
        remove_tree(directory)


def _is_open_to_jobs(directory: Path) -> bool:
    above = (directory, *directory.resolve().parents)
    return os.geteuid() != 0 or all(path.stat().st_mode & stat.S_IXOTH for path in above)


def _what_runs(config: WorkerConfig, sandbox: Sandbox) -> int:
    if obstacle := sandbox.obstacle():
        if config.runtime == "sandbox":
            raise FairqError(f"--runtime sandbox: {obstacle}")
        log.info("this worker takes no job with an image or a volume: %s", obstacle)
        return PROCESSES
    if config.image_aliases.get("*") != HOST and (
        obstacle := missing_tool() or sandbox.obstacle(image_root="/usr")
    ):
        log.info("this worker takes no job with an image: %s", obstacle)
        return SANDBOXES
    return IMAGES


@contextlib.contextmanager
def _claimed(directory: Path) -> Iterator[Path | None]:
    """The directory, unless another worker uses it or it cannot be made."""
    with contextlib.ExitStack() as stack:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.callback(os.close, lock := os.open(directory, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            claimed = directory
        except OSError as error:
            log.info(
                "images are kept only while this worker runs: %s: %s", directory, error.strerror
            )
            claimed = None
        yield claimed
