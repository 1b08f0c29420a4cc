"""The plain run in a pool that has 20 QOS and 100 reservations, and in one that has none; and
what an operator asks of such a pool."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import msgspec

from tests.support.waiting import until

from . import workloads
from .harness import add_users, assert_succeeded, load, plain_rate, simulate_workers
from .paths import shell_of

USERS, INSTANCES, QOS = 100, 200, 20


def set_policy(admin):
    """Half of the reservations are users' own machines, and a fifth are amounts that hold now.
    The rest lie ahead: amounts, and maintenance."""
    admin.call("PUT", "/pools/default", {"max_timeout": "2d", "default_timeout": "1h"})
    for n in range(QOS):
        limits = {"max_cores": 400, "max_running": 500, "max_timeout": f"{n + 1}h"}
        admin.call("PUT", f"/qos/q{n}", limits | {"rank": n % 5 - 2})
    for n in range(100):
        start = datetime.now(UTC) + timedelta(hours=n)
        later = {"from": start.isoformat(), "until": (start + timedelta(hours=4)).isoformat()}
        fields = {"users": [f"user{n}"], "lend": n % 2 == 0}
        if n < 50:
            fields["instances"] = [f"sim{n}"]
        elif n < 85:
            fields |= {"cores": 24} | (later if n >= 70 else {})
        else:
            fields = later | {"instances": [f"sim{n}", f"sim{n + 100}"]}
        admin.call("PUT", f"/reservations/r{n}", fields)


def rate_with_policy(deployment, jobs, leases):
    tokens = add_users(deployment, USERS)
    batches = [
        (user, msgspec.json.encode(msgspec.json.decode(body) | {"qos": f"q{user % QOS}"}))
        for user, body in workloads.batches(jobs, USERS)
    ]
    simulate_workers(deployment, INSTANCES, leases=leases)
    set_policy(deployment.admin)
    seconds = load(deployment, tokens, batches)
    assert_succeeded(deployment, jobs)
    return jobs / seconds


def against_plain(harness):
    values, jobs = {}, harness.scaled(200_000)
    for kind, leases in (("short", True), ("long", False)):
        with harness.server() as deployment:
            values[f"{kind}_plain"] = plain_rate(deployment, jobs, USERS, INSTANCES, leases)
        with harness.server() as deployment:
            values[kind] = rate_with_policy(deployment, jobs, leases)
    return values


def _add_a_month(deployment, users):
    today = datetime.now(UTC)
    first = int(today.timestamp() // 86_400) - today.day + 1
    rows = [(first + day, f"user{n}") for day in range(28) for n in range(users)]
    columns = "day, user_name, pool, project, core_hours, memory_gib_hours, gpu_hours, cost"
    values = "?, ?, 'default', 'default', 9, 9, 0, 1"
    insert = f"INSERT OR IGNORE INTO daily_usage ({columns}) VALUES ({values})"
    with closing(sqlite3.connect(deployment.directory / "state/fairq/fairq.db")) as store, store:
        store.executemany(insert, rows)


def commands(harness):
    """Each of 1,000 users has 100 jobs, of which the pool runs some 2,000, and a month of use."""
    users = harness.scaled(1000)
    with harness.server() as deployment:
        run, tokens = shell_of(deployment), add_users(deployment, max(users, USERS))
        simulate_workers(deployment, INSTANCES, leases=False, ends=False)
        set_policy(deployment.admin)
        body = workloads.body([{"command": "true", "count": 100}])
        deployment.admin.freeze()  # Or the first to submit would keep all the cores.
        load(deployment, tokens, [(user, body) for user in range(users)], wait=False)
        deployment.admin.freeze(False)
        until(lambda: len(deployment.admin.get("/holdings")["holdings"]) >= users * 0.9)
        _add_a_month(deployment, users)
        sdk = "python -c 'import fairq; fairq.Client().{}'".format
        lines = {
            "list": "fairq list --all-users --limit 1000",
            "who": "fairq who",
            "why": f"fairq why {users}",
            "report": "fairq report",
            "page": "fairq report --html page.html",
            "qos": "fairq qos list",
            "reservations": "fairq reservation list",
            "reserve": "fairq reservation set new --cores 64 --user user1",
            "sdk_who": sdk("holdings()"),
            "sdk_report": sdk("report()"),
            "squeue": "squeue",
            "hold": "fairq hold --all --user user1",
            "cancel": "fairq cancel --all --user user1",
        }
        return {name: run(line) for name, line in lines.items()}
