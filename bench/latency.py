"""The same work on a slow disk, and with a database that is some way off."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from multiprocessing import Process
from threading import Thread

from tests.support.processes import Deployment

from . import workloads
from .harness import HERE, plain_rate, real_rate

ROUND_TRIP_SECONDS = 0.001


def _both_rates(harness, deployment_of, name):
    with deployment_of() as deployment:
        real = real_rate(deployment.start_server(), [workloads.TRUE] * harness.scaled(3000))
    with deployment_of() as deployment:
        plain = plain_rate(deployment.start_server(), harness.scaled(100_000))
    return {f"{name}_real": real, f"{name}_simulated": plain}


@contextmanager
def with_slow_syncs(harness, is_slow=True):
    """A deployment in which nothing runs yet."""
    with harness.database("sqlite") as (directory, _), Deployment(directory) as deployment:
        if is_slow:
            library = deployment.directory / "slow_sync.so"
            build = ["gcc", "-shared", "-fPIC", "-o", library, HERE / "slow_sync.c"]
            subprocess.run(build, check=True)
            deployment.server_env = {"LD_PRELOAD": str(library)}
        yield deployment


def slow_disk(harness):
    usual = _both_rates(harness, lambda: with_slow_syncs(harness, is_slow=False), "usual")
    return usual | _both_rates(harness, lambda: with_slow_syncs(harness), "slow")


def distant_database(harness):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (relay := Process(target=_relay, args=(listener, harness.mariadb.port))).start()

        @contextmanager
        def deployment_of(port):
            with harness.database("mariadb") as (directory, url):
                moved = url.replace(f":{harness.mariadb.port}/", f":{port}/")
                with Deployment(directory, moved) as deployment:
                    yield deployment

        try:
            usual = _both_rates(harness, lambda: deployment_of(harness.mariadb.port), "usual")
            distant = listener.getsockname()[1]
            return usual | _both_rates(harness, lambda: deployment_of(distant), "slow")
        finally:
            relay.kill()


def _relay(listener, port):
    while True:
        ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for end in ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        Thread(target=_carry, args=(*ends, ROUND_TRIP_SECONDS), daemon=True).start()
        Thread(target=_carry, args=(*reversed(ends), 0), daemon=True).start()


def _carry(source, sink, delay):
    with suppress(OSError), source:
        while block := source.recv(2**22):
            if delay:
                time.sleep(delay)
            sink.sendall(block)
        sink.shutdown(socket.SHUT_WR)
