"""`fairq login` and `fairq certificate`."""

import os
import sys
import time
from contextlib import suppress
from http.client import HTTPException
from typing import Annotated

from typer import Argument, Option, prompt

from ...client.connection import Json
from ...client.dialling import offered_authority
from ...client.login import Login, check_token, check_url, save_login
from ...model import FairqError, Problem
from ...model.tokens import digest_of, fingerprint_in, new_token, token_id, with_fingerprint
from ...runtime.proxies import ways_to
from ..arguments import Commands, Text
from ..output import local_time, print_result, report, say
from ..patience import connect, own_certificate

commands = Commands()

SIGN_ON_SECONDS = 600


@commands.add()
def login(
    url: Annotated[str, Argument(help="Such as https://head:7420.", show_default=False)],
    token: Annotated[Text, Option(envvar="FAIRQ_TOKEN", help="Else it is asked for.")] = None,
    sso: Annotated[bool, Option("--sso", help="Sign on in a browser, on any machine.")] = False,
) -> None:
    """Save a server and a token for the other commands.

    For example: fairq login https://head:7420
    """
    if token is None and not sso:
        token = prompt("Token", hide_input=sys.stdin.isatty())
    saved = Login(check_url(url), new_token() if sso else check_token(token or ""))
    if sso and saved.url.startswith("https:"):
        saved = saved._replace(token=with_fingerprint(saved.token, _offered_fingerprint(saved.url)))
    user = _sign_on(saved) if sso else connect(saved).get("/me")
    save_login(saved)
    until = f", until {local_time(user['expires_at'])}" if user["expires_at"] else ""
    report(user, f"logged in to {saved.url} as {user['name']}{until}")
    if sso and os.environ.get("FAIRQ_TOKEN"):
        say("FAIRQ_TOKEN is set, and is used instead: unset it")


def _offered_fingerprint(urls: str) -> str:
    """The server's fingerprint, taken on trust for now. It goes into the link, and the server
    refuses a link with another's."""
    for url, proxy in ways_to(urls.split(",")):
        with suppress(OSError, HTTPException):  # The first call says what is wrong.
            return offered[1] if (offered := offered_authority(url, proxy)) else ""
    return ""


def _sign_on(login: Login) -> Json:
    """The token is generated here. The user confirms its digest in a browser, after which the
    server accepts it, so the token itself never passes through the browser."""
    server, digest = connect(login), digest_of(login.token)
    root = server.get("/sign-on")["dashboard"] or server.server
    say(f"Open this in a browser, and confirm the code {token_id(digest)}:")
    say(f"  {root}/terminal#{digest}{fingerprint_in(login.token)}")
    deadline = time.monotonic() + SIGN_ON_SECONDS
    while time.monotonic() < deadline:
        try:
            return server.get("/me")
        except Problem as problem:
            if problem.status != 401:
                raise
        time.sleep(1)
    raise FairqError("no one has confirmed it in ten minutes")


@commands.add()
def certificate() -> None:
    """Print the server's own certificate, once your token has vouched for it.

    It is for curl, Prometheus and the like.

    For example: fairq certificate > fairq.pem
    """
    if not (pem := own_certificate()):
        raise FairqError("this server uses no certificate of its own")
    print_result({"certificate": pem}, pem.strip())
