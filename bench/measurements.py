"""Each function makes one run of one piece of work and of its baselines, and names the values."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.support.networks import private_network
from tests.support.processes import FAIRQ
from tests.support.programs import program
from tests.support.slurm import slurm, slurm_cluster
from tests.support.waiting import until

from . import (
    bookings,
    copying,
    gangs,
    hail,
    latency,
    neighbours,
    paths,
    pipelines,
    policy,
    reading,
    scale,
    short_jobs,
    slurm_commands,
    workloads,
)
from .harness import (
    HERE,
    SLOTS,
    add_users,
    assert_succeeded,
    cpu_seconds,
    load,
    plain_rate,
    real_rate,
    seconds_of,
    simulate_workers,
)
from .workloads import TRUE

RELEASE = HERE.parent / ".tools/release"


def on_a_real_worker(harness, jobs, *flags):
    with harness.server() as deployment:
        return real_rate(deployment, jobs, *flags)


def jobs_over_tls(harness):
    jobs = [TRUE] * (1000 if harness.options.quick else 3000)
    rates = {"tls": [], "plain": []}
    for name, flags in [("tls", []), ("plain", ["--plain-http"])] * 3:
        with private_network(), harness.server("sqlite", "--host=0.0.0.0", *flags) as deployment:
            rates[name].append(real_rate(deployment, jobs))
    return {name: max(each) for name, each in rates.items()}


def sandboxed_jobs(harness):
    jobs = 300 if harness.options.quick else 2000
    bare = [
        *("bwrap", "--unshare-user", "--unshare-pid", "--unshare-ipc", "--ro-bind", "/", "/"),
        *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "true"),
    ]
    xargs = seconds_of(["xargs", f"-P{SLOTS}", "-n1", *bare], input=b"x\n" * jobs)
    rate = on_a_real_worker(harness, [TRUE] * jobs, "--runtime", "sandbox")
    return {"xargs": jobs / xargs, "fairq": rate}


def slurm_pool(harness):
    """Both from the submission until the last job has ended, on one node of 16 cores."""
    jobs = harness.scaled(500)
    if os.geteuid() or not program("slurmctld"):
        return {}
    with tempfile.TemporaryDirectory() as directory, slurm_cluster(Path(directory)):
        began = time.monotonic()
        slurm("sbatch", f"--array=1-{jobs}", "--output=/dev/null", "--wrap=true", check=True)
        until(lambda: time.sleep(0.25) or not slurm("squeue", "-h"), 600)
        array = time.monotonic() - began
        assert slurm("squeue", "-hr", "-t", "COMPLETED").count("\n") == jobs
        with harness.server() as deployment:
            pool = {"provider": {"kind": "slurm"}, "instance": {"cpu": SLOTS}, "max_instances": 1}
            deployment.admin.call("PUT", "/pools/default", pool)
            seconds = load(
                deployment, [deployment.admin.token], [(0, workloads.body([TRUE] * jobs))]
            )
            assert_succeeded(deployment, jobs)
    return {"array": jobs / array, "fairq": jobs / seconds}


def chain(harness):
    steps = 100
    jobs = [TRUE] + [TRUE | {"after": [parent]} for parent in range(1, steps)]
    values = {"fairq": 1000 / on_a_real_worker(harness, jobs)}
    if "hyperqueue" in harness.peers:
        values["hyperqueue"] = harness.peer("hyperqueue", SLOTS, f"chain:{steps}")[0] / steps * 1000
    return values


def throughput(harness, db):
    jobs, users, instances = harness.scaled(200_000), harness.scaled(100), 200
    plain = partial(workloads.batches, jobs)
    shapes = {
        "base": (users, instances, partial(plain, users)),
        "users": (10 * users, instances, partial(plain, 10 * users)),
        "tree": (10 * users, instances, partial(plain, 10 * users)),
        "instances": (users, 10 * instances, partial(plain, users)),
        "small": (users, instances, partial(plain, users, count=jobs // 10)),
        "memory": (users, instances, partial(plain, users, fields=workloads.different_memory)),
        "graph": (users, instances, partial(workloads.layered, jobs, users, width=1000)),
    }
    values = {"bare": harness.bare_sql(db)["whole"]}
    for name, (n_users, n_instances, make) in shapes.items():
        if name in (harness.options.shapes or shapes):
            with harness.server(db) as deployment:
                tokens = add_users(deployment, n_users, depth=4 * (name == "tree"))
                simulate_workers(deployment, n_instances)
                values[name] = jobs / load(deployment, tokens, make())
                assert_succeeded(deployment, jobs)
    return values


def against_the_release(harness, db):
    """The plain run, with and without leases, and by release 0.2.0's own benchmark."""
    values = {}
    for name, leases in (("short", True), ("long", False)):
        with harness.server(db) as deployment:
            values[name] = plain_rate(deployment, harness.scaled(200_000), leases=leases)
    if harness.options.peers and (RELEASE / ".venv").exists():
        with tempfile.TemporaryDirectory() as out:
            flags = ["--only", db, "--shapes", "base", "--runs", "1", "--out", out]
            flags += ["--quick"] * harness.options.quick
            seconds_of([".venv/bin/python", "-m", "bench", *flags], cwd=RELEASE)
            [run] = json.loads(Path(out, "results.json").read_text())[db]["runs"]
        values["released"] = run["base"]
    return values


def different_sizes(harness):
    """Seconds for jobs that each ask for other cores, and that queue for one instance."""
    values = {}
    for name, jobs in (("few", 300), ("many", 3000)):
        with harness.server() as deployment:
            simulate_workers(deployment, 1)
            batches = workloads.batches(jobs, 1, fields=workloads.different_cores)
            values[name] = load(deployment, [deployment.admin.token], batches)
            assert_succeeded(deployment, jobs)
    return values


def chain_beside_sizes(harness):
    """Milliseconds for a step, while another user's jobs wait for the cores that one holds."""
    values, steps = {}, 500
    chain = [TRUE] + [TRUE | {"after": [parent]} for parent in range(1, steps)]
    for name, count in (("few", 2000), ("many", 20_000)):
        with harness.server() as deployment:
            deployment.admin.call("PUT", "/pools/default", {"max_reserved": 0})
            deployment.start_worker(cores=64)
            light, heavy = deployment.user("light"), deployment.user("heavy")
            heavy.submit({"command": "sleep 600", "cpu": 62})
            for first in range(3000, 3000 + count, 2000):
                heavy.submit(*(TRUE | {"cpu": f"{first + n}m"} for n in range(2000)))
            began = time.monotonic()
            assert light.wait(light.submit(*chain))["state"] == "Success"
            values[name] = (time.monotonic() - began) / steps * 1000
    return values


def submission(harness, db):
    jobs = 100_000
    values = {"bare": harness.bare_sql(db)["submitted"]}
    with harness.server(db) as deployment:
        seconds = load(deployment, [deployment.admin.token], workloads.batches(jobs, 1), wait=False)
        assert deployment.admin.counts(1) == {"Ready": jobs}
    return values | {"fairq": jobs / seconds}


def light_user(harness):
    """From sending a job until its process has written to a pipe, in milliseconds."""
    with harness.server() as deployment, ThreadPoolExecutor(1) as background:
        deployment.start_worker(cores=SLOTS + 1)
        light, heavy = deployment.user("light"), deployment.user("heavy")
        os.mkfifo(pipe := deployment.directory / "started")
        started = os.open(pipe, os.O_RDWR)

        def probe():
            began = time.monotonic()
            batch = light.submit({"command": f"echo > {pipe}"})
            os.read(started, 1)
            took = time.monotonic() - began
            light.wait(batch)
            return took * 1000

        def p99_during(work):
            task, samples = background.submit(work), []
            while not task.done() or len(samples) < 2:
                samples.append(probe())
            return statistics.quantiles(samples, n=100, method="inclusive")[98], task.result()

        # Two cores each, so that they fill the worker and leave one core over.
        jobs = range(harness.scaled(1_000_000))
        flood = workloads.body([{"command": ["sleep", str(n + 999)], "cpu": 2} for n in jobs])
        idle = statistics.median(probe() for _ in range(200))
        submitting, batch = p99_during(lambda: heavy.call("POST", "/batches", flood)["id"])
        cancel = partial(heavy.call, "POST", f"/batches/{batch}/cancel")
        cancelling, _ = p99_during(lambda: cancel() and heavy.wait(batch, 600))
        os.close(started)
    return {"idle": idle, "submitting": submitting, "cancelling": cancelling}


def failover(harness):
    """From the fault until the next job has started, in seconds, with the default lease."""
    values = {}
    for name, fault in (
        ("crash", signal.SIGKILL),
        ("pause", signal.SIGSTOP),
        ("stop", signal.SIGTERM),
    ):
        with harness.server("mariadb") as deployment:
            leader, first = deployment.server, deployment.url
            deployment.port = 0
            deployment.start_server().start_worker(cores=1, urls=f"{first},{deployment.url}")
            deployment.admin.submit({"command": "sleep 0.05", "count": 10_000})
            began = time.monotonic()
            leader.send_signal(fault)
            metrics = partial(deployment.admin.send, "GET", "//metrics")
            until(lambda metrics=metrics: re.search(rb"dispatches_total{.*} [1-9]", metrics().body))
            values[name] = time.monotonic() - began
    return values


def rounds(harness):
    jobs, count = harness.scaled(20_000), 20
    with harness.server() as deployment:
        tokens, batches = add_users(deployment, 100), workloads.batches(jobs, 100)
        simulate_workers(deployment, 200)
        rates = [jobs / load(deployment, tokens, batches) for _ in range(count)]
        assert_succeeded(deployment, count * jobs)
    return {"first": rates[0], "last": rates[-1]}


def idle(harness):
    seconds = 3 if harness.options.quick else 30  # Workers beat every 15 s.
    with harness.server() as deployment:
        simulate_workers(deployment, 1000)
        before = cpu_seconds(deployment.server)
        time.sleep(seconds)
        return {"percent": (cpu_seconds(deployment.server) - before) / seconds * 100}


def command_line(harness):
    with harness.server() as deployment:
        load(deployment, [deployment.admin.token], workloads.batches(500, 1, count=50), wait=False)
        commands = {
            "list": [FAIRQ, "list"],
            "submit": [FAIRQ, "submit", "true"],
            "aiohttp": [sys.executable, "-c", "import aiohttp"],
        }
        env = deployment.client_env()
        rounds = [
            {name: seconds_of(words, env=env) for name, words in commands.items()} for _ in range(9)
        ]
        return {name: statistics.median(each[name] for each in rounds) * 1000 for name in commands}


def simulation(harness):
    if not (trace := harness.options.trace):
        return {}
    values = {"bare": seconds_of([sys.executable, HERE / "bare_easy.py", trace])}
    for rule in ("easy", "fair"):
        began = time.monotonic()
        output = subprocess.check_output([FAIRQ, "simulate", trace, "--policy", rule, "--json"])
        values[rule] = time.monotonic() - began
        summary = json.loads(output)
        values |= {f"{rule}_{name}": summary[name] for name in summary.keys() - {"policy"}}
    return values


MEASUREMENTS = {
    "busy": short_jobs.busy,
    "short": short_jobs.true,
    "two-slots": partial(short_jobs.true, slots=2),
    "sleep": short_jobs.sleep,
    "with-files": short_jobs.with_files,
    "released-sqlite": partial(against_the_release, db="sqlite"),
    "released-mariadb": partial(against_the_release, db="mariadb"),
    "listing": paths.listing,
    "files-and-logs": paths.files_and_logs,
    "kinds": paths.kinds_of_job,
    "chain": chain,
    "tls": jobs_over_tls,
    "sandbox": sandboxed_jobs,
    "slurm": slurm_pool,
    "slurm-array": slurm_commands.array,
    "slurm-commands": slurm_commands.starts,
    "hail": partial(hail.against_native, real=True),
    "hail-simulated": partial(hail.against_native, real=False),
    "executor": pipelines.executor,
    "sheet": pipelines.sheet,
    "resume": pipelines.resume,
    "after-each": pipelines.after_each,
    "following": pipelines.following,
    "bookings": bookings.against_stated,
    "policy": policy.against_plain,
    "policy-commands": policy.commands,
    "gang": gangs.placement,
    "copy": copying.copies,
    "sqlite": partial(throughput, db="sqlite"),
    "mariadb": partial(throughput, db="mariadb"),
    "sizes": different_sizes,
    "chain-beside-sizes": chain_beside_sizes,
    "submit-sqlite": partial(submission, db="sqlite"),
    "submit-mariadb": partial(submission, db="mariadb"),
    "slow-disk": latency.slow_disk,
    "distant-mariadb": latency.distant_database,
    "queue": scale.long_queue,
    "followers-mariadb": scale.followers,
    **{f"neighbours-{db}": partial(neighbours.measure, db=db) for db in ("sqlite", "mariadb")},
    "light": light_user,
    "failover-mariadb": failover,
    "rounds": rounds,
    "idle": idle,
    "cli": command_line,
    "simulate": simulation,
    "reads-sqlite": partial(reading.reads, db="sqlite"),
    "reads-mariadb": partial(reading.reads, db="mariadb"),
    "dashboards": reading.dashboards,
    "waiters": reading.waiters,
    "disk": reading.disk,
}
