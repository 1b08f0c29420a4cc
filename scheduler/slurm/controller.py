"""The commands' connection. A step of `srun` on its own node needs none, and does not load this."""

import os
import pwd
from contextlib import suppress
from typing import Any

from ..client.login import Login, current_login
from ..client.transport import PATIENCE_SECONDS, Transport, given_patience
from ..model import FairqError
from .talking import Refusal, Rejection, command_name, say

PATIENT_SECONDS = 5
UNREACHABLE = "Unable to contact slurm controller"
# From this size, msgspec saves more time than its import takes.
LONG_ANSWER_BYTES = 2**20


def _own_login() -> Login:
    """`sudo -E` leaves the caller's HOME, whose login is not this account's."""
    home = os.environ.get("HOME", "")
    with suppress(OSError, KeyError):  # There is no such directory, or no such account.
        if "SUDO_USER" in os.environ and os.stat(home).st_uid != os.getuid():
            return current_login(directory=f"{pwd.getpwuid(os.getuid()).pw_dir}/.config/fairq")
    return current_login()


class Controller(Transport):
    """The connection to the server, which stands where Slurm has its controller."""

    def __init__(self, patience: float = PATIENCE_SECONDS) -> None:
        given, self._has_said = given_patience(), False
        super().__init__(_own_login(), patience if given is None else given)

    def on_absence(self, seconds: float, patience: float, cause: str) -> None:
        """Tell only a person at a terminal: some tools take any standard error for a failure."""
        if seconds > PATIENT_SECONDS and not self._has_said and os.isatty(2):
            self._has_said = True
            say(f"waiting up to {patience:g} s for {self.url} ({cause})")

    def _given_up(self, retry: Any) -> FairqError:
        """Tools tell an outage from a job that has gone by how the message begins."""
        absent, cause = f"{UNREACHABLE} (connect failure)", str(super()._given_up(retry))
        if command_name() in ("squeue", "scontrol"):
            return Refusal(f"slurm_load_jobs error: {absent}", cause, is_bare=True)
        return Rejection(absent, cause)

    def loads(self, answer: bytes) -> object:
        if len(answer) < LONG_ANSWER_BYTES:
            return super().loads(answer)
        import msgspec

        return msgspec.json.decode(answer)
