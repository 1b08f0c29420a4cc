"""How the members of a gang find this machine, and which ports a job listens on."""

import contextlib
import ipaddress
import os
import re
import socket
from collections.abc import Iterable, Iterator
from functools import cache
from urllib.parse import urlsplit

from ...model import FairqError
from ...model.messages import Peers
from ...runtime.sockets import interface_addresses, tcp_sockets
from ..runner.protocol import Allowed
from ..runner.tree import init_beneath, processes, sockets_beneath

# So many names stand for all of a large gang's.
NAMES_TRIED = 8


def host_name() -> str:
    host = socket.gethostname().partition(".")[0]
    return re.sub(r"[^\w-]", "", host, flags=re.ASCII).lstrip("_-")[:50] or "worker"


def resolve(name: str) -> set[str]:
    try:
        return {str(found[0]) for *_, found in socket.getaddrinfo(name, None)}
    except (OSError, ValueError):
        return set()


def are_known_by_name(peers: Peers) -> bool:
    """Whether the others' names lead from here to them. If so, ours is taken to lead back. Debian
    resolves a machine's own name to loopback, so this one cannot test that."""
    others = list(zip(peers.names.split(","), peers.hosts.split(","), strict=True))
    del others[peers.node]
    return all(
        name == address
        or any(not ipaddress.ip_address(a).is_loopback or a == address for a in resolve(name))
        for name, address in others[:NAMES_TRIED]
    )


def own_address(towards_server: str) -> str:
    """A worker beside its server dials loopback, which would not do for its peers."""
    if ipaddress.ip_address(towards_server).is_loopback:
        with socket.socket(type=socket.SOCK_DGRAM) as probe, contextlib.suppress(OSError):
            probe.connect(("192.0.2.1", 9))  # This sends nothing. It fails with no default route.
            return str(probe.getsockname()[0])
    return towards_server


@cache
def interface_of(address: str) -> str | None:
    return next((name for name, own in interface_addresses().items() if own == address), None)


def is_free(port: int) -> bool:
    try:
        socket.create_server(("", port)).close()
    except OSError:
        return False
    return True


def is_private(runner: int) -> bool:
    """Whether the job beneath this runner has a network to itself."""
    if init := init_beneath(processes(), runner):
        with contextlib.suppress(OSError):  # It has just ended.
            return not os.path.samefile(f"/proc/{init}/ns/net", "/proc/self/ns/net")
    return False


def listening_address(runner: int, port: int) -> str | None:
    """Where a process beneath this runner listens on the port. Another user's job may have the
    same number."""
    own = sockets_beneath(runner)
    found = next((str(s.address) for s in tcp_sockets(port, listening=True) if s.name in own), None)
    return found and {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(found, found)


def parse_allowed(written: str) -> Allowed:
    """Read `--allow-address`: an address or a network, with or without a port."""
    form = re.fullmatch(r"\[(.+)\]:(\d{1,5})|([^:]+):(\d{1,5})", written)
    place, port = (form[1] or form[3], form[2] or form[4]) if form else (written, "0")
    try:
        return str(ipaddress.ip_network(place, strict=False)), int(port)
    except ValueError:
        examples = "127.0.0.1:9000, 169.254.169.254 or 127.0.0.0/8"
        raise FairqError(
            f"--allow-address: expected one such as {examples}, not {written!r}"
        ) from None


def addresses_of(urls: Iterable[str]) -> Iterator[Allowed]:
    """The addresses behind these URLs, if their names can be resolved at present."""
    for url in urls:
        with contextlib.suppress(OSError, ValueError):
            parts = urlsplit(url if "://" in url else f"//{url}")
            port = parts.port or (443 if parts.scheme == "https" else 80)
            for *_, found in socket.getaddrinfo(parts.hostname or "", port):
                yield str(found[0]), port
