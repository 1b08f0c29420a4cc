"""The plain run in a pool that has 20 QOS and 100 reservations, and in one that has none."""

from datetime import UTC, datetime, timedelta

import msgspec

from . import workloads
from .harness import add_users, assert_succeeded, load, plain_rate, simulate_workers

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
