"""Runs in a peer's own environment, one peer to a process: peers.py PEER SLOTS WORK...

Each WORK is `SHAPE:COUNT`, or `flat:COUNT:COMMAND`. It times each from submission to the last
result, on a cluster that has already run a job. The list of times goes to `seconds.json`, since
peers print lines of their own.
"""

import json
import logging
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def hyperqueue(slots):
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    def timed(shape, count, command="true"):
        job, tasks, marker = Job(), [], Path.cwd() / "done"
        for _ in range(count):
            tasks.append(job.program(command.split(), deps=tasks[-1:] if shape == "chain" else ()))
        # Its own wait polls once a second, so a last task leaves a marker.
        job.program(["touch", str(marker)], deps=tasks[-1:] if shape == "chain" else tasks)
        began = time.monotonic()
        submitted = client.submit(job)
        while not marker.exists():
            time.sleep(0.002)
        seconds = time.monotonic() - began
        client.wait_for_jobs([submitted])
        marker.unlink()
        return seconds

    with LocalCluster(os.getcwd(), WorkerConfig(cores=slots)) as cluster:
        client = cluster.client()
        yield timed


def run(command):
    return subprocess.run(command.split(), check=True).returncode


def square(number):
    return number * number


@contextmanager
def dask(slots):
    from distributed import Client, LocalCluster

    def timed(shape, count, command="true"):
        began = time.monotonic()
        if shape == "flat":
            client.gather(client.map(run, [command] * count, pure=False))
        elif shape == "map":
            client.gather(client.map(square, range(count), pure=False))
        elif shape == "submit":
            client.gather([client.submit(square, n, pure=False) for n in range(count)])
        elif shape == "large":
            client.gather([client.submit(bytes, os.urandom(10**5)) for _ in range(count)])
        else:
            return statistics.median(timed("submit", 1) for _ in range(count))
        return time.monotonic() - began

    workers = min(slots, os.cpu_count())
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=slots // workers,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster) as client:
        yield timed


@contextmanager
def work_queue(slots):
    from ndcctools.work_queue import Task, WorkQueue

    def timed(_, count, command="true"):
        began = time.monotonic()
        for _ in range(count):
            (task := Task(command)).specify_cores(1)
            queue.submit(task)
        while not queue.empty():
            ended = queue.wait(5)
            assert ended is None or ended.return_status == 0
        return time.monotonic() - began

    queue, program = WorkQueue(0), Path(sys.executable).with_name("work_queue_worker")
    command = [program, f"--cores={slots}", "--workdir=.", "127.0.0.1", str(queue.port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as worker:
        try:
            yield timed
        finally:
            worker.terminate()


def main(peer, slots, *works):
    peers = {"hyperqueue": hyperqueue, "dask": dask, "work_queue": work_queue}
    with peers[peer](int(slots)) as timed:
        timed("flat", int(slots))
        parts = (work.split(":") for work in works)
        found = [timed(shape, int(count), *command) for shape, count, *command in parts]
    Path("seconds.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
