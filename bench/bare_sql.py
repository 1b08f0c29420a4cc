"""The most that the database allows: one writer that does a job's least SQL, and nothing else."""

import sqlite3
import time
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pymysql

JOBS = 100_000
INSERTS_PER_COMMIT, STARTS_PER_COMMIT = 5_000, 500
READY, RUNNING, ENDED = range(3)
SPEC = '{"command":["true"]}'

TABLES = (
    "jobs (batch INT, job INT, line INT, state INT, spec TEXT, PRIMARY KEY (batch, job))",
    "attempts (batch INT, job INT, number INT, started_at BIGINT, finished_at BIGINT, "
    "PRIMARY KEY (batch, job, number))",
)


class SQLite:
    values = "VALUES (?, ?, ?, ?, ?)"
    clustered = "WITHOUT ROWID"
    or_finish = "ON CONFLICT DO UPDATE SET finished_at = excluded.finished_at"

    def __init__(self, path):
        self.connection = sqlite3.connect(path, isolation_level=None)
        self.connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")


class MySQL:
    values = "VALUES (%s, %s, %s, %s, %s)"
    clustered = ""
    or_finish = "ON DUPLICATE KEY UPDATE finished_at = VALUES(finished_at)"

    def __init__(self, url):
        at = urlsplit(url)
        address = {"host": at.hostname, "port": at.port, "database": at.path[1:]}
        self.connection = pymysql.connect(**address, user=at.username, autocommit=True)


class Writer:
    def __init__(self, database):
        self._database, self._cursor = database, database.connection.cursor()
        for table in TABLES:
            self._cursor.execute(f"CREATE TABLE {table} {database.clustered}")
        self._cursor.execute("CREATE INDEX by_state ON jobs (batch, state, line, job)")

    @contextmanager
    def _transaction(self):
        self._cursor.execute("BEGIN")
        yield self._cursor
        self._cursor.execute("COMMIT")

    def submit(self):
        for first in range(1, JOBS + 1, INSERTS_PER_COMMIT):
            rows = [(1, job, 1, READY, SPEC) for job in range(first, first + INSERTS_PER_COMMIT)]
            with self._transaction() as cursor:
                cursor.executemany(f"INSERT INTO jobs {self._database.values}", rows)

    def run(self):
        """Each commit ends the jobs that the one before started, and starts the next."""
        running = []
        while (starting := self._ready_after(running[-1] if running else 0)) or running:
            attempts = [(1, job, 1, 1, 2) for job in running]
            attempts += [(1, job, 1, 1, None) for job in starting]
            with self._transaction() as cursor:
                self._set_state(running, ENDED)
                self._set_state(starting, RUNNING)
                sql = f"INSERT INTO attempts {self._database.values} {self._database.or_finish}"
                cursor.executemany(sql, attempts)
            running = starting

    def _ready_after(self, last):
        where = f"batch = 1 AND state = {READY} AND line = 1 AND job > {last}"
        sql = f"SELECT job, spec FROM jobs WHERE {where} ORDER BY job LIMIT {STARTS_PER_COMMIT}"
        self._cursor.execute(sql)
        return [row[0] for row in self._cursor.fetchall()]

    def _set_state(self, jobs, state):
        if ids := ",".join(map(str, jobs)):
            self._cursor.execute(
                f"UPDATE jobs SET state = {state} WHERE batch = 1 AND job IN ({ids})"
            )

    def count_ended(self):
        self._cursor.execute(f"SELECT COUNT(*) FROM jobs WHERE state = {ENDED}")
        return self._cursor.fetchone()[0]


def rates(database):
    """Jobs a second, in an empty database."""
    with closing(database.connection):
        writer, found = Writer(database), {}
        for name, work in (("submitted", writer.submit), ("run", writer.run)):
            began = time.perf_counter()
            work()
            found[name] = JOBS / (time.perf_counter() - began)
        assert writer.count_ended() == JOBS
        return found | {"whole": 1 / (1 / found["submitted"] + 1 / found["run"])}
