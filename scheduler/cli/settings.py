"""What the commands for users, projects, pools, volumes and secrets have in common."""

import math
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import quote

from typer import Argument, Option

from ..client.connection import Json
from ..model import FairqError
from . import completion
from .arguments import Commands, Text, Texts, given
from .output import print_rows, report
from .patience import connect

Name = Annotated[str, Argument(show_default=False)]
Users = Annotated[Texts, Option(help="Who may use it; repeat it.")]
Projects = Annotated[Texts, Option(help="Whose batches may use it; repeat it.")]
Clear = Annotated[Texts, Option(help="A setting to put back to its default.")]


def share_flags(
    weight: Annotated[float | None, Option(help="The share, against others'.")] = None,
    max_cores: Annotated[Text, Option(help="The most to hold at once, in all pools.")] = None,
    max_gpus: Annotated[int | None, Option(help="The most GPUs to hold at once.")] = None,
    max_running: Annotated[int | None, Option(help="The most jobs to run at once.")] = None,
    max_storage: Annotated[Text, Option(help="The most logs and files to keep.")] = None,
) -> None: ...


def path_of(kind: str, *parts: str) -> str:
    return "/".join((f"/{kind}s", *(quote(part, safe="") for part in parts)))


def change(method: str, path: str, message: str, body: object = None) -> Json:
    report(answer := connect().change(method, path, body), message)
    return answer


def put(kind: str, name: str, clear: list[str] | None, **settings: object) -> Json:
    for setting, value in settings.items():
        if isinstance(value, float) and not math.isfinite(value):  # JSON would make it null.
            raise FairqError(f"--{setting.replace('_', '-')} takes a number, not {value}")
    patch = {setting.replace("-", "_"): None for setting in clear or ()} | given(**settings)
    return change("PUT", path_of(kind, name), f"set {kind} {name}", patch)


def named(kind: str) -> Any:
    """An argument that names a user, a pool or the like, and which the shell can complete."""
    return Argument(autocompletion=getattr(completion, f"{kind}s"), show_default=False)


def new_group(
    kind: str, description: str, columns: str, shown: Callable[[Json], Json] = dict
) -> Commands:
    """A group that has the commands `list` and `delete`. `shown` prepares a row for the table."""
    group = Commands(kind, description)

    @group.add(name="list", help=f"List the {kind}s.")
    def list_all() -> None:
        answer = connect().get(path_of(kind))
        rows = (list(map(shown(row).get, columns.split())) for row in answer[f"{kind}s"])
        print_rows(answer, columns.upper(), rows)

    @group.add(help=f"Delete a {kind} that has no unfinished jobs.")
    def delete(name: Annotated[str, named(kind)]) -> None:
        change("DELETE", path_of(kind, name), f"deleted {kind} {name}")

    return group
