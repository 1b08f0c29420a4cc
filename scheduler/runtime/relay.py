"""WebSockets: joining two, and reaching one through a proxy. A proxy passes them on only in a
tunnel, which aiohttp asks for only with TLS."""

import asyncio
import contextlib
import ssl
from typing import Any

import aiohttp
from aiohttp import web

from .loops import alongside

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def relay(one: Socket, other: Socket) -> None:
    """Binary frames pass both ways, until either end goes away."""
    with alongside(_pump(one, other), _pump(other, one)) as pumps:
        await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)


async def _pump(source: Socket, target: Socket) -> None:
    with contextlib.suppress(ConnectionError):
        while (frame := await source.receive()).type is aiohttp.WSMsgType.BINARY:
            await target.send_bytes(frame.data)
            await asyncio.sleep(0)  # Buffered frames would be passed on without a pause.


def connector_by(proxy: str | None, tls: ssl.SSLContext | None) -> aiohttp.BaseConnector:
    """A connector with no limit on connections, since each session keeps one."""
    if proxy is None:
        return aiohttp.TCPConnector(limit=0, ssl=tls or True)
    from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError

    class Tunnel(ProxyConnector):
        async def connect(self, *arguments: Any, **options: Any) -> Any:
            try:
                return await super().connect(*arguments, **options)
            except (ProxyError, ProxyConnectionError, ProxyTimeoutError, EOFError) as error:
                raise ConnectionError(f"the proxy made no tunnel: {error}") from None

    return Tunnel.from_url(proxy, limit=0, ssl=tls or True)
