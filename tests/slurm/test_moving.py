"""`fairq slurm import` from a real Slurm, and `fairq simulate` on what sacct prints."""

import json
import os
import subprocess

import pytest

from fairq.cli.commands.slurm import write_commands
from fairq.model import FairqError
from fairq.simulation.swf import TraceJob
from fairq.slurm.moving import history, reading
from fairq.slurm.moving.matching import Match

from ..support.processes import FAIRQ, Deployment
from ..support.slurm import slurm, slurm_cluster
from ..support.waiting import until

LAYOUT = """
AccountingStorageEnforce=associations,qos,limits
EnforcePartLimits=ALL
Licenses=matlab:2
NodeName=127.0.0.1 Port=17001 CPUs=8 RealMemory=8192
NodeName=127.0.0.2 Port=17002 CPUs=8 RealMemory=8192
NodeName=127.0.0.3 Port=17003 CPUs=4 RealMemory=4096
PartitionName=batch Nodes=127.0.0.[1-2] Default=YES MaxTime=2-0 DefaultTime=60 State=UP
PartitionName=short Nodes=127.0.0.1 MaxTime=30 PriorityTier=2 MaxNodes=1 State=UP
PartitionName=long Nodes=127.0.0.[1-2] MaxTime=14-0 AllowAccounts=bio,genome State=UP
PartitionName=own Nodes=127.0.0.3 AllowAccounts=physics State=UP
"""
# The users are accounts that every Debian has.
ACCOUNTS = (
    "add qos high priority=10 maxwall=4:00:00 maxtrespu=cpu=4 flags=DenyOnLimit",
    "add qos low maxjobspu=2 maxsubmitjobsperuser=500",
    "add account bio fairshare=3",
    "add account genome parent=bio fairshare=2 grptres=cpu=12",
    "add account physics",
    "add user daemon account=genome qos=normal,high,low",
    "add user bin account=physics,bio defaultaccount=physics qos=normal,low",
)
SUBMISSIONS = """; -t 2-0; -t 3-0; -p batch -t 3-0; -p short; -p short -t 31; -p long -t 10-0;
    -p long -t 15-0; -A bio -p long -t 10-0; -p own; -p none; -A bio; -A genome; -A physics;
    -A none; -q high; -q high -t 5:00:00; -q high -c 5; -q low -t 1-0; -q none; -q normal;
    -p short -q low -t 31; --reservation paper -t 10; --reservation none; -L matlab:2;
    -L none"""


@pytest.mark.services
@pytest.mark.thorough
@pytest.mark.timeout(300)
def test_an_imported_cluster_accepts_and_refuses_as_it_did(tmp_path):
    nodes = [f"127.0.0.{n}" for n in (1, 2, 3)]
    (tmp_path / "slurm").mkdir()
    write_commands(tmp_path / "bin")
    with (
        slurm_cluster(tmp_path / "slurm", LAYOUT, nodes, with_accounting=True),
        Deployment(tmp_path / "fairq", f"sqlite://{tmp_path}/fairq.db") as deployment,
    ):
        for line in ACCOUNTS:
            subprocess.run(["sacctmgr", "-i", *line.split()], check=True)
        paper = (
            "ReservationName=paper Nodes=127.0.0.2 StartTime=now+1day Duration=120 Accounts=genome"
        )
        until(lambda: "created" in slurm("scontrol", "create", "reservation", *paper.split()))
        admin = deployment.start_server().admin
        env = deployment.client_env() | {"PATH": f"{tmp_path}/bin:{os.defpath}"}
        env["SLURM_CONF"] = os.environ["SLURM_CONF"]

        def imported(*flags):
            done = subprocess.run(
                [FAIRQ, "slurm", "import", *flags], env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            print(done.stdout, done.stderr)
            return done

        shown = imported("--dry-run")
        assert admin.get("/qos")["qos"] == []
        assert "partition short: MaxNodes=1 has no match" in shown.stderr
        assert "QOS low: MaxSubmitPU=500 has no match" in shown.stderr
        assert imported().stdout == shown.stdout
        assert json.loads(imported("--json").stdout)["changes"] == []
        genome = admin.get("/projects/genome")
        assert [genome[name] for name in ("parent", "weight", "max_cores")] == ["bio", 2, 12]
        for node, pool in zip(nodes, ("default", "default", "own"), strict=True):
            deployment.start_worker("--address", node, name=f"n{node[-1]}", pool=pool)

        def accepted(*sbatch, **options):
            def is_accepted(flags):
                command = [*sbatch, "-H", "-o/dev/null", *flags.split(), "--wrap=true"]
                return not subprocess.run(
                    command, cwd="/", capture_output=True, **options
                ).returncode

            return {flags.strip() for flags in SUBMISSIONS.split(";") if is_accepted(flags)}

        for user in ("daemon", "bin"):
            token = admin.call("POST", f"/users/{user}/tokens")["token"]
            ours = accepted(tmp_path / "bin/sbatch", env=env | {"FAIRQ_TOKEN": token})
            assert ours == accepted("/usr/bin/sbatch", f"--uid={user}")
            assert 8 <= len(ours) <= 16
            slurm("scancel", f"--user={user}")


def test_a_partition_may_be_named_all(monkeypatch):
    line = "PartitionName=ALL AllowAccounts=ALL Default=YES Nodes=n[1-2] PriorityTier=1"
    monkeypatch.setattr(reading, "_run", lambda *words: [line] * (words[-1] == "partition"))
    settings = Match(reading.read_cluster()).settings
    assert settings["qos"] == {"ALL": {}}
    assert settings["pool"]["default"]["projects"] is None


HISTORY = """JobID|User|Submit|Start|End|Timelimit|AllocCPUS
1|ann|2026-03-01T10:00:00|2026-03-01T10:00:00|2026-03-01T11:00:00|02:00:00|4
1.batch||2026-03-01T10:00:00|2026-03-01T10:00:00|2026-03-01T11:00:00||4
2_1|bo|2026-03-01T10:00:30|2026-03-01T10:30:00|2026-03-01T10:40:00|Partition_Limit|2
3|bo|2026-03-01T10:01:00|None|2026-03-01T10:02:00|1-00:00:00|0
4|bo|2026-03-01T10:01:00|2026-03-01T12:00:00|Unknown|UNLIMITED|1
"""


def test_a_history_from_sacct():
    jobs = [
        TraceJob(0, 3_600_000, 7_200_000, 4, "ann"),
        TraceJob(30_000, 600_000, 600_000, 2, "bo"),
    ]
    assert history.trace_of(HISTORY.splitlines(), "file", None) == (6, jobs, 2)
    instant = ["5|bo|" + "2026-03-01T10:35:00|" * 3 + "1:00|2"] * 9
    assert history.trace_of(HISTORY.splitlines() + instant, "file", None).cores == 6


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("JobID   User   Submit\n----- ---- ----", "write it with `sacct -aXP"),
        (HISTORY.replace("|Start", "|Began"), "no column start"),
        (HISTORY + "5|bo|today|today|today||1", "line 7: Invalid isoformat"),
        (HISTORY + "5|bo", "line 7: it has 2 cells"),
    ],
)
def test_a_history_that_cannot_be_read_says_why(text, said):
    assert history.is_from_sacct(text.splitlines())
    with pytest.raises(FairqError, match=said):
        history.trace_of(text.splitlines(), "file", None)


def test_simulate_reads_a_history_that_was_saved_on_windows(tmp_path):
    (file := tmp_path / "history").write_text(HISTORY, "utf-16", newline="\r\n")
    printed = subprocess.check_output([FAIRQ, "simulate", file, "--cores=4", "--json"])
    assert json.loads(printed)["max_wait_s"] == 3570
