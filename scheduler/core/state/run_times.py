"""How long a job is expected to run. It orders jobs and informs users, but only a timeout is
relied on."""

from ...model.states import ERROR, FAILED, SUCCESS
from .entities import Line

KINDS_KEPT = 32
_ANY = ""


def _kind(line: Line) -> str:
    traits = line.traits
    return f"{traits.cpu * traits.nodes} {traits.gpus} {traits.memory_class} {line.floor.timeout}"


def _own_mean(line: Line) -> int | None:
    counts = line.counts
    ended = counts[SUCCESS] + counts[FAILED] + counts[ERROR]
    return line.busy_ms // ended if ended else None


def expected(line: Line, timeout: int | None) -> int | None:
    """The mean of its line's jobs that have ended; else of its owner's last two with the same size
    and timeout; else of their last two of any kind."""
    if (length := _own_mean(line)) is None:
        known = line.batch.user.run_times
        if not (seconds := known and (known.get(_kind(line)) or known[_ANY])):
            return None
        length = 1000 * sum(seconds) // len(seconds)
    return min(length, timeout or length)


def learn(line: Line) -> bool:
    """When a line has run dry, its mean counts as one run. True if that has changed anything:
    in whole seconds, so that a stream of short jobs leaves nothing to store."""
    if (length := _own_mean(line)) is None or line.cancel_cause:
        return False
    known, seconds, is_news = line.batch.user.run_times, length // 1000 + 1, False
    for kind in (_kind(line), _ANY):
        before = known.pop(kind, [])
        known[kind] = [seconds, *before[:1]]
        is_news |= known[kind] != before
    if len(known) > KINDS_KEPT:
        del known[next(iter(known))]
    return is_news
