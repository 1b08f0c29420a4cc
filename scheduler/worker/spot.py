"""Watches for the notice that EC2 gives two minutes before it takes a spot VM away."""

import asyncio
import logging
from datetime import UTC, datetime

import aiohttp
import msgspec

from ..runtime.process import Stop

log = logging.getLogger(__name__)

LOOK_SECONDS = 2
TOKEN_SECONDS = 60
# The time that is left for the results to reach the server, after the jobs have had their grace.
MARGIN_SECONDS = 10


class _Notice(msgspec.Struct):
    time: datetime


async def _ends_at(http: aiohttp.ClientSession, url: str) -> datetime | None:
    asked = {"X-aws-ec2-metadata-token-ttl-seconds": str(TOKEN_SECONDS)}
    async with http.put(f"{url}/latest/api/token", headers=asked) as answer:
        proof = {"X-aws-ec2-metadata-token": await answer.text()} if answer.ok else {}
    async with http.get(f"{url}/latest/meta-data/spot/instance-action", headers=proof) as answer:
        if answer.status == 404:
            return None
        answer.raise_for_status()
        when = msgspec.json.decode(await answer.read(), type=_Notice).time
        return when.replace(tzinfo=when.tzinfo or UTC)


async def leave_at_notice(url: str, grace: float, stop: Stop, is_ending: asyncio.Event) -> None:
    """It drains at once, and stops the jobs that are left in time to say so."""
    ends_at, has_warned = None, False
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(LOOK_SECONDS)) as http:
        while not ends_at:
            try:
                ends_at = await _ends_at(http, url.rstrip("/"))
            except (aiohttp.ClientError, OSError, ValueError) as error:
                if not has_warned:
                    log.warning("cannot look for a spot notice at %s: %r", url, error)
                has_warned = True
            await asyncio.sleep(0 if ends_at else LOOK_SECONDS)
    left = (ends_at - datetime.now(UTC)).total_seconds()
    log.info("this spot VM will be taken away in %d s", left)
    is_ending.set()
    stop.gently.set()
    await asyncio.sleep(left - grace - MARGIN_SECONDS)
    stop.set()
