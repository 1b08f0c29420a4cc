"""What one pool can ask of its provider, and how that has been going."""

import hashlib
from collections import deque

import msgspec
from msgspec.structs import replace

from ...model import Backoff
from ...model.messages import Offer
from ...model.provisioning import working_life
from ...model.quantities import parse_duration
from ...model.settings import PoolSettings
from .entities import Instance
from .reservations import Allotment

RETRY_MS = Backoff(1_000, 300_000)
GANG_REST_MS = Backoff(10_000, 3_600_000)
MINUTE_MS = 60_000
OBSERVED_OFFER_MS = 3_600_000
_LEVELS = ("memory", "trust", "runs")


class Supply:
    def __init__(self) -> None:
        # Those that it asked for and that are not Gone, the oldest first.
        self.instances: dict[str, Instance] = {}
        self.generation = ""
        # What a new instance might offer: a hopeful guess, and then the best that any has.
        self.expected: Offer | None = None
        self._longest_timeout: int | None = None
        self._observed_at: int | None = None
        # Those of the maintenance of its whole pool.
        self.allotments: tuple[Allotment, ...] = ()
        self.failures = 0
        self.last_error = self.listing_error = ""
        self.retry_at = 0
        self._created_at: deque[int] = deque()
        # The job of a gang that has some of its instances, and since when. After one has been
        # given up, none is asked for until `gangs_rest_until`.
        self._incomplete: tuple[int | None, int] = (None, 0)
        self.gangs_given_up = self.gangs_rest_until = 0

    def configure(self, settings: PoolSettings) -> None:
        self._settings = settings
        self.idle_timeout = parse_duration(settings.idle_timeout, allow_zero=True)
        self.boot_timeout = parse_duration(settings.boot_timeout)
        made_from = (settings.provider, settings.instance, settings.private)
        generation = hashlib.sha256(msgspec.json.encode(made_from, order="sorted")).hexdigest()[:12]
        if generation != self.generation:
            self.generation, self.failures, self.retry_at = generation, 0, 0
            self.gangs_given_up = self.gangs_rest_until = 0
            self.listing_error = ""
            self._guess()

    def _guess(self) -> None:
        settings, size = self._settings, self._settings.largest_instance
        self.expected = Offer.expected(size, settings.instance.labels) if size else None
        self._longest_timeout, self._observed_at = settings.longest_timeout, None

    def expire_observed_offer(self, now: int) -> None:
        """A provider's machines may differ. So after a while, a job that those seen so far could
        not run gets another chance."""
        if self._observed_at is not None and now - self._observed_at > OBSERVED_OFFER_MS:
            self._guess()

    def next_instance(self, now: int) -> Instance | None:
        """What one that was created now is expected to be like."""
        ends_at = self._longest_timeout and now + self._longest_timeout
        if self.expected is None:
            return None
        new = Instance("", "", "", self.expected, pooled=self._settings.resources)
        new.ends_at, new.allotments = ends_at, self.allotments
        return new

    @property
    def booting(self) -> list[Instance]:
        return [instance for instance in self.instances.values() if instance.state == "Pending"]

    def creations_allowed(self, now: int) -> int:
        """After a failure only one at a time, to probe the provider."""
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
            self.retry_at = now + int(RETRY_MS.delay(self.failures))
            self.failures += 1

    def note_incomplete_gang(self, job: int | None, now: int) -> None:
        known, since = self._incomplete
        if job != known:
            self._incomplete = job, now
        elif job and now - since > self.boot_timeout:
            self.give_up_gang(now, since)

    def give_up_gang(self, now: int, since: int) -> None:
        """Back off, for at least as long as its instances were held for nothing."""
        self.gangs_rest_until = now + max(now - since, int(GANG_REST_MS.delay(self.gangs_given_up)))
        self.gangs_given_up += 1
        self._incomplete = None, now

    def note_boot(self, instance: Instance, now: int) -> None:
        if not (
            self.expected and instance.origin and instance.origin.generation == self.generation
        ):
            return
        offer, time_left = instance.offer, instance.ends_at and instance.ends_at - now
        if instance.is_private or instance.origin.types:  # The next may be of another size.
            offer = replace(
                self.expected, trust=offer.trust, runs=offer.runs, features=offer.features
            )
        if self._observed_at is not None:
            best = {n: max(getattr(o, n) for o in (offer, self.expected)) for n in _LEVELS}
            offer = replace(offer, labels=self.expected.labels | offer.labels, **best)
        self.failures = self.retry_at = 0
        self.expected, self._observed_at = offer, now
        self._longest_timeout = self._settings.longest_timeout or (
            time_left and working_life(time_left)
        )
