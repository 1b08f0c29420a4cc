"""Runs one job step: starts a supervisor on each node, and carries the tasks' streams and
signals until the last has ended."""

import json
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Lock, Thread, stack_size

from ...model import describe_error
from ...text.indices import format_runs, joined
from .. import links as frames
from .. import units
from ..job_options import number, parsed
from ..links import FramedSocket, greeting_of
from ..mpi.meeting import Attendance, Fences
from ..options import Options
from ..talking import Refusal, say
from . import layout, programs, supervisor
from .layout import JobStep
from .record import StepRecord
from .resident import Catch
from .supervisor import DIAL_SECONDS, RELAYED, Plan

# The time from SIGTERM to SIGKILL.
GRACE_SECONDS = 30
# Failures that come this close together are reported in one line.
GATHER_SECONDS = 0.2
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGCONT)
_ENDING = {signal.SIGTERM: signal.SIGTERM, signal.SIGINT: signal.SIGKILL}
_ENDING |= dict.fromkeys((signal.SIGHUP, signal.SIGQUIT), signal.SIGKILL)
CAUGHT = (*_PASSED_ON, *_ENDING)
NEVER = float("inf")

NODES_AT_ONCE = 32
# A node may still be starting when the first is ready.
TRIES = 12
_KEEP_ALIVE = ((socket.TCP_KEEPIDLE, 60), (socket.TCP_KEEPINTVL, 30), (socket.TCP_KEEPCNT, 10))


def _catch_own(numbers: Iterable[int], on_signal: Callable[[int], None]) -> None:
    for each in numbers:
        signal.signal(each, lambda number, _: on_signal(number))


def run_step(options: Options, command: list[str], catch: Catch | None) -> int:
    step = JobStep(options)
    commands = programs.read(command, step.n_tasks) if "multi-prog" in options else [command]
    limit = parsed("time", units.parse_limit, options.get("time", "0"))
    step_id, nodes = step.place()
    of_nodes, streams = layout.plans_for(options, commands, step, step_id, nodes)
    if "pty" in options and not is_here(of_nodes[0]):
        raise Refusal("within a job, --pty works only on this node: use `fairq exec --node`")
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * (not of_nodes[0]["appends"])
    for path in {path for stream, path in streams.shared.items() if stream}:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    files = {number: number for number in range(3)} | {
        number: os.open(path, flags if number else os.O_RDONLY, 0o666)
        for number, path in streams.shared.items()
    }
    written = {frames.OUTPUT: files[1], frames.ERRORS: files[2]}
    output = Output(written, step.n_tasks, "label" in options, "unbuffered" not in options)
    record = StepRecord(step_id, options.get("job-name") or os.path.basename(command[0]), nodes)
    stack_size(supervisor.STACK_BYTES)
    try:
        connections = start_all(of_nodes, record)
    except BaseException:
        record.end(1)
        raise
    links = [
        FramedSocket(connection, plan.get("secret", ""), is_srun=True)
        for plan, connection in zip(of_nodes, connections, strict=True)
    ]
    running = _RunningStep(options, of_nodes, links, output, record)
    return running.until_done(files[0], limit, catch or _catch_own)


class Output:
    """Writes the tasks' output. With several tasks it writes whole lines, so that they do not
    mix."""

    def __init__(
        self, files: dict[int, int], n_tasks: int, has_labels: bool, is_buffered: bool
    ) -> None:
        self._files, self._width = files, len(str(n_tasks - 1)) * has_labels
        self._is_by_lines = has_labels or (is_buffered and n_tasks > 1)
        self._unended: dict[tuple[int, int], bytes] = {}
        self._writing = Lock()

    def add(self, stream: int, rank: int, block: bytes) -> None:
        if self._is_by_lines:
            block = self._unended.pop((stream, rank), b"") + block
            end = block.rfind(b"\n") + 1 or len(block) * (len(block) > supervisor.BLOCK_BYTES)
            block, self._unended[stream, rank] = block[:end], block[end:]
        self._write(stream, rank, block)

    def end(self, rank: int) -> None:
        for stream in self._files:
            self._write(stream, rank, self._unended.pop((stream, rank), b""))

    def _write(self, stream: int, rank: int, block: bytes) -> None:
        if self._width and block:
            label = b"%*d: " % (self._width, rank)
            lines = block.removesuffix(b"\n").split(b"\n")
            block = b"".join(label + line + b"\n" for line in lines)
        with self._writing:
            while block:
                block = block[os.write(self._files[stream], block) :]


class _RunningStep:
    """Threads carry the streams, and the main thread handles events. An event is a signal to pass
    on, or a frame from a node. A task's status is empty if its node was lost."""

    def __init__(
        self,
        options: Options,
        of_nodes: list[Plan],
        links: list[FramedSocket],
        output: Output,
        record: StepRecord,
    ) -> None:
        self._options, self._output, self._record = options, output, record
        self._name = f"{os.environ['SLURM_JOB_ID']}.{record.number}"
        self._fences, self._attendance = Fences(links), Attendance()
        # A node's queue gets True when it has taken a block of input, and False when it has ended.
        self._nodes = list(zip(of_nodes, links, [SimpleQueue[bool]() for _ in links], strict=True))
        self._node_of = {task["rank"]: plan["name"] for plan in of_nodes for task in plan["tasks"]}
        self._events = SimpleQueue[int | frames.Frame]()
        self._unreported: dict[tuple[str, int | None], list[int]] = {}
        self._stop_at = self._kill_at = NEVER
        self._code, self._wait_seconds = 0, number(options, "wait", 0)
        self._abort_code = 0

    def until_done(self, stdin: int, limit: float | None, catch: Catch) -> int:
        catch(CAUGHT, self._events.put)
        for node in self._nodes:
            Thread(target=self._read, args=node, daemon=True).start()
        if any(task["streams"][0] == RELAYED for plan, *_ in self._nodes for task in plan["tasks"]):
            Thread(target=self._feed, args=[stdin], daemon=True).start()
        self._stop_at = time.monotonic() + (limit or NEVER)
        while self._node_of:
            try:
                event = self._events.get(timeout=GATHER_SECONDS)
                self._on_signal(event) if isinstance(event, int) else self._on_frame(*event)
            except Empty:
                self._report_failures()
            self._enforce_deadlines()
        self._report_failures()
        self._record.end(self._abort_code)
        return self._abort_code or self._code

    def _read(self, plan: Plan, link: FramedSocket, taken: SimpleQueue[bool]) -> None:
        left, ending = {task["rank"] for task in plan["tasks"]}, b""
        try:
            for kind, rank, content in link.frames():
                if kind in (frames.OUTPUT, frames.ERRORS):
                    self._output.add(kind, rank, content)
                elif kind == frames.TAKEN:
                    taken.put(True)
                elif kind in (frames.PUBLISHED, frames.FENCE):
                    self._fences.on_frame(link, kind, content)
                else:
                    if kind == frames.STATUS:
                        self._output.end(rank)
                        left.remove(rank)
                    self._events.put((kind, rank, content))
        except OSError as error:
            link.send(frames.SIGNAL, signal.SIGKILL)
            # The tasks need a status, since an empty one would blame their node.
            if isinstance(error, BrokenPipeError):
                ending = supervisor.encode_ending(-signal.SIGPIPE)
            else:
                ending = supervisor.encode_ending(1)
                with suppress(OSError):  # Standard error may be on the same full disk.
                    say(f"error: cannot write the tasks' output: {describe_error(error)}")
        taken.put(False)
        for rank in left:
            self._events.put((frames.STATUS, rank, ending))

    def _feed(self, stdin: int) -> None:
        """Copy standard input to every task, as fast as the slowest takes it."""
        # Reading a terminal from the background must fail, and not stop the process.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
        block, takers = b".", [(link, taken) for _, link, taken in self._nodes]
        while block and takers:
            block = b""
            with suppress(OSError):
                block = os.read(stdin, supervisor.BLOCK_BYTES)
            for link, _ in takers:
                link.send(frames.INPUT, 0, block)
            takers = [(link, taken) for link, taken in takers if block and taken.get()]

    def _send(self, number: int) -> None:
        for _, link, _ in self._nodes:
            link.send(frames.SIGNAL, number)

    def _on_signal(self, number: int) -> None:
        if number in _PASSED_ON:
            self._send(number)
        elif not (number == signal.SIGINT and "pty" in self._options):
            self._stop("forcing job termination", _ENDING[signal.Signals(number)])

    def _stop(self, why: str, number: int = signal.SIGTERM) -> None:
        if self._kill_at == NEVER:
            self._stop_at, self._kill_at = NEVER, time.monotonic() + GRACE_SECONDS
            say(why)
        self._send(number)

    def _on_frame(self, kind: int, rank: int, content: bytes) -> None:
        cause = None
        if kind == frames.STATUS:
            status, cpu_seconds, peak = json.loads(content) if content else (None, 0, 0)
            self._record.note_task(status, cpu_seconds, peak)
            self._on_end(rank, status)
        elif kind == frames.PEAK:
            self._record.note_peak(int(content))
        elif kind == frames.ABORTED:
            self._abort_code, cause = self._abort_code or int(content), f"task {rank} aborted"
        else:
            self._attendance.note(kind, rank)
        if not cause and (missing := self._attendance.missing) is not None:
            cause = f"task {missing} ended without MPI_Finalize"
        if cause and self._kill_at == NEVER:
            self._report_failures()
            self._stop(f"error: Terminating StepId={self._name}: {cause}", signal.SIGKILL)

    def _on_end(self, rank: int, status: int | None) -> None:
        node = self._node_of.pop(rank)
        self._attendance.note_end(rank)
        if status != 0:
            self._unreported.setdefault((node, status), []).append(rank)
            code = 1 if status is None else status if status > 0 else 128 - status
            self._code = max(self._code, code)
        is_fatal = status is None or (status and self._options.get("kill-on-bad-exit", "0") != "0")
        if is_fatal and self._node_of and self._kill_at == NEVER:
            self._report_failures()
            self._stop(f"Terminating StepId={self._name}")
        elif self._wait_seconds and self._kill_at == NEVER:
            self._stop_at = min(self._stop_at, time.monotonic() + self._wait_seconds)

    def _enforce_deadlines(self) -> None:
        now = time.monotonic()
        if now > self._kill_at:
            self._send(signal.SIGKILL)
        elif now > self._stop_at:
            self._code = max(self._code, 1)
            self._stop(f"error: *** STEP {self._name} CANCELLED DUE TO TIME LIMIT ***")

    def _report_failures(self) -> None:
        for (node, status), ranks in self._unreported.items():
            tasks = format_runs(joined(range(rank, rank + 1) for rank in sorted(ranks)))
            if status is None:
                how = "Node failure"
            elif status > 0:
                how = f"Exited with exit code {status}"
            else:
                how = str(signal.strsignal(-status))
            say(f"error: {node}: task{'s' * (len(ranks) > 1)} {tasks}: {how}")
        self._unreported.clear()


def is_here(plan: Plan) -> bool:
    return bool(plan["node"] == int(os.environ.get("FAIRQ_NODE_RANK", 0)))


def start_all(plans: list[Plan], record: StepRecord) -> list[socket.socket]:
    """Start a supervisor for each plan. No task starts here until the other nodes are reached."""
    remote = [plan for plan in plans if not is_here(plan)]
    local = [_fork(plan, record) for plan in plans if is_here(plan)]
    connections = iter(_start_elsewhere(remote) if remote else ())
    for connection in local:
        connection.sendall(b".")
    return [local[0] if is_here(plan) else next(connections) for plan in plans]


def _fork(plan: Plan, record: StepRecord) -> socket.socket:
    """Fork the local supervisor, which waits for one byte. Call this before any thread starts."""
    ours, theirs = socket.socketpair()
    if not os.fork():
        ours.close()
        if all(supervisor.TERMINAL not in task["streams"] for task in plan["tasks"]):
            os.setpgid(0, 0)  # Keep it out of srun's group, which `timeout` signals whole.
        if not theirs.recv(1):
            os._exit(0)
        supervisor.serve(plan, theirs, lambda: record.end(-signal.SIGKILL))
    theirs.close()
    return ours


def _start_elsewhere(plans: list[Plan]) -> list[socket.socket]:
    import asyncio  # A step on one node is spared this import.

    address = os.environ["FAIRQ_NODE"]
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    # Listen on every address, since this node's name may resolve to loopback on the node itself.
    with socket.create_server(("", 0), family=family, backlog=len(plans) + 64) as listener:
        for plan in plans:
            plan |= {"srun": (address, listener.getsockname()[1]), "secret": os.urandom(32).hex()}
        asyncio.run(_dispatch(plans))
        return _accept(listener, [greeting_of(plan["secret"]) for plan in plans])


async def _dispatch(plans: list[Plan]) -> None:
    import asyncio

    from ...client.sessions import BrokenOff, execute
    from ...model import Problem
    from ...model.sessions import SessionSpec
    from ..controller import Controller

    job = "/batches/{FAIRQ_BATCH_ID}/jobs/{FAIRQ_JOB_ID}".format_map(os.environ)
    command = [sys.executable, "-EP", "-m", supervisor.__name__]
    room = asyncio.Semaphore(NODES_AT_ONCE)

    async def start(plan: Plan) -> None:
        for tries_left in reversed(range(TRIES)):
            try:
                async with room:
                    wanted = SessionSpec("exec", command, node=plan["node"])
                    code, _, said = await execute(
                        Controller, job, wanted, json.dumps(plan).encode()
                    )
            except (Problem, BrokenOff) as error:
                # Once a session has been open, its tasks may have started.
                is_passing = (
                    error.code == "refused" if isinstance(error, Problem) else not error.was_open
                )
                if tries_left and is_passing:
                    await asyncio.sleep(1)
                    continue
                code, said = 1, str(error).encode()
            if code:
                cause = said.decode(errors="replace").strip()
                raise Refusal(f"cannot start tasks on {plan['name']}: {cause}")
            return

    await asyncio.gather(*map(start, plans))


def _accept(listener: socket.socket, greetings: list[bytes]) -> list[socket.socket]:
    """Accept the supervisors, which have all connected by now. A bystander can repeat a greeting
    only after the first, and is dropped."""
    found: dict[bytes, socket.socket] = {}
    listener.settimeout(DIAL_SECONDS)
    while len(found) < len(greetings):
        connection, greeting = listener.accept()[0], b""
        connection.settimeout(2)
        with suppress(OSError):
            greeting = connection.recv(len(greetings[0]), socket.MSG_WAITALL)
        if greeting not in greetings or greeting in found:
            connection.close()
            continue
        connection.settimeout(None)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEP_ALIVE:
            connection.setsockopt(socket.IPPROTO_TCP, option, value)
        found[greeting] = connection
    return [found[greeting] for greeting in greetings]
