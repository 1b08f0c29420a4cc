"""Makes a batch from the options of sbatch, srun or salloc, and submits it."""

import grp
import os
import re
import sys
from contextlib import suppress

from ..client.own_process import current_directory, own_umask
from ..client.transport import Json, Transport
from ..model import Problem
from ..model.variables import as_data, escaped, hide_exports
from ..text.indices import Indices
from . import environment, units
from .attributes import as_attributes, indices_of
from .ids import JobId, look_up
from .job_options import invalid, number, parsed
from .jobs import DEPENDENCIES, own_login
from .nodes import Inventory, invalid_partition, time_limit_of
from .options import Options, listed, unsupported
from .shape import UNAVAILABLE, Shape
from .talking import CLUSTER, Rejection, say, warn_ignored

# Only the tasks that srun starts have this variable.
OF_A_STEP = "SLURM_STEP_ID"
LONGEST_COMMAND_LINE = 1_000
_ECHOED = """cpus-per-task cpus-per-gpu gpus gpus-per-node gpus-per-task ntasks-per-gpu
    ntasks-per-node distribution"""
_NOTED = "comment constraint cpus-per-task exclude licenses mem-per-cpu nodelist"
PROBLEM = "Job dependency problem"
INVALID_ARRAY = "Invalid job array specification"
INVALID_TIME = "Requested time limit is invalid (missing or exceeds some limit)"
_REJECTIONS = (
    ("project", "Invalid account or account/partition combination specified"),
    ("qos", "Invalid qos specification"),
    ("reservation", "Requested reservation is invalid"),
    ("depends_on|there is no batch", PROBLEM),
    (r"jobs\[0\]\.timeout", INVALID_TIME),
    (r"jobs\[0\]\.indices", INVALID_ARRAY),
    (r"jobs\[0\]\.(cpu|memory|gpus|nodes|resources)", UNAVAILABLE),
)

_MAIL_EVENTS = {
    "BEGIN": ["start"],
    "END": ["end"],
    "FAIL": ["failure"],
    "ALL": ["start", "end"],
    "NONE": [],
}
_IGNORED_MAIL_TYPES = """ARRAY_TASKS INVALID_DEPEND REQUEUE STAGE_OUT TIME_LIMIT
    TIME_LIMIT_50 TIME_LIMIT_80 TIME_LIMIT_90"""


class Allocation:
    """`batch` has one entry, `job`, to which the caller adds the command. `variables` are the
    SLURM_ variables that describe the allocation."""

    def __init__(
        self, options: Options, server: Transport, name: str, indices: Indices | None = None
    ) -> None:
        self.options, self.server = options, server
        self.name = options.get("job-name") or name
        directory = os.path.join(current_directory(), options.get("chdir", ""))
        self.directory = directory.removesuffix("/") or "/"
        partition, self.shape = _shape_in_any(options, cluster := Inventory(server))
        shape = self.shape
        self.job: Json = shape.fields | {"name": self.name[:255], "slurm": True, "api_access": True}
        # The directory is escaped, so that a worker expands no `$` in it.
        self.job |= {"cwd": escaped(as_data(self.directory)), "umask": own_umask()}
        self._add_time()
        self.batch: Json = {"name": self.job["name"], "jobs": [self.job], "attributes": {}}
        self.batch |= {"project": options.get("account") or server.get("/me")["default_project"]}
        self._add_conditions(indices)
        self.batch |= _mail_fields(options, server) | _policy_fields(options, cluster)
        is_a_qos = partition != self.job["pool"]
        if is_a_qos:
            self._add_partition(cluster.qos[partition])
        self.variables = self._variables() | (
            {"SLURM_JOB_PARTITION": partition} if is_a_qos else {}
        )
        exported = environment.exported_variables(options, server.token)
        self.job["exported"] = exported | self.variables
        if shape.gpus_asked != shape.gpus:
            self.job["exported"][environment.GPUS_ASKED] = str(shape.gpus_asked)
        self.note(
            owner=f"{own_login()}:{os.getuid()}:{_own_group()}:{os.getgid()}",
            line=" ".join([os.path.basename(sys.argv[0]), *hide_exports(sys.argv[1:])])[
                :LONGEST_COMMAND_LINE
            ],
            directory=self.directory,
            host=self.variables["SLURM_SUBMIT_HOST"],
            cpus=self.variables["SLURM_JOB_CPUS_PER_NODE"],
            tasks=str(sum(shape.tasks)),
            **{name.replace("-", "_"): options.get(name, "") for name in _NOTED.split()},
        )

    def note(self, **values: str) -> None:
        for name, value in values.items():
            self.batch["attributes"] |= as_attributes(name, value.encode(errors="replace").decode())

    def _add_partition(self, qos: Json) -> None:
        """A batch has one QOS. If --qos names another, the partition's time limit still holds."""
        self.note(partition=qos["name"])
        most = self.batch.setdefault("qos", qos["name"]) != qos["name"] and qos["max_timeout"]
        if most and (self.job["timeout"] or 0) > (time_limit_of(qos, "max_timeout") or 0):
            raise Rejection(INVALID_TIME, f"the limit of partition {qos['name']} is {most}")

    def _add_time(self) -> None:
        options = self.options
        limit = self.job["timeout"] = parsed("time", units.parse_limit, options.get("time", "0"))
        if "signal" not in options:
            return
        match = re.fullmatch(r"(?:([RB]{1,2}):)?(\w+)(?:@(\d{1,5}))?", options["signal"].upper())
        if not match:
            raise invalid("signal")
        before = max(1, int(match[3] or 60))
        self.job["signal"] = {
            "name": parsed("signal", units.parse_signal, match[2]),
            "before": limit / 2 if limit and before >= limit else before,
        }
        self.job["signal"] |= signal_targets(to_script="B" in (match[1] or ""))

    def _add_conditions(self, indices: Indices | None) -> None:
        options, batch = self.options, self.batch
        batch["held"] = "hold" in options
        if "nice" in options:
            nice = number(options, "nice", -(10**9)) if options["nice"] else 100
            batch["priority"] = -(nice or 0)
        if "begin" in options:
            begin = parsed("begin", units.parse_moment, options["begin"])
            batch["not_before"] = units.for_the_api(begin)
        if options.get("dependency"):
            batch |= dependency_fields(options["dependency"], self.server, indices)
        kills = options.get("kill-on-invalid-dep", "no").lower()
        if kills not in ("yes", "no"):
            raise invalid("kill-on-invalid-dep")
        if kills == "no":
            batch["if_unmet"] = "wait"  # This also covers a dependency that is added later.

    def _variables(self) -> environment.Variables:
        options, shape = self.options, self.shape
        room = [max(1, cpus // shape.cpus_per_task) for cpus in shape.cpus]
        variables: Json = {
            "CLUSTER_NAME": CLUSTER,
            "JOB_NAME": self.name,
            "JOB_QOS": self.batch.get("qos") or options.get("qos", "normal"),
            "JOB_ACCOUNT": self.batch["project"],
            "JOB_USER": own_login(),
            "JOB_UID": os.getuid(),
            "JOB_GID": os.getgid(),
            "NODE_ALIASES": "(null)",
            "SUBMIT_DIR": current_directory(),
            "SUBMIT_HOST": os.uname().nodename.partition(".")[0],
            **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), len(shape.tasks)),
            "CPUS_ON_NODE": shape.cpus[0],
            "JOB_CPUS_PER_NODE": units.format_counts(shape.cpus),
            "TASKS_PER_NODE": units.format_counts(shape.tasks if shape.n_tasks else room),
            **dict.fromkeys(("NTASKS", "NPROCS") if shape.n_tasks else (), shape.n_tasks),
            **{n.upper().replace("-", "_"): options[n] for n in _ECHOED.split() if n in options},
        }
        for name, variable in (("mem", "NODE"), ("mem-per-cpu", "CPU"), ("mem-per-gpu", "GPU")):
            if size := units.parse_size(options.get(name, "0")):
                variables[f"MEM_PER_{variable}"] = size // units.MIB
        for name in ("dependency", "licenses"):
            variables |= {f"JOB_{name.upper()}": options[name]} if options.get(name) else {}
        variables |= {"OPEN_MODE": options["open-mode"][0]} if options.get("open-mode") else {}
        variables |= {"OVERCOMMIT": 1} if "overcommit" in options else {}
        return {f"SLURM_{name}": str(value) for name, value in variables.items()}

    def send(self, path: str = "/batches") -> Json:
        try:
            return self.server.change("POST", path, self.batch)
        except Problem as problem:
            if problem.detail.startswith("jobs[0].pool"):
                raise invalid_partition(self.job["pool"]) from None
            for start, reason in _REJECTIONS:
                if re.match(start, problem.detail):
                    raise Rejection(reason, problem.detail.removeprefix("jobs[0].")) from None
            raise Rejection(problem.detail) from None


def signal_targets(to_script: bool) -> Json:
    """Slurm signals the script alone, or else only what srun has started."""
    return {"to": "command"} if to_script else {"to": "all", "having": OF_A_STEP}


def _shape_in_any(options: Options, cluster: Inventory) -> tuple[str, Shape]:
    """The first of the job's partitions that has a large enough node, and its shape there."""
    if not (partitions := listed(options, "partition")):
        return "default", Shape(options, cluster, "default")
    for name in partitions[:-1]:
        cluster.pool(pool := cluster.pool_for(name))
        with suppress(Rejection):
            if (shape := Shape(options, cluster, pool)).large_enough():
                return name, shape
    return partitions[-1], Shape(options, cluster, cluster.pool_for(partitions[-1]))


def _own_group() -> str:
    try:
        return grp.getgrgid(os.getgid()).gr_name
    except KeyError:
        return str(os.getgid())


def _policy_fields(options: Options, cluster: Inventory) -> Json:
    """A script from another cluster names that one's QOS and reservations. So each flag is ignored
    where the operator has made none of that kind."""
    fields = {}
    if qos := options.get("qos"):
        if not cluster.qos:
            warn_ignored(["--qos"])
        elif qos != "normal" or qos in cluster.qos:
            fields["qos"] = qos
    if reservation := options.get("reservation"):
        if any(each["users"] or each["projects"] for each in cluster.reservations.values()):
            fields["reservation"] = reservation
        else:
            warn_ignored(["--reservation"])
    return fields


def _mail_fields(options: Options, server: Transport) -> Json:
    """`notify`, from --mail-type and --mail-user. As under Slurm, a job runs even if its mail
    cannot be sent."""
    types = [name.strip().upper() for name in listed(options, "mail-type")]
    ignored = [name for name in types if name not in _MAIL_EVENTS]
    if types and not {*_MAIL_EVENTS, *_IGNORED_MAIL_TYPES.split()}.intersection(types):
        raise invalid("mail-type")
    warn_ignored([f"--mail-type={name}" for name in ignored])
    events = sorted({event for name in types for event in _MAIL_EVENTS.get(name, ())})
    if not events:
        return {}
    fields = {
        "notify": [{"to": to, "on": events} for to in listed(options, "mail-user") or [own_login()]]
    }
    try:
        server.change("POST", "/batches/check", fields)
    except Problem as problem:
        if problem.detail.startswith("notify"):
            say(f"warning: no mail will be sent: {problem.detail.partition(': ')[2]}")
            return {}
        # Any other refusal is of the batch as a whole, and comes again when it is submitted.
    return fields


def dependency_fields(text: str, server: Transport, own: Indices | None = None) -> Json:
    """A batch's fields for a --dependency. `own` are the indices of the array that is to wait."""
    if "?" in text and "," in text:
        raise Rejection(PROBLEM)
    depends_on, items = [], [item.strip() for item in re.split("[,?]", text) if item.strip() != "0"]
    for item in (item for item in items if item and item != "singleton"):
        kind, *others = (f"afterany:{item}" if item[0].isdigit() else item).split(":")
        if kind in ("afterburstbuffer", "expand") or "+" in item:
            raise unsupported(f"--dependency={item}")
        try:
            if kind.lower() not in (*DEPENDENCIES, "aftercorr") or not others:
                raise ValueError(item)
            ids = look_up(server, others)
        except ValueError:
            raise Rejection(PROBLEM) from None
        depends_on += [each for other in ids for each in _on(kind.lower(), other, server, own)]
    if "?" in text and ("singleton" in items or "aftercorr" in text):
        raise unsupported("singleton or aftercorr in a dependency with ?")
    needs = "any" if "?" in text else "all"
    return {"depends_on": depends_on, "needs": needs, "singleton": "singleton" in items}


def _on(kind: str, other: JobId, server: Transport, own: Indices | None) -> list[Json]:
    dependency = {"batch": other.batch, "on": DEPENDENCIES.get(kind, "success")}
    if other.is_whole and not (kind == "aftercorr" and own):
        return [dependency]
    try:
        parent = server.get(f"/batches/{other.batch}")
    except Problem as problem:
        raise Rejection(PROBLEM, problem.detail) from None
    if not other.is_whole:
        if not (jobs := other.job_ids(parent)):
            raise Rejection(PROBLEM, f"job {other.batch} has no such task")
        return [dependency | {"job": job} for job in jobs]
    theirs = indices_of(parent)
    if not (own and theirs):
        return [dependency]
    offset = theirs.rank_of(own[0])
    if offset is None or any(theirs.rank_of(i) != rank for rank, i in enumerate(own, offset)):
        raise unsupported("aftercorr unless this array's indices are a stretch of the other's")
    return [dependency | {"each": True, "offset": offset}]
