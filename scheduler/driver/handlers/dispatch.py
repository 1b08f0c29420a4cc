"""Carries out Pending requests, and writes each answer in the transaction that it describes."""

from collections.abc import Sequence
from functools import reduce
from inspect import iscoroutinefunction
from operator import or_

import msgspec

from ...db import records
from ...db.database import Row
from ...model import Problem, requests
from ...model.requests import Answer, Change
from ..turn import Turn
from . import administration, amending, batches, principals, schedules, steering, tokens

REQUESTS_PER_TURN = 500

# Each public function of these modules handles the kind of change that it is annotated with.
_HANDLERS = {
    function.__annotations__["change"]: function
    for module in (administration, amending, batches, principals, schedules, steering, tokens)
    for name, function in vars(module).items()
    if iscoroutinefunction(function) and function.__module__ == module.__name__ and name[0] != "_"
}
_decode = msgspec.json.Decoder(reduce(or_, _HANDLERS)).decode


async def apply_pending(turn: Turn) -> bool:
    """True if more may be waiting."""
    reader = turn.ledger.transaction
    found = await reader.read("pending_requests", limit=REQUESTS_PER_TURN)
    rows = await _claim(turn, found)
    changes: list[Change] = [_decode(row.body) for row in rows]
    if ids := [change.batch_id for change in changes if isinstance(change, requests.Submit)]:
        turn.staged = {
            b.id: (b, lines) for b, lines in await records.read_batches(reader, ids, bare=False)
        }

    answered = []
    for row, change in zip(rows, changes, strict=True):
        request_id, user = row.id, row.user_name
        try:
            _check_deadline(turn, row.deadline, change)
            answer, status = await _HANDLERS[type(change)](turn, user, change), "Success"
        except Problem as problem:  # Every handler refuses before it changes anything.
            answer, status = Answer.refusing(problem), "Failed"
        turn.answers[request_id] = answer
        about = {"request": request_id, "user": user, "batch": getattr(change, "batch_id", None)}
        turn.applied.append((f"{row.name}: {status}", about))
        answered.append((*row[:-1], status, turn.cluster.now, answer.status, answer.body))
    await turn.ledger.write_rows("answer_requests", answered)
    return len(found) == REQUESTS_PER_TURN


def _check_deadline(turn: Turn, deadline: int | None, change: Change) -> None:
    if deadline and deadline < turn.cluster.now:
        if isinstance(change, requests.Submit):
            turn.abandoned_batches.append(change.batch_id)
        raise Problem(408, "expired", "its deadline had passed, so it was not applied")


async def _claim(turn: Turn, rows: Sequence[Row]) -> Sequence[Row]:
    """Those that no one has cancelled since they were read, and that now no one can."""
    ids = [row.seq for row in rows]
    if not ids or await turn.ledger.write("claim_requests", ids=ids) == len(ids):
        return rows
    claimed = {seq for (seq,) in await turn.ledger.transaction.read("claimed_requests", ids=ids)}
    return [row for row in rows if row.seq in claimed]
