"""Those who have a weight and a cap."""

from dataclasses import dataclass, field

from ...model.settings import NO_CAP, ProjectSettings, UserSettings


@dataclass(slots=True, eq=False)
class Principal:
    """`cpu` is what it holds in all pools, which `max_cpu` caps."""

    name: str
    weight: float = field(default=1, kw_only=True)
    cpu: int = field(default=0, kw_only=True)
    max_cpu: int = field(default=NO_CAP, kw_only=True)


@dataclass(slots=True, eq=False)
class User(Principal):
    settings: UserSettings
    unfinished: int = 0
    sealed_secrets: dict[str, bytes] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Project(Principal):
    """`spent` is what its ended attempts have cost."""

    settings: ProjectSettings
    spent: float = 0
