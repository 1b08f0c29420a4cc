"""Finds out how the files of an earlier batch are now. The server looks at those that it keeps. Any
other is looked at by a worker, with the rights of the job that would run."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from ...driver.links import Link
from ...model.files import APPENDED, FileState
from ...model.messages import Start
from ...model.specs import Seen
from ...runtime.fairness import paced, stepwise
from ...storage import states
from ...storage.store import join
from ...storage.stored_states import folder_state, stored_state
from ...submission.fingerprints import Fingerprint, Steps
from ...submission.plan import Entry, Plan
from ...text.places import BATCH, SHARED, inner_path, is_url
from ..http import Services

PLACES_PER_LOOK = 5_000
STORED_PER_LOOK = 200

Known = dict[str, FileState]


def last_known(history: Sequence[Fingerprint]) -> Steps[Known]:
    """The places for a client to look at, each as the last job in the list left it."""
    known = {}
    for each in history:
        for use in each.files.uses if each.files else ():
            known[use.place] = use.after
        for use in each.made:
            known.setdefault(use.place, FileState(""))  # Its state may be a colleague's.
        yield
    return {p: state for p, state in known.items() if p and not p.startswith((BATCH, SHARED))}


@dataclass(eq=False)
class _View:
    """The places that are to be looked at from one instance, with one job's rights. `found` has the
    states that differ from those that are `known`."""

    link: Link | None = None
    start: Start | None = None
    entry: Entry | None = None
    pool: str = ""
    known: Known = field(default_factory=dict)
    found: Known = field(default_factory=dict)


class Looking:
    """`unsettled` are the places that may not be as each job that names them left them."""

    def __init__(self, services: Services, plan: Plan, history: Sequence[Fingerprint]) -> None:
        self._services, self._plan, self._history = services, plan, history
        self._lines = {line.key: line for line in plan.lines.values()}
        self._stored, self._view_of = _View(), dict[int, _View]()
        self._views: dict[object, _View] = {}
        self._by_line: dict[tuple[int, str], _View] = {}
        self.unsettled: set[str] = set()

    def now(self, old: int, place: str) -> FileState:
        view = self._stored if place.startswith((BATCH, SHARED)) else self._view_of[old]
        return view.found.get(place) or view.known[place]

    def gather(self, counterpart: Callable[[int], int]) -> Steps[None]:
        """`counterpart` gives the job of the plan that is most like an old one."""
        firsts, unsettled = [entry.first for entry in self._plan.entries], self.unsettled
        changed: set[str] = set()
        for old, each in enumerate(self._history, start=1):
            files = each.files
            if files or each.made:
                entry = self._plan.entries[bisect_right(firsts, counterpart(old)) - 1]
                view = self._view_of[old] = self._view(entry, files.instance if files else "")
                for use in each.made:
                    self._known_in(view, use.place, entry).setdefault(use.place, use.after)
                for use in files.uses if files else ():
                    place, after, before = use.place, use.after, use.before
                    known = view.known if place[:1] == "/" else self._known_in(view, place, entry)
                    first = known.setdefault(place, after)
                    # Of several jobs that name it, one may have seen it change.
                    is_in_doubt = first is not after and (
                        before is not None or place in changed or first.content != after.content
                    )
                    if before is not None:
                        is_in_doubt |= use.role == APPENDED or not after.content
                        if before.content:
                            changed.add(place)
                    if is_in_doubt or after.content[:1] == "?":
                        unsettled.add(place)
            yield

    def _known_in(self, view: _View, place: str, entry: Entry) -> Known:
        if place.startswith((BATCH, SHARED)):
            return self._stored.known
        if is_url(place):  # This job has the variables that say how to reach it.
            view.entry = entry
        return view.known

    def _view(self, entry: Entry, instance: str) -> _View:
        """A job's files are looked at from the instance that ran it, if that is still connected."""
        if (entry.line, instance) not in self._by_line:
            plan, line = self._plan, self._lines[entry.line]
            links, start = self._services.driver.view.lookers(
                self._services.keyring, plan.owner or "", plan.project, line.pool, line.traits
            )
            link = links.get(instance) or (links[min(links)] if links else None)
            rights = (line.pool, line.traits.runs, line.traits.volumes, line.traits.secrets)
            view = self._views.setdefault((link, rights), _View(link, start, entry, line.pool))
            self._by_line[entry.line, instance] = view
        return self._by_line[entry.line, instance]

    async def look(self, batch_id: int, seen: Seen | None) -> None:
        """`batch_id` is the batch whose stored files the new one starts with."""
        by_client = None
        if seen and seen.differing is not None:
            by_client = await stepwise(last_known(self._history)) | seen.differing
        looks = [self._look_from(view, by_client) for view in self._views.values()]
        await asyncio.gather(self._look_in_storage(batch_id, seen.uploads if seen else {}), *looks)
        for view in (self._stored, *self._views.values()):
            self.unsettled.update(view.found)

    async def _look_from(self, view: _View, by_client: Known | None) -> None:
        known = {place: state for place, state in view.known.items() if place}
        if view.link:
            pieces = _pieces(known, PLACES_PER_LOOK)
            await asyncio.gather(*(self._ask(view, some) for some in pieces))
            return
        is_shared = self._services.driver.view.pools()[view.pool].shared_filesystem
        is_plain = not (view.start and view.start.grants and view.start.grants.mounts)
        unknown = FileState(*states.unknown(f"no worker of pool {view.pool} is connected"))
        async for place, old in paced(known.items()):
            is_visible = is_url(place) or (is_shared and is_plain)
            state = by_client.get(place, unknown) if by_client and is_visible else unknown
            if state.content != old.content:
                view.found[place] = state

    async def _ask(self, view: _View, known: Known) -> None:
        assert view.link and view.start and view.entry
        spec = self._services.keyring.seals.open_spec(view.entry.spec)
        looked = await view.link.look(view.start, spec, known)
        if looked.failure:
            view.found |= dict.fromkeys(known, FileState(*states.unknown(looked.failure)))
        else:
            view.found |= {place: state for place, state in looked.states.items() if place in known}

    async def _look_in_storage(self, batch_id: int, uploads: dict[str, str]) -> None:
        files, plan = self._services.files, self._plan
        shared = files.shared(plan.owner or "", plan.project)
        roots = {BATCH: files.of_batch(batch_id), SHARED: shared}
        replaced = {path.partition("/")[0] for path in uploads}

        def state_at(place: str) -> FileState:
            store, _, path = place.partition(":")
            if place.startswith(BATCH) and path.partition("/")[0] in replaced:
                return _as_uploaded(path, uploads)
            try:
                path = inner_path(path)  # It came from a worker.
            except ValueError as error:
                return FileState(*states.unknown(str(error)))
            root, instead = roots[f"{store}:"], uploads if place == BATCH else None
            return stored_state(files.store, join(root, path) if path else root, instead)

        def differing(known: Known) -> Known:
            found = {place: state_at(place) for place in known}
            return {p: state for p, state in found.items() if state.content != known[p].content}

        for some in _pieces(self._stored.known, STORED_PER_LOOK):
            self._stored.found |= await files.do(differing, some)


def _as_uploaded(path: str, uploads: dict[str, str]) -> FileState:
    if path in uploads:
        return FileState(uploads[path])
    start = f"{path}/"
    within = {p.removeprefix(start): each for p, each in uploads.items() if p.startswith(start)}
    return folder_state(within) if within else FileState("")


def _pieces(known: Known, size: int) -> Iterator[Known]:
    items = iter(known.items())
    return iter(lambda: dict(islice(items, size)), {})
