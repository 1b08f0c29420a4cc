"""The released version runs for real, and is replaced in the middle of its work."""

import json
import signal
import sys

import pytest

from fairq.model import specs
from fairq.model.version import VERSION

from ..released import recording
from ..support.installations import RELEASE, Installation
from ..support.processes import FAIRQ
from ..support.waiting import read_pids, until

pytestmark = pytest.mark.services

OLD_PROGRAM = """
import fairq
client = fairq.Client()
batch = client.wait(client.submit([{"command": "echo from the sdk", "count": 2}]))
print(batch.state, len(list(client.jobs(batch))), client.log(batch))
"""
ADDS_COLUMNS = """
ALTER TABLE jobs ADD COLUMN planted_a INTEGER;
ALTER TABLE batches ADD COLUMN planted_b INTEGER NOT NULL DEFAULT 7;
CREATE INDEX planted ON batches (planted_b);
ALTER TABLE attempts ADD COLUMN planted_c INTEGER;
"""
KILLED_HALF_WAY = """
import os
from fairq.cli.main import main
from fairq.db import mysql, sqlite

for kind in (mysql._Transaction, sqlite._Transaction):
    async def run_ddl(self, sql, real=kind.run_ddl):
        if "planted_c" in sql:
            os.kill(os.getpid(), 9)
        return await real(self, sql)
    kind.run_ddl = run_ddl
main()
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("released"), RELEASE)


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """Today's fairq, with one more migration and one more field in a job."""
    made = Installation(tmp_path_factory.mktemp("later"))
    (made.package / "sql/migrations/9000_planted.sql").write_text(ADDS_COLUMNS)
    source, field = made.package / "model/specs.py", "    always_copy_outputs: bool = False\n"
    source.write_text(source.read_text().replace(field, f"{field}    planted: bool = False\n"))
    return made


def held(runs, gate):
    return f"echo $FAIRQ_JOB_ID >> {runs}; until [ -e {gate} ]; do sleep 0.1; done; echo out"


def kill_server(deployment):
    deployment.server.kill()
    deployment.server.wait()


def test_an_upgrade_in_the_middle_of_a_batch_costs_nothing(deployment, released, tmp_path):
    # The server's machine is upgraded in place, under its pool's worker. The other stays behind.
    head = Installation(tmp_path / "head", RELEASE)
    admin = deployment.start_server(program=[head.fairq]).admin
    deployment.start_worker(cores=2, name="behind", program=released.fairq)
    pool = {"provider": {"kind": "local"}, "instance": {"cpu": 2}, "max_instances": 1}
    admin.call("PUT", "/pools/p", pool)
    runs, gate = tmp_path / "runs", tmp_path / "gate"
    outputs = [{"from": "f", "to": "batch:f"}]
    job = {"command": f"echo in; {held(runs, gate)} | tee f", "count": 6, "outputs": outputs}
    batch = admin.submit(job, job | {"pool": "p"}, {"command": "true", "after": [1, 12]})
    read_pids(runs, 4)
    [provided] = admin.live("p")
    old = {"program": released.fairq}
    follower = deployment.spawn(released.fairq, "logs", "-f", "1.1", env=deployment.client_env())
    until(follower.output.read_text)

    kill_server(deployment)
    head.install()
    deployment.start_server(program=[head.fairq])
    gate.touch()

    assert admin.wait(batch)["counts"]["Success"] == 13
    assert (follower.wait(60), follower.output.read_text()) == (0, "in\nout\n")
    assert sorted(read_pids(runs)) == list(range(1, 13))
    assert {admin.job(batch, n)["n_attempts"] for n in range(1, 14)} == {1}
    assert {admin.log(batch, n) for n in range(1, 13)} == {b"in\nout\n"}
    assert admin.send("GET", f"/batches/{batch}/files/f").body == b"out\n"
    instances = {i["name"]: i["state"] for i in admin.get("/instances")["instances"]}
    assert instances == {"behind": "Active", provided: "Active"}

    assert deployment.cli("run", "--", "echo", "hi", **old).stdout == "hi\n"
    for command in (["list"], ["instance", "list"], ["pool", "list"], ["shares"], ["show", batch]):
        assert deployment.cli(*command, check=True, **old).stdout
    printed = deployment.cli("-Pc", OLD_PROGRAM, program=released.python)
    assert printed.stdout == "Success 2 b'from the sdk\\n'\n", printed.stderr
    deployment.assert_consistent()


@pytest.mark.both_databases
def test_a_migration_that_adds_columns_survives_a_kill(deployment, released, later, tmp_path):
    admin = deployment.start_server(program=[released.fairq]).admin
    deployment.start_worker(cores=2, program=released.fairq)
    runs, gate = tmp_path / "runs", tmp_path / "gate"
    batch = admin.submit({"command": held(runs, gate), "count": 4})
    read_pids(runs, 2)
    kill_server(deployment)

    flags = ("server", "--port", 0, "--db", deployment.db)
    killed = deployment.cli("-Pc", KILLED_HALF_WAY, *flags, program=later.python)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    deployment.start_server(program=[later.fairq])
    gate.touch()
    assert admin.wait(batch)["counts"]["Success"] == 4
    assert sorted(read_pids(runs)) == [1, 2, 3, 4]
    deployment.assert_consistent()

    kill_server(deployment)
    assert "schema version 9000" in deployment.cli(*flags, program=released.fairq).stderr


def test_an_old_worker_is_not_given_a_job_that_needs_what_it_lacks(deployment, released, later):
    admin = deployment.start_server(program=[later.fairq]).admin
    deployment.start_worker(name="old", program=released.fairq)
    batch = admin.submit({"command": "true", "planted": True}, {"command": "true"})
    until(lambda: admin.states(batch) == ["Ready", "Success"])
    assert "new enough for planted" in json.dumps(admin.job(batch)["waiting"])
    deployment.start_worker(name="new", program=later.fairq)
    assert admin.wait(batch)["state"] == "Success"
    assert [attempt["instance"] for attempt in admin.job(batch)["attempts"]] == ["new"]
    assert [admin.instance(name)["version"] for name in ("old", "new")] == ["0.1.0", VERSION]


@pytest.mark.sqlite_only
def test_an_old_worker_runs_what_a_shell_can_stand_in_for(deployment, released, tmp_path):
    admin = deployment.start_server().admin
    deployment.start_worker(program=released.fairq)
    admin.call("PUT", "/pools/default", {"shared_filesystem": True})
    flags = ("--timeout=1h30m", "--env=PATH=/opt/x:$PATH", "--env=N=it's $FAIRQ_CPU {}")
    script = '#!/bin/bash\necho ${BASH_VERSION:+bash} $(umask) $PWD ${PATH%%:*} "$N" {.} "$1"'
    options = {"input": "a b.c", "cwd": tmp_path, "umask": 0o027, "check": True}
    batch = deployment.cli("submit", "--wait", "--each=-", *flags, script, **options).stdout
    said = f"bash 0027 {tmp_path} /opt/x it's 1 a b.c a b a b.c\n"
    assert admin.log(int(batch)).decode() == said
    (odd := tmp_path / "a$HOME").mkdir()
    for program in (released.fairq, FAIRQ):
        assert deployment.cli("run", "pwd", program=program, cwd=odd).stdout == f"{odd}\n"
    assert admin.run(command='[ "$PWD" = "$FAIRQ_IO" ]', cwd="$FAIRQ_IO")["state"] == "Success"
    first = {"command": "[ $FAIRQ_ATTEMPT = 2 ] || sleep 60", "name": "a", "timeout": [0.2, 60]}
    batch = admin.submit(first, {"command": ["true"], "after_each": ["a"], "max_running": 1})
    assert admin.wait(batch)["state"] == "Success"
    batch = admin.submit({"command": "true", "cwd": "~"})
    assert "new enough for variables in paths" in admin.job(batch)["waiting"]["detail"]


@pytest.mark.sqlite_only
def test_the_old_sdk_is_given_only_reasons_that_it_knows(deployment, released):
    admin = deployment.start_server().admin
    deployment.cli("pool", "maintenance", "default", "--from=now", "--until=+1h", check=True)
    admin.submit({"command": "true"})
    program = "import fairq; c = fairq.Client(); print(c.job(1).waiting.reason, len([*c.jobs(1)]))"
    for python, reason in ((released.python, "no_instances"), (sys.executable, "maintenance")):
        assert deployment.cli("-Pc", program, program=python).stdout == f"{reason} 1\n"


def test_every_worker_is_trusted_with_exactly_the_fields_of_the_first_release():
    lines = (recording.HERE / "0.1.0/surface.txt").read_text().splitlines()
    first = {line.partition(".")[2] for line in lines if line.startswith("field JobSpec.")}
    assert set(specs.JobSpec.__struct_fields__) - set(specs.FEATURES) == first


@pytest.mark.sqlite_only
def test_each_version_says_which_it_is(deployment):
    assert deployment.cli("--version").stdout == f"fairq {VERSION}\n"
