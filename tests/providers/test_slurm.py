import pytest

from fairq.model.provisioning import Slurm
from fairq.providers.provider import Site
from fairq.providers.slurm import SlurmProvider

from ..support.providers import Engine, EveryProvider, blueprint
from ..support.slurm import slurm, slurm_cluster
from ..support.waiting import until

pytestmark = pytest.mark.services


def cancel_allocation(_, name):
    listed = slurm("squeue", "-h", "-o", "%i %j").splitlines()
    slurm("scancel", *(line.split()[0] for line in listed if name in line))


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with slurm_cluster(tmp_path_factory.mktemp("slurm")):
        provider = {"kind": "slurm", "partition": "batch", "account": "lab", "time_limit": "10m"}
        yield Engine(provider, cancel_allocation, lambda: slurm("scontrol", "show", "jobs"))


class TestSlurm(EveryProvider):
    def test_allocations_are_as_set_and_take_no_job_that_outlasts_them(self, engine, cluster):
        admin, job = cluster.admin, {"command": "sleep 600", "pool": "p"}
        refusal = admin.send("POST", "/batches", {"jobs": [job | {"timeout": "10m"}]}).json
        assert "has room for 540 s" in refusal["detail"]
        batch = admin.submit(job | {"timeout": "9m"})
        until(lambda: admin.states(batch) == ["Running"])
        [name] = admin.live("p")
        assert f"{name} batch lab 10:00 2 1280M" in slurm("squeue", "-h", "-o", "%j %P %a %l %C %m")
        assert b" joined " in admin.send("GET", f"/instances/{name}/log").body
        admin.call("DELETE", f"/instances/{name}")
        admin.call("POST", f"/batches/{batch}/cancel")

    def test_what_slurm_refuses_shows_in_why(self, engine, cluster):
        cluster.admin.call("PUT", "/pools/p", {"provider": engine.provider | {"partition": "no"}})
        batch = cluster.admin.submit({"command": "true", "pool": "p"})
        until(lambda: "nvalid partition" in cluster.cli("why", batch).stdout)

    def test_slurms_reason_for_a_wait_shows_in_why(self, engine, cluster):
        late = engine.provider | {"sbatch_args": ["--begin=now+1hour"]}
        cluster.admin.call("PUT", "/pools/p", {"provider": late})
        batch = cluster.admin.submit({"command": "true", "pool": "p"})
        until(lambda: "is pending: BeginTime" in cluster.cli("why", batch).stdout)
        slurm("scontrol", "update", "partition=batch", "maxtime=5")
        try:
            cluster.admin.call("PUT", "/pools/p", {"provider": engine.provider})
            until(lambda: "PartitionTimeLimit" in cluster.cli("why", batch).stdout)
            cluster.admin.call("POST", f"/batches/{batch}/cancel")
        finally:
            slurm("scontrol", "update", "partition=batch", "maxtime=unlimited")

    def test_a_worker_offers_no_more_memory_than_its_allocation(self, engine, cluster):
        pool = {"provider": engine.provider | {"sbatch_args": ["--mem=1000M"]}, "instance": None}
        cluster.admin.call("PUT", "/pools/p", pool)
        name = cluster.admin.run(command="true", pool="p")["attempts"][0]["instance"]
        assert cluster.admin.instance(name)["memory"] == (1000 - 256) << 20


@pytest.mark.parametrize(
    ("given", "gres", "cluster"),
    [
        ([], "--gres=gpu:2", []),
        (["--gres=gpu:a100:1,ssd:4", "-M", "far"], "--gres=ssd:4,gpu:a100:2", ["--clusters=far"]),
        (["--gres", "gpu:a100", "--clusters=far"], "--gres=gpu:a100:2", ["--clusters=far"]),
        (["--gpus=h100:2", "-Mfar"], None, ["--clusters=far"]),
    ],
)
async def test_the_operators_gpus_and_cluster_are_kept(tmp_path, given, gres, cluster):
    settings, calls = Slurm(sbatch_args=tuple(given)), []

    class Recording(SlurmProvider):
        async def _run(self, *command, stdin=b""):
            calls.append(command)
            return ""

    provider, wanted = Recording(Site("c", "", tmp_path), settings.scope), blueprint("a", settings)
    wanted.origin.gpus = 2
    await provider.create(wanted), await provider.list(), await provider.delete("a")
    ours = calls[0][2 + len(given) :]
    assert next((flag for flag in ours if flag.startswith("--gres")), None) == gres
    assert [[flag for flag in call if "cluster" in flag] for call in calls[1:]] == [cluster] * 2
