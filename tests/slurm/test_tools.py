"""Tools that speak Slurm, as they are released. The server is killed while each one's jobs run."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from ..support.lab import Lab
from ..support.networks import private_network
from ..support.programs import ROOT, require
from ..support.waiting import until

pytestmark = [pytest.mark.sqlite_only, pytest.mark.timeout(600)]

PYTHON, SNAKEMAKE = (str(ROOT / ".venv-slurm/bin" / name) for name in ("python", "snakemake"))
CROMWELL = str(ROOT / ".tools/cromwell/bin/cromwell")


class Work:
    def __init__(self, lab, directory):
        self.lab, self.directory = lab, directory

    def start(self, *command):
        require(command[0])
        (self.directory / "started").unlink(missing_ok=True)
        path = f"{self.lab.env['PATH']}:{Path(command[0]).parent}"
        options = {"cwd": self.directory, "env": self.lab.env | {"PATH": path}}
        return self.lab.deployment.spawn(*command, **options)

    def wait_for(self, tool, name):
        until(lambda: (self.directory / name).exists() or tool.poll() is not None, 200)
        assert tool.poll() is None, tool.output.read_text()

    def run(self, *command):
        """Gives what it printed."""
        self.wait_for(tool := self.start(*command), "started")
        self.lab.restart_server()
        (self.directory / "restarted").touch()
        assert tool.wait() == 0, tool.output.read_text()
        return tool.output.read_text()

    def interrupt(self, name, *command):
        self.wait_for(tool := self.start(*command), name)
        tool.send_signal(signal.SIGINT)
        tool.wait()

    def states(self):
        """Once all jobs have ended."""
        until(lambda: not self.lab.run("squeue -h", self.directory).stdout)
        return self.lab.run("sacct -nPX -o state", self.directory).stdout.splitlines()


@pytest.fixture
def work(deployment, tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("tools"), tmp_path / "work")
    with private_network():
        yield Work(Lab(deployment), directory)
        deployment.assert_consistent()


@pytest.mark.services
def test_submitit(work):
    assert work.run(PYTHON, "with_submitit.py").splitlines()[-7:] == [
        *("[0, 1, 4, 9]", "[(0, 2, 2), (1, 2, 2)]", "True", "resumed from its checkpoint"),
        *("CANCELLED by 0", "COMPLETED", "FAILED"),
    ]


@pytest.mark.services
@pytest.mark.thorough
def test_hydra(work):
    sweep = work.start(PYTHON, "with_hydra.py", "-m", "hydra/launcher=submitit_slurm", "+n=1,2,3")
    assert sweep.wait() == 0, sweep.output.read_text()
    assert [(work.directory / f"square-{n}").read_text() for n in (1, 2, 3)] == ["1", "4", "9"]


@pytest.mark.services
def test_dask_jobqueue(work):
    printed = work.run(PYTHON, "with_dask.py").splitlines()
    assert [line for line in printed if line.isalnum()] == ["2500", "ZeroDivisionError", "45"]
    assert len(states := work.states()) == 2
    assert "CANCELLED by 0" in states


@pytest.mark.slow_to_install
def test_snakemake(work):
    command = (
        SNAKEMAKE,
        "--executor=slurm",
        "--jobs=8",
        "--slurm-init-seconds-before-status-checks=2",
    )
    work.run(*command, "--slurm-efficiency-report")
    assert (work.directory / "total").read_text() == "1 2 3\n"
    assert work.start(*command, "nothing").wait() == 1
    work.interrupt("waiting", *command, "never")
    assert sorted(work.states()) == ["CANCELLED by 0", *["COMPLETED"] * 4, "FAILED"]


@pytest.mark.slow_to_install
def test_cromwell(work):
    command = (CROMWELL, "-Dconfig.file=cromwell.conf", "run", "workflow.wdl", "-i", "inputs.json")
    inputs = {"squares.here": str(work.directory)}
    (work.directory / "inputs.json").write_text(json.dumps(inputs))
    work.run(*command, "-m", "metadata.json")
    outputs = json.loads((work.directory / "metadata.json").read_text())["outputs"]
    assert outputs == {"squares.results": [1, 4, 9], "squares.second_try": "worked"}
    (work.directory / "inputs.json").write_text(json.dumps(inputs | {"squares.endless": True}))
    work.interrupt("started", *command)
    assert "CANCELLED by 0" in work.states()
