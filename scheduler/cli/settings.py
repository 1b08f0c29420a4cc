"""What the commands for users, projects, pools and other settings have in common."""

import math
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import quote

from typer import Argument, Option

from ..client.connection import Json
from ..model import FairqError
from ..text import hostlist
from . import completion
from .arguments import Commands, Text, Texts, given
from .output import print_rows, report
from .patience import connect

Name = Annotated[str, Argument(show_default=False)]
Users = Annotated[Texts, Option(help="Who may use it; repeat it.")]
Projects = Annotated[Texts, Option(help="Whose batches may use it; repeat it.")]
From = Annotated[
    Text, Option("--from", metavar="TIME", help="Such as '2027-01-09 08:00', +2h or now.")
]
Until = Annotated[Text, Option(metavar="TIME", help="+4h counts from --from.")]
Instances = Annotated[Texts, Option(help="An instance, or several as in gpu[1-4]; may repeat.")]
Reason = Annotated[Text, Option(help="Shown to those whose jobs wait.")]
Clear = Annotated[Texts, Option(help="A setting to put back to its default.")]


def share_flags(
    weight: Annotated[float | None, Option(help="The share, against others'.")] = None,
    max_cores: Annotated[Text, Option(help="The most to hold at once, in all pools.")] = None,
    max_gpus: Annotated[int | None, Option(help="The most GPUs to hold at once.")] = None,
    max_running: Annotated[int | None, Option(help="The most jobs to run at once.")] = None,
    max_storage: Annotated[Text, Option(help="The most logs and files to keep.")] = None,
) -> None: ...


def time_flags(
    default_timeout: Annotated[Text, Option(help="For jobs that name no timeout.")] = None,
    max_timeout: Annotated[Text, Option(help="The longest that a job may ask for.")] = None,
) -> None: ...


_EXAMPLE_NAMES = {
    "user": "ann",
    "project": "lab",
    "pool": "gpu",
    "qos": "debug",
    "reservation": "deadline",
    "volume": "genomes",
    "secret": "API_KEY",
}


def instance_names(given: list[str] | None) -> list[str] | None:
    """Each may be a list, as in `gpu[1-4],big`."""
    try:
        return [name for text in given for name in hostlist.expand(text)] if given else None
    except ValueError as error:
        raise FairqError(f"--instance: {error}") from None


def plural(kind: str) -> str:
    return kind if kind == "qos" else f"{kind}s"


def path_of(kind: str, *parts: str) -> str:
    return "/".join((f"/{plural(kind)}", *(quote(part, safe="") for part in parts)))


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
    return Argument(autocompletion=getattr(completion, plural(kind)), show_default=False)


def with_example(text: str, kind: str, words: str) -> str:
    """The help of a command that several groups have. `{}` in its words stands for a name."""
    return f"{text}\n\nFor example: fairq {kind} {words.format(_EXAMPLE_NAMES[kind])}"


def new_group(
    kind: str,
    description: str,
    columns: str,
    shown: Callable[[Json], Json] = dict,
    deleting: str = "",
) -> Commands:
    """A group that has the commands `list` and `delete`. `shown` prepares a row for the table."""
    group, noun = Commands(kind, description), "QOS" if kind == "qos" else kind

    listing = f"List the {noun}{'s' * (noun == kind)}."
    deleting = deleting or f"Delete a {noun} that has no unfinished jobs."

    @group.add(name="list", help=with_example(listing, kind, "list --json"))
    def list_all() -> None:
        answer = connect().get(path_of(kind))
        rows = (list(map(shown(row).get, columns.split())) for row in answer[plural(kind)])
        print_rows(answer, columns.upper(), rows)

    @group.add(help=with_example(deleting, kind, "delete {}"))
    def delete(name: Annotated[str, named(kind)]) -> None:
        change("DELETE", path_of(kind, name), f"deleted {kind} {name}")

    return group
