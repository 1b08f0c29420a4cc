import asyncio
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import fairq
from fairq.client import upload
from fairq.client.connection import Connection
from fairq.client.login import Login, check_url, current_login, save_login

from ..support.processes import ADMIN_TOKEN, Deployment
from ..support.waiting import free_port

pytestmark = pytest.mark.sqlite_only


async def test_both_clients_work_under_a_running_loop_as_in_a_notebook(shared):
    client, twin = (kind(shared.url, ADMIN_TOKEN) for kind in (fairq.Client, fairq.AsyncClient))
    batch = client.submit([{"command": "echo a; false", "count": 3}], attributes={"k": "v"})
    assert client.wait(batch).state == "Failed"
    assert [job.job_id for job in client.jobs(batch, state="Failed")] == [1, 2, 3]
    assert [found.id async for found in twin.batches(attributes={"k": "v"})] == [batch.id]

    again = await twin.retry(batch)
    await twin.add_jobs(again, [{"command": "echo b; sleep 600"}])
    assert await anext(twin.follow_log(again, 4)) == b"b\n"
    with pytest.raises(TimeoutError):
        await twin.wait(again, timeout=0.01)
    waits = asyncio.gather(*(twin.wait(again) for _ in range(50)))
    await twin.cancel(again)
    assert {ended.state for ended in await waits} == {"Cancelled"}
    with pytest.raises(fairq.Problem, match="there is no batch"):
        await twin.batch(10**6)


def test_the_two_clients_have_the_same_methods():
    public = [{n for n in dir(kind) if n[0] != "_"} for kind in (fairq.Client, fairq.AsyncClient)]
    assert public[0] == public[1]


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(upload, "ONE_REQUEST_BYTES", 100)
    monkeypatch.setattr(upload, "CHUNK_BYTES", 100)


def test_an_upload_a_wait_and_a_followed_log_ride_out_a_restart(tmp_path, small_chunks):
    with Deployment(tmp_path) as deployment, ThreadPoolExecutor() as threads:
        deployment.start_server().start_worker()
        client, gate = fairq.Client(deployment.url, ADMIN_TOKEN), tmp_path / "gate"
        gated = client.submit(
            [{"command": f"echo a; until [ -e {gate} ]; do sleep 0.01; done; echo b"}]
        )
        log = client.follow_log(gated)
        assert next(log) == b"a\n"
        rest, waiting = threads.submit(b"".join, log), threads.submit(client.wait, gated)

        def restart_midway(sent, total):
            if sent == total // 2:
                deployment.server.kill()
                deployment.server.wait()
                threads.submit(deployment.start_server)

        with Connection(Login(deployment.url, ADMIN_TOKEN)) as server:
            batch = upload.send_jobs(server, [{"command": "true"}] * 40, {}, restart_midway)
        gate.touch()
        assert client.wait(batch["id"]).counts["Success"] == 40
        assert (rest.result(), waiting.result().state) == (b"b\n", "Success")


def test_a_large_submission_is_all_or_nothing_and_can_be_repeated(shared, small_chunks):
    client, jobs = fairq.Client(shared.url, ADMIN_TOKEN), [{"command": "true"}] * 20
    with pytest.raises(fairq.Problem, match=r"jobs\[20\].cpu"):
        client.submit([*jobs, {"command": "x", "cpu": 0}], name="large")
    assert list(client.batches(name="large")) == []
    for _ in "ab":
        client.submit(jobs, name="large", idempotency_key="once")
    assert [batch.n_jobs for batch in client.batches(name="large")] == [20]
    with pytest.raises(fairq.Problem, match="already used"):
        client.submit(jobs * 2, name="large", idempotency_key="once")


async def test_files_are_copied_under_a_running_loop(shared, tmp_path):
    client = fairq.Client(shared.url, ADMIN_TOKEN)
    (tmp_path / "sent").write_text("content")
    client.upload(batch := client.submit([]), tmp_path / "sent", "file")
    client.download(batch, "file", tmp_path / "back")
    assert (tmp_path / "back").read_text() == "content"


@pytest.mark.parametrize("token", ["token", None])
@pytest.mark.parametrize("password", ["hunter2", "hunter2#/@,hunter2"])
@pytest.mark.parametrize("scheme", ["http", "htp"])
def test_no_exception_has_the_password_of_a_url(tmp_path, monkeypatch, scheme, password, token):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path)})
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(fairq.FairqError, match=address) as raised:
        fairq.Client(f"{scheme}://ann:{password}@{address}", token, patience=0).batch(1)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "login",
    ["http://ann:1/hunter2", "http://ann:a hunter2,b", "http://ann:\nhunter2", "ann:hunter2,b"],
)
def test_a_password_is_neither_kept_nor_quoted_whatever_it_looks_like(login):
    for address in ("127.0.0.1", "127.0.0.1:1/", "127.0.0.1:1/fairq"):
        try:
            said = check_url(f"{login}@{address}")
        except fairq.FairqError as error:
            said = str(error)
        assert "127.0.0.1" in said and "hunter2" not in said


def test_the_wrong_scheme_is_not_taken_for_an_absent_server(shared):
    with pytest.raises(fairq.FairqError, match=r"write http:// in its address$"):
        fairq.Client(shared.url.replace("http", "https"), ADMIN_TOKEN, patience=0).batch(1)


def test_a_workdir_that_leads_nowhere_is_refused(shared, tmp_path):
    (loop := tmp_path / "loop").symlink_to("loop")
    for workdir in ("~nobody-here/code", loop):
        with pytest.raises(fairq.FairqError, match="there is no folder"):
            fairq.Client(shared.url, ADMIN_TOKEN).submit([{"command": "true", "workdir": workdir}])


def test_only_the_login_is_dropped_from_a_url():
    assert check_url("http://a:1, http://ann:x@b:2/") == "http://a:1,http://b:2"
    for url in ("https://hub/user/ann@lab/proxy", "https://hub:8000/user/ann@lab/proxy"):
        assert check_url(url) == url


def test_a_login_that_was_saved_with_a_password_still_serves(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"HOME": str(tmp_path)})
    save_login(Login("http://ann:x@head", "token"))
    assert current_login() == Login("http://head", "token")
