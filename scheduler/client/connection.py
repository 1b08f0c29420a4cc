"""Calls to the API, repeated under one idempotency key while the server is briefly away."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from itertools import cycle
from typing import IO, Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from ..model import VERSION, FairqError, Problem, cause_of, limits
from ..model.states import FINISHED, STATE_NAMES
from . import watchdog
from .login import Login

PATIENCE_SECONDS = 60
RETRY_SECONDS = 0.2
WAIT_SECONDS = 50
CONNECT_SECONDS = 10
SILENCE_SECONDS = 600
PROBE_SECONDS = 4
BLOCK_BYTES = 2**20

Json = dict[str, Any]

encode = msgspec.json.Encoder(enc_hook=os.fspath, decimal_format="number").encode
"""Paths go as text."""

_ENDED = [STATE_NAMES[state] for state in FINISHED]


class Connection:
    def __init__(
        self, login: Login, patience: float = PATIENCE_SECONDS, at_first: float | None = None
    ) -> None:
        """`at_first` is the patience with a server that has not answered yet."""
        self.url, self.token = login.url, login.token
        self._servers = cycle(login.url.split(","))
        self._turn_to_next()
        self._headers = {"Authorization": f"Bearer {login.token}", "User-Agent": f"fairq/{VERSION}"}
        self._full_patience = patience
        self._patience = patience if at_first is None else at_first

    def _turn_to_next(self) -> None:
        self._server = next(self._servers)
        self._http, self._root = _dial(self._server, CONNECT_SECONDS)

    @property
    def server(self) -> str:
        """The address that calls go to at present."""
        return self._server

    def on_answer(self) -> None:
        """Called whenever the server has answered."""

    def on_absence(self, seconds: float, patience: float, cause: str) -> None:
        """Called before each further try."""

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.reconnect()

    def reconnect(self) -> None:
        """Drop the socket, with whatever is left unread. The next call opens another."""
        self._http.close()

    def get(self, path: str, **query: object) -> Json:
        return self._call("GET", path, query)

    def once(self, path: str) -> Json:
        """A `get` that is not worth waiting for."""
        with (trouble := _Trouble()):
            return self.decode(self.send("GET", path, {}).read())
        raise self._given_up(trouble)

    def change(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        wait: bool = True,
        key: str | None = None,
        **query: object,
    ) -> Json:
        """Without `wait`, the answer is the request."""
        headers = {"Idempotency-Key": quote(key or uuid.uuid4().hex)}
        if not wait:
            headers["Prefer"] = "respond-async"
        data = None if body is None else encode(body)
        return self._call(method, path, query, data, headers)

    def put_file(self, batch_id: int, path: str, file: IO[bytes]) -> None:
        """Into a batch's storage."""
        headers = {"Content-Length": str(file.seek(0, os.SEEK_END))}
        for trouble in self._tries():
            with trouble:
                file.seek(0)
                blocks = iter(partial(file.read, BLOCK_BYTES), b"")
                self.send(
                    "PUT", f"/batches/{batch_id}/files/{quote(path)}", {}, blocks, headers
                ).read()
                return

    def get_file(self, batch_id: int, path: str, file: IO[bytes]) -> None:
        for trouble in self._tries():
            with trouble:
                file.seek(0)
                response = self.send("GET", f"/batches/{batch_id}/files/{quote(path)}", {})
                while block := response.read(BLOCK_BYTES):
                    file.write(block)
                if response.length:
                    raise ConnectionResetError("the file was cut short")
                file.truncate()
                return

    def _call(
        self,
        method: str,
        path: str,
        query: dict[str, object],
        data: bytes | None = None,
        headers: dict[str, str] | None = None,
    ) -> Json:
        for trouble in self._tries():
            with trouble:
                answer = self.send(method, path, query, data, headers).read()
                break
        return self.decode(answer)

    def decode(self, answer: bytes) -> Json:
        try:
            return msgspec.json.decode(answer, type=Json)
        except msgspec.DecodeError:
            raise FairqError(f"{self.url} does not answer like a fairq server") from None

    def pages(self, path: str, limit: int, **query: object) -> Iterator[Json]:
        """Up to `limit` items of a list, such as /jobs."""
        cursor = None
        while limit:
            page = self.get(path, limit=min(limit, limits.PAGE_SIZE), cursor=cursor, **query)
            yield from (items := page[path.strip("/")])
            limit = limit - len(items) if (cursor := page["next_cursor"]) else 0

    def wait(self, batch_id: int, seconds: float = float("inf")) -> Json:
        """The batch, once it is complete or the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            left = min(WAIT_SECONDS, max(0, deadline - time.monotonic()))
            batch = self.get(f"/batches/{batch_id}", wait=f"{left:.3f}")
            if batch["complete"] or left < WAIT_SECONDS:
                return batch

    def wait_for_start(self, batch_id: int, job_id: int) -> None:
        """Or for its end without one."""
        while True:
            job = self.get(f"/batches/{batch_id}/jobs/{job_id}", wait_for_start=WAIT_SECONDS)
            if job["n_attempts"] or job["state"] in _ENDED:
                return

    def log(self, batch_id: int, job_id: int, **query: object) -> Iterator[bytes]:
        """One attempt's log. If the connection breaks, it goes on from where it was."""
        for trouble in self._tries():
            with trouble:
                response = self.send("GET", f"/batches/{batch_id}/jobs/{job_id}/log", query)
                offset = int(response.headers["Fairq-Offset"])
                attempt = int(response.headers["Fairq-Attempt"]) or None
                query |= {"tail": None, "attempt": attempt, "offset": offset}
                trouble.began = None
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
            if job["state"] in _ENDED and job["n_attempts"] <= attempt:
                return
            attempt, tail = attempt + 1, None

    def download(self, path: str, **query: object) -> Iterator[bytes]:
        """Line by line."""
        for trouble in self._tries():
            with trouble:
                response = self.send("GET", path, query)
                break
        try:
            yield from response
        except HTTPException:
            raise FairqError("the connection broke, so the output is incomplete") from None

    def send(
        self,
        method: str,
        path: str,
        query: dict[str, object],
        data: bytes | Iterator[bytes] | None = None,
        headers: dict[str, str] | None = None,
    ) -> HTTPResponse:
        """One try."""
        given = {name: value for name, value in query.items() if value is not None}
        target = f"{self._root}/api/v1{path}?{urlencode(given, doseq=True)}"
        if self._http.sock is None:
            self._connect()
        self._http.request(method, target, data, self._headers | (headers or {}))
        response = self._http.getresponse()
        self._patience = self._full_patience
        if response.status < 300:
            self.on_answer()
            return response
        body = response.read()
        if response.headers.get_content_type() != "application/problem+json":
            raise Problem(response.status, "unknown", f"{self.url} answered {response.status}")
        problem = msgspec.json.decode(body)
        raise Problem(
            response.status, problem["code"], problem["detail"], problem.get("candidates", ())
        )

    def _connect(self) -> None:
        self._http.connect()
        self._http.sock.settimeout(SILENCE_SECONDS)
        if "," in self.url:
            watchdog.watch(self._http.sock, self._server, _answers)

    def _tries(self) -> Iterator["_Trouble"]:
        trouble = _Trouble()
        while True:
            yield trouble
            self._http.close()
            self._turn_to_next()
            assert trouble.began
            if (seconds := time.monotonic() - trouble.began) > self._patience:
                raise self._given_up(trouble)
            self.on_absence(seconds, self._patience, cause_of(trouble.error))
            time.sleep(RETRY_SECONDS)

    def _given_up(self, trouble: "_Trouble") -> FairqError:
        if isinstance(trouble.error, Problem):
            return trouble.error
        return FairqError(
            f"cannot reach the server at {self.url}: {cause_of(trouble.error)}. "
            "Check that it runs, and that this is its address"
        )


def _dial(url: str, timeout: float) -> tuple[HTTPConnection, str]:
    """With the path under which the server lies."""
    parts = urlsplit(url)
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    return kind(parts.hostname or "", parts.port, timeout=timeout), parts.path


def _answers(url: str) -> bool:
    """A refusal counts: a server that is stopping still finishes what is under way."""
    probe, root = _dial(url, PROBE_SECONDS)
    with closing(probe):
        try:
            probe.request("GET", f"{root}/healthz")
            probe.getresponse()
        except (OSError, HTTPException) as error:
            return not isinstance(error, TimeoutError)
    return True


class _Trouble:
    """Holds back the errors that are worth another try, and knows since when they have come."""

    began: float | None = None
    error: BaseException | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        passing = isinstance(error, Problem) and error.status in (429, 502, 503, 504)
        if not (passing or isinstance(error, OSError | HTTPException)):
            return False
        self.began, self.error = self.began or time.monotonic(), error
        return True
