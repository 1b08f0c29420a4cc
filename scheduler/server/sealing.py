"""Seals the variables and URLs that earlier releases stored as text. It is no step of a migration,
since those also run where the secret key is not, as in a restore. Each step may be repeated."""

import logging
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any

import msgspec

from ..api.http.streaming import pieces
from ..db.database import Database, Row
from ..db.search import Where
from ..driver.seals import Seals, change_credentials, is_sealed_url
from ..model import now_ms
from ..model.attributes import decode_attributes, encode_attributes
from ..model.requests import PutSchedule
from ..model.specs import BatchSpec, Notice
from ..model.variables import hide_exports

log = logging.getLogger(__name__)

ROWS_AT_ONCE = 200
_PENDING = {"kind": "pending", "name": "sealing"}


async def seal_what_is_stored(database: Database, seals: Seals) -> None:
    if not await database.read("setting_exists", **_PENDING):
        return
    if await _Sealing(database, seals).run():
        log.info("sealed the stored variables and URLs; older backups still have them as text")
        await database.erase_old_pages()
    await database.write("delete_setting", **_PENDING)


class _Sealing:
    def __init__(self, database: Database, seals: Seals) -> None:
        self._database, self._seals, self._has_found = database, seals, False

    async def run(self) -> bool:
        """Gives whether any row may have had a credential."""
        database = self._database
        async for sizes in self._pages("specs_to_seal"):
            for piece in pieces(sizes, lambda row: row.size):
                specs = await database.read("specs_by_origin", ids=[row.id for row in piece])
                await self._write("seal_spec", specs, self._seals.seal_spec)
        for reading, writing, change in (
            ("notify_to_seal", "seal_notify", self._notices),
            ("callback_to_seal", "seal_callback", self._url),
            ("group_callback_to_seal", "seal_group_callback", self._url),
            ("command_line_to_seal", "seal_command_line", _without_exports),
            ("request_to_seal", "seal_request", self._request),
        ):
            async for rows in self._pages(reading):
                await self._write(writing, rows, change)
        for owed in pieces(await self._read("outbox_to_seal")):
            async with database.transaction() as transaction:
                for about, number, event, target in owed:
                    which = {"about": about, "number": number, "event": event}
                    await transaction.write("seal_outbox", **which, value=self._url(target))
        for listed in await Where().read(database, "find_schedules"):
            which = {"user": listed.user_name, "name": listed.name}
            [row] = await self._read("schedule", **which)
            await database.write("seal_schedule", **which, value=self._batch(row.batch))
        for batch, number, chunk in await self._read("uploads_to_seal"):
            place = {"batch": batch, "number": number, "chunk": chunk}
            [(body,)] = await database.read("chunk_body", **place)
            sealed = self._seals.seal_upload(body)
            await database.write("put_chunk", **place, body=sealed, now=now_ms())
        return self._has_found

    async def _read(self, query: str, /, **params: object) -> list[Row]:
        rows = list(await self._database.read(query, **params))
        self._has_found |= bool(rows)
        return rows

    async def _pages(self, query: str) -> AsyncIterator[list[Row]]:
        after = 0
        while rows := await self._read(query, after=after, limit=ROWS_AT_ONCE):
            after = rows[-1][0]
            yield rows

    async def _write(self, query: str, rows: Any, change: Callable[[Any], object]) -> None:
        changed = [{"key": k, "value": new} for k, old in rows if (new := change(old)) != old]
        async with self._database.transaction() as transaction:
            await transaction.write_each(query, changed)

    def _url(self, to: str) -> str:
        return to if is_sealed_url(to) else self._seals.seal_url(to)

    def _notices(self, stored: bytes) -> bytes:
        notices = msgspec.json.decode(stored, type=list[Notice])
        return msgspec.json.encode([Notice(self._url(each.to), each.on) for each in notices])

    def _batch(self, stored: bytes | msgspec.Raw) -> bytes:
        spec = msgspec.json.decode(stored, type=BatchSpec)
        deque(change_credentials(spec, self._seals.seal_spec, self._url), maxlen=0)
        return msgspec.json.encode(spec)

    def _request(self, stored: bytes) -> bytes:
        request = msgspec.json.decode(stored, type=PutSchedule)
        if batch := request.changes.batch:
            request.changes.batch = msgspec.Raw(self._batch(batch))
        return msgspec.json.encode(request)


def _without_exports(stored: bytes) -> bytes:
    attributes = decode_attributes(stored)
    if line := attributes.get("slurm_line"):
        attributes["slurm_line"] = " ".join(hide_exports(line.split(" ")))
    return encode_attributes(attributes)
