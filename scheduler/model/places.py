"""How the ends of a transfer are written."""

import re

from .decoding import parse_field
from .errors import invalid
from .specs import JobSpec

BATCH = "batch:"
# Kept for a project, or in `default` for each user.
SHARED = "shared:"

_URL = re.compile(r"[a-z][a-z0-9+]*://")


def is_url(place: str) -> bool:
    return bool(_URL.match(place))


def is_relative(place: str) -> bool:
    return not (place.startswith(("/", BATCH, SHARED)) or is_url(place))


def inner_path(path: str) -> str:
    """A path beneath some root, which is "", without its needless parts."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts or "\0" in path:
        raise ValueError(f"{path[:80]!r} contains .. or a NUL")
    return "/".join(parts)


def check_transfers(path: str, job: JobSpec) -> None:
    for kind, transfers in (("inputs", job.inputs), ("outputs", job.outputs)):
        for index, transfer in enumerate(transfers):
            field = f"{path}.{kind}[{index}]"
            if transfer.to_is == "target" and len(transfer.sources) > 1:
                raise invalid(field, "several sources cannot go onto one target")
            for source in transfer.sources:
                _check_end(f"{field}.from", source, is_jobs_side=kind == "outputs")
            _check_end(f"{field}.to", transfer.to, is_jobs_side=kind == "inputs")


def _check_end(field: str, place: str, is_jobs_side: bool) -> None:
    if is_jobs_side != is_relative(place):
        outside = "batch:PATH, shared:PATH, a URL, or absolute"
        wanted = "relative to $FAIRQ_IO" if is_jobs_side else outside
        raise invalid(field, f"must be {wanted}, not {place[:80]!r}")
    if is_jobs_side or place.startswith((BATCH, SHARED)):
        parse_field(field, inner_path, place if is_jobs_side else place.partition(":")[2])
