"""Python calls, sample sheets, resuming, and arrays that follow each other job by job."""

import json
import os
import statistics
import subprocess
import time

import fairq
from tests.support.processes import FAIRQ

from . import workloads
from .harness import assert_succeeded, load, peak_memory_mib, simulate_workers


def executor(harness):
    """Each on a warm cluster, with as many places as the machine has cores."""
    cores, values = os.cpu_count(), {}
    counts = {"map": 10_000, "submit": 2_000, "trip": 200, "large": 500}
    counts = {shape: harness.scaled(count) for shape, count in counts.items()}

    def square(number):
        return number * number

    def seconds_for(shape, count):
        began = time.monotonic()
        if shape == "map":
            assert list(pool.map(square, range(count))) == [*map(square, range(count))]
        elif shape == "submit":
            futures = [pool.submit(square, number) for number in range(count)]
            assert [future.result() for future in futures] == [*map(square, range(count))]
        elif shape == "large":
            futures = [pool.submit(bytes, os.urandom(10**5)) for _ in range(count)]
            assert {len(future.result()) for future in futures} == {10**5}
        else:
            return statistics.median(seconds_for("submit", 1) for _ in range(count))
        return time.monotonic() - began

    with harness.server() as deployment:
        deployment.start_worker(cores=cores)
        with fairq.Executor(url=deployment.url, token=deployment.admin.token) as pool:
            list(pool.map(abs, range(cores)))
            seconds = {"fairq": [seconds_for(*work) for work in counts.items()]}
    if "dask" in harness.peers:
        seconds["dask"] = harness.peer("dask", cores, *(f"{s}:{n}" for s, n in counts.items()))
    for name, each in seconds.items():
        for (shape, count), took in zip(counts.items(), each, strict=True):
            values[f"{name}_{shape}"] = took * 1000 if shape == "trip" else count / took
    return values


def sheet(harness):
    """`fairq submit` from its start to its end, of a sheet and of the same commands in JSON."""
    rows, values = [(f"s{n}", f"reads/s{n}.fq.gz") for n in range(harness.scaled(100_000))], {}
    jobs = [{"command": f"align {reads} > {sample}.bam"} for sample, reads in rows]
    files = {
        "plain": (json.dumps({"jobs": jobs}), ["-f", "given"]),
        "sheet": (
            "\n".join(["sample,reads", *map(",".join, rows)]),
            ["--sheet", "given", "align {reads} > {sample}.bam"],
        ),
    }
    for name, (content, flags) in files.items():
        with harness.server() as deployment:
            (deployment.directory / "given").write_text(content)
            where = {"env": deployment.client_env(), "cwd": deployment.directory}
            began = time.monotonic()
            subprocess.run([FAIRQ, "submit", *flags], check=True, capture_output=True, **where)
            values[name] = time.monotonic() - began
            assert deployment.admin.get("/batches/1")["n_jobs"] == len(rows)
    return values


def resume(harness):
    """`fairq submit` of a sheet whose jobs each read a file and write one; and once they have all
    run, the same with `--resume`."""
    values = {}
    for name, count in (("few", 10_000), ("many", 100_000)):
        samples = [f"s{n}" for n in range(harness.scaled(count))]
        with harness.server() as deployment:
            folder, admin = deployment.directory, deployment.admin
            for part in ("reads", "sizes"):
                (folder / part).mkdir()
            for sample in samples:
                (folder / f"reads/{sample}.fq").write_text(sample)
            rows = (f"{sample},reads/{sample}.fq" for sample in samples)
            (folder / "given").write_text("\n".join(["sample,reads", *rows]))
            admin.call("PUT", "/pools/default", {"shared_filesystem": True})
            deployment.start_worker()
            for what, flag in (("submit", "--hold"), ("resume", "--resume=1")):
                command = [FAIRQ, "submit", flag, "--sheet=given", "wc -c {reads} > sizes/{sample}"]
                where = {"env": deployment.client_env(), "cwd": folder}
                began = time.monotonic()
                subprocess.run(command, check=True, capture_output=True, **where)
                values[f"{name}_{what}"] = time.monotonic() - began
                admin.call("POST", "/batches/1/release")
                assert admin.wait(1, 3600)["state"] == "Success"
            assert admin.get("/batches/2")["n_jobs"] == 0
    return values


def after_each(harness):
    """Two arrays, submitted and run to the end."""
    values = {}
    for name, width in (("narrow", 100_000), ("wide", 1_000_000)):
        first = {"command": "true", "name": "first", "count": (width := harness.scaled(width))}
        second = {"command": "true", "count": width, "after_each": ["first"]}
        with harness.server() as deployment:
            simulate_workers(deployment, 100)
            idle = peak_memory_mib(deployment.server)
            seconds = load(
                deployment, [deployment.admin.token], [(0, workloads.body([first, second]))]
            )
            assert_succeeded(deployment, 2 * width)
            values[f"{name}_rate"] = 2 * width / seconds
            values[f"{name}_memory"] = peak_memory_mib(deployment.server) - idle
    return values


def following(harness):
    """One batch follows many of 24 jobs, job by job. From its submission until it has run."""
    values, array = {}, {"command": "true", "count": 24}
    for name, count in (("few", 40), ("many", 400)):
        with harness.server() as deployment:
            admin = deployment.admin
            parents = [admin.submit(array, held=True) for _ in range(count)]
            simulate_workers(deployment, 2)
            began = time.monotonic()
            last = admin.submit(array, depends_on=[{"batch": p, "each": True} for p in parents])
            for parent in parents:
                admin.call("POST", f"/batches/{parent}/release")
            assert admin.wait(last, 600)["state"] == "Success"
            values[name] = time.monotonic() - began
    return values
