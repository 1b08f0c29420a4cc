"""The manual's examples run, and its references are complete."""

import os
import re
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from bench import pages as benchmark
from docs.reference import generate
from fairq.cli.main import build_app
from fairq.model.states import STATES

from ..support.processes import FAIRQ
from ..support.programs import ROOT
from ..support.waiting import until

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


def test_the_readmes_first_block_runs_when_pasted_whole(deployment):
    """All but its first lines, which install fairq as test_install.py does."""
    block = examples("../README.md", "sh")[0].partition("pip install .\n")[2]
    env = deployment.env | {"FAIRQ_PORT": "0", "PATH": f"{Path(FAIRQ).parent}:{os.defpath}"}
    try:
        ran = deployment.cli("-e", program="bash", env=env, input=block)
    finally:
        stopped = deployment.cli("down", env=env)
    assert (ran.returncode, stopped.returncode) == (0, 0), ran.stderr
    assert "has no instances" not in ran.stderr
    assert (ran.stdout[:6], ran.stdout[-7:]) == ("hello\n", "part 6\n")


@pytest.mark.services
def test_the_guide_runs(run):
    output = run("bash", "-ec", "\n".join(examples("using/guide.md", "sh")))
    assert all(text in output for text in ("part 2\n", "(no_instances)", "core_hours"))
    printed = [
        run(sys.executable, "-c", example) for example in examples("using/guide.md", "python")
    ]
    assert "3 Success b'2\\n'" in printed[0]
    assert printed[1] == "one\ntwo\n"


def test_the_references_examples_run(run, tmp_path):
    assert '"n_jobs":1' in run("bash", "-ec", examples("reference/api.md", "sh")[0])
    for script in ("index.sh", "align.sh", "report.py"):
        (tmp_path / script).write_text("#!/bin/sh\n")
        (tmp_path / script).chmod(0o755)
    (tmp_path / "batch.yaml").write_text(examples("using/batches.md", "yaml")[0])
    run(FAIRQ, "submit", "--wait", "-f", "batch.yaml")


def test_the_examples_with_files_run(run, tmp_path):
    (tmp_path / "count.yaml").write_text(examples("using/files.md", "yaml")[0])
    run("bash", "-ec", "\n".join(examples("using/files.md", "sh")))
    assert (tmp_path / "all").read_text() == "3\n5\n"


def test_the_example_of_slurms_commands_runs(run):
    assert "task 1\ntask 2\ntask 3\n" in run("bash", "-ec", examples("using/slurm.md", "sh")[0])


@pytest.mark.services
def test_the_recipes_of_policy_do_what_they_say(deployment, tmp_path):
    admin, ann = deployment.start_server().admin, deployment.user("ann")
    ben = deployment.user("ben")
    admin.call("PUT", "/projects/lab", {"members": ["ann"]})
    for name in ("lab1", "lab2"):
        deployment.start_worker(name=name, cores=2)
    env = deployment.client_env() | {"PATH": f"{Path(FAIRQ).parent}:{os.environ['PATH']}"}
    recipes = iter(examples("cluster/policy.md", "sh"))

    def follow_next():
        done = deployment.cli("-ec", next(recipes), program="bash", env=env, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    follow_next()
    assert ann.run(command="true")["spec"]["timeout"] == 4 * 3600
    long = {"jobs": [{"command": "true", "timeout": "3d"}]}
    assert ann.send("POST", "/batches", long).status == 422

    assert admin.wait(int(follow_next()))["qos"] == "debug"
    assert ann.send("POST", "/batches", long | {"qos": "long", "project": "lab"}).status == 201
    assert ben.send("POST", "/batches", long | {"qos": "long"}).status == 403

    assert re.search(r"deadline +default +Planned +2 GPUs .* ann ", follow_next())
    waiting = ann.submit({"command": "true"}, reservation="deadline")
    assert "which begins at" in ann.job(waiting)["waiting"]["detail"]

    guests = int(follow_next())
    until(lambda: admin.counts(guests) == {"Running": 4})
    assert ben.job(ben.submit({"command": "true"}))["waiting"]["reason"] == "reservation"
    assert ann.wait(ann.submit({"command": "true"}, project="lab"))["state"] == "Success"
    until(lambda: admin.counts(guests) == {"Running": 4})

    assert "lab2" in follow_next()
    assert [w["reason"] for w in ben.get("/pools/default")["maintenance"]] == ["new kernel"]
    assert re.search(r"default +admin +default +4 +4 .* lab\[1-2\]", follow_next())
    assert follow_next().count(" lab1 ") == 2
    until(lambda: admin.counts(guests) == {"Running": 2, "Cancelled": 2})
    assert re.search(r"lab/ +2 .*\n +ann +2 ", follow_next())
    assert "<h1>Use of the cluster" in (tmp_path / "report.html").read_text()
    assert next(recipes, None) is None
    deployment.assert_consistent()


@pytest.mark.services
def test_the_examples_of_pipelines_and_of_the_executor_run(run, tmp_path):
    (tmp_path / "pipeline.yaml").write_text(examples("using/pipelines.md", "yaml")[0])
    output = run("bash", "-ec", "\n".join(examples("using/pipelines.md", "sh")))
    assert re.search(r"count \(008\) +admin +Failed", output)
    assert (tmp_path / "report").read_text() == "5\n5\n"
    printed = run(sys.executable, "-c", examples("using/python.md", "python")[0]).splitlines()
    assert (printed[0], printed[-1], "(3, 1)" in printed) == ("1498500", "2997", True)


@pytest.mark.parametrize("pages", [generate.pages, benchmark.pages], ids=["code", "figures"])
def test_the_generated_pages_are_current(pages):
    stale = [page.name for page, text in pages() if page.read_text() != text]
    assert stale == [], "run `make docs`"


def test_every_flag_of_a_server_or_worker_is_explained():
    text = "".join(
        (DOCS / name).read_text() for name in ("cluster/setup.md", "reference/operating.md")
    )
    flags = [flag.opts[0] for flag in get_command(build_app()).commands["up"].params]
    assert [flag for flag in flags if f"`{flag}" not in text] == []


def test_the_diagram_of_states_has_every_move_and_no_other():
    [diagram] = examples("using/batches.md", "mermaid")
    moves = {(state.name, STATES[to].name) for state in STATES for to in state.may_become}
    assert set(re.findall(r"(\w+) --> (\w+)", diagram)) == moves - {("Ready", "Ready")}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_every_page_is_in_the_index():
    pages, broken = [*DOCS.rglob("*.md")], []
    for page in (*pages, *ROOT.glob("*.md"), *ROOT.glob("examples/**/*.md")):
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    index = (ROOT / "README.md").read_text()
    assert [page for page in pages if f"({page.relative_to(ROOT)})" not in index] == []
