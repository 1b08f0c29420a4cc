"""The variables that programs written for Hail Batch or for Slurm look for."""

import math

from ...model import split_key
from ...model.quantities import parse_cpu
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


def slurm_variables(spec: JobSpec, key: int, own: Variables) -> Variables:
    """Those that only a worker knows. Each task of an array has an id of its own: its key."""
    batch_id, hosts = str(split_key(key)[0]), own.get("FAIRQ_HOSTS", own["FAIRQ_NODE"])
    job_id = str(key) if spec.indices else batch_id
    variables = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job_id)
    variables |= dict.fromkeys(
        ("SLURM_JOB_NODELIST", "SLURM_NODELIST"), hostlist.compress(hosts.split(","))
    )
    variables |= {"SLURMD_NODENAME": own["FAIRQ_NODE"], "SLURM_JOB_PARTITION": spec.pool}
    if spec.indices:
        variables |= {"SLURM_ARRAY_JOB_ID": batch_id, "SLURM_ARRAY_TASK_ID": own["FAIRQ_INDEX"]}
    if restarts := int(own["FAIRQ_ATTEMPT"]) - 1:
        variables["SLURM_RESTART_COUNT"] = str(restarts)
    variables |= _as_updated(spec, own)
    if gpus := own["CUDA_VISIBLE_DEVICES"]:
        variables |= {"SLURM_JOB_GPUS": gpus, "SLURM_GPUS_ON_NODE": str(gpus.count(",") + 1)}
    return variables


def _as_updated(spec: JobSpec, own: Variables) -> Variables:
    """The variables for its size that sbatch exported, corrected for any update of the job."""
    told, now = spec.exported or {}, {}
    if "FAIRQ_MEMORY" in own:
        now["SLURM_MEM_PER_NODE"] = str(int(own["FAIRQ_MEMORY"]) >> 20)
    if told.get("SLURM_TASKS_PER_NODE") == "1":
        names = ("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE", "SLURM_CPUS_PER_TASK")
        if (cpus := str(math.ceil(parse_cpu(spec.cpu) / 1000))) != told.get(names[0]):
            now |= dict.fromkeys(names, cpus)
    return {name: value for name, value in now.items() if name in told}
