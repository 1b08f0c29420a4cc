"""Sends jobs in one request or, when they are many, in chunks that appear all at once."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any

import msgspec
from msgspec import Raw

from ..model import FairqError
from .connection import Connection, Json, encode

ONE_REQUEST_BYTES = 8 * 2**20
CHUNK_BYTES = 2**20

Progress = Callable[[int, int], None]
"""Is called with the bytes that have been sent, and their total."""


def send_jobs(
    server: Connection,
    jobs: Iterable[Mapping[str, Any]],
    target: Json | int,
    progress: Progress = lambda sent, total: None,
    *,
    wait: bool = True,
    key: str | None = None,
    files: dict[str, IO[bytes]] | None = None,
) -> Json:
    """`target` has the fields of a new batch, or is the id of one to add to. `files` go into its
    storage first. Reading `jobs` may add to them, and each is removed and closed once sent."""
    chunks: list[list[Raw]] = [[]]
    size = 0
    for job in jobs:
        if size >= CHUNK_BYTES * len(chunks):
            chunks.append([])
        chunks[-1].append(Raw(encoded := encode(job)))
        size += len(encoded)
    is_small = size <= ONE_REQUEST_BYTES
    body = {"jobs": [job for chunk in chunks for job in chunk] if is_small else []}
    if is_small and not files and not isinstance(target, int):
        return server.change("POST", "/batches", target | body, wait=wait, key=key)

    def add(batch_id: int, key: str | None) -> Json:
        put_files(server, batch_id, files or {}, progress)
        if is_small:
            return server.change("POST", f"/batches/{batch_id}/jobs", body, wait=wait, key=key)
        return _upload(server, batch_id, chunks, progress, wait, key)

    if isinstance(target, int):
        return add(target, key)
    # An idempotency key covers a URL and a body. The jobs come later, so the URL has their digest.
    digest = hashlib.sha256(msgspec.json.encode(chunks)).hexdigest() if key else None
    batch_id = server.change("POST", "/batches", target, key=key, jobs_digest=digest)["id"]
    batch = server.get(f"/batches/{batch_id}") if key else None
    if batch and batch["n_jobs"]:
        return batch  # An earlier call with this key has submitted everything.
    try:
        return add(batch_id, f"{key} jobs" if key and is_small else key)
    except (FairqError, KeyboardInterrupt):
        if key is None:  # With a key, a repeated call can still fill the batch.
            delete_if_empty(server, batch_id)
        raise


def put_files(
    server: Connection, batch_id: int, files: dict[str, IO[bytes]], progress: Progress | None = None
) -> None:
    """Upload `files` into a batch's storage. Each is removed and closed once it is sent."""
    while files:
        path, file = files.popitem()
        with file:
            server.put_file(batch_id, path, file, progress)


def delete_if_empty(server: Connection, batch_id: int) -> None:
    """Clean up after a failed submission. Errors are ignored, so as not to hide that failure."""
    server.reconnect()
    with contextlib.suppress(FairqError):
        if not server.get(f"/batches/{batch_id}")["n_jobs"]:
            server.change("DELETE", f"/batches/{batch_id}")


def _upload(
    server: Connection,
    batch_id: int,
    chunks: list[list[Raw]],
    progress: Progress,
    wait: bool,
    key: str | None,
) -> Json:
    """Each call is repeated if its connection drops, so the upload goes on from that chunk."""
    updates = f"/batches/{batch_id}/updates"
    update = f"{updates}/{server.change('POST', updates, key=key and f'{key} open')['id']}"
    for number, chunk in enumerate(chunks):
        progress(number * CHUNK_BYTES, len(chunks) * CHUNK_BYTES)
        server.change("PUT", f"{update}/chunks/{number}", {"jobs": chunk})
    commit_key = key and f"{key} commit"
    return server.change("POST", f"{update}/commit", wait=wait, key=commit_key, chunks=len(chunks))
