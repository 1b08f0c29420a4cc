"""The one place where a job's spec becomes what scheduling knows of it."""

from operator import attrgetter
from typing import NamedTuple

from ..model import invalid, parse_field
from ..model.places import needs_expansion
from ..model.quantities import MAX_SIZE, parse_cpu, parse_duration, parse_size
from ..model.records import Traits
from ..model.resources import Resources, format_amount, shortage
from ..model.settings import PoolSettings
from ..model.specs import EXPANSION, HOST, NEEDING_A_NEW_WORKER, JobSpec
from ..model.states import IMAGES, PROCESSES, SANDBOXES

# Any other field, a new one too, may put a job in another line than its neighbour's.
_NO_MATTER = {"command", "name", "attributes", "count", "after", "env", "hail", "first_rank"}
_NO_MATTER |= {"arguments", "exported", "after_until"}
asked_by = attrgetter(
    *(field for field in JobSpec.__struct_fields__ if field not in _NO_MATTER),
    *("hail_pool", "stages_files"),
)
"""Equal for two jobs only if `requirements_of` is."""
_PLAIN = JobSpec("")


class PoolFacts(NamedTuple):
    """`sizes` are those of the instances that the pool has had, or can create. They have only
    cores, memory and GPUs, so a job that asks for too much of anything else waits instead."""

    settings: PoolSettings
    sizes: list[Resources]


def requirements_of(
    path: str, job: JobSpec, pool: PoolFacts, bulk: int = 0
) -> tuple[Traits, int, int | None]:
    """Its traits, memory and timeout. A job that its pool could never run is refused."""
    cpu, memory, timeout = parse_field(f"{path}.cpu", parse_cpu, job.cpu), 0, None
    if job.memory is not None:
        memory = parse_field(f"{path}.memory", parse_size, job.memory)
    elif pool.settings.memory_per_core is not None:
        memory = min(parse_size(pool.settings.memory_per_core) * cpu // 1000, MAX_SIZE)
    if job.disk is not None:
        parse_field(f"{path}.disk", parse_size, job.disk)
    if job.timeout is not None:
        timeout = parse_field(f"{path}.timeout", parse_duration, job.timeout)
        if timeout > (longest := pool.settings.longest_timeout or timeout):
            cause = f"an allocation of pool {job.pool} has room for {longest // 1000} s"
            raise invalid(f"{path}.timeout", cause, "job_too_large")
    features = [f for f in NEEDING_A_NEW_WORKER if getattr(job, f) != getattr(_PLAIN, f)]
    if (job.stages_files or job.cwd) and needs_expansion(job):
        features.append(EXPANSION)
    traits = Traits(
        cpu=cpu,
        memory_class=(memory.bit_length() + 1) // 2,
        gpus=job.gpus,
        labels=tuple(sorted(job.labels.items())) if job.labels else (),
        timed=timeout is not None,
        always_run=job.always_run,
        preemptible=job.preemptible and job.max_attempts > 1,
        max_attempts=job.max_attempts,
        retries=job.retries,
        runs=_runtime(job),
        volumes=tuple(sorted(set(job.volumes))),
        secrets=tuple(sorted(set(job.secrets))),
        stages_files=job.stages_files,
        regions=tuple(sorted(set(job.regions))),
        hail_pool=job.hail_pool,
        features=tuple(features),
        bulk=bulk,
    )
    if pool.sizes:  # One that has had no instance refuses nothing.
        _check_size(path, job.pool, pool.sizes, Resources.of(cpu, memory, job.gpus))
    return traits, memory, timeout


def _runtime(job: JobSpec) -> int:
    if job.image not in (None, HOST):
        return IMAGES
    return SANDBOXES if job.image or job.volumes else PROCESSES


def _check_size(path: str, pool: str, sizes: list[Resources], asked: Resources) -> None:
    if sizes[0].lacks(asked) and (short := shortage(sizes, asked)):
        cause = (
            f"asks for {format_amount(short.name, asked[short.name])}, but the most that an "
            f"instance of pool {pool}{' that is otherwise large enough' * short.narrowed} has had, "
            f"or can have, is {format_amount(short.name, short.most)}"
        )
        raise invalid(f"{path}.{short.name}", cause, "job_too_large")
