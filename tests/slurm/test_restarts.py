"""Steps and allocations outlast a restart of the server."""

import os
import struct
import subprocess
from fcntl import ioctl
from termios import FIONREAD

import pytest

from ..support.waiting import read_pids, until

pytestmark = pytest.mark.services
GATE = "until [ -e go ]; do sleep 0.05; done"


def test_a_step_on_two_nodes_outlasts_the_server(lab, tmp_path):
    step = f"srun sh -c 'echo $$ >> pids; {GATE}; echo $SLURMD_NODENAME' | sort"
    (tmp_path / "job").write_text(f"#!/bin/sh\n{step}\nsrun true && echo again\n")
    job = int(lab.run("sbatch --parsable -N 2 -o out job", tmp_path).stdout)
    read_pids(tmp_path / "pids", 2)
    lab.restart_server()
    (tmp_path / "go").touch()
    assert lab.api.wait(job)["state"] == "Success"
    assert (tmp_path / "out").read_text() == "127.0.0.1\n127.0.0.2\nagain\n"


def test_salloc_and_a_lone_srun_outlast_the_server(lab, tmp_path):
    """Both streams of one srun are busy when the server is killed, and another step ends while it
    is away."""
    (tmp_path / "text").write_text(text := os.urandom(2**22).hex())
    scripts = (
        f"srun -N2 -i0 sh -c 'head -c 99999; echo $$ >> pids; {GATE}; cat' < text > copy",
        f"srun sh -c 'echo $$ >> pids; {GATE.replace('go', 'down')}; seq 50000; exit 3' > seq",
        f"salloc sh -c 'echo $$ >> pids; {GATE}; srun echo after > after; exit 4'",
    )
    own = {"env": lab.env, "cwd": tmp_path, "stdin": subprocess.DEVNULL}
    running = [lab.deployment.spawn("sh", "-c", script, **own) for script in scripts]
    read_pids(tmp_path / "pids", 4)
    lab.deployment.server.kill()
    (tmp_path / "down").touch()
    lab.restart_server()
    (tmp_path / "go").touch()
    assert [process.wait(90) for process in running] == [0, 3, 4]
    assert (tmp_path / "copy").read_text() == text
    assert (tmp_path / "seq").read_text().split() == [str(n + 1) for n in range(50_000)]
    assert (tmp_path / "after").read_text() == "after\n"
    ended = [lab.api.job(batch["id"]) for batch in lab.api.get("/batches")["batches"][:3]]
    assert sorted(job["exit_code"] for job in ended) == [0, 3, 4]


def test_an_srun_whose_reader_has_stalled_connects_again(lab, tmp_path):
    command = ("srun", "sh", "-c", "echo $$ > pids; seq 999999")
    own = {"env": lab.env, "cwd": tmp_path, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with (srun := lab.deployment.spawn(*command, **own)).stdout as output:
        until(lambda: struct.unpack("i", ioctl(output, FIONREAD, bytes(4)))[0] > 2**15)
        lab.restart_server()
        until(lambda: len(sockets_of(srun.pid, lab.deployment.port)) >= 2)
        assert output.read().split()[-1] == b"999999"
    assert srun.wait(60) == 0


def sockets_of(pid, port):
    """Its established connections to that port."""
    listed = subprocess.check_output(["ss", "-Htnp", "state", "established", f"dport = {port}"])
    return [line for line in listed.decode().splitlines() if f"pid={pid}," in line]
