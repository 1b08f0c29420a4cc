"""Turns the maintenance windows in the pools' settings into reservations for nobody.

It reads plain JSON and not today's types, so that later changes to those do not change it.
"""

from itertools import count

from msgspec.json import decode, encode

from .database import Transaction


async def migrate(transaction: Transaction) -> None:
    numbers, rows = count(1), []
    for pool, body in await transaction.read("settings_of_kind", kind="pool"):
        settings = decode(body)
        for window in settings.pop("maintenance", ()):
            name = f"maintenance-{next(numbers)}"
            rows.append(("reservation", name, encode(window | {"pool": pool})))
        rows.append(("pool", pool, encode(settings)))
    await transaction.write_rows("put_settings", rows)
