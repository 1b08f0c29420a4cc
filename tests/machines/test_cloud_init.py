"""The EC2 provider's user data, through a real cloud-init."""

import pytest

from ..support.ec2 import ec2
from ..support.processes import Deployment
from ..support.waiting import until
from .guest import HOST, PATIENCE, Guest

pytestmark = [pytest.mark.machines, pytest.mark.timeout(3600)]


def test_a_vm_boots_runs_a_job_and_turns_itself_off(disk, tmp_path):
    with (
        ec2(tmp_path / "ec2", boots=False) as cloud,
        Deployment(tmp_path / "cluster") as cluster,
        Guest(tmp_path / "guest", disk) as guest,
    ):
        cluster.port = 7420
        admin = cluster.start_server("--worker-url", f"http://{HOST}:7420").admin
        provider = cloud.provider | {"command": ["/opt/fairq/bin/fairq"], "spot": True}
        provider |= {"notice_url": cloud.url.replace("127.0.0.1", HOST)}
        provider |= {"setup": "echo set up > /etc/proof", "worker_args": ["--runtime=sandbox"]}
        admin.call("PUT", "/pools/p", {"provider": provider, "instance": {"cpu": 2}})
        alice = cluster.user("alice")
        batch = alice.submit({"command": "cat /etc/proof; test ! -e /var/lib/cloud", "pool": "p"})
        [vm] = until(cloud.vms).values()

        # From the disk, so that it looks for no metadata service.
        guest.boot().sh(
            """echo 'datasource_list: [NoCloud]' > /etc/cloud/cloud.cfg.d/99-test.cfg
            echo 'network: {config: disabled}' >> /etc/cloud/cloud.cfg.d/99-test.cfg
            echo 'disable_root: false' >> /etc/cloud/cloud.cfg.d/99-test.cfg
            mkdir -p /var/lib/cloud/seed/nocloud; cd /var/lib/cloud/seed/nocloud
            echo 'instance-id: test' > meta-data; cat > user-data; sync""",
            cloud.user_data(vm).decode(),
        )
        guest.cut_power()
        guest.boot()
        assert (alice.wait(batch, PATIENCE)["state"], alice.log(batch)) == ("Success", b"set up\n")
        said = guest.sh("cat /var/log/cloud-init-output.log")
        assert "memory is enforced by control groups (v2)" in said
        cloud.notice = {"action": "terminate", "time": "2000-01-01T00:00:00Z"}
        assert guest.qemu.wait(PATIENCE) == 0
        until(lambda: not cloud.vms())
