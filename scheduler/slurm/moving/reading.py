"""Reads a real Slurm through its own commands."""

import os
import re
import subprocess
from typing import NamedTuple

from ...model import FairqError
from ...runtime.shims import real_program

Record = dict[str, str]

PATIENCE_SECONDS = 120
QOS_LIMITS = """GrpTRES GrpTRESMins GrpJobs GrpSubmit GrpWall MaxTRES MaxTRESPerNode MaxSubmitPU
    MaxTRESPA MaxJobsPA MaxSubmitPA MinTRES"""
ASSOCIATION_LIMITS = "GrpTRESMins GrpSubmit GrpWall MaxTRES MaxTRESPerNode MaxSubmit MaxWall"
_EMPTY = ("", "(null)", "N/A", "NONE", "UNLIMITED", "ALL")
# These name their record, so `ALL` in one of them is a name like any other.
_NAMES = ("PartitionName", "ReservationName", "LicenseName")


class OldCluster(NamedTuple):
    """A field that is not set, or sets no limit, is left out of its record."""

    configuration: Record
    partitions: list[Record]
    reservations: list[Record]
    licenses: list[Record]
    qos: list[Record]
    associations: list[Record]
    users: list[Record]


def _run(name: str, *arguments: str) -> list[str]:
    if not (program := real_program(name, os.environ.get("PATH", os.defpath))):
        raise FairqError(f"Slurm's own {name} is not on the PATH: run this where it is")
    try:
        done = subprocess.run(
            [program, *arguments],
            env=os.environ | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise FairqError(f"Slurm's {name} did not answer in {PATIENCE_SECONDS} s") from None
    if done.returncode:
        said = "; ".join((done.stderr or done.stdout).strip().splitlines()[-3:])
        raise FairqError(f"`{name} {' '.join(arguments[:4])}` failed: {said}")
    return done.stdout.splitlines()


def _set(pairs: list[tuple[str, str]]) -> Record:
    return {name: value for name, value in pairs if value not in _EMPTY or name in _NAMES}


def _shown(entity: str) -> list[Record]:
    lines = _run("scontrol", "--all", "--oneliner", "show", entity)
    return [_set(re.findall(r"(?:^| )(\w+)=(\S*)", line)) for line in lines if "Name=" in line]


def _listed(entity: str, fields: str, *conditions: str) -> list[Record]:
    names = fields.split()
    lines = _run("sacctmgr", "-nP", "show", entity, *conditions, f"format={','.join(names)}")
    return [_set([*zip(names, line.split("|"), strict=False)]) for line in lines]


def read_cluster() -> OldCluster:
    settings = (re.match(r"(\w+) += (.*)", line) for line in _run("scontrol", "show", "config"))
    configuration = _set([(each[1], each[2]) for each in settings if each])
    shown = [*map(_shown, ("partition", "reservation", "licenses"))]
    if not configuration.get("AccountingStorageType", "").endswith("slurmdbd"):
        return OldCluster(configuration, shown[0], shown[1], shown[2], [], [], [])
    of_associations = (
        "Account ParentName User Partition Share GrpJobs GrpTRES MaxJobs QOS DefaultQOS"
    )
    here = f"cluster={configuration['ClusterName']}"
    return OldCluster(
        *(configuration, shown[0], shown[1], shown[2]),
        _listed("qos", f"Name Priority Preempt Flags MaxWall MaxTRESPU MaxJobsPU {QOS_LIMITS}"),
        _listed("associations", f"{of_associations} {ASSOCIATION_LIMITS}", here),
        _listed("users", "User DefaultAccount Admin"),
    )
