"""Instances as Slurm's nodes, and which of them a job could have."""

import math
import re
from functools import cached_property
from typing import TYPE_CHECKING

from ..model import Json
from ..text import hostlist
from .talking import Refusal, Rejection

if TYPE_CHECKING:
    from ..client.transport import Transport

_FALSE, _TRUE = ("false", "no", "0"), ("true", "yes", "1", "")


def nodes_in(text: str) -> list[str]:
    try:
        return hostlist.expand(text)
    except ValueError:
        raise Refusal(f"Invalid node name {text}") from None


def name_of(instance: Json) -> str:
    return str(instance["node_name"])


def machine_of(instance: Json) -> str:
    return re.sub(r"-\d+$", "", instance["name"])


def names_of(instance: Json) -> set[str]:
    return {instance["name"], machine_of(instance), name_of(instance), instance["address"]}


def list_of(instances: list[Json]) -> str:
    return hostlist.compress(hostlist.in_order(map(name_of, instances)))


def features_of(instance: Json) -> list[str]:
    labels = instance["labels"].items()
    return [name if value.lower() in _TRUE else f"{name}={value}" for name, value in labels]


def state_of(instance: Json) -> str:
    is_busy = instance["running_jobs"]
    if instance["state"] == "Pending":
        return "idle#"
    if not instance["connected"]:
        return "down*"
    if instance["state"] == "Draining":
        return "draining" if is_busy else "drained"
    return "idle" if not is_busy else "mixed" if instance["free_cores"] else "allocated"


def time_limit_of(pool: Json, name: str) -> float | None:
    """Its `default_timeout` or `max_timeout`, in seconds."""
    from ..model.quantities import parse_duration  # A step of srun is spared this import.

    return parse_duration(pool[name]) / 1000 if pool[name] else None


def used_cores(instance: Json) -> int:
    return math.ceil(float(instance["cores"] - instance["free_cores"]))


def gres_of(instance: Json, is_in_use: bool = False) -> str:
    counts = {"gpu": instance["gpus"]} | instance["resources"]
    free = {"gpu": instance["free_gpus"]} | instance["free_resources"] if is_in_use else {}
    # Whatever is shown as the kind is also found by `--gres=gpu:KIND:1`.
    kind = "_".join(re.findall(r"[a-z0-9]+", instance["labels"].get("gpu", "").lower()))
    names = {"gpu": f"gpu:{kind}"} if kind else {}
    items = [f"{names.get(name, name)}:{n - free.get(name, 0)}" for name, n in counts.items() if n]
    return ",".join(items) or "(null)"


def label_for(feature: str, instance: Json) -> tuple[str, str] | None:
    """A feature is a whole label, the name of one, or the value of one."""
    for name, value in instance["labels"].items():
        is_named = feature == name and value.lower() not in _FALSE
        if is_named or feature in (value, f"{name}={value}"):
            return name, value
    return None


def gpu_label_for(kind: str, instance: Json) -> tuple[str, str] | None:
    """`a100` finds A100-SXM4-80GB, and `a10` does not. Only its profile finds a MIG part."""
    label = instance["labels"].get("gpu", "")
    words = (re.findall(r"[a-z0-9]+", text.lower()) for text in (kind, label))
    wanted, had = (f" {' '.join(some)} " for some in words)
    if " mig " in had:  # Sites name these as `1g.5gb`, or `a100_1g.5gb`.
        is_there = re.search(r" \d+g ", wanted) and set(wanted.split()) <= set(had.split())
        return ("gpu", label) if is_there else None
    return ("gpu", label) if wanted in had else None


def matches(constraint: str, instance: Json) -> bool:
    """Evaluate a --constraint. Its `&` and `|` bind from left to right, except in parentheses."""
    results, operators = [True], ["&"]
    for token in re.findall(r"[&|,()]|[^&|,()]+", constraint):
        if token in "&|,":
            operators[-1] = token
        elif token == "(":
            results.append(True)
            operators.append("&")
        else:
            if token == ")" and not results[1:]:
                raise ValueError(constraint)
            value = results.pop() if token == ")" else bool(label_for(token.strip(), instance))
            del operators[len(results) :]
            results[-1] = results[-1] or value if operators[-1] == "|" else results[-1] and value
    if results[1:]:
        raise ValueError(constraint)
    return results[0]


class Inventory:
    """The server's pools and instances. Each list is fetched once, and only if it is needed."""

    def __init__(self, server: "Transport") -> None:
        self._server = server

    @cached_property
    def pools(self) -> dict[str, Json]:
        return {pool["name"]: pool for pool in self._server.get("/pools")["pools"]}

    @cached_property
    def instances(self) -> list[Json]:
        listed = self._server.get("/instances")["instances"]
        return [each for each in listed if each["state"] != "Gone"]

    @cached_property
    def qos(self) -> dict[str, Json]:
        return {each["name"]: each for each in self._server.get("/qos")["qos"]}

    @cached_property
    def reservations(self) -> dict[str, Json]:
        return {each["name"]: each for each in self._server.get("/reservations")["reservations"]}

    def pool_for(self, partition: str) -> str:
        """A partition that names a QOS, and no pool, is that QOS in the default pool."""
        return "default" if partition not in self.pools and partition in self.qos else partition

    def pool(self, name: str) -> Json:
        if name not in self.pools:
            raise invalid_partition(name)
        return self.pools[name]

    def is_elastic(self, pool: str) -> bool:
        return bool(self.pool(pool)["provider"]["kind"] != "static")

    def kinds_in(self, pool: str) -> list[Json]:
        """The pool's instances or, if it has none yet, the one that it would create."""
        found = [each for each in self.instances if each["pool"] == pool]
        if found or not self.is_elastic(pool):
            return found
        from ..model.quantities import MAX_CPU, cores, parse_cpu, parse_size

        settings = self.pool(pool)
        size, is_open = settings["instance"], settings["private"]
        cpu = parse_cpu(size["cpu"]) if size.get("cpu") else MAX_CPU if is_open else 1000
        return [
            {
                "name": "",
                "address": "",
                "node_name": "",
                "cores": cores(cpu),
                "gpus": size.get("gpus") or 0,
                "memory": parse_size(size["memory"]) if size.get("memory") else 0,
                "labels": size.get("labels", {}),
                "resources": size.get("resources", {}),
            }
        ]


def invalid_partition(name: str) -> Rejection:
    return Rejection("Invalid partition name specified", f"invalid partition specified: {name}")
