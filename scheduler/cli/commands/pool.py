"""`fairq pool`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from ...model.decoding import parse_field
from ...model.errors import FairqError
from .. import completion
from ..arguments import PoolName, connect, given, parse_pairs
from ..output import AsJson, print_json, print_table, report, say
from ..settings import (
    Clear,
    Projects,
    Users,
    add_list_and_delete,
    add_token_commands,
    path_of,
    put_settings,
)

commands = Typer(name="pool", help="Pools and their workers' tokens.", no_args_is_help=True)

Pool = Annotated[str, Argument(autocompletion=completion.pools, show_default=False)]


@commands.command("set")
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
    put_settings("pool", name, patch, clear, as_json)


@commands.command()
def apply(
    name: Annotated[str | None, Argument(help="If the file has no `name`.")] = None,
    file: Annotated[Path | None, Option("--file", "-f", help="Settings, in YAML or JSON.")] = None,
    workers: Annotated[int | None, Option(min=0, help="Keep exactly this many instances.")] = None,
    mode: Annotated[str | None, Option(help="rolling, or blue-green.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create, resize or change a pool while it runs. What the file leaves out stays."""
    from ..batch_file import read_settings  # Importing YAML would slow every other command.

    patch = read_settings(file) if file else {}
    in_file = patch.pop("name", None)
    if not isinstance(name := name or in_file, str):
        raise FairqError("name the pool, as an argument or as `name` in the file")
    if file is None:
        connect().get(path_of("pool", name))  # A slip of the finger should make no new pool.
    patch |= given(min_instances=workers, max_instances=workers, rollout=mode)
    pool = connect().change("PUT", path_of("pool", name), patch)
    report(pool, as_json, f"applied pool {name}")
    if workers and pool["provider"]["kind"] == "static":
        say("it has no provider, so no instance is created: start its workers by hand")


@commands.command("drain")
def drain_pool(name: Pool, as_json: AsJson = False) -> None:
    """Start no more jobs in a pool. Its provider's instances go as they empty."""
    report(connect().change("POST", path_of("pool", name, "drain")), as_json, f"draining {name}")


@commands.command("undrain")
def undrain_pool(name: Pool, as_json: AsJson = False) -> None:
    """Start jobs in a pool again."""
    report(connect().change("POST", path_of("pool", name, "undrain")), as_json, f"undrained {name}")


@commands.command("gpus")
def list_gpus(pool: PoolName = None, as_json: AsJson = False) -> None:
    """List the kinds of GPU, with how many there are and how many are free."""
    kinds: dict[tuple[str, str], dict[str, Any]] = {}
    for i in connect().get("/instances", pool=pool)["instances"]:
        if i["gpus"] and i["state"] in ("Active", "Draining"):
            key = (i["pool"], i["labels"].get("gpu", "unknown"))
            row = kinds.setdefault(key, {"pool": key[0], "kind": key[1], "total": 0, "free": 0})
            row["total"] += i["gpus"]
            row["free"] += i["free_gpus"] * (i["connected"] and i["state"] == "Active")
    rows = [kinds[key] for key in sorted(kinds)]
    if as_json:
        print_json({"gpus": rows})
    else:
        print_table(("POOL", "KIND", "TOTAL", "FREE"), [list(row.values()) for row in rows])


_COLUMNS = "name provider min_instances max_instances private drained shared_filesystem"
add_list_and_delete(commands, "pool", _COLUMNS)
add_token_commands(commands, "pool")
