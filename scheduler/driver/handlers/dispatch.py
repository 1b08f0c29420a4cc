"""Carries out Pending requests, and writes each answer in the transaction that it describes."""

from collections.abc import Sequence
from typing import assert_never

import msgspec

from ...db import records
from ...db.database import Row
from ...model import requests
from ...model.errors import Problem
from ...model.records import BatchRecord, LineRecord
from ...model.requests import Answer, Change
from ..turn import Turn
from . import administration, batches

REQUESTS_PER_TURN = 500

Staged = dict[int, tuple[BatchRecord, list[LineRecord]]]

_decode = msgspec.json.Decoder(Change).decode


async def apply_pending(turn: Turn) -> bool:
    """True if more may be waiting."""
    reader = turn.ledger.transaction
    found = await reader.read("pending_requests", limit=REQUESTS_PER_TURN)
    rows = await _claim(turn, found)
    changes: list[Change] = [_decode(row.body) for row in rows]
    staged: Staged = {}
    if ids := [change.batch_id for change in changes if isinstance(change, requests.Submit)]:
        staged = {b.id: (b, lines) for b, lines in await records.read_batches(reader, ids)}

    answered = []
    for row, change in zip(rows, changes, strict=True):
        request_id, user = row.id, row.user_name
        try:
            answer, status = await _apply(turn, user, change, staged), "Success"
        except Problem as problem:  # Every handler refuses before it changes anything.
            answer, status = Answer.refusing(problem), "Failed"
        turn.answers[request_id] = answer
        about = {"request": request_id, "user": user, "batch": getattr(change, "batch_id", None)}
        turn.applied.append((f"{row.name}: {status}", about))
        answered.append((*row, status, turn.cluster.now, answer.status, answer.body))
    await turn.ledger.write_rows("answer_requests", answered)
    return len(found) == REQUESTS_PER_TURN


async def _claim(turn: Turn, rows: Sequence[Row]) -> Sequence[Row]:
    """Those that no one has cancelled since they were read, and that now no one can."""
    ids = [row.seq for row in rows]
    if not ids or await turn.ledger.write("claim_requests", ids=ids) == len(ids):
        return rows
    claimed = {seq for (seq,) in await turn.ledger.transaction.read("claimed_requests", ids=ids)}
    return [row for row in rows if row.seq in claimed]


async def _apply(turn: Turn, user: str, change: Change, staged: Staged) -> Answer:
    match change:
        case requests.Submit():
            return batches.submit(turn, *staged[change.batch_id])
        case requests.AddJobs():
            return await batches.add_jobs(turn, change)
        case requests.CancelBatch():
            return await batches.cancel_batch(turn, change)
        case requests.CancelGroup():
            return await batches.cancel_group(turn, change)
        case requests.CancelJob():
            return await batches.cancel_job(turn, change.job)
        case requests.CancelMany():
            return batches.cancel_many(turn, user, change)
        case requests.DeleteBatch():
            return await batches.delete_batch(turn, change.batch_id)
        case requests.SetFreeze():
            return await administration.set_freeze(turn, user, change)
        case requests.PutUser():
            return await administration.put_user(turn, change)
        case requests.DeleteUser():
            return await administration.delete_principal(turn, "user", change.name)
        case requests.PutProject():
            return await administration.put_project(turn, change)
        case requests.AmendProject():
            return await administration.amend_project(turn, change)
        case requests.DeleteProject():
            return await administration.delete_principal(turn, "project", change.name)
        case requests.PutPool():
            return await administration.put_pool(turn, change)
        case requests.DeletePool():
            return await administration.delete_pool(turn, change.name)
        case requests.ChangeInstance():
            return administration.change_instance(turn, user, change)
        case requests.PutVolume():
            return await administration.put_volume(turn, change)
        case requests.DeleteVolume():
            return await administration.delete_volume(turn, change.name)
        case requests.PutSecret():
            return await administration.put_secret(turn, user, change)
        case requests.DeleteSecret():
            return await administration.delete_secret(turn, user, change.name)
        case requests.AddToken():
            return await administration.add_token(turn, change)
        case requests.RevokeToken():
            return await administration.revoke_token(turn, change)
    assert_never(change)
