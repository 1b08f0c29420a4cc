"""Processes are killed and paused while jobs record their own runs."""

import os
import shutil
import signal

import pytest

from fairq import Client
from fairq.runtime.tools import holder

from ..support.mariadb import MariaDB
from ..support.processes import ADMIN_TOKEN, Deployment
from ..support.programs import require
from ..support.waiting import free_port, is_alive, read_pids, stubborn_tree, until

pytestmark = pytest.mark.services

FIRST_TRY_ONLY = '[ "$FAIRQ_ATTEMPT" = 1 ] || exit 0; '


def recording(runs, count):
    return {"command": f"echo $FAIRQ_JOB_ID >> {runs}; echo out; sleep 0.05", "count": count}


def assert_each_ran_once(deployment, batch, runs, count):
    assert Client(deployment.url, ADMIN_TOKEN).wait(batch, 120).counts["Success"] == count
    assert sorted(read_pids(runs)) == list(range(1, count + 1))
    assert {deployment.admin.log(batch, job) for job in range(1, count + 1)} == {b"out\n"}
    deployment.assert_consistent()


@pytest.mark.both_databases
def test_killing_the_server_reruns_nothing_and_loses_nothing(deployment, tmp_path):
    deployment.start_server().start_worker(cores=8)
    batch = deployment.admin.submit(recording(runs := tmp_path / "runs", 150))
    for progress in (10, 50, 90):
        read_pids(runs, progress)
        deployment.server.kill()
        deployment.server.wait()
        deployment.start_server()
    assert_each_ran_once(deployment, batch, runs, 150)


def test_killing_the_database_reruns_nothing_and_loses_nothing(tmp_path):
    require("mariadbd")
    with MariaDB() as mariadb, Deployment(tmp_path, mariadb.new_database()) as deployment:
        deployment.start_server().start_worker(cores=8)
        batch = deployment.admin.submit(recording(runs := tmp_path / "runs", 150))
        read_pids(runs, 30)
        mariadb.kill()
        reply = deployment.admin.send("POST", "/batches", {"jobs": []})
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        mariadb.start()
        # The lock went with the database, which the server may notice only at its next renewal.
        until(lambda: "now leads" in deployment.server.output.read_text())
        assert_each_ran_once(deployment, batch, runs, 150)


def test_a_killed_worker_leaves_no_process_and_its_jobs_finish_elsewhere(deployment, tmp_path):
    admin = deployment.start_server("--instance-timeout", "3").admin
    doomed = deployment.start_worker()
    batch = admin.submit({"command": FIRST_TRY_ONLY + stubborn_tree(tmp_path / "pids")})
    tree = read_pids(tmp_path / "pids")
    heir = deployment.start_worker()
    doomed.kill()
    until(lambda: not any(map(is_alive, tree)))
    assert admin.wait(batch)["state"] == "Success"
    attempts = [(a["instance"], a["reason"]) for a in admin.job(batch)["attempts"]]
    assert attempts == [(doomed.name, "lost"), (heir.name, "exited")]
    assert admin.instance(doomed.name)["state"] == "Gone"
    deployment.assert_consistent()


def test_a_worker_that_returns_has_its_orphans_stopped_and_its_results_ignored(
    deployment, tmp_path
):
    admin = deployment.start_server("--instance-timeout", "3").admin
    sleeper = deployment.start_worker(cores=2)
    gate, late = tmp_path / "gate", tmp_path / "late"
    fails_late = f"echo $$ > {late}; until [ -e {gate} ]; do sleep 0.01; done; seq 9999; exit 9"
    batch = admin.submit(
        {"command": FIRST_TRY_ONLY + stubborn_tree(tmp_path / "pids")},
        {"command": FIRST_TRY_ONLY + fails_late},
    )
    tree, [late_pid] = read_pids(tmp_path / "pids"), read_pids(late, 1)
    sleeper.send_signal(signal.SIGSTOP)
    gate.touch()
    until(lambda: not is_alive(late_pid))
    deployment.start_worker(cores=1)
    assert admin.wait(batch)["state"] == "Success"
    before = [admin.job(batch, 1), admin.job(batch, 2)]
    assert all(map(is_alive, tree))

    sleeper.send_signal(signal.SIGCONT)
    assert admin.run(command="true", cpu=2)["attempts"][0]["instance"] == sleeper.name
    assert not any(map(is_alive, tree))
    assert [admin.job(batch, 1), admin.job(batch, 2)] == before
    deployment.assert_consistent()


def test_a_worker_that_is_stopped_hands_its_jobs_back(deployment, tmp_path):
    admin = deployment.start_server().admin
    leaver = deployment.start_worker()
    batch = admin.submit({"command": FIRST_TRY_ONLY + stubborn_tree(tmp_path / "pids")})
    read_pids(tmp_path / "pids")
    leaver.send_signal(signal.SIGINT)
    assert leaver.wait(60) == 0
    until(lambda: admin.instance(leaver.name)["state"] == "Gone")
    assert admin.job(batch)["attempts"][0]["reason"] == "interrupted"
    deployment.start_worker()
    assert admin.wait(batch)["state"] == "Success"


def test_fairq_up_adopts_the_worker_that_outlived_it(deployment, tmp_path):
    deployment.start_server("--cores", "8", command="up")
    batch = deployment.admin.submit(recording(runs := tmp_path / "runs", 100))
    read_pids(runs, 10)
    deployment.server.kill()
    deployment.server.wait()
    deployment.start_server("--cores", "8", command="up")
    assert_each_ran_once(deployment, batch, runs, 100)
    worker = int((tmp_path / "state/fairq/worker.lock").read_text().split()[0])
    deployment.server.terminate()
    assert deployment.server.wait(60) == 0
    until(lambda: not is_alive(worker))


@pytest.mark.parametrize("clash", ["port", "database", "unreachable"])
def test_a_server_that_cannot_start_says_why_in_one_line(shared, tmp_path, clash):
    same_key = ["--secret-key-file", shared.directory / "state/fairq/secret-key"]
    flags, cause = {
        "port": (["--port", shared.port], "is already in use"),
        "database": (["--port", 0, "--db", shared.db, *same_key], "another fairq server"),
        "unreachable": (
            ["--db", f"mysql://u:hunter2@127.0.0.1:{free_port()}/x"],
            "Connection refused",
        ),
    }[clash]
    result = shared.cli("up", "--dir", tmp_path / "second", *flags)
    [line] = [line for line in result.stderr.splitlines() if " INFO " not in line]
    assert result.returncode == 1
    assert cause in line
    assert "hunter2" not in line


def test_a_result_left_for_a_deleted_database_keeps_no_new_job_of_its_id_from_running(tmp_path):
    state = tmp_path / "state"
    with Deployment(tmp_path) as deployment:
        deployment.env["TMPDIR"] = str(tmp_path)
        deployment.start_server(command="up")
        deployment.admin.submit({"command": f"echo $$ > {tmp_path}/pid; exec sleep 600"})
        [job] = read_pids(tmp_path / "pid", 1)
        worker, _ = holder(state / "fairq/worker.lock")
        deployment.server.kill()
        deployment.server.wait()
        for pid in (job, worker):
            os.kill(pid, signal.SIGKILL)
            until(lambda pid=pid: not is_alive(pid))
        shutil.rmtree(state)
        deployment.start_server(command="up")
        until(lambda: " joined " in deployment.server.output.read_text())
        until(lambda: deployment.admin.live("default"))
        batch = deployment.admin.submit({"command": "echo new"})
        assert deployment.admin.wait(batch)["state"] == "Success"
        assert deployment.admin.log(batch) == b"new\n"
