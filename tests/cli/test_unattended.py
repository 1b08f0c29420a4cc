"""The command line, left alone."""

import signal
import sys

import pytest

from ..support.processes import FAIRQ, Deployment
from ..support.waiting import until

pytestmark = [pytest.mark.sqlite_only, pytest.mark.services]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPWR])
def test_a_run_that_is_signalled_cancels_its_job(shared, number):
    heeding = ("env", "--default-signal", FAIRQ)
    run = shared.spawn(*heeding, "run", "echo begun; sleep 600", env=shared.client_env())
    until(lambda: "begun" in run.output.read_text())
    run.send_signal(number)
    assert run.wait(60) == 128 + number
    [batch] = shared.admin.get("/batches?limit=1")["batches"]
    assert shared.admin.wait(batch["id"])["state"] == "Cancelled"
    assert run.output.read_text() == f"begun\ncancelled batch {batch['id']}\n"


def test_a_run_that_cannot_write_cancels_its_job(shared):
    done = shared.cli("-c", f"{FAIRQ} run 'echo; sleep 600' > /dev/full", program="/bin/sh")
    [batch] = shared.admin.get("/batches?limit=1")["batches"]
    assert shared.admin.wait(batch["id"])["state"] == "Cancelled"
    assert "No space left" in done.stderr


def test_a_signal_during_the_submission_waits_for_its_answer(tmp_path):
    arrived, gate = tmp_path / "arrived", tmp_path / "gate"
    (hook := tmp_path / "hook.py").write_text(
        f"import os, time\ndef admit(batch, user):\n    open('{arrived}', 'w')\n"
        f"    while not os.path.exists('{gate}'): time.sleep(0.01)"
    )
    with Deployment(tmp_path) as cluster:
        cluster.start_server("--admission-hook", f"{hook}:admit")
        run = cluster.spawn(FAIRQ, "run", "true", env=cluster.client_env())
        until(arrived.exists)
        run.terminate()
        gate.touch()
        assert (run.wait(60), cluster.admin.wait(1)["state"]) == (143, "Cancelled")


def test_commands_wait_for_a_server_that_has_answered_before(deployment):
    batch = deployment.start_server().admin.submit()
    deployment.cli("list", check=True)
    deployment.server.kill()
    deployment.server.wait()
    env = deployment.client_env()
    waiting = [
        deployment.spawn(FAIRQ, *words, env=env) for words in (["show", batch], ["submit", "x"])
    ]
    stranger = deployment.cli("list", env=env | {"XDG_CACHE_HOME": "/dev/null/none"})
    hasty = deployment.cli("--patience", "0", "list")
    for done in (stranger, hasty):
        assert done.stderr.startswith(f"fairq: cannot reach the server at {deployment.url}: Conn")
    until(lambda: all("waiting up to 60 s" in each.output.read_text() for each in waiting))
    deployment.start_server()
    assert [each.wait(60) for each in waiting] == [0, 0]


def test_a_batch_says_why_nothing_of_it_runs(shared):
    shared.admin.freeze(reason="upgrade")
    submitted = shared.cli("submit", "--label", "disk=ssd", "true")
    batch, said = submitted.stdout.strip(), "admin froze the scheduler: upgrade"
    assert submitted.stderr == f"batch {batch} waits (frozen): {said}\n"
    assert said in shared.cli("wait", batch, "--timeout", "0.01").stderr
    assert said in shared.cli("show", batch).stdout
    assert shared.admin.add(batch, {"command": "true", "after": [1]})["waiting"]["detail"] == said
    shared.admin.freeze(False)
    assert shared.admin.get("/batches?limit=1")["batches"][0]["waiting"]["reason"] == "no_instances"
    shared.admin.add(batch, {"command": "sleep 600"})
    until(lambda: shared.admin.counts(batch).get("Running"))
    assert shared.admin.get(f"/batches/{batch}")["waiting"] is None
    shared.admin.call("POST", f"/batches/{batch}/cancel")


def test_wait_tells_of_work_that_was_killed(shared):
    done = shared.cli("submit", "--wait", "--count", 2, "sleep 600 &")
    assert "succeeded (and at least 1 more), but: killed what the command left" in done.stderr


def test_a_deleted_directory_is_named_as_the_cause(shared, tmp_path):
    shared.cli("pool", "set", "default", "--shared-filesystem", check=True)
    for words in ("run true", "submit -f batch.yaml"):
        script = f"mkdir gone; cd gone; rmdir ../gone; exec {sys.executable} -Pm fairq {words}"
        said = shared.cli("-c", script, program="/bin/sh", cwd=tmp_path).stderr
        assert said == "fairq: the current directory has been deleted: cd to one that exists\n"


def test_a_closed_input_counts_as_empty(shared):
    said = shared.cli("-c", f"exec {FAIRQ} submit --each - true <&-", program="/bin/sh").stderr
    assert said.startswith("fairq: ") and "Traceback" not in said


def test_adding_to_batch_0_makes_no_new_batch(shared):
    refused = shared.cli("submit", "--to=0", "true")
    assert (refused.returncode, refused.stdout) == (2, "")


def test_every_command_reads_a_servers_directory_alike(deployment, tmp_path):
    (here := tmp_path / "here").mkdir()
    for words in ("up --background --cores=many", "down", "admin restore backup"):
        said = deployment.cli(*words.split(), "--dir=$UNSET/state", cwd=here).stderr
        assert (said, [*here.iterdir()]) == ("fairq: --dir: $UNSET is not set\n", [])
    assert "no `fairq up` runs" in deployment.cli("down", "--dir=~nobody-here", cwd=here).stderr


def test_a_backup_is_not_of_an_old_database_while_logged_in_elsewhere(tmp_path):
    with Deployment(tmp_path) as cluster:
        cluster.start_server().admin.submit()
        cluster.server.terminate()
        cluster.server.wait()
        cluster.cli("admin", "copy-db", moved := f"sqlite://{tmp_path}/moved.db", check=True)
        cluster.start_server("--db", moved, "--dir", tmp_path / "new")
        refused = cluster.cli("admin", "backup", tmp_path / "backup")
        assert f"logged in to {cluster.url}, but" in refused.stderr
        assert not (tmp_path / "backup").exists()
        cluster.cli("admin", "backup", tmp_path / "backup", "--db", moved, check=True)
