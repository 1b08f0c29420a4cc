"""Elastic pools on the local provider, and what operators do to instances."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from fairq.runtime.tools import holder

from ..support.processes import FAIRQ
from ..support.programs import ROOT
from ..support.providers import Engine, EveryProvider
from ..support.waiting import until

pytestmark = pytest.mark.services

LOCAL = {"kind": "local"}


def locks(deployment):
    return {lock.stem: lock for lock in deployment.directory.glob("state/fairq/instances/*/*.lock")}


def pid_of(deployment, name):
    return holder(locks(deployment)[name])[0]


@pytest.fixture
def engine():
    return Engine(LOCAL, lambda cluster, name: os.kill(pid_of(cluster, name), signal.SIGKILL))


class TestLocal(EveryProvider):
    def test_an_instances_token_serves_one_worker_once(self, cluster):
        cluster.cli("pool", "apply", "-f", ROOT / "deploy/pools/local.yaml", "--workers", 1)
        until(lambda: [i["state"] for i in cluster.admin.live("extra").values()] == ["Active"])
        [name] = cluster.admin.live("extra")
        variables = Path(f"/proc/{pid_of(cluster, name)}/environ").read_text().split("\0")
        [token] = [text.partition("=")[2] for text in variables if text.startswith("FAIRQ_")]
        again = ("worker", "--name", name)
        assert "one worker" in cluster.cli(*again, env=cluster.client_env(token)).stderr
        cluster.cli("pool", "apply", "extra", "--workers", 0)
        until(lambda: not locks(cluster))
        assert "refused this worker" in cluster.cli(*again, env=cluster.client_env(token)).stderr


def test_a_private_job_survives_failed_boots_and_a_restart(deployment, tmp_path):
    admin, gate = deployment.start_server("--instance-timeout", "3s").admin, tmp_path / "gate"
    script = f'''
        [ -e {tmp_path}/failed ] || {{ touch {tmp_path}/failed; echo oops; exit 1; }}
        until [ -e {gate} ]; do sleep 0.1; done; exec {FAIRQ} "$@"'''
    pool = {"provider": LOCAL | {"command": ["sh", "-c", script, "-"]}, "private": True}
    admin.call("PUT", "/pools/p", pool)
    job = {"command": "true", "pool": "p", "cpu": 3, "max_attempts": 1}
    batch = admin.submit(job)
    [failed] = until(lambda: [i for i in admin.get("/instances")["instances"] if i["reason"]])
    assert admin.send("GET", f"/instances/{failed['name']}/log").body.startswith(b"oops\n")
    cancelled = admin.submit(job)
    [booting] = until(lambda: admin.live("p").values())
    assert (booting["job"], booting["cores"]) == (f"{batch}.1", 3)
    until(lambda: (lock := locks(deployment).get(booting["name"])) and holder(lock))

    deployment.server.kill()
    deployment.server.wait()
    deployment.start_server("--instance-timeout", "3s")
    assert admin.job(batch)["waiting"]["reason"] == "booting"
    assert booting["name"] in deployment.cli("why", batch).stdout
    until(lambda: admin.states(cancelled) == ["Creating"] and len(locks(deployment)) == 2)
    admin.call("POST", f"/batches/{cancelled}/cancel")
    until(lambda: list(locks(deployment)) == [booting["name"]])
    gate.touch()
    assert admin.wait(batch)["state"] == "Success"
    assert [attempt["instance"] for attempt in admin.job(batch)["attempts"]] == [booting["name"]]
    until(lambda: not locks(deployment))
    deployment.assert_consistent()


def test_nothing_leaks_from_a_faulty_provider_and_a_killed_server(deployment):
    def start():
        faulty = ROOT / "tests/support/faulty_server.py"
        deployment.start_server("--instance-timeout", "3s", program=(sys.executable, faulty))

    deployment.env["FAULT"] = "hang"
    start()
    admin = deployment.admin
    # Its workers never connect, and would never go by themselves.
    stuck = LOCAL | {"command": ["sh", "-c", "exec sleep 600"]}
    admin.call("PUT", "/pools/p", {"provider": stuck, "idle_timeout": 1, "max_instances": 2})
    batch = admin.submit({"command": "true", "count": 5, "pool": "p"})
    until(lambda: len(locks(deployment)) == 2)
    deployment.server.kill()
    deployment.server.wait()
    del deployment.env["FAULT"]
    start()
    admin.call("PUT", "/pools/p", {"provider": LOCAL})
    until(lambda: "could not delete" in deployment.server.output.read_text())
    deployment.server.kill()  # Between deciding to delete them, and having done so.
    deployment.server.wait()
    start()
    assert admin.wait(batch)["state"] == "Success"
    until(lambda: not (admin.live("p") or locks(deployment)))
    metrics = admin.send("GET", "//metrics").body.decode()
    assert re.search(r'provider_errors_total{call="delete",kind="local"} [1-9]', metrics)


def test_sigterm_drains_a_worker_and_a_second_stops_it_at_no_cost(deployment, tmp_path):
    admin = deployment.start_server().admin
    os.mkfifo(gate := tmp_path / "gate")
    patient, hasty = (deployment.start_worker(cores=1, name=name) for name in ("a", "b"))
    second_time = {"command": "[ $FAIRQ_ATTEMPT = 2 ] || sleep 600", "max_attempts": 2}
    batch = admin.submit({"command": f"cat {gate}"}, second_time, {"command": "true"})
    for worker in (patient, hasty):
        worker.terminate()
        until(lambda worker=worker: admin.instance(worker.name)["state"] == "Draining")
    assert admin.states(batch) == ["Running", "Running", "Ready"]
    gate.write_text("")
    hasty.terminate()
    assert (patient.wait(), hasty.wait()) == (0, 0)
    assert admin.states(batch) == ["Success", "Ready", "Ready"]
    assert admin.job(batch, 2)["attempts"][0]["reason"] == "interrupted"
    until(lambda: not admin.live("default"))


def test_a_worker_takes_nothing_that_outlasts_it_and_drains_before_its_end(deployment):
    admin = deployment.start_server().admin
    batches = [admin.submit({"command": "true", "timeout": timeout}) for timeout in (60, 0.5)]
    assert deployment.start_worker("--lifetime", "5s").wait() == 0
    assert [admin.job(batch)["n_attempts"] for batch in batches] == [0, 1]


def test_draining_undraining_and_deleting(shared):
    admin, worker = shared.admin, shared.worker
    for kind, name in (("instance", "w"), ("pool", "default")):
        shared.cli(kind, "drain", name, check=True)
        batch = admin.submit({"command": "true"})
        assert admin.job(batch)["waiting"]["reason"] == "no_instances"
        assert admin.instance("w")["state"] == "Draining"
        shared.cli(kind, "undrain", name, check=True)
        admin.wait(batch)
    batch = admin.submit({"command": "sleep 600"})
    shared.cli("instance", "delete", "w", check=True)
    assert (worker.wait(), admin.states(batch)) == (0, ["Ready"])
    shared.assert_consistent()


def test_a_pool_can_be_kept_to_users_and_projects(shared):
    admin = shared.admin
    alice, bob = shared.user("alice"), shared.user("bob")
    admin.call("PUT", "/projects/lab", {"members": ["bob"]})
    admin.call("PUT", "/pools/p", {"users": ["alice"], "projects": ["lab"]})

    def status(user, project):
        jobs = [{"command": "true", "pool": "p"}]
        return user.send("POST", "/batches", {"jobs": jobs, "project": project}).status

    assert [status(alice, "default"), status(bob, "default"), status(bob, "lab")] == [201, 403, 201]
    for bad in ({"private": True}, {"min_instances": 99}, {"provider": {"kind": "kubernetes"}}):
        assert admin.send("PUT", "/pools/p", bad).status == 422
