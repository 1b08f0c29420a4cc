"""`fairq admin backup`, `restore` and `copy-db`. They go to the database and the storage
themselves, and not through the API."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from .operating import admin
from .output import AsJson, report

commands = Typer()
commands.add_typer(admin, name="admin")

Dir = Annotated[Path | None, Option(envvar="FAIRQ_DIR", help="As for the server.")]
Db = Annotated[str | None, Option(envvar="FAIRQ_DB", help="As for the server.")]
Storage = Annotated[str | None, Option(envvar="FAIRQ_STORAGE", help="As for the server.")]
Backup = Annotated[Path, Argument(help="The backup's directory.", show_default=False)]


@admin.command()
def backup(
    to: Backup, dir: Dir = None, db: Db = None, storage: Storage = None, as_json: AsJson = False
) -> None:
    """Copy the database and the storage into a new directory, while the server runs."""
    from . import moving  # Importing the server would slow every other command.

    rows = moving.backup(moving.Site.of(dir, db, storage), to)
    report({"rows": rows}, as_json, f"backed up {rows['batches']} batches; keep the secret key too")


@admin.command()
def restore(
    backup: Backup, dir: Dir = None, db: Db = None, storage: Storage = None, as_json: AsJson = False
) -> None:
    """Put a backup into an empty database, and its files into the storage."""
    from . import moving

    rows = moving.restore(backup, moving.Site.of(dir, db, storage))
    report(
        {"rows": rows}, as_json, f"restored {rows['batches']} batches; put the secret key back too"
    )


@admin.command()
def copy_db(
    to: Annotated[str, Argument(help="An empty database, such as mysql://...", show_default=False)],
    dir: Dir = None,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Copy a stopped server's database, as from SQLite to MySQL."""
    from . import moving

    rows = moving.copy_db(moving.Site.of(dir, db, None), to)
    report({"rows": rows}, as_json, f"copied {rows['batches']} batches; start the server with --db")
