"""Which jobs of a submission an earlier batch has already done.

A job's fingerprint has two digests: of its own work, and of that with the work of all that it
follows. So a change reaches all that comes after it, and so does a parent that is added or removed.
A batch that leaves jobs out stores the fingerprints of the whole, as its own specs no longer tell.
"""

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from hashlib import blake2b
from itertools import repeat
from operator import attrgetter
from typing import TypeVar

import msgspec

from ..model.specs import ROW, JobSpec
from .parents import EntryParents, Named, Parent, Part, parents_of
from .retry import Selection

T = TypeVar("T")
Steps = Generator[None, None, T]

NAMES_KEPT = 20

# One byte says whether the job is done.
_OWN, _WHOLE, _SIZE = slice(1, 17), slice(17, 33), 33
# These say where and when a job runs, or how it is shown. Any other field is of its work.
_NOT_WORK = """attributes group count first_rank array_size after after_each after_until always_run
    cpu memory gpus disk timeout pool labels regions max_attempts retries preemptible max_running
    umask exported always_copy_outputs hail resources signal instances avoid_instances""".split()  # noqa: SIM905
_work_of = attrgetter(*(name for name in JobSpec.__struct_fields__ if name not in _NOT_WORK))
_OF_A_LOGIN = re.compile(
    r"PATH|DISPLAY|XAUTHORITY|WINDOW\w*|STY|LS_COLORS|LINES|COLUMNS"
    r"|(SSH|XDG_SESSION|DBUS|TERM|TMUX|VSCODE|GPG_TTY)\w*"
)
_encode = msgspec.json.Encoder(order="deterministic").encode


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def _own_digests(job: JobSpec) -> Iterator[bytes]:
    """A row or a line is the same work wherever in its file it stands, unless it asks where."""
    exported = {n: v for n, v in (job.exported or {}).items() if not _OF_A_LOGIN.fullmatch(n)}
    row = (job.attributes or {}).get(ROW, exported.get("FAIRQ_LINE"))
    work = _encode((_work_of(job), exported, row))
    if row is not None and job.count == 1 and not re.search(rb"FAIRQ_(RANK|COUNT)", work):
        return iter([_digest(work)])
    work, ranks = _digest(work), range(job.first_rank, job.first_rank + job.count)
    return (_digest(b"%b %d %d" % (work, rank, job.size)) for rank in ranks)


def _names_its_ids(job: JobSpec) -> bool:
    """They differ in the new batch, so what it wrote is not where the others would look."""
    return bool(re.search(rb"FAIRQ_(BATCH|JOB)_ID", _encode(_work_of(job))))


class Fingerprints:
    """Of jobs that are numbered from 1."""

    def __init__(self, stored: bytearray) -> None:
        self.stored = stored

    def __len__(self) -> int:
        return len(self.stored) // _SIZE

    def _of(self, job_id: int) -> bytes:
        return bytes(self.stored[(job_id - 1) * _SIZE : job_id * _SIZE])

    def is_done(self, job_id: int) -> bool:
        return bool(self.stored[(job_id - 1) * _SIZE])

    def set_done(self, job_id: int, is_done: bool) -> None:
        self.stored[(job_id - 1) * _SIZE] = is_done

    def done(self) -> Steps[set[bytes]]:
        found = set()
        for job_id in range(1, len(self) + 1):
            if self.is_done(job_id):
                found.add(self._of(job_id)[_WHOLE])
            yield
        return found

    def take_outcomes(self, batch: Selection) -> Steps[None]:
        """Those that are not done are the batch's first jobs, of which the chosen ones failed."""
        outcomes = (ok for first in batch.entries for ok in _successes(batch, first))
        for job_id in range(1, len(self) + 1):
            if not self.is_done(job_id):
                self.set_done(job_id, next(outcomes))
            yield

    def take_retry(self, retry: Selection) -> Steps[None]:
        """A retry's jobs have fewer parents, so they are known by their own work. Of several that
        are alike, all are done or none."""
        outcomes: dict[bytes, bool] = {}
        for first, job in retry.entries.items():
            for own, is_success in zip(_own_digests(job), _successes(retry, first), strict=True):
                outcomes[own] = is_success and outcomes.get(own, True)
                yield
        for job_id in range(1, len(self) + 1):
            self.set_done(job_id, outcomes.get(self._of(job_id)[_OWN], self.is_done(job_id)))
            yield

    @classmethod
    def of(cls, batch: Selection, done: set[bytes]) -> "Steps[Fingerprints]":
        """A job is done if its digest is among `done`, and so are all that it follows."""
        parents = yield from _parents(batch)
        entries = parents.entries
        made = cls(bytearray(_SIZE * (entries[-1].ids.stop - 1 if entries else 0)))
        # For each parent, the sum of its jobs' digests, in which order does not count.
        totals: dict[Parent, tuple[int, bool]] = {}
        alike = Counter[bytes]()
        for index in parents.in_order(range(len(entries))):
            if index is not None:
                yield from made._add(parents, index, batch, totals, alike, done)
            yield
        return made

    def _add(
        self,
        parents: EntryParents,
        index: int,
        batch: Selection,
        totals: dict[Parent, tuple[int, bool]],
        alike: Counter[bytes],
        done: set[bytes],
    ) -> Iterator[None]:
        entry, arrays = parents.entries[index], []
        shared, may_be_done = 0, not _names_its_ids(job := batch.entries[entry.first])
        for parent in dict.fromkeys(parents.afters.get(index, ())):
            if isinstance(parent, Named) and parent.each:
                arrays.append(parents.array(parent, index))
                continue
            if parent not in totals:
                ids = (i for member in parents.members(parent) for i in parents.entries[member].ids)
                totals[parent] = yield from self._total(
                    [parent] if isinstance(parent, int) else ids
                )
            shared, may_be_done = shared + totals[parent][0], may_be_done and totals[parent][1]
            yield
        for rank, own in zip(entry.ranks, _own_digests(job), strict=True):
            one = range(rank, rank + 1)
            paired = (part.id_of(rank) for array in arrays for part, _ in array.having(one))
            total, are_done = yield from self._total(paired)
            whole = _digest(b"%b %d" % (own, shared + total))
            alike[whole] += 1
            whole = _digest(b"%b %d" % (whole, alike[whole]))
            is_done = may_be_done and are_done and whole in done
            at = (entry.id_of(rank) - 1) * _SIZE
            self.stored[at : at + _SIZE] = bytes([is_done]) + own + whole
            yield

    def _total(self, ids: Iterable[int]) -> Steps[tuple[int, bool]]:
        total, are_done = 0, True
        for fingerprint in map(self._of, ids):
            total += int.from_bytes(fingerprint[_WHOLE])
            are_done &= bool(fingerprint[0])
            yield
        return total, are_done


def _successes(batch: Selection, first: int) -> Iterator[bool]:
    at = first
    for run in batch.runs.get(first, ()):
        yield from repeat(True, run.start - at)
        yield from repeat(False, len(run))
        at = run.stop
    yield from repeat(True, first + batch.entries[first].count - at)


def _parents(batch: Selection) -> Steps[EntryParents]:
    parts: list[Part] = []
    last_of_update: dict[int, int] = {}
    for first, job in batch.entries.items():
        parts.append(Part.of(first, job))
        last_of_update[batch.updates[first]] = first + job.count - 1
        yield
    parents = EntryParents(parts)
    for index, (first, job) in enumerate(batch.entries.items()):
        if job.after or job.after_each:
            parents.afters[index] = parents_of(job, last_of_update[batch.updates[first]])
        yield
    yield from parents.index_names()
    return parents


def choose_the_rest(batch: Selection, known: Fingerprints) -> Steps[dict[str, int]]:
    """Choose the jobs that are not done, and return how many of each name are left out."""
    left_out = Counter[str]()
    for first, job in batch.entries.items():
        for job_id in range(first, first + job.count):
            if known.is_done(job_id):
                has_place = job.name in left_out or len(left_out) < NAMES_KEPT
                left_out[job.name if job.name and has_place else ""] += 1
            else:
                batch.choose(first, job_id)
            yield
    return dict(left_out)
