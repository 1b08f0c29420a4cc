"""A worker is replaced, and its jobs go on."""

import os
import signal
import socket
from pathlib import Path

import pytest

from ..support.processes import FAIRQ
from ..support.programs import require
from ..support.waiting import is_alive, read_pids, until

pytestmark = [pytest.mark.sqlite_only, pytest.mark.services]

OUTPUT = {"outputs": [{"from": "out", "to": "batch:out$FAIRQ_JOB_ID"}]}


class Site:
    """Workers as a user starts them, and jobs that note each of their runs and wait for a gate."""

    def __init__(self, deployment, *server_flags):
        self.deployment, self.admin = deployment, deployment.start_server(*server_flags).admin
        self.ann, self.token = deployment.user("ann"), deployment.worker_token()
        self.runs, self.gate = deployment.directory / "runs", deployment.directory / "gate"

    def start(self, *flags, folder="w"):
        joining = ("--url", self.deployment.url, "--token", self.token, "--trust-users")
        own = ("--dir", self.deployment.directory / folder, "--cores=12", "--kill-grace=0")
        worker = self.deployment.spawn(FAIRQ, "worker", *joining, *own, *flags)
        worker.flags, worker.folder = flags, folder
        until(lambda: " joined " in worker.output.read_text())
        return worker

    def replace(self, worker, how):
        joins = worker.output.read_text().count(" joined ")
        worker.send_signal(how)
        if how == signal.SIGHUP:
            until(lambda: worker.output.read_text().count(" joined ") > joins)
            return worker
        worker.wait()
        return self.start(*worker.flags, folder=worker.folder)

    def job(self, then="echo after", **fields):
        wait = f"until [ -e {self.gate} ]; do sleep 0.05; done"
        return {"command": f"echo before; echo $$ >> {self.runs}; {wait}; {then}", **fields}

    def attempts(self, batch):
        jobs = self.ann.get(f"/jobs?batch={batch}")["jobs"]
        return [(job["state"], job["n_attempts"]) for job in jobs]


@pytest.fixture
def site(deployment):
    return Site(deployment)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGHUP, signal.SIGQUIT], ids=str)
def test_jobs_of_every_kind_go_on(site, how):
    require("bwrap")
    ann, first, second = site.ann, site.start("--gpus=2"), site.start(folder="other")
    host = socket.gethostname().partition(".")[0]
    assert sorted(site.admin.live("default")) == [host, f"{host}-2"]
    here = {"labels": {}, "gpus": 0.5, "max_attempts": 1}
    jobs = [
        site.job("echo after; exit 3", max_attempts=1),
        site.job("seq 20000", **here),
        site.job("echo kept > out", **OUTPUT, **here),
        site.job("echo kept > out", image="host", **OUTPUT),
        site.job(nodes=2, max_attempts=1),
        site.job("echo after; sleep 600"),
    ]
    batch = ann.submit(*jobs)
    read_pids(site.runs, 7)
    for _ in range(2):
        first, second = site.replace(first, how), site.replace(second, how)
    assert ann.run(command="echo $CUDA_VISIBLE_DEVICES", gpus=1)["log"] == b"1\n"
    assert (
        site.deployment.cli(
            "exec", f"{batch}.6", "echo in", env=site.deployment.client_env(ann.token)
        ).stdout
        == "in\n"
    )
    site.gate.touch()
    until(lambda: ann.log(batch, 6) == b"before\nafter\n")
    ann.call("POST", f"/batches/{batch}/jobs/6/cancel")
    ann.wait(batch)
    assert site.attempts(batch) == [("Failed", 1), *[("Success", 1)] * 4, ("Cancelled", 1)]
    assert (ann.job(batch)["exit_code"], ann.log(batch)) == (3, b"before\nafter\n")
    assert ann.log(batch, 2).split() == [b"before", *(b"%d" % n for n in range(1, 20001))]
    assert [ann.send("GET", f"/batches/{batch}/files/out{n}").body for n in (3, 4)] == [
        b"kept\n"
    ] * 2
    assert len(read_pids(site.runs)) == 7
    site.deployment.assert_consistent()


def test_limits_timeouts_and_warnings_hold(site):
    worker = site.start()
    greedy = site.job("head -c 300M /dev/zero | tail", memory="50Mi")
    warned = {"command": "trap 'echo saved; exit' USR1; echo up; sleep 600 & wait"}
    warned |= {"timeout": "1h", "signal": {"name": "USR1", "before": "3594s"}}
    batch = site.ann.submit(greedy, site.job("sleep 600", timeout=5), warned)
    read_pids(site.runs, 2)
    site.replace(worker, signal.SIGKILL)
    site.gate.touch()
    site.ann.wait(batch)
    errors = [site.ann.job(batch, number)["error"] for number in (1, 2)]
    assert ("out of memory" in errors[0], errors[1]) == (True, "timed out after 5 s")
    assert b"warned the job with SIGUSR1\nsaved\n" in site.ann.log(batch, 3)


def test_jobs_that_end_between_two_workers_keep_their_results(site):
    worker = site.start()
    batch = site.ann.submit(site.job(), site.job("echo kept > out", **OUTPUT))
    pids = read_pids(site.runs, 2)
    worker.kill()
    site.gate.touch()
    until(lambda: not any(map(is_alive, pids)))
    site.start()
    site.ann.wait(batch)
    assert (site.attempts(batch), site.ann.log(batch)) == ([("Success", 1)] * 2, b"before\nafter\n")
    assert site.ann.send("GET", f"/batches/{batch}/files/out2").body == b"kept\n"


def test_a_job_whose_outputs_are_copied_is_done_while_its_files_are_removed(site):
    worker = site.start()
    batch = site.ann.submit(site.job("echo kept > out; seq 5000 | xargs mkdir", **OUTPUT))
    [pid] = read_pids(site.runs, 1)
    (output := Path(f"/proc/{pid}/cwd").resolve() / "out").touch()
    site.gate.touch()
    until(lambda: not output.exists())
    site.replace(worker, signal.SIGKILL)
    assert site.ann.wait(batch)["state"] == "Success"
    assert site.ann.send("GET", f"/batches/{batch}/files/out1").body == b"kept\n"


@pytest.mark.parametrize("fields", [{}, OUTPUT], ids=["plain", "with outputs"])
def test_a_stream_of_short_jobs_runs_each_once(site, fields):
    worker, count = site.start(), 600 if fields else 4_000
    command = f"echo $FAIRQ_JOB_ID >> {site.runs}; echo $FAIRQ_JOB_ID | tee out"
    batch = site.ann.submit({"command": command, "count": count, **fields})
    for part in range(1, 6):
        read_pids(site.runs, part * count // 8)
        worker = site.replace(worker, signal.SIGKILL)
    assert site.ann.wait(batch)["state"] == "Success"
    assert sorted(read_pids(site.runs)) == [*range(1, count + 1)]
    for number in range(1, count + 1, 7):
        assert site.ann.log(batch, number) == b"%d\n" % number
    site.deployment.assert_consistent()


def test_with_no_next_worker_jobs_are_killed_before_they_start_elsewhere(deployment):
    site = Site(deployment, "--instance-timeout=4s")
    worker = site.start()
    overlap = f"for pid in $(cat {site.runs}); do [ $pid = $$ ] || ! kill -0 $pid || exit 9; done"
    batch = site.ann.submit(site.job(overlap))
    read_pids(site.runs, 1)
    worker.kill()
    worker.wait()
    other = site.start(folder="other")  # It has the name, and not the jobs.
    assert "may still run" in other.output.read_text()
    read_pids(site.runs, 2)
    site.gate.touch()
    assert (site.ann.wait(batch)["state"], site.attempts(batch)) == ("Success", [("Success", 2)])


def test_a_job_whose_runner_died_too_is_lost_and_its_neighbour_is_not(site):
    worker = site.start()
    doomed = {"command": f"echo $$ $PPID >> {site.runs}.own; exec sleep 600", "max_attempts": 1}
    batch = site.ann.submit(doomed, site.job())
    pids = read_pids(site.runs.with_suffix(".own"), 2)
    read_pids(site.runs, 1)
    worker.kill()
    worker.wait()
    for pid in reversed(pids):
        os.kill(pid, signal.SIGKILL)
    site.start()
    site.gate.touch()
    site.ann.wait(batch)
    assert site.attempts(batch) == [("Error", 1), ("Success", 1)]


def test_sigterm_drains_and_warns_no_job_that_has_time_left(site):
    worker = site.start()
    batch = site.ann.submit(site.job(timeout="1h", signal={"name": "USR1"}))
    read_pids(site.runs, 1)
    worker.terminate()
    until(lambda: all(i["state"] == "Draining" for i in site.admin.live("default").values()))
    site.gate.touch()
    assert (site.ann.wait(batch)["state"], site.ann.log(batch)) == ("Success", b"before\nafter\n")
    assert (worker.wait(), list(site.deployment.directory.glob("w/fairq-worker-*"))) == (0, [])


def test_a_drain_and_its_reason_outlast_the_worker_and_the_server(site):
    cli, worker = site.deployment.cli, site.start("--name=n")
    cli("instance", "drain", "n", "--reason", "bad DIMM", check=True)
    worker.terminate()
    worker.wait()
    site.deployment.server.kill()
    site.deployment.server.wait()
    site.deployment.start_server()
    site.start("--name=n")
    batch = site.ann.submit({"command": "true"})
    assert "n is draining: admin drained it: bad DIMM" in cli("why", batch).stdout
    cli("instance", "undrain", "n", check=True)
    assert site.ann.wait(batch)["state"] == "Success"


def test_what_is_left_of_a_job_dies_with_a_runner_that_was_taken_over(site):
    worker = site.start()
    batch = site.ann.submit({"command": f"sleep 600 & echo $! $$ $PPID >> {site.runs}; wait"})
    *job, runner = read_pids(site.runs)
    site.replace(worker, signal.SIGKILL)
    os.kill(runner, signal.SIGKILL)
    assert (site.ann.wait(batch)["state"], any(map(is_alive, job))) == ("Failed", False)


def test_a_second_worker_keeps_its_name_though_the_first_has_gone(site):
    first, second = site.start(), site.start()
    first.terminate()
    first.wait()
    batch = site.ann.submit(site.job())
    read_pids(site.runs, 1)
    site.replace(second, signal.SIGHUP)
    site.gate.touch()
    assert (site.ann.wait(batch)["state"], site.attempts(batch)) == ("Success", [("Success", 1)])


def test_outputs_wait_for_their_worker_while_another_tidies_the_folder(site):
    worker = site.start("--name=a")
    batch = site.ann.submit(site.job("echo kept > out", **OUTPUT))
    [pid] = read_pids(site.runs, 1)
    worker.kill()
    site.gate.touch()
    until(lambda: not is_alive(pid))
    (other := site.start("--name=b")).terminate()
    other.wait()
    site.start("--name=a")
    assert (site.ann.wait(batch)["state"], site.attempts(batch)) == ("Success", [("Success", 1)])
