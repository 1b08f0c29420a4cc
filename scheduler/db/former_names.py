"""Moves a deleted user's or project's history to a name of its own, such as `ann~1`, which no one
can take. That is done only when another is about to take the old name."""

from .database import Database, Reader
from .records import read_settings, write_setting

ROWS_PER_SLICE = 100
# A new name keeps this much of the old, which leaves room for `~` and a number.
STEM_CHARACTERS = 54

# For each table, what finds some of the rows that bear the name, and what renames those.
_QUERIES = {
    "user": (
        ("batches_of_user", "rename_user_in_batches"),
        ("requests_of_user", "rename_user_in_requests"),
        ("days_of_user", "rename_user_in_usage"),
        ("tokens_of_user", "rename_user_in_tokens"),
    ),
    "project": (
        ("batches_of_project", "rename_project_in_batches"),
        ("days_of_project", "rename_project_in_usage"),
    ),
}


async def has_history(reader: Reader, kind: str, name: str) -> bool:
    return any([await reader.read(find, name=name, limit=1) for find, _ in _QUERIES[kind]])


async def generation_of(reader: Reader, user: str) -> int:
    """The number under which the last user of this name was moved aside, or 0 if none was."""
    return (await read_settings(reader, "former_user", int)).get(user, 0)


async def move_aside(database: Database, kind: str, name: str) -> None:
    """Calls must not overlap. If one is cut short, the next goes on with the same new name."""
    if not await has_history(database, kind, name):
        return
    taken = await read_settings(database, f"former_{kind}", int)
    number, stem = taken.get(name, 0), name[:STEM_CHARACTERS]
    if not number or name not in await read_settings(database, f"moving_{kind}", int):
        alike = (n for other, n in taken.items() if other[:STEM_CHARACTERS] == stem)
        number = 1 + max(alike, default=0)
        async with database.transaction() as transaction:
            for note in (f"former_{kind}", f"moving_{kind}"):
                await write_setting(transaction, note, name, number)
    for find, rename in _QUERIES[kind]:
        while rows := await database.read(find, name=name, limit=ROWS_PER_SLICE):
            ids = [key for (key,) in rows]
            await database.write(rename, ids=ids, name=name, new=f"{stem}~{number}")
