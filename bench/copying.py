"""The copier against cp, and the memory that a large file takes."""

import os
import statistics
import subprocess
import time

from fairq.model.specs import Transfer
from fairq.storage.copier import copy
from tests.support.processes import FAIRQ
from tests.support.trees import write_tree

from .harness import peak_memory_mib


def copies(harness):
    with harness.server() as deployment:
        return _small_files(deployment.directory) | _large_file(harness, deployment)


def _small_files(directory):
    files = {f"{number // 100}/{number}": os.urandom(4096) for number in range(5000)}
    source = str(write_tree(directory / "small", files))
    ways = {
        "cp": lambda to: subprocess.check_output(["cp", "-r", source, to]),
        "copier": lambda to: copy([Transfer(source, to)], {}),
        "command": lambda to: subprocess.check_output([FAIRQ, "cp", source, to]),
    }
    times = {name: [] for name in ways}
    for run in range(5):
        for name, way in ways.items():
            began = time.monotonic()
            way(to := str(directory / f"{name}{run}"))
            times[name].append((time.monotonic() - began) * 1000)
            assert sum(len(names) for _, _, names in os.walk(to)) == len(files)
    return {name: statistics.median(taken) for name, taken in times.items()}


def _large_file(harness, deployment):
    batch = deployment.admin.submit()

    def peak_mib(source, to):
        # GNU time, since a child of this process would start with this one's peak.
        command = ["/usr/bin/time", "-f%M", FAIRQ, "cp", "--batch", str(batch), source, to]
        where = {"cwd": deployment.directory, "env": deployment.client_env()}
        return int(subprocess.run(command, check=True, capture_output=True, **where).stderr) / 1024

    peaks = {}
    for size in (1, harness.scaled(2048)):
        with (deployment.directory / "large").open("wb") as file:
            file.writelines([os.urandom(2**20)] * size)
        served = max(peak_mib("large", "batch:large"), peak_mib("batch:large", "back"))
        peaks[size] = peak_mib("large", "back"), served + peak_memory_mib(deployment.server)
    small, large = peaks.values()
    return {"local_memory": large[0] - small[0], "served_memory": large[1] - small[1]}
