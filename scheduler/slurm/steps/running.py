"""One step, from its start until its last task has ended."""

import os
import signal
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread

from ...model import describe_error
from ...text.indices import format_runs, joined
from .. import units
from ..job_options import invalid, number
from ..options import Options
from ..talking import Refusal, say
from . import frames, plans, reaching
from .frames import Link
from .output import Output
from .placing import Step
from .supervisor import RELAYED, Plan

# From SIGTERM to SIGKILL; and for which failures are gathered, to be told in one line.
GRACE_SECONDS, GATHER_SECONDS = 30, 0.2
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGCONT)
_ENDING = {signal.SIGTERM: signal.SIGTERM, signal.SIGINT: signal.SIGKILL}
_ENDING |= dict.fromkeys((signal.SIGHUP, signal.SIGQUIT), signal.SIGKILL)
NEVER = float("inf")


def run_step(options: Options, command: list[str]) -> int:
    step = Step(options)
    plans.check_mpi(options, command, step.n_tasks)
    try:
        limit = units.parse_limit(options.get("time", "0"))
    except ValueError:
        raise invalid("time") from None
    step_id, nodes = step.place()
    of_nodes, streams = plans.plans_for(options, command, step, step_id, nodes)
    if "pty" in options and not reaching.is_here(of_nodes[0]):
        raise Refusal("within a job, --pty works only on this node: use `fairq exec --node`")
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * (not of_nodes[0]["appends"])
    files = {number: number for number in range(3)} | {
        number: os.open(path, flags if number else os.O_RDONLY, 0o666)
        for number, path in streams.shared.items()
    }
    written = {frames.OUTPUT: files[1], frames.ERRORS: files[2]}
    output = Output(written, step.n_tasks, "label" in options, "unbuffered" not in options)
    links = [*map(Link, reaching.start_all(of_nodes))]
    return _Run(
        options, of_nodes, links, output, f"{os.environ['SLURM_JOB_ID']}.{step_id}"
    ).until_done(files[0], limit)


class _Run:
    """Threads carry the streams. What it must decide on comes as an event: a signal to pass on,
    or a task's rank and its status, which is None if its node was lost."""

    def __init__(
        self, options: Options, of_nodes: list[Plan], links: list[Link], output: Output, name: str
    ) -> None:
        self._options, self._output, self._name = options, output, name
        # With each, its answers to blocks of input: True for one taken, False once it has ended.
        self._nodes = list(zip(of_nodes, links, [SimpleQueue[bool]() for _ in links], strict=True))
        self._node_of = {task["rank"]: plan["name"] for plan in of_nodes for task in plan["tasks"]}
        self._events = SimpleQueue[int | tuple[int, int | None]]()
        self._untold: dict[tuple[str, int | None], list[int]] = {}
        self._stop_at = self._kill_at = NEVER
        self._code, self._patience = 0, number(options, "wait", 0)

    def until_done(self, stdin: int, limit: float | None) -> int:
        for each in (*_PASSED_ON, *_ENDING):
            signal.signal(each, lambda number, _: self._events.put(number))
        for node in self._nodes:
            Thread(target=self._read, args=node, daemon=True).start()
        if any(task["streams"][0] == RELAYED for plan, *_ in self._nodes for task in plan["tasks"]):
            Thread(target=self._feed, args=[stdin], daemon=True).start()
        self._stop_at = time.monotonic() + (limit or NEVER)
        while self._node_of:
            try:
                event = self._events.get(timeout=GATHER_SECONDS)
                self._on_signal(event) if isinstance(event, int) else self._on_end(*event)
            except Empty:
                self._tell_failures()
            self._keep_time()
        self._tell_failures()
        return self._code

    def _read(self, plan: Plan, link: Link, taken: SimpleQueue[bool]) -> None:
        left = {task["rank"] for task in plan["tasks"]}
        try:
            for kind, rank, content in link.frames():
                if kind == frames.TAKEN:
                    taken.put(True)
                elif kind == frames.STATUS:
                    self._output.end(rank)
                    left.remove(rank)
                    self._events.put((rank, int(content)))
                else:
                    self._output.add(kind, rank, content)
        except OSError as error:
            if not isinstance(error, BrokenPipeError):
                say(f"error: cannot write the tasks' output: {describe_error(error)}")
            link.send(frames.SIGNAL, signal.SIGKILL)
        taken.put(False)
        for rank in left:
            self._events.put((rank, None))

    def _feed(self, stdin: int) -> None:
        """Every task gets all of it, as fast as the slowest takes it."""
        # In the background, it has none.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
        block, takers = b".", [(link, taken) for _, link, taken in self._nodes]
        while block and takers:
            block = b""
            with suppress(OSError):
                block = os.read(stdin, frames.BLOCK_BYTES)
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

    def _on_end(self, rank: int, status: int | None) -> None:
        node = self._node_of.pop(rank)
        if status != 0:
            self._untold.setdefault((node, status), []).append(rank)
            self._code = max(
                self._code, 1 if status is None else status if status > 0 else 128 - status
            )
        is_fatal = status is None or (status and self._options.get("kill-on-bad-exit", "0") != "0")
        if is_fatal and self._node_of and self._kill_at == NEVER:
            self._tell_failures()
            self._stop(f"Terminating StepId={self._name}")
        elif self._patience and self._kill_at == NEVER:
            self._stop_at = min(self._stop_at, time.monotonic() + self._patience)

    def _keep_time(self) -> None:
        if (now := time.monotonic()) > self._kill_at:
            self._send(signal.SIGKILL)
        elif now > self._stop_at:
            self._code = max(self._code, 1)
            self._stop(f"error: *** STEP {self._name} CANCELLED DUE TO TIME LIMIT ***")

    def _tell_failures(self) -> None:
        for (node, status), ranks in self._untold.items():
            tasks = format_runs(joined(range(rank, rank + 1) for rank in sorted(ranks)))
            if status is None:
                how = "Node failure"
            else:
                how = (
                    f"Exited with exit code {status}"
                    if status > 0
                    else str(signal.strsignal(-status))
                )
            say(f"error: {node}: task{'s' * (len(ranks) > 1)} {tasks}: {how}")
        self._untold.clear()
