"""`fairq login`."""

from typing import Annotated

from typer import Argument, Option, Typer

from ...client.login import Login, check_token, check_url, save_login
from ..output import AsJson, report
from ..patience import connect

commands = Typer()


@commands.command()
def login(
    url: Annotated[str, Argument(help="Such as http://head:7420.", show_default=False)],
    token: Annotated[str, Option(prompt=True, hide_input=True, envvar="FAIRQ_TOKEN")],
    as_json: AsJson = False,
) -> None:
    """Save a server and a token for the other commands."""
    saved = Login(check_url(url), check_token(token))
    user = connect(saved).get("/me")
    save_login(saved)
    report(user, as_json, f"logged in to {saved.url} as {user['name']}")
