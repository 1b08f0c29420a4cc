"""What the stager notes of the files that it copies, and which of a workdir's files are new."""

import errno
import os
import posixpath
import stat
from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from ..client.connection import Connection
from ..model import FairqError, cause_of
from ..model.files import READ, WHATEVER, WRITTEN, FileState, FileUse
from ..model.specs import Transfer
from ..storage import states
from ..storage.copier import Route, as_text
from ..storage.local import LocalStore
from ..storage.locating import locate
from ..storage.store import Store
from ..storage.stored_states import folder_state
from ..text.places import OWN_FILES, is_url

CLAIMS_PER_CALL = 500


def _content(path: str) -> str:
    try:
        return states.content_as_copied(path)
    except OSError as error:
        return states.unknown(cause_of(error))[0]


class InputRecord:
    """A local source is looked at before it is copied. Any other is known by its copy."""

    def __init__(self, transfers: list[Transfer]) -> None:
        self._uses: list[FileUse] = []
        # For each source in a store: the content of each of its files, by their paths there.
        self._contents: dict[str, dict[str, str]] = {}
        for source in (source for transfer in transfers for source in transfer.sources):
            if (path := source.removeprefix("file://")).startswith("/"):
                path = posixpath.normpath(path)
                self._uses.append(FileUse(path, READ, None, FileState(*states.state_of(path))))
            elif not source.startswith(OWN_FILES):
                self._contents[source] = {}

    def taken(self, target: Store, pairs: list[tuple[str, str]]) -> Mapping[str, str]:
        return {}

    def copied(self, route: Route, path: str, to: str) -> None:
        if (contents := self._contents.get(route.report.source)) is not None:
            contents[path] = _content(to)

    def uses(self, served: Mapping[str, Store]) -> list[FileUse]:
        for source, contents in self._contents.items():
            try:
                store, top = locate(source, served)
            except OSError:  # Its copy has failed, and says why.
                continue
            within = {path.removeprefix(top).lstrip("/"): each for path, each in contents.items()}
            state = FileState(within[""]) if "" in within else folder_state(within)
            self._uses.append(
                FileUse(source if is_url(source) else store.prefix + top, READ, None, state)
            )
        return self._uses


class OutputRecord:
    """With `connect`, it asks the server for the places that a directory's files merge into."""

    def __init__(self, connect: Callable[[], Connection] | None) -> None:
        self._connect, self.uses = connect, list[FileUse]()

    def taken(self, target: Store, pairs: list[tuple[str, str]]) -> Mapping[str, str]:
        taken: dict[str, str] = {}
        rest = iter(pairs)
        while self._connect and (piece := list(islice(rest, CLAIMS_PER_CALL))):
            some = {_place(target, to): (path, to) for path, to in piece}
            files = {place: _content(path) for place, (path, _) in some.items()}
            try:
                with self._connect() as server:
                    answer = server.change("POST", "/attempt/merges", {"files": files})
            except FairqError as error:
                raise OSError(errno.EINVAL, str(error)) from None
            taken |= {some[place][1]: whose for place, whose in answer["files"].items()}
        return taken

    def copied(self, route: Route, path: str, to: str) -> None:
        place = _place(route.target, to)
        if isinstance(route.target, LocalStore):
            self.uses.append(FileUse(place, WRITTEN, WHATEVER, FileState(*states.state_of(place))))
        elif not place.startswith(OWN_FILES):
            self.uses.append(FileUse(place, WRITTEN, WHATEVER, FileState(_content(path))))


def _place(store: Store, path: str) -> str:
    return as_text(store.prefix + posixpath.normpath(path))


def created_in(folder: str, since: int) -> Iterator[str]:
    """The files in a job's directory that are new or changed since that ctime, by relative paths.
    Links are left out, since they mostly lead to data that is kept elsewhere."""
    for directory, folders, files in os.walk(folder):
        if "pyvenv.cfg" in files and directory != folder:
            folders.clear()
            continue
        folders[:] = [n for n in folders if n not in states.UNCOUNTED and n != ".fairq"]
        for path in (os.path.join(directory, name) for name in files):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_ctime_ns >= since:
                yield os.path.relpath(path, folder)
