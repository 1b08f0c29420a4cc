"""What each node of a step is to run: its tasks, with their variables and streams."""

import os
import shutil
from itertools import count, zip_longest

from ...client.own_process import current_directory, own_umask
from ...text import hostlist
from .. import environment, patterns, units
from ..options import Options
from ..talking import Refusal, warn_ignored
from .placing import Node, Step
from .supervisor import RELAYED, TERMINAL, Plan

_OF_EACH = set("tnN")
# A descriptor that is not open. With it, MPICH and its kin fail where each task would be rank 0.
_NO_PMI = {"PMI_FD": "1023"}
_LOOKED_AT_BYTES = 4 * 2**20


def check_mpi(options: Options, command: list[str], n_tasks: int) -> None:
    """Without PMI, the tasks of an MPI program would not find each other, and still succeed."""
    remedy = "start it with mpirun or mpiexec"
    if options.get("mpi", "none") != "none":
        raise Refusal(f"fairq's srun has no --mpi={options['mpi']}: {remedy}")
    if (
        n_tasks > 1
        and "mpi" not in options
        and (path := shutil.which(command[0]))
        and os.access(path, os.R_OK)
    ):
        with open(path, "rb") as program:
            start = program.read(_LOOKED_AT_BYTES)
        if start.startswith(b"\x7fELF") and any(
            b"\0lib%s.so" % name in start for name in (b"mpi", b"mpich", b"mpi_mpifh", b"mpifort")
        ):
            raise Refusal(
                f"{command[0]} uses MPI, and fairq's srun cannot join its tasks: {remedy}"
            )


def _ranks(nodes: list[Node], options: Options) -> list[list[int]]:
    """Of each node's tasks."""
    ranks, numbers = [list[int]() for _ in nodes], count()
    places = [[at] * node.tasks for at, node in enumerate(nodes)]
    is_cyclic = options.get("distribution", "").lower().startswith("cyclic")
    for at in (at for some in (zip_longest(*places) if is_cyclic else places) for at in some):
        if at is not None:
            ranks[at].append(next(numbers))
    return ranks


def _variables(options: Options, step: Step, step_id: int, nodes: list[Node]) -> dict[str, str]:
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
    guard = _NO_PMI if step.n_tasks > 1 and "mpi" not in options else {}
    return env | guard | {f"SLURM_{name}": str(value) for name, value in told.items()}


class Streams:
    """`shared` has the files that srun itself is to open, by the number of the stream."""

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
            number: self._path(pattern, {})
            for number, pattern in enumerate(self._patterns)
            if _is_file(pattern) and not _OF_EACH & patterns.letters_in(pattern)
        }
        if "label" in options and _is_file(self._patterns[1]) and 1 not in self.shared:
            warn_ignored(["--label, in a file for each task or node"])

    def _path(self, pattern: str, own: dict[str, object]) -> str:
        return os.path.join(self._directory, patterns.with_values(pattern, self._values | own))

    def of_task(self, rank: int, node_id: int, node: Node) -> list[str]:
        if self._has_terminal:
            return [os.devnull if rank else TERMINAL] * 3
        streams = []
        for number, pattern in enumerate(self._patterns):
            if _is_file(pattern) and number not in self.shared:
                streams.append(self._path(pattern, {"t": rank, "n": node_id, "N": node.name}))
            else:
                is_cut_off = pattern.lower() == "none" or (
                    pattern.isdigit() and int(pattern) != rank
                )
                streams.append(os.devnull if is_cut_off else RELAYED)
        return streams


def _is_file(pattern: str) -> bool:
    return pattern.lower() not in ("", "all", "none") and not pattern.isdigit()


def plans_for(
    options: Options, command: list[str], step: Step, step_id: int, nodes: list[Node]
) -> tuple[list[Plan], Streams]:
    directory = os.path.join(current_directory(), options.get("chdir", ""))
    streams, per_task = Streams(options, step_id, directory), step.gpus.per_task
    common = {"command": command, "directory": directory, "umask": int(own_umask(), 8)}
    common["appends"] = options.get("open-mode", "").lower().startswith("a")
    env, plans = _variables(options, step, step_id, nodes), []
    for node_id, (node, ranks) in enumerate(zip(nodes, _ranks(nodes, options), strict=True)):
        of_node = {"SLURMD_NODENAME": node.name, "SLURM_NODEID": str(node_id)}
        of_node |= {
            "SLURM_GTIDS": ",".join(map(str, ranks)),
            "SLURM_CPUS_ON_NODE": str(len(node.cpus)),
        }
        of_node |= {"SLURM_GPUS_ON_NODE": str(len(node.gpus))} if node.gpus else {}
        tasks = [
            {
                "rank": rank,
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
