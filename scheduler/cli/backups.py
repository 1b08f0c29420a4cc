"""`fairq admin backup`, `restore` and `copy-db`. They go to the database and the storage
themselves, and not through the API."""

from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from .operating import admin
from .output import AsJson, report
from .serving import Config

if TYPE_CHECKING:
    from .moving import Moved

commands = Typer()
commands.add_typer(admin, name="admin")

Dir = Annotated[Path | None, Option(envvar="FAIRQ_DIR", help="As for the server.")]
Db = Annotated[str | None, Option(envvar="FAIRQ_DB", help="As for the server.")]
Storage = Annotated[str | None, Option(envvar="FAIRQ_STORAGE", help="As for the server.")]
Backup = Annotated[Path, Argument(help="The backup's directory.", show_default=False)]


@admin.command()
def backup(
    to: Backup,
    dir: Dir = None,
    db: Db = None,
    storage: Storage = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Copy the database and the storage into a new directory, while the server runs."""
    from . import moving  # Importing the server would slow every other command.

    said = "backed up {batches} batches, and {files} files from {storage}; keep the secret key too"
    _run(moving.backup(moving.Site.of(dir, db, storage), to), as_json, said)


@admin.command()
def restore(
    backup: Backup,
    dir: Dir = None,
    db: Db = None,
    storage: Storage = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Put a backup into an empty database, and its files into the storage."""
    from . import moving

    said = "restored {batches} batches, and {files} files to {storage}; put the secret key back too"
    _run(moving.restore(backup, moving.Site.of(dir, db, storage)), as_json, said)


@admin.command()
def copy_db(
    to: Annotated[str, Argument(help="An empty database, such as mysql://...", show_default=False)],
    dir: Dir = None,
    db: Db = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Copy a stopped server's database, as from SQLite to MySQL."""
    from . import moving

    said = "copied {batches} batches; start the server with --db"
    _run(moving.copy_db(moving.Site.of(dir, db, None), to), as_json, said)


def _run(move: "Coroutine[None, None, Moved]", as_json: bool, said: str) -> None:
    import asyncio

    moved = asyncio.run(move)._asdict()
    report(moved, as_json, said.format(batches=moved["rows"]["batches"], **moved))
