"""Short jobs that are sent ahead to a real worker."""

import os
import signal
import sys
from collections import Counter

import pytest

from ..support.waiting import read_pids, until

SLOTS = 2


@pytest.mark.parametrize("way", ["freeze", "hold", "cancel"])
def test_nothing_begins_after_it_is_told_not_to(shared, tmp_path, way):
    """A job that runs at that moment may still see the flag, but no further one."""
    admin, flag, runs, late = shared.admin, tmp_path / "flag", tmp_path / "runs", tmp_path / "late"
    late.touch()
    command = f"echo 1 >> {runs}; [ ! -e {flag} ] || echo 1 >> {late}"
    batch = admin.submit({"command": command, "count": 20_000, "cpu": 8 // SLOTS})
    read_pids(runs, 300)
    admin.freeze() if way == "freeze" else admin.call("POST", f"/batches/{batch}/{way}")
    flag.touch()
    until(lambda: "Running" not in admin.counts(batch))
    admin.call("POST", f"/batches/{batch}/cancel")
    admin.freeze(False)
    assert admin.wait(batch)["counts"]["Success"] >= len(read_pids(runs)) - SLOTS
    assert len(read_pids(late, 0)) <= SLOTS


def test_a_long_job_keeps_none_of_those_behind_it_waiting(shared, tmp_path):
    waits = f"until [ -e {tmp_path}/go ]; do sleep 0.01; done"
    command = f"if [ $FAIRQ_RANK = 200 ]; then {waits}; fi; echo $FAIRQ_RANK"
    batch = shared.admin.submit({"command": command, "count": 400, "cpu": 8 // SLOTS})
    until(lambda: shared.admin.counts(batch) == {"Success": 399, "Running": 1})
    (tmp_path / "go").touch()
    shared.admin.wait(batch)
    assert all(shared.admin.log(batch, n + 1) == b"%d\n" % n for n in range(190, 230))
    jobs = shared.admin.get(f"/jobs?batch={batch}&limit=400")["jobs"]
    assert {job["n_attempts"] for job in jobs} == {1}


@pytest.mark.both_databases
def test_none_is_lost_or_run_twice_when_the_server_dies(deployment, tmp_path):
    deployment.start_server().start_worker(cores=SLOTS)
    command = f"echo $FAIRQ_RANK >> {(runs := tmp_path / 'runs')}"
    batch = deployment.admin.submit({"command": command, "count": 1500})
    read_pids(runs, 300)
    deployment.server.send_signal(signal.SIGKILL)
    deployment.server.wait()
    assert deployment.start_server().admin.wait(batch)["state"] == "Success"
    assert Counter(read_pids(runs)) == Counter(range(1500))
    deployment.assert_consistent()


def test_none_is_lost_or_run_twice_when_its_worker_is_replaced(deployment, tmp_path):
    worker = deployment.start_server().start_worker(cores=SLOTS, name="w")
    command = f"echo $FAIRQ_RANK >> {(runs := tmp_path / 'runs')}; echo $FAIRQ_RANK; sleep 0.002"
    batch = deployment.admin.submit({"command": command, "count": 600})
    read_pids(runs, 200)
    worker.kill()
    worker.wait()
    deployment.start_worker(cores=SLOTS, name="w")
    assert deployment.admin.wait(batch)["state"] == "Success"
    assert Counter(read_pids(runs)) == Counter(range(600))
    assert all(deployment.admin.log(batch, n + 1) == b"%d\n" % n for n in range(195, 215))
    deployment.assert_consistent()


def test_a_job_is_scheduled_as_its_worker_is_and_not_as_its_runner(shared):
    command = [sys.executable, "-Sc", "import os; print(os.sched_getscheduler(0))"]
    shared.admin.wait(batch := shared.admin.submit({"command": command}))
    assert int(shared.admin.log(batch, 1)) == os.sched_getscheduler(0)
