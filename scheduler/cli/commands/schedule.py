"""`fairq schedule`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ...client.connection import Connection, Json
from ...client.surroundings import Surroundings
from ...model import FairqError
from ..arguments import Commands, Text, UserName, given
from ..output import local_time, print_json, print_rows, report
from ..patience import connect
from ..settings import Name, path_of
from ..slurm_scripts import script_batch
from ..submitting import batch_fields, job_flags, job_from, with_command
from .submit import add_fields, from_file

commands = Commands("schedule", "Batches at set times.")


@commands.add(job_flags, name="set")
def set_schedule(
    schedule: Annotated[str, typer.Argument(metavar="NAME", show_default=False)],
    cron: Annotated[Text, Option(help="Such as '0 2 * * *', or @daily.")] = None,
    zone: Annotated[Text, Option(help="Such as Europe/Berlin; UTC by default.")] = None,
    file: Annotated[Path | None, Option("--file", "-f", help="A batch in YAML or JSON.")] = None,
    if_missed: Annotated[
        Text, Option(help="After the server was away: submit the latest, skip, or all.")
    ] = None,
    if_running: Annotated[
        Text, Option(help="If the last batch still runs: skip, wait, or submit.")
    ] = None,
    paused: Annotated[bool | None, Option("--pause/--resume", help="Whether it fires.")] = None,
    user: UserName = None,
    **flags: Any,
) -> None:
    """Create a schedule, or change one. What is left out stays, but a batch is replaced whole.

    For example: fairq schedule set nightly --cron '0 2 * * *' --zone Europe/Berlin -f batch.yaml

    Or with a command: fairq schedule set tidy --cron @daily -- ./tidy.sh
    """
    server = connect()
    body = given(cron=cron, zone=zone, if_missed=if_missed, if_running=if_running, paused=paused)
    body |= given(batch=_batch(server, file, flags))
    answer = server.change("PUT", path_of("schedule", schedule), body, user=user)
    when = f"(in {answer['zone']}) fires next at {local_time(answer['next_firing'])}, your time"
    report(answer, f"schedule {schedule} {'is paused' if answer['paused'] else when}")


def _batch(server: Connection, file: Path | None, flags: Json) -> Json | None:
    job, fields = job_from(flags), batch_fields(flags)
    if flags["upload"]:
        raise FairqError("--upload: a schedule has no files of its own: copy them to shared:")
    if not (file or "command" in job):
        if job or fields or flags["export"]:
            raise FairqError("the batch is replaced as a whole: give -f or the command too")
        return None
    if batch := script_batch(job, fields, file, is_alone=not flags["export"]):
        return batch
    batch = from_file(file, job, None) if file else {"jobs": [with_command(job)]}
    add_fields(batch, fields)
    return batch | {"jobs": Surroundings(server, flags["export"]).for_later(batch["jobs"])}


def _outcome(schedule: Json) -> str | None:
    outcome, state = schedule["last_outcome"], schedule["last_state"]
    return f"submitted: {state}" if outcome == "submitted" and state else outcome


@commands.add(name="list")
def list_schedules(
    user: UserName = None,
    all_users: Annotated[bool, Option("--all-users", help="For admins.")] = False,
) -> None:
    """List your schedules, with when each fires next and how it last went.

    For example: fairq schedule list --all-users
    """
    answer = connect().get("/schedules", user=user, all_users=all_users or None)
    rows = (
        (
            *(s["name"], s["user"], s["cron"], s["zone"], local_time(s["next_firing"]) or "paused"),
            *(local_time(s["last_firing"]), s["last_batch"], _outcome(s)),
        )
        for s in answer["schedules"]
    )
    print_rows(answer, "NAME USER CRON ZONE NEXT LAST BATCH OUTCOME", rows)


@commands.add()
def show(name: Name, user: UserName = None) -> None:
    """Print a schedule with its batch, as JSON.

    For example: fairq schedule show nightly
    """
    print_json(connect().get(path_of("schedule", name), user=user))


@commands.add()
def delete(name: Name, user: UserName = None) -> None:
    """Delete a schedule. The batches that it has submitted stay.

    For example: fairq schedule delete nightly
    """
    answer = connect().change("DELETE", path_of("schedule", name), user=user)
    report(answer, f"deleted schedule {name}")
