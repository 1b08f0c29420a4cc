"""All that the API may read of the driver's memory. Nothing here changes it.

A route that any server may answer asks with an `Inquiry`, which the leader looks up itself and a
follower sends to the leader.
"""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from itertools import starmap

from msgspec import Struct

from ..core import admission
from ..core.accounting import allocation, budgets, usage
from ..core.instances import suspicion
from ..core.jobs import memory
from ..core.scheduling import explain, troubles
from ..core.scheduling.estimates import Estimate, Estimates
from ..core.scheduling.holdings import Holdings
from ..core.state import Attempt, Cluster, Instance, Pool, fit, gate
from ..core.state.requirements import Constraints, Requirements
from ..model import STRIDE, AttemptId, Json, Problem, format_time, split_key
from ..model.details import Expected
from ..model.errors import existing
from ..model.limits import LIMITS, NO_QUOTA
from ..model.messages import Reading, Start
from ..model.policy import Window, windows_of
from ..model.quantities import cores, parse_size
from ..model.records import DayUsage, Job, Traits
from ..model.resources import CPU, MEMORY, NOTHING, ONE_GPU, format_amount
from ..model.settings import PoolSettings, ProjectSettings
from ..model.states import UNFINISHED, count_in
from ..model.views import Holding, InstanceView, Shares, Waiting, settings_view
from .keyring import Keyring
from .links import Link, Links

INQUIRIES_PATH = "/api/v1/server/inquiries"


class ClusterView:
    """During a turn memory is ahead of the database: hold the turn's lock to read both as one."""

    def __init__(self, cluster: Cluster, now: int, estimates: Estimates, links: Links) -> None:
        self._links = links
        self._cluster, self._now, self._estimates = cluster, now, estimates

    def users(self) -> list[str]:
        return sorted(self._cluster.users)

    def projects(self) -> Mapping[str, ProjectSettings]:
        return {name: project.settings for name, project in self._cluster.projects.items()}

    def admit(
        self, owner: str, project: str, kinds: Iterable[tuple[str, Traits]], new_jobs: int
    ) -> None:
        """Raises the refusal that the driver would give now."""
        admission.admit(self._cluster, owner, project, kinds, new_jobs)

    def check_job_token(self, job: int, project: str, kinds: Iterable[tuple[str, Traits]]) -> None:
        if not (attempt := self._running(job)):
            raise Problem(401, "unauthenticated", "this token ended with its job")
        admission.check_job_token(self._cluster, attempt.line, project, kinds)

    def lacking_right(self, user: str, project: str) -> str | None:
        return gate.lacking_right(self._cluster.users[user], self._cluster.projects[project])

    def pools_open_to(self, name: str) -> set[str]:
        """The pools that this user may use by way of any of their projects."""
        cluster = self._cluster
        if not (user := cluster.users.get(name)):
            return set()
        theirs = [p for p in cluster.projects.values() if not gate.lacking_right(user, p)]
        return {
            n
            for n, pool in cluster.pools.items()
            if any(gate.is_open_to(user, p, pool.settings) for p in theirs)
        }

    def check_room(self) -> None:
        admission.check_room(self._cluster)

    def lookers(
        self, keyring: Keyring, owner: str, project: str, pool: str, traits: Traits
    ) -> tuple[dict[str, Link], Start]:
        """The connected instances that could run such a job, and a start with that job's rights."""
        cluster, place = self._cluster, self._pool(pool)
        user = cluster.users[owner]
        wanted = Requirements(NOTHING, None, Constraints.of(traits, user.settings), False)
        links = {
            name: link
            for name, instance in place.fleet.instances.items()
            if (link := self._links.by_name.get(name))
            and fit.why_not(wanted, instance, instance.capacity, 0) in (None, fit.RESERVATIONS)
        }
        grants = keyring.grants_of(cluster, user, cluster.projects[project], traits)
        who = (user.settings.admin, user.settings.unix_user)
        return links, Start(0, 0, 0, *who, traits.ask(pool, 0, None), grants)

    def owner_of(self, batch_id: int) -> str | None:
        """The owner of a batch that is not complete."""
        return batch.user.name if (batch := self._cluster.batches.get(batch_id)) else None

    def user_and_project(self, batch_id: int) -> tuple[str, str] | None:
        """The owner and the project of a batch that has neither ended nor been deleted."""
        batch = self._cluster.batches.get(batch_id)
        return (batch.record.user, batch.record.project) if batch and not batch.deleted else None

    def storage_quota(self, kind: str, name: str) -> int | None:
        found = (self._cluster.users if kind == "user" else self._cluster.projects).get(name)
        own = found.settings.max_storage if found else None
        quota = LIMITS.storage_bytes if own is None else parse_size(own)
        return None if quota >= NO_QUOTA else quota

    def pools(self) -> Mapping[str, PoolSettings]:
        return {name: pool.settings for name, pool in self._cluster.pools.items()}

    def _pool(self, name: str) -> Pool:
        return existing(self._cluster.pools.get(name), f"pool {name}")

    def cores(self, pool: str) -> float:
        return cores(self._pool(pool).fleet.total[CPU])

    def shares(self, name: str) -> Shares:
        cluster = self._cluster
        lines = cluster.lines.values() if any(p.is_held for p in cluster.projects.values()) else ()
        held = (line for line in lines if line.pool == name and gate.of_line(line) == "budget")
        users = allocation.shares(self._pool(name), self._now, held)
        projects = allocation.of_projects(users, self._cluster.projects)
        return Shares(name, self.cores(name), users, projects)

    def holdings(
        self, pools: Iterable[str], on: str | None
    ) -> Generator[None, None, list[Holding]]:
        """What is held in these pools, or `on` one instance. It yields between instances."""
        found = Holdings(self._now)
        for instance in [i for pool in pools for i in self._pool(pool).fleet.instances.values()]:
            if on in (None, instance.name):
                found.add(instance.attempts.values())
                yield
        return found.views()

    def running_in(self, pools: Iterable[str]) -> Iterator[tuple[str, str, int]]:
        """The user, the project and the key of each job that runs there."""
        for part in (part for pool in pools for part in self._pool(pool).attempts()):
            yield part.line.batch.record.user, part.line.batch.record.project, part.job.key

    def batches_on(self, name: str) -> list[int]:
        """The batches that have a job running on this instance."""
        instance = self._cluster.instances.get(name)
        return sorted({key // STRIDE for key in instance.attempts}) if instance else []

    def qos(self) -> Collection[str]:
        return self._cluster.qos.keys()

    def reservations(self) -> dict[str, Json]:
        return {name: reservation_view(self._cluster, name) for name in self._cluster.reservations}

    def instances(self, pool: str | None) -> list[InstanceView]:
        pools = [self._pool(pool)] if pool else self._cluster.pools.values()
        return [
            instance_view(instance, each.settings.drained)
            for each in pools
            for instance in (each.fleet.instances | each.supply.instances).values()
        ]

    def troubles(self, user: str) -> dict[str, str]:
        """What is wrong with each pool. A provider's output is not for everyone, so this has only
        the pools that the user may use."""
        pools = (self._cluster.pools[name] for name in sorted(self.pools_open_to(user)))
        found = ((pool.name, troubles.trouble_of(self._cluster, pool, self._now)) for pool in pools)
        return {name: trouble for name, trouble in found if trouble}

    def notices(self, pool: str) -> list[str]:
        return list(troubles.notices_of(self._cluster.pools[pool], self._now))

    def windows(self, pool: str) -> list[Window]:
        return windows_of(pool, self._cluster.reservations)

    def default_project_of(self, user: str) -> str | None:
        return self._cluster.users[user].settings.default_project

    def regions(self) -> set[str]:
        """The regions of present and possible instances. An instance with no label has ""."""
        offers = [instance.offer for instance in self._cluster.instances.values()]
        offers += filter(None, (pool.supply.expected for pool in self._cluster.pools.values()))
        return {offer.labels.get("region", "") for offer in offers}

    def why_waiting(self, jobs: Iterable[Job]) -> list[Waiting | None]:
        cases = [(explain.case_of(self._cluster, job), job) for job in jobs]
        cluster, surveys = self._cluster, explain.Surveys()
        found = {case: explain.why_waiting(cluster, j, surveys) for case, j in dict(cases).items()}
        return [found[case] for case, _ in cases]

    def why_nothing_runs(self, batch_ids: Iterable[int]) -> dict[int, Waiting | None]:
        cluster, surveys = self._cluster, explain.Surveys()
        return {
            batch_id: explain.why_nothing_runs(cluster, batch, surveys) if batch else None
            for batch_id in set(batch_ids)
            for batch in [cluster.batches.get(batch_id)]
        }

    def estimate(self, job: Job) -> Estimate:
        return self._estimates.of_job(job, self._now)

    def expected(self, job: Job) -> Expected | None:
        if (attempt := self._running(job.key)) and attempt.expected:
            return attempt.expected
        line = self._cluster.lines.get(job.line)
        return memory.expected_of(line, job) if line else None

    def estimated_finish(self, batch_id: int) -> int | None:
        batch = self._cluster.batches.get(batch_id)
        return self._estimates.finish_of(batch, self._now) if batch else None

    def _running(self, key: int) -> Attempt | None:
        batch = self._cluster.batches.get(key // STRIDE)
        return batch.running.get(key) if batch else None

    def _parts(self, key: int, number: int) -> Collection[Attempt]:
        """Empty, unless the job's attempt with this number is running."""
        attempt = self._running(key)
        return attempt.parts if attempt and attempt.job.attempts == number else ()

    def is_running(self, key: int, number: int) -> bool:
        return bool(self._parts(key, number))

    def is_stopping(self, key: int) -> bool:
        attempt = self._running(key)
        return bool(attempt and (attempt.job.cause or attempt.line.stops_attempts))

    def log_head(self, key: int, number: int, node: int) -> int | None:
        """How far that log can grow for now, if it is still being written."""
        parts = self._parts(key, number)
        return next((part.instance.offer.log_head for part in parts if part.node == node), None)

    def running_use(self, key: int) -> tuple[int, list[Reading]] | None:
        """How long a job has run, and what its workers last said of it."""
        if not (attempt := self._running(key)):
            return None
        links = filter(None, (self._links.by_name.get(p.instance.name) for p in attempt.parts))
        readings = filter(None, (link.readings.get(key) for link in links))
        current = [reading for reading in readings if reading.attempt == attempt.job.attempts]
        return self._now - attempt.started_at, current

    def node_running_on(self, key: int, number: int, pool: str, incarnation: str) -> int | None:
        for part in self._parts(key, number):
            if (part.instance.pool, part.instance.incarnation) == (pool, incarnation):
                return part.node
        return None

    def link_to_job(self, key: int, node: int) -> tuple[AttemptId, Link]:
        """A job's attempt, and the connection of the worker that runs this node of it."""
        job = "job {}.{}".format(*split_key(key))
        if not (attempt := self._running(key)):
            raise Problem(409, "not_running", f"{job} is not running")
        if not (part := next((part for part in attempt.parts if part.node == node), None)):
            raise Problem(409, "not_running", f"{job} has no node {node} that runs")
        if not (link := self._links.by_name.get(part.instance.name)):
            raise Problem(503, "unavailable", f"the worker of {job} is away")
        return (key, attempt.job.attempts), link

    def jobs_left_to_cancel(self, batch_ids: Iterable[int]) -> int:
        batches = filter(None, map(self._cluster.batches.get, batch_ids))
        lines = (line for batch in batches for line in batch.lines if line.cancel_cause)
        return sum(count_in(UNFINISHED, line.counts) for line in lines)

    def drain_of(self, instance: str) -> str | None:
        return self._cluster.drains.get(instance)

    def running_usage(self) -> list[DayUsage]:
        return usage.of_running(self._cluster, self._now)

    def spent(self, project: str) -> float:
        found = self._cluster.projects.get(project)
        return budgets.spent(self._cluster, found, self._now) if found else 0


def reservation_view(cluster: Cluster, name: str) -> Json:
    settings = cluster.reservations[name]
    pool, span = cluster.pools[settings.pool], settings.span
    state = "Ended" if cluster.now >= span.stop else "Active" if cluster.now in span else "Planned"
    view: Json = settings_view(name, settings) | {"state": state, "on": [], "lacks": []}
    if reservation := pool.calendar.reservations.get(name):
        view["on"] = sorted(reservation.allotments)
        found = {alias for each in view["on"] for alias in pool.fleet.instances[each].aliases}
        view["lacks"] = [each for each in settings.instances if each not in found]
        view["lacks"] += starmap(format_amount, reservation.lacking.items())
    return view


def instance_view(instance: Instance, pool_is_drained: bool = False) -> InstanceView:
    offer, origin = instance.offer, instance.origin
    free = NOTHING if instance.state == "Gone" else instance.free
    is_paused = (pool_is_drained or instance.is_out_of_use) and instance.state == "Active"
    notes = [instance.reason]
    if instance.state != "Gone":
        notes += (instance.pause, instance.gpu_trouble, suspicion.reason_of(instance))
    return InstanceView(
        name=instance.name,
        pool=instance.pool,
        state="Draining" if is_paused else instance.state,
        connected=instance.connected,
        cores=cores(offer.cpu),
        free_cores=cores(max(0, free[CPU])),
        memory=offer.memory,
        free_memory=max(0, free[MEMORY]),
        gpus=offer.gpus,
        free_gpus=free.whole_gpus // ONE_GPU,
        labels=offer.labels,
        running_jobs=len(instance.attempts),
        runs=["processes", "sandboxes", "images"][: offer.runs + 1],
        provider=str(origin.scope.__struct_config__.tag) if origin else "static",
        job="{}.{}".format(*split_key(origin.job)) if origin and origin.job else None,
        reason="; ".join(filter(None, notes)) or None,
        ends_at=format_time(instance.ends_at),
        version=offer.version if instance.incarnation else None,
        address=offer.address or None,
        node_name=offer.node_name or instance.name,
        resources=offer.named,
        free_resources={name: min(count, free[name]) for name, count in offer.named.items()},
        gpus_held=instance.withheld,
        drained=instance.state == "Draining" or bool(instance.set_aside),
    )


class Inquiry(Struct, omit_defaults=True):
    """The jobs and batches for which each field of `Findings` is wanted."""

    job_reasons: list[Job] = []
    estimates: list[Job] = []
    stopping: list[int] = []
    use: list[int] = []
    batch_reasons: list[int] = []
    finishes: list[int] = []

    def __len__(self) -> int:
        return sum(len(getattr(self, name)) for name in self.__struct_fields__)

    def include(self, other: "Inquiry") -> None:
        for name in self.__struct_fields__:
            getattr(self, name).extend(getattr(other, name))


class Findings(Struct, frozen=True, omit_defaults=True):
    """By a job's key or a batch's id. Several requests may share the values, so change none."""

    job_reasons: dict[int, Waiting | None] = {}
    estimates: dict[int, Estimate] = {}
    stopping: set[int] = set()
    use: dict[int, tuple[int, list[Reading]] | None] = {}
    batch_reasons: dict[int, Waiting | None] = {}
    finishes: dict[int, int | None] = {}
    # For the jobs of `estimates`.
    expected: dict[int, Expected | None] = {}

    def only_for(self, asked: Inquiry) -> "Findings":
        """One request's part. Another may have read as waiting a job that this read as running."""
        return Findings(
            {job.key: self.job_reasons[job.key] for job in asked.job_reasons},
            {job.key: self.estimates[job.key] for job in asked.estimates},
            self.stopping.intersection(asked.stopping),
            {key: self.use[key] for key in asked.use},
            {batch_id: self.batch_reasons[batch_id] for batch_id in asked.batch_reasons},
            {batch_id: self.finishes[batch_id] for batch_id in asked.finishes},
            {job.key: self.expected[job.key] for job in asked.estimates},
        )


class TimedFindings(Struct):
    """`seconds` is how long the leader took to look them up."""

    findings: Findings
    seconds: float


def look_up(view: ClusterView, asked: Inquiry) -> Findings:
    waiting = {job.key: job for job in asked.job_reasons}
    return Findings(
        dict(zip(waiting, view.why_waiting(waiting.values()), strict=True)),
        {job.key: view.estimate(job) for job in asked.estimates},
        set(filter(view.is_stopping, asked.stopping)),
        {key: view.running_use(key) for key in asked.use},
        view.why_nothing_runs(asked.batch_reasons),
        {batch_id: view.estimated_finish(batch_id) for batch_id in set(asked.finishes)},
        {job.key: view.expected(job) for job in asked.estimates},
    )
