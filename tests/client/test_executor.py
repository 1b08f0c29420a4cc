"""`fairq.Executor`, as a user who is no admin, on a sandboxed worker that shares no folder."""

import concurrent.futures
import os
import subprocess
import sys
import time
import traceback
import zipfile

import pytest

import fairq
from fairq.client.executor import packing

from ..support.processes import Deployment
from ..support.programs import require
from ..support.waiting import until

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require("bwrap")
    with Deployment(tmp_path_factory.mktemp("executor")) as made:
        made.env["UV_OFFLINE"] = "1"
        made.start_server().start_worker("--runtime", "sandbox", cores=2, trust=False)
        made.users = {name: made.user(name) for name in ("ann", "ben")}
        made.login = {"url": made.url, "token": made.users["ann"].token}
        yield made


def test_calls_give_their_results_or_their_exceptions(cluster):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    def odd():
        raise Odd("no ", "way back")

    offset = 7
    with fairq.Executor(**cluster.login) as pool:
        assert isinstance(pool, concurrent.futures.Executor)
        large = pool.submit(lambda size: os.urandom(size), size=40 * 2**20)
        divided, unpicklable, gone = (
            pool.submit(lambda: 1 / 0),
            pool.submit(odd),
            pool.submit(os._exit, 0),
        )
        results = pool.map(
            lambda a, b: offset + 6 // (a - b), [3, 4, 5, 6], [1, 1, 5, 5], chunksize=4
        )
        assert [next(results), next(results)] == [10, 9]
        with pytest.raises(ZeroDivisionError):
            next(results)
    assert len(large.result()) == 40 * 2**20
    assert f'File "{__file__}"' in str(divided.exception().__cause__)
    assert "in odd" in "".join(traceback.format_exception(unpicklable.exception()))
    assert "no way back" in str(unpicklable.exception())
    assert "the process ended before the call did" in str(gone.exception())
    assert cluster.admin.states(pool.batch_id) == ["Success", "Failed", "Failed", "Error", "Failed"]
    with pytest.raises(RuntimeError):
        pool.submit(abs, 1)


def test_many_calls_make_few_jobs(cluster):
    with fairq.Executor(**cluster.login, timeout="1s") as pool:
        assert list(pool.map(abs, range(0, -1000, -1))) == list(range(1000))
        assert list(pool.map(abs, [])) == []
    assert len(cluster.admin.states(pool.batch_id)) == 4
    assert cluster.admin.job(pool.batch_id)["spec"]["timeout"] == 250


def test_cancelling_stops_the_job_and_wakes_those_who_wait(cluster):
    with fairq.Executor(**cluster.login, cpu=2) as pool:
        running, queued, last = (pool.submit(time.sleep, 600) for _ in range(3))
        until(running.running)
        assert queued.cancel()
        assert next(concurrent.futures.as_completed([running, queued])) is queued
        pool.shutdown(wait=False, cancel_futures=True)
        assert last.cancelled() and not running.done()
        assert running.cancel()
    assert cluster.admin.wait(pool.batch_id)["counts"]["Cancelled"] == 3


def test_results_can_be_picked_up_after_the_process_has_gone(cluster):
    cluster.admin.freeze()
    program = (
        "import fairq, os; pool = fairq.Executor(); "
        "pool.map(lambda x: x * x, range(5), chunksize=3); "
        "print(pool.batch_id, flush=True); os._exit(0)"
    )
    env = cluster.client_env(cluster.login["token"])
    batch = int(subprocess.check_output([sys.executable, "-c", program], env=env))
    cluster.admin.freeze(False)
    assert [f.result() for f in fairq.Executor.attach(batch, **cluster.login)] == [0, 1, 4, 9, 16]
    with pytest.raises(fairq.FairqError, match="is ann's"):
        fairq.Executor.attach(batch, url=cluster.url, token=cluster.admin.token)


def test_a_python_of_another_version_is_named(cluster, monkeypatch):
    monkeypatch.setattr(packing, "PYTHON_VERSION", "3.99")
    with fairq.Executor(**cluster.login) as pool:
        error = pool.submit(abs, 1).exception()
    assert "made in Python 3.99, and the worker's" in str(error)


def test_code_is_sent_and_an_environment_is_built_once_for_each_user(cluster, tmp_path):
    with zipfile.ZipFile(tmp_path / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"
        )
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    (tmp_path / "needs.txt").write_bytes(b"\xef\xbb\xbf# ours\r\n./tiny-1-py3-none-any.whl\r\n")
    (tmp_path / "job.py").write_text("import os, tiny; print(os.stat(tiny.__file__).st_ctime_ns)")
    flags = ("--wait", "--count=3", "--workdir=.", "--requirements=needs.txt", "python job.py")
    built = []
    for user in ("ann", "ben", "ann"):
        env = cluster.client_env(cluster.users[user].token)
        batch = int(cluster.cli("submit", *flags, cwd=tmp_path, env=env, check=True).stdout)
        [when] = {int(cluster.admin.log(batch, job)) for job in (1, 2, 3)}
        built.append(when)
    assert built[0] == built[2] != built[1]
    failed = cluster.users["ann"].run(command="true", requirements=["absent"])
    assert failed["state"] == "Error"
    assert "requirements could not be installed" in failed["error"] and "absent" in failed["error"]
