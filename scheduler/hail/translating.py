"""From Hail's jobs to ours, by its rules for cores and memory and its names for pools."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from ..api.http import Services
from ..model import specs as native
from ..model.decoding import decode
from ..model.quantities import MAX_CPU, MAX_SIZE
from ..text.places import SHARED, is_relative
from .conventions import bad
from .ids import ReservedUpdate
from .specs import File, JobBody, checked_attributes, name_in

UNNAMED_REGION = "local"
MOST_ATTEMPTS = 1000
_HAILS_OWN = ["python3", "-m"]
_NUMBER = r"[+]?((?:[0-9]*[.])?[0-9]+)"
CPU_PATTERN = _NUMBER + "([m])?"
SIZE_PATTERN = _NUMBER + "([KMGTP][i]?)?B?"
LONGEST_TEXT = 40
MOST_STORAGE = 64 * 2**40
# Each kind of memory's pool, and its bytes for one core.
KINDS = {
    "lowmem": ("highcpu", 924 * 2**20),
    "standard": ("standard", 3840 * 2**20),
    "highmem": ("highmem", 6656 * 2**20),
}


class Translated(Struct, array_like=True, gc=False):
    """`parents` are Hail's ids, which become ours only at the commit."""

    job_id: int
    parents: list[int]
    spec: Raw


def regions_of(services: Services) -> list[str]:
    """The regions, with the default first. An instance with no label `region` is in that one."""
    labelled = services.driver.view.regions()
    named = sorted(labelled - {""})
    unnamed = [UNNAMED_REGION] * ("" in labelled or not named)
    return list(dict.fromkeys([*(services.hail.regions or unnamed), *named]))


def group_id_of(update: ReservedUpdate, absolute: int | None, in_update: int | None) -> int:
    if absolute is not None and in_update is not None:
        raise bad("give an absolute or an in-update job group id, not both")
    if in_update is None:
        return absolute or 0
    if in_update > update.n_groups:
        raise bad(f"the job group with in-update id {in_update} does not exist: it is out of range")
    return in_update and update.start_group + in_update - 1


class Translator:
    def __init__(self, services: Services, update: ReservedUpdate) -> None:
        self._update, self._regions = update, regions_of(services)
        self._pools = {name: name for name in services.driver.view.pools()} | services.hail.pools

    def translate(self, job: JobBody, paths: Mapping[int, str | None]) -> Translated:
        """`paths` has the path of each group, by its id."""
        update = self._update
        if not 1 <= job.job_id <= update.n_jobs:
            raise bad(f"job id {job.job_id} is out of range: the update has {update.n_jobs} jobs")
        job_id = update.start_job + job.job_id - 1
        _refuse_unsupported(job)
        asked = _asked(job, job_id)
        spot = "" if job.resources.preemptible or asked.pool == "job-private" else "-np"
        group_id = group_id_of(update, job.absolute_job_group_id, job.in_update_job_group_id)
        attributes = checked_attributes(f"job {job_id}", job.attributes)
        spec = native.JobSpec(
            command=job.process.command,
            name=name_in(attributes),
            attributes=attributes,
            group=paths[group_id],
            always_run=job.always_run,
            cpu=f"{asked.cpu}m",
            memory=f"{asked.memory}B",
            pool=self._pools.get(asked.pool + spot) or self._pools.get(asked.pool, "default"),
            regions=self._regions_for(job),
            env={variable.name: variable.value for variable in job.env} or None,
            timeout=job.timeout,
            max_attempts=min(job.n_max_attempts, MOST_ATTEMPTS),
            image=job.process.image,
            inputs=tuple(_transfer(place_of(f.source), _inside_io(f.to)) for f in job.input_files),
            outputs=tuple(
                _transfer(_inside_io(f.source), place_of(f.to)) for f in job.output_files
            ),
            always_copy_outputs=job.always_copy_output,
            hail=native.HailJob(
                job_id, group_id, asked.pool + spot, self._regions[0], job.port, (), _shown(job)
            ),
        )
        if job.process.command[:2] == _HAILS_OWN:
            _carry_out_natively(job, spec)
        return Translated(job_id, self._parents(job, job_id), Raw(msgspec.json.encode(spec)))

    def _parents(self, job: JobBody, job_id: int) -> list[int]:
        update = self._update
        for parent in job.in_update_parent_ids:
            if not 1 <= parent <= update.n_jobs:
                raise bad(f"job {job_id}: the in-update parent id {parent} is out of range")
        parents = [update.start_job + parent - 1 for parent in job.in_update_parent_ids]
        parents += job.absolute_parent_ids + job.parent_ids
        if len(set(parents)) < len(parents):
            raise bad(f"bunch contains job with duplicated parents: job {job_id}")
        return parents

    def _regions_for(self, job: JobBody) -> tuple[str, ...]:
        if job.regions is None:
            return ()
        if not job.regions:
            raise bad("regions must not be an empty array")
        if unknown := set(job.regions).difference(self._regions):
            raise bad(
                f"invalid regions specified: {sorted(unknown)[:10]}; choose from {self._regions}"
            )
        return (*job.regions, *[""] * (self._regions[0] in job.regions))


def _refuse_unsupported(job: JobBody) -> None:
    if job.mount_docker_socket or job.process.mount_docker_socket:
        cause = "mount_docker_socket is no longer supported but was set to True in request"
        raise bad(f"{cause}. Please upgrade.")
    for asked, refusal in (
        (job.process.type == "jvm", "JVM jobs, and so Hail Query,"),
        (job.cloudfuse, "cloudfuse mounts"),
        (job.secrets, "unauthorized secret: Kubernetes secrets"),
        (job.service_account, "unauthorized service account: Kubernetes service accounts"),
        (job.mount_tokens, "mounted tokens (mount_tokens)"),
        (job.network != "public", "unauthorized network private: private networks"),
        (job.unconfined, "unauthorized use of unconfined=True: unconfined jobs"),
    ):
        if asked:
            raise bad(f"{refusal} are not supported by fairq")


def _asked(job: JobBody, job_id: int) -> "Asked":
    asked = job.resources
    try:
        return resolve(asked.cpu, asked.memory, asked.storage, asked.machine_type)
    except BadResource as error:
        raise bad(str(error).replace("{job}", str(job_id))) from None


def _shown(job: JobBody) -> dict[str, Any]:
    """The parts of a job that Hail shows again, and that our own fields cannot give back."""
    given = {
        name: getattr(job, name) for name in ("regions", "user_code", "requester_pays_project")
    }
    shown = {name: value for name, value in given.items() if value is not None}
    return shown | {"resources": msgspec.structs.astuple(job.resources)}


def place_of(path: str) -> str:
    if path.startswith("gs:"):
        return SHARED + path.removeprefix("gs:").lstrip("/")
    if is_relative(path):
        raise bad(f"{path[:80]!r} must be a gs:/ path, a URL, or absolute")
    return path


def _inside_io(path: str) -> str:
    if not (match := re.fullmatch(r"(?s)/io(?:/+(.*))?", path)):
        raise bad(f"{path[:80]!r} must be in /io, the only directory that a job's steps share")
    return f"./{match[1] or ''}"


def _transfer(source: str, to: str) -> native.Transfer:
    return native.Transfer(source, to, "target")


def _carry_out_natively(job: JobBody, spec: native.JobSpec) -> None:
    """ServiceBackend's own two jobs, whose image would look for a cloud."""
    assert spec.hail
    match job.process.command[2:]:
        case ["hailtop.aiotools.delete", *paths]:
            spec.hail.remove = tuple(map(place_of, paths))
        case ["hailtop.aiotools.copy", _, listed]:
            files = decode(msgspec.json.Decoder(list[File]), listed.encode(), "the files to copy")
            spec.inputs += tuple(_transfer(place_of(f.source), str(n)) for n, f in enumerate(files))
            spec.outputs += tuple(_transfer(str(n), place_of(f.to)) for n, f in enumerate(files))
        case _:
            return
    spec.hail.shown["process"] = {"image": job.process.image, "command": job.process.command}
    spec.command, spec.image = ["true"], native.HOST


class Asked(NamedTuple):
    cpu: int
    memory: int
    storage: int
    pool: str


class BadResource(ValueError):
    """Its message has a place, `{job}`, for the job."""


@lru_cache(maxsize=256)
def resolve(cpu: str | None, memory: str | None, storage: str, machine_type: str | None) -> Asked:
    if machine_type is not None:
        if cpu is not None or memory is not None:
            raise BadResource("job {job}: cannot specify cpu and memory with machine_type")
        shape = re.fullmatch(
            r"\w+-(standard|highmem|highcpu)-([1-9]\d{0,3})", machine_type, re.ASCII
        )
        if not shape:
            raise BadResource("job {job}: unknown machine type; use one such as n1-standard-4")
        millicores, memory = int(shape[2]) * 1000, shape[1].replace("highcpu", "lowmem")
    else:
        millicores = _millicores("1" if cpu is None else cpu)
    if (kind := KINDS.get("standard" if memory is None else memory)) is not None:
        pool, size = kind[0], kind[1] * millicores // 1000
    else:
        choices = f" or job {{job}}.resources.memory must be one of: {', '.join(KINDS)}"
        size = max(1, _bytes("memory", memory or "", choices))
        roomy = (name for name, per_core in KINDS.values() if size <= per_core * millicores // 1000)
        pool = next(roomy, "highmem")
    disk = _bytes("storage", storage)
    if millicores > MAX_CPU or size > MAX_SIZE or disk > MOST_STORAGE:
        raise BadResource("resource requests for job {job} are unsatisfiable")
    return Asked(millicores, size, disk, "job-private" if machine_type else pool)


def _millicores(text: str) -> int:
    if not (match := len(text) <= LONGEST_TEXT and re.fullmatch(CPU_PATTERN, text)):
        raise BadResource(f"job {{job}}.resources.cpu must match regex: {CPU_PATTERN}")
    quarters = Decimal(match[1]) * (1 if match[2] else 1000) / 250
    if quarters != int(quarters) or int(quarters).bit_count() != 1:
        cause = f"cpu must be a power of two with a min of 0.25; found {text}"
        raise BadResource(f"bad resource request for job {{job}}: {cause}")
    return int(quarters) * 250


def _bytes(field: str, text: str, or_else: str = "") -> int:
    if not (match := len(text) <= LONGEST_TEXT and re.fullmatch(SIZE_PATTERN, text)):
        raise BadResource(
            f"job {{job}}.resources.{field} must match regex: {SIZE_PATTERN}{or_else}"
        )
    unit = match[2] or " "
    scale: int = (1024 if "i" in unit else 1000) ** " KMGTP".index(unit[0])
    return math.ceil(Decimal(match[1]) * scale)
