"""How a runner outlives its worker. The next one finds it by a socket in their directory, or else
finds the report that it has left there."""

import _socket
import marshal
import os
import sys
import time

from .protocol import REPORT_SUFFIX, Order, Outcome, Report

# A runner is at most one job ahead of what its worker has stored, so two outcomes can be at risk.
OUTCOMES_KEPT = 2


class Handover:
    """`listener` is None if the socket could not be made."""

    def __init__(self, path: str) -> None:
        self._path, self.has_warned = path, False
        self._ended: list[tuple[bytes, tuple[object, ...], float]] = []
        self.listener: _socket.socket | None = _socket.socket(_socket.AF_UNIX)
        umask = os.umask(0o177)
        try:
            os.chdir(os.path.dirname(path))  # A socket's address is too short for a whole path.
            self.listener.bind(os.path.basename(path))
            self.listener.listen()
        except OSError as error:
            _complain(f"no later worker can take over from this one: {path}", error)
            self.listener = None
        os.chdir("/")
        os.umask(umask)

    def note(self, order: Order, outcome: Outcome) -> None:
        self.has_warned = False
        if order.memo:
            self._ended.append((order.memo, tuple(outcome), time.monotonic()))
            del self._ended[:-OUTCOMES_KEPT]

    def accept(self) -> int:
        assert self.listener
        return int(self.listener._accept()[0])  # type: ignore[attr-defined]

    def report(self, runs: bytes | None) -> Report:
        return Report(os.getpid(), runs, self._ended, self.has_warned)

    def close(self, leaves_report: bool) -> None:
        """A socket that stays tells the next worker that something is unaccounted for."""
        if not self.listener:
            return
        try:
            if leaves_report and self._ended:
                flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
                with open(os.open(self._path + REPORT_SUFFIX, flags, 0o600), "wb") as file:
                    file.write(marshal.dumps(tuple(self.report(None))))
            os.unlink(self._path)
        except FileNotFoundError:  # The directory has been removed.
            pass
        except OSError as error:
            _complain(f"cannot leave a report beside {self._path}", error)
        self.listener.close()


def _complain(what: str, error: OSError) -> None:
    print(f"fairq: {what}: {error.strerror}", file=sys.stderr)
