"""For a command that must clean up, however it is ended."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_ENDING = "INT TERM HUP QUIT USR1 USR2 ALRM XCPU VTALRM PROF ABRT PWR IO STKFLT"


class FatalSignal(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


class SignalTrap:
    """Turns the first fatal signal into `FatalSignal`. Later ones are ignored so that the clean-up
    can finish, except for Ctrl-C."""

    def __init__(self) -> None:
        self._held, self._is_holding, self._has_raised = 0, False, False
        named = [getattr(signal, f"SIG{name}", 0) for name in _ENDING.split()]
        for number in (*named, *range(getattr(signal, "SIGRTMIN", signal.NSIG), signal.NSIG)):
            if number and signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._receive)

    def _receive(self, number: int, _: object) -> None:
        if self._is_holding and not self._held:
            self._held = number
        elif number == signal.SIGINT or not (self._has_raised or self._is_holding):
            self._has_raised = True
            raise FatalSignal(number)

    @contextmanager
    def held(self) -> Iterator[None]:
        """A signal that comes meanwhile is kept, for `raise_held` to raise."""
        self._is_holding = True
        try:
            yield
        finally:
            self._is_holding = False

    def raise_held(self) -> None:
        if self._held and not self._has_raised:
            self._has_raised = True
            raise FatalSignal(self._held)
