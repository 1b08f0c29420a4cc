"""Which of an earlier batch's jobs no longer fit their files.

A place that is not as a job left it may have been changed by a later job of the same batch. That
excuses it, but only for as long as the later job's work stands too. Jobs are known by their ids in
the earlier batch, and one is *later* than another if it is deeper in the pipeline.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..model.files import APPENDED, EXISTENCE, NAMED, PATTERN, WHATEVER, WRITTEN, FileState, FileUse
from .covers import Covers, path_of
from .fingerprints import Fingerprint, Steps

GONE = FileState("")
CHANGERS_ASKED = 100

Now = Callable[[int, str], FileState]
"""The present state of a place, as this job would see it."""


class Touch(NamedTuple):
    """One job's use of one place."""

    job: int
    depth: int
    began: int
    ended: int
    use: FileUse

    @property
    def has_changed(self) -> bool:
        return self.use.before is not None

    @property
    def has_removed(self) -> bool:
        before, after = self.use.before, self.use.after
        if before is None or not before.content or before == WHATEVER:
            return False
        return not after.content or (after.is_folder and after.mark < before.mark)

    @property
    def has_written(self) -> bool:
        return self.has_changed and not self.has_removed


def is_made_by(use: FileUse) -> bool:
    """Whether the job created the file, or replaced all of it."""
    if use.before is None or not use.after.content or use.place[0] in (PATTERN, EXISTENCE):
        return False
    return use.role == WRITTEN or not use.before.content


@dataclass
class Rework:
    """The `later` jobs changed what the `earlier` ones wrote. If one of the later must run again,
    it needs the place as it was, and so the earlier must run first. With `is_joint`, they all added
    to one file, which must then be begun afresh. With `is_gone`, they removed it or some of it."""

    place: str
    earlier: list[Touch]
    later: list[Touch]
    is_gone: bool = False
    is_joint: bool = False


@dataclass
class Findings:
    """`stale` has a place, and what has become of it, for each job that must run again. `unmade`
    are files that have changed since they were read, and that no job is known to have written.
    `excused` are the uses that later jobs have outdated, with the present states."""

    stale: dict[int, tuple[str, str]] = field(default_factory=dict)
    reworks: list[Rework] = field(default_factory=list)
    unmade: list[Touch] = field(default_factory=list)
    excused: list[tuple[Touch, FileState]] = field(default_factory=list)


class Comparison:
    """Compares the places that the earlier batch's jobs recorded with their present states."""

    def __init__(self, prints: Sequence[Fingerprint], now: Now) -> None:
        self._prints, self._now, self._findings = prints, now, Findings()
        self._touches: defaultdict[str, list[Touch]] = defaultdict(list)
        # For each folder or pattern, the touches of what it holds.
        self._inside: defaultdict[str, list[Touch]] = defaultdict(list)
        # For each folder: when a job last changed it, and the jobs that did so by a pattern.
        self._last_write: dict[str, int] = {}
        self._by_pattern: defaultdict[str, list[Touch]] = defaultdict(list)
        self._covers, self._deepest = Covers(), dict[str, list[Touch]]()
        # By job and place, the touches that no longer fit the present state.
        self._broken: set[tuple[int, str]] = set()

    def _all_touches(self) -> Iterator[Touch]:
        for job, each in enumerate(self._prints, start=1):
            if files := each.files:
                for use in files.uses:
                    yield Touch(job, each.depth, files.began, files.ended, use)

    def judge(self, places: set[str]) -> Steps[Findings]:
        """Find the jobs that no longer fit these places. Every other place is unchanged."""
        yield from self._doubt_lone_changes()
        if not places:
            return self._findings
        for touch in self._all_touches():
            use = touch.use
            if is_folder := _is_folder(touch):
                self._covers.add(use.place)
            if is_folder or use.place in places:
                self._touches[use.place].append(touch)
            yield
        for touch in self._all_touches() if self._covers else ():
            for cover in self._covers.of(touch.use.place):
                self._inside[cover].append(touch)
            if touch.has_changed:
                path = path_of(touch.use.place)
                folder = path if touch.use.place[0] == PATTERN else path.rpartition("/")[0]
                self._last_write[folder] = max(touch.ended, self._last_write.get(folder, 0))
                if touch.use.place[0] == PATTERN and len(self._by_pattern[folder]) < CHANGERS_ASKED:
                    self._by_pattern[folder].append(touch)
            yield
        # Folders come first, from the outermost, since what is in them may be excused by them.
        folders = {place for place in places if any(map(_is_folder, self._touches[place]))}
        for place in (*sorted(folders, key=len), *sorted(places - folders)):
            by_state = defaultdict(list)
            for touch in self._touches[place]:
                by_state[self._now(touch.job, place)].append(touch)
                yield
            for now, touches in by_state.items():
                judge = self._judge_folder if now.is_folder else self._judge_file
                yield from judge(place, touches, now)
        return self._findings

    def _doubt_lone_changes(self) -> Steps[None]:
        """If other rows of its step only read the file that they name in the same position, then
        someone edited this one while its job was reading it."""
        changed: defaultdict[tuple[str, int, int], list[tuple[int, str]]] = defaultdict(list)
        for job, each in enumerate(self._prints, start=1):
            for at, use in enumerate(uses := each.files.uses if each.files else ()):
                before = use.before and use.before.content
                if before and use.role == NAMED and before[0] == use.after.content[:1] == "f":
                    changed[each.label.partition("\0")[0], len(uses), at].append((job, use.place))
            yield
        for each in self._prints if changed else ():
            for at, use in enumerate(uses := each.files.uses if each.files else ()):
                if use.before is None and use.after.content.startswith("f"):
                    key = each.label.partition("\0")[0], len(uses), at
                    for job, place in changed.pop(key, ()) if each.label[:2] != "\0\0" else ():
                        self._findings.stale.setdefault(job, (place, "changed while it ran"))
            yield

    def _judge_file(self, place: str, touches: list[Touch], now: FileState) -> Steps[None]:
        """Go back from the present state, through the changes that led to it."""

        def lateness(touch: Touch) -> tuple[bool, int]:
            return touch.has_changed and touch.use.after.content == now.content, touch.ended

        known, since, until, deepest = {now.content}, 2**63, 0, -1
        linked: list[Touch] = []
        loose: list[Touch] = []
        for touch in sorted(self._touches[place], key=lateness, reverse=True):
            use = touch.use
            is_alike = use.after.content == now.content and not now.doubt
            is_before = use.after.content in known or WHATEVER.content in known
            is_beside = touch.ended >= since and touch.began <= until
            only_read = not touch.has_changed and use.role not in (WRITTEN, APPENDED)
            may_be_excused = deepest > touch.depth or not (only_read and use.after.content)
            if is_alike or (linked and may_be_excused and (is_before or is_beside)):
                if use.before is not None:
                    known.add(use.before.content)
                    since, until = min(since, touch.began), max(until, touch.ended)
                    linked.append(touch)
                    deepest = max(deepest, touch.depth)
                if not is_alike:
                    self._findings.excused.append((touch, now))
            else:
                loose.append(touch)
            yield
        ours = {touch.job for touch in touches}
        later = self._changers_around(place, now) if loose and not now.doubt else []
        for touch in (touch for touch in loose if touch.job in ours):
            if any(each.depth > touch.depth and each.ended > touch.ended for each in later):
                self._findings.excused.append((touch, now))
                linked += [touch] if touch.has_changed else []
            else:
                self._note_stale(touch, now)
            yield
        added = [touch for touch in loose if touch.use.role == APPENDED and now.content]
        self._note_rework(place, linked + added, later, not now.content)
        self._doubt_changers(place, [t for t in loose if t.job in ours], linked)

    def _changers_around(self, place: str, now: FileState) -> list[Touch]:
        """The jobs that removed or changed the place by way of a folder or a pattern."""
        found = []
        for touch in (t for cover in self._covers.of(place) for t in self._last_changers(cover)):
            was_then = touch.began <= now.changed_at <= touch.ended
            if (was_then or not now.content) and (touch.job, touch.use.place) not in self._broken:
                found.append(touch)
        return found

    def _last_changers(self, cover: str) -> list[Touch]:
        """The deepest jobs that changed a folder or a pattern. A few are enough, and every row may
        have written there."""
        if cover not in self._deepest:
            changers = [touch for touch in self._touches[cover] if touch.has_changed]
            changers.sort(key=lambda touch: (touch.has_removed, touch.depth, touch.ended))
            self._deepest[cover] = changers[-CHANGERS_ASKED:]
        return self._deepest[cover]

    def _judge_folder(self, place: str, touches: list[Touch], now: FileState) -> Steps[None]:
        """Jobs write files that they do not name, such as an index. So a folder is as the batch
        left it if nothing in it is newer than the last job that worked in it."""
        inside = self._inside[place]
        around = [t for cover in self._covers.of(place) for t in self._last_changers(cover)]
        # Patterns in one folder may have matches in common, and all have that folder's time.
        folder = path_of(place) if place[0] == PATTERN else ""
        others = self._by_pattern.get(folder, ())
        changers = [t for t in (*self._touches[place], *inside, *around, *others) if t.has_changed]
        depths = {touch.depth for touch in changers}
        last = max((touch.ended for touch in changers), default=0)
        # In a folder that the batch writes to, a job that only names a file may write beside it.
        beside = [touch for touch in inside if depths and touch.depth > min(depths)]
        last = max(
            [last, self._last_write.get(folder, 0) if last else 0, *(t.ended for t in beside)]
        )
        written = {touch.use.place for touch in inside if touch.has_written}
        is_the_batchs, loose = 0 < now.changed_at <= last, []
        for touch in touches:
            if touch.use.after.content == now.content:
                pass
            elif is_the_batchs and (touch.has_changed or depths != {touch.depth} or written):
                self._findings.excused.append((touch, now))
            else:
                loose.append(touch)
                self._note_stale(touch, now)
            yield
        self._doubt_changers(place, loose, touches)
        removers = [t for t in changers if t.has_removed and t.use.place not in written]
        self._note_rework(place, [t for t in touches if t.has_written], removers, is_gone=True)

    def _note_stale(self, touch: Touch, now: FileState) -> None:
        use, place = touch.use, touch.use.place
        if doubt := use.after.doubt or now.doubt:
            what = f"cannot be compared: {doubt}"
        elif not now.content:
            what = "is gone"
        elif not use.after.content:
            what = "has appeared"
        else:
            what = "was edited" if touch.has_changed and not now.is_folder else "changed"
        self._findings.stale.setdefault(touch.job, (place, what))
        self._broken.add((touch.job, place))
        if not (doubt or touch.has_changed) and use.after.changed_at:
            self._findings.unmade.append(touch)

    def _doubt_changers(self, place: str, loose: list[Touch], others: list[Touch]) -> None:
        """If some rows of a step only read a file, then those that saw it change were probably
        reading it while someone edited it."""
        depths = {t.depth for t in loose if not t.has_changed and t.use.after.content}
        for touch in others if depths else ():
            before = touch.use.before
            if before and before.content and touch.use.role == NAMED and touch.depth in depths:
                self._findings.stale.setdefault(touch.job, (place, "changed while it ran"))

    def _note_rework(
        self, place: str, changers: list[Touch], around: list[Touch], is_gone: bool
    ) -> None:
        writers = [touch for touch in changers if touch.has_written]
        if not writers:
            return
        first = min(writers, key=lambda touch: touch.began)
        if first.use.role == APPENDED and not is_gone:
            if any(t.use.before == GONE for t in writers):
                self._findings.reworks.append(Rework(place, writers, writers, is_joint=True))
            return
        least = min(touch.depth for touch in writers)
        later = [touch for touch in (*changers, *around) if touch.depth > least]
        if later or (is_gone and not self._now(first.job, place).content):
            self._findings.reworks.append(Rework(place, writers, later, is_gone))


def _is_folder(touch: Touch) -> bool:
    return touch.use.after.is_folder or bool(touch.use.before and touch.use.before.is_folder)
