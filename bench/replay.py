"""Replays a cluster's log through a real server and worker on MariaDB, with time compressed.

    python bench/replay.py KTH-SP2-1996-2.1-cln.swf.gz

Each job is submitted over HTTP by its own user, with its own width, sleeps for its compressed run
time, and records that it ran. Exits 0 only if every job succeeded exactly once.
"""

import argparse
import gzip
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.support.mariadb import MariaDB
from tests.support.processes import Deployment


def read_jobs(path, count, cores):
    """Submit time, run time, width and user."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        rows = [line.split() for line in lines if line.strip() and not line.startswith(";")]
    jobs = [(int(r[1]), int(r[3]), int(r[7] if int(r[7]) > 0 else r[4]), r[11]) for r in rows]
    return [job for job in jobs if job[1] >= 0 and 0 < job[2] <= cores][:count]


def replay(deployment, jobs, speed):
    runs = deployment.directory / "runs"
    users = {name: deployment.user(f"user{name}") for name in {job[3] for job in jobs}}
    began, batches = time.monotonic(), []
    for submitted, run_time, width, user in jobs:
        time.sleep(max(0, began + (submitted - jobs[0][0]) / speed - time.monotonic()))
        command = f"echo $FAIRQ_BATCH_ID >> {runs}; sleep {run_time / speed:.3f}"
        batches.append(users[user].submit({"command": command, "cpu": width}))
    ended = [deployment.admin.wait(batch, 600) for batch in batches]
    seconds = time.monotonic() - began

    times_run = Counter(map(int, runs.read_text().split()))
    starts = [deployment.admin.job(batch)["started_at"] for batch in batches]
    waits = [
        (
            datetime.fromisoformat(start) - datetime.fromisoformat(batch["created_at"])
        ).total_seconds()
        for start, batch in zip(starts, ended, strict=True)
    ]
    return {
        "jobs": len(jobs),
        "users": len(users),
        "succeeded": sum(batch["state"] == "Success" for batch in ended),
        "ran_exactly_once": sum(times_run[batch] == 1 for batch in batches),
        "admin_check": deployment.admin.get("/admin/check"),
        "seconds": round(seconds, 1),
        "mean_wait_s": round(statistics.mean(waits), 3),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path, help="a log in Standard Workload Format")
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--cores", type=int, default=100)
    parser.add_argument("--speed", type=float, default=50_000, help="log seconds for each second")
    parser.add_argument("--db", help="an empty database; by default a private MariaDB")
    options = parser.parse_args()
    with ExitStack() as stack:
        db = options.db or stack.enter_context(MariaDB()).new_database()
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        deployment = stack.enter_context(Deployment(directory, db))
        deployment.start_server().start_worker(cores=options.cores)
        jobs = read_jobs(options.trace, options.jobs, options.cores)
        result = replay(deployment, jobs, options.speed)
    print(json.dumps(result, indent=2))
    clean = result["jobs"] == result["succeeded"] == result["ran_exactly_once"]
    sys.exit(0 if clean and result["admin_check"]["ok"] else 1)


if __name__ == "__main__":
    main()
