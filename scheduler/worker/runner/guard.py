"""Keeps a sandbox that has the worker's network from loopback and link-local addresses.

It needs no rights, and leaves the network as fast as it is, with every port open to a gang's peers.
A seccomp filter hands each `connect` of the job to the runner, which checks the address, and then
connects the job's socket itself. The job could change the address after a mere check.
"""

import ctypes
import errno
import fcntl
import os
import select
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_network
from queue import SimpleQueue
from typing import Any, TypeVar

from ...runtime.sockets import tcp_sockets
from . import seccomp
from .protocol import Allowed
from .tree import read_proc, sockets_beneath, system_call

T = TypeVar("T")

DNS_PORT, LONGEST_ADDRESS = 53, 128
SO_NETNS_COOKIE = 71
PIDFD_OPEN, PIDFD_GETFD = 434, 438
# This is the IPv6 address of EC2's metadata, which is not link-local.
_METADATA = IPv6Address("fd00:ec2::254")
_UNDER_WAY = (errno.EINPROGRESS, errno.EALREADY)


class Guard:
    """It serves one job after another. Call `serve` whenever `events` is readable."""

    def __init__(self) -> None:
        self._allowed: tuple[Allowed, ...] = ()
        self.events, self._listener = select.epoll(), -1
        self._to_start, self._started = SimpleQueue[Any](), SimpleQueue[Any]()
        # The job's sockets whose `connect` waits, by our descriptors: the call, and its address.
        self._waiting: dict[int, tuple[seccomp.Call, socket.socket, bytes]] = {}
        # The last address that the job was kept from.
        self.refused: str | None = None
        self._own_sockets: set[str] = set()
        with socket.socket() as probe:
            self._network = _network_of(probe)
        (thread := threading.Thread(target=self._start_each, daemon=True)).start()
        self._thread = thread

    def begin_job(self, allowed: tuple[Allowed, ...]) -> None:
        self._allowed, self.refused, self._own_sockets = allowed, None, set()

    def end_job(self) -> None:
        while self._waiting:
            descriptor, (_, theirs, _) = self._waiting.popitem()
            self.events.unregister(descriptor)
            theirs.close()

    def confined(self, start: Callable[[], T]) -> T:
        """Whatever `start` starts is under the guard. A filter cannot be taken off again, so it
        runs in a thread that stays: only from there can the job be entered."""
        self._to_start.put(start)
        if isinstance(outcome := self._started.get(), Exception):
            raise outcome
        return outcome  # type: ignore[no-any-return]

    def _start_each(self) -> None:
        while start := self._to_start.get():
            try:
                if self._listener < 0:
                    self._listener = seccomp.confine_this_thread()
                    self.events.register(self._listener, select.EPOLLIN)
                self._started.put(start())
            except Exception as error:  # noqa: BLE001 (the caller's thread raises it)
                self._started.put(error)

    def close(self) -> None:
        self._to_start.put(None)
        self._thread.join()
        if self._listener >= 0:
            os.close(self._listener)
        self.end_job()
        self.events.close()

    def serve(self, seconds: float = 0) -> None:
        for descriptor, _ in self.events.poll(seconds):
            if descriptor in self._waiting:
                self.events.unregister(descriptor)
                self._connect(*self._waiting.pop(descriptor))
            elif call := seccomp.receive(descriptor):
                try:
                    self._decide(call)
                except OSError as error:
                    call.answer(error.errno or errno.EACCES)

    def _decide(self, call: seccomp.Call) -> None:
        number, pointer, length = call.arguments
        with _socket_of(call.thread, number) as theirs:
            if theirs.family not in (socket.AF_INET, socket.AF_INET6):
                call.let_through()
                return
            address = _read(call.thread, pointer, min(length & 0xFFFFFFFF, LONGEST_ADDRESS))
            if call.is_waiting():  # Or its process's id might be another's by now.
                self._check(theirs, address)
                self._connect(call, socket.socket(fileno=os.dup(theirs.fileno())), address)

    def _check(self, theirs: socket.socket, packed: bytes) -> None:
        packed = packed.ljust(24, b"\0")
        family, port = struct.unpack_from("H", packed)[0], int.from_bytes(packed[2:4])
        if family not in (socket.AF_INET, socket.AF_INET6) or port == DNS_PORT:
            return
        wide = IPv6Address(packed[8:24])
        to = IPv4Address(packed[4:8]) if family == socket.AF_INET else wide.ipv4_mapped or wide
        is_here = to.is_loopback or to.is_unspecified
        if not (is_here or to.is_link_local or to == _METADATA):
            return
        if any(only in (0, port) and to in ip_network(place) for place, only in self._allowed):
            return
        if is_here and (theirs.type != socket.SOCK_STREAM or _network_of(theirs) != self._network):
            return  # The job has made a network of its own; or `sendto` would get there anyway.
        if not is_here or not self._is_its_own(port):
            self.refused = f"[{to}]:{port}" if to.version == 6 else f"{to}:{port}"
            raise PermissionError(errno.EACCES, "it is the worker's")

    def _is_its_own(self, port: int) -> bool:
        """Whether only the job's own processes listen there."""
        if not (listening := {each.name for each in tcp_sockets(port, listening=True)}):
            raise ConnectionRefusedError(errno.ECONNREFUSED, "nothing listens there")
        if not listening <= self._own_sockets:
            self._own_sockets = sockets_beneath(os.getpid())
        return listening <= self._own_sockets

    def _connect(self, call: seccomp.Call, theirs: socket.socket, address: bytes) -> None:
        """It never blocks. A call that would have is answered once it has an outcome."""
        descriptor, failure = theirs.fileno(), 0
        if not call.is_waiting():  # A signal broke it off.
            theirs.close()
            return
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_NONBLOCK)
        try:
            system_call("connect", descriptor, address, len(address))
        except OSError as error:
            failure = error.errno or errno.EINVAL
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
        if failure in _UNDER_WAY and not flags & os.O_NONBLOCK:
            self._waiting[descriptor] = call, theirs, address
            self.events.register(descriptor, select.EPOLLOUT)
        else:
            theirs.close()
            call.answer(failure)


def _network_of(made: socket.socket) -> bytes:
    with suppress(OSError):  # Before Linux 5.14, all count as the worker's.
        return made.getsockopt(socket.SOL_SOCKET, SO_NETNS_COOKIE, 8)
    return b""


def _socket_of(thread: int, number: int) -> socket.socket:
    group = read_proc(thread, "status").partition(b"\nTgid:")[2].split()[:1]
    process = system_call("syscall", PIDFD_OPEN, int(group[0]) if group else thread, 0)
    try:
        descriptor = system_call("syscall", PIDFD_GETFD, process, ctypes.c_int(number), 0)
    finally:
        os.close(process)
    try:
        return socket.socket(fileno=descriptor)
    except OSError:
        os.close(descriptor)
        raise


def _read(thread: int, pointer: int, length: int) -> bytes:
    buffer = ctypes.create_string_buffer(length)
    ours, theirs = (struct.pack("PN", at, length) for at in (ctypes.addressof(buffer), pointer))
    one, none = ctypes.c_ulong(1), ctypes.c_ulong(0)
    size = system_call("process_vm_readv", thread, ours, one, theirs, one, none)
    return buffer.raw[:size]
