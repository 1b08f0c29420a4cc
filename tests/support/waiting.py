import contextlib
import random
import socket
import time
from pathlib import Path

_claims = []


def until(condition, seconds=60):
    """The first true value of `condition`. Asking less and less often leaves it the processor."""
    began = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - began) > seconds:
            raise TimeoutError(f"still false after {seconds} s: {condition}")
        time.sleep(min(0.1, 0.01 + waited / 20))
    return value


def free_port():
    """It is below the ports that the kernel gives to connections, and claimed against other
    processes of the tests, so it stays free while a server starts or starts again."""
    while True:
        port = random.SystemRandom().randrange(15_000, 30_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            _claims.append(socket.create_server(f"\0fairq-port-{port}", family=socket.AF_UNIX))
            if len(_claims) > 64:
                _claims.pop(0).close()
            return port


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def stubborn_tree(pids, last="wait"):
    """A job of three processes that ignore SIGTERM; one leaves the session, and its parent."""
    child = f"sh -c 'echo $$ >> {pids}; exec sleep 600'"
    ready = f"until [ $(wc -l < {pids}) -ge 3 ]; do sleep 0.01; done"
    return f"trap '' TERM; echo $$ > {pids}; {child} & (setsid env -i {child} &); {ready}; {last}"


def read_pids(path, count=3):
    until(lambda: path.exists() and len(path.read_text().split()) >= count)
    return [int(pid) for pid in path.read_text().split()]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
