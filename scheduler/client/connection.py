"""`Transport` with msgspec for JSON, and with calls for paged lists, files and logs."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from http.client import HTTPException
from typing import IO
from urllib.parse import quote

import msgspec

from ..model import FairqError, limits
from ..model.states import FINISHED, STATE_NAMES
from .transport import WAIT_SECONDS, Transport
from .transport import Json as Json

BLOCK_BYTES = 2**20

encode = msgspec.json.Encoder(enc_hook=os.fspath, decimal_format="number").encode
"""Encodes JSON, in which a path becomes text."""

ENDED_STATES = [STATE_NAMES[state] for state in FINISHED]


class Connection(Transport):
    def encode(self, body: object) -> bytes:
        return encode(body)

    def loads(self, answer: bytes) -> object:
        return msgspec.json.decode(answer)

    def pages(self, path: str, limit: int, **query: object) -> Iterator[Json]:
        """Up to `limit` items of a list, such as /jobs. Make no other call until they are read."""
        page = self.get(path, limit=min(limit, limits.PAGE_SIZE), **query)
        while (limit := limit - len(items := page[path.strip("/")])) and page["next_cursor"]:
            from ..runtime.own_thread import start_thread  # Most lists are one page.

            # The server makes the next page while the caller works through this one.
            query |= {"limit": min(limit, limits.PAGE_SIZE), "cursor": page["next_cursor"]}
            following = start_thread(partial(self.get, path, **query))
            yield from items
            page = following.result()
        yield from items

    def put_file(
        self,
        batch_id: int,
        path: str,
        file: IO[bytes],
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        """Upload a file into a batch's storage. `progress` is told the bytes sent, and all."""
        headers = {"Content-Length": str(size := file.seek(0, os.SEEK_END))}

        def read() -> bytes:
            if progress:
                progress(file.tell(), size)
            return file.read(BLOCK_BYTES)

        for retry in self._tries():
            with retry:
                file.seek(0)
                blocks = iter(read, b"")
                self.send(
                    "PUT", f"/batches/{batch_id}/files/{quote(path)}", {}, blocks, headers
                ).read()
                return

    def get_file(self, batch_id: int, path: str, file: IO[bytes]) -> None:
        for retry in self._tries():
            with retry:
                file.seek(0)
                response = self.send("GET", f"/batches/{batch_id}/files/{quote(path)}", {})
                while block := response.read(BLOCK_BYTES):
                    file.write(block)
                if response.length:
                    raise ConnectionResetError("the file was cut short")
                file.truncate()
                return

    def wait_for_start(self, batch_id: int, job_id: int) -> None:
        """Wait until the job has started, or has ended without ever starting."""
        while True:
            job = self.get(f"/batches/{batch_id}/jobs/{job_id}", wait_for_start=WAIT_SECONDS)
            if job["n_attempts"] or job["state"] in ENDED_STATES:
                return

    def on_log_removed(self) -> None:
        """Called when a log is empty because the server has deleted it for its age."""

    def log(self, batch_id: int, job_id: int, **query: object) -> Iterator[bytes]:
        """One attempt's log. If the connection breaks, it goes on from where it was."""
        for retry in self._tries():
            with retry:
                response = self.send("GET", f"/batches/{batch_id}/jobs/{job_id}/log", query)
                if response.headers["Fairq-Log"] == "removed":
                    self.on_log_removed()
                offset = int(response.headers["Fairq-Offset"])
                attempt = int(response.headers["Fairq-Attempt"]) or None
                query |= {"tail": None, "attempt": attempt, "offset": offset}
                retry.began = None  # The server answered, so the patience starts afresh.
                while block := response.read1(2**16):
                    query["offset"] = offset = offset + len(block)
                    yield block
                if response.length:
                    raise ConnectionResetError("the log was cut short")
                response.close()
                return

    def follow(
        self, batch_id: int, job_id: int, attempt: int = 1, tail: int | None = None, node: int = 0
    ) -> Iterator[bytes]:
        """The log of one attempt after another, until the job has ended."""
        while True:
            which = {"attempt": attempt, "node": node or None}
            yield from self.log(batch_id, job_id, follow=True, tail=tail, **which)
            job = self.get(f"/batches/{batch_id}/jobs/{job_id}")
            if job["state"] in ENDED_STATES and job["n_attempts"] <= attempt:
                return
            attempt, tail = attempt + 1, None

    def download(self, path: str, **query: object) -> Iterator[bytes]:
        """Yield the lines of an answer as they arrive."""
        for retry in self._tries():
            with retry:
                response = self.send("GET", path, query)
                break
        try:
            yield from response
        except HTTPException:
            raise FairqError("the connection broke, so the output is incomplete") from None
