"""Runs a step's tasks on one node.

On srun's own node the supervisor is a fork of srun. On another, `exec` starts it, and it connects
to srun directly, so that it outlasts a restart of the server.
"""

import json
import os
import resource
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread, stack_size
from typing import IO, TYPE_CHECKING, Any

from ...model import describe_error
from ...runtime.ulimits import Limits, set_soft_limits
from ..links import ERRORS, INPUT, OUTPUT, PEAK, SIGNAL, STATUS, TAKEN, FramedSocket, greeting_of

if TYPE_CHECKING:
    from ..mpi.serving import MpiServers

BLOCK_BYTES = 2**16
# A thread's stack would otherwise be as large as `ulimit -s`, which may be anything.
STACK_BYTES = 2**20
# How often the tasks' memory is added up, once they have run for the first of these times.
FIRST_SAMPLE_SECONDS, SAMPLE_SECONDS = 1, 10

Plan = dict[str, Any]

# A task's stream is a path, or one of these: a pipe that srun relays, or srun's terminal.
RELAYED, TERMINAL = "", "terminal"
DIAL_SECONDS = 30
# srun passes on a SIGTERM. If one also comes here directly within this time, every process of the
# job has had it, and it is not sent again.
SAME_SIGNAL_SECONDS = 0.2
# These come from the supervisor's own environment, since srun's would be wrong on another node.
_OF_A_NODE = (
    "FAIRQ_IO",
    "FAIRQ_NODE",
    "FAIRQ_NODE_RANK",
    "FAIRQ_SLURM_NODE",
    "FAIRQ_URL",
    "FAIRQ_TOKEN_FILE",
    "SLURM_JOB_GPUS",
)
_LIFTED = [(n, resource.RLIM_INFINITY) for n in (resource.RLIMIT_NOFILE, resource.RLIMIT_AS)]
_FOR_SRUN = (
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
)


def _variables(plan: Plan, task: Plan) -> dict[str, str]:
    env = plan["env"] | {name: os.environ[name] for name in _OF_A_NODE if name in os.environ}
    if not os.path.isdir(env.get("TMPDIR", "")):
        env["TMPDIR"] = os.environ.get("TMPDIR", "/tmp")
    # These are the job's GPUs on this node. A script's CUDA_VISIBLE_DEVICES does not reach steps.
    devices = os.environ.get("SLURM_JOB_GPUS", "").split(",")
    env["CUDA_VISIBLE_DEVICES"] = ",".join(devices[at] for at in task["gpus"] if at < len(devices))
    if task["gpus"]:
        env["SLURM_STEP_GPUS"] = env["CUDA_VISIBLE_DEVICES"]
    return dict(env | task["env"])


def encode_ending(status: int, cpu_seconds: float = 0, peak: int = 0) -> bytes:
    return json.dumps([status, cpu_seconds, peak]).encode()


class Supervisor:
    """It calls `on_abandoned` if srun goes while tasks still run."""

    def __init__(self, plan: Plan, link: FramedSocket, on_abandoned: Callable[[], object]) -> None:
        self._plan, self._link, self._on_abandoned = plan, link, on_abandoned
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._groups, self._inputs = list[int](), list[IO[bytes]]()
        self._selector, self._blocks = selectors.DefaultSelector(), SimpleQueue[bytes]()
        self._was_terminated, self._emptied = False, set[str]()
        self._mpi: MpiServers | None = None

    def run(self) -> None:
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_FOR_SRUN):
            signal.signal(number, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_was_terminated", True))
        self._watch(woken, lambda: os.read(woken, BLOCK_BYTES))
        os.umask(self._plan["umask"])
        limits = self._limits_of_tasks()
        with ExitStack() as stack:
            if self._plan["mpi"]:
                from ..mpi.serving import MpiServers

                self._mpi = stack.enter_context(MpiServers(self._plan, self._link))
            for task in self._plan["tasks"]:
                self._start(task, limits)
            for work in (self._listen, self._feed, self._sample):
                Thread(target=work, daemon=True).start()
            while self._running:
                ended = self._reap()
                for key, _ in self._selector.select(0 if ended else None):
                    key.data()
                for rank, ending in ended.items():
                    self._link.send(STATUS, rank, ending)
            self._signal(signal.SIGKILL)

    def _limits_of_tasks(self) -> Limits:
        """The limits that a task must set for itself. With several tasks, this process needs more
        descriptors and threads than any of them may have."""
        lifted = set_soft_limits(_LIFTED) if self._plan["tasks"][1:] or self._plan["mpi"] else []
        wanted = dict(lifted) | dict(self._plan["ulimits"])
        return [(n, soft) for n, soft in wanted.items() if resource.getrlimit(n)[0] != soft]

    def _watch(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._selector.register(descriptor, selectors.EVENT_READ, on_readable)

    def _reap(self) -> dict[int, bytes]:
        """The tasks that have ended, each with its status, seconds of CPU, and peak memory."""
        ended = {}
        for rank, process in list(self._running.items()):
            pid, status, used = os.wait4(process.pid, os.WNOHANG)
            if pid:
                code = self._running.pop(rank).returncode = os.waitstatus_to_exitcode(status)
                ended[rank] = encode_ending(
                    code, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024
                )
        return ended

    def _start(self, task: Plan, limits: Limits) -> None:
        plan, rank = self._plan, task["rank"]
        command = task["command"] or plan["command"]
        try:
            with ExitStack() as files:
                stdin, stdout, stderr = (
                    self._open(path, is_written=number > 0, files=files)
                    for number, path in enumerate(task["streams"])
                )
                env, passed = _variables(plan, task), list[int]()
                if self._mpi:
                    passed.append(self._mpi.admit(rank, env, files))
                process = self._running[rank] = subprocess.Popen(
                    command,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=plan["directory"],
                    env=env,
                    pass_fds=passed,
                    preexec_fn=partial(set_soft_limits, limits) if limits else None,
                    process_group=None if stdin is None else 0,
                    bufsize=0,
                )
        except OSError as error:
            what = "execve()" if error.filename == command[0] else "cannot open"
            said = f"slurmstepd: error: {what}: {describe_error(error)}\n"
            self._link.send(ERRORS, rank, os.fsencode(said))
            self._link.send(STATUS, rank, encode_ending(error.errno or 1))
            return
        self._groups.append(process.pid if stdin is None else -process.pid)
        self._inputs += filter(None, [process.stdin])
        for kind, pipe in ((OUTPUT, process.stdout), (ERRORS, process.stderr)):
            if pipe:
                self._watch(pipe.fileno(), partial(self._copy_output, pipe, kind, rank))

    def _open(self, path: str, is_written: bool, files: ExitStack) -> Any:
        """Tasks may share a file: only the first empties it, and all add to its end."""
        if path in (RELAYED, TERMINAL):
            return subprocess.PIPE if path == RELAYED else None
        if is_written:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        if is_written and path not in self._emptied and not self._plan["appends"]:
            open(path, "wb").close()
            self._emptied.add(path)
        return files.enter_context(open(path, "ab" if is_written else "rb"))

    def _copy_output(self, pipe: IO[bytes], kind: int, rank: int) -> None:
        """Each read is large enough to empty a pipe, so an ended task's output is never left
        behind."""
        if block := os.read(pipe.fileno(), 2**20):
            self._link.send(kind, rank, block)
        else:
            self._selector.unregister(pipe.fileno())

    def _signal(self, number: int) -> None:
        for target in self._groups:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)

    def _listen(self) -> None:
        for kind, number, content in self._link.frames():
            if kind == INPUT:
                self._blocks.put(content)
            elif kind == SIGNAL:
                time.sleep(SAME_SIGNAL_SECONDS * (number == signal.SIGTERM))
                if not (number == signal.SIGTERM and self._was_terminated):
                    self._signal(number)
                self._was_terminated &= number != signal.SIGTERM
            elif self._mpi:
                self._mpi.ranks.on_frame(kind, content)
        if self._running:
            self._on_abandoned()
        self._signal(signal.SIGKILL)

    def _sample(self) -> None:
        time.sleep(FIRST_SAMPLE_SECONDS)
        from ...worker.runner import tree  # A short step is spared this import.

        while True:
            children = tree.processes()
            own = {process.pid: process for process in children.get(os.getpid(), ())}
            tasks = ([process, *tree.descendants(children, pid)] for pid, process in own.items())
            pages = max((sum(process.pages for process in task) for task in tasks), default=0)
            self._link.send(PEAK, 0, b"%d" % (pages * os.sysconf("SC_PAGE_SIZE")))
            time.sleep(SAMPLE_SECONDS)

    def _feed(self) -> None:
        while block := self._blocks.get():
            for pipe in self._inputs:
                with suppress(BrokenPipeError):
                    rest = memoryview(block)
                    while rest:
                        rest = rest[pipe.write(rest) :]
            self._link.send(TAKEN)
        for pipe in self._inputs:
            pipe.close()


def serve(plan: Plan, connection: socket.socket, on_abandoned: Callable[[], object]) -> None:
    """Run the plan, and then end this process."""
    try:
        Supervisor(plan, FramedSocket(connection, plan.get("secret", "")), on_abandoned).run()
        # Closing with input unread would reset the connection, and lose what was last sent.
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(DIAL_SECONDS)
        with suppress(OSError):
            while connection.recv(BLOCK_BYTES):
                pass
    except BaseException:  # noqa: BLE001 (a fork must not return into srun's own code)
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _dial() -> None:
    plan = json.load(sys.stdin)
    stack_size(STACK_BYTES)
    try:
        connection = socket.create_connection(tuple(plan["srun"]), DIAL_SECONDS)
    except OSError as error:
        sys.exit("it cannot reach srun at {}:{}: {}".format(*plan["srun"], error))
    connection.settimeout(None)
    connection.sendall(greeting_of(plan["secret"]))
    if os.fork():
        os._exit(0)
    os.setsid()
    for number in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), number)
    serve(plan, connection, lambda: None)


if __name__ == "__main__":
    _dial()
