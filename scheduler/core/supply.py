"""What one pool can ask of its provider, and how that has been going."""

import hashlib
from collections import deque

import msgspec
from msgspec.structs import replace

from ..model.messages import Offer
from ..model.provisioning import Static, lifetime_of, working_life
from ..model.quantities import MAX_CPU, MAX_SIZE, parse_cpu, parse_duration, parse_size
from ..model.settings import PoolSettings
from ..model.states import EVERYONE, IMAGES
from .entities import Amounts, Instance

FIRST_BACKOFF_MS = 1_000
LONGEST_BACKOFF_MS = 300_000
MINUTE_MS = 60_000
LESSON_MS = 3_600_000
MOST_GPUS = 1024
_LEVELS = ("memory", "trust", "runs")


def largest_instance(settings: PoolSettings) -> Amounts | None:
    """That the pool can create. What its settings leave open counts as unbounded."""
    if isinstance(settings.provider, Static):
        return None
    size, private = settings.instance, settings.private
    return Amounts(
        parse_cpu(size.cpu) if size.cpu else MAX_CPU if private else 1000,
        parse_size(size.memory) if size.memory else MAX_SIZE,
        MOST_GPUS if private and size.gpus is None else size.gpus or 0,
    )


def longest_timeout(settings: PoolSettings) -> int | None:
    lifetime = lifetime_of(settings.provider)
    return lifetime and working_life(lifetime)


class Supply:
    def __init__(self) -> None:
        # Those that it asked for and that are not Gone, the oldest first.
        self.instances: dict[str, Instance] = {}
        self.generation = ""
        # What a new instance might offer: a hopeful guess, and then the best that any has.
        self.expected: Offer | None = None
        self.longest_timeout: int | None = None
        self._learned_at: int | None = None
        self.failures = 0
        self.last_error = ""
        self.retry_at = 0
        self._created_at: deque[int] = deque()

    def configure(self, settings: PoolSettings) -> None:
        self._settings = settings
        self.idle_timeout = parse_duration(settings.idle_timeout, allow_zero=True)
        self.boot_timeout = parse_duration(settings.boot_timeout)
        made_from = (settings.provider, settings.instance, settings.private)
        generation = hashlib.sha256(msgspec.json.encode(made_from, order="sorted")).hexdigest()[:12]
        if generation != self.generation:
            self.generation, self.failures, self.retry_at = generation, 0, 0
            self._guess()

    def _guess(self) -> None:
        size, labels = largest_instance(self._settings), self._settings.instance.labels
        self.expected = size and Offer(*size, labels, EVERYONE, 256, IMAGES)
        self.longest_timeout, self._learned_at = longest_timeout(self._settings), None

    def forget_old_lessons(self, now: int) -> None:
        """Its machines may differ, and the next be better."""
        if self._learned_at is not None and now - self._learned_at > LESSON_MS:
            self._guess()

    @property
    def booting(self) -> list[Instance]:
        return [instance for instance in self.instances.values() if instance.state == "Pending"]

    def allowance(self, now: int) -> int:
        """How many may be created now. After a failure, one at a time finds out."""
        while self._created_at and self._created_at[0] <= now - MINUTE_MS:
            self._created_at.popleft()
        allowed = self._settings.creations_per_minute - len(self._created_at)
        if self.failures:
            probing = any(i.origin and i.origin.asked_at >= self.retry_at for i in self.booting)
            return 0 if now < self.retry_at or probing else min(1, allowed)
        return allowed

    def note_creation(self, now: int) -> None:
        self._created_at.append(now)

    def note_failure(self, now: int, asked_at: int, error: str) -> None:
        """Those that were asked for together count as one."""
        self.last_error = error
        if asked_at >= self.retry_at:
            self.retry_at = now + min(
                FIRST_BACKOFF_MS << min(self.failures, 20), LONGEST_BACKOFF_MS
            )
            self.failures += 1

    def note_boot(self, instance: Instance, now: int) -> None:
        if not (
            self.expected and instance.origin and instance.origin.generation == self.generation
        ):
            return
        offer, time_left = instance.offer, instance.time_left(now)
        if instance.is_private:  # Its size was its job's.
            offer = replace(self.expected, trust=offer.trust, runs=offer.runs)
        if self._learned_at is not None:
            best = {n: max(getattr(o, n) for o in (offer, self.expected)) for n in _LEVELS}
            offer = replace(offer, labels=self.expected.labels | offer.labels, **best)
        self.failures = self.retry_at = 0
        self.expected, self._learned_at = offer, now
        self.longest_timeout = longest_timeout(self._settings) or (
            time_left and working_life(time_left)
        )
