"""`fairq admin`. Backups go to the database and the storage themselves, not through the API."""

import sys
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from typer import Argument, Exit, Option

from ...client.connection import Connection
from ...client.login import current_login
from ...model import FairqError
from ...runtime.proxies import is_loopback
from ..arguments import Commands, PoolName, Text
from ..launch.paths import server_directory, with_paths_expanded
from ..output import print_result, report
from ..patience import connect
from .up import Config

commands = Commands("admin", "Looking after the server.")

Dir = Annotated[Path | None, Option(envvar="FAIRQ_DIR", help="As for the server.")]
Db = Annotated[Text, Option(envvar="FAIRQ_DB", help="As for the server.")]
Storage = Annotated[Text, Option(envvar="FAIRQ_STORAGE", help="As for the server.")]
Database = Annotated[str, Argument(help="An empty one, such as mysql://...", show_default=False)]
Backup = Annotated[Path, Argument(help="The backup's directory.", show_default=False)]


@commands.add()
def check() -> None:
    """Recount everything. Exits 0 only if all agrees.

    For example: fairq admin check --json
    """
    answer = connect().get("/admin/check")
    lines = answer["problems"] or ["ok: every counter equals its recount"]
    print_result(answer, "\n".join(lines))
    raise Exit(0 if answer["ok"] else 1)


@commands.add(has_json=False)
def export_swf(pool: PoolName = None) -> None:
    """Print the jobs that have run in a pool, as a log for `fairq simulate`.

    For example: fairq admin export-swf --pool gpu > gpu.swf
    """
    sys.stdout.buffer.writelines(connect().download("/admin/swf", pool=pool))


def _site_flags(dir: Dir = None, db: Db = None, config: Config = None) -> None: ...


@commands.add(_site_flags)
def backup(to: Backup, storage: Storage = None, **flags: Any) -> None:
    """Copy the database and the storage into a new directory, while the server runs.

    For example: fairq admin backup /backups/monday
    """
    message = (
        "backed up {batches} batches, and {files} files from {storage}; keep the secret key too"
    )
    _run("backup", to, storage, flags, message)


@commands.add(_site_flags)
def restore(backup: Backup, storage: Storage = None, **flags: Any) -> None:
    """Put a backup into an empty database, and its files into the storage.

    For example: fairq admin restore /backups/monday --dir /var/lib/fairq
    """
    message = (
        "restored {batches} batches, and {files} files to {storage}; put the secret key back too"
    )
    _run("restore", backup, storage, flags, message)


@commands.add(_site_flags)
def copy_db(to: Database, **flags: Any) -> None:
    """Copy a stopped server's database, as from SQLite to MySQL.

    For example: fairq admin copy-db mysql://fairq@db/fairq
    """
    _run("copy_db", to, None, flags, "copied {batches} batches; start the server with --db")


def _check_is_ours(db: str, server_id: str, its_url: str | None) -> None:
    """Refuse the default database if the user is logged in to another server: it may be a leftover
    of `fairq up`, and a backup of it would miss the real work."""
    try:
        login = current_login()
    except FairqError:  # Then there is no other that could be meant.
        return
    try:
        theirs = Connection(login, patience=0).get("/me")["server"]
    except FairqError:  # It is stopped, as for copy-db.
        theirs = None
    is_here = is_loopback(urlsplit(login.url).hostname) or login.url == its_url
    if not (theirs == server_id if theirs else is_here):
        raise FairqError(
            f"you are logged in to {login.url}, but {db} is not its database. Run this on the "
            "server's machine, with its --dir, --db or --config; they can also name this one"
        )


def _run(
    action: str, other: Path | str, storage: Text, flags: dict[str, Any], message: str
) -> None:
    import asyncio

    from ...server import backups  # Importing the server would slow every other command.

    storage = with_paths_expanded({"storage": storage})["storage"]
    site = backups.ServerData.of(server_directory(flags), flags["db"], storage)
    if action != "restore" and not (flags["dir"] or flags["db"]):
        _check_is_ours(site.db, *asyncio.run(backups.identify(site)))
    moved = asyncio.run(getattr(backups, action)(site, other))._asdict()
    report(moved, message.format(batches=moved["rows"]["batches"], **moved))
