"""scontrol's commands that change nothing: show, write, ping and version.

A record of `scontrol show` is a list of lines, each with some `Name=value`.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import urlsplit

from ....client.transport import Json
from ....text import hostlist
from ....text.reading import read_text
from ....text.terminal import visible
from ... import nodes, reservations
from ...controller import Controller
from ...finding import find
from ...ids import JobId
from ...jobs import HELD_REASONS, MIN_JOB_AGE, NULL, TRES, SlurmJob
from ...nodes import Inventory
from ...options import Options
from ...talking import CLUSTER, VERSION, Refusal, say
from ...units import format_length, format_limit, format_moment, format_size
from .arguments import NO_JOB, bare_refusal, for_each_job, ids_in, nodes_named, unabbreviated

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


def of_job(job: SlurmJob) -> list[str]:
    batch, (user, uid, group, gid), attribute = job.batch, job.owner, job.attribute
    array = f" ArrayJobId={batch['id']} ArrayTaskId={job.task_text}" * (job.indices is not None)
    array += f" ArrayTaskThrottle={job.throttle}" * bool(job.throttle)
    is_held, (code, signal) = job.reason in HELD_REASONS, job.status
    eligible = format_moment(None if is_held else job.not_before or job.submitted)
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
        f"BatchFlag={int(job.is_script)} Reboot=0 ExitCode={code}:{signal}",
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


def _print_records(
    records: Iterable[list[str]], options: Options, last: tuple[str, ...] = ()
) -> None:
    between, end = (" ", "\n") if "oneliner" in options else ("\n   ", "\n\n")
    for lines in records:
        print(between.join([*map(visible, lines), *last]), end=end)


def _recent(server: Controller, ids: list[JobId]) -> list[SlurmJob]:
    return find(server, ids, time.time() - MIN_JOB_AGE)


def _show_jobs(words: list[str], options: Options) -> None:
    ids = ids_in(server := Controller(), words)
    if not (jobs := _recent(server, [*ids.values()])):
        for text, wanted in ids.items():
            is_known = not wanted.is_whole and _recent(server, [JobId(wanted.batch)])
            raise bare_refusal(
                f"Job {text} not found" if is_known else f"slurm_load_jobs error: {NO_JOB}"
            )
        print("No jobs in the system")
    _print_records(map(of_job, jobs), options, last=("",))


def _show_nodes(words: list[str], options: Options) -> None:
    known, names = Inventory(Controller()).instances, hostlist.expand(" ".join(words))
    _print_records(map(of_node, nodes_named(known, names) if names else known), options)


def _show_partitions(words: list[str], options: Options) -> None:
    cluster = Inventory(Controller())
    for name in words or cluster.pools:
        if name not in cluster.pools:
            raise bare_refusal(f"Partition {name} not found")
        members = [node for node in cluster.instances if node["pool"] == name]
        _print_records([of_partition(cluster.pools[name], members)], options)


def _show_reservations(words: list[str], options: Options) -> None:
    found = reservations.described(Inventory(Controller()))
    if not (found := [each for each in found if not words or each["name"] in words]):
        if words:
            raise bare_refusal(f"Reservation {words[0]} not found")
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


def _show(words: list[str], options: Options) -> int:
    entity, _, value = (words or [""])[0].partition("=")
    if not (name := unabbreviated(entity, _SHOWN)):
        raise bare_refusal(f"invalid entity:{entity} for keyword:show ")
    try:
        _SHOWN[name]([value, *words[1:]] if value else words[1:], options)
    except ValueError as error:
        raise bare_refusal(f"Invalid hostlist: {error}") from None
    return 0


def _write(words: list[str], options: Options) -> int:
    if not (words[1:] and unabbreviated(words[0], ["batch_script"])):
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

    return for_each_job(words[1:2], act)


def _ping(words: list[str], options: Options) -> int:
    (server := Controller()).get("/me")
    print(f"Slurmctld(primary) at {urlsplit(server.server).hostname} is UP")
    return 0


def _version(words: list[str], options: Options) -> int:
    print(f"slurm {VERSION}")
    return 0


COMMANDS: dict[str, Callable[[list[str], Options], int]] = {
    "show": _show,
    "write": _write,
    "ping": _ping,
    "version": _version,
}
