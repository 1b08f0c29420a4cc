"""Users, projects and whatever else has a weight or caps."""

from dataclasses import dataclass, field
from math import inf

from ...model.resources import CPU, GPUS, NOTHING, SLOTS, Resources
from ...model.settings import ProjectSettings, UserSettings


@dataclass(slots=True, eq=False)
class Principal:
    """`held` is what it holds in all pools. That is counted only while it has `caps`."""

    name: str
    weight: float = field(default=1, kw_only=True)
    caps: dict[str, int] = field(default_factory=dict, kw_only=True)
    held: Resources = field(default_factory=Resources, kw_only=True)

    def exceeds(self, wanted: Resources) -> str | None:
        """The first resource whose cap a job would pass."""
        for name, most in self.caps.items():
            if wanted[name] and self.held[name] + wanted[name] > most:
                return name
        return None

    def counted(self, resources: Resources) -> Resources:
        """What a job of this size counts as against its caps."""
        return resources

    def room(self, wanted: Resources, besides: Resources = NOTHING) -> Resources:
        """What its caps leave of each resource that a job wants. Empty if none applies."""
        caps = Resources({name: most for name, most in self.caps.items() if wanted[name]})
        return caps.left_after(self.held.plus(besides))


@dataclass(slots=True, eq=False)
class PoolLimits(Principal):
    """The resources of a pool as a whole, such as licences. A `claimed` resource is kept for the
    named user, whose job is next and needs more than is free."""

    claimed: dict[str, str] = field(default_factory=dict)

    def exceeds(self, wanted: Resources) -> str | None:
        claimed = (name for name in self.claimed if wanted[name])
        return Principal.exceeds(self, wanted) or next(claimed, None)


@dataclass(slots=True, eq=False)
class RunningCap(Principal):
    """The `max_running` of an array or a batch. A job counts as one slot, whatever its nodes.
    `full_until` is when it last stopped being full."""

    full_until: int = 0

    @property
    def is_full(self) -> bool:
        return self.held[SLOTS] >= self.caps[SLOTS]

    def exceeds(self, wanted: Resources) -> str | None:
        return SLOTS if self.is_full else None

    def counted(self, resources: Resources) -> Resources:
        return Resources({SLOTS: 1})

    def count(self, resources: Resources, jobs: int, now: int) -> None:
        if self.is_full:
            self.full_until = now
        self.held[SLOTS] += jobs


@dataclass(slots=True, eq=False)
class QosCap(RunningCap):
    """What one user holds under the QOS of this name, in all pools."""

    @property
    def is_full(self) -> bool:
        """A cap on GPUs holds back only some jobs."""
        held, caps = self.held, self.caps
        return held[SLOTS] >= caps.get(SLOTS, inf) or held[CPU] >= caps.get(CPU, inf)

    def exceeds(self, wanted: Resources) -> str | None:
        for name, most in self.caps.items():
            amount = 1 if name == SLOTS else wanted.get(name)
            if amount and self.held[name] + amount > most:
                return name
        return None

    def count(self, resources: Resources, jobs: int, now: int) -> None:
        """It adds what `counted` gives, but makes no vector: this is done twice for each job."""
        held = self.held
        if jobs < 0 and self.is_full:
            self.full_until = now
        held[SLOTS] += jobs
        held[CPU] += jobs * resources[CPU]
        if GPUS in resources:
            held[GPUS] += jobs * resources[GPUS]

    def counted(self, resources: Resources) -> Resources:
        return Resources({SLOTS: 1, CPU: resources[CPU], GPUS: resources[GPUS]})


@dataclass(slots=True, eq=False)
class User(Principal):
    """state/run_times.py keeps `run_times`. `generation` counts the earlier users of its name."""

    settings: UserSettings
    unfinished: int = 0
    generation: int = 0
    sealed_secrets: dict[str, bytes] = field(default_factory=dict)
    run_times: dict[str, list[int]] = field(default_factory=dict)
    qos_caps: dict[str, QosCap] = field(default_factory=dict)

    def take_settings(self) -> None:
        self.weight, self.caps = self.settings.weight, self.settings.caps()


@dataclass(slots=True, eq=False)
class Project(Principal):
    """`lineage` is itself and the projects above it. `spent` is what ended attempts have cost, in
    it and beneath it. It `is_held` while a spent budget keeps its jobs from starting."""

    settings: ProjectSettings
    lineage: tuple["Project", ...] = ()
    spent: float = 0
    spent_in_month: float = 0
    is_held: bool = False

    @property
    def parent(self) -> "Project | None":
        return self.lineage[1] if self.lineage[1:] else None

    @property
    def is_monthly(self) -> bool:
        return self.settings.budget_period == "month"

    def take_settings(self) -> None:
        self.weight, self.caps = self.settings.weight, self.settings.caps()

    def add_cost(self, in_all: float, in_month: float) -> None:
        for project in self.lineage:
            project.spent += in_all
            project.spent_in_month += in_month
