"""A server beyond loopback, with default settings, in a network of its own."""

import json
import re
import ssl
import subprocess
import sys

import pytest

from fairq import Client
from fairq.driver.keyring import Keyring
from fairq.server.certificates import Authority

from ..support.mariadb import MariaDB
from ..support.networks import private_network
from ..support.processes import ADMIN_TOKEN, FAIRQ, Api, Deployment
from ..support.programs import ROOT, program, require
from ..support.waiting import free_port, until

EVERYWHERE = ("--host", "0.0.0.0")


@pytest.fixture
def cluster(tmp_path):
    with private_network(), Deployment(tmp_path) as made:
        yield made.start_server(*EVERYWHERE)


def test_the_fingerprint_of_a_key_never_changes():
    """Every token that has been handed out ends with one."""
    expected = "13dec77fc8003aded19f35ee6d289d45f45be73a746bd6a009ff23492d869834"
    assert Authority(Keyring(b"key")).fingerprint == expected


def test_the_labs_recipe_needs_only_https_and_tokens(tmp_path):
    with private_network(), Deployment(tmp_path) as cluster:
        del cluster.env["FAIRQ_ADMIN_TOKEN"]
        cluster.start_server().server.kill()  # A first start on loopback made the admin's token.
        cluster.server.wait()
        cluster.start_server(*EVERYWHERE)
        url, saved = f"https://127.0.0.9:{cluster.port}", {"env": cluster.env, "check": True}
        token = (tmp_path / "state/fairq/admin-token").read_text().strip()
        cluster.cli("login", url, "--token", token, **saved)
        joining = cluster.cli("pool", "token", "default", **saved).stdout.strip()
        cluster.spawn(FAIRQ, "worker", "--url", url, "--token", joining)
        ran = cluster.cli("run", "--stdin", "--output", "n=batch:n", "tee n", input="hi", **saved)
        assert ran.stdout == "hi"
        client = Client(url, token)
        batch = client.submit([{"command": [FAIRQ, "list"], "api_access": True}])
        assert client.wait(batch).state == "Success"


def test_plain_http_is_told_what_to_do(cluster):
    plain = cluster.url.replace("https", "http")
    refusal = Api(cluster.port, None).send("GET", "//healthz")
    assert (refusal.status, f"dial {cluster.url}" in refusal.json["detail"]) == (400, True)
    env = cluster.client_env(cluster.worker_token()) | {"FAIRQ_URL": plain}
    assert f"dial {cluster.url}" in cluster.cli("list", env=env).stderr
    worker = cluster.cli("worker", env=env)
    assert (worker.returncode, "write https:// in --url" in worker.stderr) == (78, True)
    wrong = cluster.cli(
        "server",
        *EVERYWHERE,
        "--port=7",
        "--dir",
        cluster.directory / "b",
        "--worker-url=http://a:7",
    )
    assert "write https:// in http://a:7" in wrong.stderr


def test_a_token_is_sent_only_to_the_server_that_it_vouches_for(cluster, tmp_path):
    with Deployment(tmp_path / "other") as other:
        other.start_server(*EVERYWHERE)
        for token, said in (
            (cluster.admin.token, "not the one"),
            (ADMIN_TOKEN, "must end with"),
            (other.admin.token[:-3], "copy all of it again"),
        ):
            assert said in other.cli("list", env=other.client_env(token)).stderr
        worker = other.spawn(FAIRQ, "worker", env=other.client_env(cluster.worker_token()))
        until(lambda: "not the one that your token vouches for" in worker.output.read_text())
        assert b"api/v1" not in other.admin.send("GET", "//metrics").body


def test_an_authority_that_is_only_repeated_is_not_enough(cluster, tmp_path):
    """Anyone can fetch the real certificate, and offer it beside a key of their own."""
    impostor = f"""
import http.server, pathlib, ssl
from fairq.driver.keyring import Keyring
from fairq.server.certificates import Authority
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print("asked", self.path, self.headers["Authorization"], flush=True)
        self.send_response(200), self.end_headers()
        self.wfile.write(open("{cluster.certificate}", "rb").read() + own.pem)
own, tls = Authority(Keyring(b"other")), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
own.serve(tls, ["127.0.0.1"], pathlib.Path("{tmp_path}"))
server = http.server.HTTPServer(("127.0.0.1", 8443), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print("ready", flush=True), server.serve_forever()"""
    for variant in (impostor, impostor.replace(" + own.pem", "")):
        process = cluster.spawn(sys.executable, "-c", variant)
        until(lambda: "ready" in process.output.read_text())  # noqa: B023
        env = cluster.client_env() | {"FAIRQ_URL": "https://127.0.0.1:8443"}
        assert "certificate" in cluster.cli("list", env=env).stderr
        assert re.findall("asked.*", process.output.read_text()) == ["asked /certificate None"]
        process.kill()
        process.wait()


def test_plain_http_can_be_asked_for(tmp_path):
    with private_network(), Deployment(tmp_path) as cluster:
        cluster.start_server(*EVERYWHERE, "--plain-http")
        assert (cluster.url[:5], ".cert-" in cluster.worker_token()) == ("http:", False)
        env = cluster.client_env() | {"FAIRQ_URL": cluster.url.replace("http", "https")}
        assert "it speaks no TLS" in cluster.cli("--patience=0", "list", env=env).stderr


def test_a_providers_worker_joins_and_outlasts_a_restart(cluster, tmp_path):
    admin, gate = cluster.admin, tmp_path / "gate"
    cluster.server.kill()
    cluster.server.wait()
    cluster.start_server(*EVERYWHERE, "--worker-url", cluster.url)
    admin.call("PUT", "/pools/p", {"provider": {"kind": "local"}, "max_instances": 1})
    batch = admin.submit({"command": f"echo; until [ -e {gate} ]; do sleep 0.1; done", "pool": "p"})
    until(lambda: admin.log(batch))
    cluster.server.kill()
    cluster.server.wait()
    cluster.start_server(*EVERYWHERE)
    gate.touch()
    assert (admin.wait(batch)["state"], admin.job(batch)["n_attempts"]) == ("Success", 1)


@pytest.mark.services
def test_a_follower_passes_calls_on(tmp_path):
    with (
        private_network(),
        MariaDB() as database,
        Deployment(tmp_path, database.new_database()) as cluster,
    ):
        leading = f"https://127.0.0.1:{(port := free_port())}"
        cluster.port = port
        cluster.start_server(*EVERYWHERE, "--advertise-url", leading)
        cluster.port = 0
        cluster.start_server(*EVERYWHERE).start_worker()
        assert "by way of the server that leads" in cluster.server.output.read_text()
        assert cluster.cli("run", "echo through").stdout == "through\n"


@pytest.mark.services
def test_curl_prometheus_and_hail_take_its_certificate(cluster, tmp_path):
    require("curl", "prometheus", hail := str(ROOT / ".venv-hail/bin/python"))
    (pem := tmp_path / "fairq.pem").write_text(cluster.cli("certificate", check=True).stdout)
    bearer = f"Authorization: Bearer {cluster.admin.token}"
    curl = [program("curl"), "-sS", "--cacert", pem, "-H", bearer, f"{cluster.url}/api/v1/me"]
    assert json.loads(subprocess.check_output(curl))["name"] == "admin"
    strict = ssl.create_default_context(cafile=pem)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    assert Api(cluster.port, None, strict).get("//healthz") == {"ok": True}

    shipped = (ROOT / "deploy/prometheus/prometheus.yml").read_text()
    config = re.sub(r"targets: .*", f'targets: ["localhost:{cluster.port}"]', shipped)
    config = config.replace("/certificate/fairq.pem", str(pem)).replace("15s", "200ms")
    (tmp_path / "prometheus.yml").write_text(config)
    flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=data")
    cluster.spawn(
        program("prometheus"), *flags, "--web.listen-address=127.0.0.1:9090", cwd=tmp_path
    )
    targets = [program("curl"), "-s", "http://127.0.0.1:9090/api/v1/targets"]
    until(lambda: b'"health":"up"' in subprocess.run(targets, capture_output=True).stdout)

    listing = "from hailtop.batch_client.client import BatchClient as C"
    listing += "; print(C('default').list_billing_projects())"
    script = f'eval "$({FAIRQ} hail-env)" && {hail} -c "{listing}"'
    env = cluster.client_env() | {"HOME": str(tmp_path)}
    done = subprocess.run(["sh", "-c", script], env=env, capture_output=True, text=True)
    assert "'default'" in done.stdout, done.stderr
