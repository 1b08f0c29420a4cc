"""Images from a real registry."""

import os

import pytest

from ..support.processes import Deployment
from ..support.registry import Registry
from ..support.waiting import until

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as made:
        yield made


@pytest.fixture
def cluster(tmp_path):
    with Deployment(tmp_path) as made:
        yield made.start_server()


def test_many_jobs_pull_once_and_each_has_a_layer_of_its_own(cluster, registry):
    image = registry.push("tool:1", "first")
    worker = cluster.start_worker(trust=False, name="w")
    alice = cluster.user("alice")
    command = "echo $OWN $MINE $PWD $(id -u) $(cat marker); echo changed > marker; echo > /io/out"
    outputs = [{"from": "out", "to": "batch:$FAIRQ_RANK"}]
    job = {"command": command, "image": image, "env": {"MINE": "job"}}
    batch = alice.submit(job | {"count": 10}, job | {"outputs": outputs})
    assert alice.wait(batch)["state"] == "Success", alice.job(batch)
    assert {alice.log(batch, n) for n in range(1, 12)} == {b"image job /work 0 first\n"}
    assert alice.send("GET", f"/batches/{batch}/files/0").body == b"\n"
    assert registry.blobs_served("tool") == 2  # Its configuration, and its one layer.

    worker.terminate()
    worker.wait()
    cluster.start_worker(name="w")
    assert alice.run(**job)["state"] == "Success"
    assert registry.blobs_served("tool") == 2
    assert alice.run(command=["python3"], image=image)["exit_code"] == 127
    script = "#!/bin/sh\necho $OWN $OMP_NUM_THREADS > $TMPDIR/f; cat $TMPDIR/f > /dev/stderr"
    assert alice.run(command=script, image=image, env={"OWN": "$OWN+"})["log"] == b"image+ 1\n"
    missing = alice.run(command="true", image=f"{registry.address}/ghost:1")
    assert missing["state"] == "Error"
    assert f"the image {registry.address}/ghost:1 was not found" in missing["error"]


def test_the_cache_keeps_to_its_limit_but_never_drops_what_runs(cluster, registry):
    one, two = registry.push("one", "one"), registry.push("two", "two")
    cluster.start_worker("--image-cache", "1Mi", name="w")
    admin, cache = cluster.admin, cluster.directory / "w/images"
    batch = admin.submit(
        {"command": "trap 'cat marker' TERM; echo; sleep 600 & wait", "image": one}
    )
    until(lambda: admin.log(batch))
    assert admin.run(command="cat marker", image=two)["log"] == b"two"
    assert len(os.listdir(cache)) == 1
    admin.call("POST", f"/batches/{batch}/cancel")
    admin.wait(batch)
    assert (admin.log(batch), os.listdir(cache)) == (b"\none", [])


def test_aliases_and_workers_that_cannot_run_images(cluster, registry, tmp_path):
    admin, image = cluster.admin, registry.push("real", "real")
    cluster.env["PATH"], path = str(tmp_path), cluster.env["PATH"]
    assert "bubblewrap is not installed" in cluster.start_worker().output.read_text()
    batch = admin.submit({"command": "cat marker", "image": "example/tool:2"})
    assert "a worker that can run images" in admin.job(batch)["waiting"]["detail"]
    cluster.env["PATH"] = path
    cluster.start_worker("--image-alias", f"example/*={image}", "--image-alias", "*=host")
    admin.wait(batch)
    assert admin.log(batch) == b"real"
    assert admin.run(command=f"pwd; ls -d {tmp_path}", image="any")["log"].split() == [
        b"/io",
        bytes(tmp_path),
    ]
