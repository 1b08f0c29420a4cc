"""What an operator's policy promises after each pass, worked out afresh from its settings."""

from collections import Counter

from fairq.core.state import fit
from fairq.model import DAY_MS
from fairq.model.projects import lineage


def owns(cluster, line, settings):
    record, projects = line.batch.record, {n: p.settings for n, p in cluster.projects.items()}
    is_in_project = {*lineage(projects, record.project)} & {*settings.projects}
    return record.user in settings.users or bool(is_in_project)


def _runs_into(cluster, attempt, settings):
    line, span = attempt.line, settings.span
    if owns(cluster, line, settings) or (settings.lend and line.traits.preemptible):
        return False
    end = attempt.started_at + (attempt.job.timeout or DAY_MS)
    return cluster.now < span.stop and max(span.start, cluster.now) < end


def check_reservations(cluster, parts):
    """For attempts that have just started, or been given more time."""
    for part in parts:
        instance, asked = part.instance, part.line.traits.reservation
        for name, settings in cluster.reservations.items():
            kept = cluster.pools[settings.pool].calendar.reservations.get(name)
            amount = kept and kept.chosen.get(instance.name)
            is_whole = instance.name in settings.instances or settings.is_whole_pool
            if name == asked:
                is_inside = (is_whole or amount) and part.started_at in settings.span
                assert is_inside and owns(cluster, part.line, settings), "it left its reservation"
            if (is_whole or amount) and _runs_into(cluster, part, settings):
                assert not is_whole, "a job breaks a reservation"
                others = [a for a in instance.attempts.values() if not a.preempted]
                others = [a for a in others if _runs_into(cluster, a, settings)]
                for resource in ("cpu", "gpus"):
                    left = instance.capacity[resource] - amount[resource]
                    is_within = sum(a.resources[resource] for a in others) <= left
                    assert is_within or not part.resources[resource], "a job breaks a reservation"


def check_qos(cluster, started):
    for attempt in (attempt for attempt in started if attempt.line.traits.qos):
        name, user = attempt.line.traits.qos, attempt.line.batch.user
        running = (
            a for b in cluster.batches.values() if b.user is user for a in b.running.values()
        )
        held, limits = Counter(), cluster.qos[name]
        for traits in (other.line.traits for other in running if other.line.traits.qos == name):
            held.update(running=1, cores=traits.cpu * traits.nodes / 1000)
            held.update(gpus=traits.gpus * traits.nodes * bool(attempt.line.traits.gpus))
        for what, amount in held.items():
            most = getattr(limits, f"max_{what}")
            assert most is None or amount <= most + 1e-9, "a QOS gave more than its limits"


def check_guests(cluster):
    """If an owner's next job would fit but for guests, then guests have been told to go. Their
    grace period is what it still waits for."""
    for name, settings in cluster.reservations.items():
        pool = cluster.pools[settings.pool]
        if cluster.now not in settings.span or cluster.freeze.frozen or cluster.more_to_place:
            continue
        instances = [i for i in map(cluster.instances.get, settings.instances) if i and i.healthy]
        guests = {
            i: [
                a
                for a in i.attempts.values()
                if a.line.traits.preemptible and not owns(cluster, a.line, settings)
            ]
            for i in instances
        }
        if any(guest.preempted for there in guests.values() for guest in there):
            continue
        for line in (line for line in pool.ready.queue_of if owns(cluster, line, settings)):
            if line.window and line.traits.nodes == 1 and line.traits.reservation in ("", name):
                _check_owner(cluster, pool, line, guests)


def _check_owner(cluster, pool, line, guests):
    wanted = line.requirements(line.window[0].memory, line.window[0].timeout)
    for instance, there in guests.items():
        earmark = pool.fleet.earmarked.get(instance)
        if there and not (
            line.cap_against(wanted.total) or (earmark and earmark.wanted.constraints.owned)
        ):
            room = instance.free
            for guest in there:
                room = room.plus(guest.footprint)
            assert fit.why_not(wanted, instance, room, cluster.now), "an owner waits for a guest"


def check_pass(cluster, started):
    check_reservations(cluster, [part for attempt in started for part in attempt.parts])
    check_qos(cluster, started)
    check_guests(cluster)
