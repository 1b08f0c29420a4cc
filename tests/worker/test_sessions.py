"""`run --pty`, `run --stdin`, `exec` and `forward`, as a user who is no admin."""

import hashlib
import os
import re
import subprocess
import sys
import urllib.request

import pytest

from fairq import Client, FairqError

from ..support.processes import FAIRQ, Deployment
from ..support.programs import ROOT, require
from ..support.terminals import Terminal
from ..support.waiting import free_port, until

RUNTIMES = ("process", "sandbox")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require("bwrap", "busybox")
    with Deployment(tmp_path_factory.mktemp("sessions")) as made:
        made.start_server()
        for runtime in RUNTIMES:
            made.start_worker("--runtime", runtime, "--label", f"runtime={runtime}")
        made.ann = made.user("ann")
        made.client, made.anns = Client(made.url, made.ann.token), made.client_env(made.ann.token)
        yield made


@pytest.fixture
def start(cluster):
    def start(runtime="process", command="sleep 600", **job):
        batch = cluster.ann.submit({"command": command, "labels": {"runtime": runtime}, **job})
        until(lambda: cluster.ann.job(batch)["n_attempts"])
        return batch

    yield start
    cluster.ann.call("POST", "/cancel", {"all": True})


def latest(cluster):
    return cluster.ann.get("/batches?limit=1")["batches"][0]["id"]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_shell_has_its_keys_its_size_and_ctrl_c(cluster, runtime):
    flags = ("--pty", "--label", f"runtime={runtime}", "--", "bash", "--norc")
    with Terminal(cluster, cluster.anns, "run", *flags) as terminal:
        assert terminal.ask("echo $TERM $(stty size)") == "vt100 30 100"
        terminal.resize(41, 133)
        until(lambda: terminal.ask("stty size") == "41 133")
        terminal.type("sh -c 'echo busy$((6 * 7)); exec sleep 600'\n")
        terminal.expect("busy42")
        terminal.type("\x03")
        terminal.expect(r"\^C")
        terminal.type("exit $?\n")
        assert (terminal.process.wait(60), terminal.is_raw) == (130, False)


def test_a_quick_command_on_a_terminal_loses_no_output(cluster):
    ran = cluster.cli("run", "--pty", "seq", 20_000, env=cluster.anns, stdin=subprocess.DEVNULL)
    assert (ran.returncode, ran.stdout.split()) == (0, [str(n + 1) for n in range(20_000)])
    missing = cluster.cli("run", "--pty", "--cwd=/none", "true", env=cluster.anns, input="")
    assert (missing.returncode, "/none" in missing.stderr) == (1, True)


def test_a_pipe_arrives_whole_or_the_job_is_an_error(cluster):
    text = os.urandom(3 * 2**20).hex()
    ran = cluster.cli("run", "--stdin", "sha256sum", env=cluster.anns, input=text)
    assert ran.stdout.split()[0] == hashlib.sha256(text.encode()).hexdigest()
    assert (
        cluster.cli("run", "--stdin", "head -c 3", env=cluster.anns, input=text).stdout == text[:3]
    )

    cut = cluster.spawn(FAIRQ, "run", "--stdin", "cat", env=cluster.anns, stdin=subprocess.PIPE)
    with cut.stdin:
        os.write(cut.stdin.fileno(), b"the first half\n")
        until(lambda: "half" in cut.output.read_text())
        cut.kill()
        cluster.ann.wait(batch := latest(cluster))
    job = cluster.ann.job(batch)
    assert (job["state"], job["error"]) == (
        "Error",
        "the connection broke before all its input had come",
    )


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_exec_sees_what_the_job_sees_and_no_more(cluster, start, runtime):
    look = """id; umask; pwd; echo $MINE $TMPDIR; ls / /proc/self/fd
        grep ^Cap[EP] /proc/self/status
        cd /proc/self/ns; readlink mnt pid ipc user; grep memory /proc/self/cgroup"""
    job = {"env": {"MINE": "x"}, "umask": "027", "memory": "99Mi"}
    batch = start(runtime, f"{look}; echo end; sleep 600", **job)
    expected = until(
        lambda: cluster.ann.log(batch).partition(b"end\n")[1] and cluster.ann.log(batch)
    )
    ran = cluster.client.exec(batch, 1, f"{look}; cat; echo oh >&2; exit 9", input=b"end\n")
    assert (ran.returncode, ran.stdout, ran.stderr) == (9, expected, b"oh\n")
    missing = cluster.client.exec(batch, 1, ["nonesuch", "x"])
    assert (missing.returncode, missing.stderr.split(b":")[1]) == (127, b" nonesuch")

    with Terminal(cluster, cluster.anns, "exec", batch) as terminal:
        assert terminal.ask("echo $MINE $(stty size)") == "x 30 100"
        cluster.ann.call("POST", f"/batches/{batch}/cancel")
        assert terminal.process.wait(60) != 0
    assert cluster.ann.wait(batch)["state"] == "Cancelled"


def test_exec_counts_against_the_jobs_memory_and_ends_with_its_client(cluster, start):
    batch = start(memory="64Mi")
    running = cluster.spawn(
        FAIRQ, "exec", batch, "echo $$; exec sleep 600", env=cluster.anns, stdin=subprocess.DEVNULL
    )
    pid = int(until(running.output.read_text))
    running.kill()
    until(lambda: not os.path.exists(f"/proc/{pid}"))
    cluster.cli(
        "exec", batch, "head -c 999M /dev/zero | tail | sleep 600", env=cluster.anns, input=""
    )
    cluster.ann.wait(batch)
    assert cluster.ann.job(batch)["attempts"][0]["out_of_memory"]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_page_comes_through_forward_and_only_from_the_job(cluster, start, runtime):
    port = free_port()
    batch = start(runtime, f"seq 300000 > page; exec busybox httpd -f -p 127.0.0.1:{port}")
    forwarding = cluster.spawn(FAIRQ, "forward", batch, f"0:{port}", env=cluster.anns)
    local = until(lambda: re.search(r"(127.0.0.1:\d+) leads", forwarding.output.read_text()))[1]
    until(lambda: not cluster.client.exec(batch, 1, f"busybox nc 127.0.0.1 {port}").returncode)
    with urllib.request.urlopen(f"http://{local}/page") as page:
        assert page.read().split() == [b"%d" % (n + 1) for n in range(300_000)]
    with (
        cluster.client.forward(batch, 1, port) as own,
        urllib.request.urlopen(f"http://127.0.0.1:{own}/page") as page,
    ):
        assert page.read(2) == b"1\n"
    with (
        pytest.raises(FairqError, match="none of its processes listens"),
        cluster.client.forward(batch, 1, cluster.port),
    ):
        pass
    cluster.ann.call("POST", f"/batches/{batch}/cancel")
    assert forwarding.wait(60) == 0


def test_only_the_owner_may_enter_or_an_admin_on_the_record(cluster, start):
    ben = cluster.user("ben")
    cluster.admin.call("PUT", "/projects/lab", {"members": ["ann", "ben"]})
    batch = cluster.ann.submit({"command": "sleep 600"}, project="lab")
    path, wanted = f"/batches/{batch}/jobs/1/sessions", {"kind": "exec", "command": ["id"]}
    assert (ben.job(batch)["state"], ben.send("POST", path, wanted).status) == ("Running", 403)
    ticket = cluster.ann.call("POST", path, wanted)["ticket"]
    assert [api.send("GET", f"/sessions/{ticket}").status for api in (ben, cluster.admin)] == [
        404
    ] * 2
    assert cluster.cli("exec", batch, "--", "echo", "hi", input="").stdout == "hi\n"
    [record] = cluster.admin.get("/requests?name=enter_job")["requests"]
    assert (record["user"], record["parameters"]["session"]["command"]) == ("admin", ["echo", "hi"])
    assert "has no node 1" in cluster.ann.send("POST", path, wanted | {"node": 1}).json["detail"]


@pytest.mark.sqlite_only
def test_a_session_can_be_asked_for_while_its_worker_is_being_greeted(deployment):
    worker = deployment.start_server().start_worker()
    batch = deployment.admin.submit({"command": "sleep 600"})
    assert until(lambda: deployment.cli("exec", f"{batch}.1", "true").returncode == 0)
    deployment.server.kill()
    deployment.server.wait()
    deployment.start_server(program=(sys.executable, ROOT / "tests/support/slow_greeter.py"))
    until(lambda: "greeting" in deployment.server.output.read_text())
    assert deployment.cli("exec", f"{batch}.1", "echo", "in").stdout == "in\n"
    assert worker.poll() is None
