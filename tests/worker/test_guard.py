"""A job gets nothing of its worker's. Every address here is in a network namespace of our own."""

import http.server
import os
import re
import socket
import subprocess
import threading

import pytest

from fairq.client.sessions import _is_of_our_processes

from ..support.networks import ip, private_network
from ..support.processes import FAIRQ, Deployment
from ..support.programs import require
from ..support.waiting import until

PYTHON = "/usr/bin/python3"
DIAL = """
import errno, socket, sys
own = socket.create_server(("127.0.0.1", 7001))
for place in sys.argv[1:]:
    host, _, port = place.rpartition(":")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as s:
        print(errno.errorcode.get(s.connect_ex((host, int(port))), "in"))
try:
    socket.socket().sendto(b"GET /", socket.MSG_FASTOPEN, ("127.0.0.1", 8000))
except OSError as error:
    print(errno.errorcode[error.errno])
"""


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"page")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def cluster(tmp_path):
    require("bwrap", PYTHON)
    with private_network(), Deployment(tmp_path) as made:
        ip("addr add 169.254.7.7/32 dev lo", "addr add 10.77.0.1/32 dev lo")
        with http.server.ThreadingHTTPServer(("", 8000), Page) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            made.ann = made.start_server().user("ann")
            yield made
            server.shutdown()


def test_a_sandbox_reaches_only_its_own_on_loopback(cluster):
    cluster.start_worker("--runtime=sandbox", "--allow-address=127.0.0.5:8000", trust=False)
    expected = {
        "127.0.0.1:8000": "EACCES",
        "127.9.9.9:8000": "EACCES",
        "0.0.0.0:8000": "EACCES",
        "::ffff:127.0.0.1:8000": "EACCES",
        "169.254.7.7:8000": "EACCES",
        "127.0.0.1:7002": "ECONNREFUSED",
        "10.77.0.1:7002": "ECONNREFUSED",
        "10.77.0.1:8000": "in",
        "127.0.0.1:7001": "in",
        "127.0.0.5:8000": "in",
        f"127.0.0.1:{cluster.port}": "in",
    }
    command = [PYTHON, "-c", DIAL, *expected]
    said = [*expected.values(), "ENOTSUP"]
    assert cluster.ann.run(command=command, network="host")["log"].decode().split() == said

    failed = cluster.ann.run(command=["bash", "-c", "echo > /dev/tcp/127.0.0.1/8000"])
    assert "kept it from the worker's 127.0.0.1:8000" in failed["error"]

    batch = cluster.ann.submit({"command": "echo; exec sleep 600"})
    until(lambda: cluster.ann.log(batch))
    entered = cluster.cli("exec", batch, "--", *command, env=cluster.client_env(cluster.ann.token))
    assert entered.stdout.split() == said, entered.stderr


def test_nor_do_its_copies(cluster):
    cluster.start_worker("--runtime=sandbox", trust=False)
    for host, state in (("127.0.0.1", "Error"), ("169.254.7.7", "Error"), ("10.77.0.1", "Success")):
        copies = {"inputs": [{"from": f"http://{host}:8000/x", "to": "x"}]}
        job = cluster.ann.run(command="cat x", outputs=[{"from": "x", "to": "batch:x"}], **copies)
        assert job["state"] == state, job
        assert state == "Success" or "denied" in job["error"]


def test_a_gang_finds_its_peers_and_nothing_else(cluster):
    for number in (2, 3):
        cluster.start_worker("--runtime=sandbox", f"--address=127.0.0.{number}", trust=False)
    script = """
import os, socket
place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
assert socket.socket().connect_ex(("127.0.0.1", 8000))
if os.environ["FAIRQ_NODE_RANK"] == "0":
    print(socket.create_server(place).accept()[0].recv(2))
else:
    while (peer := socket.socket()).connect_ex(place): pass
    peer.send(b"hi")"""
    job = cluster.ann.run(command=[PYTHON, "-c", script], nodes=2)
    assert (job["state"], job["log"]) == ("Success", b"b'hi'\n")


def test_a_machine_that_cannot_guard_says_so(cluster):
    """Under another name, this machine is one for which there is no filter."""
    require("setarch")
    doctor = cluster.cli("linux32", FAIRQ, "doctor", program="setarch").stdout
    assert re.search("NO +loopback closed.*no filter for", doctor)
    assert re.search("yes +loopback closed|without Landlock", cluster.cli("doctor").stdout)
    env = cluster.client_env(cluster.worker_token())
    worker = cluster.spawn("setarch", "linux32", FAIRQ, "worker", env=env)
    until(lambda: "a sandboxed job can reach this machine's loopback" in worker.output.read_text())


@pytest.mark.parametrize("flags", [[], ["--share=proxy-login"]], ids=str)
def test_a_proxys_password_is_passed_on_only_if_the_operator_says_so(tmp_path, flags):
    with Deployment(tmp_path) as cluster:
        admin = cluster.start_server().admin
        cluster.env["https_proxy"] = "http://me:pass/word@127.0.0.1:9"
        cluster.start_worker(*flags)
        said = admin.run(command="echo $https_proxy; echo $https_proxy | rev")["log"].split()
    given = cluster.env["https_proxy"].encode() if flags else b"http://127.0.0.1:9"
    assert said == [given.replace(b"pass/word", b"***"), given[::-1]]


def test_forward_serves_only_the_account_that_ran_it(cluster):
    cluster.start_worker()
    batch = cluster.admin.submit(
        {"command": [PYTHON, "-m", "http.server", "-b", "127.0.0.1", "7003"]}
    )
    until(lambda: b"Serving" in cluster.admin.log(batch))
    forwarding = cluster.spawn(FAIRQ, "forward", batch, "7004:7003", env=cluster.client_env())
    until(lambda: "leads" in forwarding.output.read_text())
    fetch = [PYTHON, "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:7004')"]
    codes = [subprocess.run(fetch, user=uid, cwd="/").returncode for uid in (os.getuid(), 65534)]
    assert codes == [0, 1]
    until(lambda: "from another account" in forwarding.output.read_text())


def test_where_there_is_no_proc_our_own_processes_are_asked():
    with http.server.HTTPServer(("127.0.0.1", 0), Page) as server:
        with socket.create_connection(own := server.server_address) as ours:
            assert _is_of_our_processes(ours.getsockname(), own)
        assert not _is_of_our_processes(("127.0.0.1", 1), own)
