"""How the members of a gang find this machine, and which ports a job listens on."""

import contextlib
import fcntl
import ipaddress
import os
import socket
import struct
from functools import cache
from pathlib import Path

from ..runner.tree import descendants, init_beneath, processes

SIOCGIFADDR = 0x8915
_LISTENING = "0A"


def own_address(towards_server: str) -> str:
    """A worker beside its server dials loopback, which would not do for its peers."""
    if ipaddress.ip_address(towards_server).is_loopback:
        with socket.socket(type=socket.SOCK_DGRAM) as probe, contextlib.suppress(OSError):
            probe.connect(("192.0.2.1", 9))  # This sends nothing. It fails with no default route.
            return str(probe.getsockname()[0])
    return towards_server


@cache
def interface_of(address: str) -> str | None:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # It has no IPv4 address.
                answer = fcntl.ioctl(probe, SIOCGIFADDR, struct.pack("40s", name.encode()))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None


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
    sockets = set()
    for process in descendants(processes(), runner):
        with contextlib.suppress(OSError):  # It has just ended.
            for entry in list(os.scandir(f"/proc/{process.pid}/fd")):
                with contextlib.suppress(FileNotFoundError):
                    sockets.add(os.readlink(entry))
    tables = (path for path in map(Path, ("/proc/net/tcp", "/proc/net/tcp6")) if path.exists())
    for row in (line.split() for table in tables for line in table.read_text().splitlines()[1:]):
        words, number = row[1].split(":")
        if (row[3], int(number, 16)) == (_LISTENING, port) and f"socket:[{row[9]}]" in sockets:
            packed = (
                struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8)
            )
            address = ipaddress.ip_address(b"".join(packed))
            return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(str(address), str(address))
    return None
