"""A real Slurm. It has no authentication, so it lives in a network of its own."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from .mariadb import MariaDB
from .networks import ip, private_network
from .processes import Deployment
from .programs import program, require
from .waiting import until

CONFIGURATION = """
ClusterName=fairq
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
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0{scheduling}
ReturnToService=2
KillWait=2
StateSaveLocation={directory}/saved
SlurmdSpoolDir={directory}/spool-%n
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd-%n.pid
"""
ONE_NODE = """
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 RealMemory=16000
PartitionName=batch Nodes=ALL Default=YES State=UP
"""
ACCOUNTING = """
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoreFlags=job_comment
"""
DATABASE = """
AuthType=auth/none
DbdHost=localhost
SlurmUser=root
PidFile={directory}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={port}
StorageUser=root
"""


def slurm(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options).stdout


def _start_accounting(stack, processes):
    database = stack.enter_context(MariaDB("--innodb-flush-log-at-trx-commit=0"))
    file = processes.directory / "slurmdbd.conf"
    file.write_text(DATABASE.format(directory=processes.directory, port=database.port))
    file.chmod(0o600)
    processes.spawn(program("slurmdbd"), "-D")
    until(lambda: "Cluster" in slurm("sacctmgr", "show", "cluster"))


@contextmanager
def slurm_cluster(directory, layout=ONE_NODE, nodes=None, with_accounting=False):
    """Slurm's commands find it through the variable SLURM_CONF, which this sets."""
    require("slurmctld", "slurmd", "sbatch", *["slurmdbd"] * with_accounting)
    with private_network(), Deployment(directory) as processes, ExitStack() as stack:
        # Slurm's look-ups need an address on something other than the loopback.
        ip("link add v0 type veth peer name v1", "addr add 127.0.1.1/8 dev v0", "link set v0 up")
        host = socket.gethostname().partition(".")[0]
        text = CONFIGURATION + layout + ACCOUNTING * with_accounting
        # A benchmark's Slurm keeps the usual interval.
        text = text.format(
            host=host, directory=directory, scheduling=",sched_interval=1" * bool(nodes)
        )
        (file := directory / "slurm.conf").write_text(text)
        os.environ["SLURM_CONF"] = processes.env["SLURM_CONF"] = str(file)
        stack.callback(os.environ.pop, "SLURM_CONF")
        if with_accounting:
            _start_accounting(stack, processes)
        processes.spawn(program("slurmctld"), "-D")
        for node in nodes or [host]:
            processes.spawn(program("slurmd"), "-D", "-N", node)
        until(lambda: set(slurm("sinfo", "-h", "-o", "%T").split()) == {"idle"})
        try:
            yield
        finally:
            slurm("scancel", "--user=root")
            until(lambda: not slurm("squeue", "-h"))
