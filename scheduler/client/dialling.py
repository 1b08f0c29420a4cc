"""Connections to a server, directly or by a proxy, and which certificates they believe.

If a token has a fingerprint, the server is asked for the certificate of its own authority. Nothing
secret is sent until that has matched. Any other server must be one that this machine trusts.
"""

import ssl
from binascii import b2a_base64
from contextlib import closing
from functools import lru_cache
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import unquote, urlsplit

from ..model import cause_of
from ..model.tokens import AUTHORITY, CERTIFICATE_PATH, fingerprint_in

CONNECT_SECONDS = 10
LONGEST_CERTIFICATE = 4096


class OtherServer(ssl.SSLError):
    def __str__(self) -> str:
        return (
            "its certificate is not the one that your token vouches for. The token is mistyped or "
            "another cluster's, the server's secret key has changed, or someone is in between"
        )


def dial(
    url: str, proxy: str | None, timeout: float, tls: ssl.SSLContext | None
) -> tuple[HTTPConnection, str, dict[str, str]]:
    """Returns the connection, the prefix of its requests' targets, and headers for the proxy."""
    parts, headers = urlsplit(url), {}
    via = urlsplit(proxy) if proxy else parts
    place = (via.hostname or "", via.port or (80 if proxy else None))
    connection = (
        HTTPSConnection(*place, timeout=timeout, context=tls)
        if parts.scheme == "https"
        else HTTPConnection(*place, timeout=timeout)
    )
    if not proxy:
        return connection, parts.path, {}
    if via.username:
        credentials = unquote(f"{via.username}:{via.password or ''}").encode()
        headers["Proxy-Authorization"] = f"Basic {b2a_base64(credentials, newline=False).decode()}"
    if parts.scheme == "http":
        return connection, url, headers
    connection.set_tunnel(parts.hostname or "", parts.port, headers)
    return connection, parts.path, {}


def offered_authority(url: str, proxy: str | None) -> tuple[str, str] | None:
    """The certificate and its fingerprint, as yet unchecked. None if the connection's own is not
    from a fairq's authority, as when a proxy in front of the server has another."""
    from hashlib import sha256

    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    connection, root, _ = dial(url, proxy, CONNECT_SECONDS, unchecked)
    with closing(connection):
        connection.connect()
        assert isinstance(connection.sock, ssl.SSLSocket)
        if AUTHORITY.encode() not in (connection.sock.getpeercert(binary_form=True) or b""):
            return None
        connection.request("GET", root + CERTIFICATE_PATH)
        said = connection.getresponse().read(LONGEST_CERTIFICATE)
    try:
        certificate = ssl.PEM_cert_to_DER_cert(said.decode())
    except ValueError:
        raise OtherServer from None
    # It is written anew, so that it has nothing but what the fingerprint covers.
    return ssl.DER_cert_to_PEM_cert(certificate), sha256(certificate).hexdigest()


def own_authority(url: str, proxy: str | None, token: str) -> str | None:
    """The certificate that the token vouches for, if the server uses it."""
    fingerprint = fingerprint_in(token) if url.startswith("https:") else ""
    offered = offered_authority(url, proxy) if fingerprint else None
    if offered and offered[1] != fingerprint:
        raise OtherServer
    return offered[0] if offered else None


@lru_cache(maxsize=16)
def trust_for(url: str, proxy: str | None, token: str) -> ssl.SSLContext | None:
    """None is for this machine's own authorities. Clear the cache when a connection fails."""
    if not (certificate := own_authority(url, proxy, token)):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # That authority signs only for this cluster's servers.
    context.load_verify_locations(cadata=certificate)
    return context


def is_distrust(error: BaseException | None) -> bool:
    return isinstance(error, OtherServer | ssl.SSLCertVerificationError)


def is_without_tls(error: BaseException | None) -> bool:
    return "WRONG_VERSION_NUMBER" in str(error) or "RECORD_LAYER_FAILURE" in str(error)


def why_unreached(error: BaseException | None) -> str:
    said = str(error)
    if "unable to get local issuer" in said:
        return (
            "this machine does not trust its certificate. If that is the server's own, the token "
            "must end with .cert- and its fingerprint: ask an admin for that, or for a new token. "
            "Otherwise name the authority's certificate in SSL_CERT_FILE"
        )
    if is_without_tls(error):
        return "it speaks no TLS: write http:// in its address"
    return said if isinstance(error, OtherServer) else cause_of(error)
