"""What deploy/ ships, each checked with its own tool; TLS; and workers on other hosts."""

import re
import subprocess

import pytest

from fairq import Client

from ..support.certificates import self_signed
from ..support.mariadb import MariaDB
from ..support.networks import add_hosts, private_network
from ..support.processes import ADMIN_TOKEN, FAIRQ, Deployment
from ..support.programs import ROOT, program, require
from ..support.waiting import free_port, listens, until

pytestmark = pytest.mark.services

DEPLOY = ROOT / "deploy"
PIPELINE = [
    {
        "command": "seq 99999 | tee n",
        "outputs": [{"from": "n", "to": "batch:n"}],
        "labels": {"n": "1"},
    },
    {"command": "wc -l < n", "inputs": [{"from": "batch:n", "to": "n"}], "after": [1]},
]


def run(name, *arguments, **options):
    require(name)
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_units_verify(tmp_path):
    for unit in (DEPLOY / "systemd").iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/fairq/bin/fairq", FAIRQ))
        run("systemd-analyze", "verify", tmp_path / unit.name)


def test_the_compose_file_resolves():
    names = ("DATABASE_PASSWORD", "FAIRQ_ADMIN_TOKEN", "GRAFANA_PASSWORD")
    options = {"cwd": DEPLOY / "compose", "env": dict.fromkeys(names, "x") | {"HOME": "/"}}
    services = run("docker-compose", "--profile=workers", "config", "--services", **options)
    assert len(services.split()) == 6


def test_the_example_pools_apply(tmp_path):
    with Deployment(tmp_path) as deployment:
        deployment.start_server().admin.freeze()
        for file in (DEPLOY / "pools").iterdir():
            assert deployment.cli("pool", "apply", "-f", file).stderr.startswith("applied")


@pytest.mark.parametrize("how", ["built in", "nginx"])
def test_everything_works_over_tls(tmp_path, monkeypatch, how):
    cert, key = self_signed(tmp_path)
    url = f"https://127.0.0.1:{(port := free_port())}"
    with Deployment(tmp_path) as deployment:
        if how == "nginx":
            start_nginx(deployment.start_server(), port)
        else:
            deployment.spawn(FAIRQ, "server", "--port", port, "--tls-cert", cert, "--tls-key", key)
        until(lambda: listens(port))
        deployment.url, deployment.port = url, port
        assert "CERTIFICATE_VERIFY_FAILED" in deployment.cli("list").stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        deployment.env["SSL_CERT_FILE"] = str(cert)
        token = deployment.cli("pool", "token", "default").stdout.strip()
        flags = ("--runtime", "sandbox", "--label", "n=1")
        deployment.spawn(FAIRQ, "worker", *flags, env=deployment.client_env(token))
        client = Client(url, ADMIN_TOKEN)
        batch = client.submit(PIPELINE)
        assert b"".join(client.follow_log(batch, 2)) == b"99999\n"
        assert client.log(batch, tail=1) == b"99999\n"
        assert deployment.cli("run", "--stdin", "wc -c", input="a session").stdout == "9\n"


def start_nginx(deployment, port):
    require("nginx")
    directory = deployment.directory
    shipped = (DEPLOY / "nginx.conf").read_text().replace("/etc/fairq/tls", str(directory))
    shipped = shipped.replace("443", f"127.0.0.1:{port}").replace("7420", str(deployment.port))
    paths = "".join(
        f"{kind}_temp_path {directory};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (file := directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {directory}/pid; events {{}}\n"
        f"http {{ access_log off; {paths}\n{shipped} }}"
    )
    deployment.spawn(program("nginx"), "-e", "stderr", "-c", file)


def test_tls_to_mysql(tmp_path, mariadb_server):
    cert, key = self_signed(tmp_path)
    with MariaDB(f"--ssl-cert={cert}", f"--ssl-key={key}") as database, Deployment(tmp_path) as d:
        for url, cause in (
            (f"{mariadb_server.new_database()}?ssl_ca={cert}", "does not offer TLS"),
            (f"{database.new_database()}?ssl=true", "CERTIFICATE_VERIFY_FAILED|Can't connect"),
        ):
            assert re.search(cause, d.cli("server", "--port", 0, "--db", url).stderr)
        d.db = f"{database.new_database()}?ssl_ca={cert}"
        database.execute("SET GLOBAL require_secure_transport = ON")
        d.start_server().start_worker()
        assert d.admin.run(command="echo safe")["log"] == b"safe\n"


def test_workers_in_separate_network_namespaces(tmp_path):
    with private_network(), Deployment(tmp_path) as deployment:
        admin = deployment.start_server("--host", "0.0.0.0").admin
        for n, inside in enumerate(add_hosts(deployment, 2).values(), start=1):
            env = deployment.env | {"FAIRQ_TOKEN": deployment.worker_token()}
            flags = ("--url", f"http://10.77.0.1:{deployment.port}", "--label", f"n={n}")
            deployment.spawn(*inside, FAIRQ, "worker", *flags, env=env)
        batch = admin.submit(PIPELINE[0], PIPELINE[1] | {"labels": {"n": "2"}})
        admin.wait(batch)
        assert admin.log(batch, 2) == b"99999\n"
