"""`fairq reservation`."""

from typing import Annotated

from typer import Option

from ...client.connection import Json
from ...model.quantities import format_cores, parse_cpu
from ...model.resources import GPUS, ONE_GPU, format_amount
from ...text import hostlist
from ..arguments import PoolName, Text, parse_span
from ..output import local_time, say
from ..patience import connect
from ..settings import (
    Clear,
    From,
    Instances,
    Projects,
    Reason,
    Until,
    Users,
    instance_names,
    named,
    new_group,
    put,
)


def _shown(reservation: Json) -> Json:
    cores, gpus = reservation["cores"], reservation["gpus"]
    amounts = [format_cores(parse_cpu(cores))] if cores else []
    amounts += [format_amount(GPUS, gpus * ONE_GPU)] if gpus else []
    keeps = hostlist.compress(reservation["instances"]) or "the whole pool"
    if amounts:
        keeps = (
            f"{' and '.join(amounts)} on {hostlist.compress(reservation['on']) or 'no instance'}"
        )
    owners = [*reservation["users"], *(f"{name}/" for name in reservation["projects"])]
    times = {name: local_time(reservation[name]) for name in ("from", "until")}
    return reservation | times | {"keeps": keeps, "for": ", ".join(owners) or "nobody"}


commands = new_group(
    "reservation",
    "Instances, cores or GPUs that are kept for some people, or for nobody.",
    "name pool state keeps for from until lend lacks reason",
    _shown,
    deleting="End a reservation, or call it off. Waiting jobs that name it are cancelled.",
)


@commands.add(name="set")
def set_reservation(
    name: Annotated[str, named("reservation")],
    pool: PoolName = None,
    instance: Instances = None,
    cores: Annotated[Text, Option(help="So many cores, in place of instances.")] = None,
    gpus: Annotated[int | None, Option(help="So many GPUs, with a core for each.")] = None,
    start: From = None,
    until: Until = None,
    user: Users = None,
    project: Projects = None,
    lend: Annotated[
        bool | None, Option(help="Let others' preemptible jobs use it.", show_default=False)
    ] = None,
    reason: Reason = None,
    clear: Clear = None,
) -> None:
    """Create a reservation, or change one. Without times, it holds from now on and for good.

    For example: fairq reservation set lab-gpus --instance 'gpu[1-2]' --project lab --lend
    """
    fields: Json = {
        "pool": pool,
        "instances": instance_names(instance),
        "cores": cores,
        "gpus": gpus,
    }
    fields |= {"users": user, "projects": project, "lend": lend, "reason": reason}
    if until and until.strip().startswith("+") and not start:
        known = connect().get("/reservations")["reservations"]
        start = next(
            (r["from"] for r in known if (r["name"], r["state"]) == (name, "Planned")), None
        )
    made = _shown(put("reservation", name, clear, **fields | parse_span(start, until)))
    times = "".join(f" {word} {made[word]}" for word in ("from", "until") if made[word])
    say(f"it keeps {made['keeps']} for {made['for']}{times}{', for good' * (not made['until'])}")
    if made["lacks"]:
        say(f"pool {made['pool']} lacks {', '.join(made['lacks'][:20])} for it now")
