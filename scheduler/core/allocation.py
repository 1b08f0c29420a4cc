"""What each account would hold if cores could be divided freely and history were level."""

from collections import defaultdict
from typing import NamedTuple

from ..model.quantities import cores
from ..model.states import READY
from ..model.views import ShareView
from .entities import NOTHING, Amounts, Project, User
from .fair_share import Claim, water_fill
from .pool import Pool
from .standing import Account, Standing

SEARCH_STEPS = 30


class _Want(NamedTuple):
    """`asked` is all that runs or could; `cpu` is how much of that the user's cap allows."""

    asked: Amounts
    cpu: float


def shares(pool: Pool, now: int) -> list[ShareView]:
    asked = {account: _asked(account) for account in pool.accounts.values()}
    wants = {
        account: _Want(amounts, min(amounts.cpu, _allowed(account.owner, account)))
        for account, amounts in asked.items()
        if amounts.cpu
    }
    fair = _fill_every_resource(pool, wants)
    views = []
    for account in asked:
        recent = account.recent_cpu_at(now)
        ready = sum(
            line.counts[READY] * line.traits.cpu for line in account.lines.values() if line.queue
        )
        if account.cpu or ready or recent >= 0.5:
            views.append(
                ShareView(
                    user=account.owner.name,
                    project=account.project.name,
                    weight=account.owner.settings.weight,
                    running_cores=cores(account.cpu),
                    ready_cores=cores(ready),
                    fair_cores=cores(fair.get(account, 0)),
                    recent_cores=cores(recent),
                )
            )
    return sorted(views, key=lambda view: (view.project, view.user))


def _asked(account: Account) -> Amounts:
    cpu, memory, gpus = account.cpu, account.memory, account.gpus
    for line in account.lines.values():
        if line.queue and account.pool.fleet.possible(line.queue.need):
            ready = line.counts[READY]
            cpu += ready * line.traits.cpu
            memory += ready * (line.window[0].memory if line.window else line.min_memory)
            gpus += ready * line.traits.gpus
    return Amounts(cpu, memory, gpus)


def _allowed(owner: User | Project, standing: Standing) -> float:
    """The owner's cap, less what they hold elsewhere."""
    return max(0, owner.max_cpu - (owner.cpu - standing.cpu))


def _claim(standing: Standing, want: _Want, held: float) -> Claim:
    """Levelling dominant shares is levelling cores, with a weight that is lower for those whose
    jobs take more of something else."""
    share = standing.share_of(*want.asked)
    return Claim(held, max(0, want.cpu - held), want.asked.cpu / share if share else 1)


def _fill(
    cpu: float, wants: dict[Account, _Want], held: dict[Account, float]
) -> dict[Account, float]:
    """Divide cores among projects and users of `default`, and then within each project."""
    parties: defaultdict[Standing, dict[Account, Claim]] = defaultdict(dict)
    for account, want in wants.items():
        parties[account.team or account][account] = _claim(account, want, held.get(account, 0))
    claims = {}
    for party, members in parties.items():
        asked = NOTHING.plus(*(wants[account].asked for account in members))
        most = min(sum(wants[account].cpu for account in members), _allowed(party.owner, party))
        claims[party] = _claim(party, _Want(asked, most), sum(c.held for c in members.values()))
    fair: dict[Account, float] = {}
    for party, given in water_fill(cpu, claims).items():
        fair |= water_fill(given, parties[party])
    return fair


def _fill_every_resource(pool: Pool, wants: dict[Account, _Want]) -> dict[Account, float]:
    """When memory or GPUs run out before cores, those who need them stop, and the rest go on."""
    fleet = pool.fleet
    fair: dict[Account, float] = {}

    def exhausted(trial: dict[Account, float]) -> int:
        for place, total in ((1, fleet.memory), (2, fleet.gpus)):
            used = sum(w.asked[place] * trial[a] / w.asked.cpu for a, w in wants.items())
            if used > total * (1 + 1e-9):
                return place
        return 0

    while exhausted(trial := _fill(fleet.cpu, wants, fair)):
        low, high = sum(fair.values()), float(fleet.cpu)
        for _ in range(SEARCH_STEPS):
            middle = (low + high) / 2
            low, high = (low, middle) if exhausted(_fill(middle, wants, fair)) else (middle, high)
        place, fair = exhausted(_fill(high, wants, fair)), _fill(low, wants, fair)
        wants = {a: _Want(w.asked, fair[a]) if w.asked[place] else w for a, w in wants.items()}
    return trial
