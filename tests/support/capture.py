"""Records every packet on the loopback of a network namespace of our own."""

import socket
import threading
from contextlib import contextmanager, suppress

EVERY_PROTOCOL, SO_RCVBUFFORCE = 3, 33


@contextmanager
def captured():
    """Gives the bytes, which are whole once it is left. Enter it within `private_network`."""
    seen, done = bytearray(), threading.Event()
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(EVERY_PROTOCOL)) as tap:
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 2**26)
        tap.settimeout(0.1)

        def record():
            while not done.is_set():
                with suppress(TimeoutError):
                    while True:
                        seen.extend(tap.recv(2**17))

        (thread := threading.Thread(target=record)).start()
        try:
            yield seen
        finally:
            done.set()
            thread.join()
