"""Which server the client talks to, and as whom."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from ..model import FairqError
from ..model.tokens import fingerprint_in
from ..runtime.directories import config_directory
from ..text.reading import read_text


class Login(NamedTuple):
    url: str = ""
    token: str = ""


def _path(directory: str = "") -> Path:
    return Path(directory or config_directory(), "login.json")


def check_url(url: str) -> str:
    """Check one URL, or those of several servers with commas between. A user and password are
    dropped: only the token is ever sent, and errors quote the URL."""
    if "@" in url:  # A password may have a comma, `/` or `#`, so it goes before any parsing.
        url = ",".join(_without_password(part.strip()) for part in re.split(r",(?=\s*\w+://)", url))
    return ",".join(_check_one(part.strip()) for part in url.split(","))


def _without_password(url: str) -> str:
    """A password that begins with digits and `/` looks like a port and a path. It is taken for
    those only if the `@` is in a folder's name, as in `https://hub:8000/user/ann@lab/proxy`."""
    form = r"(?s)(?P<scheme>\w+://)?+[^/\[:]*:(?P<port>\d{1,5}/)?.*@(?P<rest>.*)"
    if not (found := re.fullmatch(form, url)):
        return url
    if not found["port"]:
        return (found["scheme"] or "") + found["rest"]
    if re.match(r"[^:/]*/[^/]", found["rest"]):
        return url
    raise FairqError(
        f"a server's URL needs no user or password: leave out the one before @{found['rest']}. "
        "If that @ is part of a path, write it as %40"
    )


def _check_one(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1).rstrip("/")
        hint = ", such as https://head:7420"
    except ValueError as error:
        hint = "" if "@" in url else f": {error}"  # The error may quote a piece of the password.
    from ..runtime.urls import without_login

    raise FairqError(f"{without_login(url)!r} is not a server's URL{hint}")


def check_token(token: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise FairqError("a token must be printable ASCII, and not empty")
    if ".cert-" in token and not fingerprint_in(token):
        raise FairqError("that token does not end in .cert- and 64 digits: copy all of it again")
    return token


def save_login(login: Login) -> None:
    from ..runtime.files import write_secret  # Commands that only read are spared its imports.

    write_secret(_path(), json.dumps(login._asdict()).encode())


def saved_url() -> str | None:
    """The server of the last `fairq login` or `fairq up`, if any."""
    try:
        return _saved().url
    except (FairqError, OSError):  # The variables are in use, and the file need not be sound.
        return None


def _saved(directory: str = "") -> Login:
    try:
        saved = json.loads(_path(directory).read_bytes())
        return Login(*(str(saved.get(name, "")) for name in Login._fields))
    except FileNotFoundError:
        return Login()
    except (ValueError, AttributeError):
        raise FairqError(f"{_path(directory)} is damaged: run `fairq login`") from None


def current_login(url: str | None = None, token: str | None = None, directory: str = "") -> Login:
    """From the arguments, else the environment, else the login that is saved in `directory` or the
    usual one. The saved token is sent only to the saved URL."""
    url, token = url or os.environ.get("FAIRQ_URL"), token or os.environ.get("FAIRQ_TOKEN")
    file = os.environ.get("FAIRQ_TOKEN_FILE")
    if file and not token:
        token = read_text(Path(file))
    saved = Login() if url and token else _saved(directory)
    if not (url or saved.url):
        raise FairqError("no server is set: run `fairq up` or `fairq login`, or set FAIRQ_URL")
    url = check_url(url or saved.url)
    if not token and not (saved.url and url == check_url(saved.url)):
        raise FairqError(f"no token for {url}: run `fairq login`, or set FAIRQ_TOKEN")
    return Login(url, check_token(token or saved.token))
