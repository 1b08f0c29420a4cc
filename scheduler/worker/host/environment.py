"""A job's variables. From the bottom: defaults, the worker's or the image's, those exported by the
submitter, the job's `env`, and last its secrets and what fairq tells it. That includes the
variables that programs written for Hail Batch or for Slurm look for."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache

from ...model import split_key
from ...model.keys import slurm_id
from ...model.messages import Start
from ...model.quantities import cores
from ...model.records import Ask
from ...model.specs import HailJob, JobSpec
from ...model.variables import OPENMP, OTHER_THREADS, PROXIES, expand_value, is_private, may_expand
from ...runtime import ulimits
from ...runtime.urls import without_login
from ...text import hostlist

Variables = dict[str, str]

SHORTEST_KEY = 8
_is_of_a_key = re.compile(
    r"(?i)(KEY|TOKEN|SECRET|PASS|PASSWD|PASSWORD|CREDENTIALS?)S?(_ID)?$"
).search


def _of_this_process(*names: str) -> Variables:
    return {name: os.environ[name] for name in names if name in os.environ}


@cache
def proxy_settings(with_logins: bool) -> Variables:
    settings = _of_this_process(*PROXIES)
    return settings if with_logins else {name: without_login(v) for name, v in settings.items()}


def of_the_worker() -> Variables:
    """Jobs get these from it, and nothing else: its environment may hold a token."""
    passed_on = _of_this_process("PATH", "LANG", "HOME", "USER", "LOGNAME", "TZ", "LD_LIBRARY_PATH")
    return {"PATH": os.defpath, "LANG": "C.UTF-8"} | passed_on


def of_python() -> Variables:
    """Another process of fairq's own Python needs these, if this one does."""
    return _of_this_process("SSL_CERT_FILE", "SSL_CERT_DIR", "LD_LIBRARY_PATH")


def ranks_of(command: str, gpus: float) -> int:
    """How many processes share the job's cores: those that torchrun is told to start, or else one
    for each GPU. Each inherits the number of threads, which torchrun sets only if it is unset."""
    told = re.search(r"--nproc[-_]per[-_]node[=\s]+(\d{1,6})\b", command)
    return max(1, int(told[1] if told else gpus))


class Environment:
    """What the jobs of one spec share."""

    def __init__(
        self, spec: JobSpec, cpu: int, shares_proxy_login: bool = False, ranks: int = 1
    ) -> None:
        self._exported, self._own = spec.exported or {}, spec.env or {}
        self._to_expand = [n for n, v in self._own.items() if not spec.hail and may_expand(n, v)]
        thread_counts: tuple[str, ...] = OTHER_THREADS
        if not self.sets(OPENMP[0]):
            # A script for Slurm may set OMP_NUM_THREADS itself, and the others must then follow it.
            thread_counts = (*(OPENMP[:1] if spec.slurm else OPENMP), *OTHER_THREADS)
        self._defaults = dict.fromkeys(thread_counts, str(max(1, math.ceil(cpu / 1000) // ranks)))
        self._defaults |= {"PYTHONUNBUFFERED": "1", "TMPDIR": "/tmp"} | proxy_settings(
            shares_proxy_login
        )
        private = {name: value for name, value in self._exported.items() if is_private(name)}
        self.masks = masks_for(keys_among(private | proxy_settings(shares_proxy_login)))
        self.ulimits = ulimits.parse_limits(self._exported.get(ulimits.VARIABLE, "")) or None
        self._sizes = {"FAIRQ_COUNT": str(spec.size), "FAIRQ_CPU": str(cores(cpu))}

    def sets(self, name: str) -> bool:
        return name in self._own or name in self._exported

    def of_attempt(self, beneath: Variables, fixed: Variables, is_closed: bool) -> Variables:
        """A closed sandbox has none of the submitter's directories."""
        env = {**self._defaults, **beneath, **self._exported}
        if is_closed:
            for name in self._exported.keys() & {"HOME", "TMPDIR"}:
                env[name] = beneath.get(name, "/tmp")
        own = self._own
        if self._to_expand:
            known = (
                env | {n: v for n, v in own.items() if n.startswith("FAIRQ_")} | self._sizes | fixed
            )
            own = own | {name: expand_value(name, own[name], known.get) for name in self._to_expand}
        env.update(own)
        env.update(self._sizes)
        env.update(fixed)
        return env


def masks_for(secrets: Iterable[str]) -> tuple[bytes, ...]:
    """The forms in which they may reach a log: whole, as `set -x` quotes them, and line by line."""
    forms = set()
    for value in filter(None, map(str.strip, secrets)):
        forms |= {value, value.replace("'", "'\\''")}
        forms.update(
            line for line in map(str.strip, value.splitlines()) if len(line) >= SHORTEST_KEY
        )
    return tuple(form.encode(errors="surrogateescape") for form in forms)


def keys_among(variables: Variables) -> Iterator[str]:
    """The values that look like credentials. To mask them all would leave little of a log."""
    for name, value in variables.items():
        if login := re.search(r"://[^\s:/@]*:(\S+)@", value) if "@" in value else None:
            yield login[1]
        elif _is_of_a_key(name) and len(value) >= SHORTEST_KEY and not os.path.exists(value):
            yield value


def hail_variables(hail: HailJob, own: Variables, region: str, address: str) -> Variables:
    ids = {"BATCH": own["FAIRQ_BATCH_ID"], "JOB": hail.job_id, "JOB_GROUP": hail.group_id}
    variables = {f"HAIL_{name}_ID": str(number) for name, number in ids.items()}
    variables |= {"HAIL_ATTEMPT_ID": own["FAIRQ_ATTEMPT"], "HAIL_REGION": region}
    if hail.port is not None:
        variables |= {"HAIL_BATCH_WORKER_IP": address, "HAIL_BATCH_WORKER_PORT": str(hail.port)}
    return variables


def slurm_variables(
    spec: JobSpec, start: Start, own: Variables, names: list[str], told: list[str]
) -> Variables:
    """The ones that only a worker knows. `names` are its nodes', and `told` are what its script is
    to call them."""
    (batch, _), node = split_key(start.job), int(own.get("FAIRQ_NODE_RANK", 0))
    job_id = slurm_id(start.job, spec.slurm == "array", bool(spec.indices))
    variables = dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID", "FAIRQ_SLURM_ID"), str(job_id))
    variables |= dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), hostlist.compress(told))
    variables |= {"FAIRQ_SLURM_NODE": names[node], "FAIRQ_SLURM_NODES": ",".join(names)}
    partition = (spec.exported or {}).get("SLURM_JOB_PARTITION", start.ask.pool)
    variables |= {"SLURMD_NODENAME": told[node], "SLURM_JOB_PARTITION": partition}
    if spec.indices:
        variables |= {"SLURM_ARRAY_JOB_ID": str(batch), "SLURM_ARRAY_TASK_ID": own["FAIRQ_INDEX"]}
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
