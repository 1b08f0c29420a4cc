"""One HTTP request, as a handler sees it."""

import asyncio
import hashlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec
from aiohttp import web

from ...db import former_names
from ...db.records import read_requests
from ...db.search import Where
from ...db.staging import NewRequest
from ...model import Problem, invalid, limits, not_found
from ...model.clock import checked_ms
from ...model.decoding import convert
from ...model.errors import PROBLEM
from ...model.keys import MAX_BATCH_ID, STRIDE, make_key
from ...model.limits import LIMITS
from ...model.quantities import format_size
from ...model.requests import Answer, CancelJob, Change
from ...model.specs import Moment, check_name
from ...model.views import RequestView
from ...runtime.loops import Watch
from ...submission.plan import Plan
from .directory import Caller
from .quotas import shared_directory
from .services import Services
from .streaming import PIECE_BYTES

T = TypeVar("T")
V = TypeVar("V")

ANSWER_SECONDS = 30
DEADLINE_HEADER = "Fairq-Deadline"


class Owner(NamedTuple):
    batch_id: int
    user: str
    project: str


@dataclass(slots=True, eq=False)
class Actor:
    """A caller, or a user for whom the server acts."""

    services: Services
    caller: Caller

    async def visible_batch(self, batch_id: int) -> Owner:
        row = await self.services.database.read_one("batch_owner", id=batch_id)
        if row is None or not self.caller.sees(row.user_name, row.project):
            raise not_found(f"batch {batch_id}")
        return Owner(*row)


@dataclass(slots=True, eq=False)
class Call(Actor):
    request: web.Request
    task: asyncio.Task[Any] | None = None
    _key: str | None = None
    _fingerprint: str | None = None
    # How much of the body has come, and for how long that was waited for.
    received: int = 0
    _waited: float = 0

    async def read_body(self, limit: int) -> bytes:
        """Also notes the idempotency key, and a fingerprint that a repeat must match."""
        body = await self._read_at_most(limit or LIMITS.body_bytes)
        if (key := self.request.headers.get("Idempotency-Key")) is not None:
            if not 0 < len(key) <= 255:
                raise invalid("Idempotency-Key", "must have 1 to 255 characters")
            self._key = _digest(f"{self.caller.name} {key}")
            target = self.request.rel_url.raw_path_qs  # A follower passes it on in this form.
            digest = partial(_digest, f"{self.request.method} {target}", body)
            # Hashing gives up the GIL, so a thread is worth its cost for a large body.
            self._fingerprint = await asyncio.to_thread(digest) if len(body) > 2**20 else digest()
            # A plain digest would confirm a guessed value.
            if "/secrets/" in self.request.path or b'"exported"' in body:
                self._fingerprint = self.services.keyring.sign(f"body {self._fingerprint}")
        return body

    async def _read_at_most(self, most: int) -> bytes:
        if (self.request.content_length or 0) > most:
            raise _too_large(most)
        pieces = []
        while not self.request.content.at_eof():
            pieces.append(await self.read_piece(PIECE_BYTES))
            if self.received > most:
                raise _too_large(most)
        return b"".join(pieces)

    async def read_piece(self, most: int) -> bytes:
        """The next bytes of the body. Only the time spent waiting for them counts as slowness."""
        began, earned = time.monotonic(), self.received / limits.SLOWEST_BYTES_A_SECOND
        try:
            async with asyncio.timeout(LIMITS.silence_seconds + min(0, earned - self._waited)):
                piece = await self.request.content.read(most)
        except TimeoutError:
            raise Problem(408, "too_slow", "the body came too slowly") from None
        except ConnectionError:
            raise Problem(400, "unreadable", "the body was cut short") from None
        self._waited += time.monotonic() - began
        self.received += len(piece)
        return piece

    @asynccontextmanager
    async def taking_name(self, kind: str, name: str) -> AsyncIterator[None]:
        """Hold this around a change that may create a user or a project. It first clears what a
        former holder of the name has left."""
        services = self.services
        async with services.naming:
            if not await services.database.read("setting_exists", kind=kind, name=name):
                await services.files.remove(shared_directory(services.files, (kind, name)))
                await former_names.move_aside(services.database, kind, name)
            yield

    def name(self) -> str:
        return check_name("name", self.request.match_info["name"])

    def number(self, part: str, most: int) -> int:
        text = self.request.match_info[part]
        if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= most):
            raise not_found(f"{part} {text[:40]}")
        return int(text)

    async def batch(self) -> Owner:
        """The batch in the path, if the caller may see it and, unless this is a GET, change it."""
        return await self.owner_of(self.number("batch", MAX_BATCH_ID))

    async def owner_of(self, batch_id: int) -> Owner:
        owner, only_looks = await self.visible_batch(batch_id), self.request.method == "GET"
        if not (only_looks or self.caller.admin or owner.user == self.caller.name):
            raise Problem(403, "forbidden", f"only {owner.user} or an admin may change this batch")
        return owner

    async def job(self) -> tuple[Owner, int]:
        """The batch in the path, and the key that the job has if it exists."""
        owner = await self.batch()
        return owner, make_key(owner.batch_id, self.number("job", STRIDE - 1))

    def new_request(self, pool: str | None = None) -> NewRequest:
        request_id = os.urandom(16).hex()
        request = NewRequest(request_id, self.caller.name, self._key, self._fingerprint, pool=pool)
        if deadline := self.request.headers.get(DEADLINE_HEADER):
            request.deadline = checked_ms(
                DEADLINE_HEADER, convert(deadline, Moment, DEADLINE_HEADER)
            )
        return request

    async def repeated(self) -> web.Response | None:
        """If this is a repeat, gives the first answer. Some checks would not pass a second time."""
        first = await self.services.driver.recorder.first_with_key(self.new_request())
        return await self.answer(first) if first else None

    async def ask(self, change: Change | Plan, pool: str | None = None) -> web.Response:
        """Record a request, and answer once the driver has carried it out."""
        driver, new = self.services.driver, self.new_request(pool)
        new.batch_id = _batch_of(change)
        with driver.answers.watch(new.id) as watch:
            request_id = await driver.recorder.record(new, change)
            if request_id == new.id and not (self._prefers_async or self.services.ended):
                await watch.wait(ANSWER_SECONDS)
        return await self.answer(request_id, watch.value)

    async def perform(self, change: Change | Plan, key: str | None = None) -> Any:
        """Like `ask`, for a handler that has more to do: gives the result, or raises a refusal."""
        new = self.keyed_request(key)
        new.batch_id = _batch_of(change)
        request_id = await self.services.driver.recorder.record(new, change)
        return (await self.outcome(request_id)).result()

    def keyed_request(self, key: str | None) -> NewRequest:
        digest = key and _digest(f"{self.caller.name}:{key}")
        return NewRequest(os.urandom(16).hex(), self.caller.name, digest, None)

    @property
    def _prefers_async(self) -> bool:
        return "respond-async" in self.request.headers.get("Prefer", "").lower()

    async def answer(self, request_id: str, known: Answer | None = None) -> web.Response:
        if self._prefers_async:
            response = respond(Answer.of(await self.read_request(request_id), 202))
            response.headers["Location"] = f"/api/v1/requests/{request_id}"
            response.headers["Preference-Applied"] = "respond-async"
        else:
            response = respond(known or await self.outcome(request_id))
        response.headers["Fairq-Request-Id"] = request_id
        return response

    async def read_request(self, request_id: str) -> RequestView:
        where = Where().add("r.id = :id", id=request_id)
        for _, view in await read_requests(self.services.database, where, 1):
            return view
        raise not_found(f"request {request_id}")

    async def outcome(self, request_id: str) -> Answer:
        read = partial(self.services.database.read_one, "request_answer", id=request_id)
        with self.services.driver.answers.watch(request_id) as watch:
            row = await self.hold(watch, read, attrgetter("answer"), ANSWER_SECONDS, is_change=True)
        if row is None or row.answer is None:
            raise Problem(503, "pending", f"request {request_id} is recorded, but not yet applied")
        return Answer(row.answer_status, row.answer)

    async def hold(
        self,
        watch: Watch[V],
        read: Callable[[], Awaitable[T]],
        is_done: Callable[[T], object],
        seconds: float,
        is_change: bool = False,
    ) -> T:
        """Read now, and again at each signal, until the result `is_done` or the time is up."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + min(seconds, limits.WAIT_SECONDS)
        while not is_done(found := await read()) and loop.time() < deadline:
            if self.services.ended or (self.services.stopping and not is_change):
                raise Problem(503, "stopping", "the server is stopping, or no longer leads")
            await watch.wait(deadline - loop.time())
        return found


def _batch_of(change: Change | Plan) -> int | None:
    """The audit log files a request under the batch that it changes, if there is one."""
    if isinstance(change, CancelJob):
        return change.job // STRIDE
    return getattr(change, "batch_id", None)


def _too_large(most: int) -> Problem:
    which = " (the limit body_bytes)" if most == LIMITS.body_bytes else ""
    return Problem(413, "too_large", f"the body may be at most {format_size(most)}{which}")


def _digest(text: str, body: bytes = b"") -> str:
    digest = hashlib.sha256(text.encode(errors="surrogateescape") + b"\n")
    digest.update(body)
    return digest.hexdigest()


def respond(answer: Answer) -> web.Response:
    kind = "application/json" if answer.status < 400 else PROBLEM
    response = web.Response(body=answer.body, status=answer.status, content_type=kind)
    if answer.status in (429, 503):
        response.headers["Retry-After"] = "1"
    elif answer.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def fields_named(shape: type[msgspec.Struct], fields: list[str]) -> list[str]:
    names = list(dict.fromkeys(name for text in fields for name in text.split(",")))
    for name in names:
        if name not in shape.__struct_fields__:
            known = ", ".join(shape.__struct_fields__)
            raise invalid("fields", f"there is no field {name[:40]!r}; there are {known}")
    return names


def select_fields(items: list[T], shape: type[msgspec.Struct], fields: list[str]) -> list[T]:
    """Each item with only the named fields, if any are named."""
    names = fields_named(shape, fields)
    if not names:
        return items
    pairs = ({name: getattr(item, name) for name in names} for item in items)
    return [{k: v for k, v in pair.items() if v is not msgspec.UNSET} for pair in pairs]  # type: ignore[misc]
