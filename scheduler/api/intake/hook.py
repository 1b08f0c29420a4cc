"""The operator's function that sees all work first, as it comes in or is changed."""

import importlib
import runpy
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from ...model import FairqError, Problem
from ...model.decoding import convert, decode, parse_field
from ...model.quantities import parse_cpu, parse_duration, parse_size
from ...model.specs import BatchSpec, Quantity
from ...runtime.fairness import Threads
from ..http.services import Hook

_threads = Threads("admission", each=2, total=16)
# How each is read, and how many of our own units make one of the hook's.
_AMOUNTS: dict[str, tuple[Callable[[Any], int], int]] = {
    "cpu": (parse_cpu, 1000),
    "memory": (parse_size, 1),
    "disk": (parse_size, 1),
    "timeout": (parse_duration, 1000),
}
_any_object = msgspec.json.Decoder(dict[str, Any])
_batch = msgspec.json.Decoder(BatchSpec)


def load_hook(reference: str) -> Hook:
    source, _, name = reference.rpartition(":")
    if not source:
        raise FairqError("--admission-hook must be MODULE:FUNCTION or FILE.py:FUNCTION")
    try:
        is_file = source.endswith(".py")
        found = runpy.run_path(source) if is_file else vars(importlib.import_module(source))
    except Exception as error:  # It is the operator's code, and may raise anything.
        raise FairqError(f"--admission-hook: cannot load {source}: {error!r}") from error
    if not callable(found.get(name)):
        raise FairqError(f"--admission-hook: {source} has no function {name}")
    hook: Hook = found[name]
    return hook


async def apply_hook(hook: Hook | None, spec: BatchSpec, user: str) -> BatchSpec:
    """The batch as the hook leaves it. It runs in a thread, so it may block."""
    return await _threads.do(_apply, hook, spec, user) if hook else spec


def _apply(hook: Hook, spec: BatchSpec, user: str) -> BatchSpec:
    batch = _without_nulls(decode(_any_object, msgspec.json.encode(spec)))
    if not all(isinstance(job, dict) for job in batch["jobs"]):
        return spec  # Planning will refuse it, and name the entry.
    batch["jobs"] = list(map(_without_nulls, batch["jobs"]))
    unreadable = _parse_amounts(batch["jobs"])
    try:
        rewritten = hook(batch, user)
    except (ValueError, PermissionError) as refusal:
        raise Problem(422, "refused", str(refusal)) from None
    except TypeError as error:
        if unreadable:  # The hook expected a number, so the mistake is the user's.
            raise unreadable[0] from error
        raise
    batch = batch if rewritten is None else rewritten
    for job in batch.get("jobs", ()):
        for name in job.keys() & {"memory", "disk"}:
            job[name] = _each(job[name], _with_unit)
    return decode(_batch, msgspec.json.encode(batch))


def _with_unit(size: object) -> object:
    return f"{round(size)}B" if isinstance(size, int | float) else size


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _each(value: Any, change: Callable[[Any], Any]) -> Any:
    return list(map(change, value)) if isinstance(value, list) else change(value)


def _parse_amounts(jobs: list[dict[str, Any]]) -> list[Problem]:
    """Turn them into cores, bytes and seconds. What cannot be read stays as text, since the hook
    may know what it means. Gives the refusal of each such value."""
    unreadable = []
    for index, job in enumerate(jobs):
        for name in job.keys() & _AMOUNTS.keys():
            try:
                job[name] = _each(job[name], partial(_amount, f"jobs[{index}].{name}", name))
            except Problem as problem:
                unreadable.append(problem)
                job[name] = _each(job[name], str)  # Or a bare number would come back as bytes.
    return unreadable


def _amount(field: str, name: str, written: object) -> float:
    parse, unit = _AMOUNTS[name]
    amount = parse_field(field, parse, convert(written, Quantity, field))
    return amount / unit if amount % unit else amount // unit
