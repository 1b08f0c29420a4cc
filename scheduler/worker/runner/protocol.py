"""What a worker and its runners say to each other, as marshalled tuples."""

import marshal
from typing import NamedTuple

# The uid, the gid and the further groups.
Identity = tuple[int, int, list[int]]
# The files for its input, output and errors; whether to append; and what to call the job there.
Streams = tuple[str | None, str | None, str | None, bool, str]
# Ends the job after the grace; ends it at once; and so, for its memory.
STOP, KILL, OVER_MEMORY = "stop", "kill", "over memory"
DOORWAY = "/tmp"
# After the name of a scratch directory: that of the job's /tmp, where that is on the disk.
TEMPORARY = ".tmp"
ARGUMENTS_FD, STATUS_FD = 3, 4


class Order(NamedTuple):
    """`scratch` is a directory to make, and to remove afterwards. With `sandbox`, the options of
    bubblewrap, `argv` is bubblewrap's; it finds each of `doors` at its number in DOORWAY.
    `script` and `token` are each a path and its content, to write for the time that the command
    runs. A descriptor that comes with the order is its standard input, or with `on_terminal` all
    three streams."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    log_path: str
    scratch: str | None
    identity: Identity | None
    cpu: int
    memory: int = 0
    timeout: float | None = None
    umask: int | None = None
    # A directory, and the most bytes that it may hold.
    disk: tuple[str, int] | None = None
    script: tuple[str, bytes] | None = None
    # Whether TMPDIR is to be the runner's, and whether `cwd` is the scratch directory.
    temporary: bool = False
    starts_empty: bool = False
    stdin: bytes | None = None
    sandbox: list[str] | None = None
    doors: tuple[str, ...] = ()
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

    @property
    def is_contained(self) -> bool:
        return bool(self.sandbox) or self.by_apptainer


class Visit(NamedTuple):
    """A command to run inside the job that runs, with these variables besides. Four descriptors
    come with it: its three streams, and a socket for its exit code, whose closing hangs it up."""

    argv: list[str]
    env: dict[str, str]
    on_terminal: bool


class Alert(NamedTuple):
    """A signal for the job that runs: see `SignalChoice` in model/specs.py."""

    number: int
    to: str
    having: str | None
    is_warning: bool


Message = Order | Visit | Alert | str
_BY_LENGTH = {len(kind._fields): kind for kind in (Order, Visit, Alert)}


class Outcome(NamedTuple):
    """The reason `broken` blames the machine. `largest_process` is in bytes, as is `group_peak`,
    which also counts cached files."""

    reason: str
    exit_code: int | None = None
    error: str | None = None
    log_size: int = 0
    cpu_ms: int | None = None
    largest_process: int | None = None
    group_peak: int | None = None


class Settings(NamedTuple):
    """The seconds from SIGTERM to SIGKILL, and that what a command leaves behind has to finish.
    `temporary` is where runners make their jobs' TMPDIR."""

    grace: float
    linger: float
    log_cap: int
    max_processes: int
    temporary: str


class Groups(NamedTuple):
    """The control groups beneath which runners make theirs, or "". Under version 2 they are
    one. `outside` is the memory group of the worker itself."""

    version: int = 0
    cpu: str = ""
    memory: str = ""
    outside: str = ""
    pids: str = ""


def frame(message: Message) -> bytes:
    data = marshal.dumps(tuple(message) if isinstance(message, tuple) else message)
    return len(data).to_bytes(4) + data


def unframe(data: bytes) -> Message:
    message = marshal.loads(data)
    if not isinstance(message, tuple):
        return message  # type: ignore[no-any-return]
    return _BY_LENGTH[len(message)](*message)
