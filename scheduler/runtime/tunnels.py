"""Connections for WebSockets. A proxy passes those on only in a tunnel, which aiohttp asks for
only with TLS."""

from typing import Any

import aiohttp


def connector_by(proxy: str | None) -> aiohttp.BaseConnector:
    """It has no limit, since each session keeps a connection."""
    if proxy is None:
        return aiohttp.TCPConnector(limit=0)
    from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError

    class Tunnel(ProxyConnector):
        async def connect(self, *arguments: Any, **options: Any) -> Any:
            try:
                return await super().connect(*arguments, **options)
            except (ProxyError, ProxyConnectionError, ProxyTimeoutError, EOFError) as error:
                raise ConnectionError(f"the proxy made no tunnel: {error}") from None

    return Tunnel.from_url(proxy, limit=0)
