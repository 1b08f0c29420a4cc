"""`fairq instance`."""

import sys
from typing import Annotated

from typer import Typer

from ...client.connection import Json
from ...model.quantities import format_size
from ..arguments import PoolName
from ..output import AsJson, print_json, print_rows
from ..patience import connect
from ..settings import change, named, path_of

commands = Typer(name="instance", help="The machines that run jobs.", no_args_is_help=True)

Instance = Annotated[str, named("instance")]


@commands.command("list")
def list_instances(pool: PoolName = None, as_json: AsJson = False) -> None:
    """List the instances, and the last ones that went."""
    answer = connect().get("/instances", pool=pool)
    rows = map(_row, answer["instances"])
    print_rows(answer, as_json, "NAME POOL STATE CORES FREE MEMORY GPUS JOBS FAIRQ NOTE", rows)


def _row(instance: Json) -> tuple[object, ...]:
    state, memory, job = instance["state"], instance["memory"], instance["job"]
    if state in ("Active", "Draining") and not instance["connected"]:
        state += " (away)"
    return (
        *(instance["name"], instance["pool"], state),
        *(instance["cores"], instance["free_cores"], format_size(memory) if memory else None),
        *(instance["gpus"], instance["running_jobs"], instance["version"]),
        instance["reason"] or (job and f"for job {job}"),
    )


@commands.command()
def drain(name: Instance, as_json: AsJson = False) -> None:
    """Give an instance no more jobs. One from a provider goes when it is empty."""
    change("POST", path_of("instance", name, "drain"), f"draining {name}", as_json)


@commands.command()
def undrain(name: Instance, as_json: AsJson = False) -> None:
    """Give an instance jobs again."""
    change("POST", path_of("instance", name, "undrain"), f"undrained {name}", as_json)


@commands.command()
def delete(name: Instance, as_json: AsJson = False) -> None:
    """Stop an instance now. Its jobs are queued again, at no cost in attempts."""
    change("DELETE", path_of("instance", name), f"deleted {name}", as_json)


@commands.command()
def logs(name: Instance, as_json: AsJson = False) -> None:
    """Print the end of what an instance's provider and worker have said."""
    output = b"".join(connect().download(path_of("instance", name, "log")))
    if as_json:
        print_json({"name": name, "log": output.decode(errors="replace")})
    else:
        sys.stdout.buffer.write(output)
