"""Past a limit the refusal is clear, on a server whose memory and processor time are capped."""

import contextlib
import re
import zlib

import aiohttp
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairq import Client
from fairq.db.opening import open_database
from fairq.db.search import read_jobs
from fairq.hail.queries import BatchQuery, JobQuery
from fairq.hail.translating import BadResource, resolve
from fairq.model import messages
from fairq.model.errors import FairqError
from fairq.model.limits import Limits
from fairq.model.messages import Hello, Result, Results
from fairq.model.quantities import parse_cpu, parse_duration, parse_size
from fairq.simulation import swf

from ..support.processes import FAIRQ, Deployment
from ..support.programs import ROOT
from ..support.scenario import offer

CAPPED = ("prlimit", f"--data={600 << 20}", "--cpu=60", FAIRQ)
SMALL = {
    "entries_per_update": 100,
    "kinds_per_update": 5,
    "dependencies_per_update": 20,
    "queued_jobs_per_user": 1000,
    "secrets_per_user": 1,
    "file_bytes": "1Ki",
    "open_requests_per_user": 5,
    "requests_per_second": 10,
    "silence_seconds": 2,
    "worker_message_bytes": "1Mi",
}
JOB = {"command": "true", "labels": {"never": "runs"}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("limits")) as made:
        made.start_server(*(f"--limit={n}={v}" for n, v in SMALL.items()), program=CAPPED)
        made.start_worker()
        yield made
        made.assert_consistent()


def test_every_limit_is_documented():
    manual = (ROOT / "docs/reference/limits.md").read_text()
    assert [name for name in vars(Limits()) if f"`{name}`" not in manual] == []


def test_limits_are_written_as_the_manual_writes_them():
    limits = Limits()
    limits.change({"jobs-per-batch": "5,000", "silence_seconds": "2m", "body_bytes": "1Ki"})
    assert (limits.jobs_per_batch, limits.silence_seconds, limits.body_bytes) == (5000, 120, 1024)
    with pytest.raises(FairqError, match="expected a whole number"):
        limits.change({"jobs_per_batch": "1,5"})


def test_a_query_can_name_as_many_jobs_as_the_api_allows(cluster):
    jobs = "&".join(["job=99999999"] * 1000)
    assert cluster.user("wide").get(f"/jobs?{jobs}")["jobs"] == []


def test_each_refusal_names_its_limit(cluster):
    user = cluster.user("large")
    batch = user.submit(JOB | {"count": 600})
    user.call("PUT", "/secrets/A", {"value": "a"})
    for limit, jobs in {
        "entries_per_update": [JOB] * 101,
        "kinds_per_update": [JOB | {"group": str(n)} for n in range(6)],
        "dependencies_per_update": [JOB, JOB | {"after": [1] * 21}],
        "jobs_per_batch": [JOB | {"count": 99_999_999}],
        "job_spec_bytes": [{"command": "x" * 2**21}],
        "queued_jobs_per_user": [JOB | {"count": 401}],
    }.items():
        for path in ("/batches", f"/batches/{batch}/jobs"):
            reply = user.send("POST", path, {"jobs": jobs})
            assert (reply.status, limit in reply.json["detail"]) == (413, True), limit
    assert user.send("PUT", "/secrets/B", {"value": "b"}).status == 413
    assert user.send("PUT", f"/batches/{batch}/files/f", bytes(1025)).status == 413
    user.call("POST", f"/batches/{batch}/cancel")
    user.wait(batch)
    user.submit(JOB | {"count": 1000})


def test_bombs_are_refused(cluster, tmp_path):
    user, packer = cluster.user("bomber"), zlib.compressobj(1, wbits=31)
    bomb = b"".join(packer.compress(bytes(2**20)) for _ in range(1000)) + packer.flush()
    with contextlib.suppress(ConnectionError):  # It may be cut off before it has all been sent.
        assert user.send("POST", "/batches", bomb, {"Content-Encoding": "gzip"}).status == 413
    deep = b"[" * 10**6 + b"]" * 10**6
    for body in (
        b'{"jobs": [%b]}' % deep,
        b'{"jobs": [{"command": "x", "hail": {"shown": {"a": %b}}}]}' % deep,
    ):
        assert user.send("POST", "/batches", body).status in (400, 422)
    assert user.run(command="true")["state"] == "Success"

    laughs = ["a0: &a0 [lol]", *(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]" for n in range(30))]
    for text, cause in (
        ("\n".join([*laughs, "jobs: [*a30]"]), "its aliases stand for"),
        ("jobs: &self [*self]", "contains itself"),
        ("jobs: " + "[" * 5000 + "]" * 5000, "nested too deeply"),
    ):
        (tmp_path / "batch.yaml").write_text(text)
        done = cluster.cli(*CAPPED[1:], "submit", "-f", tmp_path / "batch.yaml", program="prlimit")
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_a_flood_is_slowed_and_the_sdk_rides_it_out(cluster):
    flooder, bystander = cluster.user("flooder"), cluster.user("bystander")
    while (reply := flooder.send("GET", "/me")).status == 200:
        pass
    assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
    assert bystander.send("GET", "/me").status == 200
    assert list(Client(cluster.url, flooder.token).batches()) == []


def test_slow_clients_are_let_go_and_hold_up_no_one(cluster):
    slow = cluster.user("slow")
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(slow.connect()) for _ in range(200)]
        dribbling = [stack.enter_context(slow.begin("POST", "/batches", 99)) for _ in range(6)]
        assert cluster.user("quick").run(command="true")["state"] == "Success"
        statuses = sorted(connection.recv(12)[-3:] for connection in dribbling)
        assert statuses == [b"408"] * 5 + [b"429"]
        assert {connection.recv(1) for connection in silent} == {b""}


async def test_a_misbehaving_worker_is_dropped_or_ignored(cluster):
    headers, encode = {"Authorization": f"Bearer {cluster.worker_token()}"}, msgspec.msgpack.encode
    user = cluster.user("victim")
    running = user.submit({"command": "sleep 600"})
    async with aiohttp.ClientSession(cluster.url, headers=headers) as session:
        for nonsense in (b"\xc1", bytes(2 << 20), encode(Results([]))):
            async with session.ws_connect(messages.SOCKET_PATH) as socket:
                with contextlib.suppress(ConnectionError):
                    await socket.send_bytes(nonsense)
                assert (await socket.receive()).type is not aiohttp.WSMsgType.BINARY
        async with session.ws_connect(messages.SOCKET_PATH) as socket:
            await socket.send_bytes(encode(Hello("liar", "x", offer(0.001), [])))
            lies = encode(Results([Result(running * 10**8 + 1, 1, "exited", 0)] * 256))
            for _ in range(300):
                await socket.send_bytes(lies)
            assert user.run(command="true")["state"] == "Success"
    assert user.states(running) == ["Running"]


def pieces(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=3), max_size=8).map("".join)


DIGITS = "0 1 99999999999999999999 . - + e E m s h d Gi K B nan inf _ ٣"
NUMBERS = pieces(*DIGITS.split(), " ")


@settings(max_examples=500)
@given(NUMBERS | st.floats() | st.integers())
def test_quantities_parse_or_are_refused(value):
    for parse in (parse_cpu, parse_size, parse_duration):
        with contextlib.suppress(ValueError):
            assert 0 < parse(value) <= 2**60
    for asked in ((str(value), None, "0"), (None, str(value), "0"), (None, None, str(value))):
        with contextlib.suppress(BadResource):
            assert resolve(*asked, None).memory > 0


TERMS = "state job_id exit_code cost duration end_time instance instance_collection user has: name"
VALUES = "done null 7 1e999 $2 2001-01-01T00:00Z 0001-01-01T00:00+23:59 ' \" ; -- :me {x} % \\"
QUERIES = pieces(
    *TERMS.split(), *VALUES.split(), *["=", "!=", "=~", "!~", "<", ">=", "!"], " ", "\n"
)


@pytest.mark.both_databases
async def test_a_query_is_refused_or_runs(db_url):
    compiled = {}

    @settings(max_examples=700)
    @given(QUERIES, st.sampled_from([1, 2]))
    def collect(text, version):
        for query, compiler in (("find_batches", BatchQuery()), ("jobs", JobQuery({1: "p"}))):
            with contextlib.suppress(FairqError):
                where = compiler.compile(text, version)
                assert not re.search("['\";\\\\]", where.text)
                compiled[query, where.text] = where

    collect()
    assert len(compiled) > 10
    async with open_database(db_url) as database:
        for (listed, _), where in compiled.items():
            where.params["zero"] = 0
            if listed == "jobs":
                assert not await read_jobs(database, range(9), "", where)
            else:
                assert not await where.read(database, listed, limit=1, skip=0)


@settings(max_examples=60)
@given(
    st.lists(st.lists(NUMBERS, min_size=17, max_size=19).map(" ".join) | st.text(), max_size=4),
    st.binary(max_size=9),
)
def test_a_trace_is_read_or_refused(tmp_path_factory, lines, tail):
    file = tmp_path_factory.getbasetemp() / "trace.swf"
    valid = "; MaxProcs: 4\n1 0 0 5 1 -1 -1 1 9 -1 1 1 1 -1 -1 -1 -1 -1\n"
    file.write_bytes((valid + "\n".join(lines)).encode() + tail)
    with contextlib.suppress(FairqError):
        assert swf.read_trace(file).jobs
