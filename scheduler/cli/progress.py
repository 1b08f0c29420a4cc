"""How far a long copy, upload or wait has come, on a terminal."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable
from threading import Lock

from ..model.quantities import format_size
from ..text.terminal import visible
from .descriptions import duration

BAR_WIDTH = 20
REDRAW_SECONDS = 0.2
# The rate is that of this many recent draws in which something was done.
DRAWS_KEPT = 100


def _count(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 or amount == int(amount) else f"{amount:.2g}"


class Progress:
    """One line of standard error, which is redrawn in place and wiped at the end. Any thread may
    call it. Until its `total` is known, it has no bar and no time left."""

    def __init__(self, label: str, form: Callable[[float], str] = _count) -> None:
        self.is_shown, self.total = sys.stderr.isatty(), 0
        self._label, self._form, self._lock = visible(label), form, Lock()
        self._done, self._drawn_at, self._is_drawn = 0, time.monotonic(), False
        self._history = deque[tuple[float, int]](maxlen=DRAWS_KEPT)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self.wipe()

    def add(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            self._draw()

    def set(self, done: int, total: int) -> None:
        self._done, self.total = done, total
        self.add(0)

    def wipe(self) -> None:
        """Call it before anything else is printed."""
        if self._is_drawn:
            self._is_drawn = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _draw(self) -> None:
        now = time.monotonic()
        if not self._history:
            self._history.append((now, self._done))
        if self.is_shown and now - self._drawn_at >= REDRAW_SECONDS:
            if self._done != self._history[-1][1]:
                self._history.append((now, self._done))
            self._drawn_at, self._is_drawn = now, True
            width = os.get_terminal_size(2).columns or 80  # A line that wraps cannot be redrawn.
            print(f"\r\x1b[K{self._line(now)[: width - 1]}", end="", file=sys.stderr, flush=True)

    def _line(self, now: float) -> str:
        (since, then), done, total = self._history[0], self._done, self.total
        line = f"{self._label} {self._form(done)}"
        if total:
            bar = ("#" * (BAR_WIDTH * min(done, total) // total)).ljust(BAR_WIDTH, "-")
            line = f"{self._label} [{bar}] {self._form(done)}/{self._form(total)}"
        if done <= then:
            return line
        rate = (done - then) / (now - since)
        left = f", {duration(round((total - done) / rate))} left" if total > done else ""
        return f"{line}, {self._form(rate)}/s{left}"


def of_bytes(label: str) -> Progress:
    return Progress(label, lambda amount: format_size(int(amount)))
