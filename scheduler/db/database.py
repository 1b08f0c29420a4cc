"""What SQLite and MySQL both provide."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import lru_cache, partial
from typing import Any, TypeAlias

from ..model import FairqError
from ..model.limits import LIMITS
from ..runtime.fairness import FairSemaphore

# A tuple. One that was read also has its columns' names as attributes.
Row: TypeAlias = Any
Params = Mapping[str, Any]
# A table, its columns, and some of its rows.
Slice = tuple[str, list[str], Sequence[Row]]

ROWS_PER_DUMP = 500


def by_column(rows: Sequence[Row]) -> tuple[list[Row], tuple[bool, ...]]:
    """The columns, and for each whether all rows have the same in it. Most of a turn's do, and to
    hand such a value over only once saves a third of the time of an insert."""
    columns: list[Row] = list(zip(*rows, strict=True))
    return columns, tuple(c[0] == c[-1] and c.count(c[0]) == len(c) for c in columns)


def named(cursor: Any, rows: Sequence[Row]) -> list[Row]:
    return list(map(_row_maker(cursor.description), rows)) if rows else []


@lru_cache(maxsize=1024)
def _row_maker(description: Sequence[Sequence[Any]]) -> Callable[[Row], Row]:
    columns = [name for name, *_ in description]
    return partial(tuple.__new__, namedtuple("Row", columns, rename=True))


class StoreError(FairqError):
    """The database failed. If that was in a commit, the outcome is unknown."""


class SchemaError(StoreError):
    """Trying again will not help."""


class Reader(ABC):
    @abstractmethod
    async def read(self, query: str, /, **params: Any) -> Sequence[Row]: ...

    async def read_one(self, query: str, /, **params: Any) -> Row | None:
        rows = await self.read(query, **params)
        return rows[0] if rows else None


class Writer(Reader):
    @abstractmethod
    async def write(self, query: str, /, **params: Any) -> int:
        """Gives the number of rows that matched."""


class Transaction(Writer):
    """Every statement must be bounded: on SQLite they run on the event loop. A change that gives
    no answer may run, and fail, as late as the next that does, or the transaction's end."""

    @abstractmethod
    async def read_each(self, query: str, params: Sequence[Params]) -> Sequence[Row]:
        """Run a query for several sets of parameters in one round trip. Rows are plain tuples."""

    @abstractmethod
    async def write_each(self, query: str, params: Sequence[Params]) -> None:
        """One change for several sets of parameters."""

    @abstractmethod
    async def write_rows(self, query: str, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    async def load(self, table: str, columns: list[str], rows: Sequence[Row]) -> None:
        """Insert a slice of another database's dump."""

    @abstractmethod
    async def run_ddl(self, sql: str) -> Sequence[Row]:
        """For migrations. Adding an index or a column that is there is no error."""


class Database(Writer):
    """Its own reads see what is committed, and never wait for a transaction."""

    # How this database spells the ${...} of the migrations.
    spellings: Mapping[str, str]
    list_tables: str

    def __init__(self, name: str) -> None:
        self.name = name
        self.lead_lost = asyncio.Event()
        # After how many seconds of silence another server may take over, if any can.
        self.lease: float | None = None
        self.observe: Callable[[str, float], None] = lambda query, seconds: None

    @staticmethod
    @abstractmethod
    def is_failure(error: Exception) -> bool:
        """Whether the error comes from the database or its connection, and not from a bug."""

    @abstractmethod
    async def take_lead(self) -> bool:
        """Become the one who writes, unless another is. It holds until `lead_lost` is set."""

    @abstractmethod
    def give_up_lead(self) -> None: ...

    async def is_short_of_space(self) -> bool:
        """Whether it should be given no more work. Ask often: it may also make room."""
        return False

    async def erase_old_pages(self) -> None:
        """Leave no copy of overwritten rows in its files, where those are ours to change."""
        return

    @abstractmethod
    async def place(self) -> str:
        """What differs between this database and a copy of it."""

    @abstractmethod
    def dump(self) -> AsyncGenerator[Slice, None]:
        """Yields every table as of one moment, each in at least one slice."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def transaction(self, durable: bool = True) -> AbstractAsyncContextManager[Transaction]:
        """Commits at the end, or rolls back on an exception. One that need not be `durable` becomes
        so with the next that is."""

    async def write(self, query: str, /, **params: Any) -> int:
        """One statement, as a transaction of its own."""
        async with self.transaction() as transaction:
            return await transaction.write(query, **params)

    @asynccontextmanager
    async def acquiring(self, connections: FairSemaphore) -> AsyncIterator[None]:
        try:
            await connections.acquire(LIMITS.database_seconds)
        except TimeoutError:
            raise StoreError(f"database {self.name} is too busy, or does not answer") from None
        try:
            yield
        finally:
            connections.release()

    @contextmanager
    def running(self, query: str) -> Iterator[None]:
        """Time a statement, and turn a failure of the database into a `StoreError`."""
        began = time.perf_counter()
        try:
            yield
        except Exception as error:
            if not self.is_failure(error):
                raise
            cause = error.args[-1] if error.args else "no answer came in time"
            raise StoreError(f"database {self.name}: {query} failed: {cause}") from error
        finally:
            self.observe(query, time.perf_counter() - began)
