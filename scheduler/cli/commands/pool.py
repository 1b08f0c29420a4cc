"""`fairq pool`."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ...model import FairqError
from .. import arguments
from ..arguments import PoolName, Text, Texts, given
from ..output import local_time, print_rows, say
from ..patience import connect
from ..settings import (
    Clear,
    From,
    Instances,
    Projects,
    Reason,
    Until,
    Users,
    change,
    instance_names,
    named,
    new_group,
    path_of,
    put,
    time_flags,
)
from .token import add_tokens

_COLUMNS = "name provider min_instances max_instances private drained shared_filesystem max_timeout"
commands = new_group("pool", "Pools and their workers' tokens.", _COLUMNS)
add_tokens(commands, "pool")

Pool = Annotated[str, named("pool")]


def _settings(
    memory_per_core: Annotated[Text, Option(help="For jobs that name no memory.")] = None,
    disk: Annotated[Text, Option(help="For sandboxed jobs that name none.")] = None,
    network: Annotated[Text, Option(help="For those too: host, private or none.")] = None,
    shared_filesystem: Annotated[
        bool | None, Option(help="Whether its workers see users' directories.", show_default=False)
    ] = None,
    half_life: Annotated[Text, Option(help="Of recent usage; 0 ignores it.")] = None,
    starvation_age: Annotated[Text, Option(help="When a job is old, and may go first.")] = None,
    reservation_timeout: Annotated[Text, Option(help="How long an earmark stays put.")] = None,
    max_reserved: Annotated[float | None, Option(help="The part that may be earmarked.")] = None,
    min_instances: Annotated[int | None, Option(help="The fewest that its provider keeps.")] = None,
    max_instances: Annotated[int | None, Option(help="The most that it creates.")] = None,
    idle_timeout: Annotated[Text, Option(help="When an idle instance goes.")] = None,
) -> None: ...


@commands.add(time_flags, _settings, name="set")
def set_pool(
    name: Pool,
    rate: Annotated[
        Texts,
        Option(metavar="NAME=COST", help="core_hour, gib_hour or gpu_hour; replaces all rates."),
    ] = None,
    resource: Annotated[
        Texts, Option(metavar="NAME=COUNT", help="For the whole pool; replaces all of them.")
    ] = None,
    user: Users = None,
    project: Projects = None,
    clear: Clear = None,
    **flags: Any,
) -> None:
    """Create a pool, or change one.

    For example: fairq pool set gpu --max-timeout 2d
    """
    rates = {k: _cost(v) for k, v in arguments.parse_pairs("--rate", rate).items()}
    flags["resources"] = arguments.parse_counts("--resource", resource)
    put("pool", name, clear, rates=rates, users=user, projects=project, **flags)


def _cost(text: str) -> float:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d\d?)?", text.strip()):
        raise FairqError(f"--rate: a cost is a number, such as 0.02, not {text!r}")
    return float(text)


@commands.add()
def apply(
    name: Annotated[Text, Argument(help="If the file has no `name`.")] = None,
    file: Annotated[Path | None, Option("--file", "-f", help="Settings, in YAML or JSON.")] = None,
    workers: Annotated[int | None, Option(min=0, help="Keep exactly this many instances.")] = None,
    mode: Annotated[Text, Option(help="rolling, or blue-green.")] = None,
) -> None:
    """Create, resize or change a pool while it runs. What the file leaves out stays.

    For example: fairq pool apply gpu --file gpu.yaml
    """
    from ...text.batch_file import read_settings  # Importing YAML would slow every other command.

    patch = read_settings(file) if file else {}
    in_file = patch.pop("name", None)
    if not isinstance(name := name or in_file, str):
        raise FairqError("name the pool, as an argument or as `name` in the file")
    if file is None:
        connect().get(path_of("pool", name))  # A slip of the finger should make no new pool.
    patch |= given(min_instances=workers, max_instances=workers, rollout=mode)
    pool = change("PUT", path_of("pool", name), f"applied pool {name}", patch)
    if workers and pool["provider"]["kind"] == "static":
        say("it has no provider, so no instance is created: start its workers by hand")


@commands.add(name="drain")
def drain_pool(name: Pool) -> None:
    """Start no more jobs in a pool. Its provider's instances go as they empty.

    For example: fairq pool drain gpu
    """
    change("POST", path_of("pool", name, "drain"), f"draining {name}")


@commands.add(name="undrain")
def undrain_pool(name: Pool) -> None:
    """Start jobs in a pool again.

    For example: fairq pool undrain gpu
    """
    change("POST", path_of("pool", name, "undrain"), f"undrained {name}")


@commands.add()
def maintenance(
    name: Pool,
    start: From = None,
    until: Until = None,
    instance: Instances = None,
    reason: Reason = None,
    cancel: Annotated[bool, Option("--cancel", help="Call off all its windows.")] = False,
) -> None:
    """Announce a time at which a pool, or some instances, are to be empty. Without flags, list
    those. `fairq reservation delete` calls off one of them.

    For example: fairq pool maintenance default --from '2027-01-09 08:00' --until +4h
    """
    path = path_of("pool", name, "maintenance")
    if start and until and not cancel:
        times, names = arguments.parse_span(start, until), instance_names(instance)
        what = f"{', '.join(instance)} of pool {name}" if instance else f"pool {name}"
        told = "{} has maintenance from {} until {}".format(what, *map(local_time, times.values()))
        change("POST", path, told, times | given(reason=reason, instances=names))
        say("until it is over, a job starts there only if it will end before it")
        known = connect().get("/reservations")["reservations"] if names else ()
        if lacking := [n for each in known if each["instances"] == names for n in each["lacks"]]:
            say(f"pool {name} has no instance {', '.join(dict.fromkeys(lacking))} now")
    elif any(flag is not None for flag in (start, until, reason, instance)):
        remedy = "; `fairq reservation delete` calls off one window" * cancel
        raise FairqError(f"give both --from and --until, or --cancel alone{remedy}")
    elif cancel:
        change("DELETE", path, f"pool {name} has no maintenance ahead")
    else:
        planned, now = connect().get(path_of("pool", name))["maintenance"], datetime.now(UTC)
        windows = [w for w in planned if datetime.fromisoformat(w["until"]) > now]
        rows = [
            (
                local_time(w["from"]),
                local_time(w["until"]),
                w["reason"],
                w["instances"] or "all",
                w["name"],
            )
            for w in windows
        ]
        print_rows({"maintenance": windows}, "FROM UNTIL REASON INSTANCES RESERVATION", rows)


@commands.add(name="gpus")
def list_gpus(pool: PoolName = None) -> None:
    """List the kinds of GPU, with how many there are and how many are free.

    For example: fairq pool gpus --pool gpu
    """
    kinds: dict[tuple[str, str], dict[str, Any]] = {}
    for i in connect().get("/instances", pool=pool)["instances"]:
        if i["gpus"] and i["state"] in ("Active", "Draining"):
            key = where, kind = i["pool"], i["labels"].get("gpu", "unknown")
            row = kinds.setdefault(key, {"pool": where, "kind": kind, "total": 0, "free": 0})
            row["total"] += i["gpus"]
            if i["connected"] and i["state"] == "Active":
                row["free"] += i["free_gpus"]
    rows = [kinds[key] for key in sorted(kinds)]
    print_rows({"gpus": rows}, "POOL KIND TOTAL FREE", ([*row.values()] for row in rows))
