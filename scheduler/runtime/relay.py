"""Joins two WebSockets."""

import asyncio
import contextlib

import aiohttp
from aiohttp import web

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def relay(one: Socket, other: Socket) -> None:
    """Binary frames pass both ways, until either end goes away."""
    pumps = [asyncio.create_task(_pump(*ends)) for ends in ((one, other), (other, one))]
    try:
        await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for pump in pumps:
            pump.cancel()


async def _pump(source: Socket, target: Socket) -> None:
    with contextlib.suppress(ConnectionError):
        while (frame := await source.receive()).type is aiohttp.WSMsgType.BINARY:
            await target.send_bytes(frame.data)
            await asyncio.sleep(0)  # Buffered frames would be passed on without a pause.
