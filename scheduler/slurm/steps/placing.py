"""Which of an allocation's nodes, cores and GPUs a step gets.

Steps that run at once agree through locks on the bytes of one file, which the kernel takes back
when an srun ends, however it does.
"""

import fcntl
import os
import time
from typing import NamedTuple

from .. import units
from ..job_options import number
from ..options import Options
from ..shape import INVALID_GRES, Gpus, fewer_nodes, named_nodes, node_range
from ..talking import Refusal, say

LOOK_SECONDS, LONGEST_LOOK_SECONDS = 0.02, 0.25
# Byte 0 is held while a step chooses. Each node then has this many, for cores and for GPUs.
_BYTES = 2**20
_BUSY = "Requested nodes are busy"


class Node(NamedTuple):
    """Of the allocation, or of a step: then with its `tasks`, and what it holds there."""

    rank: int
    name: str
    cpus: list[int]
    gpus: list[int]
    tasks: int = 0


def allocated() -> list[Node]:
    env = os.environ
    names = env.get("FAIRQ_HOSTS", env["FAIRQ_NODE"]).split(",")
    cpus, gpus = (
        units.parse_counts(env.get("SLURM_JOB_CPUS_PER_NODE", "")),
        env.get("SLURM_JOB_GPUS"),
    )
    cpus = cpus if len(cpus) == len(names) else [max(1, int(float(env["FAIRQ_CPU"])))] * len(names)
    devices = [*range(gpus.count(",") + 1 if gpus else 0)]
    return [Node(rank, name, [*range(cpus[rank])], devices) for rank, name in enumerate(names)]


def _failure(cause: str) -> Refusal:
    return Refusal(f"Unable to create step for job {os.environ['SLURM_JOB_ID']}: {cause}")


class Step:
    def __init__(self, options: Options) -> None:
        self._options, self.gpus = options, Gpus(options)
        self.cpus_per_task = number(options, "cpus-per-task") or 1
        self._is_exact = bool(options.keys() & {"exact", "exclusive", "cpus-per-task"})
        self._able, named = self._candidates(everyone := allocated())
        self.n_tasks, self._n_nodes = self._sizes(len(named), len(everyone))
        if self._choose(self._able) is None:
            lacks_gpus = (self.gpus.on_node(1, self._n_nodes) or 0) > 0 and self._choose(
                [n._replace(gpus=[*range(1024)]) for n in self._able]
            )
            raise _failure(
                INVALID_GRES if lacks_gpus else "More processors requested than permitted"
            )

    def _candidates(self, everyone: list[Node]) -> tuple[list[Node], list[str]]:
        options = self._options
        named = named_nodes(options, "nodelist") + named_nodes(options, "nodefile")
        avoided = named_nodes(options, "exclude")
        able = [n for n in everyone[number(options, "relative", 0) or 0 :] if n.name not in avoided]
        if not able or set(named).difference(node.name for node in able):
            raise _failure("Requested node configuration is not available")
        return sorted(able, key=lambda node: node.name not in named), named

    def _sizes(self, n_named: int, n_allocated: int) -> tuple[int, int]:
        """How many tasks, on how many nodes."""
        options = self._options
        n_tasks, per_node = number(options, "ntasks"), number(options, "ntasks-per-node")
        least, most = node_range(options) or (n_named or len(self._able),) * 2
        n_nodes = min(most, max(least, len(self._able)))
        if per_node and n_tasks and n_tasks > per_node != n_tasks // n_nodes:
            sizes = f"requested tasks {n_tasks} with the number of requested nodes {n_nodes}"
            cause = f"--ntasks-per-node set to {per_node} which doesn't match the {sizes}"
            say(f"Warning: can't honor {cause}. Ignoring --ntasks-per-node.")
        if least > n_allocated:
            raise Refusal(f"Only allocated {n_allocated} nodes asked for {least}")
        n_tasks = n_tasks or (per_node and per_node * n_nodes)
        if n_tasks and n_tasks < n_nodes:
            say(fewer_nodes(n_tasks, n_nodes))
            n_nodes = n_tasks
        return n_tasks or n_nodes, n_nodes

    def _room(self, node: Node) -> int:
        """For tasks."""
        room = len(node.cpus) // self.cpus_per_task
        if "overcommit" in self._options and node.cpus:
            room = self.n_tasks
        if (self.gpus.on_node(1, self._n_nodes) or 0) > len(node.gpus):
            return 0
        return min(room, len(node.gpus) // self.gpus.per_task) if self.gpus.per_task else room

    def _choose(self, free: list[Node]) -> list[Node] | None:
        """The first nodes that will do, or else the roomiest."""
        usable = [node for node in free if self._room(node)]
        for order in (usable, sorted(usable, key=self._room, reverse=True)):
            nodes = sorted(order[: self._n_nodes])
            room, tasks = [*map(self._room, nodes)], [0] * len(nodes)
            if len(nodes) == self._n_nodes and sum(room) >= self.n_tasks:
                left = self.n_tasks
                while left:
                    for at in [at for at, most in enumerate(room) if tasks[at] < most][:left]:
                        tasks[at], left = tasks[at] + 1, left - 1
                return [*map(self._share_of, nodes, tasks)]
        return None

    def _share_of(self, node: Node, tasks: int) -> Node:
        cpus = node.cpus[: tasks * self.cpus_per_task] if self._is_exact else node.cpus
        return node._replace(
            cpus=cpus, gpus=node.gpus[: self.gpus.on_node(tasks, self._n_nodes)], tasks=tasks
        )

    def _free_part(self, file: int, node: Node) -> Node:
        """It keeps what it finds, until `place` lets go of it."""
        cpus, gpus = (
            [n for n in some if _take(file, node, half, n)]
            for half, some in enumerate((node.cpus, node.gpus))
        )
        wants_all_gpus = self.gpus.on_node(1, 1) is None
        is_short = (not self._is_exact and cpus != node.cpus) or (
            wants_all_gpus and gpus != node.gpus
        )
        return node._replace(cpus=[] if is_short else cpus, gpus=gpus)

    def place(self) -> tuple[int, list[Node]]:
        """Its id and its nodes, once other steps have left room. They are held until we exit."""
        file = os.open(f"{os.environ['FAIRQ_IO']}/.steps", os.O_RDWR | os.O_CREAT, 0o600)
        seconds, job = LOOK_SECONDS, os.environ["SLURM_JOB_ID"]
        overlaps, named = "overlap" in self._options, named_nodes(self._options, "nodelist")
        while True:
            fcntl.lockf(file, fcntl.LOCK_EX, 1)
            nodes = self._choose(
                self._able if overlaps else [self._free_part(file, n) for n in self._able]
            )
            fcntl.lockf(file, fcntl.LOCK_UN, 0, 1)
            if nodes and len({node.name for node in nodes}.intersection(named)) >= min(
                len(named), len(nodes)
            ):
                break
            fcntl.lockf(file, fcntl.LOCK_UN)
            if "immediate" in self._options:
                raise _failure(_BUSY)
            if seconds == LOOK_SECONDS and "quiet" not in self._options:
                say(f"Job {job} step creation temporarily disabled, retrying ({_BUSY})")
            time.sleep(seconds := min(2 * seconds, LONGEST_LOOK_SECONDS))
        for node in () if overlaps else nodes:
            for half, some in enumerate((node.cpus, node.gpus)):
                for each in some:
                    _take(file, node, half, each)
        os.pwrite(file, b"%d" % ((step_id := int(os.pread(file, 20, 0) or 0)) + 1), 0)
        fcntl.lockf(file, fcntl.LOCK_UN, 1)
        if seconds != LOOK_SECONDS and "quiet" not in self._options:
            say(f"Step created for job {job}")
        return step_id, nodes


def _take(file: int, node: Node, half: int, unit: int) -> bool:
    try:
        fcntl.lockf(
            file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 1 + (2 * node.rank + half) * _BYTES + unit
        )
    except (BlockingIOError, PermissionError):
        return False
    return True
