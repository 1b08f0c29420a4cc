"""Carries out Pending requests, and writes each answer in the transaction that it describes."""

from typing import assert_never

import msgspec

from ..core import lifecycle
from ..core.entities import LineRecord
from ..db import records
from ..model import requests
from ..model.errors import Problem, invalid
from ..model.keys import split_key
from ..model.requests import Answer, Change
from ..model.states import BY_REQUEST, STATE_NAMES
from ..model.views import BatchRecord, BatchView
from . import administration
from .turn import Turn

REQUESTS_PER_TURN = 500

Staged = dict[int, tuple[BatchRecord, list[LineRecord]]]

_decode = msgspec.json.Decoder(Change).decode


async def apply_pending(turn: Turn) -> bool:
    """True if more may be waiting."""
    reader = turn.ledger.transaction
    rows = await reader.read("pending_requests", limit=REQUESTS_PER_TURN)
    changes: list[Change] = [_decode(row[4]) for row in rows]
    staged: Staged = {}
    if ids := [change.batch_id for change in changes if isinstance(change, requests.Submit)]:
        staged = {batch[0].id: batch for batch in await records.read_batches(reader, ids)}

    answered = []
    for row, change in zip(rows, changes, strict=True):
        request_id, user = row[1:3]
        try:
            answer, status = await _apply(turn, user, change, staged), "Success"
        except Problem as problem:  # Every handler refuses before it changes anything.
            answer, status = Answer.refusing(problem), "Failed"
        turn.answers[request_id] = answer
        answered.append((*row, status, turn.cluster.now, answer.status, answer.body))
    await turn.ledger.write_rows("answer_requests", answered)
    return len(rows) == REQUESTS_PER_TURN


async def _apply(turn: Turn, user: str, change: Change, staged: Staged) -> Answer:
    match change:
        case requests.Submit():
            return _submit(turn, *staged[change.batch_id])
        case requests.CancelBatch():
            return await _cancel_batch(turn, change)
        case requests.CancelJob():
            return await _cancel_job(turn, change.job)
        case requests.SetFreeze():
            return await administration.set_freeze(turn, user, change)
        case requests.PutUser():
            return await administration.put_user(turn, change)
        case requests.DeleteUser():
            return await administration.delete_holder(turn, "user", change.name)
        case requests.PutProject():
            return await administration.put_project(turn, change)
        case requests.DeleteProject():
            return await administration.delete_holder(turn, "project", change.name)
        case requests.PutPool():
            return await administration.put_pool(turn, change)
        case requests.DeletePool():
            return await administration.delete_pool(turn, change.name)
        case requests.AddToken():
            return await administration.add_token(turn, change)
        case requests.RevokeToken():
            return await administration.revoke_token(turn, change)
    assert_never(change)


def _submit(turn: Turn, record: BatchRecord, lines: list[LineRecord]) -> Answer:
    cluster = turn.cluster
    owners_exist = record.user in cluster.users and record.project in cluster.projects
    if not (owners_exist and all(line.pool in cluster.pools for line in lines)):
        turn.abandoned_batches.append(record.id)
        raise invalid(
            "jobs", "the batch's user, project or pool was deleted while it was submitted"
        )
    batch = turn.changes.batches[record.id] = cluster.add_batch(record, lines)
    if not lines:
        record.finished_at = cluster.now
    return Answer.of(BatchView.of(record, batch.counts), 201)


async def _cancel_batch(turn: Turn, change: requests.CancelBatch) -> Answer:
    batch = turn.cluster.batches.get(change.batch_id)
    if batch is None:  # It is complete, and stays as it ended.
        [view] = await records.read_batch_views(turn.ledger.transaction, [change.batch_id])
        return Answer.of(view)
    lifecycle.cancel_batch(turn.cluster, batch, BY_REQUEST, change.force)
    return Answer.of(BatchView.of(batch.record, batch.counts))


async def _cancel_job(turn: Turn, key: int) -> Answer:
    job = (await turn.ledger.jobs_by_key([key]))[key]
    lifecycle.cancel_job(turn.cluster, job, BY_REQUEST)
    batch_id, job_id = split_key(key)
    return Answer.of({"batch_id": batch_id, "job_id": job_id, "state": STATE_NAMES[job.state]})
