"""A real command on a real terminal, at which a test types."""

import fcntl
import os
import re
import select
import termios

from fairq.worker.attempts.console import resize

from .processes import FAIRQ
from .waiting import until


class Terminal:
    def __init__(self, cluster, env, *arguments):
        self._ours, self._theirs = os.openpty()
        self.resize(30, 100)
        self.process = cluster.spawn(
            *(FAIRQ, *arguments),
            env=env | {"TERM": "vt100"},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self._unread = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._ours)
        os.close(self._theirs)

    @property
    def is_raw(self):
        return not termios.tcgetattr(self._theirs)[3] & termios.ICANON

    def resize(self, rows, columns):
        resize(self._ours, rows, columns)

    def type(self, keys):
        until(lambda: self.is_raw)
        os.write(self._ours, keys.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern, self._unread)):
            assert select.select([self._ours], [], [], 60)[0], self._unread
            self._unread += os.read(self._ours, 2**16).decode(errors="replace")
        self._unread = self._unread[found.end() :]
        return found

    def ask(self, command):
        """The one line that it prints."""
        self.type(f'echo "<$({command})>"\n')
        return self.expect(r"<([^$>]*)>")[1]
