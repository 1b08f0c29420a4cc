"""Proxies between a server and its workers, its clients and its callbacks."""

import pytest

from ..support.networks import add_hosts, ip, private_network
from ..support.processes import FAIRQ, Deployment
from ..support.proxies import start_nginx, start_tinyproxy, without_tls
from ..support.waiting import free_port, until

pytestmark = pytest.mark.services


def test_a_proxys_refusals_stop_no_job(tmp_path):
    gate, port = tmp_path / "gate", free_port()
    with Deployment(tmp_path) as deployment:
        admin, nginx = deployment.start_server().admin, start_nginx(deployment, port, without_tls)
        worker = deployment.start_worker(urls=f"http://127.0.0.1:{port}")
        batch = admin.submit({"command": f"echo; until [ -e {gate} ]; do sleep 0.1; done"})
        until(lambda: admin.log(batch))
        for old, new, said in (
            ("proxy_set_header Upgrade $http_upgrade;", "", "must pass on the headers Upgrade"),
            ("proxy_buffering off;", "return 401;", "answered 401"),
            ("proxy_buffering off;", "return 403;", "answered 403"),
            ("", "", " joined "),
        ):
            nginx.kill()
            nginx.wait()
            seen = len(worker.output.read_text())
            nginx = start_nginx(deployment, port, lambda text: without_tls(text).replace(old, new))  # noqa: B023
            until(lambda: said in worker.output.read_text()[seen:])  # noqa: B023
        gate.touch()
        assert (admin.wait(batch)["state"], admin.job(batch)["n_attempts"]) == ("Success", 1)


@pytest.mark.parametrize("flags", [[], ["--plain-http"]], ids=str)
def test_a_machine_that_has_only_a_proxy(tmp_path, flags):
    """Its host has no route to the server's address."""
    with private_network(), Deployment(tmp_path) as deployment:
        [inside] = add_hosts(deployment, 1).values()
        ip("addr add 10.88.0.1/32 dev lo")
        proxy = start_tinyproxy(deployment, 8888)
        through = dict.fromkeys(("http_proxy", "https_proxy"), "http://a:b@10.77.0.1:8888")
        deployment.env |= through
        admin = deployment.start_server("--host=0.0.0.0", "--callback-host=10.88.0.1", *flags).admin
        deployment.url = deployment.url.replace("127.0.0.1", "10.88.0.1")
        joining = deployment.client_env(deployment.worker_token())
        deployment.spawn(*inside, FAIRQ, "worker", "--share=proxy-login", env=joining)
        copied = ("--output", "n=batch:n", "seq 3 | tee n")
        assert (
            deployment.cli(*inside[1:], FAIRQ, "run", *copied, program=inside[0]).stdout
            == "1\n2\n3\n"
        )
        typed = deployment.cli(
            *inside[1:], FAIRQ, "run", "--stdin", "cat", program=inside[0], input="hi"
        )
        assert typed.stdout == "hi", typed.stderr
        admin.submit({"command": "true"}, callback="http://10.88.0.1:1/done")
        until(lambda: "POST http://10.88.0.1:1/done" in proxy.output.read_text())

        # As in 0.1.0, one that is only for the internet is no obstacle.
        proxy.kill()
        assert deployment.cli("--patience", 0, "list").returncode == 0
