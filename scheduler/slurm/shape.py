"""From tasks, cores, memory and GPUs as Slurm takes them, to nodes that are all alike."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ..model import Json
from ..text import hostlist
from ..text.reading import read_text
from . import nodes, units
from .job_options import MEMORY, number, parsed
from .nodes import Inventory
from .options import Options, listed, unsupported
from .talking import Refusal, Rejection, say

UNAVAILABLE = "Requested node configuration is not available"
INVALID_GRES = "Invalid generic resource (gres) specification"


def _up(amount: int, share: int) -> int:
    return -(-amount // share)


def spread(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]


def fewer_nodes(n_tasks: int, n_nodes: int) -> str:
    return f"Warning: can't run {n_tasks} processes on {n_nodes} nodes, setting nnodes to {n_tasks}"


def node_range(options: Options) -> tuple[int, int] | None:
    if (text := options.get("nodes")) is None:
        return None
    match = re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", text.strip(), re.ASCII)
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise Refusal(f'"{text}" is not a valid node count', code=255)
    return max(1, int(match[1])), max(1, int(match[2] or match[1]))


def named_nodes(options: Options, name: str) -> list[str]:
    """The nodes that an option lists. A value with a slash names a file that lists them."""
    text = options.get(name, "")
    if "/" in text or (text and name == "nodefile"):
        text = read_text(Path(text))
    return list(dict.fromkeys(parsed(name, hostlist.expand, text)))


class GpuRequest:
    """The GPUs that the options ask for: `per_node`, `per_task` or `in_all`, of one of `kinds`.
    `others` are the rest of --gres."""

    def __init__(self, options: Options) -> None:
        self.kinds: set[str] = set()
        self.others: dict[str, int] = {}
        self.in_all, self.per_task, self.per_node = (
            self._count(options[name].split(",")) if name in options else None
            for name in ("gpus", "gpus-per-task", "gpus-per-node")
        )
        for item in listed(options, "gres"):
            name, _, rest = re.sub("^gres[:/]", "", item).partition(":")
            if name in ("gpu", "none"):
                self.per_node = 0 if name == "none" else self._count([rest or "1"])
            elif not re.fullmatch(r"\d{0,9}", rest, re.ASCII) or name in ("mps", "shard"):
                raise unsupported(f"--gres={item}")
            else:
                self.others[name] = int(rest or 1)
        if len(self.kinds) > 1:
            raise unsupported("several kinds of GPU in one job")

    def _count(self, items: list[str]) -> int:
        total = 0
        for item in items:
            match = re.fullmatch(r"(?:([^:]+):)?(\d{1,6})|([^:]+)", item, re.ASCII)
            if not match:
                raise Refusal(INVALID_GRES)
            self.kinds.update(filter(None, [match[1] or match[3]]))
            total += int(match[2] or 1)
        return total

    def on_node(self, tasks: int, n_nodes: int) -> int | None:
        """The GPUs for a node that has this many tasks, or None if no option mentions GPUs."""
        shares = (self.per_node, self.per_task and self.per_task * tasks)
        counts = (*shares, self.in_all and _up(self.in_all, n_nodes))
        return max((count for count in counts if count is not None), default=None)


class Shape:
    """`tasks` and `cpus` have a count for each node, as Slurm would give them. Every node is booked
    for the largest. `fields` are the job's fields that say so."""

    def __init__(self, options: Options, cluster: Inventory, pool: str) -> None:
        self._options, self._cluster, self._pool = options, cluster, pool
        self.fields: Json = {"pool": pool}
        self._gpus = gpus = GpuRequest(options)
        self.cpus_per_task = number(options, "cpus-per-task") or 1
        self._memory = {
            name: parsed(name, units.parse_size, options[name])
            for name in MEMORY
            if name in options
        }
        self._constrain()
        self.n_tasks, self.tasks = self._lay_out()
        self.gpus = self.gpus_asked = gpus.on_node(self.tasks[0], len(self.tasks)) or 0
        self.cpus = [self._cpus_for(tasks) for tasks in self.tasks]
        self.memory = self._memory_for(self.cpus[0], self.gpus)
        self.fields["cpu"] = self.cpus[0]
        if options.get("exclusive") in ("", "exclusive"):
            self._take_whole_nodes()
        elif "exclusive" in options:
            say(f"warning: fairq ignores --exclusive={options['exclusive']}")
        if self._memory.get("mem") == 0:
            smallest = min((node["memory"] for node in self.large_enough()), default=0)
            self.memory = smallest // units.MIB * units.MIB
        self._check_there_are_nodes()
        self.fields |= {"gpus": self.gpus, "nodes": len(self.tasks)}
        self.fields |= {"memory": f"{self.memory}B" if self.memory else None}
        self.fields |= {"run_on": "first"} if self.tasks[1:] else {}
        self.fields |= {"resources": self._resources() or None}

    @cached_property
    def _usable(self) -> list[Json]:
        """The nodes that the job may run on, or the kind that its pool would create."""
        return self._cluster.kinds_in(self._pool)

    def _constrain(self) -> None:
        options = self._options
        if avoided := named_nodes(options, "exclude"):
            self.fields["avoid_instances"] = avoided
            self._usable = [n for n in self._usable if not nodes.names_of(n).intersection(avoided)]
        self._named = named_nodes(options, "nodelist") + named_nodes(options, "nodefile")
        if self._named:
            known = {name for node in self._usable for name in nodes.names_of(node)}
            for name in (name for name in self._named if name not in known):
                raise Rejection(
                    "Invalid node name specified", f"partition {self._pool} has no node {name}"
                )
            self.fields["instances"] = self._named
            self._usable = [n for n in self._usable if nodes.names_of(n).intersection(self._named)]
        for kind in self._gpus.kinds:
            self._need_label(nodes.gpu_label_for, kind, UNAVAILABLE)
        if constraint := options.get("constraint"):
            self._need_features(constraint)

    def _need_features(self, constraint: str) -> None:
        if re.search(r"[\[\]*]", constraint):
            raise unsupported(f"--constraint={constraint}")
        reason = "Invalid feature specification"
        if not re.search(r"[|()]", constraint):
            for feature in filter(None, re.split("[&,]", constraint)):
                self._need_label(nodes.label_for, feature, reason)
            return
        usable = []
        with suppress(ValueError):  # No node meets a constraint that is malformed.
            usable = [node for node in self._usable if nodes.matches(constraint, node)]
        self._keep_to(usable, reason, constraint)

    def _need_label(self, find: Callable[[str, Json], Any], asked: str, reason: str) -> None:
        """`find` gives the label, if any, by which a node has what was `asked`."""
        found = [find(asked, node) for node in self._usable]
        usable = [node for node, label in zip(self._usable, found, strict=True) if label]
        if len(labels := set(filter(None, found))) == 1:
            self.fields["labels"] = self.fields.get("labels", {}) | dict(labels)
            self._usable = usable
        else:
            self._keep_to(usable, reason, asked)

    def _keep_to(self, usable: list[Json], reason: str, asked: str) -> None:
        """Restrict the job to these nodes. They go by their node names where that is unambiguous,
        since a restarted worker may have another name."""
        if not usable:
            raise Rejection(
                reason,
                f"no node of partition {self._pool} has {asked}: see `sinfo -N -o '%N %G %f'`",
            )
        self._usable, everyone = usable, self._cluster.kinds_in(self._pool)
        if not (self._cluster.is_elastic(self._pool) and len(usable) == len(everyone)):
            others = {nodes.name_of(node) for node in everyone if node not in usable}
            names = (n["name"] if nodes.name_of(n) in others else nodes.name_of(n) for n in usable)
            self.fields["instances"] = list(dict.fromkeys(names))

    def _lay_out(self) -> tuple[int | None, list[int]]:
        """The number of tasks that were asked for, if any, and how many each node gets."""
        options, gpus = self._options, self._gpus
        n_tasks, per_node = number(options, "ntasks"), number(options, "ntasks-per-node")
        least, most = node_range(options) or (len(self._named) or 1, 0)
        if least > len(self._named) > 0:
            raise unsupported("--nodelist with fewer names than --nodes")
        if not n_tasks and gpus.in_all and gpus.per_task:
            n_tasks = max(1, gpus.in_all // gpus.per_task)
        per_gpu = None if n_tasks else number(options, "ntasks-per-gpu")
        if per_gpu:
            n_tasks = per_gpu * (gpus.in_all or (gpus.per_node or 1) * least)
        if n_tasks and n_tasks < least:
            say(fewer_nodes(n_tasks, least))
            least = most = n_tasks
        n_nodes = least if least == most else max(least, self._nodes_needed(n_tasks, per_node))
        n_nodes = min(n_nodes, most or n_nodes, n_tasks or n_nodes)
        if n_tasks and per_node and n_tasks > per_node * n_nodes:
            raise Rejection(
                UNAVAILABLE, f"{n_tasks} tasks do not fit on {n_nodes} nodes of {per_node}"
            )
        n_tasks = n_tasks or (per_node and per_node * n_nodes)
        return n_tasks, spread(n_tasks or n_nodes, n_nodes)

    def _nodes_needed(self, n_tasks: int | None, per_node: int | None) -> int:
        """The fewest nodes that would do, if each were the pool's largest."""
        needed, in_all = 1, self._gpus.in_all or 0
        if in_all > 1:
            most = self._gpus.per_node or max((node["gpus"] for node in self._usable), default=0)
            needed = _up(in_all, most or in_all)
        if n_tasks and n_tasks > 1 and not per_node and "overcommit" not in self._options:
            per_node = max((self._room_for_tasks(node) for node in self._usable), default=0)
        return max(needed, _up(n_tasks, per_node) if n_tasks and per_node else 1)

    def _room_for_tasks(self, node: Json) -> int:
        needs = (
            (node["cores"], self.cpus_per_task),
            (node["gpus"], self._gpus.per_task),
            (node["memory"] or 2**62, self._memory.get("mem-per-cpu", 0) * self.cpus_per_task),
        )
        return min(int(has // each) for has, each in needs if each)

    def _cpus_for(self, tasks: int) -> int:
        options = self._options
        for_tasks = self.cpus_per_task * (1 if "overcommit" in options else tasks)
        for_gpus = (number(options, "cpus-per-gpu") or 0) * self.gpus
        return max(for_tasks, for_gpus, number(options, "mincpus") or 0)

    def _memory_for(self, cpus: int, gpus: int) -> int:
        times = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}
        return sum(size * times[name] for name, size in self._memory.items())

    def large_enough(self) -> list[Json]:
        usable = [n for n in self._usable if n["cores"] >= self.cpus[0] and n["gpus"] >= self.gpus]
        return [node for node in usable if not 0 < node["memory"] < self.memory]

    def _check_there_are_nodes(self) -> None:
        """Refuse a job that the present nodes cannot run, as Slurm's users expect. The server would
        let it wait for more workers."""
        if not (self.tasks[1:] or "instances" in self.fields or "avoid_instances" in self.fields):
            return  # The server checks such a job itself, which saves listing the nodes.
        is_fixed = "instances" in self.fields or not self._cluster.is_elastic(self._pool)
        usable, needed = len(self.large_enough()), len(self.tasks)
        if is_fixed and self._cluster.kinds_in(self._pool) and usable < needed:
            has = f"{usable} of partition {self._pool} would do: see `sinfo -N -o '%N %c %m %G %f'`"
            raise Rejection(UNAVAILABLE, f"it needs {needed} node{'s' * (needed > 1)}, and {has}")

    def _take_whole_nodes(self) -> None:
        """For --exclusive, ask for all the cores and GPUs of the commonest size of node."""
        if self._cluster.pool(self._pool)["private"]:
            return
        usable = self.large_enough()
        sizes = Counter((node["cores"], node["gpus"]) for node in usable)
        size = min(sizes, key=lambda size: (-sizes[size], size), default=(0, 0))
        self._keep_to(
            [n for n in usable if (n["cores"], n["gpus"]) == size], UNAVAILABLE, "room for that"
        )
        self.fields["cpu"], self.gpus = size
        self.cpus = [int(size[0])] * len(self.cpus)
        self.memory = self._memory_for(self.cpus[0], self.gpus)

    def _resources(self) -> dict[str, int]:
        """Slurm counts licences for the whole job, and fairq for each node, so they are divided."""
        wanted = dict(self._gpus.others)
        for name in wanted:
            if not any(name in node["resources"] for node in self._usable):
                raise Refusal(INVALID_GRES)
        for item in listed(self._options, "licenses"):
            match = re.fullmatch(r"([^:*|]+)(?:[:*](\d{1,9}))?", item, re.ASCII)
            if not match or match[1] not in self._cluster.pool(self._pool)["resources"]:
                detail = f"partition {self._pool} has no {item}: see `fairq pool set --resource`"
                raise Rejection("Invalid license specification", detail)
            wanted[match[1]] = _up(int(match[2] or 1), len(self.tasks))
        return wanted
