"""The commands' connection. A step of `srun` on its own node needs none, and does not load this."""

import os

from ..client.login import current_login
from ..client.transport import PATIENCE_SECONDS, Transport, given_patience
from .talking import say

PATIENT_SECONDS = 5
# From this size, msgspec saves more time than its import takes.
LONG_ANSWER_BYTES = 2**20


class Controller(Transport):
    """The connection to the server, which stands where Slurm has its controller."""

    def __init__(self) -> None:
        given, self._has_said = given_patience(), False
        super().__init__(current_login(), PATIENCE_SECONDS if given is None else given)

    def on_absence(self, seconds: float, patience: float, cause: str) -> None:
        """Tell only a person at a terminal: some tools take any standard error for a failure."""
        if seconds > PATIENT_SECONDS and not self._has_said and os.isatty(2):
            self._has_said = True
            say(f"waiting up to {patience:g} s for {self.url} ({cause})")

    def loads(self, answer: bytes) -> object:
        if len(answer) < LONG_ANSWER_BYTES:
            return super().loads(answer)
        import msgspec

        return msgspec.json.decode(answer)
