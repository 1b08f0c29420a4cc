"""Making, listing and revoking tokens: your own by `fairq token`, and a user's or a pool's."""

from typing import Annotated

from typer import Option, Typer

from ..arguments import Text, given
from ..output import AsJson, local_time, print_result, print_rows, say
from ..patience import connect
from ..settings import Name, change, named, path_of

commands = Typer(name="token", help="Your own tokens.", no_args_is_help=True)

TokenLabel = Annotated[Text, Option(help="What it is for.")]
Expires = Annotated[Text, Option(help="After this long, such as 30d. Not for a pool's.")]


def _make_token(kind: str, name: str, label: Text, expires: Text, as_json: bool) -> None:
    wish = given(label=label, expires_in=expires) or None
    answer = connect().change("POST", path_of(kind, name, "tokens"), wish)
    print_result(answer, as_json, answer["token"])
    if answer["expires_at"] and not as_json:
        say(f"it expires at {local_time(answer['expires_at'])}")


def _list_tokens(kind: str, name: str, as_json: bool) -> None:
    answer = connect().get(path_of(kind, name, "tokens"))
    rows = [
        (t["id"], local_time(t["created_at"]), local_time(t["expires_at"]), t["label"])
        for t in answer["tokens"]
    ]
    print_rows(answer, as_json, "ID CREATED EXPIRES LABEL", rows)


def _revoke_token(kind: str, name: str, token_id: str, as_json: bool) -> None:
    change("DELETE", path_of(kind, name, "tokens", token_id), f"revoked token {token_id}", as_json)


def add_tokens(group: Typer, kind: str) -> None:
    @group.command(help=f"Make a token for a {kind}. It is shown only this once.")
    def token(
        name: Annotated[str, named(kind)],
        label: TokenLabel = None,
        expires: Expires = None,
        as_json: AsJson = False,
    ) -> None:
        _make_token(kind, name, label, expires, as_json)

    @group.command(help=f"List the ids of a {kind}'s tokens.")
    def tokens(name: Annotated[str, named(kind)], as_json: AsJson = False) -> None:
        _list_tokens(kind, name, as_json)

    @group.command(help="Revoke a token, by its id.")
    def revoke(name: Annotated[str, named(kind)], token_id: Name, as_json: AsJson = False) -> None:
        _revoke_token(kind, name, token_id, as_json)


def _me() -> str:
    return str(connect().get("/me")["name"])


@commands.command()
def create(label: TokenLabel = None, expires: Expires = None, as_json: AsJson = False) -> None:
    """Make one. It is shown only this once."""
    _make_token("user", _me(), label, expires, as_json)


@commands.command("list")
def list_own(as_json: AsJson = False) -> None:
    """List those that are in force."""
    _list_tokens("user", _me(), as_json)


@commands.command()
def revoke(token_id: Name, as_json: AsJson = False) -> None:
    """Revoke one, by its id."""
    _revoke_token("user", _me(), token_id, as_json)
