"""scontrol. A record of `scontrol show` is a list of lines, each with some `Name=value`."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

from ...client.transport import Json, Transport
from ...model import Problem
from ...text import hostlist
from ...text.reading import read_text
from ...text.terminal import visible
from .. import allocation, nodes, reservations, units
from ..attributes import as_attributes
from ..controller import Controller
from ..finding import find
from ..ids import JobId, look_up, split_ids
from ..jobs import MIN_JOB_AGE, NULL, TRES, UNFINISHED, SlurmJob, own_login
from ..nodes import Inventory
from ..options import Options, Table
from ..talking import CLUSTER, VERSION, Refusal, outlast_own_job, say
from ..units import format_length, format_limit, format_moment, format_size

CONFIGURATION = {
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "ClusterName": CLUSTER,
    "JobRequeue": 1,
    "MaxArraySize": 10_000_000,
    "MinJobAge": f"{MIN_JOB_AGE} sec",
    "MpiDefault": "pmix",
    "PriorityType": "priority/multifactor",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU_MEMORY",
    "SLURM_VERSION": VERSION,
}

# What `update` can set, each with the length of the shortest abbreviation that Slurm takes.
_NAMES = {
    "jobname": 4,
    "name": 2,
    "timelimit": 5,
    "partition": 2,
    "minmemorynode": 10,
    "nice": 2,
    "starttime": 8,
    "eligibletime": 8,
    "dependency": 2,
    "arraytaskthrottle": 10,
    "comment": 3,
    "numcpus": 4,
    "cpuspertask": 6,
    "mincpusnode": 5,
}
RESOURCES = {"cpu", "memory", "timeout", "pool"}
NO_THROTTLE = 99_999_999

OPTIONS = Table(
    "a:all M:clusters= d:details h:help hide local o:oneliner Q:quiet",
    ignored="federation sibling",
    refused="json u:uid= yaml",
)
NO_JOB, ENDED = "Invalid job id specified", "Job has already finished"


def of_job(job: SlurmJob) -> list[str]:
    batch, (user, uid, group, gid), attribute = job.batch, job.owner, job.attribute
    array = f" ArrayJobId={batch['id']} ArrayTaskId={job.task_text}" * (job.indices is not None)
    array += f" ArrayTaskThrottle={job.throttle}" * bool(job.throttle)
    is_stopped = job.reason in ("JobHeldUser", "Dependency", "DependencyNeverSatisfied")
    eligible = format_moment(None if is_stopped else job.not_before or job.submitted)
    limit = format_limit(job.limit, is_full=True)
    memory = "CPU" if attribute("mem_per_cpu") else "Node"
    files = {"StdErr": "stderr", "StdIn": "stdin_file", "StdOut": "stdout"}
    return [
        f"JobId={job.raw_id}{array} JobName={job.name}",
        f"UserId={user}({uid}) GroupId={group}({gid}) MCS_label=N/A",
        f"Priority={job.priority} Nice={-batch['priority']} Account={batch['project']} "
        f"QOS={job.qos}",
        f"JobState={job.state} Reason={job.reason} Dependency={job.dependency or NULL}",
        f"Requeue={int(not attribute('once'))} Restarts={job.restarts} "
        f"BatchFlag={int(job.is_script)} Reboot=0 ExitCode={job.status[0]}:{job.status[1]}",
        f"RunTime={format_length(job.elapsed, is_full=True)} TimeLimit={limit} TimeMin=N/A",
        f"SubmitTime={format_moment(job.submitted)} EligibleTime={eligible}",
        f"AccrueTime={eligible}",
        f"StartTime={format_moment(job.expected_start)} "
        f"EndTime={format_moment(job.expected_end)} Deadline=N/A",
        "SuspendTime=None SecsPreSuspend=0 "
        f"LastSchedEval={format_moment(job.started or job.submitted)} Scheduler=Main",
        f"Partition={job.partition} AllocNode:Sid={attribute('host') or NULL}:0",
        f"ReqNodeList={attribute('nodelist') or NULL} ExcNodeList={attribute('exclude') or NULL}",
        f"NodeList={job.node_list}",
        *(f"BatchHost={host}" for host in job.hosts[:1]),
        f"NumNodes={job.n_nodes} NumCPUs={sum(job.cpus)} NumTasks={job.n_tasks} "
        f"CPUs/Task={job.cpus_per_task} ReqB:S:C:T=0:0:*:*",
        f"TRES={job.tres(TRES)}",
        "Socks/Node=* NtasksPerN:B:S:C=0:0:*:* CoreSpec=*",
        f"MinCPUsNode={job.cpus_per_task} MinMemory{memory}={job.least_memory} MinTmpDiskNode=0",
        f"Features={attribute('constraint') or NULL} DelayBoot=00:00:00",
        f"OverSubscribe=OK Contiguous=0 Licenses={attribute('licenses') or NULL} Network={NULL}",
        *[f"Reservation={batch['reservation']}"] * bool(batch["reservation"]),
        f"Command={attribute('command') or NULL}",
        f"WorkDir={attribute('directory') or NULL}",
        *[f"Comment={attribute('comment')} "] * bool(attribute("comment")),
        *(f"{name}={job.file(field)}" for name, field in files.items() if attribute("stdout")),
        "Power=",
        *[f"TresPerNode={job.gres}"] * bool(job.gres),
    ]


def _tres(cpus: float, memory: int, gpus: int, *more: str) -> str:
    amounts = (cpus and f"cpu={int(cpus)}", memory and f"mem={format_size(memory)}", *more)
    return ",".join(filter(None, (*amounts, gpus and f"gres/gpu={gpus}")))  # type: ignore[arg-type]


def of_node(node: Json) -> list[str]:
    name, cpus, used = nodes.name_of(node), int(node["cores"]), nodes.used_cores(node)
    features, held = ",".join(nodes.features_of(node)) or NULL, node["memory"] - node["free_memory"]
    states = {"drained": "IDLE+DRAIN", "draining": "MIXED+DRAIN", "down*": "DOWN+NOT_RESPONDING"}
    state = states.get(state := nodes.state_of(node), state.upper().replace("#", "+POWERING_UP"))
    return [
        f"NodeName={name} CoresPerSocket=1 ",
        f"CPUAlloc={used} CPUEfctv={cpus} CPUTot={cpus} CPULoad=N/A",
        f"AvailableFeatures={features}",
        f"ActiveFeatures={features}",
        f"Gres={nodes.gres_of(node)}",
        f"NodeAddr={node['address'] or name} NodeHostName={nodes.machine_of(node)} "
        f"Version={VERSION}",
        f"RealMemory={node['memory'] >> 20} AllocMem={held >> 20} "
        f"FreeMem={node['free_memory'] >> 20} Sockets={cpus} Boards=1",
        f"State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A",
        f"Partitions={node['pool']} ",
        f"CfgTRES={_tres(cpus, node['memory'], node['gpus'], f'billing={cpus}')}",
        f"AllocTRES={_tres(used, held, node['gpus'] - node['free_gpus'])}",
        *[f"Reason={node['reason']}"] * bool(node["reason"]),
    ]


def of_partition(pool: Json, members: list[Json]) -> list[str]:
    cpus, memory, gpus = (sum(int(n[key]) for n in members) for key in ("cores", "memory", "gpus"))
    accounts = ",".join(pool["projects"] or ()) or "ALL"
    default, most = (nodes.time_limit_of(pool, name) for name in ("default_timeout", "max_timeout"))
    return [
        f"PartitionName={pool['name']}",
        f"AllowGroups=ALL AllowAccounts={accounts} AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if pool['name'] == 'default' else 'NO'} QoS=N/A",
        f"DefaultTime={format_length(default, is_full=True) if default else 'NONE'} "
        "DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO",
        f"MaxNodes=UNLIMITED MaxTime={format_limit(most, is_full=True)} "
        "MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED",
        f"Nodes={nodes.list_of(members) or NULL}",
        "PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO",
        "OverTimeLimit=NONE PreemptMode=OFF",
        f"State={'DRAIN' if pool['drained'] else 'UP'} TotalCPUs={cpus} TotalNodes={len(members)} "
        "SelectTypeParameters=NONE",
        f"JobDefaults={NULL}",
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
        f"TRES={_tres(cpus, memory, gpus, f'node={len(members)}', f'billing={cpus}')}",
    ]


def changes_for(settings: list[str], job: SlurmJob, server: Transport) -> Json:
    """The body of the PATCH for `scontrol update`. `job` is one of the jobs to change."""
    body: Json = {}
    for setting in settings:
        given, has_value, value = setting.partition("=")
        start = given.lower().rstrip("+-")
        name = next(
            (n for n, least in _NAMES.items() if n.startswith(start) and start[least - 1 :]), None
        )
        if name is None or not has_value:
            cause = f"Update of this parameter is not supported: {setting}"
            raise Refusal(cause, "Request aborted", is_bare=True)
        try:
            change = _change(name, given[len(start) :] + value, job, server)
        except ValueError:
            raise Refusal(f"Invalid {given} value") from None
        attributes = body.get("attributes", {}) | change.get("attributes", {})
        body |= change | ({"attributes": attributes} if attributes else {})
    return body


def _change(name: str, value: str, job: SlurmJob, server: Transport) -> Json:
    match name:
        case "jobname" | "name":
            return {"name": value}
        case "timelimit":
            return {"timeout": _limit(value, job)}
        case "partition":
            return {"pool": value}
        case "minmemorynode":
            return {"memory": f"{units.parse_size(value)}B"}
        case "nice":
            return {"priority": -int(value or 100)}
        case "starttime" | "eligibletime":
            return {"not_before": units.for_the_api(units.parse_moment(value))}
        case "dependency":
            return allocation.fields_for(value, server)
        case "arraytaskthrottle":
            most = int(value)
            return {
                "max_running": most or NO_THROTTLE,
                "attributes": as_attributes("throttle", str(most)),
            }
        case "comment":
            emptied = dict.fromkeys(as_attributes("comment", job.attribute("comment")), "")
            return {"attributes": emptied | as_attributes("comment", value)}
    if job.n_tasks > 1:
        raise Refusal("fairq changes the CPUs only of a job that has one task")
    return {"cpu": int(value)}


def _limit(value: str, job: SlurmJob) -> float | str:
    """The new time limit. A value with a sign is relative to the present limit."""
    if not value.startswith(("+", "-")) or value == "-1":
        return units.parse_limit(value) or "3650d"
    if not job.limit:
        raise ValueError(value)
    return job.limit + int(f"{value[0]}1") * (units.parse_limit(value[1:]) or 0)


def _bare(*lines: str) -> Refusal:
    return Refusal(*lines, is_bare=True)


def _print_records(
    records: Iterable[list[str]], options: Options, last: tuple[str, ...] = ()
) -> None:
    between, end = (" ", "\n") if "oneliner" in options else ("\n   ", "\n\n")
    for lines in records:
        print(between.join([*map(visible, lines), *last]), end=end)


def _recent(server: Controller, ids: list[JobId]) -> list[SlurmJob]:
    return find(server, ids, time.time() - MIN_JOB_AGE)


def _ids(server: Controller, words: list[str]) -> dict[str, JobId]:
    texts = split_ids(" ".join(word.rpartition("=")[2] for word in words))
    try:
        return dict(zip(texts, look_up(server, texts), strict=True))
    except ValueError as error:
        raise _bare(f"{NO_JOB} for job {error}") from None


def _show_jobs(words: list[str], options: Options) -> None:
    ids = _ids(server := Controller(), words)
    if not (jobs := _recent(server, [*ids.values()])):
        for text, wanted in ids.items():
            is_known = not wanted.is_whole and _recent(server, [JobId(wanted.batch)])
            raise _bare(f"Job {text} not found" if is_known else f"slurm_load_jobs error: {NO_JOB}")
        print("No jobs in the system")
    _print_records(map(of_job, jobs), options, last=("",))


def _show_nodes(words: list[str], options: Options) -> None:
    known, names = Inventory(Controller()).instances, hostlist.expand(" ".join(words))
    _print_records(map(of_node, _nodes_named(known, names) if names else known), options)


def _nodes_named(known: list[Json], names: list[str]) -> list[Json]:
    for name in (name for name in names if not any(name in nodes.names_of(n) for n in known)):
        raise _bare(f"Node {name} not found")
    return [node for node in known if nodes.names_of(node).intersection(names)]


def _show_partitions(words: list[str], options: Options) -> None:
    cluster = Inventory(Controller())
    for name in words or cluster.pools:
        if name not in cluster.pools:
            raise _bare(f"Partition {name} not found")
        members = [node for node in cluster.instances if node["pool"] == name]
        _print_records([of_partition(cluster.pools[name], members)], options)


def _show_reservations(words: list[str], options: Options) -> None:
    found = reservations.described(Inventory(Controller()))
    if not (found := [each for each in found if not words or each["name"] in words]):
        if words:
            raise _bare(f"Reservation {words[0]} not found")
        print(reservations.NONE)
    _print_records(map(reservations.lines_of, found), options)


def _show_hostnames(words: list[str], options: Options) -> None:
    if not (text := " ".join(words) or os.environ.get("SLURM_JOB_NODELIST", "")):
        say("error: host list is empty")
    sys.stdout.writelines(f"{visible(name)}\n" for name in hostlist.expand(text))


def _show_hostlist(words: list[str], order: Callable[[list[str]], list[str]]) -> None:
    if (text := " ".join(words)).startswith("/"):
        text = read_text(Path(text))
    print(visible(hostlist.compress(order(hostlist.expand(text)))))


def _show_configuration(words: list[str], options: Options) -> None:
    print(f"Configuration data as of {format_moment(time.time())}")
    for name, value in CONFIGURATION.items():
        print(f"{name:<23} = {value}")


def _show_licences(words: list[str], options: Options) -> None:
    between = " " if "oneliner" in options else "\n    "
    for pool in Inventory(Controller()).pools.values():
        for name, total in pool["resources"].items():
            print(f"LicenseName={name}{between}Total={total} Remote=no")


_SHOWN: dict[str, Callable[[list[str], Options], None]] = {
    "jobs": _show_jobs,
    "jobid": _show_jobs,
    "nodes": _show_nodes,
    "nodename": _show_nodes,
    "partitions": _show_partitions,
    "partitionname": _show_partitions,
    "hostnames": _show_hostnames,
    "configuration": _show_configuration,
    "licenses": _show_licences,
    "hostlist": lambda words, _: _show_hostlist(words, list),
    "hostlistsorted": lambda words, _: _show_hostlist(words, hostlist.in_order),
    "reservations": _show_reservations,
    "reservationname": _show_reservations,
}


def _known(start: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if start and name.startswith(start.lower())), None)


def _show(words: list[str], options: Options) -> int:
    entity, _, value = (words or [""])[0].partition("=")
    if not (name := _known(entity, _SHOWN)):
        raise _bare(f"invalid entity:{entity} for keyword:show ")
    try:
        _SHOWN[name]([value, *words[1:]] if value else words[1:], options)
    except ValueError as error:
        raise _bare(f"Invalid hostlist: {error}") from None
    return 0


def _for_each(words: list[str], act: Callable[[Controller, JobId, list[SlurmJob]], None]) -> int:
    """Act on each job that is named, and go on after one that is refused."""
    server, code = Controller(), 0
    if words and words[0].lower().startswith(("name=", "jobname=")):
        jobs = find(server, users=[own_login()], names=[words[0].partition("=")[2]])
        words = [*{str(job.batch["id"]): None for job in jobs}]
    elif not words:
        raise _bare("too few arguments")
    for text, wanted in _ids(server, words).items():
        try:
            if not (jobs := find(server, [wanted], ended_since=0)):
                raise Problem(404, "not_found", NO_JOB)
            act(server, wanted, jobs)
        except Problem as problem:
            cause = "Access/permission denied" if problem.status == 403 else problem.detail
            print(visible(f"{cause} for job {text}"), file=sys.stderr)
            code = 1
    return code


def _unfinished(wanted: JobId, jobs: list[SlurmJob]) -> list[str]:
    """The route of the whole batch, or those of the named tasks that still wait."""
    if not any(job.state in UNFINISHED for job in jobs):
        raise Problem(409, "too_late", ENDED)
    if wanted.is_whole:
        return [f"/batches/{wanted.batch}"]
    return [task.path for job in jobs if job.state == "PENDING" for task in job.each()]


def _hold(server: Controller, wanted: JobId, jobs: list[SlurmJob], action: str = "hold") -> None:
    for path in _unfinished(wanted, jobs):
        server.change("POST", f"{path}/{action}")


def _requeue(server: Controller, wanted: JobId, jobs: list[SlurmJob], hold: bool = False) -> None:
    if not (started := [job for job in jobs if job.state != "PENDING"]):
        raise Problem(409, "refused", "Job is pending execution")
    if started[0].attribute("once"):
        raise Problem(409, "refused", "Requested operation is presently disabled")
    outlast_own_job()
    refusal = None
    tasks = (task for some in started for task in some.each())
    for job in sorted(tasks, key=lambda task: task.is_this_one):
        try:
            server.change("POST", f"{job.path}/requeue", {"hold": hold})
        except Problem as problem:
            refusal = problem
    if refusal:
        raise refusal


def _update_job(
    server: Controller, wanted: JobId, jobs: list[SlurmJob], settings: list[str]
) -> None:
    paths, body = _unfinished(wanted, jobs), changes_for(settings, jobs[-1], server)
    if [*body] == ["timeout"] and (running := [job for job in jobs if job.state == "RUNNING"]):
        waits = any(job.state == "PENDING" for job in jobs)
        paths = [job.path for job in running] + paths * waits
    elif RESOURCES & body.keys() and all(job.state != "PENDING" for job in jobs):
        raise Problem(409, "too_late", "Job is no longer pending execution")
    if not wanted.is_whole and body.keys() - RESOURCES and jobs[0].batch["n_jobs"] > 1:
        raise Refusal("fairq makes this change only to a whole array")
    for path in paths if body.keys() <= RESOURCES else [f"/batches/{wanted.batch}"]:
        server.change("PATCH", path, body)


def _update_nodes(names: str, settings: list[str]) -> int:
    given = {name.lower(): value for name, _, value in (s.partition("=") for s in settings)}
    state = given.get("state", "").lower()
    action = {"drain": "drain", "resume": "undrain", "undrain": "undrain", "idle": "undrain"}
    if given.keys() - {"state", "reason"} or state not in action:
        raise Refusal("fairq changes a node only to State=DRAIN or State=RESUME")
    for node in _nodes_named(Inventory(server := Controller()).instances, nodes.nodes_in(names)):
        body = {"reason": given.get("reason", "").strip('"') or None} if state == "drain" else None
        server.change("POST", f"/instances/{quote(node['name'])}/{action[state]}", body)
    return 0


def _update(words: list[str], options: Options) -> int:
    if words[1:] and "=" not in words[0]:  # As in `update job 12 Name=x`.
        words = [f"{words[0]}={words[1]}", *words[2:]]
    for word in words:
        name, _, value = word.partition("=")
        others = [other for other in words if other is not word]
        if name.lower() in ("job", "jobid"):
            return _for_each([value], partial(_update_job, settings=others))
        if name.lower() in ("node", "nodename"):
            return _update_nodes(value, others)
    raise _bare(
        "No valid entity in update command", 'Input line must include "JobId" or "NodeName"'
    )


def _write(words: list[str], options: Options) -> int:
    if not (words[1:] and _known(words[0], ["batch_script"])):
        raise Refusal("fairq writes only `batch_script JOB`")

    def act(server: Controller, wanted: JobId, jobs: list[SlurmJob]) -> None:
        script = str(server.get(jobs[0].path)["spec"]["command"])
        name = words[2] if words[2:] else f"slurm-{words[1]}.sh"
        if name == "-":
            sys.stdout.write(script)
            return
        with open(name, "w", encoding="utf-8") as file:
            file.write(script)
        print(f"batch script for job {words[1]} written to {name}")

    return _for_each(words[1:2], act)


def _ping(words: list[str], options: Options) -> int:
    (server := Controller()).get("/me")
    print(f"Slurmctld(primary) at {urlsplit(server.server).hostname} is UP")
    return 0


def _version(words: list[str], options: Options) -> int:
    print(f"slurm {VERSION}")
    return 0


_COMMANDS: dict[str, Callable[[list[str], Options], int]] = {
    "show": _show,
    "update": _update,
    "write": _write,
    "ping": _ping,
    "version": _version,
    "hold": lambda words, _: _for_each(words, _hold),
    "uhold": lambda words, _: _for_each(words, _hold),
    "release": lambda words, _: _for_each(words, partial(_hold, action="release")),
    "requeue": lambda words, _: _for_each(words, _requeue),
    "requeuehold": lambda words, _: _for_each(words, partial(_requeue, hold=True)),
}
_OTHERS = ("suspend", "resume", "top", "notify", "create", "delete", "reconfigure", "listpids")


def main(words: list[str]) -> int:
    options, words = OPTIONS.parse(words)
    if not words or words[0] in _OTHERS:
        raise Refusal(f"fairq's scontrol has only {', '.join(_COMMANDS)}")
    if not (name := _known(words[0], _COMMANDS)):
        raise _bare(f"invalid keyword: {words[0]}")
    return _COMMANDS[name](words[1:], options)
