"""A small process that runs one job at a time for its worker, and answers for all that it starts.

It is a subreaper, so whatever a job starts stays its descendant, even after setsid or a double
fork, and a job has ended only when the runner has no child left. Its standard input is a socket
to the worker; if that closes, the worker has died, and the runner kills the job and exits.

It is run as a script, with none of fairq and few imports, because there is one for each job.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

PR_SET_CHILD_SUBREAPER = 36
WORKER = 0
KILL_AGAIN_SECONDS = 0.02
LONGEST_TAIL = 2**20
# Python ignores the first two, and a runner the rest; a job must not inherit that.
IGNORED = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# Scratch directory, log file, argv, environment, cwd, timeout, and (uid, gid, groups).
Identity = tuple[int, int, list[int]]
Order = tuple[str, str, list[str], dict[str, str], str | None, float | None, Identity | None]
# Reason, exit code, error, and the size of the log. The reason `broken` blames the machine.
Outcome = tuple[str, int | None, str | None, int]


def frame(message: Order | None) -> bytes:
    """An order, or None to stop the job."""
    data = marshal.dumps(message)
    return len(data).to_bytes(4) + data


def become_subreaper() -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def processes() -> dict[int, list[tuple[int, int]]]:
    """The children of every process, each with its process group."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as stat:
                _, parent, group, _ = stat.read().rpartition(b")")[2].split(maxsplit=3)
        except (OSError, ValueError):  # It has just ended.
            continue
        children.setdefault(int(parent), []).append((int(name), int(group)))
    return children


def signal_descendants(number: int, spared: frozenset[int] = frozenset()) -> list[int]:
    """Signal whole groups, since that cannot miss a process that is forking. Gives the pids."""
    children = processes()
    found = [child for child in children.get(os.getpid(), ()) if child[0] not in spared]
    for pid, _ in found:
        found += children.get(pid, ())
    own_group = os.getpgrp()
    for target in {pid if group == own_group else -group for pid, group in found}:
        try:  # noqa: SIM105
            os.kill(target, number)
        except (ProcessLookupError, PermissionError):  # Gone, or set-uid: wait for it.
            pass
    return [pid for pid, _ in found]


class Log:
    """Writes the head to a file as it comes, and keeps the tail for the end."""

    def __init__(self, path: str, cap: int) -> None:
        self.size = 0
        self.error: str | None = None
        self._path = path
        self._file = -1
        self._tail_room = min(cap // 2, LONGEST_TAIL)
        self._head_room = cap - self._tail_room
        self._tail = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        room = 0 if self.error else self._head_room - self.size
        self._write(data[:room])
        self._tail += data[room:]
        if (excess := len(self._tail) - self._tail_room) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def close(self) -> None:
        if self._dropped:
            self._write(f"\n[fairq: {self._dropped} bytes of this log were left out]\n".encode())
        self._write(bytes(self._tail))
        if self._file >= 0:
            os.close(self._file)

    def _write(self, data: bytes) -> None:
        try:
            while data:
                if self._file < 0:
                    self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
                written = os.write(self._file, data)
                self.size += written
                data = data[written:]
        except OSError as error:
            self.error = f"the log is incomplete: the worker could not write it: {error.strerror}"


class Scratch:
    """Renaming a directory costs the file system far less than making and removing one, so one
    that a job left as it found it is kept for the next job."""

    def __init__(self) -> None:
        self._kept: str | None = None

    def make(self, path: str) -> None:
        kept, self._kept = self._kept, None
        if kept:
            os.rename(kept, path)
        else:
            os.mkdir(path, 0o700)
        self._as_made = _describe(path)

    def remove(self, path: str) -> None:
        try:
            if _describe(path) == self._as_made and not os.listdir(path):
                os.rename(path, kept := f"{os.path.dirname(path)}/spare-{os.getpid()}")
                self._kept = kept
            else:
                remove_tree(path)
        except FileNotFoundError:  # The job removed it.
            return
        except (OSError, RecursionError) as failure:
            print(f"fairq: cannot remove {path}: {failure}", file=sys.stderr)

    def close(self) -> None:
        if self._kept:
            remove_tree(self._kept)


def _describe(path: str) -> tuple[int, ...]:
    status = os.lstat(path)
    return status.st_ino, status.st_mode, status.st_uid, status.st_gid, status.st_ctime_ns


class Runner:
    def __init__(self, grace: float, log_cap: int) -> None:
        self._grace = grace
        self._log_cap = log_cap
        self._worker_alive = True
        self._scratch = Scratch()
        self._child_ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in IGNORED:
            signal.signal(number, signal.SIG_IGN)
        become_subreaper()
        self._poll = select.poll()
        self._poll.register(WORKER, select.POLLIN)
        self._poll.register(self._child_ended, select.POLLIN)

    def serve(self) -> None:
        while self._worker_alive:
            if order := self._receive():  # Not a stop that came too late for its job.
                outcome = self._run(order)
                try:
                    os.write(WORKER, marshal.dumps(outcome))
                except OSError:
                    if outcome[3]:
                        os.unlink(order[1])
                    break
        self._scratch.close()

    def _receive(self) -> Order | None:
        size = int.from_bytes(self._read(4))
        data = self._read(size)
        return marshal.loads(data) if self._worker_alive else None

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size and self._worker_alive:
            try:
                data += (piece := os.read(WORKER, size - len(data)))
            except ConnectionResetError:
                piece = b""
            self._worker_alive = bool(piece)
        return data

    def _run(self, order: Order) -> Outcome:
        scratch, log_path, argv, env, cwd, timeout, identity = order
        try:
            self._scratch.make(scratch)
        except OSError as failure:
            return "broken", None, f"cannot make {scratch}: {failure.strerror}"[:1000], 0
        log = Log(log_path, self._log_cap)
        output, job_output = os.pipe()
        error: str | None
        try:
            pid = _spawn(argv, env, cwd or scratch, scratch, identity, job_output)
        except _CannotExecute as failure:
            log.add(f"fairq: {failure.args[1]}\n".encode(errors="replace"))
            reason, (code, error) = "exited", failure.args
        except OSError as failure:
            where = f" in {failure.filename}" if failure.filename else ""
            reason, code, error = "error", None, f"cannot start{where}: {failure.strerror}"
        else:
            reason, code, error = self._supervise(pid, output, log, timeout)
        # The writing end stayed open here too, which saves a wake-up when the job closes it.
        os.close(job_output)
        os.close(output)
        log.close()
        self._scratch.remove(scratch)
        return reason, code, (error or log.error or "")[:1000] or None, log.size

    def _supervise(
        self, pid: int, output: int, log: Log, timeout: float | None
    ) -> tuple[str, int | None, str | None]:
        """Copy the job's output until no process of it is left. SIGTERM goes to all of them at a
        stop, at the timeout, or when the first one exits; SIGKILL follows after the grace."""
        reason, status = "", None
        deadline = None if timeout is None else time.monotonic() + timeout
        self._poll.register(output, select.POLLIN)
        children_left = True
        while children_left:
            wait = None if deadline is None else min(max(0, deadline - time.monotonic()), 3600)
            ready = dict(self._poll.poll(None if wait is None else wait * 1000))
            if output in ready:
                log.add(os.read(output, 2**16))
            if self._child_ended in ready:
                os.read(self._child_ended, 4096)
                status, children_left = _reap(pid, status)
            stopped = WORKER in ready and self._receive() is None
            overdue = deadline is not None and time.monotonic() >= deadline
            if stopped and not self._worker_alive:
                self._poll.unregister(WORKER)
                reason, overdue = "cancelled", True
            if not reason and (status is not None or stopped or overdue):
                reason = "exited" if status is not None else "cancelled" if stopped else "timeout"
                if children_left:
                    signal_descendants(signal.SIGTERM)
                    deadline = time.monotonic() + self._grace
            elif overdue and children_left:
                signal_descendants(signal.SIGKILL)
                deadline = time.monotonic() + KILL_AGAIN_SECONDS
        if output in dict(self._poll.poll(0)):
            log.add(os.read(output, 2**20))  # All that a pipe can hold.
        self._poll.unregister(output)

        if reason == "timeout":
            return reason, None, f"timed out after {timeout:g} s"
        if reason == "cancelled" or status is None:
            return reason, None, None
        code = os.waitstatus_to_exitcode(status)
        if code < 0:
            return reason, 128 - code, f"killed by signal {-code} ({signal.strsignal(-code)})"
        return reason, code, None


class _CannotExecute(Exception):
    """Holds the exit code that a shell would give, and a message."""


def _spawn(
    argv: list[str],
    env: dict[str, str],
    cwd: str,
    scratch: str,
    identity: Identity | None,
    output: int,
) -> int:
    # posix_spawn is far cheaper than fork, but can change neither user nor directory. So this
    # process does, for the moment: exec then sets the job's saved ids to the user's as well.
    try:
        if identity:
            uid, gid, groups = identity
            own_groups, own_gid = os.getgroups(), os.getgid()
            os.chown(scratch, uid, gid)
            os.setgroups(groups)
            os.setresgid(gid, gid, own_gid)
            os.setresuid(uid, uid, 0)
        os.chdir(cwd)
        os.putenv("PATH", env["PATH"])
        actions = (
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, output, 1),
            (os.POSIX_SPAWN_DUP2, output, 2),
        )
        try:
            return os.posix_spawnp(
                argv[0], argv, env, file_actions=actions, setpgroup=0, setsigdef=IGNORED
            )
        except (FileNotFoundError, ValueError):
            raise _CannotExecute(127, f"{argv[0]}: command not found") from None
        except OSError as error:
            if isinstance(error, BlockingIOError):  # Out of processes: not the command's fault.
                raise
            raise _CannotExecute(126, f"{argv[0]}: {error.strerror}") from None
    finally:
        os.chdir("/")
        if identity and os.getuid():
            os.setresuid(0, 0, 0)
            os.setresgid(own_gid, own_gid, own_gid)
            os.setgroups(own_groups)


def _reap(pid: int, status: int | None) -> tuple[int | None, bool]:
    """The status of `pid` if it has ended, and whether any child is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                status = ended[1]
    except ChildProcessError:
        return status, False
    return status, True


def remove_tree(path: str) -> None:
    try:
        os.rmdir(path)
    except FileNotFoundError:
        return
    except OSError:
        import shutil  # Only now: most jobs leave nothing, and this import is slow.

        if os.getuid():  # Open what the job made read-only. Root needs no leave.
            os.chmod(path, 0o700)
            for parent, names, _ in os.walk(path):
                for inner in (os.path.join(parent, name) for name in names):
                    if not os.path.islink(inner):
                        os.chmod(inner, 0o700)
        shutil.rmtree(path)


if __name__ == "__main__":
    Runner(float(sys.argv[1]), int(sys.argv[2])).serve()
