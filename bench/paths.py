"""What users do besides running plain jobs, each beside the plainest way to do as much."""

import os
import subprocess
import sys

from tests.support.programs import ROOT, program
from tests.support.registry import Registry

from . import workloads
from .harness import assert_succeeded, load, seconds_of, simulate_workers
from .slurm_commands import installed

_DUMP = """import csv, sqlite3, sys
csv.writer(sys.stdout).writerows(sqlite3.connect("state/fairq/fairq.db").execute(
    "SELECT j.id, j.name, j.attributes, j.state, l.pool, a.exit_code, a.error, "
    "datetime(a.started_at / 1000, 'unixepoch'), datetime(a.finished_at / 1000, 'unixepoch') "
    "FROM jobs j JOIN attempts a ON a.job = j.id JOIN job_lines l ON l.id = j.line"))"""

_DUMP_ALL = """import sqlite3
rows = sqlite3.connect("state/fairq/fairq.db").execute(
    "SELECT * FROM jobs j JOIN attempts a ON a.job = j.id JOIN job_lines l ON l.id = j.line "
    "JOIN batches b ON b.id = l.batch_id")
form = " ".join(f"{column[0]}=%s" for column in rows.description)
for row in rows:
    print(form % row)"""


def shell_of(deployment):
    """Times a line of the shell, with fairq's commands as pip installs them."""
    env = deployment.client_env()
    env["PATH"] = f"{installed(deployment.directory)}:{env['PATH']}"
    options = {"env": env, "cwd": deployment.directory, "stdout": subprocess.DEVNULL}
    return lambda line: seconds_of(["sh", "-ec", line], **options, capture_output=False)


def listing(harness):
    jobs = harness.scaled(200_000)
    with harness.server() as deployment:
        run, fleet = shell_of(deployment), simulate_workers(deployment, 200)
        (deployment.directory / "batch").write_bytes(workloads.batches(jobs, 1)[0][1])
        load(deployment, [deployment.admin.token], workloads.batches(jobs, 1))
        assert_succeeded(deployment, jobs)
        fleet.kill()
        (deployment.directory / "dump.py").write_text(_DUMP)
        (deployment.directory / "dump_all.py").write_text(_DUMP_ALL)
        return {
            "sql_all": run("python dump_all.py"),
            "sql": run("python dump.py"),
            "csv": run("fairq jobs 1 --csv"),
            "json": run(f"fairq jobs 1 --json --limit {jobs}"),
            "table": run(f"fairq jobs 1 --limit {jobs}"),
            "sdk": run("python -c 'import fairq; [*fairq.Client().jobs(1)]'"),
            "sacct": run("sacct -X -j 1"),
            "scontrol": run("scontrol show job 1"),
        }


def files_and_logs(harness):
    with harness.server() as deployment:
        run = shell_of(deployment)
        deployment.start_worker(cores=4)
        for number in range(harness.scaled(2000)):
            (folder := deployment.directory / f"many/{number % 20}").mkdir(
                parents=True, exist_ok=True
            )
            (folder / str(number)).write_bytes(os.urandom(4096))
        (deployment.directory / "large").write_bytes(os.urandom(2**20) * harness.scaled(300))
        zeros = f"head -c {harness.scaled(10**8)} /dev/zero"
        lines = {
            "settle": "sync -f large",
            "many_cp": "cp -r many copy; find copy -exec sync {} +",
            "many_up": "fairq cp many shared:many",
            "many_down": "fairq cp shared:many fetched",
            "many_workdir": "fairq run --workdir many true",
            "large_cp": "cp large copy/large; sync copy/large",
            "large_up": "fairq cp large shared:large",
            "large_down": "fairq cp shared:large fetched/large",
            "log_file": f"{zeros} > zeros; sync zeros",
            "log": f"fairq run -- {zeros}",
        }
        return {name: run(line) for name, line in lines.items()}


def kinds_of_job(harness):
    """Seconds for many jobs of each kind, once the first has pulled or built what it needs."""
    count, wheels = harness.scaled(500), ROOT / ".venv/wheels"
    if not (program("docker-registry") and wheels.exists()):
        return {}
    with harness.server() as deployment, Registry(deployment.directory / "registry") as registry:
        run = shell_of(deployment)
        deployment.env |= {
            "UV_OFFLINE": "1",
            "UV_FIND_LINKS": str(wheels),
            "UV_PYTHON": sys.executable,
        }
        deployment.start_worker(cores=4)
        kinds = {
            "plain": "true",
            "sandbox": "--image host true",
            "image": f"--image {registry.push('bench', 'bench')} true",
            "requirements": "--requirements numpy true",
            "small_log": "echo done",
        }
        values = {}
        for name, words in kinds.items():
            run(f"fairq run {words}")
            values[name] = run(f"fairq submit --wait --count {count} {words} 2> /dev/null")
        repeated = "sbatch --wait --wrap 'for n in $(seq 50); do {}; done'"
        values["python"] = run(repeated.format("python -c pass")) * 20
        return values | {"srun": run(repeated.format("srun true")) * 20}
