"""Finding batches, jobs and requests. Conditions are fixed texts; what users give is only ever a
parameter, and is matched with INSTR, in which no character is special."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..model import STRIDE, make_key
from ..model.attributes import BEFORE_KEY, encode_key, encode_pair
from ..model.states import STATE_NAMES
from .database import Reader, Row
from .queries import COUNT_COLUMNS

BATCHES_PER_READ = 100
# Up to this many, the lines that hold the wanted states are read by their index.
INDEXED_READS = 32
# A search reads this many jobs at a time, so that others' reads come between.
JOBS_PER_SCAN = 20_000
ALL_STATES = range(len(STATE_NAMES))
# SQLite nests calls only so deep.
LETTERS_REPLACED = 20


def attribute_of(table: str, key: str) -> str:
    """Its value as text, or NULL."""
    place = f"NULLIF(INSTR({table}.attributes, X'{encode_key(key).hex()}'), 0)"
    rest = f"SUBSTR({table}.attributes, {place} + {len(encode_key(key))})"
    return f"CAST(SUBSTR({rest}, 1, INSTR({rest}, X'{BEFORE_KEY.hex()}') - 1) AS CHAR)"


@dataclass
class Where:
    conditions: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)

    def add(self, condition: str, **params: Any) -> "Where":
        """Unless a parameter is None or an empty list, which is how filters say `any`."""
        if all(value is not None and value != [] for value in params.values()):
            self.conditions.append(condition)
            self.params |= params
        return self

    def add_attributes(self, table: str, pairs: Sequence[Sequence[str]]) -> "Where":
        for number, pair in enumerate(pairs):
            name = f"{table}_pair{number}"
            self.add(f"INSTR({table}.attributes, :{name}) > 0", **{name: encode_pair(*pair)})
        return self

    def add_name(self, column: str, name: str | None, any_case: bool) -> "Where":
        """That of a user or a project, which is all ASCII."""
        param = column.partition(".")[2]
        test = f"LOWER({column}) = LOWER(:{param})" if any_case else f"{column} = :{param}"
        return self.add(test, **{param: name})

    def add_in_any_case(self, text: str, *columns: str) -> "Where":
        """That one of them contains it. SQLite's LOWER knows only ASCII, so the text's other
        letters are replaced one by one."""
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

    async def counts(self, reader: Reader, only: Where | None = None) -> list[int]:
        """By state, whatever `states` is. It reads jobs only for conditions on them."""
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
                if (count := sum(counts[state] for state in self.states)) <= skip:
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
        counted = " + ".join(f"l.{COUNT_COLUMNS[state]}" for state in self.states) or "0"
        has_line = f"l.batch_id = b.id AND l.live = 1 AND {counted} > 0{self.lines.text}"
        where = self.batches + Where([f"EXISTS (SELECT 1 FROM job_lines l WHERE {has_line})"])
        where.params |= self.lines.params
        while rows := await (where + Where().add("b.id <= :newest", newest=newest)).read(
            reader, "find_batches", limit=BATCHES_PER_READ, skip=0
        ):
            for row in rows:
                yield row
            newest = rows[-1].id - 1

    async def _jobs(self, reader: Reader, low: int, skip: int, limit: int) -> Sequence[Row]:
        where, batch_id = self.lines + self.jobs, low // STRIDE
        narrowed = self.lines.conditions or len(self.states) < len(ALL_STATES)
        if narrowed and not (self.jobs.conditions or skip):
            lines = await self.lines.read(reader, "line_counts", batch=batch_id)
            parts = [(line, s) for line, *counts in lines for s in self.states if counts[s]]
            if len(parts) <= INDEXED_READS:
                keys = [
                    row.id
                    for line, state in parts
                    for row in await reader.read(
                        "jobs_of_line", line=line, state=state, after=low - 1, limit=limit
                    )
                ]
                where.add("j.id IN :keys", keys=sorted(keys)[:limit] or [0])
        high, found = make_key(batch_id + 1), list[Row]()
        stretch = high - low
        if (narrowed or self.jobs.conditions) and not skip and "keys" not in where.params:
            [(last_job,)] = await reader.read("last_job", high=high)
            high, stretch = 1 + (last_job or 0), JOBS_PER_SCAN
        wanted = {
            "states": sum(1 << s for s in self.states),
            "attributes_up_to": self.attributes_up_to,
        }
        for start in range(low, high, stretch):
            span = {"low": start, "high": min(high, start + stretch), "skip": skip}
            found += await where.read(
                reader, "job_page", **span, **wanted, limit=limit - len(found)
            )
            if len(found) == limit:
                break
        return found


async def read_job(reader: Reader, key: int, attributes_up_to: int = 2**30) -> Row | None:
    one = {"low": key, "high": key + 1, "states": -1, "limit": 1, "skip": 0}
    return await reader.read_one("job_page", **one, attributes_up_to=attributes_up_to)
