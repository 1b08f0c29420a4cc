"""Turns a submission into the rows that stage it, or refuses it."""

import re
import shlex
from collections.abc import Callable, Generator, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ..model import invalid
from ..model.attributes import encode_attributes
from ..model.clock import checked_ms
from ..model.decoding import decode, parse_field
from ..model.limits import LIMITS
from ..model.policy import Qos
from ..model.records import Conditions, LineRecord, Traits
from ..model.schedules import Firing
from ..model.specs import BatchSpec, JobSpec, Seen
from ..model.states import PENDING, READY, STATE_NAMES
from ..text.indices import Indices
from ..text.places import check_places
from .graph import Graph
from .kinds import LOOKED_AT, kind_of
from .outputs import Outputs
from .parents import Arrays, EntryParents, Part, parents_of
from .requirements import PoolFacts, asked_by, requirements_of

# How many lines an update may have only because their jobs are of different kinds.
MOST_SPLITS = 64
SHAPES_KEPT = 1_000

_decoder = msgspec.json.Decoder(JobSpec)
_encode = msgspec.json.Encoder().encode
_BEFORE_COMMAND = len(b'{"command":')
_NO_CONDITIONS = Conditions()
_DIGITS, _DIGIT = b"0123456789", re.compile("[0-9]")
_EDITABLE = re.compile(r"\s*(-e|--editable)")


class Entry(Part):
    """An item of a batch's `jobs`, as its rows need it."""

    line: int
    state: int
    memory: int
    timeout: int | None
    attributes: bytes | None
    spec: bytes


class Extent(NamedTuple):
    """How much a batch has before an update."""

    updates: int = 0
    barriers: int = 0
    lines: int = 0
    jobs: int = 0


NEW_BATCH = Extent()
ResumeChoices = tuple[tuple[str, ...], Seen | None]


class Plan:
    """Jobs, lines and barriers are numbered within the batch, which has no id yet."""

    def __init__(
        self,
        spec: BatchSpec,
        pools: Mapping[str, PoolFacts],
        extent: Extent = NEW_BATCH,
        qos: Qos | None = None,
    ) -> None:
        self.extent = extent
        # This hides a job's private variables, before the job is stored.
        self.seal: Callable[[JobSpec], JobSpec] = lambda job: job
        # The owner need not be who asks: an admin may retry another's batch.
        self.owner: str | None = None
        self.retry_of: int | None = None
        self.hail_token: str | None = None
        self.firing: Firing | None = None
        # These are set if the batch resumes another: see resume.py.
        self.left_out: dict[str, int] | None = None
        self.fingerprints = bytearray()
        self.resume_choices: ResumeChoices | None = None
        # The stored files that a resume starts without, and the jobs whose merges it takes over.
        self.outdated: list[str] = []
        self.kept_work: set[str] | None = None
        self.conditions = _conditions_of(spec)
        # The batches that its jobs follow one by one.
        self.followed = [dependency for dependency in spec.depends_on if dependency.each]
        self.spec, self.project = spec, spec.project or "default"
        self.entries: list[Entry] = []
        self.lines: dict[tuple[str, str | None, Traits], LineRecord] = {}
        self.parents = EntryParents(self.entries, extent.jobs)
        self.graph = Graph(self.parents, extent.barriers, len(self.followed))
        self.n_jobs = self.n_calls = 0
        self.spec_bytes = self.task_ids = 0
        self._pools, self._qos = pools, qos
        self._outputs = Outputs()
        self._splits = 0
        # The first line for each pool, group and traits, leaving the jobs' kind aside.
        self._firsts: dict[tuple[str, str | None, Traits], LineRecord] = {}

    def build(self) -> Generator[None, None, None]:
        """Yields between short steps, so that a huge batch holds up no one. Then `link`."""
        raw_jobs = self.spec.jobs
        LIMITS.check("entries_per_update", len(raw_jobs), "jobs: the entries of one update")
        dependencies = 0
        refuse_nul("", {"name": self.spec.name, "attributes": self.spec.attributes})
        by_shape: dict[bytes | None, LineRecord] = {}
        previous, last_rest, arrays = None, b"", Arrays()
        raw_jobs.reverse()  # To free them one by one: all at once would be a long pause.
        for index in range(len(raw_jobs)):
            raw = raw_jobs.pop()
            try:
                job = _decoder.decode(raw)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                LIMITS.check("job_spec_bytes", len(raw), f"jobs[{index}]: a job's spec")
                job = decode(_decoder, raw, f"jobs[{index}]")
            if job.indices:
                _count_indices(f"jobs[{index}]", job)
            encoded = _encode(job)
            has_text: object = job.env or job.shell or job.requirements
            if names := job.exported:  # Every row of a sheet has some.
                has_text = has_text or "" in names or "=" in "".join(names)
            if has_text or len(encoded) > LIMITS.job_spec_bytes or encoded.find(b"\\u0000") >= 0:
                _check_text(f"jobs[{index}]", job, encoded)
            first, count = self.extent.jobs + self.n_jobs + 1, job.count
            if job.slurm == "array":
                if self.extent.jobs:
                    raise invalid(f"jobs[{index}].slurm", "an array cannot be added to a batch")
                self.task_ids = first + count - 1
            array = arrays.place(first, job) if job.max_running else 0
            # The jobs of a list mostly differ in nothing but their first field, the command.
            command = _encode(job.command)
            if (rest := encoded[_BEFORE_COMMAND + len(command) :]) != last_rest:
                asked, last_rest = asked_by(job), rest
            if (bulk := len(encoded) >> 14) or (asked, array) != previous:
                line, memory, timeout = self._classify(f"jobs[{index}]", job, bulk, array)
                previous, by_shape = None if bulk else (asked, array), {}
                if job.stages_files or job.cwd or job.stream_files:
                    yield from check_places(f"jobs[{index}]", job, has_memory=bool(memory))
            if not memory and self._splits < MOST_SPLITS:
                # And their commands mostly differ only in numbers, so few need to be read.
                shape = command[:LOOKED_AT].translate(None, _DIGITS) if job.call is None else None
                if shape in by_shape:
                    line = by_shape[shape]
                else:
                    line = self._of_kind(line, kind_of(job), timeout)
                    is_telling = shape and not _DIGIT.search(line.traits.kind)
                    if is_telling and len(by_shape) < SHAPES_KEPT:
                        by_shape[shape] = line
            has_parents = job.after or job.after_each
            state = PENDING if has_parents or self.followed else READY
            line.counts[state] += count
            self.n_jobs += count
            if job.call is not None and not has_parents:
                self.n_calls += count
            if job.exported and (sealed := self.seal(job)) is not job:
                encoded = _encode(sealed)
            self.spec_bytes += len(encoded)
            pairs = encode_attributes(job.attributes) if job.attributes else None
            self.entries.append(
                Entry(
                    first,
                    count,
                    job.name,
                    job.first_rank,
                    job.array_size or count,
                    line.key,
                    state,
                    memory,
                    timeout,
                    pairs,
                    encoded,
                )
            )
            if (job.outputs or job.stdout or job.stderr) and not job.hail:
                yield from self._outputs.add(index, job)
            if has_parents:
                after = self.parents.afters[index] = parents_of(job)
                dependencies += len(after) * (count if job.after_each or self.followed else 1)
                LIMITS.check("dependencies_per_update", dependencies, "after: its items, in all,")
            yield
        LIMITS.check("jobs_per_batch", self.extent.jobs + self.n_jobs, "jobs: the jobs of a batch")
        dependencies += self.n_jobs * len(self.followed)
        LIMITS.check("dependencies_per_update", dependencies, "depends_on: its jobs' parents")

    def link(self, earlier: Mapping[str, list[Part]]) -> Generator[object, None, None]:
        """`earlier` has the jobs of earlier updates that bear the names in any `after`."""
        self.parents.earlier = earlier
        if self.parents.afters or self.followed:
            yield from self.graph.build()
        yield from self._outputs.check(self.parents)

    def _classify(
        self, path: str, job: JobSpec, bulk: int, array: int
    ) -> tuple[LineRecord, int, int | None]:
        """A job's line, memory and timeout."""
        pool = self._pools.get(job.pool)
        if pool is None:
            raise invalid(f"{path}.pool", f"there is no pool {job.pool}")
        bulk = 1 << bulk.bit_length() >> 1  # Rounded down to a power of two, or 0.
        traits, memory, timeout = requirements_of(
            path, job, pool, self._qos, self.spec.reservation, bulk, array
        )
        if (line := self._firsts.get(key := (job.pool, job.group, traits))) is None:
            LIMITS.check(
                "kinds_per_update", len(self._firsts) + 1, "jobs: its groups and kinds of job"
            )
            traits = traits if memory else replace(traits, kind=kind_of(job))
            line = self._firsts[key] = self._add_line(job.pool, job.group, traits, memory, timeout)
        _lower_floor(line, memory, timeout)
        return line, memory, timeout

    def _of_kind(self, like: LineRecord, kind: str, timeout: int | None) -> LineRecord:
        line = like
        if kind != like.traits.kind:
            key = like.pool, like.group, replace(like.traits, kind=kind)
            self._splits += key not in self.lines
            line = self.lines.get(key) or self._add_line(*key, 0, timeout)
        _lower_floor(line, 0, timeout)
        return line

    def _add_line(
        self, pool: str, group: str | None, traits: Traits, memory: int, timeout: int | None
    ) -> LineRecord:
        number, counts = self.extent.lines + len(self.lines), [0] * len(STATE_NAMES)
        line = LineRecord(number, pool, group, traits, memory, timeout, counts)
        line.update = self.extent.updates + 1
        self.lines[pool, group, traits] = line
        return line


def _lower_floor(line: LineRecord, memory: int, timeout: int | None) -> None:
    line.min_memory = min(line.min_memory, memory)
    if timeout and line.min_timeout:
        line.min_timeout = min(line.min_timeout, timeout)


def _conditions_of(spec: BatchSpec) -> Conditions | None:
    conditions = Conditions(spec.held, None, spec.depends_on, singleton=spec.singleton)
    conditions.needs_any, conditions.waits_if_unmet = spec.needs == "any", spec.if_unmet == "wait"
    conditions.qos, conditions.reservation = spec.qos, spec.reservation
    if conditions == _NO_CONDITIONS and not spec.not_before:
        return None
    conditions.not_before = checked_ms("not_before", spec.not_before) if spec.not_before else None
    conditions.unmet = tuple(dependency for dependency in spec.depends_on if not dependency.each)
    if spec.singleton and not spec.name:
        raise invalid("singleton", "needs a name, by which it knows the batches to wait for")
    for dependency in spec.depends_on:
        if dependency.job if dependency.each else dependency.offset:
            raise invalid("depends_on", "takes a job, or else each with perhaps an offset")
    if conditions.followed and (conditions.needs_any or spec.resume or not spec.jobs):
        cause = (
            "needs the batch's jobs in the same request, and cannot go with resume or needs: any"
        )
        raise invalid("depends_on", f"each {cause}")
    return conditions


def _count_indices(path: str, job: JobSpec) -> None:
    size = len(parse_field(f"{path}.indices", Indices.parse, job.indices or ""))
    LIMITS.check("jobs_per_batch", size, f"{path}.indices: the jobs of a batch")
    if job.count == 1 and not job.array_size:
        job.count = size
    if job.size != size or job.first_rank + job.count > size:
        raise invalid(f"{path}.indices", f"has {size:,} numbers for {job.size:,} jobs")


def _check_text(path: str, job: JobSpec, encoded: bytes) -> None:
    LIMITS.check("job_spec_bytes", len(encoded), f"{path}: a job's spec")
    for field, variables in (("env", job.env), ("exported", job.exported)):
        for name in variables or ():
            if not name or "=" in name:
                raise invalid(f"{path}.{field}", f"{name[:40]!r} cannot be the name of a variable")
    if editable := next(filter(_EDITABLE.match, job.requirements), None):
        cause = "an environment outlives its job's folder, so it takes nothing editable: remove -e"
        raise invalid(f"{path}.requirements", f"{cause} from {editable[:60]!r}")
    if job.shell:
        _check_shell(f"{path}.shell", job.shell, job.command)
    if b"\\u0000" in encoded:
        refuse_nul(f"{path}.", msgspec.to_builtins(job))


def _check_shell(field: str, shell: str, command: str | list[str]) -> None:
    if not isinstance(command, str):
        raise invalid(field, "runs a command that is one string, and this one is a list of words")
    try:
        program = shlex.split(shell)
    except ValueError:
        raise invalid(field, "has a quote that is not closed, or ends in a backslash") from None
    if not program or program[0].strip().lower() in ("", "true", "false", "yes", "no", "on", "off"):
        raise invalid(field, "must name a program, such as bash or 'bash -eo pipefail'")


def refuse_nul(prefix: str, fields: Mapping[str, object]) -> None:
    for field, value in fields.items():
        if value and _has_nul(value):
            raise invalid(prefix + field, "contains a NUL character")


def _has_nul(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_has_nul, value.items()))
    if isinstance(value, list | tuple):
        return any(map(_has_nul, value))
    return isinstance(value, str) and "\0" in value
