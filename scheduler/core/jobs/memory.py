"""Keeps the bookings of jobs that state no memory close to what they use. A booking is no limit:
a worker stops a job only when its machine runs short."""

from collections.abc import Iterable

from ...model.details import Details, Expected
from ...model.messages import KILLED_CODE, SMALL_PEAK, Reading, Result
from ...model.records import Job
from ...model.resources import CPU, MEMORY
from ..state import Attempt, Cluster, Instance, Line, Pool, appetites, run_times
from ..state.entities import Appetite, Run

# A job of a new kind books at least this for each core. That fades once it has run for a while.
CAREFUL_PER_CORE = 512 * 2**20
CAREFUL_MS = 2_000
REVIEW_MS = 30_000
# A lower booking waits for one more result for every so many lines that would have to take it.
LINES_PER_RESULT = 16


def expected_of(line: Line, job: Job) -> Expected:
    ms, booked, origin = run_times.expected(line, job.timeout), None, None
    if (appetite := line.appetite) and line.most_booked:
        booked = line.requirements(job.memory, job.timeout).resources[MEMORY]
        if job.memory > line.booked:
            origin = "its own attempt that was stopped"
        elif appetite.runs:
            origin = "its owner's last like jobs"
        elif booked > SMALL_PEAK:
            origin = "the like jobs that run"
        else:
            booked = None
    if ms is None:
        return Expected(memory=booked, memory_from=origin)
    return Expected(ms / 1000, run_times.source(line), booked, origin)


def _careful_booking(attempt: Attempt) -> int:
    if attempt.job.memory:  # Nobody knows how much further it would have grown.
        return 8 * attempt.job.memory // 5
    return CAREFUL_PER_CORE * attempt.resources[CPU] // 1000


def start_carefully(pool: Pool, attempt: Attempt) -> None:
    """Book more for a job whose kind is new, or that was stopped, as far as there is room."""
    instance, held = attempt.instance, attempt.resources[MEMORY]
    caps = (cap for cap in attempt.line.account.capped if MEMORY in cap.caps)
    room = min([instance.free[MEMORY], *(cap.caps[MEMORY] - cap.held[MEMORY] for cap in caps)])
    careful = min(_careful_booking(attempt), held + room)
    if careful > held and attempt.line.traits.nodes == 1:
        pool.rebook(attempt, careful)


def note_readings(cluster: Cluster, instance: Instance, readings: Iterable[Reading]) -> None:
    for reading in readings:
        attempt = instance.attempts.get(reading.job)
        if not (attempt and attempt.job.attempts == reading.attempt):
            continue
        line, held = attempt.line, attempt.resources[MEMORY]
        if not (appetite := line.appetite) or not line.most_booked:
            continue
        need = min(appetites.with_margin(reading.peak_memory), instance.capacity[MEMORY])
        if need > held or not appetite.runs:
            appetite.rising = max(appetite.rising, reading.peak_memory)
            _book_again(cluster, appetite)
        booked = max(need, _still_held(attempt, appetite, reading.age_ms))
        if booked != held and not attempt.gang:  # A gang's members all hold the same.
            cluster.pools[line.pool].rebook(attempt, booked)
            if booked < held and appetite.runs:
                cluster.changes.lowered.append(attempt)


def _still_held(attempt: Attempt, appetite: Appetite, age_ms: int) -> int:
    """What stays booked for a running job, however little it has used."""
    line, held = attempt.line, attempt.resources[MEMORY]
    if attempt.job.memory:
        return held
    if not appetite.runs:
        return min(held, max(line.booked, _careful_booking(attempt) * CAREFUL_MS // max(1, age_ms)))
    growing_ms = appetites.upper_quartile([run.growing_ms for run in appetite.runs])
    return held if age_ms <= growing_ms else 0


def learn(cluster: Cluster, line: Line, appetite: Appetite, result: Result) -> None:
    """A job that failed may not have come far, so it can only show that more is needed."""
    peak, is_first = result.peak_memory or 0, not appetite.runs
    if is_stopped := was_stopped(line, result):
        peak = max(peak, SMALL_PEAK + 1)
    elif not (result.reason == "exited" and result.exit_code == 0) and peak <= line.booked:
        return
    appetite.runs = [Run(peak, result.growing_ms), *appetite.runs[: appetites.RUNS_KEPT - 1]]
    # The first job to end may be the smallest.
    appetite.rising = appetite.rising if is_first else 0
    if _book_again(cluster, appetite) or is_first or result.details:
        cluster.changes.peaks.add(line.batch.user.name)
    if is_stopped:  # The job's own booking needs to know the most that it could be given.
        cluster.book_again(line, cluster.pools[line.pool])


def _book_again(cluster: Cluster, appetite: Appetite) -> bool:
    if (booking := appetites.booking_for(appetite)) == appetite.booking:
        return False
    appetite.put_off += 1
    if booking < appetite.booking and appetite.put_off < len(appetite.lines) // LINES_PER_RESULT:
        return False
    appetite.booking, appetite.put_off = booking, 0
    _tell_lines(cluster, appetite)
    return True


def _tell_lines(cluster: Cluster, appetite: Appetite) -> None:
    for line in appetite.lines:
        if pool := cluster.pools.get(line.pool):
            cluster.book_again(line, pool)


def review(cluster: Cluster) -> None:
    """Instances and caps change, and with them the most that a job could be given."""
    known, pools = cluster.appetites, cluster.pools.values()
    if cluster.now >= known.next_review or any(
        p.fleet.reshaped and p.shares.accounts for p in pools
    ):
        known.next_review = cluster.now + REVIEW_MS
        for pool in pools:
            pool.most_memory.clear()
        large, known.large = known.large, {}
        for appetite in large:
            _tell_lines(cluster, appetite)
    if known.large:
        cluster.wake_by(known.next_review)


def was_stopped(line: Line, result: Result) -> bool:
    """Whether the attempt was stopped because its machine ran short of memory."""
    is_possible = line.appetite and result.exit_code == KILLED_CODE
    return bool(is_possible) and Details.decode(result.details).out_of_memory


def more_for(attempt: Attempt, result: Result) -> int | None:
    """The booking for the next attempt of a job that `was_stopped`. If there can be no larger one,
    this adds the reason to the result's error."""
    line, job = attempt.line, attempt.job
    if not line.most_booked:  # It had an instance to itself.
        return None
    if line.traits.max_attempts == 1:
        result.error = f"{result.error}; it may run only once, so give it a memory of its own"
    elif job.memory >= line.most_booked:
        result.error = f"{result.error}; no instance or cap that it may use allows more"
    else:
        reached = max(result.peak_memory or 0, job.memory, SMALL_PEAK)
        return min(5 * reached // 4, line.most_booked)
    return None
