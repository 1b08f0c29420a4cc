"""squeue."""

import time
from typing import TYPE_CHECKING

from .. import tables
from ..controller import Controller
from ..finding import find, narrowed
from ..ids import JobId, parse_ids
from ..jobs import CODES, MIN_JOB_AGE, NULL, TRES, UNFINISHED, SlurmJob, own_login, parse_states
from ..options import Options, Table, listed
from ..talking import CLUSTER, Refusal
from ..units import format_length, format_limit, format_moment

if TYPE_CHECKING:
    from ..job_steps import Step

OPTIONS = Table(
    """A:account= a:all r:array array-unique M:clusters= o:format= O:Format= hide i:iterate=
    j:jobs[=] job[=] local l:long me n:name= noconvert h:noheader w:nodelist= p:partition= q:qos=
    R:reservation= S:sort= start t:states= s:steps[=] u:user= users= json only-job-state""",
    ignored="federation P:priority sibling",
    refused="L:licenses= yaml",
)
USUAL = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
STARTS = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
STEPS = "%.15i %.8j %.9P %.8u %.9M %N"
_VARIABLES = {
    "account": "SQUEUE_ACCOUNT",
    "array": "SQUEUE_ARRAY",
    "format": "SQUEUE_FORMAT",
    "Format": "SQUEUE_FORMAT2",
    "name": "SQUEUE_NAMES",
    "partition": "SQUEUE_PARTITION",
    "sort": "SQUEUE_SORT",
    "states": "SQUEUE_STATES",
    "user": "SQUEUE_USERS",
}


def _where_or_why(job: SlurmJob) -> str:
    has_reason = job.state in ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")
    return f"({job.reason})" if has_reason else job.node_list


def _time_left(job: SlurmJob) -> str:
    return format_length(max(0, job.limit - job.elapsed)) if job.limit else "UNLIMITED"


FIELDS: tables.Fields = {
    "a account": ("ACCOUNT", lambda job: job.batch["project"]),
    "b tres-per-node gres": ("TRES_PER_NODE", lambda job: job.gres or "N/A"),
    "c mincpus": ("MIN_CPUS", lambda job: job.cpus_per_task),
    "d mintmpdisk": ("MIN_TMP_DISK", lambda job: 0),
    "e endtime": (
        "END_TIME",
        lambda j: format_moment(j.expected_end, "NONE" if j.started else "N/A"),
    ),
    "f feature": ("FEATURES", lambda job: job.attribute("constraint") or NULL),
    "g groupname": ("GROUP", lambda job: job.owner[2] or NULL),
    "h oversubscribe": ("OVER_SUBSCRIBE", lambda job: "OK"),
    "i jobarrayid": ("JOBID", lambda job: job.id),
    "j name": ("NAME", lambda job: job.name),
    "k comment": ("COMMENT", lambda job: job.attribute("comment") or NULL),
    "l timelimit": ("TIME_LIMIT", lambda job: format_limit(job.limit)),
    "m minmemory": ("MIN_MEMORY", lambda job: job.least_memory),
    "n reqnodes": ("REQ_NODES", lambda job: job.attribute("nodelist")),
    "o command": ("COMMAND", lambda job: job.attribute("command") or NULL),
    "p priority": ("PRIORITY", lambda job: f"{job.priority / 2**32:.14f}"),
    "q qos": ("QOS", lambda job: job.qos),
    "r reason": ("REASON", lambda job: job.reason),
    "t statecompact": ("ST", lambda job: CODES[job.state]),
    "u username": ("USER", lambda job: job.owner[0]),
    "v reservation": ("RESERVATION", lambda job: job.batch["reservation"] or NULL),
    "w wckey": ("WCKEY", lambda job: NULL),
    "x excnodes": ("EXC_NODES", lambda job: job.attribute("exclude")),
    "y nice": ("NICE", lambda job: -job.batch["priority"]),
    "z sct": ("S:C:T", lambda job: "*:*:*"),
    "A jobid": ("JOBID", lambda job: job.raw_id),
    "B batchhost": ("EXEC_HOST", lambda job: [*job.hosts, "n/a"][0]),
    "C numcpus": ("CPUS", lambda job: sum(job.cpus)),
    "D numnodes": ("NODES", lambda job: job.n_nodes),
    "E dependency": ("DEPENDENCY", lambda job: job.dependency or NULL),
    "F arrayjobid": ("ARRAY_JOB_ID", lambda job: job.batch["id"]),
    "G groupid": ("GROUP", lambda job: job.owner[3]),
    "H sockets": ("SOCKETS_PER_NODE", lambda job: "*"),
    "I cores": ("CORES_PER_SOCKET", lambda job: "*"),
    "J threads": ("THREADS_PER_CORE", lambda job: "*"),
    "K arraytaskid": ("ARRAY_TASK_ID", lambda job: job.task_text or "N/A"),
    "L timeleft": ("TIME_LEFT", _time_left),
    "M timeused": ("TIME", lambda job: format_length(job.elapsed)),
    "N nodelist": ("NODELIST", lambda job: job.node_list),
    "O contiguous": ("CONTIGUOUS", lambda job: 0),
    "P partition": ("PARTITION", lambda job: job.partition),
    "Q prioritylong": ("PRIORITY", lambda job: job.priority),
    "R reasonlist": ("NODELIST(REASON)", _where_or_why),
    "S starttime": ("START_TIME", lambda job: format_moment(job.expected_start, "N/A")),
    "T state": ("STATE", lambda job: job.state),
    "U userid": ("UID", lambda job: job.owner[1]),
    "V submittime": ("SUBMIT_TIME", lambda job: format_moment(job.submitted)),
    "W licenses": ("LICENSES", lambda job: job.attribute("licenses") or NULL),
    "X corespec": ("CORE_SPEC", lambda job: "N/A"),
    "Y schednodes": ("SCHEDNODES", lambda job: NULL),
    "Z workdir": ("WORK_DIR", lambda job: job.attribute("directory") or NULL),
    "batchflag": ("BATCH_FLAG", lambda job: int(job.is_script)),
    "cluster": ("CLUSTER", lambda job: CLUSTER),
    "cpus-per-task cpuspertask": ("CPUS_PER_TASK", lambda job: job.cpus_per_task),
    "eligibletime": ("ELIGIBLE_TIME", lambda job: format_moment(job.not_before or job.submitted)),
    "exit_code": ("EXIT_CODE", lambda job: job.status[0] << 8 | job.status[1]),
    "maxcpus": ("MAX_CPUS", lambda job: sum(job.cpus)),
    "maxnodes": ("MAX_NODES", lambda job: job.n_nodes),
    "numtasks": ("TASKS", lambda job: job.n_tasks),
    "pendingtime": ("PENDING_TIME", lambda job: int((job.started or time.time()) - job.submitted)),
    "requeue": ("REQUEUE", lambda job: int(not job.attribute("once"))),
    "restartcnt": ("RESTART_COUNT", lambda job: job.restarts),
    "stderr": ("STDERR", lambda job: job.file("stderr")),
    "stdin": ("STDIN", lambda job: job.file("stdin_file")),
    "stdout": ("STDOUT", lambda job: job.file("stdout")),
    "tres-alloc tres": ("TRES_ALLOC", lambda job: job.tres(TRES)),
    "tres-per-job": ("TRES_PER_JOB", lambda job: "N/A"),
    "tres-per-task": ("TRES_PER_TASK", lambda job: "N/A"),
}
STEP_FIELDS: tables.Fields = {
    "i stepid": ("STEPID", lambda step: step.id),
    "j stepname": ("NAME", lambda step: step.name),
    "l timelimit": ("TIME_LIMIT", lambda step: format_limit(step.job.limit)),
    "u username": ("USER", lambda step: step.job.owner[0]),
    "A numtasks": ("TASKS", lambda step: step.n_tasks),
    "M timeused": ("TIME", lambda step: format_length(step.elapsed)),
    "N nodes": ("NODELIST", lambda step: step.node_list),
    "P partition": ("PARTITION", lambda step: step.job.partition),
    "S starttime": ("START_TIME", lambda step: format_moment(step.started)),
    "U userid": ("UID", lambda step: step.job.owner[1]),
    "jobid": ("JOB_ID", lambda step: step.job.raw_id),
    "numcpus": ("CPUS", lambda step: step.cpus),
    "stepstate": ("STATE", lambda step: step.state),
}


def _ids(server: Controller, options: Options, words: list[str]) -> list[JobId]:
    """-j and -s take their ids as an optional value, or as the next word."""
    if words[1:] or (words and not options.keys() & {"jobs", "job", "steps"}):
        raise Refusal(f"Unrecognized option: {words[-1]}")
    text = ",".join([*words, *(options.get(name, "") for name in ("jobs", "job", "steps"))])
    return parse_ids(server, text, "Invalid job id:")


def _columns(options: Options) -> list[tables.Column]:
    chosen = next((name for name in reversed(options) if name in ("format", "Format", "long")), "")
    usual = STARTS if "start" in options else LONG if chosen == "long" else USUAL
    usual, fields = (STEPS, STEP_FIELDS) if "steps" in options else (usual, FIELDS)
    if chosen == "Format":
        return tables.long_columns(options[chosen], fields)
    return tables.short_columns(options[chosen] if chosen == "format" else usual, fields)


def _jobs(server: Controller, options: Options, ids: list[JobId]) -> list[SlurmJob]:
    states = parse_states(
        listed(options, "states") or (["PD"] if "start" in options else UNFINISHED)
    )
    has_ended = len(ids) == 1 or set(states).difference(UNFINISHED)
    users = [own_login()] if "me" in options else listed(options, "user", "users")
    since = time.time() - MIN_JOB_AGE if has_ended else None
    of_steps = "steps" in options
    jobs = find(server, ids, since, users, listed(options, "name"), not of_steps, of_steps)
    if len(ids) == 1 and not (jobs or find(server, [JobId(ids[0].batch)], since)):
        raise Refusal("slurm_load_jobs error: Invalid job id specified", is_bare=True)
    jobs = narrowed(jobs, options, states)
    if options.keys() & {"array", "array-unique"}:
        jobs = [task for job in jobs for task in job.each()]
    if order := options.get("sort", "S" * ("start" in options)):
        tables.sort_rows(jobs, order, FIELDS)
    else:
        jobs.sort(key=lambda job: (job.partition, CODES[job.state], -job.priority))
    return jobs


def _steps(jobs: list[SlurmJob], ids: list[JobId]) -> "list[Step]":
    from ..job_steps import named, steps_of

    steps = [s for job in jobs for s in sorted(steps_of(job), key=lambda s: s.number == "batch")]
    return [step for step in named(steps, ids) if step.state == "RUNNING"]


def main(words: list[str]) -> int:
    options, words = OPTIONS.parse(words, _VARIABLES)
    ids, columns = _ids(server := Controller(), options, words), _columns(options)
    while True:
        jobs = _jobs(server, options, ids)
        if "json" in options:
            from .. import as_json

            as_json.print_list("jobs", map(as_json.of_queued, jobs))
        else:
            tables.print_columns(
                columns, _steps(jobs, ids) if "steps" in options else jobs, options
            )
        if not tables.iterates(options):
            return 0
