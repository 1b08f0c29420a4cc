"""A pool's history in Standard Workload Format, for `fairq simulate`."""

from collections.abc import AsyncIterator
from typing import Annotated

import msgspec

from ...db.database import Database
from ...db.search import ALL_KEYS, Where, read_jobs
from ...model.records import Traits
from ...model.specs import Name
from ...model.states import CANCELLED, FINISHED, SUCCESS
from ..http import Call, Query, Response, Routes, streaming

routes = Routes()

JOBS_PER_READ = 1_000
_COLUMNS = "traits memory timeout created_at user_name project started_at finished_at"
_STATUS = {SUCCESS: 1, CANCELLED: 5}


class _ExportQuery(Query):
    pool: Name = "default"


@routes.add("GET", "/admin/swf", "admin")
async def export(call: Call, query: _ExportQuery) -> Annotated[Response, "text/plain"]:
    """The jobs that have run in a pool, in Standard Workload Format."""
    name, services = query.pool, call.services
    cores = int(services.driver.view.cores(name))
    parts = (text.encode() async for text in _lines(services.database, name, cores))
    return await streaming.send_parts(call.request, parts, "text/plain; charset=utf-8")


async def _lines(database: Database, pool: str, cores: int) -> AsyncIterator[str]:
    yield f"; Version: 2.2\n; Computer: fairq pool {pool}\n"
    if cores:
        yield f"; MaxProcs: {cores}\n"
    numbers: dict[str, dict[str, int]] = {"User": {}, "Group": {}}
    count = began = previous = 0
    has_run = Where().add(f"j.state IN {FINISHED} AND j.attempts > 0 AND l.pool = :pool", pool=pool)
    unread = ALL_KEYS
    while rows := await read_jobs(database, unread, _COLUMNS, has_run, limit=JOBS_PER_READ):
        lines = []
        for _, state, stored, memory, timeout, created, user, project, started, ended in rows:
            if not count:
                began = previous = created
                lines.append(f"; UnixStartTime: {began // 1000}")
            for kind, name in (("User", user), ("Group", project)):
                if name not in numbers[kind]:
                    numbers[kind][name] = len(numbers[kind]) + 1
                    lines.append(f"; Note: {kind.lower()} {numbers[kind][name]} is {name}")
            count += 1
            previous = max(previous, created)  # The format wants submit times in order.
            traits = msgspec.json.decode(stored, type=Traits)
            ask = traits.ask(pool, memory, timeout)
            width = -(-ask.cpu * traits.nodes // 1000)
            times = ((previous - began) // 1000, max(0, started - previous) // 1000)
            limit = -(-ask.timeout // 1000) if ask.timeout else -1
            ran = (-(-max(1, ended - started) // 1000), width, -1, -1, width, limit, -1)
            who = (_STATUS.get(state, 0), numbers["User"][user], numbers["Group"][project])
            lines.append(" ".join(map(str, (count, *times, *ran, *who, *[-1] * 5))))
        unread = ALL_KEYS[rows[-1].id + 1 :]
        yield "\n".join(lines) + "\n"
