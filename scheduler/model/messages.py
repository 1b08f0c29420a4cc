"""What a worker and the driver say to each other, in MessagePack. All may be repeated, but for
signals, leases and their return.

Class names are tags on the wire. Both sides speak exactly one protocol, so any change to a message
or to `JobSpec` needs a new `PROTOCOL_VERSION`. Only what a refusal needs must stay as it is:
`Dismissed`, and in `Hello` the name and the offer's version.
"""

from typing import Annotated, Final

from msgspec import Meta, Struct

from .details import GpuUse, SrunStep
from .files import FileState
from .keys import AttemptId
from .quantities import MAX_CPU, MAX_DURATION, MAX_SIZE
from .records import Ask
from .resources import BUILT_IN, CPU, GPUS, MEMORY, ONE_GPU, Resources
from .sessions import SessionSpec
from .specs import FEATURES, Counts, Label, Labels, Name, SignalChoice
from .states import ADMINS, EVERYONE, IMAGES, PROCESSES, EndReason
from .version import VERSION

PROTOCOL_VERSION: Final = 2
SOCKET_PATH: Final = f"/api/v1/worker/socket?protocol={PROTOCOL_VERSION}"
LOG_PATH: Final = "/api/v1/worker/logs"
SESSION_PATH: Final = "/api/v1/worker/sessions"

INLINE_LOG_BYTES: Final = 8 * 2**10
LOG_CHUNK_BYTES: Final = 2**20
ERROR_LENGTH: Final = 1000
RESULTS_PER_MESSAGE: Final = 256
DETAILS_BYTES: Final = 3 * 2**20
# A message of results takes no more once their details have this size.
RESULT_BYTES_PER_MESSAGE: Final = 4 * 2**20
LOOK_SECONDS: Final = 120
FEWEST_SLOTS: Final = 256
# What a shell gives for SIGKILL.
KILLED_CODE: Final = 137
# A job that states no memory books none if it is known to use no more than this.
SMALL_PEAK: Final = 32 * 2**20

Sentence = Annotated[str, Meta(max_length=ERROR_LENGTH)]
WorkerTime = Annotated[int, Meta(ge=0, lt=2**62)]
"""Milliseconds on a worker's own steady clock."""


class Offer(Struct):
    """What an instance has to give. `slots` bounds its jobs, however small they are. `address` is
    how the other members of a gang reach it. A running job's log stops at `log_head` bytes.
    Offers are stored, and the defaults are for those that were stored without these fields."""

    cpu: Annotated[int, Meta(gt=0, le=MAX_CPU)]
    memory: Annotated[int, Meta(gt=0, le=MAX_SIZE)]
    gpus: Annotated[int, Meta(ge=0, le=1024)]
    labels: Labels
    trust: Annotated[int, Meta(ge=ADMINS, le=EVERYONE)]
    slots: Annotated[int, Meta(gt=0)]
    runs: Annotated[int, Meta(ge=PROCESSES, le=IMAGES)] = PROCESSES
    features: Annotated[tuple[Label, ...], Meta(max_length=256)] = ()
    version: Label = "0.1.0"
    named: Counts = {}
    address: Annotated[str, Meta(max_length=255)] = ""
    log_head: Annotated[int, Meta(ge=0)] = 127 * 2**20
    # Its GPUs are MIG parts, of which CUDA shows a process only one.
    has_gpu_parts: bool = False
    # Its machine's name, unless it was given an address. The server sees that no two have the same.
    host: Annotated[str, Meta(max_length=255)] = ""

    @property
    def node_name(self) -> str:
        """What Slurm's commands call it."""
        return self.host or self.address

    def resources(self) -> Resources:
        return Resources(Resources.of(self.cpu, self.memory, self.gpus, self.slots) | self.named)

    @classmethod
    def expected(cls, size: Resources, labels: Labels) -> "Offer":
        """The best that a provider's instance of this size might offer."""
        amounts = (size[CPU], size[MEMORY], size.with_whole_gpus()[GPUS] // ONE_GPU)
        named = {name: count for name, count in size.items() if name not in BUILT_IN}
        return cls(*amounts, labels, EVERYONE, FEWEST_SLOTS, IMAGES, FEATURES, VERSION, named)


class Paused(Struct, tag=True, frozen=True):
    """The worker can start no job for this reason; with none, it can again. `gpus_held` are devices
    that it cannot give out: some process still has them, or `gpu_trouble` tells of their faults.
    With `drain` it asks to be drained, for that reason."""

    reason: Sentence | None = None
    gpus_held: Annotated[int, Meta(ge=0)] = 0
    gpu_trouble: Sentence | None = None
    drain: Sentence | None = None


class Hello(Struct, tag=True):
    """Opens every connection. `attempts` are all that run or whose result is unacknowledged.
    `time_left` is until the worker's machine is taken away. With a `clock`, as in `Results`, it
    takes leases. It has given up all that it had. A worker that has taken over from another
    `is_unsure` if that one may have begun attempts which it does not list."""

    name: Name
    incarnation: Name
    offer: Offer
    attempts: list[AttemptId]
    leaving: bool = False
    time_left: Annotated[int, Meta(ge=0, le=MAX_DURATION)] | None = None
    paused: Paused = Paused()
    clock: WorkerTime | None = None
    is_unsure: bool = False


class Result(Struct, array_like=True, gc=False):
    """The end of an attempt. `log` is the whole log, or empty if that was uploaded. `details`
    is the JSON of a `Details`. A worker also reads these from the journals of its predecessors.
    `follower` is the leased job that began in this one's room, at the time `followed_at`.
    Unless its command `has_begun`, the attempt has done nothing. Its memory grew for `growing_ms`.
    """

    job: int
    attempt: int
    reason: EndReason
    exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None
    error: Sentence | None = None
    duration_ms: Annotated[int, Meta(ge=0)] | None = None
    log: Annotated[bytes, Meta(max_length=INLINE_LOG_BYTES)] = b""
    cpu_ms: Annotated[int, Meta(ge=0, lt=2**62)] | None = None
    peak_memory: Annotated[int, Meta(ge=0, lt=2**62)] | None = None
    details: Annotated[bytes, Meta(max_length=DETAILS_BYTES)] | None = None
    follower: int | None = None
    followed_at: WorkerTime = 0
    has_begun: bool = True
    growing_ms: Annotated[int, Meta(ge=0, le=MAX_DURATION)] = 0


class Results(Struct, tag=True):
    """A follower's result never comes before the one that names it. `returned` are leased jobs that
    the worker will not begin. `clock` is the time at which this was sent."""

    results: Annotated[list[Result], Meta(max_length=RESULTS_PER_MESSAGE)]
    returned: list[int] = []
    clock: WorkerTime | None = None


class Leaving(Struct, tag=True):
    """The worker wants no more jobs. The echo says that none is on its way."""


class Repeat(Struct, tag=True):
    """Asks for the `Start` of attempts that the worker has taken over, or else for their kill."""

    attempts: list[AttemptId]


class Reading(Struct, array_like=True, gc=False):
    """What an attempt has used so far, in the `age_ms` for which its command has run."""

    job: int
    attempt: int
    cpu_ms: Annotated[int, Meta(ge=0, lt=2**62)]
    peak_memory: Annotated[int, Meta(ge=0, lt=2**62)]
    gpu: GpuUse | None = None
    age_ms: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    srun_steps: tuple[SrunStep, ...] = ()


class Readings(Struct, tag=True):
    """Of all that have run for a moment. It replaces the one before, and is never stored. It
    `has_news` if a booking of memory may have to change."""

    readings: list[Reading]
    has_news: bool = False


class Heartbeat(Struct, tag=True):
    """Sent by the worker, and echoed."""


class Welcome(Struct, tag=True):
    """A worker takes no orders from a term before the latest that it has known. Its jobs may go on
    without it for `orphan_seconds`."""

    heartbeat_seconds: float
    term: int = 0
    orphan_seconds: float = 0
    node_name: str = ""


class Rejected(Struct, tag=True):
    reason: str


class Dismissed(Struct, tag=True):
    """The worker should exit: its instance is Gone for good, or it speaks another protocol."""

    reason: str
    wrong_protocol: bool = False


class Mount(Struct, frozen=True):
    path: str
    mount: str
    read_only: bool


class Peers(Struct):
    """Of one member of a gang. `hosts` has all their addresses by node, with commas between, and
    `names` their node names."""

    node: int
    hosts: str
    port: int
    names: str = ""
    # The worker sets this.
    are_known_by_name: bool = False


class Grants(Struct):
    """What one attempt is given beside its spec, or in `refusal` why it cannot be. `owner` tells
    its user from every other, and from a deleted one of the same name. Attempts with the same
    `device` share a GPU. With `api_token` it acts as its owner."""

    secrets: dict[str, str] = {}
    mounts: list[Mount] = []
    files_token: str = ""
    refusal: str | None = None
    owner: str = ""
    peers: Peers | None = None
    device: int | None = None
    api_token: str = ""

    def __repr__(self) -> str:
        return "Grants(...)"


class Start(Struct, array_like=True, gc=False):
    """`spec_key` finds its spec among those of the `Orders`, and `ask` overrides that spec's
    resources. `disk` and `network` are its pool's defaults. `line` is for leases. A job that
    states no memory is expected to stay within what it has `booked`."""

    job: int
    attempt: int
    spec_key: int
    admin: bool
    unix_user: str | None
    ask: Ask
    grants: Grants | None = None
    disk: int = 0
    network: str | None = None
    line: int = 0
    booked: int = 0


class Orders(Struct, tag=True):
    """All that one turn has for one instance.

    Each job of `leased` may begin before `lease_ends`, in the room of a job that exits and has the
    same line and ask. `recall` asks for all leased jobs back. `drained` says that the drain
    which the worker asked for is stored. `lowered` has the new bookings of jobs that run, and
    `timeouts` their new timeouts.
    """

    acknowledged: list[AttemptId] = []
    kill: list[AttemptId] = []
    start: list[Start] = []
    specs: dict[int, bytes] = {}
    signals: list[tuple[AttemptId, SignalChoice]] = []
    leased: list[Start] = []
    lease_ends: WorkerTime = 0
    recall: bool = False
    drained: bool = False
    lowered: list[tuple[AttemptId, int]] = []
    timeouts: list[tuple[AttemptId, int]] = []


class Dial(Struct, tag=True):
    """Asks for a connection of its own for one session, to be opened with this ticket."""

    ticket: str
    attempt: AttemptId
    wanted: SessionSpec


class Look(Struct, tag=True):
    """Asks which of these places are no longer as `known`, as a job of this spec sees them."""

    ticket: int
    start: Start
    spec: bytes
    known: dict[str, FileState]


class Looked(Struct, tag=True):
    """The states that differ; or in `failure`, why the worker could not look."""

    ticket: int
    states: dict[str, FileState] = {}
    failure: Sentence | None = None


class LogReceipt(Struct):
    """How much of a log the server holds, and whether anyone waits for more."""

    size: int
    followed: bool


FromWorker = Hello | Results | Leaving | Paused | Repeat | Readings | Looked | Heartbeat
ToWorker = Welcome | Rejected | Dismissed | Leaving | Orders | Dial | Look | Heartbeat
