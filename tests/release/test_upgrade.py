"""The released versions run for real, and today's takes over from them."""

import asyncio
import shutil
import signal
import sys
from functools import cache

import pytest

from fairq.db.opening import connect
from fairq.model.messages import PROTOCOL_VERSION
from fairq.model.version import VERSION
from fairq.runtime.tools import holder

from ..support.installations import RELEASES, Installation
from ..support.processes import FAIRQ, Deployment
from ..support.programs import ROOT
from ..support.waiting import is_alive, read_pids, until
from .waiting_jobs import SCENARIOS, Jobs, unapplied_requests

pytestmark = pytest.mark.services

LAGGING, DYING = (ROOT / f"tests/support/{kind}_server.py" for kind in ("lagging", "dying"))
TODAY = f"fairq {VERSION} (protocol {PROTOCOL_VERSION})"
OLD_PROGRAM = """
import fairq
client = fairq.Client()
batch = client.wait(client.submit([{"command": "echo from the sdk", "count": 2}]))
print(batch.state, len(list(client.jobs(batch))), client.log(batch))
"""

each_release = pytest.mark.parametrize("version", RELEASES)
# For tests in which the older release would only repeat the newer.
latest_release = pytest.mark.parametrize(
    "version", [pytest.param("0.1.0", marks=pytest.mark.thorough), "0.2.0"]
)


@pytest.fixture(scope="module")
def installations(tmp_path_factory):
    return cache(lambda version: Installation(tmp_path_factory.mktemp(version), RELEASES[version]))


@pytest.fixture
def old(installations, version):
    return installations(version)


def start_gated_jobs(deployment, **fields):
    """Two, which note each of their starts in `runs`, and go on until `gate` exists."""
    runs, gate = deployment.directory / "runs", deployment.directory / "gate"
    job = {"command": f"echo $$ >> {runs}; until [ -e {gate} ]; do sleep 0.1; done"}
    batch = deployment.admin.submit(job, job | fields)
    read_pids(runs, 2)
    return batch, runs, gate


def kill(process):
    process.kill()
    process.wait()


def server_flags(deployment, command="server"):
    return command, "--port", deployment.port, "--db", deployment.db


def die_migrating(deployment, *flags, **env):
    """Gives the statements after which it was killed."""
    words = ("-P", DYING, *server_flags(deployment), *flags)
    died = deployment.cli(*words, program=sys.executable, env=deployment.env | env)
    assert died.returncode == 0, died.stderr
    return died.stdout.splitlines()


def contents(url):
    async def dump():
        async with connect(url) as database:
            return [part async for part in database.dump()]

    return asyncio.run(dump())


def all_jobs(admin):
    jobs = admin.get("/jobs?limit=1000")["jobs"]
    assert 0 < len(jobs) < 1000
    return {(job["batch_id"], job["job_id"], job["state"], job["n_attempts"]) for job in jobs}


@each_release
@pytest.mark.both_databases
def test_jobs_that_wait_in_every_way_finish_right(deployment, old, version):
    with Jobs.of(deployment) as jobs:
        admin = deployment.start_server(program=[old.python, "-P", LAGGING]).admin
        worker = deployment.start_worker("--memory=8Gi", name="w", program=old.fairq)
        for pool in ("later", "nowhere"):
            admin.call("PUT", f"/pools/{pool}", {})
        scenarios = [scenario(jobs) for scenario in SCENARIOS[version]]
        for scenario in scenarios:
            next(scenario)
        admin.freeze(reason="the upgrade")
        frozen = jobs.submit(jobs.job(pool="default"))
        scenarios.append(unapplied_requests(jobs, can_follow=version != "0.1.0"))
        next(scenarios[-1])
        stored = all_jobs(admin)
        kill(deployment.server)
        jobs.accept_messages()

        killed_after = {statement.split()[0] for statement in die_migrating(deployment)}
        assert {"run_ddl", "read", "write_each"} <= killed_after  # Also in a step on the data.
        deployment.start_server()
        assert worker.wait(60) == 0
        deployment.start_worker("--memory=8Gi", name="w")
        for gpus in (0, 1):
            deployment.start_worker("--memory=8Gi", f"--gpus={gpus}", cores=16, pool="later")
        assert stored - all_jobs(admin) == set()
        assert "the upgrade" in admin.job(frozen)["waiting"]["detail"]
        deployment.assert_consistent()

        admin.freeze(False)
        for last_in_its_pool in (frozen, jobs.submit()):
            jobs.reach(last_in_its_pool, "Success")
        for scenario in scenarios:
            next(scenario)
        jobs.open_gate()
        assert [list(scenario) for scenario in scenarios] == [[]] * len(scenarios)
        until(lambda: not admin.get("/jobs?unfinished=true")["jobs"])
        deployment.assert_consistent()


@latest_release
@pytest.mark.both_databases
def test_nothing_migrates_while_jobs_would_be_stranded(deployment, old, new_database, tmp_path):
    admin = deployment.start_server(program=[old.fairq]).admin
    worker = deployment.start_worker(name="w", program=old.fairq)
    batch, runs, gate = start_gated_jobs(deployment)
    deployment.cli("admin", "backup", tmp_path / "backup", program=old.fairq, check=True)
    kill(deployment.server)
    before = contents(deployment.db)

    copying = ("admin", "copy-db", new_database("sqlite"))
    for command in (server_flags(deployment), server_flags(deployment, "up"), copying):
        refused = deployment.cli(*command)
        assert refused.returncode == 78, refused.stderr
        for words in ("2 jobs are running", "protocol 1", TODAY, "`fairq freeze`", "--abandon-"):
            assert words in refused.stderr
    assert "has been used" in deployment.cli("admin", "restore", tmp_path / "backup").stderr
    with Deployment(tmp_path / "other", new_database("sqlite")) as other:
        other.cli("admin", "restore", tmp_path / "backup", check=True)
        assert "has been used" in other.cli("admin", "copy-db", deployment.db).stderr
        assert other.start_server().admin.counts(batch) == {"Running": 2}
    assert contents(deployment.db) == before

    # The steps that the refusal gave.
    deployment.start_server(program=[old.fairq])
    deployment.cli("freeze", program=old.fairq, check=True)
    queued, listing = admin.submit({"command": "true"}), ("jobs", "--all-users", "--state=Running")
    assert "Running" in deployment.cli(*listing, program=old.fairq).stdout
    gate.touch()
    assert admin.wait(batch)["state"] == "Success"
    for process in (worker, deployment.server):
        process.terminate()
        process.wait()
    deployment.start_server().start_worker(name="w")
    deployment.cli("unfreeze", check=True)
    assert admin.wait(queued)["state"] == "Success"
    assert len(read_pids(runs, 2)) == 2


@latest_release
def test_running_jobs_are_abandoned_only_on_request(deployment, old):
    admin = deployment.start_server(program=[old.fairq]).admin
    worker = deployment.start_worker(name="w", program=old.fairq)
    batch, runs, gate = start_gated_jobs(deployment, max_attempts=1)
    kill(deployment.server)

    # The choice lapses if the old version leads again, and otherwise outlives a kill.
    die_migrating(deployment, "--abandon-running-jobs", KILLS="1")
    kill(deployment.start_server(program=[old.fairq]).server)
    assert deployment.cli(*server_flags(deployment)).returncode == 78
    die_migrating(deployment, "--abandon-running-jobs", KILLS="12")
    # The old worker's name is free only once it has been given up.
    deployment.start_server("--instance-timeout", "10s")

    assert worker.wait(60) == 0
    until(lambda: not any(map(is_alive, read_pids(runs, 2))))
    gate.touch()
    deployment.start_worker(name="w")
    admin.wait(batch)
    assert admin.states(batch) == ["Success", "Error"]
    assert [attempt["reason"] for attempt in admin.job(batch)["attempts"]] == ["lost", "exited"]
    deployment.assert_consistent()


@latest_release
def test_a_follower_takes_over_only_a_drained_cluster(tmp_path, mariadb_server, old):
    flags = ("--lease=2s", "--secret-key-file", tmp_path / "key", "--storage", tmp_path / "storage")
    url = mariadb_server.new_database()
    with Deployment(tmp_path / "old", url) as leader, Deployment(tmp_path / "new", url) as follower:
        leader.start_server(*flags, program=[old.fairq])
        follower.start_server(*flags).start_worker(program=old.fairq)
        batch, _, gate = start_gated_jobs(follower)
        kill(leader.server)
        assert follower.server.wait(60) == 78
        assert "2 jobs are running" in follower.server.output.read_text()

        leader.start_server(*flags, program=[old.fairq])
        follower.start_server(*flags)
        gate.touch()
        assert follower.admin.wait(batch)["state"] == "Success"
        kill(leader.server)
        until(lambda: "now leads" in follower.server.output.read_text())

        # An old follower only passes on, so today's worker can join through it.
        leader.start_server(*flags, program=[old.fairq]).start_worker()
        assert leader.admin.run(command="echo hi")["log"] == b"hi\n"


@each_release
@pytest.mark.sqlite_only
def test_a_released_worker_is_told_why_it_cannot_join(deployment, old, version):
    deployment.start_server()
    joining = ("worker", "--url", deployment.url, "--token", deployment.worker_token(), "--name=w")
    for _ in range(2):
        refused = deployment.cli(*joining, program=old.fairq)
        assert refused.returncode == 0  # So the unit that it came with does not restart it.
        for words in (f"w is fairq {version} (protocol 1)", TODAY, f"Install fairq {VERSION}"):
            assert words in refused.stderr
    assert deployment.server.output.read_text().count(f"w is fairq {version}") == 1
    assert deployment.admin.get("/instances")["instances"] == []


@each_release
@pytest.mark.sqlite_only
def test_a_worker_says_why_it_cannot_join_a_released_server(deployment, old):
    deployment.start_server(program=[old.fairq])
    token = deployment.worker_token()
    refused = deployment.cli("worker", "--url", deployment.url, "--token", token)
    assert refused.returncode == 78
    assert all(words in refused.stderr for words in (TODAY, "protocol 1", "Upgrade the server"))


@pytest.mark.parametrize("unit", ["server", "worker"])
def test_no_unit_restarts_what_was_refused(unit):
    text = (ROOT / f"deploy/systemd/fairq-{unit}.service").read_text()
    assert "RestartPreventExitStatus=78" in text.splitlines()


@latest_release
@pytest.mark.sqlite_only
def test_a_pools_old_instances_are_replaced(deployment, old, version, tmp_path):
    """The pool's command stands for an image, which is upgraded only after the server."""
    (image := tmp_path / "fairq").symlink_to(old.fairq)
    quick = "--instance-timeout=3s"
    admin = deployment.start_server(quick, program=[old.fairq]).admin
    pool = {"provider": {"kind": "local", "command": [str(image)]}, "instance": {"cpu": 1}}
    admin.call("PUT", "/pools/p", pool | {"min_instances": 1, "max_instances": 1})
    assert admin.run(command="true", pool="p")["state"] == "Success"
    [first] = admin.live("p")
    kill(deployment.server)

    deployment.start_server(quick)
    batch = admin.submit({"command": "true", "pool": "p"})
    until(lambda: "its worker exited" in admin.job(batch)["waiting"]["detail"])
    assert f"is fairq {version}" in deployment.cli("instance", "logs", first).stdout
    image.unlink()
    image.symlink_to(FAIRQ)
    assert admin.wait(batch)["state"] == "Success"
    [(name, instance)] = admin.live("p").items()
    assert instance["version"] == VERSION
    locks = "state/fairq/instances/*/*.lock"
    until(lambda: [lock.stem for lock in deployment.directory.glob(locks)] == [name])


@latest_release
@pytest.mark.sqlite_only
def test_fairq_up_replaces_the_worker_that_an_old_one_left(deployment, old):
    admin = deployment.start_server(command="up", program=[old.fairq]).admin
    assert admin.run(command="true")["state"] == "Success"
    left, _ = holder(deployment.directory / "state/fairq/worker.lock")
    kill(deployment.server)
    deployment.start_server(command="up")
    assert admin.run(command="true")["state"] == "Success"
    assert (admin.instance("local")["version"], is_alive(left)) == (VERSION, False)


@pytest.mark.sqlite_only
def test_results_that_a_released_worker_left_on_disk_are_delivered(deployment, installations):
    old = installations("0.2.0")
    admin = deployment.start_server(program=[old.fairq]).admin
    worker = deployment.start_worker(name="w", program=old.fairq)
    batch, runs, gate = start_gated_jobs(deployment)
    kill(deployment.server)
    gate.touch()
    until(lambda: not any(map(is_alive, read_pids(runs, 2))))
    worker.send_signal(signal.SIGINT)
    worker.wait()

    deployment.start_server("--abandon-running-jobs").start_worker(name="w")
    assert admin.wait(batch)["state"] == "Success"
    assert len(read_pids(runs, 2)) == 2


def test_jobs_run_on_through_an_upgrade_but_hold_up_a_downgrade(deployment, tmp_path):
    later = Installation(tmp_path / "later")
    planted = "ALTER TABLE jobs ADD COLUMN planted INTEGER;\n"
    (later.package / "sql/migrations/9000_planted.sql").write_text(planted)
    admin = deployment.start_server().admin
    worker = deployment.start_worker(program=later.fairq)
    batch, runs, gate = start_gated_jobs(deployment)
    kill(deployment.server)
    deployment.start_server(program=[later.fairq])
    assert admin.counts(batch) == {"Running": 2}

    messages, number = later.package / "model/messages.py", "PROTOCOL_VERSION: Final = "
    messages.write_text(messages.read_text().replace(number, f"{number}99 + 0 * "))
    joining = ("worker", "--url", deployment.url, "--token", deployment.worker_token())
    refused = deployment.cli(*joining, program=later.fairq)
    assert refused.returncode == 78
    assert "(protocol 99)" in refused.stderr and TODAY in refused.stderr
    kill(deployment.server)
    assert "schema version 9000" in deployment.cli(*server_flags(deployment)).stderr
    # The worker finds its server upgraded, and restarts as what is now installed.
    deployment.start_server(program=[later.fairq])
    until(lambda: " joined " in worker.output.read_text().partition("taking over 2 running")[2])

    kill(deployment.server)
    upgraded = messages.read_text()
    shutil.copy(ROOT / "scheduler/model/messages.py", messages)
    refused = deployment.cli(*server_flags(deployment), program=later.fairq)
    assert "2 jobs are running on workers of protocol 99" in refused.stderr
    messages.write_text(upgraded)
    deployment.start_server(program=[later.fairq])
    gate.touch()
    assert admin.wait(batch)["state"] == "Success"
    assert len(read_pids(runs, 2)) == 2


@latest_release
@pytest.mark.sqlite_only
def test_a_released_client_still_works(deployment, old):
    deployment.start_server().start_worker()
    assert deployment.cli("run", "--", "echo", "hi", program=old.fairq).stdout == "hi\n"
    for command in (["list"], ["instance", "list"], ["pool", "list"], ["shares"], ["show", 1]):
        assert deployment.cli(*command, check=True, program=old.fairq).stdout
    printed = deployment.cli("-Pc", OLD_PROGRAM, program=old.python)
    assert printed.stdout == "Success 2 b'from the sdk\\n'\n", printed.stderr


@pytest.mark.sqlite_only
def test_each_version_says_which_it_is(deployment):
    assert deployment.cli("--version").stdout == f"fairq {VERSION}\n"
