"""Images from a real registry."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from fairq.model.messages import Mount
from fairq.worker.host.apptainer import _read_only_beneath

from ..support.processes import Deployment
from ..support.programs import ROOT, require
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


@pytest.mark.parametrize(
    "flags", [["--format=v2s1"], ["--dest-compress", "--dest-compress-format=zstd"]]
)
def test_older_and_newer_formats(cluster, tmp_path, flags):
    with Registry(tmp_path / "registry") as registry:  # Its own, or a layer would be reused.
        image = registry.push("tool", "found", *flags, directory="/in/no/layer")
        raw = ["skopeo", "inspect", "--raw", "--tls-verify=false", registry.url_of("tool")]
        assert re.search(rb'"signatures"|\+zstd', subprocess.check_output(raw))
        cluster.start_worker()
        job = cluster.admin.run(command="pwd; cat /work/marker; echo $TAR_OPTIONS", image=image)
    assert job["log"] == b"/in/no/layer\nfound--no-same-owner\n", job


def test_a_registrys_outage_is_waited_out(cluster, registry):
    image, worker = registry.push("late", "late"), cluster.start_worker()
    registry.process.kill()
    registry.process.wait()
    batch = cluster.admin.submit({"command": "true", "image": image})
    until(lambda: "trying again" in worker.output.read_text())
    registry.start()
    assert cluster.admin.wait(batch)["state"] == "Success"


@pytest.fixture
def programs(cluster):
    """A directory at the start of workers' PATH, which their jobs' account can reach."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        os.chmod(directory, 0o755)
        cluster.env["PATH"] = f"{directory}:{cluster.env['PATH']}"
        yield Path(directory)


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def assert_it_is_contained_and_can_be_steered(cluster, image):
    alice = cluster.user("alice")
    command = "cat /work/marker; echo x > /work/marker; ls /var 2>&1; grep CapEff /proc/self/status"
    outputs = [{"from": "out", "to": "batch:out"}]
    job = {"command": f"({command}) > /io/out; echo $OWN $A", "image": image, "outputs": outputs}
    for _ in range(2):
        done = alice.run(**job, env={"A": "$(a) 'b'"})
        assert (done["state"], done["log"]) == ("Success", b"image $(a) 'b'\n"), done["error"]
        out = alice.send("GET", f"/batches/{done['batch_id']}/files/out").body.decode()
        assert re.fullmatch(r"kept.*\nCapEff:\s0+\n", out, re.DOTALL) and "lib" not in out
    assert alice.run(command=["nothing"], image=image)["exit_code"] == 127
    assert alice.run(command="#!/bin/sh\nexit 3", image=image)["exit_code"] == 3

    traps = "trap 'echo warned' USR1; trap 'sleep 0.1; echo bye; exit' TERM"
    waiting = f"{traps}; echo up; while :; do sleep 0.1; done 2> /dev/null"
    batch = alice.submit({"command": waiting, "image": image, "network": "none"})
    until(lambda: alice.log(batch))
    inside = cluster.cli("exec", batch, "cat /work/marker; grep -c : /proc/net/dev")
    assert inside.stdout == "kept1\n", inside.stderr
    alice.call("POST", f"/batches/{batch}/signal", {"name": "USR1", "to": "command"})
    until(lambda: b"warned\n" in alice.log(batch))
    alice.call("POST", f"/batches/{batch}/cancel")
    alice.wait(batch)
    assert alice.log(batch).endswith(b"bye\n")


def test_a_bubblewrap_without_overlays(cluster, registry, programs):
    """`make test-machines` has a real one."""
    refuse = 'case "$*" in *--overlay-src*) echo "Unknown option --overlay-src" >&2; exit 1; esac'
    write_program(programs / "bwrap", f'{refuse}\nexec {shutil.which("bwrap")} "$@"')
    cluster.start_worker("--kill-grace", "20", trust=False)
    assert_it_is_contained_and_can_be_steered(cluster, image := registry.push("old", "kept"))
    assert b"/.fairq/lower" in cluster.admin.run(command="cat /proc/mounts", image=image)["log"]


def test_apptainer_alone(cluster, tmp_path, programs):
    require(apptainer := str(ROOT / ".tools/apptainer/bin/apptainer"))
    sif = programs / 'an image, "quoted".sif'
    waiting = cluster.admin.submit({"command": "cat /work/marker", "image": str(sif)})
    other = cluster.start_worker()
    assert "a worker with Apptainer" in cluster.admin.job(waiting)["waiting"]["detail"]
    cluster.admin.call("POST", f"/instances/{other.name}/drain")

    write_program(programs / "bwrap", "echo No permissions to create new namespace >&2; exit 1")
    cluster.env["PATH"] += f":{os.path.dirname(apptainer)}"
    with Registry(tmp_path / "registry") as registry:
        image = registry.push("kept", "kept")
        pull = [apptainer, "pull", "--disable-cache", "--no-https", sif, registry.url_of("kept")]
        subprocess.run(pull, env=cluster.env | {"HOME": str(tmp_path)}, check=True)
        cluster.start_worker("--runtime", "sandbox", "--kill-grace", "20", trust=False)
        assert cluster.admin.wait(waiting)["state"] == "Success", cluster.admin.job(waiting)
        assert_it_is_contained_and_can_be_steered(cluster, image)
    (tmp_path / "closed.sif").write_bytes(sif.read_bytes())
    assert (
        "cannot read" in cluster.admin.run(command="true", image=f"{tmp_path}/closed.sif")["error"]
    )
    filling = {
        "command": "dd if=/dev/zero of=/tmp/f bs=1M count=9",
        "disk": "1Mi",
        "image": str(sif),
    }
    assert "out of disk" in cluster.admin.run(**filling)["error"]
    assert cluster.admin.run(command="ls /sys/fs/cgroup", image=str(sif))["log"] == b""
    assert "must be a file" in cluster.admin.run(command="true", image="/no.sif")["error"]
    assert cluster.admin.run(command=f"pwd; ls {tmp_path}")["log"].startswith(b"/io\nls: cannot")


def test_a_worker_that_can_make_no_sandbox_says_what_to_do(cluster, programs):
    write_program(programs / "bwrap", "echo No permissions to create new namespace >&2; exit 1")
    refused = cluster.cli("worker", "--runtime", "sandbox")
    assert (refused.returncode, "No permissions" in refused.stderr) == (78, True)
    findings = {
        f["check"]: f for f in json.loads(cluster.cli("doctor", "--json").stdout)["findings"]
    }
    assert findings["sandboxes"]["remedy"] in refused.stderr
    assert all(finding["ok"] != bool(finding["remedy"]) for finding in findings.values())


def test_files_in_memory_count_without_control_groups(cluster, registry):
    cluster.start_worker("--runtime", "sandbox", "--no-cgroups")
    for place, image in (("/tmp", None), ("/dev/shm", None), ("/work", registry.push("m", "m"))):
        fill = f"dd if=/dev/zero of={place}/f bs=1M count=200; sleep 600"
        assert (
            "out of memory" in cluster.admin.run(command=fill, memory="50Mi", image=image)["error"]
        )


def test_a_pool_gives_the_default_network(cluster):
    cluster.admin.call("PUT", "/pools/default", {"network": "none"})
    cluster.start_worker("--runtime", "sandbox")
    call = {"command": f"curl -fso /dev/null {cluster.url}/healthz"}
    codes = [cluster.admin.run(**call, network=n)["exit_code"] for n in (None, "none", "host")]
    assert codes == [7, 7, 0]
    gang = {"command": "true", "nodes": 2, "network": "private"}
    assert (
        "only with `host`"
        in cluster.admin.send("POST", "/batches", {"jobs": [gang]}).json["detail"]
    )


def test_under_apptainer_a_volume_is_read_only_in_its_mounts_too():
    mounts = [Mount("/dev", "/data", True), Mount("/proc", "/writable", False)]
    found = {(each.path, each.mount, each.read_only) for each in _read_only_beneath(mounts)}
    assert ("/dev/shm", "/data/shm", True) in found
    assert not any(path.startswith("/proc") for path, *_ in found)


def test_the_workers_logins_serve_jobs_only_if_it_shares_them(cluster, tmp_path):
    with Registry(tmp_path / "registry") as registry:
        image = registry.push("private", "private")
        (logins := tmp_path / "auth.json").write_text(registry.ask_for_a_login())
        cluster.env["REGISTRY_AUTH_FILE"] = str(logins)
        cluster.start_worker("--label=shares=no")
        cluster.start_worker("--label=shares=yes", "--share=registry-logins")
        ann, job = cluster.user("ann"), {"command": "cat /work/marker", "image": image}
        assert ann.run(**job, labels={"shares": "yes"})["log"] == b"private"
        assert "--share registry-logins" in ann.run(**job, labels={"shares": "no"})["error"]
