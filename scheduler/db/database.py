"""What SQLite and MySQL both provide."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any

from ..model.errors import FairqError

Row = tuple[Any, ...]
Params = Mapping[str, Any]


class StoreError(FairqError):
    """The database failed. If that was in a commit, the outcome is unknown."""


class Reader(ABC):
    @abstractmethod
    async def read(self, query: str, /, **params: Any) -> Sequence[Row]: ...

    async def read_one(self, query: str, /, **params: Any) -> Row | None:
        rows = await self.read(query, **params)
        return rows[0] if rows else None


class Transaction(Reader):
    """Every statement must be bounded: on SQLite they run on the event loop."""

    @abstractmethod
    async def read_each(self, query: str, params: Sequence[Params]) -> Sequence[Row]:
        """The rows of one query for several sets of parameters, in one round trip."""

    @abstractmethod
    async def write(self, query: str, /, **params: Any) -> int:
        """Gives the number of rows that matched."""

    @abstractmethod
    async def write_rows(self, query: str, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    async def run_ddl(self, sql: str) -> Sequence[Row]:
        """For migrations. Creating an index that exists is no error."""


class Database(Reader):
    """Its own reads see what is committed, and never wait for a transaction."""

    # How this database spells the ${...} of the migrations.
    spellings: Mapping[str, str]
    driver_errors: tuple[type[Exception], ...]

    def __init__(self, name: str) -> None:
        self.name = name
        self.observe: Callable[[str, float], None] = lambda query, seconds: None

    @abstractmethod
    async def open(self) -> None:
        """Connect, and make sure that no other server uses this database."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def transaction(self) -> AbstractAsyncContextManager[Transaction]:
        """Commits durably at the end, or rolls back on an exception."""

    @abstractmethod
    async def explain(self, query: str, /, **params: Any) -> list[str]:
        """The steps of a query's plan, in the database's own words."""

    @contextmanager
    def running(self, query: str) -> Iterator[None]:
        """Time a statement, and turn the driver's errors into ours."""
        began = time.perf_counter()
        try:
            yield
        except self.driver_errors as error:
            cause = error.args[-1] if error.args else type(error).__name__
            raise StoreError(f"database {self.name}: {query} failed: {cause}") from error
        finally:
            self.observe(query, time.perf_counter() - began)
