"""Runs in the peers' own environment, one peer to a process: peers.py PEER SHAPE JOBS SLOTS.

Prints the seconds from submission to the last result, on a cluster that has already run a job.
"""

import logging
import os
import subprocess
import sys
import time
from pathlib import Path


def hyperqueue(shape, jobs, slots):
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    def timed(client, count, marker):
        job, tasks = Job(), []
        for _ in range(count - 1):
            tasks.append(job.program(["true"], deps=tasks[-1:] if shape == "chain" else ()))
        # Its own wait polls once a second, so the last task leaves a marker.
        job.program(["touch", str(marker)], deps=tasks[-1:] if shape == "chain" else tasks)
        began = time.monotonic()
        submitted = client.submit(job)
        while not marker.exists():
            time.sleep(0.002)
        seconds = time.monotonic() - began
        client.wait_for_jobs([submitted])
        return seconds

    with LocalCluster(os.getcwd(), WorkerConfig(cores=slots)) as cluster:
        client = cluster.client()
        timed(client, 1, Path.cwd() / "warm")
        return timed(client, jobs, Path.cwd() / "done")


def run_true(_):
    return subprocess.run(["true"], check=True).returncode


def square(number):
    return number * number


def dask(shape, jobs, slots):
    from distributed import Client, LocalCluster

    workers = min(slots, os.cpu_count())
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=slots // workers,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster) as client:
        function = square if shape == "calls" else run_true
        client.gather(client.map(function, range(-slots, 0)))
        began = time.monotonic()
        client.gather(client.map(function, range(jobs)))
        return time.monotonic() - began


if __name__ == "__main__":
    peer, shape, jobs, slots = sys.argv[1:]
    print({"hyperqueue": hyperqueue, "dask": dask}[peer](shape, int(jobs), int(slots)))
