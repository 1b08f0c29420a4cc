"""What a job finds around it, under every runtime and account."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from ..support.processes import Deployment
from ..support.programs import ROOT, require
from ..support.waiting import until

PROXY = "http://127.0.0.1:1"


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory() as name, Deployment(name) as made:
        Path(name).chmod(0o711)
        (site := Path(name, "site")).mkdir()
        made.env |= {"TMPDIR": str(site), "https_proxy": PROXY}
        made.start_server()
        yield made


@pytest.fixture(scope="module", params=["process", "unix_user", "sandbox"])
def run(request, cluster):
    kind, settings = request.param, {}
    if kind == "unix_user":
        require(root=True)
        settings = {"unix_user": "nobody"}
    elif kind == "sandbox":
        require("bwrap")
    cluster.admin.call("PUT", f"/pools/{kind}", {})
    cluster.admin.call("PUT", f"/pools/{kind}-patient", {})
    flags = ["--runtime", "sandbox"] * (kind == "sandbox")
    cluster.start_worker(*flags, pool=kind, trust=kind == "process")
    cluster.start_worker(*flags, "--linger=1h", pool=f"{kind}-patient", trust=kind == "process")
    user = cluster.user(kind, **settings)

    def run(command, patient=False, **fields):
        job = user.run(command=command, pool=kind + "-patient" * patient, **fields)
        return job | {"log": job["log"].decode()}

    run.kind, run.user = kind, user
    return run


def with_file(run, content, command, mode="755"):
    """The file is ./s in the job's directory."""
    name = os.urandom(4).hex()
    run.user.send("PUT", f"/projects/default/files/{name}?mode={mode}", content)
    return run(command, inputs=[{"from": f"shared:{name}", "to": "s"}])


def test_its_streams_open_by_name(run):
    assert run("echo a > /dev/stdout; echo b > /dev/stderr; cat /dev/stdin")["log"] == "a\nb\n"


def test_it_has_a_temporary_directory_of_its_own(run, cluster):
    for _ in range(2):
        *listed, path = run('ls -A "$TMPDIR"; mktemp')["log"].split()
        # A sandbox shows fairq's own installation, which may be in /tmp.
        ours = {Path(place).parts[2] for place in (sys.prefix, ROOT) if str(place)[:5] == "/tmp/"}
        assert (set(listed) - ours, os.path.exists(path)) == (set(), False)
    assert path.startswith("/tmp/tmp." if run.kind == "sandbox" else f"{cluster.directory}/site/")


def test_its_variables_fit_its_size_and_its_own_win(run):
    def variables(**fields):
        return dict(line.split("=", 1) for line in run(["env"], **fields)["log"].splitlines())

    env = variables(cpu=1.5, memory="1Gi")
    assert {env[f"{name}_NUM_THREADS"] for name in ("OMP", "MKL", "OPENBLAS")} == {"2"}
    assert (env["FAIRQ_MEMORY"], env["https_proxy"]) == (str(2**30), PROXY)
    own = {"OMP_NUM_THREADS": "7", "TMPDIR": "/var/tmp", "https_proxy": "", "PYTHONUNBUFFERED": ""}
    path, env = env["PATH"], variables(env=own | {"PATH": "/opt/x:$PATH", "N": "$FAIRQ_CPU $USER"})
    assert env.items() >= (own | {"PATH": f"/opt/x:{path}", "N": "1 $USER"}).items()
    assert env.keys().isdisjoint({"FAIRQ_MEMORY", "MKL_NUM_THREADS"})


def test_its_umask_is_its_alone(run):
    usual = run("umask")["log"]
    assert run("touch f; stat -c %a f", umask="077")["log"] == "600\n"
    assert run("umask")["log"] == usual


def test_what_python_printed_is_in_the_log_though_it_never_exits(cluster):
    cluster.start_worker()
    script = "import time; print('begun'); time.sleep(600)"
    batch = cluster.admin.submit({"command": [sys.executable, "-c", script]})
    assert until(lambda: cluster.admin.log(batch)).startswith(b"begun")
    cluster.admin.call("POST", f"/batches/{batch}/cancel")


def test_what_it_leaves_behind_may_finish(run):
    command = ["bash", "-c", "seq 1000 > >(sleep 0.3; cat > rows.txt)"]
    job = run(command, patient=True, outputs=[{"from": "rows.txt", "to": "batch:rows"}])
    assert (job["state"], job["error"]) == ("Success", None)
    assert run.user.send("GET", f"/batches/{job['batch_id']}/files/rows").body.endswith(b"\n1000\n")


# It works for far longer than the worker's --linger.
WORK = "bash -c 'while ((SECONDS < 2)); do :; done; echo finished; exit $0'"


def test_work_in_the_background_is_waited_for_and_a_monitor_is_not(run):
    job = run(f"{WORK} 0 & while sleep 0.2; do :; done &")
    assert (job["state"], job["log"].partition("\n")[0]) == ("Success", "finished")
    assert job["error"].startswith("killed what the command left running")


def test_work_in_the_background_must_end_in_time_and_well(run):
    job = run("yes > /dev/null &", timeout=1)
    assert (job["state"], job["error"]) == ("Error", "timed out after 1 s")
    assert "(yes)" in run("yes > /dev/null &", slurm=True)["error"]
    if run.kind == "process":  # In a sandbox its first process collects the exit code.
        assert run(f"{WORK} 4 &")["exit_code"] == 4


def test_what_does_not_finish_is_killed_and_reported(run):
    job = run("sleep 600 & until [ $(cat /proc/$!/comm) = sleep ]; do :; done; printf done")
    assert job["state"] == "Success"
    assert job["error"].startswith("killed what the command left running (sleep)")
    assert job["log"] == f"done\nfairq: {job['error']}\n"


def test_a_string_runs_in_the_shell_that_it_names(run):
    assert run("(sleep 0.1; exit 3) &> job.log")["exit_code"] == 3
    assert (
        run("#!/bin/bash\r\necho ${BASH_VERSION:+bash} $1\r\n", arguments=["a"])["log"]
        == "bash a\n"
    )
    assert run("#!/usr/bin/env perl\nprint 6 * 7")["log"] == "42"
    assert run("#!/bin/sh -e\nfalse\ntrue")["exit_code"] == 1
    assert run("false | true", shell="bash -o pipefail")["exit_code"] == 1
    assert run("print @ARGV", shell="perl", arguments=["x"])["log"] == "x"
    assert run("echo $0")["log"] == "/bin/sh\n"
    assert "/no/shell: command not found" in run("#!/no/shell\ntrue")["error"]


@pytest.mark.parametrize("command", ["./s", ["./s", "argument"]], ids=["string", "list"])
def test_a_script_runs_or_the_error_says_why_not(run, command):
    assert with_file(run, b"echo ran\n", command)["log"] == "ran\n"
    for content, mode, said in (
        (b"#!/bin/sh\r\necho\r\n", "755", "./s was saved with Windows line endings"),
        (b"#!/usr/bin/env sh\r\necho\r\n", "755", "was saved with Windows line endings"),
        (b"#!/no/python\n", "755", "./s: its interpreter, /no/python, is not there"),
        (b"#!/bin/sh\n", "644", "chmod +x"),
    ):
        assert said in with_file(run, content, command, mode)["error"]
    assert "--upload s --input s=batch:s" in run(command)["error"]


def test_a_directory_that_it_cannot_see_is_explained(run):
    error = run("true", cwd="/home/no/where")["error"]
    assert error.startswith("cannot start in /home/no/where: No such file")
    assert ("volumes" in error) == (run.kind == "sandbox")


def test_a_long_command_runs_up_to_what_the_kernel_can_pass(run):
    words = [f"{n:040}" for n in range(12_000)]
    assert run(["sh", "-c", 'echo $# "${12000}"', "sh", *words])["log"] == f"12000 {words[-1]}\n"
    assert run(f": {'x' * 2_000_000}; echo ran")["log"] == "ran\n"
    for job in (run(["echo", "x" * 2**17]), run("true", env={"LONG": "x" * 2**17})):
        assert (job["state"], "at most 128 KiB in one" in job["error"]) == ("Failed", True)


def test_copies_keep_their_times_and_modes_through_the_server(run):
    made = "mkdir d; touch -d @1000000000.5 d/old; chmod 440 d/old"
    run(made, outputs=[{"from": "d", "to": "shared:d"}])
    job = run("stat -c '%a %.1Y' d/old", inputs=[{"from": "shared:d", "to": "d"}])
    assert job["log"] == "440 1000000000.5\n"


def test_cwd_expands_home_and_fairqs_variables_and_keeps_a_doubled_dollar(shared, tmp_path):
    (tmp_path / "a$HOME").mkdir()
    places = {"~": "$HOME", "$FAIRQ_IO": "$FAIRQ_IO", f"{tmp_path}/a$$HOME": f"{tmp_path}/a\\$HOME"}
    for cwd, expected in places.items():
        assert shared.admin.run(command=f'[ . -ef "{expected}" ]', cwd=cwd)["state"] == "Success"
    shared.admin.call("PUT", "/pools/default", {"shared_filesystem": True})
    assert shared.cli("run", "pwd", cwd=tmp_path / "a$HOME").stdout.endswith("/a$HOME\n")
