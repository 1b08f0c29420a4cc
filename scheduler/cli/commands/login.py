"""`fairq login`."""

import os
import time
from typing import Annotated

from typer import Argument, Option, prompt

from ...client.connection import Json
from ...client.login import Login, check_token, check_url, save_login
from ...model import FairqError, Problem
from ...model.tokens import digest_of, new_token, token_id
from ..arguments import Commands, Text
from ..output import local_time, report, say
from ..patience import connect

commands = Commands()

SIGN_ON_SECONDS = 600


@commands.add()
def login(
    url: Annotated[str, Argument(help="Such as http://head:7420.", show_default=False)],
    token: Annotated[Text, Option(envvar="FAIRQ_TOKEN", help="Else it is asked for.")] = None,
    sso: Annotated[bool, Option("--sso", help="Sign on in a browser, on any machine.")] = False,
) -> None:
    """Save a server and a token for the other commands."""
    if token is None and not sso:
        token = prompt("Token", hide_input=True)
    saved = Login(check_url(url), new_token() if sso else check_token(token or ""))
    user = _sign_on(saved) if sso else connect(saved).get("/me")
    save_login(saved)
    until = f", until {local_time(user['expires_at'])}" if user["expires_at"] else ""
    report(user, f"logged in to {saved.url} as {user['name']}{until}")
    if sso and os.environ.get("FAIRQ_TOKEN"):
        say("FAIRQ_TOKEN is set, and is used instead: unset it")


def _sign_on(login: Login) -> Json:
    """The token is generated here. The user confirms its digest in a browser, after which the
    server accepts it, so the token itself never passes through the browser."""
    server, digest = connect(login), digest_of(login.token)
    root = server.get("/sign-on")["dashboard"] or server.server
    say(f"Open this in a browser, and confirm the code {token_id(digest)}:")
    say(f"  {root}/terminal#{digest}")
    deadline = time.monotonic() + SIGN_ON_SECONDS
    while time.monotonic() < deadline:
        try:
            return server.get("/me")
        except Problem as problem:
            if problem.status != 401:
                raise
        time.sleep(1)
    raise FairqError("no one has confirmed it in ten minutes")
