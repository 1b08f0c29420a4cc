"""A private MariaDB on loopback. Its commits are synced, as by default."""

import asyncio
import getpass
import itertools
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import pymysql

from fairq.db.opening import open_database

from .programs import ROOT
from .waiting import free_port, until

_PATH = os.environ["PATH"] + ":/usr/sbin"


def is_installed():
    return all(shutil.which(name, path=_PATH) for name in ("mariadbd", "mariadb-install-db"))


class MariaDB:
    _SERVER = "mariadbd"

    def __init__(self, *server_flags):
        self._server_flags = server_flags

    def __enter__(self):
        self._directory = tempfile.mkdtemp(prefix="fairq-mariadb-")
        self._names = (f"fairq{n}" for n in itertools.count())
        self._flags = [
            "--no-defaults",
            f"--datadir={self._directory}/data",
            f"--tmpdir={self._directory}",
            f"--user={getpass.getuser()}",
        ]
        self.port = free_port()
        self._install()
        self.start()
        return self

    def _install(self):
        install = ["mariadb-install-db", *self._flags, "--auth-root-authentication-method=normal"]
        subprocess.run(install, check=True, capture_output=True, env=os.environ | {"PATH": _PATH})

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._directory)

    def start(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}"]
        files = [f"--socket={self._directory}/socket", f"--log-error={self._directory}/log.err"]
        command = [shutil.which(self._SERVER, path=_PATH), *self._flags, *address, *files]
        command += self._server_flags
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        until(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, Path(self._directory, "log.err").read_text()[-2000:]
        try:
            self.execute("SELECT 1")
        except pymysql.OperationalError:
            return False
        return True

    def execute(self, sql):
        with pymysql.connect(host="127.0.0.1", port=self.port, user="root", autocommit=True) as db:
            (cursor := db.cursor()).execute(sql)
            return cursor.fetchall()

    def new_database(self):
        name = next(self._names)
        self.execute(f"CREATE DATABASE {name}")
        return f"mysql://root@127.0.0.1:{self.port}/{name}"

    @cached_property
    def _migrated(self):
        """The URLs of two databases: one to keep as it is, and one to use."""

        async def migrate(url):
            async with open_database(url):
                return url

        with ThreadPoolExecutor(1) as thread:  # This thread's event loop is the tests'.
            return [thread.submit(asyncio.run, migrate(self.new_database())).result() for _ in "ab"]

    def emptied_database(self):
        """Always the same one, as if it were just migrated. A migration would take a second."""
        kept, used = (url.rpartition("/")[2] for url in self._migrated)
        with pymysql.connect(host="127.0.0.1", port=self.port, user="root") as db:
            (cursor := db.cursor()).execute(
                f"SHOW TABLES FROM {kept} WHERE Tables_in_{kept} <> 'ordinals'"
            )
            for (table,) in cursor.fetchall():
                cursor.execute(f"DELETE FROM {used}.{table}")
                cursor.execute(f"INSERT INTO {used}.{table} SELECT * FROM {kept}.{table}")
            db.commit()
        return self._migrated[1]


class MySQL(MariaDB):
    """Oracle's own server."""

    _SERVER = str(ROOT / ".tools/mysql/bin/mysqld")

    def _install(self):
        self._server_flags += ("--mysqlx=OFF",)
        subprocess.run(
            [self._SERVER, *self._flags, "--initialize-insecure"], check=True, capture_output=True
        )
