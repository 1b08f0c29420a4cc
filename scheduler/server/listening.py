"""Where a server listens, under which names, and whether with TLS."""

import asyncio
import errno
import logging
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from ..api.http import respond
from ..model import FairqError, Problem
from ..model.errors import USE_HTTPS
from ..model.limits import LIMITS
from ..model.requests import Answer
from ..runtime.files import write_secret
from ..runtime.proxies import is_loopback
from ..runtime.sockets import interface_addresses
from .certificates import Authority
from .term import ServerConfig

log = logging.getLogger(__name__)

BACKLOG = 4096
# The first byte that a client of TLS sends.
_HANDSHAKE = b"\x16"


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise FairqError(f"port {port} is already in use; choose another with --port") from None
        raise FairqError(f"cannot listen on {host}:{port}: {error.strerror}") from None


def needs_own_certificate(listener: socket.socket, config: ServerConfig) -> bool:
    is_chosen = config.tls_cert or config.tls_key or config.plain_http
    return not (is_chosen or is_loopback(listener.getsockname()[0]))


def urls_of(listener: socket.socket, config: ServerConfig) -> tuple[str, str]:
    """The server's URL for this machine, and for others."""
    host, port = listener.getsockname()[:2]
    near = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    has_tls = config.tls_cert or needs_own_certificate(listener, config)
    own = (config.advertise_url, *config.worker_urls) if has_tls else ()
    for url in (url for urls in own for url in (urls or "").split(",")):
        if url.startswith("http://") and urlsplit(url).port == port:
            raise FairqError(
                f"this server speaks TLS: write https:// in {url}, or give --plain-http"
            )

    def url_at(name: str) -> str:
        return f"http{'s' * bool(has_tls)}://{f'[{name}]' if ':' in name else name}:{port}"

    return url_at(near), config.advertise_url or url_at(
        host if near == host else socket.gethostname()
    )


def tls_of(config: ServerConfig, authority: Authority | None) -> ssl.SSLContext | None:
    if not (authority or config.tls_cert or config.tls_key):
        return None
    if config.plain_http:
        raise FairqError("give --plain-http or --tls-cert, but not both")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    if authority:
        authority.serve(context, _names(config), config.directory)
        write_secret(config.directory / "certificate.pem", authority.pem)
        write_secret(config.directory / "fingerprint", f"{authority.fingerprint}\n".encode())
        return context
    try:
        context.load_cert_chain(config.tls_cert or "", config.tls_key)
    except OSError as error:
        raise FairqError(f"cannot use --tls-cert and --tls-key: {error.strerror}") from None
    return context


def _names(config: ServerConfig) -> Iterator[str]:
    """The names for the certificate. fairq's clients need none, but other programs check them."""
    own = socket.gethostname()
    yield from ("localhost", "::1", config.host, own, own.partition(".")[0], socket.getfqdn())
    yield from interface_addresses().values()
    for urls in (config.advertise_url, config.public_url, *config.worker_urls):
        yield from filter(None, (urlsplit(url).hostname for url in (urls or "").split(",")))


async def _refuse_plain(request: web.BaseRequest) -> web.Response:
    detail = f"this server speaks only TLS: dial https://{request.host[:255]}, and not http://"
    response = respond(Answer.refusing(Problem(400, "use_https", detail)))
    response.headers[USE_HTTPS] = "1"
    response.force_close()
    return response


class TlsListener:
    """A port that spoke only TLS would hang up on plain HTTP, and tell no one why. So this looks at
    the first byte of each connection."""

    def __init__(
        self, listener: socket.socket, tls: ssl.SSLContext, serve: Callable[[], asyncio.Protocol]
    ) -> None:
        self._listener, self._tls, self._serve = listener, tls, serve
        self._refuse = web.Server(_refuse_plain, access_log=None, lingering_time=1)
        self._greeting: set[asyncio.Task[None]] = set()
        listener.listen(BACKLOG)
        listener.setblocking(False)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            while True:
                try:
                    connection, _ = await loop.sock_accept(self._listener)
                except OSError as error:  # As when it is out of descriptors.
                    log.warning("cannot accept a connection: %s", error.strerror)
                    await asyncio.sleep(1)
                    continue
                self._greeting.add(task := asyncio.create_task(self._greet(connection)))
                task.add_done_callback(self._greeting.discard)
        finally:
            for task in self._greeting:
                task.cancel()

    async def _greet(self, connection: socket.socket) -> None:
        loop, has_spoken = asyncio.get_running_loop(), asyncio.Event()
        # A caller who is silent, hangs up or distrusts the certificate is no fault of ours.
        with connection, suppress(OSError):
            loop.add_reader(connection.fileno(), has_spoken.set)
            try:
                await asyncio.wait_for(has_spoken.wait(), LIMITS.silence_seconds)
            finally:
                loop.remove_reader(connection.fileno())
            if connection.recv(1, socket.MSG_PEEK) == _HANDSHAKE:
                await loop.connect_accepted_socket(self._serve, connection.dup(), ssl=self._tls)
            else:
                transport, _ = await loop.connect_accepted_socket(self._refuse, connection.dup())
                loop.call_later(LIMITS.silence_seconds, transport.abort)
