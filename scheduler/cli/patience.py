"""How long the command line waits for a server that does not answer."""

import hashlib
import os
from contextlib import suppress

from ..client.connection import Connection
from ..client.dialling import own_authority
from ..client.login import Login, current_login, saved_url
from ..client.transport import PATIENCE_SECONDS, given_patience
from ..runtime.directories import cache_directory
from .output import say

# A server that has never answered is more likely absent than restarting.
FIRST_CONTACT_SECONDS = 2


class PatientConnection(Connection):
    """Waits long only for a server that has answered before, which an empty file in the cache
    records."""

    def __init__(self, login: Login) -> None:
        digest = hashlib.sha256(login.url.encode(errors="replace")).hexdigest()[:16]
        self._mark = cache_directory() / "answered" / digest
        self._is_marked, self._has_said = os.path.exists(self._mark), False
        if (given := given_patience()) is not None:
            super().__init__(login, given)
        else:
            is_known = self._is_marked or login.url == saved_url()
            super().__init__(login, PATIENCE_SECONDS, None if is_known else FIRST_CONTACT_SECONDS)

    def on_answer(self) -> None:
        self._has_said = False
        if not self._is_marked:
            self._is_marked = True
            with suppress(OSError):  # Without a cache, the next command is only less patient.
                self._mark.parent.mkdir(parents=True, exist_ok=True)
                self._mark.touch()

    def on_log_removed(self) -> None:
        say("fairq: this batch's logs have been removed, as they were older than --keep-logs")

    def on_absence(self, seconds: float, patience: float, cause: str) -> None:
        if seconds >= FIRST_CONTACT_SECONDS and not self._has_said:
            self._has_said = True
            say(f"fairq: waiting up to {patience:g} s for {self.url} ({cause}); see --patience")


def connect(login: Login | None = None) -> Connection:
    return PatientConnection(login or current_login())


def default_project() -> str:
    return str(connect().get("/me")["default_project"])


def own_certificate() -> str | None:
    """The certificate of the server's own authority, or None if the server uses another."""
    (server := connect()).get("/me")  # This finds the way to it.
    return own_authority(server.server, server.proxy, server.token)
