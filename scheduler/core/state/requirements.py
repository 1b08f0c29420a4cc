"""What a job asks of an instance. `fit` says whether an instance has it."""

from collections.abc import Callable
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from ...model.records import Traits
from ...model.resources import Resources
from ...model.settings import UserSettings
from ...model.states import ADMINS

_names = lru_cache(maxsize=64)(frozenset[str])

Fits = Callable[["Requirements"], object]


class Constraints(Struct, frozen=True):
    """What an instance must be, apart from large enough; and how many such a job needs."""

    trust: int
    runs: int
    labels: tuple[tuple[str, str], ...]
    regions: tuple[str, ...]
    features: tuple[str, ...]
    # A part of a GPU looks for a shared device, so its best fit is never another job's.
    shares_a_gpu: bool
    nodes: int
    instances: frozenset[str]
    avoided: frozenset[str]
    # The one reservation within which it must run, and all that are kept for it.
    within: str = ""
    owned: frozenset[str] = frozenset()
    # Those on which it, or its like, has failed: see `Cluster.constrain`.
    suspected: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, traits: Traits, owner: UserSettings, owned: frozenset[str] = frozenset()
    ) -> "Constraints":
        # A job that must have a sandbox is kept apart on whichever worker can run it.
        trust = ADMINS if traits.runs else owner.trust_needed
        kind = (trust, traits.runs, traits.labels, traits.regions, traits.features)
        names = _names(traits.instances), _names(traits.avoided)
        return cls(*kind, 0 < traits.gpus < 1, traits.nodes, *names, traits.reservation, owned)


@lru_cache(maxsize=1024)
def _within(constraints: Constraints, reservation: str) -> Constraints:
    return replace(constraints, within=reservation)


@lru_cache(maxsize=1024)
def _without_reservations(constraints: Constraints) -> Constraints:
    return replace(constraints, owned=frozenset())


class Requirements(Struct, frozen=True):
    """What a job asks of each of its instances. Unless it has stated a timeout, it is planned by a
    `guess`."""

    resources: Resources
    timeout: int | None
    constraints: Constraints
    preemptible: bool
    guess: int = 0

    @property
    def total(self) -> Resources:
        """What counts towards shares and caps."""
        nodes = self.constraints.nodes
        return self.resources if nodes == 1 else self.resources.times(nodes)

    def but_not_on(self, *instances: str) -> "Requirements":
        suspected = self.constraints.suspected.union(instances)
        return replace(self, constraints=replace(self.constraints, suspected=suspected))

    def within(self, reservation: str) -> "Requirements":
        return replace(self, constraints=_within(self.constraints, reservation))

    def as_of_anyone(self) -> "Requirements":
        """The same, of someone who has no reservation."""
        return replace(self, constraints=_without_reservations(self.constraints))

    def at_least(self, other: "Requirements") -> bool:
        """Whether this asks as much in every way, and so fits nowhere that `other` does not."""
        return (
            self.constraints == other.constraints
            # An instance's end keeps out only jobs with a timeout.
            and (self.timeout is None) == (other.timeout is None)
            and (self.timeout or 0) >= (other.timeout or 0)
            and (self.guess >= other.guess > 0 or self.guess == other.guess)
            and self.preemptible <= other.preemptible
            and not self.resources.lacks(other.resources)
        )

    def floor_with(self, other: "Requirements") -> "Requirements":
        """The lesser of each amount, of two with the same constraints."""
        if other == self or other.at_least(self):
            return self
        least, timeout = self.resources.least(other.resources), self.timeout
        timeout = timeout and other.timeout and min(timeout, other.timeout)
        guess = min(self.guess, other.guess)
        return Requirements(least, timeout, self.constraints, self.preemptible, guess)


def pruned(fits: Fits) -> Fits:
    """The same test, but it is not made for a job as large as the last that failed."""
    failed: Requirements | None = None

    def test(wanted: Requirements) -> bool:
        nonlocal failed
        if failed and wanted.at_least(failed):
            return False
        if fits(wanted):
            return True
        failed = wanted
        return False

    return test
