"""The operator's function that sees each submission first."""

import importlib
import runpy
from collections.abc import Callable
from typing import Any

import msgspec

from ...model import FairqError, Problem
from ...model.decoding import decode
from ...model.specs import BatchSpec
from ...storage.threads import Threads

Hook = Callable[[dict[str, Any], str], dict[str, Any] | None]

_threads = Threads("admission", each=2, total=16)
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


async def admit(hook: Hook, spec: BatchSpec, user: str) -> BatchSpec:
    """The batch as the hook leaves it. It runs in a thread, so it may block."""
    batch = decode(_any_object, msgspec.json.encode(spec))
    for job in batch["jobs"]:
        if not isinstance(job, dict):
            return spec  # Planning will refuse it, and name the entry.
    try:
        rewritten = await _threads.do(hook, batch, user)
    except (ValueError, PermissionError) as refusal:
        raise Problem(422, "refused", str(refusal)) from None
    return decode(_batch, msgspec.json.encode(batch if rewritten is None else rewritten))
