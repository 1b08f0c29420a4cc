"""The bounded steps of a turn. Each reads what the core asks for, and lets it decide."""

import logging
from collections.abc import Iterator

from msgspec.structs import replace

from ..core.autoscaling import private
from ..core.instances import lifecycle
from ..core.jobs import barriers, dependencies, memory, sweeps, transitions
from ..core.round_robin import RoundRobin
from ..core.scheduling import cycle
from ..core.state import Line
from ..core.state.prefetch import Reads
from ..model.messages import (
    Dismissed,
    Hello,
    Leaving,
    Paused,
    Readings,
    Rejected,
    Repeat,
    Results,
    Welcome,
)
from ..model.records import Edge
from ..model.states import READY
from .links import Link
from .turn import Turn

log = logging.getLogger(__name__)

RELEASES_PER_TURN = 1_000
# A chain of cancelled jobs takes a round for each link.
RELEASE_ROUNDS = 20
CANCELS_PER_TURN = 1_000
BACKOFFS_PER_TURN = 1_000
MOVES_PER_TURN = 1_000
EDGES_PER_TURN = 1_000
# A read of edges counts as at least this many, however few it finds.
LEAST_EDGES_PER_READ = 10


def take_reports(turn: Turn, welcome: Welcome, most_results: int) -> None:
    cluster, links = turn.cluster, turn.links
    for link, message in links.take(most_results):
        if isinstance(message, Hello):
            if not link.closed:
                _greet(turn, link, message, welcome)
        elif links.by_name.get(link.name) is link and link.name in cluster.instances:
            instance = cluster.instances[link.name]
            if isinstance(message, Results):
                lifecycle.report(cluster, instance, message)
                ended = [(result.job, result.attempt) for result in message.results]
                turn.orders_for(link.name).acknowledged += ended
            elif isinstance(message, Readings):
                memory.note_readings(cluster, instance, message.readings)
            elif isinstance(message, Leaving):
                lifecycle.leave(cluster, instance)
                turn.mailbox[link].farewell = message
            elif isinstance(message, Paused):
                if message.reason != instance.pause:
                    news = message.reason or "no longer paused"
                    log.warning("%s", news, extra={"instance": link.name})
                lifecycle.pause(cluster, instance, message)
                if message.drain:
                    turn.orders_for(link.name).drained = True
            elif isinstance(message, Repeat):
                lifecycle.repeat_orders(cluster, instance, message.attempts)
            else:
                log.info("disconnected", extra={"instance": link.name})
                del links.by_name[link.name]
                lifecycle.disconnect(cluster, instance)


def _greet(turn: Turn, link: Link, hello: Hello, welcome: Welcome) -> None:
    if link.only_for:
        if reason := lifecycle.token_refusal(turn.cluster, link.only_for, hello):
            turn.mailbox[link].greeting = Dismissed(reason)
            return
    elif reason := lifecycle.refusal(turn.cluster, link.pool, hello):
        turn.mailbox[link].greeting = Rejected(reason)
        return
    log.info("connected to pool %s", link.pool, extra={"instance": hello.name})
    turn.links.attach(hello.name, link)
    lifecycle.connect(turn.cluster, link.pool, hello)
    turn.mailbox[link].greeting = replace(welcome, node_name=hello.offer.node_name)
    if hello.paused.drain:
        turn.orders_for(hello.name).drained = True
    turn.directory_changed |= hello.name in turn.changes.instances and not link.only_for


async def end_backoffs(turn: Turn) -> None:
    cluster, ledger = turn.cluster, turn.ledger
    if cluster.next_backoff_due is None or cluster.next_backoff_due > cluster.now:
        return
    rows = await ledger.transaction.read("earliest_backoffs", limit=BACKOFFS_PER_TURN + 1)
    keys = [key for key, due in rows[:BACKOFFS_PER_TURN] if due <= cluster.now]
    later = [due for _, due in (*rows[len(keys) :], *turn.changes.backoffs)]
    cluster.next_backoff_due = min(later, default=None)
    for job in (await ledger.jobs_by_key(keys)).values():
        transitions.end_backoff(cluster, job)
    await ledger.write("delete_backoffs", ids=keys)


async def follow_edges(turn: Turn) -> None:
    cluster, ledger, budget = turn.cluster, turn.ledger, EDGES_PER_TURN
    dependencies.end_delays(cluster, budget)
    edges: dict[Edge, None] = {}
    scanned = []
    while budget > 0 and cluster.edge_scans:
        scan = cluster.take_edge_scan()
        found = await ledger.edges(scan.side, dependencies.keys_to_read(scan), scan.after, budget)
        dependencies.advance(cluster, scan, found, is_cut_short=len(found) == budget)
        edges |= dict.fromkeys(found)
        scanned.append(scan.batch)
        budget -= max(LEAST_EDGES_PER_READ, len(found))
    if scanned:
        batch_ids, keys = dependencies.to_read(cluster, edges)
        states, jobs = await ledger.ended_batches(batch_ids), await ledger.jobs_by_key(keys)
        dependencies.review(cluster, edges, scanned, states, jobs)


async def release_children(turn: Turn) -> None:
    cluster, budget = turn.cluster, RELEASES_PER_TURN
    for _ in range(RELEASE_ROUNDS):
        await turn.count_arrivals()
        opened = barriers.take_open(cluster, budget)
        if not opened:
            return
        keys = [key for barrier in opened for key in barriers.job_keys(barrier)]
        jobs = await turn.ledger.jobs_by_key(keys)
        for barrier in opened:
            barriers.release(cluster, barrier, jobs)
        budget -= max(len(keys), len(opened))


async def place(turn: Turn, most_starts: int) -> None:
    for pool in turn.cluster.elastic_pools:
        private.tend(turn.cluster, pool)
    await read_for(turn, cycle.schedule(turn.cluster, most_starts))


async def read_for(turn: Turn, deciding: Iterator[Reads]) -> None:
    for reads in deciding:
        jobs = await turn.ledger.jobs_of_lines(
            [(r.line.key, READY, r.after, r.count) for r in reads]
        )
        for read in reads:
            read.jobs = jobs[read.line.key]


async def cancel_waiting(turn: Turn) -> None:
    await _sweep(turn, turn.cluster.cancelled_lines, CANCELS_PER_TURN)


async def move_updated(turn: Turn) -> None:
    if turn.cluster.has_jobs_to_move:
        await _sweep(turn, turn.cluster.updated_lines, MOVES_PER_TURN)


async def _sweep(turn: Turn, waiting: RoundRobin[Line], budget: int) -> None:
    slices = sweeps.take(waiting, budget)
    jobs = await turn.ledger.jobs_of_lines([(line.key, state, 0, n) for line, state, n in slices])
    for line, _, _ in slices:
        sweeps.sweep(turn.cluster, waiting, line, jobs[line.key])
