"""The manual's examples run, and its references are complete."""

import os
import re
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from fairq.cli.main import build_app
from fairq.model.specs import BatchSpec, JobSpec
from fairq.server.app import ROUTES

from ..support.processes import FAIRQ
from ..support.programs import ROOT

DOCS = ROOT / "docs"

pytestmark = pytest.mark.sqlite_only


def examples(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.fixture
def run(shared, tmp_path):
    shared.cli("pool", "set", "default", "--shared-filesystem", check=True)
    env = shared.client_env() | {"PATH": f"{Path(FAIRQ).parent}:{os.environ['PATH']}"}

    def run(program, *arguments):
        result = shared.cli(*arguments, program=program, env=env, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_the_guide_runs(run):
    output = run("bash", "-ec", "\n".join(examples("guide.md", "sh")))
    assert all(text in output for text in ("part 2\n", "(no_instances)", "core_hours"))
    printed = [run(sys.executable, "-c", example) for example in examples("guide.md", "python")]
    assert "3 Success b'2\\n'" in printed[0]
    assert printed[1] == "one\ntwo\n"


def test_the_references_examples_run(run, tmp_path):
    assert '"n_jobs":1' in run("bash", "-ec", examples("api.md", "sh")[0])
    for script in ("index.sh", "align.sh", "report.py"):
        (tmp_path / script).write_text("#!/bin/sh\n")
        (tmp_path / script).chmod(0o755)
    (tmp_path / "batch.yaml").write_text(examples("batches.md", "yaml")[0])
    run(FAIRQ, "submit", "--wait", "-f", "batch.yaml")


def test_the_examples_with_files_run(run, tmp_path):
    (tmp_path / "count.yaml").write_text(examples("files.md", "yaml")[0])
    run("bash", "-ec", "\n".join(examples("files.md", "sh")))
    assert (tmp_path / "all").read_text() == "3\n5\n"


def test_the_example_of_slurms_commands_runs(run):
    assert "task 1\ntask 2\ntask 3\n" in run("bash", "-ec", examples("slurm.md", "sh")[0])


@pytest.mark.services
def test_the_examples_of_pipelines_and_of_the_executor_run(run, tmp_path):
    (tmp_path / "pipeline.yaml").write_text(examples("pipelines.md", "yaml")[0])
    output = run("bash", "-ec", "\n".join(examples("pipelines.md", "sh")))
    assert re.search(r"count \(008\) +admin +Failed", output)
    assert (tmp_path / "report").read_text() == "5\n5\n"
    printed = run(sys.executable, "-c", examples("python.md", "python")[0]).splitlines()
    assert (printed[0], printed[-1], "(3, 1)" in printed) == ("1498500", "2997", True)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        (
            "api.md",
            [
                f"{r.path.removeprefix('/api/v1')}`"
                for r in ROUTES
                if r.access not in ("worker", "attempt")
            ],
        ),
        ("cli.md", [f"`fairq {name}`" for name in get_command(build_app()).commands]),
        (
            "batches.md",
            [f"`{name}`" for name in JobSpec.__struct_fields__ + BatchSpec.__struct_fields__],
        ),
        ("operating.md", [f"`{p.opts[0]}" for p in get_command(build_app()).commands["up"].params]),
    ],
)
def test_the_references_are_complete(page, names):
    text = (DOCS / page).read_text()
    assert [name for name in names if re.sub(r":[^}]*", "", name) not in text] == []
