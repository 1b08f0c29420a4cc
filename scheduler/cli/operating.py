"""The commands about the cluster as a whole: shares, the freeze, users, projects and pools."""

import sys
from typing import Annotated
from urllib.parse import quote

import typer
from typer import Argument, Option

from ..client.connection import Connection
from ..client.login import Login, check_token, check_url, save_login
from ..model.quantities import format_size
from .arguments import connect, given
from .output import AsJson, local_time, print_json, print_table, report, say

commands = typer.Typer()
users = typer.Typer(help="Users and their tokens.", no_args_is_help=True)
projects = typer.Typer(help="Teams that share as one.", no_args_is_help=True)
pools = typer.Typer(help="Pools and their workers' tokens.", no_args_is_help=True)
instances = typer.Typer(help="The machines that run jobs.", no_args_is_help=True)
admin = typer.Typer(help="Looking after the server.", no_args_is_help=True)
_GROUPS = {"user": users, "project": projects, "pool": pools, "instance": instances, "admin": admin}
for _name, _group in _GROUPS.items():
    commands.add_typer(_group, name=_name)

Name = Annotated[str, Argument(show_default=False)]
Weight = Annotated[float | None, Option(help="The share, against others'.")]
MaxCores = Annotated[str | None, Option(help="The most to hold at once, in all pools.")]
Clear = Annotated[list[str] | None, Option(help="A setting to put back to its default.")]


@commands.command()
def login(
    url: Annotated[str, Argument(help="Such as http://head:7420.", show_default=False)],
    token: Annotated[str, Option(prompt=True, hide_input=True, envvar="FAIRQ_TOKEN")],
    as_json: AsJson = False,
) -> None:
    """Save a server and a token for the other commands."""
    saved = Login(check_url(url), check_token(token))
    user = Connection(saved).call("GET", "/me")
    save_login(saved)
    report(user, as_json, f"logged in to {saved.url} as {user['name']}")


@commands.command()
def shares(
    pool: Annotated[str, Option(help="The pool.")] = "default", as_json: AsJson = False
) -> None:
    """Show the cores that each user holds, asks for, deserves, and has recently held."""
    answer = connect().call("GET", "/shares", pool=pool)
    if as_json:
        print_json(answer)
    elif answer["users"]:
        columns = ("running_cores", "ready_cores", "fair_cores", "recent_cores")
        rows = [
            (u["user"], u["project"], f"{u['weight']:g}", *(u[c] for c in columns))
            for u in answer["users"]
        ]
        print_table(("USER", "PROJECT", "WEIGHT", "RUNNING", "READY", "FAIR", "RECENT"), rows)
    else:
        say(f"no one has work in pool {pool}, which has {answer['cores']} cores")


@commands.command()
def freeze(
    reason: Annotated[str | None, Option(help="Shown on every job that waits.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start no more jobs. Running ones go on, and submissions queue."""
    answer = connect().call("PUT", "/freeze", {"frozen": True, "reason": reason})
    report(answer, as_json, "frozen: no job starts until `fairq unfreeze`")


@commands.command()
def unfreeze(as_json: AsJson = False) -> None:
    """Start jobs again."""
    report(connect().call("PUT", "/freeze", {"frozen": False}), as_json, "unfrozen")


@users.command("set")
def set_user(
    name: Name,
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
    name: Name,
    member: Annotated[list[str] | None, Option(help="Repeat it; replaces the members.")] = None,
    weight: Weight = None,
    max_cores: MaxCores = None,
    clear: Clear = None,
    as_json: AsJson = False,
) -> None:
    """Create a project, or change one."""
    _put("project", name, given(members=member, weight=weight, max_cores=max_cores), clear, as_json)


@pools.command("set")
def set_pool(
    name: Name,
    memory_per_core: Annotated[str | None, Option(help="For jobs that name no memory.")] = None,
    shared_filesystem: Annotated[
        bool | None, Option(help="Whether its workers see users' directories.", show_default=False)
    ] = None,
    half_life: Annotated[str | None, Option(help="Of recent usage; 0 ignores it.")] = None,
    starvation_age: Annotated[
        str | None, Option(help="When a first job goes before any share.")
    ] = None,
    reservation_timeout: Annotated[
        str | None, Option(help="When a reservation has stalled.")
    ] = None,
    max_reserved: Annotated[float | None, Option(help="The part of the instances to hold.")] = None,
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
    )
    _put("pool", name, patch, clear, as_json)


def _path(kind: str, *parts: str) -> str:
    return "/".join((f"/{kind}s", *(quote(part, safe="") for part in parts)))


def _put(
    kind: str, name: str, patch: dict[str, object], clear: list[str] | None, as_json: bool
) -> None:
    cleared = {setting.replace("-", "_"): None for setting in clear or ()}
    report(connect().call("PUT", _path(kind, name), cleared | patch), as_json, f"set {kind} {name}")


def _add_common_commands(group: typer.Typer, kind: str, columns: tuple[str, ...]) -> None:
    @group.command("list", help=f"List the {kind}s.")
    def list_all(as_json: AsJson = False) -> None:
        answer = connect().call("GET", _path(kind))
        if as_json:
            print_json(answer)
        else:
            rows = [[item[column] for column in columns] for item in answer[f"{kind}s"]]
            print_table([column.upper() for column in columns], rows)

    @group.command(help=f"Delete a {kind} that has no unfinished jobs.")
    def delete(name: Name, as_json: AsJson = False) -> None:
        report(connect().call("DELETE", _path(kind, name)), as_json, f"deleted {kind} {name}")


def _add_token_commands(group: typer.Typer, kind: str) -> None:
    @group.command(help=f"Make a token for a {kind}. It is shown only this once.")
    def token(name: Name, as_json: AsJson = False) -> None:
        answer = connect().call("POST", _path(kind, name, "tokens"))
        if as_json:
            print_json(answer)
        else:
            print(answer["token"])

    @group.command(help=f"List the ids of a {kind}'s tokens.")
    def tokens(name: Name, as_json: AsJson = False) -> None:
        answer = connect().call("GET", _path(kind, name, "tokens"))
        if as_json:
            print_json(answer)
        else:
            rows = [(token["id"], local_time(token["created_at"])) for token in answer["tokens"]]
            print_table(("ID", "CREATED"), rows)

    @group.command(help="Revoke a token, by its id.")
    def revoke(name: Name, token_id: Name, as_json: AsJson = False) -> None:
        answer = connect().call("DELETE", _path(kind, name, "tokens", token_id))
        report(answer, as_json, f"revoked token {token_id}")


_add_common_commands(users, "user", ("name", "weight", "max_cores", "admin", "unix_user"))
_add_common_commands(projects, "project", ("name", "weight", "max_cores", "members"))
_add_common_commands(pools, "pool", ("name", "half_life", "memory_per_core", "shared_filesystem"))
_add_token_commands(users, "user")
_add_token_commands(pools, "pool")


@instances.command("list")
def list_instances(
    pool: Annotated[str | None, Option(help="Only this pool's.")] = None, as_json: AsJson = False
) -> None:
    """List the instances, and the last ones that went."""
    answer = connect().call("GET", "/instances", pool=pool)
    if as_json:
        print_json(answer)
        return
    rows = [
        (
            *(i["name"], i["pool"]),
            i["state"] if i["connected"] or i["state"] == "Gone" else f"{i['state']} (away)",
            *(i["cores"], i["free_cores"], format_size(i["memory"]), i["gpus"], i["running_jobs"]),
        )
        for i in answer["instances"]
    ]
    print_table(("NAME", "POOL", "STATE", "CORES", "FREE", "MEMORY", "GPUS", "JOBS"), rows)


@admin.command()
def check(as_json: AsJson = False) -> None:
    """Recount everything. Exits 0 only if all agrees."""
    answer = connect().call("GET", "/admin/check")
    if as_json:
        print_json(answer)
    else:
        print(*answer["problems"] or ["ok: every counter equals its recount"], sep="\n")
    raise typer.Exit(0 if answer["ok"] else 1)


@admin.command()
def export_swf(pool: Annotated[str, Option(help="The pool.")] = "default") -> None:
    """Print the jobs that have run in a pool, as a log for `fairq simulate`."""
    sys.stdout.buffer.writelines(connect().download("/admin/swf", pool=pool))
