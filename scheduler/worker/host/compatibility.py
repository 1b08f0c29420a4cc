"""The variables that programs written for Hail Batch or for Slurm look for."""

import math

from ...model.messages import Start
from ...model.records import Ask
from ...model.specs import HailJob, JobSpec
from ...text import hostlist
from .environment import Variables


def hail_variables(hail: HailJob, own: Variables, region: str, address: str) -> Variables:
    ids = {"BATCH": own["FAIRQ_BATCH_ID"], "JOB": hail.job_id, "JOB_GROUP": hail.group_id}
    variables = {f"HAIL_{name}_ID": str(number) for name, number in ids.items()}
    variables |= {"HAIL_ATTEMPT_ID": own["FAIRQ_ATTEMPT"], "HAIL_REGION": region}
    if hail.port is not None:
        variables |= {"HAIL_BATCH_WORKER_IP": address, "HAIL_BATCH_WORKER_PORT": str(hail.port)}
    return variables


def slurm_variables(spec: JobSpec, start: Start, own: Variables) -> Variables:
    """The ones that only a worker knows. A task of an array has its job's key as its id."""
    batch_id, hosts = own["FAIRQ_BATCH_ID"], own.get("FAIRQ_HOSTS", own["FAIRQ_NODE"])
    job_id = str(start.job) if spec.indices else batch_id
    variables = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job_id)
    variables |= dict.fromkeys(
        ("SLURM_JOB_NODELIST", "SLURM_NODELIST"), hostlist.compress(hosts.split(","))
    )
    variables |= {"SLURMD_NODENAME": own["FAIRQ_NODE"], "SLURM_JOB_PARTITION": start.ask.pool}
    if spec.indices:
        variables |= {"SLURM_ARRAY_JOB_ID": batch_id, "SLURM_ARRAY_TASK_ID": own["FAIRQ_INDEX"]}
    if start.attempt > 1:
        variables["SLURM_RESTART_COUNT"] = str(start.attempt - 1)
    variables |= _slurm_sizes(start.ask, spec.exported or {})
    if gpus := own["CUDA_VISIBLE_DEVICES"]:
        variables |= {"SLURM_JOB_GPUS": gpus, "SLURM_GPUS_ON_NODE": str(gpus.count(",") + 1)}
    return variables


def _slurm_sizes(ask: Ask, exported: Variables) -> Variables:
    """sbatch exported the job's size as it was submitted, and an update may have changed that."""
    sizes = {"SLURM_MEM_PER_NODE": str(ask.memory >> 20)} if ask.memory else {}
    cpus = str(math.ceil(ask.cpu / 1000))
    if exported.get("SLURM_TASKS_PER_NODE") == "1" and exported.get("SLURM_CPUS_ON_NODE") != cpus:
        names = ("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE", "SLURM_CPUS_PER_TASK")
        sizes |= dict.fromkeys(names, cpus)
    return {name: value for name, value in sizes.items() if name in exported}
