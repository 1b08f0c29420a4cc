"""Gives edges and barriers to what 0.2.0 stored as waiting for other batches, and takes the names
of workers' abilities off its lines.

It reads plain JSON and not today's types, so that later changes to those do not change it.
"""

from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any

from msgspec.json import decode, encode

from ..model import STRIDE, make_key
from ..model.states import DELETED, LIVE, STAGED
from .database import Row, Transaction

ROWS_PER_READ = 2_000
_OF_MACHINES = ("Apptainer", "a private network")
_Json = dict[str, Any]


async def migrate(transaction: Transaction) -> None:
    following = await _migrate_lines(transaction)
    async for rows in _pages(transaction, "batches_to_migrate"):
        for row in (row for row in rows if row.conditions):
            await _migrate_batch(transaction, row, following[row.id])


async def _pages(transaction: Transaction, query: str, **params: int) -> AsyncIterator[list[Row]]:
    after = 0
    while rows := await transaction.read(query, **params, after=after, limit=ROWS_PER_READ):
        yield list(rows)
        after = rows[-1].id


async def _migrate_lines(transaction: Transaction) -> defaultdict[int, list[int]]:
    """Gives, by batch, the lines whose Pending jobs follow those of other batches."""
    following = defaultdict(list)
    async for rows in _pages(transaction, "lines_to_migrate"):
        alike = defaultdict(list)
        for key, stored, n_pending in rows:
            traits = decode(stored)
            features, follows = traits.pop("features", ()), traits.pop("follows", False)
            if follows and n_pending:
                following[key // STRIDE].append(key)
            if features or follows:
                stuck = traits.pop("stuck", False)
                traits["features"] = [name for name in features if name in _OF_MACHINES]
                traits["api_access"] = "api_access" in features
                traits["has_requirements"] = "requirements" in features
                alike[encode(traits), stuck].append(key)
        changes = [
            {"traits": new, "stuck": stuck, "ids": ids} for (new, stuck), ids in alike.items()
        ]
        await transaction.write_each("migrate_lines", changes)
    return following


async def _migrate_batch(transaction: Transaction, batch: Row, following: list[int]) -> None:
    conditions, n_barriers = decode(batch.conditions), batch.n_barriers
    unmet = conditions.get("unmet", [])
    if conditions.get("singleton"):  # The flag was cleared when its turn came.
        conditions["behind"] = []
    if conditions.get("max_running"):
        lines = await transaction.read("traits_to_migrate", id=batch.id)
        arrays = {decode(traits).get("array", 0) for (traits,) in lines}
        conditions["replaces_limit_of"] = arrays.pop() if len(arrays) == 1 else 0
    if conditions.pop("is_stuck", False):  # One that had failed was put first.
        conditions["failed"] = unmet if conditions.get("needs_any") else unmet[:1]
    elif batch.stage in (LIVE, DELETED):  # A staged batch gets its own edges when it is admitted.
        parents = ((make_key(each["batch"], each["job"] or 0), each["on"]) for each in unmet)
        edges = [(make_key(batch.id), n, *parent, None) for n, parent in enumerate(parents)]
        await transaction.write_rows("migrate_edges", edges)
    if following and batch.stage in (STAGED, LIVE, DELETED):
        followed = [each for each in conditions.get("depends_on", ()) if each["each"]]
        n_barriers = await _add_gates(transaction, batch, following, followed)
    await transaction.write(
        "migrate_batch", id=batch.id, conditions=encode(conditions), n_barriers=n_barriers
    )


async def _add_gates(
    transaction: Transaction, batch: Row, lines: list[int], followed: list[_Json]
) -> int:
    """Give each Pending job a barrier and its edges. Gives the batch's new number of barriers. An
    update that waits to be committed keeps the numbers that it has taken."""
    base, update = make_key(batch.id), await transaction.read_one("update_to_migrate", id=batch.id)
    number: int = decode(update.body)["n_barriers"] if update else batch.n_barriers
    await transaction.write("drop_unmigrated_barriers", low=base + number, high=base + STRIDE)
    for line in lines:
        async for rows in _pages(transaction, "jobs_to_migrate", line=line):
            gates = {key % STRIDE: base + number + place for place, (key,) in enumerate(rows)}
            number += len(gates)
            barriers = [(gate, len(followed), job, job + 1, False) for job, gate in gates.items()]
            await transaction.write_rows("migrate_barriers", barriers)
            for place, each in enumerate(followed):
                first = make_key(each["batch"], each["offset"])
                edges = [
                    (base + j, place, first + j, each["on"], gate) for j, gate in gates.items()
                ]
                await transaction.write_rows("migrate_edges", edges)
    if update:
        body = encode(decode(update.body) | {"n_barriers": number})
        await transaction.write("migrate_update", seq=update.seq, body=body)
    return number
