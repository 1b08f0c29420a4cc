"""The records of `scontrol show`: lists of lines, each of which has some `Name=value`."""

import re

from ..client.transport import Json
from ..text import hostlist
from . import nodes
from .jobs import MIN_JOB_AGE, NULL, TRES, Job
from .talking import CLUSTER, VERSION
from .units import format_length, format_moment, format_size

CONFIGURATION = {
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "ClusterName": CLUSTER,
    "JobRequeue": 1,
    "MaxArraySize": 10_000_000,
    "MinJobAge": f"{MIN_JOB_AGE} sec",
    "MpiDefault": "none",
    "PriorityType": "priority/multifactor",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU_MEMORY",
    "SLURM_VERSION": VERSION,
}


def _when(moment: float | None) -> str:
    return format_moment(moment, "Unknown")


def of_job(job: Job) -> list[str]:
    batch, (user, uid, group, gid), fact = job.batch, job.owner, job.fact
    array = f" ArrayJobId={batch['id']} ArrayTaskId={job.task_text}" * (job.indices is not None)
    array += f" ArrayTaskThrottle={job.throttle}" * bool(job.throttle)
    is_stopped = job.reason in ("JobHeldUser", "Dependency", "DependencyNeverSatisfied")
    eligible = _when(None if is_stopped else job.not_before or job.submitted)
    limit = format_length(job.limit, is_full=True) if job.limit else "UNLIMITED"
    is_script, memory = fact("kind") in ("batch", ""), "CPU" if fact("mem_per_cpu") else "Node"
    files = {"StdErr": "stderr", "StdIn": "stdin_file", "StdOut": "stdout"}
    return [
        f"JobId={job.raw_id}{array} JobName={job.name}",
        f"UserId={user}({uid}) GroupId={group}({gid}) MCS_label=N/A",
        f"Priority={job.priority} Nice={-batch['priority']} Account={batch['project']} QOS=normal",
        f"JobState={job.state} Reason={job.reason} Dependency={job.dependency or NULL}",
        f"Requeue={int(not fact('once'))} Restarts={job.restarts} BatchFlag={int(is_script)} "
        "Reboot=0 ExitCode={}:{}".format(*job.status),
        f"RunTime={format_length(job.elapsed, is_full=True)} TimeLimit={limit} TimeMin=N/A",
        f"SubmitTime={_when(job.submitted)} EligibleTime={eligible}",
        f"AccrueTime={eligible}",
        f"StartTime={_when(job.started or job.ended or job.not_before)} "
        f"EndTime={_when(job.expected_end)} Deadline=N/A",
        f"SuspendTime=None SecsPreSuspend=0 LastSchedEval={_when(job.started or job.submitted)} "
        "Scheduler=Main",
        f"Partition={job.stretch['pool']} AllocNode:Sid={fact('host') or NULL}:0",
        f"ReqNodeList={fact('nodelist') or NULL} ExcNodeList={fact('exclude') or NULL}",
        f"NodeList={job.node_list}",
        *(f"BatchHost={host}" for host in job.hosts[:1]),
        f"NumNodes={job.n_nodes} NumCPUs={sum(job.cpus)} NumTasks={job.n_tasks} "
        f"CPUs/Task={job.cpus_per_task} ReqB:S:C:T=0:0:*:*",
        f"TRES={job.tres(TRES)}",
        "Socks/Node=* NtasksPerN:B:S:C=0:0:*:* CoreSpec=*",
        f"MinCPUsNode={job.cpus_per_task} MinMemory{memory}={job.least_memory} MinTmpDiskNode=0",
        f"Features={fact('constraint') or NULL} DelayBoot=00:00:00",
        f"OverSubscribe=OK Contiguous=0 Licenses={fact('licenses') or NULL} Network={NULL}",
        f"Command={fact('command') or NULL}",
        f"WorkDir={fact('directory') or NULL}",
        *[f"Comment={fact('comment')} "] * bool(fact("comment")),
        *(f"{name}={job.file(field)}" for name, field in files.items() if fact("stdout")),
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
    machine = re.sub(r"-\d+$", "", node["name"])
    return [
        f"NodeName={name} CoresPerSocket=1 ",
        f"CPUAlloc={used} CPUEfctv={cpus} CPUTot={cpus} CPULoad=N/A",
        f"AvailableFeatures={features}",
        f"ActiveFeatures={features}",
        f"Gres={nodes.gres_of(node)}",
        f"NodeAddr={name} NodeHostName={machine} Version={VERSION}",
        f"RealMemory={node['memory'] >> 20} AllocMem={held >> 20} "
        f"FreeMem={node['free_memory'] >> 20} Sockets={cpus} Boards=1",
        f"State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A",
        f"Partitions={node['pool']} ",
        f"CfgTRES={_tres(cpus, node['memory'], node['gpus'], f'billing={cpus}')}",
        f"AllocTRES={_tres(used, held, node['gpus'] - node['free_gpus'])}",
        *[f"Reason={node['reason']}"] * bool(node["reason"]),
    ]


def of_partition(pool: Json, members: list[Json]) -> list[str]:
    names = hostlist.compress(hostlist.in_order(map(nodes.name_of, members)))
    cpus, memory, gpus = (sum(int(n[key]) for n in members) for key in ("cores", "memory", "gpus"))
    accounts = ",".join(pool["projects"] or ()) or "ALL"
    return [
        f"PartitionName={pool['name']}",
        f"AllowGroups=ALL AllowAccounts={accounts} AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if pool['name'] == 'default' else 'NO'} QoS=N/A",
        "DefaultTime=NONE DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO",
        "MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED",
        f"Nodes={names or NULL}",
        "PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO",
        "OverTimeLimit=NONE PreemptMode=OFF",
        f"State={'DRAIN' if pool['drained'] else 'UP'} TotalCPUs={cpus} TotalNodes={len(members)} "
        "SelectTypeParameters=NONE",
        f"JobDefaults={NULL}",
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
        f"TRES={_tres(cpus, memory, gpus, f'node={len(members)}', f'billing={cpus}')}",
    ]
