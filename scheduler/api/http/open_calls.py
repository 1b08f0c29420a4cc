"""Ends the calls whose client has gone, or may no longer see what it asked for."""

from .directory import Caller
from .services import OpenCall, Services

LOOK_SECONDS = 0.25


class OpenCalls:
    def __init__(self, services: Services) -> None:
        self._services, self._checked = services, (0, 0)

    async def step(self) -> bool:
        services = self._services
        for call in [*services.open_calls]:
            if not call.request.transport or call.caller.has_expired:
                _end(call)
        # Each version is checked twice: a call authorised just before a change may open after it.
        version = services.directory.version()
        if self._checked != (version, version):
            for caller in {call.caller for call in services.open_calls}:
                if not await self._may_go_on(caller):
                    for call in [call for call in services.open_calls if call.caller == caller]:
                        _end(call)
            self._checked = (self._checked[1], version)
        return False

    async def _may_go_on(self, then: Caller) -> bool:
        now = await self._services.directory.caller(then.digest, then.session)
        return now is not None and now.admin >= then.admin and now.projects >= then.projects


def _end(call: OpenCall) -> None:
    """A change that has arrived whole goes on: it may be the one that revoked its own token."""
    request = call.request
    if request.transport and (request.method == "GET" or not request.content.is_eof()):
        request.transport.abort()
    if request.method == "GET" and call.task:
        call.task.cancel()
