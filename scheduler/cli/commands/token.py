"""`fairq token`: your own."""

from typer import Typer

from ..output import AsJson
from ..patience import connect
from ..settings import Name
from ..tokens import Expires, TokenLabel, list_tokens, make_token, revoke_token

commands = Typer(name="token", help="Your own tokens.", no_args_is_help=True)


def _me() -> str:
    return str(connect().get("/me")["name"])


@commands.command()
def create(label: TokenLabel = None, expires: Expires = None, as_json: AsJson = False) -> None:
    """Make one. It is shown only this once."""
    make_token("user", _me(), label, expires, as_json)


@commands.command("list")
def list_own(as_json: AsJson = False) -> None:
    """List those that are in force."""
    list_tokens("user", _me(), as_json)


@commands.command()
def revoke(token_id: Name, as_json: AsJson = False) -> None:
    """Revoke one, by its id."""
    revoke_token("user", _me(), token_id, as_json)
