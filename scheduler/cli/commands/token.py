"""Making, listing and revoking tokens: your own by `fairq token`, and a user's or a pool's."""

from typing import Annotated

from typer import Option

from ..arguments import Commands, Text, given
from ..output import local_time, print_result, print_rows, report, say, wants_json
from ..patience import connect
from ..settings import Name, named, path_of, with_example

commands = Commands("token", "Your own tokens.")

TokenLabel = Annotated[Text, Option(help="What it is for.")]
Expires = Annotated[Text, Option(help="After this long, such as 30d. Not for a pool's.")]


def _make_token(kind: str, name: str, label: Text, expires: Text) -> None:
    wish = given(label=label, expires_in=expires) or None
    answer = connect().change("POST", path_of(kind, name, "tokens"), wish)
    print_result(answer, answer["token"])
    if answer["expires_at"] and not wants_json():
        say(f"it expires at {local_time(answer['expires_at'])}")


def _list_tokens(kind: str, name: str) -> None:
    answer = connect().get(path_of(kind, name, "tokens"))
    rows = [
        (t["id"], local_time(t["created_at"]), local_time(t["expires_at"]), t["label"])
        for t in answer["tokens"]
    ]
    print_rows(answer, "ID CREATED EXPIRES LABEL", rows)


def _revoke_token(kind: str, name: str, token_id: str) -> None:
    answer = connect().change("DELETE", path_of(kind, name, "tokens", token_id))
    others = f", and the {answer['others']} that were made with it" * bool(answer["others"])
    report(answer, f"revoked token {token_id}{others}")


def add_tokens(group: Commands, kind: str) -> None:
    making = f"Make a token for a {kind}. It is shown only this once."
    revoking = "Revoke a token, by its id, and those that were made with it."
    example = "token {} --label rack1" if kind == "pool" else "token {} --expires 90d"

    @group.add(help=with_example(making, kind, example))
    def token(
        name: Annotated[str, named(kind)],
        label: TokenLabel = None,
        expires: Expires = None,
    ) -> None:
        _make_token(kind, name, label, expires)

    @group.add(help=with_example(f"List the ids of a {kind}'s tokens.", kind, "tokens {}"))
    def tokens(name: Annotated[str, named(kind)]) -> None:
        _list_tokens(kind, name)

    @group.add(help=with_example(revoking, kind, "revoke {} 3f9a1c"))
    def revoke(name: Annotated[str, named(kind)], token_id: Name) -> None:
        _revoke_token(kind, name, token_id)


def _me() -> str:
    return str(connect().get("/me")["name"])


@commands.add()
def create(label: TokenLabel = None, expires: Expires = None) -> None:
    """Make one. It is shown only this once.

    For example: fairq token create --label laptop --expires 90d
    """
    _make_token("user", _me(), label, expires)


@commands.add(name="list")
def list_own() -> None:
    """List those that are in force.

    For example: fairq token list --json
    """
    _list_tokens("user", _me())


@commands.add()
def revoke(token_id: Name) -> None:
    """Revoke one, by its id, and those that were made with it.

    For example: fairq token revoke 3f9a1c
    """
    _revoke_token("user", _me(), token_id)
