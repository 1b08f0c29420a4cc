"""Looks at the files that a command names, before and after it runs, with the job's own rights."""

import os
import time

from ...storage import states
from .diagnosis import first_line
from .protocol import Order
from .spawning import AsUser

_OF_THE_SYSTEM = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")


class FileWatch:
    def __init__(self, order: Order) -> None:
        self._identity, self._began = order.identity, states.file_clock()
        with AsUser(self._identity):
            self._names = dict.fromkeys(_scripts_in_path(order), "r") | (order.names or {})
            self._before = states.look(self._names)

    def finish(self) -> tuple[int, int, list[states.Use]] | None:
        """The end is noted first, so that the last job to end also sees a shared file last."""
        ended = time.time_ns()
        with AsUser(self._identity):
            uses = states.uses_of(self._names, self._before, self._began)
        return (self._began, ended, uses) if uses else None


def _scripts_in_path(order: Order) -> list[str]:
    """Scripts are edited as a pipeline grows. Compiled programs are taken to be the machine's."""
    folders = [f for f in order.env.get("PATH", "").split(":") if f not in _OF_THE_SYSTEM]
    found = []
    for program in order.programs or ():
        paths = (os.path.join(order.cwd, folder, program) for folder in folders)
        path = next((path for path in paths if os.access(path, os.X_OK)), None)
        is_own = path and not path.startswith(order.env.get("FAIRQ_IO", "\0"))
        if path and is_own and first_line(path).startswith(b"#!"):
            found.append(os.path.normpath(path))
    return found
