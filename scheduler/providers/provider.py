"""What every provider does."""

import os
import shlex
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from ..model.provisioning import Elastic, Origin, lifetime_of
from ..model.variables import PROXIES, after_home

S = TypeVar("S", bound=Elastic)

OUTPUT_BYTES = 64 * 2**10
# A worker that has no jobs, and cannot reach its server for this long, frees its machine.
GIVE_UP_AFTER = "15m"
_PASSED_ON = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR", "PYTHONPATH", *PROXIES)
_PASSED_PREFIXES = ("XDG_", "SSL_CERT_", "SLURM_CONF", "LD_LIBRARY_PATH", "REGISTRY_AUTH_FILE")


class ProviderError(Exception):
    pass


@dataclass(frozen=True)
class Site:
    """The cluster that owns the instances. `hidden` are the server's private paths."""

    cluster_id: str
    url: str
    directory: Path
    hidden: tuple[str, ...] = ()


@dataclass
class Blueprint(Generic[S]):
    name: str
    token: str = field(repr=False)
    origin: Origin
    labels: dict[str, str]
    settings: S
    resources: dict[str, int] = field(default_factory=dict)

    def preamble(self) -> str:
        """A start-up script's first lines. The server's own fairq comes last on its PATH."""
        own = shlex.quote(os.path.dirname(sys.executable))
        return f'export FAIRQ_TOKEN={shlex.quote(self.token)}\nPATH="$PATH":{own}'

    def worker_command(self, site: Site, program: tuple[str, ...] = ()) -> list[str]:
        """It has no token: that goes in the variable FAIRQ_TOKEN."""
        origin, lifetime = self.origin, lifetime_of(self.settings)
        first, *rest = self.settings.command or program or (sys.executable, "-Pm", "fairq")
        return [
            at_home(first),
            *rest,
            *("worker", f"--url={site.url}", f"--name={self.name}", f"--cores={origin.cpu}m"),
            *(f"--gpus={origin.gpus}", f"--give-up-after={GIVE_UP_AFTER}"),
            *([f"--memory={origin.memory}B"] if origin.memory else []),
            *([f"--lifetime={lifetime / 1000}"] if lifetime else []),
            *(f"--label={name}={value}" for name, value in self.labels.items()),
            *(f"--resource={name}={count}" for name, count in self.resources.items()),
            *(f"--hide={path}" for path in site.hidden),
            *self.settings.worker_args,
        ]


class Provider(ABC, Generic[S]):
    """It sees only the instances of its site's cluster. Any call may have taken effect though it
    raised, and deleting what is not there is no error."""

    # Whether an instance that has ended leaves the list by itself, and cannot be deleted from it.
    forgets_ended = False
    call_seconds = 60

    def __init__(self, site: Site, scope: S) -> None:
        self.site, self.scope = site, scope
        # As of the last list: why an instance has not started, in the engine's words.
        self.delays: dict[str, str] = {}

    @abstractmethod
    async def create(self, blueprint: Blueprint[S]) -> None: ...

    @abstractmethod
    async def list(self) -> dict[str, str | None]:
        """By name, how each has ended, or None if it has not."""

    @abstractmethod
    async def delete(self, name: str) -> None: ...

    @abstractmethod
    async def output(self, name: str) -> bytes:
        """The end of what its worker, or the engine, has said."""


def at_home(path: str) -> str:
    """In a pool's settings, `~` is the home of the server's account."""
    rest = after_home(path)
    return os.path.expanduser(path if rest is None else f"~{rest}")


def plain_environment() -> dict[str, str]:
    """The variables for a worker. The server's others may hold passwords and keys."""
    return {
        n: v for n, v in os.environ.items() if n in _PASSED_ON or n.startswith(_PASSED_PREFIXES)
    }


def read_end(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - OUTPUT_BYTES))
            return file.read(OUTPUT_BYTES)
    except FileNotFoundError:
        return b""
