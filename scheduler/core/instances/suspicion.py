"""Finds bad machines from the results of their jobs. docs/cluster/health.md has the policy.

A failure may as well be the job's own fault, so an instance is only ever compared with the others,
on jobs of the same cohort. The test is Page's CUSUM: how much likelier are its results if it is bad
than if it is like the rest?
"""

from collections.abc import Iterable
from itertools import islice
from math import log

from ...model import HOUR_MS, Backoff
from ...model.messages import Result
from ..state import Attempt, Cluster, Instance
from ..state.entities import Cohort, Probation, Suspicion

# The part of its jobs that a bad instance is taken to fail, and the odds that convict it.
FAILS_IF_BAD, ODDS = 0.75, 1_000
FEWEST_FAILURES = 3
AGREEING_USERS = 2
# Earlier results count as at most this many, since a batch's later steps may fare otherwise.
EARLIER_RESULTS = 8
RUNNING_IN_VIEW = 256
# A job has surely got past a fault once it has run twice as long as the failures took, and this.
SETTLING_MS = 10_000
REVIEW_MS = 1_000
# A probe may cost a job. So a cohort sends one after a pause and so many further results, or if
# nothing of it runs, after a long pause.
PROBE_MS, PROBE_RESULTS = Backoff(1_000, 60_000), Backoff(16, 256)
LONE_PROBE_MS = Backoff(60_000, 6 * HOUR_MS)
SET_ASIDE_MS = Backoff(10_000, 600_000)


def note_failure(cluster: Cluster, attempt: Attempt, result: Result) -> None:
    cohort, instance, now = attempt.line.batch.cohort, attempt.instance, cluster.now
    found = cohort.suspicions.get(instance) or Suspicion(Probation(now))
    if not found.failures:
        found.before, found.successes, found.took = (cohort.failures, cohort.results), 0, 0
    cohort.suspicions[instance] = found
    cohort.failures += 1
    cohort.results += 1
    found.failures += 1
    took = now - attempt.started_at
    found.took = max(
        found.took, min(took, took if result.duration_ms is None else result.duration_ms)
    )
    found.batch_id = attempt.line.batch.record.id
    found.failed_at, instance.has_just_failed = now, True
    cluster.changes.to_judge.setdefault(cohort, {})[instance] = None


def note_success(cluster: Cluster, attempt: Attempt) -> None:
    """Call it if the instance has just failed a job, or the job's cohort suspects it."""
    cohort, instance = attempt.line.batch.cohort, attempt.instance
    clear(cluster, instance)
    if found := cohort.suspicions.get(instance):
        found.successes += 1
        if (probe := found.probation.probe) and probe.job is attempt.job:
            found.failures = 0
        cluster.changes.to_judge.setdefault(cohort, {})[instance] = None


def clear(cluster: Cluster, instance: Instance) -> None:
    """An instance that works for someone is not set aside, though a cohort may still avoid it."""
    instance.has_just_failed, instance.cleared_at = False, cluster.now
    instance.accusers.clear()
    instance.avoiders = {c: found for c, found in instance.avoiders.items() if c.batches}
    if instance.set_aside:
        instance.set_aside = None
        cluster.pools[instance.pool].fleet.changed(instance)


def forgive(cluster: Cluster, instance: Instance) -> None:
    """Drop all suspicion of an instance, since its operator says that it has been mended."""
    for cohort in list(instance.avoiders):
        del cohort.suspicions[instance], instance.avoiders[cohort]
        _apply(cluster, cohort)
    clear(cluster, instance)


def note_start(cluster: Cluster, attempt: Attempt) -> None:
    """An attempt that starts on an instance on probation is its probe, and no second one
    follows."""
    cohort = attempt.line.batch.cohort
    for part in attempt.parts:
        instance = part.instance
        if instance.set_aside and _take_probe(instance.set_aside, part, cluster.now, 0):
            cluster.pools[instance.pool].fleet.changed(instance)
        found = cohort.suspicions.get(instance)
        if found and _take_probe(found.probation, part, cluster.now, cohort.results):
            _apply(cluster, cohort)


def _take_probe(probation: Probation, probe: Attempt, now: int, results: int) -> bool:
    if was_open := probation.is_open:
        probation.is_open, probation.probe = False, probe
        probation.since, probation.results = now, results
        probation.rounds += 1
    return was_open


def review(cluster: Cluster) -> None:
    """Judge what this turn's results bear on, and now and then all that is under suspicion."""
    due, is_fleet_changed = cluster.changes.to_judge, False
    if cluster.now >= cluster.next_judgement:
        cluster.next_judgement = cluster.now + REVIEW_MS
        for instance in list(cluster.set_aside):
            _review_set_aside(cluster, instance)
        in_service = {instance for instance in cluster.instances.values() if instance.is_in_service}
        is_fleet_changed, cluster.in_service = in_service != cluster.in_service, in_service
        for cohort in list(cluster.wary):
            due[cohort], tried, cohort.tried = dict.fromkeys(cohort.suspicions), cohort.tried, {}
            for line in tried:
                cluster.constrain(line)
    for cohort, instances in due.items():
        # A failure elsewhere may speak for those that it avoids.
        avoided = (i for i, found in cohort.suspicions.items() if found.evidence)
        for instance in list(instances | dict.fromkeys(avoided if cohort.avoided else ())):
            if found := cohort.suspicions.get(instance):
                _judge(cluster, cohort, instance, found)
        if is_fleet_changed or cohort.avoided != _to_avoid(cohort):
            _apply(cluster, cohort)
        if not (cohort.batches and (cohort.tried or cohort.is_avoiding)):
            cluster.wary.pop(cohort, None)
    due.clear()
    if cluster.wary or cluster.set_aside:
        cluster.wake_by(cluster.next_judgement)


def _judge(cluster: Cluster, cohort: Cohort, instance: Instance, found: Suspicion) -> None:
    now, probation = cluster.now, found.probation
    settled = now - 2 * found.took - SETTLING_MS
    if instance.state == "Gone" or _has_lasted(probation, settled):
        found.failures, probation.probe = 0, None
    odds, words = _weigh(cohort, instance, found, now - found.took)
    if found.failures < FEWEST_FAILURES or odds < log(ODDS):
        if found.evidence:
            instance.accusers.pop(cohort.user, None)
        found.evidence, probation.is_open = "", False
        instance.avoiders.pop(cohort, None)
        if odds <= 0 and found.successes:
            found.failures = 0
        # One that has been probed is remembered for a while, in case it fails only now and then.
        is_cleared = not probation.rounds or found.successes > PROBE_RESULTS.delay(probation.rounds)
        if instance.state == "Gone" or (is_cleared and not found.failures):
            del cohort.suspicions[instance]
        return
    if not found.evidence:
        probation.since, probation.results = now, cohort.results
    found.evidence, instance.avoiders[cohort] = words, found
    waited, rounds = now - probation.since, probation.rounds
    has_results = cohort.results - probation.results >= PROBE_RESULTS.delay(rounds)
    is_stalled = not any(batch.running for batch in cohort.batches)
    pause = PROBE_MS if has_results else LONE_PROBE_MS
    if (has_results or is_stalled) and waited >= pause.delay(rounds):
        probation.is_open = not _running_probe(probation)
    if instance.has_just_failed and found.failed_at >= instance.cleared_at:
        _accuse(cluster, cohort, instance, found, settled)


def _weigh(
    cohort: Cohort, instance: Instance, found: Suspicion, began_by: int
) -> tuple[float, str]:
    """The logarithm of the odds that the instance is bad, and the evidence in words. A job that
    started by `began_by` and still runs has outlasted the failures, and counts as a pass."""
    if not found.failures:
        return 0, ""
    here, elsewhere = _still_running(cohort, instance, began_by)
    failed, results = _since_elsewhere(cohort, found)
    results, passed = results + elsewhere, found.successes + here
    earlier_failed, earlier = found.before
    weight = min(1, EARLIER_RESULTS / (earlier or 1))
    rate = (failed + weight * earlier_failed + 0.5) / (results + weight * earlier + 1)
    if rate >= FAILS_IF_BAD:
        return 0, ""
    odds = found.failures * log(FAILS_IF_BAD / rate) + passed * log((1 - FAILS_IF_BAD) / (1 - rate))
    rest = f"{failed + earlier_failed} of {results + earlier} elsewhere or before"
    return (
        odds,
        f"{found.failures} of its last {found.failures + passed} jobs there failed, and {rest}",
    )


def _since_elsewhere(cohort: Cohort, found: Suspicion) -> tuple[int, int]:
    """The failures and the results on other instances, since the suspicion arose."""
    failed = cohort.failures - found.before[0] - found.failures
    return failed, cohort.results - found.before[1] - found.failures - found.successes


def _still_running(cohort: Cohort, instance: Instance, began_by: int) -> tuple[int, int]:
    """How many of the cohort's jobs have run since `began_by`: on the instance, and elsewhere."""

    def old(attempts: Iterable[Attempt]) -> Iterable[Attempt]:
        return (a for a in islice(attempts, RUNNING_IN_VIEW) if a.started_at <= began_by)

    batches = islice(cohort.batches, RUNNING_IN_VIEW)
    running = (part for b in batches for attempt in b.running.values() for part in attempt.parts)
    here = sum(a.line.batch.cohort is cohort for a in old(instance.attempts.values()))
    return here, sum(a.instance is not instance for a in old(running))


def _accuse(
    cluster: Cluster, cohort: Cohort, instance: Instance, found: Suspicion, settled: int
) -> None:
    """Count a user towards setting the instance aside. That affects other users, so like jobs must
    really have fared well elsewhere meanwhile."""
    failed, results = _since_elsewhere(cohort, found)
    _, running_elsewhere = _still_running(cohort, instance, settled)
    if results - failed + running_elsewhere < max(FEWEST_FAILURES, failed):
        return
    instance.accusers[cohort.user] = found
    if len(instance.accusers) >= AGREEING_USERS and not instance.set_aside:
        instance.set_aside, cluster.set_aside[instance] = Probation(cluster.now), None
        cluster.pools[instance.pool].fleet.changed(instance)


def _review_set_aside(cluster: Cluster, instance: Instance) -> None:
    if (probation := instance.set_aside) and instance.state != "Gone":
        took = max((found.took for found in instance.accusers.values()), default=0)
        is_due = cluster.now - probation.since >= SET_ASIDE_MS.delay(probation.rounds)
        has_lasted = _has_lasted(probation, cluster.now - 2 * took - SETTLING_MS)
        if has_lasted or len(instance.accusers) < AGREEING_USERS:
            clear(cluster, instance)
        elif is_due and not (probation.is_open or _running_probe(probation)):
            probation.is_open = True
            cluster.pools[instance.pool].fleet.changed(instance)
    if not instance.set_aside or instance.state == "Gone":
        del cluster.set_aside[instance]


def _running_probe(probation: Probation) -> Attempt | None:
    probe = probation.probe
    return probe if probe and probe.instance.attempts.get(probe.job.key) is probe else None


def _has_lasted(probation: Probation, began_by: int) -> bool:
    probe = _running_probe(probation)
    return bool(probe and probe.started_at <= began_by)


def _to_avoid(cohort: Cohort) -> frozenset[str]:
    suspects = cohort.suspicions.items()
    return frozenset(i.name for i, s in suspects if s.evidence and not s.probation.is_open)


def _apply(cluster: Cluster, cohort: Cohort) -> None:
    cohort.avoided = _to_avoid(cohort)
    for batch in cohort.batches:
        for line in batch.lines:
            cluster.constrain(line)
    if cohort.batches and cohort.is_avoiding:
        cluster.wary[cohort] = None


def reason_of(instance: Instance) -> str | None:
    """Why an instance is avoided. Any user may read this, so it names no user."""
    if instance.set_aside:
        found = "; ".join(each.evidence for each in islice(instance.accusers.values(), 3))
        return f"set aside until a probe succeeds, since several users' batches agree: {found}"
    for cohort, last in reversed(instance.avoiders.items()):
        return (
            f"batch {last.batch_id} {'avoids' if cohort.batches else 'avoided'} it: {last.evidence}"
        )
    return None
