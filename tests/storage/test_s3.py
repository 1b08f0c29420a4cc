"""Copies to and from a real S3 server, and a server that keeps its files there."""

import json
import os

import pytest

from ..support.processes import Deployment
from ..support.s3 import s3_server
from ..support.trees import AWKWARD_FILES, read_tree, write_tree
from ..support.waiting import until

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def cluster(tmp_path, s3):
    with Deployment(tmp_path / "cluster") as made:
        made.env |= s3[0]
        yield made


def test_cp_there_and_back(cluster, s3, tmp_path):
    files = AWKWARD_FILES | {"large": os.urandom(20 << 20)}
    write_tree(tmp_path / "in", files)
    for name in ("large", "two words.txt"):
        os.utime(tmp_path / "in" / name, ns=(0, 10**18 + 1))
        os.chmod(tmp_path / "in" / name, 0o750)
    for places in (
        ("in", "s3://data/a"),
        ("s3://data/a", "s3://data/b/"),
        ("s3://data/b/a", "out"),
    ):
        done = cluster.cli("cp", *places, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert read_tree(tmp_path / "out") == files
    for kept in (os.stat(tmp_path / "out" / name) for name in ("large", "two words.txt")):
        assert (kept.st_mode & 0o777, kept.st_mtime_ns) == (0o750, 10**18 + 1)
    assert s3[1].cat_file("data/a/two words.txt") == b"space"

    done = cluster.cli("cp", "--json", "s3://data/ghost", "s3://ghost/x", "out", cwd=tmp_path)
    reports = json.loads(done.stdout)["sources"]
    assert (done.returncode, [r["errors"][0]["code"] for r in reports]) == (1, ["not_found"] * 2)


@pytest.mark.parametrize("runtime", ["process", "sandbox"])
def test_a_job_reaches_s3_with_its_own_keys_and_never_the_workers(cluster, s3, runtime):
    env, client = s3
    client.pipe_file("data/job/in put", b"abc")
    endpoint = env["AWS_ENDPOINT_URL"].removeprefix("http://")
    cluster.start_server().start_worker("--runtime", runtime, "--allow-address", endpoint)
    alice, keys = cluster.user("alice"), ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    job = {
        "command": "tr a-z A-Z < in > out",
        "env": {name: env[name] for name in env.keys() - keys},
        "inputs": [{"from": "s3://data/job/in put", "to": "in"}],
        "outputs": [{"from": "out", "to": f"s3://data/job/{runtime}"}],
    }
    assert "credentials" in alice.run(**job)["error"]
    for name in keys:
        alice.call("PUT", f"/secrets/{name}", {"value": env[name]})
    assert alice.run(**job, secrets=keys)["error"] is None
    assert client.cat_file(f"data/job/{runtime}") == b"ABC"


def test_the_server_keeps_logs_and_files_in_s3(cluster, s3):
    admin = cluster.start_server("--storage", "s3://data/fairq").admin
    cluster.start_worker()
    batch = admin.submit(
        {"command": "seq 50000 | tee n", "outputs": [{"from": "n", "to": "batch:d/n"}]},
        {
            "command": "wc -l < d/n; exit 1",
            "after": [1],
            "inputs": [{"from": "batch:d", "to": "d"}],
        },
    )
    admin.wait(batch)
    assert admin.log(batch, query="tail=1") == admin.log(batch, 2) == b"50000\n"
    assert not read_tree(cluster.directory / "state/fairq/logs")
    again = admin.wait(admin.call("POST", f"/batches/{batch}/retry")["id"])["id"]
    assert admin.log(again) == b"50000\n"
    for done in (batch, again):
        admin.call("DELETE", f"/batches/{done}")
    until(lambda: s3[1].find("data/fairq") == ["data/fairq/cluster-id"])


def test_a_key_that_may_only_write(cluster, s3, tmp_path):
    (tmp_path / "result").write_text("kept")
    cluster.env["AWS_ACCESS_KEY_ID"] = "blind"
    done = cluster.cli("cp", tmp_path / "result", "s3://data/blind/result")
    assert (done.returncode, s3[1].cat("data/blind/result")) == (0, b"kept"), done.stderr
