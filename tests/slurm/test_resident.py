"""A job's later steps are run by forks of its resident, and must not differ from the first."""

import sys

import pytest

from fairq.slurm.steps.caller import SOCKET

from ..support.lab import Lab
from ..support.processes import Deployment

pytestmark = pytest.mark.services

# A step that its own srun ran has that srun as its grandparent.
WHO = """who() { srun "$@" sh -c 'ps -o ppid= $PPID' > parent & wait $!
[ $(cat parent) = $! ] && echo itself || echo resident; }
wait_for() { until [ -s $1 ]; do sleep 0.01; done; }
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("resident")) as deployment:
        # While a job's processes are being moved into its control group, a step runs by itself.
        deployment.env["FAIRQ_NO_CGROUPS"] = "true"
        yield Lab(deployment)


@pytest.fixture
def after_a_step(lab, tmp_path):
    def run(script):
        (tmp_path / "job").write_text(f"#!/bin/bash\n{WHO}srun true 9>&1 | cat\n{script}\n")
        lab.run("sbatch -W -t2 -o out -e err job", tmp_path)
        return (tmp_path / "out").read_text(errors="surrogateescape").split()

    return run


def test_a_step_has_its_callers_streams_variables_directory_and_umask(after_a_step, tmp_path):
    script = r"""export OLD=1; srun true; unset OLD; mkdir sub; cd sub; umask 027; who
    echo in | NEW=$'\xff' srun sh -c 'cat; echo $NEW ${OLD-gone} $0 $PWD; umask; exit 7' é
    echo $?; srun --no-such-flag true; echo $?; srun --version; srun echo closed <&-"""
    assert after_a_step(script) == [
        *("resident", "in", "\udcff", "gone", "é", f"{tmp_path}/sub", "0027", "7"),
        *("255", "slurm", "22.05.8", "closed"),
    ]


def test_an_srun_with_what_cannot_be_sent_runs_its_step_itself(after_a_step):
    script = """(ulimit -Sn 77; who; srun sh -c 'ulimit -n'); (renice -n 3 $BASHPID >&2; who)
    srun -i <(echo piped) cat; who"""
    assert after_a_step(script) == ["itself", "77", "itself", "piped", "resident"]


def test_signals_reach_a_step_once_and_it_ends_with_its_srun(after_a_step):
    script = """task='trap "echo 1 >> got" USR1; trap "echo 2 > two" USR2; ps -o ppid= $PPID > fork'
    srun sh -c "$task"'; echo $$ > pid; while :; do sleep 0.01 & wait; done' & wait_for pid
    until grep -q '^SigCgt:.*[ae]..$' /proc/$!/status; do sleep 0.01; done
    kill -USR1 $(cat fork); kill -USR2 $!; wait_for two; cat got
    kill -USR1 $!; wait_for got; cat got
    kill -9 $!; while kill -0 $(cat pid); do sleep 0.01; done; who"""
    assert after_a_step(script) == ["1", "resident"]


def test_an_error_in_taking_a_step_is_shown_to_its_caller(after_a_step, tmp_path):
    (tmp_path / "call.py").write_text(f"""import marshal, os, socket
os.chdir(os.environ["FAIRQ_IO"])
(resident := socket.socket(socket.AF_UNIX)).connect({SOCKET!r})
socket.send_fds(resident, [b"."], [0, 1, 2, os.open(".", os.O_PATH)])
resident.sendall(marshal.dumps(None))
resident.recv(1)""")
    script = f"{sys.executable} call.py 2>&1 | grep -o TypeError; who"
    assert after_a_step(script) == ["TypeError", "resident"]


def test_a_resident_that_was_killed_is_replaced(after_a_step):
    script = """srun sh -c 'ps -o ppid= $(ps -o ppid= $PPID)' > pid; kill -9 $(cat pid)
    while kill -0 $(cat pid); do sleep 0.01; done; who; who"""
    assert after_a_step(script) == ["itself", "resident"]


@pytest.mark.parametrize("script", ["srun true; srun true; :", "exec srun true", "(srun true); :"])
def test_the_job_does_not_wait_for_its_resident(lab, tmp_path, script):
    batch = int(lab.run(f"sbatch --parsable -W --wrap '{script}'", tmp_path, check=True).stdout)
    assert lab.api.job(batch)["error"] is None


def test_a_reader_that_goes_is_no_failure_of_the_node(after_a_step, tmp_path):
    assert after_a_step("srun yes | head -1; echo ${PIPESTATUS[0]}") == ["y", "141"]
    assert "task 0: Broken pipe" in (tmp_path / "err").read_text()


def test_a_full_disk_fails_the_step_and_is_no_broken_pipe(after_a_step, tmp_path):
    script = "srun yes > /dev/full; echo $?; srun yes &> /dev/full; echo $?"
    assert after_a_step(script) == ["1", "1"]
    errors = (tmp_path / "err").read_text()
    assert "No space left" in errors
    assert "Broken pipe" not in errors
