"""The pipeline and the sweep of examples/, as a user who is no admin, on a separate worker."""

import csv
import shutil
import sys
from pathlib import Path

import pytest

from ..support.processes import Deployment
from ..support.programs import ROOT, require

pytestmark = pytest.mark.services

# `make test-services` downloads them, so that no test reaches a package index.
WHEELS = Path(sys.prefix, "wheels")


@pytest.fixture
def lab(tmp_path):
    with Deployment(tmp_path / "cluster") as cluster:
        cluster.start_server()
        cluster.ann = cluster.user("ann")
        yield cluster


def test_the_pipeline_is_mended_and_resumed_and_redoes_nothing(lab, tmp_path):
    require("minimap2", "samtools", "wgsim")
    lab.admin.call("PUT", "/pools/default", {"shared_filesystem": True})
    lab.start_worker(cores=2)
    here = shutil.copytree(
        ROOT / "examples/samples",
        tmp_path / "samples",
        ignore=shutil.ignore_patterns("data", "lanes", "results"),
    )
    there = {"cwd": here, "env": lab.client_env(lab.ann.token)}
    lab.cli("make_data.py", program=sys.executable, check=True, **there)
    submit = ("submit", "--sheet", "samples.csv", "-f", "pipeline.yaml", "--wait")
    assert lab.cli(*submit, **there).returncode == 1
    listed = lab.cli("jobs", 1, "--state=Failed", "--usage", "--csv", **there).stdout
    cut_short, too_large = csv.DictReader(listed.splitlines())
    assert (cut_short["row"], too_large["row"], too_large["exit_code"]) == ("009", "010", "137")
    assert int(too_large["peak_memory"]) > 0.9 * int(too_large["memory"])
    done = {path: path.stat().st_mtime_ns for path in (here / "results").glob("007.*")}

    for name, old, new in (
        ("samples.csv", "009_L1.fq", "009_L1.again.fq"),
        ("pipeline.yaml", "64Mi", "1Gi"),
    ):
        (here / name).write_text((here / name).read_text().replace(old, new))
    shutil.copy(here / "data/008_L1.corrected.fq.gz", here / "data/008_L1.fq.gz")
    shown = lab.cli(*submit, "--resume=last", "--dry-run", check=True, **there).stdout
    assert "009_L1.again" in shown and "(007)" not in shown
    resumed = lab.cli(*submit, "--resume=last", check=True, **there)
    assert resumed.stdout == "2\n"
    assert "align 008: data/008_L1.fq.gz changed" in resumed.stderr
    assert "(1 prepare, 2 align, 1 merge, 1 coverage)" in resumed.stderr
    assert len(done) == 2 and done == {path: path.stat().st_mtime_ns for path in done}
    report = [line.split("\t") for line in (here / "results/report.tsv").read_text().splitlines()]
    thousands = {name[:3]: round(int(reads) / 1000) for name, reads, _ in report}
    assert thousands == {"007": 4, "008": 2, "009": 2, "010": 2}
    assert "nothing is left to run" in lab.cli(*submit, "--resume=last", check=True, **there).stderr
    assert "already retried as 2" in lab.cli("retry", 1, **there).stderr


def test_the_sweep_runs_on_a_sandboxed_worker_that_has_no_numpy(lab):
    require("bwrap")
    lab.env |= {"UV_OFFLINE": "1", "UV_FIND_LINKS": str(WHEELS)}
    lab.start_worker("--runtime", "sandbox", cores=2, trust=False)
    env = lab.client_env(lab.ann.token)
    printed = lab.cli(ROOT / "examples/sweep/sweep.py", program=sys.executable, env=env)
    assert "64 features, penalty 0.1: error 0.10" in printed.stdout, printed.stderr
    assert "512 features, penalty 0.1: error 0.10" in printed.stdout
    assert "penalty 0.0: failed: with no penalty" in printed.stdout
    assert [attempt["out_of_memory"] for attempt in lab.ann.job(1, 4)["attempts"]] == [True, False]
