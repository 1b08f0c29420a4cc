"""Reads files from web and FTP servers. Each comes as it was sent, in one request.

These use the standard library because a copier is started for each job. With fsspec's stores it
took 430 ms to start for HTTP and 190 ms for FTP, where it takes 150 ms with these.
"""

import base64
import calendar
import errno
import ftplib
import re
import string
from collections.abc import Iterator
from contextlib import closing, contextmanager
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, HTTPResponse
from typing import NoReturn
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from ..model import VERSION
from ..runtime.proxies import is_loopback
from .store import Attributes, Content, DirectoryEntry, Kinds, Store, Stream

SILENCE_SECONDS = 120
_ERRNOS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_ERRNOS |= dict.fromkeys((202, 408, 429, 500, 502, 503, 504), errno.EAGAIN)


class _ReadOnly(Store):
    def __init__(self, protocol: str) -> None:
        self.prefix = f"{protocol}://"

    def make_directory(self, path: str) -> NoReturn:
        raise OSError(errno.EROFS, f"{self.prefix} can only be read")

    def write(self, path: str, content: Content) -> int:
        self.make_directory(path)

    def remove_some(self, path: str) -> bool:
        self.make_directory(path)


class WebStore(_ReadOnly):
    """Every URL is a file: the links on a page are not followed."""

    def kinds(self, path: str) -> Kinds:
        return Kinds(True, False)

    def entries(self, path: str) -> Iterator[DirectoryEntry]:
        raise NotADirectoryError

    @contextmanager
    def read(self, path: str) -> Iterator[Content]:
        try:
            url = urlsplit(quote(self.prefix + path, safe=string.punctuation))
            credentials, _, host = url.netloc.rpartition("@")
            request = Request(url._replace(netloc=host).geturl())
            request.add_header("User-Agent", f"fairq/{VERSION}")
            if credentials:
                encoded = base64.b64encode(unquote(credentials).encode()).decode()
                request.add_unredirected_header("Authorization", f"Basic {encoded}")
            opener = build_opener(ProxyHandler({} if is_loopback(url.hostname) else None))
            with opener.open(request, timeout=SILENCE_SECONDS) as response:
                if not isinstance(response, HTTPResponse):
                    raise OSError(errno.EINVAL, f"it has moved to {response.url}: give that")
                if response.status not in (200, 203):  # As 202, for a file that is not ready.
                    raise HTTPError(path, response.status, response.reason, response.headers, None)
                stamp = parsedate_tz(response.headers.get("Last-Modified"))
                modified = mktime_tz(stamp) * 10**9 if stamp else None
                yield Content(response, response.length, Attributes(modified=modified))
        except HTTPError as error:
            said = f"the server answered {error.code} {error.reason}"
            raise OSError(_ERRNOS.get(error.code, errno.EINVAL), said) from None
        except URLError as error:
            raise error.reason if isinstance(error.reason, OSError) else error from None
        except ValueError as error:
            raise OSError(errno.EINVAL, f"it is not a URL: {error}") from None
        except HTTPException as error:
            raise ConnectionResetError(f"the answer broke off: {error!r}") from None


class FtpStore(_ReadOnly):
    @contextmanager
    def _session(self, path: str) -> Iterator[tuple[ftplib.FTP, str]]:
        """A connection, and the path on its server. Only the address is still percent-encoded."""
        address, _, there = path.partition("/")
        try:
            url = urlsplit(self.prefix + address)
            with closing(ftplib.FTP(timeout=SILENCE_SECONDS)) as server:
                server.connect(url.hostname or "", url.port or 21)
                server.login(unquote(url.username or ""), unquote(url.password or ""))
                server.voidcmd("TYPE I")
                yield server, there or "."
        except (ftplib.error_temp, EOFError) as error:
            raise OSError(errno.EAGAIN, str(error) or "the server hung up") from None
        except (ftplib.Error, ValueError) as error:
            code = {"530": errno.EACCES, "550": errno.ENOENT}.get(str(error)[:3], errno.EINVAL)
            raise OSError(code, str(error)) from None

    def kinds(self, path: str) -> Kinds:
        with self._session(path) as (server, there):
            is_directory = _is_directory(server, there)
        return Kinds(not is_directory, is_directory)

    def entries(self, path: str) -> Iterator[DirectoryEntry]:
        with self._session(path) as (server, there):
            server.cwd(there)
            try:
                listed = [
                    name
                    for name, facts in server.mlsd()
                    if facts.get("type") not in ("cdir", "pdir")
                ]
            except ftplib.error_perm:  # It has no MLSD. NLST needs -a to list dot files.
                listed = server.nlst("-a")
            names = [name for name in listed if name not in (".", "..")]
            if bad := next((name for name in names if "/" in name or "\\" in name), None):
                raise OSError(errno.EINVAL, f"the server lists {bad!r}, which is no file's name")
            yield from [DirectoryEntry(name, _is_directory(server, name)) for name in names]

    @contextmanager
    def read(self, path: str) -> Iterator[Content]:
        with self._session(path) as (server, there):
            size, modified = _size_and_time(server, there)
            data = server.transfercmd(f"RETR {there}")
            with data, data.makefile("rb") as stream:
                yield Content(_FtpDownload(stream, server), size, Attributes(modified=modified))


class _FtpDownload:
    """Only the server's final reply tells a whole file from one that broke off."""

    def __init__(self, stream: Stream, server: ftplib.FTP) -> None:
        self._stream, self._server = stream, server

    def read(self, size: int, /) -> bytes:
        if not (block := self._stream.read(size)):
            self._server.voidresp()
        return block


def _size_and_time(server: ftplib.FTP, path: str) -> tuple[int | None, int | None]:
    try:
        size, said = server.size(path), server.sendcmd(f"MDTM {path}")
    except ftplib.error_perm:  # They are extensions, which some servers lack.
        return None, None
    stamp = re.match(r"213 (\d{4})" + r"(\d\d)" * 5, said)
    return size, calendar.timegm(tuple(map(int, stamp.groups()))) * 10**9 if stamp else None


def _is_directory(server: ftplib.FTP, path: str) -> bool:
    """Tries to enter it, since not every server's listing tells files from directories."""
    here = server.pwd()
    try:
        server.cwd(path)
    except ftplib.error_perm:
        return False
    server.cwd(here)
    return True
