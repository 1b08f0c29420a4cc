"""What the files in a store are like. They are known only by what a copy keeps of them, so that a
job can tell their states from its own copies, and a batch's clone has the same."""

import errno
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from ..model import cause_of
from ..model.files import FileState
from ..text.places import is_url
from . import states
from .locating import locate
from .store import Store, join

LOOKS_AT_ONCE = 16


def stored_state(store: Store, path: str, instead: Mapping[str, str] | None = None) -> FileState:
    """`instead` has the contents of files that are about to be put into this folder, by their paths
    within it. Each replaces all that has the same first name."""
    try:
        kinds = store.kinds(path)
        if kinds.file:
            return FileState(_content(store, path))
        if not (kinds.directory or instead):
            return FileState("")
        replaced = {name.partition("/")[0] for name in instead or ()}
        found = dict(instead or {})
        for name in _files(store, path) if kinds.directory else ():
            if name.partition("/")[0] not in replaced:
                found[name] = _content(store, join(path, name))
            if len(found) > states.MOST_ENTRIES:
                break
        return folder_state(found)
    except FileNotFoundError:
        return FileState("")
    except OSError as error:
        return FileState(*states.unknown(cause_of(error)))


def folder_state(contents: Mapping[str, str]) -> FileState:
    """A folder's state, from the content of each file by its path within the folder."""
    if len(contents) > states.MOST_ENTRIES:
        return FileState(*states.TOO_LARGE)
    return FileState(states.of_entries(contents.items()), 0, len(contents))


def contents_beneath(store: Store, path: str) -> Iterator[tuple[str, str]]:
    """The content of each file, by its path within the folder; for a file itself, by ""."""
    if store.kinds(path).file:
        yield "", _content(store, path)
    else:
        yield from ((name, _content(store, join(path, name))) for name in _files(store, path))


def _content(store: Store, path: str) -> str:
    with store.read(path) as content:
        size, modified = content.size, content.attributes.modified
        if size is None or size <= states.SMALL_BYTES:
            data = b""
            for block in content.blocks():
                if len(data := data + block) > states.SMALL_BYTES:
                    raise OSError(errno.ENOTSUP, "its store does not tell its size")
            return states.of_bytes(data)
    if modified is None:
        raise OSError(errno.ENOTSUP, "it is large, and its store does not tell its time")
    return states.of_copy(size, modified)


def _files(store: Store, top: str) -> Iterator[str]:
    folders = [""]
    while folders:
        folder = folders.pop()
        for entry in store.entries(join(top, folder) if folder else top):
            if entry.is_directory:
                folders.append(join(folder, entry.name))
            else:
                yield join(folder, entry.name)


def differing_anywhere(known: Mapping[str, FileState]) -> dict[str, FileState]:
    """Of local places and URLs, the present states of those that are not as `known`."""
    found = states.differing({place: old for place, old in known.items() if not is_url(place)})
    differing = {place: FileState(*state) for place, state in found.items()}
    urls = list(filter(is_url, known))
    with ThreadPoolExecutor(LOOKS_AT_ONCE) as pool:
        for url, state in zip(urls, pool.map(_state_at, urls), strict=True):
            if state.content != known[url].content:
                differing[url] = state
    return differing


def _state_at(url: str) -> FileState:
    try:
        return stored_state(*locate(url, {}))
    except OSError as error:
        return FileState(*states.unknown(cause_of(error)))
