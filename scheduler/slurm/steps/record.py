"""Writes down a step as it goes, for `sacct` and `squeue`. The worker takes it to the server, so a
step neither waits for the server nor needs it."""

import json
import os
import time
from contextlib import suppress

from ...model import Json
from ...runtime.step_log import LONGEST_TEXT, NAME
from ...text import hostlist
from .layout import StepNode

# While a step runs, it is written again when its peak has grown by this factor.
GROWTH = 1.1
# Only the end of the file is read, so a step that still runs is also written this often.
REWRITE_SECONDS = 60


class StepRecord:
    """The fields are those of `SrunStep`, in model/details.py."""

    def __init__(self, number: int, name: str, nodes: list[StepNode]) -> None:
        self.number, self._status, self._written_peak = number, 0, 0
        hosts = hostlist.compress(node.name for node in nodes)
        self._fields: Json = {
            "number": number,
            "name": name.encode(errors="replace").decode()[:LONGEST_TEXT],
            "hosts": hosts if len(hosts) <= LONGEST_TEXT else f"{hosts[: LONGEST_TEXT - 1]}+",
            "nodes": len(nodes),
            "tasks": sum(node.tasks for node in nodes),
            "cpus": sum(len(node.cpus) for node in nodes),
            "began": round(time.time(), 3),
            "cpu_seconds": 0,
            "peak_memory": 0,
        }
        self._write()

    def _write(self) -> None:
        self._written_peak, self._written_at = self._fields["peak_memory"], time.monotonic()
        # A full disk must not fail a step that works. It is then missing from `sacct`.
        with suppress(OSError), open(f"{os.environ['FAIRQ_IO']}/{NAME}", "ab", 0) as file:
            file.write(json.dumps(self._fields).encode() + b"\n")

    def note_peak(self, peak: int) -> None:
        self._fields["peak_memory"] = max(self._fields["peak_memory"], peak)
        is_due = time.monotonic() > self._written_at + REWRITE_SECONDS
        if is_due or peak > GROWTH * self._written_peak:
            self._write()

    def note_task(self, status: int | None, cpu_seconds: float, peak: int) -> None:
        """As in Slurm, the step's status is the highest exit code, or else a signal."""
        status = 1 if status is None else status
        self._status = max(self._status, status, key=lambda each: (each > 0, abs(each)))
        self._fields["cpu_seconds"] = round(self._fields["cpu_seconds"] + cpu_seconds, 3)
        self._fields["peak_memory"] = max(self._fields["peak_memory"], peak)

    def end(self, status: int) -> None:
        """A `status` other than 0 overrides that of the tasks."""
        status = status or self._status
        self._fields |= {"exit_code": max(0, status), "signal": max(0, -status)}
        self._fields["ended"] = round(time.time(), 3)
        self._write()
