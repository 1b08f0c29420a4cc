"""What the commands for users, projects, pools, volumes and secrets have in common."""

from typing import Annotated, Any
from urllib.parse import quote

import typer
from typer import Argument, Option

from . import completion
from .arguments import connect
from .output import AsJson, local_time, print_json, print_table, report

Name = Annotated[str, Argument(show_default=False)]
Weight = Annotated[float | None, Option(help="The share, against others'.")]
MaxCores = Annotated[str | None, Option(help="The most to hold at once, in all pools.")]
Users = Annotated[list[str] | None, Option(help="Who may use it; repeat it.")]
Projects = Annotated[list[str] | None, Option(help="Whose batches may use it; repeat it.")]
Clear = Annotated[list[str] | None, Option(help="A setting to put back to its default.")]


def path_of(kind: str, *parts: str) -> str:
    return "/".join((f"/{kind}s", *(quote(part, safe="") for part in parts)))


def put_settings(
    kind: str, name: str, patch: dict[str, object], clear: list[str] | None, as_json: bool
) -> None:
    cleared = {setting.replace("-", "_"): None for setting in clear or ()}
    report(
        connect().change("PUT", path_of(kind, name), cleared | patch), as_json, f"set {kind} {name}"
    )


def _named(kind: str) -> Any:
    return Argument(autocompletion=getattr(completion, f"{kind}s"), show_default=False)


def add_list_and_delete(group: typer.Typer, kind: str, columns: str) -> None:
    @group.command("list", help=f"List the {kind}s.")
    def list_all(as_json: AsJson = False) -> None:
        answer = connect().get(path_of(kind))
        if as_json:
            print_json(answer)
        else:
            rows = [[item[column] for column in columns.split()] for item in answer[f"{kind}s"]]
            print_table(columns.upper().split(), rows)

    @group.command(help=f"Delete a {kind} that has no unfinished jobs.")
    def delete(name: Annotated[str, _named(kind)], as_json: AsJson = False) -> None:
        report(connect().change("DELETE", path_of(kind, name)), as_json, f"deleted {kind} {name}")


def add_token_commands(group: typer.Typer, kind: str) -> None:
    @group.command(help=f"Make a token for a {kind}. It is shown only this once.")
    def token(name: Annotated[str, _named(kind)], as_json: AsJson = False) -> None:
        answer = connect().change("POST", path_of(kind, name, "tokens"))
        if as_json:
            print_json(answer)
        else:
            print(answer["token"])

    @group.command(help=f"List the ids of a {kind}'s tokens.")
    def tokens(name: Annotated[str, _named(kind)], as_json: AsJson = False) -> None:
        answer = connect().get(path_of(kind, name, "tokens"))
        if as_json:
            print_json(answer)
        else:
            rows = [(token["id"], local_time(token["created_at"])) for token in answer["tokens"]]
            print_table(("ID", "CREATED"), rows)

    @group.command(help="Revoke a token, by its id.")
    def revoke(name: Annotated[str, _named(kind)], token_id: Name, as_json: AsJson = False) -> None:
        answer = connect().change("DELETE", path_of(kind, name, "tokens", token_id))
        report(answer, as_json, f"revoked token {token_id}")
