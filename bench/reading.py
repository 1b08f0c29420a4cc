"""What it costs to look at the queue, and to keep it tidy."""

import re
import statistics
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

from tests.support.waiting import until

from . import workloads
from .harness import add_users, load, simulate_workers

USERS = 10


def median_ms(api, path):
    def once():
        began = time.monotonic()
        api.get(path)
        return (time.monotonic() - began) * 1000

    return statistics.median(once() for _ in range(40))


def reads(harness, db):
    """Ten batches, one for each user; the last hundred jobs of each are Pending, the rest Ready."""
    values = {}
    for size, jobs in (("few", 10_000), ("many", harness.scaled(1_000_000))):
        each = jobs // USERS
        body = workloads.body(
            [workloads.job(0, count=each - 100), workloads.job(1, count=100, after=[1])]
        )
        with harness.server(db) as deployment:
            load(
                deployment,
                add_users(deployment, USERS),
                [(n, body) for n in range(USERS)],
                wait=False,
            )
            everyone = "/jobs?all_users=true"
            last = deployment.admin.get(f"{everyone}&page={jobs // 100 - 1}")["next_cursor"]
            for name, path in {
                "status": "/batches/1",
                "user": "/jobs?user=user3&totals=true",
                "state": f"{everyone}&state=Pending&totals=true",
                "first": everyone,
                "last": f"{everyone}&cursor={last}",
            }.items():
                values[f"{size}_{name}"] = median_ms(deployment.admin, path)
    return values


def _statements(deployment, names=r"\w+"):
    metrics = deployment.admin.send("GET", "//metrics").body.decode()
    return sum(
        map(float, re.findall(rf'fairq_query_seconds_count{{name="{names}"}} (.*)', metrics))
    )


def waiters(harness):
    """Statements a second with no client, and with 500 that wait and 500 that follow a log."""
    seconds = 2 if harness.options.quick else 5

    def rate():
        before = _statements(deployment)
        time.sleep(seconds)
        return (_statements(deployment) - before) / seconds

    with harness.server() as deployment, ExitStack() as connections:
        batch = deployment.admin.submit(workloads.job(0))
        alone = rate()
        auth = {"Authorization": f"Bearer {deployment.admin.token}"}
        for path in [f"{batch}?wait=600", f"{batch}/jobs/1/log?follow=true"] * 500:
            client = connections.enter_context(
                closing(HTTPConnection("127.0.0.1", deployment.port))
            )
            client.request("GET", f"/api/v1/batches/{path}", headers=auth)
        until(lambda: _statements(deployment, "(?:batch_status|small_log)") >= 1500)
        return {"alone": alone, "watched": rate()}


def disk(harness):
    """Rounds of jobs, with batches and requests kept for a second."""
    jobs, sizes = harness.scaled(10_000), []
    with harness.server("sqlite", "--keep-batches", "1", "--keep-requests", "1") as deployment:
        tokens, batches = add_users(deployment, USERS), workloads.batches(jobs, USERS)
        simulate_workers(deployment, 200)
        for _ in range(2):
            for _ in range(3 if harness.options.quick else 10):
                load(deployment, tokens, batches)
                time.sleep(0.5)
            files = (deployment.directory / "state").rglob("*")
            sizes.append(sum(file.stat().st_size for file in files) / 2**20)
    return {"halfway": sizes[0], "end": sizes[1]}
