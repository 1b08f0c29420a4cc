"""fairq as users get it: installed away from this checkout."""

import shutil
import subprocess
import sys
from importlib.metadata import requires

import pytest
from uv import find_uv_bin

from ..support.processes import Deployment
from ..support.programs import ROOT, require
from ..support.waiting import until

pytestmark = pytest.mark.services  # It needs a package index.


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """From git, it is on the newest Python that we support, as conda-forge builds it."""
    home = tmp_path_factory.mktemp("install")
    source = home / "source"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    pip = [sys.executable, "-m", "pip"]
    if request.param == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", home, source)
        [what] = home.glob("*.whl")
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "all"]):
            run("git", *step, cwd=source)
        what = f"git+file://{source}"
    python = sys.executable if request.param == "wheel" else str(ROOT / ".tools/python/bin/python")
    require(python)
    run(python, "-m", "venv", "--without-pip", home / "venv")
    run(*pip, "--python", home / "venv/bin/python", "install", "--no-compile", what)
    shutil.rmtree(source)
    return home / "venv/bin/fairq"


def test_up_and_run_work_when_installed(installed, tmp_path, db_url):
    with Deployment(tmp_path, db_url) as deployment:
        del deployment.env["FAIRQ_ADMIN_TOKEN"]
        deployment.start_server(command="up", program=[installed])
        until(lambda: "ready" in deployment.server.output.read_text())
        here = {"program": installed, "env": deployment.env, "cwd": tmp_path}
        assert deployment.cli("run", "--", "echo", "hi", **here).stdout == "hi\n"
        assert deployment.cli("run", "--", "pwd", **here).stdout == f"{tmp_path}\n"
        assert (tmp_path / "state/fairq/admin-token").stat().st_mode & 0o777 == 0o600
        staged = ("run", "--image", "host", "--output", "n=batch:n", "echo hi | tee $FAIRQ_IO/n")
        assert (done := deployment.cli(*staged, **here)).returncode == 0, done.stderr


@pytest.mark.sqlite_only
def test_the_executor_keeps_its_contract(installed, tmp_path):
    (project := tmp_path / "project").mkdir()
    shutil.copy(ROOT / "tests/client/executor_contract.py", project)
    with Deployment(tmp_path / "cluster") as cluster:
        cluster.start_server().admin.call("PUT", "/pools/default", {"shared_filesystem": True})
        cluster.start_worker(cores=4, program=installed)
        there = {"cwd": project, "env": cluster.client_env(cluster.user("ann").token)}
        done = cluster.cli("executor_contract.py", program=installed.with_name("python"), **there)
    assert done.stdout.startswith("kept on 3"), done.stderr


@pytest.mark.parametrize("platform", ["windows", "aarch64-apple-darwin"])
def test_other_systems_have_a_wheel_of_every_dependency(platform):
    needs = [line for line in requires("fairq") if "extra ==" not in line]
    command = [
        find_uv_bin(),
        "pip",
        "compile",
        "--only-binary=:all:",
        f"--python-platform={platform}",
        "-",
    ]
    done = subprocess.run(command, input="\n".join(needs), capture_output=True, text=True)
    assert (done.returncode, "aiohttp==" in done.stdout, "uvloop" in done.stdout) == (
        0,
        True,
        False,
    )


WITHOUT_LINUX = """
import asyncio, errno, os, signal, subprocess, sys, typer, zoneinfo
for name in "fcntl grp pwd resource termios tty uvloop".split():
    sys.modules[name] = None
del errno.EREMOTEIO, signal.SIGHUP, signal.SIGKILL, signal.SIGUSR1
del os.memfd_create, os.geteuid, os.sendfile, os.sched_getaffinity, os.statvfs, os.uname
sys.platform = "darwin"
from fairq import Client, Executor
from fairq.cli.main import main
main()
"""


def test_the_client_needs_nothing_that_only_linux_has(tmp_path):
    (tmp_path / "a").write_text("text")
    with Deployment(tmp_path) as deployment:
        deployment.start_server().start_worker()
        client = {"program": sys.executable, "cwd": tmp_path}
        for words in (
            ("cp", "a", "b"),
            ("run", "--upload", "b", "--input", "b=batch:b", "cat b"),
            ("list",),
        ):
            assert (
                done := deployment.cli("-c", WITHOUT_LINUX, *words, **client)
            ).returncode == 0, done.stderr
        assert "run on Linux" in deployment.cli("-c", WITHOUT_LINUX, "up", **client).stderr
