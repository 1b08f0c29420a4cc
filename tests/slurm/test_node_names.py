"""Workers with their default settings, each with a network, a host's name and a file of hosts."""

import os
import subprocess

import pytest

from fairq.cli.commands.slurm import write_commands

from ..support.networks import add_hosts, private_network
from ..support.processes import FAIRQ, Deployment
from ..support.waiting import until

pytestmark = pytest.mark.services

LOOK = "scontrol show hostnames | xargs; srun -N1 -n1 -w n3 hostname; echo $SLURMD_NODENAME"


def test_a_node_has_its_hosts_name_and_a_script_is_told_one_that_resolves(tmp_path):
    write_commands(tmp_path / "bin")
    with private_network(), Deployment(tmp_path, f"sqlite://{tmp_path}/fairq.db") as deployment:
        hosts = add_hosts(deployment, 3)
        deployment.start_server("--host", "0.0.0.0", "--plain-http")
        url = deployment.url.replace("127.0.0.1", "10.77.0.1")
        env = deployment.client_env() | {"PATH": f"{tmp_path}/bin:{os.defpath}"}

        def join(n, host, *flags):
            (file := tmp_path / f"hosts{n}").write_text(f"127.0.1.1 {host}\n")
            own = f'hostname {host}; mount --bind {file} /etc/hosts; exec "$@"'
            inside = (*hosts[n], "unshare", "--uts", "--mount", "sh", "-c", own, "sh")
            flags = (*flags, "--url", url, "--dir", tmp_path / f"n{n}", "--trust-users")
            joining = deployment.env | {"FAIRQ_TOKEN": deployment.worker_token()}
            deployment.spawn(*inside, FAIRQ, "worker", *flags, env=joining)

        def out(script):
            options = {"shell": True, "cwd": tmp_path, "env": env, "text": True}
            return subprocess.check_output(script, **options).splitlines()

        def job(flags, script):
            return out(f"sbatch -WQ {flags} -o %N.out --wrap '{script}'; cat n?.out; rm n?.out")

        join(2, "n2")
        join(3, "n3", "--name", "another")
        until(lambda: len(deployment.admin.live("default")) == 2)
        assert out("sinfo -h -o %N") == ["n[2-3]"]
        assert job("-w n3", LOOK) == ["n3", "n3", "n3"]
        assert job("-w 10.77.0.3", "echo $FAIRQ_NODE") == ["10.77.0.3"]
        listed, there, here = job("-N2", LOOK)
        assert (sorted(listed.split()), there) == (["10.77.0.2", "10.77.0.3"], "n3")
        assert here == listed.split()[0]

        for n, other in ((2, 3), (3, 2)):
            with (tmp_path / f"hosts{n}").open("a") as file:
                file.write(f"10.77.0.{other} n{other}\n")
        listed, there, here = job("-N2", LOOK)
        assert (sorted(listed.split()), there, here) == (["n2", "n3"], "n3", listed.split()[0])
        assert out("sacct -nPX -j 1 -o nodelist") == ["n3"]

        join(4, "n2", "--name", "clone")
        until(lambda: out("sinfo -h -o %N") == ["clone,n[2-3]"])
