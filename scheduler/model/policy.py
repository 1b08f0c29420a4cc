"""An operator's policy: time limits, QOS and reservations."""

from collections.abc import Container, Mapping
from itertools import count
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, field

from .clock import checked_ms, to_ms
from .decoding import parse_field
from .errors import invalid
from .quantities import format_duration, parse_cpu
from .resources import CPU, GPUS, ONE_GPU, Resources
from .settings import Cap, Caps, PoolSettings, parse_timeouts
from .specs import Instances, Moment, Name, Quantity

MOST_QOS = MOST_RESERVATIONS = 1_000
MOST_WINDOWS = 64
FOR_GOOD = 2**62

Reason = Annotated[str, Meta(max_length=1000)]


class QosSettings(Caps):
    """Its caps are for each user. With neither `users` nor `projects`, everyone may use it."""

    default_timeout: Quantity | None = None
    max_timeout: Quantity | None = None
    rank: Annotated[int, Meta(ge=-(10**9), le=10**9)] = 0
    preemptible: bool = False
    users: list[Name] | None = None
    projects: list[Name] | None = None

    def __post_init__(self) -> None:
        self.caps()
        parse_timeouts(self.default_timeout, self.max_timeout)


class TimeLimits(NamedTuple):
    """What holds for a job, in milliseconds. `whose` names the pool or QOS that sets the `most`."""

    default: int | None
    most: int | None
    whose: str

    @classmethod
    def of(cls, name: str, pool: PoolSettings, qos: "Qos | None") -> "TimeLimits":
        """Each limit of a QOS takes the place of the pool's, so that it can also allow more."""
        default, most = parse_timeouts(pool.default_timeout, pool.max_timeout)
        whose = f"pool {name}"
        if qos:
            own = parse_timeouts(qos.settings.default_timeout, qos.settings.max_timeout)
            default, most = own[0] or default, own[1] or most
            whose = f"QOS {qos.name}" if own[1] else whose
        return cls(min(filter(None, (default, most)), default=None), most, whose)

    def check(self, field: str, timeout: int | None) -> None:
        if self.most and (timeout is None or timeout > self.most):
            has = f"{format_duration(timeout)} is too long" if timeout else "the job has none"
            most = f"the max_timeout of {self.whose} is {format_duration(self.most)}"
            raise invalid(field, f"{has}: {most}", "job_too_large")


class Qos(NamedTuple):
    name: str
    settings: QosSettings

    @classmethod
    def among(cls, known: Mapping[str, QosSettings], name: str | None) -> "Qos | None":
        if name and name not in known:
            there = f"; there are {', '.join(sorted(known)[:20])}" if known else ""
            raise invalid("qos", f"there is no QOS {name}{there}")
        return cls(name, known[name]) if name else None


def _check_times(start: Moment | None, until: Moment | None) -> None:
    if start and until and until <= start:
        raise invalid("until", "must be later than from")
    for name, moment in (("from", start), ("until", until)):
        if moment:
            checked_ms(name, moment)


class ReservationSettings(Struct, forbid_unknown_fields=True):
    """It keeps `instances`, or an amount of `cores` and `gpus`, for its `users` and `projects`.
    One for nobody is maintenance, and only that may name neither, for the whole pool."""

    pool: Name = "default"
    instances: Instances = ()
    cores: Quantity | None = None
    gpus: Cap | None = None
    start: Moment | None = field(name="from", default=None)
    until: Moment | None = None
    users: list[Name] = []
    projects: list[Name] = []
    lend: bool = False
    reason: Reason | None = None

    def __post_init__(self) -> None:
        _check_times(self.start, self.until)
        if self.instances and self.amount:
            raise invalid("instances", "cannot go with cores or gpus: clear one or the other")

    @property
    def span(self) -> range:
        start, until = self.start, self.until
        return range(to_ms(start) if start else 0, to_ms(until) if until else FOR_GOOD)

    @property
    def amount(self) -> Resources:
        cpu = 0 if self.cores is None else parse_field("cores", parse_cpu, self.cores)
        amounts = {CPU: cpu, GPUS: (self.gpus or 0) * ONE_GPU}
        return Resources({name: amount for name, amount in amounts.items() if amount})

    @property
    def is_whole_pool(self) -> bool:
        return not (self.instances or self.cores or self.gpus)

    @property
    def is_for_nobody(self) -> bool:
        return not (self.users or self.projects)

    @property
    def is_window(self) -> bool:
        """Whether it is among its pool's `maintenance`."""
        is_plain = self.is_for_nobody and not (self.lend or self.cores or self.gpus)
        return bool(is_plain and self.start and self.until)


def overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


class Window(Struct, forbid_unknown_fields=True):
    """A reservation for nobody, as its pool shows it. Without `instances` it is for all of them.
    Its `name` is given to it."""

    start: Moment = field(name="from")
    until: Moment
    reason: Reason | None = None
    instances: Instances = ()
    name: Name | None = None

    def __post_init__(self) -> None:
        _check_times(self.start, self.until)

    def in_pool(self, pool: str) -> ReservationSettings:
        return ReservationSettings(
            pool, self.instances, start=self.start, until=self.until, reason=self.reason
        )


def windows_of(pool: str, reservations: Mapping[str, ReservationSettings]) -> list[Window]:
    windows = (
        Window(each.start, each.until, each.reason, each.instances, name)
        for name, each in reservations.items()
        if each.pool == pool and each.is_window and each.start and each.until
    )
    return sorted(windows, key=lambda window: window.start)


def name_for_window(taken: Container[str]) -> str:
    return next(name for name in map("maintenance-{}".format, count(1)) if name not in taken)


class PoolAsShown(PoolSettings):
    """A PUT of `maintenance` replaces all the pool's windows."""

    maintenance: Annotated[list[Window], Meta(max_length=MOST_WINDOWS)] = []
