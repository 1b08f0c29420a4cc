"""Processes and directories that serve one job after another."""

import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

import fairq
from fairq.worker.runner import tree

from ..support.waiting import is_alive, until

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def pool(shared):
    with fairq.Executor(url=shared.url, token=shared.admin.token, cpu=8, timeout="1m") as made:
        yield made


def stagers(worker):
    found = tree.descendants(tree.processes(), worker.pid)
    return {p.pid for p in found if b"worker.stager" in tree.read_proc(p.pid, "cmdline")}


@pytest.mark.services
def test_one_copier_serves_a_users_jobs_and_none_finds_the_files_of_another(shared):
    job = {
        "command": "ls -A > /dev/stderr; mkdir d; touch d/f .x; echo $FAIRQ_RANK > out",
        "cpu": 8,
    }
    job["outputs"] = [{"from": "out", "to": "batch:$FAIRQ_RANK"}]
    shared.admin.wait(batch := shared.admin.submit(job | {"count": 20}))
    [copier] = stagers(shared.worker)
    for rank in range(20):
        assert shared.admin.log(batch, rank + 1) == b""
        assert shared.admin.send("GET", f"/batches/{batch}/files/{rank}").body == b"%d\n" % rank
    assert shared.user("another").run(**job)["state"] == "Success"
    assert stagers(shared.worker) - {copier}
    until(lambda: not stagers(shared.worker))


@pytest.mark.parametrize("harm", ["chmod 777 .", "cd ..; rm -r $FAIRQ_IO; ln -s {} $FAIRQ_IO"])
def test_a_directory_that_a_job_has_changed_is_not_used_again(shared, tmp_path, harm):
    (tmp_path / "kept").touch()
    inputs = [{"from": str(tmp_path / "kept"), "to": "given"}]
    shared.admin.run(command=harm.format(tmp_path), inputs=inputs)
    assert shared.admin.run(command="stat -c %a .; ls", inputs=inputs)["log"] == b"700\ngiven\n"
    assert (tmp_path / "kept").exists()


def test_calls_share_a_process_but_each_has_its_own_job(shared, pool):
    def call(word):
        print(word)
        os.chdir("/")
        return os.getpid(), os.environ["FAIRQ_JOB_ID"]

    futures = [pool.submit(call, f"call {n}") for n in range(30)]
    pids, ids = zip(*(future.result() for future in futures), strict=True)
    assert len(set(pids)) == 1 and ids == tuple(str(future.job_id) for future in futures)
    assert shared.admin.log(pool.batch_id, 30) == b"call 29\n"
    assert pool.submit(os.getcwd).result() != "/"
    assert pool.submit(bytes, 10**5).result() == bytes(10**5)
    assert pool.submit(len, bytes(10**5)).result() == 10**5
    assert pool.submit(os.getpid).result() == pids[0]


def test_a_call_that_leaves_something_behind_is_the_last_of_its_process(pool):
    def leave_a_file():
        Path(os.environ["FAIRQ_IO"], "left").touch()
        return os.getpid()

    def leave_a_process():
        return os.getpid(), subprocess.Popen(["sleep", "600"]).pid

    first = pool.submit(leave_a_file).result()
    assert "left" not in pool.submit(lambda: os.listdir(os.environ["FAIRQ_IO"])).result()
    second, child = pool.submit(leave_a_process).result()
    assert first != second and not any(map(is_alive, (first, second, child)))


@pytest.mark.parametrize("harm", ["sys.stdout.close()", "sys.stdout = None", "signal.alarm(600)"])
def test_so_is_one_that_would_disturb_the_next(pool, harm):
    code = f"import signal, sys; {harm}"
    pid = pool.submit(lambda: exec(code) or os.getpid()).result()
    assert pool.submit(os.getpid).result() != pid


def test_short_calls_that_leak_stay_within_their_memory(shared):
    def leak():
        vars(os).setdefault("leaked", []).append(b"x" * 2**23)
        return len(os.leaked)

    with fairq.Executor(url=shared.url, token=shared.admin.token, cpu=8, memory="128Mi") as pool:
        assert 1 < max(pool.submit(leak).result() for _ in range(30)) <= 8


def test_a_process_that_was_killed_while_idle_fails_no_call(pool):
    os.kill(pid := pool.submit(os.getpid).result(), signal.SIGKILL)
    until(lambda: not is_alive(pid))
    assert pool.submit(os.getpid).result() != pid


def test_a_timeout_is_for_each_call_of_a_process(shared):
    with fairq.Executor(url=shared.url, token=shared.admin.token, cpu=8, timeout="2s") as pool:
        quick, endless, after = (pool.submit(time.sleep, seconds) for seconds in (0, 600, 0))
    assert quick.exception() is after.exception() is None
    assert "timed out after 2 s" in str(endless.exception())


def test_a_large_process_makes_way_for_another_batch(shared, pool):
    """Nothing has booked its memory. A small one stays, which shows that time did not end it."""
    with fairq.Executor(url=shared.url, token=shared.admin.token) as other:
        small = other.submit(os.getpid).result()
        large = pool.submit(lambda: len(b"x" * 10**8) and os.getpid()).result()
        assert other.submit(os.getpid).result() == small
        shared.admin.run(command="true")
        until(lambda: other.submit(os.getpid).result() == small and not is_alive(large), 4)


def test_calls_that_come_one_by_one_make_one_line_and_a_refused_one_says_why(shared, pool):
    for number in range(5):
        assert pool.submit(abs, -number).result() == number
    ended = shared.admin.get(f"/batches/{pool.batch_id}/answers?jobs=1-200,300")["jobs"]
    assert [job["job_id"] for job in ended] == [1, 2, 3, 4, 5]
    with closing(sqlite3.connect(shared.db.removeprefix("sqlite://"))) as database:
        lines = database.execute("SELECT id FROM job_lines WHERE batch_id = ?", [pool.batch_id])
        assert len(lines.fetchall()) == 1
    running = pool.submit(time.sleep, 600)
    until(running.running)
    shared.admin.call("POST", f"/batches/{pool.batch_id}/cancel")
    refused = pool.submit(abs, 1)
    assert "takes no more jobs" in str(refused.exception()) and refused.job_id is None
