"""The commands about where jobs run: `fairq pool apply` and the like, and `fairq instance`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from ..model.errors import FairqError
from ..model.quantities import format_size
from . import completion
from .arguments import PoolName, connect, given
from .operating import Pool, instances, path_of, pools
from .output import AsJson, print_json, print_table, report, say

commands = Typer()
commands.add_typer(pools, name="pool")
commands.add_typer(instances, name="instance")

Instance = Annotated[str, Argument(autocompletion=completion.instances, show_default=False)]


@pools.command()
def apply(
    name: Annotated[str | None, Argument(help="If the file has no `name`.")] = None,
    file: Annotated[Path | None, Option("--file", "-f", help="Settings, in YAML or JSON.")] = None,
    workers: Annotated[int | None, Option(min=0, help="Keep exactly this many instances.")] = None,
    mode: Annotated[str | None, Option(help="rolling, or blue-green.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create, resize or change a pool while it runs. What the file leaves out stays."""
    from .batch_file import read_settings  # Importing YAML would slow every other command.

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


@pools.command("drain")
def drain_pool(name: Pool, as_json: AsJson = False) -> None:
    """Start no more jobs in a pool. Its provider's instances go as they empty."""
    report(connect().change("POST", path_of("pool", name, "drain")), as_json, f"draining {name}")


@pools.command("undrain")
def undrain_pool(name: Pool, as_json: AsJson = False) -> None:
    """Start jobs in a pool again."""
    report(connect().change("POST", path_of("pool", name, "undrain")), as_json, f"undrained {name}")


@pools.command("gpus")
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


@instances.command("list")
def list_instances(pool: PoolName = None, as_json: AsJson = False) -> None:
    """List the instances, and the last ones that went."""
    answer = connect().get("/instances", pool=pool)
    if as_json:
        print_json(answer)
        return
    rows = [
        (
            *(i["name"], i["pool"]),
            i["state"] + " (away)" * (i["state"] in ("Active", "Draining") and not i["connected"]),
            *(
                i["cores"],
                i["free_cores"],
                format_size(i["memory"]) if i["memory"] else None,
                i["gpus"],
                i["running_jobs"],
            ),
            i["reason"] or (i["job"] and f"for job {i['job']}"),
        )
        for i in answer["instances"]
    ]
    print_table(("NAME", "POOL", "STATE", "CORES", "FREE", "MEMORY", "GPUS", "JOBS", "NOTE"), rows)


@instances.command()
def drain(name: Instance, as_json: AsJson = False) -> None:
    """Give an instance no more jobs. One from a provider goes when it is empty."""
    report(
        connect().change("POST", path_of("instance", name, "drain")), as_json, f"draining {name}"
    )


@instances.command()
def undrain(name: Instance, as_json: AsJson = False) -> None:
    """Give an instance jobs again."""
    answer = connect().change("POST", path_of("instance", name, "undrain"))
    report(answer, as_json, f"undrained {name}")


@instances.command()
def delete(name: Instance, as_json: AsJson = False) -> None:
    """Stop an instance now. Its jobs are queued again, at no cost in attempts."""
    report(connect().change("DELETE", path_of("instance", name)), as_json, f"deleted {name}")


@instances.command()
def logs(name: Instance, as_json: AsJson = False) -> None:
    """Print the end of what an instance's provider and worker have said."""
    output = b"".join(connect().download(path_of("instance", name, "log")))
    if as_json:
        print_json({"name": name, "log": output.decode(errors="replace")})
    else:
        sys.stdout.buffer.write(output)
