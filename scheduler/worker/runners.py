"""The worker's side of its runners: it keeps idle ones, so that a job costs one spawn."""

import asyncio
import contextlib
import logging
import marshal
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable

from .runner import tree
from .runner.protocol import Groups, Order, Outcome, Settings, frame
from .runner.shutdown import KILL_AGAIN_SECONDS

log = logging.getLogger(__name__)

# Without `site`, and as a package of its own, so that it loads nothing else of fairq.
_MAIN = "import sys; sys.path.append(sys.argv[1]); from runner.main import main; main()"


class RunnerHandle:
    def __init__(self, settings: str) -> None:
        self.on_end: Callable[[Outcome], None] | None = None
        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(False)
        self._unsent = b""
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-ISX", "utf8", "-c", _MAIN, os.path.dirname(__file__), settings],
                stdin=theirs.fileno(),
                env={},
                cwd="/",
                start_new_session=True,
            )

    def send(self, order: Order | str) -> None:
        """A long order does not fit the socket at once."""
        is_waiting, self._unsent = bool(self._unsent), self._unsent + frame(order)
        if not is_waiting and not self._write():
            asyncio.get_running_loop().add_writer(self.socket, self._write_rest)

    def _write(self) -> bool:
        try:
            self._unsent = self._unsent[self.socket.send(self._unsent) :]
        except BlockingIOError:
            return False
        except ConnectionError:  # The runner has died, and reading its socket is about to say so.
            self._unsent = b""
        return not self._unsent

    def _write_rest(self) -> None:
        if self._write():
            asyncio.get_running_loop().remove_writer(self.socket)


class Runners:
    def __init__(self, settings: Settings, groups: Groups, kept_idle: int) -> None:
        self._settings = marshal.dumps((tuple(settings), tuple(groups))).hex()
        self._kept_idle = kept_idle
        self._all: set[RunnerHandle] = set()
        self._idle: list[RunnerHandle] = []
        self._clean_ups: set[asyncio.Task[None]] = set()
        # So that the processes of a runner that is killed come to this one.
        tree.become_subreaper()

    def warm_up(self, count: int) -> None:
        self._idle += [self._new() for _ in range(count)]

    def run(self, order: Order, on_end: Callable[[Outcome], None]) -> RunnerHandle:
        handle = self._idle.pop() if self._idle else self._new()
        handle.on_end = on_end
        handle.send(order)
        return handle

    def _new(self) -> RunnerHandle:
        handle = RunnerHandle(self._settings)
        self._all.add(handle)
        asyncio.get_running_loop().add_reader(handle.socket, self._read, handle)
        return handle

    def _read(self, handle: RunnerHandle) -> None:
        try:
            data = handle.socket.recv(2**13)  # An outcome is small, and written at once.
        except ConnectionError:
            data = b""
        on_end, handle.on_end = handle.on_end, None
        if data and on_end:
            if len(self._idle) < self._kept_idle:
                self._idle.append(handle)
            else:
                handle.socket.shutdown(socket.SHUT_WR)
            on_end(Outcome(*marshal.loads(data)))
            return
        self._forget(handle)
        if on_end:
            log.warning("the runner of a job died; killing what is left of the job")
            self._clean_ups.add(task := asyncio.create_task(self._clean_up_after(on_end)))
            task.add_done_callback(self._clean_ups.discard)

    def _forget(self, handle: RunnerHandle) -> None:
        asyncio.get_running_loop().remove_reader(handle.socket)
        asyncio.get_running_loop().remove_writer(handle.socket)
        handle.socket.close()
        handle.process.wait()
        self._all.remove(handle)
        if handle in self._idle:
            self._idle.remove(handle)

    async def _clean_up_after(self, on_end: Callable[[Outcome], None]) -> None:
        while strays := tree.signal_descendants(signal.SIGKILL, self._own_children()):
            await asyncio.sleep(KILL_AGAIN_SECONDS)
            for pid in strays:
                with contextlib.suppress(ChildProcessError):  # Not ours until its parent is gone.
                    os.waitpid(pid, os.WNOHANG)
        on_end(Outcome("error", None, "the process that supervised the job was killed", -1))

    def _own_children(self) -> frozenset[int]:
        """The runners, and tools such as skopeo, which unlike a job are in this process's group."""
        children = tree.processes().get(os.getpid(), ())
        tools = [child.pid for child in children if child.group == os.getpgrp()]
        return frozenset((*tools, *(handle.process.pid for handle in self._all)))

    def close(self) -> None:
        """Each runner kills its job, if it has one, and exits."""
        for handle in self._all:
            handle.socket.shutdown(socket.SHUT_RDWR)
        for handle in list(self._all):
            self._forget(handle)
