"""What each account would hold if cores could be divided freely and history were level."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import chain
from operator import add
from typing import NamedTuple, TypeVar

from msgspec.structs import astuple

from ...model.quantities import cores
from ...model.resources import CPU, NOTHING, Resources
from ...model.states import READY
from ...model.views import ProjectShareView, ShareView
from ..shares import Account, Project, ShareNode, ShareTree
from ..state import Line, Pool, pruned
from ..state.prefetch import known_sizes

SEARCH_STEPS = 30

_Cores = dict[Account, float]
K = TypeVar("K")


class _Want(NamedTuple):
    """`asked` is all that runs or could; `cpu` is how much of that the caps allow."""

    asked: Resources
    cpu: float


def shares(pool: Pool, now: int, held: Iterable[Line] = ()) -> list[ShareView]:
    """The `held` lines are in no queue, and so get no share, but still show as ready."""
    asked = {account: Resources(account.held) for account in pool.shares.accounts.values()}
    ready, could_run = Counter[Account](), pruned(pool.fleet.could_run)
    for line in chain(pool.ready.queue_of, held):
        ready[line.account] += line.counts[READY] * line.traits.cpu * line.traits.nodes
    for line, queue, startable in pool.ready.startable():
        if not line.traits.reservation and could_run(queue.floor):
            asked[line.account].add(next(known_sizes(line)).total, startable)
    wants = {a: _Want(total, _allowed(a, total)) for a, total in asked.items() if total[CPU]}
    fair, views = _fill_every_resource(pool, wants), []
    for account in asked:
        recent = pool.shares.recent_cpu(account, now)
        running = account.held[CPU] + (reserved := account.reserved[CPU])
        if running or ready[account] or recent >= 0.5:
            amounts = map(cores, (running, ready[account], fair.get(account, 0), recent, reserved))
            user = account.user
            views.append(ShareView(user.name, account.project.name, user.weight, *amounts))
    return sorted(views, key=lambda view: (view.project, view.user))


def of_projects(users: list[ShareView], projects: Mapping[str, Project]) -> list[ProjectShareView]:
    sums: defaultdict[Project, list[float]] = defaultdict(lambda: [0.0] * 5)
    for user in users:
        if user.project == "default":
            continue
        amounts = astuple(user)[3:]
        for project in projects[user.project].lineage:
            sums[project] = list(map(add, sums[project], amounts))
    return [
        ProjectShareView(p.name, p.settings.parent, p.weight, *(cores(1000 * n) for n in sums[p]))
        for p in sorted(sums, key=lambda project: project.name)
    ]


def _allowed(node: ShareNode, asked: Resources) -> float:
    """The cores in the largest part of `asked` that its caps allow, given what it holds
    elsewhere."""
    room = node.principal.room(asked, node.held.times(-1)) if node.principal.caps else {}
    return max(
        node.held[CPU], asked[CPU] * min([1, *(n / asked[name] for name, n in room.items())])
    )


def _fill(
    tree: ShareTree, cpu: float, wants: dict[Account, _Want], given: _Cores, depth: int = 0
) -> _Cores:
    """Divide cores among the nodes at one depth of the tree, and then within each."""
    beneath: defaultdict[ShareNode, dict[Account, _Want]] = defaultdict(dict)
    for account, want in wants.items():
        beneath[account.path[depth]][account] = want
    claims = {}
    for node, theirs in beneath.items():
        asked = reduce(Resources.plus, [want.asked for want in theirs.values()])
        most = min(_allowed(node, asked), sum(want.cpu for want in theirs.values()))
        held = sum(given.get(account, 0) for account in theirs)
        # Levelling dominant shares is levelling cores, with a weight that is lower for those whose
        # jobs take more of something else.
        weight = asked[CPU] / tree.share_of(node, asked, history=False)
        claims[node] = Claim(held, max(0, most - held), weight)
    fair: _Cores = {}
    for node, part in water_fill(cpu, claims).items():
        if isinstance(node, Account):
            fair[node] = part
        else:
            fair |= _fill(tree, part, beneath[node], given, depth + 1)
    return fair


def _unreserved(pool: Pool) -> Resources:
    """What there is to share. A reservation that lends takes only what its owners use."""
    total = Resources(pool.fleet.total)
    for reservation in pool.calendar.active:
        for name, each in reservation.allotments.items():
            kept = each.amount or pool.fleet.instances[name].offer.resources()
            total.add(each.used if reservation.settings.lend else kept, -1)
    return total.left_after(NOTHING)


def _fill_every_resource(pool: Pool, wants: dict[Account, _Want]) -> _Cores:
    """When another resource runs out before cores, those who need it stop, and the rest go on."""
    total, fair = _unreserved(pool), _Cores()
    others = sorted({name for want in wants.values() for name in want.asked} - {CPU})

    def fill(cpu: float) -> _Cores:
        return _fill(pool.shares, cpu, wants, fair)

    def exhausted(trial: _Cores) -> str | None:
        for name in others:
            used = sum(w.asked[name] * trial[a] / w.asked[CPU] for a, w in wants.items())
            if used > total[name] * (1 + 1e-9):
                return name
        return None

    while exhausted(trial := fill(total[CPU])):
        low, high = sum(fair.values()), float(total[CPU])
        for _ in range(SEARCH_STEPS):
            middle = (low + high) / 2
            low, high = (low, middle) if exhausted(fill(middle)) else (middle, high)
        name, fair = exhausted(fill(high)) or "", fill(low)
        wants = {a: _Want(w.asked, fair[a]) if w.asked[name] else w for a, w in wants.items()}
    return trial


class Claim(NamedTuple):
    """Someone who holds `held`, which is never taken away, and could use `wanted` more."""

    held: float
    wanted: float
    weight: float = 1.0


def water_fill(capacity: float, claims: Mapping[K, Claim]) -> dict[K, float]:
    """What each holds in all, once those who hold least for their weight have been raised
    together until the capacity or their demand runs out."""
    spare = capacity - sum(claim.held for claim in claims.values())
    # A claim takes water between two levels, at the rate of its weight.
    marks = sorted(
        mark
        for held, wanted, weight in claims.values()
        for mark in ((held / weight, weight), ((held + wanted) / weight, -weight))
    )
    level = rate = 0.0
    for next_level, change in marks if spare > 0 else ():
        needed = rate * (next_level - level)
        if needed > spare:
            level += spare / rate
            break
        spare -= needed
        level = next_level
        rate += change
    return {
        key: min(max(level * weight, held), held + wanted)
        for key, (held, wanted, weight) in claims.items()
    }
