"""The sandbox, volumes, limits and GPUs, under real workers."""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

import pytest

from ..support.processes import Deployment
from ..support.programs import require
from ..support.waiting import until

HOG = "import time; block = b'x' * ({} << 20); time.sleep({})"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require("bwrap")
    with Deployment(tmp_path_factory.mktemp("isolation")) as made:
        made.start_server()
        flags = ("--runtime", "sandbox", "--kill-grace", "1h", "--gpus", "3", "--label", "gpu=T4")
        made.worker = made.start_worker(*flags, "--hide", "/etc/passwd", trust=False, name="box")
        made.alice = made.user("alice")
        yield made


def test_a_sandboxed_job_sees_only_its_own(cluster):
    alice = cluster.alice
    neighbour = alice.submit({"command": "echo > /io/mine; echo > /tmp/mine; echo; exec sleep 654"})
    until(lambda: alice.log(neighbour))
    script = f"""
        echo $PWD $FAIRQ_IO; ls -A /io; ls /tmp/mine {cluster.directory} 2>&1 | grep -c 'No such'
        kill -0 {cluster.worker.pid} 2>&1 | grep -c 'No such'
        cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ 2>&- | grep -acE 'slee[p].654|f[q]_'
        touch /usr/x 2>&1 | grep -c Read-only; cat /etc/passwd /etc/shadow 2>&- | wc -c
        grep CapEff /proc/self/status; ls /proc/self/fd"""
    seen = alice.run(command=script)["log"].decode().split()
    assert seen == ["/io", "/io", "2", "1", "0", "1", "0", "CapEff:", "0" * 16, "0", "1", "2", "3"]
    assert alice.states(neighbour) == ["Running"]
    alice.call("POST", f"/batches/{neighbour}/cancel")
    alice.wait(neighbour)


def test_endings_in_the_sandbox_are_as_outside(cluster):
    for spec, state, code in (
        ({"command": "exit 1"}, "Failed", 1),
        ({"command": ["no-such-program"]}, "Failed", 127),
        ({"command": ["/etc/group"]}, "Failed", 126),
        ({"command": "true", "cwd": "/nowhere"}, "Error", None),
        ({"command": "trap '' TERM; sleep 600 & exit 0"}, "Success", 0),
    ):
        job = cluster.alice.run(**spec)
        assert (job["state"], job["exit_code"]) == (state, code), job
    batch = cluster.alice.submit({"command": "trap 'echo saved' TERM; sleep 600 & echo up; wait"})
    until(lambda: cluster.alice.log(batch))
    cluster.alice.call("POST", f"/batches/{batch}/cancel")
    cluster.alice.wait(batch)
    assert cluster.alice.log(batch) == b"up\nsaved\n"


def test_staging_gets_a_sandboxed_job_nothing_more(cluster, tmp_path):
    (private := tmp_path / "private").write_text("private")
    for job in (
        {"command": "true", "inputs": [{"from": str(private), "to": "x"}]},
        {"command": "true", "inputs": [{"from": f"/io/../..{private}", "to": "x"}]},
        {"command": f"ln -s {private} x", "outputs": [{"from": "x", "to": "batch:x"}]},
        {"command": "ln -s /etc/shadow x", "outputs": [{"from": "x", "to": "batch:x"}]},
        {"command": "echo > x", "outputs": [{"from": "x", "to": "/usr/fairq-test"}]},
        {"command": "echo > x", "outputs": [{"from": "x", "to": str(private)}]},
        {"command": "echo > x", "outputs": [{"from": "x", "to": "/results/x"}]},
    ):
        assert re.search("put failed|no writable volume", cluster.alice.run(**job)["error"]), job
    assert private.read_text() == "private"


def test_staging_for_a_unix_user_has_only_that_users_rights():
    require(root=True)
    with tempfile.TemporaryDirectory() as name, Deployment(name) as deployment:
        Path(name).chmod(0o711)
        deployment.start_server().start_worker(trust=False)
        alice = deployment.user("alice", unix_user="nobody")
        out = [{"from": "x", "to": "batch:x"}]
        job = alice.run(
            command="stat -c %U x", inputs=[{"from": "/etc/group", "to": "x"}], outputs=out
        )
        assert (job["state"], job["log"]) == ("Success", b"nobody\n")
        key = f"{name}/state/fairq/secret-key"
        assert "denied" in alice.run(command=f"ln -s {key} x", outputs=out)["error"]


def test_volumes_are_mounted_as_granted(cluster, tmp_path):
    tmp_path.chmod(0o777)
    (tmp_path / "genome").write_text("ACGT")
    alice, volume = cluster.alice, ["volume", "set", "--path", tmp_path, "--mount"]
    cluster.cli(*volume, "/ref", "ref", "--user", "alice", check=True)
    cluster.cli(*volume, "/out", "out", "--writable", check=True)
    job = {"command": "cp /ref/genome x; echo > /ref/no", "volumes": ["ref", "out"]}
    assert alice.send("POST", "/batches", {"jobs": [job]}).status == 403
    assert [v["name"] for v in alice.get("/volumes")["volumes"]] == ["ref"]
    cluster.cli("volume", "set", "out", "--user", "alice", check=True)
    ran = alice.run(**job, outputs=[{"from": "x", "to": "/out/copy"}], always_copy_outputs=True)
    assert b"Read-only" in ran["log"]
    assert (tmp_path / "copy").read_text() == "ACGT"

    cluster.admin.freeze()
    batch = alice.submit(job)
    assert cluster.admin.send("DELETE", "/volumes/out").status == 409
    cluster.cli("volume", "set", "out", "--clear", "users", check=True)
    cluster.admin.freeze(False)
    alice.wait(batch)
    assert "no longer granted" in alice.job(batch)["error"]


def test_each_job_has_its_own_gpus(cluster):
    alice, show = cluster.alice, "echo [$CUDA_VISIBLE_DEVICES]"
    batch = alice.submit(*({"command": f"{show}; exec sleep 600", "gpus": n} for n in (2, 1)))
    assert [until(lambda n=n: alice.log(batch, n)) for n in (1, 2)] == [b"[0,1]\n", b"[2]\n"]
    assert alice.run(command=show, env={"CUDA_VISIBLE_DEVICES": "0"})["log"] == b"[]\n"
    alice.call("POST", f"/batches/{batch}/jobs/1/cancel")
    assert alice.run(command=show, gpus=2)["log"] == b"[0,1]\n"
    listed = json.loads(cluster.cli("pool", "gpus", "--json").stdout)["gpus"]
    assert listed == [{"pool": "default", "kind": "T4", "total": 3, "free": 2}]
    alice.call("POST", f"/batches/{batch}/cancel")


@pytest.mark.parametrize("flags", [[], ["--no-cgroups"], ["--runtime", "sandbox"]], ids=str)
@pytest.mark.services
def test_a_job_over_its_memory_fails_alone(tmp_path, flags):
    require("bwrap")
    with Deployment(tmp_path) as deployment:
        admin = deployment.start_server().admin
        said = deployment.start_worker(*flags).output.read_text()
        assert "enforced by watching" in said if "--no-cgroups" in flags else "enforced by" in said
        # Four of them share one block, which must count once.
        forks = HOG.format(60, 2.5).replace(
            "time.sleep", "import os; os.fork(); os.fork(); time.sleep"
        )
        hog = f'{sys.executable} -c "{HOG.format(300, 600)}"; sleep 600'
        batch = admin.submit(
            {"command": [sys.executable, "-c", forks], "memory": "150Mi"},
            {"command": hog, "memory": "100Mi"},
        )
        admin.wait(batch)
        modest, greedy = admin.job(batch, 1), admin.job(batch, 2)
        assert (modest["state"], greedy["state"], greedy["exit_code"]) == ("Success", "Failed", 137)
        assert greedy["error"].startswith("out of memory: it reached")
        assert "asked for 100Mi" in greedy["error"]
        [attempt] = modest["attempts"]
        assert 60 << 20 < attempt["peak_memory"] < 150 << 20
        assert attempt["cpu_seconds"] > 0
        assert max(sample["memory"] for sample in attempt["samples"]) > 60 << 20
        assert "150Mi asked, " in deployment.cli("show", f"{batch}.1").stdout


@pytest.mark.services
def test_cpu_is_held_to_what_was_asked(tmp_path):
    with Deployment(tmp_path) as deployment:
        admin, worker = deployment.start_server().admin, deployment.start_worker()
        if "cpu is enforced" not in worker.output.read_text():
            pytest.skip("This user may not make control groups")
        attempt = admin.run(command="while :; do :; done", cpu=0.1, timeout=3)["attempts"][0]
        assert attempt["cpu_seconds"] < 1.2
        worker.terminate()
        worker.wait()
        assert not os.popen(f"find /sys/fs/cgroup -name fairq-{worker.pid} 2>&-").read()
