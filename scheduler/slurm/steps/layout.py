"""Lays out a job step: which of the allocation's nodes, cores and GPUs it gets, and the plan for
each node, which has its tasks with their variables and streams.

Steps that run at once share out the allocation by locks on the bytes of one file. The kernel
releases those when an srun ends, however it does.
"""

import fcntl
import os
import time
from itertools import count, zip_longest
from typing import NamedTuple

from ...client.own_process import current_directory, own_umask
from ...runtime.ulimits import parse_limits
from ...text import hostlist
from .. import environment, patterns, units
from ..environment import GPUS_ASKED
from ..job_options import number
from ..options import Options
from ..shape import INVALID_GRES, UNAVAILABLE, GpuRequest, fewer_nodes, named_nodes, node_range
from ..talking import Refusal, say, warn_ignored
from .supervisor import RELAYED, TERMINAL, Plan

LOOK_SECONDS, LONGEST_LOOK_SECONDS = 0.02, 0.25
# A step locks byte 0 of the file while it chooses. After that, each node has this many bytes
# for its cores, and as many for its GPUs.
_BYTES = 2**20
_BUSY = "Requested nodes are busy"

_OF_EACH = set("tnN")
_LOOKED_AT_BYTES = 2**20


class StepNode(NamedTuple):
    """A node of the allocation, or a step's share of one, which also counts its `tasks`."""

    rank: int
    name: str
    cpus: list[int]
    gpus: list[int]
    tasks: int = 0


def _names_and_addresses() -> tuple[list[str], list[str]]:
    env = os.environ
    return env["FAIRQ_SLURM_NODES"].split(","), env.get("FAIRQ_HOSTS", env["FAIRQ_NODE"]).split(",")


def allocated() -> list[StepNode]:
    """They are called what the script has been told: see `Node.names_for_slurm`."""
    env, (names, addresses) = os.environ, _names_and_addresses()
    names = names if env["SLURMD_NODENAME"] in names else addresses
    cpus = [*units.parse_counts(env.get("SLURM_JOB_CPUS_PER_NODE", ""))]
    gpus = env.get("SLURM_JOB_GPUS")
    cpus = cpus if len(cpus) == len(names) else [max(1, int(float(env["FAIRQ_CPU"])))] * len(names)
    devices = [*range(gpus.count(",") + 1 if gpus else 0)]
    return [StepNode(rank, name, [*range(cpus[rank])], devices) for rank, name in enumerate(names)]


def _named(options: Options, name: str) -> list[str]:
    """A node answers to its name and its address, and this one also to what `hostname` prints."""
    if not (named := named_nodes(options, name)):
        return []
    nodes, host = [node.name for node in allocated()], os.uname().nodename
    known = dict.fromkeys((host, host.partition(".")[0]), os.environ["SLURMD_NODENAME"])
    for aliases in _names_and_addresses():
        known |= dict(zip(aliases, nodes, strict=True))
    return [known.get(each, each) for each in named]


def _failure(cause: str) -> Refusal:
    return Refusal(f"Unable to create step for job {os.environ['SLURM_JOB_ID']}: {cause}")


class JobStep:
    def __init__(self, options: Options) -> None:
        self._options, self.gpus = options, GpuRequest(options)
        if self.gpus.on_node(1, 1) is None and GPUS_ASKED in os.environ:
            self.gpus.per_node = int(os.environ[GPUS_ASKED])
        self.cpus_per_task = number(options, "cpus-per-task") or 1
        self._is_exact = bool(options.keys() & {"exact", "exclusive", "cpus-per-task"})
        self._is_exact &= "whole" not in options
        self._eligible, named = self._candidates(everyone := allocated())
        self.n_tasks, self._n_nodes = self._sizes(len(named), len(everyone))
        if self._choose(self._eligible) is None:
            lacks_gpus = (self.gpus.on_node(1, self._n_nodes) or 0) > 0 and self._choose(
                [n._replace(gpus=[*range(1024)]) for n in self._eligible]
            )
            raise _failure(
                INVALID_GRES if lacks_gpus else "More processors requested than permitted"
            )

    def _candidates(self, everyone: list[StepNode]) -> tuple[list[StepNode], list[str]]:
        options = self._options
        named = _named(options, "nodelist") + _named(options, "nodefile")
        avoided = _named(options, "exclude")
        eligible = [
            n for n in everyone[number(options, "relative", 0) or 0 :] if n.name not in avoided
        ]
        if not eligible or set(named).difference(node.name for node in eligible):
            raise _failure(UNAVAILABLE)
        return sorted(eligible, key=lambda node: node.name not in named), named

    def _sizes(self, n_named: int, n_allocated: int) -> tuple[int, int]:
        """The number of tasks, and the number of nodes."""
        options = self._options
        n_tasks, per_node = number(options, "ntasks"), number(options, "ntasks-per-node")
        least, most = node_range(options) or (n_named or len(self._eligible),) * 2
        n_nodes = min(most, max(least, len(self._eligible)))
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

    def _room(self, node: StepNode) -> int:
        """How many of the step's tasks fit on the node."""
        room = len(node.cpus) // self.cpus_per_task
        if "overcommit" in self._options and node.cpus:
            room = self.n_tasks
        if (self.gpus.on_node(1, self._n_nodes) or 0) > len(node.gpus):
            return 0
        return min(room, len(node.gpus) // self.gpus.per_task) if self.gpus.per_task else room

    def _choose(self, free: list[StepNode]) -> list[StepNode] | None:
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

    def _share_of(self, node: StepNode, tasks: int) -> StepNode:
        cpus = node.cpus[: tasks * self.cpus_per_task] if self._is_exact else node.cpus
        gpus = node.gpus[: self.gpus.on_node(tasks, self._n_nodes)]
        return node._replace(cpus=cpus, gpus=gpus, tasks=tasks)

    def _free_part(self, file: int, node: StepNode) -> StepNode:
        """Lock the node's free cores and GPUs, and return them. `place` releases the locks."""
        cpus, gpus = (
            [n for n in some if _take(file, node, half, n)]
            for half, some in enumerate((node.cpus, node.gpus))
        )
        wants_all_gpus = self.gpus.on_node(1, 1) is None
        is_short = (not self._is_exact and cpus != node.cpus) or (
            wants_all_gpus and gpus != node.gpus
        )
        return node._replace(cpus=[] if is_short else cpus, gpus=gpus)

    def place(self) -> tuple[int, list[StepNode]]:
        """Wait until other steps leave room, and return the step's id and nodes. The locks on its
        cores and GPUs last until this process exits."""
        file = os.open(f"{os.environ['FAIRQ_IO']}/.steps", os.O_RDWR | os.O_CREAT, 0o600)
        seconds, job = LOOK_SECONDS, os.environ["SLURM_JOB_ID"]
        overlaps, named = "overlap" in self._options, _named(self._options, "nodelist")
        while True:
            fcntl.lockf(file, fcntl.LOCK_EX, 1)
            nodes = self._choose(
                self._eligible if overlaps else [self._free_part(file, n) for n in self._eligible]
            )
            fcntl.lockf(file, fcntl.LOCK_UN, 0, 1)
            n_named = len({node.name for node in nodes or ()}.intersection(named))
            if nodes and n_named >= min(len(named), len(nodes)):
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
        step_id = int(os.pread(file, 20, 0) or 0)
        os.pwrite(file, b"%d" % (step_id + 1), 0)
        fcntl.lockf(file, fcntl.LOCK_UN, 1)
        if seconds != LOOK_SECONDS and "quiet" not in self._options:
            say(f"Step created for job {job}")
        return step_id, nodes


def _take(file: int, node: StepNode, half: int, unit: int) -> bool:
    offset = 1 + (2 * node.rank + half) * _BYTES + unit
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _ranks(nodes: list[StepNode], options: Options) -> list[list[int]]:
    """The ranks of each node's tasks."""
    ranks, numbers = [list[int]() for _ in nodes], count()
    places = [[at] * node.tasks for at, node in enumerate(nodes)]
    is_cyclic = options.get("distribution", "").lower().startswith("cyclic")
    for at in (at for some in (zip_longest(*places) if is_cyclic else places) for at in some):
        if at is not None:
            ranks[at].append(next(numbers))
    return ranks


def _variables(
    options: Options, step: JobStep, step_id: int, nodes: list[StepNode]
) -> dict[str, str]:
    own = environment.own_variables()
    has_all, named = environment.chosen(options.get("export", "ALL"), own)
    env = {n: v for n, v in own.items() if has_all or n.startswith(("SLURM_", "FAIRQ_"))} | named
    tasks = units.format_counts([node.tasks for node in nodes])
    told: dict[str, object] = {
        **dict.fromkeys(("STEP_ID", "STEPID"), step_id),
        "STEP_NODELIST": hostlist.compress(node.name for node in nodes),
        "STEP_NUM_NODES": len(nodes),
        "STEP_NUM_TASKS": step.n_tasks,
        "STEP_TASKS_PER_NODE": tasks,
        "LAUNCH_NODE_IPADDR": own["FAIRQ_NODE"],
        "SRUN_COMM_HOST": own["FAIRQ_NODE"],
        "UMASK": f"0{own_umask()}",
    }
    if "preserve-env" not in options:
        told |= {"NNODES": len(nodes), "TASKS_PER_NODE": tasks}
        told |= dict.fromkeys(("NTASKS", "NPROCS"), step.n_tasks)
    for name in ("job-name", "cpus-per-task", "ntasks-per-node", "gpus-per-task"):
        told |= {name.upper().replace("-", "_"): options[name]} if name in options else {}
    env = {name: value for name, value in env.items() if not environment.is_of_a_rank(name)}
    env[environment.of_step(step_id)] = "1"
    return env | {f"SLURM_{name}": str(value) for name, value in told.items()}


def _is_linked_to_open_mpi(name: str) -> bool:
    # This runs for every step of one task, and importing shutil for `which` would add 3 ms.
    for directory in [""] if "/" in name else os.get_exec_path():
        path = os.path.join(directory, name)
        if os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK):
            with open(path, "rb") as program:
                return b"\0libmpi.so." in program.read(_LOOKED_AT_BYTES)
    return False


def _mpi_plan(
    options: Options, program: str, ranks: list[list[int]], nodes: list[StepNode]
) -> Plan | None:
    """A lone task gets no PMI unasked, since it may run many MPI programs that are each alone. But
    within a step, Open MPI 4 does not start without."""
    kind = options.get("mpi", "")
    if kind == "none" or (not kind and ranks == [[0]] and not _is_linked_to_open_mpi(program)):
        return None
    # PMIx lets in whoever knows this name.
    name = f"fairq.{os.urandom(12).hex()}"
    return {"type": kind, "name": name, "ranks": ranks, "hosts": [node.name for node in nodes]}


class Streams:
    """`shared` has the paths of the files that srun itself opens, by their descriptors."""

    def __init__(self, options: Options, step_id: int, directory: str) -> None:
        env, self._directory, self._has_terminal = os.environ, directory, "pty" in options
        self._patterns = [options.get(name, "") for name in ("input", "output", "error")]
        self._patterns[2] = self._patterns[2] or self._patterns[1]
        self._values = {
            "j": (job := env["SLURM_JOB_ID"]),
            "J": f"{job}.{step_id}",
            "s": step_id,
            "A": env.get("SLURM_ARRAY_JOB_ID", job),
            "u": env.get("SLURM_JOB_USER", ""),
            "a": env.get("SLURM_ARRAY_TASK_ID", patterns.NO_TASK),
            "x": options.get("job-name") or env.get("SLURM_JOB_NAME", ""),
        }
        self.shared = {
            descriptor: self._path(pattern, {})
            for descriptor, pattern in enumerate(self._patterns)
            if _is_file(pattern) and not _OF_EACH & patterns.letters_in(pattern)
        }
        if "label" in options and _is_file(self._patterns[1]) and 1 not in self.shared:
            warn_ignored(["--label, in a file for each task or node"])

    def _path(self, pattern: str, own: dict[str, object]) -> str:
        return os.path.join(self._directory, patterns.with_values(pattern, self._values | own))

    def of_task(self, rank: int, node_id: int, node: StepNode) -> list[str]:
        if self._has_terminal:
            return [os.devnull if rank else TERMINAL] * 3
        streams = []
        for descriptor, pattern in enumerate(self._patterns):
            if _is_file(pattern) and descriptor not in self.shared:
                streams.append(self._path(pattern, {"t": rank, "n": node_id, "N": node.name}))
            else:
                is_for_another = pattern.isdigit() and int(pattern) != rank
                is_cut_off = pattern.lower() == "none" or is_for_another
                streams.append(os.devnull if is_cut_off else RELAYED)
        return streams


def _is_file(pattern: str) -> bool:
    return pattern.lower() not in ("", "all", "none") and not pattern.isdigit()


def plans_for(
    options: Options, commands: list[list[str]], step: JobStep, step_id: int, nodes: list[StepNode]
) -> tuple[list[Plan], Streams]:
    """`commands` has one for all tasks, or one for each."""
    command = commands[0]
    directory = os.path.join(current_directory(), options.get("chdir", ""))
    streams, per_task = Streams(options, step_id, directory), step.gpus.per_task
    common: Plan = {"command": command, "directory": directory, "umask": int(own_umask(), 8)}
    common["appends"] = options.get("open-mode", "").lower().startswith("a")
    env, plans = _variables(options, step, step_id, nodes), []
    common["ulimits"] = parse_limits(environment.propagated_limits(options))
    common["mpi"] = _mpi_plan(options, command[0], everyone := _ranks(nodes, options), nodes)
    for node_id, (node, ranks) in enumerate(zip(nodes, everyone, strict=True)):
        threads = str(max(1, len(node.cpus) // node.tasks))
        of_node = dict.fromkeys(environment.default_thread_counts(env), threads)
        of_node |= {"SLURMD_NODENAME": node.name, "SLURM_NODEID": str(node_id)}
        of_node |= {
            "SLURM_GTIDS": ",".join(map(str, ranks)),
            "SLURM_CPUS_ON_NODE": str(len(node.cpus)),
        }
        of_node |= {"SLURM_GPUS_ON_NODE": str(len(node.gpus))} if node.gpus else {}
        tasks = [
            {
                "rank": rank,
                "command": commands[rank] if commands[1:] else None,
                "env": {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(at)},
                "gpus": node.gpus[at * per_task :][:per_task] if per_task else node.gpus,
                "streams": streams.of_task(rank, node_id, node),
            }
            for at, rank in enumerate(ranks)
        ]
        plans.append(
            common | {"env": env | of_node, "tasks": tasks, "node": node.rank, "name": node.name}
        )
    return plans, streams
