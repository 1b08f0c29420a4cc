"""What admins set on users, projects, pools and volumes. policy.py has QOS and reservations."""

from functools import partial
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from .decoding import convert, parse_field
from .errors import invalid
from .provisioning import Ec2, Elastic, InstanceSettings, Static, lifetime_of, working_life
from .quantities import MAX_CPU, MAX_SIZE, parse_cpu, parse_duration, parse_size
from .resources import CPU, GPUS, MEMORY, ONE_GPU, SLOTS, Resources
from .specs import Counts, Name, Network, Quantity
from .states import ADMINS, EVERYONE, UNIX_USERS

Weight = Annotated[float, Meta(ge=0.001, le=1_000_000)]
Money = Annotated[float, Meta(ge=0, le=1e15)]
Count = Annotated[int, Meta(ge=0, le=100_000)]
Cap = Annotated[int, Meta(ge=0, le=1_000_000_000)]
MOST_GPUS = 1024


CAP_NAMES = {CPU: "max_cores", GPUS: "max_gpus", SLOTS: "max_running"}


def parse_timeouts(default: Quantity | None, most: Quantity | None) -> list[int | None]:
    """The `default_timeout` and `max_timeout` of a pool or a QOS, in milliseconds."""
    found = [
        None if value is None else parse_field(name, parse_duration, value)
        for name, value in (("default_timeout", default), ("max_timeout", most))
    ]
    if found[0] and found[1] and found[0] > found[1]:
        raise invalid("default_timeout", f"is more than max_timeout, {most}")
    return found


class Caps(Struct, forbid_unknown_fields=True):
    max_cores: Quantity | None = None
    max_gpus: Cap | None = None
    max_running: Cap | None = None

    def caps(self) -> dict[str, int]:
        """The most that may be held of each resource that has a cap. 0 holds jobs back."""
        cpu = None if self.max_cores is None else 0
        if self.max_cores not in (None, 0, "0"):
            cpu = parse_field("max_cores", parse_cpu, self.max_cores)
        caps = {CPU: cpu, GPUS: self.max_gpus and self.max_gpus * ONE_GPU, SLOTS: self.max_running}
        return {name: most for name, most in caps.items() if most is not None}


class _PrincipalSettings(Caps):
    weight: Weight = 1.0
    max_storage: Quantity | None = None

    def __post_init__(self) -> None:
        self.caps()
        if self.max_storage is not None:
            parse_field("max_storage", parse_size, self.max_storage)


class ProjectSettings(_PrincipalSettings):
    members: list[Name] = []
    budget: Money | None = None
    status: Literal["open", "closed", "deleted"] = "open"
    parent: Name | None = None
    budget_period: Literal["all", "month"] = "all"
    on_budget: Literal["cancel", "hold"] = "cancel"


class ProjectAsShown(ProjectSettings):
    """A GET gives `spent`, and a PUT `removed_members`."""

    spent: float = 0
    removed_members: list[Name] = []


class ProjectPatch(ProjectAsShown):
    """What is only shown is ignored, so that any answer can be put back."""

    add_members: list[Name] = []
    remove_members: list[Name] = []


class UserSettings(_PrincipalSettings):
    admin: bool = False
    unix_user: Name | None = None
    default_project: Name | None = None
    require_project: bool = False
    # Their tokens, sign-on and schedules do not work, and they have no unfinished jobs.
    disabled: bool = False
    # Who may sign on as this user: ISSUER#SUB.
    subject: Annotated[str, Meta(min_length=1, max_length=1024)] | None = None

    @property
    def trust_needed(self) -> int:
        if self.admin:
            return ADMINS
        return UNIX_USERS if self.unix_user else EVERYONE


class Rates(Struct, forbid_unknown_fields=True, frozen=True):
    core_hour: Money = 0.0
    gib_hour: Money = 0.0
    gpu_hour: Money = 0.0

    def for_an_hour(self, held: Resources) -> float:
        cores, gib, gpus = held[CPU] / 1000, held[MEMORY] / 2**30, held[GPUS] / ONE_GPU
        return cores * self.core_hour + gib * self.gib_hour + gpus * self.gpu_hour


class PoolSettings(Struct, forbid_unknown_fields=True):
    provider: Static | Elastic = field(default_factory=Static)
    instance: InstanceSettings = field(default_factory=InstanceSettings)
    min_instances: Count = 0
    max_instances: Count = 10
    idle_timeout: Quantity = "5m"
    boot_timeout: Quantity = "1h"
    creations_per_minute: Annotated[int, Meta(ge=1, le=100_000)] = 120
    private: bool = False
    rollout: Literal["rolling", "blue-green"] = "rolling"
    max_replacing: Annotated[int, Meta(ge=1, le=100_000)] = 2
    drained: bool = False
    users: list[Name] | None = None
    projects: list[Name] | None = None
    memory_per_core: Quantity | None = None
    disk: Quantity | None = None
    shared_filesystem: bool = False
    rates: Rates = Rates()
    half_life: Quantity = "1d"
    starvation_age: Quantity = "1d"
    reservation_timeout: Quantity = "30m"
    max_reserved: Annotated[float, Meta(ge=0, le=1)] = 0.25
    resources: Counts = {}
    network: Network | None = None
    default_timeout: Quantity | None = None
    max_timeout: Quantity | None = None

    def __post_init__(self) -> None:
        parse_timeouts(self.default_timeout, self.max_timeout)
        parse_field("half_life", partial(parse_duration, allow_zero=True), self.half_life)
        parse_field("idle_timeout", partial(parse_duration, allow_zero=True), self.idle_timeout)
        for name in ("starvation_age", "reservation_timeout", "boot_timeout"):
            parse_field(name, parse_duration, getattr(self, name))
        for name in ("memory_per_core", "disk"):
            if (size := getattr(self, name)) is not None:
                parse_field(name, parse_size, size)

    def default_memory(self, cpu: int) -> int:
        """The memory of a job that names none. 0 is no limit."""
        if self.memory_per_core is None:
            return 0
        return min(parse_size(self.memory_per_core) * cpu // 1000, MAX_SIZE)

    @property
    def largest_instance(self) -> Resources | None:
        """The most that the pool can create. What its settings leave open is unbounded."""
        if isinstance(self.provider, Static):
            return None
        size = self.instance
        types = self.provider.types_for(*size.least) if isinstance(self.provider, Ec2) else ()
        if types and not self.private:  # What each has for certain, whichever type it comes to be.
            amounts = map(min, zip(*(kind.amounts for kind in types), strict=True))
            return Resources(Resources.of(*amounts) | size.resources)
        largest = Resources.of(
            parse_cpu(size.cpu) if size.cpu else MAX_CPU if self.private else 1000,
            parse_size(size.memory) if size.memory else MAX_SIZE,
            MOST_GPUS if self.private and size.gpus is None else size.gpus or 0,
        )
        return Resources(largest | size.resources)

    @property
    def instance_sizes(self) -> list[Resources]:
        """A job must fit one of these for the pool to create an instance for it."""
        if (largest := self.largest_instance) is None:
            return []
        if not (isinstance(self.provider, Ec2) and self.private):
            return [largest]
        most = (largest[CPU], largest[MEMORY], largest[GPUS] // ONE_GPU)
        sizes = (map(min, most, kind.amounts) for kind in self.provider.instance_types)
        return [Resources(Resources.of(*size) | self.instance.resources) for size in sizes]

    @property
    def longest_timeout(self) -> int | None:
        """The longest job for which an instance that the pool creates has time."""
        lifetime = lifetime_of(self.provider)
        return lifetime and working_life(lifetime)

    def check_as_a_whole(self, provider_is_new: bool) -> None:
        if self.min_instances > self.max_instances:
            raise invalid("min_instances", f"is more than max_instances, {self.max_instances}")
        if self.private and isinstance(self.provider, Static):
            raise invalid("private", "needs a provider that can create instances")
        if provider_is_new and not isinstance(self.provider, Static):
            self.provider.check()
        provider, least = self.provider, self.instance.least
        if isinstance(provider, Ec2) and not (self.private or provider.types_for(*least)):
            raise invalid("instance", "none of the provider's instance_types is that large")


_ABSOLUTE = "a path of up to 1,024 characters that begins with /, with no ~ or variable for that"
AbsolutePath = Annotated[str, Meta(pattern=r"^/[^\x00]*$", max_length=1024, description=_ABSOLUTE)]


class VolumeSettings(Struct, forbid_unknown_fields=True):
    """A directory of the workers' machines. Jobs see it at `mount`, by default its own path."""

    path: AbsolutePath = ""
    mount: AbsolutePath | None = None
    read_only: bool = True
    users: list[Name] = []
    projects: list[Name] = []

    def __post_init__(self) -> None:
        parts = [part for part in (self.mount or self.path).split("/") if part not in ("", ".")]
        if self.path and (not parts or ".." in parts or parts[0] in ("io", "proc", "dev")):
            raise invalid("mount", "cannot be /, lie in /io, /proc or /dev, or contain ..")


Settings = TypeVar("Settings", bound=Struct)


def merge(current: Settings, patch: dict[str, Any]) -> Settings:
    """Apply a PUT: a field left out stays, and null restores its default."""
    stored = msgspec.to_builtins(current)
    fields = {name: value for name, value in stored.items() if value != ""} | patch
    known = current.__struct_encode_fields__
    kept = {name: value for name, value in fields.items() if value is not None or name not in known}
    merged: Settings = convert(kept, type(current))
    return merged
