"""sstat: what the steps that run have used so far."""

from .. import tables
from ..controller import Controller
from ..finding import find
from ..ids import parse_ids
from ..job_steps import named, steps_of
from ..options import Table, listed
from ..talking import Refusal, say
from .sacct import FIELDS, AccountingRow

OPTIONS = Table(
    "a:allsteps o:format= fields= h:help j:jobs= noconvert n:noheader p:parsable P:parsable2",
    refused="i:pidformat",
    gathered="fields format jobs",
)
USUAL = "JobID,MaxVMSize,MaxRSS,AveRSS,AveCPU,NTasks,MaxDiskRead,MaxDiskWrite"


def main(words: list[str]) -> int:
    options, words = OPTIONS.parse(words)
    server, text = Controller(), ",".join([options.get("jobs", ""), *words])
    if not (ids := parse_ids(server, text, "Bad job specified:")):
        raise Refusal("You need to give me a --jobs= list")
    form = ",".join(listed(options, "format", "fields")) or USUAL
    columns, rows = tables.report_columns(form, FIELDS), []
    for wanted in ids:
        steps = [step for job in find(server, [wanted], with_steps=True) for step in steps_of(job)]
        running = [step for step in named(steps, [wanted]) if step.state == "RUNNING"]
        if not (wanted.step or "allsteps" in options):  # The first of srun's, or else the script.
            running = sorted(running, key=lambda step: step.number == "batch")[:1]
        if not running:
            say(f"error: couldn't get steps for job {wanted.batch}")
        rows += [AccountingRow(s.job, s, "" if "noconvert" in options else None) for s in running]
    tables.print_report(columns, rows, options)
    return 0
