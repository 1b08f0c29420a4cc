"""What a worker and its runners say to each other, as marshalled tuples."""

import marshal
import time
from typing import Any, NamedTuple

# The uid, the gid and the further groups.
Identity = tuple[int, int, list[int]]
# The files for its input, output and errors; whether to append; and what to call the job there.
Streams = tuple[str | None, str | None, str | None, bool, str]
# An address or a network, and a port, or 0 for any.
Allowed = tuple[str, int]
# The reason, the exit code and the error.
Ending = tuple[str, int | None, str | None]
# STOP gives a job its grace period, and KILL does not. OVER_MEMORY is a KILL that says why.
STOP, KILL, OVER_MEMORY = "stop", "kill", "over memory"
# Ends a resident. The runner answers with a byte, as when it has started.
LEAVE = "leave"
# Ends a runner, with its job. GONE is never sent: it stands for the end of the worker's socket.
QUIT, GONE = "quit", "gone"
# What a runner says when it is ready, unless no later worker would be able to find it.
READY, UNLISTED = b".", b"!"
# The start of the name of a runner's socket, and the end of that of the report which it leaves.
SOCKET_PREFIX, REPORT_SUFFIX = "runner-", ".left"
# Where the runner mounts an order's `rebinds`, each under its index.
REBIND_ROOT = "/tmp"
# Added to the name of a scratch directory, it names the job's /tmp, where that is on the disk.
TEMPORARY = ".tmp"
# bubblewrap reads its options from the first descriptor, and writes its status to the second.
ARGUMENTS_FD, STATUS_FD = 3, 4
# The most that a `Follower` may take up.
FOLLOWER_BYTES = 64 * 2**10
# A node that only stands by has this much more time, so that the driver hears of the first node's
# timeout.
STAND_BY_SECONDS = 60


class Order(NamedTuple):
    """A command to run. A descriptor that comes with the order is its standard input, or with
    `on_terminal` all three streams."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    log_path: str
    # A directory to make if it is not there, and to remove if the command leaves it changed.
    scratch: str | None
    identity: Identity | None
    cpu: int
    memory: int = 0
    timeout: float | None = None
    umask: int | None = None
    # A directory, and the most bytes that it may hold.
    disk: tuple[str, int] | None = None
    # This and `token` are each a path and its content: a file that lasts as long as the command.
    script: tuple[str, bytes] | None = None
    # Whether TMPDIR is to be the runner's, and whether `cwd` is the scratch directory.
    temporary: bool = False
    starts_empty: bool = False
    stdin: bytes | None = None
    # The options for bubblewrap, if `argv` runs that.
    sandbox: list[str] | None = None
    # Paths to mount that the job's account may not reach: see `_rebind` in spawning.py.
    rebinds: tuple[str, ...] = ()
    # To find a sandbox's program from outside: its directory, and each mount with its path here.
    inner_cwd: str = ""
    shown: tuple[tuple[str, str], ...] = ()
    inner_env: dict[str, str] | None = None
    on_terminal: bool = False
    streams: Streams | None = None
    # Its command only holds a node of a gang.
    stands_by: bool = False
    token: tuple[str, bytes] | None = None
    by_apptainer: bool = False
    # Whether processes that the command leaves behind are waited for while they work.
    waits_for_work: bool = False
    # Its script puts work into the background, and ends none of it on purpose.
    leaves_work: bool = False
    # The places to look at before and after the command, with their roles; and its PATH's programs.
    names: dict[str, str] | None = None
    programs: list[str] | None = None
    # The values to hide in its log.
    masked: tuple[bytes, ...] = ()
    # If it is kept from loopback and link-local addresses: those that it may reach all the same.
    guard: tuple[Allowed, ...] | None = None
    # For a command that is a resident: what it is asked. The one that has stayed is asked instead.
    request: bytes | None = None
    may_stay: bool = False
    # What the next worker is to be told of it, if one comes within `patience` seconds of this one.
    memo: bytes | None = None
    patience: float = 0
    # Whether what it leaves behind is given time.
    lingers: bool = True
    # Each is the number of a resource, and its soft limit.
    ulimits: list[tuple[int, int]] | None = None
    # Whether the worker may put a `Follower` behind it.
    may_be_followed: bool = False

    @property
    def is_contained(self) -> bool:
        return bool(self.sandbox) or self.by_apptainer


class Follower(NamedTuple):
    """A leased job, which the runner begins by itself if the one that runs succeeds before
    `ends_at`, with a log of at most `most_log` bytes. `order` has the fields of an `Order`.

    It waits in a socket that both sides can read. Whichever reads it first has it, so the worker
    can take it back without asking."""

    job: int
    ends_at: int
    most_log: int
    order: tuple[Any, ...]


class Exec(NamedTuple):
    """A command to run inside the job that runs, with these variables besides. Four descriptors
    come with it: its three streams, and a socket for its exit code, whose closing hangs it up."""

    argv: list[str]
    env: dict[str, str]
    on_terminal: bool


class SignalOrder(NamedTuple):
    """A signal for the job that runs: see `SignalChoice` in model/specs.py."""

    number: int
    to: str
    having: str | None
    is_warning: bool


class NewTimeout(NamedTuple):
    """For the job that runs, in place of its order's."""

    timeout: float


class LookOrder(NamedTuple):
    """Asks which places are no longer as they are known, with this account's rights."""

    known: dict[str, tuple[str, int, int]]
    identity: Identity | None


Message = Order | LookOrder | Exec | SignalOrder | NewTimeout | str
# A marshalled tuple has no type, so each kind must have a different number of fields.
_BY_LENGTH = {len(kind._fields): kind for kind in (Order, LookOrder, Exec, SignalOrder, NewTimeout)}


class Outcome(NamedTuple):
    """The reason `broken` blames the machine. `largest_process` is in bytes, as is `group_peak`,
    which also counts cached files. `files` has when the command began and ended, and its uses of
    files; or for a `LookOrder`, the states that differ. `answer` is that of a resident, which
    perhaps `stays`. `follower` is the job that the runner has begun next, at `followed_at`."""

    reason: str
    exit_code: int | None = None
    error: str | None = None
    log_size: int = 0
    cpu_ms: int | None = None
    largest_process: int | None = None
    group_peak: int | None = None
    files: Any = None
    answer: bytes | None = None
    stays: bool = False
    has_begun: bool = True
    step_log: bytes = b""
    follower: int | None = None
    followed_at: int = 0


class Report(NamedTuple):
    """What a runner tells the next worker: the memo of the command that `runs`, and those of the
    last that have `ended`, each with its outcome and its time by the monotonic clock.

    That worker may be of a later release. So this, `Outcome`, the words, `SignalOrder`, `Exec`
    and `NewTimeout` may only gain fields at their ends."""

    pid: int
    runs: bytes | None
    ended: list[tuple[bytes, tuple[Any, ...], float]]
    has_warned: bool = False


class Settings(NamedTuple):
    """`grace` is the seconds from SIGTERM to SIGKILL, and `linger` those for which a command's
    leftovers may be idle. `temporary` is where runners make their jobs' TMPDIR."""

    grace: float
    linger: float
    log_cap: int
    max_processes: int
    temporary: str


class ControlGroups(NamedTuple):
    """The control groups beneath which runners make theirs, or "". Under version 2 they are
    one. `outside` is the memory group of the worker itself."""

    version: int = 0
    cpu: str = ""
    memory: str = ""
    outside: str = ""
    pids: str = ""


def clock() -> int:
    """The time of leases. Unlike the monotonic clock, it goes on while the machine sleeps."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000


def frame(message: Message | Follower | Outcome | Report) -> bytes:
    # Later versions of the format look up each string, on both sides, in order to share it.
    data = marshal.dumps(tuple(message) if isinstance(message, tuple) else message, 2)
    return len(data).to_bytes(4) + data


def unframe(data: bytes) -> Message:
    message = marshal.loads(data)
    if not isinstance(message, tuple):
        return message  # type: ignore[no-any-return]
    return tuple.__new__(_BY_LENGTH[len(message)], message)  # type: ignore[return-value]
