"""Carries out Pending requests, and writes each answer in the transaction that it describes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from inspect import iscoroutinefunction
from operator import or_
from typing import Literal, cast

import msgspec

from ...core.instances import leases
from ...db import records
from ...db.database import Row, StoreError
from ...model import Problem, requests
from ...model.requests import Answer, Change
from ..turn import Turn
from . import administration, batches, jobs, policy, principals, schedules
from .schedules import conclude

log = logging.getLogger(__name__)

# A request is failed when the store has failed this many turns that held nothing else.
STORE_TRIES = 3

# Each public function of these modules handles the kind of change that it is annotated with.
_HANDLERS = {
    function.__annotations__["change"]: function
    for module in (administration, batches, jobs, policy, principals, schedules)
    for name, function in vars(module).items()
    if iscoroutinefunction(function) and "change" in function.__annotations__ and name[0] != "_"
}
# The requests that stop no job, and so need not wait for leases.
_STOPS_NOTHING = {
    kind.__struct_config__.tag
    for kind in (
        *(requests.Submit, requests.AddJobs, requests.Release, requests.SendSignal),
        *(requests.EnterJob, requests.AddToken, requests.PutSchedule, requests.DeleteSchedule),
    )
}
_decode = msgspec.json.Decoder(reduce(or_, _HANDLERS)).decode


@dataclass(eq=False)
class Suspect:
    """A request that was in a turn which failed, and that may be why.

    Each way of ending it does less than the one before, so that one is sure to work: carrying it
    out, refusing it, and only storing the refusal.
    """

    row: Row
    way: Literal["apply", "refuse", "answer"] = "apply"
    store_errors: int = 0

    async def apply(self, turn: Turn) -> None:
        if self.way == "apply":
            await apply(turn, [self.row])
        elif await _claim(turn, [self.row]):
            change = _decoded(self.row) if self.way == "refuse" else None
            answer = await _refuse(turn, self.row, change, _failed())
            await _answer(turn, [(self.row, change, answer)])

    def give_up_after(self, error: Exception) -> bool:
        """Count a failed turn of its own. Gives True if the next way is to be tried now."""
        self.store_errors += isinstance(error, StoreError)
        may_be_an_outage = isinstance(error, StoreError) and self.store_errors < STORE_TRIES
        if may_be_an_outage or self.way == "answer":
            return False
        self.way, self.store_errors = "refuse" if self.way == "apply" else "answer", 0
        return True


def due(turn: Turn, pending: Sequence[Row]) -> Sequence[Row]:
    """The requests that come before the first which must wait for leased jobs to come back. So a
    handler meets none that could still begin, and none begins after the answer."""
    places = dict[int | None, int]()
    for place, row in enumerate(pending):
        if row.name not in _STOPS_NOTHING:
            places.setdefault(row.batch_id, place)
    waiting = [place for batch, place in places.items() if leases.recall(turn.cluster, batch)]
    return pending[: min(waiting, default=len(pending))]


async def apply(turn: Turn, pending: Sequence[Row]) -> None:
    rows = await _claim(turn, pending)
    changes = [_decoded(row) for row in rows]
    if ids := [change.batch_id for change in changes if isinstance(change, requests.Submit)]:
        staged = await records.read_batches(turn.ledger.transaction, ids, bare=False)
        turn.staged = {record.id: (record, lines) for record, lines in staged}

    answered = []
    for row, change in zip(rows, changes, strict=True):
        try:
            if change is None:
                raise _failed()
            if row.deadline and row.deadline < turn.cluster.now:
                raise Problem(408, "expired", "its deadline had passed, so it was not applied")
            answer = await _HANDLERS[type(change)](turn, row.user_name, change)
        except Problem as problem:  # Every handler refuses before it changes anything.
            answer = await _refuse(turn, row, change, problem)
        answered.append((row, change, answer))
    await _answer(turn, answered)


def _decoded(row: Row) -> Change | None:
    """A body that cannot be read has changed nothing, so the turn can go on without it."""
    try:
        return cast(Change, _decode(row.body))
    except msgspec.DecodeError:
        log.exception("the request cannot be read", extra={"request": row.id})
        return None


def _failed() -> Problem:
    return Problem(500, "internal", "the server failed to apply it; its log has the cause")


async def _refuse(turn: Turn, row: Row, change: Change | None, problem: Problem) -> Answer:
    """Every refusal ends here, so none leaves a batch staged or a schedule waiting for it."""
    if row.name == "submit":
        turn.abandoned_batches.append(row.batch_id)
    if isinstance(change, requests.Submit) and change.firing:
        await conclude(turn, row.user_name, change.firing, refusal=problem.detail)
    return Answer.refusing(problem)


async def _answer(turn: Turn, answered: list[tuple[Row, Change | None, Answer]]) -> None:
    rows = []
    for row, change, answer in answered:
        status = "Success" if answer.status < 400 else "Failed"
        turn.answers[row.id] = answer
        ids = {"request": row.id, "user": row.user_name, "batch": getattr(change, "batch_id", None)}
        turn.applied.append((f"{row.name}: {status}", ids))
        rows.append((*row[:6], status, turn.cluster.now, answer.status, answer.body))
    await turn.ledger.write_rows("answer_requests", rows)


async def _claim(turn: Turn, rows: Sequence[Row]) -> Sequence[Row]:
    """Gives the requests that are still Pending. From now on no client can cancel them."""
    ids = [row.seq for row in rows]
    if not ids or await turn.ledger.write("claim_requests", ids=ids) == len(ids):
        return rows
    claimed = {seq for (seq,) in await turn.ledger.transaction.read("claimed_requests", ids=ids)}
    return [row for row in rows if row.seq in claimed]
