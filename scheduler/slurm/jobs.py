"""Reads batches and their jobs from the server, as Slurm's jobs and the tasks of its arrays."""

import os
import pwd
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count, takewhile
from typing import NamedTuple

from ..client.transport import Json, Transport
from ..model import MAX_BATCH_ID, STRIDE, make_key
from ..text import hostlist
from ..text.indices import Indices, format_runs, joined, parse_runs
from . import patterns, units
from .nodes import nodes_in
from .options import Options, listed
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

IDS_PER_CALL = 1_000


def parse_states(names: Sequence[str]) -> list[str]:
    known = {name: state for state, code in CODES.items() for name in (state, code)}
    for name in (name for name in names if name.upper() not in (*known, "ALL")):
        valid = f"Valid job states include: {','.join(CODES)}"
        raise Refusal(f"Invalid job state specified: {name}", valid)
    return [*CODES] if "ALL" in map(str.upper, names) else [known[name.upper()] for name in names]


def as_attributes(name: str, value: str, longest: int = 4096) -> dict[str, str]:
    """The attributes that store this value. A long value is split over several."""
    pieces = [value[at : at + longest] for at in range(0, len(value), longest)]
    return {f"slurm_{name}{number or ''}": piece for number, piece in enumerate(pieces)}


def attribute(batch: Json, name: str) -> str:
    """Read a value that only Slurm's commands use, from the batch's attributes."""
    known: dict[str, str] = batch.setdefault("joined_attributes", {})  # Each task asks again.
    if name not in known:
        pieces = (batch["attributes"].get(f"slurm_{name}{number or ''}") for number in count())
        known[name] = "".join(takewhile(bool, pieces))
    return known[name]


def indices_of(batch: Json) -> Indices | None:
    """The array indices of a batch. One that did not come from sbatch is shown as an array of its
    job ids. A retry's jobs have lost their places in the array, and so stand alone."""
    array = attribute(batch, "array")
    if array and not batch["retry_of"]:
        indices = Indices.parse(array)
        added, after = batch["n_jobs"] - len(indices), indices.runs[-1][-1] + 1
        return Indices([*indices.runs, range(after, after + added)]) if added > 0 else indices
    return Indices([range(1, batch["n_jobs"] + 1)]) if batch["n_jobs"] > 1 and not array else None


class JobId(NamedTuple):
    """Names a whole batch, or its tasks with these `indices`, or the one `job`."""

    batch: int
    indices: list[range] | None = None
    job: int | None = None
    step: str | None = None

    @classmethod
    def parse(cls, text: str) -> "JobId":
        form = r"(\d{1,18})(?:_(?:\*|(\d+)|\[([^]%]*)(?:%\d+)?\]))?(?:\.(\w+))?"
        match = re.fullmatch(form, text.strip(), re.ASCII)
        if not match or not int(match[1]):
            raise ValueError(text)
        number, tasks = int(match[1]), match[2] or match[3]
        own_task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
        own_id = os.environ.get("SLURM_JOB_ID", "")
        if own_task == (match[1], tasks) and own_id.isdigit() and int(own_id) > STRIDE:
            number, tasks = int(own_id), None
        if number > STRIDE and not tasks:  # This is a task's own SLURM_JOB_ID.
            return cls(number // STRIDE, None, number % STRIDE, match[4])
        if number > MAX_BATCH_ID:
            raise ValueError(text)
        return cls(number, parse_runs(tasks) if tasks else None, None, match[4])

    @property
    def is_whole(self) -> bool:
        return self.indices is None and self.job is None

    def job_ids(self, batch: Json) -> list[int]:
        """fairq's ids of the jobs that this names. It is not for the id of a whole batch."""
        if self.job is not None:
            return [self.job] * (0 < self.job <= batch["n_jobs"])
        if (indices := indices_of(batch)) is None:
            return []
        last = indices.runs[-1][-1]
        runs = (range(run.start, min(run.stop, last + 1), run.step) for run in self.indices or ())
        ranks = (indices.rank_of(index) for run in runs for index in run)
        return [rank + 1 for rank in ranks if rank is not None]


def split_ids(text: str) -> list[str]:
    return re.findall(r"(?:[^\s,\[]|\[[^\]]*\]?)+", text)


def parse_ids(text: str, complaint: str) -> list[JobId]:
    """A wrong id is refused with `complaint` before it, since each command has its own words."""
    try:
        return [*map(JobId.parse, split_ids(text))]
    except ValueError as error:
        raise Refusal(f"{complaint} {error}") from None


class SlurmJob:
    """One row of squeue: a job, or the tasks of an array that wait alike. `record` is their entry
    in `GET /queue`, and `ids` are fairq's job ids."""

    def __init__(
        self, batch: Json, indices: Indices | None, record: Json, ids: list[range]
    ) -> None:
        self.batch, self.indices, self.record, self.ids = batch, indices, record, ids
        self.state = _state_of(record)
        self.attempt: Json = (self.state != "PENDING" and record["attempt"]) or {}
        ending = self.attempt.get("reason") or "cancelled"
        if self.state == "CANCELLED" and record["state"] != "Error" and ending != "cancelled":
            self.attempt = {}  # It was cancelled while it waited for its next attempt.

    def each(self) -> Iterator["SlurmJob"]:
        runs = (range(job_id, job_id + 1) for run in self.ids for job_id in run)
        return (SlurmJob(self.batch, self.indices, self.record, [run]) for run in runs)

    def attribute(self, name: str) -> str:
        return attribute(self.batch, name)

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
        if self.is_several or (self.indices is None and not self.attribute("array")):
            return int(self.batch["id"])
        return make_key(self.batch["id"], self.ids[0].start)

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
        amounts: Json = {"cpu": sum(self.cpus), "billing": sum(self.cpus), "node": self.n_nodes}
        amounts |= {"mem": self.memory and units.format_size(self.memory * self.n_nodes)}
        amounts |= {"gres/gpu": self.record["gpus"] * self.n_nodes}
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
        items = [_dependency_text(each) for each in (*batch["unmet"], *followed)]
        items = [
            f"{item}({'failed' if is_stuck and not n else 'unfulfilled'})"
            for n, item in enumerate([*items, *["singleton"] * batch["singleton"]])
        ]
        return ("?" if batch["needs"] == "any" else ",").join(items) * (self.state == "PENDING")


DEPENDENCIES = {"after": "start", "afterok": "success", "afternotok": "failure", "afterany": "any"}


def _dependency_text(dependency: Json) -> str:
    kind = next(kind for kind, on in DEPENDENCIES.items() if on == dependency["on"])
    batch, job = dependency["batch"], dependency["job"]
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


def find(
    server: Transport,
    ids: Sequence[JobId] = (),
    ended_since: float | None = None,
    users: Sequence[str] = (),
    names: Sequence[str] = (),
    with_others: bool = False,
    with_steps: bool = False,
) -> list[SlurmJob]:
    """The matching jobs, in order of id. Each of `users` is a user of fairq's, or the login of
    whoever submitted. The caller's own login stands for the caller. `with_others`, it adds the
    running jobs that the caller may see only without their names."""
    me = (own_login(), str(os.getuid()))
    is_mine = bool(users) and all(user in me for user in users)
    query: Json = {"ended_since": None if ended_since is None else units.for_the_api(ended_since)}
    query["name"] = names[0][:255] if len(names) == 1 and names[0] != "batch" else None
    query["all_users"], query["with_others"] = not is_mine, (with_others and not is_mine) or None
    query["with_steps"] = with_steps or None
    wanted = set(users).difference(me)
    if users and (ids or not is_mine) and wanted != set(users):
        wanted.add(server.get("/me")["name"])
    jobs = _read_queue(server, ids, query)
    if wanted:
        jobs = [job for job in jobs if wanted.intersection((job.batch["user"], *job.owner[:2]))]
    return [job for job in jobs if job.name in names] if names else jobs


def _read_queue(server: Transport, ids: Sequence[JobId], query: Json) -> list[SlurmJob]:
    by_batch: dict[int, list[JobId]] = {}
    for each in ids:
        by_batch.setdefault(each.batch, []).append(each)
    batches, records, numbers = dict[int, Json](), dict[int, list[Json]](), sorted(by_batch)
    for start in range(0, len(numbers) or 1, IDS_PER_CALL):
        query |= {"batch": numbers[start : start + IDS_PER_CALL], "cursor": None}
        while True:
            page = server.get("/queue", **query)
            for part in page["parts"]:
                batches.setdefault(part["batch_id"], part["batch"])
                records.setdefault(part["batch_id"], []).extend(part["jobs"])
            if not (cursor := page["next_cursor"]):
                break
            query["cursor"] = cursor
    return [
        job
        for number in sorted(batches)
        for job in _rows(batches[number], records[number], by_batch.get(number, []))
    ]


def _rows(batch: Json, records: list[Json], ids: list[JobId]) -> list[SlurmJob]:
    """Where records overlap, the later one holds. Tasks that have never run share a row."""
    indices, size = indices_of(batch), max([0, *(each["last"] for each in records)]) + 1
    is_whole = not ids or any(each.is_whole for each in ids)
    unseen = bytearray(b"\1" if is_whole else b"\0") * size
    for job_id in () if is_whole else (n for each in ids for n in each.job_ids(batch) if n < size):
        unseen[job_id] = 1
    found = dict(_take_unseen(unseen, reversed(records)))
    rows, gathered = list[SlurmJob](), dict[object, SlurmJob]()
    for start in sorted(found):
        stop, record = found[start]
        job = SlurmJob(batch, indices, record, [run := range(start, stop)])
        if indices is None or record["attempt"]:
            rows += job.each() if len(run) > 1 else [job]
            continue
        kind = (job.state, job.reason, *map(record.get, ("pool", "cpu", "memory", "timeout")))
        if gathered.setdefault(kind, job) is not job:
            gathered[kind].ids.append(run)
    return [*rows, *gathered.values()]


def _take_unseen(
    unseen: bytearray, records: Iterable[Json]
) -> Iterator[tuple[int, tuple[int, Json]]]:
    """The start of each run of unseen ids, with its stop and its record."""
    for record in records:
        stop, end = record["first"], record["last"] + 1
        if end - stop == 1 and unseen[stop]:  # So is each job that has run.
            unseen[stop] = 0
            yield stop, (end, record)
            continue
        while (start := unseen.find(1, stop, end)) >= 0:
            found = unseen.find(0, start, end)
            stop = found if found >= 0 else end
            unseen[start:stop] = bytes(stop - start)
            yield start, (stop, record)


def narrowed(jobs: list[SlurmJob], options: Options, states: Sequence[str]) -> list[SlurmJob]:
    """Filter jobs by the options that squeue, sacct and scancel share."""
    tests = (
        (states, lambda job: [job.state]),
        (listed(options, "partition"), lambda job: [job.record["pool"], job.partition]),
        (listed(options, "account", "accounts"), lambda job: [job.batch["project"]]),
        (listed(options, "qos"), lambda job: [job.qos]),
        (listed(options, "reservation"), lambda job: [job.batch["reservation"]]),
        (nodes_in(options.get("nodelist", "")), lambda job: job.hosts),
    )
    for wanted, values_of in tests:
        jobs = [job for job in jobs if set(wanted).intersection(values_of(job))] if wanted else jobs
    return jobs
