"""Starting a command.

posix_spawn is far cheaper than fork, but can change neither user, directory nor namespace. So this
process does, for the moment: exec then sets the job's saved ids to the user's as well.
"""

import contextlib
import errno
import os
import signal
import stat
import time
from typing import Any

from ...runtime.ulimits import set_soft_limits
from . import diagnosis
from .inbox import close_all
from .protocol import ARGUMENTS_FD, REBIND_ROOT, STATUS_FD, Identity, Order, Streams
from .tree import system_call

# Python ignores the first two, and a runner the rest; a job must not inherit that.
IGNORED = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# These options of posix_spawn reset what a job must not inherit. Naming every signal spares the
# child a look at each, and undoes what the worker's own parent ignored.
_RESETS: dict[str, Any] = {"setsigdef": tuple(map(int, signal.valid_signals()))}
CLONE_NEWNS, MFD_CLOEXEC = 0x20000, 1
MS_BIND, MS_REC, MS_SLAVE = 0x1000, 0x4000, 0x80000
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class CannotOpen(Exception):
    pass


def give_way_to_jobs() -> None:
    """A runner wakes as soon as its command has been executed. Under SCHED_BATCH it does not then
    take the core from that command, and often finds it ended, which saves a second wake-up."""
    with contextlib.suppress(OSError):  # Not every kernel or C library has it.
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, no_priority := os.sched_param(0))
            _RESETS["scheduler"] = os.SCHED_OTHER, no_priority


def restore_scheduling() -> None:
    """Undo `give_way_to_jobs` in a process that a runner has forked, and not spawned."""
    if scheduler := _RESETS.get("scheduler"):
        os.sched_setscheduler(0, *scheduler)


def _is_the_runners(descriptor: int) -> bool:
    """A link into /proc/self/fd reaches the worker's log, past the directories that guard it."""
    found = os.fstat(descriptor)
    is_null = stat.S_ISCHR(found.st_mode) and found.st_rdev == os.stat(os.devnull).st_rdev
    return not is_null and any(os.path.samestat(found, os.fstat(own)) for own in (1, 2))


class StreamFiles:
    def __init__(self, streams: Streams) -> None:
        *self._paths, self._appends, self._title = streams
        self.descriptors: dict[int, int] = {}

    def open(self) -> None:
        """Call it in the job's directory, with the job's rights and umask."""
        for number, path in enumerate(self._paths):
            if number == 2 and path and path == self._paths[1]:
                self.descriptors[2] = os.dup(self.descriptors[1])
            elif path:
                try:
                    self._open(number, path)
                except OSError as error:
                    raise CannotOpen(f"cannot open {path}: {error.strerror}") from None

    def _open(self, number: int, path: str) -> None:
        # A named pipe must not hold the runner up.
        flags = (_WRITING if number else os.O_RDONLY) | os.O_NONBLOCK | os.O_NOCTTY
        if number and (directory := os.path.dirname(path)) and not os.path.exists(directory):
            os.makedirs(directory, exist_ok=True)
        self.descriptors[number] = descriptor = os.open(path, flags, 0o666)
        if _is_the_runners(descriptor):
            os.close(self.descriptors.pop(number))
            raise CannotOpen(f"cannot open {path}: it leads to a file of the worker's")
        if number and not self._appends and stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.ftruncate(descriptor, 0)
        os.set_blocking(descriptor, True)

    def say(self, message: str) -> None:
        """Write to the job's file of errors, since its owner may never read the log."""
        if (errors := self.descriptors.get(2)) and os.path.isfile(f"/proc/self/fd/{errors}"):
            with contextlib.suppress(OSError):  # The attempt's error says the same.
                os.write(errors, f"fairq: error: {message}\n".encode(errors="replace"))

    def say_stopped(self, cause: str) -> None:
        """Say so in Slurm's words, which people search such files for."""
        now = time.strftime("%Y-%m-%dT%H:%M:%S")
        self.say(f"*** {self._title} CANCELLED AT {now}{cause and f' DUE TO {cause}'} ***")

    def close(self) -> None:
        close_all([*self.descriptors.values()])


class CannotExecute(Exception):
    """Holds the exit code that a shell would give, and a message."""


class AsUser:
    """This process has the job's rights meanwhile."""

    def __init__(self, identity: Identity | None) -> None:
        self._identity = identity

    def __enter__(self) -> None:
        if self._identity:
            uid, gid, groups = self._identity
            self._own_groups, self._own_gid = os.getgroups(), os.getgid()
            os.setgroups(groups)
            os.setresgid(gid, gid, self._own_gid)
            os.setresuid(uid, uid, 0)

    def __exit__(self, *_: object) -> None:
        if self._identity:
            os.setresuid(0, 0, 0)
            os.setresgid(self._own_gid, self._own_gid, self._own_gid)
            os.setgroups(self._own_groups)


def in_memory(content: bytes) -> int:
    """The descriptor of a file that has no name."""
    descriptor = system_call("memfd_create", b"fairq", MFD_CLOEXEC)
    os.pwrite(descriptor, content, 0)
    return descriptor


def spawn(
    order: Order, console: int | None, files: StreamFiles | None, output: int, status: int | None
) -> int:
    """`status` is where bubblewrap says whether the command began."""
    if console is not None and order.on_terminal:
        output = console
    given = {1: output, 2: output} | ({} if status is None else {STATUS_FD: status})
    if console is not None:
        given[0] = console
    opened, namespace = [], None
    own_umask = own_limits = None
    try:
        if order.identity:  # Or it could not open /dev/stdout and /dev/stderr.
            for stream in (output,) if console is None else (output, console):
                os.fchown(stream, *order.identity[:2])
        # In memory, and not in arguments, since they may hold secrets.
        options = order.sandbox and os.fsencode("\0".join(order.sandbox) + "\0")
        for number, content in ((0, order.stdin), (ARGUMENTS_FD, options)):
            if content:
                opened.append(descriptor := in_memory(content))
                given[number] = descriptor
        if order.rebinds:
            opened.append(namespace := os.open("/proc/self/ns/mnt", os.O_RDONLY))
            _rebind(order.rebinds)
        if order.umask is not None:
            own_umask = os.umask(order.umask)
        with AsUser(order.identity):
            os.chdir(order.cwd)
            if files:
                files.open()
                given |= files.descriptors
            own_limits = order.ulimits and set_soft_limits(order.ulimits)
            return _execute(order, order.argv, given)
    finally:
        if own_limits:
            set_soft_limits(own_limits)
        if own_umask is not None:
            os.umask(own_umask)
        if namespace is not None:
            system_call("setns", namespace, CLONE_NEWNS)
        if order.cwd != order.scratch:  # Or a mount would stay busy.
            os.chdir("/")
        close_all(opened)


def _execute(order: Order, argv: list[str], given: dict[int, int]) -> int:
    env = order.env
    os.putenv("PATH", env.get("PATH", os.defpath))
    actions: list[tuple[object, ...]] = [(os.POSIX_SPAWN_DUP2, o, n) for n, o in given.items()]
    if 0 not in given:
        actions.append((os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0))
    try:
        if order.on_terminal and not order.sandbox:  # A session's leader gets the one it opens.
            actions.append((os.POSIX_SPAWN_OPEN, 0, os.ttyname(given[0]), os.O_RDWR, 0))
            return os.posix_spawnp(argv[0], argv, env, file_actions=actions, setsid=True, **_RESETS)
        return os.posix_spawnp(argv[0], argv, env, file_actions=actions, setpgroup=0, **_RESETS)
    except ValueError:
        raise CannotExecute(127, "the command's first word is empty") from None
    except BlockingIOError:  # Out of processes: not the command's fault.
        raise
    except OSError as error:
        failure = error
    program, is_missing = argv[0], failure.errno == errno.ENOENT
    if failure.errno == errno.ENOEXEC and (path := diagnosis.find(order, program)):
        is_binary = b"\0" in diagnosis.first_line(path)
        if not (is_binary or diagnosis.flaw_of(path)):  # A script with no #!, as a shell runs it.
            return _execute(order, ["/bin/sh", path, *argv[1:]], given)
    if failure.errno == errno.E2BIG:
        raise CannotExecute(126, diagnosis.TOO_LONG)
    if failure.errno in (errno.ENOENT, errno.EACCES, errno.ENOEXEC):
        raise CannotExecute(
            127 if is_missing else 126, diagnosis.of_program(order, program, is_missing)
        )
    raise CannotExecute(126, f"{program}: {failure.strerror}")


def _rebind(paths: tuple[str, ...]) -> None:
    """Bubblewrap runs as the job's user, who may not pass the directories above what it is to
    mount. So root mounts those things nearer, in a namespace that no one else sees."""
    system_call("unshare", CLONE_NEWNS)
    system_call("mount", None, b"/", None, MS_REC | MS_SLAVE, None)
    sources = []
    try:
        for path in paths:
            sources.append(os.open(path, os.O_PATH))
        system_call("mount", b"rebinds", REBIND_ROOT.encode(), b"tmpfs", 0, b"mode=755")
        for number, source in enumerate(sources):
            link, target = f"/proc/self/fd/{source}".encode(), f"{REBIND_ROOT}/{number}".encode()
            if os.path.isdir(link):
                os.mkdir(target)
            else:
                os.mknod(target)
            system_call("mount", link, target, None, MS_BIND | MS_REC, None)
    finally:
        close_all(sources)
