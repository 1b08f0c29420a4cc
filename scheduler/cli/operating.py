"""The commands about the cluster as a whole: the freeze, users, projects, pools and volumes."""

import os
import re
import sys
from typing import Annotated, Any
from urllib.parse import quote

import typer
from typer import Argument, Option

from ..client.login import Login, check_token, check_url, save_login
from ..model.decoding import parse_field
from ..model.errors import FairqError
from . import completion
from .arguments import Async, PoolName, connect, given, parse_pairs
from .output import AsJson, local_time, print_json, print_table, report, report_change

commands = typer.Typer()
users = typer.Typer(help="Users and their tokens.", no_args_is_help=True)
projects = typer.Typer(help="Teams that share as one.", no_args_is_help=True)
pools = typer.Typer(help="Pools and their workers' tokens.", no_args_is_help=True)
instances = typer.Typer(help="The machines that run jobs.", no_args_is_help=True)
volumes = typer.Typer(help="Directories that jobs may mount.", no_args_is_help=True)
secrets = typer.Typer(help="Your values that jobs get as variables.", no_args_is_help=True)
admin = typer.Typer(help="Looking after the server.", no_args_is_help=True)
_GROUPS = {
    "user": users,
    "project": projects,
    "volume": volumes,
    "secret": secrets,
}
for _name, _group in _GROUPS.items():
    commands.add_typer(_group, name=_name)

Name = Annotated[str, Argument(show_default=False)]
User = Annotated[str, Argument(autocompletion=completion.users, show_default=False)]
Project = Annotated[str, Argument(autocompletion=completion.projects, show_default=False)]
Pool = Annotated[str, Argument(autocompletion=completion.pools, show_default=False)]
Weight = Annotated[float | None, Option(help="The share, against others'.")]
MaxCores = Annotated[str | None, Option(help="The most to hold at once, in all pools.")]
Users = Annotated[list[str] | None, Option(help="Who may use it; repeat it.")]
Projects = Annotated[list[str] | None, Option(help="Whose batches may use it; repeat it.")]
Clear = Annotated[list[str] | None, Option(help="A setting to put back to its default.")]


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


@commands.command()
def freeze(
    reason: Annotated[str | None, Option(help="Shown on every job that waits.")] = None,
    no_wait: Async = False,
    as_json: AsJson = False,
) -> None:
    """Start no more jobs. Running ones go on, and submissions queue."""
    answer = connect().change(
        "PUT", "/freeze", {"frozen": True, "reason": reason}, wait=not no_wait
    )
    report_change(answer, no_wait, as_json, "frozen: no job starts until `fairq unfreeze`")


@commands.command()
def unfreeze(no_wait: Async = False, as_json: AsJson = False) -> None:
    """Start jobs again."""
    answer = connect().change("PUT", "/freeze", {"frozen": False}, wait=not no_wait)
    report_change(answer, no_wait, as_json, "unfrozen")


@users.command("set")
def set_user(
    name: User,
    weight: Weight = None,
    max_cores: MaxCores = None,
    is_admin: Annotated[bool | None, Option("--admin/--no-admin", show_default=False)] = None,
    unix_user: Annotated[str | None, Option(help="Whom a root worker runs their jobs as.")] = None,
    clear: Clear = None,
    as_json: AsJson = False,
) -> None:
    """Create a user, or change one."""
    patch = given(weight=weight, max_cores=max_cores, admin=is_admin, unix_user=unix_user)
    _put("user", name, patch, clear, as_json)


@projects.command("set")
def set_project(
    name: Project,
    member: Annotated[list[str] | None, Option(help="Repeat it; replaces the members.")] = None,
    budget: Annotated[float | None, Option(help="The most that its jobs may cost.")] = None,
    weight: Weight = None,
    max_cores: MaxCores = None,
    clear: Clear = None,
    as_json: AsJson = False,
) -> None:
    """Create a project, or change one."""
    _put(
        "project",
        name,
        given(members=member, budget=budget, weight=weight, max_cores=max_cores),
        clear,
        as_json,
    )


@pools.command("set")
def set_pool(
    name: Pool,
    memory_per_core: Annotated[str | None, Option(help="For jobs that name no memory.")] = None,
    shared_filesystem: Annotated[
        bool | None, Option(help="Whether its workers see users' directories.", show_default=False)
    ] = None,
    rate: Annotated[
        list[str] | None,
        Option(metavar="NAME=COST", help="core_hour, gib_hour or gpu_hour; replaces all rates."),
    ] = None,
    half_life: Annotated[str | None, Option(help="Of recent usage; 0 ignores it.")] = None,
    starvation_age: Annotated[
        str | None, Option(help="When a first job goes before any share.")
    ] = None,
    reservation_timeout: Annotated[
        str | None, Option(help="When a reservation has stalled.")
    ] = None,
    max_reserved: Annotated[float | None, Option(help="The part of the instances to hold.")] = None,
    min_instances: Annotated[int | None, Option(help="The fewest that its provider keeps.")] = None,
    max_instances: Annotated[int | None, Option(help="The most that it creates.")] = None,
    idle_timeout: Annotated[str | None, Option(help="When an idle instance goes.")] = None,
    user: Users = None,
    project: Projects = None,
    clear: Clear = None,
    as_json: AsJson = False,
) -> None:
    """Create a pool, or change one."""
    patch = given(
        memory_per_core=memory_per_core,
        shared_filesystem=shared_filesystem,
        half_life=half_life,
        starvation_age=starvation_age,
        reservation_timeout=reservation_timeout,
        max_reserved=max_reserved,
        min_instances=min_instances,
        max_instances=max_instances,
        idle_timeout=idle_timeout,
        users=user,
        projects=project,
    )
    rates = {k: parse_field("--rate", float, v) for k, v in parse_pairs("--rate", rate).items()}
    patch |= given(rates=rates)
    _put("pool", name, patch, clear, as_json)


@volumes.command("set")
def set_volume(
    name: Name,
    path: Annotated[str | None, Option(help="The directory, on the workers' machines.")] = None,
    mount: Annotated[str | None, Option(help="Where jobs see it; else at its path.")] = None,
    read_only: Annotated[bool | None, Option("--read-only/--writable", show_default=False)] = None,
    user: Users = None,
    project: Projects = None,
    clear: Clear = None,
    as_json: AsJson = False,
) -> None:
    """Create a volume, or change one. It is read-only, and only for admins, unless you say."""
    patch = given(path=path, mount=mount, read_only=read_only, users=user, projects=project)
    _put("volume", name, patch, clear, as_json)


@secrets.command("set")
def set_secret(name: Name, as_json: AsJson = False) -> None:
    """Store a secret. It is asked for, or read from standard input less one final newline."""
    if sys.stdin.isatty():
        value = typer.prompt("Value", hide_input=True, err=True)
    else:
        value = re.sub(r"\A\ufeff|\r?\n\Z", "", os.fsdecode(sys.stdin.buffer.read()))
    if re.search("[\ud800-\udfff\0]", value):  # The usual message would show it.
        raise FairqError("a secret must be UTF-8 text, with no NUL")
    _put("secret", name, {"value": value}, None, as_json)


def path_of(kind: str, *parts: str) -> str:
    return "/".join((f"/{kind}s", *(quote(part, safe="") for part in parts)))


def _put(
    kind: str, name: str, patch: dict[str, object], clear: list[str] | None, as_json: bool
) -> None:
    cleared = {setting.replace("-", "_"): None for setting in clear or ()}
    report(
        connect().change("PUT", path_of(kind, name), cleared | patch), as_json, f"set {kind} {name}"
    )


def _named(kind: str) -> Any:
    return Argument(autocompletion=getattr(completion, f"{kind}s"), show_default=False)


def _add_common_commands(group: typer.Typer, kind: str, columns: tuple[str, ...]) -> None:
    @group.command("list", help=f"List the {kind}s.")
    def list_all(as_json: AsJson = False) -> None:
        answer = connect().get(path_of(kind))
        if as_json:
            print_json(answer)
        else:
            rows = [[item[column] for column in columns] for item in answer[f"{kind}s"]]
            print_table([column.upper() for column in columns], rows)

    @group.command(help=f"Delete a {kind} that has no unfinished jobs.")
    def delete(name: Annotated[str, _named(kind)], as_json: AsJson = False) -> None:
        report(connect().change("DELETE", path_of(kind, name)), as_json, f"deleted {kind} {name}")


def _add_token_commands(group: typer.Typer, kind: str) -> None:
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


_add_common_commands(users, "user", ("name", "weight", "max_cores", "admin", "unix_user"))
_add_common_commands(projects, "project", ("name", "weight", "max_cores", "budget", "members"))
_add_common_commands(
    pools,
    "pool",
    (
        "name",
        "provider",
        "min_instances",
        "max_instances",
        "private",
        "drained",
        "shared_filesystem",
    ),
)
_add_common_commands(volumes, "volume", ("name", "path", "mount", "read_only", "users", "projects"))
_add_common_commands(secrets, "secret", ("name", "changed_at"))
_add_token_commands(users, "user")
_add_token_commands(pools, "pool")


@admin.command()
def check(as_json: AsJson = False) -> None:
    """Recount everything. Exits 0 only if all agrees."""
    answer = connect().get("/admin/check")
    if as_json:
        print_json(answer)
    else:
        print(*answer["problems"] or ["ok: every counter equals its recount"], sep="\n")
    raise typer.Exit(0 if answer["ok"] else 1)


@admin.command()
def export_swf(pool: PoolName = None) -> None:
    """Print the jobs that have run in a pool, as a log for `fairq simulate`."""
    sys.stdout.buffer.writelines(connect().download("/admin/swf", pool=pool))
