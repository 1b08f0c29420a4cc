"""What a runner hears from its worker, with the descriptors that come along."""

import _socket
import marshal
import os

from .protocol import FOLLOWER_BYTES, GONE, Follower, Message, unframe

WORKER = 0
_INT_BYTES, _MOST_DESCRIPTORS = 4, 4
_FLAGS = int(_socket.MSG_CMSG_CLOEXEC | _socket.MSG_WAITALL)
_ROOM = _socket.CMSG_SPACE(_INT_BYTES * _MOST_DESCRIPTORS)


class Inbox:
    """`passed` are the descriptors of the last message, which whoever takes it must close."""

    def __init__(self, followers: int) -> None:
        self.is_open = True
        self.passed: list[int] = []
        self._socket = _socket.socket(fileno=WORKER)  # `socket` takes too long to import.
        self._followers: int | None = followers
        os.set_inheritable(followers, False)

    def receive(self) -> Message:
        try:
            # Descriptors come with the first byte of a message.
            head, rights, _, _ = self._socket.recvmsg(4, _ROOM, _FLAGS)
            self.passed = [*memoryview(rights[0][2]).cast("i")] if rights else []
            data, size = b"", int.from_bytes(head)
            while piece := self._socket.recv(size - len(data)):
                if len(data := data + piece) == size:
                    return unframe(data)
        except ConnectionResetError:
            self.passed = []
        # The next worker will give back the leases of this one.
        self.is_open, self._followers = False, None
        return GONE

    def take_follower(self) -> Follower | None:
        if self._followers is None:
            return None
        try:
            return Follower(*marshal.loads(os.read(self._followers, FOLLOWER_BYTES)[4:]))
        except BlockingIOError:
            return None

    def send(self, data: bytes) -> None:
        try:  # noqa: SIM105
            self._socket.sendall(data)
        except OSError:  # Its worker has gone, as the next read will show.
            pass

    def reopen(self, descriptor: int) -> None:
        os.dup2(descriptor, WORKER, inheritable=False)
        os.close(descriptor)
        self.is_open = True


def close_all(descriptors: list[int] | tuple[int, ...]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
