"""Where a server keeps logs and files."""

import os
from pathlib import Path

from ..model import FairqError
from .files import FileStore
from .local import LocalStore
from .locating import locate_outside
from .logs import LogStore
from .store import join


def open_storage(directory: Path, url: str | None) -> tuple[LogStore, FileStore]:
    try:
        store, root = locate_outside(url or str(directory), LocalStore(durable=True))
        if isinstance(store, LocalStore):
            os.makedirs(root := os.path.abspath(root), mode=0o700, exist_ok=True)
            # Stored files keep their modes, which must not open them to others here.
            Path(root, "files").mkdir(exist_ok=True)
            Path(root, "files").chmod(0o700)
            return LogStore(Path(root, "logs")), FileStore(store, join(root, "files"))
        store.kinds(root)  # Missing keys should stop the server now, and not a job later.
    except OSError as error:
        raise FairqError(f"--storage: cannot use {url}: {error.strerror or error}") from None
    logs = LogStore(directory / "logs", archive=(store, join(root, "logs")))
    return logs, FileStore(store, join(root, "files"))
