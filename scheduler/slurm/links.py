"""The connection between srun and the supervisor of one node, and the frames that it carries."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from threading import Lock

_HEAD, _SIZE = struct.Struct("!BI"), struct.Struct("!I")
# More than a pipe holds.
LONGEST_FRAME = 2**21

# A node sends a task's output, its errors, and its exit status with what it used. It confirms each
# block of input, and tells of the most memory that one of its tasks has had so far.
OUTPUT, ERRORS, STATUS, TAKEN, PEAK = range(1, 6)
# A node is sent blocks of input, the last one empty, and signals, with their number as the task.
INPUT, SIGNAL = 6, 7
# A node says that a task has begun to use MPI, has finished with it, or has aborted with a code.
JOINED, FINISHED, ABORTED = 8, 9, 10
# At a fence, each node sends what its tasks have published, and gets what all the nodes have sent.
PUBLISHED, FENCE = 11, 12

Frame = tuple[int, int, bytes]
"""The kind of frame, the rank of its task, and its content."""


def _digest(text: str) -> bytes:
    from hashlib import sha256  # A step on one node is spared this import.

    return sha256(text.encode()).digest()


def greeting_of(secret: str) -> bytes:
    """What a supervisor sends first, to say which it is. It tells nothing of the keys."""
    return _digest(f"greeting {secret}")


class _Cipher:
    """For one direction. Frames are counted, so none can be repeated, left out or moved."""

    def __init__(self, secret: str, is_from_srun: bool) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # One node needs none.

        self._cipher = AESGCM(_digest(f"key {is_from_srun} {secret}"))
        self._count = 0

    def _nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(12)

    def seal(self, frame: bytes) -> bytes:
        return self._cipher.encrypt(self._nonce(), frame, None)

    def open(self, sealed: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher.decrypt(self._nonce(), sealed, None)
        except InvalidTag:
            raise ConnectionAbortedError("a frame was changed on its way") from None


class FramedSocket:
    """Between nodes, it is encrypted with a `secret` that came by way of the server."""

    def __init__(self, connection: socket.socket, secret: str = "", is_srun: bool = False) -> None:
        self.socket, self._sending = connection, Lock()
        self._outgoing = _Cipher(secret, is_srun) if secret else None
        self._incoming = _Cipher(secret, not is_srun) if secret else None

    def send(self, kind: int, task: int = 0, content: bytes = b"") -> None:
        frame = _HEAD.pack(kind, task) + content
        with self._sending, suppress(OSError):  # The reader of this socket reports the break.
            frame = self._outgoing.seal(frame) if self._outgoing else frame
            self.socket.sendall(_SIZE.pack(len(frame)) + frame)

    def send_fence(self, published: bytes) -> None:
        for at in range(0, len(published), size := LONGEST_FRAME // 2):
            self.send(PUBLISHED, 0, published[at : at + size])
        self.send(FENCE)

    def frames(self) -> Iterator[Frame]:
        """Yield frames until the connection is closed or broken."""
        with self.socket.makefile("rb") as stream, suppress(OSError):
            while len(head := stream.read(_SIZE.size)) == _SIZE.size:
                [size] = _SIZE.unpack(head)
                if size > LONGEST_FRAME or len(frame := stream.read(size)) < size:
                    return
                frame = self._incoming.open(frame) if self._incoming else frame
                kind, task = _HEAD.unpack_from(frame)
                yield kind, task, frame[_HEAD.size :]
