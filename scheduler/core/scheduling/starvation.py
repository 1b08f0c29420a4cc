"""A user whose next job has been first for too long goes before every share."""

from collections.abc import Iterable, Iterator

from ..shares import Account
from ..state import Pool
from . import search
from .backfill import CLAIMS_PER_PASS, Backfill
from .search import Step


def _is_overdue(pool: Pool, account: Account) -> bool:
    backlog = pool.ready.backlogs[account]
    is_old = pool.now - backlog.waiting_since >= pool.starvation_age
    return is_old and bool(backlog.runnable or backlog.blocked)


def find_overdue(pool: Pool, waiting: Iterable[Account]) -> None:
    overdue = (account for account in waiting if _is_overdue(pool, account))
    pool.overdue = sorted(overdue, key=lambda account: pool.ready.backlogs[account].waiting_since)


def serve_overdue(pool: Pool, backfill: Backfill) -> Iterator[Step]:
    """Each one's first job starts or gets a reservation, if need be in place of another's."""
    pool.overdue = [account for account in pool.overdue if _is_overdue(pool, account)]
    for account in pool.overdue[:CLAIMS_PER_PASS]:
        if account not in pool.reservations and search.next_job(pool, account):
            displaced = None
            if len(pool.reservations) >= backfill.limit:
                displaced = next((r for r in pool.reservations.values() if not r.overdue), None)
                if displaced is None:
                    return
                pool.release(displaced)
            yield from backfill.reserve_for(account)
            if displaced and _is_overdue(pool, account) and account not in pool.reservations:
                pool.reserve(displaced)  # It had no use for the reservation.
        if account in pool.reservations:
            pool.reservations[account].overdue = True
