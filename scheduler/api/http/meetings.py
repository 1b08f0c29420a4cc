"""A session, between the request for it and its client's arrival."""

import asyncio
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Meeting:
    """Once it is `answered`, it has the worker's socket or its refusal."""

    user: str
    pool: str
    job: int
    worker: web.WebSocketResponse | None = None
    refusal: str | None = None
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    taken_up: asyncio.Event = field(default_factory=asyncio.Event)
    over: asyncio.Event = field(default_factory=asyncio.Event)
