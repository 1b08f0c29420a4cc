"""`fairq instance`."""

import sys
from typing import Annotated

from typer import Option

from ...client.connection import Json
from ...model.quantities import format_size
from ..arguments import Commands, PoolName, Text
from ..output import print_json, print_rows, report, wants_json
from ..patience import connect
from ..settings import change, named, path_of

commands = Commands("instance", "The machines that run jobs.")

Instance = Annotated[str, named("instance")]


@commands.add(name="list")
def list_instances(pool: PoolName = None) -> None:
    """List the instances, and the last ones that went.

    For example: fairq instance list --pool gpu
    """
    answer = connect().get("/instances", pool=pool)
    rows = map(_row, answer["instances"])
    print_rows(answer, "NAME POOL STATE CORES FREE MEMORY GPUS JOBS FAIRQ NOTE", rows)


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


@commands.add()
def drain(name: Instance, reason: Annotated[Text, Option(help="Shown with it.")] = None) -> None:
    """Give an instance no more jobs, also after a restart. A provider's goes when it is empty.

    For example: fairq instance drain node3 --reason 'a fan has failed'
    """
    change("POST", path_of("instance", name, "drain"), f"draining {name}", {"reason": reason})


@commands.add()
def undrain(name: Instance) -> None:
    """Give an instance jobs again, and forget its failures.

    For example: fairq instance undrain node3
    """
    found = connect().change("POST", path_of("instance", name, "undrain"))
    still = (
        f", but it still gets no jobs ({found['reason']})" if found["state"] == "Draining" else ""
    )
    report(found, f"undrained {name}{still}")


@commands.add()
def delete(name: Instance) -> None:
    """Stop an instance now. Its jobs are queued again, at no cost in attempts.

    For example: fairq instance delete node3
    """
    change("DELETE", path_of("instance", name), f"deleted {name}")


@commands.add()
def logs(name: Instance) -> None:
    """Print the end of what an instance's provider and worker have said.

    For example: fairq instance logs node3
    """
    output = b"".join(connect().download(path_of("instance", name, "log")))
    if wants_json():
        print_json({"name": name, "log": output.decode(errors="replace")})
    else:
        sys.stdout.buffer.write(output)
