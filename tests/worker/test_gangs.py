"""Gangs, named resources and warnings, under real workers."""

import socket

import pytest

from fairq import Client
from fairq.core.jobs.gangs import PORTS

from ..support.processes import Deployment
from ..support.waiting import until

WAIT_FOR = "until [ -e {} ]; do sleep 0.05; done"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, db_kind, new_database):
    with Deployment(tmp_path_factory.mktemp("gangs"), new_database(db_kind)) as made:
        made.start_server()
        made.start_worker("--address", "127.0.0.1", "--resource", "nvme=1", name="a")
        made.start_worker("--address", "127.0.0.2", "--gpus", "1", name="b")
        made.ann = made.user("ann")
        made.there = {"env": made.client_env(made.ann.token)}
        yield made
        made.assert_consistent()


def test_members_know_each_other_and_each_has_its_log_and_outputs(cluster):
    ann = cluster.ann
    command = """echo $FAIRQ_NODE_RANK | tee own > first
        echo $FAIRQ_NODES $FAIRQ_HOSTS $MASTER_ADDR $MASTER_PORT; seq ${FAIRQ_NODE_RANK}0000"""
    outputs = [{"from": "own", "to": "batch:$FAIRQ_NODE_RANK"}, {"from": "first", "to": "batch:f"}]
    batch = ann.submit({"command": command, "nodes": 2, "outputs": outputs})
    assert ann.wait(batch)["state"] == "Success"
    first, second = (ann.log(batch, query=f"node={node}").splitlines() for node in (0, 1))
    hosts = [node["address"] for node in ann.job(batch)["attempts"][0]["nodes"]]
    assert first[0].decode().split()[:3] == ["2", ",".join(hosts), hosts[0]]
    assert (first, len(second)) == (second[:1], 10_001)
    stored = [ann.send("GET", f"/batches/{batch}/files/{name}").body for name in "01f"]
    assert stored == [b"0\n", b"1\n", b"0\n"]
    assert ann.send("GET", f"/batches/{batch}/jobs/1/log?node=2").status == 404
    merged = cluster.cli("logs", batch, "--tail=1", **cluster.there).stdout
    assert merged == f"[0] {first[0].decode()}\n[1] 10000\n"
    assert Client(cluster.url, ann.token).log(batch, tail=1, node=1) == b"10000\n"


def test_one_failure_ends_all_and_all_are_retried(cluster):
    command = "echo try $FAIRQ_ATTEMPT; [ $FAIRQ_NODE_RANK = 0 ] && exec sleep 600; exit 4"
    ran = cluster.cli("run", "--nodes=2", "--retries=1", command, **cluster.there)
    assert (ran.returncode, ran.stderr.endswith("node 1: exit code 4\n")) == (4, True)
    assert {"[1] try 1", "[1] try 2"} <= set(ran.stdout.splitlines())


def test_a_restart_of_the_server_disturbs_no_gang_and_no_shared_device(cluster, tmp_path):
    ann, wait = cluster.ann, WAIT_FOR.format(tmp_path / "end")
    half = {"command": wait, "gpus": 0.5}
    batch = ann.submit({"command": f"echo; [ $FAIRQ_NODE_RANK = 0 ] || {wait}", "nodes": 2}, half)
    until(lambda: [a for a in ann.job(batch)["attempts"] if a["nodes"][0]["reason"]])
    cluster.server.kill()
    cluster.server.wait()
    cluster.start_server()
    assert ann.run(command="echo $CUDA_VISIBLE_DEVICES", gpus=0.5)["log"] == b"0\n"
    (tmp_path / "end").touch()
    assert (ann.wait(batch)["state"], ann.job(batch)["n_attempts"]) == ("Success", 1)


def test_a_port_that_is_taken_is_not_given_out(cluster):
    ann, job = cluster.ann, {"command": "echo $MASTER_PORT", "nodes": 2}
    batch = ann.submit(job, held=True)
    with socket.create_server(("127.0.0.1", PORTS[(batch * 10**8 + 1) * 7 % len(PORTS)])) as taken:
        ann.call("POST", f"/batches/{batch}/release")
        assert ann.wait(batch)["state"] == "Success"
        assert int(ann.log(batch)) != taken.getsockname()[1]


def test_named_resources_of_a_worker_and_of_the_pool(cluster, tmp_path):
    cluster.cli("pool", "set", "default", "--resource", "matlab=2", check=True)
    flags = ("--count=3", "--resource=matlab", WAIT_FOR.format(tmp_path / "end"))
    batch = int(cluster.cli("submit", *flags, check=True, **cluster.there).stdout)
    assert cluster.ann.counts(batch) == {"Running": 2, "Ready": 1}
    [attempt] = cluster.ann.run(command="true", resources={"nvme": 1})["attempts"]
    assert attempt["instance"] == "a"
    (tmp_path / "end").touch()
    assert cluster.ann.wait(batch)["state"] == "Success"
    refusal = cluster.ann.send(
        "POST", "/batches", {"jobs": [{"command": "x", "resources": {"matlab": 3}}]}
    )
    assert "asks for 3 matlab in all, and pool default has 2" in refusal.json["detail"]


SAVES = """cd . && sh -c 'trap "echo saved; exit $0" USR1; echo up
    while sleep 0.05; do :; done' {}; exit $?"""


def test_a_warning_reaches_the_process_that_handles_it_and_not_its_shell(cluster):
    signal = {"name": "SIGUSR1", "before": "598s"}
    job = cluster.ann.run(command=SAVES.format(7), timeout="10m", signal=signal)
    assert (job["exit_code"], job["n_attempts"]) == (7, 1)
    assert job["log"] == b"up\nfairq: warned the job with SIGUSR1\nsaved\n"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("code", [0, 1])
@pytest.mark.services
def test_a_job_that_is_warned_of_its_instances_end_goes_on_elsewhere(cluster, code):
    ann, ending = cluster.ann, f"with{code}"
    command = f"[ $FAIRQ_ATTEMPT -ge 2 ] && exit; {SAVES.format(code)}"
    job = {"command": command, "signal": {"name": "USR1", "before": "55s"}}
    batch = ann.submit(job | {"labels": {"ending": ending}})
    cluster.start_worker("--label", f"ending={ending}", "--lifetime", "58s")
    assert ann.wait(batch)["state"] == "Success"
    assert ann.log(batch, query="attempt=1").endswith(b"saved\n")
    assert ann.job(batch)["attempts"][0]["reason"] == "interrupted"
