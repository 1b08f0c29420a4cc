"""`fairq shares`, `who`, `top` and `usage`."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

from typer import Option

from ...client.connection import Connection, Json
from ...model.quantities import format_size
from ...text import hostlist
from ..arguments import Commands, InstanceName, PoolName, ProjectName, Text, Texts, UserName, given
from ..descriptions import print_batches
from ..output import local_time, plain, print_json, print_rows, print_table, wants_json
from ..patience import connect

commands = Commands()

BATCHES_ON_TOP = 15
CLEAR_SCREEN = "\x1b[H\x1b[2J"


@commands.add()
def shares(pool: PoolName = None) -> None:
    """Show the cores that users and projects hold, ask for, deserve, and have recently held.

    For example: fairq shares --pool gpu
    """
    answer = connect().get("/shares", pool=pool)
    if wants_json():
        print_json(answer)
    else:
        _print_shares(answer)


def _print_shares(answer: Json) -> None:
    """A tree on a terminal, or if projects nest. Otherwise a flat table, which scripts can read."""
    users, projects = answer["users"], answer["projects"]
    headings = ("WEIGHT", "RUNNING", "READY", "FAIR", "RECENT")
    if any(project["parent"] or sys.stdout.isatty() for project in projects):
        print_table(("PROJECT/USER", *headings), _tree(users, projects))
    else:
        rows = [(user["user"], user["project"], *_figures(user)) for user in users]
        print_table(("USER", "PROJECT", *headings), rows)


def _figures(row: Json) -> list[object]:
    columns = ("running_cores", "ready_cores", "fair_cores", "recent_cores")
    return [f"{row['weight']:g}", *(row[column] for column in columns)]


def _tree(users: list[Json], projects: list[Json]) -> Iterator[list[object]]:
    inside = defaultdict(list)
    for row in (*projects, *users):
        inside[row["project"] if "user" in row else row["parent"] or "default"].append(row)

    def rows(project: str, indent: str) -> Iterator[list[object]]:
        for row in inside[project]:
            yield [indent + row.get("user", f"{row['project']}/"), *_figures(row)]
            if "user" not in row:
                yield from rows(row["project"], f"{indent}  ")

    return rows("default", "")


@commands.add()
def who(pool: PoolName = None, instance: InstanceName = None) -> None:
    """Show who holds how much of your pools, since when, and about until when.

    For example: fairq who --pool gpu
    """
    answer = connect().get("/holdings", pool=pool, instance=instance)
    rows = [
        (
            *(each[name] for name in ("pool", "user", "project", "n_jobs", "cores", "gpus")),
            format_size(each["memory"]) if each["memory"] else None,
            *(local_time(each[name]) for name in ("since", "first_end", "until")),
            hostlist.compress(each["instances"]),
        )
        for each in answer["holdings"]
    ]
    headings = "POOL USER PROJECT JOBS CORES GPUS MEMORY SINCE FIRST_END UNTIL INSTANCES"
    print_rows(answer, headings, rows)


@commands.add()
def top(
    pool: PoolName = None,
    interval: Annotated[float, Option(min=0.1, max=3600, help="Seconds between updates.")] = 2,
) -> None:
    """Watch a pool's shares and running batches, until Ctrl-C. Into a pipe, it prints once.

    For example: fairq top --pool gpu
    """
    server, live = connect(), sys.stdout.isatty() and not wants_json()
    while True:
        now = _snapshot(server, pool or "default")
        if live:
            print(CLEAR_SCREEN, end="")
        if wants_json():
            print_json(now)
        else:
            _print_top(now)
        if not live:
            return
        time.sleep(interval)


def _snapshot(server: Connection, pool: str) -> Json:
    running = {"pool": pool, "all_users": True, "unfinished": True, "limit": BATCHES_ON_TOP}
    batches = server.get("/batches", **running)["batches"]
    return server.get("/shares", pool=pool) | {"freeze": server.get("/freeze"), "batches": batches}


def _print_top(now: Json) -> None:
    used, freeze = sum(user["running_cores"] for user in now["users"]), now["freeze"]
    print(f"pool {now['pool']}: {used:g} of {now['cores']:g} cores in use")
    if freeze["frozen"]:
        print(plain(f"FROZEN by {freeze['set_by']}: {freeze['reason'] or 'no reason given'}"))
    print()
    _print_shares(now)
    print()
    print_batches(now["batches"])


@commands.add()
def usage(
    user: UserName = None,
    project: ProjectName = None,
    pool: PoolName = None,
    since: Annotated[Text, Option(help="The first day, such as 2027-01-01 (UTC).")] = None,
    until: Annotated[Text, Option(help="The last day.")] = None,
    by: Annotated[Texts, Option(help="month, day, user, project or pool; may repeat.")] = None,
    roll_up: Annotated[
        bool, Option("--roll-up", help="Count in each project those that are in it.")
    ] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Show core-, memory- and GPU-hours and their cost, by day, user and project.

    For example: fairq usage --since 2027-01-01 --by project --csv > costs.csv
    """
    server = connect()
    filters = given(user=user, project=project, pool=pool, since=since, until=until, by=by)
    filters |= given(roll_up=roll_up or None)
    if as_csv:
        sys.stdout.buffer.writelines(server.download("/usage", format="csv", **filters))
    elif wants_json():
        print_json(server.get("/usage", **filters))
    else:
        names = by or ["day", "user", "project"]
        amounts = ("core_hours", "memory_gib_hours", "gpu_hours", "cost")
        rows = [
            (*(row[name] for name in names), *(f"{row[amount]:.3f}" for amount in amounts))
            for row in server.get("/usage", **filters)["usage"]
        ]
        print_table([heading.upper() for heading in (*names, *amounts)], rows)
