"""The figures that are reported: which value stands against which, and what the ratio must be."""

from typing import NamedTuple

from .neighbours import SHAPES


class Target(NamedTuple):
    """`baseline` names another value of the same measurement, or is a fixed number."""

    work: str
    measurement: str
    value: str
    unit: str
    against: str
    baseline: str | float
    at_least: float | None = None
    at_most: float | None = None


SIMULATED = " (simulated workers)"
RATE = "jobs/s"
PEER_NAMES = {"work_queue": "Work Queue", "hyperqueue": "HyperQueue", "dask": "Dask"}
LARGE = "10,000,000 queued and 10,000 instances"


def _throughput(db, name, floor):
    yield Target(f"200,000 jobs, {name}{SIMULATED}", db, "base", RATE, "bare SQL", "bare", floor)
    for shape, what in {
        "users": "1,000 users",
        "instances": "2,000 instances",
        "small": "20,000 batches",
        "memory": "every memory different",
        "graph": "1,000-wide graphs",
    }.items():
        least = 0.6 if shape == "small" else 0.5
        yield Target(f"{what}, {name}{SIMULATED}", db, shape, RATE, "the plain run", "base", least)
    work = f"1,000 users in projects four deep, {name}{SIMULATED}"
    yield Target(work, db, "tree", RATE, "1,000 users", "users", 0.95)


def _long_queue(what, value, unit, **bound):
    work = f"{LARGE}: {what}{SIMULATED}"
    return Target(
        work, "queue", f"long_{value}", unit, "100,000 and 200", f"short_{value}", **bound
    )


def _neighbours(db, name):
    for shape, (_, what) in SHAPES.items():
        work = f"{what}, {name}"
        yield Target(
            f"{work}: another's p99", db, f"{shape}_delay", "x idle", "the limit", 20, None, 1
        )
        yield Target(
            f"{work}: cost", db, f"{shape}_growth", "x a tenth's", "the limit", 15, None, 1
        )
        yield Target(f"{work}: memory", db, f"{shape}_memory", "MiB", "the limit", 500, None, 1)


def _reads(db, name):
    for value, what in {
        "status": "A batch's status",
        "user": "A page by user",
        "state": "A page by state",
        "scrape": "A scrape",
        "page_slowest": "The dashboard's page that grows most",
    }.items():
        yield Target(
            f"{what}, 1,000,000 stored, {name}",
            db,
            f"many_{value}",
            "ms",
            "10,000 stored",
            f"few_{value}",
            at_most=3,
        )
    yield Target(
        f"The last page by cursor, {name}",
        db,
        "many_last",
        "ms",
        "the first page",
        "many_first",
        at_most=1.25,
    )


# fmt: off
TARGETS = [
    Target("3,000 `true` jobs, 16 slots", "short", "fairq", RATE, "xargs", "xargs", 1),
    Target("3,000 `true` jobs, 2 slots", "two-slots", "fairq", RATE, "xargs", "xargs", 0.85),
    *(
        Target(f"3,000 `true` jobs, {slots} slots", measurement, "fairq", RATE, name, peer, 2)
        for measurement, slots in (("short", 16), ("two-slots", 2))
        for peer, name in PEER_NAMES.items()
    ),
    Target("3,000 of `sleep 0.01`, 8 slots", "sleep", "fairq", RATE, "xargs", "xargs", 0.95),
    Target("The same, with 5 ms for a sync", "sleep", "slow_syncs", RATE, "xargs", "xargs", 0.95),
    Target("3,000 jobs with one small output", "with-files", "output", RATE, "plain jobs", "plain", 0.15),
    Target("3,000 jobs with a `workdir`", "with-files", "workdir", RATE, "plain jobs", "plain", 0.15),
    *(
        Target(f"200,000 {kind}, {name}{SIMULATED}", f"released-{db}", value, RATE, "release 0.2.0", "released", least)
        for db, name, factor in (("sqlite", "SQLite", 2), ("mariadb", "MariaDB", 1.5))
        for value, kind, least in (("short", "short jobs", factor), ("long", "jobs without leases", 1))
    ),
    *(
        Target(f"Listing 200,000 jobs: {how}", "listing", value, "s", "SQL to CSV", "sql", at_most=5)
        for value, how in (("csv", "`fairq jobs --csv`"), ("json", "`--json`"), ("table", "a table"), ("sdk", "the SDK"), ("sacct", "`sacct -X`"))
    ),
    Target("Showing 200,000 jobs in full: `scontrol show job`", "listing", "scontrol", "s", "SQL, with every column named", "sql_all", at_most=5),
    *(
        Target(f"{what}: {how}", "files-and-logs", f"{size}_{value}", "s", "cp and sync", f"{size}_cp", at_most=5)
        for size, what in (("many", "2,000 small files"), ("large", "A file of 300 MiB"))
        for value, how in (("up", "to the server"), ("down", "from the server"), ("workdir", "a job with that `workdir`"))
    ),
    Target("`fairq run` with a log of 100 MB", "files-and-logs", "log", "s", "a synced file", "log_file", at_most=5),
    Target("500 jobs with an image", "kinds", "image", "s", "in a sandbox", "sandbox", at_most=5),
    Target("500 jobs with `requirements`", "kinds", "requirements", "s", "plain jobs", "plain", at_most=5),
    Target("500 jobs that print a line", "kinds", "small_log", "s", "plain jobs", "plain", at_most=5),
    Target("A step of `srun true`", "kinds", "srun", "ms", "python -c pass", "python", at_most=5),
    Target("A step of a chain", "chain", "fairq", "ms", "HyperQueue", "hyperqueue", at_most=0.2),
    Target("3,000 `true` jobs over TLS", "tls", "tls", RATE, "plain HTTP", "plain", 0.9),
    Target("2,000 sandboxed `true` jobs", "sandbox", "fairq", RATE, "xargs -P16 bwrap", "xargs", 0.75),
    Target("500 `true` jobs on a Slurm pool, with its allocation", "slurm", "fairq", RATE, "a Slurm array", "array", 5),
    Target("An array of 1,000, from `sbatch` to the last file", "slurm-array", "fairq", RATE, "Slurm", "slurm", 20),
    Target("A step of `srun true`", "slurm-array", "fairq_step", "ms", "Slurm", "slurm_step", at_most=1),
    Target("`sbatch`", "slurm-commands", "sbatch", "ms", "python -c pass", "python", at_most=6),
    Target("`squeue`", "slurm-commands", "squeue", "ms", "python -c pass", "python", at_most=6),
    Target("`squeue`, an array of 100,000 queued", "slurm-commands", "one_array", "ms", "100 queued", "squeue", at_most=2),
    Target("`squeue`, 100 arrays of 1,000 queued", "slurm-commands", "many_arrays", "ms", "100 queued", "squeue", at_most=2),
    Target("10,000 jobs from Hail's client", "hail", "hail", RATE, "submitted natively", "native", 0.8),
    Target(f"10,000 jobs from Hail's client{SIMULATED}", "hail-simulated", "hail", RATE, "submitted natively", "native", 0.8),
    Target("Listing 10,000 jobs with Hail's client", "hail-simulated", "hail_list", "s", "the SDK", "native_list", at_most=5),
    Target("`Executor.map` of 10,000 small calls", "executor", "fairq_map", "calls/s", "Dask", "dask_map", 1),
    Target("`Executor.submit` of 2,000 small calls", "executor", "fairq_submit", "calls/s", "Dask", "dask_submit", 1),
    Target("One such call, there and back", "executor", "fairq_trip", "ms", "Dask", "dask_trip", at_most=2),
    Target("500 calls that take and give 100 kB", "executor", "fairq_large", "calls/s", "Dask", "dask_large", 0.2),
    Target("Submitting a sheet of 100,000 rows", "sheet", "sheet", "s", "as many plain jobs", "plain", at_most=2),
    Target("Resuming 100,000 unchanged rows, with 200,000 files", "resume", "many_resume", "s", "submitting them", "many_submit", at_most=3),
    Target("Resuming 100,000 unchanged rows: growth", "resume", "many_resume", "s", "resuming 10,000", "few_resume", at_most=15),
    Target(f"`after_each`, 1,000,000 wide{SIMULATED}", "after-each", "wide_rate", RATE, "100,000 wide", "narrow_rate", 0.8),
    Target("`after_each`, 1,000,000 wide: memory added", "after-each", "wide_memory", "MiB", "100,000 wide", "narrow_memory", at_most=12),
    Target(f"One batch that follows 400 others job by job{SIMULATED}", "following", "many", "s", "following 40", "few", at_most=15),
    Target("No memory stated: one program of mixed sizes", "bookings", "mixed", "s", "true peaks stated", "mixed_stated", at_most=1.25),
    Target("No memory stated: three programs that drift", "bookings", "steps", "s", "true peaks stated", "steps_stated", at_most=1.25),
    Target("No memory stated: mixed sizes, run twice", "bookings", "mixed_twice", "%", "the limit", 5, at_most=1),
    Target("No memory stated: three programs, run twice", "bookings", "steps_twice", "%", "the limit", 5, at_most=1),
    *(
        Target(f"20 QOS and 100 reservations: 200,000 {kind}{SIMULATED}", "policy", value, RATE, "no policy", f"{value}_plain", 0.8)
        for value, kind in (("short", "short jobs"), ("long", "jobs without leases"))
    ),
    *(
        Target(f"Among 1,000 users, with that policy: {what}{SIMULATED}", "policy-commands", value, "s", "listing their batches", "list", at_most=5)
        for value, what in {
            "who": "`fairq who`", "sdk_who": "the same by the SDK", "why": "`fairq why`", "squeue": "`squeue`",
            "report": "a month's `fairq report`", "page": "the same as a page", "sdk_report": "the same by the SDK",
            "qos": "listing QOS", "reservations": "listing reservations", "reserve": "making one",
            "hold": "holding a user's work", "cancel": "cancelling it",
        }.items()
    ),
    Target("Placing a gang of 64 among 2,000 instances", "gang", "gang", "ms", "64 single jobs", "singles", at_most=10),
    Target("5,000 small files: the copier", "copy", "copier", "ms", "cp -r", "cp", at_most=2),
    Target("5,000 small files: `fairq cp`, with its start", "copy", "command", "ms", "cp -r", "cp", at_most=2),
    Target("A 2 GiB file: memory added to a local copy", "copy", "local_memory", "MiB", "the limit", 100, at_most=1),
    Target("A 2 GiB file: to the server and back, both ends", "copy", "served_memory", "MiB", "the limit", 100, at_most=1),
    *_throughput("sqlite", "SQLite", 0.4),
    *_throughput("mariadb", "MariaDB", 0.6),
    Target(f"3,000 jobs, every cpu different{SIMULATED}", "sizes", "many", "s", "300 jobs", "few", at_most=15),
    Target("A step of a chain, while 20,000 sizes wait", "chain-beside-sizes", "many", "ms", "2,000 sizes", "few", at_most=1.25),
    Target("Submitting 100,000, SQLite", "submit-sqlite", "fairq", RATE, "bare SQL", "bare", 0.25),
    Target("Submitting 100,000, MariaDB", "submit-mariadb", "fairq", RATE, "bare SQL", "bare", 0.25),
    _long_queue("rate", "rate", RATE, at_least=0.8),
    _long_queue("restart", "restart", "s", at_most=3),
    Target(f"{LARGE}: memory{SIMULATED}", "queue", "long_memory", "MiB", "the limit", 1024, at_most=1),
    *(
        Target(f"{work}, {where}", measurement, f"slow_{kind}", RATE, usual, f"usual_{kind}", 0.5)
        for measurement, where, usual in (("slow-disk", "5 ms for a sync", "this disk"), ("distant-mariadb", "MariaDB 1 ms away", "on this machine"))
        for kind, work in (("real", "3,000 `true` jobs"), ("simulated", f"100,000 jobs{SIMULATED}"))
    ),
    Target(f"The leader's time for a job, with readers on a follower{SIMULATED}", "followers-mariadb", "follower", "µs", "no readers", "alone", at_most=1.1),
    Target("p99 start while 1,000,000 are submitted", "light", "submitting", "ms", "idle median", "idle", at_most=20),
    Target("p99 start while 1,000,000 are cancelled", "light", "cancelling", "ms", "idle median", "idle", at_most=20),
    *(
        Target(f"Next start after {what}", "failover-mariadb", fault, "s", "the lease", 10, at_most=most)
        for fault, what, most in (("crash", "the leader crashes", 2), ("pause", "it is paused", 2), ("stop", "its SIGTERM", 0.2))
    ),
    Target(f"Round 20 of 20,000 jobs{SIMULATED}", "rounds", "last", RATE, "round 1", "first", 0.8),
    Target(f"Idle with 1,000 instances{SIMULATED}", "idle", "percent", "%", "one core", 100, at_most=0.05),
    *(Target(f"`fairq {name}`", "cli", name, "ms", "import aiohttp", "aiohttp", at_most=0.5) for name in ("list", "submit")),
    Target("`fairq simulate`", "simulate", "fair", "s", "a bare EASY on lists", "bare", at_most=10),
    *_neighbours("neighbours-sqlite", "SQLite"),
    *_neighbours("neighbours-mariadb", "MariaDB"),
    *_reads("reads-sqlite", "SQLite"),
    *_reads("reads-mariadb", "MariaDB"),
    Target(f"200,000 jobs with 20 dashboards open{SIMULATED}", "dashboards", "watched", RATE, "none open", "alone", 0.9),
    Target("1,000 clients that wait or follow", "waiters", "watched", "statements/s", "no client", "alone", at_most=1.25),
    Target(f"Disk after 20 rounds, with retention{SIMULATED}", "disk", "end", "MiB", "after 10", "halfway", at_most=1.25),
]
# fmt: on
