"""One HTTP request as a handler sees it, and the table of routes."""

import hashlib
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from aiohttp import web

from ..core.plan import Plan
from ..db.database import Database
from ..db.staging import NewRequest
from ..driver.driver import Driver
from ..model import limits
from ..model.decoding import decode, explain, parse_field
from ..model.errors import Problem, invalid, not_found
from ..model.keys import MAX_BATCH_ID, STRIDE, make_key
from ..model.requests import Answer, Change
from ..model.specs import check_name
from ..storage.logs import LogStore
from .directory import Caller, Directory

T = TypeVar("T")
Q = TypeVar("Q", bound=msgspec.Struct)

ANSWER_SECONDS = 30
SMALL_BODY_BYTES = 2**20

PageSize = Annotated[int, msgspec.Meta(ge=1, le=limits.PAGE_SIZE)]
Access = Literal["anyone", "user", "admin", "worker"]


@dataclass
class Services:
    database: Database
    driver: Driver
    logs: LogStore
    directory: Directory
    metrics_need_token: bool = False
    stopping: bool = False


class Owner(NamedTuple):
    batch_id: int
    user: str
    project: str


@dataclass(slots=True)
class Call:
    request: web.Request
    services: Services
    caller: Caller
    _body: bytes = b""

    def query(self, shape: type[Q]) -> Q:
        given = self.request.query
        repeated = getattr(shape, "repeated", ())
        fields = {key: given.getall(key) if key in repeated else given[key] for key in given}
        try:
            return msgspec.convert(fields, shape, strict=False)
        except msgspec.ValidationError as error:
            raise explain(error, b"") from None

    async def read_body(self, limit: int = SMALL_BODY_BYTES) -> bytes:
        pieces, size = [], self.request.content_length or 0
        if size <= limit:
            size = 0
            while size <= limit and (piece := await self.request.content.readany()):
                pieces.append(piece)
                size += len(piece)
        if size > limit:
            raise Problem(413, "too_large", f"the body may be at most {limit // 2**20} MiB")
        self._body = b"".join(pieces)
        return self._body

    async def json(self, decoder: "msgspec.json.Decoder[T]", limit: int = SMALL_BODY_BYTES) -> T:
        body = await self.read_body(limit)
        return decode(decoder, body.removeprefix(b"\xef\xbb\xbf"))

    def name(self) -> str:
        return parse_field("name", check_name, self.request.match_info["name"])

    async def batch(self) -> Owner:
        """The batch in the path, if the caller may see it."""
        return await self.visible_batch(self._number("batch", MAX_BATCH_ID))

    async def visible_batch(self, batch_id: int) -> Owner:
        row = await self.services.database.read_one("batch_owner", id=batch_id)
        if row is None or not (self.caller.admin or row[0] == self.caller.name):
            raise not_found(f"batch {batch_id}")
        return Owner(batch_id, *row)

    async def job(self) -> tuple[Owner, int]:
        """The batch in the path, and the key that the job has if it exists."""
        owner = await self.batch()
        return owner, make_key(owner.batch_id, self._number("job", STRIDE - 1))

    def _number(self, part: str, most: int) -> int:
        text = self.request.match_info[part]
        if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= most):
            raise not_found(f"{part} {text[:40]}")
        return int(text)

    async def ask(self, change: Change | Plan, *, repeatable: bool = True) -> web.Response:
        """Record a request, and answer once the driver has carried it out."""
        driver = self.services.driver
        new = NewRequest(os.urandom(16).hex(), self.caller.name, None, None)
        if repeatable and (key := self.request.headers.get("Idempotency-Key")) is not None:
            if not 0 < len(key) <= 255:
                raise invalid("Idempotency-Key", "must have 1 to 255 characters")
            new.key = _digest(f"{new.user} {key}")
            new.fingerprint = _digest(f"{self.request.method} {self.request.raw_path}", self._body)
        self._body = b""

        with driver.answers.watch(new.id) as watch:
            request_id = await driver.stager.record(new, change)
            if request_id == new.id:
                await watch.wait(ANSWER_SECONDS)
        response = respond(watch.value or await self._stored_answer(request_id))
        response.headers["Fairq-Request-Id"] = request_id
        return response

    async def _stored_answer(self, request_id: str) -> Answer:
        with self.services.driver.answers.watch(request_id) as watch:
            while True:
                [(status, body)] = await self.services.database.read(
                    "request_answer", id=request_id
                )
                if status is not None:
                    return Answer(status, body)
                if self.services.stopping or not await watch.wait(ANSWER_SECONDS):
                    detail = f"request {request_id} is recorded, but not yet carried out"
                    return Answer.refusing(Problem(503, "pending", detail))


def _digest(text: str, body: bytes = b"") -> str:
    digest = hashlib.sha256(text.encode(errors="surrogateescape") + b"\n")
    digest.update(body)
    return digest.hexdigest()


def respond(answer: Answer) -> web.Response:
    kind = "application/json" if answer.status < 400 else "application/problem+json"
    response = web.Response(body=answer.body, status=answer.status, content_type=kind)
    if answer.status == 503:
        response.headers["Retry-After"] = "1"
    elif answer.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


Handler = Callable[[Call], Awaitable[Any]]
"""Gives a response, or a value to send as JSON."""


class Route(NamedTuple):
    method: str
    path: str
    access: Access
    handler: Handler


class Routes(list[Route]):
    def __init__(self, prefix: str = "/api/v1") -> None:
        super().__init__()
        self._prefix = prefix

    def add(self, method: str, path: str, access: Access) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Route(method, self._prefix + path, access, handler))
            return handler

        return register
