"""Where a server keeps logs and files."""

import os
from pathlib import Path

from ..model import FairqError
from ..runtime.files import make_private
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
            for part in ("files", "logs"):
                make_private(Path(root, part))
            logs = LogStore(Path(root, "logs"), is_shared=bool(url))
            return logs, FileStore(store, join(root, "files"))
        store.kinds(root)  # Missing keys should stop the server now, and not a job later.
    except OSError as error:
        raise FairqError(f"--storage: cannot use {url}: {error.strerror or error}") from None
    make_private(directory / "logs")
    logs = LogStore(directory / "logs", (store, join(root, "logs")), is_shared=True)
    return logs, FileStore(store, join(root, "files"))
