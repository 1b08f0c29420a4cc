"""A real Slurm of one node. It has no authentication, so it lives in a network of its own."""

import os
import socket
import subprocess
from contextlib import contextmanager

from .networks import ip, private_network
from .processes import Deployment
from .programs import program, require
from .waiting import until

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
ReturnToService=2
KillWait=2
StateSaveLocation={directory}/saved
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=16000
PartitionName=batch Nodes=ALL Default=YES State=UP
"""


def slurm(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options).stdout


@contextmanager
def slurm_cluster(directory):
    """Slurm's commands find it through the variable SLURM_CONF, which this sets."""
    require("slurmctld", "slurmd", "sbatch")
    with private_network(), Deployment(directory) as processes:
        # Slurm's look-ups need an address on something other than the loopback.
        ip("link add v0 type veth peer name v1", "addr add 127.0.1.1/8 dev v0", "link set v0 up")
        host = socket.gethostname().partition(".")[0]
        (file := directory / "slurm.conf").write_text(
            CONFIGURATION.format(host=host, directory=directory)
        )
        os.environ["SLURM_CONF"] = processes.env["SLURM_CONF"] = str(file)
        try:
            for daemon in ("slurmctld", "slurmd"):
                processes.spawn(program(daemon), "-D")
            until(lambda: slurm("sinfo", "-h", "-o", "%T").strip() == "idle")
            yield
        finally:
            slurm("scancel", "--user=root")
            until(lambda: not slurm("squeue", "-h"))
            del os.environ["SLURM_CONF"]
