"""Waiting for other batches.

A parent in the same batch lists the barriers that it feeds. One in another batch belongs to someone
else, so an *edge* stands for it. An edge is looked at when it is new, when its parent starts or
ends, and after a load. Once that decides it, it is counted and deleted, in one commit. So nothing
is counted twice, and a parent that has been counted may expire.

A job's edges count down its barrier. A whole batch's are struck from its `Conditions`.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from ...model import STRIDE, make_key, split_key
from ...model.records import Conditions, Edge, Job
from ...model.specs import Dependency
from ...model.states import DEPENDENCY_UNMET, FINISHED, PENDING, RUNNING, SUCCESS
from ..state import Batch, Cluster
from ..state.entities import Awaited, EdgeScan
from . import moves, transitions
from .cancel import cancel_batch

KEYS_PER_READ = 500
# A singleton looks again when these have ended, and so finds any further ones.
MOST_AHEAD = 2_000


def begin(cluster: Cluster, batch: Batch, is_new: bool) -> None:
    """Start the waits of a batch that has been admitted: a new one, or one that had ended."""
    conditions = batch.record.conditions
    if conditions is None:
        return
    if is_new:  # These were staged with it.
        batch.edges = batch.unfinished * len(conditions.followed)
        scan_jobs(cluster, batch)
    if conditions.singleton:
        ahead = _ahead(cluster, batch, _same_name(cluster, batch), is_new)
        cluster.conditions_to_change(batch).behind = ahead
    if conditions.delays(cluster.now):
        _wait_anew(cluster, batch)


def scan_jobs(cluster: Cluster, batch: Batch) -> None:
    """Have a later pass look at the edges of all the batch's jobs."""
    if batch.edges:
        keys = range(batch.key + 1, batch.key + 1 + sum(batch.counts))
        cluster.edge_scans.add(batch.user.name, EdgeScan(batch, "waiter", keys))


def change(
    cluster: Cluster,
    batch: Batch,
    depends_on: tuple[Dependency, ...] | None,
    needs_any: bool | None,
    singleton: bool | None,
) -> None:
    """An argument that is None leaves its setting as it is."""
    conditions = cluster.conditions_to_change(batch)
    if depends_on is not None:
        if conditions.followed:  # An update cannot give `each`, so this scan is needed only once.
            scan_jobs(cluster, batch)
        conditions.depends_on = conditions.unmet = depends_on
    if needs_any is not None:
        conditions.needs_any = needs_any
    if singleton is not None:
        conditions.singleton = singleton
        conditions.behind = _still_ahead(cluster, batch) if singleton else None
    conditions.failed = ()
    _wait_anew(cluster, batch)


def set_not_before(cluster: Cluster, batch: Batch, time: int) -> None:
    conditions = cluster.conditions_to_change(batch)
    cluster.not_before.discard((conditions.not_before or 0, batch.record.id))
    conditions.not_before = time
    if time > cluster.now or batch.is_delayed:
        _wait_anew(cluster, batch)


def rename(cluster: Cluster, batch: Batch, name: str) -> None:
    """Singletons go by names, so those whose waits this concerns look again."""
    former = [batch, *_same_name(cluster, batch)]
    cluster.rename(batch, name)
    for other in dict.fromkeys(former):
        behind = other.record.conditions and other.record.conditions.behind
        if behind and (other is batch or batch.record.id in behind):
            cluster.conditions_to_change(other).behind = _still_ahead(cluster, other)
            _wait_anew(cluster, other)


def _conditions(batch: Batch) -> Conditions:
    assert batch.record.conditions
    return batch.record.conditions


def _wait_anew(cluster: Cluster, batch: Batch) -> None:
    """Keep a batch's jobs from starting, and give it an edge for all that it still waits for."""
    if not batch.is_delayed:
        batch.is_delayed = True
        for line in batch.lines:
            cluster.refile(line)
    conditions = _conditions(batch)
    failed = set(conditions.failed)
    awaited = [each for each in conditions.unmet if each not in failed]
    awaited += (Dependency(other, "any") for other in conditions.behind or ())
    cluster.changes.batch_edges[batch.key] = [
        Edge(batch.key, number, make_key(each.batch, each.job or 0), each.on)
        for number, each in enumerate(() if conditions.is_stuck else awaited)
    ]
    cluster.scan_edges(batch, "waiter", batch.key)


def leads_to(cluster: Cluster, starts: Iterable[int], batch_id: int) -> bool:
    """Whether any of these batches is that one, or waits for it."""
    unvisited, seen = list(starts), set()
    while unvisited:
        other = unvisited.pop()
        if other not in seen and other in cluster.batches:
            seen.add(other)
            waits = cluster.batches[other].record.conditions or Conditions()
            unvisited += [dependency.batch for dependency in (*waits.unmet, *waits.followed)]
            unvisited += waits.behind or ()
    return batch_id in seen


def _same_name(cluster: Cluster, batch: Batch) -> Iterable[Batch]:
    """The owner's unfinished batches of the same name, the last to be admitted first."""
    return reversed(cluster.named_batches.get((batch.user.name, batch.record.name), {}))


def _ahead(cluster: Cluster, batch: Batch, among: Iterable[Batch], is_new: bool) -> tuple[int, ...]:
    """The batches that a singleton waits for. An earlier singleton stands for all before it, so a
    chain of them costs one edge each. Nothing waits for a new batch, so it makes no cycle."""
    ahead = []
    for other in (other for other in among if other is not batch):
        if is_new or not leads_to(cluster, [other.record.id], batch.record.id):
            ahead.append(other.record.id)
            waits = other.record.conditions
            if (waits and waits.singleton) or len(ahead) == MOST_AHEAD:
                break
    return tuple(ahead)


def _still_ahead(cluster: Cluster, batch: Batch) -> tuple[int, ...]:
    """A singleton that looks again waits for earlier batches, and for any that got past it."""

    def is_ahead(other: Batch) -> bool:
        waits = other.record.conditions
        has_its_turn = waits and waits.singleton and waits.behind is None
        return bool(other.record.id < batch.record.id or other.running or has_its_turn)

    return _ahead(cluster, batch, filter(is_ahead, _same_name(cluster, batch)), is_new=False)


def keys_to_read(scan: EdgeScan) -> list[int]:
    return list(scan.keys[:KEYS_PER_READ])


def advance(cluster: Cluster, scan: EdgeScan, found: Sequence[Edge], is_cut_short: bool) -> None:
    """Queue the rest of a scan, after a read of its `keys_to_read` has found these."""
    done = KEYS_PER_READ
    if is_cut_short:
        last = found[-1]
        scan.after = (getattr(last, scan.side), last.waiter, last.number)
        done = bisect_left(scan.keys, scan.after[0])
    scan.keys = scan.keys[done:]
    if scan.keys:
        cluster.edge_scans.add(scan.batch.user.name, scan)


def to_read(cluster: Cluster, edges: Collection[Edge]) -> tuple[list[int], list[int]]:
    """The ended batches, and the jobs, whose states `review` needs from the store."""
    keys = {key for edge in edges for key in (edge.waiter, edge.parent)}
    batches = {edge.parent // STRIDE for edge in edges if not edge.parent % STRIDE}
    return list(batches - cluster.batches.keys()), [key for key in keys if key % STRIDE]


def review(
    cluster: Cluster,
    edges: Iterable[Edge],
    scanned: Iterable[Batch],
    states: Mapping[int, str],
    jobs: Mapping[int, Job],
) -> None:
    """Count the edges that are decided. The `scanned` batches may have nothing to wait for."""
    verdicts: dict[Batch, dict[Dependency, bool]] = defaultdict(dict, {b: {} for b in scanned})
    still_follows: dict[Batch, bool] = {}
    for edge in edges:
        batch = cluster.batches.get(edge.waiter // STRIDE)
        if batch is None:  # It is only staged, and is scanned when it is admitted.
            continue
        is_met = _is_met(cluster, edge, states, jobs)
        if edge.barrier is not None:
            if batch not in still_follows:
                still_follows[batch] = bool(_conditions(batch).followed)
            _count_for_job(
                cluster, edge, jobs[edge.waiter], is_met if still_follows[batch] else True
            )
        elif is_met is not None:
            parent, job_id = split_key(edge.parent)
            verdicts[batch][Dependency(parent, edge.on, job_id or None)] = is_met
            cluster.changes.spent_edges.append(edge)
    for batch, decided in verdicts.items():
        if batch.is_delayed and cluster.batches.get(batch.record.id) is batch:
            _count_for_batch(cluster, batch, decided)


def _is_met(
    cluster: Cluster, edge: Edge, states: Mapping[int, str], jobs: Mapping[int, Job]
) -> bool | None:
    """Whether an edge is met. While that is undecided, this gives None and marks the parent, so
    that its next step is seen."""
    batch_id, job_id = split_key(edge.parent)
    batch, job = cluster.batches.get(batch_id), jobs.get(edge.parent)
    if job_id and job and job.state not in FINISHED:
        has_started = job.state == RUNNING
        events: tuple[Awaited, Awaited] = "job end", "job start"
    elif batch and not job_id:
        has_started = len(batch.running) == batch.unfinished
        events = "batch end", "batch start"
    elif edge.on in ("any", "start"):
        return True
    elif job or (not job_id and batch_id in states):
        is_success = job.state == SUCCESS if job else states[batch_id] == "Success"
        return is_success == (edge.on == "success")
    else:
        return False  # The parent has been deleted.
    if edge.on == "start" and has_started:
        return True
    assert batch
    batch.awaited = batch.awaited.union(events if edge.on == "start" else events[:1])
    return None


def _count_for_job(cluster: Cluster, edge: Edge, job: Job, is_met: bool | None) -> None:
    line, terms = cluster.lines[job.line], moves.terms_of(cluster, job)
    batch, conditions = line.batch, _conditions(line.batch)
    if job.state == PENDING:
        if is_met is None or (terms.stuck and conditions.followed):
            return
        if not is_met and conditions.waits_if_unmet:
            moves.move_job(cluster, job, terms._replace(stuck=True))
            return
        if not is_met:
            transitions.cancel_job(cluster, job, line.cancel_cause or DEPENDENCY_UNMET)
    assert edge.barrier is not None
    cluster.changes.spent_edges.append(edge)
    cluster.arrivals[edge.barrier] = cluster.arrivals.get(edge.barrier, 0) + 1
    batch.edges -= 1
    if not batch.unfinished:
        cluster.maybe_complete[batch.record.id] = batch


def _count_for_batch(cluster: Cluster, batch: Batch, decided: Mapping[Dependency, bool]) -> None:
    conditions = cluster.conditions_to_change(batch) if decided else _conditions(batch)
    if decided and not conditions.is_stuck:
        unmet = tuple(each for each in conditions.unmet if not decided.get(each))
        if conditions.needs_any and unmet != conditions.unmet:
            unmet = conditions.failed = ()
        conditions.unmet = unmet
        conditions.failed += tuple(each for each in unmet if each in decided)
        if conditions.is_stuck and not conditions.waits_if_unmet:
            cancel_batch(cluster, batch, DEPENDENCY_UNMET, force=True)
    if conditions.behind:
        ahead = (other for other in conditions.behind if Dependency(other, "any") not in decided)
        conditions.behind = tuple(ahead)
    if not (conditions.unmet or conditions.behind):
        _take_turn(cluster, batch)


def _take_turn(cluster: Cluster, batch: Batch) -> None:
    """The batch's edges are all met, but it may still wait as a singleton, or for its time."""
    conditions = _conditions(batch)
    if conditions.behind is not None:
        cluster.conditions_to_change(batch).behind = _still_ahead(cluster, batch) or None
    if conditions.behind:
        _wait_anew(cluster, batch)
        return
    cluster.changes.batch_edges[batch.key] = []  # With `needs: any`, the others are left over.
    timer = (conditions.not_before or 0, batch.record.id)
    if conditions.delays(cluster.now):
        cluster.not_before.add(timer)
        return
    cluster.not_before.discard(timer)
    batch.is_delayed = False
    for line in batch.lines:
        moves.restart_age(cluster, line)


def end_delays(cluster: Cluster, budget: int) -> None:
    """Look again at batches whose time has come, with about `budget` lines in all."""
    while budget > 0 and cluster.not_before and cluster.not_before[0][0] <= cluster.now:
        batch = cluster.batches[cluster.not_before.pop(0)[1]]
        _count_for_batch(cluster, batch, {})
        budget -= 1 + len(batch.lines)
