"""What handlers share: a batch or a job as the turn has left it, and storing settings."""

from collections.abc import Container, Iterable
from typing import NamedTuple

import msgspec

from ...core.state import Batch
from ...db import records
from ...model import Problem, invalid, make_key, not_found
from ...model.attributes import decode_attributes
from ...model.errors import existing
from ...model.policy import QosSettings, ReservationSettings
from ...model.records import BatchRecord, Group, Job, LineRecord
from ...model.requests import Answer
from ...model.settings import PoolSettings, VolumeSettings
from ...model.specs import BatchChoice
from ...model.views import BatchView, settings_view
from ..turn import Turn

CANDIDATES_NAMED = 20

Granting = VolumeSettings | PoolSettings | QosSettings | ReservationSettings
"""The settings that name the users and projects who may use something."""


async def attributes_of(turn: Turn, batch_id: int) -> dict[str, str]:
    [(stored,)] = await turn.ledger.transaction.read("attributes_of_batch", id=batch_id)
    return decode_attributes(stored)


async def view_of(turn: Turn, batch_id: int) -> BatchView:
    if batch := turn.cluster.batches.get(batch_id):
        view = BatchView.of(batch.record, batch.counts)
        view.attributes = await attributes_of(turn, batch_id)
        return view
    return await records.read_batch_view(turn.ledger.transaction, batch_id)


async def job_of(turn: Turn, batch_id: int, job_id: int) -> Job:
    key = make_key(batch_id, job_id)
    return existing((await turn.ledger.jobs_by_key([key])).get(key), f"job {batch_id}.{job_id}")


class EndedBatch(NamedTuple):
    record: BatchRecord
    lines: list[LineRecord]
    groups: list[Group]


async def ended_batch(turn: Turn, batch_id: int) -> EndedBatch:
    """A batch that has left memory, with all that is needed to take it in again."""
    reader = turn.ledger.transaction
    if batch_id in turn.deleted or not await reader.read("batch_owner", id=batch_id):
        raise not_found(f"batch {batch_id}")
    [(record, lines)] = await records.read_batches(reader, [batch_id])
    return EndedBatch(record, lines, (await records.read_groups(reader, [batch_id]))[batch_id])


def check_known(field: str, kind: str, names: Iterable[str], known: Container[str]) -> None:
    for name in names:
        if name not in known:
            raise invalid(field, f"there is no {kind} {name}")


def check_grantees(turn: Turn, settings: Granting) -> None:
    check_known("users", "user", settings.users or (), turn.cluster.users)
    check_known("projects", "project", settings.projects or (), turn.cluster.projects)


def deleted(name: str) -> Answer:
    return Answer.of({"name": name, "deleted": True})


async def revoke(turn: Turn, kind: str, owner: str, token_id: str | None) -> int:
    turn.directory_changed = True
    now = turn.cluster.now
    return await turn.ledger.write("revoke_tokens", kind=kind, owner=owner, id=token_id, now=now)


async def store(
    turn: Turn, kind: str, name: str, settings: msgspec.Struct, **more: object
) -> Answer:
    turn.directory_changed = True
    await turn.ledger.write("put_setting", kind=kind, name=name, body=msgspec.json.encode(settings))
    return Answer.of(settings_view(name, settings) | more)


async def delete(turn: Turn, kind: str, name: str) -> Answer:
    await turn.ledger.write("delete_setting", kind=kind, name=name)
    await turn.ledger.write("delete_recent_usage", kind=kind, name=name)
    await revoke(turn, kind, name, None)
    return deleted(name)


def chosen_batches(turn: Turn, user: str, which: BatchChoice, of_everyone: bool) -> list[Batch]:
    """The driver chooses them, so that every submission recorded before the request is covered."""
    cluster = turn.cluster
    batches = [batch for batch in cluster.batches.values() if not batch.deleted]
    if which.batches is not None:
        batches = [cluster.batches[i] for i in sorted(set(which.batches)) if i in cluster.batches]
    elif not of_everyone:
        batches = [batch for batch in batches if batch.user.name == user]
    if which.user is not None:
        owner = existing(cluster.users.get(which.user), f"user {which.user}")
        batches = [batch for batch in batches if batch.user is owner]
    if which.instance is not None:
        instance = existing(
            cluster.instances.get(which.instance), f"live instance {which.instance}"
        )
        there = {part.line.batch for part in instance.attempts.values()}
        batches = [batch for batch in batches if batch in there]
    return batches if which.name is None else [_only_one_named(batches, which.name)]


def _only_one_named(batches: list[Batch], name: str) -> Batch:
    named = [batch for batch in batches if batch.record.name == name]
    if not named:
        raise not_found(f"unfinished batch of yours named {name}")
    if len(named) > 1:
        ids = [batch.record.id for batch in named[:CANDIDATES_NAMED]]
        detail = f"name: {len(named)} batches have it; choose among {', '.join(map(str, ids))}"
        raise Problem(409, "ambiguous", detail, candidates=ids)
    return named[0]
