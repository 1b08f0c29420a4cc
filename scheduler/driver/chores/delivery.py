"""How long a callback or a notification may take, and when it is tried again."""

from ...model import Backoff

TIMEOUT_SECONDS = 10
RETRY_MS = Backoff(1_000)
# With delays that double, the last try comes about a day and a half after the first.
MOST_TRIES = 18


def next_try(now: int, tries_before: int) -> int | None:
    return now + int(RETRY_MS.delay(tries_before)) if tries_before + 1 < MOST_TRIES else None
