"""What Slurm's commands do that a real Slurm cannot tell us."""

import os
import pwd
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fairq.cli.commands.slurm import COMMANDS, write_commands
from fairq.model.details import SrunStep
from fairq.runtime import step_log
from fairq.runtime.shims import real_program
from fairq.slurm import job_options, nodes
from fairq.slurm.controller import Controller
from fairq.slurm.links import FramedSocket
from fairq.slurm.steps import record
from fairq.slurm.steps.layout import StepNode

from ..support.processes import FAIRQ
from ..support.programs import ROOT, require
from ..support.waiting import is_alive, read_pids, until

services = pytest.mark.services
GATE = "until [ -e go ]; do sleep 0.05; done"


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
    steps = "nproc; srun nproc; srun -n2 nproc; OMP_NUM_THREADS=3 srun -n1 nproc"
    lab.run(f"sbatch -W -N1 -n4 --gres gpu:2 -o out --wrap '{steps}'", tmp_path, check=True)
    assert (tmp_path / "out").read_text().split() == list("41111223")


@services
def test_ulimits_bind_the_tasks_and_not_what_starts_them(lab, tmp_path):
    limits, step = "ulimit -Sn 64 -Ss 100000000", "srun -O -n 30 sh -c 'ulimit -n' | uniq -c"
    lab.run(f'{limits}; sbatch -W -o out -e errors --wrap "{step}"', tmp_path, check=True)
    assert (tmp_path / "out").read_text().split() == ["30", "64"]


@services
def test_a_step_is_named_with_its_task_and_ends_with_its_srun(lab, tmp_path):
    killed = "srun sh -c 'kill -9 $(ps -o ppid= $PPID); sleep 60'"
    (tmp_path / "job").write_text(f"#!/bin/sh\n{killed}\nsrun sh -c '{GATE}'\n")
    job = int(lab.run("sbatch --parsable -a 1-2 -o out job", tmp_path).stdout)
    listing = f"sacct -nP -j {job}_1.0,{job}_2.1 -o jobid,state"
    until(lambda: lab.run(listing, tmp_path).stdout == f"{job}_1.0|CANCELLED\n{job}_2.1|RUNNING\n")
    assert lab.run(f"scancel -n other {job}_2.1", tmp_path).returncode == 1
    (tmp_path / "go").touch()
    assert lab.api.wait(job)["state"] == "Success"


@services
def test_folders_for_output_are_made(lab, tmp_path):
    steps = "echo script; srun -o all/out echo a; srun -o each/%t/out echo b"
    lab.run(f"sbatch -W -n2 -o logs/%j/out --wrap '{steps}'", tmp_path, check=True)
    found = sorted(path.read_text() for path in tmp_path.rglob("out"))
    assert found == ["a\na\n", "b\n", "b\n", "script\n"]


@services
def test_a_step_may_name_its_node_as_hostname_does(lab, tmp_path):
    step = "srun -N1 -w $(hostname -s) printenv SLURMD_NODENAME; echo $SLURMD_NODENAME"
    lab.run(f"sbatch -W -N2 -o out --wrap '{step}'", tmp_path, check=True)
    there, here = (tmp_path / "out").read_text().split()
    assert there == here


@services
def test_a_flag_that_only_tunes_placement_is_warned_of_once(lab, tmp_path):
    command = f"HOME={tmp_path} sbatch -H --hint=nomultithread --tmp=1G --wrap true"
    assert [lab.run(command, tmp_path).stderr for _ in range(2)] == [
        "sbatch: warning: fairq ignores --hint, --tmp\n",
        "sbatch: warning: fairq ignores --tmp\n",
    ]


@services
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("srun -n 2 \\\n  --mpi=cray_shasta ./solver", "invalid MPI type"),
        ("time srun --bcast ./solver", "--bcast"),
        ("srun -n $N --mpi=pmix ./solver --bcast", None),
        ('srun --mpi "$KIND" -J "a b" ./solver', None),
        ("# srun --bcast", None),
        ("srun --mpi=list; which srun -a; echo '(srun ---)'", None),
        ("cat <<'E'\nsrun --x11 bash\nE\nif true; then srun --nope x; fi", "fail: unrecognized"),
    ],
)
def test_sbatch_says_what_its_srun_would_refuse(lab, tmp_path, line, said):
    (tmp_path / "job").write_text(f"#!/bin/sh\n{line}\n")
    warning = lab.run("sbatch -H job", tmp_path, check=True).stderr
    assert said in warning if said else not warning


@services
def test_what_steps_have_used_shows_while_they_run_and_afterwards(lab, tmp_path):
    hog = "import os, time\nkept = b'x' * 2**27\nwhile not os.path.exists('go'): time.sleep(0.05)"
    (tmp_path / "hog.py").write_text(hog)
    steps = f"srun -J hog {sys.executable} hog.py; sacct -nP -j $SLURM_JOB_ID.0 -o state"
    job = int(lab.run(f"sbatch --parsable --mem 512M -o out --wrap '{steps}'", tmp_path).stdout)

    def mebibytes(command):
        return (
            int(lab.run(f"{command} -nP --noconvert -o maxrss", tmp_path).stdout.strip() or 0) >> 20
        )

    until(lambda: 128 <= mebibytes(f"sstat -j {job}") < 170)
    stranger = lab.env | {"FAIRQ_TOKEN": lab.deployment.user("stranger").token}
    assert (
        "hog"
        not in lab.run(f"squeue -s; sstat -a -j {job} -o jobname", tmp_path, env=stranger).stdout
    )
    (tmp_path / "go").touch()
    lab.api.wait(job)
    assert (tmp_path / "out").read_text() == "COMPLETED\n"
    assert 128 <= mebibytes(f"sacct -j {job}.0") < 170
    assert [step["name"] for step in lab.api.job(job)["attempts"][0]["srun_steps"]] == ["hog"]
    told = dict(line.split(": ") for line in lab.run(f"seff {job}", tmp_path).stdout.splitlines())
    assert told["State"] == "COMPLETED (exit code 0)"
    assert 25 <= float(told["Memory Efficiency"].removesuffix("% of 512.00 MB")) < 50


@services
@pytest.mark.parametrize(
    "spoil", ["ln -s /etc/passwd", "mkfifo", "mkdir", "head -c 3M /dev/urandom >", "echo [] >"]
)
def test_a_job_cannot_upset_its_worker_with_the_file_of_steps(lab, tmp_path, spoil):
    command = f"sbatch -W --parsable -o out --wrap '{spoil} $FAIRQ_IO/{step_log.NAME}'"
    job = lab.api.job(int(lab.run(command, tmp_path, check=True).stdout))
    assert job["attempts"][0]["srun_steps"] == []


@services
def test_qos_and_reservations_show_and_a_partition_may_name_a_qos(lab, tmp_path):
    admin, times = lab.deployment.admin, {"from": "2090-01-01T00:00:00Z", "users": ["ann"]}
    admin.call("PUT", "/qos/debug", {"rank": 5, "max_timeout": "30m", "max_cores": 4})
    admin.call("PUT", "/reservations/paper", times | {"instances": ["a"]})

    def out(command):
        return lab.run(f"TZ=UTC {command}", tmp_path, check=True).stdout.splitlines()

    try:
        assert out("sacctmgr -nP show qos debug") == ["debug|5|cluster|00:30:00|cpu=4|"]
        assert out("sacctmgr -nP show assoc account=root format=qos") == ["debug,normal"]
        assert out("sinfo -hT")[0].split()[:3] == ["paper", "INACTIVE", "2090-01-01T00:00:00"]
        assert "Nodes=127.0.0.1 NodeCnt=1 CoreCnt=8" in out("scontrol show res paper")[1]
        [job] = out("sbatch --parsable -p debug -b now+1hour --wrap true")
        assert out(f"squeue -h -p debug -j {job} -o '%P %q %l'") == ["debug debug 30:00"]
        assert out(f"sprio -h -j {job} -o '%r %Q'") == ["debug 5"]
        assert "time limit" in lab.run("sbatch -p debug -t 31 --wrap true", tmp_path).stderr
        out(f"scancel {job}")
        lab.api.wait(int(job))
    finally:
        admin.call("DELETE", "/reservations/paper")
        admin.call("DELETE", "/qos/debug")


@services
def test_an_outage_reads_as_slurms_does(lab, tmp_path):
    env = lab.env | {"FAIRQ_URL": "http://127.0.0.1:9", "FAIRQ_PATIENCE": "0"}
    said = lab.run("squeue -h -j 1", tmp_path, env=env).stderr
    assert said.startswith("slurm_load_jobs error: Unable to contact slurm controller")
    assert "Connection refused" in said


def test_sudo_does_not_lend_the_callers_login(tmp_path, monkeypatch):
    require(root=True)
    for name in ("caller", "own"):
        (directory := tmp_path / name / ".config/fairq").mkdir(parents=True)
        (directory / "login.json").write_text(f'{{"url": "http://127.0.0.1", "token": "{name}"}}')
    os.chown(tmp_path / "caller", 65534, 65534)
    monkeypatch.setattr(os, "environ", {"HOME": f"{tmp_path}/caller", "SUDO_USER": "nobody"})
    monkeypatch.setattr(pwd, "getpwuid", lambda _: SimpleNamespace(pw_dir=f"{tmp_path}/own"))
    assert Controller().token == "own"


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


@services
def test_what_later_versions_of_slurm_have(lab, tmp_path):
    """Slurm 22.05 has none of these."""

    def out(command):
        return lab.run(command, tmp_path, check=True).stdout.splitlines()

    said = "echo $SLURM_CPUS_PER_TASK $CUDA_VISIBLE_DEVICES"
    [job] = out(f"sbatch -W --parsable --tres-per-task=cpu=3,gres/gpu:2 -o %j.out --wrap '{said}'")
    assert (tmp_path / f"{job}.out").read_text() == "3 0,1\n"
    assert out(f"sacct -nPX -j {job} -o stdout,restarts,failednode") == [f"{tmp_path}/{job}.out|0|"]
    [held] = out("sbatch -H --parsable --wrap true")
    assert out(f"squeue -h --only-job-state -j {held} -o %T") == ["PENDING"]


@services
def test_a_tasks_id_is_no_batchs_and_leads_to_it_in_a_retry_too(lab, tmp_path):
    script = "echo $SLURM_JOB_ID; [ $SLURM_ARRAY_TASK_ID != 7 ]"
    array = int(
        lab.run(f"sbatch -W --parsable -a 5-7 -o %j -e %j-%a --wrap '{script}'", tmp_path).stdout
    )
    told = lab.run(f"fairq wait {array}", tmp_path).stderr
    assert f"the errors of {array}.3 are in {tmp_path}/{array + 3}-7\n" in told
    lab.run(f"fairq retry {array}", tmp_path, check=True)
    retry = lab.api.get("/batches")["batches"][0]["id"]
    lab.api.wait(retry)
    assert (retry, lab.api.submit({"command": "true"})) == (array + 4, array + 6)
    found = {
        int(path.name): int(path.read_text()) for path in tmp_path.glob("*") if path.name.isdigit()
    }
    assert found == {n: n for n in (array + 1, array + 2, array + 3, retry + 1)}
    listing = f"sacct -nPX -o jobidraw,state -j {array + 2},{retry + 1},{array * 10**8 + 1}"
    assert lab.run(listing, tmp_path).stdout.split() == [
        f"{array + 1}|COMPLETED",
        f"{array + 2}|COMPLETED",
        f"{retry + 1}|FAILED",
    ]


@services
def test_a_large_array_keeps_its_ids_too_and_a_stored_one_goes_by_keys(lab, tmp_path):
    array = int(lab.run("sbatch --parsable -H -a 1-5000 --wrap true", tmp_path).stdout)
    stored = lab.api.submit({"command": "echo $SLURM_JOB_ID", "slurm": True, "indices": "4,5"})
    lab.api.wait(stored)
    assert (stored, int(lab.api.log(stored, 2))) == (array + 5001, stored * 10**8 + 2)
    lab.run(f"scancel {array + 5000}", tmp_path, check=True)
    assert lab.api.job(array, 5000)["state"] == "Cancelled"
    assert lab.api.counts(array) == {"Ready": 4999, "Cancelled": 1}
    lab.run(f"scancel {array}", tmp_path, check=True)


def test_a_nodes_gres_has_the_kind_of_its_gpus():
    node = {"gpus": 2, "resources": {}, "labels": {"gpu": "A100-SXM4-80GB"}}
    assert nodes.gres_of(node) == "gpu:a100_sxm4_80gb:2"
    assert nodes.gpu_label_for("a100_sxm4_80gb", node)


def test_a_step_that_runs_for_long_stays_at_the_end_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRQ_IO", str(tmp_path))
    here = [StepNode(0, "node", [0], [], 1)]
    (long := record.StepRecord(0, "long", here)).note_peak(100)
    for number in range(1, 2_000):
        record.StepRecord(number, "short", here).end(0)
    assert b"long" not in step_log.read_end(tmp_path)
    monkeypatch.setattr(record, "REWRITE_SECONDS", 0)
    long.note_peak(100)
    assert "long" in [step.name for step in SrunStep.all_in(step_log.read_end(tmp_path))]
