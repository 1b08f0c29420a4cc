"""Files for a job's streams, signals on request, and a job's own token."""

import pytest

from ..support.processes import FAIRQ, Api
from ..support.programs import require
from ..support.waiting import until

pytestmark = pytest.mark.sqlite_only

BOTH = "cat; echo $FAIRQ_INDEX; echo error >&2"


def test_each_job_of_an_array_has_its_files(shared, tmp_path):
    (tmp_path / "in").write_text("input\n")
    (tmp_path / "out-007").write_text("old\n")
    files = {"stdin_file": "in", "stdout": "out-${FAIRQ_INDEX:03}", "stderr": "err-$FAIRQ_INDEX"}
    job = {"command": BOTH, "indices": "1-7:6,20", "cwd": str(tmp_path)} | files
    assert shared.admin.wait(batch := shared.admin.submit(job))["counts"]["Success"] == 3
    assert [(tmp_path / name).read_text() for name in ("out-007", "err-20")] == [
        "input\n7\n",
        "error\n",
    ]
    assert shared.admin.log(batch) == b""


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ({"count": 2, "stdout": "/data/out"}, "all its 2 jobs would write /data/out"),
        ({"stdout": "$FAIRQ_INDEX"}, "$FAIRQ_INDEX has no value"),
        ({"stderr": "batch:errors"}, "must be a file as the job sees it"),
        ({"indices": "3,1"}, "more than the one before"),
        ({"indices": "1-3", "count": 2}, "has 3 numbers for 2 jobs"),
        ({"indices": "0-999999999"}, "the limit jobs_per_batch"),
    ],
)
def test_refusals(shared, job, said):
    reply = shared.admin.send("POST", "/batches", {"jobs": [{"command": "true"} | job]})
    assert said in reply.json["detail"]


def test_a_file_that_cannot_be_opened_is_an_error(shared, tmp_path):
    (tmp_path / "file").touch()
    job = shared.admin.run(command="true", stdout=f"{tmp_path}/file/out")
    assert (job["state"], job["error"]) == (
        "Error",
        f"cannot open {tmp_path}/file/out: Not a directory",
    )


def test_files_are_opened_with_the_jobs_own_rights(shared, tmp_path):
    require(root=True)
    (guarded := tmp_path / "guarded").write_text("kept")
    job = shared.user("unix", unix_user="nobody").run(command="echo x", stdout=str(guarded))
    assert (job["state"], guarded.read_text()) == ("Error", "kept")


def test_a_sandboxs_files_are_opened_inside(shared):
    require("bwrap")
    kept = [{"from": "a $b", "to": "batch:out"}]
    job = shared.admin.run(
        command="echo 1; echo 2 >&2",
        image="host",
        stdout="/io/new/a $$b",
        outputs=[kept[0] | {"from": "new/a $$b"}],
    )
    assert shared.admin.send("GET", f"/batches/{job['batch_id']}/files/out").body == b"1\n2\n"


@pytest.mark.parametrize("image", [None, "host"])
@pytest.mark.parametrize(
    ("choice", "told"),
    [
        ({"to": "command"}, {"outer"}),
        ({"to": "all", "having": "MARK"}, {"inner"}),
        ({"to": "handlers"}, {"inner", "outer"}),
    ],
)
def test_a_signal_goes_to_those_that_were_chosen(shared, tmp_path, image, choice, told):
    require(*["bwrap"] * bool(image))
    loop = "until [ -e stop ]; do sleep 0.05; done"
    inner = f"MARK=1 sh -c 'trap \"touch inner\" USR1; touch ready; {loop}' &"
    command = f"trap 'touch outer' USR1; {inner} {loop}; wait"
    batch = shared.admin.submit({"command": command, "cwd": str(tmp_path), "image": image})
    until((tmp_path / "ready").exists)
    assert shared.admin.call("POST", f"/batches/{batch}/signal", {"name": "USR1"} | choice) == {
        "n_jobs": 1
    }
    until(lambda: b"sent the job SIGUSR1" in shared.admin.log(batch))
    (tmp_path / "stop").touch()
    assert shared.admin.wait(batch)["state"] == "Success"
    assert {path.name for path in tmp_path.iterdir()} - {"ready", "stop"} == told


def test_a_jobs_token_is_its_owners_but_no_admins_and_ends_with_it(shared, tmp_path):
    command = f"{FAIRQ} submit -- true; cp $FAIRQ_TOKEN_FILE t; mv t token; env; sleep 600"
    batch = shared.admin.submit({"command": command, "cwd": str(tmp_path), "api_access": True})
    until((tmp_path / "token").exists)
    as_job = Api(shared.port, (tmp_path / "token").read_text())
    assert as_job.get(f"/batches/{batch + 1}")["user"] == "admin"
    assert as_job.send("POST", "/users/admin/tokens").status == 403
    assert Api(shared.port, as_job.token.replace("-1-", "-2-")).send("GET", "/me").status == 401
    assert as_job.token.encode() not in until(
        lambda: b"PATH=" in (log := shared.admin.log(batch)) and log
    )
    assert shared.cli("requeue", f"{batch}.1", "--hold").returncode == 0
    until(lambda: shared.admin.states(batch) == ["Ready"])
    assert as_job.send("GET", "/me").status == 401


def test_the_standard_streams_by_name_are_the_jobs_and_never_the_workers(shared, tmp_path):
    both = {"command": "echo out; echo error >&2", "cwd": str(tmp_path)}
    job = shared.admin.run(**both, stdout="/dev/stdout", stderr="/dev/stderr")
    assert shared.admin.log(job["batch_id"]) == b"out\nerror\n"
    shared.admin.run(**both, stdout="file", stderr="/dev/stdout")
    assert (tmp_path / "file").read_text() == "out\nerror\n"
    (tmp_path / "link").symlink_to("/proc/self/fd/2")
    for field in ("stdin_file", "stdout"):
        assert "a file of the worker's" in shared.admin.run(**both, **{field: "link"})["error"]
