"""Several servers on one MariaDB."""

import contextlib
import gzip
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from fairq import Client

from ..support.processes import ADMIN_TOKEN, FAIRQ, Api, Deployment
from ..support.terminals import Terminal
from ..support.waiting import read_pids, until

pytestmark = pytest.mark.services

LEASE = ("--lease", "2s")


class Server(NamedTuple):
    process: object
    api: Api

    @property
    def url(self):
        return f"http://127.0.0.1:{self.api.port}"

    @property
    def metrics(self):
        return self.api.send("GET", "//metrics").body.decode()

    @property
    def leads(self):
        return "fairq_leader 1.0" in self.metrics


@pytest.fixture
def cluster(tmp_path, mariadb_server):
    with Deployment(tmp_path, mariadb_server.new_database()) as made:
        made.first, made.second = start(made), start(made)
        made.urls = f"{made.first.url},{made.second.url}"
        yield made


def start(cluster, port=0):
    cluster.port = port
    return Server(cluster.start_server(*LEASE).server, cluster.admin)


def test_a_follower_serves_all_of_the_api_and_counts_nothing(cluster, tmp_path):
    api = cluster.second.api
    cluster.start_worker()
    os.mkfifo(gate := tmp_path / "gate")
    files = {"outputs": [{"from": "f", "to": "batch:f"}]}
    batch = api.submit({"command": f"echo first; cat {gate}; seq 99999 > f", **files})
    with api.open("GET", f"/batches/{batch}/jobs/1/log?follow=true") as log:
        assert log.readline() == b"first\n"
        gate.write_text("second")
        assert log.read() == b"second"
    assert api.wait(batch)["state"] == "Success"
    assert api.send("GET", f"/batches/{batch}/files/f").body.endswith(b"\n99999\n")
    packed = api.send("POST", "/batches", gzip.compress(b"{}"), {"Content-Encoding": "gzip"})
    assert (packed.status, Api(api.port, "wrong").send("GET", "/me").status) == (201, 401)
    assert (cluster.first.leads, "fairq_jobs{" in cluster.second.metrics) == (True, False)
    assert "a user's token" in cluster.cli("worker").stderr


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["crash", "pause"])
def test_another_takes_over_and_nothing_runs_twice(cluster, tmp_path, fault):
    first, second, runs = cluster.first, cluster.second, tmp_path / "runs"
    cluster.start_worker(urls=cluster.urls)
    batch = first.api.submit({"command": f"echo $FAIRQ_JOB_ID >> {runs}; sleep 0.1", "count": 200})
    with ThreadPoolExecutor() as background:
        clients = (Client(urls, ADMIN_TOKEN) for urls in (second.url, cluster.urls))
        waits = [background.submit(client.wait, batch) for client in clients]
        read_pids(runs, 20)
        first.process.send_signal(fault)
        assert [wait.result().counts["Success"] for wait in waits] == [200, 200]
        assert second.leads
        if fault == signal.SIGSTOP:
            first.process.send_signal(signal.SIGCONT)
            until(lambda: not first.leads and first.api.send("GET", "/me").status == 200)
    assert sorted(read_pids(runs)) == list(range(1, 201))
    cluster.assert_consistent()


def test_a_gang_and_a_shell_outlast_a_failover(cluster, tmp_path):
    urls, api = f"{cluster.second.url},{cluster.first.url}", cluster.second.api
    for _ in range(2):
        cluster.start_worker("--address", "127.0.0.1", urls=urls)
    gang = api.submit({"command": f"until [ -e {tmp_path}/end ]; do sleep 0.1; done", "nodes": 2})
    with Terminal(cluster, cluster.client_env(), "run", "--pty", "sh") as terminal:
        terminal.type("kept=yes\n")
        assert terminal.ask("echo through a follower") == "through a follower"
        cluster.first.process.kill()
        until(lambda: not terminal.is_raw)
        assert terminal.ask(f"touch {tmp_path}/end; echo $kept") == "yes"
    assert (api.wait(gang)["state"], api.job(gang)["n_attempts"]) == ("Success", 1)


def test_a_worker_takes_no_orders_from_a_leader_of_an_earlier_term(tmp_path):
    with Deployment(tmp_path / "old") as old, Deployment(tmp_path / "new") as new:
        # Two servers on copies of one database: the earlier cannot learn that it was replaced.
        token = old.start_server().worker_token()
        old.cli("admin", "backup", tmp_path / "copy", check=True)
        new.cli("admin", "restore", tmp_path / "copy", check=True)
        urls = f"{new.start_server().url},{old.url}"
        worker = old.spawn(FAIRQ, "worker", "--url", urls, "--token", token)
        new.admin.run(command="true")
        old.admin.submit({"command": f"touch {tmp_path}/ran"})
        new.server.kill()
        until(lambda: f"{old.url} was replaced as the leader" in worker.output.read_text())
        assert f"joined {old.url}" not in worker.output.read_text()
        assert not (tmp_path / "ran").exists()


def test_a_rolling_restart_under_load_fails_no_call(cluster):
    cluster.start_worker(urls=cluster.urls)
    client, stop, batches = Client(cluster.urls, ADMIN_TOKEN), threading.Event(), []

    def work():
        while not stop.is_set():
            batch = client.wait(client.submit([{"command": "echo hi"}]))
            assert (client.log(batch), client.job(batch).n_attempts) == (b"hi\n", 1)
            batches.append(batch.id)

    def progress():
        done = len(batches)
        until(lambda: len(batches) > done + 10 or any(thread.done() for thread in threads))

    with ThreadPoolExecutor() as background:
        threads = [background.submit(work) for _ in range(4)]
        try:
            for server in (cluster.first, cluster.second):
                progress()
                server.process.terminate()
                assert server.process.wait() == 0
                assert "Traceback" not in server.process.output.read_text()
                start(cluster, server.api.port)
            progress()
        finally:
            stop.set()
    assert [thread.result() for thread in threads] == [None] * 4
    assert sorted(batches) == sorted(batch.id for batch in client.batches())


def test_sigterm_ends_waits_with_503_and_finishes_what_is_in_flight(cluster):
    api = cluster.first.api
    batch = api.submit({"command": "true"})
    with ThreadPoolExecutor() as background, api.begin("POST", "/batches", length=2) as upload:
        waiting = background.submit(api.send, "GET", f"/batches/{batch}?wait=600")
        until(lambda: re.search('name="batch_status"} [1-9]', cluster.first.metrics))
        cluster.first.process.terminate()
        for reply in (waiting.result(), api.send("GET", "/me")):
            assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        upload.sendall(b"{}")
        assert upload.recv(100).startswith(b"HTTP/1.1 201")
    until(lambda: cluster.second.leads)


def test_a_server_with_another_key_says_so_and_still_knows_a_repeat(cluster, tmp_path):
    assert "last leader" not in cluster.second.process.output.read_text()
    cluster.second.process.kill()
    cluster.port = 0
    cluster.start_server(*LEASE, "--secret-key-file", tmp_path / "another")
    assert "--secret-key-file is not the last leader's" in cluster.server.output.read_text()
    call = ("POST", "/batches?", {"jobs": []}, {"Idempotency-Key": "once"})
    first = cluster.first.api.send(*call)
    assert cluster.admin.send(*call).body == first.body
    cluster.first.process.kill()
    until(lambda: cluster.admin.send("GET", "/me").status == 200)
    assert cluster.admin.send(*call).body == first.body


@pytest.mark.parametrize("way", ["by a follower", "to the leader first"])
def test_streams_leave_a_leader_that_is_paused(cluster, tmp_path, way):
    cluster.start_worker(urls=cluster.urls)
    urls = cluster.second.url if way == "by a follower" else cluster.urls
    os.mkfifo(gate := tmp_path / "gate")
    batch = cluster.admin.submit({"command": f"echo first; cat {gate}"})
    env = cluster.client_env() | {"FAIRQ_URL": urls}
    following = cluster.spawn(FAIRQ, "logs", "-f", f"{batch}.1", env=env)
    until(following.output.read_text)
    with cluster.second.api.begin("PUT", f"/batches/{batch}/files/f", 2**40) as upload:
        upload.sendall(bytes(2**20))
        cluster.first.process.send_signal(signal.SIGSTOP)
        upload.settimeout(0.5)
        with contextlib.suppress(OSError):  # Until every buffer on the way is full.
            while True:
                upload.sendall(bytes(2**20))
        until(lambda: cluster.second.leads)
    gate.write_text("second")
    assert (following.wait(60), following.output.read_text()) == (0, "first\nsecond")


def test_a_new_admin_token_holds_once_its_server_leads(cluster):
    cluster.second.process.kill()
    cluster.env["FAIRQ_ADMIN_TOKEN"] = new = "another-admin-token-for-tests"
    port = start(cluster).api.port
    cluster.first.process.terminate()
    until(lambda: Api(port, new).send("GET", "/me").status == 200)
    assert Api(port, ADMIN_TOKEN).send("GET", "/me").status == 401
