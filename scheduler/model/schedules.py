"""A schedule, and the times at which its cron line fires."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from .clock import format_time, to_ms
from .decoding import decode
from .errors import invalid
from .specs import BatchSpec, JobSpec

IfMissed = Literal["latest", "skip", "all"]
IfRunning = Literal["skip", "wait", "submit"]

_NICKNAMES = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}


@cache
def _zones() -> set[str]:
    from zoneinfo import available_timezones

    return available_timezones() - {"localtime"}  # Which may differ from server to server.


class ScheduleChanges(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What is left out stays. A new schedule needs `cron` and `batch`."""

    cron: Annotated[str, Meta(max_length=255)] | None = None
    zone: Annotated[str, Meta(max_length=64)] | None = None
    batch: Raw | UnsetType = UNSET
    if_missed: IfMissed | None = None
    if_running: IfRunning | None = None
    paused: bool | None = None


class Schedule(Struct):
    """A row of `schedules`, without its batch."""

    user: str
    name: str
    cron: str = ""
    zone: str = "UTC"
    if_missed: IfMissed = "latest"
    if_running: IfRunning = "skip"
    due: int | None = None
    last_firing: int | None = None
    last_outcome: str | None = None
    last_batch: int | None = None

    @property
    def key(self) -> str:
        return f"{self.user}/{self.name}"

    def firings_after(self, ms: int) -> Iterator[int]:
        from zoneinfo import ZoneInfo  # The command line is spared these.

        from cronsim import CronSim, CronSimError

        line = _NICKNAMES.get(self.cron.strip().lower(), self.cron)
        if len(line.split()) != 5:
            fields = "minute, hour, day of the month, month and day of the week"
            raise invalid("cron", f"must have five fields, as in '0 2 * * *': {fields}")
        if self.zone not in _zones():
            raise invalid("zone", f"expected one written as Europe/Berlin is, not {self.zone!r}")
        zone = ZoneInfo(self.zone)
        line = re.sub(r"(?i)(?<!sun)-sun\b", "-7", line)  # At the end of a range, Sunday is last.
        try:
            moments = CronSim(line, datetime.fromtimestamp(ms // 1000, zone))
        except CronSimError as error:
            remedy = ": a range must rise, so write FRI-MON as FRI-SUN,MON" * ("-" in line)
            raise invalid("cron", f"{str(error).lower()} in {self.cron!r}{remedy}") from None
        for at in map(to_ms, moments):
            if at > ms:  # As summer time begins or ends, it may give one again.
                yield (ms := at)

    def next_after(self, ms: int) -> int | None:
        return next(self.firings_after(ms), None)


class Firing(Struct):
    """It stands for all from `due` up to `at`."""

    name: str
    due: int
    at: int
    next_due: int | None


_batch, _job = msgspec.json.Decoder(BatchSpec), msgspec.json.Decoder(JobSpec)


def checked_batch(sent: Raw) -> Raw:
    """Written anew, so that nothing is stored which was not read."""
    spec = decode(_batch, sent, "batch")
    for field in ("not_before", "resume", "rerun", "seen"):
        if getattr(spec, field):
            raise invalid(f"batch.{field}", "would be the same at each firing: leave it out")
    if not spec.jobs:
        raise invalid("batch.jobs", "must have a job")
    spec.jobs = [_raw(decode(_job, job, f"jobs[{n}]")) for n, job in enumerate(spec.jobs)]
    return _raw(spec)


def batch_for(stored: bytes | Raw, name: str, at: int) -> BatchSpec:
    """What the schedule of this name submits for its firing at that time."""
    spec, moment = _batch.decode(stored), str(format_time(at))
    spec.name = spec.name or name
    spec.attributes = (spec.attributes or {}) | {"schedule": name, "firing": moment}
    for index, job in enumerate(map(_job.decode, spec.jobs)):
        job.exported = (job.exported or {}) | {"FAIRQ_FIRING": moment}
        spec.jobs[index] = _raw(job)
    return spec


def _raw(spec: Struct) -> Raw:
    return Raw(msgspec.json.encode(spec))
