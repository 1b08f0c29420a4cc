"""The training run of examples/: PyTorch itself, on workers that each have their own network."""

import re
import shutil

import pytest

from ..support.networks import add_hosts, private_network
from ..support.processes import FAIRQ, Deployment
from ..support.programs import ROOT, require
from ..support.waiting import until

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(400)]

TORCH = ROOT / ".venv-torch/bin"


def test_it_trains_beside_a_flood_and_goes_on_from_its_checkpoint_when_a_worker_dies(tmp_path):
    require(str(TORCH / "torchrun"))
    here = shutil.copytree(ROOT / "examples/training", tmp_path / "training")
    with private_network(), Deployment(tmp_path / "cluster") as cluster:
        hosts = add_hosts(cluster, 3)
        cluster.start_server("--host", "0.0.0.0", "--instance-timeout", "10s")
        cluster.admin.call("PUT", "/pools/default", {"shared_filesystem": True})
        ann, ben, workers = cluster.user("ann"), cluster.user("ben"), {}
        for number, inside in hosts.items():
            joining = ("--url", f"https://10.77.0.1:{cluster.port}", "--name", f"host{number}")
            flags = (
                "--cores=2",
                "--trust-users",
                "--kill-grace=1",
                "--dir",
                tmp_path / str(number),
            )
            env = cluster.client_env(cluster.worker_token())
            workers[f"host{number}"] = cluster.spawn(
                *inside, FAIRQ, "worker", *joining, *flags, env=env
            )
        flood = ben.submit({"command": "sleep 1", "count": 100_000})
        until(lambda: ben.counts(flood).get("Running") == 6)

        env = cluster.client_env(ann.token) | {"STEPS": "600"}
        env["PATH"] = f"{TORCH}:{env['PATH']}"
        submit = ("submit", "-f", "train.yaml", "--export=STEPS")
        batch = int(cluster.cli(*submit, cwd=here, env=env, check=True).stdout)
        until((here / "checkpoint.pt").exists, 180)
        nodes = ann.job(batch)["attempts"][0]["nodes"]
        assert all(node["address"] == f"10.77.0.{node['instance'][-1]}" for node in nodes)
        workers[nodes[1]["instance"]].kill()

        assert ann.wait(batch, 200)["state"] == "Success", ann.log(batch)
        assert [attempt["reason"] for attempt in ann.job(batch)["attempts"]] == ["lost", "exited"]
        log = cluster.cli("logs", batch, env=env).stdout
        starts = re.findall(r"\[(\d)] rank \1 of 2 starts at step (\d+)", log)
        assert len(starts) == 2 and 100 <= int(starts[0][1]) == int(starts[1][1]) < 600
        first, second = re.findall(r"weights that sum to (\S+)", log)
        assert first == second
        assert float(re.search(r"saved step 600: loss (\S+)", log)[1]) < 0.03
        assert ben.counts(flood)["Success"] > 10
        cluster.assert_consistent()
