import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from fairq.cli.main import build_app

from ..support.processes import FAIRQ, Api, Deployment
from ..support.waiting import until

pytestmark = pytest.mark.sqlite_only


def test_run_shows_the_log_and_exits_with_the_jobs_code(shared):
    result = shared.cli("run", "--", "echo out; exit 3")
    assert (result.stdout, result.returncode) == ("out\n", 3)
    assert shared.cli("run", "printf", "%s|", "a b", "$HOME", "--cpu").stdout == "a b|$HOME|--cpu|"
    assert shared.cli("run", "--retries", "1", "echo $FAIRQ_ATTEMPT; false").stdout == "1\n2\n"


def test_a_list_says_when_it_is_cut_or_empty(shared):
    batch = shared.cli("submit", "--count", 3, "--name", "100%s", "true").stdout.strip()
    cut, as_json = (shared.cli("jobs", batch, "--limit", 2, *flag) for flag in ([], ["--json"]))
    assert cut.stdout.split("\n")[2].startswith(f"{batch}.2 ") and cut.stdout.count("\n") == 3
    assert [job["job_id"] for job in json.loads(as_json.stdout)["jobs"]] == [1, 2]
    assert cut.stderr == as_json.stderr == "showing the first 2 jobs; --limit shows more\n"
    for limit in (3, 10**30):
        whole = shared.cli("jobs", batch, "--limit", limit)
        assert (whole.stdout.count("\n"), whole.stderr) == (4, "")
    none = shared.cli("jobs", batch, "--state", "Failed")
    assert (none.stdout, none.stderr) == ("", "no jobs\n")
    assert "  100%s  admin  " in shared.cli("list", "--limit", 1).stdout


def test_a_batch_from_submission_to_its_logs(shared):
    command = "echo rank $FAIRQ_RANK; exit $FAIRQ_RANK"
    batch = shared.cli("submit", "--count", 2, "--name", "\x1b[31mred", command).stdout.strip()
    assert shared.cli("wait", batch).returncode == 1
    assert shared.cli("logs", "-f", f"{batch}.2").stdout == "rank 1\n"
    assert "\\x1b[31mred  admin  Failed" in shared.cli("list", "--limit", 1).stdout
    assert (
        shared.cli("jobs", batch, "--state", "failed")
        .stdout.splitlines()[1]
        .startswith(f"{batch}.2")
    )
    assert command in shared.cli("show", f"{batch}.1").stdout
    assert json.loads(shared.cli("show", batch, "--json").stdout)["counts"]["Failed"] == 1
    assert "already ended" in shared.cli("cancel", batch).stderr


def test_operating_the_cluster(shared):
    shared.cli("user", "set", "ivan", "--weight", 3, check=True)
    token = shared.cli("user", "token", "ivan").stdout.strip()
    shared.cli("login", shared.url, "--token", token, env=shared.env, check=True)
    assert "only an admin" in shared.cli("freeze", env=shared.env).stderr
    shared.cli("freeze", "--reason", "upgrade", check=True)
    batch = shared.cli("submit", "--count", 20, "true", env=shared.env).stdout.strip()
    assert shared.cli("shares").stdout.splitlines()[1].split()[:6] == [
        "ivan",
        "default",
        "3",
        "0",
        "20",
        "8",
    ]
    assert shared.cli("jobs", batch).stdout.count("froze the scheduler: upgrade") == 20
    assert shared.cli("why", batch).stdout.startswith(f"job {batch}.1 waits (frozen): admin froze")
    assert shared.cli("wait", batch, "--timeout", "0.01").returncode == 1
    shared.cli("unfreeze", check=True)
    assert shared.cli("wait", batch).returncode == shared.cli("admin", "check").returncode == 0
    assert "Active" in shared.cli("instance", "list").stdout
    elsewhere = shared.env | {"FAIRQ_URL": "http://127.0.0.1:1"}
    assert "no token for" in shared.cli("list", env=elsewhere).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["submit", "--memory", "8", "true"], "memory: a bare number is ambiguous"),
        (["submit"], "give a command"),
        (["submit", "-f", "missing.yaml"], "missing.yaml: No such file"),
        (["show", "1.x"], "expected a batch"),
        (["show", "999999"], "there is no batch 999999"),
        (["worker", "--url", "head:7420"], "not a server's URL"),
        (["worker"], "this is a user's token"),
    ],
)
def test_a_mistake_gets_one_line(shared, arguments, cause):
    result = shared.cli(*arguments)
    [line] = [line for line in result.stderr.splitlines() if " INFO " not in line]
    assert (result.returncode, cause in line) == (1, True), line


def test_flags_come_from_a_file_then_the_environment(tmp_path):
    (config := tmp_path / "fairq.toml").write_text(
        'cores = 3\nname = "filed"\nmetrics-auth = true\n[label]\nzone = "a"\n'
    )
    with Deployment(tmp_path) as deployment:
        deployment.env["FAIRQ_NAME"] = "named"
        admin = deployment.start_server("--config", config, command="up").admin
        instance = until(lambda: admin.instance("named"))
        assert (instance["cores"], instance["labels"]) == (3, {"zone": "a"})
        assert Api(deployment.port, None).send("GET", "//metrics").status == 401
        config.write_text("coers = 3")
        assert "there is no setting coers" in deployment.cli("up", "--config", config).stderr


def test_the_client_imports_none_of_the_server():
    script = "import sys, fairq.cli.main as m; m.build_app(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"aiohttp", "fairq.db", "fairq.core", "yaml"}.isdisjoint(modules)


def test_a_command_loads_only_its_own_module():
    for name in (every := get_command(build_app()).commands):
        assert name in (loaded := get_command(build_app(name)).commands)
        assert len(loaded) < len(every) / 4


def test_the_example_pipeline_runs(shared, tmp_path):
    shared.cli("pool", "set", "default", "--shared-filesystem", check=True)
    example = Path("examples/pipeline.yaml").resolve()
    batch = shared.cli("submit", "-f", example, "--wait", cwd=tmp_path, check=True).stdout.strip()
    assert shared.cli("logs", f"{batch}.12").stdout.split() == [str(n * n) for n in range(10)]


def test_completion_offers_what_the_caller_may_see(shared):
    def offers(line, token):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split(" ")) - 1)}
        env = shared.client_env(token) | words | {"_FAIRQ_COMPLETE": "complete_bash"}
        return shared.cli(env=env).stdout.split()

    judy = shared.user("judy")
    assert offers("fairq show ", judy.token) == []
    batch = judy.submit()
    assert offers("fairq cancel ", judy.token) == [str(batch)]
    assert offers("fairq request show ", judy.token) == [judy.get("/requests")["requests"][0]["id"]]
    assert offers("fairq submit --pool d", judy.token) == ["default"]
    assert offers("fairq user token ju", shared.admin.token) == ["judy"]


@pytest.mark.parametrize(("command", "shown"), [("top", b"cores in use"), ("wait", b"---] 0/1")])
def test_live_views_on_a_terminal_end_quietly_at_ctrl_c(shared, command, shown):
    batch = shared.admin.submit({"command": "true", "labels": {"never": "runs"}})
    screen, terminal = os.openpty()
    on_terminal = {"env": shared.client_env(), "stdout": terminal, "stderr": terminal}
    process = shared.spawn(FAIRQ, command, *[batch] * (command == "wait"), **on_terminal)
    seen = b""
    while shown not in seen:
        seen += os.read(screen, 4096)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130


def test_a_closed_pipe_is_no_error_to_report(shared):
    batch = shared.admin.run(command="seq 200000")["batch_id"]
    result = shared.cli("-c", f"{FAIRQ} logs {batch} | head -1", program="/bin/sh")
    assert (result.stdout, result.stderr) == ("1\n", "")
    for command in (f"logs {batch}", f"jobs {batch} --csv"):
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "wb") as closed:
            streams = {"stdout": closed, "stderr": subprocess.PIPE}
            ended = subprocess.run([FAIRQ, *command.split()], env=shared.client_env(), **streams)
        assert (ended.returncode, ended.stderr) == (128 + signal.SIGPIPE, b"")


@pytest.mark.sqlite_only
def test_queued_work_is_changed_and_its_use_shows_while_it_runs(shared):
    env = shared.client_env((user := shared.user("changer")).token)

    def cli(*arguments):
        done = shared.cli(*arguments, env=env, check=True)
        return done.stdout + done.stderr

    busy = "echo $FAIRQ_CPU $FAIRQ_MEMORY $FAIRQ_RANK; while :; do :; done"
    batch, said = cli("submit", "--hold", "--count=2", "--name", "=1+1", busy).split("\n", 1)
    assert f"fairq release {batch}" in said
    cli("update", batch, "--cpu=0.5", "--memory=100M,1G", "--priority=3")
    assert user.send("PATCH", f"/batches/{batch}", {"cpu": 999}).json["code"] == "job_too_large"
    cli("release", f"{batch}.2")
    until(lambda: user.job(batch, 2)["usage"]["cores_used"])
    assert user.log(batch, 2) == b"0.5 100000000 1\n"
    assert user.job(batch)["waiting"]["reason"] == "held"
    assert user.send("POST", f"/batches/{batch}/jobs/2/hold").status == 409
    assert re.search(r"=1\+1 +1 of 2 .* 0.5 .*Mi +95.37Mi", cli("show", batch))
    assert f"{batch},2,'=1+1,,changer,Running" in cli("jobs", batch, "--usage", "--csv")
    user.call("POST", f"/batches/{batch}/cancel")


def test_a_jobs_own_json_flag_is_not_taken_for_ours(shared):
    refused = shared.cli("submit", "--pool", "nowhere", "--", "tool", "--json")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "there is no pool nowhere" in refused.stderr
