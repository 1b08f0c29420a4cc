import pytest

from ..support.providers import Engine, EveryProvider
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
