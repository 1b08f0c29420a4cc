"""Real MPI programs under srun, on two workers that each have a network of their own.

Open MPI's messages cross that network. MPICH's UCX finds that both are one machine, and uses shared
memory: forced onto TCP, it can hang in MPI_Finalize, also under its own launcher.
"""

import os
import subprocess
from pathlib import Path

import pytest

from fairq.cli.commands.slurm import write_commands
from fairq.slurm.mpi.pmi import process_mapping

from ..support.networks import add_hosts, private_network
from ..support.processes import FAIRQ, Deployment
from ..support.programs import require
from ..support.waiting import until

PROGRAMS = Path(__file__).with_name("programs")
LIBRARIES = ("mpich", "openmpi")
services, thorough = pytest.mark.services, pytest.mark.thorough


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Gives what a script prints in a job of two tasks on each node."""
    require(*(f"mpicc.{library}" for library in LIBRARIES), "gcc")
    directory = tmp_path_factory.mktemp("mpi")
    for library in LIBRARIES:
        subprocess.run(
            [f"mpicc.{library}", PROGRAMS / "reduce.c", "-o", directory / library], check=True
        )
    subprocess.run(["gcc", PROGRAMS / "pmi2.c", "-lpmi2", "-o", directory / "pmi2"], check=True)
    write_commands(directory / "bin")
    with private_network(), Deployment(directory, f"sqlite://{directory}/fairq.db") as deployment:
        hosts = add_hosts(deployment, 2)
        deployment.start_server("--host", "0.0.0.0", "--plain-http")
        url = deployment.url.replace("127.0.0.1", "10.77.0.1")
        for n, inside in hosts.items():
            flags = ("--url", url, "--name", f"n{n}", "--dir", directory / f"n{n}", "--cores=2")
            joining = deployment.env | {"FAIRQ_TOKEN": deployment.worker_token()}
            named = ("unshare", "--uts", "sh", "-c", f'hostname n{n}; exec "$@"', "sh")
            deployment.spawn(*inside, *named, FAIRQ, "worker", *flags, "--trust-users", env=joining)
        until(lambda: len(deployment.admin.live("default")) == 2)
        env = deployment.client_env() | {"PATH": f"{directory}/bin:{os.defpath}"}
        env |= dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1")

        def run(script):
            command = [
                "sbatch",
                "-W",
                "-N2",
                "--ntasks-per-node=2",
                "-oout",
                "-eerrors",
                "--wrap",
                script,
            ]
            subprocess.run(command, cwd=directory, env=env, capture_output=True, timeout=30)
            print((directory / "errors").read_text())
            return (directory / "out").read_text()

        yield run


@services
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "start",
    [
        "srun sh -c '{}; exit $?'",
        pytest.param("srun {}", marks=thorough),
        pytest.param("srun --mpi=pmi2 {}", marks=thorough),
        pytest.param("srun --mpi=pmix -m cyclic {}", marks=thorough),
        pytest.param(
            "echo '* {}' > programs; srun --mpi=pmix_v4 --multi-prog programs", marks=thorough
        ),
    ],
)
def test_ranks_reduce_over_two_nodes(run, library, start):
    assert run(f"{start.format(f'./{library}')}; echo $?") == "4 ranks, 2 here, sum 6\n0\n"


@services
@thorough
@pytest.mark.parametrize("library", LIBRARIES)
def test_one_rank_and_the_librarys_own_launcher(run, library):
    script = f"for f in '' --mpi=pmix; do srun -N1 -n1 $f ./{library}; done"
    script += f"; mpiexec.{library} ./{library}"
    assert run(script) == "1 ranks, 1 here, sum 0\n" * 2 + "4 ranks, 2 here, sum 6\n"


@services
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "command",
    [
        "{} abort",
        pytest.param("{} crash", marks=thorough),
        pytest.param("{} leave", marks=thorough),
        pytest.param("sh -c '[ $SLURM_PROCID = 3 ] || {}'", marks=thorough),
    ],
)
def test_a_rank_that_dies_ends_the_step(run, library, command):
    code = int(run(f"srun {command.format(f'./{library}')} > /dev/null; echo $?"))
    assert code == 7 if "abort" in command else code > 0


@services
def test_a_program_that_is_linked_to_slurms_pmi2(run):
    assert run("srun --mpi=pmi2 ./pmi2 | sort").splitlines() == [
        f"{rank}: a=b {(rank + 1) % 4} (vector,(0,2,2))" for rank in range(4)
    ]


def test_the_mapping_of_ranks_to_nodes():
    assert process_mapping([[0, 1], [2, 3], [4]]) == "(vector,(0,2,2),(2,1,1))"
    assert process_mapping([[0, 2, 4], [1, 3]]) == "(vector,(0,2,1),(0,2,1),(0,1,1))"
