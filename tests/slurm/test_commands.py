"""What Slurm's commands do that a real Slurm cannot tell us."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from fairq.cli.commands.slurm import COMMANDS, write_commands
from fairq.runtime.shims import real_program
from fairq.slurm import job_options
from fairq.slurm.steps.links import FramedSocket

from ..support.lab import Lab
from ..support.networks import private_network
from ..support.processes import FAIRQ, Deployment
from ..support.programs import ROOT, require
from ..support.waiting import is_alive, read_pids, until

services = pytest.mark.services
GATE = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    with private_network(), Deployment(directory, f"sqlite://{directory}/fairq.db") as deployment:
        yield Lab(deployment)
        deployment.assert_consistent()


def test_installing_replaces_nothing_but_our_own(tmp_path):
    (tmp_path / "squeue").write_text("Slurm's")
    refused = subprocess.run([FAIRQ, "slurm", "install", tmp_path], capture_output=True, text=True)
    assert (refused.returncode, os.listdir(tmp_path)) == (1, ["squeue"])
    for _ in range(2):
        subprocess.run([FAIRQ, "slurm", "install", tmp_path / "a b"], check=True)
    assert sorted(os.listdir(tmp_path / "a b")) == sorted(COMMANDS)
    assert not any(os.path.exists(f"{os.path.dirname(FAIRQ)}/{name}") for name in COMMANDS)


def test_the_provider_passes_over_our_commands(tmp_path):
    write_commands(tmp_path / "ours")
    (tmp_path / "sbatch").touch(mode=0o755)
    assert real_program("sbatch", f"{tmp_path}/ours:{tmp_path}") == f"{tmp_path}/sbatch"
    assert real_program("squeue", f"{tmp_path}/ours:{tmp_path}") is None


def test_the_commonest_commands_import_nothing_heavy():
    commands = ", ".join(f"fairq.slurm.commands.{name}" for name in ("sbatch", "squeue", "sacct"))
    script = f"import sys, fairq.slurm.main, {commands}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"msgspec", "asyncio", "dataclasses", "subprocess", "typer"}.intersection(loaded)


def test_the_manual_lists_every_option():
    text = (ROOT / "docs/using/slurm.md").read_text()
    rows = {
        kind: text.partition(f"\n| {kind.title()} |")[2].partition("\n")[0]
        for kind in ("honoured", "ignored", "refused")
    }
    for table in (job_options.SBATCH, job_options.SRUN, job_options.SALLOC):
        for kind, row in rows.items():
            assert [name for name in getattr(table, kind) if f"`--{name}`" not in row] == []


@services
def test_nothing_is_left_out_in_silence(lab, tmp_path):
    (tmp_path / "job").write_text("#!/bin/sh\n#SBATCH --qos a --hint x\n#SBATCH --qos b\n")
    assert (
        lab.run("sbatch -H --qos=c job", tmp_path).stderr
        == "sbatch: warning: fairq ignores --hint\nsbatch: warning: fairq ignores --qos\n"
    )
    before = lab.api.get("/batches")["batches"]
    for flags in (
        "--container=x",
        "--gres=mps:5",
        "-d after:1+5",
        "-C '[a|b]'",
        "-N2 -w 127.0.0.1",
        "-c 99",
        "-N 9",
        "-w 127.0.0.1 -n 99",
        "-A other",
    ):
        result = lab.run(f"sbatch {flags} --wrap true", tmp_path)
        assert (result.returncode, result.stdout, "error: " in result.stderr) == (1, "", True)
    assert lab.api.get("/batches")["batches"] == before


@services
@pytest.mark.parametrize(
    ("command", "heading"),
    [
        ("sbatch -p nope --wrap true", "Batch job submission failed"),
        ("srun -p nope true", "Unable to allocate resources"),
        ("salloc -p nope true", "Job submit/allocate failed"),
    ],
)
def test_each_command_has_its_own_words_for_a_rejection(lab, tmp_path, command, heading):
    name = command.split()[0]
    assert lab.run(command, tmp_path).stderr.splitlines() == [
        f"{name}: error: invalid partition specified: nope",
        f"{name}: error: {heading}: Invalid partition name specified",
    ]


@services
def test_fairq_submit_honours_the_directives(lab, tmp_path):
    script = "\ufeff#!/bin/sh\r\n#SBATCH -a 3,5 -c 2\r\necho $SLURM_ARRAY_TASK_ID $FAIRQ_CPU $1\r\n"
    (tmp_path / "job.sbatch").write_text(script, newline="")
    assert "2 jobs would be" in lab.run("fairq submit --dry-run job.sbatch", tmp_path).stderr
    batch = int(
        lab.run("fairq submit --wait --name mine job.sbatch x", tmp_path, check=True).stdout
    )
    assert (lab.api.log(batch, 2), lab.api.job(batch)["name"]) == (b"5 2 x\n", "mine")
    assert "#SBATCH lines are not read" in lab.run("fairq submit -- sh job.sbatch", tmp_path).stderr


@services
def test_other_batches_show_as_arrays_and_names_stay_text(lab, tmp_path):
    batch = lab.api.submit({"command": "true", "count": 3}, name="a\x1b[2J\nb", held=True)
    assert (
        lab.run(f"squeue -h -j {batch} -o '%i %j %u'", tmp_path).stdout
        == f"{batch}_[1-3] a\\x1b[2J\\nb ann\n"
    )
    lab.run(f"scancel {batch}_2", tmp_path, check=True)
    assert lab.api.states(batch) == ["Ready", "Cancelled", "Ready"]


@services
def test_a_job_that_runs_out_of_memory_says_so(lab, tmp_path):
    hog = f"{sys.executable} -c 'import time; kept = b\\\"x\\\" * 2**29; time.sleep(60)'"
    job = lab.run(f'sbatch -W --parsable --mem 50M -o out --wrap "{hog}"', tmp_path).stdout.strip()
    assert (
        lab.run(f"sacct -nPX -j {job} -o state,exitcode", tmp_path).stdout
        == "OUT_OF_MEMORY|0:125\n"
    )
    assert "DUE TO OUT OF MEMORY" in (tmp_path / "out").read_text()


@services
def test_a_step_on_two_nodes_outlasts_the_server(lab, tmp_path):
    step = f"srun sh -c 'echo $$ >> pids; {GATE}; echo $SLURMD_NODENAME' | sort"
    (tmp_path / "job").write_text(f"#!/bin/sh\n{step}\nsrun true && echo again\n")
    job = int(lab.run("sbatch --parsable -N 2 -o out job", tmp_path).stdout)
    read_pids(tmp_path / "pids", 2)
    lab.restart_server()
    (tmp_path / "go").touch()
    assert lab.api.wait(job)["state"] == "Success"
    assert (tmp_path / "out").read_text() == "127.0.0.1\n127.0.0.2\nagain\n"


@services
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_lone_srun_that_is_ended_leaves_nothing_and_is_no_success(lab, tmp_path, number):
    command = ("srun", "-N2", "sh", "-c", "echo $$ >> pids; exec sleep 600")
    srun = lab.deployment.spawn(*command, env=lab.env, cwd=tmp_path, stdin=subprocess.DEVNULL)
    pids = read_pids(tmp_path / "pids", 2)
    srun.send_signal(number)
    assert srun.wait() != 0
    assert lab.api.wait(job := lab.api.get("/batches")["batches"][0]["id"])["state"] != "Success"
    assert lab.run(f"sacct -nPX -j {job} -o state", tmp_path).stdout.startswith("CANCELLED")
    until(lambda: not any(map(is_alive, pids)))


MPI_PROGRAM = """#include <mpi.h>
#include <stdio.h>
int main(void) {
    int size;
    MPI_Init(0, 0);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("one of %d\\n", size);
    return MPI_Finalize();
}"""


@services
def test_mpi_runs_under_its_own_launcher_and_never_as_lone_ranks(lab, tmp_path):
    require("mpicc.mpich")
    subprocess.run(
        ["mpicc.mpich", "-xc", "-", "-o", tmp_path / "mpi"],
        input=MPI_PROGRAM,
        text=True,
        check=True,
    )
    steps = (
        "mpiexec.mpich -iface lo ./mpi; srun ./mpi || echo refused; srun env ./mpi || echo failed"
    )
    lab.run(f"sbatch -W -N 2 -o out -e errors --wrap '{steps}'", tmp_path, check=True)
    assert (tmp_path / "out").read_text() == "one of 2\n" * 2 + "refused\nfailed\n"


@services
def test_a_job_that_cancels_itself_last_of_all_is_no_success(lab, tmp_path):
    said = lab.run("sbatch --parsable -a 1-12 -o out --wrap 'scancel $SLURM_JOB_ID'", tmp_path)
    assert lab.api.wait(int(said.stdout))["counts"]["Cancelled"] == 12


@services
def test_a_signal_to_sruns_group_reaches_its_tasks(lab, tmp_path):
    task = "trap 'echo told; exit' TERM; touch up; while :; do sleep 0.1; done"
    script = "set -m; srun sh task & until [ -e up ]; do sleep 0.05; done; kill -- -$!; wait"
    (tmp_path / "task").write_text(task)
    (tmp_path / "job").write_text(f"#!/bin/bash\n{script}\n")
    lab.run("sbatch -W -o out job", tmp_path, check=True)
    assert "told" in (tmp_path / "out").read_text()


@services
def test_tasks_share_out_the_threads(lab, tmp_path):
    lab.run("sbatch -W -N1 -n2 -o out --wrap 'srun printenv OMP_NUM_THREADS'", tmp_path, check=True)
    assert (tmp_path / "out").read_text() == "1\n1\n"


@services
def test_a_login_shell_that_loses_the_commands_is_warned_of(lab, tmp_path):
    (tmp_path / "job").write_text("#!/bin/bash -l\nsrun true\n")
    for path, is_warned in (("/usr/bin:/bin", True), (lab.env["PATH"], False)):
        (tmp_path / ".bash_profile").write_text(f"PATH='{path}'\n")
        said = lab.run(f"HOME={tmp_path} sbatch -H job", tmp_path, check=True).stderr
        assert ("login shell" in said) == is_warned


@services
@pytest.mark.parametrize("command", ["sbatch -W", "fairq submit --wait"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_that_was_saved_on_windows_runs(lab, tmp_path, command, encoding):
    script = "#!/bin/sh\n#SBATCH -o out -J café\necho $SLURM_JOB_NAME \\\n  ran\n"
    (tmp_path / "job").write_text(script, encoding, newline="\r\n")
    lab.run(f"{command} ./job", tmp_path, check=True)
    assert (tmp_path / "out").read_bytes() == "café ran\n".encode()


@services
@pytest.mark.parametrize("command", ["sbatch", "fairq submit"])
def test_a_script_in_another_encoding_is_refused_with_its_line(lab, tmp_path, command):
    (tmp_path / "job").write_bytes(b"#!/bin/sh\n#SBATCH -c 1\n# caf\xe9\n")
    assert "./job, line 3: this is not UTF-8" in lab.run(f"{command} ./job", tmp_path).stderr


@services
def test_a_file_of_hosts_may_be_saved_on_windows(lab, tmp_path):
    (tmp_path / "hosts").write_text("n1\nn2\n", "utf-16", newline="\r\n")
    assert lab.run(f"scontrol show hostlist {tmp_path}/hosts", tmp_path).stdout == "n[1-2]\n"


@services
def test_a_script_whose_lines_end_in_a_bare_return_is_refused(lab, tmp_path):
    (tmp_path / "job").write_bytes(b"#!/bin/sh\r#SBATCH -a 1-3\rtrue\r")
    for command in ("sbatch job", "fairq submit ./job"):
        assert "mac2unix" in lab.run(command, tmp_path).stderr


def test_frames_between_nodes_cannot_be_read_changed_or_repeated():
    def carried(spoil):
        (near, tap), (far, into) = socket.socketpair(), socket.socketpair()
        with near, tap, far, into:
            FramedSocket(near, "secret", is_srun=True).send(5, 7, b"typed")
            sent = tap.recv(1000)
            assert b"typed" not in sent
            into.sendall(spoil(sent))
            into.close()
            return list(FramedSocket(far, "secret").frames())

    assert carried(lambda sent: sent * 2) == [(5, 7, b"typed")]
    assert carried(lambda sent: sent[:-1] + bytes([sent[-1] ^ 1])) == []
