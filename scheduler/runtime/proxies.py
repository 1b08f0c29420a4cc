"""The ways to a server, given `http_proxy`, `https_proxy` and `no_proxy`."""

import os
import re
from urllib.parse import urlsplit


def is_loopback(host: str | None) -> bool:
    return host in ("localhost", "::1") or bool(re.fullmatch(r"127(\.[0-9]+){1,3}", host or ""))


def ways_to(urls: list[str]) -> list[tuple[str, str | None]]:
    """Pairs of a URL and its proxy, to try in turn. A direct connection follows each proxy, since a
    site often sets one for the internet alone, and forgets `no_proxy`."""
    return [(url, proxy) for url in urls for proxy in dict.fromkeys((_proxy_for(url), None))]


def _proxy_for(url: str) -> str | None:
    parts = urlsplit(url)
    name = f"{parts.scheme}_proxy"
    proxy = os.environ.get(name) or os.environ.get(name.upper())
    if not proxy or is_loopback(parts.hostname):
        return None
    from urllib.request import proxy_bypass  # Slow to import.

    if proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    # Only HTTP proxies work, and a password's special characters must be percent-encoded.
    form = r"(?:http://)?((?:[^@/?#\[\]]*@)?(?:[\w.-]+|\[[0-9a-fA-F:]+\]))(?::(\d{1,5}))?/?"
    via = re.fullmatch(form, proxy)
    if not via or int(via[2] or 80) > 65535:
        return None
    return f"http://{via[1]}:{via[2] or 80}"
