"""Tells a batch's `callback` that it is complete: at least once, signed, and only where allowed."""

import hashlib
import hmac
from collections.abc import Awaitable, Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from ...db.namesakes import generation_of
from ...db.records import batch_record, read_batch_views
from ...model import Problem, invalid
from ...model.records import BatchRecord
from ...runtime.proxies import ways_to
from ..driver import Driver
from .channels import TIMEOUT_SECONDS, Undelivered

# A proxy answers with these for a host that it will not or cannot reach, so we go direct.
_OF_A_PROXY = (403, 407, 500, 502, 503, 504)

HailStatus = Callable[[BatchRecord, int], Awaitable[dict[str, Any]]]
"""Gives the status of a batch's group with this number, as Hail shows it."""


class Callbacks:
    def __init__(
        self, driver: Driver, allowed_hosts: Sequence[str], hail_status: HailStatus
    ) -> None:
        self._allowed = [host.lower() for host in allowed_hosts]
        self._hail_status = hail_status
        self._database, self._keyring, self._clock = driver.database, driver.keyring, driver.clock

    async def secret_of(self, user: str) -> str:
        """A new user's secret differs from that of any deleted user who had the same name."""
        generation = await generation_of(self._database, user)
        return self._keyring.sign(f"callback {user} {generation}".removesuffix(" 0"))

    def check(self, callback: str) -> URL:
        try:
            url = URL(callback)
            host, port = url.host, url.port
        except ValueError as error:
            raise invalid("callback", f"is not a URL: {error}") from None
        if url.scheme not in ("http", "https") or not host:
            raise invalid("callback", "must be an http or https URL")
        names = (host, f"{host}:{port}")
        if not any(fnmatchcase(name, allowed) for name in names for allowed in self._allowed):
            cause = f"the operator has not allowed {names[1]}, which --callback-host does"
            raise invalid("callback", cause, "callback_not_allowed")
        return url

    async def send(self, callback: str, batch_id: int, group: int) -> bool:
        """Gives False if the batch has been deleted, or has grown and will call at its next end."""
        row = await self._database.read_one("batches_by_id", ids=[batch_id])
        views = await read_batch_views(self._database, [batch_id])
        if not (row and views):
            return False
        record, status = batch_record(row), msgspec.to_builtins(views[0])
        is_hail = bool(group) or record.hail_token is not None
        try:
            if is_hail:
                status = await self._hail_status(record, group)
            if status["complete"]:
                await self._post(self.check(callback), record.user, msgspec.json.encode(status))
        except (aiohttp.ClientError, OSError, ValueError, Problem) as error:
            # The error's own text may hold the URL, and so a secret of the user's.
            cause = getattr(error, "status", None) or type(error).__name__
            # Hail tries a callback only once, and its clients may rely on that.
            raise Undelivered(str(cause), is_hail or isinstance(error, Problem)) from None
        return bool(status["complete"])

    async def _post(self, url: URL, user: str, body: bytes) -> None:
        sent_at = self._clock() // 1000
        secret = await self.secret_of(user)
        signed = hmac.new(secret.encode(), b"%d.%b" % (sent_at, body), hashlib.sha256)
        headers = {
            "Content-Type": "application/json",
            "Fairq-Signature": f"t={sent_at},v1={signed.hexdigest()}",
        }
        post = partial(aiohttp.request, "POST", url, data=body, headers=headers)
        timeout = aiohttp.ClientTimeout(total=TIMEOUT_SECONDS)
        for _, proxy in ways_to([str(url)]):
            try:
                async with post(proxy=proxy, allow_redirects=False, timeout=timeout) as answer:
                    if answer.status < 300:
                        return
                    raise aiohttp.ClientResponseError(answer.request_info, (), status=answer.status)
            except (aiohttp.ClientError, OSError) as error:
                if not proxy or getattr(error, "status", 502) not in _OF_A_PROXY:
                    raise
