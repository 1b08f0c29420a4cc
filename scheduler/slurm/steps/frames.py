"""What srun and the supervisor on each of its nodes say to each other."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from threading import Lock

# From a node: a task's output, its errors, and its status; and that the last input was taken.
OUTPUT, ERRORS, STATUS, TAKEN = range(1, 5)
# To a node: a block of input, which is empty at the end; a signal, with its number as the task.
INPUT, SIGNAL = 5, 6
BLOCK_BYTES = 2**16

_HEAD = struct.Struct("!BII")
Frame = tuple[int, int, bytes]
"""Its kind, its task, and its content."""


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.socket, self._sending = connection, Lock()

    def send(self, kind: int, task: int = 0, content: bytes = b"") -> None:
        with self._sending, suppress(OSError):  # Whoever reads it is about to learn of that.
            self.socket.sendall(_HEAD.pack(kind, task, len(content)) + content)

    def frames(self) -> Iterator[Frame]:
        """Until the other side has gone."""
        with self.socket.makefile("rb") as stream, suppress(OSError):
            while len(head := stream.read(_HEAD.size)) == _HEAD.size:
                kind, task, size = _HEAD.unpack(head)
                yield kind, task, stream.read(size)
