"""Calls to the API, repeated under one idempotency key while the server is briefly away.

It imports little, since Slurm's commands are run by the thousand.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse
from itertools import cycle
from ssl import SSLContext
from typing import Self
from urllib.parse import quote, urlencode

from ..model import VERSION, FairqError, Problem, invalid
from ..model import Json as Json
from ..model.errors import PROBLEM
from ..runtime.proxies import ways_to
from .dialling import CONNECT_SECONDS, dial, is_distrust, is_without_tls, trust_for, why_unreached
from .login import Login

PATIENCE_SECONDS = 60
PATIENCE_VARIABLE = "FAIRQ_PATIENCE"
RETRY_SECONDS = 0.2
WAIT_SECONDS = 50
SILENCE_SECONDS = 600
PROBE_SECONDS = 4


def given_patience() -> float | None:
    """The seconds that FAIRQ_PATIENCE tells commands to wait for the server, if it is set."""
    if not (given := os.environ.get(PATIENCE_VARIABLE)):
        return None
    from ..model.quantities import parse_duration

    try:
        return parse_duration(given, allow_zero=True) / 1000
    except ValueError as error:
        raise invalid(PATIENCE_VARIABLE, str(error)) from None


class Transport:
    def __init__(
        self, login: Login, patience: float = PATIENCE_SECONDS, first_patience: float | None = None
    ) -> None:
        """`patience` is how many seconds a call is retried for. If `first_patience` is given, it
        applies instead until the server has answered once."""
        self.url = login.url
        self.use_token(login.token)
        self._servers = cycle(ways_to(login.url.split(",")))
        self._use_next_server()
        self._full_patience = patience
        self._patience = patience if first_patience is None else first_patience

    def use_token(self, token: str) -> None:
        self.token = token
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": f"fairq/{VERSION}"}

    def _use_next_server(self) -> None:
        """`server` is the address that calls go to at present, and `proxy` the way to it."""
        self.server, self.proxy = next(self._servers)
        # A stand-in with no socket, until the first call has learned whom to trust.
        self._http = HTTPConnection("")

    def on_answer(self) -> None:
        """Called whenever the server has answered."""

    def on_absence(self, seconds: float, patience: float, cause: str) -> None:
        """Called before each further try."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reconnect()

    def reconnect(self) -> None:
        """Drop the socket, with whatever is left unread. The next call opens another."""
        self._http.close()

    def get(self, path: str, **query: object) -> Json:
        return self._call("GET", path, query)

    def once(self, path: str, **query: object) -> Json:
        """A `get` with no retries."""
        with (retry := _Retry()):
            return self.decode(self.send("GET", path, query).read())
        raise self._given_up(retry)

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
        """Ask for a change. Without `wait`, this returns the queued request, and not its result."""
        headers = {"Idempotency-Key": quote(key or os.urandom(16).hex())}
        if not wait:
            headers["Prefer"] = "respond-async"
        data = None if body is None else self.encode(body)
        return self._call(method, path, query, data, headers)

    def _call(
        self,
        method: str,
        path: str,
        query: dict[str, object],
        data: bytes | None = None,
        headers: dict[str, str] | None = None,
    ) -> Json:
        for retry in self._tries():
            with retry:
                answer = self.send(method, path, query, data, headers).read()
                break
        return self.decode(answer)

    def encode(self, body: object) -> bytes:
        return json.dumps(body, ensure_ascii=False).encode()

    def loads(self, answer: bytes) -> object:
        return json.loads(answer)

    def decode(self, answer: bytes) -> Json:
        with suppress(ValueError):
            if isinstance(found := self.loads(answer), dict):
                return found
        raise FairqError(f"{self.url} does not answer like a fairq server")

    def wait(self, batch_id: int, seconds: float = float("inf")) -> Json:
        """The batch, once it is complete or the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            left = min(WAIT_SECONDS, max(0, deadline - time.monotonic()))
            batch = self.get(f"/batches/{batch_id}", wait=f"{left:.3f}")
            if batch["complete"] or left < WAIT_SECONDS:
                return batch

    def send(
        self,
        method: str,
        path: str,
        query: dict[str, object],
        data: bytes | Iterator[bytes] | None = None,
        headers: dict[str, str] | None = None,
    ) -> HTTPResponse:
        """Make one try at a call, with no retries."""
        given = {name: value for name, value in query.items() if value is not None}
        if self._http.sock is None:
            self._connect()
        target = f"{self._root}/api/v1{path}?{urlencode(given, doseq=True)}"
        self._http.request(
            method, target, data, self._headers | self._proxy_headers | (headers or {})
        )
        response = self._http.getresponse()
        # fairq's own errors are problem documents. Any other is from a proxy or another program.
        is_foreign_error = response.status >= 300 and response.headers.get_content_type() != PROBLEM
        if is_foreign_error and self.proxy:
            raise ConnectionError(f"the proxy answered {response.status}")
        self._patience = self._full_patience
        if response.status < 300:
            self.on_answer()
            return response
        body = response.read()
        if is_foreign_error:
            raise Problem(response.status, "unknown", f"{self.url} answered {response.status}")
        problem = self.decode(body)
        raise Problem(
            response.status, problem["code"], problem["detail"], problem.get("candidates", ())
        )

    def _connect(self) -> None:
        tls = trust_for(self.server, self.proxy, self.token)
        self._http, self._root, self._proxy_headers = dial(
            self.server, self.proxy, CONNECT_SECONDS, tls
        )
        self._http.connect()
        self._http.sock.settimeout(SILENCE_SECONDS)
        if "," in self.url and not self.proxy:
            from . import watchdog

            watchdog.watch(self._http.sock, self.server, partial(_answers, tls))

    def _tries(self) -> Iterator["_Retry"]:
        """For `for retry in self._tries(): with retry: ...`, which must break out on success. Each
        failure moves on to the next address; it raises once the patience has run out."""
        retry = _Retry()
        while True:
            yield retry
            self._http.close()
            was_by_proxy = bool(self.proxy)
            self._use_next_server()
            trust_for.cache_clear()
            assert retry.began
            if was_by_proxy:  # Try the same server directly, at once.
                continue
            is_final = is_distrust(retry.error) and "," not in self.url
            if (seconds := time.monotonic() - retry.began) > self._patience or is_final:
                raise self._given_up(retry)
            self.on_absence(seconds, self._patience, why_unreached(retry.error))
            time.sleep(RETRY_SECONDS)

    def _given_up(self, retry: "_Retry") -> FairqError:
        if isinstance(retry.error, Problem):
            return retry.error
        said = f"cannot reach the server at {self.url}: {why_unreached(retry.error)}"
        if is_distrust(retry.error) or is_without_tls(retry.error):  # It runs, and has answered.
            return FairqError(said)
        return FairqError(f"{said}. Check that it runs, and that this is its address")


def _answers(tls: SSLContext | None, url: str) -> bool:
    """False only on a timeout: a server that is stopping refuses new connections, but still
    finishes the calls that are under way."""
    probe, root, _ = dial(url, None, PROBE_SECONDS, tls)
    with closing(probe):
        try:
            probe.request("GET", f"{root}/healthz")
            probe.getresponse()
        except (OSError, HTTPException) as error:
            return not isinstance(error, TimeoutError)
    return True


class _Retry:
    """Suppresses transient errors. It keeps the last one, and the time of the first in `began`."""

    began: float | None = None
    error: BaseException | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        is_transient = isinstance(error, Problem) and error.status in (429, 502, 503, 504)
        if not (is_transient or isinstance(error, OSError | HTTPException)):
            return False
        self.began, self.error = self.began or time.monotonic(), error
        return True
