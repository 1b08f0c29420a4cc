"""Finding batches, jobs and requests. Conditions are fixed texts; what users give is only ever a
parameter, and is matched with INSTR, in which no character is special."""

import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from ..model import STRIDE, make_key
from ..model.attributes import BEFORE_KEY, decode_attributes, encode_key, encode_pair
from ..model.specs import ROW, with_row
from ..model.states import LEASED, STATE_NAMES
from .database import Reader, Row
from .queries import COUNT_COLUMNS

BATCHES_PER_READ = 100
# If at most this many pairs of a line and a state can match, an index finds their jobs.
INDEXED_READS = 32
# A search reads this many jobs at a time, so that others' reads come between.
JOBS_PER_SCAN = 20_000
ALL_STATES = range(len(STATE_NAMES))
ALL_KEYS = range(2**62)
# Each letter nests one more call of REPLACE, and SQLite limits that depth.
LETTERS_REPLACED = 20

# Beside a job j and its line l: the job o that has its spec, its batch b, and its last attempt a.
_JOINS = {
    "o": "CROSS JOIN jobs o /* by key */ ON o.id = j.origin",
    "b": "CROSS JOIN batches b /* by key */ ON b.id = l.batch_id",
    "a": "LEFT JOIN attempts a /* by key */ ON a.job = j.id AND a.number = j.attempts",
}
_PLAIN_COLUMNS = """j.line j.cause j.memory j.timeout j.attempts j.origin o.name l.pool l.traits
    l.group_path b.created_at b.user_name b.project a.instance a.started_at
    a.finished_at a.reason a.exit_code a.error a.cpu_ms a.peak_memory a.details"""
_JOB_COLUMNS = {column[2:]: column for column in _PLAIN_COLUMNS.split()} | {
    "line_cause": "l.cause",
    "size": "COALESCE(LENGTH(o.attributes), 0)",
    "attributes": "CASE WHEN LENGTH(o.attributes) <= :up_to THEN o.attributes END",
    # Details are large, and only with this exit code can they tell of a kill for memory.
    "details_of_kill": "CASE WHEN a.exit_code = 137 THEN a.details END",
    "details_of_steps": """CASE WHEN a.exit_code = 137 OR INSTR(a.details, '"srun_steps"') > 0
        THEN a.details END""",
    # Only a job that names many files has longer ones, and a call names none.
    "details_of_call": "CASE WHEN LENGTH(a.details) < 131072 THEN a.details END",
    "busy_ms": "(SELECT SUM(x.finished_at - x.started_at) FROM attempts x WHERE x.job = j.id)",
    "cost": "(SELECT SUM(x.cost) FROM attempts x WHERE x.job = j.id)",
}
NAME_COLUMNS = "name attributes"
LISTED = """line cause memory timeout attempts name pool started_at finished_at exit_code error
    group_path origin size attributes instance"""


def attribute_of(table: str, key: str) -> str:
    """SQL for the value of an attribute as text, which is NULL if the row lacks it."""
    place = f"NULLIF(INSTR({table}.attributes, X'{encode_key(key).hex()}'), 0)"
    rest = f"SUBSTR({table}.attributes, {place} + {len(encode_key(key))})"
    return f"CAST(SUBSTR({rest}, 1, INSTR({rest}, X'{BEFORE_KEY.hex()}') - 1) AS CHAR)"


@dataclass
class Where:
    conditions: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)

    def add(self, condition: str, **params: Any) -> "Where":
        """A parameter that is None means `any`, and leaves the condition out. Nothing is IN an
        empty list. Give NOT IN None instead of one, since on MySQL it would match nothing."""
        if None not in params.values():
            self.conditions.append(condition)
            self.params |= params
        return self

    def add_attributes(self, table: str, pairs: Sequence[Sequence[str]]) -> "Where":
        for number, pair in enumerate(pairs):
            name = f"{table}_pair{number}"
            self.add(f"INSTR({table}.attributes, :{name}) > 0", **{name: encode_pair(*pair)})
        return self

    def add_name(self, column: str, name: str | None, any_case: bool) -> "Where":
        """For the name of a user or a project. Those are ASCII, so LOWER is enough."""
        param = column.partition(".")[2]
        test = f"LOWER({column}) = LOWER(:{param})" if any_case else f"{column} = :{param}"
        return self.add(test, **{param: name})

    def add_in_any_case(self, text: str, *columns: str) -> "Where":
        """One of the columns must contain the text. SQLite's LOWER knows only ASCII, so the
        text's other letters are replaced one by one."""
        letters = sorted({c for c in text.lower() if not c.isascii() and len(c.upper()) == 1})
        lowered, params = "LOWER({})", {"text": text.lower()}
        for n, letter in enumerate(letters[:LETTERS_REPLACED]):
            lowered = f"REPLACE({lowered}, :upper{n}, :lower{n})"
            params |= {f"upper{n}": letter.upper(), f"lower{n}": letter}
        tests = (f"INSTR({lowered.format(column)}, :text) > 0" for column in columns)
        return self.add(f"({' OR '.join(tests)})", **params)

    def __add__(self, other: "Where") -> "Where":
        return Where(self.conditions + other.conditions, self.params | other.params)

    @property
    def text(self) -> str:
        return "".join(f" AND {condition}" for condition in self.conditions)

    async def read(self, reader: Reader, query: str, **params: Any) -> Sequence[Row]:
        return await reader.read(query, where=self.text, **self.params, **params)


@dataclass
class JobSearch:
    """`batches` are conditions on b, `lines` on l, and `jobs` on j and its origin o.
    A page has only those attributes that are no larger than `attributes_up_to`."""

    batches: Where
    lines: Where
    jobs: Where
    states: Sequence[int]
    attributes_up_to: int = 0
    columns: str = LISTED

    @property
    def _stored_states(self) -> list[int]:
        return [state for state in self.states if state != LEASED]

    async def counts(self, reader: Reader, only: Where | None = None) -> list[int]:
        """Counts every state, even those not in `states`. Unless there are conditions on jobs,
        the lines' counters are enough."""
        where = self.batches + self.lines + (only or Where())
        if not self.jobs.conditions:
            return [int(count) for count in (await where.read(reader, "sum_lines"))[0]]
        found: dict[int, int] = dict(await (where + self.jobs).read(reader, "count_jobs"))
        return [found.get(state, 0) for state in ALL_STATES]

    async def page(
        self, reader: Reader, start: int | None, skip: int, limit: int
    ) -> list[tuple[Row, Row]]:
        """(batch, job) rows: newest batch first, from the job whose key is `start`."""
        found: list[tuple[Row, Row]] = []
        async for batch in self._batches(reader, start and start // STRIDE):
            batch_id = batch.id
            if skip:
                counts = await self.counts(reader, Where().add("b.id = :only", only=batch_id))
                count = sum(counts[state] for state in self.states)
                if count <= skip:
                    skip -= count
                    continue
            low = start if start and start // STRIDE == batch_id else make_key(batch_id)
            rows = await self._jobs(reader, low, skip, limit - len(found))
            found += [(batch, row) for row in rows]
            if len(found) == limit:
                break
            skip = 0
        return found

    async def _batches(self, reader: Reader, newest: int | None) -> AsyncIterator[Row]:
        counted = " + ".join(f"l.{COUNT_COLUMNS[state]}" for state in self._stored_states) or "0"
        has_line = f"l.batch_id = b.id AND l.live = 1 AND {counted} > 0{self.lines.text}"
        where = self.batches + Where([f"EXISTS (SELECT 1 FROM job_lines l WHERE {has_line})"])
        where.params |= self.lines.params
        page = where + Where().add("b.id <= :newest", newest=newest)
        while rows := await page.read(reader, "find_batches", limit=BATCHES_PER_READ, skip=0):
            for row in rows:
                yield row
            page = where + Where().add("b.id <= :newest", newest=rows[-1].id - 1)

    async def _jobs(self, reader: Reader, low: int, skip: int, limit: int) -> Sequence[Row]:
        where, batch_id = self.lines + self.jobs, low // STRIDE
        if len(self.states) < len(ALL_STATES):
            where.add("(:states >> j.state) & 1", states=sum(1 << state for state in self.states))
        read = partial(
            read_jobs, reader, columns=self.columns, where=where, up_to=self.attributes_up_to
        )
        high = make_key(batch_id + 1)
        if skip or not where.conditions:
            return await read(range(low, high), limit=limit, skip=skip)
        if not self.jobs.conditions:
            lines = await self.lines.read(reader, "line_counts", batch=batch_id)
            parts = [(line, s) for line, *counts in lines for s in self._stored_states if counts[s]]
            if len(parts) <= INDEXED_READS:
                keys = [
                    key
                    for line, state in parts
                    for (key,) in await reader.read(
                        "keys_of_line", line=line, state=state, after=low - 1, limit=limit
                    )
                ]
                return await read(sorted(keys)[:limit])
        [(last_job,)] = await reader.read("last_job", high=high)
        high, found = 1 + (last_job or 0), list[Row]()
        for start in range(low, high, JOBS_PER_SCAN):
            span = range(start, min(high, start + JOBS_PER_SCAN))
            found += await read(span, limit=limit - len(found))
            if len(found) == limit:
                break
        return found


async def read_jobs(
    reader: Reader,
    keys: range | list[int],
    columns: str,
    where: Where | None = None,
    *,
    limit: int = 2**62,
    skip: int = 0,
    up_to: int = 2**30,
) -> Sequence[Row]:
    """Jobs in the order of their keys. Each row has `id`, `state` and these `columns`, which are
    names from `_JOB_COLUMNS` with spaces between. `attributes` of more than `up_to` bytes are NULL.
    """
    if not keys:
        return ()
    where = where or Where()
    if not isinstance(keys, range):
        where, keys = where + Where().add("j.id IN :keys", keys=keys), ALL_KEYS
    page = {"low": keys.start, "high": keys.stop, "limit": limit, "skip": skip, "up_to": up_to}
    return await where.read(reader, "job_page", **_slots_for(columns, where.text), **page)


@lru_cache(maxsize=256)
def _slots_for(columns: str, conditions: str) -> dict[str, str]:
    """A table is joined only if a column or a condition names it."""
    selected = "".join(f", {_JOB_COLUMNS[name]} AS {name}" for name in columns.split())
    named = re.findall(r"\b(\w)\.", selected + conditions)
    origin, *others = (join if alias in named else "" for alias, join in _JOINS.items())
    return {"columns": selected, "origin_join": origin, "other_joins": " ".join(others)}


async def read_job(
    reader: Reader, key: int, attributes_up_to: int = 2**30, columns: str = LISTED
) -> Row | None:
    rows = await read_jobs(reader, range(key, key + 1), columns, up_to=attributes_up_to)
    return rows[0] if rows else None


def name_of(job: Row) -> str | None:
    """The name that a job is shown by, which includes that of its row in a sheet."""
    return with_row(job.name, decode_attributes(job.attributes).get(ROW))
