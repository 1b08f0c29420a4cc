"""A batch's jobs as Slurm shows them: their states, reasons, sizes and times."""

import os
import pwd
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from ..client.transport import Json
from ..model import make_key
from ..text import hostlist
from ..text.indices import Indices, format_runs, joined
from . import patterns, units
from .attributes import attributes_of
from .talking import Refusal

# How long squeue and scontrol still show a job that has ended.
MIN_JOB_AGE = 300
CODES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETING": "CG",
    "COMPLETED": "CD",
    "FAILED": "F",
    "CANCELLED": "CA",
    "TIMEOUT": "TO",
    "OUT_OF_MEMORY": "OOM",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "SUSPENDED": "S",
    "CONFIGURING": "CF",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "RESIZING": "RS",
    "REQUEUED": "RQ",
    "REQUEUE_HOLD": "RH",
    "REQUEUE_FED": "RF",
    "RESV_DEL_HOLD": "RD",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
}
UNFINISHED = ("PENDING", "RUNNING", "COMPLETING")
# A job that waits for one of these reasons is not eligible to start.
HELD_REASONS = ("JobHeldUser", "Dependency", "DependencyNeverSatisfied")
NULL = "(null)"
TRES = ("cpu", "mem", "node", "billing", "gres/gpu")
_ERRORS = {
    "timeout": "TIMEOUT",
    "lost": "NODE_FAIL",
    "interrupted": "NODE_FAIL",
    "preempted": "PREEMPTED",
}
_REASONS = {
    "held": "JobHeldUser",
    "not_before": "BeginTime",
    "dependencies": "Dependency",
    "unmet": "DependencyNeverSatisfied",
    "capacity": "Resources",
    "booting": "Resources",
    "fair_share": "Priority",
    "reserved": "Priority",
    "frozen": "PartitionDown",
    "no_instances": "ReqNodeNotAvail",
    "maintenance": "Reservation",
    "reservation": "Reservation",
    "backoff": "BeginTime",
    "limit": "AssociationResourceLimit",
    "budget": "AssocGrpBillingMinutes",
    "forbidden": "AccountNotAllowed",
}
_OWN_LIMITS = ("its array", "its batch")
_QOS_LIMITS = {
    "max_running": "JobsPerUserLimit",
    "max_cores": "CpuPerUserLimit",
    "max_gpus": "GRESPerUser",
}
_ENDINGS = {"TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory", "NODE_FAIL": "NodeDown"}
_TOP_PRIORITY = 2**32 - 2**16
_LAUNCH_FAILURE, _OUT_OF_MEMORY, _SIGTERM = 53, 125, 15

IndicesById = Callable[[int], Indices | None]


def parse_states(names: Sequence[str]) -> list[str]:
    known = {name: state for state, code in CODES.items() for name in (state, code)}
    for name in (name for name in names if name.upper() not in (*known, "ALL")):
        valid = f"Valid job states include: {','.join(CODES)}"
        raise Refusal(f"Invalid job state specified: {name}", valid)
    return [*CODES] if "ALL" in map(str.upper, names) else [known[name.upper()] for name in names]


class SlurmJob:
    """One row of squeue: a job, or the tasks of an array that wait alike. `record` is their entry
    in `GET /queue`, and `ids` are fairq's job ids. `indices_by_id` gives the array indices of
    another batch, to name the tasks that this job depends on."""

    def __init__(
        self,
        batch: Json,
        indices: Indices | None,
        record: Json,
        ids: list[range],
        indices_by_id: IndicesById,
    ) -> None:
        self._indices_by_id, self.attribute = indices_by_id, attributes_of(batch)
        self.batch, self.indices, self.record, self.ids = batch, indices, record, ids
        self.state = _state_of(record)
        self.attempt: Json = (self.state != "PENDING" and record["attempt"]) or {}
        ending = self.attempt.get("reason") or "cancelled"
        if self.state == "CANCELLED" and record["state"] != "Error" and ending != "cancelled":
            self.attempt = {}  # It was cancelled while it waited for its next attempt.

    def each(self) -> Iterator["SlurmJob"]:
        runs = (range(job_id, job_id + 1) for run in self.ids for job_id in run)
        return (
            SlurmJob(self.batch, self.indices, self.record, [run], self._indices_by_id)
            for run in runs
        )

    @property
    def is_several(self) -> bool:
        return len(self.ids) > 1 or len(self.ids[0]) > 1

    @property
    def is_script(self) -> bool:
        return self.attribute("kind") in ("batch", "")

    @property
    def throttle(self) -> int:
        most = self.batch["max_running"] or int(self.attribute("throttle") or 0)
        return 0 if self.attribute("throttle") == "0" else most

    @property
    def task_text(self) -> str | None:
        if self.indices is None:
            return None
        if not self.is_several:
            return str(self.indices[self.ids[0].start - 1])
        runs = [r for ids in self.ids for r in self.indices.at(range(ids.start - 1, ids.stop - 1))]
        if len(runs) > 1 or len(runs[0]) < 8:
            runs = [
                one for r in runs for one in ([r] if r.step == 1 else [range(i, i + 1) for i in r])
            ]
        return format_runs(joined(runs)) + f"%{self.throttle}" * bool(self.throttle)

    @property
    def id(self) -> str:
        if self.indices is None:
            return str(self.raw_id)
        if self.is_several:
            return f"{self.batch['id']}_[{self.task_text}]"
        return f"{self.batch['id']}_{self.indices[self.ids[0].start - 1]}"

    @property
    def raw_id(self) -> int:
        """The number that the job sees in SLURM_JOB_ID."""
        batch_id, job_id = int(self.batch["id"]), self.ids[0].start
        if self.is_several or (self.indices is None and not self.attribute("array")):
            return batch_id
        return batch_id + job_id if job_id <= self.batch["task_ids"] else make_key(batch_id, job_id)

    @property
    def is_this_one(self) -> bool:
        return str(self.raw_id) == os.environ.get("SLURM_JOB_ID")

    @property
    def path(self) -> str:
        return f"/batches/{self.batch['id']}/jobs/{self.ids[0].start}"

    @property
    def name(self) -> str:
        return self.batch["name"] or "batch"

    @property
    def partition(self) -> str:
        """Its pool, or the QOS that it named as its partition."""
        pool: str = self.record["pool"]
        return (pool == "default" and self.attribute("partition")) or pool

    @property
    def qos(self) -> str:
        return self.batch["qos"] or "normal"

    @cached_property
    def owner(self) -> tuple[str, str, str, str]:
        """The login, uid, group and gid of whoever submitted it."""
        user, uid, group, gid = [*self.attribute("owner").split(":"), "", "", ""][:4]
        return user or self.batch["user"], uid, group, gid

    @property
    def reason(self) -> str:
        waiting = self.record["waiting"]
        if waiting and self.state == "PENDING":
            if waiting["reason"] == "limit" and waiting["detail"].startswith(_OWN_LIMITS):
                return "JobArrayTaskLimit"
            if waiting["reason"] == "limit" and waiting["detail"].startswith("its owner"):
                cap = next(name for name in _QOS_LIMITS if name in waiting["detail"].split())
                return f"QOSMax{_QOS_LIMITS[cap]}"
            return _REASONS.get(waiting["reason"], "Resources")
        if self.state == "FAILED":
            return "NonZeroExitCode" if self.status[0] else "JobLaunchFailure"
        return "Dependency" if self.is_unmet else _ENDINGS.get(self.state, "None")

    @property
    def is_unmet(self) -> bool:
        return "depends on" in (self.record["cancel_reason"] or "")

    @property
    def status(self) -> tuple[int, int]:
        """Its script's exit code, and the signal that killed it."""
        attempt = self.attempt
        if self.state in UNFINISHED or not attempt:
            return 0, 0
        if self.state == "OUT_OF_MEMORY":
            return 0, _OUT_OF_MEMORY
        if killed := attempt["error"] and re.search(r"killed by signal (\d+)", attempt["error"]):
            return 0, int(killed[1])
        if attempt["exit_code"] is not None:
            return attempt["exit_code"], 0
        return 0, _LAUNCH_FAILURE if self.state == "FAILED" else _SIGTERM

    @property
    def hosts(self) -> list[str]:
        return list(self.attempt.get("hosts", ()))

    @property
    def node_list(self) -> str:
        return hostlist.compress(self.hosts)

    @property
    def n_nodes(self) -> int:
        return int(self.record["nodes"])

    @property
    def cpus(self) -> list[int]:
        """The number of CPUs on each node."""
        most = max(1, int(self.record["cpu"]))
        told = units.parse_counts(self.attribute("cpus"))
        return [*told] if told and told[0] == most else [most] * self.n_nodes

    @property
    def n_tasks(self) -> int:
        return int(self.attribute("tasks") or self.n_nodes)

    @property
    def cpus_per_task(self) -> int:
        return int(self.attribute("cpus_per_task") or 1) if self.n_tasks > 1 else self.cpus[0]

    @property
    def memory(self) -> int:
        """The bytes of memory on each node."""
        return int(self.record["memory"] or 0)

    @property
    def gres(self) -> str:
        return f"gres:gpu:{self.record['gpus']:g}" if self.record["gpus"] else ""

    def tres(self, order: Iterable[str]) -> str:
        cpus, n_nodes = sum(self.cpus), self.n_nodes
        amounts: Json = {"cpu": cpus, "billing": cpus, "node": n_nodes}
        amounts["mem"] = self.memory and units.format_size(self.memory * n_nodes)
        amounts["gres/gpu"] = self.record["gpus"] * n_nodes
        return ",".join(f"{name}={amounts[name]}" for name in order if amounts[name])

    def file(self, field: str) -> str:
        """The path of `stdin_file`, `stdout` or `stderr`. %N stays in it until the job has run."""
        pattern = self.attribute(field) or (field == "stderr" and self.attribute("stdout"))
        if not pattern:
            return os.devnull if field == "stdin_file" else ""
        task = patterns.NO_TASK if self.is_several else self.task_text or patterns.NO_TASK
        values = {"A": self.batch["id"], "a": task, "j": self.raw_id, "J": self.raw_id}
        values |= {"s": "batch", "u": self.owner[0], "x": self.name, "n": 0, "t": 0}
        values["N"] = self.hosts[0] if self.hosts else "%N"
        return os.path.join(self.attribute("directory"), patterns.with_values(pattern, values))

    @property
    def least_memory(self) -> str:
        per_cpu = self.attribute("mem_per_cpu")
        return units.format_size(units.parse_size(per_cpu) if per_cpu else self.memory)

    @property
    def restarts(self) -> int:
        attempt = self.record["attempt"]
        return int(attempt["number"]) - bool(self.attempt) if attempt else 0

    @property
    def priority(self) -> int:
        if self.reason == "JobHeldUser":
            return 0
        return int(max(1, _TOP_PRIORITY - self.batch["id"] + 10_000 * self.batch["priority"]))

    @property
    def limit(self) -> float | None:
        return self.record["timeout"] and float(self.record["timeout"])

    @property
    def submitted(self) -> float:
        return units.seconds_of(self.batch["created_at"]) or 0

    @property
    def not_before(self) -> float | None:
        return units.seconds_of(self.batch["not_before"])

    @property
    def started(self) -> float | None:
        return units.seconds_of(self.attempt.get("started_at"))

    @property
    def ended(self) -> float | None:
        if self.state in UNFINISHED:
            return None
        finished_at = self.attempt.get("finished_at") or self.batch["finished_at"]
        return units.seconds_of(finished_at) or time.time()

    @property
    def expected_start(self) -> float | None:
        return self.started or self.ended or self.not_before

    @property
    def expected_end(self) -> float | None:
        return self.ended or (self.started and self.limit and self.started + self.limit)

    @property
    def elapsed(self) -> int:
        return max(0, int((self.ended or time.time()) - self.started)) if self.started else 0

    @property
    def dependency(self) -> str:
        batch, is_stuck = self.batch, self.reason == "DependencyNeverSatisfied"
        followed = [each for each in batch["depends_on"] if each["each"]]
        items = [
            _dependency_text(each, self._indices_by_id) for each in (*batch["unmet"], *followed)
        ]
        items = [
            f"{item}({'failed' if is_stuck and not n else 'unfulfilled'})"
            for n, item in enumerate([*items, *["singleton"] * batch["singleton"]])
        ]
        return ("?" if batch["needs"] == "any" else ",").join(items) * (self.state == "PENDING")


DEPENDENCIES = {"after": "start", "afterok": "success", "afternotok": "failure", "afterany": "any"}


def _dependency_text(dependency: Json, indices_by_id: IndicesById) -> str:
    kind = next(kind for kind, on in DEPENDENCIES.items() if on == dependency["on"])
    batch, job = dependency["batch"], dependency["job"]
    if job and (indices := indices_by_id(batch)) and job <= len(indices):
        return f"{kind}:{batch}_{indices[job - 1]}"
    other = make_key(batch, job) if job else batch
    return f"aftercorr:{other}_*" if dependency["each"] else f"{kind}:{other}"


def _state_of(record: Json) -> str:
    state, attempt = record["state"], record["attempt"] or {}
    if state == "Running":
        return "COMPLETING" if record["cancel_reason"] else "RUNNING"
    if state == "Failed":
        return "OUT_OF_MEMORY" if attempt["out_of_memory"] else "FAILED"
    if state == "Error" and "the connection broke before" in (attempt.get("error") or ""):
        return "CANCELLED"  # Its srun or salloc was ended.
    if state == "Error":
        return _ERRORS.get(attempt.get("reason", ""), "FAILED")
    if state == "Success":
        return "COMPLETED"
    return "CANCELLED" if state == "Cancelled" or record["cancel_reason"] else "PENDING"


def own_login() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # The uid has no account, as in a container.
        return os.environ.get("USER", str(os.getuid()))
