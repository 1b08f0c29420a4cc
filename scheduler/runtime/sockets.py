"""What Linux tells of this machine's addresses and TCP sockets."""

import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

SIOCGIFADDR = 0x8915
_LISTENING = "0A"


class TcpSocket(NamedTuple):
    address: IPv4Address | IPv6Address
    port: int
    peer_port: int
    uid: int
    # This is the name that the links in /proc/PID/fd have.
    name: str


def interface_addresses() -> dict[str, str]:
    """The IPv4 address of each interface that has one."""
    found = {}
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # The interface has no address.
                answer = fcntl.ioctl(probe, SIOCGIFADDR, struct.pack("40s", name.encode()))
                found[name] = socket.inet_ntoa(answer[20:24])
    return found


def tcp_sockets(port: int, listening: bool) -> Iterator[TcpSocket]:
    """The sockets that have this local port."""
    for path in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(path) as table:
            next(table)
            for _, local, peer, state, _, _, _, uid, _, inode, *_ in map(str.split, table):
                if listening and state != _LISTENING:  # Listening sockets come first.
                    break
                if int(local[-4:], 16) == port and (state == _LISTENING) == listening:
                    words = [int(local[at : at + 8], 16) for at in range(0, len(local) - 5, 8)]
                    address = ip_address(struct.pack(f"={len(words)}I", *words))
                    yield TcpSocket(
                        address, port, int(peer[-4:], 16), int(uid), f"socket:[{inode}]"
                    )
