"""`fairq submit`."""

import gc
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer import Option

from ...client.connection import Json
from ...client.surroundings import Surroundings, has_shared_filesystem
from ...model import FairqError
from ...model.specs import ROW
from ..arguments import Async, Commands, Text, Texts, given, number, parse_pairs, parse_time
from ..descriptions import say_left_out, say_reasons
from ..dry_run import show_dry_run
from ..output import print_json, say, wants_json
from ..patience import connect
from ..slurm_scripts import script_batch
from ..submitting import COMMAND_LAST, batch_fields, job_flags, job_from, pair, send, with_command
from .update import say_if_retried
from .wait import say_if_stuck, wait_for

commands = Commands()

MOST_READ = 1_000
# These say what one job does, and make no sense for all the jobs of a file.
_OF_ONE_JOB = {"command", "count", "indices", "after", "after_each", "per", "inputs", "outputs"}
_OF_ONE_JOB |= {"stdin_file", "stdout", "stderr"}
_NAMING = "job_id,name,attributes"


class SheetFile(NamedTuple):
    """With `is_addition`, its jobs are added to a batch that has others."""

    path: Path
    table: str | None
    is_addition: bool


@commands.add(job_flags, context_settings=COMMAND_LAST)
def submit(
    file: Annotated[
        Path | None, Option("--file", "-f", help="A batch in YAML or JSON; - reads stdin.")
    ] = None,
    each: Annotated[
        Path | None,
        Option(help='A job for each line of this file, which is {}, "$1" or the last argument.'),
    ] = None,
    sheet: Annotated[
        Path | None,
        Option(help="A job for each row of this CSV, TSV or workbook; {column} is its cell."),
    ] = None,
    table: Annotated[Text, Option(help="A workbook's sheet, or a file's section.")] = None,
    per: Annotated[
        Texts, Option(help="With --sheet: a job for each value of this column; may repeat.")
    ] = None,
    resume: Annotated[
        Text, Option(metavar="BATCH|last", help="Leave out what it has done, if nothing changed.")
    ] = None,
    rerun: Annotated[
        Texts, Option(metavar="STEP[=ROW]", help="With --resume: run these anyway; may repeat.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check and show the jobs, and submit nothing.")
    ] = False,
    to: Annotated[int | None, Option(min=1, help="Add the jobs to this batch.")] = None,
    after: Annotated[Texts, Option(help="With --to: a job's id or name.")] = None,
    after_each: Annotated[Texts, Option(help="With --to: an array, to follow job by job.")] = None,
    group: Annotated[Text, Option(help="A path, such as qc/chr1.")] = None,
    attribute: Annotated[Texts, pair(help="Of the batch.")] = None,
    no_wait: Async = False,
    count: Annotated[Text, number(help="That many jobs, with FAIRQ_RANK from 0.")] = None,
    indices: Annotated[
        Text, Option(help="A job for each of these, as in 1-7:2,20, with FAIRQ_INDEX.")
    ] = None,
    max_running: Annotated[int | None, Option(help="At most this many of them at once.")] = None,
    wait: Annotated[bool, Option("--wait", help="Wait, and exit 0 only for success.")] = False,
    **flags: Any,
) -> None:
    """Submit a command or a batch file, and print the batch's id.

    For example: fairq submit --count 10 --cpu 2 -- './align.sh $FAIRQ_RANK'

    Or, for each line of a file: fairq submit --each samples.txt -- gzip -9 {}

    Or a script for Slurm: fairq submit job.sbatch

    Or, for each row of a sheet: fairq submit --sheet samples.csv -f pipeline.yaml
    """
    if wait and no_wait:
        raise FairqError("give --wait or --async, not both")
    if each and sheet:
        raise FairqError("give --each or --sheet, not both")
    if (table or per) and not sheet:
        raise FairqError(f"--{'table' if table else 'per'} needs --sheet")
    if resume and not re.fullmatch(r"[0-9]{1,18}|last", resume):
        raise FairqError(f"--resume takes a batch's id, or last, not {resume[:40]!r}")
    array = {"count": count, "indices": indices, "max_running": max_running}
    job = job_from(flags | array | {"group": group})
    parents = [int(parent) if parent.isdecimal() else parent for parent in after or ()]
    job |= given(after=parents or None, after_each=after_each or None, per=per or None)
    fields = batch_fields(flags) | given(
        resume=int(resume) if resume and resume != "last" else resume,
        rerun=rerun or None,
        attributes=parse_pairs("--attribute", attribute),
    )
    is_alone = not (each or sheet or to or resume or flags["upload"] or flags["export"])
    script = script_batch(job, fields, file, is_alone)
    rows = SheetFile(sheet, table, bool(to)) if sheet else None
    batch = script or _batch(job, fields, file, each, rows)
    extra = sorted(batch.keys() - {"jobs", "name"})
    if to and extra:
        raise FairqError(f"--to adds jobs, and cannot change a batch's {' or '.join(extra)}")
    server, own_files = connect(), [path for path in (file, each, sheet) if path]
    if isinstance(batch.get("resume"), int):
        say_if_retried(server, batch["resume"])
    if dry_run:
        if not script:  # A script for Slurm has its directory and variables already.
            surroundings = Surroundings(server, flags["export"], own_files)
            batch["jobs"] = list(surroundings.add_to(batch["jobs"]))
        show_dry_run(server, batch, to, flags["upload"] or [])
        return
    if script:
        submitted = server.change("POST", "/batches", batch, wait=not no_wait)
    else:
        submitted = send(server, batch, flags, to, not no_wait, own_files)
    if not wants_json():
        print(submitted["id"], flush=True)
    if batch.get("resume") and not no_wait:
        jobs = server.pages("/jobs", MOST_READ, batch=submitted["id"], fields=_NAMING)
        say_reasons(jobs, submitted["n_jobs"], f"`fairq jobs {submitted['id']}` lists them all")
        say_left_out(submitted, submitted["retry_of"])
    if wait:
        raise typer.Exit(0 if wait_for(server, submitted["id"]) else 1)
    if not no_wait:
        submitted["waiting"] = say_if_stuck(server, submitted["id"])
    if wants_json():
        print_json(submitted)


def _batch(
    job: Json, fields: Json, file: Path | None, each: Path | None, sheet: SheetFile | None
) -> Json:
    batch = from_file(file, job, each) if file else {"jobs": [with_command(job)]}
    if each or sheet:
        _expand(batch, fields, each, sheet, is_command=not file)
    elif not file and any(re.search(r"\{[./#]*\}", o["to"]) for o in job.get("outputs", ())):
        raise FairqError("--output: {} needs --each; with --count, write $FAIRQ_RANK")
    add_fields(batch, given(**fields))
    if not (each or sheet) and (column := _column_named_in(batch["jobs"])):
        # Every row would count as removed, and its results would be moved aside.
        if _resumes_rows(batch):
            raise FairqError(f"{{{column}}} needs --sheet, as the batch that this resumes had one")
        say(f"{{{column}}} stays as it is: for a column, give the sheet with --sheet")
    return batch


def add_fields(batch: Json, fields: Json) -> None:
    """Flags override a file's fields, except that `--notify` adds to its list."""
    if "notify" in fields and isinstance(batch.get("notify"), list):
        fields = fields | {"notify": batch["notify"] + fields["notify"]}
    batch |= fields


def from_file(file: Path, job: Json, each: Path | None) -> Json:
    """Read a batch file, and apply the flags of `job` to each of its jobs."""
    from ...text.batch_file import read_batch

    if extra := sorted(job.keys() & _OF_ONE_JOB) + ["each"] * bool(each):
        raise FairqError(f"--file cannot go with {' or '.join(extra)}: write it in the file")
    batch, flags = read_batch(file), {name: job[name] for name in job.keys() - {"name"}}
    if flags:
        batch["jobs"] = [
            _with(own, flags) if isinstance(own, dict) else own for own in batch["jobs"]
        ]
    if batch.get("notify"):
        batch["notify"] = _notices(batch["notify"])
    if isinstance(batch.get("not_before"), str):
        batch["not_before"] = parse_time("not_before", batch["not_before"])
    return batch


def _with(job: Json, flags: Json) -> Json:
    changed = job | flags
    for name in job.keys() & flags.keys():
        own, flag = job[name], flags[name]
        if name in ("workdir", "requirements"):  # These are for the jobs that have none.
            changed[name] = own
        elif name in ("env", "labels", "resources") and isinstance(own, dict):
            changed[name] = own | flag
        elif name in ("volumes", "secrets") and isinstance(own, list):
            changed[name] = own + [each for each in flag if each not in own]
    return changed


def _notices(written: Any) -> list[Any]:
    """In a file's `notify`, an address may stand alone, and `to` may be a list."""
    if isinstance(written, list):
        return [notice for each in written for notice in _notices(each)]
    if isinstance(written, dict) and isinstance(written.get("to"), list):
        return [written | {"to": to} for to in written["to"]]
    return [{"to": written} if isinstance(written, str) else written]


def _expand(
    batch: Json, fields: Json, each: Path | None, sheet: SheetFile | None, is_command: bool
) -> None:
    """Replace the batch's jobs by those for each line or row."""
    from ...text.columns import Columns
    from ...text.each import Lines, jobs_for_each
    from ...text.placeholders import take_attributes
    from ...text.steps import jobs_for_rows

    gc.disable()  # A large sheet makes millions of objects, none of them in a cycle.
    jobs, attributes = batch["jobs"], fields.get("attributes", {})
    placeholders = (
        Columns.read(sheet.path, [*jobs, attributes], sheet.table)
        if sheet
        else Lines(each or Path())
    )
    if is_command:
        jobs[0] |= given(attributes=take_attributes(attributes, placeholders))
    if isinstance(placeholders, Lines):
        batch["jobs"] = jobs_for_each(jobs[0], placeholders)
    else:
        assert sheet
        is_shared = cache(lambda pool: has_shared_filesystem(connect(), pool))
        batch["jobs"] = jobs_for_rows(jobs, placeholders, is_shared, sheet.is_addition)
        if placeholders.found_in(fields.get("name", "")):
            fields["name"] = sheet.path.name


def _column_named_in(jobs: list[Any]) -> str | None:
    """Outside quotes `{word}` means nothing to a shell, so it was probably meant as a column."""
    for job in (job for job in jobs[:100] if isinstance(job, dict)):
        if "per" in job:
            raise FairqError("`per` gathers the rows of a sheet: give that with --sheet")
        text = " ".join(str(job.get(name, "")) for name in ("name", "inputs", "outputs"))
        command = re.sub(r"'[^']*'|\"[^\"]*\"", "", str(job.get("command")))
        found = re.search(r"(?<![$%@\\])\{([A-Za-z]\w+)\}", f"{text} {command}")
        if found and not str(job.get("command")).startswith("#!"):
            return found[1]
    return None


def _resumes_rows(batch: Json) -> bool:
    """A resume has only the jobs that it ran, so those that it goes back to are looked at too."""
    if not (earlier := batch.get("resume")):
        return False
    server, name = connect(), batch.get("name") or None
    listed = {each["id"]: each for each in server.pages("/batches", MOST_READ, name=name)}
    if earlier == "last":
        earlier = next((n for n, each in listed.items() if (each["name"] or None) == name), None)
    while earlier:
        jobs = server.get("/jobs", batch=earlier, limit=MOST_READ, fields=_NAMING)["jobs"]
        if any(ROW in (job["attributes"] or ()) for job in jobs):
            return True
        before = listed[earlier]["retry_of"] if earlier in listed else None
        earlier = before if before in listed else None
    return False
