"""The table of routes. A handler's annotations say what it takes and gives, both to the server,
which validates by them, and to /openapi.json."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_type_hints

from aiohttp import StreamReader, web
from msgspec import Meta, Struct

from ...model import Problem, limits

Access = Literal["anyone", "user", "self", "admin", "worker", "attempt", "server"]
"""`self` is the user in the path, or an admin; but never a job of theirs."""
Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)

PageSize = Annotated[int, Meta(ge=1, le=limits.PAGE_SIZE)]
Seconds = Annotated[float, Meta(ge=0)]
Response = web.StreamResponse
RAW_BYTES = {"Content-Type": "application/octet-stream", "X-Content-Type-Options": "nosniff"}
# As a route's `body_limit`: the limit body_bytes.
CONFIGURED = 0
Upload = StreamReader
"""As a handler's `body`: bytes that it reads itself."""
Refuse = Callable[[Problem], web.StreamResponse]
"""Answers a refusal in another protocol's manner."""


class Query(Struct, forbid_unknown_fields=True):
    """The parameters of a URL. A field that is a list may repeat."""


class Route(NamedTuple):
    """`gives` is the type of the JSON that is sent. A handler that makes its own response names
    that type, or a media type, as `Annotated[Response, ...]`. A follower tries those that are
    `for_any_server` itself; until it has what it needs, such a handler must send nothing."""

    method: str
    path: str
    access: Access
    handler: Handler
    query: type[Query] | None
    body: Any
    gives: Any
    body_limit: int
    also_gives: tuple[str, ...]
    refuse: Refuse | None
    for_any_server: bool


class Routes(list[Route]):
    def __init__(self, prefix: str = "/api/v1", refuse: Refuse | None = None) -> None:
        super().__init__()
        self._prefix, self._refuse = prefix, refuse

    def add(
        self,
        method: str,
        path: str,
        access: Access,
        body_limit: int = 2**20,
        for_any_server: bool = False,
        **shapes: Any,
    ) -> Callable[[H], H]:
        def register(handler: H) -> H:
            hints = get_type_hints(handler, include_extras=True) | shapes
            takes = (hints.get("query"), hints.get("body"))
            gives, also_gives = hints.get("gives", hints["return"]), shapes.get("also_gives", ())
            where = (method, self._prefix + path, access, handler)
            route = Route(
                *where, *takes, gives, body_limit, also_gives, self._refuse, for_any_server
            )
            self.append(route)
            return handler

        return register
