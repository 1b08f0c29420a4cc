"""Where a pool's instances come from, and what they are like."""

import re
from operator import ge
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from .decoding import convert, parse_field
from .errors import invalid
from .quantities import parse_cpu, parse_duration, parse_size
from .specs import Counts, Label, Labels, Quantity
from .variables import names_in

_WORD = "text of 1 to 1,024 characters, none of them a NUL"
Word = Annotated[str, Meta(pattern=r"^[^\x00]+$", max_length=1024, description=_WORD)]
Words = Annotated[tuple[Word, ...], Meta(max_length=64)]

# The form of the names that fairq gives; and the label by which a VM's worker tells its type.
INSTANCE_NAME = re.compile(r"[a-z0-9-]{1,30}-(?!\d+$)[0-9a-f]{10}")
INSTANCE_TYPE = "instance_type"
LONGEST_DRAIN_MS = 600_000
# What a machine needs for the worker itself, beside what it offers to jobs.
WORKER_MEMORY = 256 * 2**20


class _Provider(Struct, tag_field="kind", forbid_unknown_fields=True, omit_defaults=True):
    pass


class Static(_Provider, tag="static"):
    """Workers join by hand."""


class _Elastic(_Provider):
    """`command` starts fairq on an instance, and `worker_args` are further flags of its worker."""

    command: Words = ()
    worker_args: Words = ()

    def check(self) -> None:
        """Unless `command` starts a shell, none reads these words. The worker itself expands the
        variables of its paths, and Kubernetes `$(NAME)`."""
        flags = () if self.command[1:] else self.worker_args
        words = {
            "command": self.command[:1],
            "worker_args": [re.sub(r"(?:^|\0)--(?:dir|hide)[=\0][^\0]*", "", "\0".join(flags))],
            "sbatch_args": getattr(self, "sbatch_args", ()),
            **{name: [getattr(self, name, None) or ""] for name in ("log_directory", "kubeconfig")},
        }
        for name, given in words.items():
            for variable in (found for word in given for found in names_in(word)):
                if not (variable[0] == "(" and isinstance(self, Kubernetes)):
                    cause = (
                        f"${variable} would stay as it is, since no shell reads it: write it out"
                    )
                    raise invalid(f"provider.{name}", cause)


class Local(_Elastic, tag="local"):
    @property
    def scope(self) -> "Local":
        """Only what it takes to find instances again."""
        return Local()


class Slurm(_Elastic, tag="slurm"):
    partition: Word | None = None
    account: Word | None = None
    time_limit: Quantity = "4h"
    sbatch_args: Words = ()
    log_directory: Word | None = None

    def __post_init__(self) -> None:
        if parse_field("provider.time_limit", parse_duration, self.time_limit) < 60_000:
            raise invalid("provider.time_limit", "Slurm counts in minutes: give at least 1m")

    @property
    def scope(self) -> "Slurm":
        cluster = self.given("-M", "--clusters", "--cluster")
        flags = (f"--clusters={cluster}",) if cluster else ()
        return Slurm(log_directory=self.log_directory, sbatch_args=flags)

    def given(self, *spellings: str) -> str | None:
        """The value of an option among `sbatch_args`."""
        names = "|".join(f"{s}[=\0]" if s.startswith("--") else f"{s}\0?" for s in spellings)
        values = re.findall(f"\0(?:{names})([^\0]+)", "\0".join(("", *self.sbatch_args)))
        return values[-1] if values else None


class _Container(Struct):
    image: str = ""
    env: list[dict[str, Any]] = []
    resources: dict[str, dict[str, Any]] = {}


class _PodSpec(Struct):
    containers: Annotated[list[_Container], Meta(min_length=1)] = field(
        default_factory=lambda: [_Container()]
    )


class _PodMetadata(Struct):
    labels: dict[str, str] = {}


class _Pod(Struct, forbid_unknown_fields=True, rename={"api_version": "apiVersion"}):
    """The parts of a template that fairq adds to."""

    api_version: str = ""
    kind: str = ""
    metadata: _PodMetadata = field(default_factory=_PodMetadata)
    spec: _PodSpec = field(default_factory=_PodSpec)


class Kubernetes(_Elastic, tag="kubernetes"):
    """`template` is a pod's `metadata` and `spec`. Its first container is the worker's."""

    namespace: Word = "fairq-workers"
    image: Word | None = None
    template: dict[str, Any] = {}
    kubeconfig: Word | None = None
    context: Word | None = None

    def check(self) -> None:
        super().check()
        worker = convert(self.template, _Pod, "provider.template").spec.containers[0]
        if not (self.image or worker.image):
            raise invalid("provider.image", "name an image that has fairq, here or in the template")

    @property
    def scope(self) -> "Kubernetes":
        return Kubernetes(
            namespace=self.namespace, kubeconfig=self.kubeconfig, context=self.context
        )


class InstanceType(Struct, forbid_unknown_fields=True, frozen=True):
    """What jobs may use of it, and its `price` for an hour."""

    name: Label
    cpu: Quantity
    memory: Quantity
    price: Annotated[float, Meta(ge=0, le=1e6)]
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0

    def __post_init__(self) -> None:
        parse_field("provider.instance_types.cpu", parse_cpu, self.cpu)
        parse_field("provider.instance_types.memory", parse_size, self.memory)

    @property
    def amounts(self) -> tuple[int, int, int]:
        return parse_cpu(self.cpu), parse_size(self.memory), self.gpus


class Ec2(_Elastic, tag="ec2"):
    """`setup` is a shell script that runs before the worker, and `launch` has further parameters of
    RunInstances. `notice_url` is where a spot VM looks for its notice."""

    region: Word = ""
    image: Word = ""
    spot: bool = False
    instance_types: Annotated[tuple[InstanceType, ...], Meta(max_length=64)] = ()
    subnets: Words = ()
    zones: Words = ()
    setup: Annotated[str, Meta(max_length=8192)] = ""
    tags: Labels = {}
    launch: dict[str, Any] = {}
    profile: Word | None = None
    notice_url: Word = "http://169.254.169.254"

    def check(self) -> None:
        super().check()
        _need(self, "region", "image", "instance_types")
        if len({kind.name for kind in self.instance_types}) < len(self.instance_types):
            raise invalid("provider.instance_types", "has a name twice")
        if self.subnets and self.zones:
            raise invalid("provider.zones", "cannot go with `subnets`, each of which has its zone")
        for name in self.launch.keys() & _SET_BY_US.keys():
            raise invalid(f"provider.launch.{name}", f"use `{_SET_BY_US[name]}` for that")

    def types_for(self, cpu: int, memory: int, gpus: int) -> tuple[InstanceType, ...]:
        """Those that are large enough, the cheapest first. GPUs are not rented for nothing."""
        enough = [t for t in self.instance_types if all(map(ge, t.amounts, (cpu, memory, gpus)))]
        plain = [kind for kind in enough if not kind.gpus]
        return tuple(sorted(plain or enough, key=lambda kind: kind.price))

    @property
    def scope(self) -> "Ec2":
        return Ec2(region=self.region, profile=self.profile)


_SET_BY_US = {"ImageId": "image", "InstanceType": "instance_types", "UserData": "setup"}
_SET_BY_US |= {"TagSpecifications": "tags", "SubnetId": "subnets"}


class Command(_Elastic, tag="command"):
    """`time_limit` is how long the engine lets an instance live."""

    create: Words = ()
    list: Words = ()
    delete: Words = ()
    time_limit: Quantity | None = None

    def check(self) -> None:
        super().check()
        _need(self, "create", "list", "delete")
        if self.time_limit is not None:
            parse_field("provider.time_limit", parse_duration, self.time_limit)
        for name in ("create", "list", "delete"):
            if any(re.fullmatch(r"\S*\$\{?FAIRQ_\S*", word) for word in getattr(self, name)):
                raise invalid(f"provider.{name}", "no shell reads it: write [sh, -c, TEXT]")

    @property
    def scope(self) -> "Command":
        return Command(list=self.list, delete=self.delete)


def _need(provider: _Elastic, *names: str) -> None:
    for name in names:
        if not getattr(provider, name):
            raise invalid(f"provider.{name}", "is needed")


Elastic = Local | Slurm | Kubernetes | Ec2 | Command


def lifetime_of(provider: Static | Elastic) -> int | None:
    limit = provider.time_limit if isinstance(provider, Slurm | Command) else None
    return None if limit is None else parse_duration(limit)


def working_life(lifetime: int) -> int:
    """For how long an instance with this lifetime takes jobs."""
    return lifetime - min(lifetime // 10, LONGEST_DRAIN_MS)


class InstanceSettings(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """In a private pool, the most that a job may ask for."""

    cpu: Quantity | None = None
    memory: Quantity | None = None
    gpus: Annotated[int, Meta(ge=0, le=1024)] | None = None
    labels: Labels = {}
    resources: Counts = {}

    def __post_init__(self) -> None:
        for name, parse in (("cpu", parse_cpu), ("memory", parse_size)):
            if (value := getattr(self, name)) is not None:
                parse_field(f"instance.{name}", parse, value)

    @property
    def least(self) -> tuple[int, int, int]:
        """Its cores, memory and GPUs, with 0 for what is not said."""
        cpu, memory = self.cpu and parse_cpu(self.cpu), self.memory and parse_size(self.memory)
        return int(cpu or 0), int(memory or 0), self.gpus or 0


class Origin(Struct, omit_defaults=True):
    """Of an instance that fairq asked for. `generation` stands for the settings that it was made
    from, and `job` is the one that a private instance is for. A `memory` of 0 is left open. It is
    to be of the first of `types` that can be had, and `price` is that one's, once it has come."""

    scope: Elastic
    generation: str
    cpu: int
    memory: int
    gpus: int
    asked_at: int
    job: int | None = None
    types: tuple[InstanceType, ...] = ()
    price: float = 0
    is_spot: bool = False
