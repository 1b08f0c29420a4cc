"""Real processes under a real worker."""

import os
import pwd
import tempfile
from pathlib import Path

import pytest

from ..support.processes import Deployment
from ..support.waiting import is_alive, read_pids, stubborn_tree, until


def test_exit_codes_and_errors(shared):
    cases = [
        ({"command": "exit 7"}, "Failed", 7, None),
        ({"command": "kill -9 $$"}, "Failed", 137, "killed by signal 9"),
        ({"command": ["no-such-program"]}, "Failed", 127, "command not found"),
        ({"command": ["/etc/passwd"]}, "Failed", 126, "Permission denied"),
        ({"command": "true", "cwd": "/no/where"}, "Error", None, "cannot start in /no/where"),
        ({"command": "yes | head -1"}, "Success", 0, None),
    ]
    for spec, state, exit_code, error in cases:
        job = shared.admin.run(**spec)
        assert (job["state"], job["exit_code"]) == (state, exit_code), spec
        assert error in job["error"] if error else job["error"] is None
    assert job["log"] == b"y\n"


def test_a_job_gets_a_clean_environment_and_a_scratch_directory(shared):
    job = shared.admin.run(command=["env"], env={"GREETING": "a b $c é"}, cpu="250m")
    env = dict(line.split("=", 1) for line in job["log"].decode().splitlines())
    assert (env["GREETING"], env["FAIRQ_CPU"], env["FAIRQ_ATTEMPT"]) == ("a b $c é", "0.25", "1")
    assert not any("TOKEN" in name for name in env)
    job = shared.admin.run(command='[ "$PWD" = "$FAIRQ_IO" ] && mkdir -p a/b && chmod 0 a && pwd')
    assert job["state"] == "Success"
    assert not os.path.exists(job["log"].strip())


def test_a_job_inherits_no_descriptor_and_nothing_from_the_job_before(shared):
    assert shared.admin.run(command=["ls", "/proc/self/fd"])["log"].split() == [
        b"0",
        b"1",
        b"2",
        b"3",
    ]
    batch = shared.admin.submit({"command": "ls -A; stat -c %a .; chmod 777 .", "count": 30})
    shared.admin.wait(batch)
    assert {shared.admin.log(batch, job) for job in range(1, 31)} == {b"700\n"}


@pytest.mark.parametrize("ending", ["cancel", "timeout", "exit", "runner killed"])
def test_the_whole_tree_is_gone_before_the_cores_are_given_out(shared, tmp_path, ending):
    pids = tmp_path / "pids"
    last = {"exit": "exit 0", "runner killed": "kill -9 $PPID; wait"}.get(ending, "wait")
    timeout = 2 if ending == "timeout" else None
    batch = shared.admin.submit(
        {"command": stubborn_tree(pids, last), "cpu": 8, "timeout": timeout}
    )
    survivors = f"for pid in $(cat {pids}); do test -e /proc/$pid && echo $pid; done; true"
    following = shared.admin.submit({"command": survivors, "cpu": 8})
    tree = read_pids(pids)
    if ending == "cancel":
        assert all(map(is_alive, tree))
        shared.admin.call("POST", f"/batches/{batch}/cancel")
    shared.admin.wait(following)
    assert shared.admin.log(following) == b""
    expected = {"cancel": "Cancelled", "exit": "Success"}.get(ending, "Error")
    assert shared.admin.job(batch)["state"] == expected


def test_a_cancelled_job_gets_sigterm_first(deployment):
    admin = deployment.start_server().admin
    deployment.start_worker("--kill-grace", "1h")
    batch = admin.submit({"command": "trap 'echo saved; exit' TERM; sleep 600 & echo up; wait"})
    until(lambda: admin.log(batch))
    admin.call("POST", f"/batches/{batch}/jobs/1/cancel")
    assert admin.wait(batch)["state"] == "Cancelled"
    assert admin.log(batch) == b"up\nsaved\n"


@pytest.mark.parametrize("size", [100, 3_000_000])
def test_logs_are_bytes_and_can_be_read_in_part(shared, tmp_path, size):
    content = os.urandom(size) + b"\none\ntwo\n"
    (tmp_path / "content").write_bytes(content)
    job = shared.admin.run(command=f"cat {tmp_path}/content >&2")
    assert job["log"] == content
    assert shared.admin.log(job["batch_id"], query="tail=2") == b"one\ntwo\n"
    assert shared.admin.log(job["batch_id"], query="tail=999999") == content
    path = f"/batches/{job['batch_id']}/jobs/1/log"
    reply = shared.admin.send("GET", path, headers={"Range": "bytes=10-19"})
    assert (reply.status, reply.body) == (206, content[10:20])


def test_past_the_cap_a_log_keeps_its_head_and_tail(shared):
    whole = "".join(f"{n}\n" for n in range(1, 2_000_001)).encode()
    marker = f"\n[fairq: {len(whole) - 4 * 2**20} bytes of this log were left out]\n".encode()
    log = shared.admin.run(command="seq 2000000")["log"]
    assert log == whole[: 3 * 2**20] + marker + whole[-(2**20) :]


def test_a_log_can_be_followed_from_before_the_job_starts(shared, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    batch = shared.admin.submit(
        {"command": f"cat {gate}"}, {"command": f"echo first; cat {gate}", "after": [1]}
    )
    with shared.admin.open("GET", f"/batches/{batch}/jobs/2/log?follow=true") as log:
        gate.write_text("")
        assert log.readline() == b"first\n"
        gate.write_text("second")
        assert log.read() == b"second"


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can run jobs as another user")
def test_a_root_worker_runs_a_job_only_as_its_owners_unix_user():
    with tempfile.TemporaryDirectory() as name, Deployment(name) as deployment:
        Path(name).chmod(0o711)
        deployment.start_server().start_worker(cores=1, trust=False)
        alice = deployment.user("alice")
        batch = alice.submit({"command": "touch mine && grep -E '^(Uid|CapEff)' /proc/self/status"})
        assert "--trust-users" in alice.job(batch)["waiting"]["detail"]
        deployment.admin.call("PUT", "/users/alice", {"unix_user": "nobody"})
        alice.wait(batch)
        uid = str(pwd.getpwnam("nobody").pw_uid)
        assert alice.log(batch).decode().split() == ["Uid:", *[uid] * 4, "CapEff:", "0" * 16]
        assert deployment.admin.run(command="id -u")["log"] == b"0\n"
