"""What it costs to look at the queue, and to keep it tidy."""

import re
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import cycle, islice

from tests.support.waiting import until

from . import workloads
from .harness import add_users, load, simulate_workers

USERS = 10
_LIST = "all_users=true&totals=true&limit=50"
_FIRST_JOBS = "&".join(f"job={n}" for n in range(1, 51))
# These read a batch's every job, so their cost grows with it.
COSTLY = {"batch": ["/batches/1/steps", "/batches/1/usage"]}
# What each page of the dashboard asks for, every two seconds, beside the freeze.
PAGES = {
    "overview": ["/overview"],
    "batches": [f"/batches?{_LIST}"],
    "jobs": [f"/jobs?{_LIST}"],
    "batch": [f"/batches/1{part}" for part in ("", "/groups", "/failures", "/notifications")]
    + [f"/jobs?batch=1&{_LIST}", f"/batches/1/attempts?{_FIRST_JOBS}"],
    "shares": ["/shares", "/pools"],
    "schedules": ["/schedules?all_users=true"],
    "job": ["/batches/1/jobs/1", "/batches/1/jobs/1/log?length=0"],
    "pools": ["/pools", "/instances"],
    "admin": ["/users", "/projects", "/usage?by=user", "/requests?limit=50"],
}


def median_ms(api, path):
    def once():
        began = time.monotonic()
        assert api.send("GET", path).status == 200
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
                "scrape": "//metrics",
            }.items():
                values[f"{size}_{name}"] = median_ms(deployment.admin, path)
            for page, paths in PAGES.items():
                values[f"{size}_page_{page}"] = sum(median_ms(deployment.admin, p) for p in paths)
    worst = max(PAGES, key=lambda page: values[f"many_page_{page}"] / values[f"few_page_{page}"])
    return values | {
        f"{size}_page_slowest": values[f"{size}_page_{worst}"] for size in ("few", "many")
    }


def dashboards(harness):
    """The rate of jobs alone, and while twenty clients make the calls of open pages."""
    jobs, values = harness.scaled(200_000), {}
    for name, count in (("alone", 0), ("watched", 20)):
        with harness.server() as deployment, ThreadPoolExecutor(20) as browsers:
            tokens, batches = add_users(deployment, 100), workloads.batches(jobs, 100)
            simulate_workers(deployment, 200)
            deployment.admin.wait(deployment.admin.submit(workloads.job(0)))
            closed = threading.Event()
            pages = islice(
                cycle(paths + COSTLY.get(page, []) for page, paths in PAGES.items()), count
            )
            tabs = [
                browsers.submit(_poll, deployment.admin, *page, closed) for page in enumerate(pages)
            ]
            values[name] = jobs / load(deployment, tokens, batches)
            closed.set()
            for tab in tabs:
                tab.result()
    return values


def _poll(api, number, paths, closed):
    pause = number / 10
    while not closed.wait(pause):
        for path in ("/freeze", *paths):
            assert api.send("GET", path).status == 200
        pause = 2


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
            if "follow" in path:
                assert connections.enter_context(client.getresponse()).status == 200
        until(lambda: _statements(deployment, "batch_status") >= 500)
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
