"""A batch and its jobs, as submitted."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, field

from . import limits
from .decoding import convert
from .errors import invalid
from .files import FileState
from .keys import MAX_BATCH_ID, MOST_NODES
from .resources import BUILT_IN


def _form(pattern: str, longest: int, description: str) -> Meta:
    return Meta(pattern=rf"^{pattern}$(?!\n)", max_length=longest, description=description)


_NAME = "a name of up to 64 letters, digits and _, with . @ or - inside but no spaces"
Name = Annotated[str, _form("[A-Za-z0-9_][A-Za-z0-9_.@-]*", 64, _NAME)]
"""The name of a user, project, pool or instance."""
PastName = Annotated[str, _form("[A-Za-z0-9_][A-Za-z0-9_.@~-]*", 64, _NAME)]
"""A name, or that of a deleted user or project, such as ann~1."""

Label = Annotated[str, Meta(min_length=1, max_length=255)]
Labels = Annotated[dict[Label, Annotated[str, Meta(max_length=255)]], Meta(max_length=64)]
Attributes = Annotated[dict[Label, Annotated[str, Meta(max_length=4096)]], Meta(max_length=256)]
_GROUP = (
    "a path such as qc/chr1, of up to 255 characters, with no / at either end or twice in a row"
)
Group = Annotated[str, Meta(pattern=r"^[^/]+(/[^/]+)*$", max_length=255, description=_GROUP)]
Moment = Annotated[datetime, Meta(tz=True)]
BatchId = Annotated[int, Meta(ge=1, le=MAX_BATCH_ID)]
# This image stands for the tools of the worker's own machine.
HOST = "host"
LONGEST_URL = 2048
# The attribute that says which row of a sheet a job is for.
ROW = "row"
# The attribute that says why a resume runs a job; and the name of the jobs that it may add.
REASON, SET_ASIDE = "resumed_because", "set-aside"
Quantity = Annotated[int | float | str, Meta(description="an amount, such as 2, 4Gi or 90m")]
Quantities = Quantity | Annotated[list[Quantity], Meta(min_length=1, max_length=16)]
"""Each of a list is tried when the one before was too little."""
Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Gpus = Annotated[int, Meta(ge=0, le=1024)] | Annotated[float, Meta(ge=0, le=1024)]
"""Whole devices, or a part of one."""
_RESOURCE = "a name of up to 64 letters, digits and _ . @ -, other than cpu, memory, gpus and slots"
_NOT_BUILT_IN = f"(?!(?:{'|'.join(BUILT_IN)})$)[A-Za-z0-9_][A-Za-z0-9_.@-]*"
Counts = Annotated[
    dict[Annotated[str, _form(_NOT_BUILT_IN, 64, _RESOURCE)], Annotated[int, Meta(ge=0, le=10**9)]],
    Meta(max_length=64),
]
"""Counts of named resources."""
_VARIABLE = "a variable's name: up to 64 letters, digits and _, with no digit first"
Variable = Annotated[str, _form("[A-Za-z_][A-Za-z0-9_]*", 64, _VARIABLE)]
_IMAGE = "an image in a registry, such as python:3.12, or the whole path of a .sif on the workers"
Image = Annotated[str, _form(r"([A-Za-z0-9][A-Za-z0-9_.:/@-]*|/[^\x00\n]*\.sif)", 512, _IMAGE)]
Network = Literal["host", "private", "none"]
Mode = Annotated[str, _form("0?[0-7]{1,3}", 4, 'octal digits as text, such as "027"')]
Requirement = Annotated[str, Meta(min_length=1, max_length=65_536)]
"""A line of a requirements file."""
Place = Annotated[str, Meta(min_length=1, max_length=4096)]
"""A local path, a URL, or batch:PATH."""


def check_name(field: str, name: str) -> str:
    return str(convert(name, Name, field))


def around_row(name: str, row: str) -> tuple[str, str] | None:
    """What a name has before and after its row. `align-S1` has the row S1, but `step1` has no 1."""
    end = len(name)
    while (at := name.rfind(row, 0, end)) >= 0:
        before, after = name[:at], name[at + len(row) :]
        if not (before[-1:].isalnum() or after[:1].isalnum()):
            return before, after
        end = at + len(row) - 1
    return None


def step_name(*around: str) -> str:
    """Join what a name has around its row: `sort-` and `-bam` are the step `sort-bam`."""
    joined = around[0] + "".join(re.sub(r"^[\W_]+", "", part) for part in around[1:])
    return re.sub(r"^[\W_]+|[\W_]+$", "", joined)


def with_row(name: str | None, row: str | None, form: str = "{} ({})") -> str | None:
    """A job's name with its row of a sheet, unless the name has that."""
    return form.format(name, row) if name and row and not around_row(name, row) else name or row


def in_group(path: str | None, group: str) -> bool:
    return f"{path or ''}/".startswith(f"{group}/")


class Transfer(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """`to_is` says whether `to` is the exact target or a directory to copy into. Left out, only the
    spelling decides, so that a second attempt does as the first; `infer` also looks at what is
    there, as cp does."""

    source: Place | Annotated[list[Place], Meta(min_length=1)] = field(name="from")
    to: Place
    to_is: Literal["target", "directory", "infer"] | None = None

    @property
    def sources(self) -> list[str]:
        return [self.source] if isinstance(self.source, str) else self.source


class HailJob(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What a job that came by Hail's protocol has besides. `remove` are places to delete after its
    command, and `shown` is only given back."""

    job_id: int
    group_id: int
    pool: Label
    default_region: Label
    port: int | None = None
    remove: tuple[Place, ...] = ()
    shown: dict[str, Any] = {}


_SIGNALS = "HUP|INT|QUIT|ABRT|KILL|USR1|USR2|PIPE|ALRM|TERM|CONT|STOP|TSTP|TTIN|TTOU|URG|XCPU|WINCH"


class SignalChoice(Struct, forbid_unknown_fields=True, frozen=True):
    """It goes `to` the processes that handle it, or if none does to all; to the command alone; or
    to all. With `having`, only to those among them that have this variable."""

    name: Annotated[str, _form(f"(SIG)?({_SIGNALS})", 8, f"one of {_SIGNALS.replace('|', ', ')}")]
    to: Literal["handlers", "command", "all"] = "handlers"
    having: Variable | None = None


class Signal(SignalChoice, frozen=True):
    """A warning, this long before a job's timeout or its instance's end."""

    before: Quantity = "1m"


Instances = Annotated[tuple[Label, ...], Meta(max_length=4096)]
"""Each is a name, an address, or a machine's own name."""


class JobSpec(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """One entry of a batch's `jobs`: a job, or an array of `count` of them."""

    command: Annotated[str, Meta(min_length=1)] | Annotated[list[str], Meta(min_length=1)]
    """A string runs in its `shell`, or as a script if it begins with `#!`; a list runs as it is.
    See docs/using/jobs.md#the-command."""
    name: Label | None = None
    """A label, by which other jobs can follow it."""
    attributes: Attributes | None = None
    """A map of strings, to find it by."""
    group: Group | None = None
    """A path such as `qc/chr1`, by which jobs are counted, held and cancelled together."""
    count: Annotated[int, Meta(ge=1, le=limits.MOST_JOBS)] = 1
    """That many jobs, with `FAIRQ_RANK` from 0."""
    after: tuple[Label | int, ...] = ()
    """Names or job ids in this batch. A name means every job that has it, in this submission or an
    earlier one."""
    always_run: bool = False
    """It runs once its parents end, however they end."""
    cpu: Quantity = 1
    """Cores, as `2`, `0.25` or `"250m"`."""
    memory: Quantities | None = None
    """`512M`, `4G` or `4GB` (powers of 1,000), or `4Gi` or `4GiB` (of 1,024); a bare number is
    refused. It may be a rising list. Without it, the pool's `memory_per_core` holds, or else what
    like jobs have used is booked."""
    gpus: Gpus = 0
    """Whole devices, or a part of one. See docs/using/ml.md#gpus."""
    pool: Name = "default"
    """Where it runs."""
    labels: Labels | None = None
    """Names and values that its instance must have."""
    regions: Annotated[tuple[Annotated[str, Meta(max_length=255)], ...], Meta(max_length=64)] = ()
    """Values that its instance's label `region` may have; `""` is none."""
    env: dict[str, str] | None = None
    """Its own variables. See docs/using/jobs.md#variables."""
    cwd: str | None = None
    """The directory to run in. Without it, that is `$FAIRQ_IO`, or the image's."""
    timeout: Quantities | None = None
    """Seconds, or `90s`, `15min`, `1h30m`, `2 days`, `01:30:00` or `2-00:00:00`; `1:30` is refused
    as ambiguous. Past it, the job is an Error. It may be a rising list. Its pool or QOS may have a
    default, and a greatest."""
    max_attempts: Annotated[int, Meta(ge=1, le=1000)] = 3
    """Tries allowed when instances are lost. With 1 it is never started twice, even for
    `retries`."""
    retries: Annotated[int, Meta(ge=0, le=1000)] = 0
    """Extra tries after a non-zero exit. The delay doubles from 1 second to 5 minutes."""
    preemptible: bool = False
    """It may be stopped and queued again, at no cost in attempts."""
    image: Image | None = None
    """An OCI image or a `.sif` file. See docs/using/files.md#images."""
    volumes: Annotated[tuple[Name, ...], Meta(max_length=32)] = ()
    """Names of volumes to mount."""
    secrets: Annotated[tuple[Variable, ...], Meta(max_length=32)] = ()
    """Names of your secrets, to set as variables."""
    inputs: tuple[Transfer, ...] = ()
    """`[{from, to}]`: files to copy before the command. See docs/using/files.md."""
    outputs: tuple[Transfer, ...] = ()
    """`[{from, to}]`: files to copy after the command has succeeded."""
    always_copy_outputs: bool = False
    """Copy the outputs even after the command failed or timed out."""
    hail: HailJob | None = None
    """Set on jobs that come by Hail's protocol."""
    first_rank: Annotated[int, Meta(ge=0, le=limits.MOST_JOBS)] = 0
    """For a part of an array, as in a retry: the first `FAIRQ_RANK`."""
    array_size: Annotated[int, Meta(ge=1, le=limits.MOST_JOBS)] | None = None
    """For a part of an array: `FAIRQ_COUNT`."""
    shell: Label | None = None
    """A program with its options, in place of `/bin/sh`; or `strict`, for an sh that stops at
    the first failure."""
    arguments: tuple[str, ...] = ()
    """The command's `$1` and so on."""
    umask: Mode | None = None
    """Octal text, such as `"027"`, in place of the worker's."""
    after_until: Annotated[int, Meta(ge=1, le=limits.MOST_JOBS)] | None = None
    """Set by a retry: the names in `after` mean only the jobs up to this id."""
    disk: Quantity | None = None
    """The most that it may keep in `$FAIRQ_IO`. In a sandbox, the pool's `disk` is the default. See
    docs/using/files.md#memory-cores-and-disk."""
    exported: dict[str, str] | None = None
    """The submitter's variables. They lie beneath `env`, and nothing in them is expanded.
    Others see only their names. See docs/cluster/security.md#credentials."""
    after_each: Annotated[tuple[Label, ...], Meta(max_length=256)] = ()
    """Arrays to follow job by job. See docs/using/pipelines.md#scatter-and-gather."""
    max_running: Annotated[int, Meta(ge=1, le=limits.MOST_JOBS)] | None = None
    """How many of this array may run at once."""
    workdir: Place | None = None
    """A tar archive to run in. The command line and the SDK make one of a folder. See
    docs/using/python.md#sending-your-code-and-packages."""
    requirements: Annotated[tuple[Requirement, ...], Meta(max_length=2000)] = ()
    """Python packages to install for it."""
    nodes: Annotated[int, Meta(ge=1, le=MOST_NODES)] = 1
    """It runs on that many instances at once, with its resources on each. See
    docs/using/ml.md#several-nodes."""
    resources: Counts | None = None
    """`{NAME: COUNT}`. See docs/using/ml.md#licences-and-other-resources."""
    signal: Signal | None = None
    """`{name: USR1, before: 2m}`: a warning, by default 1m before its end. See
    docs/using/ml.md#a-warning-before-the-end."""
    stdin: Literal["terminal", "pipe"] | None = None
    """`terminal` or `pipe`: it waits for its owner to attach, and reads from them."""
    stdin_file: Place | None = None
    """A file on the job's side, to read its input from."""
    stdout: Place | None = None
    """A file on the job's side, for its output. See docs/using/jobs.md#output-to-files."""
    stderr: Place | None = None
    """A file for its errors. Without it, they go where the output does."""
    open_mode: Literal["truncate", "append"] | None = None
    """`truncate` or `append`, for `stdout` and `stderr`."""
    indices: Annotated[str, Meta(min_length=1, max_length=65_536)] | None = None
    """Rising numbers, such as `1-7:2,20`: a job for each, with its `FAIRQ_INDEX`."""
    run_on: Literal["all", "first"] = "all"
    """With `first`, only node 0 runs the command. The others are held until it ends, for it to
    reach by `exec`."""
    instances: Instances = ()
    """Where it may run. Each is an instance's name, its address, or the machine's name in a
    worker's default name."""
    avoid_instances: Instances = ()
    """Where it may not run."""
    api_access: bool = False
    """It may submit and steer jobs, as its owner. See docs/using/jobs.md#jobs-that-submit-jobs."""
    slurm: bool | Literal["array"] = False
    """Set by Slurm's commands: it gets `SLURM_JOB_ID` and its kin. With `array`, that is its
    batch's id plus its own, and no batch is given that number."""
    network: Network | None = None
    """`host`, `private` or `none`. In a sandbox, the pool's `network` is the default. See
    docs/using/files.md#network."""
    call: bytes | None = None
    """Set by `fairq.Executor`: what its command is asked, which may serve later calls too."""

    @property
    def stream_files(self) -> dict[str, str]:
        named = {"stdin_file": self.stdin_file, "stdout": self.stdout, "stderr": self.stderr}
        return {name: path for name, path in named.items() if path}

    @property
    def size(self) -> int:
        """The size of the whole array, of which this may be only a part."""
        return self.array_size or self.count

    @property
    def hail_pool(self) -> str:
        return self.hail.pool if self.hail else ""

    @property
    def stages_files(self) -> bool:
        return bool(self.inputs or self.outputs or self.workdir or (self.hail and self.hail.remove))


SIF_FILES, PRIVATE_NETWORK = "Apptainer", "a private network"
FEATURES = (SIF_FILES, PRIVATE_NETWORK)
"""What only some machines can do. A worker offers those that its own can."""


def is_sif(image: str | None) -> bool:
    return bool(image and image.startswith("/"))


DependencyKind = Literal["success", "failure", "any", "start"]


class Dependency(Struct, forbid_unknown_fields=True, frozen=True):
    """On a batch, or on one `job` of it. Any end but Success is a `failure`, and `start` is met
    once none of it waits. With `each`, job N waits only for that batch's job N + `offset`."""

    batch: BatchId
    on: DependencyKind = "success"
    job: Annotated[int, Meta(ge=1, le=limits.MOST_JOBS)] | None = None
    each: bool = False
    offset: Annotated[int, Meta(ge=0, le=limits.MOST_JOBS)] = 0


Dependencies = Annotated[tuple[Dependency, ...], Meta(max_length=2000)]


Event = Literal["start", "failure", "success", "end"]


class Notice(Struct, forbid_unknown_fields=True, frozen=True):
    """`to` is a mail address, or one of Apprise's URLs. `failure` is the first job that fails, or
    any end but Success."""

    to: Annotated[str, Meta(min_length=1)]
    on: Event | Annotated[tuple[Event, ...], Meta(min_length=1, max_length=4)] = ("failure", "end")

    @property
    def events(self) -> tuple[Event, ...]:
        return (self.on,) if isinstance(self.on, str) else self.on


def check_length_of_url(field: str, url: str) -> None:
    """Its type cannot say so, since it is longer once it is sealed."""
    if len(url) > LONGEST_URL:
        raise invalid(field, f"must have at most {LONGEST_URL:,} characters")


def without_secrets(to: str) -> str:
    """Any part of a service's URL may be one."""
    scheme, separator, _ = to.partition("://")
    return f"{scheme}://..." if separator else to


class Seen(Struct, forbid_unknown_fields=True):
    """`differing` are the places of `GET /batches/{batch}/places` that are no longer so. They count
    where no worker is connected to look. `uploads` are for a check, which is sent none: the content
    of each file, by its path in the batch's storage."""

    differing: dict[str, FileState] | None = None
    uploads: dict[str, str] = {}


class BatchSpec(Struct, forbid_unknown_fields=True):
    name: Label | None = None
    """A label."""
    project: Name | None = None
    """What it counts against, in place of your default project. You must be a member."""
    attributes: Attributes | None = None
    """A map of strings, to find it by."""
    priority: Priority = 0
    """Orders your own batches, higher first. It takes nothing from other users."""
    cancel_after_n_failures: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    """It is cancelled when that many jobs are Failed or Error."""
    callback: str | None = None
    """A URL to tell when it is complete. See docs/using/batches.md#callbacks."""
    # Left encoded, so that a large batch can be read a slice at a time.
    jobs: list[Raw] = []
    """Its jobs."""
    held: bool = False
    """No job starts until it is released."""
    not_before: Moment | None = None
    """No job starts before this time."""
    depends_on: Dependencies = ()
    """`[{batch, on}]`: batches to wait for. See docs/using/pipelines.md#wait-for-other-batches."""
    resume: BatchId | Literal["last"] | None = None
    """A complete batch, or `last` for your latest of this name. What that has done is left out. See
    docs/using/pipelines.md#mend-and-resume."""
    needs: Literal["all", "any"] = "all"
    """Whether `all` of `depends_on` must be met, or `any`."""
    if_unmet: Literal["cancel", "wait"] = "cancel"
    """Whether to `cancel` or to `wait` when they never can be."""
    singleton: bool = False
    """It waits for its owner's other unfinished batches of the same name."""
    notify: Annotated[tuple[Notice, ...], Meta(max_length=16)] = ()
    """`[{to, on}]`: whom to tell, by mail or chat. See
    docs/using/unattended.md#be-told-how-it-went."""
    rerun: Annotated[tuple[Place, ...], Meta(max_length=1000)] = ()
    """With `resume`: jobs to run whatever has changed, each as `STEP` or `STEP=ROW`."""
    seen: Seen | None = None
    """Set by the command line and the SDK in a resume: what they know of its files."""
    qos: Name | None = None
    """A set of limits and a rank, such as `debug`. See docs/cluster/policy.md."""
    reservation: Name | None = None
    """It runs only within this reservation. Without it, it still uses those that are kept for you.
    See docs/cluster/policy.md."""


class NewResources(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What jobs are to ask for instead. Whatever is left out stays."""

    cpu: Quantity | None = None
    memory: Quantities | None = None
    gpus: Gpus | None = None
    timeout: Quantities | None = None
    pool: Name | None = None


class BatchChanges(NewResources):
    """`attributes` are added to those that it has. `max_running` is then of all its jobs."""

    priority: Priority | None = None
    not_before: Moment | None = None
    name: Label | None = None
    attributes: Attributes | None = None
    depends_on: Dependencies | None = None
    needs: Literal["all", "any"] | None = None
    singleton: bool | None = None
    max_running: Annotated[int, Meta(ge=1, le=limits.MOST_JOBS)] | None = None


class RequeueChoice(Struct, forbid_unknown_fields=True):
    hold: bool = False


class JobList(Struct, forbid_unknown_fields=True):
    jobs: list[Raw]


class BatchChoice(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Exactly one of the first five, which `user` and `instance` narrow; or those two alone."""

    batches: Annotated[list[BatchId], Meta(max_length=limits.PAGE_SIZE)] | None = None
    name: Label | None = None
    pool: Name | None = None
    all: bool = False
    all_users: bool = False
    user: Name | None = None
    instance: Name | None = None


class CancelChoice(BatchChoice, omit_defaults=True):
    force: bool = False
