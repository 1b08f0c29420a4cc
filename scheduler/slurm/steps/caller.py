"""The head of the `srun` script, which has the job's resident run the step if there is one.

Importing takes most of a short step's time. So this file is copied into the script, which starts
Python without `site`, and it uses only modules that are written in C.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import posix
import sys

# A script may be older than the package, so a change of what the two ends say needs a new name.
SOCKET = ".srun-1"
# The resident says that it has taken the step. Then each byte comes with a number: a signal to pass
# on from now, or the exit code.
TAKEN, CATCH, EXIT = b"t", b"c", b"x"


def is_plain_step() -> bool:
    """A terminal, or a descriptor that a word names, is of use only to this process."""
    return (
        {b"FAIRQ_IO", b"SLURMD_NODENAME"} <= posix.environ.keys()
        and b"SLURM_STEP_ID" not in posix.environ
        and not any(map(posix.isatty, range(3)))
        and not any("/dev/fd/" in word or "/proc/" in word for word in sys.argv)
    )


def address_in(directory: int) -> str:
    """The directory's own path may be too long for a socket's."""
    return f"/proc/self/fd/{directory}/{SOCKET}"


def _hand_over() -> _socket.socket | None:
    for stream in range(3):
        posix.fstat(stream)  # Or one of our own descriptors would be sent for a closed stream.
    posix.umask(umask := posix.umask(0))
    words = [word.encode(sys.getfilesystemencoding(), "surrogateescape") for word in sys.argv]
    directories = [posix.open(path, posix.O_PATH) for path in (".", posix.environ[b"FAIRQ_IO"])]
    passed = b"".join(each.to_bytes(4, sys.byteorder) for each in (0, 1, 2, directories[0]))
    resident = _socket.socket(_socket.AF_UNIX)
    resident.connect(address_in(directories[1]))
    resident.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, passed)])
    resident.sendall(marshal.dumps((words, posix.environ, umask)))
    return resident if resident.recv(1) == TAKEN else None


def _follow(resident: _socket.socket) -> int:
    """The resident's fork holds the step's cores until it has ended, and so closed its end."""

    def pass_on(number: int, _: object) -> None:
        resident.send(bytes([number]))

    code = 128 + _signal.SIGKILL
    try:
        while said := resident.recv(2, _socket.MSG_WAITALL):
            if said.startswith(CATCH):
                _signal.signal(said[1], pass_on)
            else:
                code = said[1]
    except ConnectionError:  # A signal came as the step ended.
        pass
    except KeyboardInterrupt:
        code = 128 + _signal.SIGINT
    return int(code)


def run_by_resident() -> None:
    """It returns only if this process must run the step itself."""
    try:
        resident = _hand_over() if is_plain_step() else None
    except OSError:  # There is no resident yet, or it has just left.
        return
    if resident:
        posix._exit(_follow(resident))
