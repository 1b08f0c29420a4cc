"""Which jobs of a submission have to run, given what an earlier batch did, and why each does.

A batch that leaves jobs out stores the fingerprints of the whole, as its own specs no longer tell.
"""

import posixpath
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

from ..model import invalid
from ..model.files import EXISTENCE, PATTERN, READ, REMOVED, WRITTEN, FileUse
from ..model.specs import REASON, JobSpec, with_row
from ..model.variables import expand_path, expand_value
from ..text.indices import Indices
from ..text.named_files import named_by
from ..text.places import BATCH
from .covers import Covers, folders_above, path_of
from .file_changes import GONE, Findings, Now, Rework, Touch, is_made_by
from .fingerprints import Fingerprint, Pipeline, Steps, row_of, step_of
from .outdated import Outdated, jobs_to_move
from .parents import Parent

NAMES_KEPT = 20
# Each round finds the jobs that must make again what those of the last round need.
MOST_ROUNDS = 20
PARENTS_ASKED = 1_000
LONGEST_SCRIPT_READ = 64 * 2**10
MOST_ATTRIBUTES = 256
_OTHER_PARENTS = "it follows other jobs than before"


class Resume:
    """Jobs of the submission are known by `job_id`, and those of the earlier batch as `old`."""

    def __init__(self, new: Pipeline, history: Sequence[Fingerprint]) -> None:
        self.new, self._history = new, history
        # Why each job runs, or None while it is left out.
        self._why: list[str | None] = [None] * len(new.prints)
        # For each old job, the new one that does the same work after the same parents.
        self.same: dict[int, int] = {}
        # These give the old and the new jobs by their labels. The second is filled on first use.
        self._by_label: dict[str, int] = {}
        self._labels: dict[str, int] = {}
        # What the jobs that are to run will need: paths and patterns, and the folders above those.
        self._needed, self._needed_in, self._read_for = Covers(), set[str](), set[int]()
        # Patterns and folders that jobs of both batches read, with the deepest such job of each.
        self._gathered, self._gatherers = Covers(), dict[str, int]()
        self._to_move: dict[Outdated, int] = {}

    def match(self, rerun: Sequence[str], doubt: str | None) -> Steps[None]:
        """Compare the specs. With a `doubt`, that is why every job runs."""
        by_whole, history = {}, self._history
        for old, each in enumerate(history, start=1):
            by_whole[each.whole] = self._by_label[each.label] = old
            yield
        for job_id, each in enumerate(self.new.prints, start=1):
            if old := by_whole.get(each.whole, 0):
                self.same[old] = job_id
            if doubt or not (old and history[old - 1].is_done) or each.always_runs:
                self._why[job_id - 1] = doubt or self._difference(each, old)
            yield
        yield from self._choose_named(rerun)

    def _difference(self, each: Fingerprint, old: int) -> str:
        if not (old := old or self._by_label.get(each.label, 0)):
            return "is new"
        if (before := self._history[old - 1]).own != each.own:
            return "its command, cells, variables or settings changed"
        if not before.is_done:
            return "has not succeeded"
        return "its files are known only as it runs" if each.always_runs else _OTHER_PARENTS

    def _choose_named(self, rerun: Sequence[str]) -> Steps[None]:
        unmatched = set(rerun)
        for first, job in self.new.batch.entries.items() if rerun else ():
            steps, row = {job.name or "", step_of(job)}, row_of(job)
            indices = Indices.parse(job.indices) if job.indices else range(job.size)
            for job_id, rank in enumerate(range(job.first_rank, job.first_rank + job.count), first):
                which = indices[rank] if row is None else row
                if found := {*steps, *(f"{s}={which}" for s in steps)}.intersection(rerun):
                    self._why[job_id - 1] = "you asked for it"
                    unmatched -= found
                yield
        if unmatched:
            steps = {step_of(job) for job in islice(self.new.batch.entries.values(), 100_000)}
            known = ", ".join(sorted(steps - {""})[:NAMES_KEPT]) or "not named"
            raise invalid("rerun", f"no job is {min(unmatched)[:80]!r}; the steps are {known}")

    def counterpart(self, old: int) -> int:
        """The new job that is most like an old one, or else the first."""
        return self.same.get(old) or self._new_by_label().get(self._history[old - 1].label, 1)

    def _new_by_label(self) -> dict[str, int]:
        if not self._labels:
            self._labels = {each.label: n for n, each in enumerate(self.new.prints, start=1)}
        return self._labels

    def is_kept(self, old: int) -> bool:
        return old in self.same and self._why[self.same[old] - 1] is None

    def _redo(self, old: int, place: str, what: str) -> bool:
        """Have an old job run again. Returns whether it was to be left out until now."""
        if was_kept := self.is_kept(old):
            job, _ = self.new.spec_of(self.same[old])
            shown = place.lstrip(PATTERN + EXISTENCE).removeprefix(f"{job.cwd}/") or "its files"
            self._why[self.same[old] - 1] = f"{shown[-200:]} {what}"
        return was_kept

    def decide(self, findings: Findings, now: Now) -> Steps[None]:
        for old, (place, what) in findings.stale.items():
            self._redo(old, place, what)
            yield
        for touch in findings.unmade:
            self._blame_parents(touch, findings.stale[touch.job][1])
            yield
        yield from self._spread()
        if len(self.same) < len(self._history):
            yield from self._find_unnamed_left_overs()
            yield from self._spread()
        reworks = findings.reworks
        for rounds_left in reversed(range(MOST_ROUNDS)):
            if any(rework.is_gone for rework in reworks):
                yield from self._read_needs()
            has_grown = False
            for rework in reworks:
                has_grown |= self._review(rework, is_certain=not rounds_left)
                yield
            if not has_grown:
                break
            yield from self._spread()
        yield from self._find_left_overs(now)
        yield from self._carry_over(findings)

    def _blame_parents(self, touch: Touch, what: str) -> None:
        """A file that no job names as its output was made by the parent that ran at its time."""
        job_id = self.same.get(touch.job)
        for parent in islice(self.new.parents_of(job_id), PARENTS_ASKED) if job_id else ():
            old = self._by_label.get(self.new.prints[parent - 1].label, 0)
            files = self._history[old - 1].files if old else None
            if files and files.began <= touch.use.after.changed_at <= files.ended:
                self._redo(old, touch.use.place, what)

    def _spread(self) -> Steps[None]:
        """Every job that follows one which runs must run too."""
        why, first_to_run = self._why, dict[Parent, int]()
        for shared, jobs in self.new.followers() if any(why) else ():
            for parent in (parent for parent in shared if parent not in first_to_run):
                first_to_run[parent] = next((n for n in self.new.ids_of(parent) if why[n - 1]), 0)
                yield
            common = next(filter(None, map(first_to_run.get, shared)), 0)
            for job_id, own in jobs:
                parent_id = next((n for n in own if why[n - 1]), common)
                if parent_id and why[job_id - 1] in (None, _OTHER_PARENTS):
                    why[job_id - 1] = f"follows {self._name(parent_id)}"
                yield

    def _name(self, job_id: int) -> str:
        job, rank = self.new.spec_of(job_id)
        name, row = job.name or "", row_of(job) or (str(rank) if job.size > 1 else "")
        return (with_row(name, row, "{} {}") or "a job")[:200]

    def _review(self, rework: Rework, is_certain: bool) -> bool:
        """Have a rework's earlier jobs run again, where others need the place as those left it.
        Returns whether more jobs now have to run."""
        undone = [touch for touch in rework.later if not self._stands(touch)]
        if rework.is_joint and undone:
            self._to_move[Outdated(rework.place)] = self.counterpart(undone[0].job)
        if is_certain or (rework.is_joint and undone) or self._is_needed(rework):
            earlier = rework.earlier
        else:
            earlier = [t for t in rework.earlier if any(_is_after(u, t) for u in undone[-100:])]
        what = "must be written afresh" if rework.is_joint else "is needed as this job leaves it"
        return any([self._redo(touch.job, rework.place, what) for touch in earlier])  # noqa: C419

    def _stands(self, touch: Touch) -> bool:
        """Whether a later job's change can stay. It can if the job is kept, or is a clean-up, which
        may run again without what it removes."""
        only_cleans = touch.use.role == REMOVED
        label = self._history[touch.job - 1].label
        return self.is_kept(touch.job) or (only_cleans and label in self._new_by_label())

    def _is_needed(self, rework: Rework) -> bool:
        if not rework.is_gone:
            return False
        path = path_of(rework.place)
        is_named = path in self._needed.paths or path in self._needed_in
        return is_named or bool(self._needed.of(rework.place))

    def _read_needs(self) -> Steps[None]:
        for job_id, why in enumerate(self._why, start=1):
            if why and job_id not in self._read_for:
                self._read_for.add(job_id)
                old = self._by_label.get(self.new.prints[job_id - 1].label, 0)
                for place, role in self._places_of(job_id, old):
                    self._need(job_id, place, role, bool(old))
                    yield
            yield

    def _need(self, job_id: int, place: str, role: str, is_known: bool) -> None:
        if role == REMOVED:
            return
        counts_as_folder = place[0] in (PATTERN, EXISTENCE)
        self._needed_in.update(folders_above(path_of(place) + ("/*" if counts_as_folder else "")))
        if role != WRITTEN and not place.startswith(EXISTENCE):
            self._needed.add(place)
            if is_known and self._depth(job_id) > self._depth(self._gatherers.get(place, 0)):
                self._gathered.add(place)
                self._gatherers[place] = job_id

    def _depth(self, job_id: int) -> int:
        return self.new.prints[job_id - 1].depth if job_id else 0

    def _places_of(self, job_id: int, old: int) -> Iterator[tuple[str, str]]:
        """What a job will name, as far as its spec and its last run tell."""
        job, rank = self.new.spec_of(job_id)
        before = self._history[old - 1] if old else None
        is_long = sum(map(len, job.command)) > LONGEST_SCRIPT_READ
        if before and before.files and (is_long or before.own == self.new.prints[job_id - 1].own):
            yield from ((use.place, use.role) for use in before.files.uses if use.place)
        env = {**(job.exported or {}), "FAIRQ_RANK": str(rank), "FAIRQ_IO": "/io"}
        if job.indices:
            env["FAIRQ_INDEX"] = str(Indices.parse(job.indices)[rank])
        env |= {name: expand_value(name, value, env.get) for name, value in (job.env or {}).items()}
        if not is_long:
            cwd = posixpath.join("/io", expand_path(job.cwd or "", env.get))
            yield from named_by(job, env, cwd).places.items()
        for source in (source for each in job.inputs for source in each.sources):
            yield expand_path(source, env.get).rstrip("/"), READ

    def _find_left_overs(self, now: Now) -> Steps[None]:
        """What a job that is no longer in the pipeline wrote must not be gathered with the rest."""
        if len(self.same) == len(self._history):
            return
        works, left = {each.own for each in self.new.prints}, []
        for old, each in enumerate(self._history, start=1):
            if each.own not in works:
                left += [(old, use) for use in _made_by(each) if use.place.startswith("/")]
            yield
        if not left:
            return
        yield from self._read_needs()
        kept = set[str]()
        for old in filter(self.is_kept, self.same):
            for use in files.uses if (files := self._history[old - 1].files) else ():
                kept.update((use.place, *folders_above(use.place)))
            yield
        for old, use in left:
            readers = [self._gatherers[cover] for cover in self._gathered.of(use.place)]
            later = [job for job in readers if self._depth(job) > self._history[old - 1].depth]
            is_wanted = use.place in kept or use.place in self._needed.paths
            is_wanted = is_wanted or use.place in self._needed_in
            if later and not is_wanted and now(old, use.place).content:
                folders = [cover for cover in self._gathered.of(use.place) if cover[0] != PATTERN]
                self._to_move[Outdated(use.place, min(folders, key=len, default=""))] = later[0]
            yield

    def _find_unnamed_left_overs(self) -> Steps[None]:
        """A tool may name its outputs itself, in a folder that it is given. Those of a job that is
        gone are known only by their times, so the jobs that ran beside it must run again."""
        labels, spans = self._new_by_label(), list[Outdated]()
        for each in self._history:
            if (files := each.files) and each.label not in labels:
                folders = [use.place for use in files.uses if use.before and use.after.is_folder]
                for folder in (place for place in folders if place.startswith("/")):
                    yield from self._read_needs() if not spans else ()
                    if reader := self._gatherer_of(folder, each.depth):
                        spans.append(Outdated(folder, folder, (files.began, files.ended)))
                        self._to_move[spans[-1]] = reader
            yield
        spans.sort(key=lambda span: span.written)
        begins = [span.written[0] for span in spans]
        ends = list(accumulate((span.written[1] for span in spans), max))
        for old, each in enumerate(self._history, start=1) if spans else ():
            at = bisect_right(begins, each.files.ended) - 1 if each.files else -1
            if each.files and at >= 0 and ends[at] >= each.files.began:
                self._redo(old, spans[at].place, "was written by a job that is gone, beside this")
            yield

    def _gatherer_of(self, folder: str, depth: int) -> int | None:
        """A later job that reads the folder. Its own directory has too much else in it."""
        for cover, job_id in self._gatherers.items():
            is_later = path_of(cover) == folder and self._depth(job_id) > depth
            if is_later and self.new.spec_of(job_id)[0].cwd != folder:
                return job_id
        return None

    def _carry_over(self, findings: Findings) -> Steps[None]:
        """Give the new fingerprints what the next resume must know. An excused use takes the
        present state, as the job that excused it may not be there to do so again."""
        reworked = {r.place for r in findings.reworks if all(self.is_kept(t.job) for t in r.later)}
        for touch, state in findings.excused:
            if state.is_folder or touch.use.place not in reworked:
                if touch.has_written and not state.content:
                    touch.use.before = GONE  # Or it would seem to be the one that removed it.
                touch.use.after = state
            yield
        for old, job_id in self.same.items():
            if self._why[job_id - 1] is None:
                each, before = self.new.prints[job_id - 1], self._history[old - 1]
                each.is_done, each.files, each.made = True, before.files, before.made
            yield
        for each in (each for each in self.new.prints if not each.is_done):
            if old := self._by_label.get(each.label, 0):
                each.made = tuple(_made_by(self._history[old - 1]))
            yield

    def outdated_in_storage(self, now: Now) -> Steps[list[str]]:
        """The `batch:` files that the new batch must start without: those that were made by jobs
        which are gone, or which succeeded and run again. A failed job may go on from its own."""
        made, spared = dict[str, int](), set[str]()
        least_depth: dict[str, int] = {}
        has_any = any(self._why) or len(self.same) < len(self._history)
        for old, each in enumerate(self._history, start=1) if has_any else ():
            for use in each.files.uses if each.files else ():
                if not use.place.startswith(BATCH):
                    continue
                if self.is_kept(old):
                    spared.add(use.place)
                elif use.role == READ:
                    least_depth[use.place] = min(each.depth, least_depth.get(use.place, 2**62))
                elif (each.is_done or each.label not in self._new_by_label()) and (
                    now(old, use.place).content == use.after.content
                ):
                    made[use.place] = min(each.depth, made.get(use.place, 2**62))
            yield
        return [
            place
            for place, depth in made.items()
            if place not in spared and least_depth.get(place, 2**62) > depth
        ]

    def choose(self) -> Steps[dict[str, int]]:
        """Choose the jobs that run, each with its reason among its attributes. Gives how many of
        each name are left out."""
        batch, left_out = self.new.batch, Counter[str]()
        moves = self._moves()
        last = len(self._why)
        for first, job in batch.entries.items():
            for job_id in range(first, first + job.count):
                if why := self._why[job_id - 1]:
                    batch.choose(first, job_id, {"attributes": _with_reason(job, why)})
                else:
                    has_place = job.name in left_out or len(left_out) < NAMES_KEPT
                    left_out[job.name if job.name and has_place else ""] += 1
                yield
            if moves and first in batch.runs:
                job.after += tuple(range(last + 1, last + len(moves) + 1))
        for job_id, job in enumerate(moves, start=last + 1):
            batch.entries[job_id], batch.updates[job_id] = job, 1
            batch.choose(job_id, job_id, {"attributes": job.attributes})
        return dict(left_out)

    def _moves(self) -> list[JobSpec]:
        """Jobs that go first, and hide files by renaming them. Each runs where a reader would."""
        by_reader: dict[int, list[Outdated]] = {}
        for outdated, job_id in self._to_move.items():
            by_reader.setdefault(job_id, []).append(outdated)
        readers = ((self.new.spec_of(job_id)[0], some) for job_id, some in by_reader.items())
        return [move for reader, some in readers for move in jobs_to_move(some, reader)]


def _is_after(later: Touch, earlier: Touch) -> bool:
    return later.depth > earlier.depth and later.ended > earlier.ended


def _with_reason(job: JobSpec, why: str) -> dict[str, str]:
    return dict(islice((job.attributes or {}).items(), MOST_ATTRIBUTES - 1)) | {REASON: why}


def _made_by(job: Fingerprint) -> Iterator[FileUse]:
    uses = [use for use in job.files.uses if is_made_by(use)] if job.files else []
    return iter({use.place: use for use in (*job.made, *uses)}.values())
