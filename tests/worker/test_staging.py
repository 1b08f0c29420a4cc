"""Inputs, outputs, the batch's storage and secrets, with real workers that share no directory."""

import json
import os
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from fairq import Client

from ..support.processes import ADMIN_TOKEN, Api, Deployment
from ..support.programs import require
from ..support.trees import AWKWARD_FILES, read_tree, write_tree
from ..support.waiting import until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, db_kind, new_database):
    require("bwrap")
    with Deployment(tmp_path_factory.mktemp("staging"), new_database(db_kind)) as made:
        made.start_server()
        for side in ("left", "right"):
            made.start_worker("--runtime", "sandbox", "--label", f"side={side}", name=side)
        yield made
        made.assert_consistent()


def copies(*pairs):
    return [{"from": source, "to": to} for source, to in pairs]


def test_a_pipeline_passes_files_between_workers(cluster, tmp_path):
    write_tree(tmp_path / "raw", AWKWARD_FILES)
    jobs = [
        {
            "name": "prepare",
            "labels": {"side": "left"},
            "command": r"mkdir raw/hollow; printf '#!/bin/sh\necho $1' > tool; chmod +x tool",
            "inputs": copies(("batch:raw", "raw")),
            "outputs": copies((["raw", "tool"], "batch:prepared")),
        },
        {
            "name": "work",
            "labels": {"side": "right"},
            "count": 2,
            "after": ["prepare"],
            "command": "in/tool $FAIRQ_RANK > part; test -d in/raw/hollow",
            "inputs": copies(("batch:prepared", "in")),
            "outputs": copies(("part", "batch:parts/${FAIRQ_RANK}.txt")),
        },
        {
            "labels": {"side": "left"},
            "after": ["work"],
            "command": "cat parts/* > raw/sum",
            "inputs": copies((["batch:parts", "batch:prepared/raw"], ".")),
            "outputs": copies(("raw", "batch:result")),
        },
    ]
    (tmp_path / "batch.json").write_text(json.dumps({"jobs": jobs}))
    done = cluster.cli("submit", "--wait", "--upload", "raw", "-f", "batch.json", cwd=tmp_path)
    assert done.returncode == 0, cluster.admin.get("/jobs")
    batch = int(done.stdout)
    copied = cluster.cli("cp", "--batch", batch, "batch:result", ".", "--json", cwd=tmp_path)
    assert json.loads(copied.stdout)["sources"][0]["files"] == len(AWKWARD_FILES) + 1
    assert read_tree(tmp_path / "result") == AWKWARD_FILES | {"sum": b"0\n1\n"}
    where = [cluster.admin.job(batch, job)["attempts"][0]["instance"] for job in (1, 2, 4)]
    assert where == ["left", "right", "left"]
    assert cluster.cli("files", batch, "parts").stdout.split()[2:] == ["0.txt", "2B", "1.txt", "2B"]
    assert "batch:parts" in cluster.cli("show", f"{batch}.4").stdout


def test_failed_copies_are_named_and_a_retry_keeps_the_files(cluster, tmp_path):
    admin, client = cluster.admin, Client(cluster.url, ADMIN_TOKEN)
    batch = admin.submit(
        {"command": "echo 1 > a", "outputs": copies(("a", "batch:a"))},
        {
            "command": "cat a b | tee c",
            "after": [1],
            "inputs": copies(("batch:a", "a"), ("batch:b", "b"), ("batch:b", "b2")),
            "outputs": copies(("c", "batch:a")),
        },
        {"command": "echo ran", "outputs": copies(("never", "batch:never"))},
        {"command": "echo > no; exit 3", "outputs": copies(("no", "batch:no"))},
        {"command": "echo > y; exit 3", "outputs": copies(("y", "batch:y"))}
        | {"always_copy_outputs": True},
    )
    admin.wait(batch)
    assert admin.states(batch) == ["Success", "Error", "Error", "Failed", "Failed"]
    assert admin.job(batch, 2)["error"].count("batch:b: there is no such file") == 2
    assert admin.log(batch, 2) == b""
    assert "an output failed: never" in admin.job(batch, 3)["error"]
    assert [f["name"] for f in admin.get(f"/batches/{batch}/files/")["files"]] == ["a", "y"]

    (tmp_path / "b").write_text("2\n")
    client.upload(batch, tmp_path / "b", "b")
    again = client.wait(client.retry(batch)).id
    assert admin.log(again) == b"1\n2\n"
    client.download(batch, "a", tmp_path / "old")
    assert (tmp_path / "old").read_text() == "1\n"
    admin.call("DELETE", f"/batches/{batch}")
    until(lambda: not (cluster.directory / f"state/fairq/files/batches/{batch}").exists())
    assert admin.send("GET", f"/batches/{again}/files/a").body == b"1\n2\n"


def test_the_storage_routes_keep_to_their_batch(cluster):
    admin, stranger = cluster.admin, cluster.user("stranger")
    files = f"/batches/{admin.submit()}/files"
    assert admin.call("PUT", f"{files}/d/f", b"abc")["size"] == 3
    assert [stranger.send(verb, f"{files}/d/f").status for verb in ("GET", "PUT")] == [404, 404]
    for path, status in (("d", 409), ("d/f/g", 409), ("%2E%2E%2Fx", 422), ("x" * 300, 422)):
        assert admin.send("PUT", f"{files}/{path}", b"x").status == status, path
    assert Api(cluster.port, "100000001.1.00").send("GET", "/attempt/files/").status == 401

    directory = cluster.directory / f"state/fairq/files/batches/{files.split('/')[2]}/d"
    with admin.begin("PUT", f"{files}/d/f", length=2**20) as cut:
        cut.sendall(b"half")
        until(lambda: len(os.listdir(directory)) == 2)
    until(lambda: os.listdir(directory) == ["f"])
    assert admin.send("GET", f"{files}/d/f").body == b"abc"
    admin.call("DELETE", f"{files}/d")
    assert admin.send("GET", f"{files}/{quote('d/f')}").status == 404


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"inputs": copies(("batch:a", "../a"))}, "inputs[0].to: '../a' contains .."),
        ({"inputs": copies(("batch:../1/a", "a"))}, "inputs[0].from: '../1/a' contains .."),
        ({"inputs": copies(("a", "a"))}, "must be batch:PATH, shared:PATH, a URL, or absolute"),
        ({"outputs": copies(("/etc/passwd", "batch:a"))}, "must be relative to $FAIRQ_IO"),
        ({"secrets": ["NONE"]}, "admin has no secret NONE"),
        ({"volumes": ["none"]}, "there is no volume none"),
        ({"image": "--flag"}, "jobs[0].image"),
    ],
)
def test_what_cannot_work_is_refused_at_submission(cluster, job, cause):
    reply = cluster.admin.send("POST", "/batches", {"jobs": [{"command": "true", **job}]})
    assert (reply.status, cause in reply.json["detail"]) == (422, True), reply.json


def test_a_secret_reaches_only_its_owners_attempts_and_shows_nowhere(cluster):
    alice, bob, value = cluster.user("alice"), cluster.user("bob"), "hunter2 \u00e9\nzq81x"
    cluster.cli("secret", "set", "KEY", env=cluster.client_env(alice.token), input=f"{value}\r\n")
    job = {"command": 'printf %s "$KEY" | od -An -tx1; exec sleep 600', "secrets": ["KEY"]}
    batch = alice.submit(job)
    assert bytes.fromhex(until(lambda: alice.log(batch)).decode()) == value.encode()
    assert bob.send("POST", "/batches", {"jobs": [job]}).status == 422
    assert bob.get("/secrets") == {"secrets": []}
    assert alice.send("DELETE", "/secrets/KEY").status == 409

    seen = [cluster.admin.send("GET", p).body for p in ("/requests", f"/batches/{batch}/jobs/1")]
    seen += [alice.send("GET", "/secrets").body, *read_tree(cluster.directory).values()]
    if cluster.db.startswith("sqlite"):
        seen += read_tree(Path(cluster.db.removeprefix("sqlite://")).parent).values()
    seen += [os.popen("ps -eww -o args").read().encode()]
    assert not any(b"zq81x" in text for text in seen)
    alice.call("POST", f"/batches/{batch}/cancel")
    alice.wait(batch)
    assert alice.send("DELETE", "/secrets/KEY").status == 200


def test_a_secret_is_of_no_use_without_the_key(deployment, tmp_path):
    deployment.start_server().admin.call("PUT", "/secrets/KEY", {"value": "v"})
    deployment.server.kill()
    deployment.server.wait()
    admin = deployment.start_server("--secret-key-file", tmp_path / "other").admin
    deployment.start_worker()
    assert "stored under another key" in admin.run(command="true", secrets=["KEY"])["error"]


def test_a_python_that_needs_its_library_path(deployment, tmp_path):
    """As one from `module load` does. Here it is a wrapper that insists."""
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\n[ "$LD_LIBRARY_PATH" = /needed ] && exec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    start = f"import sys; sys.executable = '{python}'; from fairq.cli.main import main; main()"
    env = deployment.start_server().client_env(deployment.worker_token())
    deployment.spawn(
        sys.executable, "-c", start, "worker", env=env | {"LD_LIBRARY_PATH": "/needed"}
    )
    job = deployment.admin.run(command="touch a", outputs=[{"from": "a", "to": "batch:a"}])
    assert job["state"] == "Success", job
