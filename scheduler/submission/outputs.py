"""Refuses jobs that would overwrite each other's outputs."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice

from ..model import Problem, invalid
from ..model.specs import JobSpec, Transfer
from ..model.variables import expand_path
from ..text.places import is_relative, is_spelled_as_directory
from .parents import EntryParents

# The searches of one submission end here, and what is left is allowed.
MOST_STEPS = 20_000_000
# They stand for the variables, whose values are not known yet. No path has a NUL.
_RANK, _INDEX, _JOB_ID = "\0FAIRQ_RANK", "\0FAIRQ_INDEX", "\0FAIRQ_JOB_ID"
_ONLY_ONE = range(1)
_NEEDLESS = re.compile(r"/\.(?=/)|(?<!:)/(?=/)|(?:(?<=^batch:)|(?<=^shared:))(?:\.?/)+")


class Outputs:
    def __init__(self) -> None:
        # By target, the entries that write it, each with its ranks if those are in the name.
        self._writers: dict[str, list[tuple[int, str, range]]] = {}

    def add(self, index: int, job: JobSpec) -> Iterator[None]:
        variables = (job.exported or {}) | (job.env or {})
        transfers = {f"outputs[{number}].to": each for number, each in enumerate(job.outputs)}
        for field, transfer in (transfers | _stream_files(job)).items():
            for target in _files_of(transfer, variables):
                ranks = range(job.first_rank, job.first_rank + job.count)
                if not (is_by_rank := _RANK in target or _INDEX in target) and job.count > 1:
                    raise _refusal(index, field, f"all its {job.count:,} jobs", target)
                if _INDEX in target:
                    target += f"\n{job.indices}"
                writer = (index, field, ranks if is_by_rank else _ONLY_ONE)
                self._writers.setdefault(target, []).append(writer)
                yield

    def check(self, parents: EntryParents) -> Iterator[None]:
        """Two entries may write one file only if one of them runs after the other."""
        return islice(self._compare(parents), MOST_STEPS)

    def _compare(self, parents: EntryParents) -> Iterator[None]:
        for target, writers in self._writers.items():
            writers.sort(key=lambda writer: writer[2].start)
            latest = writers[0]
            for writer in writers[1:]:
                (other, _, theirs), (index, field, ranks) = latest, writer
                if other != index and ranks.start < theirs.stop:
                    is_ordered = (yield from parents.waits_for(index, other)) or (
                        yield from parents.waits_for(other, index)
                    )
                    if not is_ordered:
                        raise _refusal(index, field, f"this and jobs[{other}]", target)
                latest = writer if ranks.stop >= theirs.stop else latest
                yield
            yield
        while self._writers:  # Freeing a million at once would be a long pause.
            self._writers.popitem()
            yield


def _stream_files(job: JobSpec) -> dict[str, Transfer]:
    """Those outside its scratch. An `open_mode` says that the user knows of any other writers."""
    if job.open_mode:
        return {}
    found = {}
    for field, path in job.stream_files.items():
        path = posixpath.join(job.cwd or "", path) if is_relative(path) else path
        if field != "stdin_file" and not (is_relative(path) or path.startswith("/dev/")):
            found[field] = Transfer(field, path, "target")
    return found


def _files_of(transfer: Transfer, variables: dict[str, str]) -> Iterator[str]:
    """Its targets that another job could have too. What is spelled as a directory merges."""

    def expand(place: str) -> str:
        return expand_path(place, lambda name: variables.get(name, f"\0{name}"))

    for source in transfer.sources:
        name, target = source.rpartition("/")[2], transfer.to.removeprefix("file://")
        if is_spelled_as_directory(transfer) or transfer.to_is == "infer":
            target += f"/{name}"
        target = re.sub(r"(?<=/)[^/]+/\.\./", "", _NEEDLESS.sub("", expand(target)))
        if name not in ("", ".") and _JOB_ID not in target and not target.startswith("/dev/null"):
            yield target


def _refusal(index: int, field: str, who: str, target: str) -> Problem:
    shown = target.partition("\n")[0].replace("\0", "$")[:200]
    if field.startswith("outputs"):
        other = "merge directories, end the source in /"
    else:
        other = "share the file, set open_mode to append"
    cause = (
        f"{who} would write {shown}, and only the last one's would remain. Put $FAIRQ_RANK or "
        "$FAIRQ_JOB_ID in the name, or {} with --each, or a {column} with --sheet. "
        f"To {other}"
    )
    return invalid(f"jobs[{index}].{field}", cause, "outputs_collide")
