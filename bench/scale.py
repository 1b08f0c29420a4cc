"""A long queue on a large cluster; and what readers on a second server cost the first."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from . import workloads
from .harness import add_users, cpu_seconds, load, peak_memory_mib, said, simulate_workers

USERS, BATCH = 100, 10_000
READERS = 4
READS = [
    "/batches?all_users=true&limit=20",
    "/jobs?all_users=true&limit=50",
    "/batches/50",
    "/batches/50/jobs/99",
    "/batches/1/jobs/1",
]


def _queue(deployment, tokens, jobs):
    """One body serves for every batch, so that the client needs little memory."""
    size = min(BATCH, jobs // USERS)
    [(_, body)] = workloads.batches(size, 1)
    load(deployment, tokens, ((n % USERS, body) for n in range(jobs // size)), wait=False)


def _restarted(harness, jobs, instances, skipped, measured):
    """Queue the jobs, kill the server, and start it again with workers dialling. The rate leaves
    out the first results, which come while they connect."""
    with harness.server() as deployment:
        tokens, worker_token = add_users(deployment, USERS), deployment.worker_token()
        _queue(deployment, tokens, jobs)
        memory = peak_memory_mib(deployment.server)
        deployment.server.kill()
        deployment.server.wait()
        marks = (skipped, skipped + measured)
        fleet = simulate_workers(deployment, instances, worker_token, marks)
        restarted = time.monotonic()
        deployment.start_server()
        first = float(said(fleet, "first"))
        began, ended = (float(said(fleet, f"acknowledged {mark}:")) for mark in marks)
        said(fleet, "connected")
        return {
            "restart": first - restarted,
            "rate": measured / (ended - began),
            "memory": max(memory, peak_memory_mib(deployment.server)),
        }


def long_queue(harness):
    sizes = {
        "short": (100_000, 200, 10_000, 80_000),
        "long": (10_000_000, 10_000, 400_000, 400_000),
    }
    return {
        f"{size}_{name}": value
        for size, amounts in sizes.items()
        for name, value in _restarted(harness, *map(harness.scaled, amounts)).items()
    }


def followers(harness):
    """The leader's processor time for each job, in microseconds; and the reads that were made."""
    jobs, values = harness.scaled(100_000), {}
    for name in ("alone", "follower", "leader"):
        with harness.server("mariadb") as deployment, ThreadPoolExecutor(READERS) as threads:
            leader, follower = deployment.server, _start_follower(deployment)
            tokens, done = add_users(deployment, USERS), threading.Event()
            _queue(deployment, tokens, jobs)
            api = {"alone": None, "follower": follower, "leader": deployment.admin}[name]
            readers = [threads.submit(_read, api, done) for _ in range(READERS if api else 0)]
            before, began = cpu_seconds(leader), time.monotonic()
            fleet = simulate_workers(deployment, 200, marks=[jobs])
            said(fleet, f"acknowledged {jobs}:")
            values[name] = (cpu_seconds(leader) - before) / jobs * 1e6
            done.set()
            reads = sum(reader.result() for reader in readers)
            values[f"{name}_reads"] = reads / (time.monotonic() - began)
    return values


def _start_follower(deployment):
    """The deployment goes on speaking to its leader."""
    leaders = {name: getattr(deployment, name) for name in ("server", "admin", "port", "url")}
    deployment.port = 0
    follower = deployment.start_server().admin
    vars(deployment).update(leaders)
    return follower


def _read(api, done):
    paths, count = cycle(READS), 0
    while not done.is_set():
        assert api.send("GET", next(paths)).status == 200
        count += 1
    return count
