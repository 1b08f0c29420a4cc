"""A cluster that outlasts a restart of the server, loses a worker, and is scaled down."""

import os
import subprocess
import time
from pathlib import Path

from dask_jobqueue import SLURMCluster
from distributed import Client

if __name__ == "__main__":
    on_loopback = {"scheduler_options": {"host": "127.0.0.1", "dashboard_address": None}}
    on_loopback["worker_extra_args"] = ["--host", "127.0.0.1", "--no-dashboard"]
    cluster = SLURMCluster(cores=2, processes=1, memory="1GB", queue="default", **on_loopback)
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        Path("started").touch()
        while not Path("restarted").exists():
            time.sleep(0.1)
        print(client.submit(sum, client.map(abs, range(-50, 50))).result())
        print(type(client.submit(divmod, 1, 0).exception()).__name__)
        ids = client.run(lambda: os.environ["SLURM_JOB_ID"]).values()
        subprocess.run(["scancel", min(ids)], check=True)
        print(client.submit(sum, client.map(abs, range(10))).result())
