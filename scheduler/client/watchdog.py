"""Cuts the connections to a server that is paused. Its kernel still accepts them, so a call would
wait there for minutes while another server leads. A timeout cannot tell that from a long wait."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakKeyDictionary

PERIOD_SECONDS = 2

_lock = threading.Lock()
_watched: WeakKeyDictionary[socket.socket, str] = WeakKeyDictionary()
_thread = threading.Thread()


def watch(connection: socket.socket, url: str, answers: Callable[[str], bool]) -> None:
    global _thread
    with _lock:
        _watched[connection] = url
        if not _thread.is_alive():
            _thread = threading.Thread(target=_run, args=(answers,), daemon=True)
            _thread.start()


def _open_ones() -> dict[socket.socket, str]:
    with _lock:
        return {each: url for each, url in _watched.items() if each.fileno() >= 0}


def _run(answers: Callable[[str], bool]) -> None:
    while True:
        before = _open_ones()
        time.sleep(PERIOD_SECONDS)
        lasting = {each: url for each, url in _open_ones().items() if each in before}
        silent = {url for url in set(lasting.values()) if not answers(url)}
        for connection in (each for each, url in lasting.items() if url in silent):
            with suppress(OSError):  # It has ended by itself.
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
