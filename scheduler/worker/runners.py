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
import time
import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from ..core.round_robin import RoundRobin
from .runner import tree
from .runner.inbox import close_all
from .runner.protocol import (
    FOLLOWER_BYTES,
    LEAVE,
    QUIT,
    SOCKET_PREFIX,
    UNLISTED,
    ControlGroups,
    Follower,
    LookOrder,
    Message,
    Order,
    Outcome,
    Settings,
    frame,
)
from .runner.scratch import discard
from .runner.shutdown import KILL_AGAIN_SECONDS

log = logging.getLogger(__name__)

# How long a runner may be idle, if there are more than `kept_idle`.
IDLE_SECONDS = 30
# How long a resident may be idle. One that has held this much also makes way for any other batch.
RESIDENT_SECONDS, LARGE_RESIDENT_BYTES = 5, 64 * 2**20
# A runner starts without `site`, and with an empty stand-in for the package, to load little else.
_MAIN = (
    "import sys; sys.modules['fairq'] = top = type(sys)('fairq'); top.__path__ = [sys.argv[1]]; "
    "from fairq.worker.runner.main import main; main()"
)
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class RunnerHandle:
    """One with no `process` was taken over from another worker. It may run other code than ours,
    and so gets no further order. `path` is its socket for the next worker. `followers` are
    the ends at which a follower is put in, and taken out."""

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
        # Of its resident: the CPU that earlier jobs have used, and their batch if it is large.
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
        with theirs:
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-ISX",
                    "utf8",
                    "-c",
                    _MAIN,
                    _PACKAGE,
                    str(shared),
                    path,
                    settings,
                ],
                stdin=theirs.fileno(),
                pass_fds=[shared],
                env=env,
                cwd="/",
                start_new_session=True,
            )
        return cls(ours, process.pid, path, process, followers)

    def put_behind(self, follower: Follower, execution: "Execution") -> bool:
        """False if the socket does not take it."""
        if len(data := frame(follower)) <= FOLLOWER_BYTES:
            with contextlib.suppress(OSError):  # The job then begins in the ordinary way.
                self.followers[0].send(data)
                self.follower = execution
        return self.follower is execution

    def take_back(self) -> bool:
        """False if the runner has taken the follower, and so is about to send an outcome."""
        if self.follower:
            try:
                self.followers[1].recv(1)
            except BlockingIOError:
                return False
            self.follower = None
        return True

    def send(self, message: Message, descriptors: Sequence[int] = ()) -> None:
        """A long order does not fit the socket at once. The caller keeps its descriptors."""
        if self.follower and not self.take_back() and message != QUIT:
            return  # It is for a job that has ended, and would reach the follower.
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


def _give(execution: Execution, handle: RunnerHandle) -> None:
    assert execution.order
    execution.handle, handle.execution = handle, execution
    handle.send(execution.order, () if execution.console is None else (execution.console,))


def _detach(handle: RunnerHandle) -> Execution | None:
    """Nothing that is meant for it may reach the runner's next job."""
    execution, handle.execution = handle.execution, None
    if execution:
        execution.handle, execution.is_stopped = None, True
    return execution


class Runners:
    """Starting one takes as long as a hundred short jobs. So only a few start at once, and batches
    take turns at those that come free."""

    def __init__(
        self,
        settings: Settings,
        groups: ControlGroups,
        env: dict[str, str],
        directory: str,
        kept_idle: int,
    ) -> None:
        self._env, self._directory = env, directory
        # The next worker would find every one.
        self.are_all_listed = True
        # After a SIGHUP, those of the last worker are still this process's children.
        self._inherited = {child.pid for child in tree.processes().get(os.getpid(), ())}
        self._settings = marshal.dumps((tuple(settings), tuple(groups))).hex()
        self._kept_idle, self._n_cores = kept_idle, len(os.sched_getaffinity(0))
        self._all: set[RunnerHandle] = set()
        self._starting: set[RunnerHandle] = set()
        self._idle: list[RunnerHandle] = []
        # Those that keep an idle resident, the longest idle first.
        self._residents: dict[Hashable, RunnerHandle] = {}
        self._waiting: RoundRobin[Execution] = RoundRobin()
        self._n_waiting = 0
        self._clean_ups: set[asyncio.Task[None]] = set()
        # If a runner is killed, its job's processes must become the worker's, which can end them.
        tree.become_subreaper()

    def warm_up(self, count: int) -> None:
        for _ in range(count):
            self._new()

    def adopt(
        self, handle: RunnerHandle, on_end: Callable[[Outcome], None], batch: int
    ) -> Execution:
        handle.execution = Execution(None, on_end, batch, handle=handle)
        self._watch(handle)
        return handle.execution

    def run(
        self,
        order: Order | LookOrder,
        on_end: Callable[[Outcome], None],
        batch: int,
        console: int | None = None,
        resident: Hashable = None,
    ) -> Execution:
        execution = Execution(order, on_end, batch, console, resident)
        if self._residents:
            if handle := self._residents.pop(resident, None):
                _give(execution, handle)
                return execution
            # No job has booked their memory.
            self._dismiss(lambda handle: handle.large_for not in (None, batch))
        if self._idle:
            _give(execution, self._idle.pop())
        else:
            self._waiting.add(str(batch), execution)
            self._n_waiting += 1
            self._start_more()
        return execution

    def _dismiss(self, is_to_go: Callable[[RunnerHandle], bool]) -> None:
        for key in [key for key, handle in self._residents.items() if is_to_go(handle)]:
            self._residents.pop(key).send(LEAVE)

    def retire_idle(self) -> None:
        self._dismiss(lambda handle: handle.idle_since < time.monotonic() - RESIDENT_SECONDS)
        long_ago = time.monotonic() - IDLE_SECONDS
        while len(self._idle) > self._kept_idle and self._idle[0].idle_since < long_ago:
            self._idle.pop(0).send(QUIT)
        for pid in list(self._inherited):
            with contextlib.suppress(ChildProcessError):
                if not os.waitpid(pid, os.WNOHANG)[0]:
                    continue
            self._inherited.remove(pid)

    def _next_waiting(self) -> Execution | None:
        while self._waiting:
            self._n_waiting -= 1
            execution = self._waiting.take()
            if not execution.is_stopped:
                return execution
        return None

    def _start_more(self) -> None:
        # Beyond the runners that are kept anyway, half the cores are left to the jobs that run.
        most = self._n_cores if len(self._all) < self._kept_idle else max(1, self._n_cores // 2)
        while len(self._starting) < min(self._n_waiting, most):
            try:
                self._new()
            except OSError as error:
                self._fail_next(f"cannot start a process: {error.strerror}")

    def _fail_next(self, why: str) -> None:
        if execution := self._next_waiting():
            execution.is_stopped = True
            asyncio.get_running_loop().call_soon(
                execution.on_end, Outcome("error", error=why, has_begun=False)
            )

    def _new(self) -> None:
        handle = RunnerHandle.start(self._settings, self._env, self._directory)
        self._starting.add(handle)
        self._watch(handle)

    def _watch(self, handle: RunnerHandle) -> None:
        self._all.add(handle)
        asyncio.get_running_loop().add_reader(handle.socket, self._read, handle)

    def _read(self, handle: RunnerHandle) -> None:
        try:
            data = handle.socket.recv(2**18 if handle.received else 2**13)
        except ConnectionError:
            data = b""
        if data and handle.execution:
            received = handle.received
            received += data
            while len(received) >= (size := 4 + int.from_bytes(received[:4])):
                outcome = Outcome._make(marshal.loads(received[4:size]))
                del received[:size]
                self._take_outcome(handle, outcome)
        elif data:  # It sends a byte when it is ready.
            self._starting.discard(handle)
            self.are_all_listed &= data != UNLISTED
            self._free(handle)
        else:
            self._handle_death(handle)
        if self._n_waiting:
            self._start_more()

    def _take_outcome(self, handle: RunnerHandle, outcome: Outcome) -> None:
        execution = _detach(handle)
        assert execution
        if outcome.follower:
            assert handle.follower
            handle.execution, handle.follower = handle.follower, None
            handle.execution.handle = handle
        elif not handle.process:
            outcome = outcome._replace(stays=False)
        elif outcome.stays:
            self._keep_resident(handle, execution, outcome)
        else:
            if handle.follower and not handle.take_back():  # The runner found it unfit.
                handle.follower = None
            self._free(handle)
        execution.on_end(outcome)
        if not handle.process:
            handle.send(QUIT)

    def _free(self, handle: RunnerHandle) -> None:
        handle.earlier_ms = 0
        if self._n_waiting and (following := self._next_waiting()):
            _give(following, handle)
        else:
            handle.idle_since = time.monotonic()
            self._idle.append(handle)

    def _keep_resident(self, handle: RunnerHandle, execution: Execution, outcome: Outcome) -> None:
        is_large = (outcome.largest_process or 0) > LARGE_RESIDENT_BYTES
        handle.idle_since, handle.large_for = (
            time.monotonic(),
            execution.batch if is_large else None,
        )
        handle.earlier_ms += outcome.cpu_ms or 0
        self._residents[execution.resident] = handle
        # Calls may be too short to be watched, and what one leaks must not fail the next.
        limit = execution.order.memory if isinstance(execution.order, Order) else 0
        if 0 < limit < 2 * (outcome.largest_process or 0):
            self._residents.pop(execution.resident).send(LEAVE)
        elif len(self._residents) > self._kept_idle:
            self._residents.pop(next(iter(self._residents))).send(LEAVE)

    def _handle_death(self, handle: RunnerHandle) -> None:
        execution, had_resident = _detach(handle), self._forget(handle)
        if handle in self._starting:
            self._starting.remove(handle)
            self._fail_next(
                "the process that was to supervise it did not start: see the worker's log"
            )
        elif execution or had_resident:
            log.warning("the runner of a job died; killing what is left of the job")
            task = asyncio.create_task(self._clean_up_after(handle, execution))
            self._clean_ups.add(task)
            task.add_done_callback(self._clean_ups.discard)
            return
        discard(handle.path)

    def _forget(self, handle: RunnerHandle) -> bool:
        """Gives whether it had a resident."""
        asyncio.get_running_loop().remove_reader(handle.socket)
        asyncio.get_running_loop().remove_writer(handle.socket)
        for each in (handle.socket, *handle.followers):
            each.close()
        handle.follower = None
        if handle.process:
            handle.process.wait()
        self._all.remove(handle)
        if handle in self._idle:
            self._idle.remove(handle)
        self._residents = {key: h for key, h in self._residents.items() if h is not handle}
        return bool(handle.earlier_ms)

    async def _clean_up_after(self, handle: RunnerHandle, execution: Execution | None) -> None:
        """Its socket stays until the result is stored, to tell the next worker of the job."""
        # The job of one that was taken over is not beneath this process.
        while not handle.process and (strays := tree.in_session(handle.pid)):
            tree.send_to(strays, signal.SIGKILL)
            await asyncio.sleep(KILL_AGAIN_SECONDS)
        while strays := tree.signal_descendants(signal.SIGKILL, self._own_children()):
            await asyncio.sleep(KILL_AGAIN_SECONDS)
            for pid in strays:
                with contextlib.suppress(ChildProcessError):  # Its own parent may still live.
                    os.waitpid(pid, os.WNOHANG)
        if execution:
            cause = "the process that supervised the job was killed"
            execution.on_end(Outcome("error", None, cause, -1))
        discard(handle.path)

    def _own_children(self) -> frozenset[int]:
        """The runners, and tools such as skopeo, which unlike a job are in this process's group."""
        children = tree.processes().get(os.getpid(), ())
        tools = [child.pid for child in children if child.group == os.getpgrp()]
        return frozenset((*tools, *(handle.pid for handle in self._all)))

    def close(self) -> None:
        """Each runner kills its job, if it has one, and exits."""
        for handle in self._all:
            handle.send(QUIT)
            handle.socket.shutdown(socket.SHUT_RDWR)
        for handle in list(self._all):
            self._forget(handle)
