"""Short jobs on one real worker, beside xargs and the peers."""

import time

from . import workloads
from .harness import SLOTS, assert_succeeded, load, real_rate, seconds_of
from .latency import with_slow_syncs

# For the chart: the lengths of jobs in milliseconds, on this many slots.
LENGTHS, BUSY_SLOTS = (1, 3, 10, 30, 100, 300, 1000), 8


def _xargs_seconds(count, slots, program, argument="x"):
    return seconds_of(
        ["xargs", f"-P{slots}", "-n1", program], input=f"{argument}\n".encode() * count
    )


def true(harness, slots=SLOTS):
    jobs = 1000 if harness.options.quick else 3000
    values = {"xargs": jobs / _xargs_seconds(jobs, slots, "true")}
    with harness.server() as deployment:
        values["fairq"] = real_rate(deployment, [workloads.TRUE] * jobs, slots=slots)
    for peer in harness.peers:
        values[peer] = jobs / harness.peer(peer, slots, f"flat:{jobs}")[0]
    return values


def sleep(harness):
    jobs = [{"command": ["sleep", "0.01"]}] * harness.scaled(3000)
    values = {"xargs": len(jobs) / _xargs_seconds(len(jobs), BUSY_SLOTS, "sleep", 0.01)}
    with harness.server() as deployment:
        values["fairq"] = real_rate(deployment, jobs, slots=BUSY_SLOTS)
    with with_slow_syncs(harness) as deployment:
        values["slow_syncs"] = real_rate(deployment.start_server(), jobs, slots=BUSY_SLOTS)
    return values


def busy(harness):
    """The part of the time for which the slots run a `sleep`, by its length."""
    counts = {ms: min(1000, BUSY_SLOTS * (2000 // ms)) for ms in LENGTHS}
    seconds = {
        "xargs": [_xargs_seconds(n, BUSY_SLOTS, "sleep", ms / 1000) for ms, n in counts.items()]
    }
    with harness.server() as deployment:
        real_rate(deployment, [workloads.TRUE], slots=BUSY_SLOTS)
        bodies = (
            workloads.body([{"command": ["sleep", str(ms / 1000)]}] * n) for ms, n in counts.items()
        )
        seconds["fairq"] = [load(deployment, [deployment.admin.token], [(0, b)]) for b in bodies]
        assert_succeeded(deployment, BUSY_SLOTS + 1 + sum(counts.values()))
    works = [f"flat:{n}:sleep {ms / 1000}" for ms, n in counts.items()]
    seconds |= {peer: harness.peer(peer, BUSY_SLOTS, *works) for peer in harness.peers}
    return {
        f"{name}_{ms}": counts[ms] * ms / 1000 / BUSY_SLOTS / took
        for name, each in seconds.items()
        for ms, took in zip(LENGTHS, each, strict=True)
    }


def with_files(harness):
    """Each is a whole `fairq submit --wait`, on a worker that has run only plain jobs."""
    jobs, values = 1000 if harness.options.quick else 3000, {}
    kinds = {
        "plain": {"command": ["true"]},
        "output": {
            "command": "echo $FAIRQ_RANK > out",
            "outputs": [{"from": "out", "to": "batch:out/$FAIRQ_RANK"}],
        },
        "workdir": {"command": ["true"], "workdir": "code"},
    }
    for name, job in kinds.items():
        with harness.server() as deployment:
            real_rate(deployment, [workloads.TRUE])
            (folder := deployment.directory / "code").mkdir()
            for module in ("train", "model", "data"):
                (folder / f"{module}.py").write_text("print('a line of code')\n" * 100)
            (deployment.directory / "batch").write_bytes(workloads.body([job | {"count": jobs}]))
            began = time.monotonic()
            deployment.cli("submit", "--wait", "-f", "batch", cwd=deployment.directory, check=True)
            values[name] = jobs / (time.monotonic() - began)
            assert_succeeded(deployment, SLOTS + 1 + jobs)
    return values
