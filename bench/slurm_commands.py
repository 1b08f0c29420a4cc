"""Slurm's commands: an array beside a real Slurm's, and how long each command takes."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.installations import Installation
from tests.support.programs import program
from tests.support.slurm import slurm_cluster
from tests.support.waiting import until

CORES, REPEATS = 16, 21


def installed(directory):
    """As by pip. An editable install would slow the baseline too, and so flatter the commands."""
    copy = Installation(directory / "venv")
    subprocess.run(
        [copy.fairq, "slurm", "install", copy.python.parent], check=True, capture_output=True
    )
    return copy.python.parent


def _array_rate(sbatch, directory, tasks, env):
    directory.mkdir()
    command = [sbatch, f"--array=1-{tasks}", "--output=%a", "--wrap=echo $SLURM_ARRAY_TASK_ID"]
    began = time.monotonic()
    subprocess.run(command, cwd=directory, env=env, check=True, capture_output=True)
    until(lambda: len(os.listdir(directory)) == tasks, 1200)
    until(lambda: all(path.read_text() == f"{path.name}\n" for path in directory.iterdir()))
    return tasks / (time.monotonic() - began)


def _step_ms(sbatch, directory, env):
    """The median of steps that run one after another, in a job of one task."""
    step = "a=$(date +%s%N); srun true; echo $(($(date +%s%N) - a))"
    script = f"--wrap=for n in $(seq {REPEATS}); do {step}; done"
    command = [sbatch, "--wait", "--output=steps", script]
    subprocess.run(command, cwd=directory, env=env, check=True, capture_output=True)
    return statistics.median(map(int, (directory / "steps").read_text().split())) / 10**6


def array(harness):
    """Both on one node of 16 cores."""
    if os.geteuid() or not program("slurmctld"):
        return {}
    tasks = harness.scaled(1000)
    with tempfile.TemporaryDirectory() as name:
        with slurm_cluster(directory := Path(name)):
            values = {"slurm": _array_rate("sbatch", directory / "theirs", tasks, os.environ)}
            values["slurm_step"] = _step_ms("sbatch", directory, os.environ)
        with harness.server() as deployment:
            deployment.start_worker(cores=CORES)
            sbatch, env = installed(directory) / "sbatch", deployment.client_env()
            values["fairq_step"] = _step_ms(sbatch, directory, env)
            return values | {"fairq": _array_rate(sbatch, directory / "ours", tasks, env)}


def starts(harness):
    with harness.server() as deployment:
        commands, env = installed(deployment.directory), deployment.client_env()

        def run(name, *arguments):
            began = time.monotonic()
            subprocess.run([commands / name, *arguments], env=env, check=True, capture_output=True)
            return (time.monotonic() - began) * 1000

        def squeue_with(arrays, size):
            run("scancel", "--me")
            until(lambda: not deployment.admin.get("/batches?unfinished=true")["batches"], 600)
            for _ in range(arrays):
                run("sbatch", f"--array=1-{size}", "--wrap=true")
            return statistics.median(run("squeue") for _ in range(REPEATS))

        pairs = [
            (run("python", "-c", "pass"), run("sbatch", "--wrap=true")) for _ in range(REPEATS)
        ]
        values = dict(
            zip(("python", "sbatch"), map(statistics.median, zip(*pairs, strict=True)), strict=True)
        )
        values["squeue"] = squeue_with(1, 100)
        values["one_array"] = squeue_with(1, harness.scaled(100_000))
        return values | {"many_arrays": squeue_with(harness.scaled(100), 1000)}
