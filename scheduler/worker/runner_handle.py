"""The worker's connection to one runner, and the order that the runner carries out."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from .runner.inbox import close_all
from .runner.protocol import (
    FOLLOWER_BYTES,
    QUIT,
    SOCKET_PREFIX,
    Follower,
    LookOrder,
    Message,
    Order,
    Outcome,
    frame,
)

# A runner starts without `site`, and with an empty stand-in for the package, to load little else.
_MAIN = (
    "import sys; sys.modules['fairq'] = top = type(sys)('fairq'); top.__path__ = [sys.argv[1]]; "
    "from fairq.worker.runner.main import main; main()"
)
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class RunnerHandle:
    """A runner with no `process` was taken over from another worker. It may run other code than
    ours, and so gets no further order. `path` is its socket for the next worker. `followers` is a
    pair of sockets: the worker writes a follower to the first, and either side reads the second."""

    def __init__(
        self,
        connection: socket.socket,
        pid: int,
        path: str,
        process: subprocess.Popen[bytes] | None = None,
        followers: tuple[socket.socket, ...] = (),
    ) -> None:
        self.socket, self.pid, self.path, self.process = connection, pid, path, process
        self.socket.setblocking(False)
        self.execution: Execution | None = None
        self.followers = followers
        self.follower: Execution | None = None
        self.idle_since = 0.0
        # The CPU that its resident used for earlier jobs, and their batch if the resident is large.
        self.earlier_ms = 0
        self.large_for: int | None = None
        # The start of an outcome that is too long for one read.
        self.received = bytearray()
        self._unsent: list[tuple[bytes, list[int]]] = []

    @classmethod
    def start(cls, settings: str, env: dict[str, str], directory: str) -> "RunnerHandle":
        path, (ours, theirs) = f"{directory}/{SOCKET_PREFIX}{uuid.uuid4().hex}", socket.socketpair()
        followers = socket.socketpair(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        shared = followers[1].fileno()
        arguments = _PACKAGE, str(shared), path, settings
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-ISX", "utf8", "-c", _MAIN, *arguments],
                stdin=theirs.fileno(),
                pass_fds=[shared],
                env=env,
                cwd="/",
                start_new_session=True,
            )
        return cls(ours, process.pid, path, process, followers)

    def put_behind(self, follower: Follower, execution: "Execution") -> bool:
        """Offer the runner its next job. Gives False if the socket does not take the order."""
        if len(data := frame(follower)) <= FOLLOWER_BYTES:
            with contextlib.suppress(OSError):  # The job then begins in the ordinary way.
                self.followers[0].send(data)
                self.follower = execution
        return self.follower is execution

    def take_back(self) -> bool:
        """Withdraw the follower. Gives False if the runner has it, and so has ended its job."""
        if self.follower:
            try:
                self.followers[1].recv(1)
            except BlockingIOError:
                return False
            self.follower = None
        return True

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        """What does not fit the socket at once is sent later. The caller keeps its descriptors."""
        if self.follower and not self.take_back() and message != QUIT:
            return  # The message is for a job that has ended, and would reach the follower.
        is_waiting = bool(self._unsent)
        self._unsent.append((frame(message), [*map(os.dup, descriptors)]))
        if not is_waiting and not self._write():
            asyncio.get_running_loop().add_writer(self.socket, self._write_rest)

    def _write(self) -> bool:
        while self._unsent:
            data, descriptors = self._unsent[0]
            try:
                if descriptors:
                    sent = socket.send_fds(self.socket, [data], descriptors)
                else:
                    sent = self.socket.send(data)
            except BlockingIOError:
                return False
            except ConnectionError:  # The runner has died, and reading is about to say so.
                sent = len(data)
            close_all(descriptors)
            if sent < len(data):
                self._unsent[0] = data[sent:], []
            else:
                del self._unsent[0]
        return True

    def _write_rest(self) -> None:
        if self._write():
            asyncio.get_running_loop().remove_writer(self.socket)


@dataclass(slots=True, eq=False)
class Execution:
    """An order, from its wait for a runner until its outcome. `console` goes with it. Orders with
    the same `resident` may be carried out by the same process."""

    order: Order | LookOrder | None
    on_end: Callable[[Outcome], None]
    batch: int
    console: int | None = None
    resident: Hashable = None
    handle: RunnerHandle | None = None
    is_stopped: bool = False

    def send(self, word: str) -> None:
        if self.handle:
            self.handle.send(word)
        elif not self.is_stopped:
            self.is_stopped = True
            asyncio.get_running_loop().call_soon(self.on_end, Outcome("cancelled"))
