"""What a plain job costs, counted and not timed. Each ceiling is a count of today's code, rounded
up. A change that has to raise one says why in its commit."""

import os
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import pytest

import fairq
from bench.simulated_workers import OFFER, answers_to
from fairq.model.messages import Hello
from fairq.worker.runner import tree
from fairq.worker.runner.protocol import clock

from ..support.programs import require
from ..support.turns import ScriptedLink
from ..support.waiting import until

pytestmark = pytest.mark.sqlite_only

PACKAGE = os.path.dirname(fairq.__file__)
# For a thousand jobs on one worker of 16 cores, from their submission to their last commit.
SERVER = {
    "short": {"statements": 76, "commits": 11, "messages": 15, "calls": 17_300},
    "long": {"statements": 353, "commits": 68, "messages": 127, "calls": 78_400},
}
# For one job.
WORKER_CALLS = 53
RUNNER_SYSTEM_CALLS = 28.5

COUNTING_WORKER = f"""#!{sys.executable}
import asyncio, os, signal, sys
from fairq.cli.main import main
from fairq.runtime.loops import Loop
# What it does by the clock would make the count depend on the machine's load.
Loop.run = lambda _: asyncio.Event().wait()
calls = 0
def note(frame, event, _):
    global calls
    calls += event == "call" and frame.f_code.co_filename.startswith({PACKAGE!r})
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"calls %d\\n" % calls))
sys.setprofile(note)
main()
"""


@contextmanager
def counting_calls(counts):
    def note(frame, event, _):
        counts["calls"] += event == "call" and frame.f_code.co_filename.startswith(PACKAGE)

    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)


class InstantWorker:
    def __init__(self, links, counts, clock):
        self._links, self._counts, self._link = links, counts, ScriptedLink(self)
        links.open.add(self._link)
        links.inbox.put_nowait((self._link, Hello("w", "1", OFFER, [], clock=clock)))

    def obey(self, orders):
        orders.lease_ends = 2**61  # The driver's clock stands still here.
        profile = sys.getprofile()
        sys.setprofile(None)
        for message in (answers := list(answers_to(orders))):
            self._links.inbox.put_nowait((self._link, message))
        self._counts["messages"] += 1 + len(answers)
        sys.setprofile(profile)


@pytest.mark.parametrize("kind", SERVER)
async def test_on_the_server(rig, kind, monkeypatch):
    """Long jobs are those that get no lease."""
    monkeypatch.setattr("fairq.runtime.fairness.SLICE_SECONDS", float("inf"))
    counts = Counter()
    InstantWorker(rig.driver.links, counts, clock() if kind == "short" else None)
    await rig.submit({})
    await rig.settle()
    counts.clear()

    def observe(query, _):
        counts["statements"] += query not in ("begin", "commit", "rollback")
        counts["commits"] += query == "commit"

    rig.database.observe = observe
    with counting_calls(counts):
        batch = await rig.submit(*({"command": ["true", str(n)]} for n in range(1000)))
        await rig.settle()
    found = dict(counts)
    assert (await rig.batch(batch)).counts["Success"] == 1000
    assert not {name: n for name, n in found.items() if n > SERVER[kind][name]}


def test_on_the_worker(deployment, tmp_path):
    """Jobs of one attempt get no lease, so each has messages of its own, whatever the load."""
    (program := tmp_path / "counting").write_text(COUNTING_WORKER)
    program.chmod(0o755)
    worker, jobs = deployment.start_server().start_worker(cores=1, program=program), 300

    def calls_so_far(n_asked):
        worker.send_signal(signal.SIGUSR1)
        said = until(lambda: re.findall(r"calls (\d+)\n", worker.output.read_text())[n_asked:])
        return int(said[0])

    deployment.admin.run(command=["true"])
    before = calls_so_far(0)
    job = {"command": ["true"], "count": jobs, "max_attempts": 1}
    deployment.admin.wait(deployment.admin.submit(job))
    assert 10 < (calls_so_far(1) - before) / jobs <= WORKER_CALLS


def test_in_the_runner(deployment, tmp_path):
    require("strace")
    worker, jobs = deployment.start_server().start_worker(cores=1), 300
    deployment.admin.run(command=["true"])
    [runner] = tree.processes()[worker.pid]
    command = ["strace", "-p", str(runner.pid), "-o", tmp_path / "calls"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as tracer:
        if b"attached" not in (said := tracer.stderr.readline()):
            pytest.skip(f"strace may not attach here: {said}")
        deployment.admin.wait(deployment.admin.submit({"command": ["true"], "count": jobs}))
        tracer.send_signal(signal.SIGINT)
    lines = (tmp_path / "calls").read_text().splitlines()
    # A signal that interrupts a wait makes it wait again, and when one does is chance.
    calls = Counter(n.partition("(")[0] for n in lines if n[0].isalpha() and "ERESTART" not in n)
    assert calls["wait4"] >= jobs
    assert calls.total() / jobs <= RUNNER_SYSTEM_CALLS, calls
