"""Runs a further command inside a running job: in its groups, account and sandbox."""

import contextlib
import fcntl
import os
import select
import signal
import termios
import time
import warnings  # noqa: F401 (os.execvpe imports it, and by then the files are the job's)
from typing import NoReturn

from .limits import JobLimits
from .protocol import Exec, Order
from .spawning import IGNORED, restore_scheduling
from .tree import init_beneath, processes, system_call

# How long to wait for a sandbox that is still being set up.
SETUP_SECONDS = 5
# From SIGHUP to SIGKILL, once the client has gone.
HANG_UP_SECONDS = 2
NS_GET_USERNS = 0xB701
PR_SET_DUMPABLE, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 4, 24, 38
_STATUS = 3


def start(
    command: Exec, descriptors: list[int], job: Order, job_pid: int, limits: JobLimits
) -> int:
    """Forks a watcher, which enters the job, runs the command and reports its exit code. Gives the
    watcher's pid."""
    if watcher := os.fork():
        return watcher
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for number, copy in enumerate([fcntl.fcntl(d, fcntl.F_DUPFD, 4) for d in descriptors]):
            os.dup2(copy, number, inheritable=number != _STATUS)
        os.closerange(_STATUS + 1, os.sysconf("SC_OPEN_MAX"))
        try:
            limits.join()
            restore_scheduling()
            _enter(job, job_pid)
            pid = os.fork()
            if pid == 0:
                _execute(command, job)
            code = _watch(pid)
        except OSError as error:
            os.write(2, f"fairq: cannot enter the job: {error.strerror}\n".encode())
            code = 126
        os.write(_STATUS, bytes([code]))
    finally:
        os._exit(0)


def _enter(job: Order, job_pid: int) -> None:
    """What is forked afterwards is inside."""
    namespaces, root = _open_sandbox(job_pid) if job.is_contained else ([], None)
    if job.identity:
        uid, gid, groups = job.identity
        for stream in range(3):  # The job must own them to open /dev/stdout.
            os.fchown(stream, uid, gid)
        os.setgroups(groups)
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, uid)
    for namespace in namespaces:
        system_call("setns", namespace, 0)
    if root is not None:
        os.fchdir(root)
        os.chroot(".")
        system_call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        with contextlib.suppress(OSError):  # This kernel may have fewer capabilities.
            for capability in range(64):
                system_call("prctl", PR_CAPBSET_DROP, capability, 0, 0, 0)
    # This is a copy of the runner, whose memory has had other jobs' secrets.
    system_call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)


def _open_sandbox(maker: int) -> tuple[list[int], int]:
    """Its namespaces in the order to join them, and its root. Until its command has started, the
    host's files are still mounted there."""
    deadline = time.monotonic() + SETUP_SECONDS
    while True:
        children = processes()
        init = init_beneath(children, maker)
        if init in children:
            break
        if time.monotonic() > deadline:
            raise OSError(0, "its command is not running")
        time.sleep(0.02)
    namespaces, within = [], os.stat("/proc/self/ns/user")
    for name in ("net", "mnt", "pid", "ipc", "user"):
        namespace = os.open(f"/proc/{init}/ns/{name}", os.O_RDONLY)
        if os.path.samestat(os.fstat(namespace), os.stat(f"/proc/self/ns/{name}")):
            continue
        # Each may belong to a user namespace above the job's own, and can be joined only from that.
        owner = namespace if name == "user" else fcntl.ioctl(namespace, NS_GET_USERNS)
        if not os.path.samestat(os.fstat(owner), within):
            namespaces.append(owner)
            within = os.fstat(owner)
        if name != "user":
            namespaces.append(namespace)
    return namespaces, os.open(f"/proc/{init}/root", os.O_RDONLY)


def _execute(command: Exec, job: Order) -> NoReturn:
    code = 126
    try:
        os.setsid()
        if command.on_terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for number in IGNORED:
            signal.signal(number, signal.SIG_DFL)
        if job.umask is not None:
            os.umask(job.umask)
        os.chdir(job.inner_cwd or job.cwd)
        os.execvpe(command.argv[0], command.argv, (job.inner_env or job.env) | command.env)
    except (OSError, ValueError) as error:
        code = 127 if isinstance(error, FileNotFoundError) else code
        cause = error.strerror if isinstance(error, OSError) else error
        os.write(2, os.fsencode(f"fairq: {command.argv[0]}: {cause}\n"))
    finally:
        os._exit(code)


def _watch(pid: int) -> int:
    """Its exit code, as a shell gives it."""
    seconds = 0.002
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        seconds = min(2 * seconds, 0.1)
        if select.select([_STATUS], [], [], seconds)[0]:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGHUP)
                time.sleep(HANG_UP_SECONDS)
                os.killpg(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code
