"""Workers outlive their jobs, and results their workers."""

import shutil
import signal
import sys

import pytest

from fairq.worker.attempts.journal import read_journal

from ..support.processes import FAIRQ
from ..support.programs import require
from ..support.waiting import read_pids, until

pytestmark = [pytest.mark.sqlite_only, pytest.mark.services]

DEEP = "import os\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')"


def test_a_worker_outlives_deep_scratch_and_the_loss_of_its_folder(deployment):
    admin, worker = deployment.start_server().admin, deployment.start_worker(name="w")
    deep = {"command": [sys.executable, "-c", DEEP]}
    staged = deep | {"inputs": [{"from": "/etc/group", "to": "x"}], "max_attempts": 1}
    for job in (deep | {"max_attempts": 1}, staged):
        assert admin.run(**job)["state"] == "Success"
        assert not list(deployment.directory.glob("w/*/*/d"))
        shutil.rmtree(deployment.directory / "w")
    assert admin.run(command="echo on", max_attempts=1)["log"] == b"on\n"
    assert worker.poll() is None


async def test_a_job_at_which_worker_after_worker_stops_pays_in_attempts(rig):
    worker, batch = rig.worker(cores=1), await rig.submit({})
    await rig.settle()
    while worker.running:
        worker.end_all("interrupted", None)
        await rig.settle()
    assert (await rig.states(batch), len(worker.starts)) == (["Error"], 6)


@pytest.mark.parametrize("flags", [[], ["--no-cgroups"]], ids=str)
def test_a_job_has_only_so_many_processes(deployment, flags):
    admin = deployment.start_server().admin
    deployment.start_worker("--max-processes=20", *flags)
    many = "for n in $(seq {}); do sleep {} & done; wait"
    job = admin.run(command=many.format(40, 600))
    assert (job["state"], "--max-processes, 20" in job["error"]) == ("Failed", True)
    assert admin.run(command=many.format(15, 0.1))["state"] == "Success"


def test_a_sandboxed_job_is_held_to_its_disk(deployment):
    require("bwrap")
    admin = deployment.start_server().admin
    deployment.start_worker("--runtime=sandbox")
    deployment.cli("pool", "set", "default", "--disk=1Mi", check=True)
    for command in ("head -c 2M /dev/zero > f", "seq 999 | xargs touch; sleep 600"):
        job = admin.run(command=command, outputs=[{"from": ".", "to": "batch:"}])
        assert job["error"] == "out of disk: $FAIRQ_IO held more than its disk, 1Mi"
        assert (job["state"], admin.get(f"/batches/{job['batch_id']}/files/")["files"]) == (
            "Failed",
            [],
        )
    assert admin.run(command="head -c 2M /dev/zero > f", disk="3Mi")["state"] == "Success"


def test_a_log_past_its_owners_quota_is_cut_short(deployment):
    deployment.start_server().start_worker()
    job = deployment.user("ann", max_storage="1500Ki").run(command="head -c 9M /dev/zero")
    assert (job["state"], len(job["log"]) < 1501 << 10) == ("Success", True)
    assert b"was not stored: user ann keeps" in job["log"][-200:]


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_finished_work_does_not_run_again_after_its_worker_restarts(deployment, tmp_path, ending):
    admin = deployment.start_server().admin
    joining = ("--url", deployment.url, "--token", deployment.worker_token(), "--cores=4")
    command = (FAIRQ, "worker", *joining, "--dir", tmp_path / "w", "--kill-grace=0")
    worker, runs, gate = deployment.spawn(*command), tmp_path / "runs", tmp_path / "gate"
    held = f"echo $FAIRQ_JOB_ID >> {runs}; until [ -e {gate} ]; do sleep 0.02; done; "
    ends = ("echo small", "seq 20000", "[ $FAIRQ_ATTEMPT = 2 ] || sleep 600")
    batch = admin.submit(*({"command": held + end} for end in ends))
    read_pids(runs)
    deployment.server.kill()
    deployment.server.wait()
    gate.touch()
    [left] = (tmp_path / "w").glob("fairq-worker-*")
    until(lambda: len(read_journal(str(left))[1]) == 2)
    worker.send_signal(signal.SIGKILL if ending == "kill" else signal.SIGINT)
    worker.wait()

    deployment.spawn(*command)
    deployment.start_server("--instance-timeout=1h")
    assert admin.wait(batch)["state"] == "Success"
    assert sorted(read_pids(runs)) == [1, 2, 3, 3]
    assert (admin.log(batch), admin.log(batch, 2)[-6:]) == (b"small\n", b"20000\n")
    assert admin.job(batch, 3)["attempts"][0]["reason"] == (
        "lost" if ending == "kill" else "interrupted"
    )
    until(lambda: not left.exists())
