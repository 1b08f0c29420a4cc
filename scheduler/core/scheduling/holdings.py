"""Who holds how much of a pool, since when, and about until when. It shows nothing of a job but
its size and its times, so that everyone who may use the pool may see it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from ...model import format_time
from ...model.quantities import cores
from ...model.resources import CPU, GPUS, MEMORY, Resources
from ...model.views import Holding
from ..shares import Account
from ..state import Attempt, Instance, Requirements
from .estimates import end_of

ATTEMPTS_IN_VIEW = 512
NAMES_SHOWN = 3


@dataclass(slots=True)
class _Held:
    since: int
    resources: Resources = field(default_factory=Resources)
    jobs: set[int] = field(default_factory=set)
    instances: set[str] = field(default_factory=set)
    ends: set[int | None] = field(default_factory=set)


class Holdings:
    """Sums up attempts by account. It takes a few at a time, since a pool may have very many."""

    def __init__(self, now: int) -> None:
        self._now, self._held = now, dict[tuple[str, Account], _Held]()

    def add(self, parts: Iterable[Attempt]) -> None:
        for part in parts:
            key = part.line.pool, part.line.account
            held = self._held.get(key) or self._held.setdefault(key, _Held(part.started_at))
            held.since = min(held.since, part.started_at)
            held.resources.add(part.resources)
            held.jobs.add(part.job.key)
            held.instances.add(part.instance.name)
            held.ends.add(end_of(part, self._now))

    def views(self) -> list[Holding]:
        """The holdings are sorted by pool, and then with the most cores first."""
        views = []
        for (pool, account), held in self._held.items():
            size, known = held.resources, [end for end in held.ends if end is not None]
            times = held.since, min(known, default=None), None if None in held.ends else max(known)
            since, first_end, until = map(format_time, times)
            views.append(
                Holding(
                    *(pool, account.user.name, account.project.name, len(held.jobs)),
                    *(cores(size[CPU]), size[MEMORY], cores(size[GPUS]), sorted(held.instances)),
                    *(since, first_end, until),
                )
            )
        return sorted(views, key=lambda view: (view.pool, -view.cores, view.user, view.project))


def whose_jobs(instances: Iterable[Instance], wanted: Requirements) -> str | None:
    """Names the users who hold what a job lacks on these instances, the largest holder first."""
    holders = Counter[str]()
    in_the_way = (
        attempt
        for instance in instances
        for attempt in instance.attempts.values()
        if instance.free.is_helped_by(attempt.resources, wanted.resources)
    )
    for attempt in islice(in_the_way, ATTEMPTS_IN_VIEW):
        holders[attempt.line.batch.user.name] += attempt.resources[CPU]
    if not holders:
        return None
    names = [name for name, _ in holders.most_common(NAMES_SHOWN)]
    *first, last = names + ["others"] * (len(holders) > NAMES_SHOWN)
    return f"it waits for jobs of {', '.join(first)}{' and ' * bool(first)}{last}"
