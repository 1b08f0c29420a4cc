"""What a client tells the server of the files of a batch that it resumes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..model import Problem
from ..model.files import FileState
from ..text.places import is_url
from .connection import Connection, Json


def look_where_no_worker_can(
    server: Connection, batch: Json, jobs: Iterable[Mapping[str, Any]]
) -> None:
    """A pool that makes its instances has none while it is idle. Then this process looks at the
    shared file system and at URLs, and says what it has `seen`."""
    wanted = {str(job.get("pool", "default")) for job in jobs if isinstance(job, Mapping)}
    instances = server.get("/instances")["instances"]
    if wanted <= {each["pool"] for each in instances if each["connected"]}:
        return
    from ..storage.stored_states import differing_anywhere  # Most commands are spared this import.

    if (resumed := batch["resume"]) == "last":
        asked = {name: batch[name] for name in ("name", "project", "resume") if name in batch}
        resumed = server.change("POST", "/batches/check", asked)["resumes"]
    try:
        places = server.get(f"/batches/{resumed}/places")["places"] if resumed else []
    except Problem as refusal:
        if refusal.status != 403:  # It is a colleague's, whose files only a worker may compare.
            raise
        return
    known = {place: FileState(*state) for place, state in places}
    if os.name != "posix":
        known = {place: state for place, state in known.items() if is_url(place)}
    unseen = {place: FileState("?") for place, _ in places if place not in known}
    batch.setdefault("seen", {})["differing"] = differing_anywhere(known) | unseen


def name_in_storage(upload: str) -> str:
    """The name that an upload gets in a batch's storage, or none if only its content goes."""
    name = upload.replace(os.sep, "/").rstrip("/").rpartition("/")[2]
    return "" if name in (".", "..") else name


def contents_of(uploads: Sequence[str]) -> dict[str, str]:
    """For a check, which sends no files: the content of each, by its path in the storage."""
    from ..storage.locating import locate
    from ..storage.stored_states import contents_beneath

    found = {}
    for upload in uploads:
        for path, content in contents_beneath(*locate(upload, {})):
            found["/".join(filter(None, (name_in_storage(upload), path)))] = content
    return found
