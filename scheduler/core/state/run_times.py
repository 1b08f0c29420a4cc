"""How long a job is expected to run. It orders jobs and informs users. For a job that states
no timeout it also plans earmarks, but no job is ever stopped for it."""

from ...model import HOUR_MS
from ...model.states import ERROR, FAILED, SUCCESS
from .entities import Attempt, Line

KINDS_KEPT, RUNS_KEPT = 32, 16
FIRST_GUESS_MS = HOUR_MS
# A job that has outlived its guess is taken to go on for a part in this many of its age.
PARTS_OF_ITS_AGE = 10
_ANY = ""


def _kind(line: Line) -> str:
    traits = line.traits
    size = f"{traits.cpu * traits.nodes} {traits.gpus} {traits.memory_class} {line.floor.timeout}"
    return f"{size} {traits.kind}".rstrip()


def _own_mean(line: Line) -> int | None:
    counts = line.counts
    ended = counts[SUCCESS] + counts[FAILED] + counts[ERROR]
    return line.busy_ms // ended if ended else None


def _past(line: Line) -> list[int]:
    """The seconds of its owner's last jobs of its kind, or else of any, from the latest."""
    known = line.batch.user.run_times
    return known.get(_kind(line)) or known[_ANY] if known else []


def expected(line: Line, timeout: int | None) -> int | None:
    """The mean of its line's jobs that have ended, or else of its owner's last two."""
    if (length := _own_mean(line)) is None:
        if not (seconds := _past(line)[:2]):
            return None
        length = 1000 * sum(seconds) // len(seconds)
    return min(length, timeout or length)


def source(line: Line) -> str:
    """In words, what `expected` goes by."""
    if _own_mean(line) is not None:
        return "the like jobs of its batch"
    is_alike = _kind(line) in line.batch.user.run_times
    return "its owner's last like jobs" if is_alike else "its owner's last jobs of any kind"


def guess(line: Line) -> int:
    """The longest that like jobs have run, or 0 for a line with stated timeouts. Planning by the
    mean would let in many jobs that then delay the earmarked one. It is in whole seconds, so that a
    stream of short jobs leaves it as it is."""
    if line.traits.timed and not line.traits.has_default_timeout:
        return 0
    if (mean := _own_mean(line)) is not None:
        return 1000 * (max(mean, line.longest_ms) // 1000 + 1)
    return 1000 * max(_past(line), default=0) or FIRST_GUESS_MS


def guessed_end(attempt: Attempt, now: int) -> int:
    end = attempt.started_at + attempt.line.floor.guess
    end = end if end > now else now + 1 + (now - attempt.started_at) // PARTS_OF_ITS_AGE
    return min(end, attempt.started_at + timeout) if (timeout := attempt.job.timeout) else end


def learn(line: Line) -> bool:
    """When a line has run dry, its mean counts as one run. True if that has changed anything:
    in whole seconds, so that a stream of short jobs leaves nothing to store."""
    if (length := _own_mean(line)) is None or line.cancel_cause:
        return False
    known, seconds, is_news = line.batch.user.run_times, length // 1000 + 1, False
    for kind in (_kind(line), _ANY):
        before = known.pop(kind, [])
        known[kind] = [seconds, *before[: RUNS_KEPT - 1]]
        is_news |= known[kind] != before
    if len(known) > KINDS_KEPT:
        del known[next(iter(known))]
    return is_news
