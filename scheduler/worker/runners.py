"""The worker's pool of runners. It keeps idle ones, so that a job costs one spawn."""

import asyncio
import contextlib
import logging
import marshal
import os
import signal
import socket
import time
from collections.abc import Callable, Hashable

from ..core.round_robin import RoundRobin
from .runner import tree
from .runner.protocol import (
    LEAVE,
    QUIT,
    UNLISTED,
    ControlGroups,
    LookOrder,
    Order,
    Outcome,
    Settings,
)
from .runner.scratch import discard
from .runner.shutdown import KILL_AGAIN_SECONDS
from .runner_handle import Execution, RunnerHandle

log = logging.getLogger(__name__)

# How long a runner may be idle, if there are more than `kept_idle`.
IDLE_SECONDS = 30
# How long a resident may be idle. One that has held this much also makes way for any other batch.
RESIDENT_SECONDS, LARGE_RESIDENT_BYTES = 5, 64 * 2**20


def _give(execution: Execution, handle: RunnerHandle) -> None:
    assert execution.order
    execution.handle, handle.execution = handle, execution
    handle.send(execution.order, () if execution.console is None else (execution.console,))


def _detach(handle: RunnerHandle) -> Execution | None:
    """Part a runner from its execution, so that no message for that reaches the next job."""
    execution, handle.execution = handle.execution, None
    if execution:
        execution.handle, execution.is_stopped = None, True
    return execution


class Runners:
    """Starting a runner takes as long as a hundred short jobs. So only a few start at once, and
    batches take turns at those that come free."""

    def __init__(
        self,
        settings: Settings,
        groups: ControlGroups,
        env: dict[str, str],
        directory: str,
        kept_idle: int,
    ) -> None:
        self._env, self._directory = env, directory
        # Whether every runner has a socket by which the next worker would find it.
        self.are_all_listed = True
        # After a SIGHUP, the last worker's runners are still this process's children.
        self._inherited = {child.pid for child in tree.processes().get(os.getpid(), ())}
        self._settings = marshal.dumps((tuple(settings), tuple(groups))).hex()
        self._kept_idle, self._n_cores = kept_idle, len(os.sched_getaffinity(0))
        self._all: set[RunnerHandle] = set()
        self._starting: set[RunnerHandle] = set()
        self._idle: list[RunnerHandle] = []
        # The runners that keep an idle resident, the longest idle first.
        self._residents: dict[Hashable, RunnerHandle] = {}
        self._waiting: RoundRobin[Execution] = RoundRobin()
        self._n_waiting = 0
        self._clean_ups: set[asyncio.Task[None]] = set()
        # If a runner is killed, its job's processes must become the worker's, which can end them.
        tree.become_subreaper()

    def warm_up(self, count: int) -> None:
        """It starts no more than the machine has cores, however many the worker offers."""
        for _ in range(min(count, self._n_cores)):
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
            # Large residents make way for this job, since nobody has booked their memory.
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
        elif data:  # A runner sends a byte when it is ready.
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
            if handle.follower and not handle.take_back():  # The runner read it, but declined.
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
        """Close a runner's sockets and drop it. Gives whether it had a resident."""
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
        """The runner's socket stays until the result is stored, to warn the next worker."""
        # The job of a runner that was taken over is not beneath this process.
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
