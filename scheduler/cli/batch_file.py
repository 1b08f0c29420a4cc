"""Reads a batch, or a pool's settings, from JSON or YAML."""

import json
import sys
from collections.abc import Hashable
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from ..model import FairqError

MOST_ALIASED = 100_000_000


class _Loader(yaml.SafeLoader):
    """Keeps as written what YAML would guess at: `1.10`, `010`, `no` or a date is text in `env`,
    in a command and in a name."""

    _TEXT = frozenset(("command", "name", "group", "cwd", "pool", "project", "image"))
    _TEXT |= {"volumes", "secrets", "from", "to"}
    _MAPS_OF_TEXT = frozenset(("env", "attributes", "labels"))
    _QUANTITIES = frozenset(("cpu", "memory", "timeout"))

    def construct_document(self, node: yaml.Node) -> Any:
        sizes: dict[int, int] = {}
        if _expanded_size(node, sizes) > MOST_ALIASED + 8 * node.end_mark.index:
            raise yaml.MarkedYAMLError(
                problem=f"its aliases stand for over {MOST_ALIASED:,} characters"
            )
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        _refuse_repeats(node)
        self.flatten_mapping(node)
        mapping: dict[Hashable, Any] = {}
        for key, value in node.value:
            name = _as_text(key)
            as_written = name in self._TEXT | self._MAPS_OF_TEXT | self._QUANTITIES
            if as_written and not value.tag.endswith(":null"):
                mapping[name] = self._text_in(value)
            elif name == "after" and isinstance(value, yaml.SequenceNode):
                mapping[name] = [_as_parent(item) for item in value.value]
            else:
                mapping[name] = self.construct_object(value, deep=True)
        return mapping

    def _text_in(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [_as_text(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            _refuse_repeats(node)
            self.flatten_mapping(node)
            return {_as_text(key): _as_text(value) for key, value in node.value}
        return node.value


class _SettingsLoader(_Loader):
    """`2:00:00` is then refused as a duration, where YAML would make it a number."""

    _TEXT = frozenset(("name", "users", "projects", "partition", "account", "namespace", "image"))
    _TEXT |= {"worker_args", "sbatch_args", "value", "time_limit", "idle_timeout", "boot_timeout"}
    _MAPS_OF_TEXT = frozenset(("labels", "annotations", "nodeSelector"))
    _QUANTITIES = frozenset(("cpu", "memory"))


def _expanded_size(node: yaml.Node, sizes: dict[int, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 4
    if id(node) not in sizes:
        inner = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes[id(node)] = 4 + sum(_expanded_size(child, sizes) for child in inner)
    return sizes[id(node)]


def _as_text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise yaml.MarkedYAMLError(problem="expected text; quote it", problem_mark=node.start_mark)
    return str(node.value)


def _as_parent(node: yaml.Node) -> str | int:
    text = _as_text(node)
    is_id = node.tag.endswith(":int") and text.isdecimal() and not text.startswith("0")
    return int(text) if is_id else text


def _refuse_ambiguous_parents(jobs: list[Any]) -> None:
    jobs = [job for job in jobs if isinstance(job, dict)]
    names = {job["name"] for job in jobs if isinstance(job.get("name"), str)}
    for job in jobs:
        for parent in job["after"] if isinstance(job.get("after"), list) else ():
            if isinstance(parent, int) and str(parent) in names:
                raise FairqError(f"after: {parent} is both an id and a name; quote it for the name")


def _refuse_repeats(node: yaml.MappingNode) -> None:
    if getattr(node, "checked", False):  # Flattening has since merged others' keys into it.
        return
    node.checked = True  # type: ignore[attr-defined]
    seen = set()
    for key, _ in node.value:
        if _as_text(key) in seen:
            problem = f"the key {key.value} is given twice"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)


def _read(path: Path, loader: type[yaml.SafeLoader]) -> Any:
    content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    try:
        if path.suffix.lower() == ".json":
            return json.loads(content, parse_constant=str)
        return yaml.load(content, loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = " ".join(filter(None, (error.context, error.problem)))
        raise FairqError(f"{path}{line}: {cause}") from None
    except RecursionError:
        raise FairqError(f"{path}: it is nested too deeply, or contains itself") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise FairqError(f"{path}: {' '.join(str(error).split())}") from None


def read_settings(path: Path) -> dict[str, Any]:
    if isinstance(settings := _read(path, _SettingsLoader), dict):
        return settings
    raise FairqError(f"{path}: expected a mapping of settings")


def read_batch(path: Path) -> dict[str, Any]:
    batch = _read(path, _Loader)
    if not isinstance(batch, dict) or not isinstance(batch.get("jobs"), list):
        raise FairqError(f"{path}: expected a mapping with a list under `jobs`")
    if path.suffix.lower() != ".json":
        _refuse_ambiguous_parents(batch["jobs"])
    return batch
