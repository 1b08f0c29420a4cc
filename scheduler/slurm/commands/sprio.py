"""sprio: what orders the jobs that wait. fairq adds up no priority: a higher rank of QOS goes
first, then the user who has had least, and among a user's own jobs the lower nice."""

import time
from typing import NamedTuple

from .. import tables
from ..controller import Controller
from ..finding import find, narrowed
from ..ids import parse_ids
from ..jobs import SlurmJob
from ..nodes import Inventory
from ..options import Table, listed
from ..shares import read_shares

OPTIONS = Table(
    "M:clusters= o:format= h:noheader j:jobs= l:long n:norm p:partition= S:sort= u:user=",
    refused="w:weights",
)
USUAL = "%.15i %9r %.10Y %.10S %.10A %.10F %.10Q"
LONG = "%.15i %9r %.8u %.10Y %.10S %.10A %.10F %.10Q %.11N"


class Waiting(NamedTuple):
    job: SlurmJob
    factor: float
    rank: int


FIELDS: tables.Fields = {
    "i": ("JOBID", lambda row: row.job.id),
    "n": ("QOSNAME", lambda row: row.job.qos),
    "o": ("ACCOUNT", lambda row: row.job.batch["project"]),
    "r": ("PARTITION", lambda row: row.job.partition),
    "u": ("USER", lambda row: row.job.owner[0]),
    "f": ("FAIRSHARE", lambda row: f"{row.factor:.7f}"),
    "y": ("PRIORITY", lambda row: f"{row.job.priority / 2**32:.8f}"),
    "A": ("AGE", lambda row: max(0, int(time.time() - row.job.submitted)) // 60),
    "F": ("FAIRSHARE", lambda row: round(1000 * row.factor)),
    "N": ("NICE", lambda row: -row.job.batch["priority"]),
    "Q q": ("QOS", lambda row: row.rank),
    "Y": ("PRIORITY", lambda row: row.job.priority),
    "S": ("SITE", lambda row: 0),
    "J j": ("JOBSIZE", lambda row: 0),
    "P p": ("PARTITION", lambda row: 0),
}


def main(words: list[str]) -> int:
    options, _ = OPTIONS.parse(words)
    form = options.get("format") or (LONG if options.pop("long", None) is not None else USUAL)
    if "norm" in options:
        form = form.replace("10F", "10f").replace("10Y", "10y")
    columns, server = tables.short_columns(form, FIELDS), Controller()
    ids = parse_ids(server, options.get("jobs", ""), "Invalid job id:")
    jobs = narrowed(find(server, ids, users=listed(options, "user")), options, ["PENDING"])
    shares, qos = read_shares(server, server.get("/me")), Inventory(server).qos
    rows = [
        Waiting(
            job,
            shares.get((job.batch["project"], job.batch["user"]), {"factor": 1})["factor"],
            qos.get(job.batch["qos"], {"rank": 0})["rank"],
        )
        for job in jobs
        if job.priority
    ]
    rows.sort(key=lambda row: (-row.rank, -row.factor, -row.job.priority))
    tables.sort_rows(rows, options.get("sort", ""), FIELDS)
    tables.print_columns(columns, rows, options)
    return 0
