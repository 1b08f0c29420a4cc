"""The one place where a job's spec becomes what scheduling knows of it."""

from collections.abc import Callable
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import astuple

from ..model import invalid
from ..model.decoding import parse_field
from ..model.policy import Qos, TimeLimits
from ..model.quantities import parse_cpu, parse_duration, parse_size
from ..model.records import Resize, Traits, memory_class
from ..model.resources import SLOTS, Resources, format_amount, shortage
from ..model.settings import PoolSettings
from ..model.specs import (
    HOST,
    PRIVATE_NETWORK,
    SIF_FILES,
    JobSpec,
    NewResources,
    Quantities,
    is_sif,
)
from ..model.states import IMAGES, PROCESSES, SANDBOXES

# These fields do not decide a job's line. Any other, a new one too, is assumed to.
_IGNORED = {"command", "name", "attributes", "count", "after", "env", "hail", "first_rank"}
_IGNORED |= {"arguments", "exported", "after_until", "after_each", "call"}
_deciding = itemgetter(
    *(at for at, field in enumerate(JobSpec.__struct_fields__) if field not in _IGNORED)
)


def asked_by(job: JobSpec) -> object:
    """A key that is equal for two jobs only if `requirements_of` gives the same for both."""
    return _deciding(astuple(job)), job.hail and (job.hail_pool, job.stages_files)


class PoolFacts(NamedTuple):
    """`sizes` are those of the instances that the pool has had, or can create. They have only
    cores, memory and GPUs, so a job that asks for too much of anything else waits instead."""

    settings: PoolSettings
    sizes: list[Resources]


def requirements_of(
    path: str,
    job: JobSpec,
    pool: PoolFacts,
    qos: Qos | None,
    reservation: str | None,
    bulk: int,
    array: int,
) -> tuple[Traits, int, int | None]:
    """Gives a job's traits, memory and timeout, or refuses it if its pool could never run it."""
    cpu = parse_field(f"{path}.cpu", parse_cpu, job.cpu)
    memories = _rising(f"{path}.memory", parse_size, job.memory)
    timeouts = _rising(f"{path}.timeout", parse_duration, job.timeout)
    memory = memories[0] if memories else pool.settings.default_memory(cpu)
    if job.disk is not None:
        parse_field(f"{path}.disk", parse_size, job.disk)
    _check_gpus(f"{path}.gpus", job.gpus)
    features = _needs_of_sandbox(path, job) if job.network or job.image else []
    if job.signal or job.stdin:
        _check_signal_and_stdin(path, job, timeouts)
    stated, settings = timeouts, pool.settings
    if qos or settings.default_timeout or settings.max_timeout:
        limits = TimeLimits.of(job.pool, settings, qos)
        if limits.default:
            timeouts = stated or (limits.default,)
            limits.check(f"{path}.timeout", timeouts[-1])
    # What was typed or piped cannot be given a second time.
    max_attempts = 1 if job.stdin else job.max_attempts
    traits = Traits(
        cpu=cpu,
        memory_class=memory_class(memory),
        gpus=job.gpus,
        labels=tuple(sorted(job.labels.items())) if job.labels else (),
        timed=bool(timeouts),
        always_run=job.always_run,
        preemptible=(job.preemptible and max_attempts > 1)
        or bool(qos and qos.settings.preemptible),
        max_attempts=max_attempts,
        retries=job.retries,
        runs=_runtime(job),
        volumes=tuple(sorted(set(job.volumes))),
        secrets=tuple(sorted(set(job.secrets))),
        stages_files=job.stages_files,
        regions=tuple(sorted(set(job.regions))),
        hail_pool=job.hail_pool,
        features=tuple(features),
        api_access=job.api_access,
        has_requirements=bool(job.requirements),
        bulk=bulk,
        memories=memories if isinstance(job.memory, list) else (),
        timeouts=timeouts if isinstance(job.timeout, list) else (),
        has_default_memory=bool(memory and not memories),
        array=array,
        max_running=job.max_running or 0,
        nodes=job.nodes,
        named=tuple(sorted(pair for pair in job.resources.items() if pair[1]))
        if job.resources
        else (),
        runs_on_first=job.run_on == "first",
        instances=job.instances,
        avoided=job.avoid_instances,
        has_default_timeout=timeouts != stated,
        qos=qos.name if qos else "",
        reservation=reservation or "",
    )
    timeout = timeouts[0] if timeouts else None
    check_fits(f"{path}.", job.pool, pool, qos, traits, memory, timeout)
    return traits, memory, timeout


def _needs_of_sandbox(path: str, job: JobSpec) -> list[str]:
    if job.network in ("private", "none") and job.nodes > 1:
        raise invalid(f"{path}.network", "the nodes of a job reach each other only with `host`")
    if job.network == "private" and is_sif(job.image):
        raise invalid(f"{path}.network", "Apptainer has no private network: use none, or host")
    if job.network == "none" and job.api_access:
        raise invalid(f"{path}.network", "with none, `api_access` could not reach the server")
    if is_sif(job.image):
        return [SIF_FILES]
    return [PRIVATE_NETWORK] if job.network == "private" else []


def _check_gpus(field: str, gpus: float | None) -> None:
    if gpus and gpus > 1 and gpus % 1:
        raise invalid(field, f"must be whole devices, or a part of one such as 0.25, not {gpus}")


def _check_signal_and_stdin(path: str, job: JobSpec, timeouts: tuple[int, ...]) -> None:
    if job.signal:
        before = parse_field(f"{path}.signal.before", parse_duration, job.signal.before)
        if timeouts and before >= timeouts[0]:
            cause = f"must be less than the timeout, and is {before / 1000:g} s"
            raise invalid(f"{path}.signal.before", cause)
    if not job.stdin:
        return
    if job.stream_files:
        raise invalid(f"{path}.stdin", f"cannot go with {min(job.stream_files)}")
    cause = "a job that reads your input runs once, on one node"
    if job.nodes > 1 and job.run_on != "first":
        raise invalid(f"{path}.nodes", cause)
    if job.retries:
        raise invalid(f"{path}.retries", cause)


def _rising(
    field: str, parse: Callable[[float | str], int], given: Quantities | None
) -> tuple[int, ...]:
    listed = given if isinstance(given, list) else [] if given is None else [given]
    values = tuple(parse_field(field, parse, value) for value in listed)
    if any(later <= earlier for earlier, later in pairwise(values)):
        raise invalid(field, "each value of the list must be more than the one before")
    return values


def resize_of(new: NewResources) -> Resize:
    _check_gpus("gpus", new.gpus)
    return Resize(
        cpu=None if new.cpu is None else parse_field("cpu", parse_cpu, new.cpu),
        memory=_rising("memory", parse_size, new.memory) or None,
        gpus=new.gpus,
        timeout=_rising("timeout", parse_duration, new.timeout) or None,
        pool=new.pool,
    )


def check_fits(
    prefix: str,
    name: str,
    pool: PoolFacts,
    qos: Qos | None,
    traits: Traits,
    memory: int,
    timeout: int | None,
) -> None:
    """Refuse a job that the pool could never run, at its largest memory and timeout."""
    for field, values in (("memory", traits.memories), ("timeout", traits.timeouts)):
        if values[1:] and traits.max_attempts == 1:
            raise invalid(prefix + field, "a list needs a second try, and max_attempts is 1")
    memory, timeout = max((memory, *traits.memories)), max((timeout or 0, *traits.timeouts))
    if timeout and timeout > (longest := pool.settings.longest_timeout or timeout):
        cause = f"an allocation of pool {name} has room for {longest // 1000} s"
        raise invalid(f"{prefix}timeout", cause, "job_too_large")
    for resource, count in traits.named:
        if (asked := count * traits.nodes) > (most := pool.settings.resources.get(resource, asked)):
            cause = f"asks for {asked} {resource} in all, and pool {name} has {most}"
            raise invalid(f"{prefix}resources", cause, "job_too_large")
    if pool.settings.private and traits.nodes > max(1, most := pool.settings.max_instances):
        cause = f"asks for {traits.nodes}, and the max_instances of pool {name} is {most}"
        raise invalid(f"{prefix}nodes", cause, "job_too_large")
    if qos:
        _check_caps(prefix, qos, traits.resources(0).times(traits.nodes))
    if pool.sizes:  # One that has had no instance refuses nothing.
        _check_size(prefix, name, pool.sizes, Resources.of(traits.cpu, memory, traits.gpus))


def _check_caps(prefix: str, qos: Qos, asked: Resources) -> None:
    for name, most in qos.settings.caps().items():
        if name != SLOTS and asked[name] > most:
            allows = f"QOS {qos.name} allows each user {format_amount(name, most)}"
            cause = f"asks for {format_amount(name, asked[name])}, and {allows}"
            raise invalid(prefix + name, cause, "job_too_large")


def _runtime(job: JobSpec) -> int:
    if job.image not in (None, HOST):
        return IMAGES
    is_cut_off = job.network in ("private", "none")
    return SANDBOXES if job.image or job.volumes or is_cut_off else PROCESSES


def _check_size(prefix: str, pool: str, sizes: list[Resources], asked: Resources) -> None:
    if sizes[0].lacks(asked) and (short := shortage(sizes, asked)):
        which = " that is otherwise large enough" if short.narrowed else ""
        cause = (
            f"asks for {format_amount(short.name, asked[short.name])}, but the most that an "
            f"instance of pool {pool}{which} has had, "
            f"or can have, is {format_amount(short.name, short.most)}"
        )
        raise invalid(prefix + short.name, cause, "job_too_large")
