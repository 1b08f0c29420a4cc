"""fairq as users get it: installed away from this checkout."""

import shutil
import subprocess
import sys

import pytest

from ..support.processes import Deployment
from ..support.programs import ROOT
from ..support.waiting import until

pytestmark = pytest.mark.services  # It needs a package index.


def run(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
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
    run(sys.executable, "-m", "venv", "--without-pip", home / "venv")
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
