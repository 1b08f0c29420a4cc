"""`fairq admin`. Backups go to the database and the storage themselves, not through the API."""

import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from ..arguments import PoolName, connect
from ..output import AsJson, print_json, report
from .up import Config

if TYPE_CHECKING:
    from ...server.backups import Moved

commands = Typer(name="admin", help="Looking after the server.", no_args_is_help=True)

Dir = Annotated[Path | None, Option(envvar="FAIRQ_DIR", help="As for the server.")]
Db = Annotated[str | None, Option(envvar="FAIRQ_DB", help="As for the server.")]
Storage = Annotated[str | None, Option(envvar="FAIRQ_STORAGE", help="As for the server.")]
Backup = Annotated[Path, Argument(help="The backup's directory.", show_default=False)]


@commands.command()
def check(as_json: AsJson = False) -> None:
    """Recount everything. Exits 0 only if all agrees."""
    answer = connect().get("/admin/check")
    if as_json:
        print_json(answer)
    else:
        print(*answer["problems"] or ["ok: every counter equals its recount"], sep="\n")
    raise Exit(0 if answer["ok"] else 1)


@commands.command()
def export_swf(pool: PoolName = None) -> None:
    """Print the jobs that have run in a pool, as a log for `fairq simulate`."""
    sys.stdout.buffer.writelines(connect().download("/admin/swf", pool=pool))


@commands.command()
def backup(
    to: Backup,
    dir: Dir = None,
    db: Db = None,
    storage: Storage = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Copy the database and the storage into a new directory, while the server runs."""
    from ...server import backups  # Importing the server would slow every other command.

    said = "backed up {batches} batches, and {files} files from {storage}; keep the secret key too"
    _run(backups.backup(backups.Site.of(dir, db, storage), to), as_json, said)


@commands.command()
def restore(
    backup: Backup,
    dir: Dir = None,
    db: Db = None,
    storage: Storage = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Put a backup into an empty database, and its files into the storage."""
    from ...server import backups

    said = "restored {batches} batches, and {files} files to {storage}; put the secret key back too"
    _run(backups.restore(backup, backups.Site.of(dir, db, storage)), as_json, said)


@commands.command()
def copy_db(
    to: Annotated[str, Argument(help="An empty database, such as mysql://...", show_default=False)],
    dir: Dir = None,
    db: Db = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Copy a stopped server's database, as from SQLite to MySQL."""
    from ...server import backups

    said = "copied {batches} batches; start the server with --db"
    _run(backups.copy_db(backups.Site.of(dir, db, None), to), as_json, said)


def _run(move: "Coroutine[None, None, Moved]", as_json: bool, said: str) -> None:
    import asyncio

    moved = asyncio.run(move)._asdict()
    report(moved, as_json, said.format(batches=moved["rows"]["batches"], **moved))
