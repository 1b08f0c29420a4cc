"""The named queries of sql/queries.

They are written for SQLite, and each database's module translates them. `:name` is a parameter,
`IN :name` takes a list, `VALUES :rows` takes many rows, and `${name}` is a fragment from here.
`/* by key */` after a table tells MySQL to use its primary key, however small the table is now.
`(long)` after a name gives a long deadline to a query that goes through a whole table or batch.
"""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

from ..model.limits import LIMITS
from ..model.states import FAILURES, FINISHED, LEASED, STATES, UNFINISHED

LONG_SECONDS = 3_600
COUNT_COLUMNS = [state.column for state in STATES[:LEASED]]

Slots = tuple[tuple[str, str], ...]
_SLOTS = ("columns", "origin_join", "other_joins", "where")
_BATCH_COLUMNS = (
    "b.id, b.user_name, b.project, b.name, {} AS attributes, b.priority, "
    "b.cancel_after_n_failures, b.created_at, b.finished_at, b.cancel_cause, b.callback, "
    "b.retry_of, b.hail_token, b.conditions, b.left_out, b.notify, b.task_ids"
)
_FRAGMENTS = {
    "batch_columns": _BATCH_COLUMNS.format("b.attributes"),
    "bare_batch_columns": _BATCH_COLUMNS.format("NULL"),
    "retried_as": "(SELECT MAX(r.id) FROM batches r INDEXED BY batches_by_retry "
    "WHERE r.retry_of = b.id AND r.stage IN (1, 2)) AS retried_as",
    "job_columns": "j.id, j.line, j.state, j.origin, j.memory, j.timeout, j.feeds, j.attempts, "
    "j.losses, j.retries, j.cause",
    "line_columns": "id, pool, group_path, traits, min_memory, min_timeout, "
    "cause, busy_ms, cost, ready_since, update_number, held, successor, stuck, "
    + ", ".join((*COUNT_COLUMNS, "0 AS n_leased")),
    "instance_columns": "name, pool, incarnation, offer, state, origin, ends_at, reason",
    "group_columns": "id, path, attributes, callback, cancel_after_n_failures, created_at, "
    "finished_at, cancelled",
    "schedule_columns": "s.user_name, s.name, s.cron, s.zone, s.if_missed, s.if_running, s.due, "
    "s.last_firing, s.last_outcome, s.last_batch",
    "count_columns": ", ".join(COUNT_COLUMNS),
    "count_sums": ", ".join(f"COALESCE(SUM(l.{column}), 0)" for column in COUNT_COLUMNS) + ", 0",
    "count_updates": ", ".join(f"{column} = excluded.{column}" for column in COUNT_COLUMNS),
    "state_sums": ", ".join(f"COALESCE(SUM(state = {state}), 0)" for state in range(LEASED)),
    "n_jobs": " + ".join(COUNT_COLUMNS),
    "n_unfinished": " + ".join(COUNT_COLUMNS[state] for state in UNFINISHED if state != LEASED),
    "leased": str(LEASED),
    "finished": str(FINISHED),
    "failures": str(FAILURES),
    # Each state's number, as ${running} and so on.
    **{column.removeprefix("n_"): str(state) for state, column in enumerate(COUNT_COLUMNS)},
}


def read_sql_files(directory: str) -> dict[str, str]:
    entries = files("fairq.sql").joinpath(directory).iterdir()
    return {entry.name: entry.read_text("utf-8") for entry in entries}


def without_comments(sql: str) -> str:
    return re.sub(r"(?m)^\s*--.*\n", "", sql)


@cache
def named_queries() -> dict[str, str]:
    queries = {}
    for text in read_sql_files("queries").values():
        _, *parts = re.split(r"(?m)^-- name: (\w+)(?: \(long\))?\n", text)
        for name, body in zip(parts[::2], parts[1::2], strict=True):
            sql = Template(without_comments(body)).substitute(_FRAGMENTS)
            queries[name] = " ".join(sql.split()).removesuffix(";")
    return queries


@cache
def _long_queries() -> frozenset[str]:
    """Migrations, dumps and loads have no named query that could be marked."""
    text = "".join(read_sql_files("queries").values())
    marked = re.findall(r"(?m)^-- name: (\w+) \(long\)$", text)
    return frozenset((*marked, "migration", "dump", "load"))


def deadline_of(query: str) -> float:
    """How many seconds the query may take."""
    return LONG_SECONDS if query in _long_queries() else LIMITS.database_seconds


def slots_of(params: Mapping[str, Any]) -> Slots:
    """The parameters that are pieces of SQL, which db/search.py makes from fixed texts."""
    return tuple([(slot, params[slot]) for slot in _SLOTS if slot in params])


def query_text(name: str, slots: Slots = ()) -> str:
    """The query, with each of these pieces of SQL in place of its `/* slot */`."""
    text = named_queries()[name]
    for slot, piece in slots:
        text = text.replace(f"/* {slot} */", piece)
    return text
