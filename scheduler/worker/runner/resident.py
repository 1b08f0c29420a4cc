"""A runner's side of a process that stays from one order to the next: see runtime/resident.py."""

import _socket
import contextlib
import os
import sys

from ...runtime.resident import HEADER
from .spawning import in_memory
from .tree import Reaper

LONGEST_ANSWER = 64 * 2**20


class Resident:
    """`theirs` is to be its standard input. Once it has started, it has the `reaper` and the
    `pipes` of its first order. It `stays` from when it says so until it is next asked."""

    def __init__(self) -> None:
        self.channel, self.theirs = _socket.socketpair()
        self.reaper: Reaper | None = None
        self.pipes: tuple[int, ...] = ()
        self.stays = False
        # The CPU that it had used before this order.
        self.earlier_ms = 0
        self._file = -1

    def ask(self, request: bytes, may_stay: bool) -> None:
        self._file, self.stays = in_memory(request), False
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, self._file.to_bytes(4, sys.byteorder))
        self.channel.sendmsg([b"."], [rights])
        if not may_stay:
            self.dismiss()

    def dismiss(self) -> None:
        """It exits once it has answered."""
        with contextlib.suppress(OSError):  # It has gone already.
            self.channel.shutdown(_socket.SHUT_WR)

    def listen(self) -> None:
        """Call it when the channel can be read. This side holds both ends, so that never closes."""
        self.stays = bool(self.channel.recv(1))

    def take_answer(self) -> tuple[int, int, int, bytes] | None:
        """The fields of `HEADER`, and what follows them. None if it has not answered."""
        file, self._file = self._file, -1
        if file < 0:
            return None
        try:
            # It shares the file's position, and leaves that at the start until it answers.
            size = os.lseek(file, 0, os.SEEK_CUR)
            data = os.pread(file, size, 0) if HEADER.size <= size <= LONGEST_ANSWER else b""
        finally:
            os.close(file)
        if not data:
            return None
        code, cpu_ms, peak = HEADER.unpack_from(data)
        return code, cpu_ms, peak, data[HEADER.size :]

    def close(self) -> None:
        self.take_answer()
        self.channel.close()
        self.theirs.close()
