"""Clusters to measure, and the clients that load them."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path

import aiohttp
import uvloop

from tests.support.mariadb import MariaDB
from tests.support.processes import Deployment
from tests.support.waiting import until

from . import bare_sql, workloads

HERE = Path(__file__).parent
CLIENTS, SLOTS = 100, 16
PEERS = {
    "hyperqueue": HERE.parent / ".venv-peers/bin/python",
    "dask": HERE.parent / ".venv-peers/bin/python",
    "work_queue": HERE.parent / ".tools/work-queue/bin/python",
}
APART = ("unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


class Harness(ExitStack):
    def __init__(self, options):
        super().__init__()
        self.options = options

    def scaled(self, count):
        return count // 10 if self.options.quick else count

    @cached_property
    def mariadb(self):
        return self.enter_context(MariaDB())

    @contextmanager
    def database(self, db):
        """A scratch directory, and the URL of an empty database if it is not to be SQLite."""
        url = self.mariadb.new_database() if db == "mariadb" else None
        directory = tempfile.mkdtemp(prefix="fairq-bench-")
        try:
            yield directory, url
        finally:  # The runners of a killed worker leave their reports there as they go.
            until(lambda: shutil.rmtree(directory, True) or not os.path.exists(directory), 600)
        if url:
            self.mariadb.execute(f"DROP DATABASE {url.rpartition('/')[2]}")

    @contextmanager
    def server(self, db="sqlite", *flags):
        with self.database(db) as (directory, url), Deployment(directory, url) as deployment:
            yield deployment.start_server(*flags)

    def bare_sql(self, db):
        with self.database(db) as (directory, url):
            return bare_sql.rates(
                bare_sql.MySQL(url) if url else bare_sql.SQLite(f"{directory}/db")
            )

    @property
    def peers(self):
        """Those that are installed."""
        return [name for name, python in PEERS.items() if python.exists() and self.options.peers]

    def peer(self, name, slots, *works):
        """The seconds of each piece of work: see peers.py."""
        command = [PEERS[name], HERE / "peers.py", name, str(slots), *works]
        if name == "work_queue":  # It listens on every address.
            command = [*APART, *command]
        with tempfile.TemporaryDirectory(prefix="fairq-peer-") as directory:
            result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            return json.loads(Path(directory, "seconds.json").read_text())


def seconds_of(command, **options):
    began = time.monotonic()
    subprocess.run(command, check=True, **{"capture_output": True} | options)
    return time.monotonic() - began


def add_users(deployment, count, depth=0):
    """With a `depth`, in projects that nest so deep, three in each."""
    names, projects = [f"user{number}" for number in range(count)], [None]
    tokens = [deployment.user(name).token for name in names]
    for _ in range(depth):
        parents = {f"{parent or 'p'}{n}": parent for parent in projects for n in range(3)}
        for project in (projects := list(parents)):
            deployment.admin.call("PUT", f"/projects/{project}", {"parent": parents[project]})
    for name, project in zip(names, cycle(projects)) if depth else ():
        deployment.admin.call("PUT", f"/projects/{project}", {"add_members": [name]})
        deployment.admin.call("PUT", f"/users/{name}", {"default_project": project})
    return tokens


def simulate_workers(deployment, instances, token=None, marks=(), leases=True, ends=True):
    joining = (deployment.url, token or deployment.worker_token(), instances)
    script, flags = HERE / "simulated_workers.py", ["--marks", *marks]
    flags += [] if leases else ["--no-leases"]
    flags += [] if ends else ["--no-ends"]
    fleet = deployment.spawn(sys.executable, script, *joining, *flags)
    said(fleet, "dialling" if token else "connected")
    return fleet


def said(process, word):
    """What follows `word` in the process's output, once it is there."""

    def found():
        text = process.output.read_text()
        assert process.poll() is None, text
        return re.search(rf"^{word} ?(.*)\n", text, re.MULTILINE)

    return until(found, 600)[1]


def load(deployment, tokens, batches, wait=True):
    """Seconds from the first byte sent until every job's result is durable, or only submitted."""

    async def client(session, unsent):
        for user, body in unsent:
            headers = {"Authorization": f"Bearer {tokens[user]}"}
            async with session.post("/api/v1/batches", data=body, headers=headers) as response:
                assert response.status == 201, await response.text()
                await response.read()

    async def finished(session):
        headers = {"Authorization": f"Bearer {deployment.admin.token}"}
        unfinished = "/api/v1/batches?all_users=true&unfinished=true&limit=1"
        while found := (await (await session.get(unfinished, headers=headers)).json())["batches"]:
            await (
                await session.get(f"/api/v1/batches/{found[0]['id']}?wait=600", headers=headers)
            ).read()

    async def run():
        forever = aiohttp.ClientTimeout(total=None)
        way = aiohttp.TCPConnector(ssl=deployment.admin.tls or True)
        async with aiohttp.ClientSession(deployment.url, timeout=forever, connector=way) as session:
            unsent, began = iter(batches), time.monotonic()
            await asyncio.gather(*(client(session, unsent) for _ in range(CLIENTS)))
            if wait:
                await finished(session)
            return time.monotonic() - began

    return uvloop.run(run())


def real_rate(deployment, jobs, *flags, slots=SLOTS):
    """Jobs a second, on one real worker whose runners have started."""
    deployment.start_worker(*flags, cores=slots)
    run = partial(load, deployment, [deployment.admin.token])
    run([(0, workloads.body([{"command": "sleep 0.5", "count": slots}]))])
    seconds = run([(0, workloads.body(jobs))])
    assert_succeeded(deployment, slots + len(jobs))
    return len(jobs) / seconds


def plain_rate(deployment, jobs, users=100, instances=200, leases=True):
    tokens, batches = add_users(deployment, users), workloads.batches(jobs, users)
    simulate_workers(deployment, instances, leases=leases)
    seconds = load(deployment, tokens, batches)
    assert_succeeded(deployment, jobs)
    return jobs / seconds


def assert_succeeded(deployment, jobs):
    metrics = deployment.admin.send("GET", "//metrics").body.decode()
    [succeeded] = re.findall(r'fairq_jobs_finished_total{.*"Success"} (.*)', metrics)
    assert float(succeeded) == jobs, f"{succeeded} of {jobs} jobs succeeded"
    failures = re.search(r"fairq_loop_failures_total{.*} [1-9]", metrics)
    assert not failures, deployment.server.output.read_text()


def peak_memory_mib(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
