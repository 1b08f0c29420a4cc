"""sacct."""

import os
import time
from collections.abc import Callable, Iterator

from .. import tables, units
from ..controller import Controller
from ..finding import find, narrowed
from ..ids import JobId, parse_ids
from ..job_steps import STOPPED, Step, named, steps_of
from ..jobs import HELD_REASONS, UNFINISHED, SlurmJob, own_login, parse_states
from ..options import Options, Table, listed
from ..talking import CLUSTER, Refusal
from ..units import format_length, format_limit, format_moment

OPTIONS = Table(
    """A:accounts= account= L:allclusters X:allocations a:allusers b:brief M:clusters= cluster=
    delimiter= E:endtime= o:format= fields= h:help e:helpformat j:jobs= json local l:long name=
    noconvert N:nodelist= n:noheader p:parsable P:parsable2 r:partition= q:qos= S:starttime=
    s:state= u:user= uid= units=""",
    ignored="D:duplicates federation T:truncate use-local-uid whole-hetjob[=]",
    refused="""x:associations= B:batch-script c:completion C:constraints= env-vars f:file= F:flags=
    g:gid= group= I:ncpus= i:nnodes= R:reason= K:timelimit-max= k:timelimit-min=
    W:wckeys= yaml""",
    gathered="accounts account fields format jobs name partition qos state uid user",
)
USUAL = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
BRIEF = "JobID,State,ExitCode"
LONG = """JobID JobIDRaw JobName Partition MaxVMSize MaxVMSizeNode MaxVMSizeTask AveVMSize MaxRSS
    MaxRSSNode MaxRSSTask AveRSS MaxPages MaxPagesNode MaxPagesTask AvePages MinCPU MinCPUNode
    MinCPUTask AveCPU NTasks AllocCPUS Elapsed State ExitCode ReqMem ReqTRES AllocTRES"""
TRES = ("billing", "cpu", "gres/gpu", "mem", "node")
# fairq keeps no record of these fields. Each has its column's width.
_UNKNOWN = """AdminComment:15 AssocID:7 AveCPUFreq:10 AveDiskRead:14 AveDiskWrite:14
    AvePages:10 AveRSS:10 AveVMSize:10 BlockID:16 ConsumedEnergy:14 ConsumedEnergyRaw:17
    Container:19 DBIndex:10 Flags:19 Layout:9 MaxDiskRead:12 MaxDiskReadNode:15 MaxDiskReadTask:15
    MaxDiskWrite:12 MaxDiskWriteNode:16 MaxDiskWriteTask:16 MaxPages:8 MaxPagesNode:12
    MaxPagesTask:14 MaxRSSNode:10 MaxRSSTask:10 MaxVMSize:10 MaxVMSizeNode:14 MaxVMSizeTask:14
    McsLabel:12 MinCPU:10 MinCPUNode:10 MinCPUTask:10 QOSRAW:6 ReqCPUFreq:10 ReqCPUFreqGov:13
    ReqCPUFreqMax:13 ReqCPUFreqMin:13 ReservationId:8 SystemComment:15 SystemCPU:10
    TRESUsageInAve:14 TRESUsageInMax:14 TRESUsageInTot:14 TRESUsageOutAve:15 TRESUsageOutMax:15
    TRESUsageOutTot:15 UserCPU:10 WCKey:10 WCKeyID:10"""
_NOT_ELIGIBLE = (*HELD_REASONS, "BeginTime")


class AccountingRow:
    """A job, or one `step` of it. `part` is whichever of the two it is. Sizes are in `unit`."""

    def __init__(self, job: SlurmJob, step: Step | None, unit: str | None) -> None:
        self.job, self.step, self.unit, self.part = job, step, unit, step or job

    def with_step(self, job_id: object) -> str:
        return f"{job_id}.{self.step.number}" if self.step else str(job_id)

    @property
    def cpus(self) -> int:
        return self.step.cpus if self.step else sum(self.job.cpus)

    @property
    def state(self) -> str:
        job = self.job
        if self.step:
            return self.step.state
        if job.state == "CANCELLED" and job.owner[1] and not job.is_unmet:
            return f"CANCELLED by {job.owner[1]}"
        return job.state

    @property
    def exit_code(self) -> str:
        is_blank = not self.step and self.job.state in ("COMPLETED", *STOPPED)
        return "0:0" if is_blank else "{}:{}".format(*self.part.status)

    def size(self, size: int | None, smallest: str) -> str:
        if self.unit == "":  # This stands for --noconvert.
            return str(size or 0) if smallest == "K" else f"{(size or 0) >> 20}M"
        return units.format_size(size or 0, self.unit, smallest)

    @property
    def tres(self) -> str:
        if not self.step:
            return self.job.tres(TRES) * bool(self.job.started)
        memory = units.format_size(self.job.memory * self.step.n_nodes)
        return f"cpu={self.cpus},mem={memory},node={self.step.n_nodes}"

    @property
    def cpu_time(self) -> str:
        seconds = self.step.cpu_seconds if self.step else self.job.attempt.get("cpu_seconds") or 0
        if not 0 < seconds < 3600:
            return _length(seconds)
        return f"{int(seconds // 60):02}:{seconds % 60:06.3f}"


def _of_job(value_of: Callable[[SlurmJob], object]) -> tables.Getter:
    return lambda row: "" if row.step else value_of(row.job)


def _length(seconds: float) -> str:
    return format_length(seconds, is_full=True)


def _eligible(job: SlurmJob) -> float | None:
    return job.not_before or (None if job.reason in _NOT_ELIGIBLE else job.submitted)


def _waited(job: SlurmJob) -> str:
    return _length(max(0, (job.started or job.ended or time.time()) - (_eligible(job) or 2**62)))


def _peak(row: AccountingRow) -> str:
    return row.size(row.step.peak_memory, "K") if row.step and row.step.peak_memory else ""


def _mean_cpu(row: AccountingRow) -> str:
    return _length(row.step.cpu_seconds / max(1, row.step.n_tasks)) if row.step else ""


def _derived_code(job: SlurmJob) -> str:
    codes = (step["exit_code"] for step in job.attempt.get("srun_steps", ()))
    return f"{max(codes, default=0)}:0"


FIELDS: list[tuple[str, int, tables.Getter]] = [
    ("Account", 10, lambda row: row.job.batch["project"]),
    ("AllocCPUS", 10, lambda row: row.cpus),
    ("AllocNodes", 10, lambda row: row.part.n_nodes * bool(row.job.started)),
    ("AllocTRES", 10, lambda row: row.tres),
    ("AveCPU", 10, _mean_cpu),
    ("Cluster", 10, lambda row: CLUSTER),
    ("Comment", 14, _of_job(lambda job: job.attribute("comment"))),
    ("Constraints", 19, _of_job(lambda job: job.attribute("constraint"))),
    ("CPUTime", 10, lambda row: _length(row.part.elapsed * row.cpus)),
    ("CPUTimeRAW", 10, lambda row: row.part.elapsed * row.cpus),
    ("DerivedExitCode", 15, _of_job(_derived_code)),
    ("Elapsed", 10, lambda row: _length(row.part.elapsed)),
    ("ElapsedRaw", 10, lambda row: row.part.elapsed),
    ("Eligible", 19, lambda row: format_moment(_eligible(row.job))),
    ("End", 19, lambda row: format_moment(row.part.ended)),
    ("ExitCode", 8, lambda row: row.exit_code),
    ("FailedNode", 10, _of_job(lambda job: job.node_list * (job.state == "NODE_FAIL"))),
    ("GID", 6, _of_job(lambda job: job.owner[3])),
    ("Group", 9, _of_job(lambda job: job.owner[2])),
    ("JobID", -12, lambda row: row.with_step(row.job.id)),
    ("JobIDRaw", -12, lambda row: row.with_step(row.job.raw_id)),
    ("JobName", 10, lambda row: row.part.name),
    ("MaxRSS", 10, _peak),
    ("NCPUS", 10, lambda row: row.cpus),
    ("NNodes", 8, lambda row: row.part.n_nodes),
    ("NodeList", 15, lambda row: row.part.node_list or "None assigned"),
    ("NTasks", 8, lambda row: row.step.n_tasks if row.step else ""),
    ("Partition", 10, _of_job(lambda job: job.partition)),
    ("Priority", 10, _of_job(lambda job: job.priority)),
    ("QOS", 10, _of_job(lambda job: job.qos)),
    ("Reason", 22, _of_job(lambda job: job.reason if job.state == "PENDING" else "None")),
    ("ReqCPUS", 8, lambda row: row.cpus),
    (
        "ReqMem",
        10,
        lambda row: "" if row.step else row.size(row.job.memory * row.part.n_nodes, "M"),
    ),
    ("ReqNodes", 8, lambda row: row.part.n_nodes),
    ("ReqTRES", 10, _of_job(lambda job: job.tres(TRES))),
    ("Reservation", 20, _of_job(lambda job: job.batch["reservation"] or "")),
    ("Reserved", 10, _of_job(_waited)),
    ("Restarts", 8, _of_job(lambda job: job.restarts)),
    ("Planned", 10, _of_job(_waited)),
    ("Start", 19, lambda r: format_moment(r.part.started, "None" if r.job.ended else "Unknown")),
    ("State", 10, lambda row: row.state),
    ("StdErr", 20, _of_job(lambda job: job.file("stderr"))),
    ("StdIn", 20, _of_job(lambda job: job.file("stdin_file"))),
    ("StdOut", 20, _of_job(lambda job: job.file("stdout"))),
    ("Submit", 19, lambda row: format_moment(row.step.started if row.step else row.job.submitted)),
    ("SubmitLine", 20, _of_job(lambda job: job.attribute("line"))),
    ("Suspended", 10, lambda row: _length(0)),
    ("Timelimit", 10, _of_job(lambda job: format_limit(job.limit, is_full=True))),
    ("TimelimitRaw", 10, _of_job(lambda job: int(job.limit // 60) if job.limit else "UNLIMITED")),
    ("TotalCPU", 10, lambda row: row.cpu_time),
    ("UID", 6, _of_job(lambda job: job.owner[1])),
    ("User", 9, _of_job(lambda job: job.owner[0])),
    ("WorkDir", 20, _of_job(lambda job: job.attribute("directory"))),
    *(
        (n, int(width), lambda row: "")
        for n, width in (item.split(":") for item in _UNKNOWN.split())
    ),
]


def _moment(options: Options, name: str) -> float | None:
    try:
        return units.parse_moment(options[name], is_past=True) if name in options else None
    except ValueError:
        raise Refusal(f"Invalid time specification: {options[name]}") from None


def _jobs(server: Controller, options: Options, ids: list[JobId]) -> list[SlurmJob]:
    """The jobs of a span of time. By default that is today; with ids, any time; with states,
    now."""
    states = parse_states(listed(options, "state"))
    start, end = _moment(options, "starttime"), _moment(options, "endtime")
    if start is None:
        start = (
            0 if ids else time.time() if states else units.parse_moment("midnight", is_past=True)
        )
    is_everyones = ids or "allusers" in options or not os.getuid()
    users = listed(options, "user", "uid") or ([] if is_everyones else [own_login()])
    has_steps = "allocations" not in options
    jobs = find(server, ids, start, users, listed(options, "name"), with_steps=has_steps)
    for job in jobs:
        # Slurm's accounting has a job as cancelled at once, while its processes are still ending.
        job.state = "CANCELLED" if job.state == "COMPLETING" else job.state
    jobs = narrowed(jobs, options, states)
    is_named = ids or "PENDING" in states
    return [
        job
        for job in jobs
        if (is_named or job.state != "PENDING" or job.reason not in _NOT_ELIGIBLE)
        and (not end or job.submitted <= end + 1)
        and (not start or job.state in UNFINISHED or (job.ended or 0) >= start)
    ]


def _rows(jobs: list[SlurmJob], options: Options, ids: list[JobId]) -> Iterator[AccountingRow]:
    unit = "" if "noconvert" in options else None
    if "units" in options:
        unit = options["units"].upper()[:1]
        if unit not in ("K", "M", "G", "T", "P"):
            raise Refusal(f"Invalid unit type '{options['units']}'. Possible options are 'KMGTP'")
    whole = {each.batch for each in ids if not each.step}
    for job in jobs:
        if is_whole := not ids or job.batch["id"] in whole:
            yield AccountingRow(job, None, unit)
            if "allocations" in options:
                continue
        for step in steps_of(job) if is_whole else named(steps_of(job), ids):
            yield AccountingRow(job, step, unit)


def main(words: list[str]) -> int:
    options, words = OPTIONS.parse(words)
    if "helpformat" in options:
        print(*sorted(name for name, _, _ in FIELDS), sep="\n")
        return 0
    if words:
        raise Refusal("Unknown arguments:", *words)
    ids = parse_ids(server := Controller(), options.get("jobs", ""), "Bad job/step specified:")
    if "json" in options:
        from .. import as_json

        as_json.print_list("jobs", map(as_json.of_accounting, _jobs(server, options, ids)))
        return 0
    forms = [
        BRIEF * ("brief" in options),
        LONG * ("long" in options),
        *listed(options, "format", "fields"),
    ]
    form = ",".join(filter(None, forms)) or os.environ.get("SACCT_FORMAT") or USUAL
    columns = tables.report_columns(form, FIELDS)
    tables.print_report(columns, list(_rows(_jobs(server, options, ids), options, ids)), options)
    return 0
