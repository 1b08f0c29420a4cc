"""How a job's directory, and the ends of its transfers, are written."""

import re
from collections.abc import Iterator

from ..model import variables
from ..model.decoding import parse_field
from ..model.errors import invalid
from ..model.specs import JobSpec, Transfer

BATCH = "batch:"
# Kept for a project, or in `default` for each user.
SHARED = "shared:"
# What fairq itself keeps in a batch's storage; and there, what jobs have made in their workdirs.
OWN_FILES, CREATED = f"{BATCH}.fairq/", "created"
NODE_RANK = "FAIRQ_NODE_RANK"

_URL = re.compile(r"[a-z][a-z0-9+]*://")


def is_url(place: str) -> bool:
    return bool(_URL.match(place))


def is_relative(place: str) -> bool:
    is_anchored = place.startswith(("/", BATCH, SHARED)) or is_url(place)
    return not is_anchored and variables.after_home(place) is None


def inner_path(path: str) -> str:
    """A path beneath some root, which is "", without its needless parts."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts or "\0" in path:
        raise ValueError(f"{path[:80]!r} contains .. or a NUL")
    return "/".join(parts)


def is_spelled_as_directory(transfer: Transfer) -> bool:
    """Whether its sources go into `to`, whatever is there."""
    if transfer.to_is in ("target", "directory"):
        return transfer.to_is == "directory"
    to = transfer.to.removeprefix(BATCH).removeprefix(SHARED)
    return isinstance(transfer.source, list) or f"/{to}".endswith(("/", "/."))


def is_for_each_node(transfer: Transfer) -> bool:
    """Whether the members of a gang each have a place of their own for it."""
    places = (transfer.to, *(transfer.sources if is_spelled_as_directory(transfer) else ()))
    return any(map(has_node_rank, places))


def has_node_rank(place: str) -> bool:
    return NODE_RANK in map(variables.bare_name, variables.names_in(place))


def _ends(job: JobSpec) -> Iterator[tuple[str, str, bool]]:
    """Each one's field, its place, and whether it is on the job's side."""
    for kind, transfers in (("inputs", job.inputs), ("outputs", job.outputs)):
        for index, transfer in enumerate(transfers):
            for source in transfer.sources:
                yield f"{kind}[{index}].from", source, kind == "outputs"
            yield f"{kind}[{index}].to", transfer.to, kind == "inputs"


def check_places(path: str, job: JobSpec, has_memory: bool) -> Iterator[None]:
    """Refuse a job whose paths are wrong. It yields after each end of a transfer."""
    for kind, transfers in (("inputs", job.inputs), ("outputs", job.outputs)):
        for index, transfer in enumerate(transfers):
            if transfer.to_is == "target" and len(transfer.sources) > 1:
                raise invalid(
                    f"{path}.{kind}[{index}]", "several sources cannot go onto one target"
                )
    if job.workdir and is_relative(job.workdir):
        cause = "must be where a tar archive is, such as batch:code.tar.gz. To send a folder, use"
        raise invalid(f"{path}.workdir", f"{cause} the command line or the SDK")
    if job.cwd and "$" in job.cwd:
        _check_variables(f"{path}.cwd", job.cwd, job, has_memory)
    for field, place in job.stream_files.items():
        if is_url(place) or place.startswith((BATCH, SHARED)):
            raise invalid(f"{path}.{field}", "must be a file as the job sees it, and not a store's")
        _check_variables(f"{path}.{field}", place, job, has_memory)
    if job.run_on == "first" and any(map(is_for_each_node, job.outputs)):
        raise invalid(f"{path}.outputs", f"with run_on: first, no other node copies ${NODE_RANK}")
    for field, place, is_jobs_side in _ends(job):
        if "$" in place and not job.hail:
            _check_variables(f"{path}.{field}", place, job, has_memory)
        _check_end(f"{path}.{field}", place, is_jobs_side)
        yield


def _check_variables(field: str, place: str, job: JobSpec, has_memory: bool) -> None:
    known = (
        variables.OF_EVERY_JOB,
        ["FAIRQ_NODE"],
        ["FAIRQ_SLURM_ID", "FAIRQ_SLURM_NODE"] if job.slurm else [],
        ["FAIRQ_INDEX"] if job.indices else [],
        ["FAIRQ_MEMORY"] if has_memory else [],
        ["FAIRQ_NODES", NODE_RANK] if job.nodes > 1 else [],
        job.env or (),
        job.exported or (),
    )
    for written in variables.names_in(place):
        name = variables.bare_name(written)
        if not (name.startswith("FAIRQ_") and any(name in names for names in known)):
            cause = (
                f"${written[:64]} has no value here: a path takes only a leading ~ or $HOME, and "
                "the job's FAIRQ_ variables. Write it out, or write $$ for a real $"
            )
            raise invalid(field, cause)


def _check_end(field: str, place: str, is_jobs_side: bool) -> None:
    if is_jobs_side != is_relative(place):
        outside = "batch:PATH, shared:PATH, a URL, or absolute"
        wanted = "relative to $FAIRQ_IO" if is_jobs_side else outside
        raise invalid(field, f"must be {wanted}, not {place[:80]!r}")
    if is_jobs_side or place.startswith((BATCH, SHARED)):
        parse_field(field, inner_path, place if is_jobs_side else place.partition(":")[2])
