"""Long answers, a piece at a time. Each user has few under way, which bounds their memory."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from ...model.limits import LIMITS
from ...runtime.fairness import FairSemaphore, give_way, paced

T = TypeVar("T")

PIECE_BYTES = 256 * 2**10
PIECE_ITEMS = 500

lists = FairSemaphore(each=2)
downloads = FairSemaphore(each=32)


async def write(response: web.StreamResponse, data: bytes) -> None:
    """A client that has stopped reading is cut off, which frees its user's place."""
    try:
        async with asyncio.timeout(LIMITS.silence_seconds):
            await response.write(data)
    except TimeoutError:
        raise ConnectionResetError("the client has stopped reading") from None


def pieces(items: Iterable[T], size_of: Callable[[T], int] = lambda _: 0) -> Iterator[list[T]]:
    piece: list[T] = []
    size = 0
    for item in items:
        piece.append(item)
        size += size_of(item)
        if size >= PIECE_BYTES or len(piece) == PIECE_ITEMS:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece


async def send_list(
    request: web.Request,
    name: str,
    items: Iterable[Any] | AsyncIterable[list[Any]],
    rest: Mapping[str, Any],
) -> web.StreamResponse:
    """Sends a JSON object that has `items` under `name`, and `rest` beside them. Items that have
    to be awaited come in lists."""
    in_pieces = paced(pieces(items)) if isinstance(items, Iterable) else items

    async def parts() -> AsyncIterator[bytes]:
        yield msgspec.json.encode({**rest, name: []})[:-2]
        comma = b""
        async for some in in_pieces:
            if some:
                yield comma + msgspec.json.encode(some)[1:-1]
                comma = b","
        yield b"]}"

    return await send_parts(request, parts(), "application/json")


async def send_parts(
    request: web.Request, parts: AsyncIterable[bytes], kind: str
) -> web.StreamResponse:
    """A short answer goes whole, with its length."""
    response, unsent = None, b""
    async for part in parts:
        unsent += part
        if len(unsent) >= PIECE_BYTES:
            if response is None:
                response = web.StreamResponse(headers={"Content-Type": kind})
                await response.prepare(request)
            await write(response, unsent)
            unsent = b""
            await give_way()
    if response is None:
        return web.Response(body=unsent, headers={"Content-Type": kind})
    await write(response, unsent)
    return response
