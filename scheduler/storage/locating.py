"""From a place, as people write it, to its store and its path there."""

import errno
import os
from collections.abc import Mapping
from functools import cache
from urllib.parse import unquote

from ..text.places import BATCH, inner_path, is_url
from .local import LocalStore
from .store import KeptStore, Store

_LOCAL = LocalStore()


def locate(place: str, served: Mapping[str, Store]) -> tuple[Store, str]:
    """`served` has the stores that a fairq server keeps, by prefix."""
    for prefix, store in served.items():
        if place.startswith(prefix):
            try:
                return store, inner_path(place.removeprefix(prefix))
            except ValueError as error:
                raise OSError(errno.EINVAL, str(error)) from None
    if place.startswith(BATCH):
        raise OSError(errno.EINVAL, "say which batch, with --batch")
    protocol, _, path = place.partition("://")
    if path and protocol in ("http", "https", "ftp"):
        if protocol == "ftp":
            address, slash, there = path.partition("/")
            path = address + slash + unquote(there)
        return _download_store(protocol), path.rstrip("/")
    return locate_outside(place, _LOCAL)


def locate_outside(place: str, local: LocalStore) -> tuple[KeptStore, str]:
    place = place.removeprefix("file://")
    if not is_url(place):
        return local, place.replace(os.sep, "/").rstrip("/") or "/"
    protocol, _, path = place.partition("://")
    if protocol in ("local", "memory"):  # These of fsspec's would get round our own rules.
        raise OSError(errno.EINVAL, f"{protocol}:// is not an object store")
    return _object_store(protocol), path.rstrip("/")


@cache
def _object_store(protocol: str) -> KeptStore:
    from .objects import ObjectStore  # Importing fsspec takes longer than most local copies.

    return ObjectStore(protocol)


@cache
def _download_store(protocol: str) -> Store:
    from .downloads import FtpStore, WebStore

    return (FtpStore if protocol == "ftp" else WebStore)(protocol)
