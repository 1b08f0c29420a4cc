"""What a job's work is, so that a resume can know it again in another batch.

A fingerprint has two digests: of the job's own work, and of that with the work of all that it
follows. So a parent that is changed, added or removed shows in all that comes after it.
"""

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from hashlib import blake2b
from operator import attrgetter
from typing import TypeVar

import msgspec
from msgspec import Struct

from ..model.files import FileRecord, FileUse
from ..model.specs import ROW, JobSpec, around_row, step_name
from ..text.late_names import has_late_names
from ..text.named_files import is_watched
from .parents import Array, EntryParents, Named, Parent, Part, parents_of
from .retry import Selection

T = TypeVar("T")
Steps = Generator[None, None, T]

# These fields say where and when a job runs, or how it is shown. Any other is part of its work.
_NOT_WORK = """attributes group count first_rank array_size after after_each after_until always_run
    cpu memory gpus disk timeout pool labels regions max_attempts retries preemptible max_running
    umask exported always_copy_outputs hail resources signal instances avoid_instances""".split()  # noqa: SIM905
_work_of = attrgetter(*(name for name in JobSpec.__struct_fields__ if name not in _NOT_WORK))
# These variables belong to a login session, and not to a job's work. Each is named in full, since
# any other variable may be one of a job's settings.
_OF_A_LOGIN = frozenset(
    """PATH DISPLAY WAYLAND_DISPLAY XAUTHORITY WINDOW WINDOWID WINDOWPATH STY LS_COLORS LINES
    COLUMNS GPG_TTY SSH_AGENT_PID SSH_AUTH_SOCK SSH_CLIENT SSH_CONNECTION SSH_TTY TERM TERMCAP
    TERM_PROGRAM TERM_PROGRAM_VERSION TERM_SESSION_ID TMUX TMUX_PANE XDG_SESSION_CLASS
    XDG_SESSION_ID XDG_SESSION_TYPE DBUS_SESSION_BUS_ADDRESS VSCODE_IPC_HOOK_CLI
    VSCODE_GIT_IPC_HANDLE VSCODE_GIT_ASKPASS_MAIN VSCODE_GIT_ASKPASS_NODE""".split()  # noqa: SIM905
)
_asks_where = re.compile(rb"FAIRQ_(RANK|COUNT)").search
_has_its_id = re.compile(rb"FAIRQ_(BATCH|JOB)_ID").search
_encode = msgspec.json.Encoder(order="deterministic").encode


class Fingerprint(Struct, array_like=True, gc=False):
    """One job of a whole submission. `label` stays the same when its work changes. `depth` counts
    the jobs on the longest way to it. `files` are of its last attempt, and `made` are those that it
    created in an earlier batch. One that `is_done` succeeded, here or in an earlier batch."""

    own: bytes
    whole: bytes
    label: str
    always_runs: bool
    depth: int = 0
    is_done: bool = False
    files: FileRecord | None = None
    made: tuple[FileUse, ...] = ()


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def row_of(job: JobSpec) -> str | None:
    """The row of a sheet, or the line of a list, that the job is for."""
    row = job.attributes.get(ROW) if job.attributes else None
    return job.exported.get("FAIRQ_LINE") if row is None and job.exported else row


def step_of(job: JobSpec) -> str:
    """The job's name, without its row if that is a part of it."""
    name, row = job.name or "", row_of(job)
    if not row:
        return name
    # The row may be joined to a word, as in `chr7`.
    return step_name(*around_row(name, row) or name.split(row))


def own_fingerprints(job: JobSpec) -> Iterator[Fingerprint]:
    """A row or a line is the same work wherever in its file it stands, unless it asks where."""
    exported, row, name = job.exported, row_of(job), job.name or ""
    if exported and not _OF_A_LOGIN.isdisjoint(exported):
        exported = {n: value for n, value in exported.items() if n not in _OF_A_LOGIN}
    work = _encode((_work_of(job), exported or None, row))
    own = _digest(work)
    # What a job wrote under its ids is not where the jobs of another batch would look.
    repeats = bool(_has_its_id(work)) or not is_watched(job) or has_late_names(job.command)
    if row is not None and job.count == 1 and not _asks_where(work):
        yield Fingerprint(own, own, f"{name}\0{row}", repeats)
        return
    for rank in range(job.first_rank, job.first_rank + job.count):
        ranked = _digest(b"%b %d %d" % (own, rank, job.size))
        place = row if row is not None and job.count == 1 else f"{row or ''}\0{rank}"
        yield Fingerprint(ranked, ranked, f"{name}\0{place}", repeats)


class Pipeline:
    """A batch's jobs, which are numbered from 1, with what each follows."""

    def __init__(self, batch: Selection) -> None:
        self.batch, self.prints = batch, list[Fingerprint]()
        self._parts: list[Part] = []
        self._parents = EntryParents(self._parts)
        # The entries that have parents, each after those.
        self._order: list[int] = []

    def build(self) -> Steps["Pipeline"]:
        batch, parents = self.batch, self._parents
        last_of_update: dict[int, int] = {}
        for first, job in batch.entries.items():
            self._parts.append(Part.of(first, job))
            last_of_update[batch.updates[first]] = first + job.count - 1
            for each in own_fingerprints(job):
                self.prints.append(each)
                yield
        for index, (first, job) in enumerate(batch.entries.items()):
            if job.after or job.after_each:
                parents.afters[index] = parents_of(job, last_of_update[batch.updates[first]])
                yield
        if parents.afters:
            yield from parents.index_names()
            for found in parents.in_order(parents.afters):
                if found in parents.afters:
                    self._order.append(found)
                yield
        yield from self._add_parents()
        return self

    def spec_of(self, job_id: int) -> tuple[JobSpec, int]:
        """The job's entry, and its rank."""
        part = self._parts[self._parents.index_of(job_id)]
        return self.batch.entries[part.first], part.rank + job_id - part.first

    def _links(self, index: int) -> tuple[list[Parent], list[Array]]:
        """The parents of all an entry's jobs, and the arrays that it follows job by job."""
        shared, arrays = [], []
        for parent in dict.fromkeys(self._parents.afters.get(index, ())):
            if isinstance(parent, Named) and parent.each:
                arrays.append(self._parents.array(parent, index))
            else:
                shared.append(parent)
        return shared, arrays

    def ids_of(self, parent: Parent) -> Iterable[int]:
        if isinstance(parent, int):
            return (parent,)
        return (i for member in self._parents.members(parent) for i in self._parts[member].ids)

    def followers(self) -> Iterator[tuple[Sequence[Parent], Iterator[tuple[int, list[int]]]]]:
        """For each entry that has parents, after those: the parents that its jobs share, and each
        job with the ids of the parents that are its own."""
        for index in self._order:
            shared, arrays = self._links(index)
            yield shared, _paired(self._parts[index], arrays)

    def parents_of(self, job_id: int) -> Iterator[int]:
        shared, arrays = self._links(self._parents.index_of(job_id))
        job, rank = self.spec_of(job_id)
        yield from next(_paired(Part(job_id, 1, job.name, rank, job.size), arrays))[1]
        for parent in shared:
            yield from self.ids_of(parent)

    def _add_parents(self) -> Steps[None]:
        """Digests are summed, since the order of a job's parents does not count."""
        prints, totals = self.prints, dict[Parent, tuple[int, int]]()
        for shared, jobs in self.followers():
            for parent in (parent for parent in shared if parent not in totals):
                total = depth = 0
                for each in (prints[job_id - 1] for job_id in self.ids_of(parent)):
                    total, depth = total + int.from_bytes(each.whole), max(depth, each.depth)
                    yield
                totals[parent] = total, depth
            total = sum(totals[parent][0] for parent in shared)
            depth = max((totals[parent][1] for parent in shared), default=0)
            for job_id, own in jobs:
                each, theirs = prints[job_id - 1], [prints[parent - 1] for parent in own]
                summed = total + sum(int.from_bytes(parent.whole) for parent in theirs)
                each.whole = _digest(b"%b %d" % (each.own, summed))
                each.depth = 1 + max([depth, *(parent.depth for parent in theirs)])
                yield
        alike = Counter[bytes]()
        for each in prints:
            if count := alike.get(each.whole, 0):
                alike[each.whole], each.whole = count + 1, _digest(b"%b %d" % (each.whole, count))
            else:
                alike[each.whole] = 1
            yield


def _paired(part: Part, arrays: list[Array]) -> Iterator[tuple[int, list[int]]]:
    for rank in part.ranks:
        one = range(rank, rank + 1)
        yield part.id_of(rank), [p.id_of(rank) for array in arrays for p, _ in array.having(one)]
